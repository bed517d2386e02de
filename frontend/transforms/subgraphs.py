"""Finding, copying and inlining parts of graphs, each in one pass over the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tensmith.frontend.graph import Graph, Node, Type, Var, map_bodies
from tensmith.frontend.tracing import Value, interpret, stage, trace_closed
from tensmith.frontend.transforms.lists import chosen


def dependents(graph: Graph, flags: Iterable[bool]) -> set[Var]:
    """Return the flagged inputs and the results of every node that they reach."""
    found = set(chosen(graph.inputs, flags))
    for node in graph.nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


def varying(graph: Graph, flags: Iterable[bool]) -> set[Var]:
    """Return the values that may differ between two runs in which only the flagged inputs do."""
    found = set(chosen(graph.inputs, flags))
    for node in graph.nodes:
        if node.has_effect or not found.isdisjoint(node.operands):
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


def _effects_decided_by(graph: Graph, given: Iterable[Var]) -> set[Node]:
    """Return the nodes with effects whose operands can be computed from the `given` values."""
    known, found = set(given), set()
    for node in graph.nodes:
        if known.issuperset(node.operands):
            known.update(node.results)
            if node.has_effect:
                found.add(node)
    return found


def extract(
    graph: Graph, inputs: Sequence[Var | Type], outputs: Sequence[Var], *, effects: bool = True
) -> Graph:
    """Return the graph that computes `outputs` from `inputs`, which may be any of its values.

    A type among the inputs adds an input that nothing reads. The effects that the inputs decide
    are kept. Without `effects` the graph is for a second run, and keeps only those whose results
    it needs.
    """

    def quiet(body: Graph) -> Graph:
        return extract(body, body.inputs, body.outputs, effects=False)

    fresh = [Var(item if isinstance(item, Type) else item.type) for item in inputs]
    copy = {old: new for old, new in zip(inputs, fresh, strict=True) if isinstance(old, Var)}
    live = set(outputs).difference(copy)
    acting = _effects_decided_by(graph, copy) if effects and graph.has_effect else set()
    kept = []
    for node in reversed(graph.nodes):
        if node in acting or not live.isdisjoint(node.results):
            kept.append(node)
            live.update([var for var in node.operands if var not in copy])
    nodes = []
    for node in reversed(kept):
        operands = [copy[var] for var in node.operands]
        types = [var.type for var in node.results]
        params = map_bodies(node.params, quiet) if node.has_effect and not effects else node.params
        nodes.append(Node(node.primitive, operands, params, types, node.source))
        for old, new in zip(node.results, nodes[-1].results, strict=True):
            copy.setdefault(old, new)
    return Graph(fresh, nodes, [copy[var] for var in outputs])


def call(graph: Graph, arguments: Iterable[Value]) -> list[Value]:
    """Run or inline `graph`. In a trace, a NumPy argument becomes one constant."""
    return interpret(graph, [stage(x) for x in arguments])


def expand(graph: Graph, expansion_of: Callable[[Node], Graph | None]) -> Graph:
    """Inline the graph that `expansion_of` gives for a node, in bodies too.

    It is asked about the nodes whose primitives have an `expansion`, and may answer None.
    """
    if not any(node.primitive.expansion for node in graph.walk()):
        return graph

    def step(node: Node, operands: list[Value]) -> list[Value]:
        if node.primitive.expansion and (expanded := expansion_of(node)):
            return interpret(expanded, operands, step)
        params = map_bodies(node.params, lambda body: expand(body, expansion_of))
        return node.primitive.apply(operands, params)

    return trace_closed(lambda *xs: interpret(graph.pruned(), xs, step), graph.input_types)
