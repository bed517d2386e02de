"""Strict functions on stacks of matrices, for writing the rules of factorisations.

The last two axes are the matrix. The axes before them are the batch, and all operands share it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend.primitives import contraction, elementwise, indexing, reduction, shape
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, type_of


def matmul(a: Value, b: Value) -> Value:
    """Return the product of each pair of matrices."""
    *batch, i, j, k = range(type_of(a).ndim + 1)
    return contraction.dot(a, b, (*batch, i, j), (*batch, j, k), (*batch, i, k))


def matrix_transpose(a: Value) -> Value:
    """Swap the last two axes."""
    *batch, i, j = range(type_of(a).ndim)
    return shape.transpose(a, (*batch, j, i))


def conjugate(a: Value) -> Value:
    """Return the complex conjugate. A real value is its own."""
    return elementwise.conj(a) if type_of(a).dtype.kind == "c" else a


def adjoint(a: Value) -> Value:
    """Return the conjugate transpose."""
    return conjugate(matrix_transpose(a))


def hermitian_part(a: Value) -> Value:
    """Return `(a + a^H) / 2`, halving first so that nothing overflows."""
    half = shape.full_like(a, 0.5)
    return elementwise.add(elementwise.mul(a, half), elementwise.mul(adjoint(a), half))


def positions(full_shape: Shape, axis: int) -> Value:
    """Return each element's index along `axis`, for an array of `full_shape`."""
    return shape.broadcast(shape.iota(full_shape[axis]), full_shape, (axis % len(full_shape),))


def on_diagonal(full_shape: Shape) -> Value:
    """Return a mask that is true on the main diagonals."""
    return elementwise.eq(positions(full_shape, -2), positions(full_shape, -1))


def identity(full_shape: Shape, dtype: Any) -> Value:
    """Return identity matrices, which need not be square."""
    return elementwise.convert(on_diagonal(full_shape), np.dtype(dtype))


def in_triangle(full_shape: Shape, *, lower: bool, strict: bool = False) -> Value:
    """Return a mask that is true on a triangle, which includes the diagonal unless `strict`."""
    row, column = positions(full_shape, -2), positions(full_shape, -1)
    compare = elementwise.lt if strict else elementwise.le
    return compare(column, row) if lower else compare(row, column)


def keep(mask: Value, a: Value) -> Value:
    """Return `a` where `mask` holds and 0 elsewhere, whatever `a` has there."""
    return elementwise.select(mask, a, shape.full_like(a, 0))


def triangle(a: Value, *, lower: bool, strict: bool = False) -> Value:
    """Zero all but one triangle."""
    return keep(in_triangle(type_of(a).shape, lower=lower, strict=strict), a)


def diagonal(a: Value) -> Value:
    """Return the main diagonals of square matrices."""
    *batch, n, _ = type_of(a).shape
    if not isinstance(n, int):
        # The step of a slice must be a number.
        return reduction.reduce(keep(on_diagonal((*batch, n, n)), a), "sum", (len(batch) + 1,))
    flat = shape.reshape(a, (*batch, n * n))
    return shape.slice(flat, (0,) * (len(batch) + 1), (*batch, n), (*(1,) * len(batch), n + 1))


def block(a: Value, rows: Size, columns: Size, *, top: Size = 0, left: Size = 0) -> Value:
    """Return the submatrices of `rows` by `columns` that start at (`top`, `left`)."""
    *batch, m, n = type_of(a).shape
    if (rows, columns, top, left) == (m, n, 0, 0):
        return a
    starts = (*(0,) * len(batch), top, left)
    return shape.slice(a, starts, (*batch, rows, columns), (1,) * len(starts))


def embed(a: Value, rows: Size, columns: Size) -> Value:
    """Pad with zeros, below and to the right, up to `rows` by `columns`."""
    *batch, m, n = type_of(a).shape
    if (rows, columns) == (m, n):
        return a
    zeros = shape.full((*batch, rows, columns), 0, type_of(a).dtype)
    rank = len(batch) + 2
    return shape.update_slice(zeros, a, (0,) * rank, (1,) * rank)


def _row_indices(rows: Value) -> list[Value]:
    full_shape = type_of(rows).shape
    return [*(positions(full_shape, axis) for axis in range(len(full_shape) - 1)), rows]


def take_rows(a: Value, rows: Value) -> Value:
    """Return `a[rows]` for each matrix and its own vector of `rows`."""
    return indexing.gather(a, *_row_indices(rows))


def put_rows(a: Value, rows: Value) -> Value:
    """Undo `take_rows`, where `rows` is a permutation."""
    return indexing.scatter(shape.full_like(a, 0), a, *_row_indices(rows), mode="add")
