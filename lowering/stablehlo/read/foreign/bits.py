"""Operations on the bits of numbers, written with shifts and masks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.shape import full_like, reshape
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


def _part_width(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "b" else 8 * e.real_dtype(dtype).itemsize


def _unsigned(width: int) -> np.dtype[Any]:
    return np.dtype(f"u{max(width // 8, 1)}")


def _stacked(parts: Sequence[Value]) -> Value:
    shape = type_of(parts[0]).shape
    return shapes.concatenate([reshape(x, (*shape, 1)) for x in parts], len(shape))


def _unstacked(x: Value) -> list[Value]:
    *shape, count = type_of(x).shape
    return [reshape(shapes.slice_axis(x, -1, i, 1), shape) for i in range(count)]


def bitcast_convert(x: Value, dtype: np.dtype[Any]) -> Value:
    """Read bits as another dtype. A last axis, lowest bits first, makes up for another width.

    The real part of a complex number comes before its imaginary part, and a bool is one bit.
    """
    own = type_of(x).dtype
    if dtype == own:
        return x
    have, want = _part_width(own), _part_width(dtype)
    given, made = have * (1 + (own.kind == "c")), want * (1 + (dtype.kind == "c"))
    elements = _unstacked(x) if given < made else [x]
    parts = [y for z in elements for y in ([e.real(z), e.imag(z)] if own.kind == "c" else [z])]
    words = [e.convert(y, np.uint8) if own.kind == "b" else _as_kind(y, "u") for y in parts]
    if have > want:
        pieces = [shifted_right(word, i) for word in words for i in range(0, have, want)]
        words = [e.convert(_masked(piece, (1 << want) - 1), _unsigned(want)) for piece in pieces]
    elif have < want:
        count = want // have
        wide = [
            shifted_left(e.convert(y, _unsigned(want)), i % count * have)
            for i, y in enumerate(words)
        ]
        words = [functools.reduce(e.or_, wide[i : i + count]) for i in range(0, len(wide), count)]
    read = e.convert if dtype.kind == "b" else e.bitcast
    parts = [read(word, e.real_dtype(dtype)) for word in words]
    elements = list(map(e.complex_, parts[::2], parts[1::2])) if dtype.kind == "c" else parts
    return _stacked(elements) if given > made else elements[0]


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
