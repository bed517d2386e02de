"""The helper threads, one team for the process, and how many there are.

They run a loop that comes from the first threaded module, and never touch Python. IREE's own task
system is not used: a call through it costs 20 us, and a barrier cannot be inside a dispatch.
"""

from __future__ import annotations

import ctypes
import os
import sys
import warnings

import numpy as np

from tensmith.runtime import abi, limits, native

MAX_THREADS = 256
# Python's bare locks and threads need no interpreter, and are the same on every system.
_PYTHON = ctypes.pythonapi
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThread_allocate_lock", _PYTHON))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_int)(
    ("PyThread_acquire_lock", _PYTHON)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyThread_start_new_thread", _PYTHON)
)
_NO_THREAD = -1


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) > 0


def _cap_from_environment() -> int:
    if own := os.environ.get("TENSMITH_NUM_THREADS", "").strip():
        if _is_count(own):
            return int(own)
        warnings.warn(f"TENSMITH_NUM_THREADS={own!r} is not a positive integer", stacklevel=3)
    # joblib, Dask and job scripts set OpenMP's variable. Its first entry is for the outer level.
    outer = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outer) if _is_count(outer) else MAX_THREADS


def thread_count(cap: int | None = None) -> int:
    """Return the number of CPUs that we may use, up to `cap` or else the environment's cap."""
    return min(limits.usable_cpus(), cap or _cap_from_environment(), MAX_THREADS)


def _yield_function() -> object:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


class Team:
    """A caller and its helpers, which run the code at address `loop` that `owner` keeps loaded.

    A call uses `size` workers, itself among them. A helper is never stopped: one that is not
    needed any more sleeps.
    """

    def __init__(self, wanted: int, loop: int, owner: object) -> None:
        self._owner, self._entry = owner, native.thread_entry(loop)
        room = np.zeros(abi.MEMBERS + (MAX_THREADS + 1) * abi.LINE, np.uint64)
        bytes_to_line = -room.ctypes.data % (room.itemsize * abi.LINE)
        self._words = words = room[bytes_to_line // room.itemsize :]
        self.address: int = words.ctypes.data
        words[abi.WAIT] = native.address_of(_PYTHON.PyThread_acquire_lock)
        words[abi.RELEASE] = native.address_of(_PYTHON.PyThread_release_lock)
        words[abi.YIELD] = native.address_of(_yield_function())
        self._started = self.size = 1
        self.resize(wanted)

    def resize(self, wanted: int) -> None:
        """Let later calls use `wanted` workers, or as many as the system gives threads for."""
        while self._started < wanted and self._start_helper(self._started):
            self._started += 1
        self.size = min(wanted, self._started)

    def _start_helper(self, number: int) -> bool:
        line, lock = abi.MEMBERS + number * abi.LINE, _new_lock()
        # The helper goes to sleep by acquiring this lock again, and a caller wakes it by a release.
        _acquire(lock, 1)
        self._words[line + abi.LOCK] = lock
        self._words[line + abi.NUMBER] = number
        self._words[line + abi.HOME] = self.address
        return bool(_start_thread(self._entry, self.address + 8 * line) != _NO_THREAD)
