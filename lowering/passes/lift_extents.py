"""Move a `sized` node whose length is the same in every step from inside a scan to around it.

The loop's body is then one graph again, in which work can be hoisted, fused and vectorised.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import Loop, scan, scan_p
from tensmith.frontend.control.sized import sized, sized_p, unused_extents
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.tracing import Primitive, Value, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms import extents
from tensmith.lowering.passes.loop_analysis import Params, Replacement, rewrite_control


def fixed_length(loop: Loop) -> int | None:
    """Return the place of a const that is the length of a `sized` node in the body."""
    consts = loop.groups(loop.body.inputs)[0]
    lengths = (node.operands[0] for node in loop.body.nodes if node.primitive is sized_p)
    return next((consts.index(var) for var in lengths if var in consts), None)


def lifted(loop: Loop, operands: list[Value], names: Iterator[str]) -> list[Value]:
    """Apply a scan inside a `sized` node for each of its fixed lengths."""
    place = fixed_length(loop)
    if place is None:
        return scan(*operands, **loop._asdict())
    name, length = next(names), loop.body.inputs[place]

    def step(node: Node, values: list[Value]) -> list[Value]:
        if node.primitive is not sized_p or node.operands[0] is not length:
            return replay(node, values)
        renamed = {node.params["extent"]: sizes.symbol(name)}
        return interpret(extents.substituted(node.params["branches"][0], renamed), values[1:])

    flat = trace_closed(lambda *xs: interpret(loop.body, xs, step), loop.body.input_types)
    rest = loop._replace(body=flat)
    body = trace_closed(lambda *xs: lifted(rest, list(xs), names), map(type_of, operands))
    return sized(operands[loop.counted + place], *operands, extent=name, body=body)


def lift_extents(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if nothing moves. Simplify before and after."""
    if not extents.in_graph(graph):
        return graph
    names = unused_extents(graph)

    def plan(primitive: Primitive, params: Params) -> Replacement | None:
        if primitive is not scan_p or fixed_length(Loop(**params)) is None:
            return None
        return lambda operands: lifted(Loop(**params), operands, names)

    return rewrite_control(graph, plan)
