"""Determinants, with derivatives that never divide by a pivot.

The gradient of `det` is the matrix of cofactors. Complete pivoting gives `a = L D V` with unit
triangular `L` and `V`, which are invertible whatever the rank, and the first two derivatives at
the diagonal `D` are products of its entries. So they hold at singular matrices. Higher ones
differentiate the factors, and are NaN where the rank is two or more short of full.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensmith.frontend.api.custom import custom_jvp
from tensmith.frontend.library.linalg.operands import square_matrices
from tensmith.frontend.library.linalg.solves import inv
from tensmith.frontend.ops import elementwise as ops
from tensmith.frontend.ops.promotion import ArrayLike, cast, dtype_of, shape_of
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape
from tensmith.frontend.primitives.linalg import linear_solve, matrices
from tensmith.frontend.primitives.linalg.matrices import matrix_transpose
from tensmith.frontend.primitives.links import POLE, link
from tensmith.frontend.primitives.reduction import cumulative, reduce
from tensmith.frontend.tracing import Value

__all__ = ["det", "slogdet"]


class SlogdetResult(NamedTuple):
    """The parts of a determinant, which is `sign * exp(logabsdet)`."""

    sign: Value
    logabsdet: Value


def _reduce_last(x: Value, op: str, count: int = 1) -> Value:
    rank = len(shape_of(x))
    return reduce(x, op, range(rank - count, rank))


def _signed_pivots(a: Value) -> Value:
    """Return numbers whose product is the determinant."""
    packed, pivots, _ = linear_solve.lu(a)
    diagonal = matrices.diagonal(packed)
    stayed = ew.eq(pivots, shape.positions(shape_of(pivots), -1))
    return ew.select(stayed, diagonal, ew.neg(diagonal))


def _sign_and_logarithm(pivots: Value) -> tuple[Value, Value]:
    sign = ops.add(_reduce_last(ops.sign(pivots), "prod"), 0)  # Adding turns -0.0 into 0.0.
    return sign, _reduce_last(ew.log(ew.abs_(pivots)), "sum")


@custom_jvp
def _determinant(a: Value) -> Value:
    pivots = _signed_pivots(a)
    product = ops.add(_reduce_last(pivots, "prod"), 0)
    # The product is the more accurate, unless it left the range of floats on its way.
    sign, logarithm = _sign_and_logarithm(pivots)
    in_range = ew.and_(ops.isfinite(product), ops.not_equal(product, 0))
    return ew.select(in_range, product, ew.scale(sign, cast(ew.exp(logarithm), dtype_of(a))))


@_determinant.defjvp
def _determinant_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
    (a,), (da,) = primals, tangents
    n = shape_of(a)[-1]
    cofactors = _small_cofactors(a) if n in (0, 1, 2, 3) else _cofactors(a)
    return _determinant(a), _reduce_last(ew.mul(cofactors, da), "sum", 2)


def _small_cofactors(a: Value) -> Value:
    """Write out the cofactors of matrices with at most three rows."""

    def moved(down: int, right: int) -> Value:
        return shape.rotated(shape.rotated(a, -2, down), -1, right)

    n = shape_of(a)[-1]
    if n == 3:
        return ew.sub(ew.mul(moved(1, 1), moved(2, 2)), ew.mul(moved(1, 2), moved(2, 1)))
    if n == 2:
        return ops.multiply(moved(1, 1), np.array([[1, -1], [-1, 1]], dtype_of(a)))
    return shape.full_like(a, 1)


def _products_of_others(x: Value) -> Value:
    """Return, at each position on the last axis, the product of the entries at all others."""
    *batch, n = shape_of(x)
    axis, one = len(batch), shape.full((*batch, 1), 1, dtype_of(x))
    before = cumulative(shape.concatenate([one, x], axis), "prod", axis)
    after = cumulative(shape.concatenate([x, one], axis), "prod", axis, reverse=True)
    return ew.mul(shape.slice_axis(before, axis, 0, n), shape.slice_axis(after, axis, 1, n))


def _spread(x: Value, axis: int) -> Value:
    """Return square matrices that vary as the vectors `x` do along `axis`, which is -1 or -2."""
    *batch, n = shape_of(x)
    return shape.broadcast(x, (*batch, n, n), (*range(len(batch)), len(batch) + 2 + axis))


class _Diagonalised:
    """`a[rows][:, columns] = L D V`, and the change of basis between `a` and `D`."""

    def __init__(self, a: Value) -> None:
        self.lower, self.rows, self.columns, self.sign = linear_solve.lu_complete(a)
        self.pivots = matrices.diagonal(self.lower)
        self.upper = ew.div(self.lower, _spread(ew.one_for_zero(self.pivots), -2))

    def tangent(self, da: Value) -> Value:
        """Return the transpose of `L^-1 da V^-1`, which is what `da` adds to `D`."""
        da = linear_solve.permute(da, self.rows, self.columns)
        return _solve_both_sides(self.lower, da, matrix_transpose(self.upper), lower=True)

    def cofactors(self, inner: Value) -> Value:
        """Return `L^-T inner V^-T`, which are the cofactors of `a` if `inner` are those of `D`."""
        turned = _solve_both_sides(matrix_transpose(self.lower), inner, self.upper, lower=False)
        whole = matrix_transpose(matrices.put_rows(turned, self.columns))
        sign = shape.reshape(cast(self.sign, dtype_of(inner)), (*shape_of(self.sign), 1, 1))
        return ops.multiply(sign, matrices.put_rows(whole, self.rows))


def _solve_both_sides(left: Value, x: Value, right: Value, *, lower: bool) -> Value:
    """Return `right^-1 (left^-1 x)^T` for two unit triangular matrices."""
    x = matrix_transpose(linear_solve.triangular_solve(left, x, lower=lower, unit_diagonal=True))
    return linear_solve.triangular_solve(right, x, lower=lower, unit_diagonal=True)


@custom_jvp
def _cofactors(a: Value) -> Value:
    form = _Diagonalised(a)
    on_diagonal = matrices.on_diagonal(shape_of(a))
    return form.cofactors(ew.masked(on_diagonal, _spread(_products_of_others(form.pivots), -1)))


@_cofactors.defjvp
def _cofactors_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
    (a,), (da,) = primals, tangents
    form, on_diagonal = _Diagonalised(a), matrices.on_diagonal(shape_of(a))
    # minors[i, j] is the product of the pivots other than i and j.
    minors = _products_of_others(ops.where(on_diagonal, 1, _spread(form.pivots, -1)))
    minors = ops.where(on_diagonal, 0, minors)
    moved = form.tangent(da)
    along = _reduce_last(ew.mul(minors, _spread(matrices.diagonal(moved), -1)), "sum")
    inner = ew.select(on_diagonal, _spread(along, -1), ew.neg(ew.mul(minors, moved)))
    return _cofactors(a), form.cofactors(inner)


@array_function("linalg.det")
def det(x: ArrayLike, /) -> Value:
    """Return the determinant. Its first two derivatives are right at singular matrices too.

    >>> ts.grad(ts.linalg.det)(np.array([[1.0, 2.0], [2.0, 4.0]])).tolist()
    [[4.0, -2.0], [-2.0, 1.0]]
    """
    return _determinant(square_matrices(x))


@custom_jvp
def _slogdet(a: Value) -> tuple[Value, Value]:
    return _sign_and_logarithm(_signed_pivots(ew.stop_gradient(a)))


@_slogdet.defjvp
def _slogdet_jvp(
    primals: Sequence[Value], tangents: Sequence[Value]
) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    (a,), (da,) = primals, tangents
    sign, logarithm = _slogdet(a)
    change = _reduce_last(ew.mul(matrix_transpose(inv(a)), da), "sum", 2)
    # Where the matrix is singular, a later slope of 0 must not make a derivative of 0.
    is_singular = ew.eq(sign, shape.full_like(sign, 0))
    slope = ew.select(is_singular, shape.full_like(change, np.inf), shape.full_like(change, 1))
    change = link(change, slope, POLE, cast(logarithm, dtype_of(change)))
    if not ew.is_complex(a):
        return (sign, logarithm), (shape.full_like(sign, 0), change)
    turn = ew.complex_(shape.full_like(logarithm, 0), ew.imag(change))
    return (sign, logarithm), (ew.mul(sign, turn), ew.real(change))


@array_function("linalg.slogdet")
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """Return the determinant's sign and the logarithm of its modulus, which cannot overflow.

    The sign of a complex determinant has modulus 1. A singular matrix gives `(0, -inf)`.

    >>> [float(part) for part in ts.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]])]
    [-1.0, 0.0]
    """
    return SlogdetResult(*_slogdet(square_matrices(x)))
