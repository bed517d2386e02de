"""Summing cotangents."""

from tensmith.frontend.primitives.elementwise import add
from tensmith.frontend.tracing import Value


def accumulate(total: Value, part: Value) -> Value:
    """Return `total + part`."""
    return add(total, part)
