"""Shifted QR iteration on real tridiagonal and bidiagonal matrices, of norm about 1.

The diagonal `d` and the entries `e` beside it are tiles with a slot at -1. With several lanes, each
holds a matrix of its own, and goes through the very steps that it would go through alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Value
from tensmith.lowering.kernels.linalg.stacks import Tile
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import smallest_square

# After this many sweeps without a deflation the tolerances grow, to a few eps of the norm.
PATIENCE = 10
# After this many the iteration gives up. The usual number is 2.
LIMIT = 100


class Bases(NamedTuple):
    """What the rotations are applied to: `rows[side, i]` is vector `i`, in pieces of `lanes`."""

    rows: Buffer
    lanes: int


class _Sweep(NamedTuple):
    """The rows that a sweep works on. If there are lanes, each begins at its own `first`."""

    d: Tile
    e: Tile
    start: Value
    stop: Value
    first: Value | None
    bases: Bases | None

    def has(self, i: Value) -> Any:
        return True if self.first is None else self.first <= i.astype(self.first.dtype)

    def where(self, mask: Value) -> _Sweep:
        if self.first is None:
            return self
        return self._replace(first=mask.k.select(mask, self.first, np.inf))

    def rotate(self, side: int, i: Value, c: Value, s: Value) -> None:
        if self.bases is None:
            return
        k, z, lanes = c.k, self.bases.rows[side], self.bases.lanes
        for r in range(0, z.shape[1], lanes):
            x, y = z.load(i, r, lanes=lanes), z.load(i + 1, r, lanes=lanes)
            z.store(k.fma(c, x, s * y), i, r)
            z.store(k.fma(-s, x, c * y), i + 1, r)


def _set(x: Tile, i: Index, mask: Any, value: Any) -> None:
    x[i] = value if mask is True else mask.k.select(mask, value, x[i])


def _iterate(
    k: Builder,
    d: Tile,
    e: Tile,
    bases: Bases | None,
    sweep: Callable[[Builder, _Sweep, Value], None],
) -> Value:
    """Sweep until `e` is negligible, and tell whether that happened."""
    dtype, lanes = d.buffer.dtype, d.lanes
    info = np.finfo(dtype)
    d[-1] = e[-1] = 0
    last, stalls = k.variable(d.shape[0] - 1), k.variable(0)
    # The square of a product of two entries above the floor does not underflow.
    floor = k.variable(float(info.tiny) ** 0.25, dtype, lanes)
    tolerance = k.variable(0.5 * float(info.eps), dtype, lanes)
    with k.forever():
        stop = last.value
        k.leave((stop <= 0) | (stalls.value > LIMIT))
        top, first = k.variable(stop), k.variable(stop.astype(dtype), lanes=lanes)
        with k.forever():
            i = top.value
            bound = k.fma(abs(d[i - 1]) + abs(d[i]), tolerance.value, floor.value)
            going = abs(e[i - 1]) > bound
            if lanes > 1:
                reached = first.value == i.astype(dtype)
                _set(e, i - 1, reached & ~going, 0)
                going &= reached
                first.value = k.select(going, first.value - 1, first.value)
            k.leave(~going.any())
            top.value = i - 1
        if lanes == 1:
            e[top.value - 1] = 0
        with k.when(top.value == stop):
            last.value, stalls.value = stop - 1, 0
        with k.otherwise():
            block = _Sweep(d, e, top.value, stop, first.value if lanes > 1 else None, bases)
            sweep(k, block, floor.value)
            stalls.value += 1
            with k.when(stalls.value >= PATIENCE, rare=True):
                slack = stalls.value.astype(dtype) * (float(info.eps) / PATIENCE)
                for limit in (floor, tolerance):
                    raised = k.maximum(slack, limit.value)
                    limit.value = k.select(block.has(stop - 1), raised, limit.value)
    converged: Value = last.value <= 0
    return converged


def _tridiagonal_sweep(k: Builder, block: _Sweep, floor: Value) -> None:
    """Take one step with Wilkinson's shift, in the form that restores the shift as it goes."""
    d, e, start, stop, *_ = block
    half, corner = 0.5 * (d[stop - 1] - d[stop]), e[stop - 1].abs2()
    shift = d[stop] - corner / (half + k.fma(half, half, corner).sqrt().copysign(half))
    p, gamma = (k.variable(d[start] - shift) for _ in range(2))
    c, s = (k.variable(x, floor.dtype, d.lanes) for x in (1, 0))
    with k.loop(start, stop) as i:
        live, x, b, below = block.has(i), p.value, e[i], d[i + 1]
        square = k.fma(x, x, b * b)
        # Dividing by the square beside the root, and not by the root after it, halves the wait.
        r, inverse = square.sqrt(), 1 / square
        following = k.fma(x, below - shift, -(b * b) * c.value) * inverse * r
        following = k.select(live, following, below - shift)
        _set(e, i - 1, live, s.value * r)
        c.value, s.value = k.select(live, x * inverse * r, 1), k.select(live, b * inverse * r, 0)
        block.rotate(0, i, c.value, s.value)
        _set(d, i, live, gamma.value + (below - c.value * following))
        p.value, gamma.value = following, c.value * following
    _set(e, stop - 1, block.has(stop - 1), s.value * p.value)
    _set(d, stop, block.has(stop - 1), shift + gamma.value)


