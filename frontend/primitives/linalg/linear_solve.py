"""Cholesky, LU and QR factorisations, and the solves that use them.

Operands are inexact, of one dtype, and share their leading batch axes. No rule raises on values:
a matrix that cannot be factored or solved with gives NaN or inf in its own batch element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import shape
from tensmith.frontend.primitives.elementwise import add, conj, eq, masked, mul, neg, select, sub
from tensmith.frontend.primitives.elementwise import stop_gradient as frozen
from tensmith.frontend.primitives.linalg import lapack, matrices
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    block,
    embed,
    matmul,
    matrix_shape,
    matrix_transpose,
    take_rows,
    triangle,
)
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import PRIMITIVES, Linear, Primitive, Value, type_of

QR_MODES = ("reduced", "complete", "r")


def _square_type(a: Type) -> Type:
    matrix_shape(a, square=True)
    return a


def _solution_type(a: Type, b: Type) -> Type:
    _square_type(a)
    matrix_shape(b)
    if a.dtype != b.dtype:
        raise DTypeError(f"the matrix is {a} and the right-hand side {b}; give them one dtype")
    sizes.agree_shapes(
        a.shape[:-1], b.shape[:-1], lambda: f"the matrix {a} does not fit the right-hand side {b}"
    )
    return b


def _batch_factorisation(name: str) -> Callable[..., Any]:
    return lambda operands, batched, **params: PRIMITIVES[name].bind(*operands, **params)


def solve_as_columns(solver: Callable[[Value], Value], b: Value, count: int) -> Value:
    """Apply `solver` once, with the first `count` axes of `b` as more right-hand sides."""
    full_shape = type_of(b).shape
    outer, inner, last = full_shape[:count], full_shape[count:-1], len(full_shape) - 1
    order = (*range(count, last), *range(count), last)
    columns = sizes.product(outer) * full_shape[-1]
    x = solver(shape.reshape(shape.transpose(b, order), (*inner, columns)))
    x = shape.reshape(x, (*inner, *outer, full_shape[-1]))
    return shape.transpose(x, shape.inverse_permutation(order))


def _batch_solve(name: str) -> Callable[..., Value]:
    def rule(operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
        primitive = PRIMITIVES[name]
        if any(batched[:-1]):
            return primitive.bind(*shape.with_batch(operands, batched), **params)
        *factors, b = operands
        return solve_as_columns(lambda b: primitive.bind(*factors, b, **params), b, 1)

    return rule


def _residual_tangent(da: Value | None, x: Value, db: Value | None) -> Value:
    """Return `db - da x`, which the matrix maps to the tangent of the solution `x`."""
    if da is None:
        return db
    return neg(matmul(da, x)) if db is None else sub(db, matmul(da, x))


def _halve_diagonal(a: Value) -> Value:
    """Keep the lower triangle, with half of the diagonal."""
    on_diagonal = matrices.on_diagonal(type_of(a).shape)
    return select(on_diagonal, mul(a, shape.full_like(a, 0.5)), triangle(a, lower=True))


def cholesky(a: Value) -> Value:
    """Return the lower `L` with `L L^H = (a + a^H) / 2`.

    If a pivot is not positive, the whole triangle is NaN.
    """
    return cholesky_p.bind(a)


def _cholesky_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
    # L^-1 da L^-H is the sum of the lower triangular L^-1 dL and its adjoint.
    factor = cholesky(primals[0])
    half = triangular_solve(factor, tangents[0], lower=True)
    whole = triangular_solve(factor, adjoint(half), lower=True)
    type = type_of(whole)
    weights = _halve_diagonal(shape.full(type.shape[-2:], 0.5, type.dtype))
    inner = mul(shape.broadcast_to(weights, type.shape), add(whole, adjoint(whole)))
    return factor, matmul(factor, inner)


def triangular_solve(a: Value, b: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    """Solve `a x = b`, reading one triangle of `a`, and its diagonal unless `unit_diagonal`."""
    return triangular_solve_p.bind(a, b, lower=lower, unit_diagonal=unit_diagonal)


def _divide_by_upper(b: Value, a: Value) -> Value:
    """Return `b a^-1` for an upper triangular `a`."""
    return matrix_transpose(triangular_solve(matrix_transpose(a), matrix_transpose(b), lower=True))


def _triangular_solve_jvp(
    primals: Sequence[Value], tangents: Sequence[Value], *, lower: bool, unit_diagonal: bool
) -> tuple[Value, Value]:
    (a, b), (da, db) = primals, tangents
    x = triangular_solve(a, b, lower=lower, unit_diagonal=unit_diagonal)
    if da is not None:
        da = triangle(da, lower=lower, strict=unit_diagonal)
    rhs = _residual_tangent(da, x, db)
    return x, triangular_solve(a, rhs, lower=lower, unit_diagonal=unit_diagonal)


def _triangular_solve_transpose(
    cotangent: Value, a: Value, b: Linear, *, lower: bool, unit_diagonal: bool
) -> list[Value | None]:
    x = triangular_solve(adjoint(a), cotangent, lower=not lower, unit_diagonal=unit_diagonal)
    return [None, x]


def lu(a: Value) -> list[Value]:
    """Return `[packed, pivots, rows]` with `a[rows] = L U`, by partial pivoting.

    `packed` holds `U` and, below the diagonal, the unit triangular `L`. Step `i` exchanged the
    rows `i` and `pivots[i]`. A column with no pivot is left as it is.
    """
    return lu_p.apply([a], {})


def _lu_type(a: Type) -> list[Type]:
    batch, m, n = matrix_shape(a)
    return [a, Type((*batch, sizes.minimum(m, n)), np.int64), Type((*batch, m), np.int64)]


def _with_unit_diagonal(a: Value) -> Value:
    return add(a, matrices.identity(type_of(a).shape, type_of(a).dtype))


def unpack_lu(packed: Value) -> tuple[Value, Value]:
    """Return the factors `L` and `U` that `packed` holds."""
    *_, m, n = type_of(packed).shape
    k = sizes.minimum(m, n)
    lower = _with_unit_diagonal(triangle(block(packed, m, k), lower=True, strict=True))
    return lower, triangle(block(packed, k, n), lower=False)


def _packed_tangent(packed: Value, da: Value) -> Value:
    """Return the tangent of `L` and `U`, packed, where `da` is that of `L U`.

    With `L1` and `U1` the leading square blocks, `F = L1^-1 da1 U1^-1` is the sum of the strictly
    lower `L1^-1 dL1` and the upper `dU1 U1^-1`. Then `dU = L1^-1 da - lower(F) U`, and likewise
    `dL = da U1^-1 - L upper(F)`. The last column of `lower(F)` is zero, so a square matrix's
    last pivot divides nothing, and may be zero.
    """
    *_, m, n = type_of(packed).shape
    k = sizes.minimum(m, n)
    lower, upper = unpack_lu(packed)
    square = block(packed, k, k)
    left = triangular_solve(square, block(da, k, n), lower=True, unit_diagonal=True)
    if sizes.known(m, n):
        inner = sizes.maximum(k - 1, 0)
        f = _divide_by_upper(block(left, k, inner), block(packed, inner, inner))
        f = embed(triangle(f, lower=True, strict=True), k, k)
        d_lower = matmul(lower, f)
    else:
        whole = _divide_by_upper(block(left, k, k), square)
        f = triangle(whole, lower=True, strict=True)
        d_lower = sub(_divide_by_upper(block(da, m, k), square), matmul(lower, sub(whole, f)))
    d_upper = sub(left, matmul(f, upper))
    below = matrices.in_triangle(type_of(packed).shape, lower=True, strict=True)
    return select(below, embed(d_lower, m, n), embed(d_upper, m, n))


def _lu_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Any, Any]:
    packed, _, rows = results = lu(primals[0])
    return results, [_packed_tangent(packed, take_rows(tangents[0], rows)), None, None]


def lu_complete(a: Value) -> list[Value]:
    """Return `[packed, rows, columns, sign]` with `a[rows][:, columns] = L U`, for a square `a`.

    Each pivot is the largest entry left, so the rows of `U` from the first zero pivot on are
    zero. `sign` is the int64 product of the two permutations' signs.
    """
    return lu_complete_p.apply([a], {})


def _lu_complete_type(a: Type) -> list[Type]:
    order = Type(_square_type(a).shape[:-1], np.int64)
    return [a, order, order, Type(a.shape[:-2], np.int64)]


def permute(a: Value, rows: Value, columns: Value) -> Value:
    """Return `a[rows][:, columns]` for each matrix."""
    return matrix_transpose(take_rows(matrix_transpose(take_rows(a, rows)), columns))


def _lu_complete_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Any, Any]:
    packed, rows, columns, _ = results = lu_complete(primals[0])
    return results, [_packed_tangent(packed, permute(tangents[0], rows, columns)), *[None] * 3]


def pivot_rows(pivots: Value, size: Size) -> Value:
    """Return the order of `size` rows after the exchanges `pivots`, each clamped to the rows."""
    return pivot_rows_p.bind(pivots, size=size)


def _pivot_rows_type(pivots: Type, *, size: Size) -> Type:
    if pivots.dtype != np.int64 or not pivots.ndim:
        raise DTypeError(f"expected a vector of int64 pivots, but got {pivots}")
    sizes.require(pivots.shape[-1], size, lambda: f"{pivots} is too many pivots for {size} rows")
    return Type((*pivots.shape[:-1], size), np.int64)


def factor_for_solve(a: Value) -> list[Value]:
    """Return the operands of `solve` that stand for the matrix `a`."""
    packed, _, rows = lu(frozen(a))
    return [a, packed, rows]


def solve(a: Value, packed: Value, rows: Value, b: Value, *, transpose: bool = False) -> Value:
    """Solve `a x = b`, or `a^T x = b`, given the `lu` of `a`.

    The value comes from the factors alone, and the derivative from `a` and `b` alone. So
    derivatives of every order solve with the one factorisation, and never differentiate it.
    """
    return solve_p.bind(a, packed, rows, b, transpose=transpose)


def _solve_type(a: Type, packed: Type, rows: Type, b: Type, *, transpose: bool) -> Type:
    if [packed, rows] != _lu_type(a)[::2]:
        raise ShapeError(f"{packed} and {rows} are not the LU factorisation of {a}")
    return _solution_type(a, b)


def _solve_jvp(
    primals: Sequence[Value], tangents: Sequence[Value], *, transpose: bool
) -> tuple[Value, Value | None]:
    x = solve(*primals, transpose=transpose)
    da, _, _, db = tangents
    if da is None and db is None:
        return x, None
    if da is not None and transpose:
        da = matrix_transpose(da)
    a, packed, rows, _ = primals
    return x, solve(a, packed, rows, _residual_tangent(da, x, db), transpose=transpose)


def _solve_transpose(
    cotangent: Value, a: Value, packed: Value, rows: Value, b: Linear, *, transpose: bool
) -> list[Value | None]:
    x = solve(a, packed, rows, conj(cotangent), transpose=not transpose)
    return [None, None, None, conj(x)]


def qr(a: Value, mode: str = "reduced") -> list[Value]:
    """Return `[Q, R]`, or `[R]` for the mode "r", with the signs that LAPACK's reflectors give."""
    return qr_p.apply([a], {"mode": mode})


