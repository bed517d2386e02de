"""Keep memory safe where run-time lengths do not fit a node.

The trace has a check before such a node, which ends the call. But a node may run without its
check: for the idle items of a `vmap`, hoisted out of a loop of no steps, or in a graph that came
from elsewhere. So the node runs only if the conditions of its type rule hold.
"""

from __future__ import annotations

import functools

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import cond
from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.shape import zeros
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, interpret, size_value, trace_closed
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.windows import is_update


def _margins(node: Node) -> list[Size]:
    """List the sizes with extents in them that must not be negative for a node to run."""
    with sizes.collect_requirements() as needed:
        node.primitive.result_types([var.type for var in node.operands], node.params)
    return list(dict.fromkeys(margin for margin, _ in needed if sizes.has_extent(margin)))


def _step(node: Node, operands: list[Value]) -> list[Value]:
    params = map_bodies(node.params, guard_extents)
    margins = _margins(node)
    if not margins:
        return node.primitive.apply(operands, params)

    def idle(*arguments: Value) -> list[Value]:
        return [arguments[0]] if is_update(node) else [zeros(var.type) for var in node.results]

    types = [var.type for var in node.operands]
    work = trace_closed(lambda *arguments: node.primitive.apply(arguments, params), types)
    fits = functools.reduce(e.and_, [e.le(np.int64(0), size_value(m)) for m in margins])
    return cond(e.convert(fits, np.int64), *operands, branches=(trace_closed(idle, types), work))


def guard_extents(graph: Graph) -> Graph:
    """Return a graph that is safe at any lengths, or `graph` if it is so already."""
    if not extents.in_graph(graph) or not any(map(_margins, graph.walk())):
        return graph
    return trace_closed(lambda *xs: interpret(graph, xs, _step), graph.input_types)
