"""Symbolic sizes as plain JSON, so that they can be evaluated without the front end.

An expression is an integer, a name, or a list of an operator and its operands. Evaluating one runs
nothing but the operators below.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Expression: TypeAlias = "int | str | list[Any]"

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda a, b: 0 if b == 0 else a // b,
    "mod": lambda a, b: 0 if b == 0 else a % b,
    "min": min,
    "max": max,
}


def evaluate(expression: Expression, values: Mapping[str, int]) -> int:
    """Return the value of `expression`. A division by 0 gives 0.

    >>> evaluate(["add", ["mul", 3, "n"], -1], {"n": 4})
    11
    """
    if isinstance(expression, int):
        return expression
    if isinstance(expression, str):
        return values[expression]
    name, *operands = expression
    return functools.reduce(OPERATORS[name], [evaluate(operand, values) for operand in operands])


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
