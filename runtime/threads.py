"""The helper threads, one team for the process.

They run a loop that comes from the first threaded module, and never touch Python. IREE's own task
system is not used: a call through it costs 20 us, and a barrier cannot be inside a dispatch.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
from typing import Any

import numpy as np

from tensmith.runtime import abi

MAX_THREADS = 256


def thread_count() -> int:
    """Return the number of CPUs that we may use, capped by `TENSMITH_NUM_THREADS`."""
    if os.name != "posix":
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        # A container may see every CPU of its machine, and have the time of a few.
        quota, period = map(int, file.read().split())
        cpus = min(cpus or 1, -(-quota // period))
    cap = os.environ.get("TENSMITH_NUM_THREADS", "").strip() or str(MAX_THREADS)
    if not (cap.isascii() and cap.isdigit() and int(cap) > 0):
        warnings.warn(f"TENSMITH_NUM_THREADS={cap!r} is not a positive integer", stacklevel=2)
        cap = str(MAX_THREADS)
    return min(cpus or 1, int(cap), MAX_THREADS)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Team:
    """Starts up to `wanted - 1` helpers at address `loop`, in code that `owner` keeps loaded."""

    def __init__(self, wanted: int, loop: int, owner: object) -> None:
        self._owner = owner
        self._libc, python = ctypes.CDLL(None), ctypes.pythonapi
        room = np.zeros(abi.MEMBERS + (wanted + 1) * abi.LINE, np.uint64)
        self._words = words = room[-room.ctypes.data % (8 * abi.LINE) // 8 :]
        self.address: int = words.ctypes.data
        # Python's bare locks need no interpreter, and are the same on every system.
        new_lock = ctypes.CFUNCTYPE(ctypes.c_size_t)(_address(python.PyThread_allocate_lock))
        words[abi.WAIT] = wait = _address(python.PyThread_acquire_lock)
        words[abi.RELEASE] = _address(python.PyThread_release_lock)
        words[abi.YIELD] = _address(self._libc.sched_yield)
        self.size = 1
        for number in range(1, wanted):
            line, lock, thread = abi.MEMBERS + number * abi.LINE, new_lock(), ctypes.c_void_p()
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_int)(wait)(lock, 1)
            words[line + abi.LOCK], words[line + abi.NUMBER] = lock, number
            words[line + abi.HOME] = self.address
            start = ctypes.c_void_p(loop), ctypes.c_void_p(self.address + 8 * line)
            if self._libc.pthread_create(ctypes.byref(thread), None, *start):
                break
            self.size += 1
