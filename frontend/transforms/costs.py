"""The cost model, in units of one addition. It steers choices and never affects a result.

Each primitive states its own `cost`.
"""

from __future__ import annotations

from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.primitives.costs import elements, estimated_size, one_pass
from tensmith.frontend.tracing import Primitive

__all__ = [
    "ELEMENTARY", "OPEN_STEPS", "element_cost", "elements", "estimated_size", "graph_cost",
    "node_cost",
]  # fmt: skip

# One element of a function such as `exp`, and of any primitive that states no cost.
ELEMENTARY = 30
# A loop that stops by itself is taken to run this many steps.
OPEN_STEPS = 100


def element_cost(primitive: Primitive) -> float:
    """Estimate the cost of one element of an elementwise primitive."""
    return ELEMENTARY if primitive.cost is None or callable(primitive.cost) else primitive.cost


def graph_cost(graph: Graph) -> float:
    """Estimate the cost of running a graph once."""
    return sum(map(node_cost, graph.nodes))


def node_cost(node: Node) -> float:
    """Estimate the cost of running a node once. Without a rule, it runs one of its bodies."""
    cost = node.primitive.cost
    if callable(cost):
        return cost(node)
    if cost is not None:
        return cost * max(map(elements, node.results), default=1) if cost else 0
    if bodies := list(node.bodies()):
        return max(map(graph_cost, bodies))
    return ELEMENTARY * one_pass(node)
