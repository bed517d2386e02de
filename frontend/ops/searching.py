"""Sorting, searching and counting. Sorts are stable, and put NaN last in either direction.

`nonzero` and its kin give traced values a run-time length. `unique` and its kin need known values.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArgumentError, IndexingError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.indexing import take, take_along_axis
from tensmith.frontend.ops.joining import stack
from tensmith.frontend.ops.lengths import true_positions
from tensmith.frontend.ops.manipulation import expand_dims, flip, part, ravel, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_count,
    as_strong,
    as_tuple,
    as_value,
    cast,
    check_kind,
    check_option,
    check_rank,
    common_dtype,
    dtype_of,
    promote,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.subscripts import as_indices
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import selection, sorting
from tensmith.frontend.primitives.indexing import gather, paired_indices, scatter
from tensmith.frontend.primitives.shape import (
    full,
    full_like,
    moveaxis,
    positions,
    reshape,
    slice_axis,
)
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Tracer, Value, concrete

__all__ = [
    "argpartition", "argsort", "argwhere", "bincount", "digitize", "flatnonzero", "isin", "lexsort",
    "nonzero", "partition", "searchsorted", "sort", "top_k", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

_SORT_KINDS = (None, "stable", "quicksort", "mergesort", "heapsort")
# Up to this many candidates, comparing with each beats a sort and two searches.
_FEW_CANDIDATES = 16
# Up to this length, sorting a row is as fast as selecting from it.
SHORT_ROW = 256


class TopK(NamedTuple):
    """The chosen elements, best first, and where they are."""

    values: Value
    indices: Value


class UniqueAll(NamedTuple):
    """The distinct values, where each first occurs, which one each element is, and their counts."""

    values: Value
    indices: Value
    inverse_indices: Value
    counts: Value


class UniqueCounts(NamedTuple):
    """The distinct values, and how often each occurs."""

    values: Value
    counts: Value


class UniqueInverse(NamedTuple):
    """The distinct values, and which of them each element is."""

    values: Value
    inverse_indices: Value


def _lexical_order(keys: Sequence[Value], descending: bool) -> Value:
    order = sorting.argsort(keys[0], descending)
    for key in keys[1:]:
        order = take_along_axis(order, sorting.argsort(take_along_axis(key, order), descending))
    return order


def _keys(value: Value) -> list[Value]:
    return [e.imag(value), e.real(value)] if dtype_of(value).kind == "c" else [value]


@array_function("argsort")
def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Value:
    """Return the indices that sort `x` along an axis. Equal elements keep their order.

    >>> ts.argsort([3, 1, 3, 2])
    array([1, 3, 0, 2])
    """
    check_option("kind", kind, _SORT_KINDS)
    value, axis = with_axis(x, axis)
    return moveaxis(_lexical_order(_keys(moveaxis(value, axis, -1)), bool(descending)), -1, axis)


@array_function("sort")
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Value:
    """Sort along an axis, with NaN last. Complex numbers go by real part, then imaginary part.

    >>> ts.sort([3, np.nan, 1])
    array([ 1.,  3., nan])
    """
    check_option("kind", kind, _SORT_KINDS)
    value, axis = with_axis(x, axis)
    if dtype_of(value).kind == "c":
        return take_along_axis(value, argsort(value, axis, descending=descending), axis)
    return moveaxis(sorting.sort(moveaxis(value, axis, -1), bool(descending)), -1, axis)


@array_function("lexsort")
def lexsort(keys: Sequence[ArrayLike], axis: int = -1) -> Value:
    """Return the indices that sort by the last key, and break ties by the ones before it.

    >>> ts.lexsort([[2, 1, 0], [1, 1, 2]])
    array([1, 0, 2])
    """
    values = [with_axis(key, axis) for key in keys]
    if len({shape_of(value) for value, _ in values}) != 1:
        raise ShapeError("expected one or more keys, all of one shape")
    parts = [key for value, place in values for key in _keys(moveaxis(value, place, -1))]
    return moveaxis(_lexical_order(parts, False), -1, axis)


def _for_each_row(rank: ArrayLike, rows: Value) -> Value:
    return stretch(reshape(cast(as_value(rank), np.int64), ()), (*shape_of(rows)[:-1], 1))


def _partitioned(x: ArrayLike, kth: Any, axis: int | None, *, positions: bool) -> Value:
    value, axis = with_axis(x, axis)
    size, ranks = shape_of(value)[axis], cast(as_indices(kth), np.int64)
    refuse_where(
        lambda k, size: (k >= size) | (k < -size),
        IndexingError,
        f"kth is {{}}, and the axis has only {size} elements",
        ranks,
        as_value(size),
    )
    if dtype_of(value).kind == "c" or sizes.product(shape_of(ranks)) != 1:
        return argsort(value, axis) if positions else sort(value, axis)
    rows, rank = moveaxis(value, axis, -1), e.where(e.less(ranks, 0), e.add(ranks, size), ranks)
    split = selection.argpartition if positions else selection.partition
    return moveaxis(split(rows, _for_each_row(rank, rows)), -1, axis)


@array_function("partition")
def partition(x: ArrayLike, kth: Any, axis: int | None = -1) -> Value:
    """Put the `kth` smallest element in its place, with none larger before it.

    Those on either side keep their order. Several `kth`, or complex numbers, are sorted fully.

    >>> ts.partition([3, 1, 2], 1)
    array([1, 2, 3])
    """
    return _partitioned(x, kth, axis, positions=False)


@array_function("argpartition")
def argpartition(x: ArrayLike, kth: Any, axis: int | None = -1) -> Value:
    """Return the indices that `partition` takes.

    >>> ts.argpartition([3, 1, 2], 1)
    array([1, 2, 0])
    """
    return _partitioned(x, kth, axis, positions=True)


def _end_of_order(rows: Value, count: Size, *, last: bool) -> Value:
    """Return the first or the last `count` columns of `argsort`, having sorted only those."""
    size = shape_of(rows)[-1]
    start = size - count if last else 0
    if sizes.known(size, SHORT_ROW) or sizes.known(size, 2 * count):
        return slice_axis(sorting.argsort(rows), -1, start, count)
    rank = _for_each_row(start if last else count - 1, rows)
    chosen = slice_axis(selection.argpartition(rows, rank), -1, start, count)
    order = sorting.argsort(gather(rows, *paired_indices(chosen)))
    return gather(chosen, *paired_indices(order))


@array_function("top_k")
def top_k(x: ArrayLike, k: Any, /, axis: int | None = -1, *, mode: str = "largest") -> TopK:
    """Return the `k` "largest" or "smallest" elements and their indices.

    NaN counts as largest, and ties go to the lower index.

    >>> ts.top_k([1, 7, 3, 7], 3)
    TopK(values=array([7, 7, 3]), indices=array([1, 3, 2]))
    """
    check_option("mode", mode, ("largest", "smallest"))
    (value, axis), count = with_axis(x, axis), as_count(k, "k")
    size = shape_of(value)[axis]
    check_kind(dtype_of(value), "biuf")
    sizes.require(count, size, lambda: f"k is {count}, and the axis has only {size} elements")
    rows = moveaxis(value, axis, -1)
    if mode == "smallest":
        order = _end_of_order(rows, count, last=False)
    else:
        # Read backwards, an ascending sort of the reversed array has NaN and low indices first.
        order = e.subtract(size - 1, flip(_end_of_order(flip(rows, -1), count, last=True), -1))
    order = moveaxis(order, -1, axis)
    return TopK(take_along_axis(value, order, axis), order)


@array_function("searchsorted")
def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None
) -> Value:
    """Return where each element of `x2` would go in the ascending vector `x1`.

    >>> ts.searchsorted([1, 3, 5], [3, 4])
    array([1, 2])
    """
    check_option("side", side, ("left", "right"))
    table, values = promote(as_strong(x1), as_strong(x2))
    check_rank(table, 1, 1)
    table = table if sorter is None else take(table, sorter)
    return reshape(sorting.searchsorted(table, ravel(values), side), shape_of(values))


@array_function("digitize")
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Value:
    """Return the number of the bin that each element is in. The edges rise or fall throughout.

    >>> ts.digitize([0.5, 2.5], [0, 1, 2])
    array([1, 3])
    """
    edges, side = as_value(bins), "left" if right else "right"
    check_rank(edges, 1, 1)
    falling = reductions.any(e.less(part(edges, 0, 1, None), part(edges, 0, None, -1)))
    rising = reductions.any(e.greater(part(edges, 0, 1, None), part(edges, 0, None, -1)))
    message = "the edges of the bins must rise throughout, or fall throughout"
    refuse_where(operator.and_, ArgumentError, message, rising, falling)
    found = searchsorted(e.where(falling, flip(edges), edges), x, side)
    return e.where(falling, e.subtract(shape_of(edges)[0], found), found)


@array_function("isin")
def isin(
    x1: ArrayLike, x2: ArrayLike, /, assume_unique: bool = False, invert: bool = False
) -> Value:
    """Tell whether each element of `x1` occurs in `x2`.

    >>> ts.isin([1, 2, 3], [3, 1])
    array([ True, False,  True])
    """
    x1, x2 = as_strong(x1), as_strong(x2)
    # NumPy would promote int64 and uint64 to float64, in which neighbours become equal.
    kinds = {common_dtype(x1).kind, common_dtype(x2).kind}
    mixed = kinds == {"i", "u"} and common_dtype(x1, x2).kind == "f"
    values, candidates = (cast(x, np.uint64) for x in (x1, x2)) if mixed else promote(x1, x2)
    candidates = ravel(candidates)
    if dtype_of(values).kind in "bc" or sizes.known(shape_of(candidates)[0], _FEW_CANDIDATES):
        found = reductions.any(e.equal(expand_dims(values, -1), candidates), -1)
    else:
        table = sort(candidates)
        occurs = e.less(searchsorted(table, values), searchsorted(table, values, "right"))
        found = e.logical_and(occurs, e.equal(values, values))
    if mixed:
        found = e.logical_and(found, e.less(values, 2**63))
    return e.logical_not(found) if invert else found


def known_values(x: ArrayLike, alternative: str) -> Any:
    """Return `x` as a NumPy array, for a function whose result's shape depends on it."""
    known = concrete(as_value(x))
    if known is None:
        raise TraceError(f"the shape of the result depends on traced values; {alternative}")
    return known


