"""Large constants become inputs, so that a module neither contains them nor depends on them.

Equal constants become one input.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.frontend.constants import LARGE_BYTES, frozen
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.tracing import Value, constant_p, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms.bodies import with_consts

Array: TypeAlias = np.ndarray[Any, Any]


def _large_constants(nodes: Iterable[Node]) -> Iterable[Node]:
    for node in nodes:
        if node.primitive is constant_p and node.params["value"].nbytes > LARGE_BYTES:
            yield node
        for body in node.bodies():
            yield from _large_constants(body.nodes)


def _distinct(nodes: Iterable[Node], arrays: Mapping[Node, Array]) -> list[Array]:
    return list({id(arrays[node]): arrays[node] for node in _large_constants(nodes)}.values())


def _with_inputs(graph: Graph, hidden: Sequence[Array], arrays: Mapping[Node, Array]) -> Graph:
    def run(*inputs: Value) -> list[Value]:
        given = dict(zip(map(id, hidden), inputs, strict=False))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            if node in arrays:
                return [given[id(arrays[node])]]
            inner = _distinct([node], arrays)
            if not inner:
                return replay(node, operands)
            consts = [given[id(array)] for array in inner]
            return with_consts(node, consts, operands, lambda g: _with_inputs(g, inner, arrays))

        return interpret(graph, inputs[len(hidden) :], step)

    return trace_closed(run, [*map(type_of, hidden), *graph.input_types])


def hoist_constants(graph: Graph) -> tuple[Graph, list[Array]]:
    """Return a graph whose first inputs replace the large constants, and those constants.

    `graph` must have been through `drop_rules`.
    """
    arrays = {node: frozen(node.params["value"]) for node in _large_constants(graph.nodes)}
    hidden = _distinct(graph.nodes, arrays) if arrays else []
    return (_with_inputs(graph, hidden, arrays) if hidden else graph), hidden
