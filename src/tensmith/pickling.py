"""Pickling of objects that hold lambdas or local classes, with the standard `pickle` too.

Workers get the same small payload with every task. The last `MAX_KEPT` objects that were restored
from one are kept, so that a task neither traces nor compiles again.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from tensmith.moved_names import unpickle

MAX_KEPT = 32
MAX_KEPT_BYTES = 1 << 20


class _Pickling(threading.local):
    active = False


_pickling = _Pickling()
_restore_kept = functools.lru_cache(MAX_KEPT)(unpickle)


def _restore(payload: bytes) -> Any:
    return (_restore_kept if len(payload) <= MAX_KEPT_BYTES else unpickle)(payload)


def reduce_by_value(instance: Any) -> tuple[Any, ...]:
    """Implement `__reduce__` for a class that has `__getstate__` and `__setstate__`."""
    if _pickling.active:
        # One pickler sees the whole object, so a function that refers to itself is no problem.
        return object.__new__, (type(instance),), instance.__getstate__()
    import cloudpickle

    _pickling.active = True
    try:
        return _restore, (cloudpickle.dumps(instance),)
    finally:
        _pickling.active = False


def reduce_function(wrapper: Any) -> str | tuple[Any, ...]:
    """Do that for what wraps a function, unless another process can import it by its name."""
    module = wrapper.__module__
    found: Any = sys.modules.get(module) if module != "__main__" else None
    for name in wrapper.__qualname__.split("."):
        found = getattr(found, name, None)
    return str(wrapper.__qualname__) if found is wrapper else reduce_by_value(wrapper)
