"""Stirling's series, which keeps large arguments of the gamma function accurate."""

from __future__ import annotations

import math

from tensmith.frontend.library.special.pointwise import polynomial
from tensmith.frontend.ops.elementwise import floor
from tensmith.frontend.primitives.special import bernoulli_numbers
from tensmith.frontend.tracing import Value

# From here on, eight terms of the series are exact in float64.
STIRLING_START = 10.0
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_TERMS = [float(b / (2 * k * (2 * k - 1))) for k, b in enumerate(bernoulli_numbers(8), 1)]


def stirling_rest(x: Value) -> Value:
    """Return what `gammaln(x)` has beyond `(x - 1/2) log(x) - x + log(2 pi) / 2`, for large `x`."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, _TERMS)


def is_odd(whole: Value) -> Value:
    """Tell whether a float that is a whole number is odd."""
    return floor(whole * 0.5) * 2 != whole
