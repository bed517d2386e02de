"""Join two branches on one index, if the first only computes large arrays for the second.

Reverse mode makes such pairs: one `cond` saves residuals, and another uses them. Joined, the
residuals can fuse with their readers, and the case that is not taken fills no arrays with zeros.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tensmith.frontend.control.branch import cond_p
from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.tracing import Value, interpret, trace_closed, type_of
from tensmith.frontend.transforms.costs import elements

# The first branch runs later, and may keep its operands from being updated in place. That risk is
# taken only to be rid of so many elements.
LEAST_HANDED_ELEMENTS = 256


def _pairs(graph: Graph) -> dict[Node, Node]:
    """Map each branch to the earlier one that it can take in. No node is in two pairs."""
    readers: dict[Node | None, set[Node | None]] = collections.defaultdict(set)
    for reader in graph.nodes:
        for var in reader.operands:
            readers[var.node].add(reader)
    for var in graph.outputs:
        readers[var.node].add(None)
    pairs: dict[Node, Node] = {}
    for first in graph.nodes:
        if first.primitive is not cond_p or first in pairs or len(readers[first]) != 1:
            continue
        [second] = readers[first]
        if second is not None and second not in pairs and _may_join(first, second):
            pairs[second] = first
    return pairs


def _may_join(first: Node, second: Node) -> bool:
    if second.primitive is not cond_p or second.operands[0] is not first.operands[0]:
        return False
    is_large = sum(map(elements, first.results)) >= LEAST_HANDED_ELEMENTS
    have_same_cases = len(first.params["branches"]) == len(second.params["branches"])
    return is_large and have_same_cases and not first.has_effect


def _joined(first: Node, second: Node, values: dict[Var, Value]) -> list[Value]:
    """Apply one branch that does both, given the `values` of their operands from outside."""
    outer = [var for var in (*first.operands[1:], *second.operands[1:]) if var.node is not first]
    outer = list(dict.fromkeys(outer))

    def case(early: Graph, late: Graph) -> Graph:
        def both(*inputs: Value) -> Sequence[Value]:
            given = dict(zip(outer, inputs, strict=True))
            handed = interpret(early, [given[var] for var in first.operands[1:]])
            given.update(zip(first.results, handed, strict=True))
            return interpret(late, [given[var] for var in second.operands[1:]])

        return trace_closed(both, [type_of(values[var]) for var in outer])

    branches = tuple(map(case, first.params["branches"], second.params["branches"]))
    operands = [values[var] for var in (second.operands[0], *outer)]
    return cond_p.apply(operands, {**second.params, "branches": branches})


def _has_pairs(graph: Graph) -> bool:
    graphs = [graph, *(body for node in graph.walk() for body in node.bodies())]
    return any(
        sum(node.primitive is cond_p for node in own.nodes) > 1 and _pairs(own) for own in graphs
    )


def join_branches(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if no two of its branches can be joined."""
    if not _has_pairs(graph):
        return graph
    pairs, values = _pairs(graph), dict[Var, Value]()
    firsts = set(pairs.values())

    def step(node: Node, operands: list[Value]) -> list[Value]:
        values.update(zip(node.operands, operands, strict=True))
        if node in firsts:
            return [None] * len(node.results)
        if node in pairs:
            return _joined(pairs[node], node, values)
        return node.primitive.apply(operands, map_bodies(node.params, join_branches))

    return trace_closed(lambda *inputs: interpret(graph, inputs, step), graph.input_types)
