"""The functions of `ts.linalg` that factor nothing, where they differ from their namesakes."""

from __future__ import annotations

from typing import Any

from tensmith.frontend.library.linalg.operands import any_matrices
from tensmith.frontend.ops import indexing, products
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    check_rank,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.tracing import Value

__all__ = ["cross", "diagonal", "outer", "trace"]


@array_function("linalg.cross")
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Value:
    """Return the cross products of the vectors of length 3 along `axis`. Other axes broadcast.

    >>> ts.linalg.cross([1, 0, 0], [0, 2, 0]).tolist()
    [0, 0, 2]
    """
    return products.cross(x1, x2, axis, axis, axis)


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
