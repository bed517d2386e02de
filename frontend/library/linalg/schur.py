"""The Schur form, and what is built on it: the square root and Sylvester's equation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.api.custom import custom_jvp
from tensmith.frontend.api.loops import fori_loop
from tensmith.frontend.library.linalg import spectral_primitives
from tensmith.frontend.library.linalg.iterative import solved_implicitly
from tensmith.frontend.library.linalg.operands import each_matrix, matrices, square_matrices
from tensmith.frontend.library.linalg.solves import solve_triangular
from tensmith.frontend.library.linalg.spectral import phases
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.creation import eye
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.elementwise import conj, isfinite, where
from tensmith.frontend.ops.indexing import at, diagonal
from tensmith.frontend.ops.manipulation import expand_dims
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    cast,
    check_option,
    dtype_of,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.linalg.matrices import adjoint
from tensmith.frontend.primitives.shape import full_like, iota
from tensmith.frontend.tracing import Value, stage

# A square root is accepted if its residual is within so many times `n eps norm(x)^2`.
_ROOT_RESIDUAL = 100


class SchurResult(NamedTuple):
    """The factors of `schur`."""

    T: Value
    Z: Value


@array_function("linalg.schur")
def schur(a: ArrayLike, output: str = "real") -> SchurResult:
    """Return `(T, Z)` with `a = Z @ T @ Z^H`, a unitary `Z` and an upper triangular `T`.

    For a real `a`, unless `output` is "complex", `T` has a 2x2 block for each pair of complex
    eigenvalues. The order of the eigenvalues is not specified. Derivatives need distinct ones.

    >>> ts.linalg.schur([[1.0, 2.0], [0.0, 3.0]]).T.tolist()
    [[1.0, 2.0], [0.0, 3.0]]
    """
    check_option("output", output, ("real", "complex", "r", "c"))
    x = square_matrices(a)
    t, z = spectral_primitives.schur(x if output[0] == "r" else _complex(x))
    turns = phases(z)
    columns, rows = expand_dims(turns, -2), expand_dims(conj(turns), -1)
    return SchurResult(rows * t * columns + 0, z * columns)


def _complex(x: Value) -> Value:
    return cast(x, ew.complex_dtype(dtype_of(x)))


def _like(x: Value, model: Value) -> Value:
    return x if ew.is_complex(model) else ew.real(x)


def _by_columns(left: list[Value], right: list[Value], q: Value) -> Value:
    """Solve `a x + x b = q`, given the complex Schur forms, by Bartels and Stewart's method."""
    r, u, s, v = map(stage, [*left, *right])
    m, n = shape_of(q)
    sides = adjoint(u) @ _complex(q) @ v

    def column(j: Value, y: Value) -> Value:
        shifted = r + s[j, j] * eye(m, dtype=dtype_of(r))
        return at(y)[j].set(solve_triangular(shifted, sides[:, j] - s[:, j] @ y, lower=False))

    return _like(u @ fori_loop(0, n, column, full_like(sides.T, 0)).T @ adjoint(v), q)


def _sylvester(a: Value, b: Value, q: Value) -> Value:
    left, right = (spectral_primitives.schur(_complex(ew.stop_gradient(x))) for x in (a, b))
    forward = lambda x: a @ x + x @ b, lambda q: [_by_columns(left, right, q)]
    backward = (
        lambda y: adjoint(a) @ y + y @ adjoint(b),
        lambda q: [adjoint(_by_columns(right, left, adjoint(q)))],
    )
    return solved_implicitly(q, forward[1], forward, backward)[0]


@array_function("linalg.solve_sylvester")
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Value:
    """Solve `a @ x + x @ b = q`. No eigenvalue of `a` may be minus one of `b`.

    >>> ts.linalg.solve_sylvester([[1.0]], [[2.0, 0.0], [0.0, 3.0]], [[3.0, 8.0]]).tolist()
    [[1.0, 2.0]]
    """
    a, b, q = promote_inexact(square_matrices(a), square_matrices(b), matrices(q))
    found, wanted = shape_of(q)[-2:], (shape_of(a)[-1], shape_of(b)[-1])
    sizes.agree_shapes(found, wanted, lambda: f"q must have the shape {wanted}, and has {found}")
    return each_matrix(_sylvester, a, b, q)


def _triangular_root(t: Value) -> Value:
    """Bjorck and Hammarling's recurrence, a column at a time."""
    n, dtype = shape_of(t)[0], dtype_of(t)
    places, unit, roots = iota(n), eye(n, dtype=dtype), sqrt(diagonal(t))

    def column(j: Value, u: Value) -> Value:
        # Where both roots are 0, the entry is 0 if there is a square root at all.
        pivots = where(places < j, ew.one_for_zero(roots + roots[j]), 1)
        above = solve_triangular(u + unit * pivots, where(places < j, t[:, j], 0), lower=False)
        return at(u)[:, j].set(above)

    return fori_loop(0, n, column, full_like(t, 0)) + unit * roots


def _root(a: Value) -> Value:
    scale = ew.one_for_zero(reductions.max(abs(a), initial=0))
    a, limit = a / scale, _ROOT_RESIDUAL * float(np.finfo(dtype_of(a)).eps)
    t, z = spectral_primitives.schur(_complex(a))
    x = _like(z @ _triangular_root(t) @ adjoint(z), a)
    bound = reductions.sum(ew.squared_modulus(x)) * limit * shape_of(a)[0]
    is_root = isfinite(bound) & reductions.all(abs(x @ x - a) <= bound)
    return where(is_root, x * sqrt(scale), np.nan)


@custom_jvp
def _sqrtm(a: Value) -> Value:
    return each_matrix(_root, a)


@_sqrtm.defjvp
def _sqrtm_jvp(primals: tuple[Value], tangents: tuple[Value]) -> tuple[Value, Value]:
    x = _sqrtm(*primals)
    return x, each_matrix(_sylvester, x, x, *tangents)


@array_function("linalg.sqrtm")
def sqrtm(A: ArrayLike) -> Value:
    """Return the principal square root, or NaN if there is none of the dtype of `A`.

    A real matrix with a negative eigenvalue must be made complex first.

    >>> ts.linalg.sqrtm([[4.0, 5.0], [0.0, 9.0]]).round(12).tolist()
    [[2.0, 1.0], [0.0, 3.0]]
    """
    return _sqrtm(square_matrices(A))
