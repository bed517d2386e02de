"""The inner loops of a product: packing a block of an operand, and multiplying two blocks.

No loop has a remainder. A tile that overhangs its block repeats the last row, and its last vector
moves back to end with the block, so a block is never shorter than one vector and nothing outside
the operands is touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Index, Number, Pointer, Value, kernel
from tensmith.lowering.kernels.product_plan import (
    BATCH,
    COLUMNS,
    ROWS,
    SUMMED,
    TABLE_LENGTH,
    A,
    B,
    C,
    Kind,
)


class Walk(NamedTuple):
    """The `count` indices that one group has in a block, as strides or as a table of offsets."""

    count: Value
    steps: Pointer | tuple[Index, ...]

    def offset(self, index: Index, operand: int) -> Index:
        if isinstance(self.steps, Pointer):
            return (self.steps + index)[operand * TABLE_LENGTH]  # type: ignore[no-any-return]
        return index * self.steps[operand]

    def of(self, operand: int) -> Walk:
        """Return the walk whose operand 0 is this one's `operand`."""
        if isinstance(self.steps, Pointer):
            return Walk(self.count, self.steps + operand * TABLE_LENGTH)
        return Walk(self.count, (self.steps[operand],))

    def starts(self, first: Value, number: int, lanes: int) -> list[Value]:
        """Return where `number` vectors start, from index `first` on."""
        k = self.count.k
        return [
            k.minimum(first + i * lanes, self.count - lanes) if i or lanes > 1 else first
            for i in range(number)
        ]


def panel_length(count: Value, depth: Value, width: int) -> Value:
    """Return the elements in a packed block: `count`, rounded up to whole panels, by `depth`."""
    return (count + (width - 1)) // width * width * depth  # type: ignore[no-any-return]


def _in_panel(buffer: Pointer, dtype: np.dtype[np.generic], start: Index, width: int) -> Pointer:
    """Point into a panel, where `width` imaginary parts follow each `width` real ones."""
    if dtype.kind != "c":
        return buffer + start
    real = buffer + start * 2
    return Pointer(real.planes + (real + width).planes, dtype)


def _transposed(vectors: Sequence[Number]) -> list[Number]:
    """Transpose a square by swapping off-diagonal blocks of side 1, 2, 4, ..."""
    rows, lanes = list(vectors), len(vectors)
    for side in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + i - side if i & side else i for i in range(lanes)]
        for i in range(lanes):
            if not i & side:
                x, y = rows[i], rows[i + side]
                rows[i], rows[i + side] = x.shuffle(low, y), x.shuffle([p + side for p in low], y)
    return rows


