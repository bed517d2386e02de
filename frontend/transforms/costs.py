"""Rough costs of nodes, in units of one addition. They steer choices and never affect a result."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var

_FREE = frozenset(
    "constant size iota broadcast reshape transpose slice real imag stop_gradient filler "
    "barrier".split()
)
_PER_ELEMENT = {
    **dict.fromkeys(
        "add sub mul neg scale max min abs sign copysign floor ceil trunc round eq ne lt le and or "
        "xor not shift_left shift_right select convert bitcast conj complex integer_pow "
        "concatenate update_slice dynamic_slice".split(),
        1,
    ),
    **dict.fromkeys(("div", "sqrt", "gather", "floor_divide", "remainder"), 6),
}
_ONE_PASS = frozenset(("reduce", "argreduce", "cumulative", "scatter", "dynamic_update_slice"))
_ELEMENTARY = 30
# A loop that stops by itself is taken to run this many steps.
_STEPS = 16


def elements(var: Var) -> int:
    """Estimate the number of elements."""
    return sizes.estimate(var.type.size)


def graph_cost(graph: Graph) -> float:
    """Estimate the cost of running a graph once."""
    return sum(map(node_cost, graph.nodes))


def node_cost(node: Node) -> float:
    """Estimate the cost of running a node once."""
    name, params = node.primitive.name, node.params
    if name in _FREE:
        return 0
    if bodies := [graph_cost(body) for body in node.bodies()]:
        if name == "while" or params.get("counted"):
            return _STEPS * sum(bodies)
        return sizes.estimate(params.get("length", params.get("size", 1))) * max(bodies)
    size = max(map(elements, node.results), default=1)
    if name in _PER_ELEMENT or node.primitive.elementwise:
        return size * _PER_ELEMENT.get(name, _ELEMENTARY)
    if name == "dot":
        a, b = (var.type.shape for var in node.operands)
        extents = dict(zip(params["a_axes"] + params["b_axes"], a + b, strict=True))
        return sizes.estimate(sizes.product(extents.values()))
    size = max([size, *map(elements, node.operands)])
    return size if name in _ONE_PASS else size * _ELEMENTARY