@array_function("bincount")
def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: Any = 0) -> Value:
    """Count each value from 0 up, or add up its `weights`.

    A trace takes `minlength` as the length, and a value outside it raises from the call.

    >>> ts.bincount([0, 2, 2], minlength=4)
    array([1, 0, 2, 0])
    """
    index, length = as_value(x), as_count(minlength, "minlength")
    index = cast(index if dtype_of(index).kind == "b" else as_indices(x), np.int64)
    check_rank(index, 1, 1)
    if length == 0 or not isinstance(index, Tracer):
        known = known_values(index, "pass minlength, which a trace takes as the length")
        if known.min(initial=0) < 0:
            raise ArgumentError(f"cannot count the negative value {known.min()}")
        length = sizes.maximum(length, int(known.max(initial=-1)) + 1)
    else:
        message = (
            f"cannot count the value {{}}, since a trace takes minlength={length} as the length"
        )
        refuse_where(
            lambda i, n: (i < 0) | (i >= n), ArgumentError, message, index, as_value(length)
        )
    amounts = full_like(index, 1) if weights is None else promote(weights, np.float64(0))[0]
    return scatter(full((length,), 0, dtype_of(amounts)), amounts, index, mode="add")


def _traced_nonzero(mask: Value) -> tuple[Value, ...]:
    flat, indices = true_positions(mask), []
    for size in reversed(shape_of(mask)[1:]):
        flat, index = e.divmod(flat, size)
        indices.append(index)
    return flat, *reversed(indices)


