"""How a tiled body runs: as straight code, as a function, or as tasks for several threads.

How the work is divided depends on the sizes alone, so any number of threads gives the same bits.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type, Var
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.frontend.transforms.extents import ceiling
from tensmith.lowering.codegen.accumulators import RUN
from tensmith.lowering.codegen.host import steps_between_looks
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.kernels.ranges import GRAIN, MOST_TASKS, known_task_count, total_cycles
from tensmith.lowering.schedule import heuristics, indices
from tensmith.lowering.schedule.access import Access
from tensmith.lowering.schedule.expressions import (
    Apply,
    Body,
    Expression,
    Load,
    Output,
    Reduce,
)
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.indices import Affine
from tensmith.lowering.schedule.ir import Chunks, Nest, Split, Tasks, Tiling, TwoStages
from tensmith.lowering.schedule.tiling import reuses_loads, tile
from tensmith.lowering.target import Target

# The axis that counts the chunks of a reduction that is done in two stages.
_CHUNK_AXIS = -1


class Setting(NamedTuple):
    """Where a nest runs. It is not `threaded` inside a task, where the threads are taken."""

    target: Target
    threaded: bool
    in_loop: bool


def plan_part(tiling: Tiling, setting: Setting) -> Nest | TwoStages:
    """Decide the rest of how a tiled body runs."""
    if _is_straight(tiling, setting):
        return plan_nest(tiling, setting, is_inline=True)
    if length := _chunk_length(tiling, setting):
        return _in_two_stages(tiling, setting, length)
    return plan_nest(tiling, setting)


def plan_nest(
    tiling: Tiling, setting: Setting, *, is_inline: bool = False, chunks: Chunks | None = None
) -> Nest:
    """Decide the rest of how a tiled body runs as one nest."""
    access = Access(tiling.body, tiling.vector, tiling.lanes)
    limits = heuristics.UNROLLED_INSTRUCTIONS, heuristics.MOST_UNROLLED_TRIPS
    return Nest(
        tiling,
        unrolled=tiling.order if is_inline else _unrollable(tiling, _code_size(access), *limits),
        is_inline=is_inline,
        tasks=_tasks(tiling, chunks) if setting.threaded and not is_inline else None,
        chunks=chunks,
        load_bundles=access.load_bundles,
        store_bundles=access.store_bundles,
        tail_lanes=_tail_lanes(tiling),
        run_length=_run_length(tiling, chunks),
        prefetches=_prefetches(access, setting.target),
        look_periods={} if is_inline else _look_periods(tiling, chunks),
    )


def _places(tiling: Tiling, axes: Sequence[int]) -> int:
    """Return about how many places the `axes` have together."""
    return math.prod(estimated_size(tiling.body.extents[axis]) for axis in axes)


def _reduced_axes(tiling: Tiling) -> list[int]:
    return [axis for axis in tiling.order if axis in tiling.body.reduced]


# Unrolling


def _code_size(access: Access) -> int:
    """Estimate the instructions of one iteration."""

    def move(offset: Affine) -> int:
        # A lane that moves alone is also put into its vector, or taken out.
        return 2 * access.width if access.is_apart(offset) else 1

    size = sum(heuristics.STORE_FACTOR * move(out.offset) for out in access.body.outputs)
    for item in access.body.expressions.values():
        if isinstance(item, Load):
            size += move(item.offset)
        else:
            is_long = isinstance(item, Apply) and elementwise.is_costly(item.name)
            size += heuristics.FUNCTION_INSTRUCTIONS if is_long else 1
    return size


def _unrollable(tiling: Tiling, size: float, budget: int, most_trips: int) -> list[int]:
    """List the innermost axes over which a body of `size` can be unrolled within `budget`."""
    axes: list[int] = []
    for axis in reversed(tiling.order):
        trips = tiling.trips(axis)
        size *= trips
        if trips > 1 and (size > budget or trips > most_trips):
            break
        axes.insert(0, axis)
    return axes


def _is_straight(tiling: Tiling, setting: Setting) -> bool:
    """Tell whether to unroll a whole nest in place."""
    if _places(tiling, tiling.order) > heuristics.MOST_STRAIGHT_ELEMENTS:
        return False
    size = _code_size(Access(tiling.body, tiling.vector, tiling.lanes))
    budget = heuristics.STRAIGHT_INSTRUCTIONS
    if setting.in_loop:
        # Here even a longer body stays in place, if it runs only once.
        budget = heuristics.STRAIGHT_INSTRUCTIONS_IN_LOOP
    elif size > budget:
        return False
    return _unrollable(tiling, size, budget, heuristics.MOST_STRAIGHT_TRIPS) == tiling.order


def _tail_lanes(tiling: Tiling) -> int:
    if tiling.body.scatters:
        return 1
    is_wide = tiling.lanes >= heuristics.WIDE_LANES
    return min(tiling.lanes, heuristics.WIDE_TAIL_LANES if is_wide else heuristics.TAIL_LANES)


def _prefetches(access: Access, target: Target) -> dict[int, int]:
    """Find the scalar updates whose places are looked up in an array past the cache."""
    if access.width > 1 or access.axis is None:
        return {}
    return {
        number: heuristics.PREFETCH_DISTANCE
        for number, out in enumerate(access.body.outputs)
        if access.looks_up(out.offset)
        and estimated_size(out.array.type.size) * out.array.type.dtype.itemsize > target.l2_bytes
    }


def _walks_one_array(body: Body) -> bool:
    """Tell whether a body has no more places than one of its arrays, which bounds its time."""
    axes = body.extents.keys() - {_CHUNK_AXIS}
    places = estimated_size(sizes.product(body.extents[axis] for axis in axes))
    return any(
        axes <= {axis for axis, _ in item.offset.terms}
        and places <= estimated_size(item.array.type.size)
        for item in body.accesses()
    )


def _look_periods(tiling: Tiling, chunks: Chunks | None) -> dict[int, int]:
    """Find the outer loops that Ctrl-C must be able to leave, as in a sum over all pairs."""
    body, limit = tiling.body, heuristics.MOST_UNWATCHED_CYCLES
    periods: dict[int, int] = {}
    if _walks_one_array(body):
        return periods
    # The cycles of the loops so far: at the estimated sizes, and at the largest possible.
    usual = most = tiling.cycles
    for axis in reversed(tiling.order):
        extent = chunks.length if chunks and axis == chunks.axis else body.extents[axis]
        step_cycles = usual * tiling.step(axis)
        usual *= estimated_size(extent)
        most *= bound if isinstance(bound := ceiling(extent), int) else math.inf
        if usual > limit or (axis == tiling.order[0] and most > limit):
            periods[axis] = steps_between_looks(step_cycles)
    return periods


# Reductions


def _run_length(tiling: Tiling, chunks: Chunks | None) -> int:
    """Return after how many terms a sum carries its rounding error along, or 0 for never."""
    most = {axis: ceiling(extent) for axis, extent in tiling.body.extents.items()}
    longest = tiling._replace(body=dataclasses.replace(tiling.body, extents=most))
    trips = {axis: longest.trips(axis) for axis in _reduced_axes(tiling)}
    if chunks:
        trips[chunks.axis] = chunks.length / tiling.step(chunks.axis)
    # Folding the lanes at the end adds rounding errors too, so those runs are shorter.
    run = RUN // 2 if tiling.vector in trips else RUN
    if tiling.vector not in trips and reuses_loads(tiling.body):
        run = heuristics.REUSING_RUN
    return run if math.prod(trips.values()) > 2 * run else 0


def _chunk_length(tiling: Tiling, setting: Setting) -> int:
    """Return in what lengths to cut the outermost reduced axis, or 0 to leave it whole."""
    body, reduced = tiling.body, _reduced_axes(tiling)
    has_places = any(isinstance(out, Reduce) and out.position is not None for out in body.outputs)
    if not reduced or has_places or tiling.rows > 1:
        return 0
    rows = body.extents[reduced[0]]
    results = _places(tiling, [axis for axis in tiling.order if axis not in reduced])
    inner = max(_places(tiling, reduced[1:]), 1)
    down_columns = tiling.vector not in reduced
    misses_cache = _walked_bytes(tiling, reduced) > heuristics.CACHE_SHARE * setting.target.l2_bytes
    shared_results = heuristics.LEAST_SHARED_RESULTS * (tiling.lanes if down_columns else 1)
    if down_columns and misses_cache and not reuses_loads(body):
        # A chunk stays in the cache while all of its columns are summed.
        terms = max(RUN, heuristics.CHUNK_ELEMENTS // max(results, 1))
        length = -(-terms // inner)
    elif setting.threaded and results < shared_results:
        # A chunk is a task: long enough to pay, and one of not too many.
        row_cycles = tiling.cycles * max(results, 1) * inner
        even_share = rows / MOST_TASKS if isinstance(rows, int) else 0
        length = math.ceil(max(GRAIN / row_cycles, even_share))
    else:
        return 0
    if reduced[0] == tiling.vector:
        length = -(-length // tiling.lanes) * tiling.lanes
    return 0 if is_at_most(ceiling(rows), 2 * length - 1) else max(length, 2)


def _walked_bytes(tiling: Tiling, reduced: Sequence[int]) -> int:
    """Return the size of the largest array that a reduction walks down, a few columns at a time."""
    largest = 0
    for load in tiling.body.loads().values():
        axes = {axis for axis, _ in load.offset.terms}
        if tiling.vector in axes and (load.offset.indirect or not axes.isdisjoint(reduced)):
            # Windows overlap, so fewer elements may be read than there are places.
            places, size = _places(tiling, [*axes.union(reduced)]), load.array.type.size
            largest = max(largest, min(places, estimated_size(size)) * load.dtype.itemsize)
    return largest


def _in_two_stages(tiling: Tiling, setting: Setting, length: int) -> TwoStages:
    """Reduce each chunk of `length` to a row of partial results, and then reduce those rows."""
    body, axis = tiling.body, _reduced_axes(tiling)[0]
    kept = {own: body.extents[own] for own in tiling.order if own not in body.reduced}
    extents = {_CHUNK_AXIS: (body.extents[axis] + length - 1) // length, **kept}
    shape = [*extents.values()]
    offset = indices.combine(zip(map(indices.counter, extents), row_major(shape), strict=True))
    partials: list[Var] = []
    early: list[Output] = []
    late: list[Output] = []
    for out in body.outputs:
        if isinstance(out, Reduce):
            late.append(out._replace(value=len(partials), op="sum" if out.op == "dot" else out.op))
            partials.append(Var(Type(shape, body.expressions[out.value].dtype)))
            out = out._replace(array=partials[-1], offset=offset)
        early.append(out)
    first_body = dataclasses.replace(body, extents={**extents, **body.extents}, outputs=early)
    first = tiling._replace(body=first_body, order=[_CHUNK_AXIS, *tiling.order])
    loads: dict[int, Expression] = {n: Load(var, offset) for n, var in enumerate(partials)}
    second = tile(Body(extents, frozenset([_CHUNK_AXIS]), loads, late), setting.target)
    chunks = Chunks(axis, _CHUNK_AXIS, length)
    return TwoStages(partials, plan_nest(first, setting, chunks=chunks), plan_nest(second, setting))


# Threads


def _tasks(tiling: Tiling, chunks: Chunks | None) -> Tasks | None:
    """Divide the axes that are not reduced, from the outermost, until there are tasks enough."""
    body = tiling.body
    if body.scatters:
        return None
    uncounted = chunks.counter if chunks else None
    elements = sizes.product(size for axis, size in body.extents.items() if axis != uncounted)
    splits = [
        Split(axis, max(tiling.step(axis), tiling.block if axis == tiling.vector else 1), None)
        for axis in tiling.order
        if axis not in body.reduced
    ]
    if isinstance(elements, int):
        splits = _with_parts(splits, body, known_task_count(total_cycles(elements, tiling.cycles)))
    elif isinstance(most := ceiling(elements), int):
        splits = splits if known_task_count(total_cycles(most, tiling.cycles)) > 1 else []
    return Tasks(splits, elements) if splits else None


def _with_parts(splits: Sequence[Split], body: Body, wanted: int) -> list[Split]:
    chosen = []
    for split in splits:
        parts = min(wanted, -(-estimated_size(body.extents[split.axis]) // split.unit))
        if parts > 1:
            chosen.append(split._replace(parts=parts))
            wanted = -(-wanted // parts)
    return chosen
