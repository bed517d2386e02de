"""Real arithmetic with operators, in which a primitive says what it does to complex operands.

Compiled code holds a complex array as two planes: its real parts, and its imaginary parts.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Value, find_primitive, type_of


@dataclasses.dataclass(frozen=True, slots=True)
class Plane:
    """A real or boolean value, with operators.

    A `null` plane holds only zeros and NaNs, as the real part of `1j * x` does. Treating it as zero
    would lose signs and NaNs, but its exponential, sine and cosine are free.
    """

    value: Value
    null: bool = False

    @property
    def limits(self) -> np.finfo[Any]:
        return np.finfo(type_of(self.value).dtype)

    def like(self, other: Operand) -> Plane:
        if isinstance(other, Plane):
            return other
        return Plane(full_like(self.value, other), other == 0)

    def apply(self, name: str, *others: Operand, null: bool = False, **params: Any) -> Plane:
        values = [self.like(other).value for other in others]
        return Plane(find_primitive(name).bind(self.value, *values, **params), null)

    def __add__(self, other: Operand) -> Plane:
        return self.apply("add", other, null=self.null and _is_null(other))

    def __sub__(self, other: Operand) -> Plane:
        return self.apply("sub", other, null=self.null and _is_null(other))

    def __rsub__(self, other: float) -> Plane:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Plane:
        return self.apply("mul", other, null=self.null or _is_null(other))

    def __truediv__(self, other: Operand) -> Plane:
        return self.apply("div", other, null=self.null)

    def __neg__(self) -> Plane:
        return self.apply("neg", null=self.null)

    def __abs__(self) -> Plane:
        return self.apply("abs", null=self.null)

    def __lt__(self, other: Operand) -> Plane:
        return self.apply("lt", other)

    def __gt__(self, other: Operand) -> Plane:
        return self.like(other) < self

    def __and__(self, other: Plane) -> Plane:
        return self.apply("and", other)

    def __or__(self, other: Plane) -> Plane:
        return self.apply("or", other)

    def __invert__(self) -> Plane:
        return self.apply("not")

    def equals(self, other: Operand) -> Plane:
        return self.apply("eq", other)

    def with_sign(self, sign: Plane) -> Plane:
        return self.apply("copysign", sign, null=self.null)

    def is_infinite(self) -> Plane:
        return abs(self).equals(math.inf)

    def is_finite(self) -> Plane:
        return abs(self) < math.inf

    def even(self, name: str) -> Plane:
        """Apply a function that is 1 at zero."""
        return self + 1.0 if self.null else self.apply(name)

    def odd(self, name: str) -> Plane:
        """Apply a function that keeps a zero as it is."""
        return self if self.null else self.apply(name)


Operand: TypeAlias = Plane | float


def _is_null(x: Operand) -> bool:
    return x.null if isinstance(x, Plane) else x == 0


def where(condition: Plane, a: Operand, b: Operand) -> Plane:
    """Select. At least one of `a` and `b` is a plane."""
    model = a if isinstance(a, Plane) else b
    assert isinstance(model, Plane)
    return condition.apply("select", model.like(a), model.like(b), null=_is_null(a) and _is_null(b))


class Pair(NamedTuple):
    """A complex value."""

    re: Plane
    im: Plane

    def swapped(self) -> Pair:
        return Pair(self.im, self.re)

    def constant(self, value: float) -> Pair:
        return Pair(self.re.like(value), self.re.like(0.0))

    def is_zero(self) -> Plane:
        return self.re.equals(0.0) & self.im.equals(0.0)

    def exceeds(self, bound: float) -> Plane:
        """Whether either part is larger than `bound`, even if the other is NaN."""
        return (abs(self.re) > bound) | (abs(self.im) > bound)

    def is_infinite(self) -> Plane:
        return self.re.is_infinite() | self.im.is_infinite()

    def converted(self, dtype: Any) -> Pair:
        if type_of(self.re.value).dtype == dtype:
            return self
        return Pair(*(p.apply("convert", null=p.null, dtype=np.dtype(dtype)) for p in self))
