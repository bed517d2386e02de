"""The special functions of a real argument.

Each derivative is written with these same primitives and elementary ones, so all orders exist.
Uncompiled they are SciPy's, in float64; SciPy is imported when one first runs.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith.frontend.primitives.elementwise import (
    add,
    define_unary,
    div,
    exp,
    lt,
    mul,
    neg,
    select,
    sub,
    times,
)
from tensmith.frontend.primitives.links import POLE, SLOPE
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Primitive, Value

# The last order whose factorial is finite.
MAX_ORDER = 170
# Polygamma sums this many terms of its series, and as many corrections to the integral of the rest.
ZETA_TERMS = 10

# Below this, the slope of log_ndtr comes from a continued fraction of this many terms.
_NDTR_TAIL = -6.0
_NDTR_TERMS = 24


@functools.cache
def bernoulli_numbers(count: int) -> tuple[Fraction, ...]:
    """Return the Bernoulli numbers B(2), B(4), ..., B(2 * count)."""
    numbers = [Fraction(1)]
    for m in range(1, 2 * count + 1):
        numbers.append(
            Fraction(-sum(math.comb(m + 1, j) * b for j, b in enumerate(numbers)), m + 1)
        )
    return tuple(numbers[2::2])


def _special(name: str, slope: Callable[..., Value], kind: str = SLOPE) -> Primitive:
    """Define SciPy's function `name`, whose derivative is `slope(x, result, **params)`."""

    def numpy_rule(x: Any, **params: Any) -> Any:
        import scipy.special

        function = getattr(scipy.special, name)
        return np.asarray(function(*params.values(), x.astype(np.float64)), x.dtype)

    return define_unary(name, numpy_rule, slope, kind=kind)


def _gaussian(x: Value, height: float, rate: float) -> Value:
    return times(exp(times(mul(x, x), rate)), height)


def _polynomial(x: Value, coefficients: Sequence[int]) -> Value:
    total = full_like(x, float(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = add(mul(total, x), full_like(x, float(coefficient)))
    return total


@functools.cache
def _mills_fraction() -> tuple[list[int], list[int]]:
    """Return P and Q, where 1/(t + 2/(t + 3/(t + ...))) = P(1/t^2) / (t Q(1/t^2))."""
    p, q = [1], [1]
    for n in range(_NDTR_TERMS, 1, -1):
        p, q = q, [a + n * b for a, b in itertools.zip_longest(q, [0, *p], fillvalue=0)]
    return p, q


def _log_ndtr_slope(x: Value, result: Value) -> Value:
    """Return pdf(x) / cdf(x).

    In the left tail both underflow, and the ratio's derivatives cancel. There it is `-x` plus a
    small rational term, which stays accurate however often it is differentiated.
    """
    edge = full_like(x, _NDTR_TAIL)
    in_tail = lt(x, edge)
    near, far = select(in_tail, edge, x), select(in_tail, x, edge)
    ratio = div(_gaussian(near, math.sqrt(2 / math.pi), -0.5), erfc(times(near, -(0.5**0.5))))
    inverse = div(full_like(x, 1.0), far)
    p, q = (_polynomial(mul(inverse, inverse), terms) for terms in _mills_fraction())
    return select(in_tail, sub(neg(far), mul(inverse, div(p, q))), ratio)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

erf_p = _special("erf", lambda x, _: _gaussian(x, _ERF_SLOPE, -1.0))
erfc_p = _special("erfc", lambda x, _: _gaussian(x, -_ERF_SLOPE, -1.0))
erfinv_p = _special("erfinv", lambda _, y: _gaussian(y, 1 / _ERF_SLOPE, 1.0), POLE)
gammaln_p = _special("gammaln", lambda x, _: digamma(x), POLE)
digamma_p = _special("digamma", lambda x, _: polygamma(x, 1), POLE)
polygamma_p = _special("polygamma", lambda x, _, *, order: polygamma(x, order + 1), POLE)
log_ndtr_p = _special("log_ndtr", _log_ndtr_slope)

erf, erfinv, gammaln, log_ndtr = erf_p.bind, erfinv_p.bind, gammaln_p.bind, log_ndtr_p.bind
erfc: Callable[[Value], Value] = erfc_p.bind
digamma: Callable[[Value], Value] = digamma_p.bind


def polygamma(x: Value, order: int) -> Value:
    """Return a derivative of digamma. The primitive's own order is at least 1."""
    return polygamma_p.bind(x, order=order) if order else digamma(x)
