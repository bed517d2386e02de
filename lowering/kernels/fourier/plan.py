"""How a complex transform of one length is done: its radices and its tables.

A length with a large prime factor becomes a convolution of a smooth length (Bluestein). The plan
of a short, known length is stored in the module. Any other is computed by each call, in linear
time but for one more transform.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Builder, Complex, Index, Pointer, Value, kernel
from tensmith.lowering.kernels.fourier.passes import (
    MAX_RADIX,
    PADDING,
    Share,
    first_pass,
    lanes_for,
    later_pass,
    roots,
    shares,
)

# Tables for longer transforms would weigh on the module and on its compile time.
STORED_LENGTH = 1 << 14
_RUN_TIME_RADICES = (8, 4, 2, 3, 5, 7)
# The length of a convolution is one of these times a power of two.
_ODD_PARTS = (1, 3, 5, 7, 9, 15, 25)
_MAX_PASSES = 64
# A computed root is one of the first so many, times one that starts its block.
_NEAR_ROOTS = 128


class Passes(NamedTuple):
    """A transform of `length` points. Each pass has `(radix - 1) * m` of the `twiddles`."""

    length: Index
    radices: tuple[int, ...] | Pointer
    number: Index
    twiddles: Pointer


class FourierPlan(NamedTuple):
    """If `convolves`, `passes` are those of the convolution of a `chirp` with its conjugate.

    `response` is the transform of that conjugate, over its length.
    """

    length: Index
    passes: Passes
    convolves: bool | Value
    chirp: Pointer
    response: Pointer


def _radices(length: int, largest: int = MAX_RADIX) -> tuple[int, ...] | None:
    """Return the radices of a length, or None if it has a prime factor above `largest`."""
    twos = (length & -length).bit_length() - 1
    eights, rest = divmod(twos, 3)
    found = [8] * eights + [[], [2], [4]][rest]
    if rest == 1 and eights:
        found[-2:] = [4, 4]
    length >>= twos
    for prime in range(3, largest + 1, 2):
        while length % prime == 0:
            found.append(prime)
            length //= prime
    # The sooner that `s` is a multiple of the vector width, or large, the fewer lanes are idle.
    return tuple(sorted(found, key=lambda r: (r < 4 or r % 2, -r))) if length == 1 else None


def _convolution_length(length: int) -> int:
    """Return the least smooth length in which two sequences of `length` do not wrap around."""
    least = 2 * length - 1
    return min(odd << ((least + odd - 1) // odd - 1).bit_length() for odd in _ODD_PARTS)


def capacity(length: Size) -> Size:
    """Return a bound on the points that the passes for `length` work on."""
    if not isinstance(length, int):
        return sizes.plain(3 * length + 8)
    largest = MAX_RADIX if length <= STORED_LENGTH else max(r for r in _RUN_TIME_RADICES if r % 2)
    return length if _radices(length, largest) is not None else _convolution_length(length)


def _table(k: Builder, values: Any, dtype: Any) -> Pointer:
    return k.table(np.concatenate([values, np.zeros(lanes_for(k, dtype))]).astype(dtype)).pointer


def _stored_plan(k: Builder, length: int, dtype: Any) -> FourierPlan:
    points: Any = capacity(length)
    radices = _radices(points) or ()
    parts, rest = [np.zeros(0)], points
    for radix in radices:
        parts.append(roots(np.outer(range(1, radix), range(rest // radix)), rest).ravel())
        rest //= radix
    passes = Passes(points, radices, len(radices), _table(k, np.concatenate(parts), dtype))
    if points == length:
        return FourierPlan(length, passes, False, passes.twiddles, passes.twiddles)
    chirp = roots(np.arange(length) ** 2, 2 * length)
    wrapped = np.concatenate([chirp, np.zeros(points - 2 * length + 1), chirp[:0:-1]]).conj()
    response = np.fft.fft(wrapped) / points
    return FourierPlan(length, passes, True, _table(k, chirp, dtype), _table(k, response, dtype))


def _root(numerator: Value, denominator: Value) -> Complex:
    """Do what `roots` does, for whole float64 numerators from 0 up to the denominator."""
    k, quarters = numerator.k, numerator * 4
    # Adding 2**52 rounds to a whole number, on any CPU.
    turns = (quarters * (1 / denominator) + 2.0**52) - 2.0**52
    angle = (quarters - turns * denominator) / denominator * (math.pi / 2)
    square, series = angle * angle, []
    # The Taylor series of the cosine and of the sine, from their terms of degree 2 and 3.
    for first in (2, 3):
        total: Any = 0.0
        for n in range(first + 14, first - 1, -2):
            total = square * total + (-1) ** (n // 2) / math.factorial(n)
        series.append(square * total)
    cos, sin = series[0] + 1, series[1] * angle + angle
    z = k.select((turns == 1) | (turns == 3), Complex(-sin, -cos), Complex(cos, -sin))
    result: Complex = k.select((turns == 2) | (turns == 3), -z, z)
    return result


@kernel()
def _fill_roots(k: Builder, out: Pointer, count: Value, step: Value, denominator: Value) -> None:
    """Write `w(denominator) ** (step * i)`, and up to a vector more."""
    lanes, near = lanes_for(k, np.float64), k.local(np.complex128, _NEAR_ROOTS).pointer
    step, denominator = step.astype(np.float64), denominator.astype(np.float64)
    with k.loop(0, k.minimum(count, _NEAR_ROOTS), lanes) as i:
        near.store(_root((k.iota(lanes, np.float64) + i.astype(np.float64)) * step, denominator), i)
    for share in shares(k, count):
        with k.loop(*share.of(count, _NEAR_ROOTS), _NEAR_ROOTS) as start:
            far = _root(start.astype(np.float64) * step, denominator).splat(lanes)
            with k.loop(0, k.minimum(count - start, _NEAR_ROOTS), lanes) as i:
                out.store((far * near.load(i, lanes)).astype(out.dtype), start + i)


def root_table(k: Builder, count: int, denominator: int, dtype: Any) -> Pointer:
    """Return the first `count` powers of `w(denominator)`."""
    if count <= STORED_LENGTH + 1:
        return _table(k, roots(np.arange(count), denominator), dtype)
    out = k.scratch(dtype, count + PADDING).pointer
    _fill_roots(k, out, k.value(count), k.value(1), k.value(denominator))
    return out


@kernel()
def _factor(k: Builder, length: Value, radices: Pointer) -> tuple[Value, Value]:
    """Write the radices of `length`, and return their number and what is left of it."""
    count, rest = k.variable(0), k.variable(length)
    for radix in _RUN_TIME_RADICES:
        with k.forever():
            k.leave(rest.value % radix != 0)
            radices[count.value] = radix
            count.value += 1
            rest.value //= radix
    return count.value, rest.value


def _least_smooth(k: Builder, bound: Value) -> Value:
    """Do what `_convolution_length` does."""
    best = k.variable(4 * bound)
    with k.loop(len(_ODD_PARTS)) as i:
        size = k.variable(k.table(np.array(_ODD_PARTS, np.int64))[i])
        with k.forever():
            k.leave(size.value >= bound)
            size.value *= 2
        best.value = k.minimum(best.value, size.value)
    return best.value  # type: ignore[no-any-return]


def _fill_chirp(k: Builder, out: Pointer, n: Value) -> None:
    """Write `w(2 * n) ** (i * i)`. The squares grow by differences, modulo `2 * n` and exactly."""
    lanes = lanes_for(k, np.float64)
    period, first = (2 * n).astype(np.float64), k.iota(lanes)
    square, step, growth = (
        (start % (2 * n)).astype(np.float64)
        for start in (first * first, (2 * first + lanes) * lanes, k.value(2 * lanes * lanes))
    )
    square, step = k.variable(square), k.variable(step)
    with k.loop(0, n, lanes) as i:
        out.store(_root(square.value, period).astype(out.dtype), i)
        for total, more in ((square, step.value), (step, growth)):
            grown = total.value + more
            total.value = k.select(grown < period, grown, grown - period)


def _computed_plan(k: Builder, length: Size, dtype: Any) -> FourierPlan:
    """Emit code that does what `_stored_plan` does, with the tables in scratch memory."""
    room, n = capacity(length) + PADDING, k.value(length)
    radices, twiddles = k.scratch(np.int64, _MAX_PASSES).pointer, k.scratch(dtype, room).pointer
    convolves = capacity(length) != length and _factor(k, n, radices)[1] != 1
    points = k.select(convolves, _least_smooth(k, 2 * n - 1), n)
    passes = Passes(points, radices, _factor(k, points, radices)[0], twiddles)
    rest = k.variable(points)
    with k.loop(passes.number) as i:
        whole, radix = rest.value, radices[i]
        m = rest.value = whole // radix
        with k.loop(1, radix) as j:
            _fill_roots(k, twiddles + (points - whole + (j - 1) * m), m, j, whole)
    if convolves is False:
        return FourierPlan(n, passes, False, twiddles, twiddles)
    chirp, response = k.scratch(dtype, length + PADDING).pointer, k.scratch(dtype, room).pointer
    with k.when(convolves), k.frame():
        a, b = (k.scratch(dtype, room).pointer for _ in range(2))
        lanes, share = lanes_for(k, dtype), 1 / points.astype(a.real.dtype)
        _fill_chirp(k, chirp, n)
        with k.loop(n, points - n + 1) as i:
            a[i] = 0
        with k.loop(n) as i:
            a[i] = a[points - i] = chirp[i].conj()
        spectrum = run_passes(k, passes, a, b, 1)[0]
        with k.loop(0, points, lanes) as i:
            response.store(spectrum.load(i, lanes) * share, i)
    return FourierPlan(n, passes, convolves, chirp, response)


def make_plan(k: Builder, length: Size, dtype: Any) -> FourierPlan:
    """Return the plan for a length of at least 1. It lives in the caller's scratch memory."""
    if isinstance(length, int) and length <= STORED_LENGTH:
        return _stored_plan(k, length, dtype)
    return _computed_plan(k, length, dtype)


