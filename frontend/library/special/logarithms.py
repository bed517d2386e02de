"""The logistic function, entropies, and sums and products of logarithms.

They are arranged so that their derivatives cancel no more than their values do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.elementwise import isfinite, isnan, where
from tensmith.frontend.ops.promotion import (
    as_real,
    broadcast_values,
    normalise_axes,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.links import borrow
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, full_like, other_axes, reshape
from tensmith.frontend.tracing import Value, type_of


@array_function("special.expit")
def expit(x: Any, /) -> Value:
    """Return the logistic function, `1 / (1 + exp(-x))`.

    >>> ts.special.expit([-1000.0, 0.0, 1000.0])
    array([0. , 0.5, 1. ])
    """
    x = as_real(x)
    one, negative = full_like(x, 1.0), ew.lt(x, full_like(x, 0.0))
    decay = ew.exp(ew.select(negative, x, ew.neg(x)))
    return ew.div(ew.select(negative, decay, one), ew.add(one, decay))


@array_function("special.log_expit")
def log_expit(x: Any, /) -> Value:
    """Return the logarithm of `expit(x)`, which stays accurate in both tails.

    >>> ts.special.log_expit([-1000.0, 100.0])
    array([-1.00000000e+03, -3.72007598e-44])
    """
    x = as_real(x)
    negative = ew.lt(x, full_like(x, 0.0))
    return ew.sub(ew.masked(negative, x), ew.log1p(ew.exp(ew.select(negative, x, ew.neg(x)))))


@array_function("special.logit")
def logit(p: Any, /) -> Value:
    """Return the inverse of `expit`, `log(p / (1 - p))`.

    >>> ts.special.logit([0.0, 0.5, 0.75])
    array([      -inf, 0.        , 1.09861229])
    """
    p = as_real(p)
    one = full_like(p, 1.0)
    rest = ew.sub(one, p)
    excess = ew.div(ew.sub(ew.add(p, p), one), rest)
    return ew.select(ew.lt(p, full_like(p, 0.25)), ew.log(ew.div(p, rest)), ew.log1p(excess))


@array_function("special.xlogy")
def xlogy(x: Any, y: Any, /) -> Value:
    """Return `x * log(y)`, or 0 where `x` is 0 and `y` is not NaN.

    >>> ts.special.xlogy([0.0, 2.0], [0.0, np.e])
    array([0., 2.])
    """
    x, y = broadcast_values(*promote_inexact(x, y))
    return _times_logarithm(x, y, ew.log(y))


def _times_logarithm(x: Value, y: Value, log: Value) -> Value:
    return ew.select(ew.and_(ew.eq(y, y), isfinite(x)), ew.scale(x, log), ew.mul(x, log))


@array_function("special.xlog1py")
def xlog1py(x: Any, y: Any, /) -> Value:
    """Return `x * log1p(y)`, or 0 where `x` is 0 and `y` is not NaN.

    >>> ts.special.xlog1py([0.0, 2.0], [-1.0, 1e-30])
    array([0.e+00, 2.e-30])
    """
    x, y = broadcast_values(*promote_inexact(x, y))
    return _times_logarithm(x, y, ew.log1p(y))


@array_function("special.entr")
def entr(x: Any, /) -> Value:
    """Return `-x * log(x)`, which is 0 at 0 and `-inf` below.

    >>> ts.special.entr([0.0, 0.5, -1.0])
    array([0.        , 0.34657359,       -inf])
    """
    x = as_real(x)
    return where(x < 0, -math.inf, _times_logarithm(x, x, ew.neg(ew.log(x))))


@array_function("special.rel_entr")
def rel_entr(x: Any, y: Any, /) -> Value:
    """Return `x * log(x / y)`, which is 0 where `x` is 0, and `inf` where either is negative.

    >>> ts.special.rel_entr([0.0, 0.5, 0.5], [0.0, 0.25, 0.0])
    array([0.        , 0.34657359,        inf])
    """
    x, y = broadcast_values(*map(as_real, promote_inexact(x, y)))
    rising = y < x
    small, large = ew.select(rising, y, x), ew.select(rising, x, y)
    excess = ew.div(ew.sub(large, small), small)
    size = ew.select(isfinite(excess), ew.log1p(excess), ew.sub(ew.log(large), ew.log(small)))
    result = _times_logarithm(x, y, ew.select(rising, size, ew.neg(size)))
    return where(((x < 0) | (y < 0)) & ~(isnan(x) | isnan(y)), math.inf, result)


@array_function("special.logsumexp")
def logsumexp(
    a: Any,
    axis: int | Sequence[int] | None = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Value:
    """Return `log(sum(b * exp(a), axis))`, without overflow.

    A negative sum gives NaN. With `return_sign`, the result is instead the logarithm of the sum's
    modulus, and its sign.

    >>> ts.special.logsumexp([[1000.0, 1000.0], [0.0, -np.inf]], axis=1)
    array([1000.69314718,    0.        ])
    """
    a, *weights = broadcast_values(*promote_inexact(a, *([] if b is None else [b])))
    if not type_of(a).ndim:
        a, *weights = (reshape(x, (1,)) for x in (a, *weights))
    shape, dtype = type_of(a).shape, type_of(a).dtype
    axes = tuple(sorted(normalise_axes(axis, len(shape))))

    heights = ew.real(a) if dtype.kind == "c" else a
    for weight in weights:
        heights = ew.select(ew.eq(weight, full_like(a, 0)), full_like(heights, -math.inf), heights)
    shift = _peak(ew.stop_gradient(heights), axes)
    if dtype.kind == "c":
        shift = ew.masked(isfinite(shift), shift)
    kept = other_axes(len(shape), axes)
    offset = ew.sub(a, broadcast(ew.convert(shift, dtype), shape, kept))
    if dtype.kind == "f":
        # Infinite terms tie with an infinite shift, and share the derivative.
        offset = ew.select(ew.eq(a, full_like(a, math.inf)), full_like(a, 0), offset)
        leader = _lone_leader(a, offset, axes)
        offset = borrow(offset, a, ew.sub(a, broadcast(leader, shape, kept)))
        shift = borrow(shift, shift, leader)
    if dtype.kind == "c":
        size, sign = _complex_log_sum(offset, weights, axes)
    else:
        size, sign = _real_log_sum(offset, weights, axes)
    results = [ew.add(size, shift), sign]

    if not return_sign and dtype.kind == "c":
        results[0] = ew.complex_(results[0], ew.atan2(ew.imag(sign), ew.real(sign)))
    elif not return_sign and weights:
        results[0] = ew.select(
            ew.lt(sign, full_like(sign, 0)), full_like(sign, math.nan), results[0]
        )
    if keepdims:
        results = [
            reshape(x, tuple(1 if i in axes else n for i, n in enumerate(shape))) for x in results
        ]
    return tuple(results) if return_sign else results[0]


def _peak(x: Value, axes: tuple[int, ...]) -> Value:
    """Return the largest element, or 0 where there is none or it is NaN."""
    peak = reductions.max(x, axes, initial=-math.inf)
    return ew.masked(ew.lt(full_like(peak, -math.inf), peak), peak)


def _lone_leader(a: Value, offset: Value, axes: tuple[int, ...]) -> Value:
    """Return the element whose offset is 0, or 0 at a tie.

    Second derivatives that are taken relative to it avoid `1 - p` for a weight that rounds to 1.
    """
    leads = ew.eq(offset, full_like(offset, 0))
    count = reduce(ew.convert(leads, type_of(a).dtype), "sum", axes)
    return ew.masked(ew.eq(count, full_like(count, 1)), reduce(ew.masked(leads, a), "sum", axes))


def _weighted_sum(terms: Value, weights: Sequence[Value], axes: tuple[int, ...]) -> Value:
    return reduce(ew.scale(*weights, terms) if weights else terms, "sum", axes)


def _real_log_sum(x: Value, weights: Sequence[Value], axes: tuple[int, ...]) -> tuple[Value, Value]:
    # The largest terms are exactly 1. Summing them apart leaves the others their digits in log1p.
    ones = ew.convert(ew.eq(x, full_like(x, 0.0)), type_of(x).dtype)
    leading = _weighted_sum(ones, weights, axes)
    rest = _weighted_sum(ew.sub(ew.exp(x), ones), weights, axes)
    total, one = ew.add(leading, rest), full_like(rest, 1.0)
    sign = ew.sign(total)
    if not weights:
        return ew.log1p(ew.add(ew.sub(leading, one), rest)), sign
    excess = ew.add(ew.sub(ew.mul(sign, leading), one), ew.mul(sign, rest))
    near_one = ew.lt(ew.abs_(excess), full_like(one, 0.5))
    return ew.select(near_one, ew.log1p(excess), ew.log(ew.abs_(total))), sign


def _complex_log_sum(
    z: Value, weights: Sequence[Value], axes: tuple[int, ...]
) -> tuple[Value, Value]:
    total = _weighted_sum(ew.exp(z), weights, axes)
    size = ew.abs_(total)
    return ew.log(size), ew.div(total, ew.convert(ew.one_for_zero(size), type_of(z).dtype))
