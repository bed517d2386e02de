"""Refusing values that NumPy refuses: while tracing if they are known, and else from the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import Tracer, Value, concrete, current_scope

# A longer history is not searched for constants, or tracing would take quadratic time.
_SEARCHED_NODES = 32


def cheaply_known(value: Value) -> Any:
    """Return `value` as a NumPy array if a few operations on constants make it, or else None."""
    if not isinstance(value, Tracer):
        return value
    stack = [value.read()]
    for _ in range(_SEARCHED_NODES):
        if not stack:
            return concrete(value)
        node = stack.pop().node
        stack += node.operands if node else ()
    return None


def _may_not_run(values: Sequence[Value]) -> bool:
    """Tell whether traced values are tested in a body, which may be a branch that guards them."""
    scope = current_scope()
    return scope is not None and scope.depth > 1 and any(isinstance(x, Tracer) for x in values)


def refuse_where(
    is_bad: Callable[..., Value], error: type[Exception], format: str, *values: Value
) -> None:
    """Raise `error` if `is_bad(*values)`, which is written with operators, is true anywhere.

    Each `{}` of the `format` shows a value where that first is so. Such values have the shape of
    the test, and come first.
    """
    shown = format.count("{}")
    known = list(map(cheaply_known, values))
    if all(value is not None for value in known):
        if not np.any(bad := is_bad(*known)):
            return
        if not _may_not_run(values):
            raise error(format.format(*(value[bad].flat[0] for value in known[:shown])))
    fail_if(is_bad(*values), error, format, *values[:shown])
