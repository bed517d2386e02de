"""`while(*consts, *carry; cond, body, num_consts, max_steps)`: run `body` while `cond` holds.

Both graphs take the consts and the carry. `max_steps` is None, or a bound that `cond` already
enforces. Reverse mode counts the steps first. With a bound it then differentiates a counted scan,
and without one it leaves the loop to `reversal`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.control import branch
from tensmith.frontend.control.branch import check_types, select_items
from tensmith.frontend.control.reversal import repeat, transpose_steps
from tensmith.frontend.control.scan import (
    COUNTER,
    Loop,
    carry_tangents,
    paired,
    regrouped,
    split_scan,
)
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import Flags, Operands, batch_size
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Batched, Primitive, Value, evaluate, trace_closed, type_of
from tensmith.frontend.transforms.batching import add_batch, run_batched, vectorise
from tensmith.frontend.transforms.bodies import Layout
from tensmith.frontend.transforms.costs import OPEN_STEPS, graph_cost
from tensmith.frontend.transforms.effects import silenced, switchable
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.lists import chosen, cut, fixpoint, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import STORED, separate
from tensmith.frontend.transforms.reverse import is_linear, nonlinear_use
from tensmith.frontend.transforms.subgraphs import call, extract

Bound = Size | None


def _type(*types: Type, cond: Graph, body: Graph, num_consts: int, max_steps: Bound) -> list[Type]:
    check_types(types, body.input_types, "an operand of the loop")
    check_types(types, cond.input_types, "an operand of the loop")
    check_types(cond.output_types, [Type((), np.bool_)], "the condition")
    check_types(body.output_types, body.input_types[num_consts:], "the next carry")
    return body.input_types[num_consts:]


def _numpy(*arrays: Any, cond: Graph, body: Graph, num_consts: int, max_steps: Bound) -> list[Any]:
    consts, carry = cut(arrays, num_consts)
    while evaluate(cond, consts + carry)[0]:
        carry = evaluate(body, consts + carry)
    return carry


def _jvp(
    primals: Operands,
    tangents: Operands,
    *,
    cond: Graph,
    body: Graph,
    num_consts: int,
    max_steps: Bound,
) -> tuple[Any, Any]:
    d_consts, d_carry = cut(tangents, num_consts)
    in_consts = present(d_consts)
    dual, flags = fixpoint(present(d_carry), lambda own: jvp_graph(body, in_consts + own, own))
    types = cut(body.input_types, num_consts)
    given = [chosen(d_consts, in_consts), carry_tangents(d_carry, types[1], flags)]
    consts, carry = paired(cut(primals, num_consts), given)
    unread: list[Any] = [chosen(types[0], in_consts), chosen(types[1], flags)]
    results = while_(
        *consts,
        *carry,
        cond=extract(cond, sum(paired(cut(cond.inputs, num_consts), unread), []), cond.outputs),
        body=regrouped(dual, [in_consts, flags], [flags]),
        num_consts=len(consts),
        max_steps=max_steps,
    )
    carry, d_carry = cut(results, len(flags))
    return carry, spread(d_carry, flags)


class _Counted(NamedTuple):
    """A run of the known part of a loop: its last carry, its steps, and the unknown carries."""

    known: list[Value]
    count: Value
    is_unknown: list[bool]


def _count_steps(
    operands: Operands, unknown: list[bool], cond: Graph, body: Graph, num_consts: int, bound: Bound
) -> _Counted | None:
    """Run the known part of a loop, unless that does not decide when the loop ends."""
    in_consts, in_carry = cut(unknown, num_consts)
    step, flags = fixpoint(in_carry, lambda own: separate(body, in_consts + own))
    hidden = in_consts + flags
    test, (undecided,) = separate(cond, hidden)
    if undecided or all(flags):
        # With no known carry a known condition is constant, and there is nothing to count.
        return None
    test = extract(test, [*others(test.inputs, hidden), COUNTER], test.outputs)
    step = extract(step, others(step.inputs, hidden), others(step.outputs, flags))
    *known, count = while_(
        *others(operands, hidden),
        np.int64(0),
        cond=test,
        body=trace_closed(
            lambda *xs: [*call(step, xs[:-1]), e.add(xs[-1], np.int64(1))], test.input_types
        ),
        num_consts=in_consts.count(False),
        max_steps=bound,
    )
    return _Counted(known, count, flags)


def _split(
    operands: Operands, unknown: list[bool], prices: list[float], **params: Any
) -> tuple[list[Value], list[bool]]:
    cond, body, num_consts, bound = (params[k] for k in ("cond", "body", "num_consts", "max_steps"))
    counted = _count_steps(operands, unknown, cond, body, num_consts, bound)
    if counted is None:
        return while_(*operands, **params), [True] * len(body.outputs)
    known, count, flags = counted
    # The effects have happened while the steps were counted.
    body = silenced(body)
    if bound is None:
        consts, carry = cut(operands, num_consts)
        results = repeat(count, lambda *now: call(body, [*consts, *now]), carry)
    else:
        loop = Loop(body, bound, False, num_consts, len(flags), counted=True)
        arguments = [count, *operands], [False, *unknown], [STORED, *prices]
        results = split_scan(*arguments, **loop._asdict())[0]
    return merge(flags, chosen(results, flags), known), flags


def _transpose(
    cotangents: Operands,
    *operands: Value,
    cond: Graph,
    body: Graph,
    num_consts: int,
    max_steps: Bound,
) -> list[Value | None]:
    """After a split the loop counts down, so counting its steps again costs next to nothing."""
    cond, body = silenced(cond), silenced(body)
    counted = _count_steps(operands, is_linear(operands), cond, body, num_consts, max_steps)
    if counted is None:
        raise nonlinear_use("the condition of a loop")
    return transpose_steps(body, num_consts, counted.count, operands, cotangents)


def _batch_diverging(
    consts: list[Value],
    carry: list[Value],
    in_consts: list[bool],
    size: Size,
    *,
    cond: Graph,
    body: Graph,
    max_steps: Bound,
) -> list[Value]:
    """Run a batch until its last item is done. Every carry is batched.

    One more carry, the last, says which items are still active.
    """
    num_consts, num_carry = len(consts), len(carry)
    everywhere = [True] * num_carry
    flags = in_consts + everywhere
    idle = extract(body, body.inputs, body.inputs[num_consts:], effects=False)
    either_way = trace_closed(
        lambda go, *xs: branch.cond(e.convert(go, np.int64), *xs, branches=(idle, body)),
        [*cond.output_types, *body.input_types],
    )
    has_inner_loop = any(node.primitive is while_p for node in body.walk())
    idle_items_may_harm = branch.may_be_reversed.get() or has_inner_loop or body.has_effect

    def advance(*arguments: Value) -> list[Value]:
        consts, carry, (active,) = cut(arguments, num_consts, num_carry)
        if idle_items_may_harm:
            carry = list(run_batched(either_way, [active, *consts, *carry], [True, *flags])[0])
        else:
            after = add_batch(*run_batched(body, consts + carry, flags), everywhere, size)
            carry = [select_items(active, *pair) for pair in zip(after, carry, strict=True)]
        if cond.has_effect:
            (going,), _ = run_batched(switchable(cond), [active, *consts, *carry], [True, *flags])
            return [*carry, e.and_(active, going)]
        return [*carry, *run_batched(cond, consts + carry, flags).results]

    start = [*consts, *carry, *run_batched(cond, consts + carry, flags).results]
    types = [type_of(x) for x in start]
    test = trace_closed(lambda *xs: [reduce(xs[-1], "max", (0,))], types)
    step = trace_closed(advance, types).pruned()
    return while_(*start, cond=test, body=step, num_consts=num_consts, max_steps=max_steps)[:-1]


def _batch(
    operands: Operands,
    batched: Flags,
    *,
    cond: Graph,
    body: Graph,
    num_consts: int,
    max_steps: Bound,
) -> Batched:
    size = batch_size(operands, batched)
    (consts, carry), (in_consts, have) = cut(operands, num_consts), cut(batched, num_consts)
    step, flags = fixpoint(have, lambda own: vectorise(body, size, in_consts + own, own))
    test, (diverges,) = vectorise(cond, size, in_consts + flags)
    if diverges:
        flags = [True] * len(carry)
    carry = add_batch(carry, have, flags, size)
    if diverges:
        results = _batch_diverging(
            consts, carry, in_consts, size, cond=cond, body=body, max_steps=max_steps
        )
    else:
        results = while_(
            *consts, *carry, cond=test, body=step, num_consts=num_consts, max_steps=max_steps
        )
    return Batched(results, flags)


while_p = Primitive(
    "while",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    multiple=True,
    layout=lambda *, body, num_consts, **_: Layout(0, num_consts, len(body.outputs)),
    split=_split,
    cost=lambda node: OPEN_STEPS * sum(map(graph_cost, node.bodies())),
)


def while_(
    *operands: Value, cond: Graph, body: Graph, num_consts: int, max_steps: Bound = None
) -> list[Value]:
    """Return the first carry for which `cond` does not hold."""
    params = {"cond": cond, "body": body, "num_consts": num_consts, "max_steps": max_steps}
    return while_p.apply(operands, params)
