"""Tests of closeness and of kind, and NumPy's tools that belong to no larger family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.manipulation import moveaxis, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
    common_dtype,
    dtype_of,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Value

__all__ = [
    "allclose", "apply_along_axis", "array_equal", "isclose", "iscomplex", "iscomplexobj", "isreal",
    "isrealobj", "modf", "nan_to_num",
]  # fmt: skip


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


@array_function("isclose")
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Value:
    """Tell where `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity.

    >>> ts.isclose([1.0, 2.0], [1.000001, 2.1])
    array([ True, False])
    """
    x, y = promote_inexact(a, b)
    near = e.less_equal(e.abs(e.subtract(x, y)), e.add(atol, e.multiply(rtol, e.abs(y))))
    close = e.logical_or(e.logical_and(near, e.isfinite(y)), e.equal(x, y))
    return e.logical_or(close, e.logical_and(e.isnan(x), e.isnan(y))) if equal_nan else close


@array_function("allclose")
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Value:
    """Tell whether `isclose` holds everywhere.

    >>> ts.allclose([1.0, 2.0], [1.000001, 2.0])
    array(True)
    """
    return r.all(isclose(a, b, rtol, atol, equal_nan))


@array_function("array_equal")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Value:
    """Tell whether two arrays have the same shape and elements.

    >>> ts.array_equal([1, 2], [1, 2])
    array(True)
    """
    a, b = as_value(a1), as_value(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return np.asarray(False)
    same = e.equal(a, b)
    return r.all(e.logical_or(same, e.logical_and(e.isnan(a), e.isnan(b))) if equal_nan else same)


@array_function("isreal")
def isreal(x: ArrayLike) -> Value:
    """Tell where the imaginary part is zero.

    >>> ts.isreal([1, 1j])
    array([ True, False])
    """
    return e.equal(e.imag(x), 0)


@array_function("iscomplex")
def iscomplex(x: ArrayLike) -> Value:
    """Tell where the imaginary part is not zero.

    >>> ts.iscomplex([1, 1j])
    array([False,  True])
    """
    return e.not_equal(e.imag(x), 0)


@operation("iscomplexobj")
def iscomplexobj(x: ArrayLike) -> bool:
    """Tell whether the dtype is complex.

    >>> ts.iscomplexobj([1 + 0j])
    True
    """
    return common_dtype(x).kind == "c"


@operation("isrealobj")
def isrealobj(x: ArrayLike) -> bool:
    """Tell whether the dtype is not complex.

    >>> ts.isrealobj([1.0])
    True
    """
    return not iscomplexobj(x)


@array_function("apply_along_axis")
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Value:
    """Apply a function to each vector along an axis. It is traced once, as by `vmap`.

    >>> ts.apply_along_axis(ts.sum, 0, [[1, 2], [3, 4]])
    array([4, 6])
    """
    from tensmith.frontend.transforms.vmap import vmap

    value, axis = with_axis(arr, as_int(axis, "an axis"))
    outer = value.ndim - 1

    def function(vector: Value) -> Value:
        return as_value(call_user(func1d, vector, *args, **kwargs))

    mapped: Callable[..., Value] = function
    for _ in range(outer):
        mapped = vmap(mapped)
    result = mapped(strict.moveaxis(value, axis, -1))
    return moveaxis(result, range(outer, result.ndim), range(axis, axis + result.ndim - outer))
