"""The StableHLO form of constants, and of the primitives that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.indexing import SCATTER_OPS
from tensmith.frontend.primitives.shape import zero_padded
from tensmith.frontend.sizes import Shape
from tensmith.lowering.stablehlo.spelling import COMBINERS
from tensmith.lowering.stablehlo.write.forms import decomposition, formula, standard
from tensmith.lowering.stablehlo.write.text import Tensor, Writer, integers, is_static

standard("constant")(lambda w, result, *, value: w.constant(value))
standard("iota")(lambda w, result, *, size: w.iota([size], 0))
standard("broadcast")(lambda w, result, x, *, shape, axes: x.broadcast(shape, axes))
standard("reshape")(lambda w, result, x, *, shape: x.reshape(*shape))
standard("transpose")(lambda w, result, x, *, permutation: x.transpose(permutation))
# StableHLO measures an axis as an i32, which would not hold every size.
decomposition("size")(lambda w, result, *, size: w.size(size))
formula("padded")(zero_padded)


@standard("concatenate")
def _concatenate(w: Writer, result: Type, *parts: Tensor, axis: int) -> Tensor:
    return w.op("concatenate", parts, result, dimension=f"{axis} : i64")


# Windows at fixed positions.


def _upwards(starts: Shape, shape: Shape, steps: Sequence[int]) -> tuple[Shape, Shape, list[int]]:
    """Return the start and the limit of a window on each axis, and the axes that it runs down."""
    spans = [
        (start, start + (n - 1) * step)[:: 1 if step > 0 else -1]
        for start, n, step in zip(starts, shape, steps, strict=True)
    ]
    flipped = [axis for axis, step in enumerate(steps) if step < 0]
    return tuple(low for low, _ in spans), tuple(high + 1 for _, high in spans), flipped


@decomposition("slice")
def _any_slice(
    w: Writer, result: Type, x: Tensor, *, starts: Shape, shape: Shape, steps: Any
) -> Tensor:
    flipped, strides = [axis for axis, step in enumerate(steps) if step < 0], [*map(abs, steps)]
    starts = tuple(x.shape[i] - 1 - at if i in flipped else at for i, at in enumerate(starts))
    x, (first, limits, _) = x.reverse(flipped), _upwards(starts, shape, strides)
    if flipped and shape == x.shape and set(first) == {0} and set(strides) == {1}:
        return x
    if not is_static(first, limits):
        return w.op("real_dynamic_slice", [x, *map(w.shape, (first, limits, strides))], result)
    bounds = {"start_indices": first, "limit_indices": limits, "strides": strides}
    return w.op("slice", [x], result, **{key: integers(v) for key, v in bounds.items()})


@standard("slice")
def _slice(w: Writer, result: Type, x: Tensor, **window: Any) -> Tensor | None:
    """A symbolic limit and a stride would give the length only as a more complicated size."""
    fixed = is_static(window["starts"], window["shape"])
    return _any_slice(w, result, x, **window) if fixed or set(window["steps"]) == {1} else None


def _put(x: Tensor, update: Tensor, starts: Sequence[Tensor]) -> Tensor:
    # An empty window need not fit.
    if 0 in update.shape:
        return x
    return x.writer.op("dynamic_update_slice", [x, update, *starts], x.type)


@standard("update_slice")
def _update_slice(
    w: Writer, result: Type, x: Tensor, update: Tensor, *, starts: Shape, steps: Any
) -> Tensor | None:
    """With symbolic sizes the standard operation would move a window that must be refused."""
    if 0 in update.shape or is_static(x.shape, update.shape, starts) and set(steps) <= {1}:
        return _put(x, update, [w.size(start) for start in starts])
    return None


@decomposition("update_slice")
def _any_update_slice(
    w: Writer, result: Type, x: Tensor, update: Tensor, *, starts: Shape, steps: Any
) -> Tensor:
    first, limits, flipped = _upwards(starts, update.shape, steps)
    update, gaps = update.reverse(flipped), [abs(step) - 1 for step in steps]
    if not any(gaps):
        return _put(x, update, [w.size(start) for start in first])
    after = [size - limit for size, limit in zip(x.shape, limits, strict=True)]

    def padded(values: Tensor) -> Tensor:
        operands, type = [values, w.full(Type((), values.dtype), 0)], Type(x.shape, values.dtype)
        if not is_static(first, after):
            return w.op("dynamic_pad", [*operands, *map(w.shape, (first, after, gaps))], type)
        widths = {"edge_padding_low": first, "edge_padding_high": after, "interior_padding": gaps}
        return w.op("pad", operands, type, **{key: integers(v) for key, v in widths.items()})

    return padded(w.full(Type(update.shape, np.bool_), True)).choose(padded(update), x)


# Windows at run-time positions.


def take_window(x: Tensor, starts: Sequence[Tensor], shape: Shape) -> Tensor:
    """Return the window of `shape` at `starts`, which must fit if the shape is symbolic."""
    w, result = x.writer, Type(shape, x.dtype)
    if is_static(shape):
        return w.op("dynamic_slice", [x, *starts], result, slice_sizes=integers(shape))
    first = w.vector(starts)
    limits, strides = first + w.shape(shape), w.shape([1] * len(shape))
    return w.op("real_dynamic_slice", [x, first, limits, strides], result)


@standard("dynamic_slice")
def _dynamic_slice(w: Writer, result: Type, x: Tensor, *starts: Tensor, shape: Shape) -> Any:
    return take_window(x, starts, shape) if is_static(shape) else None


@decomposition("dynamic_slice")
def _any_dynamic_slice(w: Writer, result: Type, x: Tensor, *starts: Tensor, shape: Shape) -> Tensor:
    rows = zip(starts, x.shape, shape, strict=True)
    return take_window(x, [start.clamp(size - count) for start, size, count in rows], shape)


@standard("dynamic_update_slice")
def _dynamic_update_slice(w: Writer, result: Type, x: Tensor, update: Tensor, *starts: Any) -> Any:
    return _put(x, update, starts)


# Gather and scatter. Like ours, StableHLO's clamp a read and drop a write that is out of range.
# IREE does neither, and takes few forms, so a decomposition has rows of a matrix and safe indices.


def _dimension_numbers(kind: str, fields: str, x: Tensor, index: Tensor) -> str:
    """Say that `index` picks along the first axis of `x`, and the rest is a window after it."""
    rank = len(index.shape)
    window = list(range(rank, rank + len(x.shape) - 1))
    pairs = zip(fields.split(), (window, [0], [0]), strict=True)
    listed = "".join(f"{field} = {axes}, " for field, axes in pairs if axes)
    return f"#stablehlo.{kind}<{listed}index_vector_dim = {rank}>"


def _take_rows(x: Tensor, index: Tensor) -> Tensor:
    w, window, result = x.writer, (1, *x.shape[1:]), Type(index.shape + x.shape[1:], x.dtype)
    fields = "offset_dims collapsed_slice_dims start_index_map"
    numbers = {"dimension_numbers": _dimension_numbers("gather", fields, x, index)}
    if is_static(window):
        return w.op("gather", [x, index], result, **numbers, slice_sizes=integers(window))
    return w.op("dynamic_gather", [x, index, w.shape(window)], result, **numbers)


def combiner(w: Writer, op: str, dtype: np.dtype[Any]) -> str:
    """Return the region that combines two scalars. "set" keeps the second."""
    return w.region(
        [Type((), dtype)] * 2, lambda a, b: [b if op == "set" else a.apply(COMBINERS[op], b)]
    )


def _put_rows(x: Tensor, index: Tensor, updates: Tensor, op: str) -> Tensor:
    fields = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims"
    return x.writer.op(
        "scatter",
        [x, index, updates],
        x.type,
        [combiner(x.writer, op, x.dtype)],
        scatter_dimension_numbers=_dimension_numbers("scatter", fields, x, index),
    )


def _is_plain(x: Tensor, indices: Sequence[Tensor]) -> bool:
    """Tell whether one index array picks among rows, which is read back as it was.

    Several would be joined and taken apart again, and a single position is read as a window.
    """
    counts = x.shape[0], indices[0].type.size
    return len(indices) == 1 and is_static(x.shape, counts) and 1 not in counts


@standard("gather")
def _gather(w: Writer, result: Type, x: Tensor, *indices: Tensor) -> Tensor | None:
    return _take_rows(x, *indices) if _is_plain(x, indices) else None


@standard("scatter")
def _scatter(
    w: Writer, result: Type, x: Tensor, updates: Tensor, *indices: Tensor, mode: str
) -> Tensor | None:
    if 0 in updates.shape:
        return x
    plain = mode != "set" and _is_plain(x, indices)
    return _put_rows(x, indices[0], updates, SCATTER_OPS[mode]) if plain else None


def _as_rows(x: Tensor, count: int) -> Tensor:
    return x.reshape(sizes.product(x.shape[:count]), sizes.product(x.shape[count:]))


def _row_numbers(indices: Sequence[Tensor], shape: Shape) -> Tensor:
    """Return the row that each index reads once the indexed axes are merged."""
    flat = indices[0].clamp(shape[0] - 1)
    for index, size in zip(indices[1:], shape[1:], strict=False):
        flat = flat * size + index.clamp(size - 1)
    return flat.reshape(flat.type.size)


@decomposition("gather")
def _any_gather(w: Writer, result: Type, x: Tensor, *indices: Tensor) -> Tensor:
    rows = _take_rows(_as_rows(x, len(indices)), _row_numbers(indices, x.shape))
    return rows.reshape(*result.shape)


@decomposition("scatter")
def _any_scatter(
    w: Writer, result: Type, x: Tensor, updates: Tensor, *indices: Tensor, mode: str
) -> Tensor:
    """An update that must not show goes to a spare row."""
    rows, updates = _as_rows(x, len(indices)), _as_rows(updates, len(indices[0].shape))
    (count, width), places = rows.shape, _row_numbers(indices, x.shape)
    for index, size in zip(indices, x.shape, strict=False):
        places = ((index >= 0) & (index < size)).reshape(*places.shape).choose(places, count)
    if mode == "set" and places.shape != (1,):
        # StableHLO does not say which of several writes to an element stays. For us it is the last.
        order = w.iota(places.shape, 0)
        last = _put_rows(w.full(Type([count + 1], np.int64), -1), places, order, "max")
        places = _take_rows(last, places).equals(order).choose(places, count)
    spare = w.full(Type((1, width), x.dtype), 0)
    longer = _concatenate(w, Type((count + 1, width), x.dtype), rows, spare, axis=0)
    longer = _put_rows(longer, places, updates, SCATTER_OPS.get(mode, mode))
    kept = _any_slice(w, rows.type, longer, starts=(0, 0), shape=rows.shape, steps=(1, 1))
    return kept.reshape(*x.shape)
