"""Finding, copying and inlining parts of graphs, each in one pass over the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tensmith.frontend.graph import Graph, Node, Type, Var, map_params
from tensmith.frontend.tracing import Primitive, Value, interpret, stage, trace_closed
from tensmith.frontend.transforms.lists import chosen


def dependents(graph: Graph, flags: Iterable[bool]) -> set[Var]:
    """Return the flagged inputs and the results of every node that they reach."""
    found = set(chosen(graph.inputs, flags))
    for node in graph.nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


def needed_inputs(graph: Graph, flags: Iterable[bool]) -> list[bool]:
    """Flag the inputs that reach a flagged output."""
    live = set(chosen(graph.outputs, flags))
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results):
            live.update(node.operands)
    return [var in live for var in graph.inputs]


def frontier(graph: Graph, inside: set[Var], outputs: Sequence[Var]) -> list[Var]:
    """Return the values not `inside` that the nodes inside read on their way to `outputs`."""
    live = set(outputs)
    found = dict.fromkeys(var for var in reversed(outputs) if var not in inside)
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results) and node.results[0] in inside:
            live.update(node.operands)
            found.update((var, None) for var in reversed(node.operands) if var not in inside)
    return list(reversed(found))


def extract(graph: Graph, inputs: Sequence[Var | Type], outputs: Sequence[Var]) -> Graph:
    """Return the graph that computes `outputs` from `inputs`, which may be any of its values.

    A type among the inputs adds an input that nothing reads.
    """
    fresh = [Var(item if isinstance(item, Type) else item.type) for item in inputs]
    copy = {old: new for old, new in zip(inputs, fresh, strict=True) if isinstance(old, Var)}
    live = set(outputs).difference(copy)
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results):
            kept.append(node)
            live.update([var for var in node.operands if var not in copy])
    nodes = []
    for node in reversed(kept):
        operands = [copy[var] for var in node.operands]
        types = [var.type for var in node.results]
        nodes.append(Node(node.primitive, operands, node.params, types, node.source))
        for old, new in zip(node.results, nodes[-1].results, strict=True):
            copy.setdefault(old, new)
    return Graph(fresh, nodes, [copy[var] for var in outputs])


def call(graph: Graph, arguments: Iterable[Value]) -> list[Value]:
    """Run or inline `graph`. In a trace, a NumPy argument becomes one constant."""
    return interpret(graph, [stage(x) for x in arguments])


def expand(graph: Graph, expansions: Mapping[Primitive, Callable[[Node], Graph]]) -> Graph:
    """Inline the graph that `expansions` gives for each node of its primitives, in bodies too."""
    if not any(node.primitive in expansions for node in graph.walk()):
        return graph

    def within(item: Any) -> Any:
        return expand(item, expansions) if isinstance(item, Graph) else item

    def step(node: Node, operands: list[Value]) -> list[Value]:
        if node.primitive in expansions:
            return interpret(expansions[node.primitive](node), operands, step)
        return node.primitive.apply(operands, map_params(node.params, within))

    return trace_closed(lambda *xs: interpret(graph.pruned(), xs, step), graph.input_types)
