"""The plan of a product: how it is cut into blocks and register tiles.

A product is `c[batch, rows, columns] = sum(a[batch, rows, summed] * b[batch, summed, columns])`,
where each of the four groups is any number of strided axes. A plan's `Kind` selects code, and all
the rest is data, so products of different shapes share their code. Nothing here emits any.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensmith.lowering.target import Target

BATCH, ROWS, COLUMNS, SUMMED = range(4)
A, B, C = range(3)
# The groups that each operand has.
GROUPS = ((BATCH, ROWS, SUMMED), (BATCH, COLUMNS, SUMMED), (BATCH, ROWS, COLUMNS))
# A block has at most this many indices in a group with a table. The table has room for a last
# block that is a vector longer.
MOST_TABLED = 1024
TABLE_LENGTH = MOST_TABLED + 72
LINE_BYTES = 64
# A task is worth another thread from this many cycles.
TASK_CYCLES = 4000
# A result of at most this many elements is shared out by splitting its sums.
SMALL_RESULT = 4096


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
        """Tell whether vectors along `group` are whole in `operand`, unless that is packed."""
        return self.lanes_of(group) > 1 and not (operand == C and self.scattered)

    def of_tiles(self) -> Kind:
        """Drop what only the packing depends on."""
        a, b = ("packed" if method else "" for method in self.packing)
        tabled = (*self.tabled[:SUMMED], self.tabled[SUMMED] and not (a and b))
        return self._replace(packing=(a, b), tabled=tabled)

    def panel(self, operand: int) -> int:
        """Return the rows of a, or the columns of b, in one tile."""
        return self.height if operand == A else self.width * self.lanes_of(COLUMNS)


class Cut:
    """A group's blocks: all of its first `inner` axes, by `chunk` indices of the next one.

    Those axes have `unit` indices, and every block but the last has `count`. `spans` lists, for
    each of a, b and c, the stride and the size of each axis of a block.
    """

    __slots__ = ("axes", "blocks", "chunk", "count", "inner", "outer", "spans", "unit")

    def __init__(self, axes: Group, inner: int, chunk: int) -> None:
        self.axes, self.inner, self.chunk = axes, inner, chunk
        sizes = [axis.size for axis in axes]
        self.unit, self.outer = math.prod(sizes[:inner]), math.prod(sizes[inner + 1 :])
        self.count = self.unit * chunk
        self.blocks = -(-sizes[inner] // chunk) * self.outer
        pairs = list(zip(axes, [*sizes[:inner], chunk], strict=False))
        self.spans = [[(abs(axis.strides[x]), n) for axis, n in pairs if n > 1] for x in (A, B, C)]

    def tiles(self, side: int) -> int:
        """Count the tiles of this side in all blocks."""
        whole, rest = divmod(self.axes[self.inner].size, self.chunk)
        return (whole * -(-self.count // side) - (-self.unit * rest // side)) * self.outer

    def holds_vectors(self, operand: int, lanes: int) -> bool:
        """Tell whether the lanes of every vector in a block are side by side in `operand`."""
        run = 1
        for axis in self.axes[: self.inner + 1]:
            if axis.size != 1 and axis.strides[operand] != run:
                return run % lanes == 0 or (run == self.unit and self.chunk == 1)
            run *= axis.size
        return True


class ProductPlan(NamedTuple):
    """`swapped` exchanges a with b, and rows with columns; the other fields come after that.

    `depths` are for `pack`, and `fetch_cycles` is what a thread pays to get all of a, or of b.
    `foresight` says how many summed indices of the next block of a, and of b, each tile prefetches,
    and how many of those share a cache line.
    """

    cycles: float
    swapped: bool
    kind: Kind
    cuts: tuple[Cut, ...]
    depths: tuple[int, int]
    fetch_cycles: tuple[float, float]
    foresight: tuple[tuple[int, int], ...]


def panel_bytes(target: Target, operand: int) -> int:
    """Return the room for packed a, which lives in the last cache, or packed b, in the second."""
    return 4 * target.l2_bytes if operand == A else target.l2_bytes


def packed_bytes(kind: Kind, cuts: Sequence[Cut], operand: int, itemsize: int) -> int:
    """Return the most room that one block of a or b takes when packed."""
    across = cuts[ROWS].count if operand == A else cuts[COLUMNS].count + kind.lanes
    padded = -(-across // kind.panel(operand)) * kind.panel(operand)
    return cuts[BATCH].count * padded * cuts[SUMMED].count * itemsize * bool(kind.packing[operand])
