"""The functions of `ts.linalg` that factor nothing, where they differ from their namesakes."""

from __future__ import annotations

from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as ops
from tensmith.frontend.ops import indexing, products
from tensmith.frontend.ops.linalg_operands import any_matrices
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    check_rank,
    normalise_axis,
    promote,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape
from tensmith.frontend.primitives.shape import rotated
from tensmith.frontend.tracing import Value

__all__ = ["cross", "diagonal", "outer", "trace"]


def _axis_last(x: Value, axis: int) -> Value:
    found = shape_of(x)
    x = shape.moveaxis(x, normalise_axis(axis, len(found)), len(found) - 1)
    *others, length = shape_of(x)
    sizes.agree(length, 3, lambda: f"axis {axis} must have size 3, and the shape is {found}")
    return shape.reshape(x, (*others, 3))


@array_function("linalg.cross")
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Value:
    """Return the cross products of the vectors of length 3 along `axis`. Other axes broadcast.

    >>> ts.linalg.cross([1, 0, 0], [0, 2, 0]).tolist()
    [0, 0, 2]
    """
    a, b = (_axis_last(x, axis) for x in promote(as_value(x1), as_value(x2)))
    result = ops.subtract(
        ops.multiply(rotated(a, -1, 1), rotated(b, -1, 2)),
        ops.multiply(rotated(a, -1, 2), rotated(b, -1, 1)),
    )
    rank = len(shape_of(result))
    return shape.moveaxis(result, rank - 1, normalise_axis(axis, rank))


@array_function("linalg.diagonal", view=True)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Value:
    """Return a diagonal of each matrix. A positive `offset` is above the main one.

    >>> ts.linalg.diagonal([[[1, 2], [3, 4]]]).tolist()
    [[1, 4]]
    """
    return indexing.diagonal(any_matrices(x), offset, -2, -1)


@array_function("linalg.trace")
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Value:
    """Add up a diagonal of each matrix.

    >>> ts.linalg.trace([[[1, 2], [3, 4]]]).tolist()
    [5]
    """
    return indexing.trace(any_matrices(x), offset, -2, -1, dtype)


@array_function("linalg.outer")
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Value:
    """Return the matrix `x1[i] * x2[j]` of two vectors. `ts.outer` flattens other arrays.

    >>> ts.linalg.outer([1, 2], [3, 4]).tolist()
    [[3, 4], [6, 8]]
    """
    a, b = as_value(x1), as_value(x2)
    check_rank(a, 1, 1)
    check_rank(b, 1, 1)
    return products.outer(a, b)
