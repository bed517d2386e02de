"""What a check, a print and a callback do in Python, whether NumPy or compiled code reaches them.

Each takes a boolean array `enabled`, whose axes are those of the `vmap`s around it, and values that
start with the same axes. It acts once for each item that is enabled, in order.

A graph is data, so it refers to a Python object by a `Handle`: a name that this process can look
up for as long as some graph holds it.
"""

from __future__ import annotations

import builtins
import collections
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith import errors
from tensmith.errors import DTypeError, ShapeError, TensmithError, TraceError

Array: TypeAlias = np.ndarray[Any, Any]


class Handle(str):
    """The name of a function or a class, which keeps that `target` alive. See `handle`."""

    target: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return handle, (self.target,)


_by_name: weakref.WeakValueDictionary[str, Handle] = weakref.WeakValueDictionary()
_by_target: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
_serials: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def handle(target: Any) -> Handle:
    """Return the handle of `target`. The same program gets the same names in every process."""
    found = _by_target.get(id(target))
    if found is None:
        name = getattr(target, "__qualname__", type(target).__name__)
        found = Handle(f"{name}#{next(_serials[name])}")
        found.target = target
        _by_name[found] = _by_target[id(target)] = found
    return found


def _standard_error(name: str) -> type[Exception] | None:
    found = getattr(errors, name, None) or getattr(builtins, name, None)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def error_names(kind: type[Exception]) -> tuple[str, ...]:
    """Name an exception class, and then the nearest base that every process knows."""
    base = next(base for base in kind.__mro__ if _standard_error(base.__name__) is base)
    return (base.__name__,) if base is kind else (handle(kind), base.__name__)


def _error_class(names: Sequence[str]) -> type[Exception]:
    own = getattr(_by_name.get(names[0]), "target", None)
    if isinstance(own, type) and issubclass(own, Exception):
        return own
    return _standard_error(names[-1]) or RuntimeError


def _items(enabled: Array, values: Sequence[Array]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield the index of each enabled item, and its part of each value."""
    for index in map(tuple, np.argwhere(enabled)):
        yield index, [value[index] for value in values]


def raise_if(
    failed: Array,
    *values: Array,
    error: Sequence[str],
    format: str | None,
    operation: str,
    location: str,
) -> list[Array]:
    """Raise for the first item that `failed`. Without a `format`, the values are the arguments."""
    for _, parts in _items(failed, values):
        kind, arguments = _error_class(error), parts if format is None else [format.format(*parts)]
        # These are what the user's own `__init__` passed on, which need not be what it takes.
        is_users = not issubclass(kind, TensmithError) and hasattr(kind.__init__, "__code__")
        exception = kind.__new__(kind, *arguments) if is_users else kind(*arguments)
        if isinstance(exception, TensmithError):
            exception.locate(operation, "running", location)
        elif location:
            exception.add_note(f"raised at {location}")
        raise exception
    return []


def print_values(enabled: Array, *values: Array, format: str) -> list[Array]:
    """Print one line for each item."""
    for _, parts in _items(enabled, values):
        print(format.format(*parts), flush=True)
    return []


def call_back(
    enabled: Array,
    *values: Array,
    function: str,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    location: str,
) -> list[Array]:
    """Call `function`, which takes and gives flat arrays, for each item. The others get zeros."""
    target = getattr(_by_name.get(function), "target", None)
    if target is None:
        raise TraceError(
            f"the callback at {location} belongs to another process, or to a function that no "
            "longer exists; trace the program again here"
        )
    results = [
        np.zeros((*enabled.shape, *shape), dtype)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    for index, parts in _items(enabled, values):
        # The arrays are copies, which the function may keep or change.
        returned = target(*map(np.array, parts))
        for result, value, shape in zip(results, returned, shapes, strict=True):
            result[index] = _checked(value, tuple(shape), result.dtype, location)
    return results


def _checked(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], location: str) -> Array:
    array = np.asarray(value)
    # A Python number has no width of its own, so only its kind must fit.
    is_number = type(value) in (bool, int, float, complex)
    error: TensmithError
    if array.shape != shape:
        error = ShapeError(f"the function returned the shape {array.shape}, and `spec` has {shape}")
    elif not np.can_cast(np.result_type(value, dtype) if is_number else array.dtype, dtype):
        error = DTypeError(
            f"the function returned {array.dtype}, and `spec` has {dtype}; "
            "if that loss is meant, use astype"
        )
    else:
        return np.asarray(value, dtype)
    error.locate("callback", "running", location)
    raise error
