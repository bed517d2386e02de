"""The calls of library functions that need no attention, told apart at the least cost.

Most calls are of this kind, so conversion adds little to tracing, and imports little.
"""

from __future__ import annotations

import cmath
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend.aliasing import recording
from tensmith.frontend.capture import purity, shadows
from tensmith.frontend.capture.array import Array
from tensmith.frontend.capture.flow.regions import state

Function = Callable[..., Any]

_NUMBERS = frozenset([bool, complex, float, int, np.float64, np.int64])
# An argument of one of these types holds no other object, and no stale values.
_INERT = _NUMBERS | {Array, str, type(None)}
_OF_NUMBERS = (abs, bool, complex, divmod, float, int, max, min, pow, range, round)
# Our functions and methods that converted code gives a wider meaning.
_CAREFUL = ("asarray", "item", "tolist")
_DISPATCHER = type(np.sum)

# By the `id` of a function that lives as long as its module. The entry keeps it alive too.
known: dict[int, Function] = {}


def _is_inert(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return all(map(_is_inert, value))
    return kind in _INERT or kind is np.ndarray and not shadows.exist()


def _are_inert(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not _INERT.issuperset(map(type, args)) and not all(map(_is_inert, args)):
        return False
    return not kwargs or "out" not in kwargs and all(map(_is_inert, kwargs.values()))


def _of_numbers(function: Function, carefully: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_plain = not kwargs and _NUMBERS.issuperset(map(type, args))
        return function(*args) if is_plain else carefully(*args, **kwargs)

    return call


def _of_numpy(function: Any, carefully: Function) -> Function:
    """Stand for a function that asks a traced argument what to do."""
    is_ufunc = type(function) is np.ufunc

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_ufunc and len(args) == function.nin:
            if not kwargs and _NUMBERS.issuperset(map(type, args)):
                return function(*args)
            asks = Array in map(type, args)
        else:
            asks = not is_ufunc and bool(args) and type(args[0]) is Array
        if asks and _are_inert(args, kwargs) and not state.session.handlers:
            try:
                return function(*args, **kwargs)
            except TraceError:
                pass
        return carefully(*args, **kwargs)

    return call


def of_ours(function: Function, carefully: Function) -> Function:
    """Stand for one of our own functions, or a method of a traced array."""
    is_function = not hasattr(function, "__self__")

    def call(*args: Any, **kwargs: Any) -> Any:
        state.session.own_calls += is_function
        return (function if _are_inert(args, kwargs) else carefully)(*args, **kwargs)

    return call


def is_free_method(function: Any) -> bool:
    """Tell a method of a list, a dict or a set, where nothing watches how those change."""
    is_method = type(getattr(function, "__self__", None)) in (list, dict, set)
    return is_method and recording.journal is None and not state.session.frozen


def _is_in(module: Any, function: Any) -> bool:
    return vars(module).get(str(getattr(function, "__name__", ""))) is function


def find(function: Any, carefully: Function) -> Function | None:
    """Return a shortcut to a function, which leaves every other call to `carefully`, or None."""
    kind, name = type(function), str(getattr(function, "__name__", ""))
    is_of_math = _is_in(math, function) or _is_in(cmath, function)
    if is_of_math or any(function is other for other in _OF_NUMBERS):
        shortcut = _of_numbers(function, carefully)
    elif kind is _DISPATCHER or kind is np.ufunc and _is_in(np, function):
        shortcut = _of_numpy(function, carefully)
    elif purity.package_of(function) != "tensmith" or name in _CAREFUL:
        return None
    else:
        shortcut = of_ours(function, carefully)
        if not _is_in(sys.modules["tensmith"], function):
            return shortcut
    known[id(function)] = shortcut
    return shortcut
