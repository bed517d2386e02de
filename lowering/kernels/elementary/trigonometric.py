"""The circular functions and their inverses.

An angle is reduced to `q pi/2 + r` with `|r| <= pi/4`, and `r` keeps its digits for every float.
Moderate angles subtract pi/2 piece by piece. Huge ones take the Payne-Hanek path, out of line.
"""

from __future__ import annotations

import contextlib
import math

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Number, kernel
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.coefficients import PI, TWO_OVER_PI
from tensmith.lowering.kernels.elementary.floats import (
    bits_of,
    exact_sum,
    fitted,
    format_of,
    function,
    is_negative,
    odd_series,
    pieces,
    with_sign,
)

# Long numbers are multiplied in limbs of 32 bits.
_LIMB = 0xFFFFFFFF
# An angle up to this, a little under pi/4, is its own `r`.
_SMALL_ANGLE = 0.78
# By width and FMA: the largest moderate angle, and the bits in each piece of pi/2.
_PIECEWISE = {
    (32, True): (2.0**15, (24, 24, 24)),
    (64, True): (2.0**40, (53, 53, 53)),
    (64, False): (2.0**20, (33, 33, 33, 53)),
}


@kernel()
def _payne_hanek(k: Builder, x: Number) -> tuple[Number, Number]:
    """Reduce a float64 scalar, by multiplying it with the 192 bits of 2/pi that count modulo 4."""
    f, bits = format_of(x), bits_of(x)
    mantissa = bits & f.fraction | f.fraction + 1
    table = k.table(np.frombuffer(bytes(8) + TWO_OVER_PI, ">u4").astype(np.uint32))
    start = (bits >> f.mantissa) - (f.bias + f.mantissa - 62)
    words = [table.pointer[(start >> 5) + i].astype(np.uint64) for i in range(7)]
    window = [(words[i] << 32 | words[i + 1]) << (start & 31) >> 32 for i in range(6)]

    digits: list[Number] = []
    carry: Number = 0
    for limb in reversed(window):
        product = (mantissa & _LIMB) * limb
        total = (product & _LIMB) + carry
        digits.insert(0, total & _LIMB)
        carry = (total >> 32) + (product >> 32) + (mantissa >> 32) * limb

    # The top two bits are the quadrant. Read as signed, the rest is the distance to the nearest.
    upper = (digits[0] << 34).view(np.int64).astype(np.float64)
    middle = (digits[1] << 2 | digits[2] >> 30).view(np.int64).astype(np.float64)
    lower = (digits[2] << 34 >> 2 | digits[3]).view(np.int64).astype(np.float64)
    turn, error = exact_sum(upper, middle)
    high, low = pieces(PI / 2**65, 53, 53)
    rest = k.fma(turn, high, k.fma(k.fma(lower, 2.0**-62, error), high, turn * low))
    return digits[0] + (1 << 29) >> 30, rest


@kernel()
def _reduce_huge(
    k: Builder, x: Number, huge: Number, quadrant: Number, rest: Number
) -> tuple[Number, Number]:
    if x.dtype == np.float32:
        q, r = _reduce_in_double(x)
        return k.select(huge, q, quadrant), k.select(huge, r, rest)
    quadrants, rests = k.variable(quadrant), k.variable(rest)
    with k.loop(x.lanes) as i, k.when(huge.astype(np.int64).lane(i) != 0):
        q, r = _payne_hanek(k, x.lane(i))
        quadrants.value, rests.value = quadrants.value.with_lane(i, q), rests.value.with_lane(i, r)
    return quadrants.value, rests.value


def _reduce_in_double(x: Number) -> tuple[Number, Number]:
    quadrant, rest = _reduce(x.astype(np.float64))
    return quadrant.astype(np.uint32), rest.astype(np.float32)


def _reduce(x: Number) -> tuple[Number, Number]:
    """Return an integer with `q` in its low bits, and `r`, for an angle that is not negative."""
    k, f = x.k, format_of(x)
    if (f.bits, k.target.fma) not in _PIECEWISE:
        return _reduce_in_double(x)
    limit, widths = _PIECEWISE[f.bits, k.target.fma]
    quadrant, rest = k.variable(0, f.unsigned, x.lanes), k.variable(x)
    # For a scalar only latency counts, so a small angle skips what would leave it as it is.
    with k.when(x > _SMALL_ANGLE) if x.lanes == 1 else contextlib.nullcontext():
        carrier, r = k.fma(x, 2 / math.pi, f.magic), x
        for piece in pieces(PI / 2, *widths):
            r = k.fma(carrier - f.magic, -piece, r)
        quadrant.value, rest.value = bits_of(carrier), r
        with k.when((x > limit).any(), rare=True):
            huge = (x > limit) & (x < math.inf)
            quadrant.value, rest.value = _reduce_huge(k, x, huge, bits_of(carrier), r)
    return quadrant.value, rest.value


