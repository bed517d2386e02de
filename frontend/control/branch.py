"""`cond(index, *operands; branches)`: run one of several graphs. The int64 index is clamped.

A batched index runs every branch and selects. A branch then still leaks nothing from the items
that do not take it: no NaN in a derivative, no effect, and no loop that would not end.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.definition import ANY, define, first_operand
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.primitives.reduction import argreduce, reduce
from tensmith.frontend.primitives.shape import (
    Flags,
    Operands,
    batch_size,
    broadcast,
    concatenate,
    full,
    full_like,
    zeros,
)
from tensmith.frontend.tracing import (
    Batched,
    Primitive,
    Value,
    evaluate,
    trace_closed,
    type_of,
)
from tensmith.frontend.transforms.batching import add_batch, run_batched, vectorise
from tensmith.frontend.transforms.bodies import Layout
from tensmith.frontend.transforms.costs import graph_cost
from tensmith.frontend.transforms.effects import switchable
from tensmith.frontend.transforms.forward import is_inexact, jvp_graph
from tensmith.frontend.transforms.lists import chosen, cut, either, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import separate
from tensmith.frontend.transforms.residuals import choose_residuals
from tensmith.frontend.transforms.reverse import (
    is_linear,
    running_totals,
    transpose_graph,
)
from tensmith.frontend.transforms.subgraphs import call, extract

Branches = tuple[Graph, ...]
# The most that a branch may cost and still be `is_light`: about eight elementary functions.
_LIGHT_COST = 250

# The identity on values that only fill idle items. Unlike `stop_gradient` it can be transposed, to
# zero, since the operands of a branch may themselves be tangents.
filler_p = define(
    "filler", lambda x: x, ANY, None, lambda cotangent, x: [None], expansion=first_operand, cost=0
)


may_be_reversed = contextvars.ContextVar("may_be_reversed", default=True)


@contextlib.contextmanager
def never_reversed() -> Iterator[None]:
    """Promise that nothing which is batched here will be differentiated. That saves guards."""
    token = may_be_reversed.set(False)
    try:
        yield
    finally:
        may_be_reversed.reset(token)


def check_types(found: Sequence[Type], expected: Sequence[Type], what: str) -> None:
    """In a type rule, insist that values have the types that a body declares."""
    for have, want in zip(found, expected, strict=True):
        if have != want:
            message = f"{what} has the type {have} where {want} is needed"
            if have.dtype != want.dtype:
                raise DTypeError(message)
            sizes.agree_shapes(have.shape, want.shape, lambda: message)


def _type(index: Type, *operands: Type, branches: Branches) -> list[Type]:
    check_types([index], [Type((), np.int64)], "the index")
    for branch in branches:
        check_types(operands, branch.input_types, "an operand")
        check_types(branch.output_types, branches[0].output_types, "the result of a branch")
    return branches[0].output_types


def _numpy(index: Any, *operands: Any, branches: Branches) -> list[Any]:
    return evaluate(branches[min(max(int(index), 0), len(branches) - 1)], operands)


def _agreeing(transform: Any, branches: Branches) -> tuple[list[Graph], list[bool]]:
    """Apply `transform(branch, force) -> (graph, flags)` so that all give the same flags."""
    attempts = [transform(branch, None) for branch in branches]
    flags = either(*[own for _, own in attempts])
    rows = zip(attempts, branches, strict=True)
    return [g if own == flags else transform(b, flags)[0] for (g, own), b in rows], flags


def _jvp(primals: Operands, tangents: Operands, *, branches: Branches) -> tuple[Any, Any]:
    nonzero = present(tangents[1:])
    duals, flags = _agreeing(lambda branch, force: jvp_graph(branch, nonzero, force), branches)
    results, outs = cut(cond(*primals, *chosen(tangents[1:], nonzero), branches=duals), len(flags))
    return results, spread(outs, flags)


def _transpose(cotangents: Operands, index: Value, *operands: Value, branches: Branches) -> Any:
    linear, seeded = is_linear(operands), present(cotangents)
    totals = running_totals(operands)
    running = present(totals)
    graphs, flags = _agreeing(
        lambda b, force: transpose_graph(b, linear, seeded, force, running), branches
    )
    given = others(operands, linear) + chosen(cotangents, seeded) + chosen(totals, running)
    return [None, *spread(cond(index, *given, branches=graphs), flags)]


def _shared_slots(saved: Sequence[Sequence[Var]]) -> tuple[list[Type], list[dict[int, Var]]]:
    """Give the residuals that the branches compute slots, which they share, as only one runs.

    Return the type of each slot, and for each branch what it puts in which.
    """
    slots: list[Type] = []
    filled: list[dict[int, Var]] = []
    for residuals in saved:
        own: dict[int, Var] = {}
        for var in (var for var in residuals if var.node is not None):
            free = (i for i, type in enumerate(slots) if type == var.type and i not in own)
            slot = next(free, len(slots))
            if slot == len(slots):
                slots.append(var.type)
            own[slot] = var
        filled.append(own)
    return slots, filled


def _split(
    operands: Operands, unknown: list[bool], prices: list[float], *, branches: Branches
) -> tuple[list[Value], list[bool]]:
    index, operands, hidden, prices = operands[0], operands[1:], unknown[1:], prices[1:]
    parts = [separate(branch, hidden, prices) for branch in branches]
    flags = [flag or unknown[0] for flag in either(*[own for _, own in parts])]
    if all(flags):
        return cond(index, *operands, branches=branches), flags
    graphs = [graph for graph, _ in parts]
    saved = [
        choose_residuals(g, hidden, chosen(g.outputs, flags), prices, hoists=False) for g in graphs
    ]
    rows = list(zip(graphs, saved, strict=True))
    passed = either(hidden, *[[var in kept for var in g.inputs] for g, kept in rows])

    slots, filled = _shared_slots(saved)

    def known_branch(graph: Graph, own: dict[int, Var]) -> Graph:
        outputs = others(graph.outputs, flags)
        part = extract(graph, others(graph.inputs, hidden), [*outputs, *own.values()])

        def function(*arguments: Value) -> list[Value]:
            results, residuals = cut(call(part, arguments), len(outputs))
            found = dict(zip(own, residuals, strict=True))
            return results + [found[i] if i in own else zeros(t) for i, t in enumerate(slots)]

        return trace_closed(function, part.input_types)

    def unknown_branch(graph: Graph, own: dict[int, Var]) -> Graph:
        residuals = [own.get(i, type) for i, type in enumerate(slots)]
        inputs = [*residuals, *chosen(graph.inputs, passed)]
        return extract(graph, inputs, chosen(graph.outputs, flags), effects=False)

    first = cond(index, *others(operands, hidden), branches=list(map(known_branch, graphs, filled)))
    known, residuals = cut(first, flags.count(False))
    second = list(map(unknown_branch, graphs, filled))
    results = cond(index, *residuals, *chosen(operands, passed), branches=second)
    return merge(flags, results, known), flags


def select_items(mask: Value, on_true: Value, on_false: Value) -> Value:
    """Select along the batch axis."""
    return e.select(broadcast(mask, type_of(on_true).shape, (0,)), on_true, on_false)


def padded_items(x: Value) -> Value:
    """Return a batch that is certain to have an item, by appending zeros if need be."""
    type = type_of(x)
    if sizes.known(1, type.shape[0]):
        return x
    return concatenate([x, full((1, *type.shape[1:]), 0, type.dtype)], 0)


def may_not_end(graph: Graph) -> bool:
    """Tell whether a graph has a loop that runs until a condition fails."""
    return any("cond" in node.params for node in graph.walk())


def keeps_zeros(graph: Graph) -> bool:
    """Tell whether a graph ends, and sends a zero cotangent to zero, whatever its inputs are."""

    def keeps(node: Node) -> bool:
        primitive = node.primitive
        inexact = (any(is_inexact(v.type) for v in side) for side in (node.operands, node.results))
        return primitive.elementwise or primitive.keeps_zeros or not all(inexact)

    steps = (node for node in graph.walk() if not node.primitive.split)
    return not may_not_end(graph) and all(map(keeps, steps))


def is_light(branch: Graph) -> bool:
    """Tell whether it is better to run a branch for all items than to ask if any takes it."""
    return not may_not_end(branch) and graph_cost(branch) <= _LIGHT_COST


def _run_items(branch: Graph, mask: Value, operands: Operands, batched: Flags) -> list[Value]:
    """Run a branch on the whole batch, for the sake of the items in `mask`."""
    size = type_of(mask).shape[0]

    def run(mask: Value, *arguments: Value) -> list[Value]:
        if branch.has_effect:
            results, have = run_batched(switchable(branch), [mask, *arguments], [True, *batched])
        else:
            results, have = run_batched(branch, arguments, batched)
        return add_batch(results, have, [True] * len(have), size)

    def guarded(mask: Value, arguments: Operands, donor: Value | None) -> list[Value]:
        """Run with no derivative for the idle items, which take the operands of any `donor`."""

        def guard(x: Value) -> Value:
            shape, filler = type_of(x).shape, x
            if donor is not None:
                filler = broadcast(gather(padded_items(x), donor), shape, range(1, len(shape)))
            return select_items(mask, x, filler_p.bind(filler))

        pairs = zip(arguments, batched, strict=True)
        return run(mask, *[guard(x) if has else x for x, has in pairs])

    if keeps_zeros(branch) or (not may_be_reversed.get() and is_light(branch)):
        return run(mask, *operands)
    read = {var for node in branch.nodes for var in node.operands}
    shared = [var for var in others(branch.inputs, batched) if var in read]
    if not may_not_end(branch) and not any(is_inexact(var.type) for var in shared):
        return guarded(mask, operands, None)

    # A shared operand's cotangent is a sum over all items, which no mask can mend afterwards. So
    # the idle items repeat the work of one that takes the branch, and if none does it is skipped.
    def taken(mask: Value, *arguments: Value) -> list[Value]:
        return guarded(mask, arguments, argreduce(padded_items(mask), "max", 0))

    types = [type_of(x) for x in (mask, *operands)]
    graph = trace_closed(taken, types).pruned()
    skipped = trace_closed(lambda *_: [zeros(type) for type in graph.output_types], types)
    index = e.convert(reduce(mask, "max", (0,)), np.int64)
    return cond(index, mask, *operands, branches=(skipped, graph))


def _batch(operands: Operands, batched: Flags, *, branches: Branches) -> Batched:
    index, size = operands[0], batch_size(operands, batched)
    if not batched[0]:
        graphs, flags = _agreeing(lambda b, force: vectorise(b, size, batched[1:], force), branches)
        return Batched(cond(*operands, branches=graphs), flags)
    if len(branches) == 2:
        is_second = e.lt(full_like(index, 0), index)
        masks = [e.not_(is_second), is_second]
    else:
        index = clamp(index, len(branches) - 1)
        masks = [e.eq(index, full_like(index, number)) for number in range(len(branches))]
    results: list[Value] = []
    for number, (branch, mask) in enumerate(zip(branches, masks, strict=True)):
        own = _run_items(branch, mask, operands[1:], batched[1:])
        pairs = zip(own, results, strict=True)
        results = [select_items(mask, new, old) for new, old in pairs] if number else own
    return Batched(results, [True] * len(results))


cond_p = Primitive(
    "cond",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    multiple=True,
    layout=lambda *, branches: Layout(1, len(branches[0].inputs), 0),
    split=_split,
    running=lambda node: range(1, len(node.operands)),
)


def cond(index: Value, *operands: Value, branches: Sequence[Graph]) -> list[Value]:
    """Return `branches[index](*operands)`."""
    return cond_p.apply([index, *operands], {"branches": tuple(branches)})
