"""How a traced value was made, as far as the nodes show. Nothing here computes on arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend.graph import Node, Var
from tensmith.frontend.tracing import Tracer, Value, make_tracer, type_of


def _original(value: Tracer) -> Tracer:
    """Follow a value that a body captured out to the scope that made it."""
    scope = value.scope
    if value.variable.node is None and scope is not None:
        for inner, outer in zip(scope.captures.values(), scope.captured, strict=True):
            if inner is value.variable:
                return outer
    return value


def variable_of(value: Tracer) -> Var:
    """Return the variable that `value` has in the scope that made it."""
    return _original(value).variable


def is_same(a: Tracer, b: Tracer) -> bool:
    """Tell whether two tracers stand for one value."""
    return variable_of(a) is variable_of(b)


def made_by(value: Value, *names: str) -> Node | None:
    """Return the node that made `value`, if its primitive is one of `names`."""
    node = variable_of(value).node if isinstance(value, Tracer) else None
    return node if node is not None and node.primitive.name in names else None


def operands_of(value: Value) -> list[Value]:
    """Return the operands of the node that made `value`."""
    original = _original(value)
    node = original.variable.node
    return [make_tracer(var, original.scope) for var in node.operands] if node else []


def literal(value: Value) -> Any:
    """Return the number that `value` holds everywhere, or None if it is not a plain constant."""
    dtypes = []
    while node := made_by(value, "broadcast", "reshape", "convert"):
        dtypes.append(node.results[0].type.dtype)
        [value] = operands_of(value)
    if node := made_by(value, "constant"):
        value = node.params["value"]
    if isinstance(value, Tracer) or value.size != 1:
        return None
    number = np.reshape(value, ())
    with np.errstate(all="ignore"):
        for dtype in reversed(dtypes):
            number = number.astype(dtype)
    return number[()]


def counts_along(value: Value, axis: int) -> bool:
    """Tell whether each element of `value` is its own index along `axis`."""
    length = type_of(value).shape[axis]
    while node := made_by(value, "broadcast", "convert"):
        if node.primitive.name == "broadcast":
            if axis not in node.params["axes"]:
                return False
            axis = node.params["axes"].index(axis)
        else:
            dtype = node.params["dtype"]
            # StableHLO's sizes are 32 bits wide, so a symbolic one fits that.
            largest = length - 1 if isinstance(length, int) else np.iinfo(np.int32).max
            if dtype.kind not in "iu" or largest > np.iinfo(dtype).max:
                return False
        [value] = operands_of(value)
    return made_by(value, "iota") is not None
