"""The whole derivative of a graph, in either mode.

The rules of primitives with bodies differentiate one body at a time, with `forward` and `reverse`.
What takes a view of the whole program happens here, before and after them.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.errors import TraceError
from tensmith.frontend.graph import Graph
from tensmith.frontend.tracing import Value, trace_closed
from tensmith.frontend.transforms import singular
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.kinks import from_one_side
from tensmith.frontend.transforms.lists import chosen, cut
from tensmith.frontend.transforms.partial_eval import split
from tensmith.frontend.transforms.reverse import transpose_graph
from tensmith.frontend.transforms.subgraphs import call
from tensmith.frontend.transforms.surrogates import with_surrogates


def _dual(graph: Graph, wrt: Sequence[bool], wanted: Sequence[bool]) -> Graph:
    """Return the jvp graph, with a tangent for just the `wanted` outputs."""
    dual, nonzero = jvp_graph(with_surrogates(from_one_side(graph, wrt), wrt), wrt, wanted)
    outputs, tangents = cut(dual.outputs, len(graph.outputs))
    return Graph(dual.inputs, dual.nodes, outputs + chosen(tangents, chosen(wanted, nonzero)))


def forward_graph(graph: Graph, wrt: Sequence[bool], wanted: Sequence[bool]) -> Graph:
    """Return forward mode: `(*inputs, *tangents) -> (*outputs, *tangents)`.

    It takes a tangent for each input flagged in `wrt`, and gives one for each `wanted` output.
    """
    return singular.for_forward_mode(_dual(graph, wrt, wanted))


def vjp_graphs(
    graph: Graph, wrt: Sequence[bool], seeded: Sequence[bool] | None = None
) -> tuple[Graph, Graph]:
    """Return the two passes of reverse mode with respect to the inputs flagged in `wrt`.

    The first is `inputs -> (*outputs, *residuals)`. The second takes the residuals and a cotangent
    for each output flagged in `seeded`, by default all, and returns one for each input in `wrt`.
    """
    count = len(graph.outputs)
    seeded = [True] * count if seeded is None else seeded
    dual = singular.for_reverse_mode(_dual(graph, wrt, seeded))
    unknown = [False] * len(wrt) + [True] * sum(wrt)
    forward, linear, flags = split(dual, unknown, [False] * count + [True] * sum(seeded))
    if any(flags[:count]):
        raise TraceError(
            "a result depends on a tangent; the first result of a ts.custom_jvp rule "
            "must be computed from the primals alone"
        )
    residuals = [False] * (len(forward.outputs) - count)
    is_tangent = residuals + [True] * sum(wrt)
    backward = transpose_graph(linear, is_tangent, force=is_tangent)[0]
    return forward, singular.with_masks(backward, residuals + [True] * sum(seeded))


def vjp_graph(graph: Graph, wrt: Sequence[bool], seeded: Sequence[bool] | None = None) -> Graph:
    """Return both passes as one: `(*inputs, *cotangents) -> (*outputs, *input cotangents)`."""
    forward, backward = vjp_graphs(graph, wrt, seeded)

    def function(*arguments: Value) -> list[Value]:
        primals, seeds = cut(arguments, len(wrt))
        outputs, residuals = cut(call(forward, primals), len(graph.outputs))
        return outputs + call(backward, residuals + seeds)

    seeds = graph.output_types if seeded is None else chosen(graph.output_types, seeded)
    return trace_closed(function, graph.input_types + seeds)
