"""Reading and updating by index: `at`, `take` and its kin, diagonals and dynamic slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import IndexingError, ShapeError
from tensmith.frontend import sizes, source
from tensmith.frontend.aliasing import fresh
from tensmith.frontend.graph import Node, ancestors
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.creation import along, eye, meshgrid
from tensmith.frontend.ops.joining import concat, stack
from tensmith.frontend.ops.manipulation import broadcast_arrays, moveaxis, ravel, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_index,
    as_int,
    as_shape,
    as_tuple,
    as_value,
    cast,
    check_holds,
    check_option,
    check_rank,
    common_shape,
    dtype_of,
    is_unit,
    normalise_axes,
    promote,
    shape_of,
    stretch,
    with_size,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.subscripts import (
    as_indices,
    check_from_start,
    read,
    wrapped_indices,
    write,
)
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import indexing as dynamic
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.reduction import argreduce_p
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import call_user
from tensmith.frontend.tracing import Tracer, Value

__all__ = [
    "at", "choose", "diag", "diagflat", "diagonal", "dynamic_slice", "dynamic_update_slice", "ix_",
    "piecewise", "put_along_axis", "ravel_multi_index", "select", "take", "take_along_axis",
    "trace", "unravel_index",
]  # fmt: skip


class Selected:
    """Some elements of an array. Each method returns a new array, and leaves the old one alone."""

    __slots__ = ("_array", "_index")

    def __init__(self, array: ArrayLike, index: Any) -> None:
        self._array, self._index = array, index

    @array_function("at[...].get")
    def get(self, *, fill: ArrayLike = None) -> Value:
        """Read the elements, with `fill` for an index that is out of range."""
        return read(as_value(self._array), self._index, fill)

    @array_function("at[...].set")
    def set(self, values: ArrayLike) -> Value:
        """Replace the elements. Of repeated indices the last one wins."""
        return write(as_value(self._array), self._index, values, "set")

    @array_function("at[...].add")
    def add(self, values: ArrayLike) -> Value:
        """Add to the elements, once for each time that they are indexed."""
        return write(as_value(self._array), self._index, values, "add")

    @array_function("at[...].subtract")
    def subtract(self, values: ArrayLike) -> Value:
        """Subtract from the elements, once for each time that they are indexed."""
        return self.add(e.negative(promote(self._array, values)[1]))

    @array_function("at[...].multiply")
    def multiply(self, values: ArrayLike) -> Value:
        """Multiply the elements, once for each time that they are indexed."""
        return write(as_value(self._array), self._index, values, "mul")

    @array_function("at[...].min")
    def min(self, values: ArrayLike) -> Value:
        """Lower the elements to `values`."""
        return write(as_value(self._array), self._index, values, "min")

    @array_function("at[...].max")
    def max(self, values: ArrayLike) -> Value:
        """Raise the elements to `values`."""
        return write(as_value(self._array), self._index, values, "max")


class Indexer:
    """What `at` returns: an array that waits for its subscript."""

    __slots__ = ("_array",)
    __iter__ = None

    def __init__(self, array: ArrayLike) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Selected:
        return Selected(self._array, index)


def at(x: ArrayLike) -> Indexer:
    """Start an update, as in `at(x)[index].set(v)`; also `add`, `multiply`, `min`, `max` and `get`.

    >>> ts.at([1, 2, 3])[[0, 0]].add(10)
    array([21,  2,  3])
    """
    return Indexer(x)


@array_function("take")
def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, *, mode: str = "raise"
) -> Value:
    """Pick slices along an axis, or elements of the flattened array.

    `mode` may be "clip" or "wrap".

    >>> ts.take([10, 20, 30], [2, 0])
    array([30, 10])
    """
    check_option("mode", mode, ("raise", "clip", "wrap"))
    (value, axis), index = with_axis(x, axis), as_indices(indices)
    if mode != "raise":
        size, index = shape_of(value)[axis], cast(index, np.int64)
        index = e.remainder(index, size) if mode == "wrap" else e.clip(index, 0, size - 1)
    return read(value, (*[slice(None)] * axis, index))


def _along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None) -> tuple[Value, list[Value]]:
    (value, axis), index = with_axis(x, axis), as_indices(indices)
    own = shape_of(value)
    if index.ndim != len(own):
        raise ShapeError(f"indices of shape {shape_of(index)} need as many axes as {own} has")
    shape = common_shape(with_size(own, axis, 1), shape_of(index))
    grid = [
        stretch(np.zeros((), np.int64), shape)
        if is_unit(n) or i == axis
        else strict.positions(shape, i)
        for i, n in enumerate(own)
    ]
    grid[axis] = stretch(wrapped_indices(index, own[axis], axis), shape)
    return value, grid


@array_function("take_along_axis")
def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Value:
    """Pick from each vector along `axis` the elements at its own indices, such as `argsort` gives.

    >>> ts.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1)
    array([[2],
           [3]])
    """
    value, grid = _along_axis(x, indices, axis)
    return dynamic.gather(value, *grid)


@array_function("put_along_axis")
def put_along_axis(
    arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None
) -> Value:
    """Return a copy of `arr` with `values` at the places that `take_along_axis` reads.

    `np.put_along_axis` writes to a traced array in place.

    >>> ts.put_along_axis([[1, 2], [3, 4]], [[1], [0]], 9, axis=1)
    array([[1, 9],
           [9, 4]])
    """
    value, grid = _along_axis(arr, indices, axis)
    updates = stretch(as_value(values, dtype_of(value)), shape_of(grid[0]))
    written = dynamic.scatter(value, updates, *grid, mode="set")
    return strict.reshape(written, shape_of(as_value(arr)))


@array_function("choose")
def choose(x: ArrayLike, choices: Sequence[ArrayLike]) -> Value:
    """Take each element from the array that `x` numbers.

    >>> ts.choose([1, 0], [[1, 2], [3, 4]])
    array([3, 2])
    """
    index = as_value(x)
    index = as_indices(cast(index, np.int64) if dtype_of(index).kind == "b" else index)
    check_from_start(index, len(choices), f"{len(choices)} choices")
    index, *options = broadcast_arrays(index, *choices)
    return read(take_along_axis(stack(options), read(index, None), 0), 0)


@array_function("select")
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Value:
    """Take each element from the first choice whose condition holds.

    >>> ts.select([[True, False, False], [True, True, False]], [1, 2], 9)
    array([1, 2, 9])
    """
    if len(condlist) != len(choicelist):
        raise ShapeError(f"there are {len(condlist)} conditions and {len(choicelist)} choices")
    result, *choices = promote(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = e.where(condition, choice, result)
    return result


@array_function("diagonal", view=True)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Return a diagonal of the matrices in two axes. It becomes the last axis.

    >>> ts.diagonal([[1, 2], [3, 4]])
    array([1, 4])
    """
    value, offset = as_value(a), as_int(offset, "offset")
    check_rank(value, 2)
    value = moveaxis(value, normalise_axes((axis1, axis2), value.ndim), (0, 1))
    (rows, columns), row, column = shape_of(value)[:2], max(-offset, 0), max(offset, 0)
    steps = strict.iota(sizes.maximum(sizes.minimum(rows - row, columns - column), 0))
    indices = [e.add(steps, start) if start else steps for start in (row, column)]
    return strict.moveaxis(dynamic.gather(value, *indices), 0, -1)


