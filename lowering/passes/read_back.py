"""Let a loop's step read what it has written to a carry from that carry.

`simplify` passes the value of an update on to a read of the same window. But a carry is stored
anyway, and its value would be stored a second time, or computed again from arrays that the loop
could otherwise overwrite.
"""

from __future__ import annotations

from tensmith.frontend.graph import Graph, Node, Var, made_by
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.tracing import Primitive, Value, interpret, replay, trace_closed
from tensmith.frontend.transforms.costs import elements
from tensmith.lowering.passes.loop_analysis import Params, Replacement, rewrite_control

# A smaller value is as quickly stored twice.
_SMALL = 256


def _last_updates(body: Graph) -> dict[Var, Node]:
    """Map each large, computed value that is read after it has gone into a carry to that update."""
    last_reader = {var: node for node in body.nodes for var in node.operands}
    updates = filter(None, (made_by(var, "update_slice") for var in body.outputs))
    return {
        value: node
        for node in updates
        if (value := node.operands[1]).node and value.node.primitive.elementwise
        if elements(value) > _SMALL and last_reader[value] is not node
    }


def _reading_back(body: Graph, updates: dict[Var, Node]) -> Graph:
    stored: dict[Var, Value] = {}

    def step(node: Node, operands: list[Value]) -> list[Value]:
        pairs = zip(node.operands, operands, strict=True)
        results = replay(node, [stored.get(var, x) for var, x in pairs])
        for value in (var for var in node.operands if updates.get(var) is node):
            stored[value] = shapes.slice(results[0], shape=value.type.shape, **node.params)
        return results

    return trace_closed(lambda *xs: interpret(body, xs, step), body.input_types)


def _plan(primitive: Primitive, params: Params) -> Replacement | None:
    if primitive.name not in ("scan", "while") or not (updates := _last_updates(params["body"])):
        return None
    body = _reading_back(params["body"], updates)
    return lambda operands: primitive.apply(operands, {**params, "body": body})


def read_back_updates(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if no loop needs this. Do not simplify after."""
    return rewrite_control(graph, _plan)
