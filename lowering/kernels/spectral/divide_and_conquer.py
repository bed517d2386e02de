"""The vectors of a real tridiagonal or bidiagonal matrix, by halving it and joining the halves.

Row `i` of `vectors[side]` belongs to `d[i]`, and the values are in no order. Two halves are joined
by an update of rank one: what does not deflate goes through the secular equation and a product.

A bidiagonal matrix is taken as upper, with a column of zeros added, so that each block has one
more column than rows. The last index of a block holds its null vector on side 0, and its entries of
`d` and `e` are the row that joins it to the next block.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Index,
    Pointer,
    Value,
    Variable,
    kernel,
)
from tensmith.lowering.kernels.linalg.stacks import Tile
from tensmith.lowering.kernels.products.matmul import matmul
from tensmith.lowering.kernels.spectral import qr_iteration, secular
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import clear

# The largest block that QR iteration solves.
LEAF = 16
# Which halves of a joined block a vector has entries in.
_UPPER, _BOTH, _LOWER, _DEFLATED = range(4)
# Blocks are measured as if they were at least this large, which keeps all squares in range.
_LEAST_NORM = 1e-30


class Space(NamedTuple):
    """The memory for joining two halves.

    `values`, `z` and `kinds` have an entry for each vector of the block, and `order` sorts those.
    Each vector goes to its row of `places` in `gathered`. `mixing` has the vectors of the
    `equation`, whose entry `i` is in row `rows[i]`.
    """

    gathered: Buffer
    mixing: Buffer
    equation: secular.Equation
    values: Pointer
    z: Pointer
    order: Pointer
    kinds: Pointer
    places: Pointer
    rows: Pointer


def reserve(k: Builder, dtype: Any, n: Size, *, singular: bool) -> Space:
    """Reserve the `Space` for matrices of order `n`."""
    width = (n + 2 * secular.PADDING) // secular.PADDING * secular.PADDING + 8
    shapes = (n + 1, width), (1 + singular, n, width)
    gathered, mixing = (k.scratch(dtype, *shape).dynamic() for shape in shapes)
    poles, z, origins, offsets, *rest = (
        k.scratch(kind, width).pointer for kind in [np.float64] * 6 + [np.int64] * 4
    )
    return Space(gathered, mixing, secular.Equation(poles, z, origins, offsets, singular), *rest)


def rank(k: Builder, keys: Pointer, n: Index, order: Pointer) -> None:
    """Set `order` to the stable permutation that sorts `keys`, by counting, which never branches.

    `keys` has room for whole vectors. If one is NaN, `order` still holds only valid indices.
    """
    lanes, counter = k.target.lanes(keys.dtype), np.dtype(f"i{keys.dtype.itemsize}")
    with k.loop(n) as i:
        order[i] = i
    with k.loop(0, n, lanes) as first:
        ours, places = keys.load(first, lanes), k.iota(lanes, counter) + first.astype(counter)
        ranks = k.variable(0, counter, lanes)
        with k.loop(n) as j:
            ahead = (keys[j] < ours) | ((keys[j] == ours) & (j.astype(counter) < places))
            ranks.value += ahead.astype(counter)
        found = k.local(counter, lanes)
        found.store(ranks.value, 0)
        with k.loop(k.minimum(n - first, lanes)) as i:
            order[found[i].astype(np.int64)] = first + i


def iterate(k: Builder, d: Buffer, e: Buffer, vectors: Buffer | None, *, singular: bool) -> Value:
    """Solve by QR iteration alone. The rows of `vectors` are dense, and of whole vectors."""
    bases = None
    if vectors is not None:
        clear(k, vectors.pointer, vectors.shape[0] * vectors.strides[0])
        with k.loop(d.shape[0]) as i:
            for side in range(1 + singular):
                vectors[side, i, i] = 1
        bases = qr_iteration.Bases(vectors, k.target.lanes(d.dtype))
    if singular:
        return qr_iteration.diagonalise_bidiagonal(k, Tile(d), Tile(e), bases)
    return qr_iteration.diagonalise_tridiagonal(k, Tile(d), Tile(e), bases)


def _solve_leaf(
    k: Builder, d: Pointer, e: Pointer, n: Value, vectors: Buffer, singular: bool
) -> None:
    """Solve a block of `n` indices. A failure leaves NaN in `d`."""
    values, beside = (k.local(d.dtype, LEAF + 1)[1 : n + 1] for _ in range(2))
    found = k.scratch(d.dtype, 1 + singular, LEAF, LEAF)
    with k.loop(n) as i:
        values[i], beside[i] = d[i], e[i]
    if singular:
        values[n - 1] = 0
    else:
        values[0] -= abs(e[-1])
        values[n - 1] -= abs(e[n - 1])
    good = iterate(k, values, beside, found, singular=singular)
    with k.loop(n) as i:
        sign = k.constant(1, d.dtype).copysign(values[i]) if singular else 1
        with k.loop(n) as j:
            vectors[0, i, j] = found[0, i, j] * sign
            if singular:
                vectors[1, i, j] = found[1, i, j]
        with k.when(i < n - singular):
            d[i] = k.select(good, values[i] * sign, np.nan)
    if singular:
        vectors[1, n - 1, n - 1] = 1


@kernel()
def _rotate(k: Builder, x: Pointer, y: Pointer, n: Index, c: Value, s: Value) -> None:
    with k.loop(n) as i:
        x[i], y[i] = c * x[i] + s * y[i], c * y[i] - s * x[i]


def _deflate_if_close(
    k: Builder, space: Space, vectors: Buffer, j: Value, count: Variable, tolerance: Value
) -> None:
    """If pole `j` all but equals the last one kept, rotate that one's `z` into it, and drop it."""
    values, z, kinds, singular = space.values, space.z, space.kinds, space.equation.squared
    n, dtype = vectors.shape[1], vectors.dtype
    i = space.order[count.value - 1]
    squares, gap = z[i].abs2() + z[j].abs2(), values[j] - values[i]
    with k.when(gap <= tolerance if singular else abs(gap * z[i] * z[j]) <= tolerance * squares):
        length = squares.sqrt()
        c, s = z[j] / length, z[i] / length
        for side in range(1 + singular):
            x, y = vectors.at(side, j), vectors.at(side, i)
            _rotate(k, x, y, n, c.astype(dtype), s.astype(dtype))
        if not singular:
            values[i], values[j] = values[i] + gap * s * s, values[j] - gap * s * s
        z[j], kinds[j] = length, k.select(kinds[i] == kinds[j], kinds[j], _BOTH)
        kinds[i] = _DEFLATED
        count.value -= 1


