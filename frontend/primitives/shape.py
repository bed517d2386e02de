"""Primitives that move elements without computing, at positions that the sizes alone decide.

Each type rule states every condition that memory safety rests on through `sizes.require` or
`sizes.agree`, and no condition on positions applies to an empty result. A strict function with
nothing to do records no node.
"""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import (
    Linear,
    Primitive,
    Tracer,
    Value,
    find_primitive,
    make_tracer,
    type_of,
)

Operands = Sequence[Value]
Flags = Sequence[bool]


def unchanged(x: Value) -> Value:
    """Return `x` under a new name, so that marking or assigning to one leaves the other alone."""
    return make_tracer(x.read(), x.scope) if isinstance(x, Tracer) else np.asarray(x)


def plain_shape(shape: Sequence[Size]) -> Shape:
    """Return sizes in the form that parameters hold."""
    return tuple(map(sizes.plain, shape))


def checked_type(shape: Shape, dtype: Any) -> Type:
    """In a type rule, make a type from a parameter, and insist that no size is negative."""
    for size in shape:
        if type(size) is not int or size < 0:
            sizes.require(0, size, lambda: f"the shape {shape} has a negative size")
    return Type(shape, dtype)


def require_unless_empty(
    shape: Shape,
    small: Size,
    large: Size,
    message: Callable[[], str],
    error: type[ShapeError] = ShapeError,
) -> None:
    """In a type rule, insist that `small <= large` or that `shape` has no elements."""
    if not sizes.known(small, large):
        occupied = sizes.product(sizes.minimum(size, 1) for size in shape)
        sizes.require(0, (large - small) * occupied, message, error)


def same_dtype(*types: Type) -> np.dtype[Any]:
    """In a type rule, return the dtype that all of `types` must share."""
    dtype = types[0].dtype
    for other in types:
        if other.dtype != dtype:
            raise DTypeError(f"the dtypes {dtype} and {other.dtype} differ; convert with astype")
    return dtype


def linear_jvp(primitive: Callable[[], Primitive], count: int | None = None) -> Callable[..., Any]:
    """Make the jvp rule of a primitive that is linear in its first `count` operands together.

    `primitive` is a function that returns it, since the rule is needed to define it.
    """

    def jvp(primals: Operands, tangents: Operands, **params: Any) -> tuple[Value, Value]:
        bind, n = primitive().bind, len(primals) if count is None else count
        filled = [or_zeros(t, x) for t, x in zip(tangents[:n], primals[:n], strict=True)]
        return bind(*primals, **params), bind(*filled, *primals[n:], **params)

    return jvp


def or_zeros(tangent: Value | None, primal: Value) -> Value:
    """Return `tangent`, with a symbolic zero made real."""
    return zeros(type_of(primal)) if tangent is None else tangent


def operand_type(x: Value | Linear) -> Type:
    """Return the type of an operand of a transpose rule."""
    return x.type if isinstance(x, Linear) else type_of(x)


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """Return where `axes` are once a batch axis comes first."""
    return tuple(axis + 1 for axis in axes)


def other_axes(ndim: int, axes: Sequence[int]) -> list[int]:
    """Return, in order, the axes of an array of rank `ndim` that are not among `axes`."""
    return [axis for axis in range(ndim) if axis not in axes]


def full(shape: Sequence[Size], value: Any, dtype: Any) -> Value:
    """Return an array with the number `value` everywhere, as a broadcast scalar."""
    with np.errstate(over="ignore"):
        scalar = np.asarray(value, dtype)
    return broadcast(scalar, shape, ())


def full_like(x: Value, value: Any) -> Value:
    """Return an array of the type of `x` with the number `value` everywhere."""
    type = type_of(x)
    return full(type.shape, value, type.dtype)


