"""Vectorise across its steps the scalar work of a scan that is no part of its recurrence.

What depends on the xs and on counters alone, such as random numbers or a forcing term, goes before
the loop. What only the ys and running sums need, such as a log-likelihood, goes after it. There
it fills SIMD registers, which a few numbers in each step cannot.
"""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import COUNTER, Loop
from tensmith.frontend.graph import Graph, Node, Var, ancestors
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.indexing import gather_p
from tensmith.frontend.primitives.reduction import reduce, reduce_p
from tensmith.frontend.primitives.shape import broadcast, concatenate_p, iota, slice_axis
from tensmith.frontend.tracing import Value, constant_p
from tensmith.frontend.transforms.batching import add_batch, run_batched
from tensmith.frontend.transforms.costs import elements, graph_cost, node_cost
from tensmith.frontend.transforms.lists import chosen, cut, merge, others
from tensmith.frontend.transforms.residuals import cheapest_cut
from tensmith.frontend.transforms.subgraphs import dependents, extract, frontier
from tensmith.lowering.passes.loop_analysis import Rewrite, rewrite_scans, room, summands, without

# A shorter loop does not make up for the passes before and after it.
_LEAST_STEPS = 64
# A value with more elements than this fills SIMD registers inside the loop already.
_NARROW = 7
# In the units of `node_cost`: to store and load an element, and the least gain worth a new loop.
_STACKING = 6
_LEAST_GAIN = 16
# The latency of an operation, in the same units: a fixed part, and a part for each unit of cost.
_WAIT, _WAIT_PER_UNIT = 4, 2
# What may move besides elementwise work and views.
_MOVABLE = concatenate_p, reduce_p, gather_p


def _is_movable(node: Node) -> bool:
    small = all(sizes.known(var.type.size, _NARROW) for var in node.results)
    primitive = node.primitive
    return small and (primitive.elementwise or primitive.cost == 0 or primitive in _MOVABLE)


def _waits_anyway(loop: Loop) -> bool:
    """Tell whether moving work out would gain nothing.

    While a step waits for its chain of dependent operations, the CPU does its other work for free.
    """
    carry = loop.groups(loop.body.inputs)[1]
    terms = summands(loop)
    ready = dict.fromkeys([var for i, var in enumerate(carry) if i not in terms], 0.0)
    for node in loop.body.nodes:
        if times := [ready[var] for var in node.operands if var in ready]:
            each = node_cost(node) / max(elements(node.results[0]), 1)
            done = max(times) + min(each, 1) * _WAIT + each * _WAIT_PER_UNIT
            ready.update(dict.fromkeys(node.results, done))
    ends = [var for i, var in enumerate(loop.body.outputs[: len(carry)]) if i not in terms]
    chain = max((ready.get(var, 0) for var in ends), default=0)
    return chain > graph_cost(loop.body)


def _over_steps(loop: Loop, graph: Graph, consts: list[Value], rows: list[Value]) -> list[Value]:
    """Apply a graph of the consts and of one step's values to those of all steps."""
    results, have = run_batched(graph, consts + rows, [False] * len(consts) + [True] * len(rows))
    return add_batch(results, have, [True] * len(have), loop.length)


def _is_counter(var: Var, result: Var) -> bool:
    node = result.node
    if var.type != COUNTER or node is None or node.primitive is not e.add_p:
        return False
    makers = [other.node for other in node.operands if other is not var]
    ones = [n for n in makers if n and n.primitive is constant_p and n.params["value"] == 1]
    return len(makers) == len(ones) == 1


