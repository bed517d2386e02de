"""`scan`, `while_loop` and `fori_loop`.

Outside a trace each is a Python loop on NumPy values, with the checks that tracing makes.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, IndexingError, LimitError, ShapeError, TraceError
from tensmith.frontend import sizes, source
from tensmith.frontend.api.branches import scalar
from tensmith.frontend.api.carry import Carry, NeedsTrace
from tensmith.frontend.api.functions import (
    Flat,
    Function,
    Tree,
    as_argument,
    check_callable,
    closed_over,
    conformed,
    is_uncompiled,
    joint_captures,
)
from tensmith.frontend.api.python_state import call_repeated
from tensmith.frontend.control import scan as strict_scan
from tensmith.frontend.control import while_loop as strict_while
from tensmith.frontend.control.scan import COUNTER
from tensmith.frontend.graph import Type
from tensmith.frontend.ops.counting import counted_loop, declare_counter
from tensmith.frontend.ops.promotion import as_index, as_size, common_dtype, is_weak
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Closure, Tracer, Value, concrete, size_value, trace, type_of
from tensmith.frontend.transforms.batching import row
from tensmith.frontend.transforms.lists import cut

# The operation of the node that ends a loop at `max_steps`, by which `check=True` knows it.
STEP_LIMIT = "max_steps"


def _count(value: Any, what: str) -> Size:
    size = as_size(value, what)
    if sizes.known(size, -1):
        raise ArgumentError(f"{what} must not be negative, and is {size}")
    if sizes.known(2**63, size):
        raise LimitError(f"{what} is {size}, and the limit is 2**63 - 1")
    return size


def _length(xs: Flat, given: Any) -> Size:
    length = None if given is None else _count(given, "length")
    first = None
    for i, type in enumerate(xs.types):
        if not type.shape:
            raise ShapeError(
                f"{xs.leaf_name(i)} is a scalar, so it has no rows to scan; xs holds arrays, "
                "so convert a list of numbers with ts.asarray"
            )
        if length is None:
            length, first = type.shape[0], i

        def message() -> str:
            origin = "length is" if first is None else f"{xs.leaf_name(first)} has"
            return f"{origin} {length}, and {xs.leaf_name(i)} has {type.shape[0]} rows"

        length = sizes.agree(length, type.shape[0], message)
    if length is None:
        raise ArgumentError("the number of steps is unknown; give xs or length")
    return length


def _stack(steps: list[Flat]) -> list[Value]:
    """Stack the ys of an uncompiled scan, which a Python `if` could have made to differ."""
    first = steps[0]
    for step in steps:
        first.check_structure(step, "the y of every step")

    def column(i: int, type: Type) -> Value:
        def message(found: Type) -> str:
            return f"{first.leaf_name(i)} is {type} in one step and {found} in another"

        return np.stack([conformed(step.values[i], type, message) for step in steps])

    return list(map(column, range(len(first.values)), first.types))


@operation("scan")
def scan(
    f: Function, init: Tree, xs: Tree = None, length: Any = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    """Apply `carry, y = f(carry, x)` to each row of `xs`. Return the last carry and the stacked ys.

    Without `xs`, `length` is the number of steps and `x` is None. With `reverse` the last row
    comes first, and the ys keep the order of `xs`.

    >>> ts.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (array(6.), array([0., 1., 3.]))
    """
    check_callable(f, "f")
    carry, rows = Carry(init), Flat(xs, "xs")
    length = _length(rows, length)
    ys: list[Flat] = []

    def step(tree: Tree, *values: Value) -> tuple[Tree, list[Value]]:
        result = call_repeated("step", f, tree, rows.arguments(values))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise ShapeError("f must return a pair (carry, y); with no y, return (carry, None)")
        ys.append(Flat(result[1], "y"))
        return result[0], ys[-1].values

    if is_uncompiled([length, *carry.values, *rows.values]) and length:
        with contextlib.suppress(NeedsTrace):
            steps = []
            for i in range(length)[:: -1 if reverse else 1]:
                carry.advance(step, *[x[i, ...] for x in rows.values])
                steps.append(ys.pop())
                steps[-1].values = [np.array(y) for y in steps[-1].values]
            stacked = _stack(steps[::-1] if reverse else steps)
            return carry.result(carry.values), steps[0].rebuild(stacked)
        carry = Carry(init)
    body, consts = carry.trace(step, [row(type) for type in rows.types])
    results = strict_scan.scan(
        *consts,
        *carry.values,
        *rows.values,
        body=body,
        length=length,
        reverse=bool(reverse),
        num_consts=len(consts),
        num_carry=len(carry.values),
    )
    last, stacked = cut(results, len(carry.values))
    return carry.result(last), ys[-1].result(stacked)


def _next(counter: Value) -> Value:
    return e.add(counter, np.ones((), type_of(counter).dtype))


def _without_steps(carry: Carry, step: Function, extras: list[Type]) -> Tree:
    """End an uncompiled loop that made no step.

    The body still decides the dtype of a weak carry, if it can be traced. It need not be: it may
    index a NumPy array with its counter, or an array that is empty.
    """
    with contextlib.suppress(TraceError, IndexingError):
        carry.trace(step, extras)
    return carry.result(carry.values)


def _bind_while(
    test: Closure, body: Closure, carry: Carry, counters: list[Value], max_steps: Size | None
) -> Tree:
    consts = joint_captures(test.captured, body.captured)
    results = strict_while.while_(
        *consts,
        *carry.values,
        *counters,
        cond=closed_over(test, consts),
        body=closed_over(body, consts),
        num_consts=len(consts),
        max_steps=max_steps,
    )
    return carry.result(results[: len(carry.values)])


@operation("while_loop")
def while_loop(cond_fn: Function, body_fn: Function, init: Tree, max_steps: Any = None) -> Tree:
    """Apply `carry = body_fn(carry)` while `cond_fn(carry)` holds, and return the last carry.

    The loop also ends after `max_steps`, if that is given. `jit(f, check=True)` warns when it does.

    >>> ts.while_loop(lambda x: x < 100, lambda x: 2 * x, 1.0)
    array(128.)
    """
    check_callable(cond_fn, "cond_fn")
    check_callable(body_fn, "body_fn")
    bound = None if max_steps is None else _count(max_steps, "max_steps")
    counters = [] if bound is None else [np.int64(0)]

    def holds(tree: Tree) -> Value:
        return scalar(call_repeated("step", cond_fn, tree), "the result of cond_fn", "b")

    def step(tree: Tree, *counters: Value) -> tuple[Tree, list[Value]]:
        return call_repeated("step", body_fn, tree), list(map(_next, counters))

    carry = Carry(init)
    if is_uncompiled([bound, *carry.values]):
        with contextlib.suppress(NeedsTrace):
            taken = 0
            while bound is None or taken < bound:
                if isinstance(go := holds(carry.arguments(carry.values)), Tracer):
                    raise NeedsTrace
                if not go:
                    break
                carry.advance(step)
                taken += 1
            return carry.result(carry.values) if taken else _without_steps(carry, step, [])
        carry = Carry(init)

    def test(*values: Value) -> list[Value]:
        go = holds(carry.arguments(values[: len(carry.values)]))
        if bound is None:
            return [go]
        has_steps_left = e.lt(values[-1], size_value(bound))
        call = source.current.source or source.caller()
        with source.operating(call._replace(operation=STEP_LIMIT)):
            return [e.and_(go, has_steps_left)]

    extras = [COUNTER] * len(counters)
    body = carry.trace(step, extras)
    return _bind_while(trace(test, carry.types + extras), body, carry, counters, bound)


def _static(bound: Any, value: Value) -> Size | None:
    """Return an end of a `fori_loop` as a size, or None if only a call decides it."""
    if isinstance(bound, Dim):
        return sizes.plain(bound)
    known = concrete(value)
    return None if known is None else int(known)


@operation("fori_loop")
def fori_loop(lower: Any, upper: Any, body_fn: Function, init: Tree) -> Tree:
    """Apply `carry = body_fn(i, carry)` for `i` in `range(lower, upper)`, and return the carry.

    The bounds may be traced.

    >>> ts.fori_loop(1, 5, lambda i, product: product * i, 1)
    array(24)
    """
    check_callable(body_fn, "body_fn")
    first, last = scalar(lower, "lower", "iu"), scalar(upper, "upper", "iu")
    weak, dtype = is_weak(lower) and is_weak(upper), common_dtype(lower, upper)
    if dtype.kind not in "iu":
        dtype = COUNTER.dtype
    start, stop = _static(lower, first), _static(upper, last)

    low = as_index(first) if start is None else start
    high = as_index(last) if stop is None else stop

    def step(tree: Tree, counter: Value) -> tuple[Tree, list[Value]]:
        if isinstance(counter, Tracer):
            declare_counter(counter, low, high)
        i = as_argument(e.convert(counter, dtype), weak)
        return call_repeated("step", body_fn, i, tree), []

    carry = Carry(init)
    if is_uncompiled([first, last, *carry.values]):
        if first >= last:
            return _without_steps(carry, step, [COUNTER])
        with contextlib.suppress(NeedsTrace):
            for i in range(first, last):
                carry.advance(step, np.asarray(i, np.int64))
            return carry.result(carry.values)
        carry = Carry(init)
    try:
        body = carry.trace(step, [COUNTER])
    except IndexingError:
        # The body of a loop that is certain to make no step may index an empty array.
        if start is None or stop is None or not sizes.known(stop, start):
            raise
        return carry.result(carry.values)
    return carry.result(counted_loop(low, high, 1, body, carry.values))
