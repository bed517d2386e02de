"""Reads and writes at positions known only at run time. Indices are int64.

A read out of range is clamped and a write dropped, so no index can reach outside an array.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.costs import in_place
from tensmith.frontend.primitives.definition import ANY, NUMBER, ORDERED, check_kind
from tensmith.frontend.primitives.links import FACTOR, link
from tensmith.frontend.primitives.reduction import UFUNCS, delayed, mean_of_ties, recurrence
from tensmith.frontend.primitives.shape import (
    Flags,
    Operands,
    batch_size,
    broadcast,
    checked_type,
    full,
    full_like,
    iota,
    linear_jvp,
    moveaxis,
    operand_type,
    or_zeros,
    plain_shape,
    positions,
    require_unless_empty,
    reshape,
    same_dtype,
    with_batch,
    zeros,
)
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Linear, Primitive, Value, find_primitive, size_value, type_of

# The reduction by which each mode of `scatter` but "set" combines an element with its updates.
SCATTER_OPS = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


def _index_shape(indices: Sequence[Type]) -> Shape:
    shape = indices[0].shape if indices else ()
    for index in indices:
        if index.dtype != np.int64:
            raise DTypeError(f"an index must be int64, not {index.dtype}")
        shape = sizes.agree_shapes(
            shape, index.shape, lambda: f"indices of shapes {shape} and {index.shape} do not match"
        )
    return shape


def _size_like(index: Value, size: Size) -> Value:
    return broadcast(size_value(size), type_of(index).shape, ())


def clamp(index: Value, last: Size) -> Value:
    """Return the nearest of `0, ..., last` to each index."""
    return e.max_(e.min_(index, _size_like(index, last)), full_like(index, 0))


def _in_range(indices: Operands, shape: Shape) -> Value:
    tests = [
        e.and_(e.le(full_like(index, 0), index), e.lt(index, _size_like(index, size)))
        for index, size in zip(indices, shape, strict=False)
    ]
    return functools.reduce(e.and_, tests)


# Windows.


def _check_window(x: Type, shape: Shape, starts: Sequence[Type]) -> None:
    if _index_shape(starts) != () or not len(starts) == len(shape) == x.ndim:
        raise ShapeError(f"an array of shape {x.shape} needs one scalar start and size per axis")
    for count, size in zip(shape, x.shape, strict=True):
        require_unless_empty(
            shape, count, size, lambda: f"a window of shape {shape} does not fit in {x.shape}"
        )


def _window(x: Any, starts: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    index = []
    for start, count, size in zip(starts, shape, x.shape, strict=True):
        first = max(min(int(start), size - count), 0)
        index.append(slice(first, first + count))
    return (*index, ...)


def _window_indices(whole: Shape, window: Shape, starts: Operands, batched: Flags) -> list[Value]:
    """Return the gather indices of a batch of windows, without the trailing axes that are whole."""
    partial = [axis for axis in range(len(whole)) if window[axis] != whole[axis]]
    count = max(partial, default=0) + 1
    shape = (batch_size(starts, batched), *window[:count])
    return [
        e.add(
            broadcast(clamp(starts[axis], whole[axis] - window[axis]), shape, (0,) * batched[axis]),
            positions(shape, axis + 1),
        )
        for axis in range(count)
    ]


def _dynamic_slice_type(x: Type, *starts: Type, shape: Shape) -> Type:
    result = checked_type(shape, x.dtype)
    _check_window(x, shape, starts)
    return result


def _dynamic_slice_numpy(x: Any, *starts: Any, shape: tuple[int, ...]) -> Any:
    return np.empty(shape, x.dtype) if 0 in shape else x[_window(x, starts, shape)]


def _dynamic_slice_batch(operands: Operands, batched: Flags, *, shape: Shape) -> Value:
    x, *starts = operands
    size = batch_size(operands, batched)
    if not any(batched[1:]):
        return dynamic_slice(x, np.int64(0), *starts, shape=(size, *shape))
    indices = _window_indices(type_of(x).shape[batched[0] :], shape, starts, batched[1:])
    return _gather_batch([x, *indices], [batched[0], *[True] * len(indices)])


dynamic_slice_p: Primitive = Primitive(
    "dynamic_slice",
    _dynamic_slice_type,
    _dynamic_slice_numpy,
    linear_jvp(lambda: dynamic_slice_p, 1),
    lambda cotangent, x, *starts, shape: [
        dynamic_update_slice(zeros(x.type), cotangent, *starts),
        *[None] * len(starts),
    ],
    _dynamic_slice_batch,
    cost=1,
    keeps_zeros=True,
)


def dynamic_slice(x: Value, *starts: Value, shape: Sequence[Size]) -> Value:
    """Return the window of `shape` at scalar `starts`, which move so that it fits."""
    return dynamic_slice_p.bind(x, *starts, shape=plain_shape(shape))


def _dynamic_update_slice_type(x: Type, update: Type, *starts: Type) -> Type:
    same_dtype(x, update)
    _check_window(x, update.shape, starts)
    return x


def _dynamic_update_slice_numpy(x: Any, update: Any, *starts: Any) -> Any:
    result = np.array(x, order="C")
    if update.size:
        result[_window(x, starts, update.shape)] = update
    return result


def _dynamic_update_slice_transpose(
    cotangent: Value, x: Value, update: Value, *starts: Value
) -> list[Value | None]:
    window = operand_type(update)
    return [
        dynamic_update_slice(cotangent, zeros(window), *starts) if isinstance(x, Linear) else None,
        dynamic_slice(cotangent, *starts, shape=window.shape)
        if isinstance(update, Linear)
        else None,
        *[None] * len(starts),
    ]


def _dynamic_update_slice_batch(operands: Operands, batched: Flags) -> Value:
    x, update, *_ = with_batch(operands, batched)
    starts = operands[2:]
    if not any(batched[2:]):
        return dynamic_update_slice(x, update, np.int64(0), *starts)
    if 0 in type_of(update).shape:
        return x
    indices = _window_indices(type_of(x).shape[1:], type_of(update).shape[1:], starts, batched[2:])
    return _scatter_batch([x, update, *indices], [True] * (2 + len(indices)), mode="set")


dynamic_update_slice_p: Primitive = Primitive(
    "dynamic_update_slice",
    _dynamic_update_slice_type,
    _dynamic_update_slice_numpy,
    linear_jvp(lambda: dynamic_update_slice_p, 2),
    _dynamic_update_slice_transpose,
    _dynamic_update_slice_batch,
    cost=in_place,
    keeps_zeros=True,
)


def dynamic_update_slice(x: Value, update: Value, *starts: Value) -> Value:
    """Return `x` with `update` written at scalar `starts`, which move so that it fits."""
    return dynamic_update_slice_p.bind(x, update, *starts)


# Gather.


def _indexed_shape(x: Type, indices: Sequence[Type]) -> Shape:
    if not 0 < len(indices) <= x.ndim:
        raise IndexingError(f"{len(indices)} indices do not suit an array of shape {x.shape}")
    return _index_shape(indices) + x.shape[len(indices) :]


def _gather_type(x: Type, *indices: Type) -> Type:
    shape = _indexed_shape(x, indices)
    for size in x.shape[: len(indices)]:
        require_unless_empty(
            shape, 1, size, lambda: f"cannot index an empty axis of {x.shape}", IndexingError
        )
    return Type(shape, x.dtype)


def _gather_numpy(x: Any, *indices: Any) -> Any:
    if x.size == 0:
        return np.empty(indices[0].shape + x.shape[len(indices) :], x.dtype)
    return x[tuple(np.clip(i, 0, size - 1) for i, size in zip(indices, x.shape, strict=False))]


def _gather_transpose(cotangent: Value, x: Linear, *indices: Value) -> list[Value | None]:
    read = [clamp(i, size - 1) for i, size in zip(indices, x.type.shape, strict=False)]
    return [scatter(zeros(x.type), cotangent, *read, mode="add"), *[None] * len(indices)]


def _gather_batch(operands: Operands, batched: Flags) -> Value:
    x, *indices = operands
    if not any(batched[1:]):
        rows = gather(moveaxis(x, 0, len(indices)), *indices)
        return moveaxis(rows, type_of(indices[0]).ndim, 0)
    indices = with_batch(indices, batched[1:])
    if batched[0]:
        indices.insert(0, positions(type_of(indices[0]).shape, 0))
    return gather(x, *indices)


gather_p: Primitive = Primitive(
    "gather",
    _gather_type,
    _gather_numpy,
    linear_jvp(lambda: gather_p, 1),
    _gather_transpose,
    _gather_batch,
    cost=6,
    keeps_zeros=True,
)


def gather(x: Value, *indices: Value) -> Value:
    """Index the leading axes of `x` with arrays of one shape, each clamped to its axis."""
    return gather_p.bind(x, *indices)


def paired_indices(index: Value) -> list[Value]:
    """Return `index`, led by each element's own position on every axis but the last."""
    shape = type_of(index).shape
    return [*(positions(shape, axis) for axis in range(len(shape) - 1)), index]


