"""The kernels of sort and argsort. Both are stable, though the sort of their keys is not.

Among equal values only zeros and NaNs can be told apart, and `sort` copies those back in their
first order. `argsort` sorts words that end in the position, and so never tie. Short rows are ranked
in registers, without scratch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Pointer, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg.stacks import one_thread
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors
from tensmith.lowering.kernels.sorting.keys import (
    denormals_kept,
    extremes,
    from_vector_key,
    integer_key,
    key_type,
    vector_key,
)
from tensmith.lowering.kernels.sorting.quicksort import (
    Arrays,
    bit_length,
    is_worth_sharing,
    sort_keys,
    split_levels,
)
from tensmith.lowering.kernels.sorting.search import search

# A row of up to this known length is ranked in registers, by comparing all pairs.
_SHORT_ROW = 16
# A task sorts about this many elements.
_GRAIN = 4096
# From this length, threads share each row rather than take rows of their own.
_LONG_ROW = 1 << 16
# `sort` counts integers if there are so many for each value in their range.
_COPIES = 8
# A word has so many bits of key and position. With the bias it reads as a positive normal float64,
# which every target compares faster than an int64.
_WORD_BITS, _WORD_BIAS = 62, 1 << 61


class _Row(NamedTuple):
    """`length` elements to sort. `size` is their number as the graph has it."""

    x: Pointer
    length: Number
    size: Size
    descending: bool

    def key(self, i: Number, lanes: int = 1) -> Number:
        return integer_key(self.x.load(i, lanes), self.descending).astype(np.int64)

    def is_narrow(self, span: Number) -> Number:
        """Tell whether keys that differ by at most `span` can be counted, in linear time."""
        return span.view(np.uint64) < self.length.view(np.uint64)

    def key_range(self, *, only_if_narrow: bool) -> tuple[Number, Number]:
        """Return the lowest key, and how far the highest is above it."""
        k, width = self.x.k, self.x.k.target.lanes(np.int64)
        high, low = (k.variable(start, np.int64, width) for start in extremes(np.dtype(np.int64)))
        for i, lanes in in_vectors(k, 0, self.length, width):
            keys = self.key(i, lanes)
            low.value, high.value = k.minimum(keys, low.value), k.maximum(keys, high.value)
            if only_if_narrow:
                k.leave(~self.is_narrow(high.value - low.value).all())
        least = low.value.fold(k.minimum)
        return least, high.value.fold(k.maximum) - least

    def tally(self, tallies: Pointer, low: Number, span: Number) -> None:
        """Count each key from `low` on."""
        with self.x.k.loop(span + 1) as slot:
            tallies[slot] = 0
        with self.x.k.loop(self.length) as i:
            tallies[self.key(i) - low] += 1


def _shared_sweep(k: Builder, count: Number, lanes: int) -> Iterator[tuple[Number, int]]:
    """Cover a row as `in_vectors` does, in as many parts as the threads sort."""
    levels = split_levels(k, count)
    with k.parallel(1 << levels if k.threaded else 1) as part:
        yield from in_vectors(k, part * count >> levels, (part + 1) * count >> levels, lanes)


# Values.


def _restore_ties(k: Builder, x: Pointer, out: Pointer, count: Number, zeros_end: Number) -> None:
    """Copy the zeros and the NaNs from `x` to their runs in `out`, in their first order."""
    ends = k.variable(zeros_end), k.variable(count)
    with k.loop(count - 1, -1, -1) as i:
        item = x[i]
        for end, belongs in zip(ends, (item == 0, item != item), strict=True):
            with k.when(belongs):
                end.value -= 1
                out[end.value] = item


def _has_unlike_ties(k: Builder, row: _Row) -> Any:
    """Tell whether a row has a NaN or a negative zero."""
    if row.x.dtype.kind != "f":
        return False
    found, signed = k.local(np.bool_).pointer, np.dtype(f"i{row.x.dtype.itemsize}")
    found[0] = False
    for i, lanes in _shared_sweep(k, row.length, 2 * k.target.lanes(signed)):
        items = row.x.load(i, lanes)
        is_negative_zero = items.view(signed) == extremes(signed)[0]
        with k.when((is_negative_zero | (items != items)).any(), rare=True):
            found[0] = True
    return found[0]


def _sort_by_comparing(k: Builder, row: _Row, out: Pointer) -> None:
    x, count, size, descending = row
    dtype, is_float = key_type(x.dtype), x.dtype.kind == "f"
    fits = dtype.itemsize == x.dtype.itemsize
    keys = out.cast(dtype) if fits else k.scratch(dtype, size).pointer
    has_unlike_ties, is_coded = _has_unlike_ties(k, row), descending or dtype != x.dtype
    with k.when(must_copy := is_coded or has_unlike_ties):
        for i, lanes in _shared_sweep(k, count, k.target.lanes(dtype)):
            keys.store(vector_key(x.load(i, lanes), descending), i)
    arrays = Arrays(k.select(must_copy, keys, x), keys, k.scratch(dtype, size).pointer)
    sort_keys(k, arrays, count, size)
    zeros_end = k.variable(0)
    if is_float:
        with k.when(has_unlike_ties):
            zeros_end.value = search(k, keys, count, k.constant(0, dtype), "right")
    if is_coded:
        for i, lanes in _shared_sweep(k, count, k.target.lanes(dtype)):
            out.store(from_vector_key(keys.load(i, lanes), x.dtype, descending), i)
    if is_float:
        with k.when(has_unlike_ties):
            _restore_ties(k, x, out, count, zeros_end.value)


@kernel()
def _sort_row(k: Builder, row: _Row, out: Pointer) -> None:
    if row.x.dtype.kind == "f":
        _sort_by_comparing(k, row, out)
        return
    low, span = row.key_range(only_if_narrow=True)
    with k.when(row.is_narrow(span * _COPIES) & row.is_narrow(span)), k.frame():
        tallies, place = k.scratch(np.int64, row.size).pointer, k.variable(0)
        row.tally(tallies, low, span)
        with k.loop(span + 1) as slot:
            key = (low + slot).astype(key_type(out.dtype))
            item, start = from_vector_key(key, out.dtype, row.descending), place.value
            place.value += tallies[slot]
            for i, lanes in in_vectors(k, start, place.value, k.target.lanes(key.dtype)):
                out.store(item.splat(lanes), i)
    with k.otherwise():
        _sort_by_comparing(k, row, out)


# Positions.


class _Ordering:
    """A row that is being put in order, as words: the top bits of a key, then its position."""

    def __init__(self, k: Builder, row: _Row, words: Pointer) -> None:
        self.k, self.row, self.words, self.count = k, row, words, row.length
        self.spare = k.scratch(np.int64, row.size).pointer
        self.lanes = k.target.lanes(np.int64)
        self.position_bits = bit_length(k, row.length)

    def key(self, i: Number, lanes: int = 1) -> Number:
        return self.row.key(i, lanes)

    def position(self, word: Number) -> Number:
        return word & (1 << self.position_bits) - 1

    def lost_bits(self, span: Number) -> Number:
        """Return how many low bits of keys in so wide a range have no room in a word."""
        return self.k.maximum(bit_length(self.k, span) + self.position_bits - _WORD_BITS, 0)

    def word(self, above_lowest: Number, lost_bits: Number, position: Number) -> Number:
        kept = (above_lowest.view(np.uint64) >> lost_bits.view(np.uint64)).view(np.int64)
        return (kept << self.position_bits | position) + _WORD_BIAS

    def sort_words(self, start: Index, count: Number) -> None:
        words, spare = (self.words + start).cast(np.float64), self.spare.cast(np.float64)
        sort_keys(self.k, Arrays(words, words, spare), count, self.row.size)

    def by_counting(self, low: Number, span: Number) -> None:
        k, places, total = self.k, self.spare, self.k.variable(0)
        self.row.tally(places, low, span)
        with k.loop(span + 1) as slot:
            places[slot], total.value = total.value, total.value + places[slot]
        with k.loop(self.count) as i:
            slot = self.key(i) - low
            place = places[slot]
            places[slot], self.words[place] = place + 1, i

    def by_sorting(self, low: Number, span: Number) -> None:
        k, words, lost = self.k, self.words, self.lost_bits(span)
        for i, lanes in _shared_sweep(k, self.count, self.lanes):
            words.store(self.word(self.key(i, lanes) - low, lost, k.iota(lanes) + i), i)
        self.sort_words(0, self.count)
        with k.when(lost > 0):
            self.settle_runs()
        for i, lanes in _shared_sweep(k, self.count, self.lanes):
            words.store(self.position(words.load(i, lanes)), i)

    def settle_runs(self) -> None:
        """Sort each run of words that agree but for their positions, by the bits that they lost."""
        k, start = self.k, self.k.variable(0)

        def agree(i: Number, j: Number, lanes: int = 1) -> Number:
            differences = self.words.load(i, lanes) ^ self.words.load(j, lanes)
            return differences >> self.position_bits == 0

        def bits(i: Number) -> Number:
            items = self.row.x.cast(f"u{self.row.x.dtype.itemsize}")
            return items[self.position(self.words[i])]

        with k.forever():
            with k.forever():
                k.leave(start.value + self.lanes >= self.count)
                k.leave(agree(start.value, start.value + 1, self.lanes).any())
                start.value += self.lanes
            first, stop = start.value, k.variable(start.value + 1)
            k.leave(stop.value >= self.count)
            leader, differs = bits(first), k.variable(False)
            with k.forever():
                k.leave(stop.value >= self.count)
                k.leave(~agree(first, stop.value))
                differs.value |= bits(stop.value) != leader
                stop.value += 1
            start.value = stop.value
            with k.when(differs.value):
                # If bits are lost again, the run has shorter runs in it.
                start.value = k.select(self.sort_run(first, stop.value) > 0, first, stop.value)

    def sort_run(self, start: Number, stop: Number) -> Number:
        """Make words anew for the narrower range of a run's keys. Return the bits still lost."""
        k, words = self.k, self.words
        high, low = map(k.variable, extremes(np.dtype(np.int64)))
        with k.loop(start, stop) as i:
            key = self.key(self.position(words[i]))
            low.value, high.value = k.minimum(key, low.value), k.maximum(key, high.value)
        lost = self.lost_bits(high.value - low.value)
        with k.when(low.value < high.value):
            with k.loop(start, stop) as i:
                position = self.position(words[i])
                words[i] = self.word(self.key(position) - low.value, lost, position)
            self.sort_words(start, stop - start)
        return lost


