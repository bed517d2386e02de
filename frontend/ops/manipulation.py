"""Functions that reshape and rearrange an array. None computes, so all fuse into their users."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_int,
    as_shape,
    as_size,
    as_tuple,
    as_value,
    broadcast_values,
    check_option,
    check_rank,
    common_shape,
    is_unit,
    normalise_axes,
    normalise_axis,
    repeat_axis,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.ops.slices import resolve_slice
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "rot90", "shape", "size", "squeeze", "swapaxes",
    "tile", "transpose",
]  # fmt: skip


@array_function("reshape", view=True)
def reshape(x: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    """Give the same elements another shape, in which one size may be -1.

    >>> ts.reshape([1, 2, 3, 4], (2, -1))
    array([[1, 2],
           [3, 4]])
    """
    check_option("order", order, "CF")
    value, wanted = as_value(x), tuple(as_size(size) for size in as_tuple(shape))
    if order == "F":
        return transpose(reshape(transpose(value), wanted[::-1]))
    if -1 in wanted:
        total = sizes.product(shape_of(value))
        rest = sizes.product(as_shape([size for size in wanted if size != -1]))
        uneven = isinstance(total, int) and isinstance(rest, int) and (not rest or total % rest)
        if wanted.count(-1) > 1 or rest == 0 or uneven:
            raise ShapeError(f"cannot reshape an array of {shape_of(value)} to {wanted}")
        wanted = with_size(wanted, wanted.index(-1), total // rest)
    return strict.reshape(value, as_shape(wanted))


@array_function("ravel", view=True)
def ravel(a: ArrayLike, order: str = "C") -> Value:
    """Return the elements as a vector.

    >>> ts.ravel([[1, 2], [3, 4]])
    array([1, 2, 3, 4])
    """
    return reshape(a, -1, order)


def with_axis(x: ArrayLike, axis: int | None) -> tuple[Value, int]:
    """Return an array and one of its axes. With no axis, that is the flattened array."""
    value = as_value(x)
    if axis is None:
        return strict.reshape(value, (sizes.product(shape_of(value)),)), 0
    return value, normalise_axis(axis, value.ndim)


@array_function("transpose", view=True)
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Value:
    """Put the axes in the order `axes`, or else reverse them.

    >>> ts.transpose([[1, 2]])
    array([[1],
           [2]])
    """
    value = as_value(a)
    order = normalise_axes(axes, value.ndim)
    return strict.transpose(value, order[::-1] if axes is None else order)


permute_dims = renamed("permute_dims", transpose)


@array_function("swapaxes", view=True)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Value:
    """Exchange two axes.

    >>> ts.swapaxes(np.ones((2, 3, 4)), 0, 2).shape
    (4, 3, 2)
    """
    value = as_value(a)
    i, j = (normalise_axis(axis, value.ndim) for axis in (axis1, axis2))
    return strict.transpose(value, [{i: j, j: i}.get(axis, axis) for axis in range(value.ndim)])


@array_function("matrix_transpose", view=True)
def matrix_transpose(x: ArrayLike, /) -> Value:
    """Exchange the last two axes.

    >>> ts.matrix_transpose(np.ones((2, 3, 4))).shape
    (2, 4, 3)
    """
    check_rank(as_value(x), 2)
    return swapaxes(x, -1, -2)


@array_function("moveaxis", view=True)
def moveaxis(x: ArrayLike, source: Axes, destination: Axes) -> Value:
    """Move axes to new places, and keep the order of the others.

    >>> ts.moveaxis(np.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    value = as_value(x)
    old, new = normalise_axes(source, value.ndim), normalise_axes(destination, value.ndim)
    if len(old) != len(new):
        raise ShapeError(f"source {source} and destination {destination} differ in length")
    order = [axis for axis in range(value.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return strict.transpose(value, order)


@array_function("expand_dims", view=True)
def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Value:
    """Insert axes of size 1, at the places that they have in the result.

    >>> ts.expand_dims([1, 2], 0)
    array([[1, 2]])
    """
    value = as_value(x)
    ndim = value.ndim + len(as_tuple(axis))
    new, old = normalise_axes(as_tuple(axis), ndim), iter(shape_of(value))
    return strict.reshape(value, [1 if i in new else next(old) for i in range(ndim)])


def place_along(value: Value, axes: tuple[int, ...], ndim: int) -> Value:
    """Give an array that has just `axes` the other axes too, with size 1."""
    ordered = transpose(value, strict.inverse_permutation(axes))
    return expand_dims(ordered, strict.other_axes(ndim, axes))


@array_function("squeeze", view=True)
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Value:
    """Remove axes of size 1: those given, or else all but those with a named size.

    >>> ts.squeeze([[1, 2]], 0)
    array([1, 2])
    """
    value = as_value(x)
    shape = shape_of(value)
    axes = [i for i in normalise_axes(axis, len(shape)) if axis is not None or is_unit(shape[i])]
    for i in axes:
        sizes.agree(shape[i], 1, lambda: f"axis {i} of the shape {shape} does not have size 1")
    return strict.reshape(value, [size for i, size in enumerate(shape) if i not in axes])


def _at_least(xs: Iterable[ArrayLike], ndim: int) -> Any:
    results = []
    for value in map(as_value, xs):
        shape = (1,) * (min(ndim, 2) - value.ndim) + shape_of(value)
        results.append(strict.reshape(value, shape + (1,) * (ndim - len(shape))))
    return results[0] if len(results) == 1 else tuple(results)


@array_function("atleast_1d", view=True)
def atleast_1d(*arrays: ArrayLike) -> Any:
    """Make scalars into vectors.

    >>> ts.atleast_1d(2.0)
    array([2.])
    """
    return _at_least(arrays, 1)


@array_function("atleast_2d", view=True)
def atleast_2d(*arrays: ArrayLike) -> Any:
    """Make scalars and vectors into matrices of one row.

    >>> ts.atleast_2d([1, 2])
    array([[1, 2]])
    """
    return _at_least(arrays, 2)


@array_function("atleast_3d", view=True)
def atleast_3d(*arrays: ArrayLike) -> Any:
    """Do what `atleast_2d` does, and give matrices a last axis of size 1.

    >>> ts.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    return _at_least(arrays, 3)


@array_function("broadcast_to", view=True)
def broadcast_to(x: ArrayLike, /, shape: Any) -> Value:
    """Repeat `x` to fill `shape`.

    >>> ts.broadcast_to([1, 2], (2, 2))
    array([[1, 2],
           [1, 2]])
    """
    return stretch(as_value(x), as_shape(shape))


@array_function("broadcast_arrays", view=True)
def broadcast_arrays(*arrays: ArrayLike) -> tuple[Value, ...]:
    """Broadcast arrays to their common shape.

    >>> ts.broadcast_arrays([1, 2], 3)
    (array([1, 2]), array([3, 3]))
    """
    return tuple(broadcast_values(*map(as_value, arrays)))


@operation("broadcast_shapes")
def broadcast_shapes(*shapes: Any) -> Shape:
    """Return the shape that arrays of these shapes broadcast to.

    >>> ts.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    return tuple(map(sizes.strict, common_shape(*map(as_shape, shapes))))


@array_function("flip", view=True)
def flip(x: ArrayLike, /, axis: Axes = None) -> Value:
    """Reverse the order along some axes, or all.

    >>> ts.flip([1, 2, 3])
    array([3, 2, 1])
    """
    value = as_value(x)
    shape, axes = shape_of(value), normalise_axes(axis, value.ndim)
    starts = [size - 1 if i in axes else 0 for i, size in enumerate(shape)]
    return strict.slice(value, starts, shape, [-1 if i in axes else 1 for i in range(len(shape))])


@array_function("flipud", view=True)
def flipud(x: ArrayLike) -> Value:
    """Reverse the order of the rows.

    >>> ts.flipud([[1], [2]])
    array([[2],
           [1]])
    """
    return flip(x, 0)


@array_function("fliplr", view=True)
def fliplr(x: ArrayLike) -> Value:
    """Reverse the order of the columns.

    >>> ts.fliplr([[1, 2]])
    array([[2, 1]])
    """
    return flip(x, 1)


@array_function("rot90", view=True)
def rot90(x: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    """Turn by `k` right angles, from the first of `axes` towards the second.

    >>> ts.rot90([[1, 2], [3, 4]])
    array([[2, 4],
           [1, 3]])
    """
    value, turns = as_value(x), as_int(k, "k") % 4
    plane = normalise_axes(axes, value.ndim)
    if len(plane) != 2:
        raise ShapeError(f"expected two axes, and got {axes}")
    value = flip(value, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(value, *plane) if turns % 2 else value


def part(value: Value, axis: int, start: Any, stop: Any, step: int = 1) -> Value:
    """Return `value[..., start:stop:step]`, where the slice is at `axis`."""
    window = resolve_slice(slice(start, stop, step), shape_of(value)[axis])
    return strict.slice_axis(value, axis, *window)


@array_function("tile")
def tile(x: ArrayLike, repetitions: Any, /) -> Value:
    """Repeat the whole array along each axis.

    >>> ts.tile([1, 2], 2)
    array([1, 2, 1, 2])
    """
    value, counts = as_value(x), as_shape(repetitions)
    shape = (1,) * (len(counts) - value.ndim) + shape_of(value)
    counts = (1,) * (len(shape) - len(counts)) + counts
    value = strict.reshape(value, shape)
    for axis, count in enumerate(counts):
        value = repeat_axis(value, axis, count, inner=False)
    return value


@operation("shape")
def shape(x: ArrayLike) -> Shape:
    """Return the shape of any array-like.

    >>> ts.shape([[1, 2]])
    (1, 2)
    """
    return tuple(map(sizes.strict, shape_of(as_value(x))))


@operation("ndim")
def ndim(x: ArrayLike) -> int:
    """Return the number of axes of any array-like.

    >>> ts.ndim([[1, 2]])
    2
    """
    return len(shape(x))


@operation("size")
def size(x: ArrayLike, axis: Axes = None) -> Size:
    """Return the number of elements, in all or along some axes.

    >>> ts.size([[1, 2]])
    2
    """
    own = shape_of(as_value(x))
    return sizes.strict(sizes.product(own[i] for i in normalise_axes(axis, len(own))))
