"""Loading a compiled module into IREE's runtime, and calling it without copying an array.

A call writes a context (see `abi.py`) that points to NumPy's own memory, for the results too.
Nothing about the arguments is checked here. Each concurrent call has its own IREE context and its
own frame, which are taken from pools, so that a warm call allocates only its results.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArtifactError
from tensmith.runtime import abi, memory
from tensmith.runtime.binding import remember
from tensmith.runtime.process import CONTEXT_OFFSET, Frame, process
from tensmith.runtime.sizes import evaluate
from tensmith.runtime.tensor_calls import SET_MONITOR, tensor_function

# NumPy's ABI has an array's data pointer right after the object header, and a tuple ends with the
# addresses of its items.
_DATA_OFFSET, _ITEMS_OFFSET = object.__basicsize__, tuple.__basicsize__
_WORD_BYTES = 8
# The arena starts on a cache line, which also aligns the widest vectors.
_ARENA_ALIGNMENT = 64


class Entry(NamedTuple):
    """How to call one function of a module. Sizes are in the form that `sizes.evaluate` reads.

    Each requirement is a size that must not be negative, and the message if it is. Of the `arena`
    bytes, the `reserved` ones are touched only as far as a loop gets. A `monitored` function
    may be stopped, by a signal or at one of its `sites`, which are `monitor.Site`s.
    `overwritten` pairs an input with the output that the code leaves in that input's memory.
    """

    number: int
    symbols: Sequence[str]
    input_count: int
    outputs: Sequence[tuple[Sequence[Any], str]]
    requirements: Sequence[tuple[Any, str]]
    arena: Any
    reserved: Any
    threaded: bool
    monitored: bool = False
    sites: Sequence[Sequence[Any]] = ()
    # Of a function that IREE's own pipeline compiled. It is called by this name, with tensors.
    public_name: str | None = None
    overwritten: Sequence[Sequence[int]] = ()

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Entry:
        return Entry(**data)


class _Needs:
    """What a call of one entry takes, for one set of sizes and one number of workers."""

    __slots__ = ("frame_bytes", "result_makers", "size_words", "total_bytes")

    def __init__(self, entry: Entry, sizes: Sequence[int], workers: int, arena_offset: int) -> None:
        values = {**dict(zip(entry.symbols, sizes, strict=True)), abi.WORKERS_SYMBOL: workers}
        results = [
            (tuple(evaluate(size, values) for size in shape), np.dtype(name))
            for shape, name in entry.outputs
        ]
        for _, output in entry.overwritten:
            results[output] = (0,), results[output][1]
        result_bytes = [dtype.itemsize * math.prod(shape) for shape, dtype in results]
        self.frame_bytes = CONTEXT_OFFSET + arena_offset + evaluate(entry.arena, values)
        self.total_bytes = self.frame_bytes + sum(result_bytes)
        memory.check_room(self.total_bytes - evaluate(entry.reserved, values))
        any_large = max(result_bytes, default=0) >= memory.LENT_BYTES
        self.result_makers: list[Callable[[], Any]] = [
            functools.partial(memory.new_array if any_large else np.empty, *result)
            for result in results
        ]
        self.size_words = struct.pack(f"{len(sizes)}q", *sizes)


class Module:
    """A `.vmfb` whose code is loaded. The bytes must be sound: they are native code."""

    def __init__(self, blob: bytes) -> None:
        self._device = process.device
        try:
            self._module = self._device.load(blob)
            self._entry = self._module.lookup_function(abi.PRIVATE_ENTRY)
            self._idle_invokers = [self._device.new_invoker(self._module)]
        except (RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0][:300]
            raise ArtifactError(f"IREE's runtime cannot load the module: {cause}") from None
        if self._entry is None and self._module.lookup_function(SET_MONITOR) is None:
            raise ArtifactError("the module was not made by tensmith")

    def _find_helper_loop(self) -> tuple[int, object]:
        """Return the address of what helper threads run, and the object that keeps it loaded."""
        frame, invoke = Frame(self._device), self._device.new_invoker(self._module)
        frame.grow(0)
        context = np.frombuffer(frame.memory, np.int64, abi.HEADER, CONTEXT_OFFSET)
        context[abi.FUNCTION] = abi.FIND_HELPER
        invoke(self._entry, frame.arguments, frame.results)
        return int(context[abi.ARENA]), invoke

    def prepare(self, entry: Entry) -> tuple[Frame, memoryview, Any, Callable[..., None]]:
        """Set aside all that the calls of an entry of fixed sizes need, on one thread.

        That is a frame, the words of its context, which lack only `abi.ARRAYS`, and the function
        and the invoker to call with the frame's lists.
        """
        frame = Frame(self._device)
        frame.grow(CONTEXT_OFFSET + _ARENA_ALIGNMENT + entry.arena)
        context = memoryview(frame.memory)[CONTEXT_OFFSET:].cast("Q")
        context[abi.FUNCTION], context[abi.WORKERS] = entry.number, 1
        context[abi.ARENA], context[abi.INDIRECTION] = (
            frame.context + _ARENA_ALIGNMENT,
            _DATA_OFFSET,
        )
        try:
            invoke = self._idle_invokers.pop()
        except IndexError:
            invoke = self._device.new_invoker(self._module)
        return frame, context, self._entry, invoke

    def function(self, entry: Entry) -> Callable[..., list[Any]]:
        """Return `call(arrays, sizes=())`, which gives fresh NumPy arrays.

        `arrays` must be C-contiguous, aligned and native ndarrays of exactly the input types, and
        `sizes` the values of `entry.symbols`, meeting `entry.requirements`.
        """
        if entry.public_name is not None:
            return tensor_function(self._module, entry.public_name, entry.outputs, entry.sites)
        context = struct.Struct(f"{abi.HEADER}q{_WORD_BYTES * len(entry.symbols)}s")
        arena_offset = -(-context.size // _ARENA_ALIGNMENT) * _ARENA_ALIGNMENT
        known_needs: dict[tuple[tuple[int, ...], int], _Needs] = {}
        # A closure reads these faster than attributes, which counts in a call of microseconds.
        write_context, number, threaded = context.pack_into, entry.number, entry.threaded
        private_entry, idle_invokers = self._entry, self._idle_invokers
        monitored, sites, overwritten = entry.monitored, entry.sites, entry.overwritten
        idle_frames, busy_frames = process.idle_frames, process.busy_frames

        def call(arrays: Sequence[Any], sizes: tuple[int, ...] = ()) -> list[Any]:
            team_address, workers = 0, 1
            if threaded:
                team = process.team or process.start_team(self._find_helper_loop)
                team_address, workers = team.address, team.size
            needs = known_needs.get((sizes, workers))
            if needs is None:
                needs = _Needs(entry, sizes, workers, arena_offset)
                remember(known_needs, (sizes, workers), needs)
            try:
                frame = idle_frames.pop()
            except IndexError:
                frame = Frame(self._device)
            try:
                invoke = idle_invokers.pop()
            except IndexError:
                invoke = self._device.new_invoker(self._module)
            try:
                if frame.capacity < needs.frame_bytes:
                    frame.grow(needs.frame_bytes)
                makers = needs.result_makers
                results = [makers[0]()] if len(makers) == 1 else [*map(operator.call, makers)]
            except (MemoryError, OSError, OverflowError, ValueError):
                raise memory.too_large(needs.total_bytes, "which the system refused") from None
            if overwritten:
                for input, output in overwritten:
                    results[output] = arrays[input]
            everything = (*arrays, *results)
            write_context(
                frame.memory,
                CONTEXT_OFFSET,
                number,
                team_address,
                workers,
                frame.context + arena_offset,
                _DATA_OFFSET,
                id(everything) + _ITEMS_OFFSET,
                needs.size_words,
            )
            if monitored:
                monitor = frame.monitor or frame.start_monitor()
                monitor.sites[0] = sites
            if process.exiting_thread:
                process.park_unless_exiting_thread()
            busy_frames.add(frame)
            try:
                invoke(private_entry, frame.arguments, frame.results)
            finally:
                busy_frames.discard(frame)
            idle_invokers.append(invoke)
            if monitored and monitor.stopped[0]:
                raise monitor.failure()
            if frame.capacity <= memory.KEPT_BYTES:
                idle_frames.append(frame)
            return results

        vars(call)["made_from"] = self, entry
        return call
