"""Random numbers as a pure function of a key and a position: Threefry-2x32 with 20 rounds.

It is built from integer primitives alone, so it fuses, maps and exports as other arithmetic does,
and gives the same bits on every CPU. The bits are those of JAX's default generator.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.library.special import erfinv
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.indexing import take
from tensmith.frontend.ops.joining import stack, unstack
from tensmith.frontend.ops.manipulation import with_axis
from tensmith.frontend.ops.progressions import arange
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_dtype,
    as_shape,
    as_value,
    broadcast_values,
    cast,
    check_kind,
    check_rank,
    dtype_of,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import argsort
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.primitives.shape import full_like, iota, reshape
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Value, type_of

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _halves(words: Value) -> tuple[Value, Value]:
    return e.right_shift(words, 32), e.bitwise_and(words, 2**32 - 1)


def threefry(key: ArrayLike, counters: Value) -> tuple[Value, Value]:
    """Encrypt each uint64 counter, and return the two uint32 halves of the result."""
    words = as_value(key)
    if dtype_of(words) != np.uint32 or shape_of(words) != (2,):
        raise DTypeError(
            f"expected a key, which is u32[2], and got {type_of(words)}; make one with "
            "ts.random.key(seed), and map over several with ts.vmap"
        )
    k0, k1 = unstack(words)
    schedule = (k0, k1, e.bitwise_xor(strict.xor(k0, k1), _KEY_PARITY))
    high, low = (cast(half, np.uint32) for half in _halves(counters))
    a, b = e.add(high, k0), e.add(low, k1)
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a = strict.add(a, b)
            left = strict.shift_left(b, full_like(b, distance))
            b = strict.xor(a, strict.or_(left, strict.shift_right(b, full_like(b, 32 - distance))))
        a, b = e.add(a, schedule[group % 3]), e.add(b, e.add(schedule[(group + 1) % 3], group))
    return a, b


def _counters(shape: Any) -> Value:
    dimensions = as_shape(shape)
    return reshape(cast(iota(sizes.product(dimensions)), np.uint64), dimensions)


def _unsigned(x: ArrayLike) -> Value:
    """Return integers of either sign as their 64 bits."""
    value = as_value(x)
    check_kind(dtype_of(value), "iu")
    return cast(value, np.uint64)


@array_function("random.key")
def key(seed: ArrayLike) -> Value:
    """Make a key from an integer of up to 64 bits, which may be traced.

    >>> ts.random.key(7)
    array([0, 7], dtype=uint32)
    """
    check_rank(words := _unsigned(seed), 0, 0)
    return stack(_halves(words), dtype=np.uint32)


@array_function("random.split")
def split(key: ArrayLike, n: Any = 2) -> Value:
    """Make `n` independent keys from one, which should then not be used again.

    >>> ts.random.split(ts.random.key(7), 3).shape
    (3, 2)
    """
    return stack(threefry(key, _counters(n)), -1)


@array_function("random.fold_in")
def fold_in(key: ArrayLike, data: ArrayLike) -> Value:
    """Make a new key from a key and an integer, such as the number of a step.

    >>> ts.random.fold_in(ts.random.key(7), 1)
    array([ 195045567, 4062205631], dtype=uint32)
    """
    return stack(threefry(key, _unsigned(data)), -1)


@array_function("random.bits")
def bits(key: ArrayLike, shape: Any = (), dtype: Any = np.uint64) -> Value:
    """Return unsigned integers whose bits are all random.

    >>> ts.random.bits(ts.random.key(7), 2, ts.uint32)
    array([2895194379, 4185947648], dtype=uint32)
    """
    check_kind(dtype := as_dtype(dtype), "u")
    high, low = threefry(key, _counters(shape))
    if dtype != np.uint64:
        return cast(strict.xor(high, low), dtype)
    return strict.or_(e.left_shift(cast(high, dtype), 32), cast(low, dtype))


@array_function("random.uniform")
def uniform(key: ArrayLike, shape: Any = (), dtype: Any = np.float64) -> Value:
    """Return floats that are spread evenly from 0 up to but without 1.

    >>> ts.random.uniform(ts.random.key(7), 2)
    array([0.84410695, 0.04541259])
    """
    check_kind(dtype := as_dtype(dtype), "f")
    info, unsigned = np.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    fraction = e.right_shift(bits(key, shape, unsigned), info.bits - info.nmant)
    one_to_two = strict.bitcast(e.bitwise_or(fraction, np.ones((), dtype).view(unsigned)), dtype)
    return e.subtract(one_to_two, 1)


@array_function("random.normal")
def normal(key: ArrayLike, shape: Any = (), dtype: Any = np.float64) -> Value:
    """Return normal deviates of mean 0 and variance 1, real or complex.

    >>> ts.random.normal(ts.random.key(7), 2)
    array([ 1.01148134, -1.69106091])
    """
    check_kind(dtype := as_dtype(dtype), "fc")
    info = np.finfo(dtype)
    if dtype.kind == "c":
        parts = [normal(own, shape, info.dtype) for own in unstack(split(key))]
        return strict.complex_(*(e.multiply(part, math.sqrt(0.5)) for part in parts))
    # Starting just above -1 keeps every deviate finite.
    signed = e.add(e.multiply(uniform(key, shape, dtype), 2), info.epsneg - 1)
    return e.multiply(erfinv(signed), math.sqrt(2))


def _high_product(a: Value, b: Value) -> Value:
    """Return the upper 64 bits of the product of two uint64 arrays."""
    (a1, a0), (b1, b0) = _halves(a), _halves(b)
    carry, middle = _halves(e.add(e.multiply(a1, b0), e.right_shift(e.multiply(a0, b0), 32)))
    overflow = e.right_shift(e.add(e.multiply(a0, b1), middle), 32)
    return e.add(e.add(e.multiply(a1, b1), carry), overflow)


@array_function("random.randint")
def randint(
    key: ArrayLike, shape: Any, low: ArrayLike, high: ArrayLike, dtype: Any = np.int64
) -> Value:
    """Return integers from `low` up to but without `high`.

    >>> ts.random.randint(ts.random.key(7), 4, 0, 10)
    array([6, 1, 4, 7])
    """
    check_kind(dtype := as_dtype(dtype), "iu")
    dimensions, first, last = as_shape(shape), as_value(low), as_value(high)
    limits = np.iinfo(dtype)
    refuse_where(
        lambda first, last: (first >= last) | (first < limits.min) | (last - 1 > limits.max),
        ArgumentError,
        f"the range from {{}} to {{}} is empty, or does not fit {dtype}",
        *broadcast_values(first, last),
    )
    span = e.subtract(_unsigned(last), _unsigned(first))
    span = stretch(span, dimensions)
    # The top 64 bits of a 128-bit draw times the span: its bias is below 2**-64.
    upper, lower = (bits(own, dimensions) for own in unstack(split(key)))
    tail = e.multiply(upper, span)
    carry = e.less(e.add(tail, _high_product(lower, span)), tail)
    return cast(e.add(e.add(_high_product(upper, span), carry), _unsigned(first)), dtype)


@array_function("random.bernoulli")
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Any = None) -> Value:
    """Return booleans that are true with the probability `p`.

    >>> ts.random.bernoulli(ts.random.key(7), [0.0, 1.0])
    array([False,  True])
    """
    chance = as_value(p)
    dimensions = shape_of(chance) if shape is None else as_shape(shape)
    return e.less(uniform(key, dimensions), stretch(chance, dimensions))


@array_function("random.permutation")
def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0) -> Value:
    """Shuffle an array along an axis, or for a size `x` shuffle `arange(x)`.

    >>> ts.random.permutation(ts.random.key(7), 4)
    array([1, 3, 2, 0])
    """
    value, axis = with_axis(arange(x) if isinstance(x, (int, np.integer, Dim)) else x, axis)
    return take(value, argsort(bits(key, shape_of(value)[axis])), axis)
