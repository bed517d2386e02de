"""Complex arithmetic and elementary functions, written with real primitives.

Arithmetic gives what NumPy's gives. The functions have C99's special values and branch cuts, where
the sign of a zero picks the side, and overflow only if the result does. The inverse trigonometric
ones use the formulas of Kahan's "Branch cuts for complex elementary functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.primitives.planes import Pair, Plane, where
from tensmith.frontend.tracing import type_of

# NumPy multiplies out whole powers below this, which makes the small ones exact.
_WHOLE_POWER_LIMIT = 100
# Each is a float64 and its rounding error.
_LOG_2 = (math.log(2), 2.3190468138462996e-17)
_HALF_PI = (math.pi / 2, 6.123233995736766e-17)


def power_by_squaring(x: Any, exponent: int, multiply: Callable[[Any, Any], Any]) -> Any:
    """Return `x` to a positive power, in any arithmetic."""
    result = x
    for bit in bin(exponent)[3:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, x)
    return result


def _choose(condition: Plane, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.re, b.re), where(condition, a.im, b.im))


def multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def scale(z: Pair, w: Pair) -> Pair:
    return _choose(z.is_zero() | w.is_zero(), z.constant(0.0), multiply(z, w))


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which never squares a part of the divisor."""
    (a, b), (c, d), by_zero = z, w, w.is_zero()
    if d.null:
        ratio, divisor = d * c.like(1.0).with_sign(c), c + abs(d)
        re, im = a + b * ratio, b - a * ratio
    else:
        swap = abs(c) < abs(d)
        (p, q), (large, small) = _choose(swap, z.swapped(), z), _choose(swap, w.swapped(), w)
        ratio = small / large
        divisor = where(by_zero, 0.0, large + small * ratio)
        re, im = p + q * ratio, where(swap, p * ratio - q, q - p * ratio)
    return Pair(where(by_zero, a, re) / divisor, where(by_zero, b, im) / divisor)


def integer_power(z: Pair, *, exponent: int) -> Pair:
    if exponent <= 0:
        one = z.constant(1.0)
        return divide(one, integer_power(z, exponent=-exponent)) if exponent else one
    result: Pair = power_by_squaring(z, exponent, multiply)
    return result


def _halved_if_huge(x: Plane) -> tuple[Plane, Plane]:
    """Halve an exponent whose power overflows, as that power times a sine may not."""
    huge = abs(x) > math.floor(math.log(x.limits.max))
    return huge, where(huge, x * 0.5, x)


def _polar(modulus: Plane, angle: Plane) -> Pair:
    """Return `modulus * exp(1j * angle)`, where zeros and infinities absorb a NaN."""
    re, im = modulus * angle.even("cos"), modulus * angle.odd("sin")
    lost, vanishes = ~angle.is_finite(), modulus.equals(0.0)
    re = where(lost & (vanishes | modulus.equals(math.inf)), modulus, re)
    return Pair(
        re, where(angle.equals(0.0) | (lost & vanishes), angle.like(0.0).with_sign(angle), im)
    )


def exp(z: Pair) -> Pair:
    x, y = z
    if x.null:
        return Pair(y.even("cos") + x, where(y.equals(0.0), y, y.odd("sin") + x))
    huge, reduced = _halved_if_huge(x)
    modulus = reduced.apply("exp")
    factor = where(huge, modulus, 1.0)
    re, im = modulus * y.even("cos") * factor, modulus * y.odd("sin") * factor
    lost = x.is_infinite() & ~y.is_finite()
    im = where(lost & (x < 0.0), 0.0, im)
    return Pair(where(lost, modulus, re), where(y.equals(0.0), y, im))


def expm1(z: Pair) -> Pair:
    x, y = z
    whole, half_sine = exp(z), (y * 0.5).odd("sin")
    near = x.odd("expm1") * y.even("cos") - half_sine * half_sine * 2.0
    return Pair(where(abs(x) < 1.0, near, whole.re - 1.0), whole.im)


def _in_double(function: Callable[..., Pair]) -> Callable[..., Pair]:
    """A power magnifies the rounding of its exponent, which spare digits absorb."""

    def widened(*operands: Pair) -> Pair:
        result = function(*(z.converted(np.float64) for z in operands))
        return result.converted(type_of(operands[0].re.value).dtype)

    return widened


