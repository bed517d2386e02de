"""Drop each comparison, clamp or wrap of an index whose outcome the limits of the loops decide."""

from __future__ import annotations

import functools

import numpy as np

from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.transforms.facts import Facts
from tensmith.lowering.passes.loop_analysis import Replacement, replaced


def _decided(node: Node, facts: Facts) -> Replacement | None:
    if node.primitive.layout:
        params = map_bodies(node.params, lambda body: _simpler(body, facts.inside(node, body)))
        return (
            None
            if params == node.params
            else functools.partial(node.primitive.apply, params=params)
        )
    if node.primitive.name not in ("lt", "le", "min", "max") or node.results[0] not in facts.sums:
        return None
    total = facts.sums[node.results[0]]
    if node.primitive.name in ("lt", "le"):
        return None if total.number is None else lambda _: [np.bool_(total.number)]
    same = [i for i, var in enumerate(node.operands) if facts.sums[var] == total]
    return (lambda operands: [operands[same[0]]]) if same else None


def _simpler(graph: Graph, facts: Facts) -> Graph:
    return replaced(graph, {node: _decided(node, facts) for node in graph.nodes})


def decide_comparisons(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no loop. Simplify before and after."""
    has_loop = any(node.primitive.name in ("scan", "while") for node in graph.walk())
    return _simpler(graph, Facts(graph)) if has_loop else graph
