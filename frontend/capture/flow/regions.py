"""Regions: the bodies of Python branches and loops, while they are traced in scopes of their own.

A region runs once for many outcomes, so all that it changes must be known. It records each change
to a variable, an item, an attribute or an array, and undoes them when it closes. Any other side
effect is stopped before it happens.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator
from types import CellType
from typing import Any, NamedTuple

from tensmith.errors import TraceError
from tensmith.frontend import source
from tensmith.frontend.aliasing import Journal, Memory, recording
from tensmith.frontend.graph import Source, Var
from tensmith.frontend.tracing import Scope, current_scope

# What a place holds while it is unbound.
MISSING: Any = type("Missing", (), {})()


class Place(NamedTuple):
    """Where Python keeps a value: a cell, an item or an attribute. `name` is for messages."""

    owner: Any
    key: Any
    name: str
    is_attribute: bool = False

    @property
    def identity(self) -> Hashable:
        return id(self.owner), self.key

    def get(self) -> Any:
        if self.is_attribute:
            return getattr(self.owner, self.key, MISSING)
        try:
            return (
                self.owner.cell_contents if type(self.owner) is CellType else self.owner[self.key]
            )
        except (ValueError, LookupError):
            return MISSING

    def set(self, value: Any) -> None:
        owner, is_cell = self.owner, type(self.owner) is CellType
        if not is_cell and not self.is_attribute:
            if value is MISSING:
                owner.pop(self.key, None)
            else:
                owner[self.key] = value
        elif value is not MISSING:
            setattr(owner, "cell_contents" if is_cell else self.key, value)
        elif self.get() is not MISSING:
            delattr(owner, "cell_contents" if is_cell else self.key)


def variables_of(function: Callable[..., Any]) -> dict[str, Place]:
    """Return the variables that a function shares with the one around it."""
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: Place(cell, None, name) for name, cell in pairs}


class Unroll(BaseException):
    """A loop that need not stay a loop cannot. No `except` clause of the user's catches this."""

    def __init__(self, region: Region, reason: str) -> None:
        self.region, self.reason = region, reason


class Refusal(BaseException):
    """Takes an error past the user's `except` clauses, which are not meant for it."""

    def __init__(self, error: TraceError) -> None:
        self.error = error


class Facts(NamedTuple):
    """What is known of a traced value; see `facts`."""

    reach: float | None
    cost: float


@dataclasses.dataclass(slots=True)
class Session:
    """What the functions of one outermost trace share."""

    root: Scope | None = None
    facts: dict[Var, Facts] = dataclasses.field(default_factory=dict)
    # By `id`, the lists and such that may be two objects at once, and the name of their variable.
    frozen: dict[int, tuple[Any, str]] = dataclasses.field(default_factory=dict)
    # For each `try` that is running, a function that gives what it catches.
    handlers: list[Callable[[], Any]] = dataclasses.field(default_factory=list)
    # The last exception that the user raised, and where.
    raised: tuple[BaseException, Source] | None = None
    # For each loop that had to be unrolled: how often it has been reached since, and why.
    failures: dict[Hashable, tuple[int, str]] = dataclasses.field(default_factory=dict)
    # The packages whose functions are converted although they are installed.
    packages: set[str] = dataclasses.field(default_factory=set)
    # Whether the arguments have decided a branch, which plain tracing would have refused.
    has_traced_branch: bool = False
    # By `id`, the numbers that stand for values of several types: with their name and those kinds.
    widened: dict[int, tuple[Any, str, Any]] = dataclasses.field(default_factory=dict)
    # For a Python integer, whether it stems from one that a loop carries.
    is_carried: dict[Var, bool] = dataclasses.field(default_factory=dict)
    # By `id`, how often a list has been used in a region, other than by `append`.
    list_uses: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    # How often our own functions were called, or asked what a traced value stands for.
    own_calls: int = 0
    # The shadows that `ts.asarray` has handed out, which are indexed as any traced array is.
    adopted: set[Memory] = dataclasses.field(default_factory=set)
    # How many copies of the present line the short loops around it have made.
    copies: int = 1


class _State(threading.local):
    session = Session()


state = _State()