def zeros(type: Type) -> Value:
    """Return an array of zeros."""
    return full(type.shape, 0, type.dtype)


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    """Broadcast by NumPy's rule. A symbolic size never stretches."""
    own, shape = type_of(x).shape, plain_shape(shape)
    offset = len(shape) - len(own)
    if offset < 0:
        raise ShapeError(f"the shape {own} has too many axes to broadcast to {shape}")
    kept = [i for i, size in enumerate(own) if size != 1 or shape[offset + i] == 1]
    for i in kept:
        sizes.agree(own[i], shape[offset + i], lambda: f"cannot broadcast {own} to {shape}")
    return broadcast(reshape(x, [own[i] for i in kept]), shape, [offset + i for i in kept])


def moveaxis(x: Value, source: int, destination: int) -> Value:
    """Move one axis, and keep the order of the others."""
    ndim = type_of(x).ndim
    order = [axis for axis in range(ndim) if axis != source % ndim]
    order.insert(destination % ndim, source % ndim)
    return transpose(x, order)


def batch_size(operands: Operands, batched: Flags) -> Size:
    """Return the size of the batch axis."""
    return next(type_of(x).shape[0] for x, has in zip(operands, batched, strict=True) if has)


def with_batch(operands: Operands, batched: Flags) -> list[Value]:
    """Give the batch axis to the operands that lack it."""
    size = batch_size(operands, batched)
    return [
        x if has else broadcast(x, (size, *type_of(x).shape), range(1, type_of(x).ndim + 1))
        for x, has in zip(operands, batched, strict=True)
    ]


iota_p = Primitive(
    "iota",
    lambda *, size: checked_type((size,), np.int64),
    lambda *, size: np.arange(size, dtype=np.int64),
    cost=0,
)


def iota(size: Size) -> Value:
    """Return `0, 1, ..., size - 1` as int64."""
    return iota_p.bind(size=sizes.plain(size))


def _broadcast_type(x: Type, *, shape: Shape, axes: tuple[int, ...]) -> Type:
    assert len(axes) == x.ndim and all(a < b for a, b in itertools.pairwise(axes)), (x, axes)
    for size, axis in zip(x.shape, axes, strict=True):
        sizes.agree(size, shape[axis], lambda: f"cannot broadcast {x.shape} to {shape}")
    return checked_type(shape, x.dtype)


