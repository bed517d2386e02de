"""The error and gamma functions in standard operations, with the fits that the kernels use.

Each is computed in float64, whatever its operand's precision.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith.frontend.primitives.special import MAX_ORDER, ZETA_TERMS, bernoulli_numbers
from tensmith.lowering.kernels.elementary.coefficients import DIGAMMA_ZERO, FITS
from tensmith.lowering.stablehlo.write.elementwise import copysign, exp, expm1, floor, log, log1p
from tensmith.lowering.stablehlo.write.forms import arithmetic
from tensmith.lowering.stablehlo.write.text import Tensor

# From here on the gamma functions follow their asymptotic forms.
_ASYMPTOTIC = 8.0
_EPSILON = 2.0**-52


def in_float64(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Register a function of one float64 tensor as the decomposition of a primitive."""

    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @arithmetic(name)
        def widened(x: Tensor, **params: Any) -> Tensor:
            return function(x.astype(np.float64), **params).astype(x.dtype)

        return function

    return register


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluate a polynomial, given its lowest power first."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, c: total * x + c, reversed(lower), x.like(highest))


def fitted(name: str, x: Tensor) -> Tensor:
    """Evaluate the polynomial or the rational function that is stored under `name`."""
    numerator, *denominator = (polynomial(x, row) for row in FITS[name, 64])
    return numerator / denominator[0] if denominator else numerator


def _at_most(x: Tensor, limit: float) -> Tensor:
    """Unlike `minimum` under XLA's default options, this keeps a NaN."""
    return (x > limit).choose(limit, x)


@in_float64("erf")
def _erf(x: Tensor) -> Tensor:
    size = _at_most(abs(x), 6.0)
    return copysign(expm1(size * (-1 - fitted("erf_exponent", size))), x)


def _gaussian(x: Tensor, rate: float) -> Tensor:
    """Return `exp(-rate * x^2)`. The leading bits of `x` have an exact square."""
    size = _at_most(abs(x), 40.0)
    head = floor(size * 2.0**16) * 2.0**-16
    return exp(head * head * -rate) * exp((size - head) * (size + head) * -rate)


def _erfcx(x: Tensor) -> Tensor:
    return fitted("erfcx", _at_most(x, 4 / math.sqrt(_EPSILON)))


@in_float64("erfc")
def _erfc(x: Tensor) -> Tensor:
    tail = _gaussian(x, 1.0) * _erfcx(abs(x))
    return (x < 0).choose(2 - tail, tail)


@in_float64("log_ndtr")
def _log_ndtr(x: Tensor) -> Tensor:
    scaled = _erfcx(abs(x) * math.sqrt(0.5)) * 0.5
    return (x < 0).choose(log(scaled) - x * 0.5 * x, log1p(-scaled * _gaussian(x, 0.5)))


@in_float64("erfinv")
def _erfinv(x: Tensor) -> Tensor:
    w = -log((1 - x) * (1 + x))
    return x * w.equals(math.inf).choose(w, fitted("erfinv", w))


def _pi_fraction(x: Tensor) -> Tensor:
    """Return `pi * x`, less the nearest multiple of pi."""
    return (x - x.apply("round_nearest_even")) * math.pi


@in_float64("gammaln")
def _gammaln(x: Tensor) -> Tensor:
    size = abs(x)
    logarithm, small, inverse = log(size), size < 1, 1 / size
    t = small.choose(size, size - 1)
    near = t * (t - 1) * fitted("gammaln", t) - small.choose(logarithm, 0)
    series = inverse * fitted("gammaln_tail", inverse * inverse) + (math.log(2 * math.pi) - 1) / 2
    value = (size < _ASYMPTOTIC).choose(near, (size - 0.5) * (logarithm - 1) + series)
    sine = abs(_pi_fraction(size).apply("sine")) * (1 / math.pi)
    reflected = size.equals(math.inf).choose(x, -(log(sine) + logarithm + value))
    return (x < -_EPSILON).choose(reflected, value)


@in_float64("digamma")
def _digamma(x: Tensor) -> Tensor:
    size, high = abs(x), float(DIGAMMA_ZERO - 1)
    small, inverse, low = size < 1, 1 / size, float(DIGAMMA_ZERO - 1 - Fraction(high))
    t = small.choose(size, size - 1)
    far = log(size) - inverse * (inverse * fitted("digamma_tail", inverse * inverse) + 0.5)
    # `t - high` is exact near the zero, and the barrier keeps a compiler from adding the constants.
    distance = (t - high).barrier() - low
    value = (size < _ASYMPTOTIC).choose(distance * fitted("digamma", t), far)
    angle = _pi_fraction(size)
    reflected = small.choose(value, value + inverse) + math.pi / angle.apply("tan")
    direct = small.choose(value - copysign(inverse, x), value)
    return (x < 0).choose(angle.equals(0).choose(math.nan, reflected), direct)


def _zeta(x: Tensor, order: int) -> Tensor:
    """Sum `order! / (x + j)^(order + 1)` over `j >= 0`, by the Euler-Maclaurin formula."""

    def term(base: Tensor, n: int) -> Tensor:
        # The power alone would underflow long before the result does.
        root = base.apply("power", -(n + 1) / 2)
        return root * (float(math.factorial(n)) if n <= MAX_ORDER else math.inf) * root

    weights = [
        float(number * Fraction(math.perm(order + 2 * j - 1, 2 * j - 1), math.factorial(2 * j)))
        for j, number in enumerate(bernoulli_numbers(ZETA_TERMS), 1)
    ]
    inverse = 1 / (x + ZETA_TERMS)
    series = inverse * polynomial(inverse * inverse, weights) + 0.5
    total = term(x + ZETA_TERMS, order - 1) * (inverse * order * series + 1)
    for j in reversed(range(ZETA_TERMS)):
        total += term(x + j, order)
    return total


@in_float64("polygamma")
def _polygamma(x: Tensor, *, order: int) -> Tensor:
    """Below 0, the terms are those of sums from `x - floor(x)` upwards and downwards, less some."""
    whole, negative = floor(x), x < 0
    ahead = _zeta(negative.choose(x - whole, x), order)
    behind = _zeta(whole + 1 - x, order) - _zeta(1 - x, order)
    reflected = x.equals(whole).choose(math.inf, ahead + behind if order % 2 else ahead - behind)
    total = negative.choose(reflected, ahead)
    return total if order % 2 else -total
