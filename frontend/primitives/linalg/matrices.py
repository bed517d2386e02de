"""Strict functions on stacks of matrices, for writing the rules of factorisations.

The last two axes are the matrix. The axes before them are the batch, and all operands share it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import contraction, elementwise, indexing, reduction, shape
from tensmith.frontend.primitives.definition import INEXACT
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, type_of


def matrix_shape(a: Type, *, square: bool = False) -> tuple[Shape, Size, Size]:
    """In a type rule, insist on inexact matrices. Return their batch, rows and columns."""
    if a.dtype.kind not in INEXACT:
        raise DTypeError(f"expected a floating-point or complex matrix, and got {a}")
    if a.ndim < 2:
        raise ShapeError(f"expected a matrix or a stack of matrices, and got {a}")
    m, n = a.shape[-2:]
    if square:
        m = n = sizes.agree(m, n, lambda: f"expected square matrices, and got {a}")
    return a.shape[:-2], m, n


def matmul(a: Value, b: Value) -> Value:
    """Return the product of each pair of matrices."""
    *batch, i, j, k = range(type_of(a).ndim + 1)
    return contraction.dot(a, b, (*batch, i, j), (*batch, j, k), (*batch, i, k))


def matrix_transpose(a: Value) -> Value:
    """Swap the last two axes."""
    *batch, i, j = range(type_of(a).ndim)
    return shape.transpose(a, (*batch, j, i))


def adjoint(a: Value) -> Value:
    """Return the conjugate transpose."""
    return elementwise.conj(matrix_transpose(a))


def hermitian_part(a: Value) -> Value:
    """Return `(a + a^H) / 2`, halving first so that nothing overflows."""
    half = shape.full_like(a, 0.5)
    return elementwise.add(elementwise.mul(a, half), elementwise.mul(adjoint(a), half))


def on_diagonal(full_shape: Shape) -> Value:
    """Return a mask that is true on the main diagonals."""
    return elementwise.eq(shape.positions(full_shape, -2), shape.positions(full_shape, -1))


def identity(full_shape: Shape, dtype: Any) -> Value:
    """Return identity matrices, which need not be square."""
    return elementwise.convert(on_diagonal(full_shape), np.dtype(dtype))


def in_triangle(full_shape: Shape, *, lower: bool, strict: bool = False) -> Value:
    """Return a mask that is true on a triangle, which includes the diagonal unless `strict`."""
    row, column = shape.positions(full_shape, -2), shape.positions(full_shape, -1)
    compare = elementwise.lt if strict else elementwise.le
    return compare(column, row) if lower else compare(row, column)


def triangle(a: Value, *, lower: bool, strict: bool = False) -> Value:
    """Zero all but one triangle."""
    return elementwise.masked(in_triangle(type_of(a).shape, lower=lower, strict=strict), a)


def diagonal(a: Value) -> Value:
    """Return the main diagonals of square matrices."""
    *batch, n, _ = type_of(a).shape
    if not isinstance(n, int):
        # The step of a slice must be a number.
        return reduction.reduce(
            elementwise.masked(on_diagonal((*batch, n, n)), a), "sum", (len(batch) + 1,)
        )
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
    return shape.zero_padded(a, (*type_of(a).shape[:-2], rows, columns))


def take_rows(a: Value, rows: Value) -> Value:
    """Return `a[rows]` for each matrix and its own vector of `rows`."""
    return indexing.gather(a, *indexing.paired_indices(rows))


def put_rows(a: Value, rows: Value) -> Value:
    """Undo `take_rows`, where `rows` is a permutation."""
    return indexing.scatter(shape.full_like(a, 0), a, *indexing.paired_indices(rows), mode="add")
