"""The gamma function and the exponential integral at complex arguments."""

from __future__ import annotations

import math

import numpy as np

from tensmith.frontend.api.loops import fori_loop
from tensmith.frontend.library.special.pointwise import in_lanes
from tensmith.frontend.library.special.stirling import (
    LOG_ROOT_TWO_PI,
    STIRLING_START,
    is_odd,
    stirling_rest,
)
from tensmith.frontend.ops.elementary import exp, expm1, log
from tensmith.frontend.ops.elementwise import copysign, imag, real, rint, where
from tensmith.frontend.tracing import Value

# The series of E1 loses `exp(abs(z) + Re z)` to cancellation. It serves while that exponent and
# `abs(z)` are below these. Elsewhere the continued fraction has converged after as many terms.
_SERIES_LOSS, _SERIES_RADIUS, _TERMS = 1.5, 50.0, 160


def gamma(z: Value) -> Value:
    """Stirling's series, after a shift away from 0, and a reflection of the left half plane."""
    left = real(z) < 0.5
    right = where(left, 1 - z, z)
    is_near = abs(right) < STIRLING_START
    base = where(is_near, right, 1.0)
    shifts = where(is_near, math.prod(base + k for k in range(int(STIRLING_START))), 1.0)
    far = where(is_near, right + STIRLING_START, right)
    logarithm = (far - 0.5) * log(far) - far + LOG_ROOT_TWO_PI + stirling_rest(far)
    # The large factor of `sin(pi z)` joins the exponent, so that neither overflows alone.
    nearest = rint(real(z))
    unit = where(imag(z) < 0, -1j * math.pi, 1j * math.pi)
    turn = unit * (z - nearest)
    power = exp(where(left, turn - logarithm, logarithm))
    reflection = where(is_odd(nearest), -2.0, 2.0) * unit * shifts / expm1(2 * turn)
    result = power * where(left, reflection, 1 / shifts)
    return where(left & (turn == 0), complex(math.nan, math.nan), result)


def _series_and_fraction(near: Value, far: Value) -> Value:
    """Return the sum of `-(-z)^n / (n n!)` at `near`, plus `exp(z) E1(z)` at `far`."""

    def step(k: Value, pair: tuple[Value, Value]) -> tuple[Value, Value]:
        n, (series, fraction) = float(_TERMS) - k, pair
        return near * (1 / n - series) * (1 / n), n * n / (far + (2 * n + 1) - fraction)

    series, fraction = fori_loop(0, _TERMS, step, (0 * near, 0 * far))
    return where(near == 0, 1 / (far + 1 - fraction), series)


def exp1(z: Value) -> Value:
    """E1, with its cut along the negative axis."""
    size = abs(z)
    is_near = (size + real(z) < _SERIES_LOSS) & (size < _SERIES_RADIUS)
    part = in_lanes(_series_and_fraction, where(is_near, z, 0.0), where(is_near, 1.0, z))
    on_cut = (imag(z) == 0) & (real(z) < 0)
    far = exp(-z) * part - 1j * where(on_cut, copysign(math.pi, imag(z)), 0.0)
    return where(is_near, part - np.euler_gamma - log(z), far)
