"""Shifted QR iteration on real tridiagonal and bidiagonal matrices, of norm about 1.

The rotations are gathered into orthogonal matrices that are stored in strips: a strip holds a few
vectors' worth of rows, column after column. A sweep then runs along a strip with one column in
registers, and strips are independent, so many sweeps are applied to a strip while it is in cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Pointer, Value, kernel
from tensmith.lowering.kernels.condensed import clear, smallest_square

# The number of sweeps that are recorded before they are applied.
SWEEPS = 32
# After this many sweeps without a deflation the tolerances grow, to a few eps of the norm.
PATIENCE = 10
# After this many the iteration gives up. The usual number is 2.
LIMIT = 100

Rotate = Callable[[int, Value, Value, Value], None]
Sweep = Callable[[Value, Value, Value, Rotate], None]


class Bases(NamedTuple):
    """`strips` is indexed by side, strip, column and row. `log` is None if there is one strip."""

    strips: Buffer
    log: Buffer | None
    threads: bool


def _start_from_identity(k: Builder, strips: Buffer) -> None:
    sides, count, n, width = strips.shape
    clear(k, strips.pointer, sides * count * n * width)
    with k.loop(n) as i:
        for side in range(int(sides)):  # type: ignore[arg-type]
            strips[side, i // width, i, i % width] = 1


@kernel()
def _apply_sweeps(
    k: Builder, strip: Buffer, log: Buffer, ranges: Buffer, count: Value, first: Value
) -> None:
    """Apply `count` sweeps to a strip whose columns before `first` are still zero."""
    lanes, width = k.target.lanes(strip.dtype), strip.shape[1]
    assert isinstance(width, int)
    offsets = range(0, width, lanes)
    with k.loop(count) as sweep:
        start, stop = k.maximum(ranges[sweep, 0], first - sweep - 1), ranges[sweep, 1]
        with k.when(start < stop):
            carried = [k.variable(strip.load(start, r, lanes=lanes)) for r in offsets]
            with k.loop(start, stop) as i:
                c, s = log[sweep, i, 0].splat(lanes), log[sweep, i, 1].splat(lanes)
                for r, x in zip(offsets, carried, strict=True):
                    y = strip.load(i + 1, r, lanes=lanes)
                    strip.store(k.fma(c, x.value, s * y), i, r)
                    x.value = k.fma(-s, x.value, c * y)
            for r, x in zip(offsets, carried, strict=True):
                strip.store(x.value, stop, r)


def _iterate(
    k: Builder, d: Pointer, e: Pointer, n: Index, bases: Bases | None, sweep: Sweep
) -> Value:
    """Sweep until `e` is negligible, and tell whether that happened. `d` and `e` have a slot -1."""
    info, lanes = np.finfo(d.dtype), k.target.lanes(d.dtype)
    d[-1] = e[-1] = 0
    last, stalls, count, applied = (k.variable(x) for x in (n - 1, 0, 0, 0))
    # The square of a product of two entries above this does not underflow.
    floor = k.variable(float(info.tiny) ** 0.25, d.dtype)
    tolerance = k.variable(0.5 * float(info.eps), d.dtype)
    ranges = k.local(np.int64, SWEEPS, 2)

    def rotate(side: int, i: Value, c: Value, s: Value) -> None:
        if bases is not None and bases.log is not None:
            bases.log[side, count.value, i, 0], bases.log[side, count.value, i, 1] = c, s
        elif bases is not None:
            z = bases.strips[side, 0]
            for r in range(0, z.shape[1], lanes):
                x, y = z.load(i, r, lanes=lanes), z.load(i + 1, r, lanes=lanes)
                z.store(k.fma(c, x, s * y), i, r)
                z.store(k.fma(-s, x, c * y), i + 1, r)

    if bases is not None:
        _start_from_identity(k, bases.strips)
    logged = bases is not None and bases.log is not None
    with k.forever():
        stop, first = last.value, k.variable(last.value)
        finished = (stop <= 0) | (stalls.value > LIMIT)
        if bases is not None and bases.log is not None:
            with k.when(finished | (count.value == SWEEPS)):
                sides, strips, _, width = bases.strips.shape
                recorded, earlier = count.value, applied.value
                with (k.parallel if bases.threads else k.loop)(sides * strips) as task:
                    # Later strips have less to do, so neighbouring tasks take from both ends.
                    side, turn = task // strips, task % strips
                    strip = k.select(turn & 1 == 0, turn >> 1, strips - 1 - (turn >> 1))
                    z, log = bases.strips[side, strip], bases.log[side]
                    _apply_sweeps(k, z, log, ranges, recorded, strip * width - earlier)
                applied.value, count.value = earlier + recorded, 0
        k.leave(finished)
        with k.forever():
            i = first.value
            bound = k.fma(abs(d[i - 1]) + abs(d[i]), tolerance.value, floor.value)
            k.leave(~(abs(e[i - 1]) > bound))
            first.value = i - 1
        start = first.value
        e[start - 1] = 0
        with k.when(start == stop):
            last.value, stalls.value = stop - 1, 0
        with k.otherwise():
            sweep(start, stop, floor.value, rotate)
            if logged:
                ranges[count.value, 0], ranges[count.value, 1] = start, stop
                count.value += 1
            stalls.value += 1
            with k.when(stalls.value >= PATIENCE, rare=True):
                slack = stalls.value.astype(d.dtype) * (float(info.eps) / PATIENCE)
                floor.value = tolerance.value = k.maximum(slack, tolerance.value)
    converged: Value = last.value <= 0
    return converged


def _tridiagonal_sweep(
    k: Builder, d: Pointer, e: Pointer, start: Value, stop: Value, floor: Value, rotate: Rotate
) -> None:
    """Take one step with Wilkinson's shift, in the form that restores the shift as it goes."""
    half, corner = 0.5 * (d[stop - 1] - d[stop]), e[stop - 1].abs2()
    shift = d[stop] - corner / (half + k.fma(half, half, corner).sqrt().copysign(half))
    p, gamma = (k.variable(d[start] - shift) for _ in range(2))
    c, s = k.variable(1, d.dtype), k.variable(0, d.dtype)
    with k.loop(start, stop) as i:
        x, b, below = p.value, e[i], d[i + 1]
        square = k.fma(x, x, b * b)
        r = square.sqrt()
        # Dividing by the square beside the root, and not by the root after it, halves the wait.
        following = k.fma(x, below - shift, -(b * b) * c.value) / square * r
        e[i - 1] = s.value * r
        c.value, s.value = x / r, b / r
        rotate(0, i, c.value, s.value)
        d[i] = gamma.value + (below - c.value * following)
        p.value, gamma.value = following, c.value * following
    e[stop - 1], d[stop] = s.value * p.value, shift + gamma.value


