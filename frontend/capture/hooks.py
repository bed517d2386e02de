"""What converted code calls, by the names that `syntax` gives. Each is imported on first use."""

from __future__ import annotations

import functools
import pkgutil
from types import CellType

from tensmith.frontend.capture.syntax.jumps import PREFIX

_HOMES = {
    "after_loop": "flow.loops:cleared",
    "appender": "accesses:appender",
    "attribute": "accesses:attribute",
    "attributes": "accesses:Attributes",
    "both": "flow.conditions:both",
    "branch": "flow.branches:branch",
    "callee": "calls:callee",
    "catching": "flow.failures:catching",
    "choice": "flow.branches:choice",
    "class_test": "python_functions:class_test",
    "clause": "comprehensions:Clause",
    "comparison": "flow.conditions:comparison",
    "computed": "accesses:computed",
    "consumer": "comprehensions:consumer",
    "either": "flow.conditions:either",
    "filter": "comprehensions:Filter",
    "for_loop": "flow.loops:for_loop",
    "item": "accesses:item",
    "items": "accesses:Items",
    "known_truth": "flow.conditions:known_truth",
    "listed": "comprehensions:listed",
    "live": "flow.steps:live",
    "load": "accesses:load",
    "made": "flow.regions:made",
    "made_variables": "accesses:made_variables",
    "message_callee": "calls:message_callee",
    "negation": "flow.conditions:negation",
    "no_result": "flow.joins:nothing",
    "operand": "operators:operand",
    "percent": "flow.failures:percent",
    "raising": "flow.failures:raising",
    "rebinding": "accesses:rebinding",
    "stepper": "library_calls:stepper",
    "template_operand": "operators:template_operand",
    "text": "flow.failures:text",
    "truth": "flow.branches:truth",
    "unless_jumped": "flow.branches:unless_jumped",
    "updated": "accesses:updated",
    "updater": "accesses:updater",
    "waiting_operand": "operators:waiting_operand",
    "while_loop": "flow.loops:while_loop",
}


@functools.cache
def cell_of(variable: str) -> CellType:
    """Return what a converted function closes over for the hook that is called by this name."""
    home = _HOMES[variable.removeprefix(PREFIX)]
    return CellType(pkgutil.resolve_name(f"tensmith.frontend.capture.{home}"))
