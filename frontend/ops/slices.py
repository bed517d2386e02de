"""Python's rules for slices and negative indices, over sizes that may be symbolic.

The start of an empty window is never read, so it is left unclamped. That keeps sizes simple:
`x[1:]` and `x[:-1]` get one and the same length.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tensmith.errors import IndexingError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.ops.promotion import as_int, as_size
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Tracer, concrete


class Window(NamedTuple):
    """The positions `start + i * step` of one axis, for `i` below `length`."""

    start: Size
    length: Size
    step: int = 1


def _from_start(place: Size, size: Size) -> Size:
    if sizes.known(0, place):
        return place
    return place + size * sizes.minimum(sizes.maximum(-place, 0), 1)


def wrap_index(index: Size, size: Size) -> Size:
    """Add `size` to `index` if that is negative."""
    return index if index == size - 1 else _from_start(index, size)


def _end(end: Any, size: Size, step: int) -> Size | None:
    if end is None:
        return None
    if isinstance(end, Tracer) and concrete(end) is None:
        raise TraceError(
            "the ends of a slice decide a shape, so they cannot be traced; use ts.dynamic_slice "
            "or ts.dynamic_update_slice, index with start + ts.arange(length), or name the "
            "argument in static_argnums"
        )
    found = as_size(end, "the end of a slice")
    # These select the same elements as -1 and -2 do at every size, and have a certain sign.
    return found - size if found == size - 1 or found == size - 2 and step > 0 else found


def resolve_slice(index: slice, size: Size) -> Window:
    """Return the window that `index` selects from an axis of `size`."""
    step = 1 if index.step is None else as_int(index.step, "the step of a slice")
    if step == 0:
        raise IndexingError("the step of a slice is zero")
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
