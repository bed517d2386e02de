"""`eig` and `schur`: balancing, Hessenberg form, Francis's QR steps and back substitution.

Throughout, the balanced matrix is `w^H @ h @ w` with `w` unitary. A real matrix stays real until
only 2x2 blocks are left, so its real eigenvalues are exactly real and the others exact conjugates.
A matrix that is not finite, or on which the iteration gives up, has NaN in all of its results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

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
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors
from tensmith.lowering.kernels.spectral.francis import (
    Hessenberg,
    as_complex,
    block_eigenvalues,
    iterate,
    strip_width,
)
from tensmith.lowering.kernels.spectral.row_sums import dealt_rows, partial_sums, summed_rows
from tensmith.lowering.kernels.spectral.scaling import not_a_number, power_of_two, survey
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import clear, reflector_of

# Balancing is only a preconditioner, so it may stop early.
BALANCING_PASSES = 64
# As in LAPACK, a row is scaled only if that brings the two norms' sum below this share of it.
_BALANCING_GAIN = 0.95
# A task finds so many eigenvectors, whose columns share cache lines.
_VECTORS_OF_A_TASK = 8


class _Work(NamedTuple):
    """Square matrices and vectors. Each row of `w` follows that of `h`, and they are padded.

    `t` and `z` are dense and complex, and are None unless eigenvectors are wanted.
    """

    matrix: Hessenberg
    t: Buffer | None
    z: Buffer | None
    partials: Buffer | None
    u: Pointer
    sums: Pointer
    factors: Pointer
    places: Pointer

    @property
    def h(self) -> Buffer:
        return self.matrix.h

    @property
    def w(self) -> Buffer | None:
        return self.matrix.w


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
            with k.when(sound & (c * f + r / f < _BALANCING_GAIN * (c + r))):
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
        u[j], h[j, j - 1] = 1, 0
        with k.loop(j + 1, n) as r:
            u[r], h[r, j - 1] = h[r, j - 1] * factor, 0
        with k.when(tau != 0):
            # From the left, the rows of `h` and `w` are reflected as one.
            start = j & -k.target.lanes(h.dtype)
            length, columns = h.strides[0] - start, slice(start, h.strides[0])
            for r, own in summed_rows(k, work.partials, slice(j, n), 1, sums, columns):
                _add_multiple(k, own + start, u[r].conj(), h.at(r, start), length, False)
            for r in dealt_rows(k, work.partials, slice(0, n)):
                with k.when(r >= j):
                    _add_multiple(
                        k, h.at(r, start), -tau.conj() * u[r], sums + start, length, False
                    )
                amount = -tau * _dot(k, h.at(r, j), u + j, n - j)
                _add_multiple(k, h.at(r, j), amount, u + j, n - j, h.dtype.kind == "c")
        h[j, j - 1] = k.select(tau == 0, head, beta)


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
        values[i] = as_complex(h[i, i])
        if w is not None and t is not None and z is not None:
            with k.loop(n) as j:
                t[i, j], z[i, j] = as_complex(h[i, j]), as_complex(w[i, j]).conj()
    with k.loop(n - 1) as i, k.when(h[i + 1, i] != 0):
        block = [h[i + r, i + c] for r in (0, 1) for c in (0, 1)]
        values[i], values[i + 1], top = block_eigenvalues(k, *block)
        if t is not None and z is not None:
            _rotate(k, t, z.T, i, top, as_complex(block[2]))


def _solve_for_vector(k: Builder, t: Buffer, values: Pointer, j: Value, x: Pointer) -> None:
    """Write the first `j + 1` entries of an eigenvector of `t`. The others are 0."""
    info = np.finfo(t.dtype)
    # A pivot that vanishes belongs to a repeated eigenvalue, and may be moved by rounding.
    least = k.maximum(values[j].abs1() * info.eps, float(info.tiny) ** 0.5)
    x[j] = 1
    with k.loop(j - 1, -1, -1) as i:
        pivot = values[j] - values[i]
        entry = _dot(k, t.at(i, i + 1), x + (i + 1), j - i)
        x[i] = entry = entry / k.select(pivot.abs1() < least, as_complex(least), pivot)
        with k.when(entry.abs1() > 1), k.loop(i, j + 1) as c:
            x[c] = x[c] * (1 / entry.abs1())


def _find_vector(k: Builder, work: _Work, values: Pointer, j: Value, out: Buffer) -> None:
    """Solve for an eigenvector of `t`, and take it back. The rows of `z` are its basis."""
    t, z = work.t, work.z
    assert t is not None and z is not None
    n, (x, y) = t.shape[0], (k.scratch(t.dtype, work.matrix.room).pointer for _ in range(2))
    _solve_for_vector(k, t, values, j, x)
    clear(k, y, n)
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
            entry = k.select(values[j].imag == 0, as_complex(part), entry)
        out[work.places[r]] = entry


def _find_vectors(k: Builder, work: _Work, values: Pointer, out: Buffer) -> None:
    n = work.h.shape[0]

    def is_conjugate(j: Value) -> Any:
        """Tell whether an eigenvalue of a real matrix is the second of a complex pair."""
        is_in_block = (j > 0) & (work.h[j, k.maximum(j - 1, 0)] != 0)
        return work.h.dtype.kind == "f" and is_in_block & (values[j].imag != 0)

    for share in in_tasks(k, n, _VECTORS_OF_A_TASK):
        with k.loop(share.start, share.stop) as j, k.when(~k.value(is_conjugate(j))):
            _find_vector(k, work, values, j, out[:, j])
    with k.loop(n) as j, k.when(is_conjugate(j)), k.loop(n) as r:
        out[r, j] = out[r, j - 1].conj()


def _triangularise(k: Builder, a: Pointer, work: _Work, *, balance: bool) -> tuple[Value, Value]:
    """Bring `a`, over a scale, to blocks of order 1 and 2. Return that, and whether it worked."""
    h, n = work.h, work.h.shape[0]
    padded = (n + 1) * h.strides[0]
    clear(k, h.pointer, padded)
    with k.loop(n) as i:
        work.places[i], work.factors[i] = i, 1
        with k.loop(n) as j:
            h[i, j] = a[i * n + j]
    low, high = _isolate(k, h, work.places)
    if balance:
        _balance(k, h, low, high, work.factors)
    largest, finite = survey(k, h.pointer, padded)
    scale = power_of_two(k, largest)
    with k.loop(n) as i:
        with k.loop(n) as j:
            h[i, j] = h[i, j] * (1 / scale)
        if work.w is not None:
            work.w[i, i] = 1
    _reduce_to_hessenberg(k, work)
    return scale, finite & iterate(k, work.matrix)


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


def _new_work(k: Builder, a: Buffer, *, basis: bool, vectors: bool) -> _Work:
    n, whole, strip = a.sizes[-1], np.result_type(a.dtype, np.complex64), strip_width(k, a.dtype)
    room = (n // strip + 1) * strip
    # With an odd number of vectors to a row, a column is spread over all the sets of a cache.
    width = room * (1 + basis) + k.target.lanes(a.dtype)
    both, side = k.scratch(a.dtype, n + 1, width), k.size(n)
    h, w = both[:side, :side].dynamic(), both[:side, k.size(room) :][:, :side].dynamic()
    matrix = Hessenberg(h, w if basis else None, k.scratch(a.dtype, n, 3).dynamic(), room)
    t, z = (k.scratch(whole, n, n).dynamic() if vectors else None for _ in range(2))
    lines = (k.scratch(dtype, width) for dtype in (a.dtype, a.dtype, real_dtype(whole), np.int64))
    return _Work(matrix, t, z, partial_sums(k, a.dtype, n, width), *(x.pointer for x in lines))


@kernel_rule("eig")
def _eig(k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: bool) -> None:
    a = operands[0].batched(2)
    for i in one_by_one(k, a):
        work = _new_work(k, a, basis=vectors, vectors=vectors)
        out = results[1].batched(2)[i].dynamic() if vectors else None
        _find_eigenpairs(k, a.at(i), results[0].batched(1).at(i), out, work)


def _standardise_block(k: Builder, t: Buffer, z: Buffer, i: Value) -> None:
    """Make a 2x2 block triangular, or if only complex numbers could, make its diagonal equal."""

    def eigenpair() -> tuple[Complex, Complex, Complex]:
        return block_eigenvalues(k, *(t[i + r, i + c] for r in (0, 1) for c in (0, 1)))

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
        with k.loop(n) as i, k.loop(n) as j:
            t[i, j] = h[i, j] * scale
    with k.when(~good.value), k.loop(n * n) as i:
        t.pointer[i] = z.pointer[i] = not_a_number(k, t.dtype)


@kernel_rule("schur")
def _schur(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    a = operands[0].batched(2)
    for i in one_by_one(k, a):
        t, z = (result.batched(2)[i].dynamic() for result in results)
        _find_schur_form(k, a.at(i), t, z, _new_work(k, a, basis=True, vectors=False))
