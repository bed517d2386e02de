"""The kernel of searchsorted: binary searches side by side, with no branch on the data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Pointer
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_tasks

# So many searches run together, so that their loads overlap, and a task has about so many.
_TOGETHER, _GRAIN = 8, 512
_PRECEDES: dict[str, Callable[[Number, Number], Number]] = {
    "left": lambda item, value: ~(item >= value) & (item == item),
    "right": lambda item, value: (item <= value) | (value != value),
}


def search(k: Builder, table: Pointer, count: Index, values: Number, side: str) -> Number:
    """Count the items that precede each lane. The number of steps depends on `count` alone."""
    places, width = k.variable(0, np.int64, values.lanes), k.variable(count + 1)
    with k.forever():
        # Each answer is one of `width` numbers from its place on.
        k.leave(width.value <= 1)
        half = width.value >> 1
        ahead = _PRECEDES[side]((table + (half - 1)).load(places.value), values)
        places.value += k.select(ahead, half, 0)
        width.value -= half
    return places.value


@kernel_rule("searchsorted")
def _searchsorted(k: Builder, operands: list[Buffer], results: list[Buffer], *, side: str) -> None:
    table, values, out = (buffer.batched(1) for buffer in (*operands, *results))
    rows, count = values.shape
    together = min(count, _TOGETHER) if isinstance(count, int) else _TOGETHER
    groups = (count + together - 1) // together
    for share in in_tasks(k, rows * groups, _GRAIN // together):
        with k.loop(share.start, share.stop) as group:
            row = 0 if isinstance(rows, int) and rows == 1 else group // groups
            # The last group of a row repeats its last value.
            first = (group - row * groups) * together
            columns = [k.minimum(first + i, count - 1) for i in range(together)]
            sought = k.vector([values[row, column] for column in columns])
            found = search(k, table.at(row), table.shape[1], sought, side)
            for lane, column in enumerate(columns):
                out[row, column] = found.lane(lane)
