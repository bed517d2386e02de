"""Comprehensions as loops: one that makes a long list, and one that `sum` or its kin consumes."""

from __future__ import annotations

import builtins
import dataclasses
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensmith.frontend.capture import (
    accesses,
    calls,
    exact_sums,
    purity,
    python_functions,
    rows,
    shadows,
    special_methods,
)
from tensmith.frontend.capture.flow import branches, conditions, joins, loops, regions, steps
from tensmith.frontend.capture.flow.joins import NOTHING
from tensmith.frontend.capture.syntax.jumps import JUMP, Jump
from tensmith.frontend.graph import Type
from tensmith.frontend.ops import creation
from tensmith.frontend.ops.promotion import is_symbolic
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import current_scope, reopened, type_of

# A list of up to so many items is made item by item.
_SHORT_LIST = 32
_NONE: frozenset[str] = frozenset()


class Clause(NamedTuple):
    """`for target in iterable`. `rest` takes the target's names, and gives what comes after it.

    `pattern` is None for a name, and a tuple of patterns for a target that is unpacked. `depth` is
    the number of further `for` clauses.
    """

    iterable: Any
    pattern: Any
    depth: int
    rest: Callable[..., Any]

    def after(self, item: Any) -> Any:
        if self.pattern is None:
            return self.rest(item)
        return self.rest(*_unpacked(self.pattern, item))


class Filter(NamedTuple):
    """`if test`. `rest` gives what comes after it."""

    test: Any
    rest: Callable[[], Any]


def _unpacked(pattern: Any, item: Any) -> list[Any]:
    if pattern is None:
        return [item]
    parts = list(accesses.load(item))
    if len(parts) != len(pattern):
        problem = "too many" if len(parts) > len(pattern) else "not enough"
        raise ValueError(f"{problem} values to unpack (expected {len(pattern)}, got {len(parts)})")
    return [x for inner, part in zip(pattern, parts, strict=True) for x in _unpacked(inner, part)]


def _terms(node: Any) -> Iterator[Any]:
    """Run a comprehension in Python."""
    if type(node) is Clause:
        for item in steps.live(node.iterable):
            yield from _terms(node.after(item))
    elif type(node) is not Filter:
        yield node
    elif conditions.known_truth(node.test, "comprehension"):
        yield from _terms(node.rest())


def _filled(clause: Clause, found: steps.Steps) -> Any:
    """Return the items of a comprehension as an array, whose length is symbolic or traced."""
    outside, count = current_scope(), found.count
    arrays: dict[Type, Any] = {}

    def step(number: Any) -> None:
        item = rows.stacked(shadows.present_inside(clause.after(found.nth(number))))
        if (type := type_of(item)) not in arrays:
            with reopened(outside):
                arrays[type] = creation.zeros((count, *type.shape), type.dtype)
        # The last trace of the step is the one that counts.
        arrays[type] = arrays.pop(type)
        arrays[type][number] = item

    loops.for_loop(steps.Steps(0, count), step, ((), _NONE, _NONE, 0), code=clause.rest.__code__)
    return [*arrays.values()][-1]


def listed(clause: Clause, is_stacked: bool) -> Any:
    """Do a list comprehension of one `for`. It stays a loop if it is long, and traces anything.

    If it `is_stacked` by the function that takes it, an array will do as well as a list.
    """
    found = steps.steps_of(clause.iterable)
    if found is not None and found.counters is None and is_stacked:
        return _filled(clause, found)
    if found is None or found.counters is None or len(found.counters) <= _SHORT_LIST:
        return regions.made(list(_terms(clause)))
    items: list[Any] = regions.made([clause.after(found.item(found.start))])
    rest = dataclasses.replace(found, start=found.start + found.step)
    if not is_symbolic(items):
        items += map(clause.after, rest)
        return items

    def step(item: Any) -> None:
        accesses.append(items, clause.after(item))

    loops.for_loop(rest, step, ((), _NONE, _NONE, 0), code=clause.rest.__code__)
    return items


