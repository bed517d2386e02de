"""The call path: who owns results, and that threads change no bits."""

import gc

import numpy as np
import pytest

import tensmith as ts
from tensmith.runtime import binding, memory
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


def warmed(f, *args):
    """Call `f` until it has a quick call, and return a function that fails if that declines."""
    for _ in range(binding._CALLS_UNTIL_QUICK + 1):
        f(*args)
    return lambda *args: f._try_quickly(args) or pytest.fail("it went the ordinary way")


def test_a_quick_call_takes_what_it_was_made_for_and_leaves_the_rest():
    table = np.arange(2000.0)

    def plain(x, scale, i, flag):
        return {"y": x * scale + ts.asarray(table)[i], "flag": ts.where(flag, i, 0)}

    f, x = ts.jit(plain), np.arange(4.0)
    quick = warmed(f, x, 0.5, 3, True)
    first, second = quick(x, 2.0, 7, False), quick(-x, 3.0, 1999, True)
    np.testing.assert_equal(first, plain(x, 2.0, 7, False))
    np.testing.assert_equal(second, plain(-x, 3.0, 1999, True))
    others = x[::-1], x[:3], x.astype(">f8"), x.astype(np.int64), x.reshape(2, 2), list(x), 1.0
    for args in [*((y, 2.0, 7, True) for y in others), (x, 2, 7, True), (x, 2.0, 2**63, True), ()]:
        assert f._try_quickly(args) is None
    np.testing.assert_equal(f(x[::-1], 2.0, 7, True), plain(x[::-1], 2.0, 7, True))
    assert ts.grad(lambda s: f(x, s, 7, True)["y"].sum())(2.0) == 6


def test_a_quick_call_raises_a_failed_check_and_recovers():
    def pick(x, i):
        if i > 3:
            raise IndexError("past the end")
        return [x[i]]

    f, x = ts.jit(pick), np.arange(4.0)
    for _ in range(2):
        f(x, 0)
        assert warmed(f, x, 1)(x, 2) == [2]
        with pytest.raises(IndexError, match="past the end"):
            f(x, 4)
        assert f(x, 3) == [3]


def test_a_static_number_gets_no_quick_call():
    f = ts.jit(lambda x, n: (x**n,), static_argnums=1)
    warmed(f, 2.0, 2)
    assert f(2.0, 3) == (8,)


def test_quick_calls_count_as_hits_and_leave_with_their_module(tmp_path):
    x = ts.placeholder("x", (2,))
    program, ones = ts.Program((x + 1, x.sum())), np.ones(2)
    quick = warmed(program, ones)
    hits = ts.cache_info().hits
    assert quick(ones)[1] == 2 and ts.cache_info().hits == hits + 1
    ts.cache_clear()
    assert program._try_quickly((ones,)) is None
    assert program(ones)[1] == 2 and ts.cache_info()[:2] == (0, 1)
    assert warmed(program, ones)(-ones)[1] == -2

    ts.export(tmp_path / "f.vmfb", program, target="host")
    assert warmed(ts.runtime.load(tmp_path / "f.vmfb")["main"], ones)(3 * ones)[1] == 6


def test_threads_share_a_quick_call_and_a_process_exits_under_one():
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        f = ts.jit(lambda x, s: x * s)

        def work(k, count=3000):
            x = np.full(2, k)
            return all(f(x, k)[1] == k * k for _ in range(count))

        print(all(ThreadPoolExecutor(4).map(work, [1.0, 2.0, 3.0, 4.0])))
        threading.Thread(target=work, args=(5.0, 10**12), daemon=True).start()
        work(6.0)
    """
    assert run_python(code) == "True"
