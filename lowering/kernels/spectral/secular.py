"""The roots of `1 + sum(z**2 / (poles - x))`, and the vectors that belong to them.

The poles ascend and are apart, and no `z` is negligible. For singular values a pole is the square
of what is stored. A root is kept as an offset from its nearer pole, so that its distance from every
pole is accurate; with Gu and Eisenstat's corrected `z`, that makes the vectors orthogonal. All of
this is done in float64, with a root or a pole to each lane.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Pointer, Value
from tensmith.lowering.kernels.ranges import in_tasks

# Every array has this many slots to spare, and a task has a multiple of this many lanes.
PADDING = 16
# The usual number of steps is 4. Beside an almost double root they gain a bit each.
LIMIT = 200
_TASK = 2 * PADDING
_EPS = float(np.finfo(np.float64).eps)


class Equation(NamedTuple):
    """Root `j` is at `offsets[j]` from the pole `origins[j]`."""

    poles: Pointer
    z: Pointer
    origins: Pointer
    offsets: Pointer
    squared: bool

    def gap(self, a: Value, b: Value) -> Any:
        return (a - b) * (a + b) if self.squared else a - b

    def root(self, j: Value) -> Any:
        origin, offset = self.origins[j], self.offsets[j]
        return (origin * origin + offset).sqrt() if self.squared else origin + offset


def _sums(k: Builder, q: Equation, count: Value, origin: Value, offset: Value) -> list[Value]:
    """Return the sums over the poles below and above, and the slopes of those two sums."""
    totals = [k.variable(0, np.float64, origin.lanes) for _ in range(4)]
    with k.loop(count) as i:
        inverse = 1 / (q.gap(q.poles[i], origin).rounded() - offset)
        for side, part in enumerate((k.minimum(inverse, 0), k.maximum(inverse, 0))):
            term = q.z[i].abs2() * part
            totals[side].value += term
            totals[2 + side].value = k.fma(term, part, totals[2 + side].value)
    return [total.value for total in totals]


def _model_root(k: Builder, level: Value, near: Value, far: Value, gap: Value) -> Any:
    """Solve `level - near / x + far / (gap - x) == 0` between 0 and `gap`."""
    a = level * gap + near + far
    root = abs(a * a - 4 * level * near * gap).sqrt()
    return k.select(a > 0, 2 * near * gap, a - root) / k.select(a > 0, a + root, 2 * level)


def _solve(k: Builder, q: Equation, count: Value, first: Value, reach: Value) -> None:
    """Find one vector of roots, by Li's middle way inside a bracket. A failure gives NaN."""
    lanes = k.target.lanes(np.float64)
    below, above = (q.poles.load(first + i, lanes) for i in (0, 1))
    last = k.iota(lanes) + first >= count - 1
    width = k.select(last, 2 * reach, q.gap(above, below))
    lower, upper = (q.z.load(first + i, lanes).abs2() for i in (0, 1))
    upper = k.select(last, 0, upper)

    # The sign at the middle tells the nearer pole. The first guess takes two poles exactly.
    psi, phi, _, _ = _sums(k, q, count, below, 0.5 * width)
    left = (1 + psi + phi >= 0) | last
    origin, gap = k.select(left, below, above), k.select(left, width, -width)
    level = 1 + psi + phi + (lower - upper) * (2 / width)
    guess = _model_root(k, level, k.select(left, lower, upper), k.select(left, upper, lower), gap)
    inner, outer = k.variable(0, np.float64, lanes), k.variable(0.5 * width * (1 + 8 * _EPS))
    offset = k.variable(k.select((abs(guess) > 0) & (abs(guess) < outer.value), guess, 0.5 * gap))
    done = k.variable(False, lanes=lanes)
    tolerance = _EPS * (2 + 0.25 * count.astype(np.float64).sqrt())
    with k.loop(LIMIT):
        x = offset.value
        psi, phi, dpsi, dphi = _sums(k, q, count, origin, x)
        f = 1 + psi + phi
        beyond = (f > 0) == left
        outer.value = high = k.select(beyond, abs(x), outer.value)
        inner.value = low = k.select(beyond, inner.value, abs(x))
        done.value |= (abs(f) <= tolerance * (1 + phi - psi)) | (high - low <= 4 * _EPS * high)
        k.leave(done.value.all())
        near, far = k.select(left, dpsi, dphi) * x, k.select(left, dphi, dpsi) * (gap - x)
        guess = _model_root(k, f + near - far, near * x, far * (gap - x), gap)
        inside = (abs(guess) > low) & (abs(guess) < high)
        done.value |= abs(guess - x) <= 2 * _EPS * abs(x)
        offset.value = k.select(
            done.value, x, k.select(inside, guess, 0.5 * (low + high)).copysign(gap)
        )
    q.origins.store(origin, first)
    q.offsets.store(k.select(done.value, offset.value, np.nan), first)


def find_roots(k: Builder, q: Equation, count: Value) -> None:
    """Fill in the roots, and then replace `z` by the one for which they are exact."""
    lanes, reach = k.target.lanes(np.float64), k.variable(0.0)
    with k.loop(count) as i:
        reach.value += q.z[i].abs2()
    total = reach.value
    for array in (q.poles, q.z):
        array.store(array[count - 1].splat(PADDING), count)
    for share in in_tasks(k, count, _share(k, count)):
        with k.loop(share.start, share.stop, lanes) as first:
            _solve(k, q, count, first, total)
    for share in in_tasks(k, count, _share(k, count)):
        with k.loop(share.start, share.stop, lanes) as first:
            poles, product = q.poles.load(first, lanes), k.variable(1, np.float64, lanes)
            with k.loop(count) as j:
                distance = q.gap(poles, q.origins[j]).rounded() - q.offsets[j]
                gap = q.gap(poles, q.poles[j])
                product.value *= distance / k.select(gap == 0, 1, gap)
            q.z.store(abs(product.value).sqrt().copysign(q.z.load(first, lanes)), first)


def _share(k: Builder, count: Value) -> Any:
    """Return the roots of a task. A few tasks' worth is not shared at all."""
    return k.select(count < 3 * _TASK, 3 * _TASK, _TASK)


def find_vectors(k: Builder, q: Equation, count: Value, rows: Pointer, out: Buffer) -> None:
    """Write the unit vector of root `j` to `out[0, :, j]`, with entry `i` in row `rows[i]`.

    For singular values that is the right vector, and `out[1]` gets the left one.
    """
    lanes = 2 * k.target.lanes(np.float64)
    for share in in_tasks(k, count, _share(k, count)):
        with k.loop(share.start, share.stop, lanes) as first:
            origin, offset = q.origins.load(first, lanes), q.offsets.load(first, lanes)

            def entries(i: Value) -> list[Value]:
                x = q.z[i] / (q.gap(q.poles[i], origin).rounded() - offset)
                return [x, k.select(i == 0, -1, x * q.poles[i])] if q.squared else [x]

            squares = [k.variable(0, np.float64, lanes) for _ in range(1 + q.squared)]
            with k.loop(count) as i:
                for total, x in zip(squares, entries(i), strict=True):
                    total.value = k.fma(x, x, total.value)
            factors = [1 / total.value.sqrt() for total in squares]
            with k.loop(count) as i:
                for side, x in enumerate(entries(i)):
                    out.store((x * factors[side]).astype(out.dtype), side, rows[i], first)
