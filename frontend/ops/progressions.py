"""Evenly spaced values: `arange` and its kin. In a trace they store no large constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementary
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.lengths import as_length
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_count,
    as_dtype,
    as_index,
    as_int,
    as_size,
    as_value,
    broadcast_values,
    cast,
    check_device,
    dtype_of,
    is_traced_integer,
    normalise_axis,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.shape import positions
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Value, concrete

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def _range_end(x: Any) -> Any:
    if isinstance(x, Dim):
        return sizes.plain(x)
    if type(x) is int:
        return x
    known = concrete(as_value(x))
    if known is None:
        raise TraceError(
            "the length of the range depends on a traced value; write start + step * "
            "ts.arange(count), or pass the value as a static argument (static_argnums)"
        )
    if known.ndim or known.dtype.kind == "c" or not np.isfinite(known):
        raise ArgumentError(f"the ends and the step must be finite real numbers, not {x!r}")
    return known.item()


def _traced_range(start: Any, stop: Any, step: Any) -> Value:
    """Return a range of integers whose ends are traced."""
    stride = as_int(step, "the step of a range with a traced end")
    if stride == 0:
        raise ArgumentError("the step is zero")
    first, last = (
        as_index(x if is_traced_integer(x) else as_size(x, "an end")) for x in (start, stop)
    )
    span = as_length(e.subtract(last, first) if stride > 0 else e.subtract(first, last))
    if span is None:
        raise TraceError(
            "the length of the range is traced, and has no bound to reserve memory by; give it "
            "one with min(n, bound), or pass the end as a static argument (static_argnums)"
        )
    steps = strict.iota((span + abs(stride) - 1) // abs(stride))
    return e.add(e.multiply(steps, stride), first)


def _range_length(first: Any, last: Any, stride: Any, *, whole: bool) -> Any:
    if stride == 0:
        raise ArgumentError("the step is zero")
    has_symbolic_end = isinstance(first, Dim) or isinstance(last, Dim)
    if isinstance(stride, Dim) or (has_symbolic_end and not whole):
        raise TraceError(
            "a range with a symbolic end needs whole numbers and a constant step; "
            "write start + step * ts.arange(count)"
        )
    if not whole:
        return max(math.ceil((last - first) / stride), 0)
    span = last - first if stride > 0 else first - last
    return sizes.maximum((span + abs(stride) - 1) // abs(stride), 0)


def _first_and_stride(
    first: Any, last: Any, stride: Any, *, whole: bool, dtype: np.dtype[Any]
) -> list[Any]:
    """Return them as NumPy takes them for a range of `dtype`. Integers wrap into 64 bits."""
    is_past_floats = any(isinstance(x, int) and abs(x) > 2**53 for x in (first, last, stride))
    if dtype.kind in "iu" and not whole:
        first, stride = int(first), int(first + stride) - int(first)
    elif dtype.kind not in "iu" and is_past_floats:
        first, stride = float(first), float(stride)
    return [(x + 2**63) % 2**64 - 2**63 if type(x) is int else x for x in (first, stride)]


@array_function("arange")
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Value:
    """Return `start, start + step, ...` up to but without `stop`. The ends may be sizes.

    >>> ts.arange(1, 7, 2)
    array([1, 3, 5])
    """
    check_device(device)
    given = (0, start, step) if stop is None else (start, stop, 1 if step is None else step)
    if any(map(is_traced_integer, given[:2])):
        return as_value(_traced_range(*given), dtype)
    ends = [_range_end(x) for x in given]
    if any(isinstance(x, Dim) for x in ends) and any(isinstance(x, float) for x in ends):
        ends = [int(x) if isinstance(x, float) and x.is_integer() else x for x in ends]
        dtype = np.float64 if dtype is None else dtype
    whole = not any(isinstance(x, float) for x in ends)
    count = _range_length(*ends, whole=whole)
    result = as_dtype((np.int64 if whole else np.float64) if dtype is None else dtype)
    first, stride = _first_and_stride(*ends, whole=whole, dtype=result)
    if isinstance(first, float) and count > 1:
        # A range of floats steps by the distance between its first two elements, as NumPy's does.
        stride = (first + stride) - first
    steps = strict.iota(count) if stride == 1 and whole else e.multiply(strict.iota(count), stride)
    if whole and first == 0:
        return cast(steps, result)
    return cast(e.add(steps, first if isinstance(first, Dim) else np.asarray(first)), result)


def _ending_in(last: Value, values: Value) -> Value:
    """Make the last of several rows exactly `last`. A lone row is the start, and stays."""
    shape = shape_of(values)
    return e.where(e.equal(positions(shape, 0), sizes.maximum(shape[0] - 1, 1)), last, values)


@array_function("linspace")
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Value:
    """Return `num` evenly spaced values. The ends may be traced, and may be arrays.

    >>> ts.linspace(0, 1, 3)
    array([0. , 0.5, 1. ])
    """
    check_device(device)
    count = as_count(num, "num")
    first, last = broadcast_values(*promote_inexact(start, stop))
    shape = (count, *shape_of(first))
    step = e.divide(e.subtract(last, first), sizes.maximum(count - bool(endpoint), 1))
    values = e.add(e.multiply(cast(positions(shape, 0), dtype_of(first)), step), first)
    if endpoint:
        values = _ending_in(last, values)
    values = strict.moveaxis(values, 0, normalise_axis(axis, len(shape)))
    if dtype is not None:
        values = as_value(e.floor(values) if as_dtype(dtype).kind in "iu" else values, dtype)
    return (values, step) if retstep else values


@array_function("logspace")
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
) -> Value:
    """Return `base` to the power of evenly spaced values.

    >>> ts.logspace(0, 2, 3)
    array([  1.,  10., 100.])
    """
    return as_value(e.pow(base, linspace(start, stop, num, endpoint)), dtype)


@array_function("geomspace")
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: Any = 50, endpoint: bool = True, dtype: Any = None
) -> Value:
    """Return a geometric progression from `start` to `stop`.

    >>> ts.geomspace(1, 8, 4)
    array([1., 2., 4., 8.])
    """
    first, last = promote_inexact(start, stop)
    # In base 10 the usual progressions are exact, which an integer dtype depends on.
    decades = linspace(0, elementary.log10(e.divide(last, first)), num, endpoint)
    values = e.multiply(first, e.pow(10, decades))
    return as_value(_ending_in(last, values) if endpoint else values, dtype)
