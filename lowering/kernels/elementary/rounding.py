"""The functions that have an exact answer, and the roots.

There is no C library to call, so on a CPU with no rounding instruction these round by arithmetic.
"""

from __future__ import annotations

import math

from tensmith.lowering.codegen.builder import Builder, Number
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.floats import (
    bits_of,
    clamp,
    format_of,
    function,
    halves,
    polynomial,
    with_sign,
)

# The series of (1 + e)^(-1/3).
_INVERSE_CUBE_ROOT = (1, -1 / 3, 2 / 9, -14 / 81, 35 / 243, -91 / 729)


@elementary_rule("round")
def rint(k: Builder, x: Number) -> Number:
    if k.target.rounds:
        return x.rint()
    limit, size = 2.0 ** format_of(x).mantissa, abs(x)
    return k.select(size < limit, with_sign(size + limit - limit, x), x)


@elementary_rule("floor")
def floor(k: Builder, x: Number) -> Number:
    if k.target.rounds:
        return x.floor()
    nearest = rint(k, x)
    return k.select(nearest > x, nearest - 1, nearest)


@elementary_rule("ceil")
def ceil(k: Builder, x: Number) -> Number:
    return x.ceil() if k.target.rounds else -floor(k, -x)


@elementary_rule("trunc")
def trunc(k: Builder, x: Number) -> Number:
    return x.trunc() if k.target.rounds else with_sign(floor(k, abs(x)), x)


@elementary_rule("nextafter")
@function
def nextafter(k: Builder, x: Number, y: Number) -> Number:
    """Step the bits as integers, which are not flushed."""
    f = format_of(x)
    a, b = x.view(f.signed), y.view(f.signed)
    size, goal = a & f.sign - 1, b & f.sign - 1
    stepped = k.select((goal < size) | ((a ^ b) < 0), a - 1, a + 1)
    stepped = k.select(size == 0, b & f.sign | 1, stepped)
    stepped = k.select((a == b) | ((size | goal) == 0), b, stepped)
    return k.select((x != x) | (y != y), x + y, stepped.view(x.dtype))


def _reduce_once(rest: Number, divisor: Number) -> Number:
    """Take from `rest` a multiple of `divisor`, exactly, that clears many of its leading bits."""
    k, f = rest.k, format_of(rest)
    digits = f.mantissa - 3 if k.target.fma else f.mantissa // 2 - 3
    bits = divisor.view(f.signed)
    raised = (rest.view(f.signed) & ~f.fraction | bits & f.fraction) - (digits << f.mantissa)
    step = k.maximum(bits, raised).view(rest.dtype)
    count = trunc(k, rest / step)
    # Scaling towards 1 keeps the low bits from being flushed, and the product from overflowing.
    small, one = step < 1, k.constant(1, rest.dtype)
    scale = k.select(small, one * 2.0**64, 0.5)
    rest, step = rest * scale, step * scale
    for part in (step,) if k.target.fma else halves(step):
        rest = k.fma(-count, part, rest)
    return k.select(rest < 0, rest + step, rest) * k.select(small, one * 2.0**-64, 2.0)


@function
def _fmod(k: Builder, x: Number, y: Number) -> Number:
    defined = (abs(x) < math.inf) & (abs(y) >= format_of(x).tiny)
    rest, divisor = k.variable(k.select(defined, abs(x), math.nan)), abs(y)
    with k.forever():
        before = rest.value
        rest.value = k.select(before >= divisor, _reduce_once(before, divisor), before)
        k.leave(~(rest.value >= divisor).any())
    return with_sign(rest.value, x)


def _is_behind(rest: Number, y: Number) -> Number:
    return (rest != 0) & ((rest < 0) != (y < 0))


@elementary_rule("remainder")
@function
def remainder(k: Builder, x: Number, y: Number) -> Number:
    rest = _fmod(k, x, y)
    return k.select(_is_behind(rest, y), rest + y, rest).copysign(y)


@elementary_rule("floor_divide")
@function
def floor_divide(k: Builder, x: Number, y: Number) -> Number:
    """Divide what the remainder leaves, as NumPy does, so that the two always agree."""
    rest = _fmod(k, x, y)
    quotient = (x - rest) / y
    quotient = k.select(_is_behind(rest, y), quotient - 1, quotient)
    whole = floor(k, quotient)
    whole = k.select(quotient - whole > 0.5, whole + 1, whole)
    return k.select(y == 0, x / y, with_sign(abs(whole).copysign(x), y))


@elementary_rule("hypot")
@function
def hypot(k: Builder, x: Number, y: Number) -> Number:
    f, x, y = format_of(x), abs(x), abs(y)
    large = clamp(k.maximum(x, y), f.tiny, 1 / f.tiny)
    unit = bits_of(k.select(large == large, large, 1.0)) & ~f.fraction
    inverse = (2 * f.one - unit).view(x.dtype)
    a, b = x * inverse, y * inverse
    result = k.fma(a, a, b * b).sqrt() * unit.view(x.dtype)
    return k.select((x == math.inf) | (y == math.inf), math.inf, result)


@elementary_rule("cbrt")
@function
def cbrt(k: Builder, x: Number) -> Number:
    """Start from a third of the bits, read as a float, and correct it twice by binomial series."""
    f, size = format_of(x), abs(x)
    third = bits_of(size) >> 2
    for shift in (2, 4, 8):
        third += third >> shift
    root = (third + (f.one * 2 // 3 - (1 << f.mantissa) // 30)).view(x.dtype)
    series = _INVERSE_CUBE_ROOT[: 2 + f.bits // 16]
    root *= polynomial(k.fma(root * root, root / size, -1.0), series)
    # With an exact square, the last step is good enough to give whole cubes their roots.
    root = halves(root)[0]
    gap = size / (root * root) - root
    root = k.fma(gap, k.fma(gap, (-1 / 9) / root, 1 / 3), root)
    return k.select((size >= f.tiny) & (size < math.inf), with_sign(root, x), x)
