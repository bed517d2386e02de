"""Reverse mode: the linear part of forward mode, transposed.

A cotangent that is known to be zero is None. Transposes are adjoints under `real(vdot(a, b))`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensmith.errors import TensmithError, TraceError
from tensmith.frontend import source
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.tracing import Linear, Value, replay, trace_closed
from tensmith.frontend.transforms.accumulate import accumulate
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.effects import silenced
from tensmith.frontend.transforms.forward import is_inexact, or_zeros
from tensmith.frontend.transforms.lists import chosen, cut, either, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import separate
from tensmith.frontend.transforms.subgraphs import dependents


@dataclasses.dataclass(frozen=True, slots=True)
class Running(Linear):
    """A linear operand that already has a cotangent. Its own is returned added to that `total`.

    A body that reads a little of a large array can then add to the total in place.
    """

    total: Value


# A total with no more elements than this is cheaper to add to afterwards than to pass in.
_RUNNING_FROM = 64


def running_totals(operands: Sequence[Value | Linear]) -> list[Value | None]:
    """Return the total of each `Running` operand, and None for the others."""
    return [x.total if isinstance(x, Running) else None for x in operands]


def linear_operands(
    types: Sequence[Type],
    linear: Sequence[bool],
    fixed: Sequence[Value],
    totals: Sequence[Value | None] | None = None,
) -> list[Value | Linear]:
    """Return operands for `pull_back`, from the values of those that are not linear."""
    pairs = zip(types, totals or [None] * len(types), strict=True)
    marks = [Linear(type) if total is None else Running(type, total) for type, total in pairs]
    return merge(linear, chosen(marks, linear), fixed)


def is_linear(operands: Sequence[Value | Linear]) -> list[bool]:
    """Flag the linear operands of a transpose rule."""
    return [isinstance(x, Linear) for x in operands]


class NonlinearError(TraceError):
    """A rule of the user's that has no transpose."""


def nonlinear_use(name: str) -> NonlinearError:
    """Return the error for a tangent that goes into `name`."""
    return NonlinearError(
        f"reverse mode needs tangents to be used linearly, but one goes into {name}; "
        "make the ts.custom_jvp rule linear in its tangents, or use ts.custom_vjp"
    )


def _transpose(
    node: Node, cotangents: list[Value | None], operands: list[Value | Linear]
) -> Sequence[Value | None]:
    primitive = node.primitive
    rule = primitive.is_linear
    # A body may only pass such an operand on. If it reads it, the node that does so is refused.
    reads_linear_integer = any(isinstance(x, Linear) and not is_inexact(x.type) for x in operands)
    if (
        primitive.transpose is None
        or (rule is not None and not rule(is_linear(operands), **node.params))
        or (reads_linear_integer and not primitive.split)
    ):
        raise nonlinear_use(node.source.operation or primitive.name)
    cotangent = cotangents if primitive.multiple else cotangents[0]
    results: Sequence[Value | None] = primitive.transpose(cotangent, *operands, **node.params)
    return results


def pull_back(
    graph: Graph, operands: Sequence[Value | Linear], cotangents: Sequence[Value | None]
) -> list[Value | None]:
    """Apply the transpose of a graph that is linear in the operands given as `Linear`.

    Return a cotangent or None for each operand.
    """
    linear = is_linear(operands)
    graph = separate(graph, linear)[0]
    graph = Graph(graph.inputs, graph.nodes, chosen(graph.outputs, present(cotangents))).pruned()
    graph = silenced(graph)
    tainted = dependents(graph, linear)
    values = dict(zip(graph.inputs, operands, strict=True))
    totals: dict[Var, Value] = {}

    def receive(var: Var, cotangent: Value | None) -> None:
        if cotangent is not None and var in tainted:
            totals[var] = accumulate(totals[var], cotangent) if var in totals else cotangent

    for var, start in zip(graph.inputs, running_totals(operands), strict=True):
        receive(var, start)
    for var, seed in zip(graph.outputs, chosen(cotangents, present(cotangents)), strict=True):
        receive(var, seed)
    saved = source.current.source
    try:
        for node in graph.nodes:
            if node.results[0] not in tainted:
                source.current.source = node.source
                results = replay(node, [values[var] for var in node.operands])
                values.update(zip(node.results, results, strict=True))
        for node in reversed(graph.nodes):
            seeds = [totals.pop(var, None) for var in node.results]
            if any(seed is not None for seed in seeds):
                source.current.source = node.source.backward()
                given = [Linear(v.type) if v in tainted else values[v] for v in node.operands]
                for i in node.primitive.running(node) if node.primitive.running else ():
                    if (var := node.operands[i]) in totals and elements(var) > _RUNNING_FROM:
                        given[i] = Running(var.type, totals.pop(var))
                for var, part in zip(node.operands, _transpose(node, seeds, given), strict=True):
                    receive(var, part)
    except TensmithError as error:
        error.locate(node.source.operation, "differentiating", node.source.location)
        raise
    finally:
        source.current.source = saved
    return [totals.get(var) for var in graph.inputs]


def transpose_graph(
    graph: Graph,
    linear: Sequence[bool],
    seeded: Sequence[bool] | None = None,
    force: Sequence[bool] | None = None,
    running: Sequence[bool] | None = None,
) -> tuple[Graph, list[bool]]:
    """Return the graph `(*other inputs, *cotangents) -> cotangents`, and which inputs have one.

    It takes a cotangent for each output flagged in `seeded`, by default all. An input flagged in
    `force` has a cotangent even if that is zero. Last it takes a total for each `running` input.
    """
    seeded = [True] * len(graph.outputs) if seeded is None else seeded
    running = [False] * len(linear) if running is None else running
    types = graph.input_types
    flags: list[bool] = []

    def function(*arguments: Value) -> list[Value]:
        fixed, seeds, totals = cut(arguments, linear.count(False), sum(seeded))
        operands = linear_operands(types, linear, fixed, spread(totals, running))
        results = pull_back(graph, operands, spread(seeds, seeded))
        flags.extend(present(results) if force is None else either(present(results), force))
        return [or_zeros(*pair) for pair in chosen(zip(results, types, strict=True), flags)]

    inputs = others(types, linear) + chosen(graph.output_types, seeded) + chosen(types, running)
    return trace_closed(function, inputs).pruned(), flags