@kernel()
def pack(
    k: Builder,
    source: Pointer,
    buffer: Pointer,
    walks: tuple[Walk, Walk, Walk],
    depth: Value,
    *,
    width: int,
    lanes: int,
    method: str,
) -> None:
    """Copy a block into panels that hold `width` rows or columns for one summed index after another.

    `depth` summed indices are copied across all panels before the next, to follow the source.
    """
    batch, across, summed = walks
    planes = len(source.planes)
    length = panel_length(across.count, summed.count, width)
    together = width if method in ("copy", "rows") else lanes
    with k.loop(batch.count) as element, k.loop(0, summed.count, depth) as first:
        base, last = source + batch.offset(element, 0), k.minimum(first + depth, summed.count)
        with k.loop(0, length // summed.count, together) as j:
            within = j % width if together < width else 0
            start = element * length + (j - within) * summed.count
            target = _in_panel(buffer, source.dtype, start, width) + within
            if method == "rows":
                indices = across.starts(j, width, 1)
            elif method == "copy":
                indices = across.starts(j, width // lanes, lanes)
            else:
                indices = [across.starts(j, 1, lanes)[0] + lane for lane in range(lanes)]
                indices = [k.minimum(j, across.count - 1)] if lanes == 1 else indices
            pointers = [base + across.offset(index, 0) for index in indices]
            done = first
            if method == "transpose":
                done = first + ((last - first) & -lanes)
                with k.loop(first, done, lanes) as s:
                    offset = summed.offset(s, 0)
                    for i, row in enumerate(_transposed([p.load(offset, lanes) for p in pointers])):
                        (target + s * (width * planes)).store(row, i * width * planes)
            with k.loop(done, last) as s:
                offset, place = summed.offset(s, 0), target + s * (width * planes)
                if method == "copy":
                    for i, pointer in enumerate(pointers):
                        place.store(pointer.load(offset, lanes), i * lanes)
                elif method == "rows":
                    for i, pointer in enumerate(pointers):
                        place[i] = pointer[offset]
                else:
                    place.store(k.vector([pointer[offset] for pointer in pointers]))


def _sums(
    k: Builder, kind: Kind, rows: Sequence[Pointer], columns: Sequence[Pointer], summed: Walk
) -> list[list[Number]]:
    """Return a tile's sums over the block's summed indices."""
    dtype, planes, step = rows[0].dtype, len(rows[0].planes), kind.lanes_of(SUMMED)

    def factors(operand: int, pointers: Sequence[Pointer], s: Index) -> list[Number]:
        packed = kind.packing[operand]
        offset = s * (kind.panel(operand) * planes) if packed else summed.offset(s, operand)
        lanes = 1 if operand == A and kind.vector == COLUMNS else kind.lanes
        values = [pointer.load(offset, lanes).splat(kind.lanes) for pointer in pointers]
        return [value.conj() for value in values] if kind.conjugate[operand] else values

    stop = summed.count
    if step == 1:
        sums = [[k.variable(0, dtype, kind.lanes) for _ in columns] for _ in rows]
    else:
        # The last vector goes first, without the lanes that it shares with the one before.
        stop = (summed.count - 1) & -step
        fresh = _lanes_from(k, stop - (summed.count - step), step, dtype)
        left, right = (factors(x, p, summed.count - step) for x, p in ((A, rows), (B, columns)))
        sums = [[k.variable(k.select(fresh, x * y, 0)) for y in right] for x in left]
    with k.loop(0, stop, step) as s:
        # The shorter side stays in registers while the longer one passes through.
        if len(columns) <= len(rows):
            right = factors(B, columns, s)
            for line, pointer in zip(sums, rows, strict=True):
                (x,) = factors(A, [pointer], s)
                for total, y in zip(line, right, strict=True):
                    total.value = k.fma(x, y, total.value)
        else:
            left = factors(A, rows, s)
            for j, pointer in enumerate(columns):
                (y,) = factors(B, [pointer], s)
                for line, x in zip(sums, left, strict=True):
                    line[j].value = k.fma(x, y, line[j].value)
    return [[total.value.sum() if step > 1 else total.value for total in line] for line in sums]


def _lanes_from(k: Builder, first: Value, lanes: int, dtype: np.dtype[np.generic]) -> Value:
    """Mask the lanes from `first` on, comparing integers as wide as the data."""
    index = np.dtype(f"i{dtype.itemsize // (2 if dtype.kind == 'c' else 1)}")
    return k.iota(lanes, index) >= k.minimum(first, lanes).astype(index)  # type: ignore[no-any-return]


def _store(
    k: Builder,
    places: Sequence[Pointer],
    values: Sequence[Number],
    masks: Sequence[Value | bool],
    accumulate: Value,
) -> None:
    """Set or add to places that may overlap. A lane outside its mask has been added to already."""
    with k.when(accumulate):
        sums = [
            place.load(0, value.lanes) + k.select(mask, value, 0)
            for place, value, mask in zip(places, values, masks, strict=True)
        ]
        for place, total in zip(places[::-1], sums[::-1], strict=True):
            place.store(total)
    with k.otherwise():
        for place, value in zip(places, values, strict=True):
            place.store(value)


def _scatter(
    k: Builder,
    kind: Kind,
    rows: Sequence[Pointer],
    sums: Sequence[Sequence[Number]],
    columns: Walk,
    first: Value,
    accumulate: Value,
) -> None:
    """Store a tile element by element, for a result whose columns are not side by side."""
    tile = k.local(rows[0].dtype, kind.height, kind.panel(B) + kind.lanes)
    starts = columns.starts(first, kind.width, kind.lanes)
    for i, line in enumerate(sums):
        for start, value in zip(starts, line, strict=True):
            tile.store(value, i, start - first + kind.lanes)
    with k.loop(first, k.minimum(first + kind.panel(B), columns.count)) as j:
        offset = columns.offset(j, C)
        values = [tile[i, j - first + kind.lanes] for i in range(kind.height)]
        _store(k, [row + offset for row in rows], values, [True] * kind.height, accumulate)


@kernel()
def multiply(
    k: Builder,
    kind: Kind,
    pointers: tuple[Pointer, Pointer, Pointer],
    walks: tuple[Walk, Walk, Walk, Walk],
    accumulate: Value,
    alpha: Number,
) -> None:
    """Multiply two blocks tile by tile. A packed operand's pointer is that of its panels."""
    batch, rows, columns, summed = walks
    dtype = pointers[C].dtype

    def lines(operand: int, walk: Walk, first: Value, starts: Sequence[Value]) -> list[Pointer]:
        if not kind.packing[operand]:
            base = pointers[operand] + batch.offset(element, operand)
            return [base + walk.offset(start, operand) for start in starts]
        width = kind.panel(operand)
        start = element * panel_length(walk.count, summed.count, width) + first * summed.count
        panel = _in_panel(pointers[operand], dtype, start, width)
        return [panel + i * (width // len(starts)) for i in range(len(starts))]

    with k.loop(0, batch.count, kind.lanes_of(BATCH)) as e:
        (element,) = batch.starts(e, 1, kind.lanes_of(BATCH))
        with k.loop(0, rows.count, kind.height) as i:
            row_starts = rows.starts(i, kind.height, kind.lanes_of(ROWS))
            left = lines(A, rows, i, row_starts)
            result = pointers[C] + batch.offset(element, C)
            targets = [result + rows.offset(start, C) for start in row_starts]
            with k.loop(0, columns.count, kind.panel(B)) as j:
                starts = columns.starts(j, kind.width, kind.lanes_of(COLUMNS))
                sums = _sums(k, kind, left, lines(B, columns, j, starts), summed)
                if alpha is not None:
                    sums = [[total * alpha for total in line] for line in sums]
                if kind.scattered:
                    _scatter(k, kind, targets, sums, columns, j, accumulate)
                else:
                    moved = [j + n * kind.lanes - start for n, start in enumerate(starts)]
                    moved = [e - element] * kind.width if kind.vector == BATCH else moved
                    masks = [
                        kind.vector == SUMMED
                        or kind.lanes == 1
                        or _lanes_from(k, stale, kind.lanes, dtype)
                        for stale in moved
                    ]
                    offsets = [columns.offset(start, C) for start in starts]
                    places = [target + offset for target in targets for offset in offsets]
                    values = [total for line in sums for total in line]
                    _store(k, places, values, masks * kind.height, accumulate)
