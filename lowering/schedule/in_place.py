"""Updates that run where their array is, as `x[i:j] += y` does in C.

Such an update may load the element that it is about to overwrite. It loads that from its own
result, which starts as the old array, so the old array need not outlive the start of the update.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping

from tensmith.frontend.graph import Graph, Node, Var, ancestors
from tensmith.frontend.primitives.shape import slice_p, update_slice_p
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed
from tensmith.frontend.transforms.windows import is_update, place_of
from tensmith.lowering.passes.overwrites import overwritten
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.indices import VIEWS

# Each takes a walk through the graph. Any further inputs get their new values by a copy.
_MOST_WHOLE_UPDATES = 16


def rereads(graph: Graph) -> dict[Var, Node]:
    """Map each window that is read, and then overwritten, to the node that overwrites it."""
    read: dict[Hashable, Var] = {}
    found = {}
    for node in graph.nodes:
        place = place_of(node)
        if place is None or is_at_most(node.operands[0].type.size, heuristics.TINY_ARRAY):
            continue
        if not is_update(node):
            read[node.operands[0], place] = node.results[0]
        elif (node.operands[0], place) in read:
            found[read[node.operands[0], place]] = node
    return found


def carried_updates(graph: Graph, carries: Mapping[int, int]) -> set[Node]:
    """Find the updates by which an output comes from the input that it replaces, with no copy.

    Each is the last to read its array, and reads no more of it than it overwrites.
    """
    windows, outputs = rereads(graph), set(graph.outputs)
    last_reader = {var: node for node in graph.nodes for var in node.operands}

    def is_in_memory(var: Var) -> bool:
        return var in outputs or var.node is None or bool(overwritten(var.node))

    def taken_over(var: Var, node: Node) -> Var | None:
        place = overwritten(node).get(node.results.index(var))
        old = None if place is None else node.operands[place]
        if old is None or last_reader[old] is not node or old in outputs:
            return None
        computed = ancestors(node.operands[1:2], is_in_memory) if is_update(node) else []
        readers = [own for own in computed if old in own.operands]
        return old if all(windows.get(own.results[0]) is node for own in readers) else None

    found: set[Node] = set()
    for output, input in carries.items():
        var, chain = graph.outputs[output], []
        while var.node and (old := taken_over(var, var.node)):
            chain.append(var.node)
            var = old
        if var is graph.inputs[input]:
            found.update(chain)
    return found


def _pointwise_from(graph: Graph, old: Var, new: Var) -> set[Node] | None:
    """Return the nodes that make each element of `new`, if that can take the place of `old`."""
    if new.node is None or not new.node.primitive.elementwise or old in graph.outputs:
        return None
    nodes = set(ancestors([new], lambda var: not (var.node and var.node.primitive.elementwise)))
    # What may be fused reads the old array where it is used: at other places, or too late.
    fused, is_overwritten = {old}, False
    for node in graph.nodes:
        read = fused.intersection(node.operands)
        is_moved = node in nodes and any(var is not old and var.node not in nodes for var in read)
        if read and (is_overwritten or is_moved):
            return None
        if node is new.node:
            is_overwritten = True
        elif read and (node.primitive.elementwise or node.primitive.name in VIEWS):
            fused.update(node.results)
    return nodes


def _as_update(graph: Graph, old: Var, new: Var, nodes: set[Node]) -> Graph:
    whole = {"starts": (0,) * old.type.ndim, "steps": (1,) * old.type.ndim}

    def function(*arguments: Value) -> list[Value]:
        array = arguments[graph.inputs.index(old)]
        window = slice_p.bind(array, shape=old.type.shape, **whole)

        def step(node: Node, operands: list[Value]) -> list[Value]:
            if node in nodes:
                operands = [window if x is array else x for x in operands]
            results = replay(node, operands)
            return [update_slice_p.bind(array, *results, **whole)] if node is new.node else results

        return interpret(graph, arguments, step)

    return trace_closed(function, graph.input_types).pruned()


def with_whole_updates(graph: Graph, carries: Mapping[int, int]) -> Graph:
    """Spell each output that can be computed over the input that it replaces as an update."""
    for output, input in itertools.islice(carries.items(), _MOST_WHOLE_UPDATES):
        old, new = graph.inputs[input], graph.outputs[output]
        is_large = not is_at_most(old.type.size, heuristics.LEAST_IN_PLACE)
        if is_large and (nodes := _pointwise_from(graph, old, new)):
            graph = _as_update(graph, old, new, nodes)
    return graph