@array_function("nonzero")
def nonzero(x: ArrayLike, /, *, size: Any = None, fill_value: Any = None) -> tuple[Value, ...]:
    """Return, for each axis, the indices of the elements that are not zero.

    To return those of a traced `x` from a function, give their `size`. They are cut to it, or
    padded with `fill_value`: one integer, or one for each axis. The default is 0.

    >>> ts.nonzero([0, 3, 4])
    (array([1, 2]),)
    >>> ts.nonzero([0, 3, 4], size=3, fill_value=-1)
    (array([ 1,  2, -1]),)
    """
    value = as_value(x)
    check_rank(value, 1)
    if size is None:
        known = concrete(value)
        return _traced_nonzero(cast(value, np.bool_)) if known is None else np.nonzero(known)
    fills = as_tuple(0 if fill_value is None else fill_value)
    if len(fills) not in (1, value.ndim):
        raise ArgumentError(f"fill_value has {len(fills)} entries for {value.ndim} axes")
    found, count = cast(ravel(value), np.bool_), as_count(size, "size")
    # The zeros, and whatever does not fit, go to one more slot.
    slots = e.where(found, e.minimum(e.subtract(reductions.cumsum(found), 1), count), count)

    def along(axis: int) -> Value:
        start = stretch(cast(as_indices(fills[axis % len(fills)]), np.int64), (count + 1,))
        places = ravel(positions(shape_of(value), axis))
        return slice_axis(scatter(start, places, slots, mode="set"), 0, 0, count)

    return tuple(map(along, range(value.ndim)))


