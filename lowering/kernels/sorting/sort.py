"""The kernels of sort and argsort.

Sorting compares integer keys, which tie exactly where the order of the primitives does: both zeros
have one key, and every NaN has the largest. Short rows are ranked in registers, without scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Pointer, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors
from tensmith.lowering.kernels.sorting.merge_sort import (
    PADDING,
    merge_sort,
    split_levels,
    unsorted_keys,
)
from tensmith.lowering.kernels.sorting.search import search

_SHORT_ROW = 16
# A task sorts about this many elements.
_GRAIN = 2048
# From this length, threads share each row rather than take rows of their own.
_LONG_ROW = 1 << 16


def _key_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"i{max(dtype.itemsize, 4)}")


def _key(x: Number, descending: bool) -> Number:
    """Map values to signed integers of at least 32 bits, in the same order."""
    k, signed = x.k, _key_type(x.dtype)
    limits = np.iinfo(signed)
    if x.dtype.kind != "f":
        key = x.astype(signed)
        key = key ^ limits.min if x.dtype == f"u{signed.itemsize}" else key
        return ~key if descending else key
    bits = x.view(signed)
    size = bits & limits.max
    key = k.select(bits >= 0 if descending else bits < 0, -size, size)
    return k.select(x != x, limits.max, key)


def _from_key(key: Number, dtype: np.dtype[Any], descending: bool) -> Number:
    """Invert `_key`, but for the signs of zeros and the bits of NaNs."""
    signed = _key_type(dtype)
    key, sign = key.astype(signed), np.iinfo(signed).min
    if dtype.kind == "f":
        return (abs(key) | (~key if descending else key) & sign).view(dtype)
    key = ~key if descending else key
    return (key ^ sign if dtype == f"u{signed.itemsize}" else key).astype(dtype)


def _shared_sweep(k: Builder, count: Number, body: Callable[[Number, int], None]) -> None:
    """Call `body(i, lanes)` for all of a row, in the parts that threads sort."""
    levels = split_levels(k, count)
    with k.parallel(1 << levels if k.threaded else 1) as part:
        start, stop = part * count >> levels, (part + 1) * count >> levels
        for i, lanes in in_vectors(k, start, stop, k.target.lanes(np.int32)):
            body(i, lanes)


def _restore_ties(k: Builder, x: Pointer, out: Pointer, keys: Pointer, count: Number) -> None:
    """Copy the zeros and the NaNs from `x` to their runs in `out`, in their first order."""
    last = np.iinfo(_key_type(x.dtype)).max
    starts = search(k, keys, count, k.constant([0, 1, last], np.int64), "left")
    zero, positive, nan = map(starts.lane, range(3))
    with k.when((zero < positive) | (nan < count)):
        places = k.variable(zero), k.variable(nan)
        with k.loop(count) as i:
            item = x[i]
            for place, key in zip(places, (0, last), strict=True):
                with k.when(_key(item, False) == key):
                    out[place.value] = item
                    place.value += 1


def _merge_row(
    k: Builder, x: Pointer, out: Pointer, work: Sequence[Pointer], count: Number, descending: bool
) -> None:
    positions = len(work) == 3
    result, spare = [work[0], *[out] * positions], work[1:]
    keys = unsorted_keys(k, result, spare, count)

    def encode(i: Number, lanes: int) -> None:
        keys.store(_key(x.load(i, lanes), descending).astype(np.int64), i)

    def decode(i: Number, lanes: int) -> None:
        out.store(_from_key(result[0].load(i, lanes), x.dtype, descending), i)

    _shared_sweep(k, count, encode)
    merge_sort(k, result, spare, count)
    if not positions:
        _shared_sweep(k, count, decode)
        if x.dtype.kind == "f":
            _restore_ties(k, x, out, result[0], count)


@kernel()
def _sort_row(
    k: Builder, x: Pointer, out: Pointer, work: Sequence[Pointer], count: Number, descending: bool
) -> None:
    """Write the sorted values, or their positions if `work` has a third array for those.

    Integers whose range is shorter than the row are counted, which takes linear time.
    """
    if x.dtype.kind == "f":
        _merge_row(k, x, out, work, count, descending)
        return

    def key(i: Number) -> Number:
        return _key(x[i], descending).astype(np.int64)

    low, high = k.variable(np.iinfo(np.int64).max), k.variable(np.iinfo(np.int64).min)
    narrow = k.variable(False)
    with k.loop(count) as i:
        low.value, high.value = k.minimum(key(i), low.value), k.maximum(key(i), high.value)
        narrow.value = (high.value - low.value).view(np.uint64) < count.view(np.uint64)
        k.leave(~narrow.value)
    with k.when(narrow.value):
        places, span, total = work[0], high.value - low.value + 1, k.variable(0)
        with k.loop(span) as slot:
            places[slot] = 0
        with k.loop(count) as i:
            places[key(i) - low.value] += 1
        with k.loop(span) as slot:
            places[slot], total.value = total.value, total.value + places[slot]
        with k.loop(count) as i:
            slot = key(i) - low.value
            place = places[slot]
            places[slot], out[place] = place + 1, i if len(work) == 3 else x[i]
    with k.otherwise():
        _merge_row(k, x, out, work, count, descending)


@kernel(inline=None)
def _rank_row(
    k: Builder, x: Pointer, out: Pointer, count: int, descending: bool, positions: bool
) -> None:
    """Place each element after those that are smaller, or equal and earlier."""
    lanes = 1 << (count - 1).bit_length()
    items = [x[i] for i in range(count)]
    keys = _key(k.vector(items + items[: lanes - count]), descending)
    ranks: Number = 0
    for i in range(count):
        key, later = keys.lane(i), k.constant([j > i for j in range(lanes)], np.bool_)
        ranks += ((key < keys) | (key == keys) & later).astype(keys.dtype)
    for i, item in enumerate(items):
        out[ranks.lane(i)] = i if positions else item


def _sort_rows(k: Builder, x: Buffer, out: Buffer, descending: bool, positions: bool) -> None:
    x, out = x.batched(1), out.batched(1)
    rows, count = x.shape
    size: Size = x.sizes[1]

    def sort_range(start: Index, stop: Index) -> None:
        if isinstance(count, int) and count <= _SHORT_ROW:
            with k.loop(start, stop) as row:
                _rank_row(k, x.at(row), out.at(row), count, descending, positions)
            return
        work = [k.scratch(np.int64, size + PADDING).pointer for _ in range(2 + positions)]
        with k.loop(start, stop) as row:
            _sort_row(k, x.at(row), out.at(row), work, k.value(count), descending)

    if isinstance(rows, int) and rows == 1 or isinstance(count, int) and count >= _LONG_ROW:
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
