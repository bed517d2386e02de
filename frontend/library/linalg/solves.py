"""Factorisations, solves and inverses.

Every function takes leading batch axes, which broadcast. None raises on values: an exactly zero
pivot, or one that is not positive in `cholesky`, gives NaN or inf in that batch element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.library.linalg.operands import (
    any_matrices,
    matrices,
    mirror,
    square_matrices,
)
from tensmith.frontend.ops import products
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
    cast,
    check_kind,
    check_option,
    common_shape,
    dtype_of,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise, shape
from tensmith.frontend.primitives.linalg import linear_solve
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    identity,
    matrix_transpose,
    put_rows,
    take_rows,
)
from tensmith.frontend.tracing import Tracer, Value

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "matrix_power",
    "solve",
    "solve_triangular",
]

_TRANSPOSITIONS: dict[int | str, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


@array_function("linalg.cholesky")
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Value:
    """Return the lower triangular `L` with `L L^H = (x + x^H) / 2`, or `L^H` if `upper`.

    The whole triangle is NaN for a matrix that is not positive definite.

    >>> ts.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    factor = linear_solve.cholesky(square_matrices(x))
    return adjoint(factor) if upper else factor


@array_function("linalg.cholesky")
def numpy_cholesky(a: ArrayLike, /, *, upper: bool = False) -> Value:
    """Do what `np.linalg.cholesky` does, which reads only the triangle that it returns."""
    factor = linear_solve.cholesky(mirror(square_matrices(a), lower=not upper))
    return adjoint(factor) if upper else factor


@array_function("linalg.cho_factor")
def cho_factor(a: ArrayLike, lower: bool = False) -> tuple[Value, bool]:
    """Return `(c, lower)` for `cho_solve`, reading one triangle of `a`. The other of `c` is zero.

    >>> ts.linalg.cho_factor([[4.0, 2.0], [2.0, 10.0]])[0].tolist()
    [[2.0, 1.0], [0.0, 3.0]]
    """
    return numpy_cholesky(a, upper=not lower), bool(lower)


def _pair(value: Any, description: str) -> tuple[Any, Any]:
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise ArgumentError(f"the first argument must be the pair {description}")
    return value[0], value[1]


def _transposition(trans: int | str) -> int:
    check_option("trans", trans, _TRANSPOSITIONS)
    return _TRANSPOSITIONS[trans]


def _system(a: ArrayLike, b: ArrayLike) -> list[Value]:
    """Promote a matrix and a right-hand side, which is a vector only if it has one axis."""
    a, b = promote_inexact(any_matrices(a, square=True), as_value(b))
    left, right = shape_of(a), shape_of(b)

    def message() -> str:
        hint = "; for a stack of vectors, pass b[..., None]" if left[:-1] == right else ""
        return f"a matrix of shape {left} does not fit a right-hand side of shape {right}{hint}"

    if not right:
        raise ShapeError(message())
    sizes.agree(left[-1], right[-2:][0], message)
    return [a, b]


def _solve_stacked(solver: Callable[..., Value], factors: Sequence[Value], b: Value) -> Value:
    """Broadcast the batch axes, and return `solver(*factors, b)`.

    The first factor is a stack of matrices, and the others share its batch. Leading axes that only
    `b` has become more right-hand sides, so that a matrix is not repeated along them.
    """
    own = shape_of(factors[0])[:-2]
    is_vector = len(shape_of(b)) == 1
    if is_vector:
        b = shape.reshape(b, (*shape_of(b), 1))
    batch = common_shape(own, shape_of(b)[:-2])
    b = stretch(b, (*batch, *shape_of(b)[-2:]))
    extra = len(batch) - len(own)
    factors = [stretch(f, (*batch[extra:], *shape_of(f)[len(own) :])) for f in factors]
    x = linear_solve.solve_as_columns(lambda b: solver(*factors, b), b, extra)
    return shape.reshape(x, shape_of(x)[:-1]) if is_vector else x


