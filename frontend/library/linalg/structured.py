"""Matrices with structure: banded systems, block diagonals and Toeplitz matrices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.api.loops import scan
from tensmith.frontend.library.linalg.operands import each_matrix, matrices
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.creation import eye, zeros
from tensmith.frontend.ops.elementwise import conj, subtract, where
from tensmith.frontend.ops.indexing import take
from tensmith.frontend.ops.joining import concat, stack
from tensmith.frontend.ops.manipulation import atleast_1d, atleast_2d, expand_dims, flip, part
from tensmith.frontend.ops.padding import pad
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
    check_rank,
    common_shape,
    dtype_of,
    promote,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.primitives.shape import full, iota, positions, update_slice
from tensmith.frontend.tracing import Value

# Up to so many diagonals, each entry of the window is a variable of its own.
_NARROW_BAND = 7


def _diagonals(ab: Value, below: int, above: int) -> list[Value]:
    """Return the diagonals from the lowest up, by the row, with `below` more rows of zeros."""
    n, found = shape_of(ab)[1], []
    for offset in range(-below, above + 1):
        inside = part(read(ab, above - offset), 0, max(offset, 0), min(offset, 0) or None)
        first = sizes.minimum(max(-offset, 0), n)
        found.append(update_slice(full((n + below,), 0, dtype_of(ab)), inside, [first], [1]))
    return found


def _solve_narrow_band(below: int, above: int, ab: Value, b: Value) -> Value:
    """Do what `_solve_band` does, in registers. A row is its entries, and then its right side."""
    width, dtype = below + above + 1, dtype_of(b)
    zero, no_side = zeros((), dtype), zeros(shape_of(b)[1:], dtype)

    def eliminate(waiting: list[list[Value]], new: list[Value]) -> Any:
        pivot, *rest = [*([*row[:-1], zero, row[-1]] for row in waiting), new]
        for i, row in enumerate(rest):
            swaps, pairs = abs(row[0]) > abs(pivot[0]), list(zip(pivot, row, strict=True))
            pivot = [where(swaps, other, own) for own, other in pairs]
            rest[i] = [where(swaps, own, other) for own, other in pairs]
        left = [
            [row[j] - row[0] / pivot[0] * pivot[j] for j in range(1, width + 1)] for row in rest
        ]
        return left, pivot

    def substitute(solved: list[Value], row: list[Value]) -> tuple[list[Value], Value]:
        diagonal, *upper, side = row
        for weight, known in reversed(list(zip(upper, solved, strict=True))):
            side = side - weight * known
        x = side * (1 / diagonal)
        return [x, *solved][:-1], x

    start = [[*(zero + (i == j) for j in range(width - 1)), no_side] for i in range(below)]
    rows = [*_diagonals(ab, below, above), pad(b, ((0, below), (0, 0)))]
    triangular = [part(x, 0, below, None) for x in scan(eliminate, start, rows)[1]]
    return scan(substitute, [no_side] * (width - 1), triangular, reverse=True)[1]


def _solve_band(below: int, above: int, ab: Value, b: Value) -> Value:
    """Gaussian elimination with partial pivoting, on a window that slides down the diagonal.

    The window starts as rows of the identity in front of the matrix, and ends as rows of zeros.
    """
    width, dtype = below + above + 1, dtype_of(b)
    places = np.arange(below + 1)[:, None]

    def eliminate(waiting: tuple[Value, ...], row: tuple[Value, ...]) -> Any:
        window = [concat([old, new[None]]) for old, new in zip(waiting, row, strict=True)]
        best = reductions.argmax(abs(window[0][:, 0]))
        pivot = [reductions.sum(where(places == best, x, 0), 0) for x in window]
        rest = [where(places[1:] == best, x[0], x[1:]) for x in window]
        factors = rest[0][:, :1] / pivot[0][0]
        band, sides = (x - factors * top for x, top in zip(rest, pivot, strict=True))
        return (pad(band[:, 1:], ((0, 0), (0, 1))), sides), pivot

    def substitute(solved: Value, row: tuple[Value, Value]) -> tuple[Value, Value]:
        upper, side = row
        x = (side - reductions.sum(upper[1:, None] * solved, 0)) * (1 / upper[0])
        return concat([x[None], solved])[:-1], x

    rows = [stack(_diagonals(ab, below, above), 1), pad(b, ((0, below), (0, 0)))]
    start = eye(below, width, dtype=dtype), zeros((below, shape_of(b)[1]), dtype)
    triangular = [part(x, 0, below, None) for x in scan(eliminate, start, rows)[1]]
    solved = zeros((width - 1, shape_of(b)[1]), dtype)
    return scan(substitute, solved, triangular, reverse=True)[1]


@array_function("linalg.solve_banded")
@np.errstate(all="ignore")
def solve_banded(l_and_u: tuple[int, int], ab: ArrayLike, b: ArrayLike) -> Value:
    """Solve `a @ x = b` for a matrix with `l` diagonals below the main one and `u` above.

    `ab[u + i - j, j]` is `a[i, j]`, and the corners of `ab` are not read.

    >>> ts.linalg.solve_banded((1, 0), [[2.0, 4.0], [1.0, 0.0]], [2.0, 9.0]).tolist()
    [1.0, 2.0]
    """
    if not isinstance(l_and_u, (tuple, list)) or len(l_and_u) != 2:
        raise ArgumentError("the first argument must be the pair (l, u)")
    below, above = (as_int(count, "a number of diagonals") for count in l_and_u)
    band, sides = promote_inexact(matrices(ab), as_value(b))
    check_rank(sides, 1)
    *_, width, n = shape_of(band)
    if min(below, above) < 0 or width != below + above + 1:
        raise ShapeError(f"ab has {width} rows, which is not l + u + 1 for {(below, above)}")
    columns = expand_dims(sides, -1) if sides.ndim == 1 else sides
    found = shape_of(columns)[-2]
    sizes.agree(n, found, lambda: f"ab has {n} columns, and b has {found} rows")
    method = _solve_narrow_band if width <= _NARROW_BAND else _solve_band
    x = each_matrix(functools.partial(method, below, above), band, columns)
    return read(x, (..., 0)) if sides.ndim == 1 else x


@array_function("linalg.block_diag")
def block_diag(*arrs: ArrayLike) -> Value:
    """Put matrices along the diagonal of one with zeros elsewhere. A vector counts as a row.

    >>> ts.linalg.block_diag([1, 2], 3)
    array([[1, 2, 0],
           [0, 0, 3]])
    """
    blocks = promote(*map(atleast_2d, arrs or [[]]))
    batch = common_shape(*(shape_of(x)[:-2] for x in blocks))
    rows, columns = (sum(shape_of(x)[axis] for x in blocks) for axis in (-2, -1))
    result, top, left = full((*batch, rows, columns), 0, dtype_of(blocks[0])), 0, 0
    for x in blocks:
        m, n = shape_of(x)[-2:]
        starts = (*[0] * len(batch), top, left)
        result = update_slice(result, stretch(x, (*batch, m, n)), starts, (1,) * len(starts))
        top, left = top + m, left + n
    return result


@array_function("linalg.toeplitz")
def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Value:
    """Return the matrix with constant diagonals, whose first column is `c` and first row `r`.

    `r` is `conj(c)` by default, and its first element is not read.

    >>> ts.linalg.toeplitz([1, 2], [0, 3, 4])
    array([[1, 3, 4],
           [2, 1, 3]])
    """
    column, row = promote(atleast_1d(c), atleast_1d(conj(c) if r is None else r))
    batch = common_shape(shape_of(column)[:-1], shape_of(row)[:-1])
    m, n = shape_of(column)[-1], shape_of(row)[-1]
    parts = flip(column, -1), part(row, row.ndim - 1, 1, None)
    line = concat([stretch(x, (*batch, shape_of(x)[-1])) for x in parts], -1)
    return take(line, subtract(iota(n), positions((m, n), 0)) + (m - 1), -1)
