"""The error and log-gamma functions, which are primitives with kernels of their own."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError
from tensmith.frontend.ops.promotion import (
    as_real,
    as_value,
    broadcast_values,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import special
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Value, concrete, type_of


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
