"""Functions that shift, extend or thin out an axis: by slices if they can, or else by gathers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.indexing import take
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import moveaxis, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_shape,
    as_size,
    as_tuple,
    as_value,
    cast,
    check_option,
    dtype_of,
    normalise_axis,
    promote,
    repeat_axis,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import known_values
from tensmith.frontend.ops.subscripts import as_indices, read, write
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.tracing import Tracer, Value

__all__ = ["delete", "insert", "pad", "repeat", "roll", "sliding_window_view"]

_STATISTICS: dict[str, Callable[..., Value]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
}
# Each mode of `pad`, and the one option that it takes.
_PAD_OPTIONS = {
    "constant": "constant_values",
    **dict.fromkeys(["edge", "reflect", "symmetric", "wrap"]),
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pick(value: Value, axis: int, index: Value) -> Value:
    """Do what `take` does, for int64 indices that are known to be in range."""
    count = index.ndim
    return moveaxis(
        gather(strict.moveaxis(value, axis, 0), index), range(count), range(axis, axis + count)
    )


def _roll_axis(value: Value, shift: Any, axis: int) -> Value:
    size = shape_of(value)[axis]
    if size == 0:
        return value
    if isinstance(shift, Tracer):
        offset = e.remainder(cast(as_indices(shift), np.int64), size)
        index = e.subtract(strict.iota(size), offset)
        return _pick(value, axis, e.where(e.less(index, 0), e.add(index, size), index))
    moved = as_size(shift, "a shift") % size
    if moved == 0:
        return value
    return strict.rotated(value, axis, size - moved)


@array_function("roll")
def roll(x: ArrayLike, /, shift: Any, axis: Axes = None) -> Value:
    """Shift the elements round, along some axes or in the flattened array. `shift` may be traced.

    >>> ts.roll([1, 2, 3], 1)
    array([3, 1, 2])
    """
    original = as_value(x)
    value = with_axis(original, None)[0] if axis is None else original
    shifts, axes = as_tuple(shift), as_tuple(0 if axis is None else axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"there are {len(shifts)} shifts and {len(axes)} axes")
    for i in range(len(axes) if len(shifts) == 1 else len(shifts)):
        place = normalise_axis(axes[i % len(axes)], value.ndim)
        value = _roll_axis(value, shifts[i % len(shifts)], place)
    return strict.reshape(value, shape_of(original))


@array_function("repeat")
def repeat(x: ArrayLike, repeats: Any, /, axis: int | None = None) -> Value:
    """Repeat each element. `repeats` is a size, or known counts, one for each element.

    >>> ts.repeat([1, 2], [2, 3])
    array([1, 1, 2, 2, 2])
    """
    value, axis = with_axis(x, axis)
    size = shape_of(value)[axis]
    if isinstance(repeats, Dim):
        return repeat_axis(value, axis, sizes.plain(repeats), inner=True)
    counts = known_values(as_indices(repeats), "pass constant counts, or use static_argnums")
    if counts.ndim > 1 or np.any(counts < 0):
        raise ArgumentError(f"repeats must be a count or a vector of counts, not {counts}")
    if counts.size == 1:
        return repeat_axis(value, axis, counts.item(), inner=True)
    sizes.agree(size, counts.size, lambda: f"there are {counts.size} counts for {size} elements")
    value = strict.reshape(value, with_size(shape_of(value), axis, counts.size))
    return _pick(value, axis, np.repeat(np.arange(counts.size), counts.astype(np.int64)))


def _pairs(given: Any, ndim: int, what: str) -> list[tuple[Any, ...]]:
    """Return a (before, after) pair for each axis, from any form that `np.pad` takes."""
    items = as_tuple(given)
    nested = any(isinstance(item, (tuple, list)) or getattr(item, "ndim", 0) for item in items)
    rows = [as_tuple(item) for item in items] if nested else [items]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{what} must be a number, a pair, or a pair for each of the {ndim} axes")
    return [(row[0], row[-1]) for row in (rows * ndim if len(rows) == 1 else rows)]


def _fill(value: Value, axis: int, width: Size, source: Value) -> Value:
    return stretch(source, with_size(shape_of(value), axis, width))


def _periodic(value: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    size, skip = shape_of(value)[axis], int(mode == "reflect")
    if all(sizes.known(width + skip, size) for width in (before, after)):
        ends = [(size - before, before, 1), (0, after, 1)]
        if mode != "wrap":
            ends = [(before - 1 + skip, before, -1), (size - 1 - skip, after, -1)]
        head, tail = (strict.slice_axis(value, axis, *end) for end in ends)
        return strict.concatenate([head, value, tail], axis)
    period = size if mode == "wrap" else sizes.maximum(2 * (size - skip), 1)
    index = e.remainder(e.subtract(strict.iota(before + size + after), before), period)
    if mode != "wrap":
        index = e.where(e.less(index, size), index, e.subtract(period - 1 + skip, index))
    return _pick(value, axis, index)


def _statistic(value: Value, axis: int, length: Any, mode: str, *, at_end: bool) -> Value:
    size, dtype = shape_of(value)[axis], dtype_of(value)
    count = size if length is None else as_size(length, "stat_length")
    if length is not None and sizes.known(count, -1 if mode == "mean" else 0):
        raise ArgumentError(f"stat_length must be positive, and is {count}")
    count = sizes.minimum(count, size)
    part = strict.slice_axis(value, axis, size - count if at_end else 0, count)
    result = _STATISTICS[mode](part, axis, keepdims=True)
    return cast(e.round(result) if mode == "mean" and dtype.kind in "iu" else result, dtype)


def _ramp(edge: Value, axis: int, width: Size, end: Any, *, at_end: bool) -> Value:
    """Return `width` values that run from `end`, on the outside, to one step short of `edge`."""
    steps = strict.positions(with_size(shape_of(edge), axis, width), axis)
    inner, outer, _ = promote(edge, end, np.float64(0))
    rise = e.multiply(e.subtract(inner, outer), e.subtract(width - 1, steps) if at_end else steps)
    result = e.add(outer, e.divide(rise, sizes.maximum(width, 1)))
    return cast(e.floor(result) if dtype_of(edge).kind in "iu" else result, dtype_of(edge))


def _option_of(mode: str, given: dict[str, Any]) -> Any:
    """Return the setting of the one option that `mode` takes, and refuse any other."""
    for name, setting in given.items():
        if setting is not None and name != _PAD_OPTIONS[mode]:
            modes = " or ".join(repr(key) for key, own in _PAD_OPTIONS.items() if own == name)
            raise ArgumentError(f"mode={mode!r} takes no {name}; leave it out, or use {modes}")
    default = None if mode in _STATISTICS else 0
    return next((setting for setting in given.values() if setting is not None), default)


def _pad_axis(value: Value, axis: int, before: Size, after: Size, mode: str, options: Any) -> Value:
    """Extend one axis. `options` has the mode's setting for each end."""
    size = shape_of(value)[axis]
    if mode != "constant" and size == 0:
        raise ShapeError(f"axis {axis} is empty, so mode={mode!r} has nothing to extend it with")
    if mode == "constant":
        first, last = (as_value(constant, dtype_of(value)) for constant in options)
    elif mode in _STATISTICS:
        first = _statistic(value, axis, options[0], mode, at_end=False)
        last = _statistic(value, axis, options[1], mode, at_end=True)
    elif mode in ("edge", "linear_ramp"):
        first, last = (strict.slice_axis(value, axis, i, 1) for i in (0, size - 1))
        if mode == "linear_ramp":
            first = _ramp(first, axis, before, options[0], at_end=False)
            last = _ramp(last, axis, after, options[1], at_end=True)
    else:
        return _periodic(value, axis, before, after, mode)
    return concat([_fill(value, axis, before, first), value, _fill(value, axis, after, last)], axis)


