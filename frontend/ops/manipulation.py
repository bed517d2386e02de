"""Functions that rearrange, join and split arrays. None computes, so all fuse into their users."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.errors import ArgumentError, DTypeError, ShapeError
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
    promote,
    repeat_axis,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.ops.slices import resolve_slice
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value

__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "column_stack", "concat", "concatenate", "dstack",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "rot90", "shape", "size", "split", "squeeze",
    "stack", "swapaxes", "tile", "transpose", "unstack", "vsplit", "vstack",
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
def ravel(x: ArrayLike, order: str = "C") -> Value:
    """Return the elements as a vector.

    >>> ts.ravel([[1, 2], [3, 4]])
    array([1, 2, 3, 4])
    """
    return reshape(x, -1, order)


def with_axis(x: ArrayLike, axis: int | None) -> tuple[Value, int]:
    """Return an array and one of its axes. With no axis, that is the flattened array."""
    value = as_value(x)
    if axis is None:
        return strict.reshape(value, (sizes.product(shape_of(value)),)), 0
    return value, normalise_axis(axis, value.ndim)


@array_function("transpose", view=True)
def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Value:
    """Put the axes in the order `axes`, or else reverse them.

    >>> ts.transpose([[1, 2]])
    array([[1],
           [2]])
    """
    value = as_value(x)
    order = normalise_axes(axes, value.ndim)
    return strict.transpose(value, order[::-1] if axes is None else order)


permute_dims = renamed("permute_dims", transpose)


@array_function("swapaxes", view=True)
def swapaxes(x: ArrayLike, axis1: int, axis2: int) -> Value:
    """Exchange two axes.

    >>> ts.swapaxes(np.ones((2, 3, 4)), 0, 2).shape
    (4, 3, 2)
    """
    value = as_value(x)
    a, b = (normalise_axis(axis, value.ndim) for axis in (axis1, axis2))
    return strict.transpose(value, [{a: b, b: a}.get(axis, axis) for axis in range(value.ndim)])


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


def _arrays(arrays: Any) -> list[Value]:
    if not isinstance(arrays, Iterable) or getattr(arrays, "ndim", 1) == 0:
        raise DTypeError(f"expected a list or tuple of arrays, and got {type(arrays).__name__}")
    values = [as_value(x) for x in arrays]
    if not values:
        raise ShapeError("expected at least one array, and got none")
    return values


@array_function("concat")
def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: Any = None) -> Value:
    """Join arrays along an existing axis. With `axis=None` they are flattened first.

    >>> ts.concat([[1, 2], [3]])
    array([1, 2, 3])
    """
    values = [ravel(x) if axis is None else x for x in _arrays(arrays)]
    values = promote(*(as_value(x, dtype) for x in values))
    check_rank(values[0], 1)
    place = normalise_axis(0 if axis is None else axis, values[0].ndim)
    return values[0] if len(values) == 1 else strict.concatenate(values, place)


concatenate = renamed("concatenate", concat)


@array_function("stack")
def stack(arrays: Sequence[ArrayLike], /, axis: int = 0, *, dtype: Any = None) -> Value:
    """Join arrays of one shape along a new axis.

    >>> ts.stack([[1, 2], [3, 4]], axis=1)
    array([[1, 3],
           [2, 4]])
    """
    values = _arrays(arrays)
    first = shape_of(values[0])
    for shape in map(shape_of, values):
        sizes.agree_shapes(first, shape, lambda: f"the shapes {first} and {shape} differ")
    return concat([expand_dims(x, axis) for x in values], axis, dtype=dtype)


@array_function("hstack")
def hstack(arrays: Sequence[ArrayLike], *, dtype: Any = None) -> Value:
    """Join vectors end to end, or matrices side by side.

    >>> ts.hstack([[1, 2], 3])
    array([1, 2, 3])
    """
    values = [atleast_1d(x) for x in _arrays(arrays)]
    return concat(values, min(values[0].ndim - 1, 1), dtype=dtype)


@array_function("vstack")
def vstack(arrays: Sequence[ArrayLike], *, dtype: Any = None) -> Value:
    """Join rows and matrices from top to bottom.

    >>> ts.vstack([[1, 2], [3, 4]])
    array([[1, 2],
           [3, 4]])
    """
    return concat([atleast_2d(x) for x in _arrays(arrays)], dtype=dtype)


@array_function("dstack")
def dstack(arrays: Sequence[ArrayLike]) -> Value:
    """Join arrays along their third axis.

    >>> ts.dstack([[1, 2], [3, 4]]).shape
    (1, 2, 2)
    """
    return concat([atleast_3d(x) for x in _arrays(arrays)], 2)


@array_function("column_stack")
def column_stack(arrays: Sequence[ArrayLike]) -> Value:
    """Join columns and matrices side by side.

    >>> ts.column_stack([[1, 2], [3, 4]])
    array([[1, 3],
           [2, 4]])
    """
    return concat([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in _arrays(arrays)], 1)


@array_function("append")
def append(x: ArrayLike, values: ArrayLike, axis: int | None = None) -> Value:
    """Put `values` at the end of `x`.

    >>> ts.append([1, 2], 3)
    array([1, 2, 3])
    """
    return concat([x, values], axis)


@array_function("block")
def block(arrays: Any) -> Value:
    """Assemble an array from nested lists of blocks.

    >>> ts.block([[np.eye(1), np.zeros((1, 1))], [2, 3]])
    array([[1., 0.],
           [2., 3.]])
    """

    def measure(item: Any) -> tuple[int, int]:
        if isinstance(item, tuple):
            raise DTypeError("blocks are arranged in lists, and this is a tuple")
        if not isinstance(item, list):
            return 0, as_value(item).ndim
        found = [measure(part) for part in item]
        if len({levels for levels, _ in found}) != 1:
            raise ShapeError("the lists of blocks are empty, or nested to different depths")
        return found[0][0] + 1, max(rank for _, rank in found)

    def join(item: Any, levels: int) -> Value:
        if levels:
            return concat([join(part, levels - 1) for part in item], -levels)
        value = as_value(item)
        return strict.reshape(value, (1,) * (max(depth, ndim) - value.ndim) + shape_of(value))

    depth, ndim = measure(arrays)
    return join(arrays, depth)


@array_function("unstack", view=True)
def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Value, ...]:
    """Split an array into its slices along an axis.

    >>> ts.unstack([[1, 2], [3, 4]])
    (array([1, 2]), array([3, 4]))
    """
    value, axis = with_axis(x, as_int(axis, "an axis"))
    count = as_int(shape_of(value)[axis], "the number of slices")
    return tuple(squeeze(strict.slice_axis(value, axis, i, 1), axis) for i in range(count))


def part(value: Value, axis: int, start: Any, stop: Any, step: int = 1) -> Value:
    """Return `value[..., start:stop:step]`, where the slice is at `axis`."""
    window = resolve_slice(slice(start, stop, step), shape_of(value)[axis])
    return strict.slice_axis(value, axis, *window)


def _split(x: ArrayLike, where: Any, axis: int, *, equal: bool) -> list[Value]:
    value, axis = with_axis(x, as_int(axis, "an axis"))
    size = shape_of(value)[axis]
    if isinstance(where, (list, tuple, range)) or getattr(where, "ndim", 0) > 0:
        ends = [None, *where, None]
        return [part(value, axis, start, stop) for start, stop in itertools.pairwise(ends)]
    count = as_int(where, "the number of sections")
    if count < 1:
        raise ArgumentError(f"the number of sections must be positive, not {count}")
    if equal:
        if not isinstance(size, Dim) and size % count:
            raise ShapeError(f"{size} is not divisible by {count}; array_split allows that")
        shape = shape_of(value)
        blocks = strict.reshape(value, (*shape[:axis], count, size // count, *shape[axis + 1 :]))
        return list(unstack(blocks, axis))
    cuts: list[Size] = [
        i * (size // count) + sizes.minimum(i, size % count) for i in range(count + 1)
    ]
    return [strict.slice_axis(value, axis, a, b - a) for a, b in itertools.pairwise(cuts)]


@array_function("split", view=True)
def split(x: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Split into a number of equal parts, or at the given indices.

    >>> ts.split([1, 2, 3], [1])
    [array([1]), array([2, 3])]
    """
    return _split(x, indices_or_sections, axis, equal=True)


@array_function("array_split", view=True)
def array_split(x: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Do what `split` does, and let the first parts be one longer than the rest.

    >>> ts.array_split([1, 2, 3], 2)
    [array([1, 2]), array([3])]
    """
    return _split(x, indices_or_sections, axis, equal=False)


@array_function("hsplit", view=True)
def hsplit(x: ArrayLike, indices_or_sections: Any) -> list[Value]:
    """Split a vector, or the columns of a matrix.

    >>> ts.hsplit([[1, 2]], 2)
    [array([[1]]), array([[2]])]
    """
    return split(x, indices_or_sections, 1 if as_value(x).ndim > 1 else 0)


@array_function("vsplit", view=True)
def vsplit(x: ArrayLike, indices_or_sections: Any) -> list[Value]:
    """Split the rows of a matrix.

    >>> ts.vsplit([[1], [2]], 2)
    [array([[1]]), array([[2]])]
    """
    check_rank(as_value(x), 2)
    return split(x, indices_or_sections)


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
