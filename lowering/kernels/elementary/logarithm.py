"""Logarithms, the inverse hyperbolic functions, and powers.

Each writes its argument as `2^n (1 + f)` with `1 + f` within a factor of sqrt(2) of 1, and uses
`log(1 + f) = 2 atanh(s)`, where `s = f / (2 + f)`. Arguments that are not positive, finite and
normal are repaired behind a branch.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Number, kernel
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.coefficients import LOG10_2
from tensmith.lowering.kernels.elementary.exponential import exp_of_sum, ln2_pieces, short_exp2
from tensmith.lowering.kernels.elementary.floats import (
    bits_of,
    clamp,
    exact_product,
    exact_sum,
    excess,
    fitted,
    format_of,
    function,
    is_negative,
    patched,
    pieces,
    with_sign,
)
from tensmith.lowering.kernels.elementary.rounding import rint


def _decompose(x: Number) -> tuple[Number, Number, Number]:
    """Return `n`, `x / 2^n`, and `n` in the place of the exponent field."""
    f = format_of(x)
    offset = bits_of(x) - int(np.array(math.sqrt(0.5), x.dtype).view(f.unsigned))
    field = offset & ~f.fraction
    # Few CPUs convert vectors of 64-bit integers, so n is read from the low bits of a float.
    if f.bits == 64:
        magic = int(np.float64(f.magic).view(np.uint64))
        n = (offset + f.one >> f.mantissa | magic).view(x.dtype) - (f.magic + f.bias)
    else:
        n = (offset.view(f.signed) >> f.mantissa).astype(x.dtype)
    return n, (bits_of(x) - field).view(x.dtype), field


def _small_log(f: Number, divisor: Number, start: Number) -> Number:
    """Return `start + log(1 + f) - f`, where `divisor` is `2 + f`."""
    k, s = f.k, f / divisor
    square = s * s
    return k.fma(-s, k.fma(-square, fitted("log", square), f), start)


def _assemble(n: Number, f: Number, divisor: Number) -> Number:
    high, low = ln2_pieces(n)
    return n.k.fma(n, high, _small_log(f, divisor, n.k.fma(n, low, f)))


def _is_irregular(x: Number) -> Number:
    """Tell, with one comparison, whether `x` is other than positive, finite and normal."""
    f = format_of(x)
    unit = 1 << f.mantissa
    return x.view(f.signed) + unit < 2 * unit


def _guarded(result: Number, x: Number) -> Number:
    """Repair a logarithm of `x` where that is not positive and finite."""
    k = x.k
    return patched(
        result,
        _is_irregular(x),
        lambda: k.select(abs(x) < format_of(x).tiny, -math.inf, k.select(x < 0, math.nan, x)),
    )


@elementary_rule("log")
@function
def log(k: Builder, x: Number) -> Number:
    n, m, _ = _decompose(x)
    return _guarded(_assemble(n, m - 1, m + 1), x)


@elementary_rule("log2")
@function
def log2(k: Builder, x: Number) -> Number:
    n, m, _ = _decompose(x)
    return _guarded(k.fma(_small_log(m - 1, m + 1, m - 1), math.log2(math.e), n), x)


@elementary_rule("log10")
@function
def log10(k: Builder, x: Number) -> Number:
    f, (n, m, _) = format_of(x), _decompose(x)
    high, low = pieces(LOG10_2, f.mantissa // 2, f.mantissa + 1)
    return _guarded(
        k.fma(n, high, k.fma(_small_log(m - 1, m + 1, m - 1), math.log10(math.e), n * low)), x
    )


def log_of_sum(base: Any, x: Number, doublings: Number | None = None) -> Number:
    """Return `log((base + x) * 2^doublings)` for a `base` of 0 or 1, without rounding the sum."""
    f, x = format_of(x), x.rounded()
    total = x + base
    n, m, field = _decompose(total)
    # Twice 2^-n is a float for every n.
    scale = (f.one + (1 << f.mantissa) - field).view(x.dtype)
    fraction = x.k.fma((x - (total - base)) * scale, 0.5, m - 1)
    n = n if doublings is None else n + doublings
    return _guarded(_assemble(n, fraction, fraction + 2), total)


@elementary_rule("log1p")
@function
def log1p(k: Builder, x: Number) -> Number:
    return k.select(abs(x) < format_of(x).eps / 4, x, log_of_sum(1.0, x))


def _log_of_root_sum(x: Number, near: Number) -> Number:
    """Return `log1p(near)`, or `log(2 x)` where `x` is too large for the square inside `near`."""
    k, far = x.k, x > 1 / format_of(x).eps
    return log_of_sum(1.0, k.select(far, x, near), k.select(far, k.constant(1, x.dtype), 0.0))


@elementary_rule("asinh")
@function
def asinh(k: Builder, x: Number) -> Number:
    size, square = abs(x), x * x
    result = _log_of_root_sum(size, size + square / ((square + 1).sqrt() + 1))
    return k.select(size < format_of(x).eps, x, with_sign(result, x))


@elementary_rule("acosh")
@function
def acosh(k: Builder, x: Number) -> Number:
    t = k.select(x < 1, math.nan, x - 1)
    return _log_of_root_sum(x, t + k.fma(t, t, t + t).sqrt())


@elementary_rule("atanh")
@function
def atanh(k: Builder, x: Number) -> Number:
    size = abs(x)
    result = log_of_sum(1.0, (size + size) / (1 - size)) * 0.5
    return k.select(size < format_of(x).eps, x, with_sign(result, x))


def _long_log(x: Number) -> tuple[Number, Number]:
    """Return `log(x)` as the sum of two float64, good to about 63 bits."""
    k, (n, m, _) = x.k, _decompose(x)
    divisor, divisor_error = exact_sum(1.0, m)
    inverse = 1 / divisor
    s = ((m - 1) * inverse).rounded()
    s_error = k.fma(s, divisor_error, excess(s, divisor, m - 1)) * inverse * -2

    # log(m) = 2 s + s^3 w, whose second term is large enough to need its rounding errors too.
    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(s, square)
    lead, lead_error = pieces(Fraction(2, 3), 53, 53)
    w, w_error = exact_sum(lead, square * fitted("power_log", square))
    term, term_error = exact_product(cube, w)
    term_error = k.fma(cube, w_error + lead_error, term_error)
    term_error = k.fma(k.fma(s, square_error, cube_error), w, term_error)

    high, low = ln2_pieces(x)
    part, part_error = exact_sum(s + s, term)
    total, total_error = exact_sum(n * high, part)
    small = k.fma(s_error, k.fma(square, square, square), s_error) + term_error + part_error
    return total, k.fma(n, low, total_error + small)


def _positive_power(x: Number, y: Number) -> Number:
    k = x.k
    if x.dtype == np.float32:
        n, m, _ = _decompose(x)
        n, m, y = (v.astype(np.float64) for v in (n, m, clamp(y, -1e30, 1e30)))
        s = (m - 1) / (m + 1)
        return short_exp2(k.fma(s, fitted("short_log2", s * s), n) * y).astype(np.float32)
    (high, low), y = _long_log(x), clamp(y, -1e300, 1e300)
    product, error = exact_product(y, high)
    return exp_of_sum(product, k.fma(y, low, error))


@kernel()
def _irregular_power(k: Builder, x: Number, y: Number, power: Number) -> Number:
    """Apply C99's rules, given `power`, which is `|x|^y` where that is regular."""
    size = abs(x)
    vanishes = size < format_of(x).tiny
    extreme = k.select(vanishes == (y < 0), k.constant(math.inf, x.dtype), 0.0)
    power = k.select(vanishes | (size == math.inf), extreme, power)
    whole = rint(k, y) == y
    odd = whole & (rint(k, y * 0.5) != y * 0.5) & (abs(y) >= 1)
    power = k.select(odd & is_negative(x), -power, power)
    undefined = ((x < 0) & ~_is_irregular(size) & ~whole) | (x != x) | (y != y)
    return k.select((x == 1) | (y == 0), 1.0, k.select(undefined, math.nan, power))


@elementary_rule("pow")
@function
def power(k: Builder, x: Number, y: Number) -> Number:
    result = _positive_power(abs(x), y)
    return patched(result, _is_irregular(x) | (y != y), lambda: _irregular_power(k, x, y, result))
