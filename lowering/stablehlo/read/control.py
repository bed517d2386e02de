"""Rules for calls, branches and loops. What a region reads around it becomes an operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.control.branch import cond
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.graph import Graph, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Closure, Value, stage, type_of
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


@reads("func.call")
def _call(operation: Operation) -> list[Value]:
    return operation.call(operation.attribute("callee"), operation.operands)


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
    captured, branches = share_captures([operation.region(i) for i in order])
    return cond(index, *captured, branches=branches)


@reads("stablehlo.if")
def _if(operation: Operation) -> list[Value]:
    return _branch(operation, e.convert(operation.operands[0], np.int64), (1, 0))


@reads("stablehlo.case")
def _case(operation: Operation) -> list[Value]:
    """A negative index takes the last branch, where the primitive would take the first."""
    (index,), count = operation.operands, operation.region_count
    node = index.read().node
    if node and node.primitive is e.convert_p and node.operands[0].type.dtype.kind == "b":
        return _branch(operation, e.convert(index, np.int64), range(count))
    index = e.convert(index, np.int64)
    index = e.select(e.lt(index, stage(np.int64(0))), stage(np.int64(count - 1)), index)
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
