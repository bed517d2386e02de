"""Put each update of an array off until the old array has been read.

Only then can it run in place. Transposed rules, and code such as a swap, often update first and
read later, which in a loop would copy the whole array in each step.
"""

from __future__ import annotations

from typing import Any

from tensmith.frontend.control.checkpoint_map import barrier_p
from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.primitives.shape import broadcast_p, reshape_p, transpose_p
from tensmith.frontend.tracing import interpret, trace_closed
from tensmith.frontend.transforms.costs import elements
from tensmith.lowering.passes.overwrites import overwritten

# Reading the result of one of these reads the memory of its operand.
_ALIASES = reshape_p, transpose_p, barrier_p
# An array this small lives in registers, where there is nothing to copy.
_SMALL = 16


def _reordered(graph: Graph) -> list[Node]:
    """Sort the nodes by their turn: their position, unless they wait for a later node."""
    base: dict[Var, Var] = {}
    last_read: dict[Var, int] = {}
    for position, node in enumerate(graph.nodes):
        last_read.update({base.get(var, var): position for var in node.operands})
        if node.primitive in _ALIASES:
            base[node.results[0]] = base.get(node.operands[0], node.operands[0])
    turn: dict[Node | None, float] = {None: 0}
    last_effect = 0.0
    for position, node in enumerate(graph.nodes):
        turn[node] = max([position, last_effect, *(turn[var.node] for var in node.operands)])
        for place in overwritten(node).values():
            old = base.get(node.operands[place], node.operands[place])
            # A broadcast has no memory of its own, so updating one is never in place.
            has_memory = old.node is None or old.node.primitive is not broadcast_p
            if has_memory and elements(old) > _SMALL and last_read[old] > position:
                turn[node] = max(turn[node], last_read[old] + 0.5)
        if node.has_effect:
            # Nothing overtakes an effect: a loop after a failed check might never end.
            last_effect = turn[node]
    return sorted(graph.nodes, key=turn.__getitem__)


def delay_updates(graph: Graph) -> Graph:
    """Return the same nodes in a better order, or `graph` if there is none."""
    has_updates = any(map(overwritten, graph.nodes))
    nodes = _reordered(graph) if has_updates else list(graph.nodes)
    params = {node: map_bodies(node.params, delay_updates) for node in nodes if any(node.bodies())}
    if tuple(nodes) == graph.nodes and all(node.params == new for node, new in params.items()):
        return graph

    def step(node: Node, operands: list[Any]) -> list[Any]:
        return node.primitive.apply(operands, params.get(node, node.params))

    ordered = Graph(graph.inputs, nodes, graph.outputs)
    return trace_closed(lambda *xs: interpret(ordered, xs, step), graph.input_types)
