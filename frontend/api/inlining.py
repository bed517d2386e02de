"""What jitted functions and Programs share: flat results, and being called inside a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensmith.errors import DTypeError
from tensmith.frontend import trees
from tensmith.frontend.control.checkpoint_map import barrier
from tensmith.frontend.graph import Graph
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.tracing import (
    Tracer,
    Value,
    current_scope,
    interpret,
    make_tracer,
    stage,
    trace_closed,
)
from tensmith.frontend.trees import TreeDef
from tensmith.runtime import nesting


def result_leaves(result: Any, what: str) -> tuple[list[Value], TreeDef]:
    """Return the arrays in a function's result, and their nesting."""
    leaves, treedef = trees.flatten_data(result)
    values = []
    for i, leaf in enumerate(leaves):
        try:
            values.append(as_value(leaf))
        except DTypeError as error:
            raise DTypeError(f"{trees.leaf_names(treedef, what)[i]}: {error}") from None
    return values, treedef


def result_builder(treedef: TreeDef) -> Callable[[list[Any]], Any]:
    """Return the quickest function that nests flat results."""
    example = trees.unflatten(treedef, range(treedef.num_leaves))
    return nesting.nester(example, functools.partial(trees.unflatten, treedef))


def inline_call(graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Add the nodes of `graph` to the open trace. Each result is a new array, as when compiled."""
    if graph.has_effect and current_scope() is None:
        # An output that is an input has no node, to bring the effects into a Program.
        graph = trace_closed(
            lambda *xs: [barrier(x) for x in interpret(graph, xs)], graph.input_types
        )
    results = map(stage, interpret(graph, arguments))
    return [make_tracer(r.read(), r.scope) if isinstance(r, Tracer) else r.copy() for r in results]