def _rotation(k: Builder, f: Value, g: Value, live: Any) -> tuple[Value, Value, Value]:
    """Return `(c, s, r)` with `c f + s g == r` and `c g == s f`. A tiny pair loses its `g`."""
    square = k.fma(f, f, g * g)
    r, inverse, sound = square.sqrt(), 1 / square, (square >= smallest_square(f.dtype)) & live
    c, s = f * inverse * r, g * inverse * r
    return k.select(sound, c, 1), k.select(sound, s, 0), k.select(sound, r, f)


def _unshifted_sweep(k: Builder, block: _Sweep, floor: Value) -> None:
    """Take Demmel and Kahan's step, which subtracts nothing and moves a zero of `d` to the end."""
    d, e, start, stop, *_ = block
    right, left, sine = (k.variable(x, floor.dtype, d.lanes) for x in (1, 1, 0))

    def entry(i: Value) -> Any:
        return k.select(abs(d[i]) <= floor, 0, d[i])

    with k.loop(start, stop) as i:
        live = block.has(i)
        right.value, s, r = _rotation(k, entry(i) * right.value, e[i], live)
        _set(e, i - 1, live, sine.value * r)
        left.value, sine.value, r = _rotation(k, left.value * r, entry(i + 1) * s, live)
        _set(d, i, live, r)
        block.rotate(0, i, right.value, s)
        block.rotate(1, i, left.value, sine.value)
    h = entry(stop) * right.value
    _set(d, stop, block.has(stop - 1), h * left.value)
    _set(e, stop - 1, block.has(stop - 1), h * sine.value)


def _shifted_sweep(k: Builder, block: _Sweep, top: Value) -> None:
    """Take one step of Golub and Kahan, shifted by the last 2x2 block's smaller singular value."""
    d, e, start, stop, *_ = block
    a, b, corner = abs(d[stop - 1]), abs(d[stop]), e[stop - 1].abs2()
    shift = 2 * a * b / (((a + b).abs2() + corner).sqrt() + ((a - b).abs2() + corner).sqrt())
    f = k.variable((abs(top) - shift) * ((abs(top) + shift) * (1 / top)))
    g, diagonal, beside = k.variable(e[start]), k.variable(d[start]), k.variable(e[start])
    above = e[start - 1]
    with k.loop(start, stop) as i:
        live, x, y, below, after = block.has(i), diagonal.value, beside.value, d[i + 1], e[i + 1]
        c, s, r = _rotation(k, f.value, g.value, live)
        _set(e, i - 1, block.has(i - 1), r)
        block.rotate(0, i, c, s)
        upper, lower = c * y - s * x, c * below
        c, s, d[i] = _rotation(k, c * x + s * y, s * below, live)
        block.rotate(1, i, c, s)
        f.value = k.select(live, c * upper + s * lower, f.value)
        g.value = k.select(live, s * after, after)
        diagonal.value, beside.value = c * lower - s * upper, c * after
    e[start - 1], d[stop] = above, diagonal.value
    _set(e, stop - 1, block.has(stop - 1), f.value)


def _bidiagonal_sweep(k: Builder, block: _Sweep, floor: Value) -> None:
    d, e, start, stop, *_ = block
    least, most, top = (k.variable(abs(d[stop])) for _ in range(3))
    with k.loop(stop - 1, start - 1, -1) as i:
        live = block.has(i)
        least.value = k.select(live, k.minimum(abs(d[i]), least.value), least.value)
        most.value = k.select(live, k.maximum(abs(d[i]) + abs(e[i]), most.value), most.value)
        top.value = k.select(live, d[i], top.value)
    # A shift does not pass a zero on the diagonal.
    singular = least.value <= k.fma(most.value, np.finfo(floor.dtype).eps, floor)
    with k.when((singular & block.has(stop - 1)).any(), rare=True):
        _unshifted_sweep(k, block.where(singular), floor)
    with k.when((~singular & block.has(stop - 1)).any()):
        _shifted_sweep(k, block.where(~singular), top.value)


def diagonalise_tridiagonal(k: Builder, d: Tile, e: Tile, bases: Bases | None) -> Value:
    """Leave the eigenvalues in `d`, and tell whether that worked."""
    return _iterate(k, d, e, bases, _tridiagonal_sweep)


def diagonalise_bidiagonal(k: Builder, d: Tile, e: Tile, bases: Bases | None) -> Value:
    """Do the same for the signed singular values of a matrix with `e` below its diagonal.

    Side 0 of `bases` gets the left vectors, and side 1 the right ones.
    """
    e[d.shape[0] - 1] = 0
    return _iterate(k, d, e, bases, _bidiagonal_sweep)
