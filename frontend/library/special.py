"""`ts.special`: SciPy's special functions, with derivatives to any order.

The composites are arranged so that their derivatives cancel no more than their values do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.elementwise import isfinite
from tensmith.frontend.ops.promotion import (
    as_real,
    as_value,
    broadcast_values,
    normalise_axes,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import special
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, full_like, other_axes, reshape
from tensmith.frontend.tracing import Value, concrete, type_of

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_ndtr",
    "logit",
    "logsumexp",
    "polygamma",
    "xlogy",
]


@array_function("special.erf")
def erf(x: Any, /) -> Value:
    """Return the error function.

    >>> ts.special.erf([0.0, 1.0])
    array([0.        , 0.84270079])
    """
    return special.erf(as_real(x))


@array_function("special.erfc")
def erfc(x: Any, /) -> Value:
    """Return `1 - erf(x)`, which stays accurate for large `x`.

    >>> ts.special.erfc([10.0])
    array([2.08848758e-45])
    """
    return special.erfc(as_real(x))


@array_function("special.erfinv")
def erfinv(y: Any, /) -> Value:
    """Return the inverse of `erf`, or NaN outside [-1, 1].

    >>> ts.special.erfinv([0.5, 1.0])
    array([0.47693628,        inf])
    """
    return special.erfinv(as_real(y))


@array_function("special.gammaln")
def gammaln(x: Any, /) -> Value:
    """Return the logarithm of the absolute value of the gamma function.

    >>> ts.exp(ts.special.gammaln([1.0, 5.0]))
    array([ 1., 24.])
    """
    return special.gammaln(as_real(x))


@array_function("special.digamma")
def digamma(x: Any, /) -> Value:
    """Return the derivative of `gammaln`.

    >>> ts.special.digamma([1.0])
    array([-0.57721566])
    """
    return special.digamma(as_real(x))


@array_function("special.log_ndtr")
def log_ndtr(x: Any, /) -> Value:
    """Return the logarithm of the standard normal distribution function.

    >>> ts.special.log_ndtr([-50.0])
    array([-1254.83136114])
    """
    return special.log_ndtr(as_real(x))


@array_function("special.polygamma")
def polygamma(n: Any, x: Any, /) -> Value:
    """Return the `n`th derivative of `digamma`. `n` broadcasts against `x`.

    A traced `n` is slower than a constant one, and gives NaN where it is not a valid order.

    >>> ts.special.polygamma([1, 2], 1.0)
    array([ 1.64493407, -2.40411381])
    """
    n, x = as_value(n), as_real(x)
    if type_of(n).dtype.kind == "c":
        raise DTypeError(f"the order must be a whole number, but got {type_of(n).dtype}")
    orders = concrete(n)
    n, x = broadcast_values(ew.convert(n, np.dtype(np.float64)), x)
    if orders is None:
        wide = ew.convert(x, np.dtype(np.float64))
        return ew.convert(_traced_polygamma(n, wide), type_of(x).dtype)
    result = None
    for order in np.unique(orders).tolist() or [0]:
        if not 0 <= order <= special.MAX_ORDER or order != int(order):
            raise ArgumentError(
                f"the order must be a whole number from 0 to {special.MAX_ORDER}, but got {order}"
            )
        term = special.polygamma(x, int(order))
        result = term if result is None else ew.select(ew.eq(n, full_like(n, order)), term, result)
    return result


def _hurwitz_zeta(s: Value, x: Value) -> Value:
    """Sum `(x + j)**-s` over `j >= 0`, for `x >= 0`, by the Euler-Maclaurin formula."""
    one, total, power = full_like(x, 1.0), full_like(x, 0.0), ew.neg(s)
    for _ in range(special.ZETA_TERMS):
        total, x = ew.add(total, ew.pow_(x, power)), ew.add(x, one)
    rising, rest = ew.div(s, x), full_like(x, 0.5)
    for j, number in enumerate(special.bernoulli_numbers(special.ZETA_TERMS), 1):
        weight = float(number / Fraction(math.factorial(2 * j)))
        rest = ew.add(rest, ew.mul(full_like(x, weight), rising))
        for step in (2 * j - 1, 2 * j):
            rising = ew.mul(rising, ew.div(ew.add(s, full_like(s, step)), x))
    integral = ew.div(ew.pow_(x, ew.add(power, one)), ew.sub(s, one))
    return ew.add(total, ew.add(integral, ew.scale(ew.pow_(x, power), rest)))


def _traced_polygamma(n: Value, x: Value) -> Value:
    zero, one = full_like(x, 0.0), full_like(x, 1.0)
    valid = ew.and_(ew.eq(n, ew.floor(n)), ew.le(n, full_like(n, special.MAX_ORDER)))
    valid = ew.and_(valid, ew.lt(zero, n))
    order = ew.stop_gradient(ew.select(valid, n, one))
    s, negative = ew.add(order, one), ew.lt(x, zero)
    sign = ew.pow_(ew.neg(one), s)
    # The terms with x + j < 0 are those of a sum from floor(x) + 1 - x, less those from 1 - x.
    zeta = _hurwitz_zeta(s, ew.select(negative, ew.sub(x, ew.floor(x)), x))
    for combine, end in ((ew.add, ew.add(ew.floor(x), one)), (ew.sub, one)):
        mirrored = _hurwitz_zeta(s, ew.select(negative, ew.sub(end, x), one))
        zeta = combine(zeta, ew.masked(negative, ew.mul(sign, mirrored)))
    factorials = np.array([float(math.factorial(i)) for i in range(special.MAX_ORDER + 1)])
    result = ew.mul(ew.mul(sign, gather(factorials, ew.convert(order, np.dtype(np.int64)))), zeta)
    others = ew.select(ew.eq(n, zero), special.digamma(x), full_like(x, math.nan))
    return ew.select(valid, result, others)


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
    log = ew.log(y)
    return ew.select(ew.and_(ew.eq(y, y), isfinite(x)), ew.scale(x, log), ew.mul(x, log))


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
    kept = other_axes(len(shape), axes)
    offset = ew.sub(a, broadcast(ew.convert(shift, dtype), shape, kept))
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
    """Return the largest element, or 0 where there is none or it is not finite."""
    peak = reductions.max(x, axes, initial=-math.inf)
    return ew.masked(isfinite(peak), peak)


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
