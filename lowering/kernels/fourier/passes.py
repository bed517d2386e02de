"""The passes of a Stockham transform, which reorders as it goes and so needs no bit reversal.

A pass of radix `r` splits `s` interleaved transforms of length `r * m` into `r * s` of length `m`:

    y[q + s * (r * p + j)] = w(r * m) ** (p * j) * sum(x[q + s * (p + m * i)] * w(r) ** (i * j))

where `w(n) = exp(-2j * pi / n)`. It has no scalar tail: it reads and writes up to `PADDING`
elements past the end of its arrays, and what it writes too early is written again later. Threads
can share a pass that writes nothing too early.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import (
    Builder,
    Complex,
    Index,
    Pointer,
    Value,
    is_constant,
    kernel,
)
from tensmith.lowering.codegen.interleaved import transposed
from tensmith.lowering.kernels.ranges import MOST_TASKS

MAX_RADIX = 31
MAX_LANES = 8
PADDING = MAX_LANES * (MAX_RADIX + 1)
# Below twice this, a transform stays in one core's cache and is best left there.
_POINTS_OF_A_SHARE = 1 << 14


def lanes_for(k: Builder, dtype: Any) -> int:
    """Return the vector width. One pass of radix 8 must make `s` fill it."""
    return min(k.target.lanes(dtype), MAX_LANES)


def roots(numerators: Any, denominator: int) -> Any:
    """Return `w(denominator) ** numerators`. Quarter turns come off exactly, in integers."""
    quarters = 4 * np.asarray(numerators, np.int64)
    turns = (quarters + denominator // 2) // denominator
    angles = (quarters - turns * denominator) / denominator * (math.pi / 2)
    return (np.cos(angles) - 1j * np.sin(angles)) * np.array([1, -1j, -1, 1j])[turns % 4]


def _plus_and_minus_turned(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """Return `a - 1j * b` and `a + 1j * b`."""
    return Complex(a.real + b.imag, a.imag - b.real), Complex(a.real - b.imag, a.imag + b.real)


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Terms `j` and `r - j` share their cosine sums, and their sine sums up to the sign."""
    radix = len(x)
    pairs = range(1, radix // 2 + 1)
    sums, differences = [x[i] + x[-i] for i in pairs], [x[i] - x[-i] for i in pairs]
    y = [sum(sums, x[0])] * radix
    for j in pairs:
        w = roots([i * j for i in pairs], radix).tolist()
        even = sum([term * root.real for term, root in zip(sums, w, strict=True)], x[0])
        odd = [term * -root.imag for term, root in zip(differences, w, strict=True)]
        y[j], y[-j] = _plus_and_minus_turned(even, sum(odd[1:], odd[0]))
    return y


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Return the transform of an odd number of values, or of 2, 4 or 8."""
    if len(x) % 2:
        return _odd_butterfly(x) if len(x) > 1 else list(x)
    half = len(x) // 2
    y = list(x)
    for j, (even, odd) in enumerate(zip(butterfly(x[::2]), butterfly(x[1::2]), strict=True)):
        eighths = 8 * j // len(x)
        if eighths % 2:
            odd = Complex(odd.real + odd.imag, odd.imag - odd.real) * math.sqrt(0.5)
        pair = _plus_and_minus_turned(even, odd) if eighths >= 2 else (even + odd, even - odd)
        y[j], y[j + half] = pair
    return y


class Share(NamedTuple):
    """One of `total` tasks that split some work."""

    number: Index = 0
    total: Index = 1

    def of(self, size: Index, unit: int = 1) -> tuple[Index, Index]:
        """Return its part of a range, which starts at a multiple of `unit`."""
        if is_constant(self.total, 1):
            return 0, size
        units = (size + (unit - 1)) // unit
        start, stop = (units * (self.number + i) // self.total * unit for i in (0, 1))
        return start, stop


def shares(k: Builder, points: Index, *, if_only: Value | bool = True) -> Iterator[Share]:
    """Split the work on so many points among the threads, if it is worth that."""
    if not k.threaded or isinstance(points, int) and points < 2 * _POINTS_OF_A_SHARE:
        yield Share()
        return
    count = k.minimum(k.maximum(k.value(points) // _POINTS_OF_A_SHARE, 1), MOST_TASKS)
    count = k.select(if_only, count, 1)
    with k.parallel(count) as number:
        yield Share(number, count)


@kernel(distinct=True)
def first_pass(
    k: Builder, x: Pointer, y: Pointer, twiddles: Pointer, radix: int, m: Index, share: Share
) -> None:
    """Run a pass with `s = 1`, whose vectors run along `p` and are transposed to be stored."""
    lanes = lanes_for(k, x.dtype)
    with k.loop(*share.of(m, lanes), lanes) as p:
        terms = butterfly([(x + p).load(m * i, lanes) for i in range(radix)])
        for j in range(1, radix):
            terms[j] *= (twiddles + p).load(m * (j - 1), lanes)
        terms += terms[-1:] * (-radix % lanes)
        squares = [transposed(terms[j : j + lanes]) for j in range(0, radix, lanes)]
        for lane in range(lanes):
            for j, square in enumerate(squares):
                (y + p * radix).store(square[lane], lane * radix + j * lanes)


@kernel(distinct=True)
def later_pass(
    k: Builder,
    x: Pointer,
    y: Pointer,
    twiddles: Pointer,
    radix: int,
    m: Index,
    s: Index,
    share: Share,
) -> None:
    """Run a pass whose vectors run along `q`. The last vector of a run overlaps the one before."""
    lanes = lanes_for(k, x.dtype)
    last, runs, within = k.maximum(s - lanes, 0), share, share
    if not is_constant(share.total, 1):
        # Tasks take whole runs, or if those are few, a part of each.
        is_few = m < s
        runs = Share(k.select(is_few, 0, share.number), k.select(is_few, 1, share.total))
        within = Share(k.select(is_few, share.number, 0), k.select(is_few, share.total, 1))
    starts = within.of(s, lanes)

    def run(p: Index, *, twiddled: bool) -> None:
        source, destination = x + s * p, y + s * radix * p
        with k.loop(*starts, lanes) as start:
            q = start if isinstance(s, int) and s % lanes == 0 else k.minimum(start, last)
            terms = butterfly([(source + q).load(s * m * i, lanes) for i in range(radix)])
            for j, term in enumerate(terms):
                if j and twiddled:
                    term *= (twiddles + p)[m * (j - 1)].splat(lanes)
                (destination + q).store(term, s * j)

    if isinstance(m, int) and m == 1:
        run(0, twiddled=False)
    else:
        with k.loop(*runs.of(m)) as p:
            run(p, twiddled=True)
