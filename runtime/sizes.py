"""Symbolic sizes as plain JSON, and the one definition of what they are worth.

An expression is an integer, a name, or a list of an operator and its operands. The runtime, the
front end and each generator of code evaluate one by `fold`, in an `Arithmetic` of their own.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")
Expression: TypeAlias = "int | str | list[Any]"

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}


@dataclasses.dataclass(frozen=True, slots=True)
class Arithmetic(Generic[T]):
    """Integers of some kind: Python's, symbolic ones, or values in generated code.

    `apply(operator, a, b)` does what `OPERATORS` does, and is never asked to divide by 0.
    `if_zero(test, a, b)` is `a if test == 0 else b`.
    """

    number: Callable[[int], T]
    name: Callable[[str], T]
    apply: Callable[[str, T, T], T]
    if_zero: Callable[[T, T, T], T] = lambda test, a, b: a if test == 0 else b


def fold(expression: Expression, arithmetic: Arithmetic[T]) -> T:
    """Return the value of `expression` in `arithmetic`. A division by 0 gives 0."""
    if isinstance(expression, int):
        return arithmetic.number(expression)
    if isinstance(expression, str):
        return arithmetic.name(expression)
    name, *operands = expression
    values = [fold(operand, arithmetic) for operand in operands]
    may_divide_by_zero = name in ("floordiv", "mod") and not all(
        isinstance(divisor, int) and divisor != 0 for divisor in operands[1:]
    )

    def apply(a: T, b: T) -> T:
        if not may_divide_by_zero:
            return arithmetic.apply(name, a, b)
        divisor = arithmetic.if_zero(b, arithmetic.number(1), b)
        return arithmetic.if_zero(b, arithmetic.number(0), arithmetic.apply(name, a, divisor))

    return functools.reduce(apply, values)


def evaluate(expression: Expression, values: Mapping[str, int]) -> int:
    """Return the value of `expression`, given those of its names.

    >>> evaluate(["add", ["mul", 3, "n"], -1], {"n": 4})
    11
    """
    return fold(expression, Arithmetic(int, values.__getitem__, lambda f, a, b: OPERATORS[f](a, b)))


def show(expression: Expression) -> str:
    """Return `expression` as the front end prints it.

    >>> show(["add", ["mul", 3, "n"], -1])
    '3*n - 1'
    """
    if not isinstance(expression, list):
        return str(expression)
    name, *operands = expression
    parts = [show(operand) for operand in operands]
    if name == "add":
        return " + ".join(parts).replace("+ -", "- ")
    if name == "mul":
        return "*".join(parts).replace("-1*", "-", 1 if parts[0] == "-1" else 0)
    return f"{name}({', '.join(parts)})"


def names(expressions: Iterable[Expression]) -> list[str]:
    """List the names in `expressions`, in order of first appearance."""
    found: list[str] = []
    for expression in expressions:
        if isinstance(expression, list):
            found += names(expression[1:])
        elif isinstance(expression, str):
            found.append(expression)
    return list(dict.fromkeys(found))


def show_values(values: Mapping[str, int]) -> str:
    """Return bound sizes as a message gives them: `n=3, m=5`."""
    return ", ".join(f"{name}={value}" for name, value in values.items())
