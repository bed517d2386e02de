"""The tables that give each primitive its StableHLO form.

A node is written with its `standard` rule, if it has one that takes it. Otherwise it is the
composite `tensmith.<name>`, which holds its parameters and is read back as the same node. That
needs a decomposition: a `formula`, a `decomposition` rule, or the primitive's own `expansion`.
With none of those it is `custom_call @tensmith.<name>`, which no other compiler can run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tensmith.frontend.graph import Type
from tensmith.frontend.tracing import trace_closed
from tensmith.lowering.stablehlo.write.text import Tensor

# rule(writer, result type, *operands, **params) -> tensor. For a primitive with `multiple`
# results, the type and the tensor are lists.
Rule: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Rule)

STANDARD: dict[str, Rule] = {}
DECOMPOSITIONS: dict[str, Rule] = {}


def _registering(
    table: dict[str, Rule], names: tuple[str, ...], as_rule: Callable[[Rule], Rule]
) -> Callable[[F], F]:
    def register(function: F) -> F:
        assert table.keys().isdisjoint(names), names
        table.update(dict.fromkeys(names, as_rule(function)))
        return function

    return register


def standard(*names: str) -> Callable[[F], F]:
    """Register a rule whose operations the reader turns into the same node, or gives None."""
    return _registering(STANDARD, names, lambda rule: rule)


def decomposition(*names: str) -> Callable[[F], F]:
    """Register a rule that spells a primitive out in standard operations."""
    return _registering(DECOMPOSITIONS, names, lambda rule: rule)


def arithmetic(*names: str) -> Callable[[F], F]:
    """Register `function(*tensors, **params)` as the decomposition on real operands.

    On complex ones, an elementwise primitive is spelt out by its `planes`.
    """
    return _registering(
        DECOMPOSITIONS, names, lambda f: lambda w, _, /, *xs, **params: f(*xs, **params)
    )


def formula(*names: str) -> Callable[[F], F]:
    """Register `function(*values, **params)`, written with other primitives, as a decomposition."""
    return _registering(DECOMPOSITIONS, names, from_formula)


def from_formula(function: Callable[..., Any]) -> Rule:
    """Return the rule that writes what a function of traced values does."""

    def rule(w: Any, result: Type | list[Type], /, *operands: Tensor, **params: Any) -> Any:
        several = isinstance(result, list)
        graph = trace_closed(
            lambda *xs: function(*xs, **params) if several else [function(*xs, **params)],
            [x.type for x in operands],
        )
        results = w.graph(graph.pruned(), operands)
        return results if several else results[0]

    return rule