@dataclasses.dataclass(frozen=True, slots=True)
class _Fold:
    """A running result. `is_final` tells of one that no further term can change."""

    combine: Callable[[Any, Any], Any]
    is_final: Callable[[Any], Any] | None = None

    def over(self, node: Any, total: Any) -> Any:
        if type(node) is Clause:
            return self._loop(node, total)
        if type(node) is not Filter:
            return self.combine(total, node)
        return branches.choice(node.test, lambda: self.over(node.rest(), total), lambda: total)

    def _loop(self, clause: Clause, total: Any) -> Any:
        # A loop finds its variables in the closure of its body, by name. This one is `JUMP`.
        _ts_jump: Any = int(Jump.NONE)

        def step(item: Any) -> None:
            nonlocal total, _ts_jump
            total = self.over(clause.after(item), total)
            if self.is_final is not None:
                code = self.is_final(total) * int(Jump.BREAK)
                _ts_jump = (
                    code if type(code) is int else joins.as_jump(code, [Jump.NONE, Jump.BREAK])
                )

        assigned = ("total",) if self.is_final is None else (JUMP, "total")
        kept = frozenset(["total"])
        loops.for_loop(
            clause.iterable, step, (assigned, kept, kept, clause.depth), code=clause.rest.__code__
        )
        return total


def _sum(clause: Clause, start: Any = 0) -> Any:
    """Add up the terms. Python's own floats are left to its `sum`, which compensates."""
    region, floats, last = regions.innermost(), [start], start

    def add(total: Any, term: Any) -> Any:
        nonlocal last
        result = special_methods.binary("add", total, term)
        if total is last and type(term) in (int, float) and regions.innermost() is region:
            floats.append(term)
            last = result
        return result

    total = _Fold(add).over(clause, start)
    return sum(floats) if total is last and type(total) is float else total


def _fsum(clause: Clause) -> Any:
    """Add up the terms without rounding. If all are known, Python's own function does."""
    region, floats, last = regions.innermost(), [], exact_sums.EMPTY

    def add(parts: exact_sums.Parts, term: Any) -> exact_sums.Parts:
        nonlocal last
        term = calls.callee(float)(term)
        result = exact_sums.with_term(parts, term)
        if parts is last and type(term) is float and regions.innermost() is region:
            floats.append(term)
            last = result
        return result

    parts = _Fold(add).over(clause, last)
    return math.fsum(floats) if parts is last else exact_sums.rounded(parts)


def _product(clause: Clause, *, start: Any = 1) -> Any:
    return _Fold(lambda total, term: special_methods.binary("mul", total, term)).over(clause, start)


def _any(clause: Clause) -> Any:
    return _Fold(lambda _, term: branches.truth(term), lambda x: x).over(clause, False)


def _all(clause: Clause) -> Any:
    return _Fold(lambda _, term: branches.truth(term), conditions.negation).over(clause, True)


def _extreme(python: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(clause: Clause, *, key: Any = None, default: Any = NOTHING) -> Any:
        def combine(total: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
            is_found, best = total
            new = term, term if key is None else calls.callee(key)(term)
            better = lambda: python_functions.better(beats, new, best)  # noqa: E731
            return True, branches.choice(is_found, better, lambda: new)

        is_found, best = _Fold(combine).over(clause, (False, (NOTHING, NOTHING)))
        if default is not NOTHING:
            return branches.choice(is_found, lambda: best[0], lambda: default)
        if is_found is False:
            return python(())
        fail_if(conditions.negation(is_found), ValueError, f"{python.__name__}() got no items")
        return best[0]

    return function


_FOLDS: list[tuple[Any, Callable[..., Any]]] = [
    (builtins.sum, _sum),
    (builtins.max, _extreme(max, operator.gt)),
    (builtins.min, _extreme(min, operator.lt)),
    (builtins.any, _any),
    (builtins.all, _all),
    (builtins.len, lambda clause: _Fold(lambda count, _: count + 1).over(clause, 0)),
    (math.fsum, _fsum),
    (math.prod, _product),
]


def consumer(function: Any, clause: Clause, form: str) -> Callable[..., Any]:
    """Return `function`, with a comprehension as its first argument.

    Its `form` is "generator", "list", or "rows" for a list that `listed` can make.
    """
    fold = next((fold for theirs, fold in _FOLDS if theirs is function), None)
    if form != "generator" and fold in (_any, _all):
        # These stop early, and a list has all of its items made first.
        fold = None

    def call(*args: Any, **kwargs: Any) -> Any:
        if fold is not None and (not args or fold is _sum):
            return fold(clause, *args, **kwargs)
        if form == "rows":
            terms = listed(clause, purity.home_of(function) in ("numpy", "tensmith"))
        else:
            terms = regions.made(list(_terms(clause)) if form == "list" else _terms(clause))
        return calls.callee(function)(terms, *args, **kwargs)

    return call
