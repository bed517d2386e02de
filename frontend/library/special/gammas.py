"""The gamma and beta functions."""

from __future__ import annotations

import math

import numpy as np

from tensmith.frontend.library.special import complex_plane
from tensmith.frontend.library.special.pointwise import (
    at_least,
    at_most,
    complex_function,
    fitted,
    is_complex,
    magnitude,
    real_function,
)
from tensmith.frontend.library.special.stirling import (
    LOG_ROOT_TWO_PI,
    STIRLING_START,
    is_odd,
    stirling_rest,
)
from tensmith.frontend.ops.elementary import exp, log, log1p, sin
from tensmith.frontend.ops.elementwise import floor, isinf, rint, where
from tensmith.frontend.ops.promotion import ArrayLike, cast
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import stop_gradient
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.links import POLE
from tensmith.frontend.primitives.special import digamma, gammaln
from tensmith.frontend.tracing import Value

# The gamma function of 0 (a placeholder) to 171, after which it overflows.
_AT_INTEGERS = np.array([1.0, *(float(math.factorial(n)) for n in range(171))])
# `curvature` holds while `(x - a) / (x + a)` is at most this in size.
NEAR_PEAK = 0.55
# The gamma function has overflowed well before this, where the factors of its formula have not.
_PAST_OVERFLOW = 200.0


def gamma_excess(t: Value) -> Value:
    """Return `gamma(1 + t) - 1`, for `t` from 0 to 1.5."""
    return t * (t - 1) * fitted("gamma", t)


def curvature(a: Value, x: Value, gap: Value) -> Value:
    """Return `2 (gap - a log(x / a)) / gap^2`, where `gap` is `x - a`, with no cancellation."""
    inverse = 1 / (a + x)
    u = at_least(at_most(gap * inverse, NEAR_PEAK), -NEAR_PEAK)
    return 4 * (a * inverse) * inverse * (1 / (1 - u) - u * fitted("atanh", u * u))


def log_kernel(a: Value, x: Value, gap: Value) -> Value:
    """Return `log(x^a exp(-x) / gamma(a))`, given `gap`, which is `x - a`."""
    large = a >= STIRLING_START
    logarithm = a * log(where(large, x / a, x))
    near = abs(gap) < NEAR_PEAK * (a + x)
    deviance = where(near, 0.5 * gap * (gap * curvature(a, x, gap)), gap - logarithm)
    height = where(large, 0.5 * log(a) - LOG_ROOT_TWO_PI - stirling_rest(a), -gammaln(a))
    return height + where(large, -deviance, logarithm - x)


def _positive_gamma(x: Value) -> Value:
    whole = floor(x)
    near = 1 + gamma_excess(x - whole)
    for step in range(1, int(STIRLING_START) - 1):
        near = near * where(whole > step, x - step, 1.0)
    near = near / where(x < 1, x, 1.0)
    # The power alone would overflow before the result does.
    large = at_most(x, _PAST_OVERFLOW)
    root = large ** (0.5 * large - 0.25)
    far = root * (math.sqrt(2 * math.pi) * exp(stirling_rest(large))) * exp(-large) * root
    smooth = where(x < STIRLING_START, near, far)
    listed = (x == whole) & (x >= 1) & (x < len(_AT_INTEGERS))
    exact = gather(_AT_INTEGERS, cast(where(listed, x, 0.0), np.int64))
    return smooth + where(listed, stop_gradient(exact - smooth), 0.0)


def _gamma(x: Value) -> Value:
    size, nearest = magnitude(x), rint(x)
    positive = _positive_gamma(size)
    sine = sin(math.pi * (x - nearest)) * where(is_odd(nearest), -1.0, 1.0)
    reflected = where(x == nearest, math.nan, math.pi / (sine * (size * positive)))
    return where(x < 0, reflected, where(x == 0, 1 / x, positive))


@array_function("special.gamma")
def gamma(x: ArrayLike, /) -> Value:
    """Return the gamma function, which is `(x - 1)!` at positive integers.

    >>> ts.special.gamma([5.0, 0.5, -1.0])
    array([24.        ,  1.77245385,         nan])
    """
    if is_complex(x):
        return complex_function(complex_plane.gamma, x)
    return real_function(_gamma, x, slopes={0: lambda result, x: result * digamma(x)}, kind=POLE)


def log_beta(a: Value, b: Value) -> Value:
    """Return `betaln(a, b)` away from its poles. The large terms of `gammaln` cancel on paper."""
    small, large, total = where(a < b, a, b), where(a < b, b, a), a + b
    one_large = (large >= STIRLING_START) & (total >= STIRLING_START)
    both_large = small >= STIRLING_START
    of_small, logarithm = gammaln(small), small * log(where(both_large, total / small, total))
    of_large = stirling_rest(large) - stirling_rest(total) - (large - 0.5) * log1p(small / large)
    rest = where(
        both_large, LOG_ROOT_TWO_PI - 0.5 * log(small) + stirling_rest(small), of_small + small
    )
    result = where(
        one_large, rest + of_large - logarithm, of_small + (gammaln(large) - gammaln(total))
    )
    return where((large == math.inf) & (small > 0), -math.inf, result)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (x == floor(x)) & ~isinf(x)


def _past_poles(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """Where a pole of `gamma(a + b)` cancels one above it, reflect. Also tell if the sign flips."""
    small, large = where(a < b, a, b), where(a < b, b, a)
    cancels = _is_pole(small) & (large > 0) & _is_pole(a + b)
    return where(cancels, 1 - (a + b), small), large, cancels & is_odd(large)


def _betaln(a: Value, b: Value) -> Value:
    a, b, _ = _past_poles(a, b)
    return where(_is_pole(a) | _is_pole(b), math.inf, log_beta(a, b))


def _beta(a: Value, b: Value) -> Value:
    size = exp(_betaln(a, b))
    a, b, negative = _past_poles(a, b)
    for x in (a, b, a + b):
        negative = negative ^ ((x < 0) & is_odd(floor(x)))
    return where(negative & ~(_is_pole(a) | _is_pole(b)), -size, size)


@array_function("special.betaln")
def betaln(a: ArrayLike, b: ArrayLike, /) -> Value:
    """Return the logarithm of the absolute value of `beta(a, b)`.

    >>> ts.special.betaln([1.0, 2.0], 1e20)
    array([-46.05170186, -92.10340372])
    """
    return real_function(_betaln, a, b, kind=POLE)


@array_function("special.beta")
def beta(a: ArrayLike, b: ArrayLike, /) -> Value:
    """Return `gamma(a) * gamma(b) / gamma(a + b)`.

    >>> ts.special.beta(2.0, [1.0, 3.0])
    array([0.5       , 0.08333333])
    """
    return real_function(_beta, a, b, kind=POLE)
