"""What is certain, while tracing, about the values of traced integers.

Each is read as a `Sum`, across the scopes that are open, and only when something asks about it.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Hashable

from tensmith.frontend import sizes
from tensmith.frontend.graph import Var, ancestors
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.tracing import Scope, Tracer, Value
from tensmith.frontend.transforms.sums import (
    Range,
    Sum,
    between,
    derive,
    hull,
    is_integer,
    of_dtype,
)

# Values count as the same if the same operations, this many deep, make them from the same values.
_COMPARED_DEPTH = 5
# Constants of up to this many elements are compared by their bits, and larger ones by identity.
_COMPARED_ELEMENTS = 16


@dataclasses.dataclass(slots=True)
class _Knowledge:
    """What has been worked out in one trace and the traces inside it."""

    sums: dict[Var, Sum] = dataclasses.field(default_factory=dict)
    by_identity: dict[Hashable, Sum] = dataclasses.field(default_factory=dict)


# An entry lives as long as its outermost scope.
_known: weakref.WeakKeyDictionary[Scope, _Knowledge] = weakref.WeakKeyDictionary()


def _knowledge(scope: Scope | None) -> _Knowledge:
    if scope is None:
        return _Knowledge()
    *_, outermost = scope.outwards()
    return _known.setdefault(outermost, _Knowledge())


def _identity(var: Var, scope: Scope | None, depth: int) -> Hashable:
    if scope and (outer := scope.outer(var)) is not None:
        return _identity(outer.variable, outer.scope, depth)
    node = var.node
    if node is None or node.primitive.multiple:
        return var
    if node.primitive.name == "constant":
        value = node.params["value"]
        return (var.type, value.tobytes()) if value.size <= _COMPARED_ELEMENTS else var
    if (known := _knowledge(scope).sums.get(var)) is not None:
        return var.type, known
    if not depth:
        return var
    operands = [_identity(operand, scope, depth - 1) for operand in node.operands]
    return node.primitive, tuple(node.params.items()), *operands


def identity(value: Tracer) -> Hashable:
    """Return a key that two traced arrays share only if they hold the same values."""
    return _identity(value.read(), value.scope, _COMPARED_DEPTH)


def _sum_of(var: Var, scope: Scope | None) -> Sum:
    knowledge = _knowledge(scope)
    sums = knowledge.sums

    def learn(var: Var) -> None:
        if var in sums or not is_integer(var):
            return
        if scope and (outer := scope.outer(var)) is not None:
            sums[var] = _sum_of(outer.variable, outer.scope)
            return
        key, node = _identity(var, scope, _COMPARED_DEPTH), var.node
        if key not in knowledge.by_identity:
            derived = None if node is None else derive(node, sums)
            knowledge.by_identity[key] = derived or of_dtype(var.type.dtype)
        sums[var] = knowledge.by_identity[key]

    for node in ancestors([var], lambda other: other in sums or not is_integer(other)):
        for other in (*node.operands, *node.results):
            learn(other)
    learn(var)
    return sums[var]


def sum_of(x: Value | Size) -> Sum:
    """Return an integer, which may be a size or traced, as a sum."""
    if isinstance(x, Tracer):
        return _sum_of(x.read(), x.scope)
    return Sum(sizes.plain(x) if isinstance(x, Dim) else int(x))


def range_of(x: Value | Size) -> Range:
    """Return the sizes between which an integer is certain to lie."""
    return hull(sum_of(x))


def declare(x: Tracer, low: Sum, high: Sum) -> None:
    """Promise that an input of the open trace is always from `low` to `high`, both included."""
    _knowledge(x.scope).sums[x.read()] = between([low], [high])
