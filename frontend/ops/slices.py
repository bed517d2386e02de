"""Python's rules for slices and negative indices, over sizes that may be symbolic or traced.

The start of an empty window is never read, so it is left unclamped. That keeps sizes simple:
`x[1:]` and `x[:-1]` get one and the same length.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import IndexingError
from tensmith.frontend import sizes
from tensmith.frontend.ops.lengths import as_length
from tensmith.frontend.ops.promotion import (
    PAST_EVERY_END,
    as_index,
    as_int,
    as_size,
    is_traced_integer,
)
from tensmith.frontend.ops.ranges import sum_of
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value


class Window(NamedTuple):
    """The positions `start + i * step` of one axis, for `i` below `length`."""

    start: Size
    length: Size
    step: int = 1


def _from_start(place: Size, size: Size) -> Size:
    """Add `size` to a negative `place`. If the sign is open, a factor of 0 or 1 decides."""
    if sizes.known(0, place):
        return place
    return place + size * sizes.minimum(sizes.maximum(-place, 0), 1)


def wrap_index(index: Size, size: Size) -> Size:
    """Add `size` to `index` if that is negative."""
    return index if index == size - 1 else _from_start(index, size)


def _end(end: Any, size: Size, step: int) -> Size | None:
    if end is None:
        return None
    found = as_size(end, "the end of a slice")
    # These select the same elements as -1 and -2 do at every size, and have a certain sign.
    counts_from_end = found == size - 1 or (found == size - 2 and step > 0)
    return found - size if counts_from_end else found


def _step(index: slice) -> int:
    step = 1 if index.step is None else as_int(index.step, "the step of a slice")
    if step == 0:
        raise IndexingError("the step of a slice is zero")
    return step


def resolve_slice(index: slice, size: Size) -> Window:
    """Return the window that `index` selects from an axis of `size`."""
    step = _step(index)
    first, last = (_end(end, size, step) for end in (index.start, index.stop))
    if isinstance(size, int) and all(isinstance(end, int | None) for end in (first, last)):
        chosen = range(size)[slice(first, last, step)]
        return Window(chosen.start if chosen else 0, len(chosen), step if len(chosen) > 1 else 1)

    def place(end: Size, *, above: Size | None = None, below: Size | None = None) -> Size:
        wrapped = _from_start(end, size)
        if above is not None and not sizes.known(0, end):
            wrapped = size - sizes.minimum(size - wrapped, size - above)
        return wrapped if below is None else sizes.minimum(wrapped, below)

    if step > 0:
        start = 0 if first is None else place(first, above=0)
        span = (size if last is None else place(last, below=size)) - start
    else:
        start = size - 1 if first is None else place(first, below=size - 1)
        span = start - (-1 if last is None else place(last, above=-1))
    return Window(start, (sizes.maximum(span, 0) + abs(step) - 1) // abs(step), step)


class Span(NamedTuple):
    """The `length` neighbouring positions from a traced `start`. A slice takes every `step`-th."""

    start: Value
    length: Size
    step: int


def has_traced_end(item: Any) -> bool:
    """Tell whether an item of a subscript is a slice whose place only a call decides."""
    return isinstance(item, slice) and any(map(is_traced_integer, (item.start, item.stop)))


def _gap(end: Value, size: Size, *, after: bool) -> Value:
    """Return the gap before or `after` the element `end`, as a number from 0 to `size`."""
    zero, whole = np.int64(0), as_index(size)
    is_counted_forwards = sum_of(end).at_least(0)
    if sum_of(end).at_most(-1):
        end = e.add(end, whole)
    elif not is_counted_forwards:
        end = e.select(e.lt(end, zero), e.add(end, whole), end)
    if not sum_of(end).at_most(size - after):
        end = e.min_(end, as_index(size - after))
    gap = e.add(end, np.int64(1)) if after else end
    return gap if is_counted_forwards or sum_of(gap).at_least(0) else e.max_(gap, zero)


def resolve_traced_slice(index: slice, size: Size) -> Span:
    """Return the stretch of an axis of `size` in which the elements of `index` lie."""
    step = _step(index)

    def read(end: Any) -> Value:
        if end is None or is_traced_integer(end):
            return None if end is None else as_index(end)
        found = as_size(end, "the end of a slice")
        if isinstance(found, int):
            found = max(min(found, PAST_EVERY_END), -PAST_EVERY_END)
        return as_index(found)

    low, high = map(read, (index.start, index.stop) if step > 0 else (index.stop, index.start))
    first = np.int64(0) if low is None else _gap(low, size, after=step < 0)
    last = as_index(size) if high is None else _gap(high, size, after=step < 0)
    limit = size
    if low is not None and high is not None:
        # Wrapping and clamping only shorten a slice whose ends are in order.
        width = sum_of(high) - sum_of(low)
        if width.at_least(0) and width.high is not None:
            limit = sizes.minimum(limit, width.high)
    length = as_length(e.sub(last, first), limit)
    assert length is not None
    return Span(first, length, step)
