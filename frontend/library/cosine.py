"""The discrete cosine transforms of the types 1 to 4, through the Fourier transform."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.library.fourier import Norm, fft, irfft, resized, rfft
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.elementary import exp, sqrt
from tensmith.frontend.ops.indexing import take
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import flip, moveaxis, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_size,
    cast,
    check_option,
    dtype_of,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import complex_, complex_dtype
from tensmith.frontend.primitives.shape import iota, slice_axis
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value

__all__ = ["dct", "idct"]

_INVERSES = {1: 1, 2: 3, 3: 2, 4: 4}


def _span(x: Value, start: Size, count: Size, step: int = 1) -> Value:
    return slice_axis(x, x.ndim - 1, start, count, step)


def _twiddles(x: Value, count: Size, offset: float = 0.0) -> Value:
    """Return `exp(-i pi (k + offset) / (2 n))` for `k` below `count`, and the length `n` of `x`."""
    angles = e.divide((iota(count) + offset) * math.pi, 2 * shape_of(x)[-1])
    return cast(exp(-1j * angles), complex_dtype(dtype_of(x)))


def _first(x: Value, n: Size) -> Value:
    return e.real(rfft(concat([x, flip(_span(x, 1, n - 2), -1)], -1)))


def _second(x: Value, n: Size) -> Value:
    """Makhoul's method: transform the even elements followed by the odd ones in reverse."""
    folded = concat([_span(x, 0, (n + 1) // 2, 2), flip(_span(x, 1, n // 2, 2), -1)], -1)
    z = rfft(folded) * (2 * _twiddles(x, n // 2 + 1))
    return concat([e.real(z), flip(-e.imag(_span(z, 1, (n - 1) // 2)), -1)], -1)


def _third(x: Value, n: Size) -> Value:
    half, k = n // 2 + 1, iota(n)
    mirrored = _span(flip(resized(x, x.ndim - 1, n + 1), -1), 0, half)
    z = complex_(_span(x, 0, half), -mirrored) * e.conj(_twiddles(x, half))
    places = e.where(k % 2 == 0, k // 2, e.subtract(n - 1, k // 2))
    return take(irfft(z, n, norm="forward"), places, -1)


def _fourth(x: Value, n: Size) -> Value:
    return 2 * e.real(_span(fft(x * _twiddles(x, n), 2 * n), 0, n) * _twiddles(x, n, 0.5))


def _transform(
    x: ArrayLike,
    kind: int,
    n: Any,
    axis: int,
    norm: Norm,
    orthogonalize: bool | None,
    *,
    inverse: bool,
) -> Value:
    check_option("type", kind, _INVERSES)
    check_option("norm", norm, (None, "backward", "ortho", "forward"))
    kind = _INVERSES[kind] if inverse else kind
    value, axis = with_axis(promote_inexact(x)[0], axis)
    length, least = shape_of(value)[axis] if n is None else as_size(n, "n"), 2 if kind == 1 else 1
    sizes.require(least, length, lambda: f"the transform needs {least} points, and got {length}")
    value, dtype = moveaxis(resized(value, axis, length), axis, -1), np.finfo(value.dtype).dtype
    k, period = iota(length), 2 * (length + 1 - least)
    # An orthogonal transform weighs the ends of its symmetric sides differently.
    ends = (k == 0) | (e.equal(k, length - 1) & (kind == 1))
    weights = cast(e.where(ends, math.sqrt(2), 1), dtype)
    is_weighted = norm == "ortho" if orthogonalize is None else orthogonalize
    if is_weighted and kind in (1, 3):
        value = value * weights
    rule = {1: _first, 2: _second, 3: _third, 4: _fourth}[kind]
    result = e.by_parts(lambda part: rule(part, length), value)
    if is_weighted and kind in (1, 2):
        result = result * (1 / weights)
    if norm == "ortho":
        result = result * cast(1 / sqrt(period), dtype)
    elif inverse != (norm == "forward"):
        result = result * cast(e.divide(1, period), dtype)
    return moveaxis(result, -1, axis)


@array_function("fft.dct")
def dct(
    x: ArrayLike,
    type: int = 2,
    n: Size | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> Value:
    """Return the discrete cosine transform along an axis, cut or padded to `n` points.

    `orthogonalize` weighs the ends as an orthogonal transform does. "ortho" has it by default.

    >>> ts.fft.dct([1.0, 1.0]).tolist()
    [4.0, 0.0]
    """
    return _transform(x, type, n, axis, norm, orthogonalize, inverse=False)


@array_function("fft.idct")
def idct(
    x: ArrayLike,
    type: int = 2,
    n: Size | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> Value:
    """Return the inverse of `dct` with the same `type` and `norm`.

    >>> ts.fft.idct([4.0, 0.0]).tolist()
    [1.0, 1.0]
    """
    return _transform(x, type, n, axis, norm, orthogonalize, inverse=True)
