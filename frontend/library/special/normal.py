"""The normal distribution function and its inverse, and the scaled error functions."""

from __future__ import annotations

import math

from tensmith.frontend.library.special.pointwise import (
    at_most,
    complex_function,
    fitted,
    is_complex,
    magnitude,
    polynomial,
    real_function,
)
from tensmith.frontend.ops.elementary import cos, exp, log, sin, sqrt
from tensmith.frontend.ops.elementwise import floor, imag, isinf, isnan, real, rint, where
from tensmith.frontend.ops.promotion import ArrayLike
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import complex_
from tensmith.frontend.primitives.links import POLE
from tensmith.frontend.tracing import Value

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
# From this modulus on, `erfcx` and `wofz` are the first terms of their asymptotic series.
_FAR = 1e8
# From here on a Gaussian has underflowed, and its reciprocal overflowed.
_GAUSSIAN_END = 40.0
# `ndtri` has one fit for probabilities this close to a half, and one for the tails.
_CENTRAL, _TAIL_START = 0.425, 1.6
# The trapezoidal rule of `wofz` has the step 1/2, and this many nodes on each side.
_NODES = 14


def _gaussian(x: Value, rate: float) -> Value:
    """Return `exp(rate * x^2)` for `x >= 0`, which the rounding of the square would spoil."""
    x = at_most(x, _GAUSSIAN_END)
    # The leading bits have an exact square, and the rest is small enough for a short series.
    head = floor(x * 2.0**20) * 2.0**-20
    rest = (x - head) * (x + head) * rate
    return exp(head * head * rate) * polynomial(rest, [1 / math.factorial(n) for n in range(5)])


def _ndtr(x: Value) -> Value:
    size = at_most(magnitude(x), _GAUSSIAN_END)
    tail = 0.5 * fitted("erfcx", size * math.sqrt(0.5)) * _gaussian(size, -0.5)
    return where(x < 0, tail, 1 - tail)


def _complex_ndtr(z: Value) -> Value:
    left = real(z) < 0
    tail = 0.5 * exp(-0.5 * z * z) * _complex_erfcx(where(left, -z, z) * math.sqrt(0.5))
    return where(left, tail, 1 - tail)


@array_function("special.ndtr")
def ndtr(x: ArrayLike, /) -> Value:
    """Return the standard normal distribution function.

    >>> ts.special.ndtr([0.0, -10.0])
    array([5.00000000e-01, 7.61985302e-24])
    """
    if is_complex(x):
        return complex_function(
            _complex_ndtr, x, {0: lambda _, z: exp(-0.5 * z * z) / _ROOT_TWO_PI}
        )
    slopes = {0: lambda _, x: _gaussian(magnitude(x), -0.5) * (1 / _ROOT_TWO_PI)}
    return real_function(_ndtr, x, slopes=slopes)


def _ndtri(p: Value) -> Value:
    offset = p - 0.5
    central = offset * fitted("ndtri", _CENTRAL**2 - offset * offset)
    nearer = where(offset < 0, p, 1 - p)
    tail = where(nearer == 0, math.inf, fitted("ndtri_tail", sqrt(-log(nearer)) - _TAIL_START))
    return where(abs(offset) <= _CENTRAL, central, where(offset < 0, -tail, tail))


@array_function("special.ndtri")
def ndtri(p: ArrayLike, /) -> Value:
    """Return the inverse of `ndtr`, or NaN outside [0, 1].

    >>> ts.special.ndtri([0.975, 0.0])
    array([1.95996398,       -inf])
    """
    return real_function(
        _ndtri, p, slopes={0: lambda x, _: _ROOT_TWO_PI * exp(0.5 * x * x)}, kind=POLE
    )


def _erfcx(x: Value) -> Value:
    size = magnitude(x)
    far = size > _FAR
    right = where(far, (1 / _ROOT_PI) / size, fitted("erfcx", at_most(size, _FAR)))
    return where(x < 0, 2 * _gaussian(size, 1.0) - right, right)


def _complex_erfcx(z: Value) -> Value:
    return _wofz(complex_(-imag(z), real(z)))


@array_function("special.erfcx")
def erfcx(x: ArrayLike, /) -> Value:
    """Return `exp(x**2) * erfc(x)`, which does not underflow for large `x`.

    >>> ts.special.erfcx([0.0, 100.0])
    array([1.        , 0.00564161])
    """
    if is_complex(x):
        return complex_function(_complex_erfcx, x)
    return real_function(_erfcx, x)


def _trapezoidal_sum(x: Value, y: Value, midpoints: Value) -> tuple[Value, Value]:
    """Return the parts of `i z / pi` times the sum of `exp(-t^2) / (z^2 - t^2)` over the nodes."""
    p, q = (x - y) * (x + y), 2 * x * y
    along: Value = 0.0
    across: Value = 0.0
    for k in reversed(range(_NODES)):
        middle, whole = (k / 2 + 0.25) ** 2, (k / 2) ** 2
        gap = p - where(midpoints, middle, whole)
        weight = where(midpoints, math.exp(-middle), math.exp(-whole) if k else 0.5)
        share = weight / (gap * gap + q * q)
        along, across = along + share * gap, across + share
    return (x * q * across - y * along) / math.pi, (x * along + y * q * across) / math.pi


def _residue(x: Value, y: Value, midpoints: Value) -> tuple[Value, Value]:
    """Return the parts of `2 exp(-z^2) / (1 +- exp(-4 pi i z))`, which the pole at `z` adds."""
    size = where(y < 2 * math.pi, 2 * exp((y - x) * (y + x)), 0.0)
    present = size != 0
    phase, turn = where(present, 2 * x * y, 0.0), where(present, 2 * x - rint(2 * x), 0.0)
    growth = exp(4 * math.pi * where(present, y, -1.0)) * where(midpoints, 1.0, -1.0)
    a, b = 1 + growth * cos(2 * math.pi * turn), growth * sin(2 * math.pi * turn)
    c, s, scale = cos(phase), sin(phase), size / (a * a + b * b)
    crossed = c * b - s * a
    # On the imaginary axis the result is real, even where it overflows.
    return (c * a + s * b) * scale, crossed * where(isinf(scale) & (crossed == 0), 0.0, scale)


def _wofz(z: Value) -> Value:
    """The trapezoidal rule with a correction for the pole, after Al Azah and Chandler-Wilde.

    The nodes are multiples of 1/2 or lie midway between them, whichever is further from `z`.
    """
    x, y = real(z), imag(z)
    midpoints = ~(abs(2 * x - rint(2 * x)) > 0.25)
    size = abs(x) + abs(y)
    far = size > _FAR
    near = _trapezoidal_sum(where(far, 1.0, x), where(far, 1.0, y), midpoints)
    u, v = x / size, y / size
    scale = (1 / _ROOT_PI) / size / (u * u + v * v)
    distant = [where(isinf(size), 0.0, part * scale) for part in (v, u)]
    parts = zip(distant, near, _residue(x, y, midpoints), strict=True)
    return complex_(*(where(isnan(size), size, where(far, a, b) + c) for a, b, c in parts))


@array_function("special.wofz")
def wofz(z: ArrayLike, /) -> Value:
    """Return the Faddeeva function, `exp(-z**2) * erfc(-1j * z)`.

    Its real part, the Voigt profile, keeps its own digits in the wings.

    >>> ts.special.wofz([1j, 2.0])
    array([0.42758358+0.j        , 0.01831564+0.34002622j])
    """
    return complex_function(_wofz, z)
