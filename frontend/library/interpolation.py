"""Reading an array between its elements, as `scipy.ndimage.map_coordinates` does."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.joining import unstack
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_dtype,
    as_real,
    as_value,
    broadcast_values,
    cast,
    check_option,
    check_rank,
    dtype_of,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value

__all__ = ["map_coordinates"]

_MODES = "constant grid-constant nearest mirror reflect grid-mirror wrap grid-wrap".split()


def _folded(x: Value, span: Size) -> Value:
    """Reflect `x` at 0 and at `span`, until it lies between them."""
    turned = e.remainder(x, sizes.maximum(2 * span, 1))
    return e.where(turned > span, e.subtract(2 * span, turned), turned)


def _moved_inside(x: Value, n: Size, mode: str) -> Value:
    """Return the coordinate that stands for `x`, which is within one step of the array."""
    if mode == "mirror":
        return _folded(x, n - 1)
    if mode in ("reflect", "grid-mirror"):
        return _folded(x + 0.5, n) - 0.5
    if mode == "wrap":
        span = sizes.maximum(n - 1, 1)
        return e.where(x < 0, span - e.remainder(-x, span), e.where(x > span, x % span, x))
    if mode == "grid-wrap":
        return e.remainder(x, n)
    return e.where(x < -1, -1, e.where(x > n, n, x))


def _neighbours(x: Value, n: Size, order: int, mode: str) -> list[tuple[Value, Value]]:
    """Return the indices along one axis that a coordinate reads, each with its weight."""
    x = _moved_inside(x, n, mode)
    below = e.floor(x if order else x + 0.5)
    if order and mode in ("constant", "nearest"):
        # The last element belongs to the interval before it, and so has that interval's slope.
        below = e.where(x == n - 1, below - 1, below)
    index = cast(e.where(e.isnan(below), 0, below), np.int64)
    pairs = [(index, 1 - (x - below)), (index + 1, x - below)] if order else [(index, 1.0)]
    return [(e.remainder(i, n) if mode == "grid-wrap" else i, weight) for i, weight in pairs]


@array_function("signal.map_coordinates")
@np.errstate(all="ignore")
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
    *,
    output: Any = None,
) -> Value:
    """Return `input` at the points whose coordinates along axis `i` are `coordinates[i]`.

    `order` must be given: 0 for the nearest element, or 1 for linear interpolation. The modes past
    the edges are SciPy's, in which "constant" is `cval` everywhere outside the array. `output` is
    the result's dtype, and `prefilter` does nothing at these orders.

    >>> ts.signal.map_coordinates([0.0, 10.0, 20.0], [[0.5, 2.0, 2.5]], order=1)
    array([ 5., 20.,  0.])
    """
    if order not in (0, 1):
        raise ArgumentError(f"only order=0 and order=1 are supported, and the order is {order}")
    check_option("mode", mode, _MODES)
    values = as_value(input)
    check_rank(values, 1)
    dtype = dtype_of(values) if output is None else as_dtype(output)
    given = coordinates if isinstance(coordinates, (tuple, list)) else unstack(coordinates)
    if len(given) != values.ndim:
        raise ShapeError(
            f"the input has {values.ndim} axes, and there are {len(given)} coordinates"
        )
    points = broadcast_values(*(cast(as_real(x), np.float64) for x in given))
    axes = list(zip(points, shape_of(values), strict=True))
    terms = []
    for corner in itertools.product(*(_neighbours(x, n, order, mode) for x, n in axes)):
        indices, weights = zip(*corner, strict=True)
        sample = gather(values, *(clamp(i, n - 1) for i, (_, n) in zip(indices, axes, strict=True)))
        if mode == "grid-constant":
            sample = e.where(_within(indices, shape_of(values)), sample, cval)
        terms.append(functools.reduce(e.multiply, weights, sample) if order else sample)
    result = functools.reduce(operator.add, terms)
    if mode == "constant":
        result = e.where(_within(points, shape_of(values)), result, cval)
    if dtype.kind in "iu" and dtype_of(result).kind == "f":
        result = e.trunc(result + e.copysign(0.5, result))
    return cast(result, dtype)


def _within(places: Sequence[Value], shape: Shape) -> Value:
    tests = ((x >= 0) & (x <= n - 1) for x, n in zip(places, shape, strict=True))
    return functools.reduce(operator.and_, tests)
