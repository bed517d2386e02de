"""`eig` and `schur`: balancing, Hessenberg form, Francis's QR steps and back substitution.

Throughout, the balanced matrix is `w^H @ h @ w` with `w` unitary. A real matrix stays real until
only 2x2 blocks are left, so its real eigenvalues are exactly real and the others exact conjugates.
A matrix that is not finite, or on which the iteration gives up, has NaN in all of its results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Complex,
    Index,
    Number,
    Pointer,
    Value,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg.stacks import one_by_one
from tensmith.lowering.kernels.ranges import in_vectors
from tensmith.lowering.kernels.spectral.scaling import not_a_number, power_of_two, survey
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import reflector_of, smallest_square

# Balancing is only a preconditioner, so it may stop early.
BALANCING_PASSES = 64
# The most QR steps for one eigenvalue.
LIMIT = 500


class _Work(NamedTuple):
    """Dense square matrices and vectors. `t` and `z` are complex; `w`, `t` and `z` may be None."""

    h: Buffer
    w: Buffer | None
    t: Buffer | None
    z: Buffer | None
    u: Pointer
    x: Pointer
    sums: Pointer
    factors: Pointer
    places: Pointer


@kernel()
def _add_multiple(k: Builder, y: Pointer, a: Number, x: Pointer, n: Index, conj: bool) -> None:
    for i, lanes in in_vectors(k, 0, n, k.target.lanes(y.dtype)):
        term = x.load(i, lanes)
        y.store(k.fma(a.splat(lanes), term.conj() if conj else term, y.load(i, lanes)), i)


@kernel()
def _dot(k: Builder, x: Pointer, y: Pointer, n: Value) -> Number:
    totals = {lanes: k.variable(0, x.dtype, lanes) for lanes in (k.target.lanes(x.dtype), 1)}
    for i, lanes in in_vectors(k, 0, n, k.target.lanes(y.dtype)):
        totals[lanes].value = k.fma(x.load(i, lanes), y.load(i, lanes), totals[lanes].value)
    wide, narrow = (total.value for total in totals.values())
    return wide.sum() + narrow


def _complex(x: Number) -> Complex:
    return Complex(x.real, x.imag)


def _isolate(k: Builder, h: Buffer, places: Pointer) -> tuple[Value, Value]:
    """Permute `h` to be upper triangular outside a range of rows and columns, and return that."""
    n = h.shape[0]
    low, high, i = k.variable(0), k.variable(n), k.variable(0)
    with k.forever():
        at = i.value
        k.leave(at >= high.value)
        row, column = k.variable(False), k.variable(False)
        with k.loop(low.value, high.value) as j:
            row.value |= (h[at, j] != 0) & (j != at)
            column.value |= (h[j, at] != 0) & (j != at)
            k.leave(row.value & column.value)
        i.value = at + 1
        with k.when(~(row.value & column.value)):
            to = k.select(row.value, low.value, high.value - 1)
            places[at], places[to] = places[to], places[at]
            for view in (h, h.T):
                with k.loop(n) as j:
                    view[at, j], view[to, j] = view[to, j], view[at, j]
            low.value += row.value.astype(np.int64)
            high.value -= (~row.value).astype(np.int64)
            i.value = low.value
    return low.value, high.value


def _balance(k: Builder, h: Buffer, low: Value, high: Value, factors: Pointer) -> None:
    """Bring the norms of each row and its column together, by powers of two.

    The norms include the diagonal: without it, balancing can spoil the eigenvectors.
    """
    bound = float(np.finfo(factors.dtype).tiny) ** 0.75
    with k.loop(BALANCING_PASSES):
        changed = k.variable(False)
        with k.loop(low, high) as i:
            row, column = k.variable(0, factors.dtype), k.variable(0, factors.dtype)
            with k.loop(low, high) as j:
                row.value += h[i, j].abs1()
                column.value += h[j, i].abs1()
            r, c = row.value, column.value
            f = power_of_two(k, r.sqrt() / c.sqrt() * 2**0.5)
            total = factors[i] * f
            sound = (r > 0) & (c > 0) & (r + c < np.inf) & (total > bound) & (total < 1 / bound)
            with k.when(sound & (c * f + r / f < 0.95 * (c + r))):
                changed.value, factors[i], kept = True, total, h[i, i]
                with k.loop(h.shape[0]) as j:
                    h[i, j] = h[i, j] * (1 / f)
                    h[j, i] = h[j, i] * f
                h[i, i] = kept
        k.leave(~changed.value)


def _reduce_to_hessenberg(k: Builder, work: _Work) -> None:
    h, u, sums = work.h, work.u, work.sums
    n = h.shape[0]
    with k.loop(1, n - 1) as j:
        tail = k.variable(0, h.real.dtype)
        with k.loop(j + 1, n) as r:
            tail.value += h[r, j - 1].abs2()
        head = h[j, j - 1]
        beta, tau, factor = reflector_of(k, head, tail.value)
        u[j], h[j, j - 1] = 1, k.select(tau == 0, head, beta)
        with k.loop(j + 1, n) as r:
            u[r], h[r, j - 1] = h[r, j - 1] * factor, 0
        with k.when(tau != 0):
            for x, first in [(h, j)] + ([] if work.w is None else [(work.w, 0)]):
                with k.loop(n) as c:
                    sums[c] = 0
                with k.loop(j, n) as r:
                    _add_multiple(k, sums, u[r].conj(), x.at(r, first), n - first, False)
                with k.loop(j, n) as r:
                    _add_multiple(k, x.at(r, first), -tau.conj() * u[r], sums, n - first, False)
            with k.loop(n) as r:
                amount = -tau * _dot(k, h.at(r, j), u + j, n - j)
                _add_multiple(k, h.at(r, j), amount, u + j, n - j, h.dtype.kind == "c")


@kernel()
def _block_eigenvalues(
    k: Builder, a: Number, b: Number, c: Number, d: Number
) -> tuple[Complex, Complex, Complex]:
    """Return the eigenvalues of `[[a, b], [c, d]]`, and `z` such that `(z, c)` is a vector of the
    first. The second is the nearer to `d`."""
    scale = power_of_two(k, (a - d).abs1() + b.abs1() + c.abs1())
    p, product = (a - d) / scale * 0.5, (b / scale) * (c / scale)
    square = _complex(p * p + product)
    large = (0.5 * (abs(square) + abs(square.real))).sqrt()
    small = k.select(large == 0, 0, 0.5 * square.imag / large)
    root = k.select(square.real >= 0, Complex(large, small), Complex(small, large))
    z = k.select((root * p.conj()).real < 0, -root, root) + p
    first, second = z * scale + d, d - k.select(z == 0, 0, _complex(product) / z) * scale
    if a.dtype.kind == "f":
        second = k.select(square.real < 0, first.conj(), second)
    return first, second, z * scale


def _reflect(
    k: Builder, rows: Sequence[Pointer], u: Sequence[Number], tau: Number, at: Index, lanes: int
) -> None:
    """Multiply the entries `at` of a few rows by `1 - tau * u @ u^H`, where `u[0]` is 1."""
    entries = [row.load(at, lanes) for row in rows]
    total = entries[0]
    for weight, x in zip(u[1:], entries[1:], strict=True):
        total = k.fma(weight.conj().splat(lanes), x, total)
    total = total * tau
    rows[0].store(entries[0] - total, at)
    for row, weight, x in zip(rows[1:], u[1:], entries[1:], strict=True):
        row.store(k.fma(-weight.splat(lanes), total, x), at)


def _francis_step(k: Builder, work: _Work, low: Value, high: Value, stalls: Value) -> None:
    """Take a step with two shifts on the rows and columns from `low` to `high`, both included."""
    h, w, n = work.h, work.w, work.h.shape[0]
    corner = [h[high - i, high - j] for i in (1, 0) for j in (1, 0)]
    # Every tenth step takes a shift that has nothing to do with the corner, to break a cycle.
    end = k.select(stalls % 20 == 10, low, high)
    near = k.select(stalls % 20 == 10, low + 1, high - 1)
    size = h[near, near - 1].abs1() + h[near + 1, near].abs1()
    odd = _complex(h[end, end]) + Complex(0.75 * size, 0.66 * size)
    shift = k.select((stalls % 10 == 0) & (stalls > 0), odd, _block_eigenvalues(k, *corner)[1])
    top, gap = h[low, low], _complex(h[low, low]) - shift
    scale = gap.abs1() + h[low + 1, low].abs1()
    below = h[low + 1, low] / scale
    if h.dtype.kind == "c":
        square, twice = gap * (gap / scale), 2 * shift
    else:
        square, twice = (gap * (gap / scale).conj()).real, 2 * shift.real
    bulge = [
        k.variable(below * h[low, low + 1] + square),
        k.variable(below * (top + h[low + 1, low + 1] - twice)),
        k.variable(below * h[low + 2, low + 1]),
    ]
    first, stop = (low, high + 1) if w is None else (0, n)

    def chase(i: Value, count: int) -> None:
        x = [entry.value for entry in bulge[:count]]
        unit = power_of_two(k, sum((entry.abs1() for entry in x[1:]), x[0].abs1()))
        x = [entry * (1 / unit) for entry in x]
        beta, tau, factor = reflector_of(k, x[0], sum((y.abs2() for y in x[2:]), x[1].abs2()))
        u: list[Number] = [1, *(entry * factor for entry in x[1:])]
        with k.when(i > low):
            for r in range(count):
                h[i + r, i - 1] = 0 if r else beta * unit
        for matrix, start in [(h, i)] + ([] if w is None else [(w, 0)]):
            rows = [matrix.at(i + r) for r in range(count)]
            for at, lanes in in_vectors(k, start, stop, k.target.lanes(h.dtype)):
                _reflect(k, rows, u, tau.conj(), at, lanes)
        conjugates = [1, *(weight.conj() for weight in u[1:])]
        with k.loop(first, k.minimum(i + 4, high + 1)) as row:
            _reflect(k, [h.at(row, i + c) for c in range(count)], conjugates, tau, 0, 1)
        for r, entry in enumerate(bulge):
            entry.value = h[k.minimum(i + 1 + r, high), i]

    with k.loop(low, high - 1) as i:
        chase(i, 3)
    chase(high - 1, 2)


def _iterate(k: Builder, work: _Work) -> Value:
    """Leave blocks of order 1 and 2 on the diagonal, and tell whether that worked."""
    h = work.h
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
            measure = k.select(stalls.value > 30, k.maximum(near, 1), near)
            beside = h[k.minimum(i + 1, high), i].abs1() + h[i - 1, k.maximum(i - 2, 0)].abs1()
            measure = k.select(near <= eps * beside, k.maximum(beside, measure), measure)
            small = h[i, i - 1].abs1() <= eps * measure + floor
            h[i, i - 1] = k.select(small, 0, h[i, i - 1])
            k.leave(small)
            first.value = i - 1
        with k.when(first.value >= high - 1):
            last.value, stalls.value = first.value - 1, 0
        with k.otherwise():
            _francis_step(k, work, first.value, high, stalls.value)
            stalls.value += 1
    converged: Value = last.value <= 0
    return converged


def _rotate(k: Builder, t: Buffer, basis: Buffer, i: Value, p: Number, q: Number) -> None:
    """Turn the columns `i` and `i + 1` of `basis`, and `t` with it, so the first is `(p, q)`."""
    unit = p.abs1() + q.abs1()
    p, q = p / unit, q / unit
    p, q = (x / (p.abs2() + q.abs2()).sqrt() for x in (p, q))
    for view, c, s in ((t, p.conj(), q.conj()), (t.T, p, q), (basis.T, p, q)):
        with k.loop(t.shape[0]) as j:
            x, y = view[i, j], view[i + 1, j]
            view[i, j], view[i + 1, j] = c * x + s * y, c.conj() * y - s.conj() * x


def _split_blocks(k: Builder, work: _Work, values: Pointer) -> None:
    """Find the eigenvalues, and if vectors are wanted a triangular `t` with its unitary `z`."""
    h, w, t, z = work.h, work.w, work.t, work.z
    n = h.shape[0]
    with k.loop(n) as i:
        values[i] = _complex(h[i, i])
        if w is not None and t is not None and z is not None:
            with k.loop(n) as j:
                t[i, j], z[i, j] = _complex(h[i, j]), _complex(w[i, j]).conj()
    with k.loop(n - 1) as i, k.when(h[i + 1, i] != 0):
        block = [h[i + r, i + c] for r in (0, 1) for c in (0, 1)]
        values[i], values[i + 1], top = _block_eigenvalues(k, *block)
        if t is not None and z is not None:
            _rotate(k, t, z.T, i, top, _complex(block[2]))


def _find_vectors(k: Builder, work: _Work, values: Pointer, out: Buffer) -> None:
    """Solve for the eigenvectors of `t`, and take them back. The rows of `z` are its basis."""
    t, z, x = work.t, work.z, work.x
    assert t is not None and z is not None
    n, info = t.shape[0], np.finfo(t.dtype)
    y = x + n
    with k.loop(n) as j:
        # A pivot that vanishes belongs to a repeated eigenvalue, and may be moved by rounding.
        least = k.maximum(values[j].abs1() * info.eps, float(info.tiny) ** 0.5)
        x[j] = 1
        with k.loop(j - 1, -1, -1) as i:
            pivot = values[j] - values[i]
            entry = _dot(k, t.at(i, i + 1), x + (i + 1), j - i)
            x[i] = entry = entry / k.select(pivot.abs1() < least, _complex(least), pivot)
            with k.when(entry.abs1() > 1), k.loop(i, j + 1) as c:
                x[c] = x[c] * (1 / entry.abs1())
        with k.loop(n) as r:
            y[r] = 0
        with k.loop(j + 1) as i:
            _add_multiple(k, y, x[i], z.at(i), n, False)
        real, imag = k.variable(0, t.real.dtype), k.variable(0, t.real.dtype)
        with k.loop(n) as r:
            y[r] = entry = y[r] * work.factors[r]
            real.value = k.maximum(abs(entry.real), real.value)
            imag.value = k.maximum(abs(entry.imag), imag.value)
        inverse = 1 / power_of_two(k, k.maximum(real.value, imag.value))
        with k.loop(n) as r:
            entry = y[r] * inverse
            if work.h.dtype.kind == "f":
                # Either part of a real eigenvalue's vector is one too.
                part = k.select(real.value >= imag.value, entry.real, entry.imag)
                entry = k.select(values[j].imag == 0, _complex(part), entry)
            out[work.places[r], j] = entry
    if work.h.dtype.kind == "f":
        with k.loop(n - 1) as j, k.when((work.h[j + 1, j] != 0) & (values[j].imag != 0)):
            with k.loop(n) as r:
                out[r, j + 1] = out[r, j].conj()


def _triangularise(k: Builder, a: Pointer, work: _Work, *, balance: bool) -> tuple[Value, Value]:
    """Bring `a`, over a scale, to blocks of order 1 and 2. Return that, and whether it worked."""
    h, n = work.h, work.h.shape[0]
    with k.loop(n) as i:
        work.places[i], work.factors[i] = i, 1
        with k.loop(n) as j:
            h[i, j] = a[i * n + j]
            if work.w is not None:
                work.w[i, j] = (i == j).astype(work.factors.dtype)
    low, high = _isolate(k, h, work.places)
    if balance:
        _balance(k, h, low, high, work.factors)
    largest, finite = survey(k, h.pointer, n * n)
    scale = power_of_two(k, largest)
    with k.loop(n * n) as i:
        h.pointer[i] = h.pointer[i] * (1 / scale)
    _reduce_to_hessenberg(k, work)
    return scale, finite & _iterate(k, work)


@kernel()
def _find_eigenpairs(
    k: Builder, a: Pointer, values: Pointer, out: Buffer | None, work: _Work
) -> None:
    n = work.h.shape[0]
    good = k.variable(survey(k, a, n * n)[1])
    with k.when(good.value):
        scale, good.value = _triangularise(k, a, work, balance=True)
        _split_blocks(k, work, values)
        if out is not None:
            _find_vectors(k, work, values, out)
        with k.loop(n) as i:
            values[i] = values[i] * scale
    with k.when(~good.value), k.loop(n) as i:
        values[i] = not_a_number(k, values.dtype)
        if out is not None:
            with k.loop(n) as j:
                out[i, j] = not_a_number(k, values.dtype)


def _new_work(k: Builder, a: Buffer, matrices: int) -> _Work:
    """Make room for the first so many of the matrices, and for the vectors."""
    n, whole = a.sizes[-1], np.result_type(a.dtype, np.complex64)
    h, w, t, z = (
        k.scratch(dtype, n, n).dynamic() if i < matrices else None
        for i, dtype in enumerate((a.dtype, a.dtype, whole, whole))
    )
    assert h is not None
    lines = (a.dtype, whole, a.dtype, real_dtype(whole), np.int64)
    return _Work(h, w, t, z, *(k.scratch(dtype, 2 * n).pointer for dtype in lines))


@kernel_rule("eig")
def _eig(k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: bool) -> None:
    a = operands[0].batched(2)
    for i in one_by_one(k, a):
        work = _new_work(k, a, 4 if vectors else 1)
        out = results[1].batched(2)[i].dynamic() if vectors else None
        _find_eigenpairs(k, a.at(i), results[0].batched(1).at(i), out, work)


def _standardise_block(k: Builder, t: Buffer, z: Buffer, i: Value) -> None:
    """Make a 2x2 block triangular, or if only complex numbers could, make its diagonal equal."""

    def eigenpair() -> tuple[Complex, Complex, Complex]:
        return _block_eigenvalues(k, *(t[i + r, i + c] for r in (0, 1) for c in (0, 1)))

    is_real = t.dtype.kind == "f"
    if is_real:
        apart, across = t[i, i] - t[i + 1, i + 1], t[i, i + 1] + t[i + 1, i]
        with k.when((eigenpair()[0].imag != 0) & (apart != 0)):
            cosine = abs(Complex(apart, across)) + abs(across)
            _rotate(k, t, z, i, cosine, k.select(across < 0, apart, -apart))
            t[i, i] = t[i + 1, i + 1] = 0.5 * (t[i, i] + t[i + 1, i + 1])
    value, _, top = eigenpair()
    with k.when((t[i + 1, i] != 0) & (value.imag == 0 if is_real else True)):
        _rotate(k, t, z, i, top.real if is_real else top, t[i + 1, i])
        t[i + 1, i] = 0


@kernel()
def _find_schur_form(k: Builder, a: Pointer, t: Buffer, z: Buffer, work: _Work) -> None:
    h, w, n = work.h, work.w, work.h.shape[0]
    assert w is not None
    good = k.variable(survey(k, a, n * n)[1])
    with k.when(good.value):
        scale, good.value = _triangularise(k, a, work, balance=False)
        with k.loop(n) as i, k.loop(n) as j:
            z[work.places[j], i] = w[i, j].conj()
        with k.loop(n - 1) as i, k.when(h[i + 1, i] != 0):
            _standardise_block(k, h, z, i)
        with k.loop(n * n) as i:
            t.pointer[i] = h.pointer[i] * scale
    with k.when(~good.value), k.loop(n * n) as i:
        t.pointer[i] = z.pointer[i] = not_a_number(k, t.dtype)


@kernel_rule("schur")
def _schur(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    a = operands[0].batched(2)
    for i in one_by_one(k, a):
        t, z = (result.batched(2)[i].dynamic() for result in results)
        _find_schur_form(k, a.at(i), t, z, _new_work(k, a, 2))
