"""Move products that do not feed a scan's recurrence out of it, as one large product each.

A product of a row of the xs with a const goes before the loop. One that is only added to a carry,
as the gradient of a weight is, goes after it. Either way a matrix that every step would pass over
is passed over once, at the price of stacking vectors, which is bounded.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, map_params
from tensmith.frontend.primitives.contraction import dot, dot_p
from tensmith.frontend.primitives.elementwise import add, add_p
from tensmith.frontend.primitives.scan import Loop, scan_p
from tensmith.frontend.tracing import Value, interpret, trace_closed
from tensmith.frontend.transforms.costs import elements, node_cost
from tensmith.frontend.transforms.lists import cut

_LEAST_STEPS = 8
# A product moves if it costs this many times the elements that it makes us stack.
_LEAST_GAIN = 4
# A loop may come to stack this many more elements, or as many more as it did.
_SPARE_ELEMENTS = 1 << 22


def _terms(uses: Mapping[Var, int], carry: Var, result: Var) -> list[Node]:
    """If the body only adds to `carry`, return the products that it makes for that alone."""
    leaves, stack = [], [result]
    while stack:
        var = stack.pop()
        if uses[var] == 1 and var.node is not None and var.node.primitive is add_p:
            stack += var.node.operands
        else:
            leaves.append(var)
    if uses[carry] != 1 or carry not in leaves:
        return []
    return [v.node for v in leaves if uses[v] == 1 and v.node and v.node.primitive is dot_p]


def _choose(loop: Loop) -> tuple[list[Node], dict[Node, int]]:
    """Return the products to go before the loop, and those to go after it with their carries."""
    body = loop.body
    consts, carry, xs = loop.groups(body.inputs)
    after, ys = loop.results(body.outputs)
    uses = collections.Counter([*body.outputs, *(v for n in body.nodes for v in n.operands)])
    room = sum(map(elements, xs + ys))
    if isinstance(loop.length, int):
        room = max(room, _SPARE_ELEMENTS // loop.length)

    def pays(product: Node, stacked: Sequence[Var]) -> bool:
        nonlocal room
        size = sum(elements(var) for var in stacked if var not in xs and var not in ys)
        moved = sum(map(elements, stacked))
        fits = size <= room and node_cost(product) >= _LEAST_GAIN * moved
        room -= size * fits
        return fits

    late = {
        product: i
        for i, (var, result) in enumerate(zip(carry, after, strict=True))
        for product in _terms(uses, var, result)
        if not any(v in consts for v in product.operands) and pays(product, product.operands)
    }
    early = [
        node
        for node in body.nodes
        if node.primitive is dot_p
        and sorted((v in consts, v in xs) for v in node.operands) == [(False, True), (True, False)]
        and pays(node, node.results)
    ]
    return early, late


def _over_steps(product: Node, operands: Sequence[Value], stacked: Sequence[bool]) -> Value:
    """Apply a product to stacked rows. If both operands are stacked, sum over the steps."""
    a, b, out = (product.params[name] for name in ("a_axes", "b_axes", "out_axes"))
    step = (max((*a, *b), default=0) + 1,)
    return dot(
        *operands, step * stacked[0] + a, step * stacked[1] + b, step * (not all(stacked)) + out
    )


def _without(body: Graph, late: dict[Node, int]) -> Graph:
    """Return the body without the `late` products, and with their operands as further ys."""
    needed = [var for product in late for var in product.operands]

    def step(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node in late:
            return [None]
        kept = [x for x in operands if x is not None]
        if len(kept) < len(operands):
            return kept or [None]
        return node.primitive.apply(operands, node.params)

    graph = Graph(body.inputs, body.nodes, [*body.outputs, *needed])
    return trace_closed(lambda *xs: interpret(graph, xs, step), body.input_types)


def _rewritten(loop: Loop, operands: list[Value]) -> list[Value]:
    early, late = _choose(loop)
    body = loop.body
    given = dict(zip(body.inputs, operands, strict=True))
    consts, carry, xs = loop.groups(operands)
    rows = loop.groups(body.inputs)[2]
    for product in early:
        stacked = [var in rows for var in product.operands]
        xs.append(_over_steps(product, [given[var] for var in product.operands], stacked))
    graph = Graph(
        [*body.inputs, *(p.results[0] for p in early)],
        [n for n in body.nodes if n not in early],
        body.outputs,
    )
    carry, ys = loop.run(_without(graph, late), [], consts, carry, xs)
    ys, factors = cut(ys, len(body.outputs) - loop.num_carry)
    for n, (product, i) in enumerate(late.items()):
        carry[i] = add(carry[i], _over_steps(product, factors[2 * n : 2 * n + 2], [True, True]))
    return carry + ys


def _is_candidate(node: Node) -> bool:
    if node.primitive is not scan_p:
        return False
    loop = Loop(**node.params)
    # The unvisited rows of a counted scan hold anything, and a scan with no carry runs on threads.
    if loop.counted or not loop.num_carry or sizes.known(loop.length, _LEAST_STEPS - 1):
        return False
    return any(inner.primitive is dot_p for inner in loop.body.nodes) and any(_choose(loop))


def move_loop_products(graph: Graph) -> Graph:
    """Return an equivalent graph. Simplify before and after."""
    if not any(map(_is_candidate, graph.walk())):
        return graph

    def within(item: Any) -> Any:
        return move_loop_products(item) if isinstance(item, Graph) else item

    def step(node: Node, operands: list[Value]) -> list[Value]:
        params = map_params(node.params, within)
        if _is_candidate(node):
            return _rewritten(Loop(**params), operands)
        return node.primitive.apply(operands, params)

    return trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types)