@array_function("pad")
def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    stat_length: Any = None,
    end_values: Any = None,
) -> Value:
    """Extend each axis at both ends.

    `mode` is "edge", "reflect", "symmetric", "wrap", "constant" (`constant_values`, or else 0),
    "linear_ramp" (out to `end_values`, or else 0), or the "maximum", "minimum" or "mean" of the
    nearest `stat_length` elements, or else of the whole axis.

    >>> ts.pad([1, 2, 3], (1, 2), mode="wrap")
    array([3, 1, 2, 3, 1, 2])
    """
    check_option("mode", mode, tuple(_PAD_OPTIONS))
    given = dict(constant_values=constant_values, stat_length=stat_length, end_values=end_values)
    option = _option_of(mode, given)
    value = as_value(array)
    if isinstance(pad_width, dict):
        chosen = {normalise_axis(axis, value.ndim): width for axis, width in pad_width.items()}
        pad_width = [as_tuple(chosen.get(axis, 0)) for axis in range(value.ndim)]
    widths = [as_shape(pair) for pair in _pairs(pad_width, value.ndim, "pad_width")]
    dtype = dtype_of(value)
    if mode == "constant" and len(fill := as_tuple(option)) == 1 and not as_value(fill[0]).ndim:
        shape = tuple(a + n + b for n, (a, b) in zip(shape_of(value), widths, strict=True))
        blank = stretch(as_value(fill[0], dtype), shape)
        return strict.update_slice(blank, value, [a for a, _ in widths], [1] * value.ndim)
    options = _pairs(option, value.ndim, _PAD_OPTIONS[mode] or "")
    for axis, (before, after) in enumerate(widths):
        if before != 0 or after != 0:
            value = _pad_axis(value, axis, before, after, mode, options[axis])
    return value


