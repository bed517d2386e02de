"""What converted code calls, by the names that `syntax` gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensmith.frontend.capture import accesses, calls, comprehensions, operators, python_functions
from tensmith.frontend.capture.flow import branches, failures, joins, loops, regions, steps


def _stepper(function: Any) -> Callable[..., Any]:
    """Return what a `for` statement calls in place of `zip` or its kin."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return steps.combined(function, args, kwargs) or calls.callee(function)(*args, **kwargs)

    return call


def _class_test(operator: str, function: Any, value: Any, other: Any) -> Any:
    """Compare `function(value)`, where the function is named `type`, with `other`."""
    if function is type:
        return python_functions.has_class(
            value, lambda own: branches.compared(operator, own, other), other
        )
    return branches.compared(operator, calls.callee(function)(value), other)


HOOKS: dict[str, Callable[..., Any]] = {
    "after_loop": loops.cleared,
    "appender": accesses.appender,
    "attribute": accesses.attribute,
    "attributes": accesses.Attributes,
    "both": branches.both,
    "branch": branches.branch,
    "callee": calls.callee,
    "catching": failures.catching,
    "choice": branches.choice,
    "class_test": _class_test,
    "clause": comprehensions.Clause,
    "comparison": branches.comparison,
    "computed": accesses.computed,
    "consumer": comprehensions.consumer,
    "either": branches.either,
    "filter": comprehensions.Filter,
    "for_loop": loops.for_loop,
    "item": accesses.item,
    "items": accesses.Items,
    "known_truth": branches.known_truth,
    "listed": comprehensions.listed,
    "live": steps.live,
    "load": accesses.load,
    "made": regions.made,
    "made_variables": accesses.made_variables,
    "message_callee": calls.message_callee,
    "negation": branches.negation,
    "no_result": lambda: joins.NOTHING,
    "operand": operators.operand,
    "percent": failures.percent,
    "raising": failures.raising,
    "rebinding": accesses.rebinding,
    "stepper": _stepper,
    "text": failures.text,
    "template_operand": operators.template_operand,
    "truth": branches.truth,
    "unless_jumped": branches.unless_jumped,
    "updated": accesses.updated,
    "updater": accesses.updater,
    "waiting_operand": operators.waiting_operand,
    "while_loop": loops.while_loop,
}