class _Wide(NamedTuple):
    """A float64 and its rounding error."""

    high: Plane
    low: Plane

    def plus(self, other: _Wide) -> _Wide:
        high = self.high + other.high
        share = high - self.high
        error = (self.high - (high - share)) + (other.high - share)
        return _Wide(high, error + (self.low + other.low))

    def times(self, x: Plane) -> _Wide:
        high, low = _product(self.high, x)
        return _Wide(high, low + self.low * x)

    def or_else(self, plain: Plane) -> _Wide:
        """Take infinities, NaNs and signed zeros from `plain`, as two floats lose them."""
        usable = (abs(self.low) < 1.0) & ~(self.high.equals(0.0) & plain.equals(0.0))
        return _Wide(where(usable, self.high, plain), where(usable, self.low, 0.0))


def _halves(x: Plane) -> tuple[Plane, Plane]:
    """Split a float64 into two of 26 bits each, whose products are exact (Veltkamp's method)."""
    spread = x * 2.0**27 + x
    high = spread - (spread - x)
    return high, x - high


def _product(x: Plane, y: Plane) -> _Wide:
    """Dekker's method. Each multiplication is exact, so fusing it with a sum changes nothing."""
    (a, b), (c, d) = _halves(x), _halves(y)
    head, middle = a * c, a * d + b * c
    high = head + middle
    return _Wide(high, (head - high) + middle + b * d)


def _multiple(x: Plane, constant: tuple[float, float]) -> _Wide:
    return _Wide(*map(x.like, constant)).times(x)


def _wide_polar(modulus: Plane, angle: _Wide) -> Pair:
    """Do what `_polar` does, and then turn the result by the angle's rounding error."""
    z = _polar(modulus, angle.high)
    turned = multiply(z, Pair(angle.low.even("cos"), angle.low.odd("sin")))
    return _choose(angle.low.equals(0.0) | modulus.equals(0.0) | ~modulus.is_finite(), z, turned)


def _multiplied_out(z: Pair, count: Plane) -> Pair:
    """Return `z**count` by squaring, where `count` is whole and below `_WHOLE_POWER_LIMIT`."""
    # The first factor replaces the 1, since multiplying an infinite one by 1 + 0j would give NaN.
    product, square, started = z.constant(1.0), z, count < 0.0
    for _ in range(_WHOLE_POWER_LIMIT.bit_length()):
        half = (count * 0.5).apply("floor")
        odd = half * 2.0 < count
        product = _choose(odd, _choose(started, multiply(product, square), square), product)
        count, square, started = half, multiply(square, square), started | odd
    return product


def _wide_log(z: Pair, modulus: Plane) -> tuple[_Wide, _Wide, Plane]:
    """Return the parts of `log(z)`, and the relative error of the rounded `modulus`.

    Powers of 2 and of 1j are taken out exactly, so only a logarithm below 1 is rounded.
    """
    twos = (modulus.apply("log2") + 0.5).apply("floor")
    # 2**-1022 is the least normal float64. A smaller factor could be flushed to 0.
    twos = where(twos > 1022.0, 1022.0, twos)
    factor = (-twos).apply("exp2")
    x, y, r = z.re * factor, z.im * factor, modulus * factor
    excess = _product(x, x).plus(_product(y, y)).plus(_product(r, -r))
    error = (excess.high + excess.low) / (r * r * 2.0)
    size = _multiple(twos, _LOG_2).plus(_Wide(r.apply("log"), error))

    steep = abs(x) < abs(y)
    quarters = where(steep, 1.0, where(x < 0.0, x.like(2.0), 0.0)).with_sign(y)
    rest = (where(steep, -x, y) / where(steep, y, x)).apply("atan")
    return size, _multiple(quarters, _HALF_PI).plus(_Wide(rest, x.like(0.0))), error


@_in_double
def exp2(z: Pair) -> Pair:
    return _wide_polar(z.re.even("exp2"), _multiple(z.im, _LOG_2).or_else(z.im * math.log(2)))


