"""Products by diagonals, which need no indices and so run in vectors.

A gap in a diagonal is stored as a zero, which an infinite operand would turn into NaN. So this is
for iterative solvers, where that operand is a failure anyway.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from tensmith.frontend.library.sparse.matrices import Sparse
from tensmith.frontend.ops.padding import pad
from tensmith.frontend.primitives.indexing import scatter
from tensmith.frontend.primitives.shape import full, slice_axis
from tensmith.frontend.tracing import Value, concrete, stage

# Diagonals serve if there are at most so many, with at most so many places for each entry.
_MOST_DIAGONALS, _MOST_FILL = 32, 2


def repeated_product(matrix: Sparse) -> Callable[[Value], Value]:
    """Return the fastest function that multiplies a square matrix by a vector, many times over."""
    places, n = matrix.tocoo(), matrix.shape[0]
    row, column = map(concrete, places.wide_indices())
    if row is not None and column is not None and isinstance(n, int) and matrix.dtype.kind in "fc":
        offsets, slots = np.unique(column - row, return_inverse=True)
        if 0 < len(offsets) <= min(_MOST_DIAGONALS, _MOST_FILL * len(row) / max(n, 1)):
            if isinstance(matrix.data, np.ndarray):
                diagonals = np.zeros((len(offsets), n), matrix.dtype)
                np.add.at(diagonals, (slots, row), concrete(places.data))
            else:
                empty = full((len(offsets), n), 0, matrix.dtype)
                diagonals = scatter(empty, places.data, slots, row, mode="add")
            return functools.partial(_by_diagonals, stage(diagonals), offsets.tolist())
    return matrix.for_products().__matmul__


def _by_diagonals(diagonals: Value, offsets: list[int], x: Value) -> Value:
    before, n = max(-offsets[0], 0), diagonals.shape[1]
    padded = pad(x, (before, max(offsets[-1], 0)))
    terms = (diagonals[i] * slice_axis(padded, 0, before + k, n) for i, k in enumerate(offsets))
    return functools.reduce(operator.add, terms)
