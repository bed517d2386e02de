"""A stable merge sort of int64 keys, which may carry their positions along.

The row is halved evenly until the pieces are short enough to rank by vector comparisons. Merges
work inwards from both ends, with no branch that depends on a key. Threads first take whole
subtrees, then share each of the last merges by cutting it where their part of the output starts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Index, Number, Pointer, Variable, kernel

# The keys, then their positions if those are wanted.
Columns: TypeAlias = Sequence[Pointer]

# Ranking reads a whole leaf even at the end of a row, so keys need this much room after them.
PADDING = 32
# A thread's part of a row is at least this long.
_SMALLEST_PART = 1024
# Keys alone are merged this many at a time, one for each bit of a byte.
_BLOCK = 8


def _leaf_size(k: Builder) -> int:
    return PADDING if k.target.vector_bytes >= 32 else PADDING // 2


def _halvings(k: Builder, count: Number, limit: Index) -> Number:
    """Return how often `count` must be halved, rounding up, to be at most `limit`."""
    levels = k.variable(0)
    with k.forever():
        k.leave(count <= limit << levels.value)
        levels.value += 1
    return levels.value


def _swapped(k: Builder, swap: Number, a: Columns, b: Columns) -> tuple[Columns, Columns]:
    pairs = list(zip(a, b, strict=True))
    return [k.select(swap, q, p) for p, q in pairs], [k.select(swap, p, q) for p, q in pairs]


def _sort_leaf(k: Builder, keys: Pointer, out: Columns, start: Number, stop: Number) -> None:
    """Put each key after all smaller ones, and after the equal ones that were placed before it."""
    size = _leaf_size(k)
    leaf, smaller = keys.load(start, size), k.variable(0, np.int64, size)
    with k.loop(start, stop) as i:
        smaller.value += (keys[i] < leaf).astype(np.int64)
    ranks, taken = k.local(np.int64, size).pointer, k.local(np.uint8, size).pointer
    ranks.store(smaller.value)
    taken.store(k.constant(0, np.uint8, size))
    with k.loop(start, stop) as i:
        rank = ranks[i - start]
        ties = taken[rank]
        taken[rank] = ties + 1
        for column, item in zip(out, (keys[i], i), strict=False):
            column[start + rank + ties.astype(np.int64)] = item


def _sort_bitonic(keys: Number) -> Number:
    """Sort a vector that first rises and then falls, or the reverse."""
    k, lanes = keys.k, range(_BLOCK)
    for shift in range(1, _BLOCK.bit_length()):
        gap = _BLOCK >> shift
        lower = [i for i in lanes if not i & gap]
        order = lower + [i + gap for i in lower]
        x, y = keys.shuffle(lower), keys.shuffle(order[len(lower) :])
        swap = y < x
        keys = k.select(swap, y, x).shuffle([order.index(i) for i in lanes], k.select(swap, x, y))
    return keys


def _merge_blocks(k: Builder, keys: Pointer, out: Pointer, cursors: Sequence[Variable]) -> None:
    """Merge a vector at a time from both ends, while each run has one left.

    The lesser of `a[i]` and `b[-1 - i]`, for each lane, are the smallest half of two vectors.
    Their order among ties is lost, so this is only for keys that travel alone.
    """
    a, a_end, b, b_end = cursors

    def step(i: Number, j: Number, place: Number, *, smallest: bool) -> Number:
        x, y = keys.load(i, _BLOCK), keys.load(j + _BLOCK - 1, _BLOCK, stride=-1)
        second = y < x if smallest else x <= y
        out.store(_sort_bitonic(k.select(second, y, x)), place)
        bits = k.pure(f"llvm.bitcast {second.name} : {second.type} to i8", np.dtype(np.uint8))
        return k.intrinsic("ctpop", bits.astype(np.int64))

    with k.forever():
        i, i_end, j, j_end = (cursor.value for cursor in cursors)
        k.leave((i_end - i < _BLOCK) | (j_end - j < _BLOCK))
        taken = step(i, j, i + j, smallest=True)
        a.value, b.value = i + _BLOCK - taken, j + taken
        taken = step(i_end - _BLOCK, j_end - _BLOCK, i_end + j_end - _BLOCK, smallest=False)
        a_end.value, b_end.value = i_end - _BLOCK + taken, j_end - taken


@kernel()
def _merge(
    k: Builder, source: Columns, out: Columns, runs: tuple[Number, ...], start: Number
) -> None:
    """Merge the runs `a:a_end` and `b:b_end` into `out` from `start`. On a tie, `a` goes first."""
    keys, (a, a_end, b, b_end) = source[0], map(k.variable, runs)
    # An element's place is the sum of the two cursors, plus this.
    out = [column + (start - runs[0] - runs[2]) for column in out]

    def move(i: Number, j: Number, second: Number, key: Number, place: Number) -> Number:
        out[0][place] = key
        taken = second.astype(np.int64)
        for column, target in zip(source[1:], out[1:], strict=True):
            target[place] = column[k.select(second, j, i)]
        return taken

    if len(source) == 1 and k.target.vector_bytes >= 32:
        _merge_blocks(k, keys, out[0], (a, a_end, b, b_end))
    with k.forever():
        # So many steps from each end can exhaust neither run, and cannot meet.
        steps = k.minimum(a_end.value - a.value, b_end.value - b.value)
        k.leave(steps == 0)
        k.leave(keys[a_end.value - 1] <= keys[b.value])
        front, back = a.value + b.value, a_end.value + b_end.value - 1
        with k.loop(steps) as step:
            i, j = a.value, b.value
            x, y = keys[i], keys[j]
            taken = move(i, j, y < x, k.minimum(y, x), front + step)
            a.value, b.value = i + 1 - taken, j + taken
            i, j = a_end.value - 1, b_end.value - 1
            x, y = keys[i], keys[j]
            taken = move(i, j, x <= y, k.maximum(y, x), back - step)
            a_end.value, b_end.value = i + taken, j + 1 - taken
    for first, last, other in ((a, a_end, b), (b, b_end, a_end)):
        offset = other.value
        with k.loop(first.value, last.value) as i:
            for column, target in zip(source, out, strict=True):
                target[i + offset] = column[i]


def _taken_from_first(k: Builder, keys: Pointer, bounds: Sequence[Number], place: Number) -> Number:
    """Return how far into its first run a merge has come when it reaches `place`."""
    start, middle, stop = bounds
    low = k.variable(k.maximum(start, place - (stop - middle)))
    high = k.variable(k.minimum(middle, place))
    with k.forever():
        k.leave(low.value >= high.value)
        i = low.value + high.value >> 1
        further = keys[i] <= keys[middle + place - i - 1]
        low.value, high.value = (
            k.select(further, i + 1, low.value),
            k.select(further, high.value, i),
        )
    return low.value


def _bounds(count: Number, node: Number, level: Number) -> list[Number]:
    """Return the start, the middle and the end of a node of the tree. The root's level is 0."""
    return [(2 * node + i) * count >> level + 1 for i in range(3)]


