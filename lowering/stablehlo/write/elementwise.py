"""The StableHLO form of each elementwise primitive that `spelling.SAME` lacks.

Where StableHLO leaves a case open, such as a division by zero, or lacks a function, it is spelt out
in operations that are defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.elementwise import power_by_squaring
from tensmith.lowering.stablehlo.spelling import UNCHECKED
from tensmith.lowering.stablehlo.write.forms import arithmetic, standard
from tensmith.lowering.stablehlo.write.text import Tensor, Writer

# Past this, 1 is nothing beside the square, in either precision.
_LARGE = 2.0**28


def _operation(name: str) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(name, *others)


exp, expm1 = _operation("exponential"), _operation("exponential_minus_one")
log, log1p = _operation("log"), _operation("log_plus_one")
sqrt, atan2, floor = _operation("sqrt"), _operation("atan2"), _operation("floor")

# Standard operations.

for _name, _method in {
    "eq": Tensor.equals,
    "ne": Tensor.differs,
    "lt": Tensor.__lt__,
    "le": Tensor.__le__,
    "select": Tensor.choose,
    "barrier": Tensor.barrier,
}.items():
    standard(_name)(lambda w, result, *operands, method=_method: method(*operands))


@standard("convert")
def _convert(w: Writer, result: Type, x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return w.op("convert", [x], result, **{UNCHECKED: "true"})
    return x.astype(dtype)


@standard("bitcast")
def _bitcast(w: Writer, result: Type, x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    return x.view(dtype)


@standard("shift_right")
def _shift_right(w: Writer, result: Type, x: Tensor, count: Tensor) -> Tensor:
    kind = "arithmetic" if x.dtype.kind == "i" else "logical"
    return w.plain(f"shift_right_{kind}", [x, count], result)


# Decompositions.


def _bits(x: Tensor) -> Tensor:
    return x.view(f"i{x.dtype.itemsize}")


@arithmetic("copysign")
def copysign(x: Tensor, y: Tensor) -> Tensor:
    size = abs(x)
    return (_bits(y) < 0).choose(-size, size)


@arithmetic("nextafter")
def _nextafter(x: Tensor, y: Tensor) -> Tensor:
    bits = _bits(x)
    moved = (x < y).equals(x > 0).choose(bits + 1, bits - 1)
    least = (_bits(y) & np.iinfo(bits.dtype).min) | 1
    result = x.equals(0).choose(least, moved).view(x.dtype)
    return (x.differs(x) | y.differs(y)).choose(np.nan, x.equals(y).choose(y, result))


def _integer_divmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype.kind == "u":
        safe = y.apply("maximum", 1)
        return y.equals(0).choose(0, x / safe), x % safe
    # The least integer over -1 overflows, so that divisor is taken out along with 0.
    special = y.equals(0) | y.equals(-1)
    safe = special.choose(1, y)
    rest = x % safe
    behind = rest.differs(0) & (rest < 0).differs(y < 0)
    quotient = special.choose(x * y, x / safe - behind.astype(x.dtype))
    return quotient, behind.choose(rest + y, rest)


def _divmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype.kind != "f":
        return _integer_divmod(x, y)
    rest, ratio = x % y, x / y
    behind = rest.differs(0) & (rest < 0).differs(y < 0)
    nearly = (x - rest) / y - behind.astype(x.dtype)
    below = floor(nearly)
    quotient = below + (nearly - below > 0.5).astype(x.dtype)
    quotient = y.equals(0).choose(ratio, copysign(quotient, ratio))
    return quotient, copysign(behind.choose(rest + y, rest), y)


def _truncated(x: Tensor, power: Tensor) -> Tensor:
    """Return the reciprocal of an integer `power` of `x`, truncated."""
    return abs(x).equals(1).choose(power, 0)


@arithmetic("pow")
def _whole_power(x: Tensor, y: Tensor) -> Tensor:
    """XLA's `power` of integers reads only six bits of the exponent."""

    def step(result: Tensor, base: Tensor, rest: Tensor, left: Tensor) -> list[Tensor]:
        result = (rest & 1).equals(1).choose(result * base, result)
        return [result, base * base, rest.apply("shift_right_logical", 1), left - 1]

    steps = x.writer.size(8 * x.dtype.itemsize)
    power = x.writer.loop([x.like(1), x, y, steps], lambda *state: [state[-1] > 0], step)[0]
    return (y < 0).choose(_truncated(x, power), power)


