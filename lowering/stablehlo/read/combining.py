"""Rules for products, and for the reductions that are a primitive."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, other_axes
from tensmith.frontend.tracing import Value, constant_p, find_primitive, type_of
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_ON_BOOLS = {"or": "max", "and": "min"}


@reads("stablehlo.dot_general")
def _dot_general(operation: Operation) -> Value:
    numbers, dtype = operation.attribute("dot_dimension_numbers"), operation.dtype
    a, b = operation.operands
    a_batch, b_batch, a_summed, b_summed = (
        numbers.get(f"{side}_{role}_dimensions", ())
        for role in ("batching", "contracting")
        for side in ("lhs", "rhs")
    )
    a_axes, fresh = range(type_of(a).ndim), itertools.count(type_of(a).ndim)
    shared = dict(zip(b_batch + b_summed, a_batch + a_summed, strict=True))
    b_axes = [shared[axis] if axis in shared else next(fresh) for axis in range(type_of(b).ndim)]
    out_axes = [*a_batch, *(x for x in (*a_axes, *b_axes) if x not in shared.values())]
    return multiplied_as(dtype, a, b, lambda a, b: dot(a, b, a_axes, b_axes, out_axes))


def multiplied_as(
    dtype: np.dtype[Any], a: Value, b: Value, multiply: Callable[[Value, Value], Value]
) -> Value:
    """Sum products in the result's dtype, unless that would lose some of an operand."""
    working = np.result_type(type_of(a).dtype, type_of(b).dtype, dtype)
    if working.kind == "b" or dtype.kind in "iu" and type_of(a).dtype.kind in "biu":
        working = np.dtype(np.int64) if dtype.kind == "b" else dtype
    product = multiply(e.convert(a, working), e.convert(b, working))
    return e.convert(product if dtype.kind == "c" else e.real(product), dtype)


def reduction_of(combiner: Graph) -> str | None:
    """Return "sum", "prod", "max" or "min", if that is all that a region of two scalars does."""
    if len(combiner.inputs) != 2 or len(combiner.nodes) != 1:
        return None
    (node,) = combiner.nodes
    if set(node.operands) != set(combiner.inputs) or node.results != combiner.outputs:
        return None
    on_bools = _ON_BOOLS if node.results[0].type.dtype.kind == "b" else {}
    return (_REDUCTIONS | on_bools).get(node.primitive.name)


def _is_identity(initial: Value, op: str) -> bool:
    node = initial.read().node
    if node is None or node.primitive is not constant_p:
        return False
    return bool(node.params["value"] == identity(op, type_of(initial).dtype))


@reads("stablehlo.reduce")
def _reduce(operation: Operation) -> Any:
    op = reduction_of(operation.region(0).graph) if len(operation.operands) == 2 else None
    if op is None:
        return NotImplemented
    x, initial = (e.convert(value, operation.dtype) for value in operation.operands)
    axes, own = operation.attribute("dimensions"), type_of(x).shape
    shape = [own[axis] for axis in other_axes(len(own), axes)]
    if any(own[axis] == 0 for axis in axes):
        return broadcast(initial, shape, ())
    result = reduce(x, op, axes)
    if _is_identity(initial, op):
        return result
    combine = {"sum": "add", "prod": "mul"}.get(op, op)
    return find_primitive(combine).bind(broadcast(initial, shape, ()), result)
