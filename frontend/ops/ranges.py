"""What is certain, while tracing, about the values of traced integers.

An integer is read as a sum of multiples of unknowns. An unknown, such as a loop's counter, may have
limits, which are sums of older unknowns. Putting limits in place of unknowns, newest first, bounds
the integer by sizes. Equal sums are equal integers, however they were written.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var, ancestors
from tensmith.frontend.sizes import Dim, Size
from tensmith.frontend.tracing import Scope, Tracer, Value
from tensmith.frontend.transforms import extents

# Values count as the same if the same operations, this many deep, make them from the same values.
_COMPARED_DEPTH = 5
_COMPARED_ELEMENTS = 16
# An unknown may have several limits, so a sum has many. The search stops after so many.
_MOST_LIMITS = 8
_serials = itertools.count()


@dataclasses.dataclass(eq=False, slots=True)
class Unknown:
    """An integer that is at least each of `lows`, and at most each of `highs`."""

    lows: Sequence[Sum] = ()
    highs: Sequence[Sum] = ()
    serial: int = dataclasses.field(default_factory=lambda: next(_serials))


@dataclasses.dataclass(frozen=True, slots=True)
class Sum:
    """`constant`, plus a multiple of each unknown. The newest unknown is last."""

    constant: Size = 0
    terms: tuple[tuple[Unknown, int], ...] = ()

    def __add__(self, other: Sum) -> Sum:
        factors = dict(self.terms)
        for unknown, factor in other.terms:
            factors[unknown] = factors.get(unknown, 0) + factor
        kept = sorted((term for term in factors.items() if term[1]), key=lambda t: t[0].serial)
        return Sum(self.constant + other.constant, tuple(kept))

    def __mul__(self, factor: int) -> Sum:
        terms = tuple((unknown, own * factor) for unknown, own in self.terms if factor)
        return Sum(self.constant * factor, terms)

    def __sub__(self, other: Sum) -> Sum:
        return self + other * -1

    def _upper_limits(self) -> Iterator[Size]:
        if not self.terms:
            yield self.constant
            return
        rest, (unknown, factor) = Sum(self.constant, self.terms[:-1]), self.terms[-1]
        for limit in unknown.highs if factor > 0 else unknown.lows:
            yield from (rest + limit * factor)._upper_limits()

    @property
    def high(self) -> Size | None:
        """A size that this never exceeds, if there is one."""
        limits = list(itertools.islice(self._upper_limits(), _MOST_LIMITS))
        return functools.reduce(sizes.minimum, limits) if limits else None

    @property
    def low(self) -> Size | None:
        """A size that this is never below, if there is one."""
        high = (self * -1).high
        return None if high is None else -high

    def at_most(self, other: Sum | Size) -> bool:
        """Tell whether `self <= other` is certain."""
        excess = self - (other if isinstance(other, Sum) else Sum(other))
        limits = itertools.islice(excess._upper_limits(), _MOST_LIMITS)
        return any(sizes.known(limit, 0) for limit in limits)

    def at_least(self, other: Sum | Size) -> bool:
        """Tell whether `self >= other` is certain."""
        return (other if isinstance(other, Sum) else Sum(other)).at_most(self)


class Range(NamedTuple):
    """The least and the greatest value that an integer may have. None is no limit."""

    low: Size | None
    high: Size | None


def _unknown(
    lows: Sequence[Sum | Size | None] = (), highs: Sequence[Sum | Size | None] = ()
) -> Sum:
    def sums(limits: Sequence[Sum | Size | None]) -> list[Sum]:
        return [x if isinstance(x, Sum) else Sum(x) for x in limits if x is not None]

    return Sum(0, ((Unknown(sums(lows), sums(highs)), 1),))


def _hull(*parts: Sum) -> Range:
    """Return a range that holds each of the sums."""

    def widest(ends: list[Any], pick: Any) -> Any:
        return None if any(end is None for end in ends) else functools.reduce(pick, ends)

    lows, highs = [part.low for part in parts], [part.high for part in parts]
    return Range(widest(lows, sizes.minimum), widest(highs, sizes.maximum))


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


def _is_integer(var: Var) -> bool:
    return not var.type.shape and var.type.dtype.kind in "biu"


def _counts_booleans(node: Node) -> bool:
    maker = node.operands[0].node
    converts = maker is not None and maker.primitive.name == "convert"
    return node.params["op"] == "sum" and converts and maker.operands[0].type.dtype == np.bool_  # type: ignore[union-attr]


def _dtype_range(dtype: np.dtype[Any]) -> Range:
    """Return the limits of a dtype, but for those that are too far out to reserve memory by."""
    if dtype.kind == "b":
        return Range(0, 1)
    if dtype.itemsize <= 2:
        return Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return Range(0 if dtype.kind == "u" else None, None)


def _arithmetic(name: str, a: Sum, b: Sum) -> Sum | None:
    """Return what is known about the result of an operation on two int64."""
    if name in ("add", "sub"):
        return a + b if name == "add" else a - b
    if name in ("min", "max"):
        if a.at_most(b) or b.at_most(a):
            return a if a.at_most(b) == (name == "min") else b
        low, high = _hull(a, b)
        return _unknown([low], [a, b]) if name == "min" else _unknown([a, b], [high])
    if name == "mul":
        for x, factor in (a, b), (b, a):
            if not factor.terms and isinstance(factor.constant, int):
                return x * factor.constant
        ends = [a.low, b.low, a.high, b.high]
        if a.at_least(0) and b.at_least(0) and all(end is not None for end in ends):
            return _unknown([0], [sizes.product(ends[2:])])  # type: ignore[arg-type]
    if name == "remainder" and b.at_least(1):
        return _unknown([0], [b - Sum(1)])
    if name == "floor_divide" and b.at_least(1) and a.at_least(0):
        exact = not b.terms and a.high is not None
        return _unknown([0], [a, a.high // b.constant if exact else None])  # type: ignore[operator]
    return None


def _derive(node: Node, sums: Mapping[Var, Sum]) -> Sum | None:
    """Return what a node's own meaning tells about its result."""
    name, dtype = node.primitive.name, node.results[0].type.dtype
    if name == "constant":
        return Sum(int(node.params["value"]))
    if dtype != np.int64:
        return None
    if name == "size":
        return Sum(node.params["size"])
    if name == "argreduce":
        return _unknown([0], [extents.ceiling(node.operands[0].type.size) - 1])
    if name == "searchsorted":
        return _unknown([0], [extents.ceiling(node.operands[0].type.shape[-1])])
    if name == "reduce" and _counts_booleans(node):
        return _unknown([0], [extents.ceiling(node.operands[0].type.size)])
    if not all(map(_is_integer, node.operands)):
        return None
    operands = [sums[var] for var in node.operands]
    if name == "convert":
        return operands[0] if np.can_cast(node.operands[0].type.dtype, dtype) else None
    if name == "neg":
        return operands[0] * -1
    if name == "select":
        return _unknown(*([end] for end in _hull(*operands[1:])))
    return _arithmetic(name, *operands) if len(operands) == 2 else None


def _sum_of(var: Var, scope: Scope | None) -> Sum:
    knowledge = _knowledge(scope)
    sums = knowledge.sums

    def learn(var: Var) -> None:
        if var in sums or not _is_integer(var):
            return
        if scope and (outer := scope.outer(var)) is not None:
            sums[var] = _sum_of(outer.variable, outer.scope)
            return
        key, node = _identity(var, scope, _COMPARED_DEPTH), var.node
        if key not in knowledge.by_identity:
            derived = None if node is None or node.primitive.multiple else _derive(node, sums)
            limits = ([end] for end in _dtype_range(var.type.dtype))
            knowledge.by_identity[key] = derived or _unknown(*limits)
        sums[var] = knowledge.by_identity[key]

    for node in ancestors([var], lambda other: other in sums or not _is_integer(other)):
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
    return _hull(sum_of(x))


def declare(x: Tracer, low: Sum, high: Sum) -> None:
    """Promise that an input of the open trace is always from `low` to `high`, both included."""
    _knowledge(x.scope).sums[x.read()] = _unknown([low], [high])
