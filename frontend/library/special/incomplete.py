"""The regularised incomplete gamma and beta functions.

Each computes the smaller tail, so both tails keep their digits. The derivative in a parameter is
that of the algorithm, so a continued fraction must go on where only its value has ended, as it
does at whole parameters.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import NamedTuple

from tensmith.frontend.api.loops import fori_loop, while_loop
from tensmith.frontend.library.special.gammas import (
    curvature,
    gamma_excess,
    log_beta,
    log_kernel,
)
from tensmith.frontend.library.special.pointwise import (
    at_least,
    at_most,
    in_lanes,
    polynomial,
    real_function,
)
from tensmith.frontend.library.special.stirling import STIRLING_START
from tensmith.frontend.ops.elementary import exp, expm1, log, log1p, sqrt
from tensmith.frontend.ops.elementwise import isinf, where
from tensmith.frontend.ops.promotion import ArrayLike
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.links import ROOT
from tensmith.frontend.primitives.special import erfc, gammaln
from tensmith.frontend.tracing import Value

# The power series serves while both arguments are at most this, with so many terms.
_SMALL, _SERIES_TERMS = 1.5, 21
# Temme's expansion serves from this `a` on, for `x / a` in this range, with so many terms.
_UNIFORM_START, _UNIFORM_RANGE, _UNIFORM_TERMS = 12.0, (0.3, 2.35), 32
# Everywhere else the continued fractions have converged after so many terms.
_FRACTION_TERMS = 70
# A term below this share of a sum is lost in its rounding.
_NEGLIGIBLE = 2.0**-55
# The exponential of this is still finite.
_LARGEST_EXPONENT = 700.0

# Past this in both parameters, a beta distribution is normal but for its skew. Below it the
# continued fraction takes at most a few times the cube root in steps.
_NEARLY_NORMAL, _MOST_STEPS = 1e11, 50_000
# With so small a second parameter, `1 - betainc(b, a, 1 - x)` would cancel. The direct fraction
# takes `9 / sqrt(1 - x)` steps then, so it is used only this far from 1.
_TINY_PARAMETER, _SLOWEST_GAP = 0.01, 1e-6


@functools.cache
def _temme_coefficients() -> list[float]:
    """Return the series of `eta / m` in `eta`, where `eta^2 / 2 = m - log(1 + m)`."""
    m = [Fraction(0), Fraction(1)]
    for n in range(2, _UNIFORM_TERMS + 2):
        m.append((m[n - 1] - sum(k * m[k] * m[n + 1 - k] for k in range(2, n))) / (n + 1))
    inverse = [Fraction(1)]
    for n in range(1, _UNIFORM_TERMS + 1):
        inverse.append(Fraction(-sum(m[k + 1] * inverse[n - k] for k in range(1, n + 1))))
    return list(map(float, inverse))


def _uniform_tail(a: Value, x: Value, side: Value) -> Value:
    """Temme's expansion, in the form of Gil, Segura and Temme. `side` is 1 for the upper tail."""
    deviate, inverse = (x - a) * sqrt(curvature(a, x, x - a)), 1 / a
    terms: list[Value] = _temme_coefficients()[1:]
    for n in reversed(range(_UNIFORM_TERMS - 2)):
        terms[n] = terms[n] + (n + 2) * inverse * terms[n + 2]
    scale = sqrt(inverse)
    series = polynomial(deviate * scale, terms) / (1 + terms[1] * inverse)
    correction = exp(-0.5 * deviate * deviate) * scale * series / math.sqrt(2 * math.pi)
    return 0.5 * erfc(side * deviate * math.sqrt(0.5)) + side * correction


