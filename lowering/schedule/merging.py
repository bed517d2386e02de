"""Joining groups that share data, so that it passes through memory once."""

from __future__ import annotations

import collections
import dataclasses

from tensmith.frontend.graph import Var
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.groups import Group, Unit
from tensmith.lowering.schedule.heuristics import is_at_most


def merge_groups(fusion: Fusion) -> list[Unit]:
    """Return the units in order. A group may rise to an earlier one, or bring that down to it."""
    order = _Order(fusion)
    for unit in fusion.units:
        order.add(unit)
    units = [unit for unit in order.units if unit is not None]
    for group in units:
        if isinstance(group, Group):
            # A value whose readers have all joined its group need not be stored.
            unread = {v for v in group.computes if not order.readers[v] and v not in fusion.needs}
            group.roots = [root for root in group.roots if root.target not in unread]
    return units


class _Order:
    """The units so far. One that has moved down leaves None, so that places keep their numbers."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.units: list[Unit | None] = []
        self.writer: dict[Var, int] = {}
        self.readers: dict[Var, list[int]] = collections.defaultdict(list)
        self.last_seed = -1

    def add(self, unit: Unit) -> None:
        place = len(self.units)
        if isinstance(unit, Group) and _is_movable(unit):
            unit, place = self._merged(unit)
        self.units[place : place + 1] = [unit]
        if isinstance(unit, Group) and unit.is_seed:
            self.last_seed = place
        self.writer.update(dict.fromkeys(unit.writes, place))
        for var in self.fusion.reads(unit):
            self.readers[var].append(place)

    def _merged(self, late: Group) -> tuple[Group, int]:
        """Return the group, perhaps joined with one that leaves the order, and its place."""
        end = len(self.units)
        for place in self._neighbours(late):
            early = self.units[place]
            if not isinstance(early, Group) or not _is_movable(early):
                continue
            # The joined group has these in registers. All else must be in memory before it starts.
            links = {var for var in early.computes if late.reads.get(var)}
            loaded = [v for var in late.reads if var not in links for v in self.fusion.sources(var)]
            awaited = {self.writer.get(var, -1) for var in loaded}
            can_rise = max(awaited, default=-1) < place
            can_sink = place not in awaited and self._can_wait(early, place)
            if (can_rise or can_sink) and (both := _joined(early, late, linked=bool(links))):
                self.units[place] = None
                return both, place if can_rise else end
        return late, end

    def _neighbours(self, late: Group) -> list[int]:
        """List the recent places that write or read a large array that `late` reads, last first."""
        places = set()
        for var in self.fusion.reads(late):
            if not is_at_most(var.type.size, heuristics.TINY_ARRAY):
                places.add(self.writer.get(var, -1))
                places.update(self.readers[var][-heuristics.RECENT_READERS :])
        furthest = max(len(self.units) - heuristics.MOST_MERGE_DISTANCE, 0)
        return sorted((place for place in places if place >= furthest), reverse=True)

    def _can_wait(self, group: Group, place: int) -> bool:
        """Tell whether a group can move to the end: nothing has read it, or begun an update."""
        return self.last_seed < place and not any(self.readers[var] for var in group.writes)


def _is_movable(group: Group) -> bool:
    """Tell whether a group alone writes all of its arrays, and is large enough to matter."""
    if group.is_seed or group.is_tiny:
        return False
    return bool(group.reduced) or all(root.source is root.target for root in group.roots)


def _on_common_loops(early: Group, late: Group, *, linked: bool) -> tuple[Group, Group] | None:
    """Return the two groups with one shape, if they can have one."""
    if early.shape == late.shape:
        return early, late
    # Shapes (n, 3) and (n,) make one loop, at the price of unrolling the short axis.
    unrolls = any(own.shape[axis] != 1 for own in (early, late) for axis in own.short_axes())
    if unrolls and not linked:
        return None
    early, late = early.squeezed(), late.squeezed()
    fit = early.shape == late.shape and not early.short_axes() and not late.short_axes()
    return (early, late) if fit else None


def _reduce_alike(early: Group, late: Group) -> bool:
    """Tell whether both reduce the same axes, or one reduces none and is all of one piece."""
    plain = late if early.reduced else early
    return early.reduced == late.reduced or not (plain.reduced or plain.is_piecewise)


def _joined(early: Group, late: Group, *, linked: bool) -> Group | None:
    """Return one group that does both, if they fit. `linked` says that one reads the other."""
    most = heuristics.MOST_RESULTS_IF_LINKED if linked else heuristics.MOST_RESULTS_IF_SIBLINGS
    operations = early.operations + late.operations
    if len(early.roots) + len(late.roots) > most or operations > heuristics.MOST_FUSED_OPERATIONS:
        return None
    if (pair := _on_common_loops(early, late, linked=linked)) is None:
        return None
    early, late = pair
    cuts = early.cuts_with(late.cuts)
    if cuts is None or not _reduce_alike(early, late):
        return None
    computes = early.computes | late.computes
    reads = dict(early.reads)
    for var, is_aligned in late.reads.items():
        if var in reads or var not in computes:
            reads[var] = reads.get(var, True) and is_aligned
    return dataclasses.replace(
        early,
        roots=early.roots + late.roots,
        reduced=early.reduced or late.reduced,
        is_piecewise=early.is_piecewise or late.is_piecewise,
        cuts=cuts,
        operations=operations,
        reads=reads,
        computes=computes,
        sources=early.sources | late.sources,
    )
