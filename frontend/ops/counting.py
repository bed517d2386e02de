"""Loops over a `range` whose ends may be traced.

The loop is a scan if its number of steps is a size, a counted scan if that has a bound, and
otherwise a `while`. Reverse mode goes through each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import COUNTER, scan
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.ops import ranges
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Closure, Tracer, Value, trace_closed, type_of
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.subgraphs import call
from tensmith.frontend.transforms.sums import Sum

# Reverse mode reserves a tape for the bound. A `while` needs none for a bound that is further off.
_FARTHEST_BOUND = 1 << 22


def _constant_step(step: Any) -> int | None:
    return ranges.sum_of(step).number


def declare_counter(counter: Tracer, start: Any, stop: Any, step: Any = 1) -> None:
    """Say, at the start of a body's trace, that its int64 input runs through this `range`."""
    first, last, stride = map(ranges.sum_of, (start, stop, step))
    if stride.at_most(-1):
        ranges.declare(counter, last + Sum(1), first)
    elif stride.at_least(1):
        span, size = last - first, _constant_step(step)
        if size is not None and not span.terms:
            last = first + Sum((span.constant - 1) // size * size + 1)
        ranges.declare(counter, first, last - Sum(1))


def _steps(start: Value, stop: Value, step: Value) -> Value:
    """Return the length of a range, or a negative number if it is empty."""
    if _constant_step(step) in (1, -1):
        return e.sub(stop, start) if _constant_step(step) == 1 else e.sub(start, stop)
    return e.neg(e.floor_divide(e.sub(start, stop), step))


def _most_steps(start: Any, stop: Any, step: Any) -> tuple[Size | None, bool]:
    """Return a bound on the length of a range, and whether that is the length itself."""
    span, size = ranges.sum_of(stop) - ranges.sum_of(start), _constant_step(step)
    if size is None:
        forwards, backwards = span.high, (span * -1).high
        if forwards is None or backwards is None:
            return None, False
        return sizes.maximum(sizes.maximum(forwards, backwards), 0), False
    longest = (span if size > 0 else span * -1).high
    if longest is None:
        return None, False
    return sizes.maximum((longest + abs(size) - 1) // abs(size), 0), not span.terms


def counted_loop(
    start: Any, stop: Any, step: Any, body: Closure, carry: Sequence[Value]
) -> list[Value]:
    """Run `body`, a graph `(*captured, *carry, counter) -> carry`, for a `range` of counters."""
    size = _constant_step(step)
    if size == 0:
        raise ValueError("range() arg 3 must not be zero")
    bound, exact = _most_steps(start, stop, step)
    first, last, stride = (as_value(x, np.int64) for x in (start, stop, step))
    if size is None:
        fail_if(e.eq(stride, np.int64(0)), ValueError, "range() arg 3 must not be zero")
    strides = [stride] if size is None else []

    def advance(*arguments: Value) -> list[Value]:
        by = arguments[0] if size is None else np.int64(size)
        return [*call(body.graph, arguments[len(strides) :]), e.add(arguments[-1], by)]

    consts = [*strides, *body.captured]
    types = [*map(type_of, strides), *body.graph.input_types]
    is_near = bound is not None and not sizes.known(_FARTHEST_BOUND, extents.ceiling(bound))
    if bound is not None and (exact or is_near):
        count = [] if exact else [e.max_(_steps(first, last, stride), np.int64(0))]
        return scan(
            *count,
            *consts,
            *carry,
            first,
            body=trace_closed(advance, types),
            length=bound,
            num_consts=len(consts),
            num_carry=len(carry) + 1,
            counted=not exact,
        )[:-1]

    def goes_on(end: Value, *arguments: Value) -> list[Value]:
        rising, falling = e.lt(arguments[-1], end), e.lt(end, arguments[-1])
        if size is None:
            return [e.select(e.lt(arguments[0], np.int64(0)), falling, rising)]
        return [rising if size > 0 else falling]

    return while_(
        last,
        *consts,
        *carry,
        first,
        cond=trace_closed(goes_on, [COUNTER, *types]).pruned(),
        body=trace_closed(lambda _, *arguments: advance(*arguments), [COUNTER, *types]),
        num_consts=len(consts) + 1,
    )[:-1]
