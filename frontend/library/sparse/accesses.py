"""The reads and writes that the steps of loops make in the arrays that they carry.

They are logged in any order, each with its time, and then replayed. Until then, what a read finds
is a member that stands for it.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.graph import Node
from tensmith.frontend.library.sparse import sets
from tensmith.frontend.library.sparse.sets import NOTHING, Array, Bundle, Members

# The most steps times elements of one value, and the most accesses in all.
_MOST_ELEMENTS = 1 << 23
_READ, _SET, _ADD = range(3)


class Unsuited(Exception):
    """A loop cannot be followed in all its steps at once."""


def afford(count: int) -> None:
    """Give up if so many elements would take too much memory."""
    if count > _MOST_ELEMENTS:
        raise Unsuited


class Steps(NamedTuple):
    """The runs of one body. `times` orders them, by its first array first.

    `doubts` counts the branches around the body that may or may not be taken.
    """

    size: int
    times: tuple[Array, ...] = ()
    doubts: int = 0

    def within(self, parents: Array, *times: Array) -> Steps:
        """Return the runs of an inner body, each of which belongs to one of these."""
        return Steps(len(parents), (*(time[parents] for time in self.times), *times), self.doubts)


@dataclasses.dataclass(eq=False)
class Store:
    """The cells of an array that a loop carries. `version` changes with each write."""

    doubts: int
    version: object = dataclasses.field(default_factory=object)


class Stored(NamedTuple):
    """What a store held at one `version`. `starts` has its first cell for each run."""

    store: Store
    version: object
    starts: Array

    def check(self) -> None:
        """Give up if the store has been written to since, as the old sets are gone."""
        if self.version is not self.store.version:
            raise Unsuited

    def renewed(self) -> Stored:
        """Return the store's new contents. Those that anything else holds are then out of date."""
        self.store.version = object()
        return self._replace(version=self.store.version)


class _Read(Bundle):
    """What a read finds. It has one part once the log is replayed, and none before."""

    __slots__ = ()


def resolved(members: Members) -> Members:
    """Put what the reads among `members` have found in their place."""
    found = [member for member in members if type(member) is _Read and member.parts]
    if not found:
        return members
    return sets.any_of([members.difference(found), *(read.parts[0] for read in found)])


class Log:
    """Accesses to cells, which are numbered through all the stores."""

    def __init__(self) -> None:
        self.clock = itertools.count()
        self._cell_count = self._access_count = 0
        self._entries: list[tuple[list[Array], Array, Array, Array]] = []

    def new_store(self, steps: Steps, size: int) -> Stored:
        """Return a store that has `size` empty cells for each of the runs."""
        store, starts = Store(steps.doubts), self._cell_count + size * np.arange(steps.size)
        self._cell_count += size * steps.size
        afford(self._cell_count)
        return Stored(store, store.version, starts)

    def _cells(self, steps: Steps, array: Stored, places: Array) -> Array:
        self._access_count += steps.size * math.prod(places.shape[1:])
        afford(self._access_count)
        starts = array.starts.reshape(-1, *[1] * (places.ndim - 1))
        return np.where(places < 0, -1, starts + places)

    def _note(self, steps: Steps, kind: int, cells: Array, items: Array) -> None:
        kept = cells >= 0
        runs = np.nonzero(kept)[0]
        times = [*(time[runs] for time in steps.times), np.full(len(runs), next(self.clock))]
        self._entries.append((times, np.full(len(runs), kind), cells[kept], items[kept]))

    def read(self, steps: Steps, array: Stored, places: Array) -> Array:
        """Return the sets at flat `places`, whose first axis is that of the runs, or has size 1."""
        cells = self._cells(steps, array, places)
        reads = np.fromiter((_Read(()) for _ in range(cells.size)), object, cells.size)
        self._note(steps, _READ, cells, reads.reshape(cells.shape))
        return sets.singletons(reads, cells.shape)

    def write(self, steps: Steps, array: Stored, places: Array, items: Array, adds: bool) -> None:
        """Set or add to the sets at flat `places`. A place of -1 is left out."""
        cells, is_sure = self._cells(steps, array, places), steps.doubts == array.store.doubts
        kind = _SET if is_sure and not adds else _ADD
        self._note(steps, kind, cells, np.broadcast_to(items, cells.shape))

    def replay(self) -> Array:
        """Make the accesses in order, and return the last set of each cell."""
        contents: list[Members] = [NOTHING] * self._cell_count
        if self._entries:
            depth = max(len(entry[0]) for entry in self._entries)
            padded = [[*t, *[0 * t[0]] * (depth - len(t))] for t, *_ in self._entries]
            order = np.lexsort(np.concatenate(padded, 1)[::-1])
            columns = list(zip(*self._entries, strict=True))[1:]
            accesses = zip(*(np.concatenate(x)[order].tolist() for x in columns), strict=True)
            for kind, cell, item in accesses:
                if kind == _READ:
                    item.parts = (contents[cell],)
                elif kind == _SET:
                    contents[cell] = resolved(item)
                elif item:
                    contents[cell] = sets.either(contents[cell], resolved(item))
        return np.fromiter(contents, object, len(contents))


def all_places(shape: Sequence[Any]) -> Array:
    """Return the flat place of each element of an array, behind an axis of size 1."""
    return np.arange(math.prod(shape)).reshape(1, *shape)


def places_of(node: Node, indices: Sequence[Array]) -> Array:
    """Return the flat places that a node reads or writes. Each index has an axis of runs first."""
    name, shape = node.primitive.name, node.operands[0].type.shape
    whole: list[Any] = list(shape)
    strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
    if name in ("slice", "update_slice"):
        window = node.results[0] if name == "slice" else node.operands[1]
        starts, steps = node.params["starts"], node.params["steps"]
        counts: list[Any] = list(window.type.shape)
        return _offsets(counts, np.multiply(strides, steps))[None] + int(np.dot(starts, strides))
    if name in ("gather", "scatter"):
        rest, limits = _offsets(whole[len(indices) :], strides[len(indices) :]), whole
    else:
        window = node.results[0] if name == "dynamic_slice" else node.operands[1]
        counts = list(window.type.shape)
        rest, limits = _offsets(counts, strides), list(np.subtract(whole, counts) + 1)
    inside = [np.clip(index, 0, limit - 1) for index, limit in zip(indices, limits, strict=False)]
    firsts = sum(index * stride for index, stride in zip(inside, strides, strict=False))
    afford(np.size(firsts) * rest.size)
    places: Array = np.add.outer(firsts, rest)
    if name == "scatter":
        places[np.any(np.not_equal(inside, indices), 0)] = -1
    return places


def _offsets(counts: Sequence[int], strides: Any) -> Array:
    return np.tensordot(np.array(strides, np.int64), np.indices(counts), 1)
