"""Products by diagonals, which need no indices and so run in vectors.

A gap in a diagonal is stored as a zero, which an infinite operand would turn into NaN. So this is
for iterative solvers, where that operand is a failure anyway.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensmith.frontend.library.sparse.matrices import Sparse
from tensmith.frontend.ops.joining import unstack
from tensmith.frontend.ops.padding import pad
from tensmith.frontend.ops.promotion import shape_of
from tensmith.frontend.primitives.indexing import scatter
from tensmith.frontend.primitives.shape import full, slice_axis
from tensmith.frontend.tracing import Value, concrete, stage

# Diagonals serve if there are at most so many, with at most so many places for each entry.
_MOST_DIAGONALS, _MOST_FILL = 32, 2


def repeated_product(matrix: Sparse) -> Callable[[Value], Value]:
    """Return the fastest function that multiplies a square matrix by a vector, many times over."""
    places, n = matrix.tocoo(), matrix.shape[0]
    row, column = map(concrete, places.wide_indices())
    if row is None or column is None or not isinstance(n, int) or matrix.dtype.kind not in "fc":
        return matrix.for_products().__matmul__
    offsets, slots = np.unique(column - row, return_inverse=True)
    is_banded = 0 < len(offsets) <= min(_MOST_DIAGONALS, _MOST_FILL * len(row) / max(n, 1))
    if not is_banded:
        return matrix.for_products().__matmul__
    if isinstance(matrix.data, np.ndarray):
        table = np.zeros((len(offsets), n), matrix.dtype)
        np.add.at(table, (slots, row), concrete(places.data))
        diagonals = _sparing(dict(zip(offsets.tolist(), table, strict=True)), n)
    else:
        empty = full((len(offsets), n), 0, matrix.dtype)
        rows = unstack(scatter(empty, places.data, slots, row, mode="add"))
        diagonals = dict(zip(offsets.tolist(), rows, strict=True))
    return functools.partial(_by_diagonals, diagonals)


def _sparing(diagonals: Mapping[int, Any], n: int) -> dict[int, Value]:
    """Return known diagonals in forms that take less reading, which is what a product waits for.

    A constant one is a number, and two that mirror each other share their memory.
    """
    found: dict[int, Value] = {}
    for k, diagonal in diagonals.items():
        inside = diagonal[max(-k, 0) : n - max(k, 0)]
        if k in found:
            continue
        if np.all(inside == inside[0]) and np.isfinite(inside[0]):
            found[k] = inside[0]
        elif k < 0 and -k in diagonals and np.array_equal(inside, diagonals[-k][:k]):
            both = stage(np.pad(inside, -k))
            found[k], found[-k] = slice_axis(both, 0, 0, n), slice_axis(both, 0, -k, n)
        else:
            found[k] = diagonal
    return found


def _by_diagonals(diagonals: Mapping[int, Value], x: Value) -> Value:
    before, (n,) = max(-min(diagonals), 0), shape_of(x)
    padded = pad(x, (before, max(max(diagonals), 0)))
    terms = (weights * slice_axis(padded, 0, before + k, n) for k, weights in diagonals.items())
    return functools.reduce(operator.add, terms)
