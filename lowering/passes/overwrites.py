"""Which operands a node would like to overwrite, because its results are updates of them."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.frontend.control.sized import sized_p
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.windows import is_update

# An array of up to this size lives in registers, where there is nothing to copy.
_SMALL = 12


def overwritten(node: Node) -> dict[int, int]:
    """Map each result of an update, a loop or a `sized` node to the operand that it starts as."""
    if is_update(node):
        return {0: 0}
    if node.primitive is sized_p:
        return {result: 1 + place for result, place in updated(node.params["branches"]).items()}
    if node.primitive.layout is None:
        return {}
    return dict(enumerate(layout_of(node).operands(range(len(node.operands)))[2]))


def origins(graph: Graph) -> dict[Var, int]:
    """Map each value that a chain of updates makes of an input to the place of that input."""
    found = {var: place for place, var in enumerate(graph.inputs)}
    for node in graph.nodes:
        for result, place in overwritten(node).items():
            if node.operands[place] in found:
                found[node.results[result]] = found[node.operands[place]]
    return found


def updated(branches: Sequence[Graph]) -> dict[int, int]:
    """Map each large output that all branches make by updating one input to that input."""
    starts = list(map(origins, branches))
    found: dict[int, int] = {}
    for i, result in enumerate(branches[0].outputs):
        pairs = zip(starts, branches, strict=True)
        place, *others = {own.get(branch.outputs[i]) for own, branch in pairs}
        is_free = not others and place not in found.values()
        if place is not None and is_free and elements(result) > _SMALL:
            found[i] = place
    return found
