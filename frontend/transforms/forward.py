"""Forward mode. A tangent that is known to be zero is None, and costs nothing.

Only inexact values have tangents, and a tangent has the type of its primal.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.errors import TraceError
from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives.shape import zeros
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms.lists import chosen, cut, either, present, spread

Dual = tuple[Value, Value | None]


def is_inexact(type: Type) -> bool:
    """Tell whether values of this type have derivatives."""
    return type.dtype.kind in "fc"


def or_zeros(value: Value | None, type: Type) -> Value:
    """Return `value`, with a symbolic zero written out."""
    return zeros(type) if value is None else value


def _step(node: Node, operands: list[Dual]) -> list[Dual]:
    primals = [primal for primal, _ in operands]
    tangents = [tangent for _, tangent in operands]
    inexact = [is_inexact(var.type) for var in node.results]
    if all(tangent is None for tangent in tangents) or not any(inexact):
        return [(result, None) for result in replay(node, primals)]
    primitive = node.primitive
    if primitive.jvp is None:
        raise TraceError(
            f"{primitive.name} has no derivative; wrap its operands in ts.stop_gradient, "
            "or give the function a rule with ts.custom_jvp"
        )
    results, outs = primitive.jvp(primals, tangents, **node.params)
    if not primitive.multiple:
        return [(results, outs)]
    return [(r, t if keep else None) for r, t, keep in zip(results, outs, inexact, strict=True)]


def push_forward(
    graph: Graph, primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value | None]]:
    """Run or inline `graph`, and return its outputs and their tangents."""
    outputs = interpret(graph, list(zip(primals, tangents, strict=True)), _step)
    return [primal for primal, _ in outputs], [tangent for _, tangent in outputs]


def jvp_graph(
    graph: Graph, nonzero: Sequence[bool], force: Sequence[bool] | None = None
) -> tuple[Graph, list[bool]]:
    """Return the graph `(*primals, *tangents) -> (*outputs, *tangents)`, and flags.

    It takes tangents for the inputs flagged `nonzero`, and the flags tell which outputs have one.
    An output flagged in `force` has a tangent even if that is zero.
    """
    flags: list[bool] = []

    def function(*arguments: Value) -> list[Value]:
        primals, given = cut(arguments, len(graph.inputs))
        outputs, tangents = push_forward(graph, primals, spread(given, nonzero))
        flags.extend(present(tangents) if force is None else either(present(tangents), force))
        pairs = chosen(zip(tangents, outputs, strict=True), flags)
        return [*outputs, *[or_zeros(tangent, type_of(output)) for tangent, output in pairs]]

    types = graph.input_types
    return trace_closed(function, [*types, *chosen(types, nonzero)]).pruned(), flags
