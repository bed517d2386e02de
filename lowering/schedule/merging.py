"""Joining loop nests that share data, so that it passes through memory once."""

from __future__ import annotations

import collections
import dataclasses

from tensmith.frontend import sizes
from tensmith.frontend.graph import Var
from tensmith.lowering.schedule.fusion import MOST_WEIGHT, Fusion
from tensmith.lowering.schedule.steps import TINY, Nest, Step, is_at_most

# A nest moves past few steps, since moving keeps arrays alive for longer.
MOST_DISTANCE, MOST_ROOTS = 24, 24


def _is_free(nest: Nest) -> bool:
    """Tell whether a nest alone writes all of its arrays, and is large enough to matter."""
    if nest.seed or is_at_most(sizes.product(nest.shape), TINY):
        return False
    return all(root.source is root.target or nest.reduced for root in nest.roots)


def _joined(early: Nest, late: Nest, *, linked: bool) -> Nest | None:
    """Return one nest that does both, if they fit. `linked` says that one reads the other."""
    if early.shape != late.shape:
        # Shapes (n, 3) and (n,) make one loop, at the price of unrolling the short axis.
        unrolls = any(n.shape[axis] != 1 for n in (early, late) for axis in n.short_axes())
        early, late = early.squeezed(), late.squeezed()
        if unrolls and not linked or early.short_axes() or late.short_axes():
            return None
    cuts, weight = early.cuts_with(late.cuts), early.weight + late.weight
    if early.shape != late.shape or cuts is None or weight > MOST_WEIGHT:
        return None
    plain = late if early.reduced else early
    if early.reduced != late.reduced and (plain.reduced or plain.piecewise):
        return None
    computes = early.computes | late.computes
    reads = {var: aligned and late.reads.get(var, True) for var, aligned in early.reads.items()}
    reads |= {
        v: aligned for v, aligned in late.reads.items() if v not in computes and v not in reads
    }
    return dataclasses.replace(
        early,
        roots=early.roots + late.roots,
        reduced=early.reduced or late.reduced,
        piecewise=early.piecewise or late.piecewise,
        weight=weight,
        reads=reads,
        computes=computes,
        cuts=cuts,
    )


def merge_nests(fusion: Fusion) -> list[Step]:
    """Return the steps in order. A nest may move up to an earlier one, or bring that down."""
    order: list[Step | None] = []
    written: dict[Var, int] = {}
    read: dict[Var, list[int]] = collections.defaultdict(list)
    last_update = -1

    def merged(late: Nest) -> tuple[Nest, int]:
        """Return the nest, perhaps joined with one that leaves `order`, and its place."""
        large = [var for var in fusion.reads(late) if not is_at_most(var.type.size, TINY)]
        near = {i for var in large for i in (written.get(var, -1), *read[var][-3:]) if i >= 0}
        for i in sorted(near, reverse=True):
            early = order[i]
            if not (isinstance(early, Nest) and _is_free(early)) or len(order) - i > MOST_DISTANCE:
                continue
            direct = {var for var in early.computes if late.reads.get(var)}
            rest = [
                written.get(v, -1) for r in late.reads if r not in direct for v in fusion.sources(r)
            ]
            rises = max(rest, default=-1) < i
            sinks = i not in rest and last_update < i and not any(read[v] for v in early.writes)
            few = len(early.roots) + len(late.roots) <= MOST_ROOTS // (1 if direct else 4)
            if (rises or sinks) and few and (both := _joined(early, late, linked=bool(direct))):
                order[i] = None
                return both, i if rises else len(order)
        return late, len(order)

    for step in fusion.steps:
        place = len(order)
        if isinstance(step, Nest) and _is_free(step):
            step, place = merged(step)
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
