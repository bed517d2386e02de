"""Expand the primitives that only transforms need. No body is left but those of control flow."""

from __future__ import annotations

from collections.abc import Callable

from tensmith.frontend.control import custom
from tensmith.frontend.control.branch import filler_p
from tensmith.frontend.control.checkpoint_map import checkpoint_p, map_p
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.library.linalg import spectral_tangents
from tensmith.frontend.tracing import Primitive, trace_closed
from tensmith.frontend.transforms.subgraphs import expand
from tensmith.lowering.passes.expand_map import expand_map

_EXPANSIONS: dict[Primitive, Callable[[Node], Graph]] = {
    **custom.EXPANSIONS,
    **spectral_tangents.EXPANSIONS,
    filler_p: lambda node: trace_closed(lambda x: [x], [node.results[0].type]),
    checkpoint_p: lambda node: node.params["body"],
    map_p: lambda node: expand_map(node, inline),
}


def inline(graph: Graph) -> Graph:
    """Return an equivalent graph for code generation. It is no longer fit to differentiate."""
    return expand(graph, _EXPANSIONS)
