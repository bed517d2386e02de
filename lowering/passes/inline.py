"""Expand the primitives that only transforms need. No body is left but those of control flow."""

from __future__ import annotations

from tensmith.frontend.control.checkpoint_map import map_p
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.transforms.subgraphs import expand
from tensmith.lowering.kernels.elementary import FUNCTIONS
from tensmith.lowering.passes.expand_map import expand_map


def _expansion(node: Node) -> Graph | None:
    # Groups of lanes run in any order, and the last is filled with repeats: no place for effects.
    if node.primitive is map_p and not node.has_effect:
        return expand_map(node, inline)
    if node.primitive.name in FUNCTIONS and node.operands[0].type.dtype.kind == "f":
        # Its formula is then for StableHLO, and for the other dtypes.
        return None
    return node.primitive.expansion(node) if node.primitive.expansion else None


def inline(graph: Graph) -> Graph:
    """Return an equivalent graph for code generation. It is no longer fit to differentiate."""
    return expand(graph, _expansion)
