"""Arrays that share memory or not, as the values of a call decide.

After `y = a if c else b`, or a loop that swaps two buffers, `y` has a memory of its own, with a
link to each that it may be, or be part of. A write to one end of a link puts the new values into
the other, where they are shared. Any two memories that may overlap are linked directly, so a write
follows links one step only. What no write needs is dead code.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.aliasing import Memory, Path, Unavailable, Writable
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.capture.flow.joins import FLAG, NOTHING, Kind
from tensmith.frontend.graph import Type
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.indexing import gather, scatter
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Value, type_of


class Tie(enum.Enum):
    """How an array may share memory with another. The comments say what the link's value is."""

    # Whether they are one array.
    WHOLE = enum.auto()
    # For each element its place in the other, counted from 1, or 0 if it has none.
    PART = enum.auto()
    # Whether they may overlap, in a way that cannot be followed.
    UNKNOWN = enum.auto()


class LinkLabel(NamedTuple):
    """Names the link from the array labelled `own` to a memory, or to another labelled array."""

    own: Hashable
    target: Hashable
    tie: Tie

    @property
    def absent(self) -> Any:
        """The link's value where nothing is shared."""
        return NOTHING if self.tie is Tie.PART else False

    def kind(self, own: Kind) -> Kind:
        """Return the kind of the link's value, from that of its array."""
        return Kind(Type(own.type.shape, np.int64), False) if self.tie is Tie.PART else FLAG


def _flat(value: Value) -> Value:
    return strict.reshape(value, (type_of(value).size,))


def _numbered(shape: Shape) -> Value:
    return strict.reshape(e.add(strict.iota(Type(shape, bool).size), 1), shape)


def _gathered(source: Value, places: Value, otherwise: Value) -> Value:
    found = gather(_flat(source), e.maximum(e.subtract(places, 1), 0))
    return e.where(e.greater(places, 0), found, otherwise)


def _scattered(target: Value, places: Value, values: Value) -> Value:
    """Put `values` in their `places`. One that has none repeats another's write, or a value."""
    flat, places, values = _flat(target), _flat(places), _flat(values)
    last = reductions.argmax(places)
    spare = e.where(places[last] > 0, values[last], flat[0])
    indices = e.maximum(e.where(places > 0, places, places[last]) - 1, 0)
    result = scatter(flat, e.where(places > 0, values, spare), indices, mode="set")
    return strict.reshape(result, type_of(target).shape)


def _inverted(places: Value, shape: Shape) -> Value:
    """Return the places of the elements of the other array, which has this shape."""
    none = strict.zeros(Type(shape, np.int64))
    return _scattered(none, places, _numbered(type_of(places).shape))


class Link:
    """One direction of a link. It keeps no memory alive.

    It `is_forward` if it starts at the array that the value describes, which `name` has.
    """

    __slots__ = ("_other", "is_forward", "name", "tie", "value")

    def __init__(self, other: Memory, tie: Tie, value: Value, name: str, is_forward: bool) -> None:
        self._other = weakref.ref(other)
        self.tie, self.value, self.name, self.is_forward = tie, value, name, is_forward

    @property
    def other(self) -> Memory | None:
        """The memory at the far end, while that is of any use."""
        other = self._other()
        return other if other is not None and regions.is_open(other.scope) else None

    def places(self, shape: Shape) -> Value:
        """Return where the elements of the near end, of this shape, are in the far one."""
        if self.tie is Tie.WHOLE:
            return e.where(self.value, _numbered(shape), 0)
        return self.value if self.is_forward else _inverted(self.value, shape)

    def follow(self, memory: Memory) -> None:
        other = self.other
        if other is None or isinstance(other.value, Unavailable) or _can_wait(memory, other):
            return
        if self.tie is Tie.UNKNOWN:
            message = (
                f"{self.name!r} may be a view of another array, as traced values decide, and one "
                f"of the two was written to at {regions.here()}; assign a .copy() to {self.name!r}"
            )
            other.store(Unavailable(message))
        elif self.tie is Tie.WHOLE:
            other.store(e.where(self.value, memory.read(), other.read()))
        elif self.is_forward:
            other.store(_scattered(other.read(), self.value, memory.read()))
        else:
            other.store(_gathered(memory.read(), self.value, other.read()))


