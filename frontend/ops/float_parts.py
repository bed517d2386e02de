"""Functions that take a float apart, or replace its special values."""

from __future__ import annotations

import numpy as np

from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    cast,
    check_kind,
    dtype_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import bitcast, exp2
from tensmith.frontend.tracing import Value

__all__ = ["frexp", "ldexp", "modf", "nan_to_num"]


@array_function("nan_to_num")
def nan_to_num(
    x: ArrayLike, *, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Value:
    """Replace NaN by `nan`, and infinities by the given or else the largest finite numbers.

    >>> ts.nan_to_num([np.nan, np.inf], posinf=9)
    array([0., 9.])
    """
    value = as_value(x)
    if dtype_of(value).kind not in "fc":
        return value
    limits = np.finfo(dtype_of(value))
    substitutes = [
        nan,
        limits.max if posinf is None else posinf,
        limits.min if neginf is None else neginf,
    ]

    def replace(values: Value) -> Value:
        result = values
        for test, substitute in zip((e.isnan, e.isposinf, e.isneginf), substitutes, strict=True):
            result = e.where(test(values), as_value(substitute, limits.dtype), result)
        return result

    return e.by_parts(replace, value)


@array_function("modf")
def modf(x: ArrayLike, /) -> tuple[Value, Value]:
    """Return the fractional and the whole part, both with the sign of `x`.

    >>> ts.modf(-2.5)
    (array(-0.5), array(-2.))
    """
    (value,) = e.operands(x, kinds="biuf", widen=e.floating)
    whole = e.trunc(value)
    fraction = e.where(e.isinf(value), 0, e.subtract(value, whole))
    return e.where(e.equal(fraction, 0), e.copysign(0, value), fraction), whole


@array_function("ldexp")
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Value:
    """Return `x1 * 2**x2` for integers `x2`, which overflows only if the result does.

    >>> ts.ldexp([3.0, 2.0**-1000], [2, 1001])
    array([12.,  2.])
    """
    (value,), exponent = e.operands(x1, kinds="biuf", widen=e.floating), as_value(x2)
    check_kind(dtype_of(exponent), "biu")
    # Three finite powers of two reach from the smallest float to the largest.
    reach, left = np.finfo(dtype_of(value)).maxexp - 2, cast(exponent, dtype_of(value))
    for _ in range(3):
        step = e.clip(left, -reach, reach)
        value, left = e.multiply(value, exp2(step)), e.subtract(left, step)
    return value


@array_function("frexp")
def frexp(x: ArrayLike, /) -> tuple[Value, Value]:
    """Return the mantissa, from 0.5 up to 1 in size, and the exponent that `ldexp` joins.

    >>> ts.frexp(-12.0)
    (array(-0.75), array(4, dtype=int32))
    """
    (value,) = e.operands(x, kinds="biuf", widen=e.floating)
    size, info = e.abs(value), np.finfo(dtype_of(value))
    # A denormal shows its exponent only once it is scaled up.
    lift = e.where(e.less(size, info.tiny), info.nmant, 0)
    bits = bitcast(ldexp(size, lift), f"i{info.bits // 8}")
    exponent = e.subtract(e.right_shift(bits, info.nmant), e.add(lift, info.maxexp - 2))
    regular = e.logical_and(e.isfinite(value), e.not_equal(value, 0))
    exponent = cast(e.where(regular, exponent, 0), np.int32)
    return ldexp(value, e.negative(exponent)), exponent
