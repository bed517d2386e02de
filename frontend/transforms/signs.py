"""What the last few operations show of a real value's sign, whatever the inputs are.

`sqrt(x * x + 1e-5)` and `log(sum(exp(x)))` have no singular point, so their derivatives need none
of the care that `singular` takes. An exponential counts as positive, although it may underflow.
"""

from __future__ import annotations

import enum

import numpy as np

from tensmith.frontend.graph import Node, Var

# How many operations back from a value are looked at.
_DEEPEST = 10
# Each element of the result has the sign of some element of the first operand.
_SIGN_KEEPING = frozenset(
    "borrow broadcast cbrt convert reduce reshape slice sqrt stop_gradient transpose".split()
)


class _Sign(enum.IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


def _of_constant(node: Node) -> _Sign:
    least = np.min(node.params["value"], initial=1)
    return _Sign.POSITIVE if least > 0 else _Sign.NOT_NEGATIVE if least == 0 else _Sign.ANY


def _sign(var: Var, depth: int = _DEEPEST) -> _Sign:
    node = var.node
    if node is None or not depth or var.type.dtype.kind != "f":
        return _Sign.ANY
    name = node.params["part"] if node.primitive.name == "kink" else node.primitive.name

    def operand(place: int) -> _Sign:
        return _sign(node.operands[place], depth - 1)

    if name == "constant":
        return _of_constant(node)
    if name in ("exp", "exp2", "cosh"):
        return _Sign.POSITIVE
    is_square = name == "mul" and node.operands[0] is node.operands[1]
    is_even_power = name == "integer_pow" and node.params["exponent"] % 2 == 0
    if is_square or is_even_power or name == "abs":
        return max(operand(0), _Sign.NOT_NEGATIVE)
    if name in _SIGN_KEEPING or name in ("pow", "integer_pow"):
        return operand(0)
    if name == "max":
        return max(operand(0), operand(1))
    if name in ("add", "mul", "div", "min") and (first := operand(0)) and (second := operand(1)):
        return max(first, second) if name == "add" else min(first, second)
    return _Sign.ANY


def has_positive_divisor(var: Var) -> bool:
    """Tell whether a value is a quotient whose divisor is positive."""
    node = var.node
    if node is None or node.primitive.name != "div":
        return False
    return _sign(node.operands[1]) == _Sign.POSITIVE


def has_no_pole(var: Var, depth: int = _DEEPEST) -> bool:
    """Tell whether a slope is made of finite constants, and of powers of positive values."""
    node = var.node
    if node is None or not depth:
        return False
    name = node.primitive.name
    if name in ("mul", "scale", "broadcast"):
        return all(has_no_pole(factor, depth - 1) for factor in node.operands)
    if name == "select":
        return all(has_no_pole(choice, depth - 1) for choice in node.operands[1:])
    if name == "div":
        return has_positive_divisor(var) and has_no_pole(node.operands[0], depth - 1)
    if name == "constant":
        return bool(np.isfinite(node.params["value"]).all())
    return name in ("pow", "integer_pow") and _sign(var) == _Sign.POSITIVE
