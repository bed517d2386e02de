"""Exponentials and hyperbolic functions, none with a table.

Each writes its argument as `n log(2) + r` with `|r| <= log(2) / 2`, takes a polynomial in `r`, and
builds `2^n` in the exponent field. Only `exp`, the commonest, saves its clamps by a branch.
"""

from __future__ import annotations

import math

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Number
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.coefficients import LN2
from tensmith.lowering.kernels.elementary.floats import (
    at_most,
    bits_of,
    clamp,
    exact_sum,
    fitted,
    format_of,
    function,
    odd_series,
    pieces,
    with_sign,
)


def ln2_pieces(x: Number) -> list[float]:
    """Split log(2) so that the first piece times any exponent is exact."""
    f = format_of(x)
    return pieces(LN2, f.mantissa - f.bias.bit_length(), f.mantissa + 1)


def _nearest(x: Number, factor: float, offset: int) -> tuple[Number, Number]:
    """Round `x * factor` to `n`. Also return a float with `n + offset` in its low bits."""
    magic = format_of(x).magic + offset
    carrier = x + magic if factor == 1 else x.k.fma(x, factor, magic)
    return carrier - magic, carrier


def _reduce(x: Number, offset: int) -> tuple[Number, Number]:
    """Return `r` and the carrier of `n + offset`, where `x = n log(2) + r`."""
    n, carrier = _nearest(x, 1 / math.log(2), offset)
    for piece in ln2_pieces(x):
        x = x.k.fma(n, -piece, x)
    return x, carrier


def _power_of_two(carrier: Number) -> Number:
    return (bits_of(carrier) << format_of(carrier).mantissa).view(carrier.dtype)


def _scaled(x: Number, carrier: Number) -> Number:
    """Return `x * 2^n` from the carrier of `n + 2 * bias`. Two factors reach past either end."""
    exponent, shift = bits_of(carrier), format_of(x).mantissa
    half = exponent >> 1
    return x * (half << shift).view(x.dtype) * (exponent - half << shift).view(x.dtype)


def _within_range(x: Number, unit: float = 1.0) -> Number:
    """Clamp an exponent to just past where its power is 0 or infinite."""
    f = format_of(x)
    return clamp(x, (math.log(f.eps) - f.log_max - 1) / unit, (f.log_max + 1) / unit)


def _small_expm1(r: Number) -> Number:
    return r.k.fma(r * r, fitted("exp", r), r)


@elementary_rule("exp")
@function
def exp(k: Builder, x: Number) -> Number:
    f = format_of(x)
    r, carrier = _reduce(x, f.bias)
    small, power = _small_expm1(r), _power_of_two(carrier)
    # Rounded on its own, small * power could be flushed.
    result = k.variable(k.fma(small, power, power) if k.target.fma else (small + 1) * power)
    # Compared as integers, NaN is out of range too.
    limit = int(np.array(f.log_max - 2, x.dtype).view(f.signed))
    with k.when((x.view(f.signed) & f.sign - 1 > limit).any(), rare=True):
        edge = k.select(x < 0, 0.0, x + math.inf)
        within = abs(x) < f.log_max + 1
        result.value = k.select(within, _scaled(small + 1, carrier + f.bias), edge)
    return result.value


@elementary_rule("exp2")
@function
def exp2(k: Builder, x: Number) -> Number:
    x = _within_range(x, math.log(2))
    n, carrier = _nearest(x, 1, 2 * format_of(x).bias)
    return _scaled(_small_expm1((x - n) * math.log(2)) + 1, carrier)


def exp_of_sum(high: Number, low: Number) -> Number:
    """Return `exp(high + low)` in float64, within a quarter of an ulp before the last rounding."""
    k, x, (first, second) = high.k, _within_range(high), ln2_pieces(high)
    n, carrier = _nearest(x, 1 / math.log(2), 2 * format_of(x).bias)
    low = k.select(x == high, low, 0.0)
    r, r_error = exact_sum(k.fma(n, -first, x), k.fma(n, -second, low))
    head, head_error = exact_sum(1.0, r)
    tail = k.fma(r * r, fitted("power_exp", r), k.fma(r_error, head, head_error))
    return _scaled(head + tail, carrier)


def short_exp2(x: Number) -> Number:
    """Return `2^x` in float64, with just the digits and the range that float32 needs."""
    x = clamp(x, -200, 200)
    n, carrier = _nearest(x, 1, format_of(x).bias)
    r = x - n
    return x.k.fma(r, fitted("short_exp2", r), 1.0) * _power_of_two(carrier)


def moderate_expm1(x: Number, shift: int = 0) -> Number:
    """Return `expm1(x) / 2^shift`, where `exp(x) / 2^shift` is well inside the range."""
    r, carrier = _reduce(x, format_of(x).bias - shift)
    power = _power_of_two(carrier)
    return x.k.fma(power, _small_expm1(r), power - 0.5**shift)


@elementary_rule("expm1")
@function
def expm1(k: Builder, x: Number) -> Number:
    f = format_of(x)
    half = moderate_expm1(clamp(x, math.log(f.eps) - 3, f.log_max + 0.1), 1)
    return k.select(abs(x) < f.eps / 4, x, half + half)


def _hyperbolic(x: Number, *, sine: bool) -> Number:
    """Apply the addition formula to `n log(2)` and `r`, at a quarter of the size to stay finite."""
    k, f = x.k, format_of(x)
    r, carrier = _reduce(at_most(abs(x), f.log_max + 0.8), f.bias - 3)
    origin = f.magic + f.bias - 3
    up, down = _power_of_two(carrier), _power_of_two(2 * origin - at_most(carrier, origin + 64))
    same, other = (up - down, up + down) if sine else (up + down, up - down)
    square = r * r
    return (same + k.fma(other, odd_series("sinh", r), same * square * fitted("cosh", square))) * 4


@elementary_rule("sinh")
@function
def sinh(k: Builder, x: Number) -> Number:
    return k.select(abs(x) < format_of(x).eps, x, with_sign(_hyperbolic(x, sine=True), x))


@elementary_rule("cosh")
@function
def cosh(k: Builder, x: Number) -> Number:
    return _hyperbolic(x, sine=False)


@elementary_rule("tanh")
@function
def tanh(k: Builder, x: Number) -> Number:
    """Apply the addition formula, where `tanh(n log(2) / 2) = (2^n - 1) / (2^n + 1)`."""
    f = format_of(x)
    size = at_most(abs(x), 3 - math.log(f.eps) / 2)
    n, carrier = _nearest(size, 2 / math.log(2), f.bias)
    # The slope falls faster than the error in n log(2) grows, so one piece of log(2) is enough.
    r = k.fma(n, -math.log(2) / 2, size)
    power, small = _power_of_two(carrier), odd_series("tanh", r)
    below, above = power - 1, power + 1
    return with_sign(k.fma(above, small, below) / k.fma(below, small, above), x)
