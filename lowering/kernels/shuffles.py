"""Moving numbers between the lanes of several vectors, without going through memory."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.lowering.codegen.builder import Number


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