def _rotation(k: Builder, f: Value, g: Value) -> tuple[Value, Value, Value]:
    """Return `(c, s, r)` with `c f + s g == r` and `c g == s f`. Of a tiny pair, `g` is dropped."""
    square = k.fma(f, f, g * g)
    r, tiny = square.sqrt(), square < smallest_square(f.dtype)
    inverse = 1 / square
    return (
        k.select(tiny, 1, f * inverse * r),
        k.select(tiny, 0, g * inverse * r),
        k.select(tiny, f, r),
    )


def _unshifted_sweep(
    k: Builder, d: Pointer, e: Pointer, start: Value, stop: Value, rotate: Rotate
) -> None:
    """Take Demmel and Kahan's step, which subtracts nothing and moves a zero of `d` to the end."""
    right, left, sine = (k.variable(x, d.dtype) for x in (1, 1, 0))
    with k.loop(start, stop) as i:
        right.value, s, r = _rotation(k, d[i] * right.value, e[i])
        e[i - 1] = sine.value * r
        left.value, sine.value, d[i] = _rotation(k, left.value * r, d[i + 1] * s)
        rotate(0, i, right.value, s)
        rotate(1, i, left.value, sine.value)
    h = d[stop] * right.value
    d[stop], e[stop - 1] = h * left.value, h * sine.value


def _bidiagonal_sweep(
    k: Builder, d: Pointer, e: Pointer, start: Value, stop: Value, floor: Value, rotate: Rotate
) -> None:
    """Take one step of Golub and Kahan, shifted by the last 2x2 block's smaller singular value."""
    least, most = k.variable(abs(d[stop])), k.variable(abs(d[stop]))
    with k.loop(start, stop) as i:
        least.value = k.minimum(abs(d[i]), least.value)
        most.value = k.maximum(abs(d[i]) + abs(e[i]), most.value)
    with k.when(least.value <= k.fma(most.value, np.finfo(d.dtype).eps, floor), rare=True):
        with k.loop(start, stop + 1) as i:
            d[i] = k.select(abs(d[i]) <= floor, 0, d[i])
        _unshifted_sweep(k, d, e, start, stop, rotate)
    with k.otherwise():
        a, b, corner = abs(d[stop - 1]), abs(d[stop]), e[stop - 1].abs2()
        shift = 2 * a * b / (((a + b).abs2() + corner).sqrt() + ((a - b).abs2() + corner).sqrt())
        top = d[start]
        f = k.variable((abs(top) - shift) * ((abs(top) + shift) * (1 / top)))
        g, diagonal, beside = k.variable(e[start]), k.variable(top), k.variable(e[start])
        with k.loop(start, stop) as i:
            c, s, e[i - 1] = _rotation(k, f.value, g.value)
            rotate(0, i, c, s)
            x, y, below = diagonal.value, beside.value, d[i + 1]
            upper, lower = c * y - s * x, c * below
            c, s, d[i] = _rotation(k, c * x + s * y, s * below)
            rotate(1, i, c, s)
            f.value, diagonal.value = c * upper + s * lower, c * lower - s * upper
            g.value, beside.value = s * e[i + 1], c * e[i + 1]
        e[start - 1], e[stop - 1], d[stop] = 0, f.value, diagonal.value


def diagonalise_tridiagonal(
    k: Builder, d: Pointer, e: Pointer, n: Index, bases: Bases | None
) -> Value:
    """Leave the eigenvalues in `d` and the eigenvectors in `bases`, and tell whether that worked."""
    return _iterate(k, d, e, n, bases, functools.partial(_tridiagonal_sweep, k, d, e))


def diagonalise_bidiagonal(
    k: Builder, d: Pointer, e: Pointer, n: Index, bases: Bases | None
) -> Value:
    """Do the same for the signed singular values of a matrix with `e` below its diagonal.

    Side 0 gets the left vectors, and side 1 the right ones.
    """
    e[n - 1] = 0
    return _iterate(k, d, e, n, bases, functools.partial(_bidiagonal_sweep, k, d, e))