@_in_double
def power(z: Pair, w: Pair) -> Pair:
    """Return `exp(w * log(z))`, with that exponent in two floats, or a whole power's product."""
    (c, d), (size, angle), radius = w, log(z), absolute(z)
    real, count = d.equals(0.0), abs(c)
    wide_size, wide_angle, error = _wide_log(z, radius)
    modulus, correction = radius.apply("pow", c), where(abs(c * error) < 1.0, c * error, 0.0)
    phase = wide_angle.times(c)
    if not d.null:
        growth = wide_size.times(c).plus(wide_angle.times(-d)).or_else(c * size - d * angle)
        modulus = where(real, modulus, growth.high.apply("exp"))
        correction, phase = where(real, correction, growth.low), phase.plus(wide_size.times(d))
    phase = phase.or_else(c * angle + d.apply("scale", size))
    general = _wide_polar(modulus * correction.apply("exp"), phase)

    whole = real & c.equals(c.apply("floor")) & (count < _WHOLE_POWER_LIMIT)
    product = _multiplied_out(z, count)
    product = _choose(c < 0.0, divide(z.constant(1.0), product), product)

    at_zero = where(c > 0.0, c.like(0.0), math.nan)
    result = _choose(whole, product, general)
    return _choose(z.is_zero() & ~w.is_zero(), Pair(at_zero, at_zero), result)


def absolute(z: Pair) -> Plane:
    return z.re.apply("hypot", z.im)


def _sides(z: Pair) -> tuple[Plane, Plane]:
    """Return `a` and `t`, where `abs(z)**2 == a**2 * (1 + t)` and `t <= 1`."""
    x, y = abs(z.re), abs(z.im)
    large, small = _choose(x < y, Pair(y, x), Pair(x, y))
    ratio = where(large.equals(small), 1.0, small / large)
    infinite = z.is_infinite()
    return where(infinite, math.inf, large), where(infinite, 0.0, ratio * ratio)


def log(z: Pair, name: str = "log", base: float = math.e) -> Pair:
    large, excess = _sides(z)
    angle = z.im.apply("atan2", z.re)
    size = large.apply(name) + excess.apply("log1p") * (0.5 / math.log(base))
    return Pair(size, angle if name == "log" else angle * (1 / math.log(base)))


def log1p(z: Pair) -> Pair:
    x, y = z
    large, excess = _sides(Pair(x + 1.0, y))
    near = (abs(x) < 0.25) & (abs(y) < 0.5)
    large, excess = where(near, 1.0, large), where(near, x * (x + 2.0) + y * y, excess)
    return Pair(large.apply("log") + excess.apply("log1p") * 0.5, y.apply("atan2", x + 1.0))


def sqrt(z: Pair) -> Pair:
    x, y = z
    # Scaling towards 1 keeps the sum below from overflowing, and its half from being flushed.
    shrink = z.exceeds(1.0)
    factor = where(shrink, x.like(0.25), 4.0)
    scaled = Pair(abs(x) * factor, y * factor)
    large = ((scaled.re + absolute(scaled)) * 0.5).apply("sqrt") * where(shrink, x.like(2.0), 0.5)
    small = abs(y) / where(large.equals(0.0), 1.0, large * 2.0)
    re, im = _choose(x < 0.0, Pair(small, large), Pair(large, small))
    infinite = y.is_infinite()
    return Pair(where(infinite, math.inf, re), where(infinite, y, im.with_sign(y)))


def _hyperbolic(z: Pair, *, sine: bool) -> Pair:
    x, y = z
    huge, reduced = _halved_if_huge(x)
    odd, even = reduced.odd("sinh"), reduced.even("cosh")
    factor = where(huge, even * 2.0, 1.0)
    first, second = (odd, even) if sine else (even, odd)
    re, im = first * y.even("cos") * factor, second * y.odd("sin") * factor
    lost, flat = ~y.is_finite(), x.equals(0.0)
    re = where(lost & ((flat | x.is_infinite()) if sine else x.is_infinite()), first, re)
    if sine:
        return Pair(re, where(y.equals(0.0), y, im))
    return Pair(re, where(y.equals(0.0), y * x.like(1.0).with_sign(x), where(lost & flat, 0.0, im)))


