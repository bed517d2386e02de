"""The process and the machine: forks and exits, limits, threads, and the CPU's level."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from tensmith.runtime import cpu, limits, memory, threads
from tests.support.processes import posix_only, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
QEMU = shutil.which("qemu-x86_64-static")
GIB = 1 << 30


@posix_only
def test_a_forked_child_exits():
    code = """
        import signal
        ts.jit(lambda x: x + 1)(1.0)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            sys.exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, PYTHONWARNINGS="ignore::DeprecationWarning") == "0"


def test_a_process_exits_while_a_daemon_thread_wakes_the_helpers():
    code = """
        import threading, time
        f, x = ts.jit(lambda x: ts.exp(x).sum()), np.zeros(1 << 18)
        print(f(x))

        def call_now_and_then():
            while True:
                f(x), time.sleep(0.002)

        threading.Thread(target=call_now_and_then, daemon=True).start()
        time.sleep(0.05)
    """
    assert run_python(code, TENSMITH_NUM_THREADS=2) == "262144.0"


# For each way to be limited: the process's groups, the mounts, and the files below them.
LIMITED = {
    "a parent of version 2": (
        "0::/user.slice/job/step",
        ["/ {top} rw - cgroup2 cgroup2 rw"],
        {
            "user.slice/memory.max": f"{GIB}",
            "user.slice/job/cpu.max": "250000 100000",
            "user.slice/job/step/cpu.max": "max 100000",
            "user.slice/job/step/memory.max": "max",
            "user.slice/other/cpu.max": "100000 100000",
        },
    ),
    "Slurm on version 1": (
        "5:memory:/slurm/job_7\n4:cpu,cpuacct:/slurm/job_7\n3:cpuset:/\n0::/",
        [
            "/ {top}/memory rw shared:1 - cgroup cgroup rw,memory",
            "/ {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
            "/ {top}/unified rw - cgroup2 cgroup2 rw",
        ],
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/slurm/job_7/memory.limit_in_bytes": f"{GIB}",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/slurm/cpu.cfs_quota_us": "300000",
            "cpu/slurm/cpu.cfs_period_us": "100000",
        },
    ),
    "a container that is mounted at its own group": (
        "0::/docker/a b",
        [r"/docker/a\040b {top} rw - cgroup2 cgroup2 rw", "/ / rw - ext4 /dev/vda rw"],
        {"memory.max": f"{GIB}", "cpu.max": "300000 100000"},
    ),
}


@linux_only
@pytest.mark.parametrize("way", LIMITED)
def test_the_limits_of_control_groups_hold(way, monkeypatch, tmp_path):
    groups, mounts, files = LIMITED[way]
    mountinfo = "\n".join(f"30 20 0:26 {mount.format(top=tmp_path)}" for mount in mounts)
    for name, text in {**files, "cgroup": groups, "mountinfo": mountinfo}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_PROC", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert limits.usable_cpus() == 3
    memory.check_room(GIB)
    with pytest.raises(ts.LimitError, match="this process may use 1.0 GiB"):
        memory.check_room(GIB + 1)


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [("", "", 8), ("", "1", 1), ("", " 4,2", 4), ("", "many", 8), ("3", "1", 3), ("99", "", 8)],
)
def test_the_environment_caps_the_threads(own, openmp, expected, monkeypatch):
    monkeypatch.setattr(limits, "usable_cpus", lambda: 8)
    monkeypatch.setenv("TENSMITH_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.thread_count() == expected


@pytest.mark.skipif(not QEMU or cpu.architecture() != "x86_64", reason="needs qemu-user-static")
def test_avx2_without_the_rest_of_its_level_runs_older_code():
    # NumPy's own AVX2 loops may need what is taken away, so nothing is computed with it.
    code = (
        "from tensmith.runtime import cpu\n"
        "print(cpu.missing(['SSE42']), cpu.missing(['AVX2']), cpu.can_run('x86_64', ['AVX2']))"
    )
    command = [QEMU, "-cpu", "Haswell,-bmi1,-bmi2,-abm,-movbe", sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[] ['BMI', 'BMI2', 'LZCNT', 'MOVBE'] False"


@linux_only
def test_threads_are_set_at_run_time_and_change_no_bits():
    code = """
        from tensmith.runtime import limits
        limits.usable_cpus = lambda: 4
        f, x = ts.jit(lambda x: ts.exp(x).sum()), np.linspace(0, 1, 1 << 18)
        expected = f(x)
        before = len(os.listdir("/proc/self/task"))
        for count in 3, 1, 99, None:
            ts.set_num_threads(count)
            assert f(x) == expected
            print(ts.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code, TENSMITH_NUM_THREADS=1).splitlines() == ["3 2", "1 2", "4 3", "1 3"]


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", True])
def test_a_number_of_threads_that_is_none_is_refused(count):
    with pytest.raises(ts.ArgumentError, match="an integer from 1 up"):
        ts.set_num_threads(count)


def test_threadpoolctl_limits_our_threads():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    ts.jit(lambda x: x + 1)(1.0)
    before = ts.get_num_threads()
    with threadpoolctl.threadpool_limits(1):
        [ours] = [x for x in threadpoolctl.threadpool_info() if x["user_api"] == "tensmith"]
        assert ours["num_threads"] == ts.get_num_threads() == 1
    assert ts.get_num_threads() == before
    ts.set_num_threads(None)


def test_from_dlpack_asks_another_device_for_a_copy():
    class OnAnotherDevice:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, dl_device=None, copy=None, **options):
            if dl_device != (1, 0) or copy is False:
                raise BufferError("the data are not on the CPU")
            return np.arange(3.0).__dlpack__(**options)

    assert ts.from_dlpack(OnAnotherDevice(), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError):
        ts.from_dlpack(OnAnotherDevice(), device="cpu", copy=False)