def _fraction(first: Value, rise: Value, top: Value, fall: Value) -> Value:
    """Return `1 / (b0 + a1 / (b1 + ...))`, with `bn = first + n rise` and `an = n (top - n fall)`.

    It is summed from its far end, as a ratio, which takes no division.
    """

    def step(_: Value, state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        n, p, q = state
        return n - 1, (first + (n - 1) * rise) * p + n * (top - n * fall) * q, p

    start = float(_FRACTION_TERMS), first + _FRACTION_TERMS * rise, 1.0
    _, p, q = fori_loop(0, _FRACTION_TERMS, step, start)
    return q / p


def _fraction_tail(a: Value, x: Value, upper: Value) -> Value:
    first = where(upper, x - a + 1, a - x)
    # Scaled so, the terms of the ratio neither overflow nor underflow.
    scale = 1 / (first + 32)
    rise, fall = where(upper, 2 * scale, scale), where(upper, scale * scale, 0.0)
    fraction = in_lanes(_fraction, first * scale, rise, where(upper, a, x) * scale * scale, fall)
    return exp(log_kernel(a, x, x - a)) * scale * fraction


def _series_tail(a: Value, x: Value, upper: bool) -> Value:
    terms = [(-1) ** n / math.factorial(n) / (a + n) for n in range(1, _SERIES_TERMS + 1)]
    rest, excess = a * x * polynomial(x, terms), gamma_excess(a)
    if not upper:
        return x**a * (1 + rest) / (1 + excess)
    growth = expm1(a * log(x))
    return (excess - growth - (1 + growth) * rest) / (1 + excess)


def gamma_tail(a: Value, x: Value, *, upper: bool) -> Value:
    """Return `gammaincc(a, x)` if `upper`, and else `gammainc(a, x)`."""
    beyond = x >= a
    uniform = (a >= _UNIFORM_START) & (x > _UNIFORM_RANGE[0] * a) & (x < _UNIFORM_RANGE[1] * a)
    tail = where(
        uniform, _uniform_tail(a, x, where(beyond, 1.0, -1.0)), _fraction_tail(a, x, beyond)
    )
    at_end = (x == 0) | isinf(x) | isinf(a)
    tail = where(at_end, 0.0, tail)
    result = where(beyond == upper, tail, 1 - tail)
    result = where((a <= _SMALL) & (x <= _SMALL) & ~at_end, _series_tail(a, x, upper), result)
    valid = (a >= 0) & (x >= 0) & ~(at_end & (a == x))
    return where(valid, result, math.nan)


def _gamma_density(_: Value, a: Value, x: Value) -> Value:
    # With the power written out, every derivative is right at 0.
    plain = at_most(x, 1e3) ** (a - 1) * exp(-x - gammaln(a))
    density = where((x == 0) | isinf(x), 0.0, exp(log_kernel(a, x, x - a)) / x)
    return where((a < 0) | (x < 0), math.nan, where(a < STIRLING_START, plain, density))


@array_function("special.gammainc")
def gammainc(a: ArrayLike, x: ArrayLike, /) -> Value:
    """Return the regularised lower incomplete gamma function.

    >>> ts.special.gammainc(1.0, [0.0, 1.0])
    array([0.        , 0.63212056])
    """
    formula = functools.partial(gamma_tail, upper=False)
    return real_function(formula, a, x, slopes={1: _gamma_density}, kind=ROOT)


@array_function("special.gammaincc")
def gammaincc(a: ArrayLike, x: ArrayLike, /) -> Value:
    """Return `1 - gammainc(a, x)`, which stays accurate for large `x`.

    >>> ts.special.gammaincc(1.0, [100.0])
    array([3.72007598e-44])
    """
    formula = functools.partial(gamma_tail, upper=True)
    return real_function(formula, a, x, slopes={1: lambda *xs: -_gamma_density(*xs)}, kind=ROOT)


class _Steed(NamedTuple):
    """The state of Steed's method, which sums a continued fraction from its front.

    The next term is `weight` times its numerator over its denominator. `envelope` is a bound on
    the weight that is not zero at whole parameters, and `error` is such a bound on the last term.
    """

    m: Value
    total: Value
    reciprocal: Value
    weight: Value
    envelope: Value
    error: Value


def _beta_fraction(a: Value, b: Value, x: Value, lead: Value) -> Value:
    """DiDonato and Morris's continued fraction. `lead` is `a - (a + b) x`."""

    def step(state: _Steed) -> _Steed:
        m = state.m
        inverse, left = 1 / (a + (2 * m - 1)), b - m
        common = m * x * inverse
        factor = (a + (m - 1)) * inverse * ((a + b + (m - 1)) * x) * common
        denominator = m + left * common + (a + m) / (a + (2 * m + 1)) * (lead + 1 + m * (2 - x))
        reciprocal = 1 / (denominator + factor * left * state.reciprocal)
        term = factor * left * reciprocal * state.weight
        error = factor * at_least(abs(left), 1.0) * abs(reciprocal) * state.envelope
        weight, envelope = -reciprocal * term, abs(reciprocal) * error
        return _Steed(m + 1, state.total + term, reciprocal, weight, envelope, error)

    def unfinished(state: _Steed) -> Value:
        return state.error > _NEGLIGIBLE * state.total

    start = _Steed(1.0, a / (a + 1) * (lead + 1), 0.0, 1.0, 1.0, math.inf)
    return while_loop(unfinished, step, start, _MOST_STEPS).total


def _log_beta_kernel(a: Value, b: Value, x: Value) -> Value:
    """Return `log(x^a (1 - x)^b / beta(a, b))`."""
    total, lead = a + b, a * (1 - x) - b * x
    parts = log_kernel(a, total * x, -lead) + log_kernel(b, total * (1 - x), lead)
    return parts - log_kernel(total, total, 0 * total)


def _nearly_normal(a: Value, b: Value, x: Value) -> Value:
    total, lead = a + b, a * (1 - x) - b * x
    deviate = -lead * sqrt(curvature(a, total * x, -lead) + curvature(b, total * (1 - x), lead))
    skew = (b - a) / total * sqrt(1 / a + 1 / b) / 3
    return 0.5 * erfc((deviate + skew) * -math.sqrt(0.5))


def _betainc(a: Value, b: Value, x: Value) -> Value:
    y = 1 - x
    lead = a * y - b * x
    regular = (a > 0) & (b > 0) & ~isinf(a + b) & (x > 0) & (y > 0)
    normal = (a > _NEARLY_NORMAL) & (b > _NEARLY_NORMAL)
    mirrored = (lead + y < x) & ~((b < _TINY_PARAMETER) & (y > _SLOWEST_GAP))
    # At 0 the fraction ends at once.
    point = where(regular & ~normal, where(mirrored, y, x), 0.0)
    fraction = in_lanes(
        _beta_fraction,
        where(mirrored, b, a),
        where(mirrored, a, b),
        point,
        where(regular & ~normal, where(mirrored, -lead, lead), 0.0),
    )
    tail = exp(_log_beta_kernel(a, b, x)) / fraction
    result = where(normal, _nearly_normal(a, b, x), where(mirrored, 1 - tail, tail))
    at_zero, at_one = (a == 0) | isinf(b), (b == 0) | isinf(a)
    limit = where((y == 0) | (at_zero & (x > 0)), 1.0, 0.0)
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0) & ~(at_zero & at_one & (a == b))
    return where(valid, where(regular, result, limit), math.nan)


def _beta_density(_: Value, a: Value, b: Value, x: Value) -> Value:
    # With the powers written out, every derivative is right at 0 and 1.
    plain = x ** (a - 1) * (1 - x) ** (b - 1) * exp(at_most(-log_beta(a, b), _LARGEST_EXPONENT))
    inner = exp(_log_beta_kernel(a, b, x) - log(x) - log1p(-x))
    return where((x == 0) | (x == 1), plain, inner)


@array_function("special.betainc")
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Value:
    """Return the regularised incomplete beta function.

    >>> ts.special.betainc(2.0, 1.0, [0.5, 1.0])
    array([0.25, 1.  ])
    """
    return real_function(_betainc, a, b, x, slopes={2: _beta_density}, kind=ROOT)