@array_function("trace")
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Value:
    """Add up a diagonal of the matrices in two axes.

    >>> ts.trace([[1, 2], [3, 4]])
    array(5)
    """
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@array_function("diagflat")
def diagflat(x: ArrayLike, k: int = 0) -> Value:
    """Return a matrix with the flattened `x` on its `k`th diagonal.

    >>> ts.diagflat([[1, 2]])
    array([[1, 0],
           [0, 2]])
    """
    value, k = ravel(x), as_int(k, "k")
    size = shape_of(value)[0] + abs(k)
    if k:
        value = concat([value, strict.full((abs(k),), 0, dtype_of(value))])
    entries = along(value, (size, size), 0 if k >= 0 else 1)
    return e.where(eye(size, size, k, np.bool_), entries, np.zeros((), dtype_of(value)))


def diag(v: ArrayLike, k: int = 0) -> Value:
    """Put a vector on the `k`th diagonal of a matrix, or take that diagonal from a matrix.

    >>> ts.diag([1, 2])
    array([[1, 0],
           [0, 2]])
    """
    return (_diagonal_of if getattr(v, "ndim", None) == 2 else _diag)(v, k)


@array_function("diag")
def _diag(x: ArrayLike, k: int) -> Value:
    value = as_value(x)
    check_rank(value, 1, 2)
    return diagflat(value, k) if value.ndim == 1 else diagonal(value, k)


_diagonal_of = array_function("diag", view=True)(_diag)


def _within(index: Value, size: Size, what: str) -> Value:
    """Return positions that are computed with, and so cannot be clamped. Refuse any outside."""
    check_from_start(index, size, what)
    index = as_index(index)
    if not isinstance(index, Tracer) or not _is_a_position(index.read().node, size):
        message = f"index {{}} is out of range for {what}"
        refuse_where(lambda i, n: (i < 0) | (i >= n), IndexingError, message, index, as_index(size))
    return index


def _is_a_position(node: Node | None, size: Size) -> bool:
    """Tell whether a node is an `argmax` or an `argmin` over no more than `size` elements."""
    if node is None or node.primitive is not argreduce_p:
        return False
    return sizes.known(node.operands[0].type.shape[node.params["axis"]], size)


