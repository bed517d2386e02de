"""Reductions and running reductions. A result has the dtype of its operand.

No derivative here divides by an element, so products are right at zeros, to every order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.costs import one_pass
from tensmith.frontend.primitives.definition import INEXACT, NUMBER, ORDERED, check_kind
from tensmith.frontend.primitives.links import FACTOR, link
from tensmith.frontend.primitives.shape import (
    Operands,
    broadcast,
    concatenate,
    full,
    full_like,
    inverse_permutation,
    moveaxis,
    other_axes,
    require_unless_empty,
    reshape,
    shifted,
    slice_axis,
    transpose,
    unchanged,
    zeros,
)
from tensmith.frontend.tracing import (
    Linear,
    Primitive,
    Value,
    find_primitive,
    trace_closed,
    type_of,
)

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
# NumPy adds runs of up to this many elements one by one even when it sums pairwise.
_PAIRWISE_BLOCK = 128


def _check_op(op: str, x: Type) -> None:
    check_kind(op, x.dtype, NUMBER if op in ("sum", "prod") else ORDERED)


def _reduce_type(x: Type, *, op: str, axes: tuple[int, ...]) -> Type:
    if list(axes) != sorted(set(axes) & set(range(x.ndim))):
        raise ShapeError(f"{axes} are not distinct axes of an array of shape {x.shape}")
    _check_op(op, x)
    shape = tuple(x.shape[axis] for axis in other_axes(x.ndim, axes))
    # `any` and `all` of nothing have an answer, which the extremes of numbers lack.
    if op in ("max", "min") and x.dtype.kind != "b":
        for axis in axes:
            _require_elements(x, op, axis, shape)
    return Type(shape, x.dtype)


def _require_elements(x: Type, op: str, axis: int, result: sizes.Shape) -> None:
    require_unless_empty(
        result,
        1,
        x.shape[axis],
        lambda: f"axis {axis} of the shape {x.shape} is empty, so it has no {op}imum",
    )


def _reduce_numpy(x: Any, *, op: str, axes: tuple[int, ...]) -> Any:
    kept = other_axes(x.ndim, axes)
    shape = [x.shape[axis] for axis in kept]
    if x.size == 0:
        return np.full(shape, op in ("prod", "min"), x.dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    if op == "sum" and x.dtype.kind in INEXACT and count > _PAIRWISE_BLOCK:
        # NumPy sums pairwise only along a contiguous axis.
        x = np.ascontiguousarray(np.transpose(x, (*kept, *axes))).reshape(*shape, count)
        axes = (-1,)
    return UFUNCS[op].reduce(x, axes, x.dtype)


def delayed(x: Value, axis: int, reverse: bool, fill: Any) -> Value:
    """Move each element one step along a running reduction, with `fill` entering."""
    type = type_of(x)
    edge = full((*type.shape[:axis], 1, *type.shape[axis + 1 :]), fill, type.dtype)
    padded = concatenate([x, edge] if reverse else [edge, x], axis)
    return slice_axis(padded, axis, int(reverse), type.shape[axis])


def _product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    shape, first = type_of(x).shape, axes[0]
    later = other_axes(len(shape), axes)[first:]
    order, count = (*range(first), *axes, *later), sizes.product(shape[axis] for axis in axes)
    rows = reshape(transpose(x, order), (*shape[:first], count, *(shape[axis] for axis in later)))
    before, after = (
        delayed(cumulative(rows, "prod", first, reverse), first, reverse, 1)
        for reverse in (False, True)
    )
    others = reshape(e.mul(before, after), [shape[axis] for axis in order])
    return transpose(others, inverse_permutation(order))


def mean_of_ties(total: Value, count: Value) -> Value:
    """Divide a sum of tangents by the number of ties, which is 0 only at a NaN."""
    return e.scale(total, e.div(full_like(count, 1), count))


def _reduce_jvp(
    primals: Operands, tangents: Operands, *, op: str, axes: tuple[int, ...]
) -> tuple[Value, Value]:
    (x,), (t,) = primals, tangents
    y, type = reduce(x, op, axes), type_of(x)
    if op == "sum":
        return y, reduce(t, "sum", axes)
    if op == "prod":
        return y, reduce(link(t, _product_of_others(x, axes), FACTOR), "sum", axes)
    hit = e.eq(x, broadcast(y, type.shape, other_axes(type.ndim, axes)))
    count = reduce(e.convert(hit, type.dtype), "sum", axes)
    return y, mean_of_ties(reduce(e.masked(hit, t), "sum", axes), count)


def _reduce_transpose(cotangent: Value, x: Linear, *, op: str, axes: Any) -> list[Value]:
    return [broadcast(cotangent, x.type.shape, other_axes(x.type.ndim, axes))]


def _is_sum(linear: Sequence[bool], *, op: str, **_: Any) -> bool:
    return op == "sum"


reduce_p = Primitive(
    "reduce",
    _reduce_type,
    _reduce_numpy,
    _reduce_jvp,
    _reduce_transpose,
    lambda xs, batched, *, op, axes: reduce(xs[0], op, shifted(axes)),
    is_linear=_is_sum,
    cost=one_pass,
    keeps_zeros=True,
    reach=lambda mask, *, op, axes: reduce(mask, "max", axes),
)


def reduce(x: Value, op: str, axes: Sequence[int]) -> Value:
    """Combine the elements along `axes` by `op`: "sum", "prod", "max" or "min"."""
    axes = tuple(sorted(map(int, axes)))
    return reduce_p.bind(x, op=op, axes=axes) if axes else unchanged(x)


def _argreduce_type(x: Type, *, op: str, axis: int) -> Type:
    _check_op(op, x)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    _require_elements(x, op, axis, shape)
    return Type(shape, np.int64)


def _argreduce_numpy(x: Any, *, op: str, axis: int) -> Any:
    if x.size == 0:
        return np.zeros(x.shape[:axis] + x.shape[axis + 1 :], np.int64)
    return np.asarray(np.argmax(x, axis) if op == "max" else np.argmin(x, axis), np.int64)


argreduce_p = Primitive(
    "argreduce",
    _argreduce_type,
    _argreduce_numpy,
    lambda xs, ts, *, op, axis: (argreduce(xs[0], op, axis), None),
    batch=lambda xs, batched, *, op, axis: argreduce(xs[0], op, axis + 1),
    cost=one_pass,
)


def argreduce(x: Value, op: str, axis: int) -> Value:
    """Return the position of the first "max" or "min" along an axis. A NaN wins."""
    return argreduce_p.bind(x, op=op, axis=int(axis))


def _cumulative_type(x: Type, *, op: str, axis: int, reverse: bool) -> Type:
    assert 0 <= axis < x.ndim, (x, axis)
    _check_op(op, x)
    return x


def _cumulative_numpy(x: Any, *, op: str, axis: int, reverse: bool) -> Any:
    if reverse:
        return np.flip(UFUNCS[op].accumulate(np.flip(x, axis), axis, x.dtype), axis)
    return UFUNCS[op].accumulate(x, axis, x.dtype)


def recurrence(factors: Value, terms: Value, axis: int, reverse: bool) -> Value:
    """Solve `y[i] = y[i - 1] * factors[i] + terms[i]` along an axis, from 0."""
    type = type_of(terms)
    row = Type(type.shape[:axis] + type.shape[axis + 1 :], type.dtype)
    body = trace_closed(lambda y, factor, term: [e.add(e.scale(y, factor), term)] * 2, [row] * 3)
    _, rows = find_primitive("scan").bind(
        zeros(row),
        moveaxis(factors, axis, 0),
        moveaxis(terms, axis, 0),
        body=body,
        length=type.shape[axis],
        reverse=reverse,
        num_consts=0,
        num_carry=1,
        counted=False,
    )
    return moveaxis(rows, 0, axis)


def _cumulative_jvp(
    primals: Operands, tangents: Operands, *, op: str, axis: int, reverse: bool
) -> tuple[Value, Value]:
    (x,), (t,) = primals, tangents
    y, dtype = cumulative(x, op, axis, reverse), type_of(x).dtype
    if op == "sum":
        return y, cumulative(t, op, axis, reverse)
    previous = delayed(y, axis, reverse, 1)
    if op == "prod":
        return y, recurrence(x, link(t, previous, FACTOR), axis, reverse)
    hit, still = e.eq(x, y), e.convert(e.eq(y, previous), dtype)
    count = recurrence(still, e.convert(hit, dtype), axis, reverse)
    return y, mean_of_ties(recurrence(still, e.masked(hit, t), axis, reverse), count)


def _cumulative_transpose(
    cotangent: Value, x: Linear, *, op: str, axis: int, reverse: bool
) -> list[Value]:
    return [cumulative(cotangent, op, axis, not reverse)]


cumulative_p = Primitive(
    "cumulative",
    _cumulative_type,
    _cumulative_numpy,
    _cumulative_jvp,
    _cumulative_transpose,
    lambda xs, batched, *, op, axis, reverse: cumulative(xs[0], op, axis + 1, reverse),
    is_linear=_is_sum,
    cost=one_pass,
    keeps_zeros=True,
    reach=lambda mask, *, op, axis, reverse: cumulative(mask, "max", axis, reverse),
)


def cumulative(x: Value, op: str, axis: int, reverse: bool = False) -> Value:
    """Return the running "sum", "prod", "max" or "min" along an axis, each element included."""
    return cumulative_p.bind(x, op=op, axis=int(axis), reverse=bool(reverse))
