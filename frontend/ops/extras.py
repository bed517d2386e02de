"""NumPy's everyday numerical tools: differences, integrals, interpolation and tests."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.manipulation import (
    concat,
    moveaxis,
    part,
    stack,
    unstack,
    with_axis,
)
from tensmith.frontend.ops.padding import pad
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_int,
    as_value,
    cast,
    check_option,
    check_rank,
    common_dtype,
    dtype_of,
    normalise_axes,
    promote,
    promote_inexact,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import argsort, searchsorted
from tensmith.frontend.ops.statistics import place_along
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.sizes import Size
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Value

__all__ = [
    "allclose", "apply_along_axis", "array_equal", "cross", "diff", "gradient", "interp", "isclose",
    "iscomplex", "iscomplexobj", "isreal", "isrealobj", "modf", "nan_to_num", "trapezoid", "unwrap",
]  # fmt: skip


def _neighbours(value: Value, axis: int) -> tuple[Value, Value]:
    return part(value, axis, 1, None), part(value, axis, None, -1)


@array_function("diff")
def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Value:
    """Return the `n`th difference of neighbours along an axis.

    >>> ts.diff([1, 4, 9], prepend=0)
    array([1, 3, 5])
    """
    (value, axis), order = with_axis(x, as_int(axis, "an axis")), as_int(n, "n")
    if order < 0:
        raise ArgumentError(f"n must not be negative, and is {order}")
    edge = with_size(shape_of(value), axis, 1)
    parts = [as_value(p) for p in (prepend, value, append) if p is not None]
    value = concat([p if p.ndim else stretch(p, edge) for p in parts], axis) if order else value
    for _ in range(order):
        value = (e.not_equal if dtype_of(value).kind == "b" else e.subtract)(
            *_neighbours(value, axis)
        )
    return value


def _weighted(weights: Any, values: Any) -> Value:
    return functools.reduce(e.add, map(e.multiply, weights, values))


def _derivative(f: Value, axis: int, spacing: ArrayLike, edge_order: int) -> Value:
    size = shape_of(f)[axis]
    sizes.require(
        edge_order + 1, size, lambda: f"axis {axis} needs {edge_order + 1} points or more"
    )

    def window(x: Value, start: Size, count: Size = 1) -> Value:
        return strict.slice_axis(x, axis, start, count) if x.ndim else x

    steps = as_value(spacing)
    check_rank(steps, 0, 1)
    if steps.ndim:
        sizes.agree(shape_of(steps)[0], size, lambda: f"axis {axis} needs {size} coordinates")
        steps = place_along(diff(*promote_inexact(steps)), (axis,), f.ndim)
    steps = cast(steps, np.finfo(dtype_of(f)).dtype)
    slopes = e.divide(e.subtract(window(f, 1, size - 1), window(f, 0, size - 1)), steps)
    if steps.ndim:
        left, right = (window(steps, i, size - 2) for i in (0, 1))
        sides = [window(slopes, i, size - 2) for i in (0, 1)]
        inner = e.divide(_weighted((right, left), sides), e.add(left, right))
    else:
        inner = e.divide(
            e.subtract(window(f, 2, size - 2), window(f, 0, size - 2)), e.multiply(steps, 2)
        )
    ends = [window(slopes, i) for i in (0, size - 2)]
    if edge_order == 2:
        # A parabola's slope is linear, and equals a chord's slope halfway along the chord.
        ends = [
            e.subtract(e.multiply(end, 2), window(inner, i))
            for end, i in zip(ends, (0, size - 3), strict=True)
        ]
    return concat([ends[0], inner, ends[1]], axis)


@array_function("gradient")
def gradient(f: ArrayLike, *spacings: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """Return central differences along each axis. A spacing is a step or a vector of coordinates.

    >>> ts.gradient([1, 4, 9, 16])
    array([3., 4., 6., 7.])
    """
    check_option("edge_order", edge_order, (1, 2))
    (value,) = promote_inexact(f)
    axes, steps = normalise_axes(axis, value.ndim), spacings or (1.0,)
    steps = steps * len(axes) if len(steps) == 1 and not as_value(steps[0]).ndim else steps
    if len(steps) != len(axes):
        raise ShapeError(f"there are {len(steps)} spacings for {len(axes)} axes")
    results = [_derivative(value, i, step, edge_order) for i, step in zip(axes, steps, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


@array_function("trapezoid")
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Value:
    """Integrate by the trapezoidal rule, over the points `x` or in steps of `dx`.

    >>> ts.trapezoid([1, 2, 3], dx=0.5)
    array(2.)
    """
    value, place = with_axis(y, as_int(axis, "an axis"))
    if x is not None:
        points = as_value(x)
        dx = diff(
            place_along(points, (place,), value.ndim) if points.ndim == 1 else points, 1, axis
        )
    return r.sum(e.divide(e.multiply(dx, e.add(*_neighbours(value, place))), 2.0), axis)


@array_function("unwrap")
def unwrap(
    p: ArrayLike, discont: ArrayLike = None, axis: int = -1, *, period: ArrayLike = 2 * math.pi
) -> Value:
    """Add whole periods, so that no step between neighbours exceeds half a period.

    >>> ts.unwrap([0.0, 350.0, 340.0], period=360)
    array([  0., -10., -20.])
    """
    value, axis = with_axis(promote_inexact(p, period)[0], as_int(axis, "an axis"))
    steps = diff(value, 1, axis, prepend=part(value, axis, None, 1))
    turns = e.ceil(e.subtract(e.abs(e.divide(steps, period)), 0.5))
    if discont is not None:
        turns = e.where(e.less(e.abs(steps), discont), 0, turns)
    jumps = e.multiply(r.cumsum(e.multiply(turns, e.sign(steps)), axis), period)
    dtype = common_dtype(p, period)
    return e.subtract(as_value(p, dtype), cast(jumps, dtype))


@array_function("interp")
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> Value:
    """Interpolate linearly between the values `fp` at the rising points `xp`.

    >>> ts.interp([0.5, 9], [0, 1], [10, 20])
    array([15., 20.])
    """
    points, knots = as_value(x, np.float64), as_value(xp, np.float64)
    values = promote(fp, np.float64(0))[0]
    check_rank(knots, 1, 1)
    sizes.agree_shapes(
        shape_of(knots),
        shape_of(values),
        lambda: f"xp has the shape {shape_of(knots)}, and fp {shape_of(values)}",
    )
    if period is not None:
        period, left, right = e.abs(period), None, None
        points, knots = e.remainder(points, period), e.remainder(knots, period)
        order = pad(argsort(knots), 1, "wrap")
        turns = pad(strict.full_like(knots, 0), 1, constant_values=(-1, 1))
        knots, values = (
            e.add(gather(knots, order), e.multiply(turns, period)),
            gather(values, order),
        )
    last = shape_of(knots)[0] - 1
    lower = clamp(e.subtract(searchsorted(knots, points, "right"), 1), sizes.maximum(last - 1, 0))
    upper = clamp(e.add(lower, 1), last)
    x0, x1, y0, y1 = (gather(table, i) for table in (knots, values) for i in (lower, upper))
    flat, offset = e.equal(x0, x1), e.subtract(points, x0)
    slope = e.divide(e.subtract(y1, y0), e.where(flat, 1, e.subtract(x1, x0)))
    result = e.add(y0, e.multiply(slope, offset))
    # Beside an infinite value only one end gives a number, and at a knot the result is its value.
    from_right = e.where(e.equal(y0, y1), y0, e.add(y1, e.multiply(slope, e.subtract(points, x1))))
    result = e.where(e.logical_and(e.isinf(y0), e.isfinite(points)), from_right, result)
    exact = e.logical_or(flat, e.logical_not(e.isfinite(slope)))
    result = e.where(e.logical_and(exact, e.equal(offset, 0)), y0, result)
    result = e.where(e.logical_and(exact, e.equal(points, x1)), y1, result)
    result = e.where(
        e.less(points, read(knots, 0)), read(values, 0) if left is None else left, result
    )
    return e.where(
        e.greater(points, read(knots, -1)), read(values, -1) if right is None else right, result
    )


@array_function("cross")
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Value:
    """Return the cross product of vectors of three elements.

    >>> ts.cross([1, 0, 0], [0, 1, 0])
    array([0, 0, 1])
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    for vectors in (first, second):
        size = shape_of(vectors)[0]
        sizes.agree(size, 3, lambda: f"expected vectors of 3 elements, and got {size}")
    u, v = (unstack(strict.reshape(x, (3, *shape_of(x)[1:]))) for x in (first, second))
    return stack(
        [
            e.subtract(e.multiply(u[i - 2], v[i - 1]), e.multiply(u[i - 1], v[i - 2]))
            for i in range(3)
        ],
        axisc,
    )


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
