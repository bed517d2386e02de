"""Mark the scalar indices that are proved to be in range, so that they are not clamped.

A clamp is two more operations on each access, and hides from LLVM how an address moves. Memory
safety rests on these marks, so this is the last pass, and it trusts no mark that it did not make.
"""

from __future__ import annotations

from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.primitives.definition import INTEGER, define
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, interpret, size_value, trace_closed
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.windows import indices_of

# `within(index, highest)` is `index`, which is certain to be from 0 to `highest`.
within_p = define("within", lambda index, highest: index, INTEGER, cost=0)


def _proved(node: Node, facts: Facts) -> dict[int, Size]:
    """Map the place of each index that needs no clamp, and is no constant, to its highest value."""
    found = {}
    for place, highest in indices_of(node).items():
        index = facts.sums[node.operands[place]]
        if index.terms and index.at_least(0) and index.at_most(facts.of_size(highest)):
            found[place] = highest
    return found


def _marked(graph: Graph, facts: Facts) -> Graph:
    proved = {node: _proved(node, facts) for node in graph.nodes}
    params = {
        node: map_bodies(node.params, lambda body: _marked(body, facts.inside(node, body)))
        for node in graph.nodes
        if node.primitive.layout
    }
    has_marks = any(proved.values()) or any(node.primitive is within_p for node in graph.nodes)
    if not has_marks and all(node.params == new for node, new in params.items()):
        return graph

    def step(node: Node, operands: list[Value]) -> list[Value]:
        if node.primitive is within_p:
            return operands[:1]
        for place, highest in proved[node].items():
            operands[place] = within_p.bind(operands[place], size_value(highest))
        return node.primitive.apply(operands, params.get(node, node.params))

    return trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types)


def mark_proved_indices(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no such index."""
    return _marked(graph, Facts(graph))
