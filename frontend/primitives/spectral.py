"""The primitives `eigh`, `svd` and `eig`, over the last two axes.

Each vector is of unit length (`eig`: of any length), with a sign or phase that is not specified:
the namespace fixes it. A matrix with a NaN or an infinity gives NaN in all of its results.

A derivative divides by the gaps between values. Where two values are tied the factor is NaN, or 0
with `ties="ignore"`, and `scale` applies it to each projected entry before any sum: so a tied pair
that nothing depends on adds exactly 0, and any other pair adds NaN. No gap is ever broadened.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.matrices import adjoint, conjugate, matmul, on_diagonal
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Primitive, Value, size_value, type_of

# Values are tied when their gap is at most (n + TIE_MARGIN) * eps times the largest. The margin
# covers the rounding errors that do not shrink with n.
TIE_MARGIN = 16

Results = list[Value]


def _split(a: Type, *, square: bool) -> tuple[Shape, Size, Size]:
    if a.dtype.kind not in "fc":
        raise DTypeError(f"expected a floating-point or complex matrix, and got {a}")
    if a.ndim < 2:
        raise ShapeError(f"expected a matrix or a stack of matrices, and got {a}")
    *batch, m, n = a.shape
    if square:
        m = n = sizes.agree(m, n, lambda: f"expected square matrices, and got {a}")
    return tuple(batch), m, n


def _eigh_type(a: Type, *, vectors: bool, ties: str) -> list[Type]:
    batch, n, _ = _split(a, square=True)
    values = Type((*batch, n), ew.real_dtype(a.dtype))
    return [values, Type((*batch, n, n), a.dtype)] if vectors else [values]


def _svd_type(a: Type, *, vectors: str, ties: str) -> list[Type]:
    batch, m, n = _split(a, square=False)
    k = sizes.minimum(m, n)
    values = Type((*batch, k), ew.real_dtype(a.dtype))
    if vectors == "none":
        return [values]
    p, q = (m, n) if vectors == "full" else (k, k)
    return [values, Type((*batch, m, p), a.dtype), Type((*batch, n, q), a.dtype)]


def _eig_type(a: Type, *, vectors: bool) -> list[Type]:
    batch, n, _ = _split(a, square=True)
    dtype = np.result_type(a.dtype, np.complex64)
    values = Type((*batch, n), dtype)
    return [values, Type((*batch, n, n), dtype)] if vectors else [values]


def _where_finite(factorise: Callable[[Any], Sequence[Any]], a: Any) -> list[Any]:
    """Run LAPACK on the finite matrices alone, since it raises or hangs on the others."""
    finite = np.isfinite(a).all(axis=(-2, -1))
    if finite.all():
        return list(factorise(a))
    results = [np.array(r) for r in factorise(np.where(finite[..., None, None], a, 0))]
    for result in results:
        result[~finite] = complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan
    return results


def _eigh_numpy(a: Any, *, vectors: bool, ties: str) -> list[Any]:
    return _where_finite(np.linalg.eigh if vectors else lambda x: [np.linalg.eigvalsh(x)], a)


def _svd_numpy(a: Any, *, vectors: str, ties: str) -> list[Any]:
    def factorise(x: Any) -> list[Any]:
        if vectors == "none":
            return [np.linalg.svd(x, compute_uv=False)]
        u, s, vh = np.linalg.svd(x, full_matrices=vectors == "full")
        return [s, u, vh.conj().mT]

    return _where_finite(factorise, a)


def _eig_numpy(a: Any, *, vectors: bool) -> list[Any]:
    def factorise(x: Any) -> list[Any]:
        results = np.linalg.eig(x) if vectors else [np.linalg.eigvals(x)]
        return [r.astype(np.result_type(x.dtype, np.complex64)) for r in results]

    return _where_finite(factorise, a)


def project(a: Value, b: Value) -> Value:
    """Return `a^H @ b`."""
    *batch, i, j, k = range(type_of(a).ndim + 1)
    return dot(conjugate(a), b, (*batch, k, i), (*batch, k, j), (*batch, i, j))


def by_column(x: Value, rows: Size) -> Value:
    """Return the matrices whose entry (i, j) is `x[j]`."""
    *batch, n = type_of(x).shape
    return sh.broadcast(x, (*batch, rows, n), (*range(len(batch)), len(batch) + 1))


def by_row(x: Value, columns: Size) -> Value:
    """Return the matrices whose entry (i, j) is `x[i]`."""
    shape = type_of(x).shape
    return sh.broadcast(x, (*shape, columns), tuple(range(len(shape))))


def spread(x: Value, shape: Shape) -> Value:
    """Broadcast along new trailing axes."""
    return sh.broadcast(x, shape, tuple(range(type_of(x).ndim)))


def fill(mask: Value, value: float, x: Value) -> Value:
    """Return `x` with the constant `value` where `mask` holds."""
    return ew.select(mask, sh.full_like(x, value), x)


def weigh(weights: Value, x: Value) -> Value:
    """Return `scale(weights, x)` for real weights and a real or complex `x`."""
    if ew.is_complex(x) and not ew.is_complex(weights):
        return ew.complex_(ew.scale(weights, ew.real(x)), ew.scale(weights, ew.imag(x)))
    return ew.scale(weights, x)


def pad(x: Value, shape: Shape) -> Value:
    """Return `x` at the start of zeros of `shape`."""
    if type_of(x).shape == shape:
        return x
    zeros = sh.full(shape, 0, type_of(x).dtype)
    return sh.update_slice(zeros, x, (0,) * len(shape), (1,) * len(shape))


def leading(x: Value, *extents: Size) -> Value:
    """Return the first `extents` entries along the last axes."""
    old = type_of(x).shape
    shape = (*old[: -len(extents)], *extents)
    return x if shape == old else sh.slice(x, (0,) * len(shape), shape, (1,) * len(shape))


def largest(x: Value, axis: int = -1) -> Value:
    """Return the maximum along `axis` of values that are not negative: 0 if there are none."""
    shape = list(type_of(x).shape)
    shape[axis] = sizes.maximum(shape[axis], 1)
    return reduce(pad(x, tuple(shape)), "max", (axis % len(shape),))


def resolution(values: Value, n: Size) -> Value:
    """Return the largest gap that counts as a tie, for each matrix of order `n`."""
    top = largest(ew.abs_(ew.stop_gradient(values)))
    shape, dtype = type_of(top).shape, type_of(top).dtype
    count = spread(ew.convert(size_value(n + TIE_MARGIN), dtype), shape)
    return ew.mul(ew.mul(count, sh.full_like(top, np.finfo(dtype).eps)), top)


def is_negligible(x: Value, limit: Value) -> Value:
    """Tell where `abs(x)` is at most the `limit` of its matrix."""
    return ew.le(ew.abs_(ew.stop_gradient(x)), spread(limit, type_of(x).shape))


def reciprocal(x: Value, limit: Value, ties: str) -> Value:
    """Return `1 / x`, or what `ties` asks for where `x` is negligible."""
    tied = is_negligible(x, limit)
    inverse = ew.div(sh.full_like(x, 1), fill(tied, 1, x))
    return fill(tied, 0 if ties == "ignore" else np.nan, inverse)


def gaps_between(values: Value) -> Value:
    """Return the matrices whose entry (i, j) is `values[j] - values[i]`."""
    n = type_of(values).shape[-1]
    return ew.sub(by_column(values, n), by_row(values, n))


def _inverse_gaps(values: Value, limit: Value, ties: str) -> Value:
    """Return `1 / (values[j] - values[i])` off the diagonal, and 0 on it."""
    gaps = gaps_between(values)
    return fill(on_diagonal(type_of(gaps).shape), 0, reciprocal(gaps, limit, ties))


def _column_dots(u: Value, x: Value) -> Value:
    """Return the diagonal of `u^H @ x`."""
    return reduce(ew.scale(conjugate(u), x), "sum", (type_of(x).ndim - 2,))


def _eigh_jvp(
    primals: Results, tangents: Results, *, vectors: bool, ties: str
) -> tuple[Results, Results]:
    (a,), (da,) = primals, tangents
    w, v = eigh(a, True, ties)
    image = matmul(da, v)
    dw = ew.real(_column_dots(v, image))
    if not vectors:
        return [w], [dw]
    factors = _inverse_gaps(w, resolution(w, type_of(w).shape[-1]), ties)
    return [w, v], [dw, matmul(v, weigh(factors, project(v, image)))]


def _outside(basis: Value, image: Value, inside: Value, inverses: Value) -> Value:
    """Return the part of `image` outside the span of `basis`, with its columns rescaled."""
    rows, k = type_of(basis).shape[-2:]
    weights = by_column(inverses, rows)
    if not sizes.known(k + 1, rows):
        # A square basis spans everything, so a zero singular value does it no harm.
        square = ew.le(size_value(rows), size_value(k))
        weights = fill(spread(square, type_of(weights).shape), 0, weights)
    return weigh(weights, ew.sub(image, matmul(basis, inside)))


def _completed(full: Value, thin: Value, tangent: Value, da: Value, ties: str) -> Value:
    """Extend the tangent of the thin factor to the columns that complete it to a basis."""
    shape, k = type_of(full).shape, type_of(thin).shape[-1]
    if shape[-1] == k:
        return tangent
    *batch, i, j = range(len(shape))
    extent = (*shape[:-1], shape[-1] - k)
    starts, steps = (*(0 for _ in batch), 0, k), (1,) * len(shape)
    rest = sh.slice(full, starts, extent, steps)
    moved = ew.neg(matmul(thin, project(tangent, rest)))
    if ties != "ignore":
        # The added columns are tied with one another: any change of `a` may rotate them.
        block = (*shape[:-2], extent[-1], extent[-1])
        unknown = fill(on_diagonal(block), 0, sh.full(block, np.nan, type_of(da).dtype))
        change = spread(reduce(da, "sum", (i, j)), block)
        moved = ew.add(moved, matmul(rest, ew.scale(unknown, change)))
    return sh.update_slice(pad(tangent, shape), moved, starts, steps)


def _svd_jvp(
    primals: Results, tangents: Results, *, vectors: str, ties: str
) -> tuple[Results, Results]:
    (a,), (da,) = primals, tangents
    results = svd(a, "full" if vectors == "full" else "thin", ties)
    s, (m, n) = results[0], type_of(a).shape[-2:]
    k = type_of(s).shape[-1]
    u, v = leading(results[1], k), leading(results[2], k)
    image = matmul(da, v)
    ds = ew.real(_column_dots(u, image))
    if vectors == "none":
        return [s], [ds]

    # The Hermitian part of p turns u and v together, by 1 / (s[j] - s[i]). The other part turns
    # them against each other, by 1 / (s[j] + s[i]), which a tie of non-zero values leaves defined.
    limit = resolution(s, sizes.maximum(m, n))
    together = _inverse_gaps(s, limit, ties)
    against = reciprocal(ew.add(by_column(s, k), by_row(s, k)), limit, ties)
    if not ew.is_complex(a):
        against = fill(on_diagonal(type_of(against).shape), 0, against)
    half = sh.full_like(together, 0.5)
    same, crossed = (ew.mul(half, f(together, against)) for f in (ew.add, ew.sub))
    p = project(u, image)
    q = adjoint(p)
    du = matmul(u, ew.add(weigh(same, p), weigh(crossed, q)))
    dv = matmul(v, ew.add(weigh(crossed, p), weigh(same, q)))
    if m != k:
        du = ew.add(du, _outside(u, image, p, reciprocal(s, limit, ties)))
    if n != k:
        dv = ew.add(dv, _outside(v, project(da, u), q, reciprocal(s, limit, ties)))
    du, dv = _completed(results[1], u, du, da, ties), _completed(results[2], v, dv, da, ties)
    return results, [ds, du, dv]


def _eig_jvp(primals: Results, tangents: Results, *, vectors: bool) -> tuple[Results, Results]:
    from tensmith.frontend.ops.linalg import inv

    (a,), (da,) = primals, tangents
    w, v = eig(a, True)
    n, rank = type_of(w).shape[-1], type_of(v).ndim
    left = adjoint(inv(v))
    image = matmul(ew.convert(da, type_of(v).dtype), v)
    limit = resolution(w, n)

    # A tied eigenvalue whose left and right vectors are orthogonal is defective: it has no slope.
    gaps = gaps_between(w)
    tied = ew.and_(is_negligible(gaps, limit), ew.not_(on_diagonal(type_of(gaps).shape)))
    condition = ew.mul(*(largest(ew.abs_(ew.stop_gradient(x)), rank - 2) for x in (left, v)))
    bound = sh.full_like(condition, np.finfo(type_of(w).dtype).eps ** -0.5)
    defective = ew.and_(largest(tied), ew.lt(bound, condition))
    dw = weigh(fill(defective, np.nan, sh.full_like(condition, 1)), _column_dots(left, image))
    if not vectors:
        return [w], [dw]
    return [w, v], [dw, matmul(v, ew.scale(_inverse_gaps(w, limit, "nan"), project(left, image)))]


def _primitive(name: str, *rules: Callable[..., Any]) -> Primitive:
    def batch(operands: Results, batched: Sequence[bool], **params: Any) -> Results:
        return primitive.apply(operands, params)

    type_rule, numpy_rule, jvp = rules
    primitive = Primitive(name, type_rule, numpy_rule, jvp, batch=batch, multiple=True)
    return primitive


eigh_p = _primitive("eigh", _eigh_type, _eigh_numpy, _eigh_jvp)
svd_p = _primitive("svd", _svd_type, _svd_numpy, _svd_jvp)
eig_p = _primitive("eig", _eig_type, _eig_numpy, _eig_jvp)


def eigh(a: Value, vectors: bool, ties: str = "nan") -> Results:
    """Return `[w]` or `[w, v]` with `a @ v == v * w` and `w` ascending, for Hermitian `a`."""
    return eigh_p.apply([a], {"vectors": vectors, "ties": ties})


def svd(a: Value, vectors: str, ties: str = "nan") -> Results:
    """Return `[s]` or `[s, u, v]` with `a == (u * s) @ v^H` and `s` descending.

    `vectors` is "none", "thin" or "full".
    """
    return svd_p.apply([a], {"vectors": vectors, "ties": ties})


def eig(a: Value, vectors: bool) -> Results:
    """Return `[w]` or `[w, v]`, complex, with `a @ v == v * w` and `w` in any order."""
    return eig_p.apply([a], {"vectors": vectors})
