"""Checking one nest: that its loops fit its body, and that no index leaves its array.

Run-time sizes are replaced by sample values first, so that every bound is a number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.schedule.expressions import (
    Apply,
    Body,
    Load,
    Output,
    Position,
    Reduce,
    Scatter,
    Store,
    inputs_of,
)
from tensmith.lowering.schedule.indices import Affine
from tensmith.lowering.schedule.ir import Nest

Sample: TypeAlias = Callable[[Size], int]


class Fault(Exception):
    """What is wrong with a Schedule, and the stage whose rule that breaks."""

    def __init__(self, stage: str, message: str) -> None:
        super().__init__(message)
        self.stage = stage


def require(holds: object, stage: str, message: str) -> None:
    if not holds:
        raise Fault(stage, message)


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def plus(self, other: Interval, scale: int) -> Interval:
        ends = (other.low * scale, other.high * scale) if scale else (0, 0)
        return Interval(self.low + min(ends), self.high + max(ends))


def check_loops(nest: Nest) -> None:
    """Check what holds for any sizes: the loops cover the body's axes, and keep its meaning."""
    tiling, body = nest.tiling, nest.tiling.body
    require(sorted(tiling.order) == sorted(body.extents), "tiling", "its loops are not its axes")
    reduced_last = sorted(tiling.order, key=lambda axis: axis in body.reduced)
    require([*tiling.order] == reduced_last, "tiling", "a reduced axis is outside a kept one")
    defined: set[int] = set()
    for number, item in body.expressions.items():
        require(defined.issuperset(inputs_of(item)), "fusion", "an expression is used too early")
        defined.add(number)
    for offset in body.offsets():
        has_loops = all(axis in body.extents for axis, _ in offset.terms)
        require(has_loops, "tiling", "an index moves with an axis that has no loop")
    for out in body.outputs:
        require(defined.issuperset(inputs_of(out)), "fusion", "a result has no expression")
        moves = any(axis in body.reduced for axis, _ in out.offset.terms)
        require(not (isinstance(out, Reduce) and moves), "tiling", "a total moves as it is taken")
    for split in nest.tasks.splits if nest.tasks else ():
        require(not body.scatters, "threads", "a scatter is shared among tasks")
        require(split.axis not in body.reduced, "threads", "a reduced axis is shared among tasks")
        require(split.unit % tiling.step(split.axis) == 0, "threads", "a task ends in mid vector")


def _is_same_place(out: Output, load: Load) -> bool:
    if isinstance(out, Scatter):
        # A scatter that is out of range stores nothing, so its index is not clamped as a load's is.
        return out.offset._replace(indirect=()) == load.offset._replace(indirect=())
    return out.offset == load.offset


def check_rereads(nest: Nest) -> None:
    """Check that a nest loads from its results only what the same iteration overwrites, once."""
    body = nest.tiling.body
    for load in body.loads().values():
        stores = [out for out in body.outputs if out.array is load.array]
        is_own = any(_is_same_place(out, load) for out in stores)
        require(not stores or is_own, "fusion", "a nest loads what another iteration writes")
    overlaps = nest.tiling.rows > 1 or not nest.tail_lanes
    require(body.may_repeat or not overlaps, "tiling", "an update is done twice")


def check_indices(nest: Nest, sample: Sample) -> None:
    """Check that every load and store is inside its array."""
    tiling, body = nest.tiling, nest.tiling.body
    if any(sample(extent) == 0 for extent in body.extents.values()):
        return
    for axis, extent in body.extents.items():
        # The last vector steps back to overlap the one before, so there must be room for one.
        steps_back = isinstance(extent, int) and axis not in nest.unrolled
        is_too_wide = steps_back and tiling.step(axis) > sample(extent)
        require(not is_too_wide, "tiling", "a vector is longer than its axis")
    counters = {axis: Interval(0, sample(extent) - 1) for axis, extent in body.extents.items()}
    if tiling.across is not None:
        counters[tiling.across] = Interval(0, sample(body.extents[tiling.across]) - tiling.rows)
    ranges = _Ranges(body, counters, sample)
    for item in body.accesses():
        guarded = ranges.implied_by(item.within) if isinstance(item, Scatter) else {}
        if guarded is None:
            continue
        (low, high), size = ranges.of_index(item.offset, guarded), sample(item.array.type.size)
        verb = "reads" if isinstance(item, Load) else "writes"
        message = f"it {verb} from {low} to {high} in an array {item.array.type}"
        require(0 <= low and high < size, "tiling", message)


def elements_written(nest: Nest, out: Output, sample: Sample) -> float:
    """Count the elements that one output of a nest gives a value."""
    tiling, body = nest.tiling, nest.tiling.body
    moving = {axis for axis, _ in out.offset.terms}
    extents = {axis: sample(extent) for axis, extent in body.extents.items()}
    if isinstance(out, Store) and 0 in extents.values():
        return 0
    return math.prod(extents[axis] for axis in moving) / tiling.rows


class _Ranges:
    """The values that each integer expression of a body can take."""

    def __init__(self, body: Body, counters: dict[int, Interval], sample: Sample) -> None:
        self.body, self.counters, self.sample = body, counters, sample
        self.known: dict[int, Interval] = {}
        for number, item in body.expressions.items():
            if isinstance(item, Position):
                self.known[number] = self.of_index(item.offset, {})
            elif isinstance(item, Apply) and item.name == "within":
                self.known[number] = Interval(0, self.of(item.operands[1]).high)
            elif isinstance(item, Apply) and item.name in ("min", "max") and item.dtype == INDEX:
                a, b = map(self.of, item.operands)
                pick = min if item.name == "min" else max
                self.known[number] = Interval(pick(a.low, b.low), pick(a.high, b.high))

    def of(self, number: int) -> Interval:
        return self.known.get(number, Interval())

    def of_index(self, index: Affine, guarded: dict[int, Interval]) -> Interval:
        total = Interval(self.sample(index.constant), self.sample(index.constant))
        for axis, scale in index.terms:
            total = total.plus(self.counters[axis], self.sample(scale))
        for source, scale in index.indirect:
            total = total.plus(guarded.get(source) or self.of(source), self.sample(scale))
        return total

    def implied_by(self, guard: int) -> dict[int, Interval] | None:
        """Return what a scatter's guard says of its indices, or None if it never holds."""
        found: dict[int, Interval] = {}
        waiting = [guard]
        while waiting:
            item = self.body.expressions[waiting.pop()]
            if isinstance(item, Apply) and item.name == "and":
                waiting += item.operands
            elif isinstance(item, Apply) and item.name == "lt":
                # Each side is a bitcast to an unsigned number.
                index, end = (inputs_of(self.body.expressions[n])[0] for n in item.operands)
                found[index] = Interval(
                    0, min(self.of(end).high - 1, found.get(index, Interval()).high)
                )
        return None if any(own.high < 0 for own in found.values()) else found
