"""Whether a chain gains by tiles, of how many rows, and with which layout."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.transforms.costs import estimated_size, node_cost
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.build import build_schedule
from tensmith.lowering.schedule.ir import Pass, nests_of
from tensmith.lowering.schedule.row_chains import Chain, ChainFinder
from tensmith.lowering.schedule.storage import estimated_bytes
from tensmith.lowering.schedule.tile_body import TileBody, adds_up_rows
from tensmith.lowering.schedule.tiling import nest_cycles
from tensmith.lowering.target import Target


class TilePlan(NamedTuple):
    """`rows_last` has the values that are better stored with their rows last, and that axis."""

    body: TileBody
    rows_last: Mapping[Var, int]


def plan_tiles(finder: ChainFinder, chain: Chain, target: Target) -> TilePlan | None:
    """Return the best way to tile a chain, or None if it is better left whole."""
    model = _Model(finder, chain, target)
    if not (model.inside or model.rereads_from_memory()) or not (choices := model.choices()):
        return None
    rows = min(choices, key=model.tiled_cycles)
    gain = model.whole_cycles() - model.tiled_cycles(rows)
    may_turn = rows >= heuristics.LEAST_ROWS_IN_LANES and model.may_gain_turned()
    # To be rid of a large array, tiles may even lose a little time.
    is_burden = model.is_burden()
    least_gain = -heuristics.LEAST_TILING_GAIN if is_burden else heuristics.LEAST_TILING_GAIN
    work = model.kernel_cycles()
    if gain <= least_gain * work and not may_turn and not is_burden:
        return None
    plan, tiles = TilePlan(TileBody(finder, chain, rows), {}), -(-model.length // rows)
    cycles = _pass_cycles(plan, target)
    work += cycles * model.length / rows
    if may_turn:
        turned = plan._replace(rows_last=plan.body.row_axis)
        turned_cycles = _pass_cycles(turned, target)
        if model.compares_unknown_rows() or turned_cycles < heuristics.TURNED_SHARE * cycles:
            plan, gain = turned, gain + max(cycles - turned_cycles, 0) * tiles
    if plan.rows_last and model.compares_unknown_rows():
        # The prices are for long rows. If they turn out to be short, this is many times faster.
        return plan
    done_twice = work * (tiles * rows / model.length - 1)
    return plan if gain - done_twice > least_gain * work else None


def _pass_cycles(plan: TilePlan, target: Target) -> float:
    """Schedule one tile, and add up what its passes cost."""
    without = frozenset(["threads"])
    schedule = build_schedule(plan.body.graph, target, without=without, rows_last=plan.rows_last)
    parts = [part for step in schedule.steps() if isinstance(step, Pass) for part in step.parts]
    total = 0.0
    for nest in (nest for part in parts for nest in nests_of(part)):
        # The axis that counts a reduction's chunks does not repeat its work.
        chunks = nest.tiling.body.extents[nest.chunks.counter] if nest.chunks else 1
        total += nest_cycles(nest.tiling) / estimated_size(chunks)
    return total


def _is_kernel(node: Node) -> bool:
    """A scatter has a kernel only for complex values, which no chain has."""
    return node.primitive.name in kernel_rules() and node.primitive.name != "scatter"


def _run_time_axes(var: Var) -> collections.Counter[str]:
    """Count how many axes of a value grow with each size that is known only at run time."""
    return collections.Counter(name for size in var.type.shape for name in sizes.names([size]))


class _Model:
    """The cycles that a chain spends on memory, whole or in tiles, beyond what it must."""

    def __init__(self, finder: ChainFinder, chain: Chain, target: Target) -> None:
        self.chain, self.target, members = chain, target, chain.members
        self.footprints = {node: finder.footprint(node, axis) for node, axis in members.items()}
        self.kernels = [node for node in members if _is_kernel(node)]
        results = {node.results[0] for node in members}.intersection(finder.written)
        self.inside = results.difference(chain.exported)
        self.partials = [var for var in chain.exported if chain.axis_of(var) is None]
        # A length that is known only at run time is taken to be long, as tiles are for those.
        self.length = chain.length if isinstance(chain.length, int) else heuristics.RUN_TIME_ROWS
        self.one_row = 1 / estimated_size(chain.length)
        reads = collections.Counter(x for own in self.footprints.values() for x in own.rows)
        # What is inside is written and then read. The rest moves once whatever is done.
        self.moved_per_row = self.one_row * sum(
            (1 + reads[x]) * estimated_bytes(x) for x in self.inside
        )
        rereads = {x: reads[x] - (x not in results) for x in reads.keys() - self.inside}
        self.reread_per_row = self.one_row * sum(n * estimated_bytes(x) for x, n in rereads.items())
        self.live_per_row = self.one_row * self._most_live_bytes()

    def _most_live_bytes(self) -> int:
        last_reader = {x: node for node, own in self.footprints.items() for x in own.rows}
        seen: set[Var] = set()
        live = most = 0
        for node, footprint in self.footprints.items():
            own = [*footprint.rows, *(x for x in node.results if x not in self.partials)]
            live += estimated_bytes(*(var for var in own if var not in seen))
            seen.update(own)
            most = max(most, live)
            live -= estimated_bytes(*(var for var in own if last_reader.get(var, node) is node))
        return most

    # What can be done

    def choices(self) -> list[int]:
        """List the numbers of rows that a tile may have."""
        options = [n for n in heuristics.TILE_ROWS if n * heuristics.LEAST_TILES <= self.length]
        if isinstance(self.chain.length, int):
            return [*map(self._even, options)]
        # The rows may turn out to make one tile, which has no threads. So that must be known to
        # be small, or else the memory must matter more.
        has_known_rows = all(_run_time_axes(var).total() == 1 for var in self.inside)
        least = heuristics.LEAST_RUN_TIME_TILE
        is_small = has_known_rows and least * self.live_per_row <= self.target.l2_bytes
        return [rows for rows in options if rows >= least] if is_small or self._outgrows() else []

    def _even(self, rows: int) -> int:
        """Take some rows less if that divides the length, so that no row is done twice."""
        step = heuristics.LEAST_ROWS_IN_LANES if rows < heuristics.MANY_RECORDS else 1
        near = range(rows, int(heuristics.LEAST_EVEN_SHARE * rows), -step)
        return next((own for own in near if self.length % own == 0), rows)

    def _outgrows(self) -> bool:
        """Tell whether an array inside grows faster with run-time sizes than any outside."""
        read = [x for own in self.footprints.values() for x in (*own.rows, *own.whole)]
        outer = [_run_time_axes(x) for x in (*read, *self.chain.exported) if x not in self.inside]
        inner = map(_run_time_axes, self.inside)
        return any(not any(axes <= other for other in outer) for axes in inner)

    def is_burden(self) -> bool:
        largest = self.length * self.one_row * max(map(estimated_bytes, self.inside), default=0)
        return largest >= heuristics.BURDENSOME_BYTES or self._outgrows()

    def _across_rows(self) -> Iterator[tuple[Size, bool]]:
        """For each pass whose last axis is not that of the rows, yield that axis's length.

        Also tell if it is pairwise: a reduction in which each row meets all of another array.
        """
        for node, axis in self.chain.members.items():
            reduces = node.primitive.name in ("reduce", "argreduce")
            shape = (node.operands if reduces else node.results)[0].type.shape
            along = axis.operands[0] if reduces else axis.result
            if node not in self.kernels and along != len(shape) - 1:
                yield shape[-1], reduces and len(shape) > 2 and bool(self.footprints[node].whole)

    def may_gain_turned(self) -> bool:
        """Tell whether a pass might fill its vectors better with rows than with its last axis.

        Side by side in the lanes, the rows of a pairwise pass share the other array's loads.
        """
        return any(
            is_pairwise or heuristics.is_at_most(last, heuristics.SHORT_ROW)
            for last, is_pairwise in self._across_rows()
        )

    def compares_unknown_rows(self) -> bool:
        """Tell whether a pairwise pass has rows of run-time length. Turned, it suits any length."""
        return any(pairwise and not isinstance(last, int) for last, pairwise in self._across_rows())

    # What it costs

    def _price(self, working_set: float) -> float:
        """Return the cycles for each byte that moves, by the cache that holds the working set."""
        near = heuristics.CACHE_SHARE * self.target.l2_bytes
        if working_set <= near:
            return 0
        if working_set <= heuristics.LAST_CACHE_FACTOR * self.target.l3_bytes:
            return (1 - near / working_set) * heuristics.LAST_CACHE_CYCLES_PER_BYTE
        return heuristics.MEMORY_CYCLES_PER_BYTE

    def kernel_cycles(self) -> float:
        operations = sum(map(node_cost, self.kernels)) * self.one_row * self.length
        return operations / heuristics.KERNEL_OPERATIONS_PER_CYCLE

    def _whole_price(self) -> float:
        return self._price(self.length * self.live_per_row / heuristics.USUAL_THREADS)

    def rereads_from_memory(self) -> bool:
        """The last cache streams an input again about as fast as a pass can use it."""
        return self.reread_per_row > 0 and self._whole_price() == heuristics.MEMORY_CYCLES_PER_BYTE

    def whole_cycles(self) -> float:
        reread = self.reread_per_row if self.rereads_from_memory() else 0
        return self.length * self._whole_price() * (self.moved_per_row + reread)

    def tiled_cycles(self, rows: int) -> float:
        moved = rows * (self.moved_per_row + self.reread_per_row)
        each = moved * self._price(rows * self.live_per_row)
        each += heuristics.TILE_STEP_CYCLES * len(self.footprints)
        each += sum(self._set_up_cycles(node, rows) for node in self.kernels)
        tiles = -(-self.length // rows)
        # These are written by the loop only to be read after it: the tiles' parts of a total, and
        # results whose rows belong on another axis.
        misplaced = [x for x in self.chain.exported if self.chain.axis_of(x) not in (None, 0)]
        again = tiles * estimated_bytes(
            *self.partials
        ) + self.length * self.one_row * estimated_bytes(*misplaced)
        return tiles * each + 2 * again * (heuristics.COPY_CYCLES_PER_BYTE + self._price(again))

    def _set_up_cycles(self, kernel: Node, rows: int) -> float:
        """Price what a kernel does again for each tile, as a product packs its whole operand."""
        by_rows, whole = self.footprints[kernel]
        copied: float = estimated_bytes(*whole)
        is_total = kernel.results[0] in self.partials
        is_blanked = is_total and not adds_up_rows(kernel, self.chain.members[kernel])
        if is_blanked and self.chain.length % rows != 0:
            # It takes copies of its operands, in which the overlap of two tiles is blank.
            copied += rows * self.one_row * estimated_bytes(*by_rows)
        price = heuristics.COPY_CYCLES_PER_BYTE + self._price(estimated_bytes(*whole))
        return heuristics.TILE_KERNEL_CYCLES + copied * price
