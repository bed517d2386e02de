"""Roots, exponentials, logarithms and trigonometry. Integers are taken as floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tensmith.frontend.ops.elementwise import (
    add,
    floating,
    imag,
    less,
    multiply,
    operands,
    real,
    ufunc,
    where,
)
from tensmith.frontend.ops.promotion import ArrayLike, promote_inexact
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Value

__all__ = [
    "acos", "acosh", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "deg2rad",
    "degrees", "exp", "exp2", "expm1", "heaviside", "hypot", "log", "log10", "log1p", "log2",
    "logaddexp", "logaddexp2", "rad2deg", "radians", "rsqrt", "sin", "sinc", "sinh", "sqrt", "tan",
    "tanh",
]  # fmt: skip

_any = functools.partial(ufunc, widen=floating, module=__name__)
_real = functools.partial(_any, kinds="biuf")


def _log_of_sum(power: Callable[[Value], Value], unit: float) -> Callable[[Value, Value], Value]:
    def rule(a: Value, b: Value) -> Value:
        # Selecting, unlike max and abs, leaves a formula that is smooth where a == b.
        first = strict.lt(b, a)
        large, small = strict.select(first, a, b), strict.select(first, b, a)
        gap = strict.sub(small, large)
        same_infinity = strict.and_(strict.eq(a, b), strict.ne(gap, gap))
        tail = strict.log1p(power(where(same_infinity, 0, gap)))
        return strict.add(large, tail if unit == 1 else multiply(tail, unit))

    return rule


def _step(x: Value, at_zero: Value) -> Value:
    return where(
        strict.eq(x, full_like(x, 0)), at_zero, strict.max_(strict.sign(x), full_like(x, 0))
    )


# fmt: off
sqrt = _any("sqrt", strict.sqrt, "the square root", "[4, 9]", "array([2., 3.])")
rsqrt = _any("rsqrt", lambda x: strict.div(full_like(x, 1), strict.sqrt(x)), "`1 / sqrt(x)`",
    "[4, 0.25]", "array([0.5, 2. ])")
cbrt = _real("cbrt", strict.cbrt, "the real cube root", "[-8, 27]", "array([-2.,  3.])")
exp = _any("exp", strict.exp, "`e**x`", "[0, 1]", "array([1.        , 2.71828183])")
exp2 = _any("exp2", strict.exp2, "`2**x`", "[-1, 3]", "array([0.5, 8. ])")
expm1 = _any("expm1", strict.expm1, "`exp(x) - 1`, accurate near 0", "1e-30", "array(1.e-30)")
log = _any("log", strict.log, "the natural logarithm", "[1, 2]", "array([0.        , 0.69314718])")
log2 = _any("log2", strict.log2, "the logarithm to base 2", "[1, 8]", "array([0., 3.])")
log10 = _any("log10", strict.log10, "the logarithm to base 10", "[1, 100]", "array([0., 2.])")
log1p = _any("log1p", strict.log1p, "`log(1 + x)`, accurate near 0", "1e-30", "array(1.e-30)")
sin = _any("sin", strict.sin, "the sine", "[0, 1]", "array([0.        , 0.84147098])")
cos = _any("cos", strict.cos, "the cosine", "[0, 1]", "array([1.        , 0.54030231])")
tan = _any("tan", strict.tan, "the tangent", "[0, 1]", "array([0.        , 1.55740772])")
asin = _any("asin", strict.asin, "the inverse sine", "[0, 1]", "array([0.        , 1.57079633])")
acos = _any("acos", strict.acos, "the inverse cosine", "[0, 1]", "array([1.57079633, 0.        ])")
atan = _any("atan", strict.atan, "the inverse tangent", "[0, 1]", "array([0.        , 0.78539816])")
sinh = _any("sinh", strict.sinh, "the hyperbolic sine", "[0, 1]", "array([0.        , 1.17520119])")
cosh = _any("cosh", strict.cosh, "the hyperbolic cosine", "[0, 1]",
    "array([1.        , 1.54308063])")
tanh = _any("tanh", strict.tanh, "the hyperbolic tangent", "[0, 1]",
    "array([0.        , 0.76159416])")
asinh = _any("asinh", strict.asinh, "the inverse of `sinh`", "[0, 1]",
    "array([0.        , 0.88137359])")
acosh = _any("acosh", strict.acosh, "the inverse of `cosh`", "[1, 2]",
    "array([0.       , 1.3169579])")
atanh = _any("atanh", strict.atanh, "the inverse of `tanh`", "[0, 0.5]",
    "array([0.        , 0.54930614])")
atan2 = _real("atan2", strict.atan2, "the angle of the point `(x2, x1)`", "0, [1, -1]",
    "array([0.        , 3.14159265])", arity=2)
hypot = _real("hypot", strict.hypot, "`sqrt(x1**2 + x2**2)`, without overflow", "3, 4", "array(5.)",
    arity=2)
logaddexp = _real("logaddexp", _log_of_sum(strict.exp, 1), "`log(exp(x1) + exp(x2))`", "1000, 0",
    "array(1000.)", arity=2)
logaddexp2 = _real("logaddexp2", _log_of_sum(strict.exp2, 1 / math.log(2)), "`log2(2**x1 + 2**x2)`",
    "3, 3", "array(4.)", arity=2)
heaviside = _real("heaviside", _step, "0 below zero, `x2` at it and 1 above", "[-1, 0, 2], 0.5",
    "array([0. , 0.5, 1. ])", arity=2)
deg2rad = _real("deg2rad", lambda x: multiply(x, math.pi / 180), "degrees as radians", "180",
    "array(3.14159265)")
rad2deg = _real("rad2deg", lambda x: multiply(x, 180 / math.pi), "radians as degrees", "np.pi",
    "array(180.)")
# fmt: on

arcsin = renamed("arcsin", asin)
arccos = renamed("arccos", acos)
arctan = renamed("arctan", atan)
arctan2 = renamed("arctan2", atan2)
arcsinh = renamed("arcsinh", asinh)
arccosh = renamed("arccosh", acosh)
arctanh = renamed("arctanh", atanh)
radians = renamed("radians", deg2rad)
degrees = renamed("degrees", rad2deg)


@array_function("angle")
def angle(z: ArrayLike, deg: bool = False) -> Value:
    """Return the argument of a complex number, in radians or with `deg` in degrees.

    >>> ts.angle([1j, -1], deg=True)
    array([ 90., 180.])
    """
    (value,) = operands(z, widen=floating)
    result = atan2(imag(value), real(value))
    return rad2deg(result) if deg else result


@array_function("sinc")
def sinc(x: ArrayLike) -> Value:
    """Return `sin(pi x) / (pi x)`, with its limit and the limit's derivatives at 0.

    >>> ts.sinc([0, 0.5])
    array([1.        , 0.63661977])
    """
    y = multiply(*promote_inexact(x), math.pi)
    # The quotient's derivatives cancel near 0, where the Taylor series is exact to rounding.
    near = less(strict.abs_(y), 0.25)
    small, large = where(near, y, 0), where(near, 1, y)
    squared, series = strict.mul(small, small), 0.0
    for k in range(6, -1, -1):
        series = add(multiply(series, squared), (-1) ** k / math.factorial(2 * k + 1))
    return where(near, series, strict.div(strict.sin(large), large))
