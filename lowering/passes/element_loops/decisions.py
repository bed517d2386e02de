"""Drop each comparison, clamp or wrap of an index whose outcome the limits of the loops decide.

A branch that does next to nothing, as `and` or `if x < least: least = x` does, becomes a select.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensmith.frontend.control.branch import cond_p
from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Value, constant_p
from tensmith.frontend.transforms.costs import graph_cost
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.subgraphs import call
from tensmith.lowering.passes.loop_analysis import Replacement, replaced

_COMPARISONS = "lt", "le", "eq", "ne"
_DECIDABLE = *_COMPARISONS, "min", "max", "remainder"
# In the units of `graph_cost`. A branch that the CPU fails to predict costs several times as much.
_TRIFLING_COST = 4


def _is_trifling(bodies: Sequence[Graph]) -> bool:
    """Tell whether both ways of a branch together are a few operations on numbers."""
    nodes = [node for body in bodies for node in body.nodes if node.primitive is not constant_p]
    on_numbers = not any(var.type.shape for var in (*bodies[0].inputs, *bodies[0].outputs))
    is_plain = on_numbers and len(bodies) == 2 and all(n.primitive.elementwise for n in nodes)
    return is_plain and sum(map(graph_cost, bodies)) <= _TRIFLING_COST


def _as_select(bodies: Sequence[Graph], operands: list[Value]) -> list[Value]:
    first, second = (call(body, operands[1:]) for body in bodies)
    is_second = e.lt(np.int64(0), operands[0])
    return [e.select(is_second, b, a) for a, b in zip(first, second, strict=True)]


def _decided(node: Node, facts: Facts) -> Replacement | None:
    if node.primitive.layout:
        params = map_bodies(node.params, lambda body: _simpler(body, facts.inside(node, body)))
        if node.primitive is cond_p and _is_trifling(params["branches"]):
            return functools.partial(_as_select, params["branches"])
        if params == node.params:
            return None
        return functools.partial(node.primitive.apply, params=params)
    if node.primitive.name not in _DECIDABLE or node.results[0] not in facts.sums:
        return None
    total = facts.sums[node.results[0]]
    if node.primitive.name in _COMPARISONS:
        return None if total.number is None else lambda _: [np.bool_(total.number)]
    same = [i for i, var in enumerate(node.operands) if facts.sums[var] == total]
    return (lambda operands: [operands[same[0]]]) if same else None


def _simpler(graph: Graph, facts: Facts) -> Graph:
    return replaced(graph, {node: _decided(node, facts) for node in graph.nodes})


def decide_comparisons(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no loop. Simplify before and after."""
    has_loop = any(node.primitive.name in ("scan", "while") for node in graph.walk())
    return _simpler(graph, Facts(graph)) if has_loop else graph
