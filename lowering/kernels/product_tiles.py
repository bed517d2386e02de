"""The inner loops of a product: packing a block of an operand, and multiplying two blocks.

No loop has a remainder. A tile that overhangs its block repeats the last row, and its last vector
moves back to end with the block, so a block is never shorter than one vector and nothing outside
the operands is touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import (
    Builder,
    Complex,
    Index,
    Number,
    Pointer,
    Value,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.team import address
from tensmith.lowering.kernels.product_plan import (
    BATCH,
    COLUMNS,
    LINE_BYTES,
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


class Ahead(NamedTuple):
    """The next block of b is `distance` away. From `strip` on, each strip fetches a `share` of it."""

    distance: Value
    share: Value
    strip: Value


def panel_length(count: Value, depth: Value, width: int) -> Value:
    """Return the elements in a packed block: `count`, rounded up to whole panels, by `depth`."""
    return (count + (width - 1)) // width * width * depth  # type: ignore[no-any-return]


def _in_panel(buffer: Pointer, dtype: np.dtype[Any], start: Index, width: int) -> Pointer:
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


class _Side(NamedTuple):
    """Where a tile's rows of a, or its columns of b, start. Imaginary parts are `gap` further on."""

    lines: Sequence[Pointer]
    gap: Index


def _sums(
    k: Builder, kind: Kind, dtype: np.dtype[Any], sides: tuple[_Side, _Side], summed: Walk
) -> list[list[Number]]:
    """Return a tile's sums over the block's summed indices."""
    planes, step = 1 + (dtype.kind == "c"), kind.lanes_of(SUMMED)
    counts = kind.height, kind.width

    def offsets(operand: int, s: Index) -> list[Index]:
        packed = kind.packing[operand]
        offset = s * (kind.panel(operand) * planes) if packed else summed.offset(s, operand)
        return [offset, offset + sides[operand].gap] if planes == 2 else [offset]

    def part(operand: int, line: int, plane: int, offset: Index) -> Value:
        lanes = 1 if operand == A and kind.vector == COLUMNS else kind.lanes
        value: Value = sides[operand].lines[line].load(offset, lanes).splat(kind.lanes)
        return -value if plane and kind.conjugate[operand] else value

    def factors(operand: int, s: Index) -> list[Number]:
        places = list(enumerate(offsets(operand, s)))
        parts = [[part(operand, i, *place) for place in places] for i in range(counts[operand])]
        return [Complex(*x) if planes == 2 else x[0] for x in parts]

    stop = summed.count
    if step == 1:
        sums = [[k.variable(0, dtype, kind.lanes) for _ in sides[B].lines] for _ in sides[A].lines]
    else:
        # The last vector goes first, without the lanes that it shares with the one before.
        stop = (summed.count - 1) & -step
        fresh = _lanes_from(k, stop - (summed.count - step), step, dtype)
        left, right = (factors(x, summed.count - step) for x in (A, B))
        sums = [[k.variable(k.select(fresh, x * y, 0)) for y in right] for x in left]
    # The shorter side stays in registers while the longer one passes through, plane by plane.
    held, passing = (B, A) if kind.width <= kind.height else (A, B)
    with k.loop(0, stop, step) as s:
        ys = factors(held, s)
        for plane, offset in enumerate(offsets(passing, s)):
            ys = [Complex(-y.imag, y.real) for y in ys] if plane else ys
            for i in range(counts[passing]):
                x = part(passing, i, plane, offset)
                for j, y in enumerate(ys):
                    total = sums[i][j] if passing == A else sums[j][i]
                    total.value = _add_product(k, x, y, total.value)
    return [[total.value.sum() if step > 1 else total.value for total in line] for line in sums]


def _prefetch(
    k: Builder, kind: Kind, dtype: np.dtype[Any], b: _Side, summed: Walk, ahead: Ahead, strip: Value
) -> None:
    """Fetch this strip's share of a tile's columns in the next block, so that misses are spread."""
    line = LINE_BYTES // real_dtype(dtype).itemsize
    every, step = (
        (1, line) if kind.vector == SUMMED else (max(line // kind.lanes_of(COLUMNS), 1), 1)
    )
    first = (ahead.strip + strip) * ahead.share
    with k.loop(first, k.minimum(first + ahead.share, summed.count), step) as s:
        offset = summed.offset(s, B) + ahead.distance
        for pointer in b.lines[::every]:
            for gap in (0, b.gap) if dtype.kind == "c" else (0,):
                pointer.prefetch(offset + gap)


def _add_product(k: Builder, x: Value, y: Number, total: Number) -> Number:
    if isinstance(y, Complex):
        return Complex(k.fma(x, y.real, total.real), k.fma(x, y.imag, total.imag))
    return k.fma(x, y, total)


def _lanes_from(k: Builder, first: Value, lanes: int, dtype: np.dtype[Any]) -> Value:
    """Mask the lanes from `first` on, comparing integers as wide as the data."""
    index = np.dtype(f"i{real_dtype(dtype).itemsize}")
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
    ahead: Ahead,
) -> None:
    """Multiply two blocks tile by tile. A packed operand's pointer is that of its panels."""
    batch, rows, columns, summed = walks
    dtype = pointers[C].dtype

    planes, bases, gaps = len(pointers[C].planes), list(pointers), list[Index]([0, 0])
    for x in (A, B):
        if len(pointers[x].planes) == 2:
            # One pointer for both planes, or a tile's would not fit in the general registers.
            real, imag = map(address, pointers[x].planes)
            bases[x] = k.pointer(real, real_dtype(dtype))
            gaps[x] = (imag - real) // real_dtype(dtype).itemsize

    def side(operand: int, walk: Walk, first: Value, starts: Sequence[Value]) -> _Side:
        if not kind.packing[operand]:
            base = bases[operand] + batch.offset(element, operand)
            return _Side([base + walk.offset(start, operand) for start in starts], gaps[operand])
        width = kind.panel(operand)
        start = element * panel_length(walk.count, summed.count, width) + first * summed.count
        panel = bases[operand] + start * planes
        return _Side([panel + i * (width // len(starts)) for i in range(len(starts))], width)

    with k.loop(0, batch.count, kind.lanes_of(BATCH)) as e:
        (element,) = batch.starts(e, 1, kind.lanes_of(BATCH))
        with k.loop(0, rows.count, kind.height) as i:
            row_starts = rows.starts(i, kind.height, kind.lanes_of(ROWS))
            left = side(A, rows, i, row_starts)
            result = pointers[C] + batch.offset(element, C)
            targets = [result + rows.offset(start, C) for start in row_starts]
            with k.loop(0, columns.count, kind.panel(B)) as j:
                starts = columns.starts(j, kind.width, kind.lanes_of(COLUMNS))
                right = side(B, columns, j, starts)
                if not kind.packing[B]:
                    _prefetch(k, kind, dtype, right, summed, ahead, i // kind.height)
                sums = _sums(k, kind, dtype, (left, right), summed)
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
