"""The keys that sorting compares in place of the values.

A `vector_key` has a type whose minimum and maximum are single instructions, and so takes NaN for
infinity. An `integer_key` ties exactly where the order of the primitives does: both zeros have one
key, and every NaN has the largest.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Number
from tensmith.lowering.codegen.host import float_mode, set_float_mode


def _integer_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"i{max(dtype.itemsize, 4)}")


def key_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of `vector_key`."""
    return dtype if dtype.kind == "f" else _integer_type(dtype)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and the highest key of a dtype."""
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def integer_key(x: Number, descending: bool = False) -> Number:
    """Map values to signed integers of at least 32 bits, in the same order."""
    k, signed = x.k, _integer_type(x.dtype)
    lowest, highest = extremes(signed)
    if x.dtype.kind != "f":
        key = x.astype(signed)
        key = key ^ lowest if x.dtype == f"u{signed.itemsize}" else key
        return ~key if descending else key
    bits = x.view(signed)
    size = bits & highest
    key = k.select(bits >= 0 if descending else bits < 0, -size, size)
    return k.select(x != x, highest, key)


def vector_key(x: Number, descending: bool = False) -> Number:
    """Map values to signed integers or to floats that are never NaN, in the same order."""
    if x.dtype.kind != "f":
        return integer_key(x, descending)
    return x.k.minimum(-x if descending else x, np.inf)


def from_vector_key(key: Number, dtype: np.dtype[Any], descending: bool) -> Number:
    """Invert `vector_key`, but for NaN."""
    if dtype.kind == "f":
        return -key if descending else key
    key = ~key if descending else key
    is_offset = dtype == f"u{key.dtype.itemsize}"
    return (key ^ extremes(key.dtype)[0] if is_offset else key).astype(dtype)


@contextlib.contextmanager
def denormals_kept(k: Builder, dtype: np.dtype[Any]) -> Iterator[None]:
    """Let the kernels that the block calls tell denormals apart, on any thread."""
    if dtype.kind != "f":
        yield
        return
    flushing = float_mode(k)
    set_float_mode(k, k.value(k.target.isa.usual_float_mode))
    yield
    set_float_mode(k, flushing)