def _before(loop: Loop) -> Rewrite | None:
    """Plan to compute before the loop what depends on the xs and on counters alone."""
    body = loop.body
    consts, carry, xs = loop.groups(body.inputs)
    counts = list(map(_is_counter, carry, body.outputs))
    rows = xs + chosen(carry, counts)
    varying = dependents(body, [var in rows for var in body.inputs])
    inside = set(others(carry, counts))
    for node in body.nodes:
        stuck = node.results[0] in varying and not _is_movable(node)
        if stuck or not inside.isdisjoint(node.operands):
            inside.update(node.results)
    needed = frontier(body, inside, body.outputs)

    def stacking(var: Var) -> float:
        return 0 if var.node is None or var not in varying else _STACKING * elements(var)

    made = [var for var in cheapest_cut(body, needed, stacking, node_cost) if stacking(var)]
    inputs = [*body.inputs, *made]
    rest = extract(body, inputs, body.outputs)
    gain = graph_cost(body) - graph_cost(rest)
    if gain - sum(map(stacking, made)) < _LEAST_GAIN or sum(map(elements, made)) > room(loop):
        return None
    if _waits_anyway(loop):
        return None

    def rewrite(fixed: list[Value], start: list[Value], given: list[Value]) -> list[Value]:
        steps = iota(loop.length)
        if loop.reverse:
            steps = slice_axis(steps, 0, loop.length - 1, loop.length, -1)
        counters = [e.add(broadcast(x, (loop.length,), ()), steps) for x in chosen(start, counts)]
        stacked = _over_steps(loop, extract(body, consts + rows, made), fixed, given + counters)
        final, ys = loop.run(rest, [], fixed, start, given + stacked)
        return final + ys

    return rewrite


def _late_values(loop: Loop) -> tuple[set[Var], float]:
    """Find the costly values that no recurrence needs and what follows from them, and its cost."""
    body, terms = loop.body, summands(loop)
    sums = {var.node for parts in terms.values() for var in parts.additions}
    pinned = [var for i, var in enumerate(loop.results(body.outputs)[0]) if i not in terms]
    pinned += [node.results[0] for node in body.nodes if not (_is_movable(node) or node in sums)]
    stays = set(ancestors(pinned)) | sums
    late: set[Var] = set()
    cost = 0.0
    for node in body.nodes:
        costly = node_cost(node) >= _STACKING * elements(node.results[0])
        if node not in stays and (costly or not late.isdisjoint(node.operands)):
            late.update(node.results)
            cost += node_cost(node)
    return late, cost


def _after(loop: Loop) -> Rewrite | None:
    """Plan to compute after the loop what only the ys and the running sums need."""
    body, terms = loop.body, summands(loop)
    consts, _, xs = loop.groups(body.inputs)
    last, ys = loop.results(body.outputs)
    late, gain = _late_values(loop)
    added = [(i, var) for i, parts in terms.items() for var in parts.terms if var in late]
    moved = [var in late for var in ys]
    outputs = chosen(ys, moved) + [var for _, var in added]
    varying = dependents(body, [var not in consts for var in body.inputs])
    read = [var for var in frontier(body, late, outputs) if var in varying and var not in xs]
    size = sum(map(elements, read))
    if not outputs or gain - _STACKING * size < _LEAST_GAIN or size > room(loop):
        return None
    if _waits_anyway(loop):
        return None

    def rewrite(fixed: list[Value], start: list[Value], given: list[Value]) -> list[Value]:
        rest = Graph(body.inputs, body.nodes, last + others(ys, moved) + read).pruned()
        carry, rows = loop.run(without(rest, late), [], fixed, start, given)
        kept, stacked = cut(rows, moved.count(False))
        results = _over_steps(
            loop, extract(body, consts + xs + read, outputs), fixed, given + stacked
        )
        made, parts = cut(results, sum(moved))
        for (i, _), part in zip(added, parts, strict=True):
            carry[i] = e.add(carry[i], reduce(part, "sum", (0,)))
        return carry + merge(moved, made, kept)

    return rewrite


def vectorise_across_steps(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if nothing moves. Simplify before and after."""
    return rewrite_scans(rewrite_scans(graph, _before, _LEAST_STEPS), _after, _LEAST_STEPS)
