"""Francis's QR steps with two shifts, which leave a Hessenberg matrix with blocks of order 1 and 2.

A step chases its bulge near the diagonal only, and notes its reflectors. The rest of the matrix
then takes them all in one go, in strips whose rows slide through the registers and which threads
share. So rows are padded with zeros past the last column to whole strips, and one more row follows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Complex,
    Number,
    Pointer,
    Value,
    kernel,
)
from tensmith.lowering.codegen.interleaved import transposed
from tensmith.lowering.kernels.ranges import GRAIN, in_tasks
from tensmith.lowering.kernels.spectral.scaling import power_of_two
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import reflector_of, smallest_square

# The most steps for one eigenvalue.
LIMIT = 500
# After each so many steps without a deflation, an exceptional shift breaks a possible cycle.
_EXCEPTIONAL_PERIOD = 10
# After so many, an entry counts as negligible beside the whole matrix too.
_PATIENCE = 30
# What one reflector takes on one strip, and the grains of work that are worth sharing.
_STRIP_CYCLES, _LEAST_GRAINS = 16, 8


class Hessenberg(NamedTuple):
    """The matrix is `w^H @ h @ w`, where `w` is wanted. Row `i` of `notes` is `tau, u[1], u[2]`.

    `room` is the graph's size for the padded width.
    """

    h: Buffer
    w: Buffer | None
    notes: Buffer
    room: Size


def strip_width(k: Builder, dtype: np.dtype[Any]) -> int:
    """Return enough columns to hide the latency of a reflector."""
    return k.target.lanes(dtype) * (2 if dtype.kind == "c" else 4)


def as_complex(x: Number) -> Complex:
    return Complex(x.real, x.imag)


@kernel()
def block_eigenvalues(
    k: Builder, a: Number, b: Number, c: Number, d: Number
) -> tuple[Complex, Complex, Complex]:
    """Return the eigenvalues of `[[a, b], [c, d]]`, and a number `z`.

    The second eigenvalue is the nearer to `d`, and `(z, c)` is a vector of the first.
    """
    scale = power_of_two(k, (a - d).abs1() + b.abs1() + c.abs1())
    p, product = (a - d) / scale * 0.5, (b / scale) * (c / scale)
    square = as_complex(p * p + product)
    large = (0.5 * (abs(square) + abs(square.real))).sqrt()
    small = k.select(large == 0, 0, 0.5 * square.imag / large)
    root = k.select(square.real >= 0, Complex(large, small), Complex(small, large))
    z = k.select((root * p.conj()).real < 0, -root, root) + p
    first, second = z * scale + d, d - k.select(z == 0, 0, as_complex(product) / z) * scale
    if a.dtype.kind == "f":
        second = k.select(square.real < 0, first.conj(), second)
    return first, second, z * scale


def _reflected(entries: Sequence[Number], tau: Number, tail: Sequence[Number]) -> list[Number]:
    """Multiply a few entries by `1 - tau * u @ u^H`, where `u` is 1 and then `tail`."""
    k, (total, *others), lanes = tau.k, entries, entries[0].lanes
    # The last entry is at hand first.
    for weight, x in reversed(list(zip(tail, others, strict=True))):
        total = k.fma(weight.conj().splat(lanes), x, total)
    factors = [-tau, *(-tau * weight for weight in tail)]
    return [k.fma(f.splat(lanes), total, x) for f, x in zip(factors, entries, strict=True)]


def _reflect(rows: Sequence[Pointer], tau: Number, tail: Sequence[Number], lanes: int) -> None:
    results = _reflected([row.load(0, lanes) for row in rows], tau, tail)
    for row, x in zip(rows, results, strict=True):
        row.store(x)


@kernel()
def _reflect_strip(
    k: Builder, strip: Pointer, stride: Value, notes: Buffer, start: Value, stop: Value
) -> None:
    """Apply the reflectors `start:stop` from the left. Reflector `i` mixes three rows from `i`."""
    lanes = k.target.lanes(strip.dtype)
    columns = [strip + c for c in range(0, strip_width(k, strip.dtype), lanes)]
    held = [[k.variable(x.load((start + r) * stride, lanes)) for r in (0, 1)] for x in columns]
    with k.loop(start, stop) as i:
        tau, *tail = (notes[i, part] for part in range(3))
        for column, (upper, lower) in zip(columns, held, strict=True):
            entries = upper.value, lower.value, column.load((i + 2) * stride, lanes)
            done, upper.value, lower.value = _reflected(entries, tau.conj(), tail)
            column.store(done, i * stride)
    for column, pair in zip(columns, held, strict=True):
        for r, row in enumerate(pair):
            column.store(row.value, (stop + r) * stride)


@kernel()
def _copy_adjoint(k: Builder, source: Buffer, target: Buffer) -> None:
    """The sides of `source` are rounded up to whole vectors."""
    lanes = k.target.lanes(source.dtype)
    with k.loop(0, source.shape[0], lanes) as r, k.loop(0, source.shape[1], lanes) as c:
        square = [source.load(r + i, c, lanes=lanes) for i in range(lanes)]
        for i, column in enumerate(transposed(square)):
            target.store(column.conj(), c + i, r)


def _reflect_rows(k: Builder, m: Hessenberg, top: Value, start: Value, stop: Value) -> None:
    """Apply the reflectors `start:stop` from the right, to a strip of rows."""
    width, left = strip_width(k, m.h.dtype), start & -k.target.lanes(m.h.dtype)
    turned = k.scratch(m.h.dtype, m.room, width)
    views = m.h[top : top + width, left : stop + 2].dynamic(), turned[left : stop + 2].dynamic()
    _copy_adjoint(k, *views)
    _reflect_strip(k, turned.pointer, k.value(width), m.notes, start, stop)
    _copy_adjoint(k, *reversed(views))


def _finish_step(k: Builder, m: Hessenberg, low: Value, high: Value, ready: Value) -> None:
    """Reach the rows above the chase, the columns from `ready` on, and `w`."""
    h, n, width = m.h, m.h.shape[0], strip_width(k, m.h.dtype)
    first = low // width if m.w is None else 0
    above = (high - 1) // width - first
    strips = (n + width - 1) // width
    count = above if m.w is None else above + k.maximum(strips - ready // width, 0) + strips
    is_small = count * (high - low) * _STRIP_CYCLES < _LEAST_GRAINS * GRAIN
    for share in in_tasks(k, count, k.select(is_small, count + 1, 1)):
        with k.loop(share.start, share.stop) as number:
            with k.when(number < above):
                top = (first + number) * width
                _reflect_rows(k, m, top, k.maximum(top + width, low), high)
            if m.w is not None:
                with k.otherwise():
                    # The strips of `w` come last, so that each mostly stays with one thread.
                    place = (number - count + strips) * width
                    strip = k.select(place < 0, h.at(0, place + strips * width), m.w.at(0, place))
                    _reflect_strip(k, strip, k.value(h.strides[0]), m.notes, low, high)


def _first_bulge(k: Builder, h: Buffer, low: Value, high: Value, stalls: Value) -> list[Number]:
    """Choose the shifts, and return the first column of the product of the shifted matrices."""
    corner = [h[high - i, high - j] for i in (1, 0) for j in (1, 0)]
    # Exceptional shifts, as in LAPACK, come from the top and from the bottom of the block in turn.
    from_top = stalls % (2 * _EXCEPTIONAL_PERIOD) == _EXCEPTIONAL_PERIOD
    end = k.select(from_top, low, high)
    near = k.select(from_top, low + 1, high - 1)
    size = h[near, near - 1].abs1() + h[near + 1, near].abs1()
    odd = as_complex(h[end, end]) + Complex(0.75 * size, 0.66 * size)
    is_exceptional = (stalls % _EXCEPTIONAL_PERIOD == 0) & (stalls > 0)
    shift = k.select(is_exceptional, odd, block_eigenvalues(k, *corner)[1])
    top, gap = h[low, low], as_complex(h[low, low]) - shift
    scale = gap.abs1() + h[low + 1, low].abs1()
    below = h[low + 1, low] / scale
    if h.dtype.kind == "c":
        square, twice = gap * (gap / scale), 2 * shift
    else:
        square, twice = (gap * (gap / scale).conj()).real, 2 * shift.real
    return [
        below * h[low, low + 1] + square,
        below * (top + h[low + 1, low + 1] - twice),
        below * h[low + 2, low + 1],
    ]


def _step(k: Builder, m: Hessenberg, low: Value, high: Value, stalls: Value) -> None:
    """Take a step on the rows and columns from `low` to `high`, both included."""
    h, lanes, width = m.h, k.target.lanes(m.h.dtype), strip_width(k, m.h.dtype)
    bulge = [k.variable(entry) for entry in _first_bulge(k, h, low, high, stalls)]
    # The columns before this one have had every reflector so far from the left.
    ready = k.variable(low & -width)
    with k.loop(low, high) as i:
        with k.loop(ready.value, i + 3, width) as left:
            with k.when(i > low):
                _reflect_strip(k, h.at(0, left), k.value(h.strides[0]), m.notes, low, i)
            ready.value = left + width
        x = [entry.value for entry in bulge]
        unit = power_of_two(k, x[0].abs1() + x[1].abs1() + x[2].abs1())
        x = [entry * (1 / unit) for entry in x]
        beta, tau, factor = reflector_of(k, x[0], x[1].abs2() + x[2].abs2())
        tail = [entry * factor for entry in x[1:]]
        for part, entry in enumerate((tau, *tail)):
            m.notes[i, part] = entry
        with k.loop(i & -lanes, k.minimum(ready.value, h.shape[1]), lanes) as c:
            _reflect([h.at(i + r, c) for r in range(3)], tau.conj(), tail, lanes)
        with k.when(i > low):
            for r in range(3):
                h[i + r, i - 1] = 0 if r else beta * unit
        conjugates = [weight.conj() for weight in tail]
        # The lowest rows go first, since the next reflector waits for them.
        with k.loop(k.minimum(i + 3, high), (i & -width) - 1, -1) as row:
            _reflect([h.at(row, i + c) for c in range(3)], tau, conjugates, 1)
        # The row after `high` has zeros there, so the last reflector mixes only two.
        for r, entry in enumerate(bulge):
            entry.value = h[k.minimum(i + 1 + r, high + 1), i]
    _finish_step(k, m, low, high, ready.value)


def iterate(k: Builder, m: Hessenberg) -> Value:
    """Leave blocks of order 1 and 2 on the diagonal, and tell whether that worked."""
    h = m.h
    eps, floor = float(np.finfo(h.dtype).eps), smallest_square(h.dtype) ** 0.5
    last, stalls = k.variable(h.shape[0] - 1), k.variable(0)
    with k.forever():
        high, first = last.value, k.variable(last.value)
        k.leave((high <= 0) | (stalls.value > LIMIT))
        with k.forever():
            i = first.value
            k.leave(i == 0)
            near = h[i, i].abs1() + h[i - 1, i - 1].abs1()
            # Beside a zero diagonal, or after a long wait, the measure is the matrix's own size.
            measure = k.select(stalls.value > _PATIENCE, k.maximum(near, 1), near)
            beside = h[k.minimum(i + 1, high), i].abs1() + h[i - 1, k.maximum(i - 2, 0)].abs1()
            measure = k.select(near <= eps * beside, k.maximum(beside, measure), measure)
            small = h[i, i - 1].abs1() <= eps * measure + floor
            h[i, i - 1] = k.select(small, 0, h[i, i - 1])
            k.leave(small)
            first.value = i - 1
        with k.when(first.value >= high - 1):
            last.value, stalls.value = first.value - 1, 0
        with k.otherwise():
            _step(k, m, first.value, high, stalls.value)
            stalls.value += 1
    converged: Value = last.value <= 0
    return converged
