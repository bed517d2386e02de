"""Python's rules for finding the special method of an operator, with the user's own converted."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend.capture import purity
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, size_value
from tensmith.providers import provider

ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
# Each with the one that means the same when the operands change places.
COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def converted(owner: Any, name: str) -> Callable[..., Any] | None:
    """Return the converted special method of this name, if the user's code defines it."""
    method = purity.own_method(owner, f"__{name}__")
    return method and provider("function converter")(method)


def unary(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `function(value)`, for a built-in that calls the special method of its name."""
    return (converted(value, function.__name__) or function)(value)


def _gives_way(left: Any, right: Any) -> bool:
    """Tell whether an operator of `left` leaves the work to the user's object `right`."""
    if isinstance(left, (Tracer, np.generic)):
        return not hasattr(right, "__array__") and not hasattr(right, "__len__")
    return type(left) in (bool, int, float, complex)


def _compare_sizes(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Compare with a symbolic size. What has no answer yet gets one when the code runs."""
    try:
        return compare(left, right)
    except TraceError:
        return compare(*(size_value(x) if isinstance(x, Dim) else x for x in (left, right)))


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply the operator of this name."""
    natively = getattr(operator, f"__{name}__")
    if name in COMPARISONS and (isinstance(left, Dim) or isinstance(right, Dim)):
        return _compare_sizes(natively, left, right)
    if not purity.has_own_operators(left) and not purity.has_own_operators(right):
        return natively(left, right)
    forward, backward = converted(left, name), converted(right, COMPARISONS.get(name, f"r{name}"))
    is_right_first = type(right) is not type(left) and isinstance(right, type(left))
    if is_right_first or not (forward or backward and _gives_way(left, right)):
        regions.unroll_for("uses a special method that cannot be converted")
        return natively(left, right)
    result = forward(left, right) if forward else NotImplemented
    if (
        result is NotImplemented
        and backward
        and (name in COMPARISONS or type(right) is not type(left))
    ):
        result = backward(right, left)
    # Python then tries a library's own method, compares identities, or raises.
    return natively(left, right) if result is NotImplemented else result
