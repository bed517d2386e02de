"""The exponential integral, and the complete elliptic integrals."""

from __future__ import annotations

import math

import numpy as np

from tensmith.frontend.library.special import complex_plane
from tensmith.frontend.library.special.pointwise import (
    at_most,
    complex_function,
    fitted,
    is_complex,
    real_function,
)
from tensmith.frontend.ops.elementary import exp, log, sqrt
from tensmith.frontend.ops.elementwise import isinf, where
from tensmith.frontend.ops.promotion import ArrayLike
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.links import POLE, ROOT
from tensmith.frontend.tracing import Value

# Past this `-log(1 - m)`, the fits of the elliptic integrals have reached their limits.
_SETTLED = 40.0


def _exp1(x: Value) -> Value:
    inverse = 1 / x
    near = x * fitted("exp1", x) - np.euler_gamma - log(x)
    return where(x < 1, near, fitted("exp1_far", inverse) * inverse * exp(-x))


@array_function("special.exp1")
def exp1(x: ArrayLike, /) -> Value:
    """Return the exponential integral E1. A real argument below 0 gives NaN.

    >>> ts.special.exp1([0.0, 1.0])
    array([       inf, 0.21938393])
    """
    if is_complex(x):
        return complex_function(complex_plane.exp1, x, slopes={0: lambda _, z: -exp(-z) / z})
    slopes = {0: lambda _, x: where(x < 0, math.nan, -exp(-x) / x)}
    return real_function(_exp1, x, slopes=slopes, kind=POLE)


def _reflected(m: Value) -> tuple[Value, Value]:
    """Return `-log(1 - m)` and a scale, after a negative `m` has gone to `m / (m - 1)`."""
    logarithm = log(1 - m)
    return where(m < 0, logarithm, -logarithm), sqrt(where(m < 0, 1 - m, 1.0))


def _ellipk(m: Value) -> Value:
    depth, scale = _reflected(m)
    result = (0.5 * depth + fitted("ellipk", at_most(depth, _SETTLED))) / scale
    return where(m == -math.inf, 0.0, result)


def _ellipe(m: Value) -> Value:
    depth, scale = _reflected(m)
    rate = 0.25 * depth + fitted("ellipe", at_most(depth, _SETTLED))
    result = scale + where(m < 0, 1 / scale, 1 - m) * rate
    return where(isinf(depth), scale, result)


@array_function("special.ellipk")
def ellipk(m: ArrayLike, /) -> Value:
    """Return the complete elliptic integral of the first kind, for the parameter `m = k**2 <= 1`.

    >>> ts.special.ellipk([0.0, 1.0])
    array([1.57079633,        inf])
    """
    return real_function(_ellipk, m, kind=POLE)


@array_function("special.ellipe")
def ellipe(m: ArrayLike, /) -> Value:
    """Return the complete elliptic integral of the second kind, for the parameter `m = k**2 <= 1`.

    >>> ts.special.ellipe([0.0, 1.0])
    array([1.57079633, 1.        ])
    """
    return real_function(_ellipe, m, kind=ROOT)
