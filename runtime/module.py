"""Loading a compiled module into IREE's runtime, and calling it without copying an array.

A call writes a context (see `abi.py`) that points to NumPy's own memory, for the results too.
Nothing about the arguments is checked here. Each concurrent call has its own IREE context and its
own frame, which are taken from pools, so that a warm call allocates only its results.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import math
import operator
import os
import struct
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import ArtifactError
from tensmith.runtime import abi, memory
from tensmith.runtime.sizes import evaluate
from tensmith.runtime.threads import Team, thread_count

# NumPy's ABI has an array's data pointer right after the object header, and a tuple ends with the
# addresses of its items.
_DATA_OFFSET, _ITEMS_OFFSET = object.__basicsize__, tuple.__basicsize__


class Entry(NamedTuple):
    """How to call one function of a module. Sizes are in the form that `sizes.evaluate` reads.

    Each requirement is a size that must not be negative, and the message if it is. Of the `arena`
    bytes, the `reserved` ones are touched only as far as a loop gets.
    """

    number: int
    symbols: Sequence[str]
    input_count: int
    outputs: Sequence[tuple[Sequence[Any], str]]
    requirements: Sequence[tuple[Any, str]]
    arena: Any
    reserved: Any
    threaded: bool

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Entry:
        return Entry(**data)


class _Process:
    """IREE's objects and ours, which all modules share. A forked child gets its own."""

    def __init__(self) -> None:
        # The package `iree.runtime` wraps these bindings, and takes far longer to import.
        self.iree: Any = importlib.import_module("iree._runtime_libs._runtime")
        self.iree.disable_leak_checker()
        self.instance = self.iree.VmInstance()
        self.device = self.iree.create_hal_driver("local-sync").create_default_device()
        self.hal = self.iree.create_hal_module(self.instance, self.device)


class _Frame:
    """The memory of one call: its context, then its arena."""

    __slots__ = ("arguments", "base", "capacity", "cell", "memory", "results")

    def __init__(self) -> None:
        process = _process()
        iree = process.iree
        kinds = iree.MemoryType.DEVICE_LOCAL | iree.MemoryType.HOST_VISIBLE
        usage = iree.BufferUsage.DEFAULT | iree.BufferUsage.MAPPING
        view = process.device.allocator.allocate_buffer_copy(
            kinds, usage, process.device, np.zeros(1, np.int64), iree.HalElementType.INT_64
        )
        self.cell = view.map().asarray([1], np.dtype(np.uint64))
        self.arguments, self.results = iree.VmVariantList(1), iree.VmVariantList(1)
        self.arguments.push_ref(view)
        self.capacity = self.base = 0

    def grow(self, capacity: int) -> None:
        self.memory: Any = None
        self.capacity = 0
        self.memory, self.base = memory.new_block(max(capacity, 1 << 16))
        self.cell[0], self.capacity = self.base, len(self.memory)


# What a call takes for one set of sizes: the bytes of its frame, its workers, the sizes as words,
# what makes each result, and the bytes in all. A named tuple would be slower to take apart.
_Plan: TypeAlias = tuple[int, int, bytes, list[Callable[[], Any]], int]


def _plan(entry: Entry, sizes: Sequence[int], context_bytes: int) -> _Plan:
    workers = (_crew[1] if _crew else thread_count()) if entry.threaded else 1
    values = {**dict(zip(entry.symbols, sizes, strict=True)), abi.WORKERS_SYMBOL: workers}
    results = [
        (tuple(evaluate(size, values) for size in shape), np.dtype(name))
        for shape, name in entry.outputs
    ]
    counts = [dtype.itemsize * math.prod(shape) for shape, dtype in results]
    need = context_bytes + evaluate(entry.arena, values)
    memory.check_room(need + sum(counts) - evaluate(entry.reserved, values))
    allocate = memory.new_array if max(counts, default=0) >= memory.LENT_BYTES else np.empty
    makers: list[Callable[[], Any]] = [functools.partial(allocate, *result) for result in results]
    return need, workers, struct.pack(f"{len(sizes)}q", *sizes), makers, need + sum(counts)


_lock = threading.RLock()
_processes: list[_Process] = []
_teams: list[Team] = []
_frames: list[_Frame] = []
# The address of the team and its size, once a threaded function has run in this process.
_crew: list[int] = []
_inherited: list[object] = []
_running: list[None] = []


