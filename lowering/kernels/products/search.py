"""The search for a product's plan, over a model of its cycles on a core with two FMA units.

The model only ranks plans: each one that is offered is right for the sizes it was made for. The
plain numbers in its formulas are estimates in cycles, and none of them decides what is legal.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.kernels.products.plan import (
    BATCH,
    COLUMNS,
    GROUPS,
    LINE_BYTES,
    MOST_TABLED,
    ROWS,
    SMALL_RESULT,
    SUMMED,
    A,
    Axis,
    B,
    C,
    Cut,
    Group,
    Kind,
    ProductPlan,
    packed_bytes,
    panel_bytes,
)
from tensmith.lowering.target import Target

# Addresses this far apart compete for the ways of one set in the first cache.
_WAY_BYTES, _WAYS = 4096, 8
# The CPU's prefetchers follow about so many rows at once.
_STREAMS = 8
# A block is made just long enough to hide its overhead, so that threads share blocks evenly.
_BLOCK_CYCLES, _BLOCK_OVERHEAD = 4000, 60
# The most indices that a block has in a group. Longer ones gain nothing, and threads lose by them.
_MOST_SUMMED, _MOST_COLUMNS, _MOST_ROWS, _MOST_BATCH = 256, 4096, 1024, 1024
# The share of the first cache for a strip of a, which is taken to have at least so many rows.
_STRIP_SHARE, _LEAST_STRIP_ROWS = 3 / 8, 6
# How many rows of a large b are read side by side at most, where they lie.
_MOST_STREAMS = 32
# With fewer strips of rows than this, or blocks of a sum, threads must share the columns: in at
# least so many parts, if each keeps so many bytes of a row.
_LEAST_SHARED, _COLUMN_PARTS, _LEAST_ROW_BYTES = 8, 4, 2048
# A block has so many strips if their rows take work to reach, and so many vectors of the batch.
_LEAST_STRIPS, _LEAST_BATCH_VECTORS = 8, 16
# For each vector, or each element where there are none.
_PACKING_CYCLES = {"": 0.0, "copy": 1.3, "transpose": 2.5}
# Packing against the grain of its source reads so many rows side by side, and turns squares of at
# most so many lanes in registers.
_PACKED_STREAMS, _MOST_TRANSPOSED_LANES = 16, 16
# What a thread reads of an operand that is not packed.
_READ_BYTES_PER_CYCLE = 30
# A table is next to free if it is this short, or has so many products for each entry.
_SHORT_TABLE, _PRODUCTS_PER_ENTRY = 64, 1000
# Each row and each column of a tile has a pointer, and general registers are few.
_MOST_POINTERS = 11
# So many of the best tiles are planned in full, if they cost less than this much of the best.
_TILES_TRIED, _NEAR_BEST = 3, 1.15
# As the most axes that a block may span: no limit.
_ALL_AXES = 64


class _Vectors(NamedTuple):
    """A way to vectorise: along which group, in which order of its axes, and over how many."""

    group: int
    order: Group
    most: int
    lanes: int


def _cut(axes: Group, limit: int, side: int, most: int) -> Cut:
    """Cut into even blocks of about `limit` indices on `most` axes, in whole tiles if possible."""
    inner, unit, limit = 0, 1, max(limit, side)
    while inner < min(len(axes), most) - 1 and axes[inner].known:
        grown = unit * axes[inner].size
        if 2 * grown > min(limit, MOST_TABLED) and grown >= side:
            break
        inner, unit = inner + 1, grown
    size, known = axes[inner].size, axes[inner].known
    room = max((min(limit, MOST_TABLED) if inner else limit) // unit, -(-side // unit))
    if known and size <= room:
        return Cut(axes, inner, size)
    step = side // math.gcd(unit, side)
    step = step if step <= room else 1
    room -= room % step
    even = -(-size // -(-size // room)) if known else room
    chunk = max(-(-even // step) * step, -(-side // unit))
    return Cut(axes, inner, min(chunk, size) if known else chunk)


@functools.cache
def _tile_shapes(registers: int, planes: int) -> list[tuple[int, int]]:
    """List the tiles whose sums, shorter side and one more factor fit in the registers."""
    shapes = itertools.product((1, 2, 3, 4, 5, 6, 8), (1, 2, 3, 4, 5, 7, 8))
    return [
        (height, width)
        for height, width in shapes
        if height + width <= _MOST_POINTERS
        and planes * (height * width + min(height, width)) < registers
    ]


def _step_cycles(height: int, width: int, planes: int) -> float:
    """Cost one summed index of a tile: by its multiply-adds, its loads, or their latency."""
    products, loads = height * width * planes**2, (height + width) * planes
    return max(products / 2, (loads + 1.5) / 2, 4.5 * planes) + 0.03 * loads + 0.06 * width * planes


def _tile_cycles(folded: int, height: int, width: int, planes: int) -> float:
    """Cost the start and the end of a tile, where each sum has `folded` lanes to add up."""
    return 10 + height * width * planes * (1 + 1.25 * math.log2(folded))


@functools.lru_cache(4096)
def _best_tiles(
    folded: int, counts: tuple[int, ...], registers: int, planes: int, widest: int
) -> list[tuple[float, tuple[int, int]]]:
    """Return a few good tiles and their cycles, given the vectors or indices in each group."""

    def cycles(height: int, width: int) -> float:
        each = counts[SUMMED] * _step_cycles(height, width, planes)
        each += _tile_cycles(folded, height, width, planes)
        return counts[BATCH] * -(-counts[ROWS] // height) * -(-counts[COLUMNS] // width) * each

    shapes = [shape for shape in _tile_shapes(registers, planes) if shape[1] <= widest]
    ranked = sorted((cycles(*shape), shape) for shape in shapes)
    return [tile for tile in ranked[:_TILES_TRIED] if tile[0] < _NEAR_BEST * ranked[0][0]]


def _run(spans: Sequence[tuple[int, int]]) -> int:
    """Return how many elements of a block lie side by side."""
    run = 1
    for stride, size in sorted(spans):
        if stride == run:
            run *= size
    return run


def _swap(groups: Sequence[Group]) -> tuple[Group, ...]:
    batch, rows, columns, summed = (
        tuple([Axis(size, (s[B], s[A], s[C]), known, label) for size, s, known, label in group])
        for group in groups
    )
    return batch, columns, rows, summed


class _Search:
    """The plans for one orientation of one product."""

    def __init__(
        self,
        groups: Sequence[Group],
        dtype: np.dtype[Any],
        target: Target,
        threaded: bool,
        swapped: bool,
    ) -> None:
        groups = _swap(groups) if swapped else groups
        self.target, self.threaded, self.swapped = target, threaded, swapped
        self.item, self.planes = dtype.itemsize, 2 if dtype.kind == "c" else 1
        self.lanes, self.line = target.lanes(dtype), LINE_BYTES * self.planes // self.item
        self.totals = [math.prod([axis.size for axis in group]) for group in groups]
        self.bytes = [math.prod([self.totals[g] for g in own]) * self.item for own in GROUPS]
        self.groups = [self.in_memory_order(number, group) for number, group in enumerate(groups)]
        self.cuts: dict[tuple[int, ...], Cut] = {}

    def in_memory_order(self, number: int, group: Group) -> Group:
        """Put first the axes that are fast in some operand, and most of all in a large one."""
        weights = [(x, self.bytes[x] ** -0.5) for x in (A, B, C) if number in GROUPS[x]]

        def slowness(axis: Axis) -> float:
            return float(min([abs(axis.strides[x]) * weight for x, weight in weights]))

        return tuple(sorted(group, key=slowness)) or (Axis(1, (0, 0, 0)),)

    def vectorisations(self) -> Iterator[_Vectors]:
        """Yield, for each group that may be in the lanes, ways to follow one operand's memory.

        A block spans only the axes that make one run there, or all. Columns can do without a run.
        """
        for group, operand in ((COLUMNS, C), (COLUMNS, B), (SUMMED, A), (BATCH, A)):
            first, rest, run = [], list(self.groups[group]), 1
            while run < 4 * self.line and (found := [x for x in rest if x.strides[operand] == run]):
                first.append(found[0])
                rest.remove(found[0])
                run *= found[0].size
            order = (*first, *rest)
            # Each is the axes that a block may span, and the length that its vectors may have.
            options = []
            if first:
                options += [(len(first), run), (len(order), run), (len(order), run & -run)]
            if group == COLUMNS:
                options.append((len(order), self.totals[group]))
            for most, length in options:
                lanes = min(self.lanes, 1 << length.bit_length() - 1)
                if lanes > 1 or group == COLUMNS:
                    yield _Vectors(group, order, most, lanes)

    def tiles(self, vectors: _Vectors) -> list[tuple[float, tuple[int, int]]]:
        counts = list(self.totals)
        counts[vectors.group] = -(-counts[vectors.group] // vectors.lanes)
        registers = self.target.registers - (not self.target.fma)
        folded = vectors.lanes if vectors.group == SUMMED else 1
        # One row by a large b waits for memory, and a narrow tile keeps its streams more even.
        streams = vectors.group == COLUMNS and self.totals[ROWS] == self.planes == 1
        narrow = streams and self.bytes[B] // self.totals[BATCH] > self.target.l2_bytes / 4
        return _best_tiles(folded, tuple(counts), registers, self.planes, 4 if narrow else 8)

    def plans(self, vectors: _Vectors, shape: tuple[int, int]) -> Iterator[ProductPlan]:
        """Yield the plans with one tile: each operand packed or not, where that may pay."""
        packable = vectors.group == COLUMNS
        for pack_b in (False, True) if packable and vectors.lanes > 1 else (False,):
            packing = "", "copy" if pack_b else ""
            kind = Kind(vectors.group, vectors.lanes, *shape, packing, scattered=False, tabled=())
            cuts = self.blocks(kind, vectors)
            if not (plan := self.complete(kind, cuts)):
                continue
            yield plan
            if packable and self.totals[COLUMNS] > 2 * kind.panel(B) and self.stall(kind, cuts, A):
                kind = kind._replace(packing=("rows", kind.packing[B]))
                if plan := self.complete(kind, self.blocks(kind, vectors)):
                    yield plan

    def depth_and_room(self, kind: Kind) -> tuple[int, int]:
        """Return how many summed indices a block has at most, and the bytes for its part of b."""
        l1, l2, item, totals = self.target.l1_bytes, self.target.l2_bytes, self.item, self.totals
        is_one_strip = totals[ROWS] <= kind.height
        if kind.vector == SUMMED:
            is_reused = totals[COLUMNS] > kind.width and not is_one_strip
            depth = l1 // 2 // item
            return (depth // kind.height, l2 // 8) if is_reused else (depth, l2 // 2)
        is_b_large = self.bytes[B] // totals[BATCH] > (l1 if is_one_strip else l2 // 2)
        if is_b_large and not kind.packing[B]:
            # Read in place, a large b goes by in a few long rows, and fewer if they share a set.
            stride = self.groups[SUMMED][0].strides[B] * item // self.planes
            streams = min(_WAYS * _WAY_BYTES // math.gcd(stride, _WAY_BYTES), _MOST_STREAMS)
            streams = _STREAMS if totals[ROWS] <= 2 else streams
            return max(streams, l1 // 2 // item // totals[COLUMNS]), l2 // 4
        step_bytes = max(kind.height, _LEAST_STRIP_ROWS) * item
        return min(int(_STRIP_SHARE * l1) // step_bytes, _MOST_SUMMED), l2 // 2

    def most_columns(self, kind: Kind, summed: Cut, room: int) -> int:
        """Fill `room` bytes with a block of b, unless that leaves threads too little to share."""
        fitting = min(room // (summed.count * self.item), _MOST_COLUMNS)
        shares_sum = self.bytes[C] <= SMALL_RESULT * self.item and summed.blocks >= _LEAST_SHARED
        shares_rows = self.totals[BATCH] * self.totals[ROWS] >= _LEAST_SHARED * kind.height
        if not self.threaded or shares_sum or shares_rows:
            return fitting
        part = max(self.totals[COLUMNS] // _COLUMN_PARTS, _LEAST_ROW_BYTES // self.item)
        return min(fitting, part)

    def most_batch(self, kind: Kind, rows: Cut, columns: Cut, summed: Cut, strip: float) -> int:
        """Take vectors of the batch for a block's worth of cycles, if their panels stay near."""
        length = min(int(_BLOCK_CYCLES / strip / -(-rows.count // kind.height)), _MOST_BATCH)
        for operand, across in ((A, rows), (B, columns)):
            if kind.packing[operand]:
                size = (across.count + 2 * kind.panel(operand)) * summed.count * self.item
                length = min(length, self.target.l1_bytes // 2 // size)
        lanes = kind.lanes_of(BATCH)
        return max(length, _LEAST_BATCH_VECTORS if lanes > 1 else 1) * lanes

    def blocks(self, kind: Kind, vectors: _Vectors) -> tuple[Cut, ...]:
        """Keep a strip of a in the first cache, while a block of b streams from the second."""

        def cut(group: int, limit: float, side: int) -> Cut:
            axes, most = self.groups[group], _ALL_AXES
            if group == kind.vector:
                axes, most = vectors.order, vectors.most
            key = id(axes), min(int(limit), 1 << 20), side, most
            if key not in self.cuts:
                self.cuts[key] = _cut(axes, *key[1:])
            return self.cuts[key]

        depth, room = self.depth_and_room(kind)
        folded, tile = kind.lanes_of(SUMMED), (kind.height, kind.width, self.planes)
        summed = cut(SUMMED, depth, folded)
        columns = cut(COLUMNS, self.most_columns(kind, summed, room), kind.panel(B))
        tile_cycles = _step_cycles(*tile) * summed.count / folded + _tile_cycles(folded, *tile)
        strip = tile_cycles * -(-columns.count // kind.panel(B))
        fewest = _LEAST_STRIPS if kind.packing[A] or len(self.groups[ROWS]) > 1 else 1
        strips = max(_BLOCK_CYCLES // strip, fewest)
        rows = cut(ROWS, min(strips * kind.height, _MOST_ROWS), kind.height)
        batch = self.most_batch(kind, rows, columns, summed, strip)
        return cut(BATCH, batch, kind.lanes_of(BATCH)), rows, columns, summed

    def complete(self, kind: Kind, cuts: tuple[Cut, ...]) -> ProductPlan | None:
        """Settle how the operands are reached, if they can be, and cost the result."""
        settled = self.reach(kind, cuts)
        if settled is None:
            return None
        kind = settled._replace(tabled=self.tabled(kind, cuts))
        pairs = zip(kind.tabled, cuts, strict=True)
        if any(is_tabled and cut.count > MOST_TABLED for is_tabled, cut in pairs):
            return None
        if any(
            packed_bytes(kind, cuts, x, self.item) > panel_bytes(self.target, x) for x in (A, B)
        ):
            return None
        packing = [self.packing_cycles(kind, cuts, x) for x in (A, B)]
        fetch_a, fetch_b = (packing[x] or self.bytes[x] / _READ_BYTES_PER_CYCLE for x in (A, B))
        return ProductPlan(
            cycles=self.cycles(kind, cuts) + sum(packing),
            swapped=self.swapped,
            kind=kind,
            cuts=cuts,
            depths=(self.packing_depth(kind, cuts, A), self.packing_depth(kind, cuts, B)),
            fetch_cycles=(fetch_a, fetch_b),
            foresight=(self.foresight(kind, cuts, A), self.foresight(kind, cuts, B)),
        )

    def reach(self, kind: Kind, cuts: tuple[Cut, ...]) -> Kind | None:
        """Find a way to each operand whose lanes are not side by side, or return None.

        Packing can gather those of b, and a tile can scatter its columns to c.
        """
        vector, lanes = kind.vector, kind.lanes
        whole_in_a, whole_in_b, whole_in_c = (
            vector not in GROUPS[x] or cuts[vector].holds_vectors(x, lanes) for x in (A, B, C)
        )
        reaches_b, reaches_c = whole_in_b or kind.packing[B], whole_in_c or vector == COLUMNS
        if not (whole_in_a and reaches_b and reaches_c) or cuts[vector].count < lanes:
            return None
        method = kind.packing[B]
        if not whole_in_b:
            fills_squares = lanes <= min(cuts[SUMMED].count, _MOST_TRANSPOSED_LANES)
            transposes = fills_squares and cuts[SUMMED].holds_vectors(B, lanes)
            method = "transpose" if transposes else "gather"
        return kind._replace(packing=(kind.packing[A], method), scattered=not whole_in_c)

    def tabled(self, kind: Kind, cuts: tuple[Cut, ...]) -> tuple[bool, ...]:
        """Tell which groups have their offsets looked up, as a block of several axes must."""
        needed = [cut.inner > 0 for cut in cuts]
        if not any(needed):
            return tuple(needed)
        # A short table costs less than another kind of code. Vectors of sums have no use for one.
        short = min(max(math.prod(self.totals) // _PRODUCTS_PER_ENTRY, _SHORT_TABLE), MOST_TABLED)
        return tuple(
            needed[group] or (cut.count <= short and not group == kind.vector == SUMMED)
            for group, cut in enumerate(cuts)
        )

    def packing_depth(self, kind: Kind, cuts: tuple[Cut, ...], operand: int) -> int:
        """Return how many summed indices to pack at a time, so as to follow the source's memory."""
        if not kind.packing[operand]:
            return 0
        summed, across = (
            min(cuts[group].spans[operand], default=(math.inf, 1))
            for group in (SUMMED, ROWS if operand == A else COLUMNS)
        )
        at_once = summed < across or self.bytes[operand] < self.target.l1_bytes
        return cuts[SUMMED].count if at_once else _PACKED_STREAMS

    def packing_cycles(self, kind: Kind, cuts: tuple[Cut, ...], operand: int) -> float:
        if not kind.packing[operand]:
            return 0.0
        each = _PACKING_CYCLES.get(kind.packing[operand], kind.lanes) / kind.lanes
        return self.bytes[operand] // self.item * self.planes * each + self.traffic(cuts, operand)

    def foresight(self, kind: Kind, cuts: tuple[Cut, ...], operand: int) -> tuple[int, int]:
        """Share the prefetching of the next block among the tiles that read the same lines."""
        strips = -(-self.totals[ROWS] // kind.height)
        turns = -(-cuts[COLUMNS].count // kind.panel(B)) if operand == A else strips
        fastest = cuts[SUMMED].spans[operand][:1]
        step = min(fastest[0][1], self.line) if fastest and fastest[0][0] == 1 else 1
        # With few turns the requests would come in bursts, and the CPU's own prefetchers do better.
        if operand == A:
            pays = self.bytes[A] > 2 * self.target.l2_bytes and turns >= 8 and step > 1
        else:
            many = turns >= 3 and cuts[SUMMED].count > _STREAMS
            batched = turns >= 2 and self.totals[BATCH] > 1
            pays = self.bytes[B] > self.target.l2_bytes / 2 and (many or batched)
        if not pays:
            return 0, 1
        return -(-cuts[SUMMED].count // (turns * step)) * step, step

    def cycles(self, kind: Kind, cuts: tuple[Cut, ...]) -> float:
        """Cost all but the packing."""
        sides = kind.lanes_of(BATCH), kind.height, kind.panel(B), kind.lanes_of(SUMMED)
        batch, rows, columns, steps = [c.tiles(side) for c, side in zip(cuts, sides, strict=True)]
        blocks = [cut.blocks for cut in cuts]
        step = _step_cycles(kind.height, kind.width, self.planes)
        step += sum([self.stall(kind, cuts, x) for x in (A, B) if not kind.packing[x]])
        tile = _tile_cycles(kind.lanes_of(SUMMED), kind.height, kind.width, self.planes)
        scattering = kind.scattered * (1.4 if blocks[SUMMED] == 1 else 2.2)
        tile += scattering * kind.height * kind.panel(B) * self.planes
        cycles = batch * rows * columns * (steps * step + blocks[SUMMED] * tile)
        cycles += batch * rows * blocks[COLUMNS] * blocks[SUMMED] * (6 + 2 * kind.height)
        cycles += (_BLOCK_OVERHEAD + 20 * sum(map(bool, kind.packing))) * math.prod(blocks)
        cycles += sum([10 + cut.count for cut, flag in zip(cuts, kind.tabled, strict=True) if flag])
        traffic = self.traffic(cuts, C) * blocks[SUMMED]
        traffic += 0 if kind.packing[A] else self.traffic(cuts, A, kind.height) * blocks[COLUMNS]
        traffic += 0 if kind.packing[B] else self.traffic(cuts, B)
        # What is read in place arrives, for the most part, while the sums go on.
        return max(cycles, traffic) + 0.4 * min(cycles, traffic)

    def traffic(self, cuts: tuple[Cut, ...], operand: int, height: int = 0) -> float:
        """Cost one pass over an operand's memory, by blocks or by strips of `height` rows.

        The CPU's prefetchers take some lines to get going, and follow only a few streams.
        """
        size = self.bytes[operand]
        if size <= self.target.l2_bytes / 2:
            return 0
        run = _run([span for group in GROUPS[operand] for span in cuts[group].spans[operand]])
        if height:
            rows = [(stride, min(n, height)) for stride, n in cuts[ROWS].spans[operand][:1]]
            strip = _run(rows + cuts[SUMMED].spans[operand])
            run = strip if cuts[SUMMED].count * height > _STREAMS * strip else run
        rate, start = (1 / 20, 4) if size < self.target.l3_bytes else (1 / 9, 12)
        return size * rate * (1 + start * self.line / max(run, self.line) + self.line / run)

    def stall(self, kind: Kind, cuts: tuple[Cut, ...], operand: int) -> float:
        """Cost, for each summed index, the cache misses of an operand that is read in place."""
        across, side = cuts[ROWS if operand == A else COLUMNS].spans[operand], kind.panel(operand)
        lines = -(-side // min(_run(across), side, self.line)) * self.planes
        plane = self.item // self.planes
        # A tile's lines can all fall in one set, and push each other out.
        aligned = across and math.gcd(*[stride * plane for stride, _ in across]) % _WAY_BYTES == 0
        conflict = 1.0 * lines if aligned and lines > _WAYS else 0
        far = [
            (stride * plane, n) for stride, n in cuts[SUMMED].spans[operand] if stride >= self.line
        ]
        if not far or kind.vector == SUMMED:
            return conflict
        fetched = lines * math.prod([n for _, n in far])
        # Strides that share a power of two reach only a part of a cache's sets.
        crowding = max(math.gcd(16 * _WAY_BYTES, *[stride for stride, _ in far]) // LINE_BYTES, 1)
        size, share = fetched * LINE_BYTES, fetched / cuts[SUMMED].count
        if size * min(crowding, _WAY_BYTES // LINE_BYTES) <= self.target.l1_bytes / 2:
            return conflict + 0.15 * share * (self.bytes[operand] > self.target.l1_bytes)
        if self.totals[COLUMNS if operand == A else ROWS] == 1 and cuts[SUMMED].count <= 16:
            return conflict
        return conflict + share * (0.4 if size * crowding <= self.target.l2_bytes / 2 else 3)


def _search(
    groups: Sequence[Group], dtype: np.dtype[Any], target: Target, threaded: bool, tiles: int
) -> list[ProductPlan]:
    """Try so many `tiles` of each vectorisation, until their arithmetic alone costs too much."""
    options = []
    for swapped in (False, True):
        search = _Search(groups, dtype, target, threaded, swapped)
        for vectors in dict.fromkeys(search.vectorisations()):
            options += [(*tile, search, vectors) for tile in search.tiles(vectors)[:tiles]]
    plans, least = list[ProductPlan](), math.inf
    for arithmetic, shape, search, vectors in sorted(options, key=lambda option: option[0]):
        if arithmetic > (1.1 * least + 1000 if tiles > 1 else 0.95 * least):
            break
        plans += search.plans(vectors, shape)
        least = min([plan.cycles for plan in plans], default=least)
    return plans or [scalar_plan(groups, dtype, target)]


@functools.lru_cache(256)
def candidates(
    groups: tuple[Group, ...], dtype: np.dtype[Any], target: Target, threaded: bool
) -> Sequence[ProductPlan]:
    """Return the plans that are worth comparing."""
    return _search(groups, dtype, target, threaded, _TILES_TRIED)


@functools.lru_cache(1024)
def least_cycles(groups: tuple[Group, ...], dtype: np.dtype[Any], target: Target) -> float:
    """Return about the cost of the best plan on one thread."""
    return min(plan.cycles for plan in _search(groups, dtype, target, False, 1))


def scalar_plan(groups: Sequence[Group], dtype: np.dtype[Any], target: Target) -> ProductPlan:
    """Return a plan that is right for all sizes, as it has no vectors. Its kind never varies."""
    search = _Search(groups, dtype, target, False, False)
    cuts = tuple(_cut(group, limit=64, side=4, most=_ALL_AXES) for group in search.groups)
    kind = Kind(COLUMNS, 1, 4 // search.planes, 2, ("", ""), False, (True,) * 4)
    return ProductPlan(search.cycles(kind, cuts), False, kind, cuts, (0, 0), (0, 0), ((0, 1),) * 2)
