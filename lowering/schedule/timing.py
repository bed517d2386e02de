"""Which steps of a Schedule a profile times, and whose lines each one's time belongs to.

Reading the clock around a step of a few cycles would measure the clock. So inside a loop only the
costly steps are timed, and the loop's remaining time is shared among the others by their estimated
costs. A fused pass is shared among its lines in the same way.
"""

from __future__ import annotations

import collections
from typing import NamedTuple, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import Source
from tensmith.frontend.transforms.costs import estimated_size, node_cost
from tensmith.lowering.schedule.ir import (
    Pass,
    ScanLoop,
    Schedule,
    Step,
    TakeOver,
    TileLoop,
    WhileLoop,
    bodies_of,
    nests_of,
)
from tensmith.lowering.schedule.storage import estimated_bytes

# The least cost of a step that is timed inside a loop. Its timer then adds a few percent.
LEAST_TIMED_COST = 4000
# The estimated cost that each source has in a step.
Shares: TypeAlias = dict[Source, float]


class Timer(NamedTuple):
    """A step that is timed, inside the step of the timer `parent` if that is not None.

    `shares` divide its time, less that of the timers inside it. It moves so many `bytes` a run.
    """

    step: Step
    parent: int | None
    shares: Shares
    bytes: int


def choose_timers(schedule: Schedule) -> list[Timer]:
    """List the timers, each after its parent."""
    timers: list[Timer] = []
    _visit(schedule, timers, None, in_loop=False)
    return timers


def _visit(schedule: Schedule, timers: list[Timer], parent: int | None, *, in_loop: bool) -> Shares:
    """Add the timers of a Schedule, and return the shares of its steps that have none."""
    untimed: Shares = collections.defaultdict(float)
    for step, shares in _shares_by_step(schedule).items():
        if in_loop and sum(shares.values()) < LEAST_TIMED_COST:
            _add(untimed, _spread(step, shares))
            continue
        number, own = len(timers), collections.defaultdict[Source, float](float)
        timers.append(Timer(step, parent, shares, _bytes_moved(step)))
        is_loop = isinstance(step, (ScanLoop, TileLoop, WhileLoop))
        for body in bodies_of(step):
            _add(own, _visit(body, timers, number, in_loop=in_loop or is_loop))
        has_inner_timers = len(timers) > number + 1
        moved = 0 if has_inner_timers else timers[number].bytes
        timers[number] = Timer(step, parent, own or shares, moved)
    return untimed


def _add(total: Shares, more: Shares, factor: float = 1) -> None:
    for source, cost in more.items():
        total[source] += factor * cost


def _spread(step: Step, shares: Shares) -> Shares:
    """Pass the cost of a loop or a branch on to the lines inside it."""
    inner: Shares = collections.defaultdict(float)
    for body in bodies_of(step):
        for pair in _shares_by_step(body).items():
            _add(inner, _spread(*pair))
    if not inner:
        return shares
    factor = sum(shares.values()) / sum(inner.values())
    return {source: factor * cost for source, cost in inner.items()}


def _shares_by_step(schedule: Schedule) -> dict[Step, Shares]:
    """Estimate each step's cost by source. No cost is 0, so that any time can be shared."""
    steps = [step for step in schedule.steps() if not isinstance(step, TakeOver)]
    alone = {step.node for step in steps if not isinstance(step, Pass)}
    fused: Shares = collections.defaultdict(float)
    for node in schedule.graph.nodes:
        if node not in alone:
            fused[node.source] += node_cost(node)
    passes = collections.Counter(
        s for step in steps if isinstance(step, Pass) for s in step.sources
    )

    def shares(step: Step) -> Shares:
        if isinstance(step, Pass):
            found = {source: fused[source] / passes[source] + 1 for source in step.sources}
            return found or {Source(): estimated_size(sizes.product(step.shape)) + 1}
        assert not isinstance(step, TakeOver)
        return {step.node.source: node_cost(step.node) + 1}

    return {step: shares(step) for step in steps}


def _bytes_moved(step: Step) -> int:
    """Count each array that a step reads or writes once, as far as the step gets in it."""
    if not isinstance(step, Pass):
        assert not isinstance(step, TakeOver)
        return estimated_bytes(*step.node.operands, *step.node.results)
    total = 0
    for nest in (nest for part in step.parts for nest in nests_of(part)):
        body = nest.tiling.body
        iterations = estimated_size(sizes.product(body.extents.values()))
        for array, count in collections.Counter(item.array for item in body.accesses()).items():
            total += min(estimated_bytes(array), count * iterations * array.type.dtype.itemsize)
    return total
