"""Sharing the rows of a shrinking matrix among threads, while they are added up into one row.

Blocks of rows are dealt to a number of parts that sizes alone decide, so the sum does not depend
on the threads. A row stays with its part from one step to the next, and so in one core's cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Pointer, Value

# Rows are dealt so many at a time.
_BLOCK = 16
# There is a part for about so many rows of the whole matrix, and one for all of the last few.
_ROWS_OF_A_PART, _MOST_PARTS, _LAST_ROWS = 64, 64, 160


def partial_sums(k: Builder, dtype: Any, rows: Size, width: Size) -> Buffer | None:
    """Reserve a row for each part, or nothing if one thread does all. `width` is whole vectors."""
    if not k.threaded or sizes.known(rows, _LAST_ROWS):
        return None
    parts = sizes.minimum(2 * (rows // (2 * _ROWS_OF_A_PART)) + 2, _MOST_PARTS)
    return k.scratch(dtype, parts, width).dynamic()


def _part_count(k: Builder, partials: Buffer, rows: Index) -> Any:
    return k.select(k.value(rows <= _LAST_ROWS), k.value(1), partials.shape[0])


def _rows_of(k: Builder, part: Value, parts: Value, rows: slice, group: int) -> Iterator[Value]:
    """Visit the first row of each group in the blocks of one part."""
    offset, period = rows.start & group - 1, _BLOCK * parts
    first = rows.start // period * period + part * _BLOCK + offset
    with k.loop(first, rows.stop, period) as top:
        with k.loop(k.maximum(top, rows.start), k.minimum(top + _BLOCK, rows.stop), group) as row:
            yield row


def dealt_rows(k: Builder, partials: Buffer | None, rows: slice) -> Iterator[Value]:
    """Visit some rows, each on the thread that `summed_rows` gives it to."""
    if partials is None:
        with k.loop(rows.start, rows.stop) as row:
            yield row
        return
    parts = _part_count(k, partials, rows.stop - rows.start)
    with k.parallel(parts, alternates=True) as part:
        yield from _rows_of(k, part, parts, rows, 1)


def summed_rows(
    k: Builder, partials: Buffer | None, rows: slice, group: int, total: Pointer, columns: slice
) -> Iterator[tuple[Value, Pointer]]:
    """Visit some rows a `group` at a time, each with a row to add to. Set `total` to their sum.

    The `columns` of the sum are whole vectors.
    """
    lanes = k.target.lanes(total.dtype)

    def clear(sums: Pointer) -> None:
        with k.loop(columns.start, columns.stop, lanes) as c:
            sums.store(k.constant(0, total.dtype, lanes), c)

    if partials is None:
        clear(total)
        with k.loop(rows.start, rows.stop, group) as row:
            yield row, total
        return
    parts = _part_count(k, partials, rows.stop - rows.start)
    with k.parallel(parts, alternates=True) as part:
        clear(sums := k.select(part == 0, total, partials.at(part)))
        for row in _rows_of(k, part, parts, rows, group):
            yield row, sums
    with k.loop(1, parts) as part, k.loop(columns.start, columns.stop, lanes) as c:
        total.store(total.load(c, lanes) + partials.load(part, c, lanes=lanes), c)
