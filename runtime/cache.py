"""The module cache in memory, and its counters.

A key is a digest of everything that decides a module. At most `MAX_ENTRIES` modules and
`MAX_BYTES` of code stay loaded; the one that was called longest ago goes first. A module is stored
only once it is complete, and each key is built by one thread at a time.
"""

from __future__ import annotations

import collections
import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tensmith.runtime import disk_cache

MAX_ENTRIES = 256
MAX_BYTES = 1 << 29


class CacheInfo(NamedTuple):
    """What the cache did since it was last cleared, and what it holds in memory."""

    hits: int
    misses: int
    disk_hits: int
    compiles: int
    evictions: int
    entries: int
    bytes: int


class Slot:
    """A loaded function. Callers keep the slot, so that eviction frees the module behind them."""

    __slots__ = ("entry", "function", "size", "used")

    def __init__(
        self, function: Callable[..., Any] | None = None, entry: Any = None, size: int = 0
    ) -> None:
        self.entry = entry
        self.function = function
        self.size = size
        self.used = 0


# A hit is `slot.used = tick()`, which counts it and dates it in one atomic step, with no lock.
tick = itertools.count(1).__next__
_counts: collections.Counter[str] = collections.Counter()
_slots: dict[str, Slot] = {}
_building: dict[str, threading.Event] = {}
_lock = threading.RLock()


def _after_fork() -> None:
    # The threads that held the lock or were building do not exist in the child.
    global _lock
    _lock = threading.RLock()
    _building.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _now() -> int:
    """Read the clock without counting a hit. The caller holds the lock."""
    _counts["other ticks"] += 1
    return tick()


def count(event: str) -> None:
    """Count a compile or a disk hit."""
    with _lock:
        _counts[event] += 1


def fetch(key: str, build: Callable[[], Slot]) -> tuple[Slot, Callable[..., Any]]:
    """Return the slot of `key` and its function, and count one hit or one miss."""
    done = threading.Event()
    try:
        while True:
            with _lock:
                slot = _slots.get(key)
                if slot is not None and slot.function is not None:
                    slot.used = tick()
                    return slot, slot.function
                other = _building.setdefault(key, done)
                if other is done:
                    _counts["misses"] += 1
                    break
            other.wait()
        slot = build()
        function = slot.function
        assert function is not None
        with _lock:
            slot.used = _now()
            _slots[key] = slot
            _evict(keep=key)
        return slot, function
    finally:
        with _lock:
            if _building.get(key) is done:
                del _building[key]
        done.set()


def _evict(keep: str) -> None:
    while len(_slots) > 1 and (len(_slots) > MAX_ENTRIES or _bytes() > MAX_BYTES):
        oldest = min(_slots.keys() - {keep}, key=lambda key: _slots[key].used)
        _slots.pop(oldest).function = None
        _counts["evictions"] += 1


def _bytes() -> int:
    return sum(slot.size for slot in _slots.values())


def cache_info() -> CacheInfo:
    """Return the cache's counters. Each call of a compiled function is one hit or one miss.

    >>> ts.cache_clear()
    >>> double = ts.jit(lambda x: 2 * x)
    >>> _ = double(np.ones(3)), double(np.zeros(3))
    >>> ts.cache_info()[:2]
    (1, 1)
    """
    with _lock:
        hits = _now() - _counts["other ticks"]
        events = [_counts[name] for name in ("misses", "disk_hits", "compiles", "evictions")]
        return CacheInfo._make([hits, *events, len(_slots), _bytes()])


def cache_clear(disk: bool = False) -> None:
    """Unload every module, free scratch memory and reset the counters. `disk` clears that too.

    >>> ts.cache_clear()
    >>> ts.cache_info().entries
    0
    """
    with _lock:
        for slot in _slots.values():
            slot.function = None
        _slots.clear()
        _counts.clear()
        _counts["other ticks"] = tick()
    # Until a module has been loaded there is no scratch memory, and no reason to import IREE.
    if "tensmith.runtime.process" in sys.modules:
        from tensmith.runtime.process import release_scratch

        release_scratch()
    if disk:
        disk_cache.clear()