# Scatter.


def _scatter_type(x: Type, updates: Type, *indices: Type, mode: str) -> Type:
    kinds = {"set": ANY, "add": NUMBER, "mul": NUMBER, "min": ORDERED, "max": ORDERED}
    check_kind(mode, same_dtype(x, updates), kinds[mode])
    shape = _indexed_shape(x, indices)
    sizes.agree_shapes(
        shape, updates.shape, lambda: f"updates of shape {updates.shape} do not fill {shape}"
    )
    return x


def _scatter_numpy(x: Any, updates: Any, *indices: Any, mode: str) -> Any:
    result = np.array(x, order="C")
    if x.size == 0 or updates.size == 0:
        return result
    leading = x.shape[: len(indices)]
    kept = np.logical_and.reduce(
        [(0 <= i) & (i < size) for i, size in zip(indices, leading, strict=True)]
    ).ravel()
    slots = np.ravel_multi_index(tuple(np.ravel(i)[kept] for i in indices), leading)
    rows = result.reshape(-1, *x.shape[len(indices) :])
    updates = np.reshape(updates, (-1, *rows.shape[1:]))[kept]
    if mode == "set":
        # NumPy does not promise which of several writes to one element stays.
        slots, last = np.unique(slots[::-1], return_index=True)
        rows[slots] = updates[::-1][last]
    else:
        UFUNCS[SCATTER_OPS[mode]].at(rows, slots, updates)
    return result


