"""Updates that run where their array is, as `x[i:j] += y` does in C.

Such an update may load the element that it is about to overwrite. It loads that from its own
result, which starts as the old array, so the old array need not outlive the start of the update.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from tensmith.frontend.graph import Graph, Node, Var, ancestors
from tensmith.frontend.transforms.windows import is_update, window_of
from tensmith.lowering.passes.overwrites import overwritten
from tensmith.lowering.passes.rewrites import made_by
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.heuristics import is_at_most

_READS = "slice", "dynamic_slice", "gather"


def _place(node: Node) -> Hashable:
    """Return a key that a read and an update share only if they have one window of one array."""
    array, *indices = node.operands
    if "starts" in node.params:
        shape = (node.operands[1] if is_update(node) else node.results[0]).type.shape
        return array, node.params["starts"], node.params["steps"], shape
    marks = [(made_by(var, "within"), var) for var in indices[is_update(node) :]]
    window = window_of(node)
    return window and (array, *(mark.operands[0] if mark else var for mark, var in marks), window)


def rereads(graph: Graph) -> dict[Var, Node]:
    """Map each window that is read, and then overwritten, to the node that overwrites it."""
    read: dict[Hashable, Var] = {}
    found = {}
    for node in graph.nodes:
        is_access = is_update(node) or node.primitive.name in _READS
        if not is_access or is_at_most(node.operands[0].type.size, heuristics.TINY_ARRAY):
            continue
        if not is_update(node):
            read[_place(node)] = node.results[0]
        elif (place := _place(node)) and place in read:
            if read[place].type == node.operands[1].type:
                found[read[place]] = node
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