def _constant_subscript(obj: Any) -> Any:
    if isinstance(obj, (slice, int, list)):
        return obj
    return known_values(obj, "pass constant indices, or use static_argnums")


@array_function("delete")
def delete(x: ArrayLike, obj: Any, axis: int | None = None) -> Value:
    """Leave out the slices that a constant index, slice, list or mask selects.

    >>> ts.delete([1, 2, 3], 1)
    array([1, 3])
    """
    value, axis = with_axis(x, axis)
    size, index = shape_of(value)[axis], _constant_subscript(obj)
    if type(index) is int:
        start = index + size if index < 0 else index
        read(value, (*[slice(None)] * axis, index))  # Raises if the index is out of range.
        ends = [(0, start), (start + 1, size - start - 1)]
        return strict.concatenate([strict.slice_axis(value, axis, *end) for end in ends], axis)
    kept = np.ones(operator.index(size), np.bool_)
    return take(value, np.flatnonzero(known_values(write(kept, index, False, "set"), "")), axis)


@array_function("insert")
def insert(x: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Value:
    """Put `values` before a constant index, or before each of several.

    >>> ts.insert([1, 2, 3], 1, 9)
    array([1, 9, 2, 3])
    """
    value, axis = with_axis(x, axis)
    shape, new = shape_of(value), as_value(values, dtype_of(value))
    where = known_values(as_indices(obj), "pass constant indices, or use static_argnums")
    new = strict.reshape(new, (1,) * (value.ndim - new.ndim) + shape_of(new))
    if where.size == 1:
        new = new if where.ndim else strict.moveaxis(new, 0, axis)
        cut = where.item() + (shape[axis] if where.item() < 0 else 0)
        for small, large in (0, cut), (cut, shape[axis]):
            sizes.require(small, large, lambda: f"index {obj} is outside an axis of {shape[axis]}")
        head, tail = (
            strict.slice_axis(value, axis, *end) for end in [(0, cut), (cut, shape[axis] - cut)]
        )
        return concat([head, _fill(value, axis, shape_of(new)[axis], new), tail], axis)
    size = operator.index(shape[axis])
    if where.ndim > 1 or np.any(np.abs(where) > size):
        raise ShapeError(f"expected a vector of indices into an axis of {size}, and got {obj}")
    order = np.insert(np.arange(size), where, size + np.arange(where.size))
    return take(concat([value, _fill(value, axis, where.size, new)], axis), order, axis)


def _sum_of_positions(shape: Shape, axes: list[int]) -> Value:
    """Return, for an array of `shape`, the sum of each element's own indices along `axes`."""
    part = tuple(shape[axis] for axis in axes)
    total = functools.reduce(e.add, [strict.positions(part, i) for i in range(len(axes))])
    return strict.broadcast(total, shape, axes)


@array_function("sliding_window_view", view=True)
def sliding_window_view(x: ArrayLike, window_shape: Any, axis: Axes = None) -> Value:
    """Return every window of a shape, with the window's own axes last.

    >>> ts.sliding_window_view([1, 2, 3], 2)
    array([[1, 2],
           [2, 3]])
    """
    value, lengths = as_value(x), as_shape(window_shape)
    axes = [
        normalise_axis(i, value.ndim) for i in as_tuple(range(value.ndim) if axis is None else axis)
    ]
    if len(axes) != len(lengths):
        raise ShapeError(f"the window {lengths} needs one size for each of the axes {axes}")
    counts = list(shape_of(value))
    for place, length in zip(axes, lengths, strict=True):
        size = counts[place]
        sizes.require(length, size, lambda: f"a window of {length} does not fit an axis of {size}")
        counts[place] = size - length + 1
    if not axes:
        return value
    # One gather for all axes has one scatter as its adjoint, which needs no array between.
    slid = sorted(set(axes))
    others = [place for place in range(value.ndim) if place not in slid]
    shape = (*(counts[place] for place in slid), *lengths)
    runs_along = [*slid, *axes]
    indices = [
        _sum_of_positions(shape, [i for i, own in enumerate(runs_along) if own == place])
        for place in slid
    ]
    windows = gather(strict.transpose(value, (*slid, *others)), *indices)
    places = [*slid, *range(value.ndim, value.ndim + len(axes)), *others]
    return strict.transpose(windows, np.argsort(places).tolist())
