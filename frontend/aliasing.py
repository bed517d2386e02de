"""Mutable arrays on top of an immutable graph.

Arrays that share memory in NumPy share a `Memory` here. It holds the value of the whole, and a
write replaces that value. A view is a memory and a path of lenses, and is read again after a write.
"""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend import source
from tensmith.frontend.graph import Source, Var
from tensmith.frontend.tracing import (
    Scope,
    Tracer,
    Value,
    current_scope,
    make_tracer,
    reopened,
    stage,
)


class Lens(Protocol):
    """One step from an array to a view of it."""

    @property
    def is_exact(self) -> bool:
        """Whether each element of the part is certain to be one element of the whole."""

    def get(self, whole: Value) -> Value:
        """Return the part."""

    def put(self, whole: Value, part: Value) -> Value:
        """Return `whole` with another part."""

    def strided(self, whole: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Return an array with the strides that NumPy gives the part. No element may be read."""


Path: TypeAlias = tuple[Lens, ...]


class Link(Protocol):
    """Ties a memory to another, which it may or may not be when the code runs."""

    def follow(self, memory: Memory) -> None:
        """Bring the other memory up to date, after a write to `memory`."""


@dataclasses.dataclass(frozen=True, slots=True)
class Unavailable:
    """Stands where a value cannot be had. It is an error only to use it."""

    message: str


class UnavailableError(TraceError):
    """Two ways through the code leave values that no one traced value can stand for."""


class Journal:
    """What the body of a Python loop or branch, traced in `scope`, does to older memory."""

    def __init__(self, scope: Scope, outer: Journal | None) -> None:
        self.scope = scope
        self.outer = outer
        self.overwritten: dict[Memory, Tracer | Unavailable] = {}
        self.linked_reads: set[Memory] = set()


class _Recording(threading.local):
    journal: Journal | None = None


recording = _Recording()


class Memory:
    """The elements of an array and of its views. `scope` made it, and `origin` is its first value.

    `guard` is called before a write, and told whether that is an item assignment.
    `is_in_c_order` says that NumPy is certain to lay the elements out so.
    """

    __slots__ = (
        "__weakref__", "guard", "is_in_c_order", "links", "origin", "scope", "value", "written_at",
    )  # fmt: skip

    def __init__(self, value: Tracer) -> None:
        self.origin = make_tracer(value.read(), value.scope)
        self.value: Tracer | Unavailable = self.origin
        self.scope = value.scope
        self.guard: Callable[[bool], None] | None = None
        self.is_in_c_order = False
        self.links: list[Link] = []
        self.written_at: Source | None = None

    def note_read(self) -> None:
        if self.links and recording.journal is not None:
            recording.journal.linked_reads.add(self)

    def read(self, path: Path = ()) -> Tracer:
        """Return the present value of a part."""
        if isinstance(self.value, Unavailable):
            raise UnavailableError(self.value.message)
        value = self.value
        for lens in path:
            value = lens.get(value)
        return value

    def with_part(self, path: Path, part: Value) -> Value:
        """Return the value that the whole would have with another part."""
        wholes = [self.read()] if path else []
        for lens in path[:-1]:
            wholes.append(lens.get(wholes[-1]))
        for lens, whole in zip(path[::-1], wholes[::-1], strict=True):
            part = lens.put(whole, part)
        return part

    def store(self, value: Value | Unavailable) -> None:
        """Replace the whole, and leave linked memory as it is."""
        scope, journal = current_scope(), recording.journal
        while scope is not self.scope:
            if journal is None or journal.scope is not scope:
                raise TraceError(
                    "cannot write to an array from outside the function that is being traced; "
                    "pass it in as the carry or an operand and return the new value, write to a "
                    "copy, or use Python's own `for`, `while` and `if`"
                )
            scope, journal = journal.scope.parent, journal.outer
        if recording.journal is not None and recording.journal.scope is not self.scope:
            recording.journal.overwritten.setdefault(self, self.value)
        self.value = value if isinstance(value, Unavailable) else fresh(value)

    def write(self, path: Path, part: Value, *, is_item: bool = False) -> None:
        """Do what the user's write to a part does."""
        if self.guard is not None:
            self.guard(is_item)
        self.note_read()
        self.store(self.with_part(path, part))
        self.written_at = self.written_at or source.current.source or source.caller()
        for link in list(self.links):
            link.follow(self)


class Writable(Tracer):
    """A tracer that can be assigned to. It gets a `Memory` when it is first written or viewed.

    `variable` and `scope` then say what it was when that memory had the value `_seen`.
    """

    __slots__ = ("_home", "_memory", "_seen", "path")

    def __init__(self, variable: Var, scope: Scope | None) -> None:
        super().__init__(variable, scope)
        self._home = scope
        self._memory: Memory | None = None
        self._seen: Tracer | Unavailable | None = None
        self.path: Path = ()

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            self.attach(Memory(self))
        assert self._memory is not None
        return self._memory

    @property
    def has_memory(self) -> bool:
        return self._memory is not None

    @property
    def is_scalar(self) -> bool:
        """Whether this acts as a number does, which no operator changes in place."""
        return self._memory is None and not self.variable.type.shape

    def attach(self, memory: Memory, path: Path = (), *, seen: Tracer | None = None) -> None:
        """Make this stand for a part of `memory`. It is that part now, or else of `seen`."""
        self._memory, self.path, self.weak = memory, path, False
        self._seen = memory.value if seen is None else seen

    def read(self) -> Var:
        memory = self._memory
        if memory is not None:
            if memory.links:
                memory.note_read()
            if memory.value is not self._seen:
                self._catch_up(memory)
        return self.variable

    @source.operation("reading an array")
    def _catch_up(self, memory: Memory) -> None:
        value = memory.read()
        if self.path:
            # In the outermost scope possible, so that it stays valid until the memory changes.
            with reopened(max(self._home, value.scope, key=lambda s: s.depth if s else 0)):
                value = memory.read(self.path)
        self.variable, self.scope, self._seen = value.read(), value.scope, memory.value

    def overwrite(self, value: Tracer) -> None:
        """Replace every element, as an operator such as `+=` does."""
        self.memory.write(self.path, value)
        if not self.path:
            # The function now has values of its own in the array, and may go on to change them.
            self.memory.guard = None
        value = fresh(value)
        self.variable, self.scope, self._seen = value.variable, value.scope, self.memory.value


def mark_view(view: Any, base: Any, lens: Lens) -> None:
    """Record that `view`, which `lens` has just taken from `base`, shares memory with it."""
    if isinstance(view, Writable) and isinstance(base, Writable) and view is not base:
        if not base.is_scalar:
            view.attach(base.memory, (*base.path, lens))


def mark_wrapper(array: Any, wrapped: np.ndarray[Any, Any]) -> None:
    """Record that uncompiled, `array` would be the NumPy array `wrapped` itself."""
    owner = weakref.ref(wrapped.base if type(wrapped.base) is np.ndarray else wrapped)

    def guard(is_item: bool) -> None:
        if owner() is None:
            return
        if is_item:
            raise TraceError(
                "cannot write to a NumPy array through ts.asarray; write to a copy (ts.array)"
            )
        source.warn("this update does not reach the NumPy array that ts.asarray was given")

    if isinstance(array, Writable) and wrapped.ndim:
        array.memory.guard = guard


def fresh(value: Value) -> Value:
    """Return `value` as a result: not weak, writable, and sharing memory with nothing."""
    if isinstance(value, Tracer):
        variable = value.read()
        if value.scope is current_scope() or current_scope() is None:
            return type(value)(variable, value.scope)
    elif current_scope() is None:
        array = np.asarray(value)
        return array if array.flags.owndata and array.flags.writeable else array.copy()
    return stage(value)


def written_memory(array: Any) -> Memory | None:
    """Return the memory of a traced array, if that has been written to."""
    if isinstance(array, Writable) and array.has_memory:
        return array.memory if array.memory.value is not array.memory.origin else None
    return None


def is_returned(memory: Memory, results: Iterable[Any]) -> bool:
    """Tell whether one of `results` is, or may be, an array in `memory`."""
    arrays = [x for x in results if isinstance(x, Writable) and x.has_memory]
    return any(x.memory is memory or bool(x.memory.links and memory.links) for x in arrays)
