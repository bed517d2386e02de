"""Sums, extremes, moments and running totals, with NumPy's result types."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import expand_dims, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_value,
    cast,
    check_kind,
    dtype_of,
    inexact_dtype,
    is_number,
    normalise_axes,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.primitives import reduction as strict
from tensmith.frontend.primitives.elementwise import squared_modulus
from tensmith.frontend.primitives.shape import full, reshape
from tensmith.frontend.tracing import Value

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip

_COMBINE = {"sum": e.add, "prod": e.multiply, "max": e.maximum, "min": e.minimum}
_ON_BOOL = {"sum": "max", "prod": "min"}
_NEUTRAL = {"max": -np.inf, "min": np.inf}
_IDENTITY = {"sum": 0, "prod": 1}


def _accumulator(x: ArrayLike, dtype: Any) -> Value:
    value = as_value(x)
    widened = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(value).kind)
    return as_value(value, widened if dtype is None else dtype)


def _own_op(op: str, value: Value) -> str:
    return _ON_BOOL.get(op, op) if dtype_of(value).kind == "b" else op


def _reduce(
    op: str, value: Value, axis: Axes, keepdims: bool, initial: Any = None, where: Any = True
) -> Value:
    shape, dtype = shape_of(value), dtype_of(value)
    axes = sorted(normalise_axes(axis, len(shape)))
    start = None if initial is None else as_value(initial, dtype)
    if where is not True:
        if op not in _IDENTITY and start is None:
            raise ArgumentError("where= needs initial=, the result when nothing is selected")
        neutral = np.asarray(_IDENTITY[op], dtype) if op in _IDENTITY else start
        value = e.where(stretch(as_value(where), shape), value, neutral)
    if op not in _IDENTITY:
        check_kind(dtype, "biuf")
    if start is not None and op not in _IDENTITY:
        # An extreme of nothing has no value, so an axis that is empty gets `initial` to hold.
        for i in axes:
            if (missing := 1 - sizes.minimum(shape[i], 1)) != 0:
                value = concat([value, stretch(start, with_size(shape_of(value), i, missing))], i)
    result = strict.reduce(value, _own_op(op, value), axes) if axes else value
    if start is not None and not (is_number(initial) and initial == _NEUTRAL.get(op)):
        result = _COMBINE[op](result, start)
    return expand_dims(result, axes) if keepdims else result


@array_function("sum")
def sum(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    """Add up the elements along some axes, or all. Narrow integers are widened to 64 bits.

    >>> ts.sum([[1, 2], [3, 4]], axis=0)
    array([4, 6])
    """
    return _reduce("sum", _accumulator(x, dtype), axis, keepdims, initial, where)


@array_function("prod")
def prod(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    """Multiply the elements along some axes, or all.

    >>> ts.prod([2, 3, 4])
    array(24)
    """
    return _reduce("prod", _accumulator(x, dtype), axis, keepdims, initial, where)


@array_function("max")
def max(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    """Return the largest element, or NaN if there is one. Ties share the gradient equally.

    >>> ts.max([[1, 5], [3, 2]], axis=1)
    array([5, 3])
    """
    return _reduce("max", as_value(x), axis, keepdims, initial, where)


@array_function("min")
def min(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    """Return the smallest element, or NaN if there is one. Ties share the gradient equally.

    >>> ts.min([[1, 5], [3, 2]], axis=1)
    array([1, 2])
    """
    return _reduce("min", as_value(x), axis, keepdims, initial, where)


amax = renamed("amax", max)
amin = renamed("amin", min)


@array_function("ptp")
def ptp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Return the distance from the smallest element to the largest.

    >>> ts.ptp([3, 9, 4])
    array(6)
    """
    return e.subtract(max(x, axis, keepdims=keepdims), min(x, axis, keepdims=keepdims))


@array_function("all")
def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Value:
    """Tell whether every element is true.

    >>> ts.all([1, 0])
    array(False)
    """
    return prod(x, axis, np.bool_, keepdims=keepdims, where=where)


@array_function("any")
def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Value:
    """Tell whether some element is true.

    >>> ts.any([1, 0])
    array(True)
    """
    return sum(x, axis, np.bool_, keepdims=keepdims, where=where)


