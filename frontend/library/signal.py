"""Convolutions and correlations of any rank, as in `scipy.signal`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.api.branches import cond
from tensmith.frontend.api.functions import Function
from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.library import fourier
from tensmith.frontend.ops.elementary import log2
from tensmith.frontend.ops.elementwise import conj, rint
from tensmith.frontend.ops.manipulation import flip, moveaxis
from tensmith.frontend.ops.padding import pad
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    cast,
    check_option,
    check_rank,
    common_shape,
    dtype_of,
    normalise_axes,
    promote,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.correlation import correlation
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_BOUNDARIES |= {"pad": "constant", "circular": "wrap", "symmetric": "symmetric"}
# Three transforms of `n` points take as long as so many times `n log2(n)` direct products.
_FFT_PRICE = 24
# With a symbolic size, only the direct method is compiled for so few taps.
_FEW_TAPS = 512
# A symbolic length is rounded up to a power of 2 with at most this exponent.
_MOST_DOUBLINGS = 30
Margins = Sequence[tuple[Size, Size]]


def _fits(small: Value, large: Value) -> bool:
    return all(map(sizes.known, shape_of(small), shape_of(large)))


def _operands(in1: ArrayLike, in2: ArrayLike, mode: str, *, commutes: bool) -> list[Value]:
    """Return the signal and the taps. The smaller array is the taps, where the order is free."""
    check_option("mode", mode, ("full", "same", "valid"))
    x, taps = promote(as_value(in1), as_value(in2))
    if x.ndim != taps.ndim:
        raise ShapeError(f"the shapes {shape_of(x)} and {shape_of(taps)} differ in rank")
    for size in (*shape_of(x), *shape_of(taps)):
        sizes.require(1, size, lambda: "neither array may be empty")
    is_free = mode == "valid" or mode == "full" and commutes
    return [taps, x] if is_free and _fits(x, taps) else [x, taps]


def _margins(taps: Value, mode: str) -> Margins:
    """Return the padding, on each side of each axis, that a convolution in `mode` needs."""
    return [
        {"full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2), "valid": (0, 0)}[mode]
        for k in shape_of(taps)
    ]


def _direct(padded: Value, taps: Value) -> Value:
    dtype = dtype_of(taps)
    counted = np.int64 if dtype.kind == "b" else dtype
    return cast(correlation(cast(padded, counted), cast(flip(taps), counted), taps.ndim), dtype)


def _by_fft(x: Value, taps: Value, margins: Margins) -> Value:
    dtype, starts, shape, lengths = dtype_of(x), [], [], []
    for n, k, (before, after) in zip(shape_of(x), shape_of(taps), margins, strict=True):
        sizes.require(k, n + before + after, lambda: "one array must fit in the other")
        starts.append(k - 1 - before)
        shape.append(n + before + after - k + 1)
        # What wraps around may fall on the part that is cut off.
        lengths.append(_fast_length(sizes.maximum(n + sizes.maximum(before, after), k)))
    forward, back = (
        (fourier.fftn, fourier.ifftn) if dtype.kind == "c" else (fourier.rfftn, fourier.irfftn)
    )
    a, b = (forward(value, lengths) for value in promote_inexact(x, taps))
    result = strict.slice(back(a * b, lengths), starts, shape, [1] * x.ndim)
    return result if dtype.kind in "fc" else cast(rint(result), dtype)


def _fast_length(least: Size) -> Size:
    """Return an even length from `least` up that has only small factors."""
    if not isinstance(least, int):
        # The sum is the next power of 2, as each term is its power or 0.
        terms = (sizes.minimum((least - 1) // 2**k, 1) * 2**k for k in range(1, _MOST_DOUBLINGS))
        return sizes.maximum(2 + sum(terms), least)
    if least == 1:
        return least
    odd: list[int] = [3**a * 5**b for a in range(4) for b in range(3)]
    return min(factor << max((least - 1) // factor, 1).bit_length() for factor in odd)


def _by_the_faster(x: Value, taps: Value, margins: Margins) -> Value:
    """Choose a method for floats. With symbolic sizes, each call chooses."""
    padded = [n + before + after for n, (before, after) in zip(shape_of(x), margins, strict=True)]
    products = sizes.product((n - k + 1) * k for n, k in zip(padded, shape_of(taps), strict=True))
    points = sizes.product(padded)

    def by_fft() -> Value:
        return _by_fft(x, taps, margins)

    def directly() -> Value:
        return _direct(pad(x, margins), taps)

    if isinstance(products, int) and isinstance(points, int):
        return by_fft() if products > _FFT_PRICE * points * math.log2(points + 1) else directly()
    if sizes.known(sizes.product(shape_of(taps)), _FEW_TAPS):
        return directly()
    work, count = (as_value(size, np.float64) for size in (products, points))
    return cond(work > _FFT_PRICE * count * log2(count + 1), by_fft, directly)


@array_function("signal.convolve")
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Value:
    """Convolve two arrays of one rank: "full", "same" as `in1`, or only where "valid".

    `method` is "direct", "fft", or "auto", which takes transforms for large floating-point arrays.
    With those, one NaN spoils every result, and errors follow the largest one.

    >>> ts.signal.convolve([[1, 2, 3]], [[1, 1]])
    array([[1, 3, 5, 3]])
    """
    check_option("method", method, ("auto", "direct", "fft"))
    x, taps = _operands(in1, in2, mode, commutes=True)
    if not x.ndim:
        return x * taps
    margins = _margins(taps, mode)
    if method == "fft":
        return _by_fft(x, taps, margins)
    if method == "auto" and dtype_of(x).kind in "fc":
        return _by_the_faster(x, taps, margins)
    return _direct(pad(x, margins), taps)


@array_function("signal.fftconvolve")
def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Sequence[int] | None = None
) -> Value:
    """Do what `convolve` does, by Fourier transforms. Integers become floats.

    With `axes` it convolves along those alone, and the others broadcast.

    >>> ts.signal.fftconvolve([1, 2, 3], [1, 1]).round(12)
    array([1., 3., 5., 3.])
    """
    x, taps = promote_inexact(as_value(in1), as_value(in2))
    chosen = normalise_axes(axes, x.ndim)
    others = [axis for axis in range(x.ndim) if axis not in chosen]
    if not others or x.ndim != taps.ndim:
        return convolve(x, taps, mode, "fft")
    leading = list(range(len(others)))
    pair = [moveaxis(value, others, leading) for value in (x, taps)]
    batch = common_shape(*(shape_of(value)[: len(others)] for value in pair))
    rows = [stretch(value, (*batch, *shape_of(value)[len(others) :])) for value in pair]
    function: Function = functools.partial(convolve, mode=mode, method="fft")
    for _ in others:
        function = vmap(function)
    result = moveaxis(function(*rows), leading, others)
    # "same" cuts an axis that was broadcast down to that of `in1` again.
    kept = shape_of(x if mode == "same" else result)
    starts = [(have - want) // 2 for have, want in zip(shape_of(result), kept, strict=True)]
    return strict.slice(result, starts, kept, [1] * x.ndim)


@array_function("signal.correlate")
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Value:
    """Do what `convolve` does, with `in2` reversed and conjugated.

    >>> ts.signal.correlate([1, 2, 3], [1, 10], "valid")
    array([21, 32])
    """
    return convolve(in1, conj(flip(in2)), mode, method)


def _in_two_axes(
    in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: ArrayLike, *, late: bool
) -> Value:
    """With `late`, "same" has its odd element of padding behind and not in front."""
    check_option("boundary", boundary, _BOUNDARIES)
    x, taps = _operands(in1, in2, mode, commutes=False)
    check_rank(x, 2, 2)
    margins = [pair[::-1] if late else pair for pair in _margins(taps, mode)]
    options = {"constant_values": fillvalue} if boundary == "fill" else {}
    return _direct(pad(x, margins, _BOUNDARIES[boundary], **options), taps)


@array_function("signal.convolve2d")
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Value:
    """Convolve two matrices directly. Past its edges `in1` is "fill"ed, "wrap"ped or "symm"etric.

    >>> ts.signal.convolve2d([[1, 2, 3]], [[1, 1]], "same", "wrap")
    array([[4, 3, 5]])
    """
    return _in_two_axes(in1, in2, mode, boundary, fillvalue, late=False)


@array_function("signal.correlate2d")
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Value:
    """Do what `convolve2d` does, with `in2` reversed and conjugated.

    >>> ts.signal.correlate2d([[1, 2, 3]], [[1, 10]], "valid")
    array([[21, 32]])
    """
    x, taps = as_value(in1), as_value(in2)
    result = _in_two_axes(x, conj(flip(taps)), mode, boundary, fillvalue, late=True)
    # Where SciPy swaps the arrays, it is the smaller one that it conjugates.
    return conj(result) if mode == "valid" and not _fits(taps, x) and _fits(x, taps) else result
