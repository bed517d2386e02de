"""A quicksort of vector keys, with no branch that depends on one key.

Each split moves its part between two arrays, and networks sort the short parts into the first.
Threads share the splits of the top levels, and then take whole parts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Builder, Index, Number, Pointer, kernel
from tensmith.lowering.kernels.ranges import in_vectors
from tensmith.lowering.kernels.sorting.keys import vector_key
from tensmith.lowering.kernels.sorting.lanes import count_set, movable_lanes, separated
from tensmith.lowering.kernels.sorting.network import MOST_VECTORS, sort_in_registers

# A thread's part of a row is about this long at least, and there are at most 2**8 parts.
_SMALLEST_PART, _MOST_LEVELS = 1 << 14, 8
# From this length a better pivot pays for sorting a sample.
_SAMPLED_PART, _PIVOT_SAMPLE = 2048, 64
# A split asks for the memory that it will write so many vectors later.
_AHEAD = 6
# The shorter side is sorted first, so few parts wait at once.
_MOST_WAITING = 64
# An odd number with well mixed bits: 2**63 over the golden ratio.
_MIXER = 0x4F1BBCDCBFA53E0B


def leaf_size(k: Builder, dtype: np.dtype[Any]) -> int:
    """Return the most keys that a network sorts."""
    return MOST_VECTORS * k.target.lanes(dtype)


def bit_length(k: Builder, number: Number) -> Number:
    """Count the bits of an int64 that is taken as unsigned."""
    return 64 - k.call_intrinsic("ctlz", [number, k.value(False)], number.dtype)


def _mixed(number: Number) -> Number:
    mixed = number * _MIXER
    return (mixed ^ mixed >> 32) * _MIXER


def _probe(keys: Pointer, step: Number, number: Index, noise: Number) -> Number:
    """Read a key from anywhere in one of the stretches of length `step`, whatever their pattern."""
    return keys[number * step + ((noise & 0xFF) * step >> 8)]


def sorted_sample(k: Builder, keys: Pointer, count: Number, size: Index) -> Pointer:
    """Return `size` of the `count` keys, in order. That is at most `leaf_size` and `count`."""
    sample = k.local(keys.dtype, leaf_size(k, keys.dtype)).pointer
    with k.loop(size) as i:
        sample[i] = vector_key(_probe(keys, count // size, i, _mixed(count + i) >> 56))
    _sort_leaf(k, sample, sample, k.value(size))
    return sample


@kernel()
def _pivot(k: Builder, keys: Pointer, count: Number) -> tuple[Number, Number]:
    """Return a key near the median, and whether it seems to be a frequent one."""

    def median(a: Number, b: Number, c: Number) -> Number:
        return k.maximum(k.minimum(a, b), k.minimum(k.maximum(a, b), c))

    pivot, is_frequent = k.variable(0, keys.dtype), k.variable(False)
    with k.when(count >= _SAMPLED_PART):
        size = min(leaf_size(k, keys.dtype), _PIVOT_SAMPLE)
        middle = sorted_sample(k, keys, count, size) + size // 2
        pivot.value = middle[0]
        is_frequent.value = (middle[-1] == middle[0]) | (middle[0] == middle[1])
    with k.otherwise():
        nine = [_probe(keys, count // 9, i, _mixed(count) >> 56 - 5 * i) for i in range(9)]
        pivot.value = found = median(*(median(*nine[i::3]) for i in range(3)))
        is_frequent.value = sum(count_set(key == found) for key in nine) > 1
    return pivot.value, is_frequent.value


def _put(out: Pointer, place: Number, keys: Number, direction: int) -> None:
    out.store(keys, place)
    if keys.lanes > 1:
        (out + place).prefetch(direction * _AHEAD * keys.lanes)


@kernel()
def _split(k: Builder, keys: Pointer, out: Pointer, count: Number, pivot: Number) -> Number:
    """Move the keys below the pivot to the front of `out` and the rest to its back. Count them.

    Each vector is written whole at both ends of the gap. The odd keys go first, so the gap stays a
    multiple of a vector, and the two writes are apart or else the same.
    """
    width, below = movable_lanes(k, keys.dtype), k.variable(0)
    odd = count & width - 1
    for start, stop, lanes in (0, odd, 1), (odd, count, width):
        with k.loop(start, stop, lanes) as i:
            some, front = keys.load(i, lanes), below.value
            moved = separated(some, some < pivot)
            _put(out, front, moved, 1)
            _put(out, front + (count - lanes - i), moved, -1)
            below.value = front + count_set(some < pivot)
    return below.value


@kernel()
def _split_around(
    k: Builder, keys: Pointer, out: Pointer, count: Number, pivot: Number
) -> tuple[Number, Number]:
    """Do as `_split`, but leave a gap for the copies of the pivot. Return its start and its end."""
    width, front, back = movable_lanes(k, keys.dtype), k.variable(0), k.variable(count)
    # The last keys go one by one, since two different vectors must not overlap.
    last = k.maximum(count - width, 0) & -width
    for start, stop, lanes in (0, last, width), (last, count, 1):
        with k.loop(start, stop, lanes) as i:
            some = keys.load(i, lanes)
            _put(out, front.value, separated(some, some < pivot, rest=False), 1)
            _put(out, back.value - lanes, separated(some, some <= pivot), -1)
            front.value += count_set(some < pivot)
            back.value -= count_set(some > pivot)
    return front.value, back.value


@kernel()
def _sort_leaf(k: Builder, keys: Pointer, out: Pointer, count: Number) -> None:
    """Use the smallest of three networks that holds the keys."""
    lanes, most = k.target.lanes(keys.dtype), MOST_VECTORS
    with k.when(count > most // 2 * lanes):
        sort_in_registers(k, keys, out, count, most, most // 2)
    with k.otherwise():
        with k.when(count > most // 4 * lanes):
            sort_in_registers(k, keys, out, count, most // 2, most // 4)
        with k.otherwise():
            sort_in_registers(k, keys, out, count, most // 4, 0)


class Arrays(NamedTuple):
    """The keys start in `source`, which may be `out`. The splits move them to `spare` and back."""

    source: Pointer
    out: Pointer
    spare: Pointer

    def after(self, start: Index) -> Arrays:
        return Arrays(*(array + start for array in self))

    def sides(self, splits: Number) -> tuple[Pointer, Pointer]:
        """Return the array that has a part after so many splits, and where the next puts it."""
        k, is_odd = self.out.k, splits & 1 == 1
        keys = k.select(is_odd, self.spare, k.select(splits == 0, self.source, self.out))
        return keys, k.select(is_odd, self.out, self.spare)


@kernel()
def sort_part(k: Builder, arrays: Arrays, count: Number, splits: Number) -> None:
    """Sort keys that have been through so many splits already, on one thread."""
    out = arrays.out
    waiting, depth = k.local(np.int64, _MOST_WAITING, 3), k.variable(0)

    def push(*part: Index) -> None:
        for column, word in enumerate(part):
            waiting[depth.value, column] = word
        depth.value += 1

    push(0, count, splits)
    with k.forever():
        k.leave(depth.value == 0)
        depth.value -= 1
        start, length, splits = (waiting[depth.value, column] for column in range(3))
        keys, moved = arrays.after(start).sides(splits)
        with k.when(length <= leaf_size(k, out.dtype)):
            _sort_leaf(k, keys, out + start, length)
        with k.otherwise():
            pivot, is_frequent = _pivot(k, keys, length)
            front, back = k.variable(0), k.variable(0)
            with k.when(~is_frequent):
                front.value = back.value = _split(k, keys, moved, length, pivot)
            with k.when(front.value == 0):
                front.value, back.value = _split_around(k, keys, moved, length, pivot)
                for i, lanes in in_vectors(k, front.value, back.value, k.target.lanes(out.dtype)):
                    (out + start).store(pivot.splat(lanes), i)
            below, above = front.value, length - back.value
            for is_lower in below > above, below <= above:
                first = k.select(is_lower, start, start + back.value)
                push(first, k.select(is_lower, below, above), splits + 1)


def split_levels(k: Builder, count: Number) -> Number:
    """Return the logarithm of the number of parts in which threads should take a row."""
    if not k.threaded:
        return k.value(0)
    wanted = k.select(k.workers > 1, k.minimum(k.workers * 4, 1 << _MOST_LEVELS), 1)
    return k.minimum(bit_length(k, wanted - 1), bit_length(k, count // (2 * _SMALLEST_PART)))


@kernel()
def _sort_together(k: Builder, arrays: Arrays, count: Number) -> None:
    levels, bounds = split_levels(k, count), k.local(np.int64, (1 << _MOST_LEVELS) + 1).pointer
    bounds[0], bounds[1 << levels] = 0, count
    with k.loop(levels) as level, k.parallel(1 << level) as part:
        half = 1 << levels - level - 1
        first = bounds + 2 * part * half
        start, length = first[0], first[2 * half] - first[0]
        keys, moved = arrays.after(start).sides(level)
        first[half] = start
        with k.when(length > 0):
            first[half] += _split(k, keys, moved, length, _pivot(k, keys, length)[0])
    with k.parallel(1 << levels) as part:
        start = bounds[part]
        sort_part(k, arrays.after(start), bounds[part + 1] - start, levels)


def is_worth_sharing(size: Size) -> bool:
    """Tell whether threads might gain by sharing a row of this length."""
    return not sizes.known(size, 2 * _SMALLEST_PART - 1)


def sort_keys(k: Builder, arrays: Arrays, count: Number, most: Size) -> None:
    """Sort `count` keys, of which there are no more than `most`."""
    dtype = arrays.out.dtype
    if isinstance(most, int) and most <= leaf_size(k, dtype):
        vectors = 1 << ((most - 1) // k.target.lanes(dtype)).bit_length()
        sort_in_registers(k, arrays.source, arrays.out, count, max(vectors, 2), 0)
    elif k.threaded:
        _sort_together(k, arrays, count)
    else:
        sort_part(k, arrays, count, k.value(0))
