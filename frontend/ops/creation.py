"""Functions that make arrays. In a trace they give traced arrays, and store no large constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.aliasing import fresh, mark_wrapper
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_dtype,
    as_int,
    as_shape,
    as_size,
    as_value,
    cast,
    check_device,
    check_option,
    check_rank,
    common_dtype,
    dtype_of,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.reduction import cumulative
from tensmith.frontend.primitives.shape import positions
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Tracer, Value, current_scope

__all__ = [
    "array", "asarray", "astype", "copy", "empty", "empty_like", "eye", "from_dlpack", "full",
    "full_like", "identity", "indices", "meshgrid", "ones", "ones_like", "tri", "tril", "triu",
    "vander", "zeros", "zeros_like",
]  # fmt: skip


def along(vector: Value, shape: Shape, axis: int) -> Value:
    """Broadcast a vector to `shape`, so that it runs along `axis`."""
    return strict.broadcast(vector, shape, (axis,))


@operation("asarray")
def asarray(
    obj: ArrayLike, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Value:
    """Make an array of any array-like, which may hold traced values. An array is not copied.

    >>> ts.asarray([1, 2], dtype=ts.float32)
    array([1., 2.], dtype=float32)
    """
    check_device(device)
    value = as_value(obj, dtype)
    if isinstance(obj, Tracer):
        reused = value is obj
        if reused and not copy and not obj.weak:
            return obj
    else:
        own = obj if isinstance(obj, np.ndarray) else None
        reused = own is not None and own.dtype == dtype_of(value)
        if own is not None and reused and not copy:
            if current_scope() is None:
                return np.asarray(own)
            result = fresh(value)
            mark_wrapper(result, own)
            return result
    if copy is False and not reused:
        raise ArgumentError("copy=False, but this conversion needs a copy; pass copy=None")
    return fresh(value)


@array_function("array")
def array(object: ArrayLike, dtype: Any = None, *, copy: bool = True, ndmin: int = 0) -> Value:
    """Make a new array of any array-like, which may hold traced values.

    >>> ts.array([[1.0, 2.0], [3.0, 4.0]])
    array([[1., 2.],
           [3., 4.]])
    """
    if not copy:
        raise ArgumentError("array always copies; use ts.asarray to avoid a copy")
    value = as_value(object, dtype)
    shape = shape_of(value)
    return strict.reshape(value, (1,) * (as_int(ndmin, "ndmin") - len(shape)) + shape)


@array_function("copy")
def copy(x: ArrayLike) -> Value:
    """Return an array that can be written to without changing `x`.

    >>> ts.copy([1, 2])
    array([1, 2])
    """
    return as_value(x)


@operation("astype")
def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Value:
    """Convert to `dtype`. Floats are rounded towards zero to give integers.

    >>> ts.astype([1.9, -1.9], ts.int32)
    array([ 1, -1], dtype=int32)
    """
    return asarray(x, as_dtype(dtype), device=device, copy=True if copy else None)


_DLPACK_CPU = 1


@operation("from_dlpack")
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Value:
    """Take an array from any library that speaks DLPack.

    >>> ts.from_dlpack(np.arange(2))
    array([0, 1])
    """
    check_device(device)
    if isinstance(x, Tracer):
        return asarray(x, copy=copy)
    # Older producers take no options, and data that are on the CPU need none.
    is_elsewhere = hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] != _DLPACK_CPU
    options = {"device": device, "copy": copy} if is_elsewhere else {}
    return asarray(np.from_dlpack(x, **options), copy=copy)


@array_function("full")
def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None) -> Value:
    """Return an array with `fill_value`, which may be traced, everywhere.

    >>> ts.full(2, 7)
    array([7, 7])
    """
    check_device(device)
    return stretch(as_value(fill_value, dtype), as_shape(shape))


@array_function("zeros")
def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Value:
    """Return an array of zeros.

    >>> ts.zeros(2)
    array([0., 0.])
    """
    return full(shape, 0.0, dtype, device=device)


@array_function("ones")
def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Value:
    """Return an array of ones.

    >>> ts.ones(2, ts.int32)
    array([1, 1], dtype=int32)
    """
    return full(shape, 1.0, dtype, device=device)


@array_function("empty")
def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Value:
    """Return an array to be filled. It holds zeros, so that results repeat.

    >>> ts.empty((2, 3)).shape
    (2, 3)
    """
    return zeros(shape, dtype, device=device)


@array_function("full_like")
def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: Any = None,
    *,
    shape: Any = None,
    device: Any = None,
) -> Value:
    """Return an array of the shape and dtype of `x`, with `fill_value` everywhere.

    >>> ts.full_like([1, 2], 7)
    array([7, 7])
    """
    like = as_value(x)
    shape = shape_of(like) if shape is None else shape
    return full(shape, fill_value, dtype_of(like) if dtype is None else dtype, device=device)


@array_function("zeros_like")
def zeros_like(
    x: ArrayLike, /, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Value:
    """Return zeros of the shape and dtype of `x`.

    >>> ts.zeros_like([1, 2])
    array([0, 0])
    """
    return full_like(x, 0, dtype, shape=shape, device=device)


@array_function("ones_like")
def ones_like(
    x: ArrayLike, /, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Value:
    """Return ones of the shape and dtype of `x`.

    >>> ts.ones_like([1.5, 2.5])
    array([1., 1.])
    """
    return full_like(x, 1, dtype, shape=shape, device=device)


@array_function("empty_like")
def empty_like(
    x: ArrayLike, /, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Value:
    """Return an array to be filled, of the shape and dtype of `x`.

    >>> ts.empty_like([1, 2]).shape
    (2,)
    """
    return zeros_like(x, dtype, shape=shape, device=device)


def _diagonal_offsets(rows: Size, columns: Size) -> Value:
    return e.subtract(positions((rows, columns), 1), positions((rows, columns), 0))


@array_function("eye")
def eye(
    n_rows: Any, n_cols: Any = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None
) -> Value:
    """Return a matrix with ones on its `k`th diagonal.

    >>> ts.eye(2)
    array([[1., 0.],
           [0., 1.]])
    """
    check_device(device)
    offsets = _diagonal_offsets(*as_shape((n_rows, n_rows if n_cols is None else n_cols)))
    return as_value(e.equal(offsets, as_size(k, "k")), np.float64 if dtype is None else dtype)


@array_function("identity")
def identity(n: Any, dtype: Any = None) -> Value:
    """Return the identity matrix.

    >>> ts.identity(2, ts.int64)
    array([[1, 0],
           [0, 1]])
    """
    return eye(n, dtype=dtype)


@array_function("tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = np.float64) -> Value:
    """Return a matrix with ones at and below its `k`th diagonal.

    >>> ts.tri(2)
    array([[1., 0.],
           [1., 1.]])
    """
    offsets = _diagonal_offsets(*as_shape((N, N if M is None else M)))
    return as_value(e.less_equal(offsets, as_size(k, "k")), dtype)


def _triangle(x: ArrayLike, k: Any, keep: e.Binary) -> Value:
    value = as_value(x)
    check_rank(value, 1)
    offsets = _diagonal_offsets(*(shape_of(value) * 2)[-2:])
    return e.where(keep(offsets, as_size(k, "k")), value, np.zeros((), dtype_of(value)))


@array_function("tril")
def tril(x: ArrayLike, /, k: Any = 0) -> Value:
    """Zero what lies above the `k`th diagonal.

    >>> ts.tril([[1, 2], [3, 4]])
    array([[1, 0],
           [3, 4]])
    """
    return _triangle(x, k, e.less_equal)


@array_function("triu")
def triu(x: ArrayLike, /, k: Any = 0) -> Value:
    """Zero what lies below the `k`th diagonal.

    >>> ts.triu([[1, 2], [3, 4]])
    array([[1, 2],
           [0, 4]])
    """
    return _triangle(x, k, e.greater_equal)


@array_function("meshgrid")
def meshgrid(*arrays: ArrayLike, indexing: str = "xy", sparse: bool = False) -> tuple[Value, ...]:
    """Return coordinate arrays for the grid that the vectors span.

    >>> ts.meshgrid([1, 2], [3, 4], indexing="ij")[0]
    array([[1, 1],
           [2, 2]])
    """
    check_option("indexing", indexing, ("xy", "ij"))
    vectors = [strict.reshape(x, (sizes.product(shape_of(x)),)) for x in map(as_value, arrays)]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(shape_of(vectors[axis])[0] for axis in axes)
    return tuple(
        along(x, tuple(n if i == axis or not sparse else 1 for i, n in enumerate(shape)), axis)
        for x, axis in zip(vectors, axes, strict=True)
    )


@array_function("indices")
def indices(dimensions: Any, dtype: Any = np.int64) -> Value:
    """Return the index of each element of a grid, with the axis that it counts first.

    >>> ts.indices((1, 2)).tolist()
    [[[0, 0]], [[0, 1]]]
    """
    shape = as_shape(dimensions)
    if not shape:
        raise ShapeError("a grid needs at least one axis")
    return array([positions(shape, axis) for axis in range(len(shape))], dtype)


@array_function("vander")
def vander(x: ArrayLike, N: Any = None, increasing: bool = False) -> Value:
    """Return the matrix whose columns are the first `N` powers of `x`.

    >>> ts.vander([2, 3], 3)
    array([[4, 2, 1],
           [9, 3, 1]])
    """
    value = as_value(x)
    check_rank(value, 1, 1)
    dtype = common_dtype(value, np.int64(0))
    shape = as_shape((*shape_of(value), shape_of(value)[0] if N is None else N))
    factors = e.where(e.equal(positions(shape, 1), 0), 1, along(cast(value, dtype), shape, 0))
    powers = cumulative(factors, "prod", 1)
    return powers if increasing else strict.slice_axis(powers, 1, shape[1] - 1, shape[1], -1)
