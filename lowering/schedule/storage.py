"""Where each stored value of a graph lives.

A result is computed straight into its destination. An update takes over its operand's memory if
nothing reads that afterwards, and so does the next value of a large carry. Other arrays share one
frame, in which dead ones make room.
"""

from __future__ import annotations

import bisect
import collections
import dataclasses
from collections.abc import Mapping, Sequence

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Type, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.codegen.builder import ALIGNMENT
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.groups import Group, Root, Unit
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.ir import Home, Memory, TakeOver


def byte_size(type: Type) -> Size:
    return type.size * type.dtype.itemsize


def estimated_bytes(*values: Var) -> int:
    return sum(estimated_size(byte_size(var.type)) for var in values)


def reserved_bytes(graph: Graph) -> Size:
    """Return the size of the tapes that a loop fills only as far as it gets."""
    tapes = [
        extents.ceiling(byte_size(var.type))
        for node in graph.walk()
        if node.params.get("counted")
        for var in layout_of(node).results(node.results)[1]
    ]
    return sizes.plain(sum(tapes))


class Stack:
    """What is left of the machine stack in one function of the module."""

    def __init__(self) -> None:
        self.free = heuristics.STACK_BYTES

    def home_for(self, type: Type) -> Home:
        """Give an array memory of its own, here if it is small and there is room."""
        size = byte_size(type)
        if isinstance(size, int) and size <= min(heuristics.LOCAL_BYTES, self.free):
            self.free -= size
            return Home(type, Memory.STACK)
        return Home(type, Memory.SCRATCH)


@dataclasses.dataclass(eq=False, slots=True)
class Lifetime:
    """Memory that is in use from the time `first` to `last`, by one array or by several in turn.

    A small one that stays within a section is left without a `home`, for that section's `Stack`.
    """

    type: Type
    first: int
    last: int
    home: Home | None = None


