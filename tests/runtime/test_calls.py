"""The call path: who owns results, and that threads change no bits."""

import gc

import numpy as np

import tensmith as ts
from tensmith.runtime import memory
from tests.support.processes import run_python


def test_a_large_result_is_never_reused_while_a_view_of_it_lives():
    double = ts.jit(lambda x: 2 * x)
    x = np.arange(100_000.0)
    tail = double(x)[-3:]
    others = [double(x + i) for i in range(1, 4)]
    del others
    gc.collect()
    latest = double(-x)
    latest += 1
    np.testing.assert_array_equal(tail, 2 * x[-3:])
    np.testing.assert_array_equal(latest, 1 - 2 * x)
    address = latest.ctypes.data
    del latest
    assert double(x).ctypes.data == address


def test_kept_memory_is_bounded():
    size = memory.KEPT_BYTES // 3
    arrays = [memory.new_array((size,), np.dtype(np.uint8)) for _ in range(5)]
    del arrays
    assert 0 < sum(len(block.memory) for block in memory.idle_blocks) <= memory.KEPT_BYTES


def test_any_number_of_threads_gives_the_same_bits():
    code = """
        x = np.random.default_rng(0).standard_normal((700, 900))
        f = ts.jit(lambda x: (x.sum(), ts.exp(x).sum(0), (x * 1e-308).sum(1)))
        print({hash(tuple(np.hstack(f(x)))) for _ in range(50)})
    """
    alone, together = (run_python(code, TENSMITH_NUM_THREADS=n) for n in (1, 8))
    assert alone == together and "," not in alone