class Region(Journal):
    """One trace of a body. A loop `is_optional` if Python could run it instead."""

    outer: Region | None

    def __init__(self, *, loop: Any = None, is_optional: bool = False) -> None:
        scope = current_scope()
        assert scope is not None
        super().__init__(scope, innermost())
        self.loop, self.is_optional = loop, is_optional
        # By `id`, the objects that were made in here, with the scope that was open.
        self.made: dict[int, tuple[Any, Scope]] = {}
        # What each place held before. The `variables` belong to the function with the body.
        self.replaced: dict[Hashable, tuple[Place, Any]] = {}
        self.variables: set[Hashable] = set()
        # Where a Python integer might outgrow 64 bits.
        self.overflow: Source | None = None
        # The results of Python's operators on Python's integers.
        self.integers: set[Var] = set()
        # What takes the items that are appended to older lists, if that can be done in here.
        self.growth: Any = None

    def note(self, place: Place, *, is_variable: bool = False) -> None:
        """Remember what a place holds, before it changes."""
        self.replaced.setdefault(place.identity, (place, place.get()))
        if is_variable:
            self.variables.add(place.identity)

    def swap(self) -> None:
        """Undo the changes, or make them again."""
        for identity, (place, other) in self.replaced.items():
            self.replaced[identity] = place, place.get()
            place.set(other)
        for memory, value in self.overwritten.items():
            self.overwritten[memory], memory.value = memory.value, value

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Record changes, and undo them at the end. Opening it again makes them again."""
        saved, recording.journal = source.current.source, self
        source.current.source = None
        self.swap()
        try:
            yield
        finally:
            self.swap()
            source.current.source, recording.journal = saved, self.outer
            if self.outer is not None:
                self.outer.linked_reads |= self.linked_reads
                self.outer.overflow = self.outer.overflow or self.overflow
                self.outer.made.update(
                    (i, (x, self.outer.scope)) for i, (x, _) in self.made.items()
                )

    def is_around(self, memory: Memory) -> bool:
        """Tell whether `memory` was made in here."""
        return memory.scope is not None and memory.scope.depth >= self.scope.depth


def innermost() -> Region | None:
    """Return the region that is being traced, if any."""
    return recording.journal  # type: ignore[return-value]


def outwards() -> Iterator[Region]:
    """Yield the open regions, from the innermost."""
    region = innermost()
    while region is not None:
        yield region
        region = region.outer


def is_open(scope: Scope | None) -> bool:
    """Tell whether values of `scope` can be used here."""
    here = current_scope()
    return scope is None or here is not None and scope in here.outwards()


def made(value: Any) -> Any:
    """Note that `value` is a new object, which the present region may change as it likes."""
    region, scope = innermost(), current_scope()
    if region is not None and scope is not None:
        region.made[id(value)] = value, scope
    return value


def is_foreign(value: Any) -> bool:
    """Tell whether a region is open, and `value` may be older than it."""
    region = innermost()
    return region is not None and id(value) not in region.made


def note_use(target: list[Any], times: int = 1) -> None:
    """Count a use of a list. A loop that appends to one must make no other."""
    if recording.journal is not None:
        state.session.list_uses[id(target)] += times


def assign(place: Place, value: Any) -> None:
    """Store a value, where the open region can undo it."""
    region = innermost()
    if region is not None and id(place.owner) not in region.made:
        region.note(place)
    place.set(value)


def unroll_for(reason: str, changed: Any = None) -> None:
    """Give up the loops that Python could run instead, as far out as they must go.

    Those inside which the object `changed` was made may stay. `reason` completes "because it".
    """
    target = None
    for region in outwards():
        if changed is not None and id(changed) in region.made:
            break
        target = region if region.is_optional else target
    if target is not None:
        raise Unroll(target, f"{reason} at {here()}")


def may_unroll() -> bool:
    """Tell whether a loop is on trial."""
    return any(region.is_optional for region in outwards())


def here() -> str:
    """Return the user's present line."""
    return source.caller().location


def error(message: str, operation: str = "", kind: type[Any] = TraceError) -> TraceError:
    """Return an error at the user's present line."""
    result: TraceError = kind(message)
    result.locate(operation, "tracing", here())
    return result


def check_not_frozen(container: Any) -> None:
    """Raise if a change to `container` might have to reach another object too."""
    if id(container) in state.session.frozen:
        name = state.session.frozen[id(container)][1]
        raise error(
            f"traced values decide which {type(container).__name__} {name} is, so none of the "
            "candidates can be changed in place; build a new one, or change a copy"
        )


def changing(container: Any, name: str, action: str) -> None:
    """Raise unless a change that no region can record, such as `append`, may be made here."""
    check_not_frozen(container)
    if is_foreign(container):
        kind = type(container).__name__
        unroll_for(f"changes a {kind} ({action})", container)
        raise error(
            f"{f'the {kind} {name!r}' if name else f'a {kind}'} is changed ({action}) in a loop or "
            "branch that traced values control, so its contents would depend on them; make an "
            "array of the greatest length before, assign to its items, and count those in use"
        )