class Storage:
    """The units of a graph in sections, and the lifetime of each array that they store.

    `carries` maps an output to the input that it replaces. The graph may overwrite such an input,
    and if it leaves the output there, that output is `in_place`. With `writes_back`, one that it
    does not leave there is copied there at the end. Unless it `reuses` memory, each array has some
    of its own.
    """

    def __init__(
        self,
        fusion: Fusion,
        units: Sequence[Unit],
        carries: Mapping[int, int],
        *,
        reuses: bool,
        writes_back: bool,
    ) -> None:
        self._fusion, self._carries, self._reuses = fusion, carries, reuses
        # What runs, each with its time: its place in `units`.
        self._timed: list[tuple[int, Unit | TakeOver]] = []
        self.lifetimes: dict[Var, Lifetime] = {}
        self.results: list[Var] = []
        self.in_place: dict[int, int] = {}
        self.sections: list[list[Unit | TakeOver]] = [[]]
        self.frame_bytes = 0
        self.slot_bytes: list[Size] = []
        self._find_lifetimes(units)
        self._place_outputs(len(units), carries if writes_back else {})
        self._lay_out(self._cut_sections())

    def _whole(self, var: Var) -> Var | None:
        """Return the stored array that `var` is all of, in the same order."""
        while var.node and self._fusion.is_view(var, strided=False):
            if var.node.primitive.name not in ("reshape", "barrier"):
                return None
            var = var.node.operands[0]
        return var if var in self.lifetimes else None

    def _last_uses(self, units: Sequence[Unit]) -> dict[Var, int]:
        fusion, last = self._fusion, {}
        for time, unit in enumerate(units):
            last.update(dict.fromkeys([*unit.writes, *fusion.reads(unit)], time))
        for var in fusion.graph.outputs:
            last.update(dict.fromkeys(fusion.sources(var), len(units)))
        return last

    def _find_lifetimes(self, units: Sequence[Unit]) -> None:
        last = self._last_uses(units)
        for number, var in enumerate(self._fusion.graph.inputs):
            home = Home(var.type, Memory.INPUT, number)
            self.lifetimes[var] = Lifetime(var.type, -1, last.get(var, -1), home)
        for time, unit in enumerate(units):
            if step := self._as_take_over(unit, time):
                lifetime = self.lifetimes[step.target] = self.lifetimes[step.source]
                lifetime.last = last[step.target]
            elif self._reuses and isinstance(unit, Group):
                self._overwrite_carries(unit, time, last)
            for var in unit.writes:
                self.lifetimes.setdefault(var, Lifetime(var.type, time, last[var]))
            self._timed.append((time, step or unit))

    def _as_take_over(self, unit: Unit, time: int) -> TakeOver | None:
        """Do without a seed's copy if its source dies with it, and may be overwritten."""
        if not (self._reuses and isinstance(unit, Group) and unit.is_seed):
            return None
        [root] = unit.roots
        source = self._whole(root.source)
        if source is None or self.lifetimes[source].last != time:
            return None
        home = self.lifetimes[source].home
        is_writable = home is None or home.at in self._carries.values()
        return TakeOver(source, root.target) if is_writable else None

    def _overwrite_carries(self, group: Group, time: int, last: Mapping[Var, int]) -> None:
        """Let a group store an output over the input that it replaces, if that dies in time."""
        graph = self._fusion.graph
        computed = {root.target for root in group.roots if root.source is root.target}
        for output, input in self._carries.items():
            old, new = graph.inputs[input], graph.outputs[output]
            is_small = is_at_most(byte_size(new.type), heuristics.LEAST_OVERWRITTEN_BYTES - 1)
            if new not in computed or new in self.lifetimes or new.type != old.type or is_small:
                continue
            lifetime = self.lifetimes[old]
            if lifetime.last == time == last.get(old) and self._reads_in_step(group, old):
                group.replaces[old] = new
                self._timed.append((time, TakeOver(old, new)))
            elif lifetime.last >= time:
                continue
            self.lifetimes[new], lifetime.last = lifetime, last[new]

    def _reads_in_step(self, group: Group, var: Var) -> bool:
        """Tell whether each iteration of a group reads only its own element of `var`."""
        is_plain = group.shape == var.type.shape and not sizes.names(group.shape)
        # On a short axis, a read that counts as aligned may be of any place.
        has_short_axes = any(group.shape[axis] != 1 for axis in group.short_axes())
        is_read_one_way = self._fusion.reads(group).count(var) == 1
        return is_plain and not has_short_axes and is_read_one_way and group.reads.get(var, False)

    def _place_outputs(self, time: int, written_back: Mapping[int, int]) -> None:
        """Have each output computed in its destination, or else copy it there at the end."""
        for number, var in enumerate(self._fusion.graph.outputs):
            destination = None if number in written_back else Home(var.type, Memory.OUTPUT, number)
            stored = self._whole(var)
            home = self.lifetimes[stored].home if stored else None
            if stored and home is None:
                self.lifetimes[stored].home = destination
            elif home and home.memory is Memory.INPUT and home.at == self._carries.get(number):
                self.in_place[number] = home.at
            else:
                stored = self._copy(var, time, destination)
            assert stored is not None
            self.results.append(stored)
        # Any output may be the old value of an input, so the inputs are written after all of those.
        for number, input in written_back.items():
            if number not in self.in_place:
                final, old = self.results[number], self._fusion.graph.inputs[input]
                self.lifetimes[final].last = time + 1
                self.results[number] = self._copy(final, time + 1, self.lifetimes[old].home)
                self.in_place[number] = input

    def _copy(self, var: Var, time: int, home: Home | None) -> Var:
        """Add a step that copies an array, and return the copy."""
        copy = Var(var.type)
        self.lifetimes[copy] = Lifetime(var.type, time, time, home)
        if var.type.size != 0:
            self._timed.append((time, Group(time, var.type.shape, [Root(copy, var)])))
        return copy

    def _cut_sections(self) -> list[int]:
        """Fill `sections`, and return the time at which each after the first starts."""
        operations, starts = 0, []
        for time, unit in self._timed:
            if not isinstance(unit, TakeOver):
                if operations > heuristics.SECTION_OPERATIONS:
                    self.sections.append([])
                    starts.append(time)
                    operations = 0
                own = unit.operations if isinstance(unit, Group) else heuristics.CALL_OPERATIONS
                operations += heuristics.STEP_OPERATIONS + own
            self.sections[-1].append(unit)
        return starts

    def _lay_out(self, section_starts: list[int]) -> None:
        """Go through the births and deaths in order, giving out memory and taking it back."""

        def is_local(lifetime: Lifetime) -> bool:
            first = bisect.bisect(section_starts, lifetime.first)
            last = bisect.bisect(section_starts, lifetime.last)
            return first == last and is_at_most(byte_size(lifetime.type), heuristics.LOCAL_BYTES)

        lifetimes = dict.fromkeys(self.lifetimes.values())
        homeless = [own for own in lifetimes if own.home is None and not is_local(own)]
        events = [(own.first, False, own) for own in homeless]
        events += [(own.last, True, own) for own in homeless if self._reuses]
        frame, slots = _Frame(), _Slots(self.slot_bytes)
        for _, dies, lifetime in sorted(events, key=lambda event: event[:2]):
            size = byte_size(lifetime.type)
            if dies:
                assert lifetime.home is not None
                if isinstance(size, int):
                    frame.give_back(lifetime.home.at, size)
                else:
                    slots.give_back(lifetime.home.at, size)
            elif isinstance(size, int):
                lifetime.home = Home(lifetime.type, Memory.FRAME, frame.take(size))
            else:
                lifetime.home = Home(lifetime.type, Memory.SLOT, slots.take(size))
        self.frame_bytes = frame.size


class _Frame:
    """One block of memory, given out from the first gap that fits."""

    def __init__(self) -> None:
        self.size = 0
        # The start and end of each, in order. The last is endless, as far as any array can tell.
        self._gaps = [(0, 1 << 200)]

    @staticmethod
    def _padded(size: int) -> int:
        padding = heuristics.PADDING_LINES if size >= heuristics.PADDED_FROM_BYTES else 0
        return (-(-max(size, 1) // ALIGNMENT) + padding) * ALIGNMENT

    def take(self, size: int) -> int:
        size, gaps = self._padded(size), self._gaps
        place = next(i for i, (start, end) in enumerate(gaps) if end - start >= size)
        start, end = gaps[place]
        gaps[place : place + 1] = [(start + size, end)] if start + size < end else []
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end, gaps = start + self._padded(size), self._gaps
        place = bisect.bisect(gaps, (start, end))
        if place < len(gaps) and gaps[place][0] == end:
            end = gaps.pop(place)[1]
        if place and gaps[place - 1][1] == start:
            place -= 1
            start = gaps.pop(place)[0]
        gaps.insert(place, (start, end))


class _Slots:
    """Blocks of run-time size. One is used again only for an array of the very same size."""

    def __init__(self, sizes: list[Size]) -> None:
        self._sizes = sizes
        self._idle: dict[Size, list[int]] = collections.defaultdict(list)

    def take(self, size: Size) -> int:
        if self._idle[size]:
            return self._idle[size].pop()
        self._sizes.append(size)
        return len(self._sizes) - 1

    def give_back(self, slot: int, size: Size) -> None:
        self._idle[size].append(slot)
