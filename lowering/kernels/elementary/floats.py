"""What the elementary functions share: the fields of a float, exact products, and polynomials.

Every function here treats all lanes alike, so a scalar and a vector give the same bits. A product
whose rounding error is used goes through `rounded`, as LLVM may otherwise fuse it with a sum.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import Number, kernel
from tensmith.lowering.kernels.elementary.coefficients import FITS

# A shorter chain needs more powers of the argument, and so more registers.
_LONGEST_CHAIN = 5


def function(write: Callable[..., Number]) -> Callable[..., Number]:
    """Emit `write` once for each type. LLVM inlines it where it is short or has one caller.

    The result is rounded, so that it has the same bits whether or not it was inlined.
    """

    @functools.wraps(write)
    def finished(*args: Any, **kwargs: Any) -> Number:
        return write(*args, **kwargs).rounded()

    return kernel(inline=None)(finished)


class Format(NamedTuple):
    """A floating-point format. Adding `magic` rounds to an integer, held in the sum's low bits."""

    bits: int
    mantissa: int
    bias: int
    unsigned: np.dtype[Any]
    signed: np.dtype[Any]
    eps: float
    tiny: float
    log_max: float
    magic: float

    @property
    def one(self) -> int:
        """The bits of 1.0."""
        return self.bias << self.mantissa

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def fraction(self) -> int:
        """The mask of the mantissa."""
        return (1 << self.mantissa) - 1


@functools.cache
def _format(dtype: np.dtype[Any]) -> Format:
    info = np.finfo(dtype)
    integers = np.dtype(f"u{dtype.itemsize}"), np.dtype(f"i{dtype.itemsize}")
    limits = float(info.eps), float(info.tiny), math.log(info.max), 1.5 * 2.0**info.nmant
    return Format(info.bits, info.nmant, info.maxexp - 1, *integers, *limits)


def format_of(x: Number) -> Format:
    return _format(x.dtype)


def bits_of(x: Number) -> Number:
    return x.view(format_of(x).unsigned)


def with_sign(magnitude: Number, x: Number) -> Number:
    """Negate `magnitude` where the sign bit of `x` is set."""
    if x.lanes == 1:
        # A scalar would travel to the integer registers and back, which takes longer.
        return magnitude * x.k.constant(1, x.dtype).copysign(x)
    return (bits_of(magnitude) ^ (bits_of(x) & format_of(x).sign)).view(x.dtype)


def is_negative(x: Number) -> Number:
    """Test the sign bit, which `-0.0` has too."""
    return x.view(format_of(x).signed) < 0


def at_most(x: Number, bound: float) -> Number:
    """Cap `x`. NaN stays NaN."""
    return x.k.select(x > bound, bound, x)


def clamp(x: Number, low: float, high: float) -> Number:
    """Bring `x` into an interval. NaN stays NaN."""
    return at_most(x.k.select(x < low, low, x), high)


def pieces(constant: Fraction, *widths: int) -> list[float]:
    """Split a constant into floats of so many significant bits each."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        parts.append(float(round(constant / unit) * unit))
        constant -= Fraction(parts[-1])
    return parts


def halves(x: Number) -> tuple[Number, Number]:
    """Split `x` into the leading half of its bits and the rest."""
    high = (bits_of(x) & -(1 << format_of(x).mantissa // 2 + 1)).view(x.dtype)
    return high, x - high


def excess(a: Number, b: Number, near: Number) -> Number:
    """Return `a * b - near` without rounding the product, which must be close to `near`."""
    if a.k.target.fma:
        return a.k.fma(a, b, -near)
    (a1, a2), (b1, b2) = halves(a), halves(b)
    return a1 * b1 - near + a1 * b2 + a2 * b1 + a2 * b2


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """Return the rounded product and its error."""
    product = (a * b).rounded()
    return product, excess(a, b, product)


def exact_sum(large: Any, small: Number) -> tuple[Number, Number]:
    """Return the rounded sum and its error. `large` is zero or has the larger exponent."""
    total = large + small
    return total, large - total + small


def polynomial(x: Number, coefficients: Sequence[Any]) -> Number:
    """Evaluate by Horner's rule. A long one pairs its terms first, as in Estrin's scheme."""
    if len(coefficients) > _LONGEST_CHAIN:
        pairs = [polynomial(x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
        return polynomial(x * x, pairs)
    return functools.reduce(lambda total, c: x.k.fma(x, total, c), reversed(coefficients))


def fitted(name: str, x: Number) -> Number:
    """Evaluate the polynomial or the rational function that is stored under `name`."""
    numerator, *denominator = (polynomial(x, row) for row in FITS[name, format_of(x).bits])
    return numerator / denominator[0] if denominator else numerator


def odd_series(name: str, x: Number) -> Number:
    """Return `x + x^3 F(x^2)`."""
    square = x * x
    return x.k.fma(x * square, fitted(name, square), x)


def patched(result: Number, wrong: Number, repair: Callable[[], Number]) -> Number:
    """Take the `wrong` lanes from `repair`, which runs only if there are any."""
    k = result.k
    variable = k.variable(result)
    with k.when(wrong.any(), rare=True):
        variable.value = k.select(wrong, repair(), result)
    return variable.value
