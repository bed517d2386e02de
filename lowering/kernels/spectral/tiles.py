"""`eigh` and `svd` of small matrices, with a matrix in each lane.

The steps are those for one large matrix, unblocked: scale, reduce by reflectors, iterate, reflect
the vectors back and sort. What a lane computes does not depend on the other lanes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Value
from tensmith.lowering.kernels.linalg.householder import make_reflector, reflect
from tensmith.lowering.kernels.linalg.stacks import Group, Tile, item
from tensmith.lowering.kernels.spectral import qr_iteration
from tensmith.lowering.kernels.spectral.scaling import power_of_two


def _normalise(k: Builder, a: Tile, *, conjugate: bool = False) -> Value:
    """Scale each matrix to about 1 and return its scale. One that is not finite gets 0 and NaN."""
    real = a.buffer.real.dtype
    largest, poison = k.variable(0, real, a.lanes), k.variable(0, real, a.lanes)
    for i, j in a.indices():
        for part in (a[i, j].real, a[i, j].imag)[: 1 + (a.buffer.dtype.kind == "c")]:
            largest.value = k.maximum(abs(part), largest.value)
            poison.value = k.fma(part, 0, poison.value)
    finite, scale = poison.value == 0, power_of_two(k, largest.value)
    inverse = 1 / scale
    for i, j in a.indices():
        a[i, j] = k.select(finite, (a[i, j].conj() if conjugate else a[i, j]) * inverse, 0)
    return k.select(finite, scale, np.nan)  # type: ignore[no-any-return]


def _diagonals(group: Group, dtype: Any, n: int) -> list[Tile]:
    return [group.tile(dtype, n + 1)[1:] for _ in range(2)]


def _identities(group: Group, dtype: Any, sides: int, n: int) -> tuple[Tile, qr_iteration.Bases]:
    z = group.tile(dtype, sides, n, n)
    for side in range(sides):
        for i, j in z[side].indices():
            z[side, i, j] = 0
        for i in z.steps(n):
            z[side, i, i] = 1
    rows = Buffer(z.buffer.pointer, (sides, n, n * group.lanes), (*z.buffer.strides[:2], 1))
    return z, qr_iteration.Bases(rows, group.lanes)


def _tridiagonalise(group: Group, a: Tile, d: Tile, e: Tile, taus: Tile) -> None:
    """Work on the lower triangle, and leave the reflectors in its columns."""
    k, n = group.k, a.shape[0]
    w = group.tile(a.buffer.dtype, n)
    for j in a.steps(n - 1):
        u, rest = a[j + 1 :, j], a[j + 1 :, j + 1 :]
        e[j], tau = make_reflector(k, u)
        taus[j], u[0] = tau, 1
        along = k.variable(0, d.buffer.dtype, a.lanes)
        for r in a.steps(u.shape[0]):
            ur = u[r]
            total = k.variable(ur * rest[r, r].real)
            for c in a.steps(r):
                total.value = k.fma(rest[r, c], u[c], total.value)
                w[c] = k.fma(rest[r, c].conj(), ur, w[c])
            w[r] = total.value
        for r in a.steps(u.shape[0]):
            along.value += (u[r].conj() * w[r]).real
        correction = -0.5 * tau.abs2() * along.value
        for r in a.steps(u.shape[0]):
            ur = u[r]
            w[r] = wr = k.fma(ur, correction, tau * w[r])
            for c in a.steps(r + 1):
                rest[r, c] = k.fma(-ur, w[c].conj(), k.fma(-wr, u[c].conj(), rest[r, c]))
    for i in a.steps(n):
        d[i] = a[i, i].real


def _ranks(group: Group, keys: Tile) -> Tile:
    """Return the place of each key in a stable sort."""
    k, counter = group.k, np.dtype(f"i{keys.buffer.dtype.itemsize}")
    ranks = group.tile(counter, keys.shape[0])
    for i in keys.steps(keys.shape[0]):
        ranks[i] = 0
    for i in keys.steps(keys.shape[0]):
        ahead = k.variable(0, counter, keys.lanes)
        for j in keys.steps(i):
            after = (keys[j] <= keys[i]).astype(counter)
            ahead.value += after
            ranks[j] += 1 - after
        ranks[i] = ahead.value
    return ranks


def _place(ranks: Tile, lane: Index, j: Index) -> Any:
    return ranks.lane(lane)[j].astype(np.int64)


def _store_values(group: Group, out: Buffer, values: Tile, ranks: Tile, scale: Value) -> None:
    for i in values.steps(values.shape[0]):
        values[i] *= scale
    for lane, index in group.members():
        for j in values.steps(values.shape[0]):
            item(out, index, 1)[_place(ranks, lane, j)] = values.lane(lane)[j]


def _store_vectors(
    group: Group,
    out: Buffer,
    basis: Tile,
    reflectors: Tile,
    taus: Tile,
    ranks: Tile,
    scale: Value,
) -> None:
    """Reflect back the rows of `basis`, extended by the identity, and store them as columns.

    Column `j` of `reflectors` starts on its diagonal, and acts on the last rows of the vectors.
    """
    k, (length, columns), n = group.k, out.shape[-2:], basis.shape[0]
    y = group.tile(out.dtype, columns, length)
    if (columns, length) != (n, n):
        for j, r in y.indices():
            y[j, r] = k.select(j == r, k.constant(1, out.dtype), 0)
    for j, r in basis.indices():
        y[j, r] = basis[j, r]
    shift = length - reflectors.shape[0]
    for j in y.steps(reflectors.shape[1] - 1, -1, -1):
        reflect(k, reflectors[j:, j], taus[j], y.T[j + shift :])
    with k.when((scale != scale).any(), rare=True), k.loop(columns) as j, k.loop(length) as r:
        y[j, r] *= k.select(scale == scale, 1, scale)
    for lane, index in group.members():
        target, source = item(out, index).T, y.lane(lane)
        for j in y.steps(n):
            group.copy(target[_place(ranks, lane, j)], source[j])
        for j in y.steps(n, columns):
            group.copy(target[j], source[j])


def eigh(group: Group, stack: Buffer, values: Buffer, *vectors: Buffer) -> None:
    """Factor a group of Hermitian matrices."""
    k, a, n = group.k, group.load(stack), values.shape[-1]
    assert isinstance(n, int)
    scale, taus = _normalise(k, a), group.tile(stack.dtype, n)
    d, e = _diagonals(group, values.dtype, n)
    _tridiagonalise(group, a, d, e, taus)
    z, bases = _identities(group, values.dtype, 1, n) if vectors else (a, None)
    scale = k.select(qr_iteration.diagonalise_tridiagonal(k, d, e, bases), scale, np.nan)
    ranks = _ranks(group, d)
    _store_values(group, values, d, ranks, scale)
    for out in vectors:
        _store_vectors(group, out, z[0], a[1:, : n - 1], taus, ranks, scale)


def _bidiagonalise(k: Builder, a: Tile, d: Tile, e: Tile, taus: Sequence[Tile]) -> None:
    """Reduce a tall matrix, and leave the reflectors in its columns and in its rows."""
    n = a.shape[1]

    def eliminate(x: Tile, tau: Tile, j: Index) -> Value:
        beta, tau[j] = make_reflector(k, x[:, 0])
        reflect(k, x[:, 0], tau[j].conj(), x[:, 1:])
        return beta

    for j in a.steps(n - 1):
        d[j] = eliminate(a[j:, j:], taus[0], j)
        e[j] = eliminate(a.T[j + 1 :, j:], taus[1], j)
    d[n - 1], taus[0][n - 1] = make_reflector(k, a[n - 1 :, n - 1])
    if a.buffer.dtype.kind == "c":
        # The rows were reflected as the columns of the transpose, and not of the adjoint.
        for j in a.steps(n - 1):
            taus[1][j] = taus[1][j].conj()
            for c in a.steps(j + 2, n):
                a[j, c] = a[j, c].conj()


def svd(group: Group, stack: Buffer, values: Buffer, *vectors: Buffer) -> None:
    """Factor a group of matrices."""
    k, n = group.k, values.shape[-1]
    assert isinstance(n, int)
    wide = stack.shape[-1] != n
    a = group.load(stack).T if wide else group.load(stack)
    scale = _normalise(k, a, conjugate=wide)
    taus = [group.tile(stack.dtype, n) for _ in range(2)]
    d, e = _diagonals(group, values.dtype, n)
    _bidiagonalise(k, a, d, e, taus)
    z, bases = _identities(group, values.dtype, 2, n) if vectors else (a, None)
    scale = k.select(qr_iteration.diagonalise_bidiagonal(k, d, e, bases), scale, np.nan)
    for i in a.steps(n):
        sign = k.constant(1, values.dtype).copysign(d[i])
        d[i], e[i] = abs(d[i]), -abs(d[i])
        for r in a.steps(n if vectors else 0):
            z[0, i, r] *= sign
    ranks = _ranks(group, e)
    _store_values(group, values, d, ranks, scale)
    if vectors:
        long, short = reversed(vectors) if wide else vectors
        _store_vectors(group, long, z[1], a, taus[0], ranks, scale)
        _store_vectors(group, short, z[0], a.T[1:, : n - 1], taus[1], ranks, scale)
