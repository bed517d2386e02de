"""Loads or stores of neighbouring elements whose lanes lie apart, done as one.

The parts of a complex number, the columns of an `(n, 3)` array and the rows of a transposed block
are all such neighbours. They move as whole vectors, and are sorted out in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.lowering.codegen.builder import Number, Pointer, Value


def load_bundle(starts: Sequence[Pointer], count: int, lanes: int) -> list[Value]:
    """Read `count` neighbours for each lane, from a start for each lane or one for all."""
    rows = [start.load(0, count * lanes // len(starts)) for start in starts]
    return _columns(rows, lanes, count)


def store_bundle(starts: Sequence[Pointer], values: Sequence[Value]) -> None:
    """Write what `load_bundle` reads."""
    count, lanes = len(values), values[0].lanes
    if len(starts) == 1:
        picks = [part * lanes + lane for lane in range(lanes) for part in range(count)]
        return starts[0].store(join(values).shuffle(picks))
    for start, row in zip(starts, _columns(values, count, lanes), strict=True):
        start.store(row)


def _columns(rows: Sequence[Value], height: int, width: int) -> list[Value]:
    """Return the columns of a matrix that is given as its rows, or as one vector."""
    is_square = len(rows) == height == width
    if is_square and width.bit_count() == 1:
        return transposed(rows)
    whole = join(rows)
    return [whole.shuffle(range(column, height * width, width)) for column in range(width)]


def transposed(vectors: Sequence[Number]) -> list[Number]:
    """Transpose a square whose side is a power of two, by swapping blocks of side 1, 2, 4, ..."""
    rows, lanes = list(vectors), len(vectors)
    for side in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + i - side if i & side else i for i in range(lanes)]
        for i in range(lanes):
            if not i & side:
                x, y = rows[i], rows[i + side]
                rows[i], rows[i + side] = x.shuffle(low, y), x.shuffle([p + side for p in low], y)
    return rows


def join(vectors: Sequence[Value]) -> Value:
    """Put vectors of one type end to end. The result may have spare lanes after them."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]
