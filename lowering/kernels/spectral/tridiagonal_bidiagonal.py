"""Reduction to a real tridiagonal or bidiagonal matrix by reflectors, and the way back.

A matrix here is scaled so that its largest entry is about 1. Its rows are padded with zeros to
whole vectors, and `SPARE_ROWS` rows of zeros follow them, so no loop has a remainder. Each step
reads the matrix once: its update is put off, and applied while the next step forms its products.

A reflector is `1 - tau * u @ u^H`, where `u` is 0 before its pivot and 1 at it.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Pointer, Value, kernel
from tensmith.lowering.kernels.linalg.householder import reflection
from tensmith.lowering.kernels.spectral.row_sums import summed_rows

# The number of reflectors that are applied together.
BLOCK = 4
SPARE_ROWS = BLOCK
# They are applied to strips of at most so many vectors, and leave so many registers for loads.
_MOST_STRIP_VECTORS, _SPARE_REGISTERS = 4, 4


class Reflectors(NamedTuple):
    """Row `j` of `vectors` has its pivot at `j + shift`. Their product is taken in that order.

    `overlaps` has room for `BLOCK` inner products of each with the others of its block.
    """

    vectors: Buffer
    taus: Pointer
    overlaps: Pointer
    shift: Index


def smallest_square(dtype: Any) -> float:
    """Return the least sum of squares that underflow has left accurate."""
    info = np.finfo(dtype)
    return float(info.tiny) / float(info.eps) ** 2


def reflector_of(k: Builder, head: Number, tail: Value) -> tuple[Value, Number, Number]:
    """Return `(beta, tau, factor)` for a vector with `head` first and `tail` its other squares.

    `u` is the vector times `factor`, and the adjoint of the reflector leaves the real `beta` alone
    of the vector. One too short to be squared is cut to its head.
    """
    (beta, tau), factor = reflection(head, tail)
    done = (head.abs2() + tail < smallest_square(tail.dtype)) | ((tail == 0) & (head.imag == 0))
    return k.select(done, head.real, beta), k.select(done, 0, tau), k.select(done, 0, factor)


def _make_reflector(
    k: Builder, x: Pointer, pivot: Index, start: Index, stop: Index
) -> tuple[Value, Number, Number]:
    """Turn `x[pivot:stop]` into its reflector's `u`, with zeros back to `start`."""
    lanes, real = k.target.lanes(x.dtype), x.real.dtype
    counter = np.dtype(f"i{real.itemsize}")

    def distance(c: Value) -> Value:
        offsets: Value = k.iota(lanes, counter) + (c - pivot).astype(counter)
        return offsets

    squares = k.variable(0, real, lanes)
    with k.loop(start, stop, lanes) as c:
        squares.value += k.select(distance(c) > 0, x.load(c, lanes).abs2(), 0)
    beta, tau, factor = reflector_of(k, x[pivot], squares.value.sum())
    with k.loop(start, stop, lanes) as c:
        unit = k.select(distance(c) == 0, k.constant(1, real), 0)
        x.store(k.select(distance(c) > 0, x.load(c, lanes) * factor, unit), c)
    return beta, tau, factor


def clear(k: Builder, x: Pointer, count: Index) -> None:
    """Zero `count` elements, rounded up to whole vectors."""
    lanes = k.target.lanes(x.dtype)
    with k.loop(0, count, lanes) as c:
        x.store(k.constant(0, x.dtype, lanes), c)


def _less(k: Builder, x: Number, a: Number, u: Number, b: Number, v: Number) -> Number:
    """Return `x - a * u - b * v`."""
    return k.fma(-b, v, k.fma(-a, u, x))