def tanh(z: Pair) -> Pair:
    x, y = z
    sinh, cosh, sin, cos = x.odd("sinh"), x.even("cosh"), y.odd("sin"), y.even("cos")
    divisor = sinh * sinh + cos * cos
    # From here on exp(-2|x|) is below eps, so the real part is 1 or -1, and sinh may overflow.
    far = (abs(x) > -0.6 * math.log(x.limits.eps)) & (y.is_finite() | x.is_infinite())
    decayed = sin * cos * 4.0 * (abs(x) * -2.0).apply("exp")
    re = where(far, x.like(1.0).with_sign(x), where(x.equals(0.0), x, sinh * cosh / divisor))
    im = where(far, decayed, sin * cos / divisor)
    settled = y.equals(0.0) | (x.is_infinite() & ~y.is_finite())
    return Pair(re, where(settled, y.like(0.0).with_sign(y), im))


def _arcsine_parts(z: Pair) -> tuple[Plane, Plane, Plane]:
    """Return the real parts of asin and acos, and the imaginary part of asin."""
    x, y = z
    below, above = sqrt(Pair(1.0 - x, -y)), sqrt(Pair(x + 1.0, y))
    far = z.exceeds(1 / float(x.limits.eps))
    height = (below.re * above.im - below.im * above.re).apply("asinh")
    height = where(far, log(z).re + math.log(2), height).with_sign(y)
    sine = x.apply("atan2", where(far, abs(y), below.re * above.re - below.im * above.im))
    rise, run = _choose(far, Pair(abs(y), x), Pair(below.re, above.re))
    cosine = rise.apply("atan2", run) * where(far, x.like(1.0), 2.0)
    on_axis = x.equals(0.0)
    return where(on_axis, x, sine), where(on_axis, math.pi / 2, cosine), height


def asin(z: Pair) -> Pair:
    angle, _, height = _arcsine_parts(z)
    return Pair(angle, height)


def acos(z: Pair) -> Pair:
    _, angle, height = _arcsine_parts(z)
    return Pair(angle, -height)


def acosh(z: Pair) -> Pair:
    _, angle, height = _arcsine_parts(z)
    return Pair(abs(height), angle.with_sign(z.im))


def atanh(z: Pair) -> Pair:
    x, y = abs(z.re), z.im
    eps, gap = float(x.limits.eps), 1.0 - x
    re = (x * 4.0 / (gap * gap + y * y)).apply("log1p") * 0.25
    # Next to the pole, y * y may underflow.
    re = where(gap.equals(0.0) & (abs(y) < eps), (math.log(2) - abs(y).apply("log")) * 0.5, re)
    far, (large, excess) = z.exceeds(1 / eps), _sides(z)
    re = where(far, x / large / large / (excess + 1.0), re)
    re = where(z.is_infinite() | x.equals(0.0), 0.0, re)
    im = (y * 2.0).apply("atan2", gap * (x + 1.0) - y * y) * 0.5
    known = far & y.equals(y) & (x.equals(x) | y.is_infinite())
    return Pair(re.with_sign(z.re), where(known, y.like(math.pi / 2).with_sign(y), im))


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """Return `z -> -1j * function(1j * z)`, for an odd function that commutes with `conj`."""
    return lambda z: function(z.swapped()).swapped()


def sinh(z: Pair) -> Pair:
    return _hyperbolic(z, sine=True)


def cosh(z: Pair) -> Pair:
    return _hyperbolic(z, sine=False)


def cos(z: Pair) -> Pair:
    return cosh(Pair(-z.im, z.re))


def log2(z: Pair) -> Pair:
    return log(z, "log2", 2)


def log10(z: Pair) -> Pair:
    return log(z, "log10", 10)


def equal(z: Pair, w: Pair) -> Plane:
    return z.re.equals(w.re) & z.im.equals(w.im)


def not_equal(z: Pair, w: Pair) -> Plane:
    return z.re.apply("ne", w.re) | z.im.apply("ne", w.im)


sin, tan, atan, asinh = map(_turned, (sinh, tanh, atanh, asin))
