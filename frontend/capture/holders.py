"""What an object holds, at any depth: for code that looks inside it without being converted."""

from __future__ import annotations

import collections
import contextlib
import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensmith.frontend.api.python_state import attributes_of
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.tracing import Tracer

_NUMBERS = frozenset([bool, bytes, complex, float, int, str, type(None), np.float64, np.int64])
# These lead to everything, or are converted and so look after themselves.
_ENDS = (Tracer, np.ndarray, np.generic, np.dtype, np.ufunc, type, types.ModuleType, types.CodeType)
# The search stops here, so that it costs a few milliseconds at most.
_MOST_OBJECTS = 5000


def _held(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):
        return value.__defaults__, value.__kwdefaults__, value.__closure__
    return () if isinstance(value, _ENDS) else gc.get_referents(value)


def reached(root: Any, avoided: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield `root` and the objects in it, the nearest first, but for numbers and strings."""
    seen, waiting = set(map(id, avoided)), collections.deque([root])
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if type(value) not in _NUMBERS and id(value) not in seen:
            seen.add(id(value))
            yield value
            # A generator's frame has the module's variables.
            is_frame = isinstance(value, types.GeneratorType)
            waiting += (
                value.gi_frame.f_locals.values() if is_frame and value.gi_frame else _held(value)
            )


def _places(holder: Any) -> Iterator[regions.Place]:
    if isinstance(holder, dict):
        return (regions.Place(holder, key, "") for key in list(holder))
    if isinstance(holder, (list, collections.deque)):
        return (regions.Place(holder, i, "") for i in range(len(holder)))
    if isinstance(holder, (*_ENDS, types.FunctionType)):
        return iter(())
    return (regions.Place(holder, name, "", is_attribute=True) for name in attributes_of(holder))


def _present(value: Any) -> Any:
    if type(value) is not tuple:
        return shadows.present(value)
    items = tuple(map(_present, value))
    return value if all(new is old for new, old in zip(items, value, strict=True)) else items


def _put(place: regions.Place, value: Any) -> None:
    if place.is_attribute:
        object.__setattr__(place.owner, place.key, value)
    else:
        place.set(value)


@contextlib.contextmanager
def showing_shadows(arguments: Iterable[Any]) -> Iterator[None]:
    """Put the shadows in place of the NumPy arrays inside `arguments`, for a while."""
    roots = [x for x in arguments if type(x) not in _NUMBERS and not isinstance(x, _ENDS)]
    found = list(reached(roots)) if roots else []
    swapped = []
    if any(shadows.present(x) is not x for x in found):
        for place in (place for holder in found for place in _places(holder)):
            if (new := _present(old := place.get())) is not old:
                swapped.append((place, old, new))
                _put(place, new)
    try:
        yield
    finally:
        for place, old, new in swapped:
            if place.get() is new:
                _put(place, old)
