"""The user's functions inside a library's decorator, such as `np.errstate` or `numba.njit`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from tensmith.frontend import trees
from tensmith.frontend.capture import purity
from tensmith.frontend.capture.flow import facts, joins, regions
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.ops.promotion import is_symbolic

# Returns what converted code calls in place of a function.
Converter = Callable[[Any], Function]


def _dispatched(function: Any, convert: Converter, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    chosen = joins.ask_python(first, lambda value: function.dispatch(value.__class__))
    return convert(chosen)(first, *args, **kwargs)


def _cached(function: Any, convert: Converter, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function with a cache, which promises that it has no effect."""
    leaves = trees.tree_leaves((args, kwargs))
    if is_symbolic(leaves):
        if all(map(facts.is_plain, leaves)):
            regions.unroll_for(f"calls {function.__name__}, which has a cache,")
        args, kwargs = trees.tree_map(facts.settled, (args, kwargs))
    is_traced = is_symbolic(trees.tree_leaves((args, kwargs)))
    return (convert(function.__wrapped__) if is_traced else function)(*args, **kwargs)


def _elementwise(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_symbolic(args) or kwargs:
        return function(*args, **kwargs)
    from tensmith.frontend.capture import stand_ins

    return stand_ins.vectorized(function.__wrapped__, args)


def _rewrapped(wrapper: types.FunctionType, inner: Any, convert: Converter) -> Function | None:
    """Return a copy of a wrapper that closes over the converted function, if it does over any."""
    places = regions.variables_of(wrapper).values()
    if not any(place.get() is inner for place in places):
        return None
    cells = [types.CellType(convert(inner)) if x.get() is inner else x.owner for x in places]
    code, defaults = wrapper.__code__, wrapper.__defaults__
    copy = types.FunctionType(code, wrapper.__globals__, None, defaults, tuple(cells))
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy


def unwrapped(function: Any, convert: Converter) -> Function | None:
    """Return what to call for a library's wrapper of the user's function, and else None."""
    kind = type(function)
    inner = getattr(function, "__dict__", {}).get("__wrapped__")
    if kind.__module__.startswith("numba."):
        if kind.__name__ == "DUFunc":
            return functools.partial(_elementwise, function)
        return convert(function.py_func) if hasattr(function, "py_func") else None
    if not isinstance(inner, types.FunctionType) or purity.is_library(inner):
        return None
    if kind.__module__ == "functools" and hasattr(function, "cache_info"):
        return functools.partial(_cached, function, convert)
    if kind is not types.FunctionType or purity.package_of(function) == "tensmith":
        return None
    if hasattr(function, "dispatch"):
        return functools.partial(_dispatched, function, convert)
    return _rewrapped(function, inner, convert)