@array_function("count_nonzero")
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Count the elements that are not zero.

    >>> ts.count_nonzero([3, 0, 4])
    array(2)
    """
    return sum(as_value(x, np.bool_), axis, keepdims=keepdims)


def _count(value: Value, axis: Axes, keepdims: bool, where: Any) -> Any:
    shape = shape_of(value)
    if where is True:
        return sizes.product(shape[i] for i in normalise_axes(axis, len(shape)))
    count = count_nonzero(stretch(as_value(where), shape), axis, keepdims=keepdims)
    return cast(count, np.finfo(inexact_dtype(dtype_of(value))).dtype)


def _is_given(option: Any) -> bool:
    """Tell whether an option, which may be traced, is other than its default of 0."""
    return not isinstance(option, (int, float)) or option != 0


def _averaged(x: ArrayLike, dtype: Any) -> Value:
    value = as_value(x)
    return as_value(value, inexact_dtype(dtype_of(value)) if dtype is None else dtype)


@array_function("mean")
def mean(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    """Return the arithmetic mean.

    >>> ts.mean([1, 2, 6])
    array(3.)
    """
    value = _averaged(x, dtype)
    total = sum(value, axis, keepdims=keepdims, where=where)
    count = _count(value, axis, keepdims, where)
    return cast(e.by_parts(lambda part: e.divide(part, count), total), dtype_of(value))


@array_function("var")
def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: Any = 0,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    """Return the variance. Its divisor is the count less `correction`, which NumPy calls `ddof`.

    >>> ts.var([1, 2, 6], ddof=1)
    array(7.)
    """
    if _is_given(correction) and _is_given(ddof):
        raise ArgumentError("correction and ddof mean the same; give only one")
    value = _averaged(x, dtype)
    deviations = e.subtract(value, mean(value, axis, keepdims=True, where=where))
    if where is not True:
        deviations = e.where(where, deviations, 0)
    total = sum(squared_modulus(deviations), axis, keepdims=keepdims)
    freedom = e.maximum(_count(value, axis, keepdims, where) - (correction + ddof), 0)
    return e.divide(total, cast(freedom, dtype_of(total)))


@array_function("std")
def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: Any = 0,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    """Return the standard deviation, the square root of `var`.

    >>> ts.std([1, 3])
    array(1.)
    """
    return sqrt(
        var(x, axis, dtype, correction=correction, ddof=ddof, keepdims=keepdims, where=where)
    )


def _position(op: str, x: ArrayLike, axis: int | None, keepdims: bool) -> Value:
    original = as_value(x)
    value, place = with_axis(original, axis)
    check_kind(dtype_of(value), "biuf")
    result = strict.argreduce(value, op, place)
    if not keepdims:
        return result
    return reshape(result, (1,) * original.ndim) if axis is None else expand_dims(result, place)


@array_function("argmax")
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """Return the index of the first largest element, or of the first NaN.

    >>> ts.argmax([1, 7, 7])
    array(1)
    """
    return _position("max", x, axis, keepdims)


@array_function("argmin")
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """Return the index of the first smallest element, or of the first NaN.

    >>> ts.argmin([3, 1, 1])
    array(1)
    """
    return _position("min", x, axis, keepdims)


def accumulate(
    op: str, x: ArrayLike, axis: int | None, dtype: Any = None, initial: bool = False
) -> Value:
    """Return the running "sum", "prod", "max" or "min", led by the identity if `initial`."""
    value, axis = with_axis(_accumulator(x, dtype) if op in _IDENTITY else as_value(x, dtype), axis)
    result = strict.cumulative(value, _own_op(op, value), axis)
    if not initial:
        return result
    return concat(
        [full(with_size(shape_of(value), axis, 1), _IDENTITY[op], dtype_of(value)), result], axis
    )


def _standard_accumulate(
    op: str, x: ArrayLike, axis: int | None, dtype: Any, initial: bool
) -> Value:
    value = as_value(x)
    if axis is None and value.ndim > 1:
        raise ShapeError(f"an array of shape {shape_of(value)} needs an axis")
    return accumulate(op, value, axis, dtype, initial)


@array_function("cumulative_sum")
def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Value:
    """Return the running sum along an axis.

    >>> ts.cumulative_sum([1, 2, 3], include_initial=True)
    array([0, 1, 3, 6])
    """
    return _standard_accumulate("sum", x, axis, dtype, include_initial)


@array_function("cumulative_prod")
def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Value:
    """Return the running product along an axis.

    >>> ts.cumulative_prod([2, 3, 4])
    array([ 2,  6, 24])
    """
    return _standard_accumulate("prod", x, axis, dtype, include_initial)


@array_function("cumsum")
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Value:
    """Return the running sum along an axis, or of the flattened array.

    >>> ts.cumsum([[1, 2], [3, 4]])
    array([ 1,  3,  6, 10])
    """
    return accumulate("sum", a, axis, dtype)


@array_function("cumprod")
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Value:
    """Return the running product along an axis, or of the flattened array.

    >>> ts.cumprod([[1, 2], [3, 4]])
    array([ 1,  2,  6, 24])
    """
    return accumulate("prod", a, axis, dtype)
