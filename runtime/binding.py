"""From the arguments of a call to the code that takes them, for every kind of compiled function.

The first call of a kind goes the long way, which is the subclass's, and leaves a shortcut. The key
of a shortcut is the keywords, and the shape and dtype of each array or the type of each number.
A kind that keeps coming gets a shorter way still; see `quick.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from tensmith.runtime.signature import Array

if TYPE_CHECKING:
    from tensmith.runtime.quick import QuickCall

# How many kinds of call a function remembers. The oldest goes first.
MAX_REMEMBERED = 256
# Writing a quick call takes as long as a hundred tiny calls, so a kind of call must earn it.
_CALLS_UNTIL_QUICK = 16
WEAK_DTYPES: dict[type, np.dtype[Any]] = {
    kind: np.dtype(kind) for kind in (bool, int, float, complex)
}
# What `gather` raises to send a call the long way, which has the words for what is wrong with it.
_UNUSUAL = (AttributeError, OverflowError, RecursionError, TypeError)

# Takes checked arrays, one for each input, and returns the flat results.
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
Nester: TypeAlias = Callable[[list[Array]], Any]


class _Shortcut:
    """The code for one kind of call, and in time its `QuickCall`, if it has one."""

    __slots__ = ("calls_until_quick", "nest", "quick", "run")

    def __init__(self, run: Runner, nest: Nester) -> None:
        self.run, self.nest = run, nest
        self.quick: QuickCall | None = None
        self.calls_until_quick = _CALLS_UNTIL_QUICK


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


def _are_all_gathered(args: Sequence[Any], key: list[Any]) -> bool:
    """Tell whether each argument of the call with this `key` is one array or number of its code."""
    plain: list[Any] = []
    try:
        gather(args, plain, [])
    except _UNUSUAL:
        return False
    return list(map(type, plain)) == list(map(type, key))


def _no_quick_call(args: tuple[Any, ...]) -> None:
    return None


class ArgumentBinder:
    """The base of all that is called with arrays: jitted functions, Programs and loaded code."""

    def __init__(self) -> None:
        self._shortcuts: dict[tuple[Any, ...], _Shortcut] = {}
        # The quick call that served last, which is the likeliest to serve next.
        self._try_quickly: Callable[[tuple[Any, ...]], Any] = _no_quick_call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := self._try_quickly(args)) is not None:
            return result
        if self._is_inlined():
            return self._bind_and_call(args, kwargs, None)
        key: list[Any] = []
        arrays: list[Array] = []
        try:
            self._gather(args, kwargs, key, arrays)
            shortcut = self._shortcuts.get(tuple(key))
        except _UNUSUAL:
            gathered = None
        else:
            if shortcut is not None:
                result = shortcut.nest(shortcut.run(arrays))
                if not kwargs and (shortcut.quick or shortcut.calls_until_quick):
                    self._quicken(shortcut, args, key)
                return result
            gathered = Gathered(tuple(key), arrays)
        return self._bind_and_call(args, kwargs, gathered)

    def _leave_shortcut(self, gathered: Gathered, run: Runner, nest: Nester) -> None:
        remember(self._shortcuts, gathered.key, _Shortcut(run, nest))

    def _quicken(self, shortcut: _Shortcut, args: tuple[Any, ...], key: list[Any]) -> None:
        """Count a call that went by a shortcut, and let the next of its kind be quick if it can."""
        if shortcut.quick is None:
            shortcut.calls_until_quick = max(shortcut.calls_until_quick - 1, 0)
            if not shortcut.calls_until_quick and _are_all_gathered(args, key):
                from tensmith.runtime.quick import quick_call

                shortcut.quick = quick_call(shortcut.run, shortcut.nest, args, self._is_inlined)
        elif shortcut.quick.is_retired:
            shortcut.quick, shortcut.calls_until_quick = None, _CALLS_UNTIL_QUICK
        self._try_quickly = shortcut.quick.call if shortcut.quick else _no_quick_call

    @staticmethod
    def _is_inlined() -> object:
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
