"""The StableHLO form of each elementwise primitive, on real operands.

Where StableHLO leaves a case open (division by zero, a shift past the width) or lacks a function,
it is spelt out in operations that are defined. Only the special functions use CHLO.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend.primitives.elementwise import complex_dtype, power_by_squaring, real_dtype
from tensmith.lowering.stablehlo.write.text import Tensor

Rule = Callable[..., Tensor]
# Past this, 1 is nothing beside the square, in either precision.
_LARGE = 2.0**28


def _same(name: str) -> Rule:
    return lambda x, *others: x.apply(name, *others)


def _chlo(name: str) -> Rule:
    return lambda *xs: xs[0].writer.op(f"chlo.{name}", xs, xs[0].type)


exp, expm1 = _same("exponential"), _same("exponential_minus_one")
log, log1p, sqrt, atan2 = _same("log"), _same("log_plus_one"), _same("sqrt"), _same("atan2")
floor, _erfc = _same("floor"), _chlo("erfc")


def _bits(x: Tensor) -> Tensor:
    return x.view(f"i{x.dtype.itemsize}")


def _copysign(x: Tensor, y: Tensor) -> Tensor:
    size = abs(x)
    return (_bits(y) < 0).choose(-size, size)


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
    behind = rest.differs(0) & ((rest ^ y) < 0)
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
    quotient = y.equals(0).choose(ratio, _copysign(quotient, ratio))
    return quotient, _copysign(behind.choose(rest + y, rest), y)


def _truncated(x: Tensor, power: Tensor) -> Tensor:
    """Return the reciprocal of an integer `power` of `x`, truncated."""
    return abs(x).equals(1).choose(power, 0)


def _pow(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return x.apply("power", y)

    def step(result: Tensor, base: Tensor, rest: Tensor, left: Tensor) -> list[Tensor]:
        result = (rest & 1).equals(1).choose(result * base, result)
        return [result, base * base, rest.apply("shift_right_logical", 1), left - 1]

    steps = x.writer.constant(np.int64(8 * x.dtype.itemsize))
    power = x.writer.loop([x.like(1), x, y, steps], lambda *state: [state[-1] > 0], step)[0]
    return (y < 0).choose(_truncated(x, power), power)


def _integer_pow(x: Tensor, *, exponent: int) -> Tensor:
    if exponent == 0:
        return x.like(1)
    power: Tensor = power_by_squaring(x, abs(exponent), Tensor.__mul__)
    return power if exponent > 0 else 1 / power if x.dtype.kind == "f" else _truncated(x, power)


def _shift(x: Tensor, y: Tensor, *, left: bool) -> Tensor:
    width = 8 * x.dtype.itemsize
    inside = (y >= 0) & (y < width)
    if not left and x.dtype.kind == "i":
        return x.apply("shift_right_arithmetic", inside.choose(y, width - 1))
    return inside.choose(x.apply("shift_left" if left else "shift_right_logical", y), 0)


def _sign(x: Tensor) -> Tensor:
    return x.equals(0).choose(0, x.like(1) if x.dtype.kind == "u" else x.apply("sign"))


def _convert(x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    if dtype.kind == "c" and x.dtype.kind != "c":
        part = x.astype(real_dtype(dtype))
        return part.retype("complex", dtype, part.like(0))
    return x.differs(0) if dtype.kind == "b" else x.astype(dtype)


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


def _sinh(x: Tensor) -> Tensor:
    size = abs(x)
    grown = expm1(size)
    return _copysign((size < 30).choose((grown + grown / (grown + 1)) * 0.5, _half_exp(size)), x)


def _cosh(x: Tensor) -> Tensor:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    near = log1p(size + square / (1 + sqrt(1 + square)))
    return _copysign((size < _LARGE).choose(near, log(size) + math.log(2)), x)


def _acosh(x: Tensor) -> Tensor:
    excess = x - 1
    near = log1p(excess + sqrt(excess) * sqrt(x + 1))
    return (x < _LARGE).choose(near, log(x) + math.log(2))


def _atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return _copysign(log1p(2 * size / (1 - size)) * 0.5, x)


def _cosine_of_sine(x: Tensor) -> Tensor:
    return sqrt((1 - x) * (1 + x))


def _log_ndtr(x: Tensor) -> Tensor:
    tail = _erfc(abs(x) * math.sqrt(0.5)) * 0.5
    # Far to the left erfc underflows. Laplace's continued fraction gives its ratio to the density.
    fraction = -x
    for n in range(24, 0, -1):
        fraction = n / fraction - x
    far = x * x * -0.5 - log(fraction) - math.log(2 * math.pi) / 2
    return (x > 0).choose(log1p(-tail), (x < -6).choose(far, log(tail)))


RULES: dict[str, Rule] = {
    **{
        name: _same(name) for name in "add and or xor not floor ceil sqrt cbrt log tan tanh".split()
    },
    "sub": _same("subtract"),
    "mul": _same("multiply"),
    "div": _same("divide"),
    "max": _same("maximum"),
    "min": _same("minimum"),
    "round": _same("round_nearest_even"),
    "sin": _same("sine"),
    "cos": _same("cosine"),
    "neg": Tensor.__neg__,
    "abs": Tensor.__abs__,
    "eq": Tensor.equals,
    "ne": Tensor.differs,
    "lt": Tensor.__lt__,
    "le": Tensor.__le__,
    "select": Tensor.choose,
    "bitcast": Tensor.view,
    "convert": _convert,
    "stop_gradient": lambda x: x,
    "barrier": lambda x: x,
    "complex": lambda x, y: x.retype("complex", complex_dtype(x.dtype), y),
    "real": lambda z: z.retype("real", real_dtype(z.dtype)),
    "imag": lambda z: z.retype("imag", real_dtype(z.dtype)),
    "scale": lambda x, y: (x.equals(0) | y.equals(0)).choose(0, x * y),
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "pow": _pow,
    "integer_pow": _integer_pow,
    "sign": _sign,
    "copysign": _copysign,
    "nextafter": _nextafter,
    "trunc": lambda x: (x < 0).choose(x.apply("ceil"), floor(x)),
    "shift_left": lambda x, y: _shift(x, y, left=True),
    "shift_right": lambda x, y: _shift(x, y, left=False),
    "exp": exp,
    "exp2": lambda x: x.like(2).apply("power", x),
    "expm1": expm1,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": log1p,
    "asin": lambda x: atan2(x, _cosine_of_sine(x)),
    "acos": lambda x: atan2(_cosine_of_sine(x), x),
    "atan": lambda x: atan2(x, 1),
    "atan2": atan2,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "hypot": _hypot,
    "erf": _chlo("erf"),
    "erfc": _erfc,
    "erfinv": _chlo("erf_inv"),
    "gammaln": _chlo("lgamma"),
    "digamma": _chlo("digamma"),
    "polygamma": lambda x, *, order: _chlo("polygamma")(x.like(order), x),
    "log_ndtr": _log_ndtr,
}
# The rules that serve complex operands as they are.
TAKE_COMPLEX = frozenset(
    "add sub mul neg scale eq ne select convert real imag stop_gradient barrier".split()
)
