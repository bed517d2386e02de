"""What converted code calls, by the names that `syntax` gives."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from tensmith.frontend.capture import accesses, calls
from tensmith.frontend.capture.flow import branches, failures, joins, loops, regions, steps

_TOTAL = frozenset(["total"])


def _stepper(function: Any) -> Callable[..., Any]:
    """Return what a `for` statement calls in place of `zip` or its kin."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return steps.combined(function, args, kwargs) or calls.callee(function)(*args, **kwargs)

    return call


def _total(
    function: Any, iterable: Any, unpacks: bool, term: Callable[..., Any], test: Callable[..., Any]
) -> Any:
    """Return `function(term(item) for item in iterable if test(item))`. `sum` is a loop."""

    def arguments(item: Any) -> tuple[Any, ...]:
        return tuple(item) if unpacks else (item,)

    if function is not builtins.sum:
        terms = [term(*given) for given in map(arguments, iterable) if test(*given)]
        return calls.callee(function)(terms)
    total = 0

    def step(item: Any) -> None:
        nonlocal total
        given = arguments(item)
        total = branches.choice(test(*given), lambda: total + term(*given), lambda: total)

    loops.for_loop(iterable, step, (tuple(_TOTAL), _TOTAL, _TOTAL, 0), term.__code__)
    return total


HOOKS: dict[str, Callable[..., Any]] = {
    "after_loop": loops.cleared,
    "attribute": accesses.attribute,
    "attributes": accesses.Attributes,
    "both": branches.both,
    "branch": branches.branch,
    "callee": calls.callee,
    "catching": failures.catching,
    "choice": branches.choice,
    "comparison": branches.comparison,
    "computed": accesses.computed,
    "either": branches.either,
    "for_loop": loops.for_loop,
    "item": accesses.item,
    "items": accesses.Items,
    "load": accesses.load,
    "made": regions.made,
    "made_variables": accesses.made_variables,
    "message_callee": calls.message_callee,
    "negation": branches.negation,
    "no_result": lambda: joins.NOTHING,
    "percent": failures.percent,
    "raising": failures.raising,
    "rebinding": accesses.rebinding,
    "stepper": _stepper,
    "text": failures.text,
    "total": _total,
    "truth": branches.truth,
    "unless_jumped": branches.unless_jumped,
    "updated": accesses.updated,
    "updater": accesses.updater,
    "while_loop": loops.while_loop,
}
