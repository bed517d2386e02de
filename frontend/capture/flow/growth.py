"""Lists that each step of a counted loop appends one item to.

The steps fill an array instead, and the list gets its rows after the loop. The loop is unrolled if
that could be seen: if it also reads the list, or if an item shares memory with something else.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes, source
from tensmith.frontend.aliasing import Memory, UnavailableError, Writable, fresh
from tensmith.frontend.capture import rows, shadows
from tensmith.frontend.capture.flow import facts, joins, regions
from tensmith.frontend.capture.flow.carries import Carries
from tensmith.frontend.capture.flow.joins import Kind
from tensmith.frontend.capture.flow.links import LinkLabel
from tensmith.frontend.capture.flow.regions import Region, Unroll, state
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.tracing import Tracer, Value, current_scope, reopened


class _Layout(NamedTuple):
    """Leaves of one kind, in lists and tuples of one length at each depth."""

    kind: Kind
    nesting: tuple[type, ...] = ()
    lengths: tuple[int, ...] = ()


def _layout(value: Any) -> _Layout | None:
    if type(value) not in (list, tuple):
        kind = joins.kind_of(value)
        return None if kind is None or sizes.has_extent(*kind.type.shape) else _Layout(kind)
    inner, *others = set(map(_layout, value)) or [None]
    if inner is None or others or type(value) is list and regions.is_foreign(value):
        return None
    return _Layout(inner.kind, (type(value), *inner.nesting), (len(value), *inner.lengths))


def _nodes(value: Any) -> Iterator[Any]:
    yield value
    for item in value if type(value) in (list, tuple) else ():
        yield from _nodes(item)


@dataclasses.dataclass(slots=True)
class _Column:
    """An item, or one part of an item that is a tuple, and the array that the steps put it in."""

    value: Any
    layout: _Layout
    array: Any
    # The objects in the value when it was appended, and the contents of its arrays then.
    nodes: list[Any]
    contents: list[tuple[Writable, Any]]
    # The array that the list's first item is, and the carry whose result is its last.
    first: Any = None
    last: Hashable = None


class _Appended(NamedTuple):
    target: list[Any]
    columns: list[_Column]
    is_split: bool
    location: str


def _labels_ending_in(memory: Memory, ends: Mapping[Hashable, Any]) -> list[Hashable]:
    """List the carries that hold `memory`, or a part of it, at the end of a step."""
    arrays = {label: x for label, x in ends.items() if isinstance(x, Writable) and x.has_memory}
    return [label for label, end in arrays.items() if end.memory is memory]


def _is_alone(label: Hashable, ends: Mapping[Hashable, Any], found: Carries) -> bool:
    """Tell a carried array that is not written to, not linked, and not kept for a further step."""
    ties = [x for x in ends if isinstance(x, LinkLabel) and label in (x.own, x.target)]
    is_linked = any(found.ends[tie] is not tie.absent for tie in ties)
    if label in found.written or is_linked:
        return False
    return label not in found.entered or not _labels_ending_in(found.entered[label].memory, ends)


def _is_apart(column: _Column, array: Writable, region: Region, found: Carries) -> bool:
    """Tell whether each step's `array` is one that nothing else can write to, or be.

    A carry may hold it too. Then one item of the list is also a variable's array outside the loop,
    which is noted in `column.first` or `column.last`.
    """
    memory = array.memory
    ends = {label: shadows.traced(end) for label, end in found.ends.items()}
    if not region.is_around(memory):
        return False
    is_whole = not column.layout.nesting and not array.path
    if taken_in := [label for label, own in found.slot_memories() if own is memory]:
        column.first = found.carried[taken_in[0]].initial
        return is_whole and _is_alone(taken_in[0], ends, found)
    if memory.links:
        return False
    if handed_on := _labels_ending_in(memory, ends):
        column.last = label = handed_on[0]
        return is_whole and not ends[label].path and _is_alone(label, ends, found)
    return True


class Growth:
    """What the steps of one attempt at a loop append."""

    def __init__(self, counters: range) -> None:
        self._counters = counters
        self._outside = current_scope()
        self._arrays: dict[Hashable, Value] = {}
        self._appended: dict[int, _Appended] = {}

    def enter(self, region: Region, counter: Value) -> None:
        """Begin a trace of the body."""
        region.growth, self._counter, self._appended = self, counter, {}
        if region.outer is None:
            state.session.list_uses.clear()
        self._uses = state.session.list_uses.copy()

    def _array(self, key: Hashable, layout: _Layout) -> Value:
        if (key, layout) not in self._arrays:
            shape = len(self._counters), *layout.lengths, *layout.kind.type.shape
            with reopened(self._outside), source.operating(source.caller(shadows.ORIGIN)):
                self._arrays[key, layout] = fresh(strict.zeros(Type(shape, layout.kind.type.dtype)))
        return self._arrays[key, layout]

    def append(self, region: Region, target: list[Any], value: Any) -> bool:
        """Take an item for a list from outside the loop, or return False if that cannot be done."""
        is_split = _layout(value) is None and type(value) is tuple and bool(value)
        parts = value if is_split else [value]
        layouts = [layout for part in parts if (layout := _layout(part))]
        is_own = region.outer is None or id(target) in region.outer.made
        if len(layouts) < len(parts) or id(target) in self._appended or not is_own:
            return False
        columns, counters = [], self._counters
        place = self._counter - counters.start if counters.start else self._counter
        place = place if counters.step == 1 else place // counters.step
        for number, (part, layout) in enumerate(zip(parts, layouts, strict=True)):
            array, nodes = self._array((id(target), number), layout), list(_nodes(part))
            array[place] = rows.stacked(shadows.present_inside(part))
            mutable = [shadows.traced(node) for node in nodes if joins.is_mutable(node)]
            columns.append(
                _Column(part, layout, array, nodes, [(x, x.memory.value) for x in mutable])
            )
        self._appended[id(target)] = _Appended(target, columns, is_split, regions.here())
        return True

    def _problem(self, appended: _Appended, region: Region, found: Carries) -> str | None:
        if state.session.list_uses[id(appended.target)] != self._uses[id(appended.target)]:
            return "also reads it"
        variables = [place.get() for place in found.kept_places()]
        for column in appended.columns:
            nodes = list(_nodes(column.value))
            is_changed = [*map(id, nodes)] != [*map(id, column.nodes)]
            if is_changed or any(x.memory.value is not then for x, then in column.contents):
                return "changes the item afterwards"
            is_held = any(type(x) is list and x is y for x in nodes for y in variables)
            arrays = [array for array, _ in column.contents]
            if is_held or not all(_is_apart(column, x, region, found) for x in arrays):
                return "keeps using the item (append a .copy() if that is not meant)"
        return None

    def leave(self, region: Region, found: Carries, *, may_stop: bool) -> None:
        """End the last trace of the body, and give the loop up if the lists would be wrong."""
        columns = [column for x in self._appended.values() for column in x.columns]
        memories = [array.memory for column in columns for array, _ in column.contents]
        for appended in self._appended.values():
            problem = self._problem(appended, region, found)
            if may_stop:
                problem = "may end early"
            elif len(set(memories)) < len(memories):
                problem = "appends the same array twice"
            if problem:
                raise Unroll(region, f"appends to a list at {appended.location} and {problem}")
        for carry in found.carried.values() if columns else ():
            if (kind := joins.kind_of(carry.initial)) and kind.type != carry.kind.type:
                raise UnavailableError(f"{carry.name!r} changes its type in the first step")

    def _items(self, column: _Column, results: Mapping[Hashable, Value]) -> list[Any]:
        kind, nesting, _ = column.layout
        whole = facts.settled(fresh(column.array), facts.CHEAP)
        if isinstance(whole, Tracer):
            items: list[Any] = rows.rows_of(whole, (list, *nesting), is_weak=kind.is_weak)
        else:
            items = _as_python(whole, (list, *nesting), kind)
        if column.first is not None:
            items[0] = column.first
        if column.last is not None:
            items[-1] = results[column.last]
        return items

    def finish(self, results: Mapping[Hashable, Value]) -> None:
        """Extend the lists, once the loop has been added and has given these results."""
        for target, columns, is_split, _ in self._appended.values():
            lists = [self._items(column, results) for column in columns]
            target += zip(*lists, strict=True) if is_split else lists[0]


def _as_python(array: Any, nesting: tuple[type, ...], kind: Kind) -> Any:
    """Return the rows of a NumPy array as the objects that Python would have appended."""
    if nesting:
        return regions.made(nesting[0](_as_python(row, nesting[1:], kind) for row in array))
    return array.item() if kind.is_weak else regions.made(np.array(array)) if array.ndim else array
