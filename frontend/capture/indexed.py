"""Subscripts of mutable arrays: reading gives a view where NumPy's does, and writing is seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.aliasing import Path, Writable, fresh
from tensmith.frontend.ops import subscripts
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value


def items_of(index: Any) -> tuple[Any, ...]:
    """Return the items of a subscript."""
    return index if isinstance(index, tuple) else (index,)


def parts_of(index: Any) -> list[Any]:
    """List the items of a subscript, with the ends and the step in place of each slice."""
    return [
        part
        for item in items_of(index)
        for part in ((item.start, item.stop, item.step) if type(item) is slice else (item,))
    ]


def _is_integer(item: Any) -> bool:
    if isinstance(item, Tracer):
        return not item.type.shape and item.type.dtype.kind in "iu"
    return isinstance(item, (int, np.integer, Dim)) and not isinstance(item, bool)


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) is slice or _is_integer(item)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or type(a) is int and type(b) is int and a == b


def _example(item: Any) -> Any:
    """Return an item that gives the same strides, and needs no traced value."""
    if type(item) is not slice:
        return 0 if _is_integer(item) else item

    def number(end: Any, default: int) -> Any:
        if isinstance(end, Tracer):
            return default
        return (
            sizes.substitute(end, dict.fromkeys(sizes.names([end]), 64))
            if isinstance(end, Dim)
            else end
        )

    return slice(number(item.start, 1), number(item.stop, -1), number(item.step, 2))


class Subscript:
    """The lens of `x[index]`."""

    __slots__ = ("items",)
    is_exact = True

    def __init__(self, index: Any) -> None:
        self.items = items_of(index)

    def get(self, whole: Value) -> Value:
        return subscripts.read(whole, self.items)

    def put(self, whole: Value, part: Value) -> Value:
        return subscripts.write(whole, self.items, part, "set")

    def strided(self, whole: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        dots = () if any(item is Ellipsis for item in self.items) else (...,)
        part: np.ndarray[Any, Any] = whole[(*map(_example, self.items), *dots)]
        return part

    def is_same_as(self, other: Any) -> bool:
        if not isinstance(other, Subscript) or [*map(type, self.items)] != [
            *map(type, other.items)
        ]:
            return False
        return all(map(_is_same, parts_of(self.items), parts_of(other.items)))


def _extended(path: Path, index: Any) -> Path:
    """Return the path of a part's part. `x[i][j]` becomes `x[i, j]`, which touches no whole row."""
    last = path[-1] if path else None
    if isinstance(last, Subscript) and all(map(_is_integer, last.items)):
        if all(map(_is_basic, items_of(index))):
            return (*path[:-1], Subscript(last.items + items_of(index)))
    return (*path, Subscript(index))


def read(array: Writable, index: Any) -> Value:
    """Return `array[index]`."""
    result = fresh(subscripts.read(array, index))
    if array.is_scalar or not (array.path or subscripts.is_view(index, result)):
        return result
    path = _extended(array.path, index)
    if len(path) == len(array.path) == 1:
        result = fresh(array.memory.read(path))
    if subscripts.is_view(index, result):
        result.attach(array.memory, path)
    return result


def write(array: Writable, index: Any, value: Any) -> None:
    """Do `array[index] = value`."""
    memory, path = array.memory, _extended(array.path, index)
    # This is how `array[index] += v` ends, and the view has been written to already.
    if isinstance(value, Writable) and value.has_memory and value.memory is memory:
        if value.path[:-1] == path[:-1] and value.path and _is_same_lens(path[-1], value.path[-1]):
            if memory.guard is not None:
                memory.guard(True)
            return
    memory.write(path, value, is_item=True)


def _is_same_lens(a: Any, b: Any) -> bool:
    return a is b or isinstance(a, Subscript) and a.is_same_as(b)
