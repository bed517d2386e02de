"""Operators that need attention: those of the user's classes, of symbolic sizes, and `%` on text.

Converted code keeps Python's operators, and passes each operand through `operand`. That hands most
values on as they are, and wraps the few for which the operator has more to do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend.capture import accesses, purity, shadows, special_methods
from tensmith.frontend.capture.flow import failures
from tensmith.frontend.sizes import Dim

_PLAIN = purity.SIMPLE_TYPES - {list}


class _Operand:
    """Stands for `value` in one operation."""

    __slots__ = ("value",)
    # NumPy then leaves the operation to us.
    __array_ufunc__ = None

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(value: Any) -> Any:
    return shadows.present(value.value) if type(value) is _Operand else value


def _binary(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: _Operand, other: Any) -> Any:
        left, right = map(_unwrapped, (other, self) if is_reflected else (self, other))
        if name == "mod" and type(left) is str:
            return failures.percent(False, left, right)
        return special_methods.binary(name, left, right)

    return method


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: special_methods.unary(getattr(operator, name), _unwrapped(self))


for _name in special_methods.ARITHMETIC:
    setattr(_Operand, f"__{_name}__", _binary(_name))
    setattr(_Operand, f"__r{_name}__", _binary(_name, is_reflected=True))
for _name in special_methods.COMPARISONS:
    setattr(_Operand, f"__{_name}__", _binary(_name))
for _name in "neg", "pos", "invert":
    setattr(_Operand, f"__{_name}__", _unary(_name))


def operand(value: Any) -> Any:
    """Load a value for an operator."""
    if type(value) in _PLAIN:
        return value
    value = accesses.load(value)
    return _Operand(value) if isinstance(value, Dim) or purity.has_own_operators(value) else value


def waiting_operand(value: Any) -> Any:
    """Load a left operand, which the call on the right may yet write traced values to."""
    value = operand(value)
    return _Operand(value) if type(value) is np.ndarray else value


def template_operand(value: Any) -> Any:
    """Load the left operand of `%`, which may be a format."""
    return _Operand(value) if type(value) is str else waiting_operand(value)