def _qr_type(a: Type, *, mode: str) -> list[Type]:
    batch, m, n = matrix_shape(a)
    k = m if mode == "complete" else sizes.minimum(m, n)
    r = Type((*batch, k, n), a.dtype)
    return [r] if mode == "r" else [Type((*batch, m, k), a.dtype), r]


def _reduced_qr_tangents(q: Value, r: Value, da: Value) -> tuple[Value, Value]:
    """With `R1` the leading square of `R`, `Q^H da R1^-1` is skew `Q^H dQ` plus an upper part."""
    *_, m, k = type_of(q).shape
    projected = matmul(adjoint(q), da)
    if sizes.known(m, k):
        c = _divide_by_upper(block(projected, k, k), block(r, k, k))
    else:
        b = _divide_by_upper(block(da, m, k), block(r, k, k))
        c = matmul(adjoint(q), b)
    # The diagonal of R is real, so the imaginary part of this one's goes to Q.
    is_real = type_of(c).dtype.kind == "f"
    half = triangle(c, lower=True, strict=True) if is_real else _halve_diagonal(c)
    skew = sub(half, adjoint(half))
    dq = matmul(q, skew) if sizes.known(m, k) else add(b, matmul(q, sub(skew, c)))
    return dq, triangle(sub(projected, matmul(skew, r)), lower=False)