@array_function("flatnonzero")
def flatnonzero(x: ArrayLike, *, size: Any = None, fill_value: Any = None) -> Value:
    """Do what `nonzero` does, for the flattened array.

    >>> ts.flatnonzero([[0, 3], [4, 0]])
    array([1, 2])
    """
    return nonzero(ravel(x), size=size, fill_value=fill_value)[0]


@array_function("argwhere")
def argwhere(x: ArrayLike, *, size: Any = None, fill_value: Any = None) -> Value:
    """Return one row of indices for each element that is not zero. See `nonzero` for `size`.

    >>> ts.argwhere([[0, 3], [0, 0]])
    array([[0, 1]])
    """
    return stack(nonzero(x, size=size, fill_value=fill_value), 1)


def _distinct(x: ArrayLike, axis: int | None = None, equal_nan: bool = False) -> UniqueAll:
    value = as_value(x)
    known = known_values(value, "use ts.sort and compare neighbours, or ts.bincount with minlength")
    axis = None if axis is None else with_axis(value, axis)[1]
    _, first, inverse, counts = np.unique(known, True, True, True, axis, equal_nan=equal_nan)
    return UniqueAll(take(value, first, axis), first, inverse, counts)


@array_function("unique_all")
def unique_all(x: ArrayLike, /) -> UniqueAll:
    """Return the sorted distinct values, with indices both ways and counts. `x` must be known.

    >>> ts.unique_all([5, 3, 5]).indices
    array([1, 0])
    """
    return _distinct(x)


@array_function("unique_counts")
def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """Return the sorted distinct values and their counts. `x` must be known.

    >>> ts.unique_counts([5, 3, 5])
    UniqueCounts(values=array([3, 5]), counts=array([1, 2]))
    """
    found = _distinct(x)
    return UniqueCounts(found.values, found.counts)


@array_function("unique_inverse")
def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """Return the sorted distinct values, and the indices that rebuild `x`, which must be known.

    >>> ts.unique_inverse([5, 3, 5]).inverse_indices
    array([1, 0, 1])
    """
    found = _distinct(x)
    return UniqueInverse(found.values, found.inverse_indices)


@array_function("unique_values")
def unique_values(x: ArrayLike, /) -> Value:
    """Return the sorted distinct values. `x` must be known.

    >>> ts.unique_values([5, 3, 5])
    array([3, 5])
    """
    return _distinct(x).values


@array_function("unique")
def unique(
    x: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Return the sorted distinct values, and what else is asked for. `x` must be known.

    >>> ts.unique([5, 3, 5], return_counts=True)
    (array([3, 5]), array([1, 2]))
    """
    wanted = (True, return_index, return_inverse, return_counts)
    found = tuple(itertools.compress(_distinct(x, axis, equal_nan), wanted))
    return found if len(found) > 1 else found[0]
