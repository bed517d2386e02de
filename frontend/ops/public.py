"""What every public array function shares: its name in errors, and results that the caller owns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import fresh, mark_view
from tensmith.frontend.tracing import Tracer

P = ParamSpec("P")
R = TypeVar("R")


def _owned(result: Any) -> Any:
    if isinstance(result, (Tracer, np.ndarray, np.generic)):
        return fresh(result)
    if isinstance(result, (tuple, list)):
        return getattr(result, "_make", type(result))(map(_owned, result))
    return result


def _mark_views(result: Any, bases: tuple[Any, ...]) -> None:
    parts = result if isinstance(result, (tuple, list)) else [result]
    paired = len(bases) == len(parts) and all(isinstance(base, Tracer) for base in bases[1:])
    for i, part in enumerate(parts):
        own = i < len(bases) and (paired or isinstance(bases[i], Tracer))
        mark_view(part, bases[i if own else 0])


def array_function(name: str, *, view: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Do what `operation` does, and make each result `fresh`.

    `view` says that NumPy's function of this name may return a view of its argument.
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
                _mark_views(result, args or tuple(kwargs.values()))
            return result

        vars(viewing)["makes_view"] = True
        return viewing

    return decorate


def renamed(name: str, function: Callable[P, R]) -> Callable[P, R]:
    """Return `function` under another spelling, which its errors then use."""
    other = array_function(name, view=hasattr(function, "makes_view"))(function)
    other.__name__ = other.__qualname__ = name
    return other
