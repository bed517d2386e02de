"""Refusing a function that would be too large once its calls are inlined, without inlining them."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensmith.errors import LimitError, StableHLOError
from tensmith.frontend.tracing import MAX_NODES
from tensmith.lowering.stablehlo.read.attributes import read_attribute
from tensmith.lowering.stablehlo.read.foreign.screening import refusal
from tensmith.lowering.stablehlo.read.own import primitive_named
from tensmith.lowering.stablehlo.read.parsing import Mlir, Parsed, operations
from tensmith.lowering.stablehlo.spelling import PARAMETERS, PREFIX

# The body of one of these is applied many times, so their nesting multiplies the work.
MAX_NESTED_BODIES = 2
_APPLY_A_BODY = frozenset(
    f"stablehlo.{name}"
    for name in "map reduce reduce_window scatter select_and_scatter sort".split()
)


class _Weight(NamedTuple):
    """What something holds once calls are inlined: its operations, and how deep bodies nest."""

    operations: int
    bodies: int


def _callees(operation: Mlir) -> list[str]:
    if operation.name == "func.call":
        return [read_attribute(operation, "callee")]
    if operation.name == "stablehlo.composite":
        name = read_attribute(operation, "name")
        if name.startswith(PREFIX) and primitive_named(name):
            return list(_bodies(read_attribute(operation, "composite_attributes")))
        return [read_attribute(operation, "decomposition")]
    if operation.name not in ("stablehlo.custom_call", "stablehlo.while"):
        return []
    return [*_applied(operation), *_bodies(read_attribute(operation, PARAMETERS))]


def _applied(operation: Mlir) -> list[str]:
    """List the functions that a custom call has in place of regions."""
    return [str(name) for name in read_attribute(operation, "called_computations", ())]


def _bodies(attribute: Any) -> Iterator[str]:
    """Yield the functions that are graphs among the parameters of a primitive."""
    if isinstance(attribute, tuple):
        for item in attribute:
            yield from _bodies(item)
    for key, item in attribute.items() if isinstance(attribute, dict) else ():
        yield from [item] if key == "graph" and isinstance(item, str) else _bodies(item)


def check_inlined(parsed: Parsed, function: str) -> None:
    """Raise if a function calls itself, or is past a limit with all that it calls."""
    calls: dict[str, list[str]] = {}
    pending = [function]
    while pending:
        name = pending.pop()
        if name in parsed.functions and name not in calls:
            inside = operations(parsed.functions[name], nested=True)
            calls[name] = [callee for operation in inside for callee in _callees(operation)]
            pending += calls[name]
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as cycle:
        name = cycle.args[1][0]
        error = StableHLOError(f"the function @{name} calls itself; recursion is not supported")
        raise refusal(error, parsed.place(parsed.functions[name])) from None
    weights: dict[str, _Weight] = {}
    for name in filter(calls.__contains__, order):
        weights[name] = weight = _weight(parsed.functions[name], weights)
        if weight.operations > MAX_NODES:
            cause = f"has more than {MAX_NODES:,} operations once its calls are inlined"
        elif weight.bodies > MAX_NESTED_BODIES:
            cause = f"nests reductions, scatters or sorts more than {MAX_NESTED_BODIES} deep"
        else:
            continue
        too_large = LimitError(f"the function @{name} {cause}")
        raise refusal(too_large, parsed.place(parsed.functions[name]))


def _weight(operation: Mlir, functions: dict[str, _Weight]) -> _Weight:
    callees = [functions[name] for name in _callees(operation) if name in functions]
    inside = operations(operation) if len(operation.regions) else []
    parts = [*callees, *(_weight(each, functions) for each in inside)]
    has_body = operation.name in _APPLY_A_BODY or callees and _applied(operation)
    deepest = max((part.bodies for part in parts), default=0)
    return _Weight(1 + sum(part.operations for part in parts), deepest + bool(has_body))
