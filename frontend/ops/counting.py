"""Loops over a `range` whose ends may be traced.

The loop is a scan if its number of steps is a size, a counted scan if that has a bound, and
otherwise a `while`. Reverse mode goes through each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import IndexingError
from tensmith.frontend import sizes
from tensmith.frontend.control.scan import COUNTER, scan
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.ops import ranges
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.ops.subscripts import checked_index
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Closure, Tracer, Value, size_value, trace_closed, type_of
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.subgraphs import call
from tensmith.frontend.transforms.sums import Sum, derive, is_integer, of_dtype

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
            # With a step above 1, the last counter may be less than `stop - 1`.
            last = first + Sum((span.constant - 1) // size * size + 1)
        ranges.declare(counter, first, last - Sum(1))


def _steps(start: Value, stop: Value, step: Value) -> Value:
    """Return the length of a range, or a negative number if it is empty."""
    if _constant_step(step) in (1, -1):
        return e.sub(stop, start) if _constant_step(step) == 1 else e.sub(start, stop)
    return e.neg(e.floor_divide(e.sub(start, stop), step))


def _may_be_huge(end: Value) -> bool:
    """Tell whether an end of a range may be so far out that a difference with it overflows."""
    node = end.read().node if isinstance(end, Tracer) else None
    is_widened = node is not None and node.primitive is e.convert_p
    if node and is_widened and np.can_cast(node.operands[0].type.dtype, np.int32):
        return False
    return None in ranges.range_of(end)


def _count(start: Value, stop: Value, step: Value, bound: Size) -> Value:
    """Return the count for a counted scan, which must be from 0 to its length."""
    steps = _steps(start, stop, step)
    if _may_be_huge(start) and _may_be_huge(stop):
        wraps = e.ne(e.lt(start, stop), e.lt(np.int64(0), e.sub(stop, start)))
        fail_if(wraps, IndexingError, "the ends of range({}, {}) are too far apart", start, stop)
    if not ranges.sum_of(steps).at_most(bound):
        steps = e.min_(steps, size_value(bound))
    return e.max_(steps, np.int64(0))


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


def _steps_until_error(body: Closure) -> Size | None:
    """Bound the steps by an index that moves with the counter, and raises once out of range."""
    graph = body.graph
    sums = {var: of_dtype(var.type.dtype) for var in graph.inputs if is_integer(var)}
    [(counter, _)] = sums[graph.inputs[-1]].terms
    captured = graph.inputs[: len(body.captured)]
    steady = {counter, *(sums[var].terms[0][0] for var in captured if var in sums)}
    for node in graph.nodes:
        if checked := checked_index(node):
            index, size = (sums[var] for var in checked)
            moves_evenly = index.factor(counter) and steady.issuperset(dict(index.terms))
            if moves_evenly and not size.terms:
                # An index is in range from -size to size - 1, and the step after those raises.
                return 2 * size.constant + 1
        for var in filter(is_integer, node.results):
            sums[var] = derive(node, sums) or of_dtype(var.type.dtype)
    return None


def counted_loop(
    start: Any, stop: Any, step: Any, body: Closure, carry: Sequence[Value]
) -> list[Value]:
    """Run `body`, a graph `(*captured, *carry, counter) -> carry`, for a `range` of counters."""
    size = _constant_step(step)
    if size == 0:
        raise ValueError("range() arg 3 must not be zero")
    bound, exact = _most_steps(start, stop, step)
    bound = _steps_until_error(body) if bound is None else bound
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
        count = [] if exact else [_count(first, last, stride, bound)]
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
