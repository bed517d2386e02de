"""Functions of a matrix that are computed from its spectrum, and are smooth where that is not.

The vectors of tied values have no derivative, but these functions do. So each has a rule of its
own, in terms of the matrix, and the rule can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.api.custom import custom_jvp
from tensmith.frontend.api.derivatives import jvp
from tensmith.frontend.control.columnwise import twinned
from tensmith.frontend.library.linalg import spectral_primitives
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    matmul,
    matrix_transpose,
    on_diagonal,
)
from tensmith.frontend.primitives.linalg.spectral_helpers import (
    by_column,
    by_row,
    fill,
    gaps_between,
    is_negligible,
    largest,
    project,
    reciprocal,
    resolution,
    spread,
    weigh,
)
from tensmith.frontend.source import call_user
from tensmith.frontend.tracing import Tracer, Value, current_scope, type_of


def _like(x: Value, other: Value) -> Value:
    return ew.convert(x, type_of(other).dtype)


def _size(x: Value) -> Value:
    return ew.abs_(ew.stop_gradient(x))


def _pair_sums(x: Value) -> Value:
    n = type_of(x).shape[-1]
    return ew.add(by_column(x, n), by_row(x, n))


def _recombined(left: Value, values: Value, right: Value) -> Value:
    """Return `left @ diag(values) @ right^H`."""
    weights = by_column(_like(values, left), type_of(left).shape[-2])
    return matmul(ew.mul(left, weights), adjoint(right))


@custom_jvp
def with_derivative_of(value: Value, twin: Value) -> Value:
    """Return `value`, with the derivatives of `twin`, which equals it but for rounding."""
    return value


@with_derivative_of.defjvp
def _with_derivative_of_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    return with_derivative_of(*primals), tangents[1]


@custom_jvp
def _function_of(
    a: Value, w: Value, v: Value, values: Value, slopes: Value, curvatures: Value
) -> Value:
    """Return `f(a)`, given `eigh(a, ties="ignore")` and `f`, `f'` and `f''` at the eigenvalues."""
    return _recombined(v, values, v)


def _divided_differences(w: Value, values: Value, slopes: Value, tied: Value) -> Value:
    """Return `(f(w[j]) - f(w[i])) / (w[j] - w[i])`, without its cancellation.

    The mean of the two slopes is the better value wherever the rounding errors of the quotient are
    too large to tell the two apart.
    """
    gaps, rises = _like(gaps_between(w), values), gaps_between(values)
    mean = ew.times(_pair_sums(slopes), 0.5)
    reach = spread(largest(_size(w)), type_of(w).shape)
    noise = _pair_sums(ew.add(_size(values), ew.mul(_size(slopes), reach)))
    noise = ew.times(noise, 2 * np.finfo(type_of(w).dtype).eps)
    close = ew.or_(tied, ew.lt(_size(ew.sub(rises, ew.mul(gaps, mean))), noise))
    return ew.select(close, mean, ew.div(rises, fill(close, 1, gaps)))


def _function_tangent(*operands: Value, careful: bool) -> list[Value]:
    """Apply the formula of Daleckii and Krein."""
    a, w, v, values, slopes, curvatures, da, dvalues, dslopes = operands
    n, diagonal = type_of(w).shape[-1], on_diagonal(type_of(a).shape)
    gaps = gaps_between(w)
    tied = is_negligible(gaps, resolution(w, n))
    differences = _divided_differences(w, values, slopes, tied)
    p = fill(diagonal, 0, project(v, matmul(da, v)))
    inner = ew.select(diagonal, by_column(_like(dvalues, p), n), weigh(differences, p))
    if not careful:
        return [matmul(v, matmul(inner, adjoint(v)))]

    # `v` does not turn within a set of tied vectors, so to first order `v^H a v` gains entries
    # `e` there. They are 0, and the terms in them matter only when this rule is differentiated.
    moved = project(v, matmul(ew.sub(a, ew.stop_gradient(a)), v))
    e = ew.masked(ew.and_(tied, ew.not_(diagonal)), moved)
    quotients = ew.div(ew.sub(differences, by_row(slopes, n)), fill(tied, 1, _like(gaps, values)))
    second = ew.select(tied, by_row(ew.times(curvatures, 0.5), n), quotients)
    second = ew.masked(ew.lt(_size(second), sh.full_like(gaps, np.inf)), second)
    mirrored = matrix_transpose(second)
    inner = ew.add(inner, ew.add(weigh(second, matmul(e, p)), weigh(mirrored, matmul(p, e))))
    inner = ew.add(inner, weigh(ew.times(_pair_sums(dslopes), 0.5), e))
    # The terms in `e` squared are not known here, so third derivatives at ties are NaN.
    unknown = ew.scale(sh.full_like(e, np.nan), ew.scale(e, e))
    inner = ew.add(inner, ew.scale(unknown, ew.add(p, by_column(_like(dvalues, p), n))))
    return [matmul(v, matmul(inner, adjoint(v)))]


@_function_of.defjvp
def _function_of_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    da, _, _, dvalues, dslopes, _ = tangents
    return _function_of(*primals), twinned(_function_tangent, *primals, da, dvalues, dslopes)[0]


def apply_to_eigenvalues(f: Callable[[Any], Any], a: Value) -> Value:
    """Return `f(a)` for Hermitian `a`."""

    def checked(x: Value) -> Value:
        y = as_value(call_user(f, x))
        if type_of(y).shape != type_of(x).shape:
            raise ShapeError(
                f"f gave shape {type_of(y).shape} for eigenvalues of shape {type_of(x).shape}; "
                "it must give one value for each eigenvalue"
            )
        return y if type_of(y).dtype.kind in "fc" else _like(y, x)

    def slope(x: Value) -> Value:
        return jvp(checked, (x,), (sh.full_like(x, 1),))[1]

    w, v = spectral_primitives.eigh(a, True, "ignore")
    values = checked(w)
    dtype = np.result_type(type_of(a).dtype, type_of(values).dtype)
    a, v = ew.convert(a, dtype), ew.convert(v, dtype)
    if current_scope() is None and not isinstance(values, Tracer) and not isinstance(v, Tracer):
        return _recombined(v, values, v)
    slopes, curvatures = jvp(slope, (w,), (sh.full_like(w, 1),))

    # These are the slopes only if `f` is elementwise. If not, ties get NaN and not a wrong number.
    # The two probes are powers of two, so that an elementwise `f` rounds alike under both.
    shape = type_of(w).shape
    index = sh.positions(shape, -1)
    odd = _like(ew.and_(index, sh.full_like(index, 1)), w)
    probes = ew.add(sh.full_like(w, 1), odd), ew.sub(sh.full_like(w, 2), odd)
    first, second = (ew.div(jvp(checked, (w,), (p,))[1], _like(p, slopes)) for p in probes)
    limit = ew.times(largest(_size(first)), np.finfo(type_of(w).dtype).eps ** 0.5)
    mixes = largest(ew.lt(spread(limit, shape), _size(ew.sub(first, second))))
    slopes = fill(spread(mixes, shape), np.nan, slopes)

    kind = dtype if ew.is_complex(values) else ew.real_dtype(dtype)
    w = ew.convert(w, ew.real_dtype(dtype))
    return _function_of(a, w, v, *(ew.convert(x, kind) for x in (values, slopes, curvatures)))


def kept_inverses(s: Value, kept: Value) -> Value:
    """Return `1 / s` where `kept`, and 0 elsewhere."""
    ones = sh.full_like(s, 1)
    return ew.masked(kept, ew.div(ones, ew.select(kept, s, ones)))


@custom_jvp
def pseudo_inverse(a: Value, s: Value, u: Value, v: Value, kept: Value) -> Value:
    """Return the pseudo-inverse of the `kept` part of `a`, given its thin SVD."""
    return _recombined(v, kept_inverses(s, kept), u)


def _discarded_terms(da: Value, s: Value, u: Value, v: Value, kept: Value) -> Value:
    """Return what the formula for a constant rank omits when discarded values are not zero."""
    k = type_of(s).shape[-1]
    limit = resolution(s, type_of(u).shape[-2] + type_of(v).shape[-2] - k)
    # Where nothing of any size is discarded the terms vanish, and ties must leak nothing.
    needed = largest(ew.not_(ew.or_(kept, is_negligible(s, limit))))
    s, u, v = (
        ew.select(spread(needed, type_of(x).shape), x, ew.stop_gradient(x)) for x in (s, u, v)
    )
    across = ew.xor(by_row(kept, k), by_column(kept, k))
    across = ew.and_(across, spread(needed, type_of(across).shape))
    large = ew.select(by_row(kept, k), by_row(s, k), by_column(s, k))
    small = ew.select(by_row(kept, k), by_column(s, k), by_row(s, k))
    ones = sh.full_like(large, 1)
    inverse = ew.div(ones, ew.select(across, large, ones))
    ratio = ew.mul(small, inverse)
    cut = reciprocal(ew.sub(large, small), limit, "nan")
    first = ew.masked(across, ew.mul(ew.div(ratio, ew.add(ones, ratio)), cut))
    p = weigh(inverse, project(u, matmul(da, v)))
    inner = ew.add(weigh(first, p), weigh(ew.scale(first, ratio), adjoint(p)))
    return matmul(v, matmul(inner, adjoint(u)))


def _constant_rank_terms(a: Value, da: Value, x: Value) -> Value:
    """Return `-x da x + x x^H da^H (1 - a x) + (1 - x a) da^H x^H x`, of Golub and Pereyra.

    For a tall `a`, no product here is larger than `a`.
    """
    rows = matmul(matmul(x, adjoint(x)), adjoint(da))
    turn = matmul(x, da)
    columns = ew.sub(adjoint(turn), matmul(matmul(x, a), adjoint(turn)))
    return ew.add(rows, matmul(ew.sub(ew.sub(columns, turn), matmul(rows, a)), x))


@pseudo_inverse.defjvp
def _pseudo_inverse_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    a, s, u, v, kept = primals
    da, x = tangents[0], pseudo_inverse(*primals)
    m, n = map(sizes.estimate, type_of(a).shape[-2:])

    # In units of the largest singular value, `x x^H` stays in range at any scale of `a`.
    unit = ew.one_for_zero(largest(ew.stop_gradient(s)))

    def times(factor: Value, y: Value) -> Value:
        return weigh(spread(factor, type_of(y).shape), y)

    inverse = ew.div(sh.full_like(unit, 1), unit)
    scaled = [times(inverse, a), times(inverse, da), times(unit, x)]
    if m < n:
        dx = adjoint(_constant_rank_terms(*map(adjoint, scaled)))
    else:
        dx = _constant_rank_terms(*scaled)
    return x, ew.add(times(inverse, dx), _discarded_terms(da, s, u, v, kept))
