"""The error and gamma functions.

Their rational approximations have positive coefficients and arguments, so nothing cancels in them.
Negative arguments of the gamma functions are reflected behind a branch.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from tensmith.frontend.primitives.complex_formulas import power_by_squaring
from tensmith.frontend.primitives.special import MAX_ORDER, ZETA_TERMS, bernoulli_numbers
from tensmith.lowering.codegen.builder import Builder, Number, kernel
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.coefficients import DIGAMMA_ZERO
from tensmith.lowering.kernels.elementary.exponential import exp, moderate_expm1
from tensmith.lowering.kernels.elementary.floats import (
    at_most,
    exact_product,
    fitted,
    format_of,
    function,
    patched,
    pieces,
    polynomial,
    with_sign,
)
from tensmith.lowering.kernels.elementary.logarithm import log, log_of_sum, power
from tensmith.lowering.kernels.elementary.rounding import floor, rint
from tensmith.lowering.kernels.elementary.trigonometric import sin, tan

# From here on the gamma functions follow their asymptotic forms.
_ASYMPTOTIC = 8.0
# Past these, erf rounds to 1 in float32 and in float64, and exp(-x^2 / 2) to 0.
_ERF_IS_ONE_32, _ERF_IS_ONE_64, _GAUSSIAN_IS_ZERO = 3.85, 6.0, 40.0


@elementary_rule("erf")
@function
def erf(k: Builder, x: Number) -> Number:
    size = abs(x)
    if x.dtype == np.float32:
        ratio = at_most(size * fitted("erf_ratio", size * size), 1.0)
        return with_sign(k.select(size > _ERF_IS_ONE_32, 1.0, ratio), x)
    size = at_most(size, _ERF_IS_ONE_64)
    return moderate_expm1(size * (-1 - fitted("erf_exponent", size))).copysign(x)


def _gaussian(x: Number, rate: float) -> Number:
    """Return `exp(-rate * x^2)`, which the rounding of the square would spoil."""
    size = at_most(abs(x), _GAUSSIAN_IS_ZERO)
    square, error = exact_product(size, size)
    return exp(x.k, square * -rate) * x.k.fma(error, -rate, 1.0)


def _erfcx(x: Number) -> Number:
    """Return `exp(x^2) erfc(x)`. Past the cap it only ever meets a far larger term, or zero."""
    return fitted("erfcx", at_most(x, 4 / math.sqrt(format_of(x).eps)))


@elementary_rule("erfc")
@function
def erfc(k: Builder, x: Number) -> Number:
    tail = _gaussian(x, 1.0) * _erfcx(abs(x))
    return k.select(x < 0, 2 - tail, tail)


@elementary_rule("log_ndtr")
@function
def log_ndtr(k: Builder, x: Number) -> Number:
    scaled, left = _erfcx(abs(x) * math.sqrt(0.5)) * 0.5, x < 0
    base = k.select(left, k.constant(0, x.dtype), 1.0)
    tail = k.select(left, scaled, -scaled * _gaussian(x, 0.5))
    result = log_of_sum(base, tail)
    # The logarithm halves its argument, which would flush the smallest.
    result = k.select(abs(tail) < format_of(x).eps ** 2, tail, result)
    return k.select(left, k.fma(x * -0.5, x, result), result)


@elementary_rule("erfinv")
@function
def erfinv(k: Builder, x: Number) -> Number:
    w = -log(k, (1 - x) * (1 + x))
    return x * k.select(w == math.inf, w, fitted("erfinv", w))


def _tail(name: str, x: Number) -> tuple[Number, Number]:
    """Return `1 / x`, and a fit of its square."""
    inverse = 1 / x
    return inverse, fitted(name, inverse * inverse)


def _pi_fraction(x: Number) -> Number:
    """Return `pi * x`, less the nearest multiple of pi."""
    return (x - rint(x.k, x)) * math.pi


@kernel()
def _reflected_gammaln(k: Builder, x: Number, log_x: Number, value: Number) -> Number:
    """Return `gammaln(-x)` from `value`, which is `gammaln(x)`."""
    sine = abs(sin(k, _pi_fraction(x))) * (1 / math.pi)
    result = k.select(x < format_of(x).eps, value, -(log(k, sine) + log_x + value))
    return k.select(x == math.inf, -x, k.select(x == rint(k, x), math.inf, result))


@elementary_rule("gammaln")
@function
def gammaln(k: Builder, x: Number) -> Number:
    size = abs(x)
    logarithm, small = log(k, size), size < 1
    t = k.select(small, size, size - 1)
    near = t * (t - 1) * fitted("gammaln", t)
    near = k.select(small, near - logarithm, near + 0.0)
    inverse, series = _tail("gammaln_tail", size)
    far = k.fma(size - 0.5, logarithm - 1, k.fma(inverse, series, (math.log(2 * math.pi) - 1) / 2))
    value = k.select(size < _ASYMPTOTIC, near, far)
    return patched(value, x < 0, lambda: _reflected_gammaln(k, size, logarithm, value))


@kernel()
def _reflected_digamma(k: Builder, x: Number, shifted: Number) -> Number:
    """Return `digamma(-x)` from `shifted`, which is `digamma(1 + x)`."""
    angle = _pi_fraction(x)
    return k.select(angle == 0, math.nan, shifted + math.pi / tan(k, angle))


@elementary_rule("digamma")
@function
def digamma(k: Builder, x: Number) -> Number:
    size, width = abs(x), format_of(x).mantissa + 1
    small, (high, low) = size < 1, pieces(DIGAMMA_ZERO - 1, width, width)
    t = k.select(small, size, size - 1)
    inverse, series = _tail("digamma_tail", size)
    far = k.fma(-inverse, k.fma(inverse, series, 0.5), log(k, size))
    value = k.select(size < _ASYMPTOTIC, (t - high - low) * fitted("digamma", t), far)
    return patched(
        k.select(small, value - with_sign(inverse, x), value),
        x < 0,
        lambda: _reflected_digamma(k, size, k.select(small, value, value + inverse)),
    )


def _factorial_over_power(x: Number, order: int) -> Number:
    """Return `order! / x^(order + 1)`."""
    k, factorial = x.k, float(math.factorial(order)) if order <= MAX_ORDER else math.inf
    if order <= 3:
        return power_by_squaring(1 / x, order + 1, lambda a, b: a * b) * factorial
    # The power alone would underflow long before the result does.
    root = power(k, x, k.constant(-(order + 1) / 2, x.dtype, x.lanes))
    return root * factorial * root


@kernel()
def _zeta(k: Builder, x: Number, order: int) -> Number:
    """Sum `order! / (x + j)^(order + 1)` over `j >= 0`, by the Euler-Maclaurin formula."""
    s, edge = order + 1, x + ZETA_TERMS
    weights = [
        float(number * Fraction(math.perm(s + 2 * j - 2, 2 * j - 1), math.factorial(2 * j)))
        for j, number in enumerate(bernoulli_numbers(ZETA_TERMS), 1)
    ]
    inverse = 1 / edge
    series = k.fma(inverse, polynomial(inverse * inverse, weights), 0.5)
    integral = _factorial_over_power(edge, order - 1)
    total = k.variable(k.fma(integral * inverse * order, series, integral))
    with k.loop(ZETA_TERMS - 1, -1, -1) as j:
        total.value += _factorial_over_power(x + j.astype(x.dtype), order)
    return total.value


@kernel()
def _reflected_zeta(k: Builder, x: Number, order: int) -> Number:
    """The terms with `x + j < 0` are those of a sum from `ceil(x) - x`, less those from `1 - x`."""
    whole = floor(k, x)
    ahead, behind = _zeta(k, x - whole, order), _zeta(k, whole + 1 - x, order)
    rest = _zeta(k, 1 - x, order)
    total = ahead + behind - rest if order % 2 else ahead - behind + rest
    return k.select(x == whole, math.inf, total)


@elementary_rule("polygamma")
@function
def polygamma(k: Builder, x: Number, *, order: int) -> Number:
    wide = x.astype(np.float64)
    total = patched(_zeta(k, abs(wide), order), wide < 0, lambda: _reflected_zeta(k, wide, order))
    return (total if order % 2 else -total).astype(x.dtype)