@kernel()
def _argsort_row(k: Builder, row: _Row, out: Pointer) -> None:
    ordering, (low, span) = _Ordering(k, row, out), row.key_range(only_if_narrow=False)
    if row.x.dtype.kind == "f":
        ordering.by_sorting(low, span)
        return
    with k.when(row.is_narrow(span)):
        ordering.by_counting(low, span)
    with k.otherwise():
        ordering.by_sorting(low, span)


# Rows.


@kernel(inline=None)
def _rank_row(
    k: Builder, x: Pointer, out: Pointer, count: int, descending: bool, positions: bool
) -> None:
    """Place each element after those that are smaller, or equal and earlier."""
    lanes = 1 << (count - 1).bit_length()
    items = [x[i] for i in range(count)]
    keys = integer_key(k.vector(items + items[: lanes - count]), descending)
    ranks: Number = 0
    for i in range(count):
        key, later = keys.lane(i), k.constant([j > i for j in range(lanes)], np.bool_)
        ranks += ((key < keys) | (key == keys) & later).astype(keys.dtype)
    for i, item in enumerate(items):
        out[ranks.lane(i)] = i if positions else item


def _sort_rows(k: Builder, x: Buffer, out: Buffer, descending: bool, positions: bool) -> None:
    x, out = x.batched(1), out.batched(1)
    rows, count = x.shape

    def sort_range(start: Index, stop: Index) -> None:
        if isinstance(count, int) and count <= _SHORT_ROW:
            with k.loop(start, stop) as row:
                _rank_row(k, x.at(row), out.at(row), count, descending, positions)
            return
        sort_row = _argsort_row if positions else _sort_row
        with denormals_kept(k, out.dtype), k.loop(start, stop) as row:
            sort_row(k, _Row(x.at(row), k.value(count), x.sizes[1], descending), out.at(row))

    is_one_row = isinstance(rows, int) and rows == 1
    if is_one_row or (isinstance(count, int) and count >= _LONG_ROW):
        with one_thread(k, not is_worth_sharing(x.sizes[1])):
            sort_range(0, rows)
        return
    for share in in_tasks(k, rows, _GRAIN // (count + 1) + 1):
        sort_range(share.start, share.stop)


@kernel_rule("sort")
def _sort(k: Builder, operands: list[Buffer], results: list[Buffer], *, descending: bool) -> None:
    _sort_rows(k, operands[0], results[0], descending, positions=False)


@kernel_rule("argsort")
def _argsort(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, descending: bool
) -> None:
    _sort_rows(k, operands[0], results[0], descending, positions=True)