def _bit_as_sign(integer: Number, bit: int, x: Number) -> Number:
    return (integer << format_of(x).bits - 1 - bit).view(x.dtype)


@kernel(inline=None)
def _sine_and_cosine(k: Builder, x: Number) -> tuple[Number, Number]:
    quadrant, r = _reduce(abs(x))
    sine, cosine = odd_series("sin", r), k.fma(r * r, fitted("cos", r * r), 1.0)
    odd = is_negative(_bit_as_sign(quadrant, 0, x))
    sign = (bits_of(_bit_as_sign(quadrant, 1, x)) ^ bits_of(x)).view(x.dtype)
    return (
        with_sign(k.select(odd, cosine, sine), sign),
        with_sign(k.select(odd, sine, cosine), _bit_as_sign(quadrant + 1, 1, x)),
    )


def _from_pair(k: Builder, x: Number, index: int) -> Number:
    """Return the sine or the cosine. Both come from one call, made once for each argument."""
    keys = [f"{name} {x.name}" for name in ("sin", "cos")]
    for available in k.function.available:
        if keys[index] in available:
            return available[keys[index]]
    k.function.available[-1].update(zip(keys, _sine_and_cosine(k, x), strict=True))
    return k.function.available[-1][keys[index]]


@elementary_rule("sin")
def sin(k: Builder, x: Number) -> Number:
    return _from_pair(k, x, 0)


@elementary_rule("cos")
def cos(k: Builder, x: Number) -> Number:
    return _from_pair(k, x, 1)


@elementary_rule("tan")
@function
def tan(k: Builder, x: Number) -> Number:
    quadrant, r = _reduce(abs(x))
    tangent = odd_series("tan", r)
    return with_sign(k.select(is_negative(_bit_as_sign(quadrant, 0, x)), -1 / tangent, tangent), x)


def _right_angles_plus(count: Number, head: Number, tail: Number | None = None) -> Number:
    """Return `count * pi/2 + head + tail`, for a `count` of 0, 1 or 2."""
    k, width = count.k, format_of(count).mantissa + 1
    high, low = pieces(PI / 2, width, width)
    if tail is None:
        return k.fma(count, high, k.fma(count, low, head))
    return k.fma(count, high, head) + k.fma(count, low, tail)


def _arcsine(x: Number) -> tuple[Number, Number, Number]:
    """Return where `|x| > 1/2`, and two terms that sum to `acos(|x|)` there, or to `asin(|x|)`."""
    k, size = x.k, abs(x)
    outer = size > 0.5
    square = k.select(outer, k.fma(size, -0.5, 0.5), size * size)
    head = k.select(outer, square.sqrt() * 2, size)
    return outer, head, head * square * fitted("asin", square)


@elementary_rule("asin")
@function
def asin(k: Builder, x: Number) -> Number:
    outer, head, tail = _arcsine(x)
    complement = _right_angles_plus(k.constant(1, x.dtype), -head, -tail)
    return with_sign(k.select(outer, complement, head + tail), x)


@elementary_rule("acos")
@function
def acos(k: Builder, x: Number) -> Number:
    outer, head, tail = _arcsine(x)
    count = k.select(outer, k.select(x < 0, k.constant(2, x.dtype), 0.0), 1.0)
    sign = k.select(outer, x, -x)
    return _right_angles_plus(count, with_sign(head, sign), with_sign(tail, sign))


def _angle(y: Number, x: Number) -> Number:
    k, rise, run = x.k, abs(y), abs(x)
    steep, one = rise > run, k.constant(1, x.dtype)
    angle = odd_series("atan", k.select(steep, run, rise) / k.select(steep, rise, run))
    angle = k.select(rise == run, k.select(run == 0, run, math.pi / 4), angle)
    count = k.select(steep, one, one - with_sign(one, x))
    return with_sign(_right_angles_plus(count, with_sign(k.select(steep, -angle, angle), x)), y)


@elementary_rule("atan")
@function
def atan(k: Builder, x: Number) -> Number:
    return _angle(x, k.constant(1, x.dtype, x.lanes))


@elementary_rule("atan2")
@function
def atan2(k: Builder, y: Number, x: Number) -> Number:
    return _angle(y, x)