def _known_triangle(a: Value) -> bool | None:
    """Return True for a traced Cholesky factor, False for its transpose, and otherwise None."""
    node, lower = a.read().node if isinstance(a, Tracer) else None, True
    *batch, rows, columns = range(a.ndim)
    while node is not None and node.primitive.name in ("conj", "transpose"):
        if node.primitive.name == "transpose":
            if node.params["permutation"] != (*batch, columns, rows):
                return None
            lower = not lower
        node = node.operands[0].node
    return lower if node is not None and node.primitive is linear_solve.cholesky_p else None


@array_function("linalg.solve")
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Value:
    """Solve `x1 @ x = x2` by LU with partial pivoting. `x2` is a vector only if it has one axis.

    Derivatives of every order reuse the factorisation. What `cholesky` gave needs none.

    >>> ts.linalg.solve([[2.0, 1.0], [4.0, 3.0]], [1.0, 1.0]).tolist()
    [1.0, -1.0]
    """
    a, b = _system(x1, x2)
    if (lower := _known_triangle(a)) is not None:
        return solve_triangular(a, b, lower=lower)
    return _solve_stacked(linear_solve.solve, linear_solve.factor_for_solve(a), b)


@array_function("linalg.inv")
def inv(x: ArrayLike, /) -> Value:
    """Return the inverse. To apply it to something, `solve` is faster and more accurate.

    >>> ts.linalg.inv([[2.0, 1.0], [4.0, 3.0]]).tolist()
    [[1.5, -0.5], [-2.0, 1.0]]
    """
    a = square_matrices(x)
    return solve(a, identity(shape_of(a), dtype_of(a)))


@array_function("linalg.solve_triangular")
def solve_triangular(
    a: ArrayLike, b: ArrayLike, *, lower: bool, trans: int | str = 0, unit_diagonal: bool = False
) -> Value:
    """Solve `a @ x = b`, reading only one triangle of `a`.

    `trans` is 0 or "N" for `a`, 1 or "T" for its transpose, and 2 or "C" for its adjoint. With
    `unit_diagonal` the diagonal is taken as ones, and not read.

    >>> ts.linalg.solve_triangular([[2.0, 0.0], [1.0, 4.0]], [2.0, 9.0], lower=True).tolist()
    [1.0, 2.0]
    """
    matrix, rhs = _system(a, b)
    kind = _transposition(trans)
    if kind:
        matrix = matrix_transpose(matrix) if kind == 1 else adjoint(matrix)

    def solver(a: Value, b: Value) -> Value:
        return linear_solve.triangular_solve(
            a, b, lower=bool(lower) != bool(kind), unit_diagonal=bool(unit_diagonal)
        )

    return _solve_stacked(solver, [matrix], rhs)


@array_function("linalg.cho_solve")
def cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Value:
    """Solve `a @ x = b`, given `cho_factor(a)` or `(cholesky(a), True)`.

    >>> ts.linalg.cho_solve(ts.linalg.cho_factor([[4.0, 2.0], [2.0, 5.0]]), [8.0, 12.0]).tolist()
    [1.0, 2.0]
    """
    c, lower = _pair(c_and_lower, "(c, lower) that cho_factor returns")
    c, rhs = _system(c, b)
    if isinstance(lower, Tracer):
        # The pair was an argument of a jitted function.
        c = where(lower, c, adjoint(c))
    elif not lower:
        c = adjoint(c)

    def solver(c: Value, b: Value) -> Value:
        y = linear_solve.triangular_solve(c, b, lower=True)
        return linear_solve.triangular_solve(adjoint(c), y, lower=False)

    return _solve_stacked(solver, [c], rhs)


