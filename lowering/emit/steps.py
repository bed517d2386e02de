"""Spelling a Schedule's steps as native code. Every decision has been made by then."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Var
from tensmith.lowering.codegen import host
from tensmith.lowering.codegen.builder import BYTE, Buffer, Builder, Index, Pointer, Value
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.emit.nests import emit_nest
from tensmith.lowering.emit.timers import timed
from tensmith.lowering.kernels.ranges import task_count
from tensmith.lowering.schedule.ir import (
    Address,
    Branch,
    ByLength,
    Carry,
    Home,
    Kernel,
    Memory,
    Nest,
    Pace,
    Part,
    Pass,
    ScanLoop,
    Schedule,
    Sized,
    Step,
    TakeOver,
    TileLoop,
    View,
    WhileLoop,
    nests_of,
    writes_of,
)


class Pointers(Protocol):
    """Where each of some arrays is. Asking may emit code."""

    def __getitem__(self, place: int, /) -> Pointer: ...


def emit_schedule(
    k: Builder,
    schedule: Schedule,
    inputs: Pointers,
    outputs: Pointers,
    timers: Mapping[Step, Pointer],
) -> set[Step]:
    """Emit code that reads and writes dense arrays at these addresses.

    `timers` has the row of each step that is timed. Return the steps that use threads, which only
    a kernel's own rule can tell for it.
    """
    threaded: set[Step] = set()
    with k.frame():
        emitter = _Emitter(k, schedule, inputs, outputs, threaded, timers)
        for section in schedule.sections:
            with k.outlined() if len(schedule.sections) > 1 else contextlib.nullcontext():
                for step in section:
                    with timed(k, timers.get(step)):
                        emitter.step(step)
    return threaded


class _Emitter:
    """Emits the steps of one Schedule."""

    def __init__(
        self,
        k: Builder,
        schedule: Schedule,
        inputs: Pointers,
        outputs: Pointers,
        threaded: set[Step],
        timers: Mapping[Step, Pointer],
    ) -> None:
        self.k, self.schedule, self.threaded, self.timers = k, schedule, threaded, timers
        frame = [k.scratch(BYTE, schedule.frame_bytes).pointer] if schedule.frame_bytes else []
        slots = [k.scratch(BYTE, size).pointer for size in schedule.slot_bytes]
        self.blocks: dict[Memory, Pointers] = {
            Memory.INPUT: inputs,
            Memory.OUTPUT: outputs,
            Memory.FRAME: frame,
            Memory.SLOT: slots,
        }
        self.reserved: dict[Home, Pointer] = {}

    # Memory

    def _home(self, var: Var) -> Pointer:
        """Return where a stored array is. Memory of its own is reserved when it is first asked."""
        home, dtype = self.schedule.homes[var], var.type.dtype
        if home.memory is Memory.FRAME:
            return (self.blocks[Memory.FRAME][0] + home.at).cast(dtype)
        if home.memory in self.blocks:
            return self.blocks[home.memory][home.at].cast(dtype)
        if home.memory is Memory.NOWHERE:
            return self.k.local(dtype).pointer
        if home not in self.reserved:
            self.reserved[home] = self._reserve(var, home).pointer
        return self.reserved[home]

    def _reserve(self, var: Var, home: Home) -> Buffer:
        dtype, size = home.type.dtype, home.type.size
        if home.memory is Memory.TABLE:
            assert var.node is not None
            return self.k.table(var.node.params["value"])
        if home.memory is Memory.STACK:
            assert isinstance(size, int)
            return self.k.local(dtype, max(size, 1))
        return self.k.scratch(dtype, size)

    def pointer(self, address: Address) -> Pointer:
        k, pointer = self.k, self._home(address.array)
        for index, highest, stride in address.starts:
            pointer += self._clamped(index, k.size(highest)) * k.size(stride)
        return pointer + k.size(address.offset)

    def _pointers(self, addresses: Iterable[Address]) -> list[Pointer]:
        return [self.pointer(address) for address in addresses]

    def _clamped(self, index: Address, highest: Index) -> Value:
        clamped: Value = self.k.minimum(self.k.maximum(self.pointer(index)[0], 0), highest)
        return clamped

    def _buffer(self, view: View) -> Buffer:
        planes = self._pointers(view.planes)
        dtype = planes[0].dtype if len(planes) == 1 else np.result_type(planes[0].dtype, 1j)
        pointer = Pointer(tuple(plane.planes[0] for plane in planes), dtype)
        shape, strides = (tuple(map(self.k.size, own)) for own in (view.shape, view.strides))
        return Buffer(pointer, shape, strides, view.shape)

    # Steps

    def step(self, step: Step) -> None:
        k, regions = self.k, self.k.regions
        # Results outlive the step, so they are reserved outside its frame and its loops.
        writes = writes_of(step)
        for var in writes:
            self._home(var)
        is_idle = all(var.type.size == 0 for var in writes) and not _has_effect(step)
        if isinstance(step, TakeOver) or is_idle:
            return
        with k.frame():
            match step:
                case Pass():
                    for part in step.parts:
                        self._part(part)
                case Kernel():
                    self._kernel(step)
                case Branch():
                    self._branch(step)
                case Sized():
                    self._sized(step)
                case WhileLoop():
                    self._while(step)
                case ScanLoop():
                    self._scan(step)
                case TileLoop():
                    self._tiles(step)
        if k.regions > regions:
            self.threaded.add(step)

    def _part(self, part: Part | None) -> None:
        if part is None:
            return
        if isinstance(part, ByLength):
            return self._by_length(part)
        with self.k.frame():
            for var in () if isinstance(part, Nest) else part.partials:
                self._home(var)
            for nest in nests_of(part):
                arrays = dict.fromkeys(item.array for item in nest.tiling.body.accesses())
                pointers = {var: self.pointer(self.schedule.address(var)) for var in arrays}
                emit_nest(self.k, nest, pointers)

    def _by_length(self, choice: ByLength) -> None:
        k = self.k
        is_short = k.value(choice.length) <= choice.longest
        with k.when(is_short & (k.value(choice.rows) >= choice.lanes)):
            self._part(choice.short)
        with k.otherwise():
            self._part(choice.usual)

    def _kernel(self, step: Kernel) -> None:
        operands, results = ([*map(self._buffer, views)] for views in (step.operands, step.results))
        rule = kernel_rules()[step.node.primitive.name]
        rule.write(self.k, operands, results, **step.node.params)

    def _body(self, body: Schedule, inputs: Pointers, outputs: Pointers) -> None:
        self.threaded |= emit_schedule(self.k, body, inputs, outputs, self.timers)

    def _branch(self, step: Branch) -> None:
        operands = self._pointers(step.operands)
        results = [self._home(var) for var in step.node.results]
        chosen = self._clamped(step.index, len(step.cases) - 1)
        for number, case in enumerate(step.cases):
            with self.k.when(chosen == number):
                self._body(case, operands, results)

    def _sized(self, step: Sized) -> None:
        operands, outputs = self._pointers(step.operands), [self._home(var) for var in step.outputs]
        with self.k.extent(step.extent, self.k.maximum(self.pointer(step.length)[0], 0)):
            self._body(step.body, operands, outputs)
        for copy in step.copies:
            self._part(copy)

    def _while(self, loop: WhileLoop) -> None:
        k, consts = self.k, self._pointers(loop.consts)
        going = k.local(np.bool_).pointer
        with self._carrying(loop.carries) as carries, k.forever():
            with k.loop(loop.look_period):
                current = [carry.pointers()[0] for carry in carries]
                self._body(loop.condition, [*consts, *current], [going])
                k.leave(~going[0])
                self._loop_step(loop.body, consts, carries, [], [])
            k.leave(~going[0])
            host.look_up(k)

    def _scan(self, loop: ScanLoop) -> None:
        k, graph = self.k, loop.body.graph
        consts, xs = self._pointers(loop.consts), self._pointers(loop.xs)
        ys = [self._home(var) for var in loop.ys]
        length = k.size(loop.length)
        if loop.count is not None:
            length = self._clamped(loop.count, length)

        def rows(arrays: list[Pointer], variables: Sequence[Var], i: Value) -> list[Pointer]:
            pairs = zip(arrays, variables[len(variables) - len(arrays) :], strict=True)
            return [array + i * k.size(row.type.size) for array, row in pairs]

        with self._carrying(loop.carries) as carries, _paced_loop(k, loop.pace, length) as i:
            i = length - 1 - i if loop.is_reversed else i
            x_rows, y_rows = rows(xs, graph.inputs, i), rows(ys, graph.outputs, i)
            self._loop_step(loop.body, consts, carries, x_rows, y_rows)

    def _tiles(self, loop: TileLoop) -> None:
        k, operands = self.k, self._pointers(loop.operands)
        results = [(self._home(var), var.type.shape[1:]) for var in loop.node.results]
        length = k.size(loop.length)
        tiles = (length + loop.rows - 1) // loop.rows
        # The last two tiles write some rows twice, so one task does both.
        with _paced_loop(k, loop.pace, tiles, k.maximum(length // loop.rows, 1)) as number:
            first = k.local(INDEX).pointer
            first[0] = number * loop.rows
            start = k.maximum(k.minimum(number * loop.rows, length - loop.rows), 0)
            outputs = [
                result + (number if is_partial else start) * k.size(sizes.product(row))
                for (result, row), is_partial in zip(results, loop.partial, strict=True)
            ]
            self._body(loop.body, [first, *operands], outputs)

    # Carries

    @contextlib.contextmanager
    def _carrying(self, carries: Sequence[Carry]) -> Iterator[list[_Carried]]:
        """Set a loop's carries up before the block, and leave them in its results afterwards."""
        k, carried = self.k, []
        for carry in carries:
            current, following = self._home(carry.current), self._home(carry.following)
            self._part(carry.copy_in)
            carried.append(_Carried(k, carry, current, following))
        yield carried
        for own in carried:
            with k.when(own.swapped.value) if own.swapped else contextlib.nullcontext():
                self._part(own.carry.copy_out)

    def _loop_step(
        self,
        body: Schedule,
        consts: list[Pointer],
        carries: Sequence[_Carried],
        xs: list[Pointer],
        ys: list[Pointer],
    ) -> None:
        pairs = [own.pointers() for own in carries]
        inputs = [*consts, *(current for current, _ in pairs), *xs]
        self._body(body, inputs, [*(following for _, following in pairs), *ys])
        for own in carries:
            if own.swapped:
                own.swapped.value = ~own.swapped.value
            self._part(own.carry.copy_back)


