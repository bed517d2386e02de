"""A graph as standard StableHLO, from which the reader gets the same graph back."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives.overwrite import split_overwrites
from tensmith.lowering.stablehlo.write import (  # noqa: F401
    combining,
    control,
    elementwise,
    library,
    linalg,
    moving,
    special,
)
from tensmith.lowering.stablehlo.write.walk import ModuleWriter

# Importing the writer from here brings every rule with it.
__all__ = ["ModuleWriter", "write_module"]


def write_module(graph: Graph, input_names: Sequence[str] = ()) -> str:
    """Return a module whose public `main` computes `graph`. A name may be empty."""
    graph, overwritten = split_overwrites(drop_rules(graph.pruned()))
    w = ModuleWriter()
    w.function(
        "main", graph.input_types, lambda *xs: w.graph(graph, xs), graph, input_names, overwritten
    )
    return w.text()