def tridiagonalise(
    k: Builder,
    a: Buffer,
    d: Pointer,
    e: Pointer,
    q: Reflectors,
    spare: Buffer,
    partials: Buffer | None,
) -> None:
    """Find `a = Q T Q^H`, with `d` on the diagonal of `T` and `e` beside it.

    Only the upper triangle and the diagonal blocks of one vector's width are kept up to date.
    `spare` has four rows like those of `a`, and `partials` are for `summed_rows`.
    """
    n, lanes = a.shape[0], k.target.lanes(a.dtype)
    stop, group = (n + lanes - 1) & -lanes, 1 if a.dtype.kind == "c" else 2
    w, columns, rows, zeros = (spare.at(i) for i in range(4))
    clear(k, spare.pointer, 4 * spare.strides[0])
    with k.loop(n) as j:
        # The update that is pending takes `v w^H + w v^H` away.
        u, v = q.vectors.at(j), k.select(j == 0, zeros, q.vectors.at(j - 1))
        start, vj, wj = j & -lanes, v[j], w[j]
        d[j] = (a[j, j] - 2 * vj * wj.conj()).real
        k.leave(j == n - 1)
        with k.loop(start, stop, lanes) as c:
            x = a.load(j, c, lanes=lanes).conj()
            u.store(_less(k, x, vj.conj(), w.load(c, lanes), wj.conj(), v.load(c, lanes)), c)
        e[j], tau, _ = _make_reflector(k, u, j + 1, start, stop)
        q.taus[j] = tau

        below, live = slice((j + 1) & -group, n), slice(start, stop)
        for r, sums in summed_rows(k, partials, below, group, columns, live):
            scalars = [[x[r + i].splat(lanes) for x in (u, v, w)] for i in range(group)]

            def visit(c: Value) -> list[Number]:
                """Update the group's rows at column `c`, add them to `sums`, and return them."""
                vc, wc = v.load(c, lanes).conj(), w.load(c, lanes).conj()
                total = sums.load(c, lanes)
                updated = []
                for i, (ur, vr, wr) in enumerate(scalars):
                    updated.append(_less(k, a.load(r + i, c, lanes=lanes), vr, wc, wr, vc))
                    a.store(updated[i], r + i, c)
                    total = k.fma(updated[i].conj(), ur, total)
                sums.store(total, c)
                return updated

            visit(r & -lanes)
            dots = [k.variable(0, a.dtype, lanes) for _ in range(group)]
            with k.loop((r & -lanes) + lanes, stop, lanes) as c:
                uc = u.load(c, lanes)
                for dot, x in zip(dots, visit(c), strict=True):
                    dot.value = k.fma(x, uc, dot.value)
            for i, dot in enumerate(dots):
                rows[r + i] = dot.value.sum()

        start, along = (j + 1) & -lanes, k.variable(0, a.real.dtype, lanes)
        with k.loop(start, stop, lanes) as c:
            image = columns.load(c, lanes) + rows.load(c, lanes)
            along.value += (u.load(c, lanes).conj() * image).real
            w.store(image * tau, c)
        correction = -0.5 * tau.abs2() * along.value.sum()
        with k.loop(start, stop, lanes) as c:
            w.store(k.fma(u.load(c, lanes), correction, w.load(c, lanes)), c)


def bidiagonalise(
    k: Builder,
    d: Pointer,
    e: Pointer,
    p: Reflectors,
    q: Reflectors,
    spare: Buffer,
    partials: Buffer | None,
) -> None:
    """Find `b = P L Q^H`, with `d` on the diagonal of `L` and `e` below it.

    `b` is wide, and arrives in `q.vectors`. The rest is as for `tridiagonalise`.
    """
    b = q.vectors
    (n, length), lanes = b.shape, k.target.lanes(b.dtype)
    stop, group = (length + lanes - 1) & -lanes, 1 if b.dtype.kind == "c" else 4
    if isinstance(n, int):
        group = max(min(group, n - 1), 1)
    z, sums, images, zeros = (spare.at(i) for i in range(4))
    clear(k, spare.pointer, 4 * spare.strides[0])
    with k.loop(n) as j:
        # The update that is pending takes `images @ old^H + v @ z` away.
        u, column = b.at(j), p.vectors.at(j)
        old, v = (k.select(j == 0, zeros, x.at(j - 1)) for x in (b, p.vectors))
        start, image, vj = j & -lanes, images[j], v[j]
        with k.loop(start, stop, lanes) as c:
            x = _less(k, u.load(c, lanes), image, old.load(c, lanes).conj(), vj, z.load(c, lanes))
            u.store(x.conj(), c)
        d[j], tau, _ = _make_reflector(k, u, j, start, stop)
        q.taus[j] = tau
        k.leave(j == n - 1)

        # The left reflector is a multiple of the new column but for its head, so the rows can be
        # summed with that column's entries before its length is known.
        clear(k, column + start, n + SPARE_ROWS - start)
        for r, own in summed_rows(k, partials, slice(j + 1, n), group, sums, slice(start, stop)):
            scalars = [[x[r + i].splat(lanes) for x in (images, v)] for i in range(group)]
            dots = [k.variable(0, b.dtype, lanes) for _ in range(group)]
            with k.loop(start, stop, lanes) as c:
                uc, oc, zc = u.load(c, lanes), old.load(c, lanes).conj(), z.load(c, lanes)
                for i, (dot, (ar, vr)) in enumerate(zip(dots, scalars, strict=True)):
                    x = _less(k, b.load(r + i, c, lanes=lanes), ar, oc, vr, zc)
                    b.store(x, r + i, c)
                    dot.value = k.fma(x, uc, dot.value)
            weights = []
            for i, dot in enumerate(dots):
                images[r + i] = image = tau * dot.value.sum()
                column[r + i] = entry = b[r + i, j] - image
                weights.append(entry.conj().splat(lanes))
            with k.loop(start, stop, lanes) as c:
                total = own.load(c, lanes)
                for i, weight in enumerate(weights):
                    total = k.fma(weight, b.load(r + i, c, lanes=lanes), total)
                own.store(total, c)

        along = k.variable(0, b.dtype)
        with k.loop(j + 1, n) as r:
            along.value = k.fma(column[r].conj(), images[r], along.value)
        beta, sigma, factor = _make_reflector(k, column, j + 1, start, (n + lanes - 1) & -lanes)
        e[j], p.taus[j] = beta, sigma
        outer, inner = (sigma * factor).conj(), along.value - beta * images[j + 1]
        with k.loop(start, stop, lanes) as c:
            head = b.load(j + 1, c, lanes=lanes)
            x = _less(k, sums.load(c, lanes), beta, head, inner, u.load(c, lanes).conj())
            z.store(outer * x, c)


