"""Integers as sums of multiples of unknowns, from which their limits follow.

An unknown, such as a loop's counter, may have limits, which are sums of older unknowns. Putting
limits in place of unknowns, newest first, bounds an integer by sizes. Equal sums are equal
integers, however they were written.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.transforms import extents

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

    @property
    def number(self) -> int | None:
        """The value, if it is the same in every call."""
        return self.constant if not self.terms and isinstance(self.constant, int) else None

    def factor(self, unknown: Unknown) -> int:
        """Return how many times this holds an unknown."""
        return dict(self.terms).get(unknown, 0)

    def equals(self, other: Sum) -> bool:
        """Tell whether `self == other` is certain."""
        return self.at_most(other) and other.at_most(self)

    @property
    def is_unknown(self) -> bool:
        """Whether this is one unknown, and nothing more."""
        return self.constant == 0 and [factor for _, factor in self.terms] == [1]

    def upper_sums(self, kept: Container[Unknown] = ()) -> Iterator[Sum]:
        """Yield sums that this never exceeds, and that hold no unknowns but the `kept` ones."""
        place = max((i for i, term in enumerate(self.terms) if term[0] not in kept), default=None)
        if place is None:
            yield self
            return
        unknown, factor = self.terms[place]
        rest = Sum(self.constant, self.terms[:place] + self.terms[place + 1 :])
        for limit in unknown.highs if factor > 0 else unknown.lows:
            yield from (rest + limit * factor).upper_sums(kept)

    def _upper_limits(self) -> list[Size]:
        return [own.constant for own in itertools.islice(self.upper_sums(), _MOST_LIMITS)]

    @property
    def high(self) -> Size | None:
        """A size that this never exceeds, if there is one."""
        limits = self._upper_limits()
        return functools.reduce(sizes.minimum, limits) if limits else None

    @property
    def low(self) -> Size | None:
        """A size that this is never below, if there is one."""
        high = (self * -1).high
        return None if high is None else -high

    def at_most(self, other: Sum | Size) -> bool:
        """Tell whether `self <= other` is certain."""
        excess = self - (other if isinstance(other, Sum) else Sum(other))
        return any(sizes.known(limit, 0) for limit in excess._upper_limits())

    def at_least(self, other: Sum | Size) -> bool:
        """Tell whether `self >= other` is certain."""
        return (other if isinstance(other, Sum) else Sum(other)).at_most(self)


Limit = Sum | Size | None


class Range(NamedTuple):
    """The least and the greatest value that an integer may have. None is no limit."""

    low: Size | None
    high: Size | None


def between(lows: Sequence[Limit], highs: Sequence[Limit]) -> Sum:
    """Return a new unknown, which is at least each of `lows` and at most each of `highs`."""

    def sums(limits: Sequence[Limit]) -> list[Sum]:
        return [x if isinstance(x, Sum) else Sum(x) for x in limits if x is not None]

    return Sum(0, ((Unknown(sums(lows), sums(highs)), 1),))


def hull(*parts: Sum) -> Range:
    """Return a range that holds each of the sums."""

    def widest(ends: list[Any], pick: Any) -> Any:
        return None if any(end is None for end in ends) else functools.reduce(pick, ends)

    lows, highs = [part.low for part in parts], [part.high for part in parts]
    return Range(widest(lows, sizes.minimum), widest(highs, sizes.maximum))


def is_integer(var: Var) -> bool:
    """Tell whether a value is one integer or boolean."""
    return not var.type.shape and var.type.dtype.kind in "biu"


def of_dtype(dtype: np.dtype[Any]) -> Sum:
    """Return any integer of a dtype. Limits past 16 bits are too far out to reserve memory by."""
    if dtype.kind == "b":
        return between([0], [1])
    if dtype.itemsize <= 2:
        return between([int(np.iinfo(dtype).min)], [int(np.iinfo(dtype).max)])
    return between([0] if dtype.kind == "u" else [], [])


def _extreme(name: str, a: Sum, b: Sum) -> Sum:
    if a.at_most(b) or b.at_most(a):
        return a if a.at_most(b) == (name == "min") else b
    low, high = hull(a, b)
    return between([low], [a, b]) if name == "min" else between([a, b], [high])


def _product(a: Sum, b: Sum) -> Sum | None:
    for x, other in (a, b), (b, a):
        if (factor := other.number) is not None:
            return x * factor
    a_high, b_high = a.high, b.high
    if a_high is None or b_high is None or not (a.at_least(0) and b.at_least(0)):
        return None
    return between([0], [a_high * b_high])


def arithmetic(name: str, a: Sum, b: Sum) -> Sum | None:
    """Return what is known about the result of the primitive `name` on two int64."""
    if name in ("add", "sub"):
        return a + b if name == "add" else a - b
    if name in ("min", "max"):
        return _extreme(name, a, b)
    if name == "mul":
        return _product(a, b)
    if name == "remainder" and b.at_least(1):
        return a if a.at_least(0) and a.at_most(b - Sum(1)) else between([0], [b - Sum(1)])
    if name == "floor_divide" and b.at_least(1) and a.at_least(0):
        high, divisor = a.high, b.number
        return between([0], [a, None if high is None or divisor is None else high // divisor])
    return None


def _comparison(name: str, a: Sum, b: Sum) -> Sum | None:
    """Return a comparison as 0 or 1, if it is decided."""
    if name in ("eq", "ne"):
        differ = (a - b).at_least(1) or (b - a).at_least(1)
        return Sum(int(differ == (name == "ne"))) if differ or a == b else None
    if name not in ("lt", "le"):
        return None
    margin = b - a - Sum(int(name == "lt"))
    return Sum(1) if margin.at_least(0) else Sum(0) if margin.at_most(-1) else None


def _counts_booleans(node: Node) -> bool:
    maker = node.operands[0].node
    if node.params["op"] != "sum" or maker is None or maker.primitive.name != "convert":
        return False
    return maker.operands[0].type.dtype.kind == "b"


def _count_or_position(node: Node) -> Sum | None:
    """Bound an integer that a node finds in an array."""
    name, shape = node.primitive.name, node.operands[0].type.shape
    if name == "argreduce":
        return between([0], [extents.ceiling(sizes.product(shape)) - 1])
    if name == "searchsorted" or (name == "reduce" and _counts_booleans(node)):
        return between([0], [extents.ceiling(sizes.product(shape))])
    return None


def derive(node: Node, sums: Mapping[Var, Sum]) -> Sum | None:
    """Return what a node's meaning tells about its integer result, given its integer operands."""
    if node.primitive.multiple:
        return None
    name, dtype = node.primitive.name, node.results[0].type.dtype
    if name in ("constant", "size"):
        return Sum(node.params["size"] if name == "size" else int(node.params["value"]))
    if dtype not in (np.int64, np.bool_):
        return None
    if not all(map(is_integer, node.operands)):
        return _count_or_position(node) if dtype == np.int64 else None
    operands = [sums[var] for var in node.operands]
    if dtype == np.bool_:
        return _comparison(name, *operands) if len(operands) == 2 else None
    if name == "convert":
        return operands[0] if np.can_cast(node.operands[0].type.dtype, dtype) else None
    if name in ("neg", "stop_gradient"):
        return operands[0] * (-1 if name == "neg" else 1)
    if name == "select":
        test, on_true, on_false = operands
        if test.number is not None:
            return on_true if test.number else on_false
        low, high = hull(on_true, on_false)
        return between([low], [high])
    return arithmetic(name, *operands) if len(operands) == 2 else None
