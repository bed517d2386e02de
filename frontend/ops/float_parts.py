"""Functions that take a float apart, or replace its special values."""

from __future__ import annotations

import numpy as np

from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    dtype_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.tracing import Value

__all__ = ["modf", "nan_to_num"]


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