def split_levels(k: Builder, count: Number) -> Number:
    """Return the logarithm of the number of parts in which threads should take a row."""
    if not k.threaded:
        return k.value(0)
    wanted = k.select(k.workers > 1, k.workers * 4, 1)
    return k.minimum(_halvings(k, wanted, 1), _halvings(k, count, 2 * _SMALLEST_PART))


def unsorted_keys(k: Builder, out: Columns, spare: Columns, count: Number) -> Pointer:
    """Return where `merge_sort` expects the keys. Passes change sides, and end in `out`."""
    pointer: Pointer = k.select(_halvings(k, count, _leaf_size(k)) & 1 == 1, out[0], spare[0])
    return pointer


@kernel()
def merge_sort(k: Builder, out: Columns, spare: Columns, count: Number) -> None:
    """Sort the `count` keys at `unsorted_keys` into `out`, overwriting `spare`."""
    depth, top = _halvings(k, count, _leaf_size(k)), split_levels(k, count)
    parts = 1 << top if k.threaded else 1

    def sides(level: Number) -> tuple[Columns, Columns]:
        return _swapped(k, level & 1 == 1, spare, out)

    with k.parallel(parts) as part:
        source, target = sides(depth)
        with k.loop(part << depth - top, part + 1 << depth - top) as leaf:
            start, _, stop = _bounds(count, leaf, depth)
            _sort_leaf(k, source[0], target, start, stop)
        with k.loop(depth - 1, top - 1, -1) as level:
            source, target = sides(level)
            with k.loop(part << level - top, part + 1 << level - top) as node:
                start, middle, stop = _bounds(count, node, level)
                _merge(k, source, target, (start, middle, middle, stop), start)
    if not k.threaded:
        return
    with k.loop(top - 1, -1, -1) as level, k.parallel(parts) as part:
        source, target = sides(level)
        bounds = _bounds(count, part >> top - level, level)
        start, _, stop = _bounds(count, part, top)
        a, a_end = (_taken_from_first(k, source[0], bounds, place) for place in (start, stop))
        _merge(
            k, source, target, (a, a_end, bounds[1] + start - a, bounds[1] + stop - a_end), start
        )
