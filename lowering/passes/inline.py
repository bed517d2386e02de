"""Remove every primitive with a body but `cond`, `while` and `scan`."""

from __future__ import annotations

from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives import custom
from tensmith.frontend.primitives.calls import checkpoint_p, map_p, whole_batch
from tensmith.frontend.transforms.subgraphs import expand

_EXPANSIONS = {
    **custom.EXPANSIONS,
    checkpoint_p: lambda node: node.params["body"],
    map_p: lambda node: whole_batch(**node.params),
}


def inline(graph: Graph) -> Graph:
    """Return an equivalent graph for code generation. It is no longer fit to differentiate."""
    return expand(graph, _EXPANSIONS)
