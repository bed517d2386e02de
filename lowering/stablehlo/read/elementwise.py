"""Rules for the elementwise operations that are a primitive, or nearly one.

StableHLO's division and remainder truncate, its sign keeps -0, and its bools add as `or`. Where
the specification leaves a case open, such as a division by zero, the result is XLA's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.shape import broadcast, full_like
from tensmith.frontend.tracing import Value, find_primitive, type_of
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation, Rule
from tensmith.lowering.stablehlo.spelling import SAME, UNCHECKED


def _kind(operation: Operation) -> str:
    return type_of(operation.operands[0]).dtype.kind


@reads("stablehlo.real", "stablehlo.imag")
def _part(operation: Operation) -> Value:
    """A real operand is allowed too."""
    return (e.real if operation.name == "stablehlo.real" else e.imag)(*operation.operands)


def _same(name: str, kinds: str) -> Rule:
    primitive = find_primitive(name)

    def rule(operation: Operation) -> Any:
        if _kind(operation) not in kinds:
            return NotImplemented
        return primitive.apply(operation.operands, {})

    return rule


for _name, (_operation, _kinds) in SAME.items():
    reads(f"stablehlo.{_operation}")(_same(_name, _kinds))


@reads("stablehlo.add", "stablehlo.multiply")
def _on_bools(operation: Operation) -> Value:
    return (e.or_ if operation.name == "stablehlo.add" else e.and_)(*operation.operands)


@reads("stablehlo.power")
def _integer_power(operation: Operation) -> Value:
    return e.pow_(*operation.operands)


def _is_zero(x: Value) -> Value:
    return e.eq(x, full_like(x, 0))


def _is_division_of_sizes(operation: Operation) -> bool:
    """Tell whether nothing is negative and no divisor 0, so that truncating is rounding down."""
    x, y = map(operation.known, operation.operands)
    if x is None or y is None:
        return False
    divisors_fit = all(sizes.known(0, size) and size != 0 for size in y.flat)
    return divisors_fit and all(sizes.known(0, size) for size in x.flat)


def _truncated_quotient(x: Value, y: Value) -> Value:
    """Return the quotient of integers, or 0 where the divisor is."""
    quotient = e.floor_divide(x, y)
    if type_of(x).dtype.kind == "u":
        return quotient
    inexact = e.ne(e.mul(quotient, y), x)
    negative = e.lt(quotient, full_like(x, 0))
    return e.add(quotient, e.convert(e.and_(inexact, negative), type_of(x).dtype))


@reads("stablehlo.divide")
def _integer_divide(operation: Operation) -> Value:
    x, y = operation.operands
    if _is_division_of_sizes(operation):
        return e.floor_divide(x, y)
    all_ones = full_like(x, ~operation.dtype.type(0))
    return e.select(_is_zero(y), all_ones, _truncated_quotient(x, y))


@reads("stablehlo.remainder")
def _remainder(operation: Operation) -> Any:
    x, y = operation.operands
    if _kind(operation) == "c":
        return NotImplemented
    if _kind(operation) == "f":
        # Not `copysign` and `abs` of `x`, whose derivatives vanish at 0.
        negative = e.lt(e.copysign(full_like(x, 1), x), full_like(x, 0))
        rest = e.remainder(e.select(negative, e.neg(x), x), e.abs_(y))
        return e.select(negative, e.neg(rest), rest)
    if _is_division_of_sizes(operation):
        return e.remainder(x, y)
    return e.sub(x, e.mul(_truncated_quotient(x, y), y))


@reads("stablehlo.sign")
def _inexact_sign(operation: Operation) -> Value:
    (x,) = operation.operands
    if _kind(operation) == "f":
        return e.select(_is_zero(x), e.stop_gradient(x), e.sign(x))
    modulus = e.one_for_zero(e.abs_(x))
    return e.complex_(e.div(e.real(x), modulus), e.div(e.imag(x), modulus))


@reads("stablehlo.shift_right_arithmetic", "stablehlo.shift_right_logical")
def _shift_right(operation: Operation) -> Value:
    kind = "u" if operation.name.endswith("logical") else "i"
    working = f"{kind}{operation.dtype.itemsize}"
    x, count = (e.bitcast(value, working) for value in operation.operands)
    return e.bitcast(e.shift_right(x, count), operation.dtype)


@reads("stablehlo.compare")
def _compare(operation: Operation) -> Any:
    direction = operation.attribute("comparison_direction")
    if operation.attribute("compare_type") == "TOTALORDER" and _kind(operation) == "f":
        return NotImplemented
    if direction in ("EQ", "NE"):
        return (e.eq if direction == "EQ" else e.ne)(*operation.operands)
    if _kind(operation) == "c":
        return NotImplemented
    x, y = operation.operands[:: -1 if direction in ("GT", "GE") else 1]
    return (e.lt if direction in ("LT", "GT") else e.le)(x, y)


def _like(value: Value, model: Value) -> Value:
    """Repeat a scalar to the shape of `model`. Any other value has that shape."""
    return value if type_of(value).ndim else broadcast(value, type_of(model).shape, ())


@reads("stablehlo.select")
def _select(operation: Operation) -> Value:
    mask, on_true, on_false = operation.operands
    return e.select(_like(mask, on_true), on_true, on_false)


@reads("stablehlo.clamp")
def _clamp(operation: Operation) -> Any:
    low, x, high = operation.operands
    if _kind(operation) == "c":
        return NotImplemented
    return e.min_(e.max_(x, _like(low, x)), _like(high, x))


def _saturated(x: Value, dtype: np.dtype[Any]) -> Value:
    """Convert floats to integers: NaN gives 0, and what is out of range the nearest integer."""
    limits = np.iinfo(dtype)
    # One past the largest integer is a power of two, which a float holds exactly.
    above = e.le(full_like(x, float(limits.max + 1)), x)
    below = e.le(x, full_like(x, float(limits.min)))
    inside = e.convert(e.masked(e.and_(e.eq(x, x), e.not_(e.or_(above, below))), x), dtype)
    inside = e.select(below, full_like(inside, limits.min), inside)
    return e.select(above, full_like(inside, limits.max), inside)


@reads("stablehlo.convert")
def _convert(operation: Operation) -> Value:
    (x,), dtype = operation.operands, operation.dtype
    if _kind(operation) == "c" and dtype.kind != "c":
        x = e.real(x)
    # The specification leaves it open what a float out of range gives. JAX promises the nearest.
    open_ended = type_of(x).dtype.kind == "f" and dtype.kind in "iu"
    if open_ended and not operation.attribute(UNCHECKED):
        return _saturated(x, dtype)
    return e.convert(x, dtype)


@reads("stablehlo.bitcast_convert")
def _bitcast(operation: Operation) -> Any:
    (x,), dtype = operation.operands, operation.dtype
    own = type_of(x).dtype
    if own.itemsize != dtype.itemsize or not {own.kind, dtype.kind} <= set("iuf"):
        return NotImplemented
    return e.bitcast(x, dtype)