@arithmetic("integer_pow")
def _integer_pow(x: Tensor, *, exponent: int) -> Tensor:
    if exponent == 0:
        return x.like(1)
    power: Tensor = power_by_squaring(x, abs(exponent), Tensor.__mul__)
    return power if exponent > 0 else 1 / power if x.dtype.kind == "f" else _truncated(x, power)


@arithmetic("sign")
def _sign(x: Tensor) -> Tensor:
    return x.equals(0).choose(0, x.like(1) if x.dtype.kind == "u" else x.apply("sign"))


@arithmetic("hypot")
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = abs(x), abs(y)
    large, small = x.apply("maximum", y), x.apply("minimum", y)
    ratio = small / large
    result = large.equals(0).choose(0, large * sqrt(1 + ratio * ratio))
    return (x.equals(np.inf) | y.equals(np.inf)).choose(np.inf, result)


def _half_exp(x: Tensor) -> Tensor:
    """Return `exp(x) / 2`, which is finite a little longer than `exp(x)` is."""
    root = exp(x * 0.5)
    return (x < 80).choose(exp(x) * 0.5, root * 0.5 * root)


@arithmetic("sinh")
def _sinh(x: Tensor) -> Tensor:
    size = abs(x)
    grown = expm1(size)
    return copysign((size < 30).choose((grown + grown / (grown + 1)) * 0.5, _half_exp(size)), x)


@arithmetic("cosh")
def _cosh(x: Tensor) -> Tensor:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@arithmetic("asinh")
def _asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    near = log1p(size + square / (1 + sqrt(1 + square)))
    return copysign((size < _LARGE).choose(near, log(size) + math.log(2)), x)


@arithmetic("acosh")
def _acosh(x: Tensor) -> Tensor:
    excess = x - 1
    near = log1p(excess + sqrt(excess) * sqrt(x + 1))
    return (x < _LARGE).choose(near, log(x) + math.log(2))


@arithmetic("atanh")
def _atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return copysign(log1p(2 * size / (1 - size)) * 0.5, x)


def _cosine_of_sine(x: Tensor) -> Tensor:
    return sqrt((1 - x) * (1 + x))


@arithmetic("scale", "complex scale")
def _scale(x: Tensor, y: Tensor) -> Tensor:
    zero = x.like(0)
    return (x.equals(zero) | y.equals(zero)).choose(zero, x * y)


@arithmetic("complex conj")
def _conjugate(z: Tensor) -> Tensor:
    re, im = (z.retype(part, np.finfo(z.dtype).dtype) for part in ("real", "imag"))
    return re.retype("complex", z.dtype, -im)


# The modulus of an unsigned integer is itself.
arithmetic("abs", "stop_gradient", "complex stop_gradient")(lambda x: x)
arithmetic("floor_divide")(lambda x, y: _divmod(x, y)[0])
arithmetic("remainder")(lambda x, y: _divmod(x, y)[1])
arithmetic("trunc")(lambda x: (x < 0).choose(x.apply("ceil"), floor(x)))
arithmetic("exp2")(lambda x: x.like(2).apply("power", x))
arithmetic("log2")(lambda x: log(x) / math.log(2))
arithmetic("log10")(lambda x: log(x) / math.log(10))
arithmetic("asin")(lambda x: atan2(x, _cosine_of_sine(x)))
arithmetic("acos")(lambda x: atan2(_cosine_of_sine(x), x))
arithmetic("atan")(lambda x: atan2(x, 1))
