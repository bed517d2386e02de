"""Keep a check of many elements from storing them, unless it fails.

A check shows its arrays to the runtime, so they would all be in memory. It goes into a branch that
computes them again, and what is left outside is one reduction, which fuses.
"""

from __future__ import annotations

import numpy as np

from tensmith.frontend.control.branch import cond
from tensmith.frontend.graph import Graph, Node, Var, ancestors, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import check_p
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Value, interpret, trace_closed
from tensmith.frontend.transforms.subgraphs import call

_VIEWS = frozenset("broadcast reshape transpose slice dynamic_slice iota".split())
# So many nodes of a check's operands are computed again, the nearest first.
_MOST_REPEATED = 16


def _is_in_memory(var: Var) -> bool:
    primitive = var.node.primitive if var.node and var.type.shape else None
    return primitive is None or not (primitive.elementwise or primitive.name in _VIEWS)


def _with_its_operands(check: Node) -> Graph:
    """Return a check, and the cheap nodes that lead to it. Its inputs are of the graph around."""
    nodes = [*ancestors(check.operands, _is_in_memory)[-_MOST_REPEATED:], check]
    made = {var for node in nodes for var in node.results}
    read = (var for node in nodes for var in node.operands if var not in made)
    return Graph(dict.fromkeys(read), nodes, [])


def _is_wide_check(node: Node) -> bool:
    return node.primitive is check_p and bool(node.operands[0].type.shape)


def check_in_branches(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no such check. Do not simplify after."""
    if not any(map(_is_wide_check, graph.walk())):
        return graph

    def function(*arguments: Value) -> list[Value]:
        values = dict(zip(graph.inputs, arguments, strict=True))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            if not _is_wide_check(node):
                results = node.primitive.apply(operands, map_bodies(node.params, check_in_branches))
                values.update(zip(node.results, results, strict=True))
                return results
            part = _with_its_operands(node)
            idle = trace_closed(lambda *_: [], part.input_types)
            checking = trace_closed(lambda *xs: call(part, xs), part.input_types)
            fails = reduce(operands[0], "max", tuple(range(node.operands[0].type.ndim)))
            index = e.convert(fails, np.int64)
            return cond(index, *map(values.get, part.inputs), branches=[idle, checking])

        return interpret(graph, arguments, step)

    return trace_closed(function, graph.input_types).pruned()
