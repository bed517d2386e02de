"""Summing cotangents.

The cotangent of a read from a large array is zero but for a small part. Added as a whole array,
n such reads would cost n times its size, so the part is added in place instead.
"""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.primitives import indexing, shape
from tensmith.frontend.primitives.elementwise import add
from tensmith.frontend.tracing import Tracer, Value, constant_p, make_tracer

# A window at a fixed place fuses with its neighbours, which is better unless it is this small.
_SPARSE_RATIO = 16


def _is_zero(var: Var) -> bool:
    while var.node is not None and var.node.primitive is shape.broadcast_p:
        var = var.node.operands[0]
    node = var.node
    return node is not None and node.primitive is constant_p and not node.params["value"].any()


def _sparse_write(x: Value) -> Node | None:
    """Return the node that made `x`, if it wrote or added a part to zeros."""
    node = x.variable.node if isinstance(x, Tracer) else None
    if node is None:
        return None
    if node.primitive is shape.update_slice_p:
        whole, part = (sizes.estimate(var.type.size) for var in node.operands)
        sparse = part * _SPARSE_RATIO <= whole
    else:
        adds = node.primitive is indexing.scatter_p and node.params["mode"] == "add"
        sparse = adds or node.primitive is indexing.dynamic_update_slice_p
    return node if sparse and _is_zero(node.operands[0]) else None


def accumulate(total: Value, part: Value) -> Value:
    """Return `total + part`."""
    node = _sparse_write(part)
    if node is None:
        total, part, node = part, total, _sparse_write(total)
    if node is None:
        return add(part, total)
    _, update, *places = [make_tracer(var, part.scope) for var in node.operands]
    window = update.type.shape
    if node.primitive is shape.update_slice_p:
        update = add(shape.slice(total, shape=window, **node.params), update)
    elif node.primitive is indexing.dynamic_update_slice_p:
        update = add(indexing.dynamic_slice(total, *places, shape=window), update)
    return node.primitive.bind(total, update, *places, **node.params)
