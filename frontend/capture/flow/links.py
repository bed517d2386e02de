"""Arrays that share memory or not, as the values of a call decide.

After `y = a if c else b`, or a loop that swaps two buffers, `y` has a memory of its own, with a
link to each that it may be. A write to one end of a link selects the new values into the other.
Any two memories that may overlap are linked directly, so a write follows links one step only.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tensmith.frontend import source
from tensmith.frontend.aliasing import Memory, Path, Unavailable, Writable
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.tracing import Value

# The two parts that are the same elements, or None if it is not known how the arrays overlap.
Overlap: TypeAlias = tuple[Path, Path] | None


class Share(NamedTuple):
    """Says that a part of some array is a part of `memory`."""

    memory: Memory
    overlap: Overlap


def _flipped(overlap: Overlap) -> Overlap:
    return overlap and (overlap[1], overlap[0])


def narrowed(overlap: Overlap, path: Path) -> Overlap:
    """Return the overlap with a view of the second array, from that with the array itself."""
    if overlap is None:
        return None
    first, second = overlap
    if path[: len(second)] == second:
        return first + path[len(second) :], ()
    return (first, second[len(path) :]) if second[: len(path)] == path else None


class Link:
    """One direction of a link, which holds where `condition` does. It keeps no memory alive."""

    __slots__ = ("_other", "condition", "name", "overlap")

    def __init__(self, other: Memory, overlap: Overlap, condition: Value, name: str) -> None:
        self._other = weakref.ref(other)
        self.overlap, self.condition, self.name = overlap, condition, name

    @property
    def other(self) -> Memory | None:
        """The memory at the far end, while that is of any use."""
        other = self._other()
        return other if other is not None and regions.is_open(other.scope) else None

    def follow(self, memory: Memory) -> None:
        other = self.other
        if other is None or isinstance(other.value, Unavailable) or _can_wait(memory, other):
            return
        if self.overlap is None:
            other.store(
                Unavailable(
                    f"{self.name!r} may be a view of another array, as traced values decide, and "
                    f"one of the two was written to at {source.caller().location}; assign a "
                    f".copy() to {self.name!r}"
                )
            )
            return
        own, theirs = self.overlap
        part = e.where(self.condition, memory.read(own), other.read(theirs))
        other.store(other.with_part(theirs, part))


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


def connect(memory: Memory, share: Share, condition: Value, name: str) -> None:
    """Link two memories. `name` is the variable that has the first."""
    share.memory.links = [link for link, _ in links_of(share.memory)]
    memory.links.append(Link(share.memory, share.overlap, condition, name))
    share.memory.links.append(Link(memory, _flipped(share.overlap), condition, name))


def add_share(shares: dict[Any, Value], key: Any, condition: Value) -> None:
    """Add one more case in which the sharing that `key` stands for holds."""
    earlier = shares.get(key, False)
    if earlier is False or condition is True:
        shares[key] = condition
    elif earlier is not True:
        shares[key] = e.logical_or(earlier, condition)


def shares_of(array: Any) -> dict[Share, Value]:
    """Return what an array may share memory with, and for each the condition."""
    if not isinstance(array, Writable) or not array.type.shape:
        return {}
    found: dict[Share, Value] = {Share(array.memory, ((), array.path)): True}
    for link, other in links_of(array.memory):
        overlap = _flipped(narrowed(_flipped(link.overlap), array.path))
        add_share(found, Share(other, overlap), link.condition)
    return found


def relations(
    arrays: dict[Any, Any], is_older: Callable[[Memory], bool], is_lasting: Callable[[Path], bool]
) -> dict[tuple[Any, Any, Overlap], Value]:
    """Find how the arrays at the end of a body share memory, with older memory or each other.

    A key has an array's label, then the memory or the label of an earlier array, then the overlap.
    A path that is not `is_lasting` means nothing outside the body.
    """
    found: dict[tuple[Any, Any, Overlap], Value] = {}
    holders: dict[Memory, list[Any]] = {}

    def add(label: Any, target: Any, overlap: Overlap, condition: Value) -> None:
        if overlap is None or not all(map(is_lasting, overlap)):
            overlap, condition = None, True
        add_share(found, (label, target, overlap), condition)

    for label, array in arrays.items():
        shares = shares_of(array)
        for (memory, overlap), condition in shares.items():
            if is_older(memory):
                add(label, memory, overlap, condition)
            for other in holders.get(memory, ()):
                add(label, other, narrowed(overlap, arrays[other].path), condition)
        if shares:
            holders.setdefault(array.memory, []).append(label)
    return found
