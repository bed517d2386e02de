"""Measuring a matrix, so that it can be scaled to about 1 without rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import (
    Builder,
    Complex,
    Index,
    Number,
    Pointer,
    Value,
    real_dtype,
)
from tensmith.lowering.kernels.ranges import in_vectors


def not_a_number(k: Builder, dtype: Any) -> Number:
    """Return NaN, in both parts if `dtype` is complex."""
    return k.constant(complex(np.nan, np.nan) if dtype.kind == "c" else np.nan, dtype)


def power_of_two(k: Builder, x: Value) -> Value:
    """Round a magnitude down to a power of two whose reciprocal is normal too."""
    tiny, bits = float(np.finfo(x.dtype).tiny), np.dtype(f"i{x.dtype.itemsize}")
    clamped = k.minimum(k.maximum(x, tiny), 1 / tiny)
    power: Value = (clamped.view(bits) & -(1 << np.finfo(x.dtype).nmant)).view(x.dtype)
    return power


def survey(k: Builder, x: Pointer, count: Index) -> tuple[Value, Value]:
    """Return about the largest magnitude among `count` elements, and whether all are finite."""
    real, lanes = real_dtype(x.dtype), k.target.lanes(x.dtype)
    bits = np.dtype(f"i{real.itemsize}")
    # As integers, magnitudes keep their order and NaN is above infinity.
    top = k.variable(0, bits, lanes)
    for i, width in in_vectors(k, 0, count, lanes):
        value = x.load(i, width)
        for part in (value.real, value.imag) if isinstance(value, Complex) else (value,):
            top.value = k.maximum(abs(part).view(bits).splat(lanes), top.value)
    largest = top.value.fold(k.maximum).view(real)
    return largest, largest < np.inf