def _process() -> _Process:
    with _lock:
        if not _processes:
            _processes.append(_Process())
        return _processes[0]


def release_scratch() -> None:
    """Give back the memory that is kept between calls."""
    _frames.clear()
    memory.idle_blocks.clear()


def _after_fork() -> None:
    """Threads do not survive a fork, so the child starts its own when it needs them."""
    global _lock
    _lock = threading.RLock()
    _inherited.extend(_teams)
    for shared in _teams, _crew, _running:
        shared.clear()


def _before_exit() -> None:
    """Park daemon threads outside IREE, whose bindings abort if Python ends under a call."""
    _Exit.thread = threading.get_ident()
    deadline = time.monotonic() + 10
    while _running and time.monotonic() < deadline:
        time.sleep(0.001)


class _Exit:
    thread = 0


atexit.register(_before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Module:
    """A `.vmfb` whose code is loaded. The bytes must be sound: they are native code."""

    def __init__(self, blob: bytes) -> None:
        self._process = process = _process()
        try:
            self._module = process.iree.VmModule.copy_buffer(process.instance, blob)
            self._entry = self._module.lookup_function(abi.PRIVATE_ENTRY)
            self._invokers = [self._invoker()]
        except (RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0][:300]
            raise ArtifactError(f"IREE's runtime cannot load the module: {cause}") from None
        if self._entry is None:
            raise ArtifactError("the module was not made by tensmith")

    def _invoker(self) -> Callable[..., None]:
        process = self._process
        context = process.iree.VmContext(process.instance, modules=[process.hal, self._module])
        return context.invoke  # type: ignore[no-any-return]

    def _start_team(self) -> None:
        with _lock:
            if _crew:
                return
            if (wanted := thread_count()) == 1:
                _crew.extend((0, 1))
                return
            frame, invoke = _Frame(), self._invoker()
            frame.grow(0)
            struct.pack_into("q", frame.memory, 0, abi.FIND_HELPER)
            invoke(self._entry, frame.arguments, frame.results)
            [loop] = struct.unpack_from("Q", frame.memory, 8 * abi.ARENA)
            _teams.append(Team(wanted, loop, invoke))
            _crew.extend((_teams[0].address, _teams[0].size))

    def function(self, entry: Entry) -> Callable[..., list[Any]]:
        """Return `call(arrays, sizes=())`, which gives fresh NumPy arrays.

        `arrays` must be C-contiguous, aligned and native ndarrays of exactly the input types, and
        `sizes` the values of `entry.symbols`, meeting `entry.requirements`.
        """
        context = struct.Struct(f"{abi.HEADER}q{8 * len(entry.symbols)}s")
        pack, offset = context.pack_into, -(-context.size // 64) * 64
        number, threaded, invokers = entry.number, entry.threaded, self._invokers
        target = self._entry
        plans: dict[tuple[int, ...], _Plan] = {}

        def plan(sizes: tuple[int, ...]) -> _Plan:
            if len(plans) >= 64:
                plans.clear()
            found = plans[sizes] = _plan(entry, sizes, offset)
            return found

        def call(arrays: Sequence[Any], sizes: tuple[int, ...] = ()) -> list[Any]:
            need, workers, words, makers, total = plans.get(sizes) or plan(sizes)
            team = 0
            if threaded:
                if not _crew:
                    self._start_team()
                team, workers = _crew[0], min(workers, _crew[1])
            try:
                frame = _frames.pop()
            except IndexError:
                frame = _Frame()
            try:
                invoke = invokers.pop()
            except IndexError:
                invoke = self._invoker()
            try:
                if frame.capacity < need:
                    frame.grow(need)
                results = [makers[0]()] if len(makers) == 1 else [*map(operator.call, makers)]
            except (MemoryError, OSError, OverflowError, ValueError):
                raise memory.too_large(total, "which the system refused") from None
            everything = (*arrays, *results)
            arena, items = frame.base + offset, id(everything) + _ITEMS_OFFSET
            pack(frame.memory, 0, number, team, workers, arena, _DATA_OFFSET, items, words)
            if _Exit.thread and _Exit.thread != threading.get_ident():
                threading.Event().wait()
            _running.append(None)
            try:
                invoke(target, frame.arguments, frame.results)
            finally:
                _running.pop()
            invokers.append(invoke)
            if frame.capacity <= memory.KEPT_BYTES:
                _frames.append(frame)
            return results

        return call
