"""From the arguments of a call to the code that takes them, for every kind of compiled function.

The first call of a kind goes the long way, which is the subclass's, and leaves a shortcut. The key
of a shortcut is the keywords, and the shape and dtype of each array or the type of each number.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from tensmith.runtime.signature import Array

# How many kinds of call a function remembers. The oldest goes first.
MAX_REMEMBERED = 256
WEAK_DTYPES: dict[type, np.dtype[Any]] = {
    kind: np.dtype(kind) for kind in (bool, int, float, complex)
}
# What `gather` raises to send a call the long way, which has the words for what is wrong with it.
_UNUSUAL = (AttributeError, OverflowError, RecursionError, TypeError)

# Takes checked arrays, one for each input, and returns the flat results.
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
Nester: TypeAlias = Callable[[list[Array]], Any]
Shortcut: TypeAlias = tuple[Runner, Nester]


class Gathered(NamedTuple):
    """The key of a call that has no shortcut yet, and the arrays that a shortcut would be given."""

    key: tuple[Any, ...]
    arrays: list[Array]


def remember(table: dict[Any, Any], key: Any, value: Any, limit: int = MAX_REMEMBERED) -> None:
    """Store `value`, and drop the oldest entry of a full table. Threads need no lock for it."""
    table[key] = value
    if len(table) > limit:
        for oldest in list(table)[:-limit]:
            table.pop(oldest, None)


def _refuse(value: Any, key: list[Any], arrays: list[Array]) -> None:
    raise TypeError(type(value))


def gather(
    values: Iterable[Any],
    key: list[Any],
    arrays: list[Array],
    gather_other: Callable[[Any, list[Any], list[Array]], None] = _refuse,
) -> None:
    """Extend `key` with the kind of each array or number, and `arrays` with its value."""
    for x in values:
        kind: Any = type(x)
        if kind is ndarray:
            key += x.shape, x.dtype
            flags = x.flags
            if flags.c_contiguous and flags.aligned:
                arrays.append(x)
            else:
                key.append("copied")
                arrays.append(x.copy())
        elif kind in WEAK_DTYPES:
            key.append(kind)
            arrays.append(np.array(x, WEAK_DTYPES[kind]))
        elif isinstance(x, (np.number, np.bool_)):
            key.append(x.dtype)
            arrays.append(np.array(x))
        else:
            gather_other(x, key, arrays)


def same_types(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Tell whether code that takes the `first` arrays also takes the `second`."""
    return [(x.shape, x.dtype) for x in first] == [(x.shape, x.dtype) for x in second]


class ArgumentBinder:
    """The base of all that is called with arrays: jitted functions, Programs and loaded code."""

    def __init__(self) -> None:
        self._shortcuts: dict[tuple[Any, ...], Shortcut] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inlined():
            return self._bind_and_call(args, kwargs, None)
        key: list[Any] = []
        if not kwargs:
            # What `gather` does, for the commonest call: nothing but arrays that are ready.
            for x in args:
                if type(x) is not ndarray or not x.flags.carray:
                    break
                key += x.shape, x.dtype
            else:
                if shortcut := self._shortcuts.get(tuple(key)):
                    run, nest = shortcut
                    return nest(run(args))
            key.clear()
        arrays: list[Array] = []
        try:
            self._gather(args, kwargs, key, arrays)
            shortcut = self._shortcuts.get(tuple(key))
        except _UNUSUAL:
            gathered = None
        else:
            if shortcut is not None:
                run, nest = shortcut
                return nest(run(arrays))
            gathered = Gathered(tuple(key), arrays)
        return self._bind_and_call(args, kwargs, gathered)

    def _is_inlined(self) -> object:
        """Tell whether a call now would become part of a trace, whatever its arguments."""
        return False

    def _gather(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], key: list[Any], arrays: list[Array]
    ) -> None:
        """Fill in the key of a call and its arrays, or raise one of `_UNUSUAL`."""
        key += kwargs
        gather((*args, *kwargs.values()), key, arrays)

    def _bind_and_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], gathered: Gathered | None
    ) -> Any:
        """Go the long way. Where `gathered` holds the right arrays, leave a shortcut."""
        raise NotImplementedError