@array_function("unravel_index")
def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Value, ...]:
    """Turn indices of the flattened array into one index for each axis.

    >>> ts.unravel_index(5, (2, 3))
    (array(1), array(2))
    """
    rest, dimensions, result = as_indices(indices), as_shape(shape), []
    rest = _within(rest, sizes.product(dimensions), f"the shape {dimensions}")
    for size in reversed(dimensions):
        rest, index = e.divmod(rest, size)
        result.append(index)
    return tuple(reversed(result))


@array_function("ravel_multi_index")
def ravel_multi_index(multi_index: Sequence[ArrayLike], dims: Any) -> Value:
    """Turn one index for each axis into indices of the flattened array.

    >>> ts.ravel_multi_index((1, 2), (2, 3))
    array(5)
    """
    dimensions, indices = as_shape(dims), as_tuple(multi_index)
    if len(indices) != len(dimensions):
        raise ShapeError(f"there are {len(indices)} indices for the shape {dimensions}")
    result = as_value(0)
    for axis, (index, size) in enumerate(zip(map(as_indices, indices), dimensions, strict=True)):
        position = _within(index, size, f"axis {axis} of size {size}")
        result = e.add(e.multiply(result, size), position)
    return result


@array_function("ix_", view=True)
def ix_(*vectors: ArrayLike) -> tuple[Value, ...]:
    """Shape vectors of indices so that together they select a block.

    >>> ts.ix_([0], [1, 2])
    (array([[0]]), array([[1, 2]]))
    """
    return meshgrid(*map(as_indices, vectors), indexing="ij", sparse=True)


def _mixes_elements(result: Value, x: Tracer) -> bool:
    """Tell whether an element of `result` may depend on other elements of `x` than its own."""
    if not isinstance(result, Tracer):
        return False
    dependent = {x.read()}
    for node in ancestors([result.read()], dependent.__contains__):
        if not dependent.isdisjoint(node.operands):
            if not node.primitive.elementwise:
                return True
            dependent.update(node.results)
    return False


@array_function("piecewise")
def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any
) -> Value:
    """Apply the function, or take the constant, whose condition is the last to hold.

    One more than there are conditions serves the rest. Each function sees all of `x`, where
    NumPy shows it only its own elements, so it must work element by element.

    >>> ts.piecewise([-2.0, 3.0], [[True, False]], [0, lambda x: x * x])
    array([0., 9.])
    """
    value = as_value(x)
    conditions = list(condlist) if isinstance(condlist, (list, tuple)) else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ShapeError(f"there are {len(conditions)} conditions and {len(funclist)} functions")
    pieces = [
        as_value(call_user(f, fresh(value), *args, **kwargs) if callable(f) else f, dtype_of(value))
        for f in (*funclist, 0)
    ]
    if isinstance(value, Tracer) and any(_mixes_elements(piece, value) for piece in pieces):
        source.warn(
            "a function of piecewise mixes elements, and is given all of x, where NumPy gives it "
            "only those of its condition; use ts.where, and reductions with where="
        )
    count = len(conditions)
    return stretch(select(conditions[::-1], pieces[:count][::-1], pieces[count]), shape_of(value))


def _clamped_starts(shape: Shape, starts: Any, lengths: Shape) -> list[Value]:
    starts = as_tuple(starts)
    if len(starts) != len(shape) or len(lengths) != len(shape):
        raise ShapeError(
            f"the shape {shape} needs a start and a size for each axis, and got {len(starts)} "
            f"starts and the sizes {lengths}"
        )
    clamped = []
    for axis, (start, size, length) in enumerate(zip(starts, shape, lengths, strict=True)):
        index = as_indices(start)
        if index.ndim:
            raise IndexingError(f"a start must be a scalar, and got the shape {shape_of(index)}")
        clamped.append(
            dynamic.clamp(wrapped_indices(index, size, axis, checked=False), size - length)
        )
    return clamped


@array_function("dynamic_slice")
def dynamic_slice(x: ArrayLike, starts: Any, sizes: Any) -> Value:
    """Cut a block of fixed `sizes` at `starts`, which may be traced and are moved so that it fits.

    >>> ts.dynamic_slice([10, 20, 30, 40], [3], [2])
    array([30, 40])
    """
    value, lengths = as_value(x), as_shape(sizes)
    return dynamic.dynamic_slice(
        value, *_clamped_starts(shape_of(value), starts, lengths), shape=lengths
    )


@array_function("dynamic_update_slice")
def dynamic_update_slice(x: ArrayLike, update: ArrayLike, starts: Any) -> Value:
    """Return `x` with `update` at `starts`, which may be traced and are moved so that it fits.

    >>> ts.dynamic_update_slice([10, 20, 30, 40], [1, 2], [1])
    array([10,  1,  2, 40])
    """
    value = as_value(x)
    check_holds(value, update)
    block = as_value(update, dtype_of(value))
    return dynamic.dynamic_update_slice(
        value, block, *_clamped_starts(shape_of(value), starts, shape_of(block))
    )
