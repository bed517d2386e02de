"""Joining loop nests over the same shape that share data, so that it passes through memory once."""

from __future__ import annotations

import collections

from tensmith.frontend import sizes
from tensmith.frontend.graph import Var
from tensmith.lowering.codegen.fusion import MOST_WEIGHT, Fusion
from tensmith.lowering.codegen.steps import TINY, Nest, Step, is_at_most

# A nest moves past few steps, since moving keeps arrays alive for longer.
MOST_DISTANCE, MOST_ROOTS = 24, 8


def _is_free(step: Step) -> bool:
    """Tell whether a step is a nest that alone writes all of its arrays."""
    if not isinstance(step, Nest) or step.seed or is_at_most(sizes.product(step.shape), TINY):
        return False
    return all(root.source is root.target or step.reduced for root in step.roots)


def _fit(early: Nest, late: Nest) -> bool:
    if early.shape != late.shape or len(early.roots) + len(late.roots) > MOST_ROOTS:
        return False
    if early.weight + late.weight > MOST_WEIGHT or early.cuts_with(late.cuts) is None:
        return False
    if early.reduced == late.reduced:
        return True
    plain = late if early.reduced else early
    return not (plain.reduced or plain.cuts or plain.must_unroll)


def _absorb(nest: Nest, other: Nest) -> None:
    nest.roots += other.roots
    nest.reduced = nest.reduced or other.reduced
    nest.must_unroll |= other.must_unroll
    nest.weight += other.weight
    nest.cuts = nest.cuts_with(other.cuts) or {}
    nest.computes |= other.computes
    for var, aligned in other.reads.items():
        if var not in nest.computes:
            nest.reads[var] = nest.reads.get(var, True) and aligned


def merge_nests(fusion: Fusion) -> list[Step]:
    """Return the steps in order. A nest may move up to an earlier one, or bring that down."""
    order: list[Step | None] = []
    written: dict[Var, int] = {}
    read: dict[Var, list[int]] = collections.defaultdict(list)
    last_update = -1

    def partner(late: Nest) -> tuple[int, bool] | None:
        reads = fusion.reads(late)
        large = [var for var in reads if not is_at_most(var.type.size, TINY)]
        near = {i for var in large for i in (written.get(var, -1), *read[var][-3:]) if i >= 0}
        for i in sorted(near, reverse=True):
            early = order[i]
            if not (isinstance(early, Nest) and _is_free(early) and _fit(early, late)):
                continue
            direct = {var for var in early.computes if late.reads.get(var)}
            through_views = (
                v for var in late.reads if var not in direct for v in fusion.sources(var)
            )
            rest = [written.get(var, -1) for var in through_views]
            if i in rest or len(order) - i > MOST_DISTANCE:
                continue
            if max(rest, default=-1) < i:
                return i, True
            if last_update < i and not any(read[var] for var in early.writes):
                return i, False
        return None

    for step in fusion.steps:
        place = len(order)
        if isinstance(step, Nest) and _is_free(step) and (found := partner(step)):
            i, upwards = found
            early = order[i]
            assert isinstance(early, Nest)
            _absorb(early, step)
            order[i], step, place = None, early, i if upwards else place
        order[place : place + 1] = [step]
        last_update = place if isinstance(step, Nest) and step.seed else last_update
        written.update(dict.fromkeys(step.writes, place))
        for var in fusion.reads(step):
            read[var].append(place)
    steps = [step for step in order if step is not None]
    for step in steps:
        if isinstance(step, Nest):
            unread = {v for v in step.computes if not read[v] and v not in fusion.needs}
            step.roots = [root for root in step.roots if root.target not in unread]
    return steps
