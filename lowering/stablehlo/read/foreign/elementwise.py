"""Rules for the elementwise operations that are several primitives.

Complex numbers are ordered by their real parts, and then by their imaginary parts.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensmith.frontend.library.fused import multiply_add
from tensmith.frontend.library.special import expit
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.shape import broadcast, full_like
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign import bits
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


def _less(a: Value, b: Value, last: Callable[..., Value] = e.lt) -> Value:
    """Compare in the total order. `last` compares the part that decides in the end."""
    if not e.is_complex(a):
        return last(bits.in_total_order(a), bits.in_total_order(b))
    tied = e.and_(e.eq(e.real(a), e.real(b)), last(e.imag(a), e.imag(b)))
    return e.or_(e.lt(e.real(a), e.real(b)), tied)


@reads("stablehlo.compare")
def _compare(operation: Operation) -> Value:
    direction = operation.attribute("comparison_direction")
    if direction in ("EQ", "NE"):
        return (e.eq if direction == "EQ" else e.ne)(*map(bits.in_total_order, operation.operands))
    a, b = operation.operands[:: -1 if direction in ("GT", "GE") else 1]
    return _less(a, b, e.lt if direction in ("LT", "GT") else e.le)


def _complex_maximum(a: Value, b: Value) -> Value:
    return e.select(_less(b, a), a, b)


def _complex_minimum(a: Value, b: Value) -> Value:
    return e.select(_less(a, b), a, b)


def _complex_clamp(low: Value, x: Value, high: Value) -> Value:
    low, high = (broadcast(y, type_of(x).shape, range(type_of(y).ndim)) for y in (low, high))
    return _complex_minimum(_complex_maximum(x, low), high)


def _complex_atan2(y: Value, x: Value) -> Value:
    radius = e.sqrt(e.add(e.mul(x, x), e.mul(y, y)))
    return e.times(e.log(e.div(e.add(x, e.times(y, 1j)), radius)), -1j)


def _complex_cbrt(z: Value) -> Value:
    modulus, angle = e.cbrt(e.abs_(z)), e.times(e.atan2(e.imag(z), e.real(z)), 1 / 3)
    return e.complex_(e.mul(modulus, e.cos(angle)), e.mul(modulus, e.sin(angle)))


def _logistic(x: Value) -> Value:
    one = full_like(x, 1)
    return e.div(one, e.add(one, e.exp(e.neg(x)))) if e.is_complex(x) else expit(x)


def _round_half_away(x: Value) -> Value:
    whole = e.trunc(x)
    far = e.le(full_like(x, 0.5), e.abs_(e.sub(x, whole)))
    return e.select(far, e.add(whole, e.sign(x)), whole)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "maximum": _complex_maximum,
    "minimum": _complex_minimum,
    "clamp": _complex_clamp,
    "atan2": _complex_atan2,
    "cbrt": _complex_cbrt,
    # These three are newer than IREE's parser, which passes them on unverified.
    "exp2": e.exp2,
    "log2": e.log2,
    "fma": multiply_add,
    "rsqrt": lambda x: e.div(full_like(x, 1), e.sqrt(x)),
    "logistic": _logistic,
    "round_nearest_afz": _round_half_away,
    "is_finite": lambda x: e.lt(e.abs_(x), full_like(x, np.inf)),
    "popcnt": bits.population_count,
    "count_leading_zeros": bits.count_leading_zeros,
}


@reads(*(f"stablehlo.{name}" for name in _FUNCTIONS))
def _function(operation: Operation) -> Value:
    return _FUNCTIONS[operation.name.removeprefix("stablehlo.")](*operation.operands)


@reads("stablehlo.bitcast_convert")
def _bitcast_convert(operation: Operation) -> Value:
    return bits.bitcast_convert(operation.operands[0], operation.dtype)


@reads("stablehlo.reduce_precision")
def _reduce_precision(operation: Operation) -> Value:
    widths = map(operation.attribute, ("exponent_bits", "mantissa_bits"))
    return bits.reduce_precision(operation.operands[0], *widths)
