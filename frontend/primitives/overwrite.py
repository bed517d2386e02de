"""`overwrite(input, final)`: the mark on an output that is to end up in an input's own memory.

It stands only at the outputs of a graph that is about to be compiled, and its value is `final`.
Being a node, it follows the graph through binding sizes, hoisting constants and storing.
"""

from __future__ import annotations

from collections.abc import Mapping

from tensmith.errors import ShapeError
from tensmith.frontend.graph import Graph, Node, Source, Type
from tensmith.frontend.tracing import Primitive


def _overwrite_type(input: Type, final: Type) -> Type:
    if input != final:
        raise ShapeError(f"an input {input} cannot be overwritten by {final}")
    return final


overwrite_p = Primitive("overwrite", _overwrite_type, lambda input, final: final, cost=0)


def mark_overwrites(graph: Graph, outputs: Mapping[int, int]) -> Graph:
    """Mark the output that each of some inputs maps to as that input's final value."""
    if not outputs:
        return graph
    nodes, results = list(graph.nodes), list(graph.outputs)
    for input, output in outputs.items():
        operands = graph.inputs[input], results[output]
        types = overwrite_p.result_types([var.type for var in operands], {})
        nodes.append(Node(overwrite_p, operands, {}, types, Source()))
        [results[output]] = nodes[-1].results
    return Graph(graph.inputs, nodes, results)


def split_overwrites(graph: Graph) -> tuple[Graph, dict[int, int]]:
    """Undo `mark_overwrites`."""
    outputs, results = {}, list(graph.outputs)
    for number, var in enumerate(graph.outputs):
        if var.node is not None and var.node.primitive is overwrite_p:
            input, results[number] = var.node.operands
            outputs[graph.inputs.index(input)] = number
    return Graph(graph.inputs, graph.nodes, results).pruned() if outputs else graph, outputs