def _broadcast_numpy(x: Any, *, shape: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    padded = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(np.reshape(x, padded), shape)


def _broadcast_transpose(
    cotangent: Value, x: Linear, *, shape: Shape, axes: tuple[int, ...]
) -> list[Value]:
    # A sum and a broadcast are each other's adjoints, so one must find the other by its name.
    repeated = tuple(other_axes(len(shape), axes))
    if not repeated:
        return [cotangent]
    return [find_primitive("reduce").bind(cotangent, op="sum", axes=repeated)]


broadcast_p: Primitive = Primitive(
    "broadcast",
    _broadcast_type,
    _broadcast_numpy,
    linear_jvp(lambda: broadcast_p),
    _broadcast_transpose,
    lambda xs, batched, *, shape, axes: broadcast(
        xs[0], (batch_size(xs, batched), *shape), (0, *shifted(axes))
    ),
    cost=0,
    keeps_zeros=True,
)


def broadcast(x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    """Repeat `x` along new axes. Its axis `i` becomes axis `axes[i]` of the result."""
    shape = plain_shape(shape)
    if shape == type_of(x).shape:
        return unchanged(x)
    return broadcast_p.bind(x, shape=shape, axes=tuple(axes))


def positions(shape: Shape, axis: int) -> Value:
    """Return each element's own index along `axis`, for an array of `shape`."""
    return broadcast(iota(shape[axis]), shape, (axis % len(shape),))


def _reshape_type(x: Type, *, shape: Shape) -> Type:
    result = checked_type(shape, x.dtype)
    sizes.agree(x.size, result.size, lambda: f"cannot reshape an array of {x.shape} to {shape}")
    return result


reshape_p: Primitive = Primitive(
    "reshape",
    _reshape_type,
    lambda x, *, shape: np.reshape(x, shape),
    linear_jvp(lambda: reshape_p),
    lambda cotangent, x, *, shape: [reshape(cotangent, x.type.shape)],
    lambda xs, batched, *, shape: reshape(xs[0], (batch_size(xs, batched), *shape)),
    cost=0,
    keeps_zeros=True,
)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """Return the same elements, in row-major order, in another shape."""
    shape = plain_shape(shape)
    return unchanged(x) if shape == type_of(x).shape else reshape_p.bind(x, shape=shape)


def _transpose_type(x: Type, *, permutation: tuple[int, ...]) -> Type:
    if sorted(permutation) != list(range(x.ndim)):
        raise ShapeError(f"{permutation} is not a permutation of the {x.ndim} axes")
    return Type([x.shape[axis] for axis in permutation], x.dtype)


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes `permutation`."""
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


transpose_p: Primitive = Primitive(
    "transpose",
    _transpose_type,
    lambda x, *, permutation: np.transpose(x, permutation),
    linear_jvp(lambda: transpose_p),
    lambda cotangent, x, *, permutation: [transpose(cotangent, inverse_permutation(permutation))],
    lambda xs, batched, *, permutation: transpose(xs[0], (0, *shifted(permutation))),
    cost=0,
    keeps_zeros=True,
)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    """Reorder the axes. Axis `i` of the result is axis `permutation[i]` of `x`."""
    permutation = tuple(map(int, permutation))
    if permutation == tuple(range(type_of(x).ndim)):
        return unchanged(x)
    return transpose_p.bind(x, permutation=permutation)


def _check_window(x: Type, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> None:
    assert all(steps), steps
    for axis, (size, start, count, step) in enumerate(
        zip(x.shape, starts, shape, steps, strict=True)
    ):
        end = start + (count - 1) * step
        low, high = (start, end) if step > 0 else (end, start)

        def message() -> str:
            span = f"index {start} is" if count == 1 else f"indices {start} to {end} are"
            return f"{span} out of range for axis {axis}, of size {size}"

        require_unless_empty(shape, 0, low, message, IndexingError)
        require_unless_empty(shape, high + 1, size, message, IndexingError)


def _window(starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> tuple[Any, ...]:
    """Return the NumPy index of a window that is not empty."""
    index = []
    for start, count, step in zip(starts, shape, steps, strict=True):
        stop = start + count * step
        index.append(builtins.slice(start, stop if stop >= 0 else None, step))
    return (*index, ...)


def _slice_type(x: Type, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> Type:
    result = checked_type(shape, x.dtype)
    _check_window(x, starts, shape, steps)
    return result


def _slice_numpy(x: Any, *, starts: Any, shape: Any, steps: Any) -> Any:
    return np.empty(shape, x.dtype) if 0 in shape else x[_window(starts, shape, steps)]


slice_p: Primitive = Primitive(
    "slice",
    _slice_type,
    _slice_numpy,
    linear_jvp(lambda: slice_p),
    lambda cotangent, x, *, starts, shape, steps: [
        update_slice(zeros(x.type), cotangent, starts, steps)
    ],
    lambda xs, batched, *, starts, shape, steps: slice(
        xs[0], (0, *starts), (batch_size(xs, batched), *shape), (1, *steps)
    ),
    cost=0,
    keeps_zeros=True,
)


def _is_whole(x: Value, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> bool:
    return shape == type_of(x).shape and set(starts) <= {0} and set(steps) <= {1}


def _plain_steps(steps: Sequence[int], shape: Shape) -> tuple[int, ...]:
    """A step that is never taken becomes 1, so that a huge one cannot overflow a stride."""
    return tuple(1 if n in (0, 1) else int(step) for step, n in zip(steps, shape, strict=True))


def slice(x: Value, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int]) -> Value:
    """Return the array whose element `i` is `x[starts + i * steps]`."""
    starts, shape = plain_shape(starts), plain_shape(shape)
    steps = _plain_steps(steps, shape)
    if _is_whole(x, starts, shape, steps):
        return unchanged(x)
    return slice_p.bind(x, starts=starts, shape=shape, steps=steps)


def slice_axis(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    """Slice one axis, and keep the others whole."""
    shape = list(type_of(x).shape)
    starts: list[Size] = [0] * len(shape)
    steps = [1] * len(shape)
    starts[axis], shape[axis], steps[axis] = start, count, step
    return slice(x, starts, shape, steps)


def _update_slice_type(x: Type, update: Type, *, starts: Shape, steps: tuple[int, ...]) -> Type:
    same_dtype(x, update)
    _check_window(x, starts, update.shape, steps)
    return x


def _update_slice_numpy(x: Any, update: Any, *, starts: Any, steps: Any) -> Any:
    result = np.array(x, order="C")
    if update.size:
        result[_window(starts, update.shape, steps)] = update
    return result


def _update_slice_transpose(
    cotangent: Value, x: Value, update: Value, *, starts: Shape, steps: tuple[int, ...]
) -> list[Value | None]:
    window = operand_type(update)
    return [
        update_slice(cotangent, zeros(window), starts, steps) if isinstance(x, Linear) else None,
        slice(cotangent, starts, window.shape, steps) if isinstance(update, Linear) else None,
    ]


def _update_slice_batch(xs: Operands, batched: Flags, *, starts: Shape, steps: Any) -> Value:
    x, update = with_batch(xs, batched)
    return update_slice(x, update, (0, *starts), (1, *steps))


update_slice_p: Primitive = Primitive(
    "update_slice",
    _update_slice_type,
    _update_slice_numpy,
    linear_jvp(lambda: update_slice_p),
    _update_slice_transpose,
    _update_slice_batch,
    cost=1,
    keeps_zeros=True,
)


def update_slice(x: Value, update: Value, starts: Sequence[Size], steps: Sequence[int]) -> Value:
    """Return `x` with `update[i]` in place of `x[starts + i * steps]`."""
    steps = _plain_steps(steps, type_of(update).shape)
    return update_slice_p.bind(x, update, starts=plain_shape(starts), steps=steps)


def zero_padded(x: Value, shape: Shape) -> Value:
    """Return `x` at the start of zeros of `shape`."""
    type = type_of(x)
    if type.shape == shape:
        return unchanged(x)
    return update_slice(full(shape, 0, type.dtype), x, (0,) * type.ndim, (1,) * type.ndim)


def _concatenate_type(*xs: Type, axis: int) -> Type:
    first = xs[0].shape
    rest = first[:axis] + first[axis + 1 :]
    for x in xs:

        def message() -> str:
            return f"the shapes {first} and {x.shape} differ on an axis other than {axis}"

        if x.ndim != len(first):
            raise ShapeError(message())
        rest = sizes.agree_shapes(rest, x.shape[:axis] + x.shape[axis + 1 :], message)
    total = sum(x.shape[axis] for x in xs)
    return Type((*rest[:axis], total, *rest[axis:]), same_dtype(*xs))


def _concatenate_transpose(cotangent: Value, *xs: Value, axis: int) -> list[Value | None]:
    parts: list[Value | None] = []
    start: Size = 0
    for x in xs:
        count = operand_type(x).shape[axis]
        parts.append(slice_axis(cotangent, axis, start, count) if isinstance(x, Linear) else None)
        start += count
    return parts


concatenate_p: Primitive = Primitive(
    "concatenate",
    _concatenate_type,
    lambda *xs, axis: np.concatenate(xs, axis),
    linear_jvp(lambda: concatenate_p),
    _concatenate_transpose,
    lambda xs, batched, *, axis: concatenate(with_batch(xs, batched), axis + 1),
    cost=1,
    keeps_zeros=True,
)


def concatenate(xs: Operands, axis: int) -> Value:
    """Join arrays along an axis."""
    return concatenate_p.bind(*xs, axis=axis)


def rotated(x: Value, axis: int, first: Size) -> Value:
    """Rotate an axis so that it starts with its element `first`."""
    shape = type_of(x).shape
    tail = slice_axis(x, axis, first, shape[axis] - first)
    return concatenate([tail, slice_axis(x, axis, 0, first)], axis % len(shape))
