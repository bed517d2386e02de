"""Which parts of an array each step of a loop has to itself.

A cell is a box in the array. It is the same box in every step, or moves along one axis, by a
constant and with a width of 1. No two cells, and no two steps of a moving one, overlap. Every
write of a step is inside a cell, and so is every read that could see a write. The other reads see
the array as it was before the loop.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.sizes import Shape
from tensmith.frontend.transforms.facts import Facts, Stepping
from tensmith.frontend.transforms.flow import Entangled, follow, follow_carry
from tensmith.frontend.transforms.sums import Sum, between
from tensmith.frontend.transforms.windows import Box, Side, box_of, is_update, window_of

# Every pair of accesses is compared, so a body with more than these is left alone.
_MOST_ACCESSES = 64


def _is_same(a: Side | None, b: Side | None) -> bool:
    if a is None or b is None:
        return False
    return (a.length, a.is_loose) == (b.length, b.is_loose) and a.start.equals(b.start)


@dataclasses.dataclass(slots=True)
class Cell:
    """A box, and the nodes that reach into it. It moves along `axis`, unless that is None."""

    box: Box
    axis: int | None
    nodes: list[Node]

    def shape(self, whole: Shape) -> Shape:
        pairs = zip(self.box, whole, strict=True)
        return tuple(size if side is None else side.length for side, size in pairs)


class _Geometry:
    """Compares the boxes of one loop."""

    def __init__(self, loop: Stepping) -> None:
        self.loop, self.step = loop, loop.step
        now = Sum(0, ((self.step, 1),))
        # How far from this step any step of the loop is, and any that has begun.
        self.any_other = between(self.step.lows, self.step.highs) - now
        self.no_later = between([0], [now]) - now

    def _is_at_hand(self, side: Side) -> bool:
        """Tell whether the side of each step can be worked out before the loop."""
        unknowns = [unknown for unknown, _ in side.start.terms if unknown is not self.step]
        names = filter(sizes.is_extent, sizes.names([side.length]))
        is_defined = all(name in self.loop.facts.lengths for name in names)
        return is_defined and all(unknown in self.loop.given for unknown in unknowns)

    def cell(self, box: Box, nodes: list[Node]) -> Cell:
        """Return the smallest cell that holds a box."""
        sides: list[Side | None] = []
        moving = None
        for axis, side in enumerate(box):
            if side is None or not self._is_at_hand(side):
                side = None
            elif side.start.factor(self.step):
                may_move = moving is None and side.length == 1 and not side.is_loose
                moving, side = (axis, side) if may_move else (moving, None)
            sides.append(side)
        return Cell(tuple(sides), moving, nodes)

    def joined(self, a: Cell, b: Cell) -> Cell:
        box = tuple(x if _is_same(x, y) else None for x, y in zip(a.box, b.box, strict=True))
        return self.cell(box, a.nodes + b.nodes)

    def _sides_apart(self, a: Side, b: Side, shift: Sum) -> bool:
        if a.is_loose or b.is_loose:
            return False
        stride = b.start.factor(self.step)
        start, end = b.start + shift * stride, b.end + shift * b.end.factor(self.step)
        if a.is_clear_of(Side(start, end, b.length)):
            return True
        # Even and odd positions, and the like, never meet.
        gap = (a.start - b.start).number
        return a.length == b.length == 1 and stride != 0 and gap is not None and gap % stride != 0

    def apart(self, a: Box, b: Box, shift: Sum) -> bool:
        """Tell whether `a` in one step is clear of the cell `b` in any step `shift` from that."""
        sides = zip(a, b, strict=True)
        return any(x and y and self._sides_apart(x, y, shift) for x, y in sides)

    def add(self, cells: list[Cell], new: Cell) -> None:
        """Add a cell, and join it with those that it may overlap."""
        while near := [c for c in cells if not self.apart(new.box, c.box, self.any_other)]:
            cells.remove(near[0])
            new = self.joined(near[0], new)
        cells.append(new)


def _moving_reads(geometry: _Geometry, reads: dict[Node, Box]) -> list[Cell]:
    """Return a cell for each distinct box that moves. They are only read, so they may overlap."""
    cells: list[Cell] = []
    for node, box in reads.items():
        new = geometry.cell(box, [node])
        # A larger cell would be a copy of more than the step reads.
        is_exact = all((x is None) == (y is None) for x, y in zip(box, new.box, strict=True))
        if new.axis is not None and is_exact:
            cells.append(new)
    return cells


class Division(NamedTuple):
    """The cells of an array: those that the loop writes, and moving ones that it only reads."""

    written: list[Cell]
    read: list[Cell]


def divide_carry(body: Graph, source: int, target: int, loop: Stepping) -> Division:
    """Find the cells of the array that a body takes and gives at these places.

    Raise `Entangled` if it has none but the whole array.
    """
    accesses: dict[Node, Box] = {}

    def visit(node: Node, own: Sequence[bool], facts: Facts) -> bool:
        window = window_of(node)
        if window is None or any(own[1:]) or node in accesses or len(accesses) == _MOST_ACCESSES:
            raise Entangled
        accesses[node] = box_of(node, window, facts)
        return is_update(node)

    follow_carry(body, source, target, loop.facts, visit)
    geometry = _Geometry(loop)
    writes = [geometry.cell(box, [node]) for node, box in accesses.items() if is_update(node)]
    cells: list[Cell] = []
    for write in writes:
        geometry.add(cells, write)
    untouched = {}
    for node, box in accesses.items():
        if is_update(node):
            continue
        if all(geometry.apart(box, write.box, geometry.no_later) for write in writes):
            untouched[node] = box
        else:
            geometry.add(cells, geometry.cell(box, [node]))
    if not cells or not all(any(cell.box) for cell in cells):
        raise Entangled
    return Division(cells, _moving_reads(geometry, untouched))


def divide_const(body: Graph, source: int, loop: Stepping) -> Division:
    """Find the moving cells that a body reads of an array that it does not carry."""
    reads: dict[Node, Box] = {}

    def visit(node: Node, own: Sequence[bool], facts: Facts) -> bool:
        if own[0] and not is_update(node) and (window := window_of(node)) is not None:
            reads[node] = box_of(node, window, facts)
        return False

    try:
        flags = [i == source for i in range(len(body.inputs))]
        passed_on = any(follow(body, flags, loop.facts, visit))
    except Entangled:
        passed_on = True
    return Division([], [] if passed_on else _moving_reads(_Geometry(loop), reads))
