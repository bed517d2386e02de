"""Move products that do not feed a scan's recurrence out of it, as one large product each.

A product of a row of the xs with a const goes before the loop. One that is only added to a carry,
as the gradient of a weight is, goes after it. Either way a matrix that every step would pass over
is passed over once, at the price of stacking vectors, which is bounded.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.frontend.control.scan import Loop
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives.contraction import dot, dot_p
from tensmith.frontend.primitives.elementwise import add
from tensmith.frontend.tracing import Value
from tensmith.frontend.transforms.costs import elements, node_cost
from tensmith.frontend.transforms.lists import cut
from tensmith.lowering.passes.loop_analysis import (
    Rewrite,
    count_uses,
    rewrite_scans,
    room,
    summands,
    without,
)

# Fewer rows than this do not fill the tiles of a matrix product.
_LEAST_STEPS = 8
# A product moves if it costs this many times the elements that it makes us stack.
_LEAST_GAIN = 4


def _choose(loop: Loop) -> tuple[list[Node], list[tuple[int, Node]]]:
    """Return the products to go before the loop, and those to go after it with their carries."""
    body, left = loop.body, room(loop)
    consts, _, xs = loop.groups(body.inputs)
    uses = count_uses(body)

    def takes_room(product: Node, stacked: Sequence[Var]) -> bool:
        """Set room aside for what a product would stack, if there is any and moving it pays."""
        nonlocal left
        size = sum(elements(var) for var in stacked if var not in xs)
        if size > left or node_cost(product) < _LEAST_GAIN * sum(map(elements, stacked)):
            return False
        left -= size
        return True

    def is_row_by_const(product: Node) -> bool:
        a, b = product.operands
        return (a in xs and b in consts) or (a in consts and b in xs)

    late = [
        (i, node)
        for i, parts in summands(loop).items()
        for var in parts.terms
        if (node := var.node) and node.primitive is dot_p and uses[var] == 1
        if not any(v in consts for v in node.operands) and takes_room(node, node.operands)
    ]
    early = [
        node
        for node in body.nodes
        if node.primitive is dot_p and is_row_by_const(node) and takes_room(node, node.results)
    ]
    return early, late


def _over_steps(product: Node, operands: Sequence[Value], stacked: Sequence[bool]) -> Value:
    """Apply a product to stacked rows. If both operands are stacked, sum over the steps."""
    a, b, out = (product.params[name] for name in ("a_axes", "b_axes", "out_axes"))
    step = (max((*a, *b), default=0) + 1,)
    a = step + a if stacked[0] else a
    b = step + b if stacked[1] else b
    out = out if all(stacked) else step + out
    return dot(operands[0], operands[1], a, b, out)


def _plan(loop: Loop) -> Rewrite | None:
    body = loop.body
    early, late = _choose(loop)

    def rewrite(consts: list[Value], carry: list[Value], xs: list[Value]) -> list[Value]:
        given = dict(zip(body.inputs, consts + carry + xs, strict=True))
        rows = loop.groups(body.inputs)[2]
        for product in early:
            stacked = [var in rows for var in product.operands]
            xs.append(_over_steps(product, [given[var] for var in product.operands], stacked))
        rest = Graph(
            [*body.inputs, *(product.results[0] for product in early)],
            [node for node in body.nodes if node not in early],
            [*body.outputs, *(var for _, product in late for var in product.operands)],
        )
        carry, ys = loop.run(without(rest, {p.results[0] for _, p in late}), [], consts, carry, xs)
        ys, factors = cut(ys, len(body.outputs) - loop.num_carry)
        for n, (i, product) in enumerate(late):
            carry[i] = add(carry[i], _over_steps(product, factors[2 * n : 2 * n + 2], [True, True]))
        return carry + ys

    return rewrite if early or late else None


def move_loop_products(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if nothing moves. Simplify before and after."""
    return rewrite_scans(graph, _plan, _LEAST_STEPS)