def _complement_tangent(q1: Value, q2: Value, dq1: Value) -> Value:
    """Return the tangent of the columns `Q2` that complete `Q1` to a unitary matrix.

    Orthogonality fixes it up to a rotation among those columns. A product of k reflectors differs
    from the identity by rank k, which fixes the rotation: `Q2 = I2 + (Q1 - I1) Z^H`, where
    `Z = Q21 (Q11 - I)^-1`. There is no `Z` if a reflector is the identity. `Q` jumps there, and
    any rotation serves a result that does not depend on the choice of `Q2`.
    """
    *batch, m, k = type_of(q1).shape
    top = sub(block(q1, k, k), matrices.identity((*batch, k, k), type_of(q1).dtype))
    a, packed, rows = factor_for_solve(top)
    z = solve(a, packed, rows, matrix_transpose(block(q1, m - k, k, top=k)), transpose=True)
    z = matrix_transpose(z)
    z = masked(eq(sub(z, z), shape.full_like(z, 0)), z)
    across = matmul(adjoint(q2), dq1)
    moved = sub(block(dq1, m - k, k, top=k), matmul(z, block(dq1, k, k)))
    turn = matmul(add(across, moved), adjoint(z))
    turn = mul(sub(turn, adjoint(turn)), shape.full_like(turn, 0.5))
    return sub(matmul(q2, turn), matmul(q1, adjoint(across)))


