"""Graphs that raise at the first index out of range and the first NaN, when NumPy runs them.

Only what a public operation hands on is searched for NaN. One that it makes and masks again is
its own business.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import CheckError, IndexingError
from tensmith.frontend.control.checkpoint_map import map_p
from tensmith.frontend.graph import Graph, Node, map_params
from tensmith.frontend.tracing import Primitive, Value, evaluate, interpret, trace_closed, type_of


def _find_nan(value: np.ndarray[Any, Any]) -> list[Value]:
    places = np.argwhere(np.isnan(value))
    if len(places):
        where = f" at index {tuple(places[0].tolist())}" if value.ndim else ""
        raise CheckError(f"the result is NaN{where}")
    return []


def _find_bad_index(index: np.ndarray[Any, Any], *, size: int, window: int) -> list[Value]:
    bad = index[(index < 0) | (index > size - window)]
    if bad.size:
        # A negative index has had the size added to it, unless that left it as it was.
        shown = int(bad[0]) - size if bad[0] < 0 else int(bad[0])
        raise IndexingError(f"the index {shown} is out of range for an axis of size {size}")
    return []


def _run_lanes(*arrays: Value, body: Graph, batched: Sequence[bool], size: int) -> list[Value]:
    """Run a `map` lane by lane. Checks cannot be batched, and a finished lane must not run on."""
    types: list[Any] = body.output_types
    results = [np.empty((size, *t.shape), t.dtype) for t in types]
    for lane in range(size):
        operands = [x[lane, ...] if own else x for x, own in zip(arrays, batched, strict=True)]
        for result, value in zip(results, evaluate(body, operands), strict=True):
            result[lane] = value
    return results


_lanes_p = Primitive("check_lanes", map_p.type_rule, _run_lanes, multiple=True)
_nan_p = Primitive("check_nan", lambda _: [], _find_nan, multiple=True)
_index_p = Primitive("check_index", lambda _, **__: [], _find_bad_index, multiple=True)


def _check_indices(node: Node, operands: list[Value]) -> None:
    name = node.primitive.name
    if name in ("gather", "scatter"):
        indices = operands[1 if name == "gather" else 2 :]
        windows: Sequence[Any] = (1,) * len(indices)
    elif name in ("dynamic_slice", "dynamic_update_slice"):
        indices = operands[1 if name == "dynamic_slice" else 2 :]
        windows = node.params["shape"] if name == "dynamic_slice" else type_of(operands[1]).shape
    else:
        return
    for index, size, window in zip(indices, type_of(operands[0]).shape, windows, strict=False):
        _index_p.bind(index, size=size, window=window)


def with_checks(graph: Graph) -> Graph:
    """Return `graph` with the checks added, in its bodies too. Only NumPy can run the result."""
    handed_on = set(graph.outputs)
    for node in graph.nodes:
        handed_on.update(v for v in node.operands if v.node and v.node.source != node.source)

    def step(node: Node, operands: list[Value]) -> list[Value]:
        _check_indices(node, operands)
        # A composite's own loops are as private as its other values.
        private = all(inner.source == node.source for g in node.bodies() for inner in g.walk())
        params = map_params(
            node.params, lambda p: with_checks(p) if isinstance(p, Graph) and not private else p
        )
        primitive = _lanes_p if node.primitive is map_p else node.primitive
        results = primitive.apply(operands, params)
        for var, result in zip(node.results, results, strict=True):
            if node.operands and var in handed_on and var.type.dtype.kind in "fc":
                _nan_p.bind(result)
        return results

    return trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types)


def run_checked(graph: Graph, arrays: Sequence[Value]) -> list[Value]:
    """Run a graph from `with_checks`. The results share memory with nothing, as compiled ones."""
    return [np.array(result, order="C") for result in evaluate(graph, arrays)]