@array_function("linalg.lu")
def lu(a: ArrayLike, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Value, ...]:
    """Return `(p, l, u)` with `a = p @ l @ u`, where `l` has a unit diagonal.

    With `permute_l` the result is `(p @ l, u)`. With `p_indices`, `p` is a vector of integers,
    and `a = l[p] @ u`.

    >>> [factor.tolist() for factor in ts.linalg.lu([[1.0, 3.0], [2.0, 4.0]])]
    [[[0.0, 1.0], [1.0, 0.0]], [[1.0, 0.0], [0.5, 1.0]], [[2.0, 4.0], [0.0, 1.0]]]
    """
    packed, _, rows = linear_solve.lu(matrices(a))
    lower, upper = linear_solve.unpack_lu(packed)
    if permute_l:
        return put_rows(lower, rows), upper
    *batch, m = shape_of(rows)
    if p_indices:
        return cast(put_rows(shape.positions((*batch, m), -1), rows), np.int32), lower, upper
    across = shape.broadcast(rows, (*batch, m, m), (*range(len(batch)), len(batch) + 1))
    p = elementwise.eq(across, shape.positions((*batch, m, m), -2))
    return cast(p, elementwise.real_dtype(dtype_of(packed))), lower, upper


@array_function("linalg.lu_factor")
def lu_factor(a: ArrayLike) -> tuple[Value, Value]:
    """Return `(lu, piv)` for `lu_solve`: both factors in one matrix, and the row exchanges.

    >>> [part.tolist() for part in ts.linalg.lu_factor([[1.0, 3.0], [2.0, 4.0]])]
    [[[2.0, 4.0], [0.5, 1.0]], [1, 1]]
    """
    packed, pivots, _ = linear_solve.lu(matrices(a))
    return packed, cast(pivots, np.int32)


def _rows_from_pivots(piv: ArrayLike, packed: Value) -> Value:
    pivots, expected = as_value(piv), shape_of(packed)[:-1]
    check_kind(dtype_of(pivots), "iu")
    sizes.agree_shapes(
        shape_of(pivots),
        expected,
        lambda: f"expected pivots of shape {expected}, and got the shape {shape_of(pivots)}",
    )
    n = expected[-1]
    is_known = isinstance(pivots, np.ndarray) and isinstance(n, int)
    if is_known and np.any((pivots < 0) | (pivots >= n)):
        raise IndexingError(f"a pivot is not one of the {n} rows; pass what lu_factor returns")
    return linear_solve.pivot_rows(cast(pivots, np.int64), n)


@array_function("linalg.lu_solve")
def lu_solve(lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: int | str = 0) -> Value:
    """Solve `a @ x = b`, given `lu_factor(a)`. `trans` is as in `solve_triangular`.

    >>> ts.linalg.lu_solve(ts.linalg.lu_factor([[1.0, 3.0], [2.0, 4.0]]), [7.0, 10.0]).tolist()
    [1.0, 2.0]
    """
    packed, piv = _pair(lu_and_piv, "(lu, piv) that lu_factor returns")
    packed, rhs = _system(packed, b)
    kind = _transposition(trans)
    substitute = linear_solve.triangular_solve

    def solver(packed: Value, rows: Value, b: Value) -> Value:
        if not kind:
            y = substitute(packed, take_rows(b, rows), lower=True, unit_diagonal=True)
            return substitute(packed, y, lower=False)
        packed = matrix_transpose(elementwise.conj(packed) if kind == 2 else packed)
        y = substitute(packed, b, lower=True)
        return put_rows(substitute(packed, y, lower=False, unit_diagonal=True), rows)

    return _solve_stacked(solver, [packed, _rows_from_pivots(piv, packed)], rhs)


@array_function("linalg.matrix_power")
def matrix_power(x: ArrayLike, n: int, /) -> Value:
    """Raise square matrices to the whole power `n`, by repeated squaring. `n` may be negative.

    >>> ts.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
    [[89, 55], [55, 34]]
    """
    a, exponent = any_matrices(x, square=True), as_int(n, "the exponent")
    if exponent == 0:
        return identity(shape_of(a), dtype_of(a))
    base = inv(a) if exponent < 0 else a
    return elementwise.power_by_squaring(base, abs(exponent), products.matmul)
