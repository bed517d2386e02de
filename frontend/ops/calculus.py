"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import part, place_along, with_axis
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
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value

__all__ = [
    "diff", "gradient", "interp", "trapezoid", "unwrap",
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
    difference = e.not_equal if dtype_of(value).kind == "b" else e.subtract
    for _ in range(order):
        value = difference(*_neighbours(value, axis))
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
    if not sizes.known(1, last):
        # With one knot, NumPy gives its value even at a NaN.
        result = e.where(e.equal(upper, 0), y0, result)
    result = e.where(
        e.less(points, read(knots, 0)), read(values, 0) if left is None else left, result
    )
    return e.where(
        e.greater(points, read(knots, -1)), read(values, -1) if right is None else right, result
    )
