"""The functions of `ts.fft`. They take NumPy's arguments, and keep single precision single."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_dtype,
    as_size,
    as_tuple,
    as_value,
    cast,
    check_device,
    check_kind,
    check_option,
    dtype_of,
    normalise_axis,
    promote_inexact,
    shape_of,
    with_size,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import fourier, shape
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, size_value

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Lengths: TypeAlias = Sequence[Size] | None
Norm: TypeAlias = str | None


def resized(x: Value, axis: int, size: Size) -> Value:
    """Cut an axis to `size`, or pad it with zeros."""
    kept = sizes.minimum(shape_of(x)[axis], size)
    return shape.zero_padded(shape.slice_axis(x, axis, 0, kept), with_size(shape_of(x), axis, size))


def _plan(x: Value, s: Any, axes: Any, kind: str) -> list[tuple[str, int, Size]]:
    """Return the kind, axis and length of each one-dimensional transform, in order."""
    own = shape_of(x)
    given = None if s is None else as_tuple(s)
    if axes is None:
        axes = range(-len(own if given is None else given), 0)
    axes = [normalise_axis(axis, len(own)) for axis in as_tuple(axes)]
    if given is not None and len(given) != len(axes):
        raise ShapeError(f"s has {len(given)} lengths for {len(axes)} axes")
    if not axes and kind in ("real", "hermitian"):
        raise ShapeError("a real transform needs at least one axis")
    others = "forward" if kind in ("forward", "real") else "backward"
    steps = []
    for i, axis in enumerate(axes):
        own_kind = kind if i == len(axes) - 1 else others
        length = 2 * (own[axis] - 1) if own_kind == "hermitian" else own[axis]
        if given is not None and given[i] is not None:
            length = as_size(given[i], "a length")
            length = own[axis] if length == -1 else length
        _check_length(length)
        steps.append((own_kind, axis, length))
    return steps if kind == "hermitian" else steps[::-1]


def _check_length(length: Size) -> None:
    if sizes.known(length, 0):
        raise ShapeError(f"a transform needs at least one point, and got {length}")


def _transform(x: ArrayLike, s: Any, axes: Any, norm: Norm, kind: str, *, inverse: bool) -> Value:
    check_option("norm", norm, (None, "backward", "ortho", "forward"))
    (y,) = promote_inexact(x)
    if kind == "real":
        check_kind(dtype_of(y), "f")
    else:
        y = cast(y, ew.complex_dtype(dtype_of(y)))
    steps = _plan(y, s, axes, kind)
    for step, axis, length in steps:
        y = resized(y, axis, length // 2 + 1 if step == "hermitian" else length)
        y = fourier.fft(y, step, axis, length)
    if norm != "ortho" and inverse == (norm == "forward"):
        return y
    count = ew.convert(size_value(sizes.product(step[2] for step in steps)), np.float64)
    factor = ew.div(np.float64(1), ew.sqrt(count) if norm == "ortho" else count)
    factor = ew.convert(factor, ew.real_dtype(dtype_of(y)))
    return fourier.rescale(y, shape.broadcast(factor, shape_of(y), ()))


def _along(x: ArrayLike, n: Any, axis: Any, norm: Norm, kind: str, *, inverse: bool) -> Value:
    if n is not None:
        _check_length(as_size(n, "n"))
    return _transform(x, [n], [axis], norm, kind, inverse=inverse)


@array_function("fft.fft")
def fft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Return the discrete Fourier transform along an axis, cut or padded to `n` points.

    >>> ts.fft.fft([1, 2, 3, 4]).tolist()
    [(10+0j), (-2+2j), (-2+0j), (-2-2j)]
    """
    return _along(x, n, axis, norm, "forward", inverse=False)


@array_function("fft.ifft")
def ifft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Undo `fft`.

    >>> ts.fft.ifft([10, -2 + 2j, -2, -2 - 2j]).real
    array([1., 2., 3., 4.])
    """
    return _along(x, n, axis, norm, "backward", inverse=True)


@array_function("fft.rfft")
def rfft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Return the first `n // 2 + 1` terms of the transform of a real signal.

    >>> ts.fft.rfft([1, 2, 3, 4]).tolist()
    [(10+0j), (-2+2j), (-2+0j)]
    """
    return _along(x, n, axis, norm, "real", inverse=False)


@array_function("fft.irfft")
def irfft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Undo `rfft`. Pass `n` for a signal of odd length.

    >>> ts.fft.irfft([10, -2 + 2j, -2])
    array([1., 2., 3., 4.])
    """
    return _along(x, n, axis, norm, "hermitian", inverse=True)


@array_function("fft.hfft")
def hfft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Return the real spectrum of a signal with Hermitian symmetry, given its first half.

    >>> ts.fft.hfft([1, 2, 3])
    array([ 8., -2.,  0., -2.])
    """
    return _along(ew.conj(as_value(x)), n, axis, norm, "hermitian", inverse=False)


