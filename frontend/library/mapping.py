"""NumPy's functions that map a Python function over an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.ops.manipulation import moveaxis, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.source import call_user
from tensmith.frontend.tracing import Value

__all__ = ["apply_along_axis"]


@array_function("apply_along_axis")
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Value:
    """Apply a function to each vector along an axis. It is traced once, as by `vmap`.

    >>> ts.apply_along_axis(ts.sum, 0, [[1, 2], [3, 4]])
    array([4, 6])
    """
    value, axis = with_axis(arr, as_int(axis, "an axis"))
    outer = value.ndim - 1

    def function(vector: Value) -> Value:
        return as_value(call_user(func1d, vector, *args, **kwargs))

    mapped: Callable[..., Value] = function
    for _ in range(outer):
        mapped = vmap(mapped)
    result = mapped(strict.moveaxis(value, axis, -1))
    return moveaxis(result, range(outer, result.ndim), range(axis, axis + result.ndim - outer))
