"""Spherical harmonics, by the recurrence of the normalised Legendre functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend.api.loops import fori_loop
from tensmith.frontend.library.special.pointwise import magnitude, with_slopes
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.elementary import cos, sin, sqrt
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_real,
    as_value,
    broadcast_values,
    cast,
    check_kind,
    dtype_of,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import complex_, complex_dtype
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Value, concrete

# Up to this known degree the recurrence is unrolled, and so fuses into one loop.
_UNROLLED_DEGREE = 16
# The recurrence runs on values times this, so that `sin(theta)**m` underflows that much later.
_HEADROOM = 2.0**900


def _legendre(highest: int | None, n: Value, m: Value, theta: Value) -> Value:
    """Climb the diagonal to the degree `abs(m)`, and then the column to the degree `n`."""
    order, sine, cosine = cast(abs(m), np.float64), magnitude(sin(theta)), cos(theta)

    def step(degree: Any, pair: tuple[Value, Value]) -> tuple[Value, Value]:
        last, before = pair
        on_diagonal = degree <= order
        gain = sqrt((4.0 * degree * degree - 1) / (degree * degree - order * order))
        down = -sqrt(1 + 0.5 / degree) * sine * last
        value = where(on_diagonal, down, gain * (cosine * last - before))
        return where(degree <= n, value, last), where(on_diagonal, 0.0, last / gain)

    like = broadcast_values(theta, n, m)[0]
    pair = full_like(like, _HEADROOM / math.sqrt(4 * math.pi)), full_like(like, 0.0)
    if highest is not None and highest <= _UNROLLED_DEGREE:
        for degree in range(1, highest + 1):
            pair = step(degree, pair)
    else:
        end = reductions.max(n, initial=0) if highest is None else highest
        pair = fori_loop(1, end + 1, step, pair)
    sign = where((m < 0) & (m % 2 == 1), -1 / _HEADROOM, 1 / _HEADROOM)
    return where(order <= n, pair[0] * sign, 0.0)


@array_function("special.sph_harm_y")
def sph_harm_y(
    n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0
) -> Value:
    """Return the spherical harmonic of degree `n` and order `m`, or 0 where `abs(m) > n`.

    `theta` is the polar angle and `phi` the azimuth. The Condon-Shortley phase is included.

    >>> ts.special.sph_harm_y([0, 1], 0, 0.0, 0.0)
    array([0.28209479+0.j, 0.48860251+0.j])
    """
    if diff_n:
        raise ArgumentError("diff_n must be 0; take derivatives with ts.jvp or ts.grad")
    whole = [as_value(n), as_value(m)]
    for value in whole:
        check_kind(dtype_of(value), "iu")
    degree, order = (cast(value, np.int64) for value in whole)
    angles = [as_real(angle) for angle in promote_inexact(theta, phi)]
    polar, azimuth = (cast(angle, np.float64) for angle in angles)
    known = concrete(degree)
    formula = functools.partial(_legendre, None if known is None else int(known.max(initial=0)))
    size, phase = with_slopes(formula, [degree, order, polar], {}), order * azimuth
    result = complex_(size * cos(phase), size * sin(phase))
    return cast(result, complex_dtype(dtype_of(angles[0])))