def _can_wait(memory: Memory, other: Memory) -> bool:
    """Tell whether the loop that is being traced updates `other` itself, when it has ended."""
    region = next((region for region in regions.outwards() if region.loop is not None), None)
    if region is None or region.is_around(other) or region.loop.carries_memory(other):
        return False
    return not region.is_around(memory) or bool(region.loop.is_slot(memory))


def links_of(memory: Memory) -> Iterator[tuple[Link, Memory]]:
    """Yield each link that still leads somewhere, and where."""
    for link in memory.links:
        if isinstance(link, Link) and (other := link.other) is not None:
            yield link, other


def connect(label: LinkLabel, value: Value, arrays: Mapping[Any, Any], name: str) -> None:
    """Make a link between labelled `arrays`, or from one of them. `name` is its variable."""
    own = arrays[label.own].memory
    other = label.target if isinstance(label.target, Memory) else arrays[label.target].memory
    other.links = [link for link, _ in links_of(other)]
    own.links.append(Link(other, label.tie, value, name, True))
    other.links.append(Link(own, label.tie, value, name, False))


def _part(path: Path, whole: Value) -> Value:
    for lens in path:
        whole = lens.get(whole)
    return whole


def _is_exact(array: Writable) -> bool:
    return all(lens.is_exact for lens in array.path)


def shares_of(array: Any) -> Iterator[tuple[Memory, Tie, Value]]:
    """Yield each memory that an array may share elements with, and how."""
    if not isinstance(array, Writable) or not array.type.shape or 0 in array.type.shape:
        return
    memory, path = array.memory, array.path
    shape = memory.origin.type.shape
    for link, other in [(None, memory), *links_of(memory)]:
        if not _is_exact(array) or link and link.tie is Tie.UNKNOWN:
            yield other, Tie.UNKNOWN, True
        elif not path and (link is None or link.tie is Tie.WHOLE):
            yield other, Tie.WHOLE, True if link is None else link.value
        else:
            yield other, Tie.PART, _part(path, link.places(shape) if link else _numbered(shape))


def _with_view(array: Writable, tie: Tie, value: Value, view: Writable) -> tuple[Tie, Value]:
    """Return how `array` shares memory with `view`, given how it does with the view's memory."""
    if array.memory is view.memory and array.path == view.path:
        return Tie.WHOLE, True
    if not view.path:
        return tie, value
    if tie is Tie.UNKNOWN or not _is_exact(view):
        return Tie.UNKNOWN, True
    shape = view.memory.origin.type.shape
    in_view = _inverted(_part(view.path, _numbered(shape)), shape)
    if tie is Tie.WHOLE:
        return Tie.PART, e.where(value, in_view, 0)
    return Tie.PART, _gathered(in_view, value, 0)


def relations(
    arrays: Mapping[Any, Any], is_older: Callable[[Memory], bool]
) -> dict[LinkLabel, Any]:
    """Find how labelled arrays share elements with older memory, and with those before them."""
    found: dict[LinkLabel, Any] = {}
    holders: dict[Memory, list[Hashable]] = {}

    def add(own: Hashable, target: Hashable, tie: Tie, value: Value) -> None:
        earlier = found.setdefault(label := LinkLabel(own, target, tie), value)
        if earlier is not value and earlier is not True:
            found[label] = value if value is True else e.maximum(earlier, value)

    for label, array in arrays.items():
        shares = list(shares_of(array))
        for memory, tie, value in shares:
            if is_older(memory):
                add(label, memory, tie, value)
            for other in holders.get(memory, ()):
                add(label, other, *_with_view(array, tie, value, arrays[other]))
        if shares:
            holders.setdefault(array.memory, []).append(label)
    return found