def _deflate(
    k: Builder, space: Space, vectors: Buffer, half: Value, norm: Value, weight: Value
) -> Value:
    """Mark the vectors that are final already, and put the others into the secular equation.

    Entry `i` of `z` changes the matrix by `weight * z[i]`. Return the number that are left, whose
    indices are then the first of `order`.
    """
    q, values, z, order, kinds = space.equation, space.values, space.z, space.order, space.kinds
    n, dtype = vectors.shape[1], vectors.dtype
    tolerance = 2 * float(np.finfo(dtype).eps) * k.maximum(norm, _LEAST_NORM)
    count = k.variable(0)
    if q.squared:
        # The pole at 0 has the joining row for its left vector, so it must stay.
        z[half - 1] = k.maximum(abs(z[half - 1]), tolerance).copysign(z[half - 1])
        values[half - 1], order[0], count.value = 0, half - 1, 1
    with k.loop(int(q.squared), n - q.squared) as step:
        j = order[step]
        with k.when(~(abs(z[j]) * weight > tolerance)):
            kinds[j] = _DEFLATED
        with k.otherwise():
            if q.squared:
                values[j] = k.maximum(values[j], tolerance)
            with k.when(count.value > int(q.squared)):
                _deflate_if_close(k, space, vectors, j, count, tolerance)
            order[count.value] = j
            count.value += 1
    with k.loop(count.value) as i:
        q.poles[i], q.z[i] = values[order[i]], z[order[i]]
    return count.value  # type: ignore[no-any-return]


def _copy(k: Builder, target: Pointer, source: Pointer, n: Index) -> None:
    lanes = k.target.lanes(target.dtype)
    with k.when(n >= lanes):
        with k.loop(0, n - lanes, lanes) as i:
            target.store(source.load(i, lanes), i)
        target.store(source.load(n - lanes, lanes), n - lanes)
    with k.otherwise(), k.loop(n) as i:
        target[i] = source[i]


def _join_null_vectors(k: Builder, space: Space, vectors: Buffer, half: Value) -> None:
    """Rotate the null vectors of two bidiagonal halves, so that the second stays null."""
    z, n = space.z, vectors.shape[1]
    with k.when(z[n - 1] != 0):
        unit = abs(z[half - 1]) + abs(z[n - 1])
        c, s = z[half - 1] / unit, z[n - 1] / unit
        length = (c * c + s * s).sqrt()
        turn = ((x / length).astype(vectors.dtype) for x in (c, s))
        _rotate(k, vectors.at(0, half - 1), vectors.at(0, n - 1), n, *turn)
        z[half - 1], space.kinds[half - 1] = length * unit, _BOTH


