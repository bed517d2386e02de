"""Splitting a graph into what is known and what depends on unknown inputs.

In a jvp graph the tangents are the unknowns, so the parts are the primal and the linear one. A
node with a body may mix the two. Its split rule replaces it with a node for each part, and after
that the split follows data dependence alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed
from tensmith.frontend.transforms.lists import chosen, others
from tensmith.frontend.transforms.subgraphs import dependents, extract, frontier, varying

# What it costs to keep a known value for the unknown part, relative to its size.
INVARIANT = 0.0  # The same in every step of the enclosing loop.
STORED = 0.25  # In memory anyway, so that it is only read again.
TAPED = 1.0  # Written out in every step of the enclosing loop.


class Split(NamedTuple):
    """`known` maps the known inputs to the known outputs and then the residuals. `unknown` maps
    the residuals and then the unknown inputs to the outputs flagged in `is_unknown`."""

    known: Graph
    unknown: Graph
    is_unknown: list[bool]


def separate(
    graph: Graph, unknown: Sequence[bool], prices: Sequence[float] | None = None
) -> tuple[Graph, list[bool]]:
    """Return an equivalent graph in which no body mixes the parts, and its unknown outputs.

    `prices` has one for each input, if the graph is the body of a loop or inside one.
    """
    tainted = dependents(graph, unknown)
    if not any(n.primitive.split and not tainted.isdisjoint(n.operands) for n in graph.nodes):
        return graph, [var in tainted for var in graph.outputs]
    price = dict(zip(graph.inputs, prices or [STORED] * len(unknown), strict=True))
    changing = varying(graph, [price[var] != INVARIANT for var in graph.inputs])
    inner = STORED if prices is None else TAPED
    flags: list[bool] = []

    def step(node: Node, pairs: list[tuple[Value, bool]]) -> list[tuple[Value, bool]]:
        operands, hidden = [x for x, _ in pairs], [flag for _, flag in pairs]
        if node.primitive.split is None or not any(hidden):
            return [(result, any(hidden)) for result in replay(node, operands)]
        costs = [price.get(var, inner if var in changing else INVARIANT) for var in node.operands]
        results, hidden = node.primitive.split(operands, hidden, costs, **node.params)
        return list(zip(results, hidden, strict=True))

    def function(*arguments: Value) -> list[Value]:
        outputs = interpret(graph, list(zip(arguments, unknown, strict=True)), step)
        flags.extend(flag for _, flag in outputs)
        return [value for value, _ in outputs]

    return trace_closed(function, graph.input_types).pruned(), flags


def partition(graph: Graph, unknown: Sequence[bool], force: Sequence[bool] | None = None) -> Split:
    """Split by data dependence alone. The outputs flagged in `force` count as unknown.

    Effects happen in the known part. One that reads an unknown value is dropped.
    """
    tainted = dependents(graph, unknown)
    flags = [var in tainted or bool(force and force[i]) for i, var in enumerate(graph.outputs)]
    outputs = chosen(graph.outputs, flags)
    residuals = frontier(graph, tainted, outputs)
    hidden = [not tainted.isdisjoint(node.operands) for node in graph.nodes]
    results = others(graph.outputs, flags) + residuals
    return Split(
        Graph(others(graph.inputs, unknown), others(graph.nodes, hidden), results).pruned(),
        extract(graph, residuals + chosen(graph.inputs, unknown), outputs, effects=False),
        flags,
    )


def split(graph: Graph, unknown: Sequence[bool], force: Sequence[bool] | None = None) -> Split:
    """Split `graph`, bodies included. The outputs flagged in `force` count as unknown."""
    return partition(separate(graph, unknown)[0], unknown, force)