def _other_factors(x: Value, updates: Value, indices: Operands) -> Value:
    """For each update, multiply its element of `x` by all the other updates of that element.

    Sorting brings the updates of an element together, so that running products from both ends
    give this with no division, and it stays right at zeros and near them.
    """
    shape, count = type_of(x).shape, type_of(indices[0]).size
    slots = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=False):
        slots = e.add(e.mul(slots, _size_like(slots, size)), index)
    slots = reshape(e.select(_in_range(indices, shape), slots, full_like(slots, -1)), (count,))
    order = find_primitive("argsort").bind(slots, descending=False)
    row_shape = (count, *shape[len(indices) :])
    slots, rows = gather(slots, order), gather(reshape(updates, row_shape), order)
    sides = []
    for reverse in (False, True):
        same = broadcast(e.eq(slots, delayed(slots, 0, reverse, -2)), row_shape, (0,))
        starts = e.convert(e.not_(same), type_of(x).dtype)
        sides.append(recurrence(e.masked(same, delayed(rows, 0, reverse, 0)), starts, 0, reverse))
    others = scatter(full_like(rows, 0), e.mul(*sides), order, mode="add")
    return e.mul(gather(x, *indices), reshape(others, type_of(updates).shape))


def _scatter_jvp(primals: Operands, tangents: Operands, *, mode: str) -> tuple[Value, Value]:
    x, updates, *indices = primals
    tx, tu = tangents[:2]
    y, type = scatter(*primals, mode=mode), type_of(x)
    if 0 in type.shape or (mode == "add" and tu is None):
        return y, tx
    if mode in ("set", "add"):
        return y, scatter(or_zeros(tx, x), or_zeros(tu, updates), *indices, mode=mode)
    if mode == "mul":
        if tx is not None:
            tx = link(tx, scatter(full_like(x, 1), updates, *indices, mode="mul"), FACTOR)
        if tu is None:
            return y, tx
        terms = link(tu, _other_factors(x, updates, indices), FACTOR)
        return y, scatter(or_zeros(tx, x), terms, *indices, mode="add")
    hits = [e.eq(x, y), e.eq(updates, gather(y, *indices))]
    count = scatter(*[e.convert(hit, type.dtype) for hit in hits], *indices, mode="add")
    terms = [
        full_like(primal, 0) if t is None else e.masked(hit, t)
        for hit, t, primal in zip(hits, (tx, tu), (x, updates), strict=True)
    ]
    return y, mean_of_ties(scatter(*terms, *indices, mode="add"), count)


def _surviving(indices: Operands, shape: Shape, mode: str) -> Value:
    """Tell which updates show in the result: those in range and, in "set", not overwritten."""
    index = type_of(indices[0])
    if mode == "add" or index.size == 1:
        return _in_range(indices, shape)
    order = reshape(iota(index.size), index.shape)
    last = scatter(full(shape[: len(indices)], -1, np.int64), order, *indices, mode="set")
    return e.eq(gather(last, *indices), order)


def _scatter_transpose(
    cotangent: Value, x: Value, updates: Value, *indices: Value, mode: str
) -> list[Value | None]:
    shape, type = type_of(cotangent).shape, operand_type(updates)
    results: list[Value | None] = [None] * (2 + len(indices))
    if isinstance(x, Linear):
        kept = mode == "add"
        results[0] = cotangent if kept else scatter(cotangent, zeros(type), *indices, mode="set")
    if isinstance(updates, Linear) and 0 not in shape:
        shown = _surviving(indices, shape, mode)
        shown = broadcast(shown, type.shape, range(type_of(shown).ndim))
        results[1] = e.masked(shown, gather(cotangent, *indices))
    return results


def _scatter_batch(operands: Operands, batched: Flags, *, mode: str) -> Value:
    x, updates, *indices = with_batch(operands, batched)
    if any(batched[2:]):
        return scatter(x, updates, positions(type_of(indices[0]).shape, 0), *indices, mode=mode)
    rank = type_of(operands[2]).ndim
    x, updates = moveaxis(x, 0, len(indices)), moveaxis(updates, 0, rank)
    return moveaxis(scatter(x, updates, *operands[2:], mode=mode), len(indices), 0)


scatter_p = Primitive(
    "scatter",
    _scatter_type,
    _scatter_numpy,
    _scatter_jvp,
    _scatter_transpose,
    _scatter_batch,
    is_linear=lambda _, *, mode: mode in ("set", "add"),
    cost=in_place,
    keeps_zeros=True,
    reach=lambda *masks, mode: scatter(*masks, mode="set" if mode == "set" else "max"),
)


def scatter(x: Value, updates: Value, *indices: Value, mode: str) -> Value:
    """Apply `updates` in order where `gather` reads, by "set", "add", "mul", "min" or "max"."""
    return scatter_p.bind(x, updates, *indices, mode=mode)