def _group_by_kind(k: Builder, space: Space, active: Index) -> Buffer:
    """Set the `places` of the first `active` vectors, and return where each kind's places end.

    So grouped, the vectors leave two blocks of zeros out of the product.
    """
    kinds, places = space.kinds, space.places
    ends, position = k.local(np.int64, _DEFLATED + 1), k.variable(0)
    with k.loop(_DEFLATED + 1) as kind:
        with k.loop(active) as i:
            places[i] = k.select(kinds[i] == kind, position.value, places[i])
            position.value += (kinds[i] == kind).astype(np.int64)
        ends[kind] = position.value
    return ends


def _mix_vectors(
    k: Builder,
    space: Space,
    vectors: Buffer,
    half: Value,
    active: Index,
    count: Value,
    ends: Buffer,
) -> None:
    """Make the first `count` vectors by those of the secular equation. The deflated ones follow."""
    n = vectors.shape[1]
    with k.loop(1 + space.equation.squared) as side:
        with k.loop(active) as i:
            _copy(k, space.gathered.at(space.places[i]), vectors.at(side, i), n)
        with k.loop(count, active) as i:
            _copy(k, vectors.at(side, i), space.gathered.at(i), n)
        with k.loop(2) as part:
            top, bottom = k.select(part == 0, 0, ends[_UPPER]), ends[_BOTH + part]
            columns = slice(k.select(part == 0, 0, half), k.select(part == 0, half, n))
            mixing = space.mixing[side, top:bottom, :count].T
            matmul(k, mixing, space.gathered[top:bottom, columns], vectors[side, :count, columns])


def _join(k: Builder, d: Pointer, e: Pointer, vectors: Buffer, half: Value, space: Space) -> None:
    """Solve a block whose parts before and from index `half` are solved."""
    q, values, z, kinds, places = space.equation, space.values, space.z, space.kinds, space.places
    n, dtype = vectors.shape[1], vectors.dtype
    active, below = n - q.squared, e[half - 1].astype(np.float64)
    above = d[half - 1].astype(np.float64) if q.squared else abs(below).sqrt()
    norm = k.variable(k.maximum(abs(above), abs(below)) if q.squared else 2 * abs(below))
    weight = k.value(1.0) if q.squared else 2**0.5 * above
    below = below if q.squared else above.copysign(below)
    with k.loop(n) as i:
        entry = vectors[0, i, k.select(i < half, half - 1, half)].astype(np.float64)
        values[i], z[i] = d[i].astype(np.float64), entry * k.select(i < half, above, below)
        kinds[i] = k.select(i < half, _UPPER, _LOWER)
        norm.value = k.select(i < active, k.maximum(abs(values[i]), norm.value), norm.value)
    if q.squared:
        _join_null_vectors(k, space, vectors, half)
        # The pole at 0 must come first in the order.
        values[half - 1], bound = -1, abs(z[half - 1])
    rank(k, values, active, space.order)
    count = _deflate(k, space, vectors, half, norm.value, weight)
    ends = _group_by_kind(k, space, active)
    with k.loop(active) as i:
        d[places[i]] = values[i].astype(dtype)
    with k.when(count > 0):
        with k.loop(count) as i:
            space.rows[i] = places[space.order[i]]
        secular.find_roots(k, q, count)
        secular.find_vectors(k, q, count, space.rows, space.mixing)
        with k.loop(count) as j:
            d[j] = q.root(j).astype(dtype)
        if q.squared:
            # The least value is at most `z` of the pole at 0, as it was before it was raised.
            bound = bound.astype(dtype)
            d[0] = k.select(count == 1, bound, k.minimum(bound, d[0]))
    _mix_vectors(k, space, vectors, half, active, count, ends)


def solve(k: Builder, d: Pointer, e: Pointer, order: Value, vectors: Buffer, space: Space) -> Value:
    """Leave the values in `d` and the rows of `vectors`, and tell whether that worked.

    `d` and `e` have slots from -1 to `order`, and `vectors` is dense with `order + 1` rows a side.
    """
    singular = space.equation.squared
    n, leaves = order + int(singular), k.variable(1)
    e[-1] = e[order - 1] = e[order] = d[order] = 0
    clear(k, vectors.pointer, (1 + singular) * vectors.strides[0])
    with k.forever():
        k.leave(leaves.value * LEAF >= n)
        leaves.value *= 2
    count = leaves.value
    with k.parallel(k.minimum(count, n)) as leaf:
        start, stop = leaf * n // count, (leaf + 1) * n // count
        _solve_leaf(k, d + start, e + start, stop - start, vectors[:, start:, start:], singular)
    good = k.variable(True)
    with k.forever():
        with k.loop(order) as i:
            good.value &= d[i] == d[i]
        count = leaves.value
        k.leave((count == 1) | ~good.value)
        with k.loop(0, count, 2) as block:
            start, middle, stop = ((block + i) * n // count for i in range(3))
            view = vectors[:, start:stop, start:stop]
            _join(k, d + start, e + start, view, middle - start, space)
        leaves.value = count >> 1
    return good.value  # type: ignore[no-any-return]
