"""Eigenvalues and singular values, and the functions that are built on them.

One convention fixes the sign or phase of every vector, compiled or not: its first entry with at
least `LEADING` of its largest magnitude is real and positive. In an SVD that holds for the columns
of `u`, and the rows of `vh` follow. The convention is applied with ordinary operations, so the
derivative of a vector is that of the vector as returned.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArgumentError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.library.linalg import matrix_functions, spectral_primitives
from tensmith.frontend.library.linalg.operands import matrices, mirror, square_matrices
from tensmith.frontend.library.linalg.solves import cholesky, solve_triangular
from tensmith.frontend.ops.promotion import (
    as_value,
    common_shape,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.indexing import gather, paired_indices
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    hermitian_part,
    matmul,
    matrix_transpose,
    take_rows,
)
from tensmith.frontend.primitives.linalg.spectral_helpers import (
    by_column,
    by_row,
    largest,
    leading,
    project,
    spread,
    weigh,
)
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.sorting import argsort
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.tracing import Tracer, Value, size_value, type_of

__all__ = [
    "eig",
    "eigh",
    "eigh_apply",
    "eigvals",
    "eigvalsh",
    "lstsq",
    "matrix_rank",
    "pinv",
    "svd",
    "svd_truncated",
    "svdvals",
]

# Symmetric problems have entries of equal magnitude, so "the largest" would be left to rounding.
# This ratio, 1 - 1/e, is one that they do not produce.
LEADING = 0.6321205588285577


class EighResult(NamedTuple):
    """The eigenvalues, ascending, and the eigenvectors as columns."""

    eigenvalues: Any
    eigenvectors: Any


class EigResult(NamedTuple):
    """The eigenvalues, and the right eigenvectors as columns."""

    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    """The factors of `svd`."""

    U: Any
    S: Any
    Vh: Any


def _check_ties(ties: Any) -> str:
    if not isinstance(ties, str) or ties not in ("nan", "ignore"):
        raise ArgumentError(f"ties must be 'nan' or 'ignore', and got {ties!r}")
    return ties


def _hermitian(x: Any, uplo: Any = None) -> Value:
    a = square_matrices(x)
    if uplo is None:
        return hermitian_part(a)
    if not isinstance(uplo, str) or uplo.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L', 'U' or None, and got {uplo!r}")
    return mirror(a, lower=uplo.upper() == "L")


def phases(v: Value) -> Value:
    """Return for each column the factor of modulus 1 that brings it to the convention."""
    shape = type_of(v).shape
    axis, rows = len(shape) - 2, shape[-2]
    size = ew.abs_(ew.stop_gradient(v))
    top = largest(size, axis)
    large = ew.le(by_column(ew.mul(top, sh.full_like(top, LEADING)), rows), size)
    countdown = ew.sub(spread(size_value(rows), shape), sh.positions(shape, axis))
    countdown = ew.convert(countdown, type_of(size).dtype)
    first = ew.eq(countdown, by_column(largest(ew.masked(large, countdown), axis), rows))
    entry = reduce(ew.masked(first, v), "sum", (axis,))
    if not ew.is_complex(v):
        return ew.copysign(sh.full_like(entry, 1), ew.stop_gradient(entry))
    return ew.div(ew.conj(entry), ew.convert(ew.abs_(entry), type_of(v).dtype))


def _scale_columns(v: Value, factors: Value) -> Value:
    return ew.mul(v, by_column(ew.convert(factors, type_of(v).dtype), type_of(v).shape[-2]))


def _standard_form(x: Any, b: Any, uplo: str | None) -> tuple[Value, Value]:
    """Return `L^-1 x L^-H` and `L`, where `b = L L^H`."""
    a, metric = promote_inexact(_hermitian(x, uplo), _hermitian(b, uplo))
    root = cholesky(metric)
    half = solve_triangular(root, a, lower=True)
    return hermitian_part(solve_triangular(root, adjoint(half), lower=True)), root


@array_function("linalg.eigh")
def eigh(x: Any, /, UPLO: str | None = None, *, b: Any = None, ties: str = "nan") -> EighResult:
    """Return the eigenvalues, ascending, and the eigenvectors of `(x + x^H) / 2`.

    With `UPLO` "L" or "U", that triangle alone is read. A derivative that depends on the vectors
    of tied eigenvalues is NaN. `ties="ignore"` asserts that a symmetry keeps them tied.
    With a positive definite `b`, the problem is `x @ v = b @ v * w`, and `v^H @ b @ v` is 1.

    >>> w, v = ts.linalg.eigh([[2.0, 1.0], [1.0, 2.0]])
    >>> w.round(12), v[:, 0].round(3)
    (array([1., 3.]), array([ 0.707, -0.707]))
    """
    a, root = (_hermitian(x, UPLO), None) if b is None else _standard_form(x, b, UPLO)
    w, v = spectral_primitives.eigh(a, True, _check_ties(ties))
    if root is not None:
        v = solve_triangular(root, v, lower=True, trans="C")
    return EighResult(w, _scale_columns(v, phases(v)))


@array_function("linalg.eigvalsh")
def eigvalsh(x: Any, /, UPLO: str | None = None, *, b: Any = None) -> Value:
    """Return the eigenvalues of `(x + x^H) / 2`, ascending. `b` is as in `eigh`.

    >>> ts.linalg.eigvalsh([[2, 1j], [-1j, 2]]).round(12)
    array([1., 3.])
    """
    a = _hermitian(x, UPLO) if b is None else _standard_form(x, b, UPLO)[0]
    return spectral_primitives.eigh(a, False)[0]


@array_function("linalg.eigh_apply")
def eigh_apply(f: Callable[[Any], Any], a: Any) -> Value:
    """Return the matrix function `v @ diag(f(w)) @ v^H` of `(a + a^H) / 2`.

    `f` acts on each eigenvalue by itself, and may give complex values. First and second
    derivatives are exact at repeated eigenvalues too.

    >>> ts.linalg.eigh_apply(ts.sqrt, [[5.0, 4.0], [4.0, 5.0]]).round(12)
    array([[2., 1.],
           [1., 2.]])
    """
    if not callable(f):
        raise ArgumentError(
            f"the first argument must be a function of the eigenvalues, and got "
            f"{type(f).__name__}; the order is eigh_apply(f, a)"
        )
    return matrix_functions.apply_to_eigenvalues(f, _hermitian(a))


def _fixed_svd(a: Value, vectors: str, ties: str, count: Size | None = None) -> list[Value]:
    """Return `[u, s, v]` in the convention, or only the first `count` triplets."""
    s, u, v = spectral_primitives.svd(a, vectors, _check_ties(ties))
    if count is not None:
        s, u, v = (leading(x, count) for x in (s, u, v))
    k = type_of(s).shape[-1]
    turns = phases(u)
    following = leading(turns, k)
    if type_of(v).shape[-1] != k:
        rank = type_of(s).ndim
        following = sh.update_slice(phases(v), following, (0,) * rank, (1,) * rank)
    return [_scale_columns(u, turns), s, _scale_columns(v, following)]


@array_function("linalg.svd")
def svd(
    x: Any,
    /,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    ties: str = "nan",
) -> Any:
    """Return `(u, s, vh)` with `x == (u[:, :k] * s) @ vh[:k]` and `s` descending.

    A derivative that depends on the vectors of tied singular values is NaN, and the vectors that
    `full_matrices` adds are tied with one another. `ties="ignore"` asserts that a symmetry keeps
    tied values tied. `compute_uv` and `hermitian` are NumPy's.

    >>> u, s, vh = ts.linalg.svd([[0.0, 2.0, 0.0], [-3.0, 0.0, 0.0]], full_matrices=False)
    >>> u.shape, s, vh.shape
    ((2, 2), array([3., 2.]), (2, 3))
    """
    a = _hermitian(x, "L") if hermitian else matrices(x)
    if not compute_uv:
        return spectral_primitives.svd(a, "none")[0]
    square = operator.eq(*type_of(a).shape[-2:])
    u, s, v = _fixed_svd(a, "full" if full_matrices and not square else "thin", ties)
    return SVDResult(u, s, adjoint(v))


@array_function("linalg.svdvals")
def svdvals(x: Any, /) -> Value:
    """Return the singular values, descending.

    >>> ts.linalg.svdvals([[0.0, 2.0], [-3.0, 0.0]])
    array([3., 2.])
    """
    return spectral_primitives.svd(matrices(x), "none")[0]


def _tolerance(tolerance: Any, name: str, s: Value) -> Value:
    """Check a tolerance, and give it the dtype of `s`."""
    value = as_value(tolerance)
    if type_of(value).dtype.kind not in "iuf":
        raise ArgumentError(f"{name} must be a real number or array, and got {type_of(value)}")
    return ew.convert(ew.stop_gradient(value), type_of(s).dtype)


def _above(s: Value, tolerance: Value, *, relative: bool = True) -> Value:
    """Tell which singular values exceed the tolerance. NaN does, so that it is passed on."""
    s = ew.stop_gradient(s)
    top = largest(s)
    batch, given = type_of(top).shape, type_of(tolerance).shape
    if len(given) > len(batch) or common_shape(given, batch) != batch:
        raise ShapeError(
            f"the tolerance has shape {given}, which does not broadcast to the shape {batch} of "
            "the stack of matrices; give one tolerance, or one for each matrix"
        )
    limit = sh.broadcast_to(tolerance, batch)
    limit = ew.max_(ew.mul(limit, top) if relative else limit, sh.full_like(top, 0))
    return ew.not_(ew.le(s, spread(limit, type_of(s).shape)))


def _significant(a: Value, s: Value, rtol: Any, name: str = "rtol") -> Value:
    """Apply `_above`, with `max(m, n) * eps` for a relative tolerance of None."""
    if rtol is not None:
        return _above(s, _tolerance(rtol, name, s))
    dtype = type_of(s).dtype
    order = ew.convert(size_value(sizes.maximum(*type_of(a).shape[-2:])), dtype)
    return _above(s, ew.mul(order, sh.full_like(order, np.finfo(dtype).eps)))


def _count(kept: Value, s: Value) -> Value:
    counted = ew.convert(ew.and_(kept, ew.eq(s, s)), np.dtype(np.int64))
    return reduce(counted, "sum", (type_of(s).ndim - 1,))


@array_function("linalg.svd_truncated")
def svd_truncated(
    a: Any, max_rank: Any, rtol: Any = 0.0, *, ties: str = "nan"
) -> tuple[Value, Value, Value, Value]:
    """Return `(u, s, vh, rank)`: the `max_rank` largest singular values and their vectors.

    `max_rank` alone fixes the shapes. `rank` counts the values among them with `s > rtol * s[0]`,
    and everything beyond it is zero. Derivatives include the effect of the discarded part.

    >>> u, s, vh, rank = ts.linalg.svd_truncated(np.diag([3.0, 2.0, 1e-9, 0.0]), 3, rtol=1e-8)
    >>> u.shape, s, int(rank)
    ((4, 3), array([3., 2., 0.]), 2)
    """
    if isinstance(max_rank, Tracer):
        raise TraceError(
            "max_rank fixes the shapes of the results, so it cannot be a traced value; "
            "list it in static_argnums, and use rtol for a rank that depends on the data"
        )
    whole = isinstance(max_rank, (int, np.integer)) and not isinstance(max_rank, bool)
    if not (isinstance(max_rank, Dim) or (whole and max_rank >= 0)):
        raise ArgumentError(f"max_rank must be an integer, 0 or more, and got {max_rank!r}")
    a, width = matrices(a), sizes.plain(max_rank)
    *batch, m, n = type_of(a).shape
    u, s, v = _fixed_svd(a, "thin", ties, sizes.minimum(width, sizes.minimum(m, n)))
    kept = _above(s, _tolerance(rtol, "rtol", s))
    u, v = (
        sh.zero_padded(ew.masked(by_column(kept, r), x), (*batch, r, width))
        for x, r in ((u, m), (v, n))
    )
    return u, sh.zero_padded(ew.masked(kept, s), (*batch, width)), adjoint(v), _count(kept, s)


def _eigenvalue_order(w: Value) -> Value:
    """Order by real part, and by imaginary part where the real parts agree but for rounding."""
    re, im = ew.real(ew.stop_gradient(w)), ew.imag(ew.stop_gradient(w))
    weight = np.finfo(type_of(re).dtype).eps ** 0.5
    return argsort(ew.add(re, ew.mul(im, sh.full_like(im, weight))))


@array_function("linalg.eig")
def eig(x: Any, /) -> EigResult:
    """Return the eigenvalues and the right eigenvectors, of unit length. Both are always complex.

    The order is that of the real parts, and then that of the imaginary parts.

    >>> w, v = ts.linalg.eig([[1.0, -2.0], [2.0, 1.0]])
    >>> w.round(12)
    array([1.-2.j, 1.+2.j])
    """
    w, v = spectral_primitives.eig(square_matrices(x), True)
    order = _eigenvalue_order(w)
    v = matrix_transpose(take_rows(matrix_transpose(v), order))
    lengths = ew.sqrt(reduce(ew.squared_modulus(v), "sum", (type_of(v).ndim - 2,)))
    factors = ew.div(phases(v), ew.convert(lengths, type_of(v).dtype))
    return EigResult(gather(w, *paired_indices(order)), _scale_columns(v, factors))


@array_function("linalg.eigvals")
def eigvals(x: Any, /) -> Value:
    """Return the eigenvalues, complex and in the order of `eig`.

    >>> ts.linalg.eigvals([[3.0, 1.0], [0.0, 2.0]])
    array([2.+0.j, 3.+0.j])
    """
    (w,) = spectral_primitives.eig(square_matrices(x), False)
    return gather(w, *paired_indices(_eigenvalue_order(w)))


def _only_one(name: str, value: Any, rtol: Any) -> None:
    if value is not None and rtol is not None:
        raise ArgumentError(f"both {name} and rtol are given; give one of them")


@array_function("linalg.matrix_rank")
def matrix_rank(x: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    """Count the singular values above `tol`, or above `rtol` times the largest.

    The default is `rtol=max(m, n) * eps`.

    >>> int(ts.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]))
    1
    """
    _only_one("tol", tol, rtol)
    a = as_value(x)
    if type_of(a).ndim < 2:
        a = sh.reshape(a, (1, type_of(a).size))
    a = ew.stop_gradient(_hermitian(a, "L") if hermitian else matrices(a))
    (s,) = spectral_primitives.svd(a, "none")
    if tol is not None:
        return _count(_above(s, _tolerance(tol, "tol", s), relative=False), s)
    return _count(_significant(a, s, rtol), s)


@array_function("linalg.pinv")
def pinv(x: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    """Return the pseudo-inverse, without the singular values up to `rtol` times the largest.

    `rcond` is NumPy's name for `rtol`, whose default is `max(m, n) * eps`. Derivatives hold the
    rank fixed, and are right at repeated singular values.

    >>> ts.linalg.pinv([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]]).T + 0.0
    array([[0.5, 0. , 0. ],
           [0. , 0. , 0. ]])
    """
    _only_one("rcond", rcond, rtol)
    a = _hermitian(x, "L") if hermitian else matrices(x)
    s, u, v = spectral_primitives.svd(a, "thin")
    kept = _significant(a, s, *((rtol, "rtol") if rcond is None else (rcond, "rcond")))
    return matrix_functions.pseudo_inverse(a, s, u, v, kept)


@array_function("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, Value, Value, Value]:
    """Return `(x, residuals, rank, s)`, where `x` is the shortest minimiser of `|a @ x - b|`.

    `b` is one vector if it has one axis, and otherwise matrices. `residuals` always has the sum
    of squares for each column. `rcond` is the `rtol` of `pinv`; a negative number means eps.

    >>> x, residuals, rank, s = ts.linalg.lstsq([[1, 0], [1, 1], [1, 2]], [1.0, 3.0, 8.0])
    >>> x.round(12), residuals.round(12)
    (array([0.5, 3.5]), array([1.5]))
    """
    a, b = promote_inexact(matrices(a), as_value(b))
    given = type_of(b).shape
    if not given:
        raise ShapeError("b is a scalar; it must be a vector, a matrix or a stack of matrices")
    if len(given) == 1:
        b = sh.reshape(b, (*given, 1))
    shape, (rows, columns) = type_of(a).shape, type_of(b).shape[-2:]
    m, n = shape[-2:]
    sizes.agree(m, rows, lambda: f"a has shape {shape} and b has shape {given}: the rows differ")
    if isinstance(rcond, (int, float, np.number)) and np.isrealobj(rcond) and float(rcond) < 0:
        rcond = np.finfo(type_of(a).dtype).eps

    s, u, v = spectral_primitives.svd(a, "thin")
    kept = _significant(a, s, rcond, "rcond")
    batch = common_shape(shape[:-2], type_of(b).shape[:-2])

    def stacked(x: Value, axes: int = 2) -> Value:
        return sh.broadcast_to(x, (*batch, *type_of(x).shape[-axes:]))

    # Applying the factors one by one keeps the residual small, which `pinv(a) @ b` does not.
    b, inverse = stacked(b), matrix_functions.pseudo_inverse(a, s, u, v, kept)
    weights = by_row(stacked(matrix_functions.kept_inverses(s, kept), 1), columns)
    x = matmul(stacked(v), weigh(weights, project(stacked(u), b)))
    x = matrix_functions.with_derivative_of(x, matmul(stacked(inverse), b))
    misfit = ew.sub(matmul(stacked(a), x), b)
    residuals = reduce(ew.squared_modulus(misfit), "sum", (len(batch),))
    if len(given) == 1:
        x = sh.reshape(x, (*batch, n))
    return x, residuals, sh.broadcast_to(_count(kept, s), batch), stacked(s, 1)
