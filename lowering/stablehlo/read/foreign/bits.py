"""Operations on the bits of numbers, written with shifts and masks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.shape import broadcast, full_like, reshape
from tensmith.frontend.tracing import Value, type_of


def _width(x: Value) -> int:
    return 8 * type_of(x).dtype.itemsize


def _as_kind(x: Value, kind: str) -> Value:
    return e.bitcast(x, f"{kind}{type_of(x).dtype.itemsize}")


def shifted_right(x: Value, count: int) -> Value:
    """Shift by a Python number."""
    return e.shift_right(x, full_like(x, count))


def shifted_left(x: Value, count: int) -> Value:
    """Shift by a Python number."""
    return e.shift_left(x, full_like(x, count))


def _masked(x: Value, mask: int) -> Value:
    return e.and_(x, full_like(x, mask))


def in_total_order(x: Value) -> Value:
    """Return integers that compare as IEEE's `totalOrder` of floats. Integers stay as they are."""
    if type_of(x).dtype.kind != "f":
        return x
    bits = _as_kind(x, "i")
    magnitude = (1 << _width(x) - 1) - 1
    return e.xor(bits, _masked(shifted_right(bits, _width(x) - 1), magnitude))


def population_count(x: Value) -> Value:
    """Count the set bits, by adding neighbouring fields of 1, 2, 4, ... bits."""
    counts, width = _as_kind(x, "u"), _width(x)
    for field in (1 << i for i in range(width.bit_length() - 1)):
        low_fields = ((1 << width) - 1) // ((1 << field) + 1)
        counts = e.add(
            *(_masked(part, low_fields) for part in (counts, shifted_right(counts, field)))
        )
    return e.bitcast(counts, type_of(x).dtype)


def count_leading_zeros(x: Value) -> Value:
    """Set every bit below the highest set one, and count those that stay clear."""
    smeared = _as_kind(x, "u")
    for i in range(_width(x).bit_length() - 1):
        smeared = e.or_(smeared, shifted_right(smeared, 1 << i))
    return e.bitcast(population_count(e.not_(smeared)), type_of(x).dtype)


def multiply_high(a: Value, b: Value) -> Value:
    """Return the upper half of the exact product of integers."""
    dtype, half = type_of(a).dtype, _width(a) // 2
    if dtype.itemsize < 8:
        wide = e.mul(*(e.convert(x, f"{dtype.kind}8") for x in (a, b)))
        return e.convert(shifted_right(wide, 2 * half), dtype)

    def halves(x: Value) -> tuple[Value, Value]:
        return shifted_right(x, half), _masked(x, (1 << half) - 1)

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    carry = e.bitcast(shifted_right(_as_kind(e.mul(a_low, b_low), "u"), half), dtype)
    first_high, first_low = halves(e.add(e.mul(a_high, b_low), carry))
    second = e.add(e.mul(a_low, b_high), first_low)
    return e.add(e.add(e.mul(a_high, b_high), first_high), shifted_right(second, half))


def bitcast_convert(x: Value, dtype: np.dtype[Any]) -> Value:
    """Read bits as another dtype. A last axis, lowest bits first, makes up for another width."""
    type = type_of(x)
    if dtype == type.dtype:
        return x
    if not {type.dtype.kind, dtype.kind} <= set("iuf"):
        raise DTypeError(f"the bits of {type.dtype} cannot be read as {dtype}")
    if dtype.itemsize == type.dtype.itemsize:
        return e.bitcast(x, dtype)
    bits, unsigned = _as_kind(x, "u"), f"u{dtype.itemsize}"
    if dtype.itemsize < type.dtype.itemsize:
        shape = (*type.shape, type.dtype.itemsize // dtype.itemsize)
        offsets = e.convert(
            e.times(shapes.positions(shape, -1), 8 * dtype.itemsize), type_of(bits).dtype
        )
        pieces = e.shift_right(broadcast(bits, shape, range(type.ndim)), offsets)
        return e.bitcast(e.convert(pieces, unsigned), dtype)
    wide = e.convert(bits, unsigned)
    parts = [
        shifted_left(shapes.slice_axis(wide, -1, i, 1), i * _width(x))
        for i in range(dtype.itemsize // type.dtype.itemsize)
    ]
    return e.bitcast(reshape(functools.reduce(e.or_, parts), type.shape[:-1]), dtype)


def reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """Round to a narrower format with no subnormals, ties to even. The derivative is 1."""
    dtype = type_of(x).dtype
    info, bits = np.finfo(dtype), _as_kind(x, "u")
    if exponent_bits >= info.nexp and mantissa_bits >= info.nmant:
        return x
    if (lost := info.nmant - mantissa_bits) > 0:
        odd = _masked(shifted_right(bits, lost), 1)
        nudged = e.add(e.add(bits, odd), full_like(bits, (1 << lost - 1) - 1))
        bits = shifted_left(shifted_right(nudged, lost), lost)
    rounded = e.bitcast(bits, dtype)
    if exponent_bits < info.nexp:
        bias, size = (1 << exponent_bits - 1) - 1, e.abs_(rounded)
        size = e.select(e.lt(size, full_like(x, 2.0 ** (bias + 1))), size, full_like(x, np.inf))
        size = e.masked(e.le(full_like(x, 2.0 ** (1 - bias)), size), size)
        rounded = e.copysign(size, rounded)
    # A zero that has the derivative of `x`. Subtracting it keeps the sign of a zero.
    slope = e.masked(e.lt(e.abs_(x), full_like(x, np.inf)), e.sub(e.stop_gradient(x), x))
    return e.select(e.ne(x, x), x, e.sub(rounded, slope))
