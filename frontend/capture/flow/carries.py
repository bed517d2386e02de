"""Finding what a Python loop carries from one step to the next.

The body is traced until a trace changes nothing that it did not take as a carry, and leaves each
carry as it found it. A carry is a leaf of a variable, an item or an attribute; the contents of an
array; or the condition of a link. An inner loop starts from what it found in the trace before, so
the work is not exponential in the nesting.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import Memory, Unavailable, UnavailableError, Writable
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.flow import facts, joins, links, regions
from tensmith.frontend.capture.flow.contents import (
    Contents,
    contents_of,
    new_contents,
    side_by_side,
)
from tensmith.frontend.capture.flow.joins import NOTHING, Kind
from tensmith.frontend.capture.flow.links import LinkLabel
from tensmith.frontend.capture.flow.regions import MISSING, Facts, Place, Region
from tensmith.frontend.capture.syntax.jumps import JUMP, RESULT, Jump
from tensmith.frontend.tracing import Value, reopened

# The labels of carries: (place's identity, leaf's number), a `Memory`, or a `LinkLabel`.
Label = Hashable
# The first bound for a Python integer is a guess, the second what a step made of that, and the
# third what all the steps might. One that still grows does so faster than by addition.
_MOST_RAISES = 2


@dataclasses.dataclass(slots=True)
class Carry:
    """`reach` is what a trace assumes of it, and `final_reach` what then holds after the loop."""

    initial: Any
    kind: Kind
    reach: float | None
    name: str
    final_reach: float = 0.0
    raises: int = 0


class Slot(NamedTuple):
    """A place that the loop changes, with the leaves that it has where those are not carried."""

    place: Place
    contents: Contents


def _first_reach(initial: Any) -> float | None:
    reach = facts.of(initial.read() if isinstance(initial, Memory) else initial).reach
    return None if reach is None else 2 * max(reach, facts.USUAL_REACH)


def _arrays(carries: Mapping[Label, Carry]) -> list[Label]:
    """List the labels of the leaves that are arrays."""
    leaves = (label for label in carries if not isinstance(label, (Memory, LinkLabel)))
    return [label for label in leaves if carries[label].kind.type.shape]


class Carries:
    """What one loop carries, as far as that has been found.

    A step may read the variables `taken` from the step before, and `kept` outlive a step. The
    others that are kept are `late`: results of a step, and no inputs.
    """

    def __init__(
        self,
        variables: Mapping[str, Place],
        taken: frozenset[str],
        kept: frozenset[str],
        *,
        most_steps: float,
        surely_runs: bool,
    ) -> None:
        self.variables = variables
        self._taken = taken - {JUMP, RESULT}
        self._kept = kept | {JUMP, RESULT}
        self._most_steps, self.surely_runs = most_steps, surely_runs
        self._where = source.caller()
        self.carried: dict[Label, Carry] = {}
        self.slots: dict[Hashable, Slot] = {}
        # The inner loops of the last trace, by their code and how often that was reached before.
        self.inner: dict[Hashable, Carries] = {}
        self.visits = collections.Counter[Hashable]()
        self._written_names: dict[str, Carry] = {}
        self._start_trace()
        for name in sorted(self._taken):
            contents = contents_of(variables[name].get())
            if len(contents.leaves) == 2 and not contents.containers:
                kind = joins.kind_of(leaf := contents.leaves[1])
                if kind and not joins.is_mutable(leaf):
                    self._carry_leaf(variables[name], contents, 1, kind)

    def _start_trace(self) -> None:
        self.late: dict[Label, Carry] = {}
        self.late_slots: list[Slot] = []
        self.unavailable: list[tuple[Place, Unavailable]] = []
        self.ends: dict[Label, Any] = {}
        self.written: set[Label] = set()
        self.has_older_containers: set[Hashable] = set()
        self.is_settled = True
        self.entered: dict[Label, Any] = {}
        self.visits.clear()

    def carries_memory(self, memory: Memory) -> bool:
        return memory in self.carried

    def is_slot(self, memory: Memory) -> bool:
        return any(memory is own for _, own in self.slot_memories())

    def slot_memories(self) -> Iterator[tuple[Label, Memory]]:
        """Yield the label of each array that a variable takes into a step, and its memory."""
        arrays = (label for label in _arrays(self.carried) if label in self.entered)
        return ((label, self.entered[label].memory) for label in arrays)

    def _add(self, label: Label, initial: Any, kind: Kind, name: str) -> Carry:
        carry = self.carried[label] = Carry(initial, kind, _first_reach(initial), name)
        self.is_settled = False
        return carry

    def _carry_leaf(self, place: Place, contents: Contents, number: int, kind: Kind) -> Carry:
        self.slots.setdefault(place.identity, Slot(place, contents))
        return self._add((place.identity, number), contents.leaves[number], kind, place.name)

    def _carry_memory(self, memory: Memory, first: Any) -> Carry:
        carry = self._add(memory, first, Kind(memory.origin.type, False), "")
        carry.initial = memory
        return carry

    def adopt(self, earlier: Carries, visible: Mapping[str, Place]) -> None:
        """Start from what this loop was found to carry when the loop around it was last traced."""
        self.inner = earlier.inner

        def take_over(carry: Carry, old: Carry) -> None:
            if carry.reach is not None:
                carry.reach = old.reach and max(carry.reach, old.reach)

        for identity, (old_place, old_contents) in earlier.slots.items():
            place = self.variables.get(old_place.name)
            if place is None or old_place is not earlier.variables[place.name]:
                continue
            if old_contents.whole:
                continue
            contents = contents_of(place.get())
            for number, leaf in enumerate(contents.leaves):
                old, kind = earlier.carried.get((identity, number)), joins.kind_of(leaf)
                if (
                    old
                    and kind
                    and (kind := joins.joined(kind, old.kind))
                    and joins.fits(leaf, kind)
                ):
                    take_over(self._carry_leaf(place, contents, number, kind), old)
        arrays = {name: visible[name].get() for name in earlier._written_names}
        known = [
            (shadows.traced(array).memory, earlier._written_names[name])
            for name, array in arrays.items()
            if joins.is_mutable(array)
        ]
        known += [pair for pair in earlier.carried.items() if isinstance(pair[0], Memory)]
        for memory, old in known:
            if regions.is_open(memory.scope) and not isinstance(memory.value, Unavailable):
                take_over(self._carry_memory(memory, memory), old)
        for label, value in self._first_links(self.carried).items():
            self._add(label, value, label.kind(self.carried[label.own].kind), "")

    def remember_names(self, visible: Mapping[str, Place]) -> None:
        """Note through which variables the written arrays are seen, for `adopt`."""
        for name, place in visible.items():
            array = place.get()
            if isinstance(array, np.ndarray) and shadows.has_shadow(array):
                array = shadows.traced(array)
            if isinstance(array, Writable) and array.has_memory and array.memory in self.written:
                self._written_names[name] = self.carried[array.memory]

    def enter(self, region: Region, inputs: list[Any]) -> None:
        """Put the inputs of a new trace where the body will find them."""
        self._start_trace()
        for name, place in self.variables.items():
            region.note(place, is_variable=True)
            if name not in self._taken:
                place.set({JUMP: int(Jump.NONE), RESULT: NOTHING}.get(name, MISSING))
        given = self.entered = dict(zip(self.carried, inputs, strict=True))
        for label, value in given.items():
            carry = self.carried[label]
            value.weak = carry.kind.is_weak
            facts.declare(value, Facts(carry.reach, np.inf))
            joins.note_widened(value, carry.name, [carry.initial])
            regions.state.session.is_carried[value.read()] = value.weak
            if isinstance(label, Memory):
                label.store(value)
                given[label] = label.value
            elif isinstance(label, LinkLabel):
                links.connect(label, value, given, self.carried[label.own].name)
            elif (
                isinstance(carry.initial, Writable)
                and carry.initial.has_memory
                and value.type.shape
            ):
                value.memory.guard = carry.initial.memory.guard
        for identity, (place, contents) in self.slots.items():
            region.note(place)
            leaves = [given.get((identity, i), leaf) for i, leaf in enumerate(contents.leaves)]
            place.set(contents.rebuilt(leaves))
            if contents.containers:
                rebuilt = contents_of(place.get(), contents.whole)
                joins.freeze(place.name, *contents.containers, *rebuilt.containers)

    def _mismatch(self, place: Place, before: Any, after: Any) -> UnavailableError:
        before, after = (x.value if isinstance(x, joins.Perhaps) else x for x in (before, after))
        error = UnavailableError(
            f"{joins.subject(place.name)} is {joins.describe(before)} before a step of this loop "
            f"and {joins.describe(after)} after it; a loop that traced values control must keep "
            "the shape and the dtype of each variable, so give it those before the loop"
        )
        error.locate("", "tracing", self._where.location)
        return error

    def _made_inside(self, place: Place, leaf: Any) -> UnavailableError:
        error = UnavailableError(
            f"{joins.subject(place.name)} is {joins.describe(leaf)} that holds traced values from "
            "one step of this loop, and is used after that step; keep the values themselves in "
            "variables"
        )
        error.locate("", "tracing", self._where.location)
        return error

    def _joined(
        self, region: Region, place: Place, first: Any, kind: Kind | None, end: Any
    ) -> Kind:
        """Return the kind that holds both the first value of a leaf, of `kind`, and the next."""
        after = joins.kind_of(end)
        if end is NOTHING or first is NOTHING and kind is None:
            result = kind or after
        else:
            result = kind and after and joins.joined(kind, after)
        if result is None or joins.varies_in(result, region.scope):
            raise self._mismatch(place, first, end)
        if not joins.fits(first, result) or not joins.fits(end, result):
            raise self._mismatch(place, first, end)
        return result

    def _final(self, place: Place) -> Any:
        value = place.get()
        if isinstance(value, Unavailable):
            raise regions.error(value.message, kind=UnavailableError)
        return value

    def _aligned(
        self, place: Place, first: Contents, end: Contents, before: Any
    ) -> tuple[Contents, Contents]:
        """Return the first and the next contents of a place, with the same leaves."""
        if first.treedef and end.treedef and not first.treedef.matches(end.treedef):
            raise self._mismatch(place, before, place.get())
        older = any(regions.is_foreign(container) for container in end.containers)
        if older and not regions.state.session.has_traced_branch:
            # Which object a variable ends with would be lost, and a later change could show that.
            regions.unroll_for(f"moves lists or objects between variables ({place.name!r})")
        if older or first.containers and not self.surely_runs:
            self.has_older_containers.add(place.identity)
        return first.like(end), end.like(first)

    def _leave_place(self, region: Region, place: Place, before: Any) -> None:
        """Carry each leaf that a step changed, of a place that the next step may read."""
        slot = self.slots.get(place.identity)
        if slot is None and place.get() is before:
            return
        if slot is None and before is MISSING and place.identity not in region.variables:
            raise self._mismatch(place, None, place.get())
        if slot is None:
            values = before, self._final(place)
            first, end = side_by_side(*(functools.partial(contents_of, x) for x in values))
        else:
            first, end = slot.contents, contents_of(self._final(place), slot.contents.whole)
        first, end = self._aligned(place, first, end, before)
        if slot is not None and slot.contents.treedef is None:
            self.slots[place.identity] = Slot(place, first)
        for number, leaf in enumerate(end.leaves):
            label, start = (place.identity, number), first.leaves[number]
            if (carry := self.carried.get(label)) is not None:
                kind = self._joined(region, place, start, carry.kind, leaf)
                self.is_settled &= kind == carry.kind
                carry.kind = kind
            elif start is NOTHING and joins.kind_of(leaf) is None:
                if not joins.is_lasting(leaf, region.scope, self.variables.values()):
                    raise self._made_inside(place, leaf)
                first.leaves[number] = leaf
                continue
            elif leaf is NOTHING or joins.is_same(start, leaf):
                continue
            else:
                kind = self._joined(region, place, start, joins.kind_of(start), leaf)
                self._carry_leaf(place, first, number, kind)
            self.ends[label] = leaf

    def _leave_late(self, region: Region, place: Place, before: Any) -> None:
        """Make results of the leaves of a variable that is read only after the loop."""
        if place.name == RESULT and place.get() is NOTHING:
            return
        is_lost = self.surely_runs or place.name == RESULT and not self._may_have_returned(region)
        if not is_lost and isinstance(before, Unavailable):
            self.unavailable.append((place, before))
            return
        if is_lost or before is MISSING:
            first = Contents([NOTHING], None) if is_lost else contents_of(before)
            end = new_contents(self._final(place), region)
        else:
            values = before, self._final(place)
            first, end = side_by_side(*(functools.partial(contents_of, x) for x in values))
        first, end = self._aligned(place, first, end, before)
        found = {}
        for number, (leaf, old) in enumerate(zip(end.leaves, first.leaves, strict=True)):
            if leaf is NOTHING:
                end.leaves[number] = old
            elif old is NOTHING and joins.is_lasting(leaf, region.scope, self.variables.values()):
                continue
            elif old is NOTHING and joins.kind_of(leaf) is None:
                raise self._made_inside(place, leaf)
            elif not joins.is_same(old, leaf):
                kind = self._joined(region, place, old, joins.kind_of(old), leaf)
                found[place.identity, number] = (
                    Carry(old, kind, _first_reach(old), place.name),
                    leaf,
                )
        for label, (carry, leaf) in found.items():
            self.late[label], self.ends[label] = carry, leaf
        self.late_slots.append(Slot(place, end))

    def _may_have_returned(self, region: Region) -> bool:
        return Jump.RETURN in joins.jump_kinds(region.replaced[self.variables[JUMP].identity][1])

    def _leave_places(self, region: Region) -> None:
        for identity, (place, before) in list(region.replaced.items()):
            if identity not in region.variables or place.name in self._taken:
                if not isinstance(before, Unavailable):
                    self._leave_place(region, place, before)
            elif place.name in self._kept:
                try:
                    self._leave_late(region, place, before)
                except UnavailableError as error:
                    if region.is_optional:
                        raise
                    self.unavailable.append((place, Unavailable(str(error).split(" (while")[0])))

    def _first_links(self, carries: Mapping[Label, Carry]) -> dict[LinkLabel, Value]:
        arrays = {label: shadows.traced(carries[label].initial) for label in _arrays(carries)}
        return links.relations(arrays, lambda memory: True)

    def _leave_links(self, region: Region) -> None:
        everything = self.carried | self.late
        with reopened(region.scope.parent):
            first = self._first_links(everything)
        arrays = {label: shadows.traced(self.ends.get(label)) for label in _arrays(everything)}
        end = links.relations(arrays, lambda memory: not region.is_around(memory))
        for label in [*first, *end, *(x for x in self.carried if isinstance(x, LinkLabel))]:
            initial, kind = first.get(label, label.absent), label.kind(everything[label.own].kind)
            self.ends[label] = end.get(label, label.absent)
            if label.own in self.late or label.target in self.late:
                self.late[label] = Carry(initial, kind, _first_reach(initial), "")
            elif label not in self.carried:
                self._add(label, initial, kind, "")

    def _leave_memory(self, region: Region) -> None:
        """Find what the step wrote to, and carry the older memory among that."""
        slots = dict(self.slot_memories())
        self.written = {
            label for label, memory in slots.items() if memory.value is not memory.origin
        }
        for memory, before in list(region.overwritten.items()):
            if memory.value is not self.entered.get(memory):
                self.written.add(memory)
            if memory not in self.carried:
                self._carry_memory(memory, before)
            self.ends[memory] = memory.read()
        self._carry_linked(region, slots)

    def _carry_linked(self, region: Region, slots: Mapping[Label, Memory]) -> None:
        """Carry the older memory that a write may reach through a link, unless that can wait.

        It cannot wait for the loop's end if a step reads it, or drops an array linked to it.
        """
        ends = [x for x in self.ends.values() if isinstance(x, Writable) and x.has_memory]
        held = [array.memory for array in ends if not array.path]
        dropped = [memory for memory in slots.values() if memory not in held]
        needed = region.linked_reads | {x for m in dropped for _, x in links.links_of(m)}
        written = [memory for label, memory in slots.items() if label in self.written]
        for memory in written + [x for x in region.overwritten if x in self.written]:
            for _, other in links.links_of(memory):
                is_older = not region.is_around(other)
                if is_older and other in needed and other not in self.carried:
                    self._carry_memory(other, other)

    def _leave_reach(self, carry: Carry, end: Any) -> None:
        """Bound a carry after all the steps, and ask for another trace if it assumed too little."""
        reach = facts.of(end).reach
        if reach is None or carry.reach is None:
            carry.reach = None
            return
        start = facts.of(carry.initial).reach or 0.0
        growth = max(reach - carry.reach, 0.0)
        carry.final_reach = start + self._most_steps * growth if growth else max(start, reach)
        is_integer = carry.kind.is_weak and carry.kind.type.dtype == np.int64
        if is_integer and carry.final_reach > carry.reach and regions.may_unroll():
            if carry.raises == _MOST_RAISES:
                regions.unroll_for(f"might take the Python integer {carry.name!r} past 64 bits")
            carry.reach = 2 * carry.final_reach if carry.raises else reach
            carry.raises += 1
            self.is_settled = False

    def leave(self, region: Region) -> list[Value]:
        """Take stock at the end of a trace, and return its outputs if it `is_settled`."""
        self._leave_places(region)
        self._leave_links(region)
        for end in self.ends.values():
            if isinstance(end, Writable):
                end.read()
        self._leave_memory(region)
        plain = [carry.reach is not None for carry in self.carried.values()]
        for label, carry in self.carried.items():
            if label in self.entered:
                self._leave_reach(carry, self.ends.get(label, NOTHING))
            elif not facts.is_plain(self.ends.get(label, NOTHING)):
                carry.reach = None
        for label, carry in self.late.items():
            reach = facts.of(self.ends[label]).reach
            carry.reach = None if reach is None else carry.reach
            carry.final_reach = max(reach or 0.0, facts.of(carry.initial).reach or 0.0)
        everything = self.carried | self.late
        if regions.may_unroll():
            facts.look_for_overflow(region)
        if plain != [carry.reach is not None for carry in self.carried.values()]:
            # What else seemed to depend on no argument may have read one of those.
            doubts = region.overflow or any(x.reach is not None for x in everything.values())
            self.is_settled &= not doubts
        if not self.is_settled:
            region.overflow = None
            return []
        return [
            joins.as_kind(self.ends.get(x, NOTHING), carry.kind) for x, carry in everything.items()
        ]

    def kept_places(self) -> list[Place]:
        """List the variables that outlive a step."""
        return [place for name, place in self.variables.items() if name in self._kept]

    def unbind_dead(self) -> None:
        """Clear the variables that nothing reads after the loop."""
        for name, place in self.variables.items():
            if name not in self._kept:
                place.set(MISSING)
