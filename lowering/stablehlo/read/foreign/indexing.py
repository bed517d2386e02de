"""StableHLO's `gather` and `scatter`, as ours: the indexed axes first, and whole axes after them.

Axes carry labels while they move: an axis of the operand has its number, and axis `i` of the batch
of indices has `("batch", i)`.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.indexing import SCATTER_OPS
from tensmith.frontend.primitives.shape import broadcast, full, full_like, positions, reshape
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, size_value, type_of
from tensmith.lowering.stablehlo.read.foreign.origins import is_same, made_by, operands_of
from tensmith.lowering.stablehlo.read.foreign.regions import Region, scanned
from tensmith.lowering.stablehlo.read.moving import as_index
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation

Labels = Sequence[Hashable]
_MODES = {op: mode for mode, op in SCATTER_OPS.items()}
# An axis of one element, which is indexed where the operation indexes none.
_SPARE = "spare"


class IndexMap(NamedTuple):
    """The dimension numbers that `gather` and `scatter` share, under one set of names.

    The slices (the result of a gather, the updates of a scatter) have their windows on
    `window_axes`. Those lack the operand's axes that are `dropped` or `operand_batching`.
    Component `i` of an index, which lies along `vector_axis`, is the start on axis `starts[i]`.
    """

    window_axes: Sequence[int]
    dropped: Sequence[int]
    operand_batching: Sequence[int]
    index_batching: Sequence[int]
    starts: Sequence[int]
    vector_axis: int

    def slice_labels(self, operand_rank: int, batch_rank: int) -> list[Hashable]:
        """Label the axes of the slices."""
        windows = iter(shapes.other_axes(operand_rank, [*self.dropped, *self.operand_batching]))
        batch = iter(_batch_labels(batch_rank))
        rank = batch_rank + len(self.window_axes)
        return [next(windows if axis in self.window_axes else batch) for axis in range(rank)]


def _batch_labels(rank: int) -> list[Hashable]:
    return [("batch", axis) for axis in range(rank)]


def _relabelled(x: Value, have: Labels, want: Labels) -> Value:
    """Put axes in another order. Those that only one side lists have one element."""
    extent = dict(zip(have, type_of(x).shape, strict=True))
    shared = [label for label in have if label in want]
    x = reshape(x, [extent[label] for label in shared])
    x = shapes.transpose(x, [shared.index(label) for label in want if label in shared])
    return reshape(x, [extent.get(label, 1) for label in want])


def _starts(indices: Value, numbers: IndexMap) -> tuple[Shape, dict[int, Value]]:
    """Return the shape of the batch, and over it the start on each axis that has one."""
    shape, vector_axis = type_of(indices).shape, numbers.vector_axis
    batch = shape[:vector_axis] + shape[vector_axis + 1 :]
    starts = {}
    for i, axis in enumerate(numbers.starts):
        column = shapes.slice_axis(indices, vector_axis, i, 1) if shape != batch else indices
        starts[axis] = as_index(reshape(column, batch))
    for axis, paired in zip(numbers.operand_batching, numbers.index_batching, strict=True):
        starts[axis] = positions(batch, paired - (paired > vector_axis))
    return batch, starts


class _Places(NamedTuple):
    """Indices for our primitives, with the labels that they expect of the operand and the rows."""

    indices: list[Value]
    operand: Labels
    rows: Labels


def _places(batch: Shape, starts: Mapping[int, Value], window: Shape) -> _Places:
    """Index each element of the windows on the axes with a start, and leave the others whole."""
    indexed = sorted(starts)
    whole = shapes.other_axes(len(window), indexed)
    wide = [axis for axis in indexed if window[axis] != 1]
    shape = (*batch, *(window[axis] for axis in wide))
    indices = []
    for axis in indexed:
        index = broadcast(starts[axis], shape, range(len(batch)))
        if axis in wide:
            index = e.add(index, positions(shape, len(batch) + wide.index(axis)))
        indices.append(index)
    rows = [*_batch_labels(len(batch)), *wide, *whole]
    if not indexed:
        return _Places([full(shape, 0, np.int64)], [_SPARE, *whole], rows)
    return _Places(indices, [*indexed, *whole], rows)


def _scalar_starts(starts: Mapping[int, Value], rank: int) -> list[Value]:
    return [reshape(starts[axis], ()) if axis in starts else np.int64(0) for axis in range(rank)]


def gather(x: Value, indices: Value, numbers: IndexMap, window: Shape) -> Value:
    """Read a window at each index, which moves so that the window fits."""
    shape, dtype = type_of(x).shape, type_of(x).dtype
    axes = range(len(shape))
    batch, starts = _starts(indices, numbers)
    labels = numbers.slice_labels(len(shape), len(batch))
    if any(window[axis] not in (0, 1) for axis in (*numbers.dropped, *numbers.operand_batching)):
        raise ShapeError(f"the window {window} is wider than 1 on an axis that the result lacks")
    if 0 in batch or 0 in window:
        extent = dict(zip([*_batch_labels(len(batch)), *axes], batch + window, strict=True))
        return full([extent[label] for label in labels], 0, dtype)
    if sizes.product(batch) == 1:
        one = indexing.dynamic_slice(x, *_scalar_starts(starts, len(shape)), shape=window)
        return _relabelled(one, axes, labels)
    starts = {
        axis: start if window[axis] == 1 else indexing.clamp(start, shape[axis] - window[axis])
        for axis, start in starts.items()
        if window[axis] != shape[axis]
    }
    reachable = [shape[axis] if axis in starts else window[axis] for axis in axes]
    x = shapes.slice(x, [0] * len(shape), reachable, [1] * len(shape))
    places = _places(batch, starts, window)
    rows = indexing.gather(_relabelled(x, axes, places.operand), *places.indices)
    return _relabelled(rows, places.rows, labels)


def _fits(starts: Mapping[int, Value], window: Shape, shape: Shape, batch: Shape) -> Value:
    """Tell which windows lie wholly inside the operand."""

    def fits(start: Value, last: Size) -> Value:
        limit = broadcast(size_value(last), batch, ())
        return e.and_(e.le(full_like(start, 0), start), e.le(start, limit))

    tests = [fits(start, shape[axis] - window[axis]) for axis, start in starts.items()]
    return functools.reduce(e.and_, tests, full(batch, True, np.bool_))


def scatter(
    xs: Sequence[Value],
    indices: Value,
    updates: Sequence[Value],
    numbers: IndexMap,
    combine: Region,
    *,
    unique: bool,
    whole_windows: bool,
) -> list[Value]:
    """Combine a window of updates into each operand at each index.

    The specification drops each element that is out of range. XLA drops the whole of a window that
    sticks out, which `whole_windows` asks for.
    """
    xs, updates = combine.converted(xs), combine.converted(updates)
    shape = type_of(xs[0]).shape
    if 0 in shape or 0 in type_of(updates[0]).shape:
        return xs
    axes = range(len(shape))
    batch, starts = _starts(indices, numbers)
    labels = numbers.slice_labels(len(shape), len(batch))
    extent = dict(zip(labels, type_of(updates[0]).shape, strict=True))
    window = tuple(extent.get(axis, 1) for axis in axes)
    can_stick_out = any(window[axis] != 1 for axis in starts)
    if sizes.product(batch) == 1 and (whole_windows or not can_stick_out):
        fits = broadcast(reshape(_fits(starts, window, shape, batch), ()), window, ())
        corner = _scalar_starts(starts, len(shape))
        old = [indexing.dynamic_slice(x, *corner, shape=window) for x in xs]
        new = combine(*old, *(_relabelled(update, labels, axes) for update in updates))
        return [
            indexing.dynamic_update_slice(x, e.select(fits, after, before), *corner)
            for x, before, after in zip(xs, old, new, strict=True)
        ]
    if whole_windows and can_stick_out:
        axis, fits = min(starts), _fits(starts, window, shape, batch)
        starts[axis] = e.select(fits, starts[axis], broadcast(size_value(shape[axis]), batch, ()))
    for axis in axes:
        if axis not in starts and window[axis] != shape[axis]:
            starts[axis] = full(batch, 0, np.int64)
    places = _places(batch, starts, window)
    results = combine_at(
        [_relabelled(x, axes, places.operand) for x in xs],
        places.indices,
        [_relabelled(update, labels, places.rows) for update in updates],
        combine,
        unique=unique,
    )
    return [_relabelled(result, places.operand, axes) for result in results]


def combine_at(
    xs: Sequence[Value],
    indices: Sequence[Value],
    updates: Sequence[Value],
    combine: Region,
    *,
    unique: bool,
) -> list[Value]:
    """Do what our `scatter` does, with any way to combine elements and their updates."""

    def scattered(xs: Sequence[Value], news: Sequence[Value], modes: Sequence[str]) -> list[Value]:
        rows = zip(xs, news, modes, strict=True)
        return [indexing.scatter(x, new, *indices, mode=mode) for x, new, mode in rows]

    count, numeric = len(xs), type_of(xs[0]).dtype.kind != "b"
    if ops := combine.reductions():
        return scattered(xs, updates, [_MODES[op] for op in ops])
    if combine.matches(lambda *scalars: scalars[count:]):
        return scattered(xs, updates, ["set"] * count)
    if count == 1 and numeric and combine.matches(lambda old, new: [e.sub(old, new)]):
        return scattered(xs, [e.neg(updates[0])], ["add"])
    if unique:
        news = combine(*(indexing.gather(x, *indices) for x in xs), *updates)
        return scattered(xs, news, ["set"] * count)

    def one_index(*values: Value) -> list[Value]:
        state, rows, index = values[:count], values[count : 2 * count], values[2 * count :]
        return combine_at(state, index, rows, combine, unique=True)

    steps, row = type_of(indices[0]).size, type_of(xs[0]).shape[len(indices) :]
    rows = [reshape(update, (steps, *row)) for update in updates]
    return scanned(one_index, xs, [*rows, *(reshape(index, (steps,)) for index in indices)])


def _index_map(numbers: Mapping[str, Any], fields: str) -> IndexMap:
    lists = [numbers.get(field, ()) for field in fields.split()]
    return IndexMap._make([*lists, numbers.get("index_vector_dim", 0)])


@reads("stablehlo.gather", "stablehlo.dynamic_gather")
def _gather(operation: Operation) -> Value:
    x, indices, *dynamic = operation.operands
    numbers = _index_map(
        operation.attribute("dimension_numbers"),
        "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims "
        "start_index_map",
    )
    window = operation.sizes(*dynamic) if dynamic else operation.attribute("slice_sizes")
    return gather(x, indices, numbers, window)


@reads("stablehlo.scatter")
def _scatter(operation: Operation) -> list[Value]:
    count, operands = operation.result_count, operation.operands
    numbers = _index_map(
        operation.attribute("scatter_dimension_numbers"),
        "update_window_dims inserted_window_dims input_batching_dims "
        "scatter_indices_batching_dims scatter_dims_to_operand_dims",
    )
    return scatter(
        operands[:count],
        operands[count],
        operands[count + 1 :],
        numbers,
        Region.read(operation),
        unique=operation.attribute("unique_indices", False),
        # JAX and the other front ends of XLA mark their modules so.
        whole_windows="mhlo.num_partitions" in operation.reader.parsed.module.operation.attributes,
    )


@reads("stablehlo.real_dynamic_slice")
def _slice_of_symbolic_size(operation: Operation) -> Any:
    """Read the one form with starts that data decide: the limits are those plus known sizes."""
    x, starts, limits, strides = operation.operands
    parts = operands_of(limits) if made_by(limits, "add") else []
    if not parts or not is_same(parts[0], starts) or set(operation.sizes(strides)) != {1}:
        return NotImplemented
    corner = [
        as_index(reshape(shapes.slice_axis(starts, 0, i, 1), ())) for i in range(type_of(x).ndim)
    ]
    return indexing.dynamic_slice(x, *corner, shape=operation.sizes(parts[1]))
