"""Rules for calls, branches and loops. What a region reads around it becomes an operand."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import cond
from tensmith.frontend.control.sized import sized
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.graph import Graph, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import (
    Closure,
    Primitive,
    Value,
    constant_p,
    make_tracer,
    size_p,
    type_of,
)
from tensmith.frontend.transforms.lists import merge, others
from tensmith.lowering.stablehlo.read.functions import extent_parameters
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


@reads("func.call")
def _call(operation: Operation) -> list[Value]:
    callee, operands = operation.attribute("callee"), operation.operands
    for place, name in extent_parameters(operation.reader, callee).items():
        if operation.known(operands[place]) is None:
            return _with_length(operation, callee, place, name)
    return operation.call(callee, operands)


def _with_length(operation: Operation, callee: str, place: int, extent: str) -> list[Value]:
    """Read a call that gives a length its value: what is left of `sized` once that is inlined."""
    arguments = list(operation.operands)

    def inside() -> list[Value]:
        arguments[place] = size_p.bind(size=sizes.symbol(extent))
        return operation.call(callee, arguments)

    body, captured = operation.reader.traced(inside, [])
    return sized(operation.operands[place], *captured, extent=extent, body=body)


def share_captures(closures: Sequence[Closure]) -> tuple[list[Value], list[Graph]]:
    """Return what any of the closures captured, and their graphs with that as the first inputs."""
    captured = {value.read(): value for closure in closures for value in closure.captured}
    graphs = []
    for graph, own in closures:
        inputs = {value.read(): var for value, var in zip(own, graph.inputs, strict=False)}
        shared = [inputs.get(outer) or Var(outer.type) for outer in captured]
        graphs.append(Graph([*shared, *graph.inputs[len(own) :]], graph.nodes, graph.outputs))
    return list(captured.values()), graphs


def _branch(operation: Operation, index: Value, order: Sequence[int]) -> list[Value]:
    is_token = [str(result.type) == "!stablehlo.token" for result in operation.mlir.results]
    captured, branches = share_captures(
        [
            operation.reader.traced(lambda: others(operation.inline(i, []), is_token), [])
            for i in order
        ]
    )
    return merge(is_token, itertools.repeat(()), cond(index, *captured, branches=branches))


@reads("stablehlo.if")
def _if(operation: Operation) -> list[Value]:
    return _branch(operation, e.convert(operation.operands[0], np.int64), (1, 0))


def _operands_of(var: Var, primitive: Primitive) -> Sequence[Var]:
    return var.node.operands if var.node and var.node.primitive is primitive else ()


def _is_constant(var: Var, number: int) -> bool:
    node = var.node
    return bool(node and node.primitive is constant_p and node.params["value"] == number)


def _unclamped(index: Var, last: int) -> Var | None:
    """Return what `index` is made from, if it is a bool or is clamped to `0, ..., last`."""
    (index,) = _operands_of(index, e.convert_p) or (index,)
    if index.type.dtype.kind == "b":
        return index
    capped = _operands_of(index, e.min_p)
    if index.type.dtype.kind != "i" or not capped or not _is_constant(capped[1], last):
        return None
    raised = _operands_of(capped[0], e.max_p)
    return raised[0] if raised and _is_constant(raised[1], 0) else None


@reads("stablehlo.case")
def _case(operation: Operation) -> list[Value]:
    """A negative index takes the last branch, where the primitive would clamp it."""
    (index,), count = operation.operands, operation.region_count
    unclamped = _unclamped(index.read(), count - 1)
    if unclamped is not None:
        index = e.convert(make_tracer(unclamped, index.scope), np.int64)
    else:
        index = e.convert(index, np.int64)
        index = e.select(e.lt(index, np.int64(0)), np.int64(count - 1), index)
    return _branch(operation, index, range(count))


def plain_while(operation: Operation, max_steps: Any = None) -> list[Value]:
    """Read a `while` as it stands, with no search for a counter."""
    types = [type_of(x) for x in operation.operands]
    consts, (test, body) = share_captures([operation.region(i, types) for i in (0, 1)])
    return while_(
        *consts,
        *operation.operands,
        cond=test,
        body=body,
        num_consts=len(consts),
        max_steps=max_steps,
    )
