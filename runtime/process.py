"""What all modules of a process share, and what becomes of it at a fork and at exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import numbers
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from tensmith.errors import ArgumentError
from tensmith.runtime import abi, memory
from tensmith.runtime.device import LIBRARY_PREFIX, LIBRARY_SYMBOL, Device
from tensmith.runtime.monitor import Monitor
from tensmith.runtime.threads import Team, thread_count

# How long the interpreter's exit waits for the calls of daemon threads to end.
EXIT_SECONDS = 10
# Where the context starts in a frame.
CONTEXT_OFFSET = 8 * abi.MONITOR
# Most frames are no larger, so that few have to grow.
_LEAST_FRAME_BYTES = 1 << 16


def _keep_for_good(value: object) -> None:
    """Leak a reference, so that not even the interpreter's exit runs the value's destructor."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Frame:
    """The memory of one call: its monitor, its context (at the address `context`), its arena."""

    __slots__ = ("_word", "arguments", "capacity", "context", "memory", "monitor", "results")

    def __init__(self, device: Device) -> None:
        self._word, self.arguments, self.results = device.new_cell()
        self.memory: Any = None
        self.capacity = self.context = 0
        self.monitor: Monitor | None = None

    def grow(self, capacity: int) -> None:
        """Replace the memory. The old goes first, since there may be no room for both."""
        self.memory, self.monitor, self.capacity = None, None, 0
        self.memory, start = memory.new_block(max(capacity, _LEAST_FRAME_BYTES))
        self._word[0] = self.context = start + CONTEXT_OFFSET
        self.capacity = len(self.memory)

    def start_monitor(self) -> Monitor:
        """Fill in the monitor's words, which stay right until a call is stopped."""
        self.monitor = Monitor(memoryview(self.memory)[:CONTEXT_OFFSET].cast("q"))
        return self.monitor


class Process:
    """The state of the runtime. There is one instance, `process`.

    A call takes no lock: it uses only operations on lists and sets that are atomic.
    """

    def __init__(self) -> None:
        self.idle_frames: list[Frame] = []
        # The frames, or the contexts, of the calls that are inside IREE now.
        self.busy_frames: set[object] = set()
        # These have frames of their own, and tell whether they are running.
        self.quick_calls: weakref.WeakSet[Any] = weakref.WeakSet()
        # The thread that is ending the interpreter, once there is one.
        self.exiting_thread: int | None = None
        # None until a threaded function runs in this process.
        self.team: Team | None = None
        # What `set_num_threads` was given. With None, the environment decides.
        self._thread_cap: int | None = None
        self._device: Device | None = None
        self._lock = threading.RLock()

    @property
    def device(self) -> Device:
        """IREE's device, which is made when the first module is loaded."""
        with self._lock:
            if self._device is None:
                self._device = Device()
                _register_with_threadpoolctl()
            return self._device

    def start_team(self, find_loop: Callable[[], tuple[int, object]]) -> Team:
        """Start the helpers. `find_loop` gives the address of their code, and what holds it."""
        with self._lock:
            if self.team is None:
                self.team = Team(self.thread_count(), *find_loop())
                # The helpers are never stopped, so their code and their words must outlast us.
                _keep_for_good(self.team)
            return self.team

    def thread_count(self) -> int:
        """Return how many threads a call, or a compile, may use."""
        return self.team.size if self.team else thread_count(self._thread_cap)

    def cap_threads(self, cap: int | None) -> None:
        with self._lock:
            self._thread_cap = cap
            if self.team:
                self.team.resize(thread_count(cap))

    def park_unless_exiting_thread(self) -> None:
        """Stop a daemon thread outside IREE, whose bindings abort if Python ends under a call."""
        if self.exiting_thread != threading.get_ident():
            threading.Event().wait()

    def before_exit(self) -> None:
        self.exiting_thread = threading.get_ident()
        deadline = time.monotonic() + EXIT_SECONDS
        while time.monotonic() < deadline and (
            self.busy_frames or any(quick.is_running for quick in list(self.quick_calls))
        ):
            time.sleep(0.001)

    def after_fork(self) -> None:
        """Forget the other threads, which a child does not inherit."""
        self._lock = threading.RLock()
        self.team = None
        self.busy_frames.clear()
        # A monitor names the parent's main thread.
        for quick in [q for q in self.quick_calls if q.is_running or q.is_monitored]:
            quick.retire()
        self.idle_frames.clear()
        # The device works without its own thread, but its destructor would wait for that for ever.
        _keep_for_good(self._device)


process = Process()
atexit.register(process.before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)


def release_scratch() -> None:
    """Give back the memory that is kept between calls."""
    process.idle_frames.clear()
    memory.idle_blocks.clear()


def get_num_threads() -> int:
    """Return the number of threads that compiled code may use, the caller's among them.

    >>> ts.get_num_threads() >= 1
    True
    """
    return process.thread_count()


def set_num_threads(count: int | None) -> None:
    """Let later calls, from any thread, use `count` threads, or as many as there are CPUs.

    None goes back to what the environment says. Results never depend on the number of threads.

    >>> ts.set_num_threads(1)
    >>> ts.get_num_threads()
    1
    >>> ts.set_num_threads(None)
    """
    is_count = isinstance(count, numbers.Integral) and not isinstance(count, bool) and count > 0
    if count is not None and not is_count:
        raise ArgumentError(f"set_num_threads takes an integer from 1 up, or None; got {count!r}")
    process.cap_threads(None if count is None else int(count))


def _register_with_threadpoolctl() -> None:
    """Let threadpoolctl, where it is installed, list our threads and limit them."""
    with contextlib.suppress(ImportError, AttributeError):
        import threadpoolctl

        class Controller(threadpoolctl.LibController):  # type: ignore[misc]
            user_api = internal_api = "tensmith"
            # It finds a pool by a loaded library, and IREE's runtime is the one that we have.
            filename_prefixes, check_symbols = (LIBRARY_PREFIX,), (LIBRARY_SYMBOL,)
            get_num_threads = staticmethod(get_num_threads)
            set_num_threads = staticmethod(set_num_threads)

            def get_version(self) -> None:
                return None

        threadpoolctl.register(Controller)