class _Carried:
    """A carry inside its loop. `swapped` says whether two arrays that alternate are so now."""

    def __init__(self, k: Builder, carry: Carry, current: Pointer, following: Pointer) -> None:
        self.k, self.carry, self.arrays = k, carry, (current, following)
        self.swapped = k.variable(False) if carry.alternates else None

    def pointers(self) -> tuple[Pointer, Pointer]:
        """Return where this step's value is, and where the next one goes."""
        if self.swapped is None:
            return self.arrays
        swapped, (first, second) = self.swapped.value, self.arrays
        return self.k.select(swapped, second, first), self.k.select(swapped, first, second)


@contextlib.contextmanager
def _paced_loop(
    k: Builder, pace: Pace, steps: Index, shared: Index | None = None
) -> Iterator[Value]:
    """Loop over `steps`, as one loop or as a loop in each task.

    If only the first so many are `shared`, the last task does the rest as well.
    """
    if pace.tasks == 1:
        with host.watched_loop(k, 0, steps, pace.look_period) as i:
            yield i
        return
    count = steps if shared is None else shared
    tasks = pace.tasks or k.minimum(task_count(k, count * pace.step_cycles), count)
    with k.parallel(tasks) as task:
        if pace.look_period is not None:
            host.look_up(k)
        start, stop = task * count // tasks, (task + 1) * count // tasks
        if shared is not None:
            stop = k.select(stop == shared, steps, stop)
        with host.watched_loop(k, start, stop, pace.look_period) as i:
            yield i


def _has_effect(step: Step) -> bool:
    return not isinstance(step, (Pass, TakeOver)) and step.node.has_effect
