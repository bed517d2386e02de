"""Sorting networks for keys that fit in the registers.

Each lane is first sorted across the vectors, and bitonic merges then join the lanes. A merge
compares keys whose ranks differ in one bit. Lanes are never compared with each other: that bit is
first exchanged with one that picks a vector, so every comparison is of two whole vectors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensmith.lowering.codegen.builder import Builder, Number, Pointer, kernel
from tensmith.lowering.kernels.sorting.keys import extremes
from tensmith.lowering.kernels.sorting.lanes import first_lanes, load_masked, store_masked

# The largest network sorts so many vectors.
MOST_VECTORS = 16


def _merge_exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of Batcher's odd-even sort, for a power of two."""
    for level in range(1, count.bit_length()):
        gap = count >> level
        yield from ((i, i + gap) for i in range(count) if not i & gap)
        for wider in range(1, level):
            distance = (count >> wider) - gap
            yield from ((i, i + distance) for i in range(count - distance) if i & gap)


class _Grid:
    """Vectors of keys. Each bit of a key's rank is a bit of its row's number or of its lane's."""

    def __init__(self, rows: Sequence[Number]) -> None:
        self.rows, self.lanes = list(rows), range(rows[0].lanes)
        bits = range((len(rows) * len(self.lanes)).bit_length() - 1)
        split = len(rows).bit_length() - 1
        self.row_bits, self.lane_bits = list(bits[:split]), list(bits[split:])

    def pairs(self, bit: int) -> list[tuple[int, int]]:
        step = 1 << self.row_bits.index(bit)
        return [(row, row + step) for row in range(len(self.rows)) if not row & step]

    def order(self, first: int, second: int) -> None:
        a, b = self.rows[first], self.rows[second]
        self.rows[first], self.rows[second] = a.k.minimum(a, b), a.k.maximum(b, a)

    def exchange(self, lane_bit: int, row_bit: int) -> None:
        """Let two bits of the rank change places."""
        step, count = 1 << self.lane_bits.index(lane_bit), len(self.lanes)
        lower = [count + lane - step if lane & step else lane for lane in self.lanes]
        for first, second in self.pairs(row_bit):
            a, b = self.rows[first], self.rows[second]
            self.rows[first] = a.shuffle(lower, b)
            self.rows[second] = a.shuffle([pick + step for pick in lower], b)
        self.lane_bits[self.lane_bits.index(lane_bit)] = row_bit
        self.row_bits[self.row_bits.index(row_bit)] = lane_bit

    def reverse_upper_runs(self, bit: int) -> None:
        """Reverse the sorted runs that have this bit set, which makes each pair of runs bitonic."""
        row_mask, lane_mask = (
            sum(1 << place for place, held in enumerate(bits) if held < bit)
            for bits in (self.row_bits, self.lane_bits)
        )
        old = list(self.rows)
        for _, row in self.pairs(bit):
            self.rows[row] = old[row ^ row_mask].shuffle([lane ^ lane_mask for lane in self.lanes])

    def by_rank(self) -> list[Number]:
        """Return the vectors as they lie in memory."""
        low = range(len(self.lane_bits))
        for place, held in enumerate(self.lane_bits):
            if held not in low:
                self.exchange(held, place if place in self.row_bits else min(self.row_bits))

        def find(rank: int, bits: Sequence[int]) -> int:
            return sum((rank >> held & 1) << place for place, held in enumerate(bits))

        picks = [find(lane, self.lane_bits) for lane in self.lanes]
        starts = range(0, len(self.rows) * len(self.lanes), len(self.lanes))
        return [self.rows[find(start, self.row_bits)].shuffle(picks) for start in starts]


def _sorted_vectors(vectors: Sequence[Number]) -> list[Number]:
    grid = _Grid(vectors)
    for first, second in _merge_exchanges(len(vectors)):
        grid.order(first, second)
    steps = [(top, bit) for top in grid.lane_bits for bit in range(top, -1, -1)]
    for number, (top, bit) in enumerate(steps):
        if bit in grid.lane_bits:
            # The bit that is needed last makes room. In the end the lowest belong in the lanes.
            ahead = [later for _, later in steps[number:]] + sorted(grid.row_bits, reverse=True)
            grid.exchange(bit, max(grid.row_bits, key=ahead.index))
        if bit == top:
            grid.reverse_upper_runs(bit)
        for first, second in grid.pairs(bit):
            grid.order(first, second)
    return grid.by_rank()


@kernel()
def sort_in_registers(
    k: Builder, keys: Pointer, out: Pointer, count: Number, vectors: int, full: int
) -> None:
    """Sort `count` keys, which fill `full` vectors and fit in `vectors`, a power of two from 2."""
    lanes, highest = k.target.lanes(keys.dtype), extremes(keys.dtype)[1]
    starts = range(0, vectors * lanes, lanes)
    masks = {start: first_lanes(k, count, lanes, start) for start in starts[full:]}
    loaded = [
        load_masked(keys + start, masks[start], highest)
        if start in masks
        else keys.load(start, lanes)
        for start in starts
    ]
    for start, vector in zip(starts, _sorted_vectors(loaded), strict=True):
        if start in masks:
            store_masked(out + start, vector, masks[start])
        else:
            out.store(vector, start)