@kernel()
def _run_computed(k: Builder, passes: Passes, a: Pointer, b: Pointer, width: int) -> None:
    assert isinstance(passes.radices, Pointer)
    rest, stride = k.variable(passes.length), k.variable(width)
    with k.loop(passes.number) as i:
        whole, s, chosen = rest.value, stride.value, passes.radices[i]
        x, y = k.select(i & 1 == 0, a, b), k.select(i & 1 == 0, b, a)
        m, twiddles = whole // chosen, passes.twiddles + (passes.length - whole)
        rest.value, stride.value = m, s * chosen
        lanes = lanes_for(k, a.dtype)
        fills_vectors = (s >= lanes) | (s == 1) & (chosen % lanes == 0)
        for share in shares(k, passes.length, if_only=fills_vectors):
            for radix, first in itertools.product(_RUN_TIME_RADICES, {False, width == 1}):
                with k.when((chosen == radix) & ((s == 1) == first)):
                    if first:
                        first_pass(k, x, y, twiddles, radix, m, share)
                    else:
                        later_pass(k, x, y, twiddles, radix, m, s, share)


def run_passes(
    k: Builder, passes: Passes, a: Pointer, b: Pointer, width: int
) -> tuple[Pointer, Pointer]:
    """Transform `width` interleaved rows in `a`. Return the array with them, then the other."""
    if isinstance(passes.radices, Pointer):
        _run_computed(k, passes, a, b, width)
        even = passes.number & 1 == 0
        return k.select(even, a, b), k.select(even, b, a)
    rest, s = passes.length, width
    for radix in passes.radices:
        twiddles = passes.twiddles + (passes.length - rest)
        rest //= radix
        if s == 1:
            first_pass(k, a, b, twiddles, radix, rest, Share())
        else:
            later_pass(k, a, b, twiddles, radix, rest, s, Share())
        a, b, s = b, a, s * radix
    return a, b
