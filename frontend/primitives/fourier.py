"""The discrete Fourier transform along one axis, with no normalisation.

"forward" and "backward" map complex to complex, with the signs - and + in the exponent. "real" is
"forward" for a real operand, and keeps the first `length // 2 + 1` terms. "hermitian" is
"backward" from those terms to `length` reals, and ignores the imaginary parts that must be 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.definition import check_kind
from tensmith.frontend.primitives.shape import broadcast, full, full_like, iota, linear_jvp
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Linear, Primitive, Value, size_value, type_of


def _type(x: Type, *, kind: str, axis: int, length: Size) -> Type:
    name, kinds = ("a real transform", "f") if kind == "real" else ("fft", "c")
    check_kind(name, x.dtype, kinds)
    sizes.require(1, length, lambda: f"a transform needs at least one point, and got {length}")
    half = length // 2 + 1
    taken, made = {"real": (length, half), "hermitian": (half, length)}.get(kind, (length, length))
    sizes.agree(x.shape[axis], taken, lambda: f"axis {axis} of {x.shape} must have size {taken}")
    dtype = e.real_dtype(x.dtype) if kind == "hermitian" else e.complex_dtype(x.dtype)
    return Type((*x.shape[:axis], made, *x.shape[axis + 1 :]), dtype)


def _numpy(x: Any, *, kind: str, axis: int, length: int) -> Any:
    if kind in ("forward", "real"):
        return (np.fft.rfft if kind == "real" else np.fft.fft)(x, length, axis)
    return (np.fft.ifft if kind == "backward" else np.fft.irfft)(x, length, axis, norm="forward")


def rescale(x: Value, factor: Value) -> Value:
    """Multiply by real factors of the same shape, each part of a complex `x` on its own."""
    if not e.is_complex(x):
        return e.mul(x, factor)
    return e.complex_(e.mul(e.real(x), factor), e.mul(e.imag(x), factor))


def _weigh_pairs(x: Value, axis: int, length: Size, weight: float) -> Value:
    """Weigh the terms of a half spectrum that also stand for their mirror images."""
    type = type_of(x)
    index = iota(type.shape[axis])
    count, dtype = type.shape[axis : axis + 1], e.real_dtype(type.dtype)
    middle = e.eq(e.add(index, index), broadcast(size_value(length), count, ()))
    single = e.or_(e.eq(index, full_like(index, 0)), middle)
    weights = e.select(single, full(count, 1, dtype), full(count, weight, dtype))
    return rescale(x, broadcast(weights, type.shape, (axis,)))


def _transpose(cotangent: Value, x: Linear, *, kind: str, axis: int, length: Size) -> list[Value]:
    if kind == "real":
        return [fft(_weigh_pairs(cotangent, axis, length, 0.5), "hermitian", axis, length)]
    if kind == "hermitian":
        return [_weigh_pairs(fft(cotangent, "real", axis, length), axis, length, 2)]
    return [fft(cotangent, "backward" if kind == "forward" else "forward", axis, length)]


fft_p: Primitive = Primitive(
    "fft",
    _type,
    _numpy,
    linear_jvp(lambda: fft_p),
    _transpose,
    lambda xs, batched, *, kind, axis, length: fft(xs[0], kind, axis + 1, length),
)


def fft(x: Value, kind: str, axis: int, length: Size) -> Value:
    """Apply a transform of `length` points along an axis."""
    return fft_p.bind(x, kind=kind, axis=axis, length=sizes.plain(length))
