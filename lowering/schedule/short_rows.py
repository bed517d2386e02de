"""A second tiling for a nest whose vector axis may turn out to be short at run time.

Rows of three values fill no vector, and each pays for a loop and perhaps for folding its lanes.
Then the lanes had better run across the rows, though each must be loaded alone.
"""

from __future__ import annotations

import dataclasses

from tensmith.frontend import sizes
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.access import Access
from tensmith.lowering.schedule.expressions import Reduce
from tensmith.lowering.schedule.ir import ByLength, Nest, Part, Tiling, TwoStages
from tensmith.lowering.schedule.nests import Setting, plan_nest, plan_part
from tensmith.lowering.schedule.tiling import lanes_in_a_register


def with_short_rows(tiling: Tiling, part: Nest | TwoStages, setting: Setting) -> Part:
    """Return `part`, or a choice between it and another that suits short rows."""
    width = lanes_in_a_register(tiling.body, setting.target)
    across = _across_rows(tiling, width) if _may_have_short_rows(tiling) else None
    if across is None:
        return part
    body, each = tiling.body, across.cycles * tiling.rows
    lengths = range(1, heuristics.LONGEST_SHORT_ROW + 1)
    longest = max((n for n in lengths if _row_cycles(tiling, width, n) > n * each), default=0)
    if longest <= 1:
        return part
    if across.vector in body.reduced:
        short = plan_part(across, setting)
    else:
        short = dataclasses.replace(plan_nest(across, setting), tail_lanes=0, run_length=0)
    assert tiling.vector is not None and across.vector is not None
    length, rows = body.extents[tiling.vector], body.extents[across.vector]
    return ByLength(length, longest, rows, width, short, part)


def _may_have_short_rows(tiling: Tiling) -> bool:
    body = tiling.body
    if tiling.vector is None or isinstance(body.extents[tiling.vector], int) or tiling.block:
        return False
    # A length that depends on values changes from step to step, and is seldom short for long.
    return body.may_repeat and not sizes.has_extent(*body.extents.values())


def _across_rows(tiling: Tiling, width: int) -> Tiling | None:
    """Tile the same body with the cheapest other long axis in the lanes, if there is one."""
    body, row = tiling.body, tiling.vector
    others = [axis for axis in reversed(tiling.order) if axis not in (row, tiling.across)]
    long = [axis for axis in others if estimated_size(body.extents[axis]) >= 2 * width]
    best = min((Access(body, axis, width) for axis in long), key=Access.cycles, default=None)
    if best is None:
        return None
    # The short axis goes inside the vectors, so that memory is still passed through once.
    order = sorted(tiling.order, key=lambda a: (a in body.reduced, a == row, a == best.axis))
    cycles = best.cycles() / tiling.rows
    return tiling._replace(order=order, vector=best.axis, lanes=width, cycles=cycles)


def _row_cycles(tiling: Tiling, width: int, length: int) -> float:
    """Estimate what the usual tiling takes for one row, if that is of this `length`."""
    each, once = Access(tiling.body, tiling.vector, width).prices()
    whole, rest = divmod(length, tiling.lanes)
    is_scalar = length < heuristics.TAIL_LANES
    tail_steps = rest if is_scalar else -(-rest // heuristics.TAIL_LANES)
    steps = whole * tiling.lanes // width + tail_steps
    if tiling.vector in tiling.body.reduced:
        totals = [out for out in tiling.body.outputs if isinstance(out, Reduce)]
        folds = sum(1 if out.position is None else heuristics.FOLD_PLACES_FACTOR for out in totals)
        once += folds * heuristics.FOLD_WIDE_LANES_CYCLES
    # If the rows are added up, their loop is the inner one, and those of the row start only once.
    adds_up_rows = tiling.body.reduced and tiling.vector not in tiling.body.reduced
    return steps * each + once + (0 if adds_up_rows else heuristics.ENTER_TAILS_CYCLES)
