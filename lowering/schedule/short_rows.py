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
    body, row = tiling.body, tiling.vector
    if row is None or isinstance(body.extents[row], int) or tiling.across is not None:
        return part
    # A length that depends on values changes from step to step, and is seldom short for long.
    if not body.may_repeat or sizes.has_extent(*body.extents.values()):
        return part
    width = lanes_in_a_register(body, setting.target)
    axes = [a for a in tiling.order if a != row and estimated_size(body.extents[a]) >= 2 * width]
    access = min(
        (Access(body, axis, width) for axis in axes[::-1]), key=Access.cycles, default=None
    )
    if access is None or access.axis is None:
        return part
    cycles = access.cycles()
    lengths = range(1, heuristics.LONGEST_SHORT_ROW + 1)
    longest = max((n for n in lengths if _row_cycles(tiling, width, n) > n * cycles), default=0)
    if longest <= 1:
        return part
    # The short axis goes inside the vectors, so that memory is still passed through once.
    order = [*(axis for axis in tiling.order if axis not in (access.axis, row)), access.axis, row]
    order.sort(key=lambda axis: axis in body.reduced)
    across = Tiling(body, order, access.axis, width, cycles)
    if access.axis in body.reduced:
        short = plan_part(across, setting)
    else:
        short = dataclasses.replace(plan_nest(across, setting), tail_lanes=0, run_length=0)
    return ByLength(body.extents[row], longest, body.extents[access.axis], width, short, part)


def _row_cycles(tiling: Tiling, width: int, length: int) -> float:
    """Estimate what the usual tiling takes for one row, if that is of this `length`."""
    each, once = Access(tiling.body, tiling.vector, width).prices()
    whole, rest = divmod(length, tiling.lanes)
    is_scalar = length < heuristics.TAIL_LANES
    steps = whole * tiling.lanes // width + (
        rest if is_scalar else -(-rest // heuristics.TAIL_LANES)
    )
    if tiling.vector in tiling.body.reduced:
        totals = [out for out in tiling.body.outputs if isinstance(out, Reduce)]
        folds = sum(1 if out.position is None else heuristics.FOLD_PLACES_FACTOR for out in totals)
        once += folds * heuristics.FOLD_WIDE_LANES_CYCLES
    # If the rows are added up, their loop is the inner one, and those of the row start only once.
    adds_up_rows = tiling.body.reduced and tiling.vector not in tiling.body.reduced
    return steps * each + once + (0 if adds_up_rows else heuristics.ENTER_TAILS_CYCLES)
