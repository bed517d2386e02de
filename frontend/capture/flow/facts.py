"""Which traced values would be plain Python or NumPy values if their loops were unrolled.

Such a value has a `reach`, which bounds it if it is an integer. Its `cost` is about how many
operations give it while tracing, and is infinite if that cannot be done.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.capture.flow.regions import Facts, Region, made, state
from tensmith.frontend.graph import Node, Var, ancestors
from tensmith.frontend.ops import ranges
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Scope, Tracer, Value, concrete, make_tracer

INTEGER_LIMIT = 2.0**63
# What is assumed of an integer that comes from a table or from a float.
USUAL_REACH = 2.0**20
# A few seconds' worth. A loop that costs more could hardly have been unrolled.
AFFORDABLE = 3e5
# A loop's result becomes Python's own value at once if it costs no more than this. Otherwise that
# waits until something needs it.
CHEAP = 10_000
_DATA = Facts(None, math.inf)


def _power(base: float, exponent: float) -> float:
    """Return a power, or something past the limit if the power is."""
    return 1.0 if base <= 1 or not exponent else 2 ** min(exponent * math.log2(base), 100)


def _integer_reach(node: Node, reaches: Sequence[float], scope: Scope | None) -> float:
    name = node.primitive.name
    a, b = (*reaches, 0.0, 0.0)[:2]
    match name:
        case "constant":
            return abs(float(node.params["value"]))
        case "add" | "sub" | "or" | "xor":
            return a + b
        case "mul":
            return a * b if a and b else 0.0
        case "neg" | "abs" | "floor_divide" | "shift_right" | "not":
            return a + (name == "not")
        case "remainder":
            return b
        case "shift_left":
            return a * _power(2, b)
        case "integer_pow":
            return _power(a, node.params["exponent"])
        case "pow":
            # Python gives a float for a negative exponent.
            is_natural = ranges.sum_of(make_tracer(node.operands[1], scope)).at_least(0)
            return _power(a, b) if is_natural else math.inf
        case "and":
            pairs = zip(reaches, node.operands, strict=True)
            masks = [r for r, var in pairs if ranges.sum_of(make_tracer(var, scope)).at_least(0)]
            return min(masks, default=a + b)
        case "select" | "max" | "min":
            return max(reaches)
    return max([USUAL_REACH, *reaches])


def _is_integer(var: Var) -> bool:
    return not var.type.shape and var.type.dtype == np.int64


def _of_variable(var: Var, scope: Scope | None) -> Facts:
    known = state.session.facts

    def of_input(var: Var) -> Facts:
        if var not in known:
            outer = scope and scope.outer(var)
            is_given = scope is not None and var in scope.known
            known[var] = of(outer) if outer is not None else Facts(None, 0) if is_given else _DATA
        return known[var]

    for node in () if var in known else ancestors([var], known.__contains__):
        operands = [of_input(operand) for operand in node.operands]
        cost = max((x.cost for x in operands), default=0) + 1
        reaches = [x.reach for x in operands if x.reach is not None]
        for result in node.results:
            if len(reaches) < len(operands) or node.has_effect:
                known.setdefault(result, Facts(None, cost))
            else:
                reach = _integer_reach(node, reaches, scope) if _is_integer(result) else 0.0
                known.setdefault(result, Facts(reach, cost))
    return of_input(var)


def of(value: Value) -> Facts:
    """Return what is known of a traced value, a size, a number or a NumPy array."""
    if isinstance(value, Tracer):
        return _of_variable(value.read(), value.scope)
    if isinstance(value, Dim):
        return Facts(USUAL_REACH, math.inf)
    is_integer = isinstance(value, (int, np.integer))
    return Facts(min(abs(int(value)), 2**100) if is_integer else 0.0, 0)


def declare(value: Tracer, facts: Facts) -> None:
    """Say what cannot be seen from the node that made `value`, or of an input."""
    state.session.facts[value.read()] = facts


def is_plain(value: Value) -> bool:
    """Tell whether `value` depends on no argument."""
    return of(value).reach is not None


def decided(value: Tracer) -> Any:
    """Return a NumPy array for `value` if it can be worked out now, and otherwise None."""
    return concrete(value) if of(value).cost <= AFFORDABLE else None


def as_python(value: Tracer, array: np.ndarray[Any, Any]) -> Any:
    """Return the number, the NumPy scalar or the array that Python would have for `value`."""
    return array.item() if value.weak else made(np.array(array)) if array.ndim else array[()]


def settled(value: Any, budget: float = AFFORDABLE) -> Any:
    """Return Python's own value for a traced one that constants decide, and any other as it is."""
    if isinstance(value, Tracer) and is_plain(value) and of(value).cost <= budget:
        if (array := concrete(value)) is not None:
            return as_python(value, array)
    return value


def look_for_overflow(region: Region) -> None:
    """Note in a region if an operator in it might give a Python integer that int64 cannot hold."""
    for node in region.scope.nodes:
        if node.results and _is_integer(node.results[0]):
            if node.source.operation.startswith("operator"):
                if (_of_variable(node.results[0], region.scope).reach or 0) >= INTEGER_LIMIT:
                    region.overflow = region.overflow or node.source