@kernel()
def prepare_blocks(k: Builder, q: Reflectors, count: Index) -> None:
    """Get the first `count` reflectors ready for `reflect_back`, which takes `BLOCK` at a time."""
    u, length, lanes = q.vectors, q.vectors.shape[1], k.target.lanes(q.vectors.dtype)
    with k.loop(0, count, BLOCK) as first:
        start = (first + q.shift) & -lanes
        with k.loop(first, first + BLOCK) as r:
            # A reflector is cleared before its pivot, and a row that only fills the block all over.
            stop = k.select(r < count, r + q.shift, (length + lanes - 1) & -lanes)
            with k.loop(start, stop) as c:
                u[r, c] = 0
            q.taus[r] = k.select(r < count, q.taus[r], 0)
        pairs = list(itertools.combinations(range(BLOCK), 2))
        dots = [k.variable(0, u.dtype, lanes) for _ in pairs]
        with k.loop(start, length, lanes) as c:
            rows = [u.load(first + i, c, lanes=lanes) for i in range(BLOCK)]
            for dot, (i, j) in zip(dots, pairs, strict=True):
                dot.value = k.fma(rows[i].conj(), rows[j], dot.value)
        for dot, (i, j) in zip(dots, pairs, strict=True):
            q.overlaps[(first + i) * BLOCK + j] = dot.value.sum()


def strip_width(k: Builder, dtype: Any, columns: Size) -> int:
    """Return how many columns `reflect_back` should take, so that its sums stay in registers."""
    lanes, planes = k.target.lanes(dtype), 1 + (dtype.kind == "c")
    fitting = max((k.target.registers - _SPARE_REGISTERS) // (BLOCK * planes), 1)
    most = min(fitting, _MOST_STRIP_VECTORS)
    if not isinstance(columns, int):
        return most * lanes
    # The strips are made as even as they can be.
    vectors = max(-(-columns // lanes), 1)
    strips = -(-vectors // most)
    return -(-vectors // strips) * lanes


def reflect_back(k: Builder, q: Reflectors, count: Index, y: Buffer) -> None:
    """Multiply `y`, whose rows are a few vectors long, by the first `count` reflectors."""
    (length, width), lanes = y.shape, k.target.lanes(y.dtype)
    assert isinstance(width, int)
    offsets = range(0, width, lanes)
    with k.loop((count - 1) & -BLOCK, -1, -BLOCK) as first:
        u = [q.vectors.at(first + i) for i in range(BLOCK)]
        dots = [[k.variable(0, y.dtype, lanes) for _ in offsets] for _ in u]
        with k.loop(first + q.shift, length) as r:
            row = [y.load(r, c, lanes=lanes) for c in offsets]
            for vector, totals in zip(u, dots, strict=True):
                weight = vector[r].conj().splat(lanes)
                for total, x in zip(totals, row, strict=True):
                    total.value = k.fma(weight, x, total.value)
        # The last reflector acts first, and each sees what those before it took away.
        amounts = [[total.value for total in totals] for totals in dots]
        for i in reversed(range(BLOCK)):
            for j in range(i + 1, BLOCK):
                overlap = -q.overlaps[(first + i) * BLOCK + j].splat(lanes)
                amounts[i] = [
                    k.fma(overlap, *pair) for pair in zip(amounts[j], amounts[i], strict=True)
                ]
            amounts[i] = [q.taus[first + i] * amount for amount in amounts[i]]
        with k.loop(first + q.shift, length) as r:
            row = [y.load(r, c, lanes=lanes) for c in offsets]
            for vector, taken in zip(u, amounts, strict=True):
                weight = -vector[r].splat(lanes)
                row = [k.fma(weight, *pair) for pair in zip(taken, row, strict=True)]
            for c, x in zip(offsets, row, strict=True):
                y.store(x, r, c)
