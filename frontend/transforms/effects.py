"""Rewriting the effects of a graph: which may be left out of a second run, and for whom they act.

An effect's first operand is a boolean, "enabled". Where it is false the effect does nothing, and
any results that it has are unspecified.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives.elementwise import and_
from tensmith.frontend.primitives.shape import broadcast
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms.bodies import with_consts
from tensmith.frontend.transforms.subgraphs import extract

_FLAG = Type((), np.bool_)


def is_repeatable(node: Node) -> bool:
    """Tell whether a node's results can be computed again without any effect happening again."""
    if not node.has_effect:
        return True
    if node.primitive.effect:
        return not node.results
    return all(is_repeatable(inner) for body in node.bodies() for inner in body.nodes)


def silenced(graph: Graph) -> Graph:
    """Return a graph for a second run, with no effect but those whose results it needs."""
    if not graph.has_effect:
        return graph
    return extract(graph, graph.inputs, graph.outputs, effects=False)


def switchable(graph: Graph) -> Graph:
    """Return `graph` with a new first input, a boolean that enables all of its effects."""

    def function(enabled: Value, *arguments: Value) -> list[Value]:
        def step(node: Node, operands: list[Value]) -> Sequence[Value]:
            if node.primitive.effect:
                own, *rest = operands
                return replay(node, [and_(own, broadcast(enabled, type_of(own).shape, ())), *rest])
            if any(inner.primitive.effect for body in node.bodies() for inner in body.walk()):
                return with_consts(node, [enabled], operands, switchable)
            return replay(node, operands)

        return interpret(graph, arguments, step)

    return trace_closed(function, [_FLAG, *graph.input_types])
