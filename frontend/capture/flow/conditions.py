"""Python's `and`, `or`, `not` and comparisons, on values that may be traced."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.aliasing import Writable
from tensmith.frontend.capture import shadows, special_methods
from tensmith.frontend.capture.flow import facts, joins, links, regions
from tensmith.frontend.capture.flow.branches import Block, choice, truth, weak
from tensmith.frontend.capture.flow.joins import FLAG
from tensmith.frontend.capture.flow.links import LinkLabel, Tie
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.tracing import Tracer

_CANNOT_BRANCH = {
    "comprehension": (
        "so the length of the comprehension would depend on them; select with a mask, as in "
        "x[x > 0], write a loop, or pass it straight to sum, min, max, any or all"
    ),
    "generator": (
        "and it guards a yield or a jump in a generator; use a plain function with a loop that "
        "fills an array"
    ),
}


def known_truth(value: Any, place: str) -> bool:
    """Return the truth of a condition that Python itself must act on. `place` is a key above."""
    if isinstance(test := truth(value), bool):
        return test
    raise regions.error(f"traced values decide this condition, {_CANNOT_BRANCH[place]}")


def both(first: Any, second: Block) -> Any:
    """Return `first and second()`."""
    return choice(first, second, lambda: False if _is_flag(first) else first)


def either(first: Any, second: Block) -> Any:
    """Return `first or second()`."""
    return choice(first, lambda: True if _is_flag(first) else first, second)


def _is_flag(value: Any) -> bool:
    return isinstance(value, Tracer) and joins.kind_of(value) == FLAG


def negation(value: Any) -> Any:
    """Return `not value`."""
    test = truth(value)
    return not test if isinstance(test, bool) else weak(e.logical_not(test))


def _is(a: Any, b: Any) -> Any:
    frozen = regions.state.session.frozen
    if a is not b and id(a) in frozen and id(b) in frozen:
        raise regions.error(
            f"traced values decide which {type(a).__name__} {frozen[id(a)][1]} is, so `is` "
            "cannot tell; keep a flag or a number beside it"
        )
    if a is b or not isinstance(a, Tracer) and not isinstance(b, Tracer):
        return a is b
    traced, other = (a, b) if isinstance(a, Tracer) else (b, a)
    if isinstance(other, bool):
        return joins.ask_python(traced, lambda x: type(x) is bool) and traced == other
    other = shadows.traced(other)
    if not isinstance(other, Writable) or other.is_scalar:
        return False
    ties = links.relations({0: other, 1: traced}, lambda memory: False)
    return truth(ties.get(LinkLabel(1, 0, Tie.WHOLE), False))


def _contains(item: Any, container: Any) -> Any:
    is_traced_in_numpy = isinstance(item, Tracer) and isinstance(container, np.ndarray)
    if isinstance(container, Tracer) or is_traced_in_numpy:
        return truth((item == container).any())
    if method := special_methods.converted(container, "contains"):
        return truth(method(container, item))
    item = facts.settled(item)
    if not isinstance(item, Tracer) or item.type.shape:
        return item in container
    if isinstance(container, range):
        offset = e.subtract(item, container.start)
        place = offset // container.step
        return (offset % container.step == 0) & (place >= 0) & (place < len(container))
    if any(x is item for x in container):
        return True
    equal = [item == x for x in container if joins.kind_of(x) is not None]
    return truth(functools.reduce(operator.or_, equal, False))


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{x: functools.partial(special_methods.binary, x) for x in special_methods.COMPARISONS},
    "is": _is,
    "is not": lambda a, b: negation(_is(a, b)),
    "in": _contains,
    "not in": lambda a, b: negation(_contains(a, b)),
}


def compared(operator: str, left: Any, right: Any) -> Any:
    """Do one comparison."""
    return _COMPARISONS[operator](left, right)


def comparison(operators: Sequence[str], left: Any, *rest: Block) -> Any:
    """Do a chain of comparisons, or one by `is` or `in`."""
    right = rest[0]()
    result = compared(operators[0], left, right)
    return both(result, lambda: comparison(operators[1:], right, *rest[1:])) if rest[1:] else result
