"""Tiles of a few rows wherever they are legal, so that small programs reach all of that code.

All else that is done only to large arrays is done at any size too: overwriting a carry, computing a
value again, and joining branches.

    python -m tests.support.eager_tiles FIRST COUNT

runs the random programs in this way.
"""

import contextlib
import itertools
from unittest import mock

from tensmith.lowering.passes import joined_branches
from tensmith.lowering.schedule import heuristics, row_tiles
from tensmith.lowering.schedule.tile_body import TileBody
from tensmith.lowering.schedule.tile_costs import TilePlan
from tests.support import random_programs


@contextlib.contextmanager
def eager_tiles():
    """Tile every chain, and give the list of the plans that were made."""
    plans, ways = [], itertools.cycle(itertools.product([2, 3, 1, 8], [True, False]))

    def plan_tiles(finder, chain, target):
        rows, is_turned = next(ways)
        body = TileBody(finder, chain, rows)
        plans.append(TilePlan(body, body.row_axis if is_turned else {}))
        return plans[-1]

    limits = {"LEAST_TILED_BYTES": 1, "LEAST_TILES": 2, "TURNED_COPY_READS": 1}
    limits |= {"LEAST_SEARCHED_BYTES": 1, "LEAST_OVERWRITTEN_BYTES": 1, "LEAST_RECOMPUTED_BYTES": 1}
    with (
        mock.patch.multiple(heuristics, **limits),
        mock.patch.object(joined_branches, "LEAST_HANDED_ELEMENTS", 1),
        mock.patch.object(row_tiles, "plan_tiles", plan_tiles),
    ):
        yield plans


if __name__ == "__main__":
    with eager_tiles():
        raise SystemExit(random_programs.main())
