"""Arrays of sets, whose members are the positions of inputs.

A set that outgrows `_MOST_MEMBERS` becomes one `Bundle`, which is opened only at the end. So
`x - mean(x)` takes two members for each element, and the work follows the size of the result.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import LimitError

Array: TypeAlias = np.ndarray[Any, Any]
Members: TypeAlias = frozenset[Any]

MOST_ENTRIES = 1 << 28
NOTHING: Members = frozenset()
_MOST_MEMBERS = 64


class Bundle:
    """A member that stands for all of several sets. `serial` tells the order of their making."""

    __slots__ = ("parts", "serial")
    _serials = itertools.count()

    def __init__(self, parts: Sequence[Members]) -> None:
        self.parts, self.serial = parts, next(self._serials)


def either(a: Members, b: Members) -> Members:
    """Return the union of two sets."""
    if not a or not b or a is b:
        return a or b
    both = a | b
    return both if len(both) <= _MOST_MEMBERS else frozenset([Bundle((a, b))])


def any_of(sets: Iterable[Members]) -> Members:
    """Return the union of any number of sets."""
    parts = list(set(sets))
    if len(parts) <= _MOST_MEMBERS and len(joined := NOTHING.union(*parts)) <= _MOST_MEMBERS:
        return joined
    return frozenset([Bundle(parts)])


union = np.frompyfunc(either, 2, 1)


def is_pattern(x: Any) -> bool:
    """Tell whether `x` is an array of sets."""
    return isinstance(x, np.ndarray) and x.dtype == object


def filled(shape: Sequence[Any], members: Members = NOTHING) -> Array:
    """Return a read-only array that has one set throughout."""
    return np.broadcast_to(np.array(members, object), shape)


def singletons(members: Iterable[Any], shape: Sequence[int]) -> Array:
    """Return an array with a set of its own for each member."""
    sets = (frozenset([member]) for member in members)
    return np.fromiter(sets, object, math.prod(shape)).reshape(shape)


def merged(x: Array, axes: Iterable[int]) -> Array:
    """Unite the sets along `axes`, which stay with the size 1."""
    axes = list(axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    # Along an axis that is only broadcast, one set is as good as all.
    x = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
    own = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = moved.reshape(math.prod(own), math.prod(x.shape[axis] for axis in axes)).tolist()
    return np.broadcast_to(np.fromiter(map(any_of, rows), object, len(rows)).reshape(own), shape)


def joined(values: Iterable[Any]) -> Any:
    """Unite, element by element, those of `values` that are patterns. With none, return None."""
    found = list(filter(is_pattern, values))
    return np.asarray(functools.reduce(union, found), object) if found else None


def _check_size(count: int) -> None:
    if count > MOST_ENTRIES:
        raise LimitError(
            f"the pattern has more than {MOST_ENTRIES:,} entries; an index that is traced counts "
            "as reading every element, so close over arrays of indices"
        )


def _positions(members: Iterable[Any], opened: Mapping[Bundle, Array]) -> Array:
    """Return, in order, the positions among `members` and inside their bundles."""
    plain, arrays, seen, pending = [], [], set[Bundle](), list(members)
    while pending:
        if type(member := pending.pop()) is int:
            plain.append(member)
        elif member not in seen:
            seen.add(member)
            if member in opened:
                arrays.append(opened[member])
            else:
                pending += itertools.chain(*member.parts)
    ordered = np.sort(np.concatenate([np.array(plain, np.int64), *arrays]), kind="stable")
    distinct: Array = ordered[np.diff(ordered, prepend=-1) != 0]
    return distinct


def compressed_rows(rows: Sequence[Members]) -> tuple[Array, Array]:
    """Return `(indices, indptr)` of the matrix that has these sets as its rows."""
    serial, repeats = operator.attrgetter("serial"), collections.Counter(rows)
    held = {row: own for row in repeats if (own := [m for m in row if type(m) is not int])}
    # A row is at least as long as its last bundle, which refuses a huge pattern early.
    weights: collections.Counter[Bundle] = collections.Counter()
    for row, bundles in held.items():
        weights[max(bundles, key=serial)] += repeats[row]
    opened: dict[Bundle, Array] = {}
    least = 0
    for bundle in sorted({*itertools.chain(*held.values())}, key=serial):
        opened[bundle] = _positions([bundle], opened)
        _check_size(least := least + weights[bundle] * len(opened[bundle]))
    long, total = {}, 0
    for row in held:
        long[row] = _positions(row, opened)
        _check_size(total := total + repeats[row] * len(long[row]))
    indptr = np.cumsum([0, *(len(long.get(row, row)) for row in rows)])
    lists = (long[row].tolist() if row in long else sorted(row) for row in rows)
    return np.fromiter(itertools.chain.from_iterable(lists), np.int64, indptr[-1]), indptr
