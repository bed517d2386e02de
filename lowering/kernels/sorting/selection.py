"""The kernels of argselect, partition and argpartition, which take linear time.

As in Floyd and Rivest's method, a sample gives two keys that very likely enclose the one of the
rank sought. One pass keeps what lies between them, about a fifth, until few are left to sort.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Number, Pointer, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors
from tensmith.lowering.kernels.sorting.keys import (
    denormals_kept,
    extremes,
    integer_key,
    key_type,
    vector_key,
)
from tensmith.lowering.kernels.sorting.lanes import (
    count_set,
    first_lanes,
    movable_lanes,
    separated,
    store_masked,
)
from tensmith.lowering.kernels.sorting.quicksort import Arrays, leaf_size, sort_part, sorted_sample
from tensmith.lowering.kernels.sorting.search import search

# A task reads about this many elements.
_GRAIN = 8192
# Below this length a small sample, which every target's networks hold, does as well.
_LONG_ROW, _SMALL_SAMPLE = 4096, 32
# Whatever the samples were, what is left after so many passes is sorted.
_MOST_PASSES = 32


class _Run(NamedTuple):
    """A key, or NaN, and the ranks `start:stop` of the elements that have it."""

    key: Number
    start: Number
    stop: Number

    def sides(self, items: Number) -> tuple[Number, Number]:
        """Return the masks of the items that come before the run, and after it."""
        if items.dtype.kind != "f":
            return integer_key(items) < self.key, integer_key(items) > self.key
        before = ~(items >= self.key) & (items == items)
        return before, ~(items <= self.key) & (self.key == self.key)


@kernel()
def _keep_between(
    k: Builder, keys: Pointer, out: Pointer, count: Number, low: Number, high: Number
) -> tuple[Number, Number]:
    """Copy the keys from `low` to `high`. Return how many are lower, and how many were copied."""
    lower, kept = k.variable(0), k.variable(0)
    for i, lanes in in_vectors(k, 0, count, movable_lanes(k, keys.dtype)):
        some = vector_key(keys.load(i, lanes))
        inside = (some >= low) & (some <= high)
        out.store(separated(some, inside, rest=False), kept.value)
        lower.value += count_set(some < low)
        kept.value += count_set(inside)
    return lower.value, kept.value


def _narrow(
    k: Builder, keys: Pointer, out: Pointer, count: Number, rank: Number
) -> tuple[Number, Number]:
    """Do `_keep_between` with bounds that enclose the key of this rank."""
    leaf, (lowest, highest) = leaf_size(k, keys.dtype), extremes(keys.dtype)
    low, high = k.variable(lowest, keys.dtype), k.variable(highest, keys.dtype)
    with k.when(count > leaf):
        # The margin is up to two standard deviations of the rank's place in the sample.
        size, margin = (
            k.select(count < _LONG_ROW, *pair)
            for pair in ((_SMALL_SAMPLE, leaf), (math.isqrt(_SMALL_SAMPLE), math.isqrt(leaf)))
        )
        sample, place = sorted_sample(k, keys, count, size), rank * size // count
        with k.when(place >= margin):
            low.value = sample[place - margin]
        with k.when(place + margin < size):
            high.value = sample[place + margin]
    lower, kept = k.variable(0), k.variable(0)
    with k.forever():
        lower.value, kept.value = _keep_between(k, keys, out, count, low.value, high.value)
        is_lower = rank < lower.value
        k.leave(~is_lower & (rank < lower.value + kept.value))
        low.value, high.value = (
            k.select(is_lower, lowest, high.value),
            k.select(is_lower, low.value, highest),
        )
    return lower.value, kept.value


def _nan_apart(k: Builder, x: Pointer, count: Number, rank: Number, run: _Run) -> _Run:
    """Tell the NaNs from the infinities, with which they share the last run of keys."""
    numbers = k.variable(count)
    with k.when(run.key == np.inf, rare=True), k.loop(count) as i:
        numbers.value -= count_set(x[i] != x[i])
    is_nan = rank >= numbers.value
    return _Run(
        k.select(is_nan, np.nan, run.key),
        k.select(is_nan, numbers.value, run.start),
        k.select(is_nan, count, k.minimum(run.stop, numbers.value)),
    )


@kernel()
def _run_of(k: Builder, x: Pointer, count: Number, size: Size, rank: Number) -> _Run:
    """Find the run of equal elements in which a rank lies."""
    dtype = key_type(x.dtype)
    even, odd = (k.scratch(dtype, size).pointer for _ in range(2))
    if dtype != x.dtype:
        for i, lanes in in_vectors(k, 0, count, k.target.lanes(dtype)):
            even.store(vector_key(x.load(i, lanes)), i)
    passes, lower, left = k.variable(0), k.variable(0), k.variable(count)
    with k.forever():
        is_odd, before = passes.value & 1 == 1, left.value
        keys, out = k.select(is_odd, odd, even), k.select(is_odd, even, odd)
        keys = k.select(passes.value == 0, x, keys) if dtype == x.dtype else keys
        dropped, left.value = _narrow(k, keys, out, before, rank - lower.value)
        lower.value += dropped
        passes.value += 1
        k.leave((left.value <= leaf_size(k, dtype)) | (left.value == before))
        k.leave(passes.value == _MOST_PASSES)
    sort_part(k, Arrays(even, even, odd), left.value, passes.value)
    key = even[rank - lower.value]
    ends = (lower.value + search(k, even, left.value, key, side) for side in ("left", "right"))
    run = _Run(key, *ends)
    return _nan_apart(k, x, count, rank, run) if dtype.kind == "f" else run


@kernel()
def _position(k: Builder, x: Pointer, count: Number, run: _Run, rank: Number) -> Number:
    """Return where the element of this rank is. Those of a run are ranked in their first order."""
    place, ahead = k.variable(0), k.variable(rank - run.start)
    for lanes in k.target.lanes(key_type(x.dtype)), 1:
        with k.forever():
            k.leave(place.value + lanes > count)
            before, after = run.sides(x.load(place.value, lanes))
            found = count_set(~(before | after))
            k.leave(found > ahead.value)
            place.value, ahead.value = place.value + lanes, ahead.value - found
    return place.value


@kernel()
def _distribute(
    k: Builder, x: Pointer, out: Pointer, count: Number, run: _Run, positions: bool
) -> None:
    """Write the elements before the run, in it and after it, or their positions, all in order."""
    places = [k.variable(start) for start in (0, run.start, run.stop)]
    ends = run.start, run.stop, count

    def append(part: int, items: Number, mask: Number) -> None:
        place, found = places[part].value, count_set(mask)
        items = separated(items, mask, rest=False)
        with k.when(place + items.lanes > ends[part], rare=True):
            store_masked(out + place, items, first_lanes(k, found, items.lanes))
        with k.otherwise():
            out.store(items, place)
        places[part].value = place + found

    for i, lanes in in_vectors(k, 0, count, movable_lanes(k, out.dtype)):
        items = x.load(i, lanes)
        before, after = run.sides(items)
        items = k.iota(lanes) + i if positions else items
        append(0, items, before)
        append(2, items, after)
        with k.when(~(before | after).all(), rare=True):
            append(1, items, ~(before | after))


def _runs(k: Builder, x: Buffer, ranks: Buffer) -> Iterator[tuple[Number, Number, Number, _Run]]:
    """Share the ranks among the threads. Yield the number of one, its row, itself and its run."""
    (rows, each), count = ranks.shape, k.value(x.shape[1])
    for share in in_tasks(k, rows * each, _GRAIN // (x.shape[1] + 1) + 1):
        with denormals_kept(k, x.dtype), k.when(count > 0):
            with k.loop(share.start, share.stop) as number:
                row = number // each
                rank = k.minimum(k.maximum(ranks.pointer[number], 0), count - 1)
                yield number, row, rank, _run_of(k, x.at(row), count, x.sizes[1], rank)


@kernel_rule("argselect")
def _argselect(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    x, ranks = (buffer.batched(1) for buffer in operands)
    for number, row, rank, run in _runs(k, x, ranks):
        results[0].pointer[number] = _position(k, x.at(row), k.value(x.shape[1]), run, rank)


def _partition(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, positions: bool
) -> None:
    x, ranks, out = (buffer.batched(1) for buffer in (*operands, *results))
    for _, row, _, run in _runs(k, x, ranks):
        _distribute(k, x.at(row), out.at(row), k.value(x.shape[1]), run, positions)


kernel_rule("partition")(functools.partial(_partition, positions=False))
kernel_rule("argpartition")(functools.partial(_partition, positions=True))
