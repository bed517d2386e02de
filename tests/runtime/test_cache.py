"""The module cache, in memory and on disk, under threads, processes and bad disks."""

import errno
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensmith as ts
from tensmith.runtime import cache, disk_cache
from tests.support.processes import finish, posix_only, run_python, start_python

X = np.arange(3.0)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    ts.cache_clear()
    return tmp_path / "cache"


def counts():
    return ts.cache_info()[:4]


def test_each_call_is_one_hit_or_one_miss_and_damage_is_a_miss(folder):
    f = ts.jit(lambda x: x + 1)
    f(X), f(X), f(x=X), ts.jit(lambda y: y + 1)(X)
    assert counts() == (3, 1, 0, 1)
    assert ts.cache_info().entries == 1 and ts.cache_info().bytes > 1000
    ts.cache_clear()
    assert ts.cache_info() == (0,) * 7
    assert_array_equal(f(X), X + 1)
    assert counts() == (0, 1, 1, 0)

    [entry] = folder.glob("*.tensmith")
    data = bytearray(entry.read_bytes())
    data[len(data) // 2] ^= 1
    entry.write_bytes(data)
    ts.cache_clear()
    assert_array_equal(f(X), X + 1)
    assert counts() == (0, 1, 0, 1)

    (folder / "notes.txt").write_text("mine")
    ts.cache_clear(disk=True)
    assert os.listdir(folder) == ["notes.txt"]


def test_the_module_called_longest_ago_is_unloaded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    first, second, third = (ts.jit(lambda x, k=k: x * k) for k in (2, 3, 4))
    first(X)
    kept = second(X)
    loaded = [weakref.ref(slot.function) for slot in cache._slots.values()]
    first(X), third(X)
    assert [ref() is None for ref in loaded] == [False, True]
    assert (ts.cache_info().entries, ts.cache_info().evictions) == (2, 1)
    assert_array_equal([second(X), kept], [3 * X, 3 * X])
    assert counts() == (1, 4, 1, 3)


def test_the_disk_keeps_what_was_used_last(monkeypatch, folder):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3500)
    keys = [digit * 64 for digit in "0123"]
    for age, key in enumerate(keys[:3]):
        assert disk_cache.fetch(key, lambda: bytes(1000)) == (bytes(1000), False)
        os.utime(folder / f"{key}.tensmith", (age, age))
    assert disk_cache.fetch(keys[0], None) == (bytes(1000), True)
    disk_cache.fetch(keys[3], lambda: bytes(1000))
    assert sorted(path.stem[0] for path in folder.glob("*.tensmith")) == ["0", "2", "3"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"x"])
def test_a_cut_or_misplaced_entry_is_built_again(folder, damage):
    first, second = (folder / f"{digit * 64}.tensmith" for digit in "01")
    disk_cache.fetch("0" * 64, lambda: b"old")
    second.write_bytes(first.read_bytes())
    first.write_bytes(damage(first.read_bytes()))
    assert [disk_cache.fetch(d * 64, lambda: b"new") for d in "01"] == [(b"new", False)] * 2


def test_an_unusable_folder_means_memory_only(folder):
    folder.write_text("a file where the folder should be")
    f = ts.jit(lambda x: x - 1)
    with pytest.warns(RuntimeWarning, match="memory only; set TENSMITH_CACHE_DIR"):
        assert_array_equal(f(X), X - 1)
    f(X)
    assert counts() == (1, 1, 0, 1)
    ts.cache_clear(disk=True)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_leaves_nothing_behind(monkeypatch, folder, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.warns(RuntimeWarning, match=os.strerror(number)):
        assert disk_cache.fetch("0" * 64, lambda: b"code") == (b"code", False)
    assert not [name for name in os.listdir(folder) if not name.endswith("lock")]


def test_a_folder_that_cannot_be_made_is_reported_with_the_real_cause(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.warns(RuntimeWarning, match=os.strerror(errno.EROFS)):
        assert disk_cache.fetch("0" * 64, lambda: b"code") == (b"code", False)


def test_a_folder_without_locks_is_used_without_waiting(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waits for the lock"))
    assert disk_cache.fetch("0" * 64, lambda: b"code") == (b"code", False)
    assert disk_cache.fetch("0" * 64, None) == (b"code", True)


def test_an_edited_outside_kernel_is_compiled_again():
    code = """
        from tensmith.frontend.tracing import Primitive
        from tensmith.lowering.codegen.rules import kernel_rule
        scaled = Primitive("scaled", lambda x: x, lambda x: x)

        @kernel_rule("scaled")
        def write(k, operands, results):
            results[0][0] = operands[0][0] * factor

        for factor in 2, 3, 2:
            ts.cache_clear()
            print(ts.jit(scaled.bind)(np.ones(1)), ts.cache_info().compiles)
    """
    assert run_python(code).splitlines() == ["[2.] 1", "[3.] 1", "[2.] 0"]


def test_eight_threads_compile_once_and_get_their_own_results():
    f, barrier = ts.jit(lambda x: ts.cumsum(x * 2) @ x), threading.Barrier(8)

    def work(k):
        x = np.full(2000, float(k))
        barrier.wait()
        return {float(f(x)) for _ in range(200)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{k * k * 2000.0 * 2001} for k in range(8)]
    assert counts() == (1599, 1, 0, 1)


def test_a_failed_build_is_tried_again():
    def fail():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch("key", fail)
    assert cache.fetch("key", lambda: cache.Slot(len))[1] is len


CALL = "print(ts.jit(lambda x: x * 7)(np.ones(2)).sum(), ts.cache_info().compiles, flush=True)"
# Stops inside the compile, with the locks held, and says so.
STALLED = """
import subprocess, time
from tensmith import compiling
real = compiling.compile_module

def stall(*args):
    compiling.compile_module = real
    print("compiling", flush=True)
    time.sleep(200)

compiling.compile_module = stall
"""


def test_racing_processes_compile_once():
    outputs = [finish(process) for process in [start_python(CALL) for _ in range(3)]]
    assert sorted(outputs) == ["14.0 0", "14.0 0", "14.0 1"]


def test_a_process_killed_while_compiling_blocks_no_other():
    with start_python(STALLED + CALL) as victim:
        assert victim.stdout.readline() == "compiling\n"
        waiting = start_python(CALL)
        time.sleep(0.5)
        victim.kill()
    assert finish(waiting) == "14.0 1"


@posix_only
def test_ctrl_c_while_compiling_leaves_the_function_usable():
    code = f"""{STALLED}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    {CALL}
except KeyboardInterrupt:
    {CALL}
"""
    process = start_python(code)
    assert process.stdout.readline() == "compiling\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == "14.0 1"


@posix_only
def test_a_child_forked_during_a_compile_can_compile():
    code = """
        import threading
        from tensmith import compiling
        real, started, go = compiling.compile_module, threading.Event(), threading.Event()

        def stall(*args):
            compiling.compile_module = real
            started.set(), go.wait()
            return real(*args)

        compiling.compile_module = stall
        f = ts.jit(lambda x: x * 7)
        thread = threading.Thread(target=f, args=(1.0,))
        thread.start(), started.wait()
        if (child := os.fork()) == 0:
            sys.exit(int(f(2.0)))
        go.set(), thread.join()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code, PYTHONWARNINGS="ignore::DeprecationWarning") == "14"
