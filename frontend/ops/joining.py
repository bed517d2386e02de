"""Functions that join arrays, and those that split them. None computes, so all fuse."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.errors import ArgumentError, DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops.manipulation import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    expand_dims,
    part,
    ravel,
    reshape,
    squeeze,
    with_axis,
)
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
    check_rank,
    normalise_axis,
    promote,
    shape_of,
)
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.tracing import Value

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "dstack", "hsplit",
    "hstack", "split", "stack", "unstack", "vsplit", "vstack",
]  # fmt: skip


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
def hstack(tup: Sequence[ArrayLike], *, dtype: Any = None) -> Value:
    """Join vectors end to end, or matrices side by side.

    >>> ts.hstack([[1, 2], 3])
    array([1, 2, 3])
    """
    values = [atleast_1d(x) for x in _arrays(tup)]
    return concat(values, min(values[0].ndim - 1, 1), dtype=dtype)


@array_function("vstack")
def vstack(tup: Sequence[ArrayLike], *, dtype: Any = None) -> Value:
    """Join rows and matrices from top to bottom.

    >>> ts.vstack([[1, 2], [3, 4]])
    array([[1, 2],
           [3, 4]])
    """
    return concat([atleast_2d(x) for x in _arrays(tup)], dtype=dtype)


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
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Split into a number of equal parts, or at the given indices.

    >>> ts.split([1, 2, 3], [1])
    [array([1]), array([2, 3])]
    """
    return _split(ary, indices_or_sections, axis, equal=True)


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
