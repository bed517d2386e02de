"""Bessel functions of the orders 0 and 1.

Near 0 each is a fit in `x^2`, with its logarithm and pole written out. Further away it is a fit
in `1 / x` of what multiplies its oscillation, growth or decay.
"""

from __future__ import annotations

import functools
import math

from tensmith.frontend.library.special.pointwise import (
    at_least,
    at_most,
    fitted,
    magnitude,
    real_function,
)
from tensmith.frontend.ops.elementary import cos, exp, log, sin, sqrt
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.ops.promotion import ArrayLike
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.links import POLE
from tensmith.frontend.tracing import Value

# Where the two fits of each kind meet.
_I_NEAR, _J_NEAR, _K_NEAR = 8.0, 3.0, 1.0


def _power_series(kind: str, order: int, x: Value) -> Value:
    """Return I or J near 0."""
    square = x * x
    series = 1 + square * fitted(f"{kind}{order}", square)
    return 0.5 * x * series if order else series


def _with_parity(order: int, x: Value, value: Value) -> Value:
    return where(x < 0, -value, value) if order else value


def _modified_first(order: int, scaled: bool, x: Value) -> Value:
    # The result overflows well before this.
    size = magnitude(x) if scaled else at_most(magnitude(x), 1e3)
    inverse = 1 / at_least(size, _I_NEAR)
    near = _power_series("i", order, x)
    far = _with_parity(order, x, fitted(f"i{order}_far", inverse) / sqrt(size))
    if scaled:
        return where(size < _I_NEAR, near * exp(-abs(x)), far)
    root = exp(0.5 * size)
    return where(size < _I_NEAR, near, far * root * root)


def _oscillating(order: int, x: Value) -> tuple[Value, Value]:
    """Return J and Y by Hankel's form. The phase `x` is exact, as nothing is added to it."""
    inverse, s, c = 1 / x, sin(x), cos(x)
    p, q = (fitted(f"hankel{order}_{part}", inverse * inverse) for part in "pq")
    cosine, sine = (s - c, -(s + c)) if order else (s + c, s - c)
    scale = (1 / math.sqrt(math.pi)) / sqrt(x)
    return (p * cosine - q * inverse * sine) * scale, (p * sine + q * inverse * cosine) * scale


def _first(order: int, x: Value) -> Value:
    size = magnitude(x)
    far = _with_parity(order, x, _oscillating(order, at_least(size, _J_NEAR))[0])
    return where(size < _J_NEAR, _power_series("j", order, x), far)


def _second(order: int, x: Value) -> Value:
    regular, singular = fitted(f"y{order}", x * x), log(x) * _power_series("j", order, x)
    if order:
        regular, singular = x * regular, where(x == 0, -math.inf, singular - 1 / x)
    far = _oscillating(order, at_least(x, _J_NEAR))[1]
    return where(x < _J_NEAR, regular + (2 / math.pi) * singular, far)


def _modified_second(order: int, x: Value) -> Value:
    regular, singular = fitted(f"k{order}", x * x), log(x) * _power_series("i", order, x)
    near = where(x == 0, math.inf, x * regular + singular + 1 / x) if order else regular - singular
    return where(x < _K_NEAR, near, fitted(f"k{order}_far", 1 / x) / sqrt(x) * exp(-x))


@array_function("special.i0")
def i0(x: ArrayLike, /) -> Value:
    """Return the modified Bessel function of the first kind and order 0.

    >>> ts.special.i0([0.0, 1.0])
    array([1.        , 1.26606588])
    """
    slopes = {0: lambda _, x: _modified_first(1, False, x)}
    return real_function(functools.partial(_modified_first, 0, False), x, slopes=slopes)


@array_function("special.i1")
def i1(x: ArrayLike, /) -> Value:
    """Return the modified Bessel function of the first kind and order 1.

    >>> ts.special.i1([0.0, 1.0])
    array([0.       , 0.5651591])
    """
    return real_function(functools.partial(_modified_first, 1, False), x)


@array_function("special.i0e")
def i0e(x: ArrayLike, /) -> Value:
    """Return `exp(-abs(x)) * i0(x)`, which does not overflow.

    >>> ts.special.i0e([0.0, 1000.0])
    array([1.        , 0.01261724])
    """
    return real_function(functools.partial(_modified_first, 0, True), x)


@array_function("special.i1e")
def i1e(x: ArrayLike, /) -> Value:
    """Return `exp(-abs(x)) * i1(x)`, which does not overflow.

    >>> ts.special.i1e([0.0, 1000.0])
    array([0.        , 0.01261093])
    """
    return real_function(functools.partial(_modified_first, 1, True), x)


@array_function("special.j0")
def j0(x: ArrayLike, /) -> Value:
    """Return the Bessel function of the first kind and order 0.

    >>> ts.special.j0([0.0, 5.0])
    array([ 1.        , -0.17759677])
    """
    return real_function(functools.partial(_first, 0), x, slopes={0: lambda _, x: -_first(1, x)})


@array_function("special.j1")
def j1(x: ArrayLike, /) -> Value:
    """Return the Bessel function of the first kind and order 1.

    >>> ts.special.j1([0.0, 5.0])
    array([ 0.        , -0.32757914])
    """
    return real_function(functools.partial(_first, 1), x)


@array_function("special.y0")
def y0(x: ArrayLike, /) -> Value:
    """Return the Bessel function of the second kind and order 0, or NaN below 0.

    >>> ts.special.y0([0.0, 5.0])
    array([       -inf, -0.30851763])
    """
    return real_function(
        functools.partial(_second, 0), x, slopes={0: lambda _, x: -_second(1, x)}, kind=POLE
    )


@array_function("special.y1")
def y1(x: ArrayLike, /) -> Value:
    """Return the Bessel function of the second kind and order 1, or NaN below 0.

    >>> ts.special.y1([0.0, 5.0])
    array([      -inf, 0.14786314])
    """
    slopes = {0: lambda y, x: where(x == 0, math.inf, _second(0, x) - y / x)}
    return real_function(functools.partial(_second, 1), x, slopes=slopes, kind=POLE)


@array_function("special.k0")
def k0(x: ArrayLike, /) -> Value:
    """Return the modified Bessel function of the second kind and order 0, or NaN below 0.

    >>> ts.special.k0([0.0, 1.0])
    array([       inf, 0.42102444])
    """
    slopes = {0: lambda _, x: -_modified_second(1, x)}
    return real_function(functools.partial(_modified_second, 0), x, slopes=slopes, kind=POLE)


@array_function("special.k1")
def k1(x: ArrayLike, /) -> Value:
    """Return the modified Bessel function of the second kind and order 1, or NaN below 0.

    >>> ts.special.k1([0.0, 1.0])
    array([       inf, 0.60190723])
    """
    slopes = {0: lambda k, x: -_modified_second(0, x) - k / x}
    return real_function(functools.partial(_modified_second, 1), x, slopes=slopes, kind=POLE)