def _qr_jvp(primals: Sequence[Value], tangents: Sequence[Value], *, mode: str) -> tuple[Any, Any]:
    *batch, m, n = type_of(primals[0]).shape
    k = sizes.minimum(m, n)
    q, r = qr(primals[0], "reduced" if mode == "r" else mode)
    q1 = block(q, m, k)
    dq, dr = _reduced_qr_tangents(q1, block(r, k, n), tangents[0])
    if mode == "r":
        return [r], [dr]
    if mode == "complete" and m != k:
        dq2 = _complement_tangent(q1, block(q, m, m - k, left=k), dq)
        starts = (*(0,) * len(batch), 0, k)
        dq = shape.update_slice(embed(dq, m, m), dq2, starts, (1,) * len(starts))
        dr = embed(dr, m, n)
    return [q, r], [dq, dr]


def _in_right_side(linear: Sequence[bool], **_: Any) -> bool:
    return not any(linear[:-1])


def _qr_narrow(used: list[bool], *, mode: str) -> tuple[list[int], dict[str, Any]] | None:
    return ([1], {"mode": "r"}) if used == [False, True] and mode != "complete" else None


cholesky_p = Primitive(
    "cholesky", _square_type, lapack.cholesky, _cholesky_jvp, batch=_batch_factorisation("cholesky")
)
triangular_solve_p = Primitive(
    "triangular_solve",
    lambda a, b, *, lower, unit_diagonal: _solution_type(a, b),
    lapack.triangular_solve,
    _triangular_solve_jvp,
    _triangular_solve_transpose,
    _batch_solve("triangular_solve"),
    is_linear=_in_right_side,
)
lu_p = Primitive(
    "lu", _lu_type, lapack.lu, _lu_jvp, batch=_batch_factorisation("lu"), multiple=True
)
lu_complete_p = Primitive(
    "lu_complete",
    _lu_complete_type,
    lapack.lu_complete,
    _lu_complete_jvp,
    batch=_batch_factorisation("lu_complete"),
    multiple=True,
)
pivot_rows_p = Primitive(
    "pivot_rows", _pivot_rows_type, lapack.pivot_rows, batch=_batch_factorisation("pivot_rows")
)
solve_p = Primitive(
    "solve",
    _solve_type,
    lapack.solve,
    _solve_jvp,
    _solve_transpose,
    _batch_solve("solve"),
    is_linear=_in_right_side,
)
qr_p = Primitive(
    "qr",
    _qr_type,
    lapack.qr,
    _qr_jvp,
    batch=_batch_factorisation("qr"),
    multiple=True,
    narrow=_qr_narrow,
)
