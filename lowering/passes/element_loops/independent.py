"""A scan as one graph for a single step, which reads nothing that another step computes.

Each carry must be a counter, a total, or an array that divides into cells. A cell that moves is a
row of the step's inputs and outputs, and a cell that stays must be a total.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import COUNTER, Loop
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.indexing import dynamic_slice, dynamic_update_slice
from tensmith.frontend.primitives.lengths import padded, prefix
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, size_value, trace_closed, type_of
from tensmith.frontend.transforms.facts import STEPS, Stepping
from tensmith.frontend.transforms.flow import Entangled
from tensmith.frontend.transforms.lists import cut
from tensmith.frontend.transforms.subgraphs import call
from tensmith.lowering.passes.element_loops.cells import Cell, Division, divide_carry, divide_const
from tensmith.lowering.passes.element_loops.parts import Parts, run_on_parts
from tensmith.lowering.passes.element_loops.totals import Term, as_term, neutral, reduction_of
from tensmith.lowering.passes.simplify import simplify

# run(step, consts, rows) -> each output of `step`, stacked
Runner = Callable[[Graph, list[Value], list[Value]], list[Value]]


class Slot(NamedTuple):
    """A `cell` of the operand at `position`, the count aside. With no cell it is all of it."""

    position: int
    type: Type
    cell: Cell | None = None
    is_written: bool = True


def _stride(cell: Cell, stepping: Stepping) -> int:
    """Return how far a cell moves in one step."""
    side = None if cell.axis is None else cell.box[cell.axis]
    return 0 if side is None else side.start.factor(stepping.step)


def _flipped(x: Value, axis: int) -> Value:
    length = type_of(x).shape[axis]
    return shapes.slice_axis(x, axis, length - 1, length, -1)


def _is_total(loop: Loop, carry: int) -> bool:
    try:
        return bool(reduction_of(loop.body, loop.num_consts + carry, carry))
    except Entangled:
        return False


@dataclasses.dataclass(slots=True)
class Independent:
    """A scan whose steps are free of each other.

    `step` takes the fixed operands, the step's number, rows of the xs and the `moving` cells. It
    gives the factors of the `terms`, rows of the ys, and the moving cells that are written.
    """

    loop: Loop
    stepping: Stepping
    totals: list[Slot]
    moving: list[Slot]
    terms: list[Term]
    step: Graph

    @property
    def num_fixed(self) -> int:
        """The operands that every step gets: the consts, and the carry as it was at first."""
        return self.loop.num_consts + self.loop.num_carry

    def _is_better_backwards(self) -> bool:
        """Tell whether more rows lie in the order of memory if the last step is the first row."""
        body = self.loop.body
        rows = len(body.inputs) - self.num_fixed + len(body.outputs) - self.loop.num_carry
        falling = [_stride(slot.cell, self.stepping) < 0 for slot in self.moving if slot.cell]
        falling += [self.loop.reverse] * rows
        return 2 * sum(falling) > len(falling)

    def apply(self, operands: Sequence[Value], steps: Size, run: Runner) -> list[Value]:
        """Return the results of the scan, for operands without the count."""
        loop, (fixed, xs) = self.loop, cut(operands, self.num_fixed)
        backwards = self._is_better_backwards()
        places = _Places(self.stepping, fixed, steps, backwards)

        def in_order(x: Value) -> Value:
            return x if loop.reverse == backwards else _flipped(x, 0)

        rows = [in_order(prefix(x, (steps, *type_of(x).shape[1:]))) for x in xs]
        rows += [places.read(fixed[slot.position], slot) for slot in self.moving]
        numbers = shapes.iota(steps)
        stacked = iter(
            run(self.step, fixed, [_flipped(numbers, 0) if backwards else numbers, *rows])
        )
        final = list(fixed)
        for slot, term in zip(self.totals, self.terms, strict=True):
            factors = [next(stacked) for _ in term.factors]
            total = term.fold(places.read(fixed[slot.position], slot), factors)
            final[slot.position] = places.write(final[slot.position], slot, total)
        ys = [in_order(next(stacked)) for _ in loop.body.outputs[loop.num_carry :]]
        written = [(slot, next(stacked)) for slot in self.moving if slot.is_written]
        # Only the first write to an array can read its cells in place, so that is the largest.
        for slot, value in sorted(written, key=lambda pair: -sizes.estimate(pair[0].type.size)):
            final[slot.position] = places.write(final[slot.position], slot, value)
        carry = final[loop.num_consts :]
        for i, stride in loop.counters.items():
            carry[i] = e.add(carry[i], e.mul(size_value(steps), np.int64(stride)))
        return carry + [padded(y, (loop.length, *type_of(y).shape[1:])) for y in ys]


@dataclasses.dataclass(slots=True)
class _Places:
    """Reads and writes slots before and after the loop: a moving cell for all steps at once."""

    stepping: Stepping
    fixed: Sequence[Value]
    steps: Size
    backwards: bool

    def _stride(self, cell: Cell) -> int:
        """Return how far a cell moves from one row to the next."""
        return _stride(cell, self.stepping) * (-1 if self.backwards else 1)

    def _window(self, cell: Cell, shape: Shape) -> tuple[list[Value], list[Size]]:
        """Return the starts and the shape of the window that holds a cell in every step."""
        stride, starts, window = self._stride(cell), [], list(shape)
        for side in cell.box:
            start = size_value(side.start.constant if side else 0)
            for unknown, factor in side.start.terms if side else ():
                if unknown is self.stepping.step:
                    value = size_value(0 if factor > 0 else self.steps - 1)
                elif (position := self.stepping.given[unknown]) == STEPS:
                    value = size_value(self.steps)
                else:
                    value = e.convert(self.fixed[position], np.int64)
                start = e.add(start, e.mul(value, np.int64(factor)))
            starts.append(start)
        if cell.axis is not None:
            window[cell.axis] = sizes.maximum((self.steps - 1) * abs(stride) + 1, 0)
        return starts, window

    def _strided(self, cell: Cell, window: Sequence[Size]) -> tuple[list[Size], list[int]]:
        """Return the starts and the steps that pick a moving cell from its window."""
        stride = self._stride(cell)
        moves = [axis == cell.axis for axis in range(len(window))]
        starts = [n - 1 if own and stride < 0 else 0 for n, own in zip(window, moves, strict=True)]
        return starts, [stride if own else 1 for own in moves]

    def read(self, array: Value, slot: Slot) -> Value:
        cell, shape = slot.cell, slot.type.shape
        if cell is None:
            return array
        starts, window = self._window(cell, shape)
        block = dynamic_slice(array, *starts, shape=window)
        if cell.axis is None:
            return block
        first, strides = self._strided(cell, window)
        every = (*shape[: cell.axis], self.steps, *shape[cell.axis + 1 :])
        rows = shapes.moveaxis(shapes.slice(block, first, every, strides), cell.axis, 0)
        return shapes.reshape(rows, (self.steps, *shape))

    def write(self, array: Value, slot: Slot, value: Value) -> Value:
        cell, shape = slot.cell, slot.type.shape
        if cell is None:
            return value
        starts, window = self._window(cell, shape)
        if cell.axis is not None:
            rows = (self.steps, *shape[: cell.axis], *shape[cell.axis + 1 :])
            value = shapes.moveaxis(shapes.reshape(value, rows), 0, cell.axis)
            if abs(stride := self._stride(cell)) > 1:
                block = dynamic_slice(array, *starts, shape=window)
                value = shapes.update_slice(block, value, *self._strided(cell, window))
            elif stride < 0:
                value = _flipped(value, cell.axis)
        return dynamic_update_slice(array, value, *starts)


def _slots(loop: Loop, stepping: Stepping, *, with_reads: bool) -> Iterator[Slot]:
    body, counting = loop.body, loop.counters
    divisions: dict[int, Division] = {}
    for carry in range(loop.num_carry):
        position = loop.num_consts + carry
        if carry in counting:
            continue
        if _is_total(loop, carry):
            yield Slot(position, body.inputs[position].type)
        else:
            divisions[position] = divide_carry(body, position, carry, stepping)
    for position in range(loop.num_consts) if with_reads else ():
        if body.inputs[position].type.shape:
            divisions[position] = divide_const(body, position, stepping)
    for position, (written, read) in divisions.items():
        whole = body.inputs[position].type
        for i, cell in enumerate(written + read if with_reads else written):
            yield Slot(position, Type(cell.shape(whole.shape), whole.dtype), cell, i < len(written))


def _on_slots(loop: Loop, totals: list[Slot], moving: list[Slot]) -> Graph:
    """Return the graph of a step that takes the totals first, and gives them first."""
    slots, num_fixed = totals + moving, loop.num_consts + loop.num_carry

    def function(*arguments: Value) -> list[Value]:
        counts = len(totals), num_fixed, 1, len(loop.body.inputs) - num_fixed
        sums, fixed, (number,), xs, rows = cut(arguments, *counts)
        inputs: list[Any] = list(fixed)
        for i, stride in loop.counters.items():
            place = loop.num_consts + i
            inputs[place] = e.add(fixed[place], e.mul(number, np.int64(stride)))
        for slot, value in zip(slots, sums + rows, strict=True):
            old = inputs[slot.position]
            if slot.cell is not None:
                old = old if isinstance(old, Parts) else Parts(old, [], [])
                value = Parts(old.original, [*old.cells, slot.cell], [*old.values, value])
            inputs[slot.position] = value
        carry, ys = loop.results(run_on_parts(loop.body, inputs + xs))

        def after(slot: Slot) -> Value:
            result = carry[slot.position - loop.num_consts]
            return result if slot.cell is None else result.values[result.cells.index(slot.cell)]

        return [*map(after, totals), *ys, *(after(slot) for slot in moving if slot.is_written)]

    fixed, xs = cut(loop.body.input_types, num_fixed)
    types = [*(s.type for s in totals), *fixed, COUNTER, *xs, *(s.type for s in moving)]
    return simplify(trace_closed(function, types))


def make_independent(loop: Loop, stepping: Stepping, *, with_reads: bool) -> Independent:
    """Free a scan's steps of each other, or raise `Entangled`.

    `with_reads` makes rows of the moving cells that are only read as well, so that they are
    slices, and not gathers, when all steps are done at once.
    """
    slots = list(_slots(loop, stepping, with_reads=with_reads))
    moving = [slot for slot in slots if slot.cell is not None and slot.cell.axis is not None]
    totals = [slot for slot in slots if slot.cell is None or slot.cell.axis is None]
    carrying = _on_slots(loop, totals, moving)
    ops = [reduction_of(carrying, i, i) for i in range(len(totals))]

    def from_neutral(*arguments: Value) -> list[Value]:
        sums = [neutral(op, slot.type) for op, slot in zip(ops, totals, strict=True)]
        return call(carrying, [*sums, *arguments])

    step = simplify(trace_closed(from_neutral, carrying.input_types[len(totals) :]))
    terms = list(map(as_term, ops, step.outputs))
    outputs = [*(var for term in terms for var in term.factors), *step.outputs[len(totals) :]]
    step = Graph(step.inputs, step.nodes, outputs).pruned()
    return Independent(loop, stepping, totals, moving, terms, step)
