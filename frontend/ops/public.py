"""What every public array function shares: its name in errors, and results that the caller owns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import fresh
from tensmith.frontend.ops.views import mark_rearranged
from tensmith.frontend.tracing import Tracer

P = ParamSpec("P")
R = TypeVar("R")


def _owned(result: Any) -> Any:
    if isinstance(result, (Tracer, np.ndarray, np.generic)):
        return fresh(result)
    if isinstance(result, (tuple, list)):
        return getattr(result, "_make", type(result))(map(_owned, result))
    return result


def _parts(result: Any) -> Any:
    return result if isinstance(result, (tuple, list)) else [result]


def _mark_views(
    name: str, function: Callable[..., Any], result: Any, args: Any, kwargs: dict[str, Any]
) -> None:
    """Tie each result to the argument in its place, or else to the first."""
    given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
    keys, parts = list(given), _parts(result)
    paired = len(keys) == len(parts) and all(isinstance(given[key], Tracer) for key in keys[1:])

    def get(i: int, key: int | str, whole: Any) -> Any:
        now = {**given, key: whole}
        again = function(*(now[n] for n in range(len(args))), **{k: now[k] for k in kwargs})
        return _parts(again)[i]

    for i, part in enumerate(parts):
        own = i < len(keys) and (paired or isinstance(given[keys[i]], Tracer))
        key = keys[i if own else 0]
        mark_rearranged(name, part, given[key], functools.partial(get, i, key))


def array_function(name: str, *, view: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Do what `operation` does, and make each result `fresh`.

    `view` says that NumPy's function of this name may return a view of its argument. Ours
    returns a copy, compiled or not, and `sharing` gives the variant for NumPy's spellings.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def finished(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = _owned(function(*args, **kwargs))
            return result

        named = source.operation(name)(finished)
        if not view:
            return named

        @functools.wraps(function)
        def viewing(*args: P.args, **kwargs: P.kwargs) -> R:
            # Only the user's own call makes a view. A composite may well end in a reshape.
            typed_by_user = source.current.source is None
            result = named(*args, **kwargs)
            if typed_by_user and kwargs.get("copy") is not True:
                _mark_views(name, function, result, args, kwargs)
            return result

        vars(named)["sharing"] = viewing
        return named

    return decorate


def sharing(function: Callable[P, R]) -> Callable[P, R]:
    """Return a function as NumPy has it: with results that are views, where NumPy's are."""
    return getattr(function, "sharing", function)


def renamed(name: str, function: Callable[P, R]) -> Callable[P, R]:
    """Return `function` under another spelling, which its errors then use."""
    other = array_function(name, view=hasattr(function, "sharing"))(function)
    other.__name__ = other.__qualname__ = name
    return other
