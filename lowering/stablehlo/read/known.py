"""The integers that constants and sizes decide, such as the shape that a `dynamic_reshape` takes.

They are ordinary nodes of the trace, which are evaluated as arrays of sizes when a rule asks. A
bool is the size 0 or 1. The arithmetic is that of whole numbers, so it gives up on a constant that
its dtype cannot hold.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Scope, Value

# No shape has more axes than this, so no larger array is evaluated.
_MOST_ELEMENTS = 64
# Nor is a longer polynomial, since repeated squaring would never end.
_LONGEST_SIZE = 20_000


def _at_most(a: Size, b: Size) -> Size:
    return sizes.minimum(sizes.maximum(b - a + 1, 0), 1)


def _equal(a: Size, b: Size) -> Size:
    return sizes.minimum(_at_most(a, b), _at_most(b, a))


_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": lambda a, b: 0 if b == 0 else a // b,
    "remainder": lambda a, b: 0 if b == 0 else a % b,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "abs": lambda a: sizes.maximum(a, -a),
    "sign": lambda a: sizes.minimum(sizes.maximum(a, -1), 1),
    "le": _at_most,
    "lt": lambda a, b: _at_most(a + 1, b),
    "eq": _equal,
    "ne": lambda a, b: 1 - _equal(a, b),
    "select": lambda flag, a, b: b + flag * (a - b),
    "convert": lambda a: a,
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "and": sizes.minimum,
    "or": sizes.maximum,
    "not": lambda a: 1 - a,
    "xor": _ARITHMETIC["ne"],
    "convert": lambda a: 1 - _equal(a, 0),
}
# The NumPy rules of these serve arrays of sizes as they are.
_MOVES = ("constant", "iota", "broadcast", "reshape", "transpose", "slice", "concatenate")


def _is_small(var: Var) -> bool:
    count = var.type.size
    return var.type.dtype.kind in "biu" and isinstance(count, int) and count <= _MOST_ELEMENTS


def _fits(size: Size, dtype: np.dtype[Any]) -> bool:
    if not isinstance(size, int):
        return len(str(size)) <= _LONGEST_SIZE and (dtype.kind == "b" or dtype.itemsize >= 4)
    return dtype.kind == "b" or np.iinfo(dtype).min <= size <= np.iinfo(dtype).max


def _evaluate(node: Node, operands: list[Any]) -> Any:
    name, type = node.primitive.name, node.results[0].type
    function = (_LOGIC.get(name) if type.dtype.kind == "b" else None) or _ARITHMETIC.get(name)
    if name == "size":
        elements = [node.params["size"]]
    elif name in _MOVES and not sizes.names(node.params.get("starts", ())):
        elements = list(np.asarray(node.primitive.numpy_rule(*operands, **node.params)).flat)
        elements = [x if isinstance(x, sizes.Dim) else int(x) for x in elements]
    elif function is not None:
        elements = [function(*point) for point in zip(*(x.flat for x in operands), strict=True)]
    else:
        return None
    if not all(_fits(size, type.dtype) for size in elements):
        return None
    return np.fromiter(elements, object, len(elements)).reshape(type.shape)


class Knowledge:
    """What has been found out about the values of one walk. Each is looked at once."""

    def __init__(self) -> None:
        self._found: dict[Var, Any] = {}

    def of(self, value: Value) -> Any:
        """Return a traced value as an array of sizes, or None if it is not known to be one."""
        found, pending = self._found, [value.read()]
        while pending:
            var = pending[-1]
            node = var.node
            if var in found:
                pending.pop()
            elif not _is_small(var):
                found[var] = None
            elif node is None:
                found[var] = self._captured(var, value.scope)
            elif missing := [operand for operand in node.operands if operand not in found]:
                pending += missing
            else:
                operands = [found[operand] for operand in node.operands]
                unknown = any(operand is None for operand in operands)
                found[var] = None if unknown else _evaluate(node, operands)
        return found[value.read()]

    def _captured(self, var: Var, scope: Scope) -> Any:
        for inner, outer in zip(scope.captures.values(), scope.captured, strict=True):
            if inner is var:
                return self.of(outer)
        return None
