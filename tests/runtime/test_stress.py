"""Long runs, forks, exits, large graphs and the stated limits."""

import gc
import os
import pickle
import sys
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensmith as ts
from tensmith import compiling
from tensmith.frontend import serialise, tracing
from tensmith.runtime import binding
from tests.support.processes import posix_only, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@linux_only
def test_memory_is_flat_over_many_calls_and_loads():
    f, x = ts.jit(lambda x, s: (x * s, ts.sum(x))), np.ones(100)

    def work(calls, loads):
        for _ in range(calls):
            f(x, 2.0)
        for _ in range(loads):
            ts.cache_clear()
            f(x, 2.0)

    work(1000, 20)
    before = resident_bytes()
    work(100_000, 300)
    assert resident_bytes() - before < 1 << 20


def test_a_function_keeps_a_bounded_number_of_traces():
    f = ts.jit(lambda x: x, check=True)
    for n in range(binding.MAX_REMEMBERED + 50):
        f(np.ones(n))
    assert len(f._traces) == binding.MAX_REMEMBERED


def test_the_traces_of_a_function_share_one_copy_of_a_large_array():
    table = np.arange(1e6)
    f = ts.jit(lambda i: table[i].sum(), check=True)
    f(np.arange(1))
    tracemalloc.start()
    assert [f(np.arange(n)) for n in range(2, 6)] == [1, 3, 6, 10]
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < table.nbytes / 2


def test_results_outlive_their_function():
    f = ts.jit(lambda x: x + 0.25)
    result = f(np.arange(100_000.0))
    del f
    ts.cache_clear()
    gc.collect()
    result += 1
    assert_array_equal(result, np.arange(100_000.0) + 1.25)


@posix_only
def test_fork_after_use_and_exit_under_a_running_thread_are_clean():
    code = """
        import threading
        f, a = ts.jit(lambda a: a @ a), np.ones((300, 300))
        kept = f(a)

        def spin():
            while True:
                f(a)

        threading.Thread(target=spin, daemon=True).start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                sys.exit(0 if (f(2 * a) == 4 * kept).all() else 1)
            print(os.waitpid(child, 0)[1], flush=True)
    """
    settings = {"TENSMITH_NUM_THREADS": 2, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run_python(code, **settings).split() == ["0"] * 3


def test_a_chain_of_100_000_nodes_traces_differentiates_and_pickles():
    def chain(x):
        for _ in range(50_000):
            x = -x
            x = ts.positive(-x)
        return x

    gradient = ts.jit(chain, convert=False).trace(ts.Spec()).grad("x")
    assert len(gradient.graph.nodes) >= 100_000
    copy = pickle.loads(pickle.dumps(gradient))
    assert serialise.digest(copy.graph) == serialise.digest(gradient.graph)


def test_limits_are_refused_clearly(monkeypatch):
    with pytest.raises(ts.LimitError, match="65 axes, and the limit is 64"):
        ts.placeholder("x", (1,) * 65)

    def nested(x):
        return ts.jit(nested)(x)

    with pytest.raises(ts.LimitError, match="nest more than 64 deep"):
        nested(1.0)
    monkeypatch.setattr(tracing, "MAX_NODES", 100)
    with pytest.raises(ts.LimitError, match="ts.scan"):
        ts.jit(lambda x: sum([x] * 200))(1.0)


@linux_only
def test_an_array_too_large_for_memory_is_refused_under_a_cap():
    code = """
        import resource
        outer = ts.Program(ts.outer(*[ts.placeholder("x", "n")] * 2)).prepare(dynamic=True)
        outer(np.ones(1000))
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 28), resource.RLIM_INFINITY))
        for n in 10_000, 3_000_000:
            try:
                outer(np.ones(n))
            except ts.LimitError as error:
                print(str(error).split(" (")[0])
        print(outer([1.0, 2.0]).sum())
    """
    expected = ["this call needs 0.7 GiB", "this call needs 67,055.2 GiB", "9.0"]
    assert run_python(code).splitlines() == expected


def test_a_failure_inside_iree_names_the_line_and_saves_a_reproducer(monkeypatch, tmp_path):
    real = compiling.compile_module

    def broken(source):
        *others, last = source.definitions
        return real(source._replace(definitions=[*others, last._replace(body="broken")]))

    monkeypatch.setattr(compiling, "compile_module", broken)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(ts.CompileError, match="while compiling") as caught:
        ts.jit(lambda x: x * 0.40625)(1.0)
    [reproducer] = tmp_path.glob("*.mlir")
    assert str(reproducer) in str(caught.value)
    assert caught.value.location == f"{__file__}:{caught.tb.tb_lineno}"


@posix_only
def test_a_long_compile_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(compiling, "QUIET_SECONDS", 0)
    with compiling.reported("loss", "host", "a test"):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        with compiling.reported("loss", "host", "a test"):
            assert shown.read(100).startswith(b"\rtensmith: compiling loss (")
        assert shown.read(100).endswith(b"\r\x1b[K")


def test_no_generated_function_grows_with_the_number_of_arguments():
    def longest(count):
        program = ts.jit(lambda xs: [2 * x for x in xs]).trace([ts.Spec(3)] * count)
        return max(function.count("\n") for function in program.mlir().split("llvm.func"))

    assert longest(1500) <= longest(750)
