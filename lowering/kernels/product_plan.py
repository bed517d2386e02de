"""How a product is cut into blocks and register tiles: a search over a model of its cycles.

A product is `c[batch, rows, columns] = sum(a[batch, rows, summed] * b[batch, summed, columns])`,
where each of the four groups is any number of strided axes. A plan's `Kind` selects code, and all
the rest is data, so products of different shapes share their code. Nothing here emits any.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.lowering.target import Target

BATCH, ROWS, COLUMNS, SUMMED = range(4)
A, B, C = range(3)
# The groups that each operand has.
GROUPS = ((BATCH, ROWS, SUMMED), (BATCH, COLUMNS, SUMMED), (BATCH, ROWS, COLUMNS))
# A block has at most this many indices in a group with a table. The table has room for a last
# block that is a vector longer.
_TABLED = 1024
TABLE_LENGTH = _TABLED + 72
_LINE, _PAGE = 64, 4096
# A task is worth another thread from this many cycles.
TASK_CYCLES = 8000


class Axis(NamedTuple):
    """A size, and a stride in each of a, b and c. Unless `known`, the size is only a guess.

    `label` lets the caller find the axis again.
    """

    size: int
    strides: tuple[int, ...]
    known: bool = True
    label: int = -1


Group: TypeAlias = tuple[Axis, ...]


class Kind(NamedTuple):
    """What a product's code depends on, besides the dtype.

    Vectors of `lanes` run along the group `vector`, and a tile has `height` by `width` of them.
    `packing` names the method that copies a and b to panels, or is "" to read them in place.
    A block that spans several axes of a group is `tabled`: its offsets are looked up.
    """

    vector: int
    lanes: int
    height: int
    width: int
    packing: tuple[str, str]
    scattered: bool
    tabled: tuple[bool, ...]
    conjugate: tuple[bool, ...] = (False, False)

    def lanes_of(self, group: int) -> int:
        return self.lanes if group == self.vector else 1

    def dense(self, group: int, operand: int) -> bool:
        """Tell whether vectors along `group` are read or written whole in `operand`."""
        whole = not self.scattered if operand == C else self.packing[operand] in ("", "copy")
        return whole and self.lanes_of(group) > 1 and group in GROUPS[operand]

    def panel(self, operand: int) -> int:
        """Return the rows of a, or the columns of b, in one tile."""
        return self.height if operand == A else self.width * self.lanes_of(COLUMNS)


class Cut(NamedTuple):
    """A group's blocks: all of its first `inner` axes, by `chunk` indices of the next one."""

    axes: Group
    inner: int
    chunk: int

    @property
    def unit(self) -> int:
        return math.prod([axis.size for axis in self.axes[: self.inner]])

    @property
    def count(self) -> int:
        """The indices in any block but the last."""
        return self.unit * self.chunk

    @property
    def blocks(self) -> int:
        size, *outer = (axis.size for axis in self.axes[self.inner :])
        return int(-(-size // self.chunk) * math.prod(outer))

    def tiles(self, side: int) -> int:
        """Count the tiles of this side in all blocks."""
        size, *outer = (axis.size for axis in self.axes[self.inner :])
        whole, rest = divmod(size, self.chunk)
        each, last = (-(-self.unit * n // side) for n in (self.chunk, rest))
        return int((whole * each + last) * math.prod(outer))

    def spans(self, operand: int) -> list[tuple[int, int]]:
        """List the stride and the size of each axis of a block."""
        sizes = [axis.size for axis in self.axes[: self.inner]] + [self.count // self.unit]
        return [(abs(x.strides[operand]), n) for x, n in zip(self.axes, sizes, strict=False)]

    def holds_vectors(self, operand: int, lanes: int) -> bool:
        """Tell whether the lanes of every vector in a block are side by side in `operand`."""
        run = 1
        for axis in self.axes[: self.inner + 1]:
            if axis.size != 1 and axis.strides[operand] != run:
                return run % lanes == 0 or (run == self.unit and self.chunk == 1)
            run *= axis.size
        return True


class Plan(NamedTuple):
    """`swapped` exchanges a with b, and rows with columns; the other fields come after that.

    `depths` are for `pack`, and `packing_cycles` is what packing all of a, and of b, once costs.
    """

    cycles: float
    swapped: bool
    kind: Kind
    cuts: tuple[Cut, ...]
    depths: tuple[int, int]
    packing_cycles: tuple[float, float]


def panel_bytes(target: Target, operand: int) -> int:
    """Return the room for packed a, which lives in the last cache, or packed b, in the second."""
    return 4 * target.l2_bytes if operand == A else target.l2_bytes


def packed_bytes(kind: Kind, cuts: Sequence[Cut], operand: int, itemsize: int) -> int:
    """Return the most room that one block of a or b takes when packed."""
    across = cuts[ROWS].count if operand == A else cuts[COLUMNS].count + kind.lanes
    padded = -(-across // kind.panel(operand)) * kind.panel(operand)
    return cuts[BATCH].count * padded * cuts[SUMMED].count * itemsize * bool(kind.packing[operand])


def swap(groups: Sequence[Group]) -> tuple[Group, ...]:
    """Exchange the roles of a and b."""
    batch, rows, columns, summed = (
        tuple(x._replace(strides=(x.strides[B], x.strides[A], x.strides[C])) for x in group)
        for group in groups
    )
    return batch, columns, rows, summed


def _total(group: Group) -> int:
    return math.prod([axis.size for axis in group])


def _cut(axes: Group, limit: int, side: int = 1, *, most: int = 64) -> Cut:
    """Cut into even blocks of at most `limit` indices on `most` axes, in whole tiles if possible."""
    inner, unit, limit = 0, 1, max(limit, side)
    while inner < min(len(axes), most) - 1 and axes[inner].known:
        grown = unit * axes[inner].size
        if 2 * grown > min(limit, _TABLED) and grown >= side:
            break
        inner, unit = inner + 1, grown
    size, known = axes[inner].size, axes[inner].known
    room = max((min(limit, _TABLED) if inner else limit) // unit, -(-side // unit))
    if known and size <= room:
        return Cut(axes, inner, size)
    step = side // math.gcd(unit, side)
    step = step if step <= room else 1
    room -= room % step
    even = -(-size // -(-size // room)) if known else room
    chunk = max(-(-even // step) * step, -(-side // unit))
    return Cut(axes, inner, min(chunk, size) if known else chunk)


@functools.cache
def _tile_shapes(registers: int, planes: int) -> list[tuple[int, int]]:
    """List the tiles whose sums, shorter side and one more factor fit in the registers."""
    shapes = itertools.product((1, 2, 3, 4, 5, 6, 8), (1, 2, 3, 4, 5, 7, 8))
    # Each row and each column has a pointer, and general registers are few.
    return [
        (height, width)
        for height, width in shapes
        if height + width <= 11 and planes * (height * width + min(height, width) + 1) <= registers
    ]


def _run(spans: Sequence[tuple[int, int]]) -> int:
    """Return how many elements of a block lie side by side."""
    run = 1
    for stride, size in sorted(spans):
        if stride == run:
            run *= size
    return run


class _Search:
    """The plans for one orientation of one product. Costs are cycles of a core with two FMA units."""

    def __init__(
        self, groups: Sequence[Group], dtype: np.dtype[Any], target: Target, threaded: bool
    ) -> None:
        self.target, self.item, self.threaded = target, dtype.itemsize, threaded
        self.planes = 2 if dtype.kind == "c" else 1
        self.full = target.lanes(dtype)
        self.totals = [_total(group) for group in groups]
        self.sizes = [math.prod(self.totals[group] for group in own) for own in GROUPS]
        self.groups = [self.in_memory_order(number, group) for number, group in enumerate(groups)]
        self.small = math.prod(self.totals) < 4096

    def in_memory_order(self, number: int, group: Group) -> Group:
        """Put first the axes that are fast in some operand, and most of all in a large one."""
        weights = {x: self.sizes[x] ** -0.5 for x in (A, B, C) if number in GROUPS[x]}

        def slowness(axis: Axis) -> float:
            return float(min(abs(axis.strides[x]) * weight for x, weight in weights.items()))

        return tuple(sorted(group, key=slowness)) or (Axis(1, (0, 0, 0)),)

    def orders(self, vector: int) -> Iterator[tuple[Group, int, int]]:
        """Yield orders of the group, with how many axes a block may span and how many lanes."""
        seen, group = set(), self.groups[vector]
        for operand in (C, B) if vector == COLUMNS else (A,):
            axes, rest, run = [], list(group), 1
            while run < 4 * _LINE // self.item and (
                following := [axis for axis in rest if axis.strides[operand] == run]
            ):
                axes.append(following[0])
                rest.remove(following[0])
                run *= following[0].size
            order = (*axes, *rest)
            options = [(len(axes), run), (len(order), run)] if axes else []
            for most, length in [*options, (len(order), self.totals[vector])]:
                option = order, most, min(self.full, 1 << length.bit_length() - 1)
                if option not in seen and (vector == COLUMNS or option[2] > 1):
                    seen.add(option)
                    yield option

    def step_cycles(self, height: int, width: int) -> float:
        """Cost one summed index of a tile: by its multiply-adds, its loads, or their latency."""
        products, loads = height * width * self.planes**2, (height + width) * self.planes
        return max(products / 2, (loads + 1.5) / 2, 4.5 * self.planes) + 0.04 * loads

    def tile_cycles(self, vector: int, height: int, width: int) -> float:
        """Cost the start and the end of a tile."""
        return 8 + height * width * self.planes * (3.5 if vector == SUMMED else 1.0)

    def tiles(self, vector: int, lanes: int) -> list[tuple[int, int]]:
        counts = [-(-n // lanes) if g == vector else n for g, n in enumerate(self.totals)]

        def cycles(shape: tuple[int, int]) -> float:
            each = counts[SUMMED] * self.step_cycles(*shape) + self.tile_cycles(vector, *shape)
            return -(-counts[ROWS] // shape[0]) * -(-counts[COLUMNS] // shape[1]) * each

        shapes = _tile_shapes(self.target.registers - (not self.target.fma), self.planes)
        ranked = sorted(shapes, key=cycles)
        return [shape for shape in ranked[:3] if cycles(shape) < 1.15 * cycles(ranked[0])]

    def plans(self, swapped: bool) -> Iterator[Plan]:
        for vector in (COLUMNS, SUMMED, BATCH):
            for order, most, lanes in self.orders(vector):
                packable = vector == COLUMNS
                for (height, width), pack_a, pack_b in itertools.product(
                    self.tiles(vector, lanes),
                    (False, True) if packable and self.totals[COLUMNS] > 8 * lanes else (False,),
                    (False, True) if packable and lanes > 1 else (False,),
                ):
                    packing = "rows" * pack_a, "copy" * pack_b
                    kind = Kind(vector, lanes, height, width, packing, False, ())
                    if plan := self.complete(kind, self.blocks(kind, order, most), swapped):
                        yield plan

    def blocks(self, kind: Kind, order: Group, most: int) -> tuple[Cut, ...]:
        """Keep a strip of a in the first cache, while a block of b streams from the second."""
        target, item = self.target, self.item

        def cut(group: int, limit: float, side: int) -> Cut:
            if group == kind.vector:
                return _cut(order, int(limit), side, most=most)
            return _cut(self.groups[group], int(limit), side)

        depth = min(target.l1_bytes * 3 // 8 // (max(kind.height, 6) * item), 384)
        if kind.vector == SUMMED:
            depth = target.l1_bytes // 2 // item
        elif (
            not kind.packing[B] and self.sizes[B] // self.totals[BATCH] * item > target.l2_bytes / 2
        ):
            depth = 8 if self.totals[ROWS] <= 2 else 32
            if self.totals[COLUMNS] * item < 1024:
                depth = max(depth, target.l1_bytes // 2 // (self.totals[COLUMNS] * item))
        summed = cut(SUMMED, depth, kind.lanes_of(SUMMED))
        step = self.step_cycles(kind.height, kind.width) / kind.lanes_of(SUMMED)
        tile = summed.count * step + self.tile_cycles(kind.vector, kind.height, kind.width)
        length = min(target.l2_bytes // 2 // (summed.count * item), 4096)
        if self.threaded and self.totals[BATCH] * self.totals[ROWS] < 8 * kind.height:
            length = min(length, max(self.totals[COLUMNS] // 4, 2048 // item))
        columns = cut(COLUMNS, length, kind.panel(B))
        # Blocks are just long enough to hide their overhead, so that threads share them evenly.
        strip = tile * -(-columns.count // kind.panel(B))
        strips = max(4000 // strip, 8 if kind.packing[A] or len(self.groups[ROWS]) > 1 else 1)
        rows = cut(ROWS, min(strips * kind.height, _TABLED), kind.height)
        length = min(4000 // (strip * -(-rows.count // kind.height)), _TABLED)
        for operand, across in ((A, rows), (B, columns)):
            if kind.packing[operand]:
                size = (across.count + 2 * kind.panel(operand)) * summed.count * item
                length = min(length, target.l1_bytes // 2 // size)
        batch = cut(
            BATCH,
            max(length, 16 if kind.vector == BATCH else 1) * kind.lanes_of(BATCH),
            kind.lanes_of(BATCH),
        )
        return batch, rows, columns, summed

    def complete(self, kind: Kind, cuts: tuple[Cut, ...], swapped: bool) -> Plan | None:
        """Settle how the operands are reached, if they can be, and cost the result."""
        vector, lanes = kind.vector, kind.lanes
        along = cuts[vector]
        if along.count < lanes:
            return None
        fits = [vector not in GROUPS[x] or along.holds_vectors(x, lanes) for x in (A, B, C)]
        if not fits[A] or not (fits[B] or kind.packing[B]) or not (fits[C] or vector == COLUMNS):
            return None
        method = kind.packing[B]
        if not fits[B]:
            square = cuts[SUMMED].count >= lanes <= 16 and cuts[SUMMED].holds_vectors(B, lanes)
            method = "transpose" if square else "gather"
        tabled = tuple(cut.inner > 0 for cut in cuts)
        if self.small and any(tabled):
            tabled = (True,) * 4
        kind = kind._replace(
            packing=(kind.packing[A], method), scattered=not fits[C], tabled=tabled
        )
        if any(flag and cut.count > _TABLED for flag, cut in zip(tabled, cuts, strict=True)):
            return None
        if any(
            packed_bytes(kind, cuts, x, self.item) > panel_bytes(self.target, x) for x in (A, B)
        ):
            return None
        depths, packing = [], []
        for operand, across in ((A, ROWS), (B, COLUMNS)):
            fastest = [min(cuts[group].spans(operand))[0] for group in (SUMMED, across)]
            dense = self.sizes[operand] * self.item < self.target.l1_bytes
            depths.append(cuts[SUMMED].count if dense or fastest[0] < fastest[1] else 16)
            each = {"": 0, "copy": 1.3 / lanes, "transpose": 2.5 / lanes}.get(
                kind.packing[operand], 1
            )
            packing.append(self.sizes[operand] * self.planes * each)
        cycles = self.cycles(kind, cuts) + sum(packing)
        return Plan(cycles, swapped, kind, cuts, (depths[0], depths[1]), (packing[0], packing[1]))

    def cycles(self, kind: Kind, cuts: tuple[Cut, ...]) -> float:
        sides = kind.lanes_of(BATCH), kind.height, kind.panel(B), kind.lanes_of(SUMMED)
        batch, rows, columns, steps = (c.tiles(side) for c, side in zip(cuts, sides, strict=True))
        blocks = [cut.blocks for cut in cuts]
        step = self.step_cycles(kind.height, kind.width)
        step += sum(self.stall(kind, cuts, x) for x in (A, B) if not kind.packing[x])
        tile = self.tile_cycles(kind.vector, kind.height, kind.width)
        tile += kind.scattered * 1.2 * kind.height * kind.panel(B) * self.planes
        cycles = batch * rows * (columns * (steps * step + blocks[SUMMED] * tile))
        cycles += batch * rows * blocks[COLUMNS] * blocks[SUMMED] * (6 + 2 * kind.height)
        cycles += 60 * math.prod(blocks) + 40 * sum(map(bool, kind.packing))
        cycles += sum(
            20 + 2 * cut.count for cut, flag in zip(cuts, kind.tabled, strict=True) if flag
        )
        passes = 1 if kind.packing[A] else blocks[COLUMNS], 1, blocks[SUMMED]
        for operand, groups in enumerate(GROUPS):
            size = self.sizes[operand] * self.item
            if size > self.target.l2_bytes / 2:
                # Memory comes in lines, and prefetchers take a few of them to start.
                run = self.item * _run([span for g in groups for span in cuts[g].spans(operand)])
                rate = 1 / 60 if size < self.target.l3_bytes else 1 / 30
                cycles += size * passes[operand] * rate * (1 + 4 * _LINE / run)
        return cycles

    def stall(self, kind: Kind, cuts: tuple[Cut, ...], operand: int) -> float:
        """Cost, for each summed index, the cache misses of an operand that is read in place."""
        if kind.vector == SUMMED:
            return 0
        spans = [
            (stride * self.item // self.planes, n) for stride, n in cuts[SUMMED].spans(operand)
        ]
        far = [(stride, n) for stride, n in spans if stride >= _LINE and n > 1]
        across = cuts[ROWS if operand == A else COLUMNS]
        side = kind.panel(operand)
        lines = -(-side // min(_run(across.spans(operand)), side, _LINE * self.planes // self.item))
        fetched = lines * self.planes * math.prod(n for _, n in far)
        # Strides that share a power of two reach only a part of a cache's sets.
        crowding = (
            max(math.gcd(_PAGE * 16, *(stride for stride, _ in far)) // _LINE, 1) if far else 1
        )
        size, share = fetched * _LINE, fetched / cuts[SUMMED].count
        if size * min(crowding, 64) <= self.target.l1_bytes / 2:
            return 0.15 * share * (self.sizes[operand] * self.item > self.target.l1_bytes)
        return share * (0.7 if size * crowding <= self.target.l2_bytes / 2 else 4)


def candidates(
    groups: Sequence[Group], dtype: np.dtype[Any], target: Target, *, threaded: bool
) -> Iterator[Plan]:
    """Yield the plans that are worth comparing. One at least has a single lane."""
    for swapped in (False, True):
        search = _Search(swap(groups) if swapped else groups, dtype, target, threaded)
        yield from search.plans(swapped)


@functools.lru_cache(1024)
def least_cycles(groups: tuple[Group, ...], dtype: np.dtype[Any], target: Target) -> float:
    """Return the cost of the best plan on one thread."""
    return min(plan.cycles for plan in candidates(groups, dtype, target, threaded=False))


def scalar_plan(groups: Sequence[Group], dtype: np.dtype[Any], target: Target) -> Plan:
    """Return a plan that is right for all sizes, as it has no vectors."""
    search = _Search(groups, dtype, target, False)
    kind = Kind(COLUMNS, 1, 4 // search.planes, 2, ("", ""), False, ())
    plan = search.complete(kind, search.blocks(kind, search.groups[COLUMNS], 64), False)
    assert plan is not None
    return plan