@array_function("fft.ihfft")
def ihfft(x: ArrayLike, /, n: Size | None = None, axis: int = -1, norm: Norm = None) -> Value:
    """Undo `hfft`.

    >>> ts.fft.ihfft([8, -2, 0, -2]).real
    array([1., 2., 3.])
    """
    return ew.conj(_along(x, n, axis, norm, "real", inverse=True))


@array_function("fft.fftn")
def fftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = None) -> Value:
    """Return the transform over several axes, cut or padded to the lengths `s`.

    >>> ts.fft.fftn([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _transform(x, s, axes, norm, "forward", inverse=False)


@array_function("fft.ifftn")
def ifftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = None) -> Value:
    """Undo `fftn`.

    >>> ts.fft.ifftn([[10, -2], [-4, 0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _transform(x, s, axes, norm, "backward", inverse=True)


@array_function("fft.rfftn")
def rfftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = None) -> Value:
    """Return the transform of a real array over several axes. The last of them is halved.

    >>> ts.fft.rfftn([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _transform(x, s, axes, norm, "real", inverse=False)


@array_function("fft.irfftn")
def irfftn(x: ArrayLike, /, s: Lengths = None, axes: Axes = None, norm: Norm = None) -> Value:
    """Undo `rfftn`. Pass `s` if the last length is odd.

    >>> ts.fft.irfftn([[10, -2], [-4, 0]]).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _transform(x, s, axes, norm, "hermitian", inverse=True)


@array_function("fft.fft2")
def fft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = None) -> Value:
    """Return the transform over two axes, cut or padded to the lengths `s`.

    >>> ts.fft.fft2([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _transform(x, s, axes, norm, "forward", inverse=False)


@array_function("fft.ifft2")
def ifft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = None) -> Value:
    """Undo `fft2`.

    >>> ts.fft.ifft2([[10, -2], [-4, 0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _transform(x, s, axes, norm, "backward", inverse=True)


@array_function("fft.rfft2")
def rfft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = None) -> Value:
    """Return the transform of a real array over two axes. The last of them is halved.

    >>> ts.fft.rfft2([[1, 2], [3, 4]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _transform(x, s, axes, norm, "real", inverse=False)


@array_function("fft.irfft2")
def irfft2(x: ArrayLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = None) -> Value:
    """Undo `rfft2`. Pass `s` if the last length is odd.

    >>> ts.fft.irfft2([[10, -2], [-4, 0]]).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _transform(x, s, axes, norm, "hermitian", inverse=True)


def _frequencies(cycles: Value, n: Size, d: ArrayLike, dtype: Any, device: Any) -> Value:
    check_device(device)
    dtype = as_dtype(np.float64 if dtype is None else dtype)
    check_kind(dtype, "f")
    spacing = as_value(d, np.float64)
    if shape_of(spacing):
        raise ShapeError(f"d must be one number, and got the shape {shape_of(spacing)}")
    step = ew.div(np.float64(1), ew.mul(ew.convert(size_value(n), np.float64), spacing))
    cycles = ew.convert(cycles, np.float64)
    return ew.convert(ew.mul(cycles, shape.broadcast(step, shape_of(cycles), ())), dtype)


@array_function("fft.fftfreq")
def fftfreq(n: Size, /, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Value:
    """Return the frequency of each term of `fft`, for `n` samples that are `d` apart.

    >>> ts.fft.fftfreq(4, d=0.5)
    array([ 0. ,  0.5, -1. , -0.5])
    """
    n = as_size(n, "n")
    _check_length(n)
    ascending = ew.sub(shape.iota(n), shape.broadcast(size_value(n // 2), (n,), ()))
    return _frequencies(shape.rotated(ascending, 0, n // 2), n, d, dtype, device)


@array_function("fft.rfftfreq")
def rfftfreq(n: Size, /, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Value:
    """Return the frequency of each term of `rfft`, for `n` samples that are `d` apart.

    >>> ts.fft.rfftfreq(4, d=0.5)
    array([0. , 0.5, 1. ])
    """
    n = as_size(n, "n")
    _check_length(n)
    return _frequencies(shape.iota(n // 2 + 1), n, d, dtype, device)


def _shifted(x: ArrayLike, axes: Axes, *, inverse: bool) -> Value:
    y = as_value(x)
    own = shape_of(y)
    for axis in range(len(own)) if axes is None else as_tuple(axes):
        axis = normalise_axis(axis, len(own))
        y = shape.rotated(y, axis, own[axis] // 2 if inverse else own[axis] - own[axis] // 2)
    return y


@array_function("fft.fftshift")
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Value:
    """Move the zero frequency to the middle.

    >>> ts.fft.fftshift([0, 1, 2, -2, -1])
    array([-2, -1,  0,  1,  2])
    """
    return _shifted(x, axes, inverse=False)


@array_function("fft.ifftshift")
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Value:
    """Undo `fftshift`.

    >>> ts.fft.ifftshift([-2, -1, 0, 1, 2])
    array([ 0,  1,  2, -2, -1])
    """
    return _shifted(x, axes, inverse=True)
