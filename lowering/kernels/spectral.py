"""The kernels of `eigh` and `svd`: scale, reduce, iterate, sort, and transform the vectors back.

A matrix is scaled by a power of two, so results do not depend on its magnitude. One that is not
finite, or on which the iteration gives up, has NaN in all of its results. Small matrices get code
for their own size, and all others share one copy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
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
from tensmith.lowering.kernels import condensed, qr_iteration
from tensmith.lowering.kernels.condensed import SPARE_ROWS, Reflectors, clear
from tensmith.lowering.kernels.qr_iteration import Bases

# Matrices up to this order get code for their own size.
SMALL = 16
# From this order on, one matrix is worth several threads.
THREADED = 96
# A task of a batch has about this many multiplications.
TASK_WORK = 20_000


@contextlib.contextmanager
def each_matrix(k: Builder, count: Size, work: int) -> Iterator[Index]:
    """Run the block for each matrix of a batch, where one costs about `work` multiplications."""
    share = max(TASK_WORK // work, 1)
    if count == 1:
        yield 0
    elif isinstance(count, int) and count < 4 * share and share > 1:
        with k.loop(count) as i:
            yield i
    else:
        with k.parallel(k.size((count + share - 1) // share)) as task:
            with k.loop(task * share, k.minimum((task + 1) * share, k.size(count))) as i:
                yield i


def not_a_number(k: Builder, dtype: Any) -> Number:
    """Return NaN, in both parts if `dtype` is complex."""
    return k.constant(complex(np.nan, np.nan) if dtype.kind == "c" else np.nan, dtype)


def power_of_two(k: Builder, x: Value) -> Value:
    """Round a magnitude down to a power of two whose reciprocal is normal too."""
    tiny, bits = float(np.finfo(x.dtype).tiny), np.dtype(f"i{x.dtype.itemsize}")
    clamped = k.minimum(k.maximum(x, tiny), 1 / tiny)
    power: Value = (clamped.view(bits) & -(1 << np.finfo(x.dtype).nmant)).view(x.dtype)
    return power


def survey(k: Builder, x: Pointer, count: Index) -> tuple[Value, Value]:
    """Return about the largest magnitude among `count` elements, and whether all are finite."""
    real, lanes = real_dtype(x.dtype), k.target.lanes(x.dtype)
    bits = np.dtype(f"i{real.itemsize}")
    # As integers, magnitudes keep their order and NaN is above infinity.
    top = k.variable(0, bits, lanes)

    def visit(value: Number) -> None:
        for part in (value.real, value.imag) if isinstance(value, Complex) else (value,):
            top.value = k.maximum(abs(part).view(bits).splat(lanes), top.value)

    with k.loop(0, count & -lanes, lanes) as i:
        visit(x.load(i, lanes))
    with k.loop(count & -lanes, count) as i:
        visit(x[i])
    largest = top.value.fold(k.maximum).view(real)
    return largest, largest < np.inf


def _load(k: Builder, a: Pointer, work: Buffer, adjoint: Value | bool) -> tuple[Value, Value]:
    """Copy the dense `a` or its adjoint to `work`, scaled. Return the scale, and if it is finite."""
    (rows, columns), lanes = work.shape, k.target.lanes(a.dtype)
    largest, finite = survey(k, a, rows * columns)
    scale = power_of_two(k, largest)
    inverse = 1 / scale
    clear(k, work.pointer, (rows + SPARE_ROWS) * work.strides[0])

    def copy(source: Buffer, conjugate: bool) -> None:
        with k.loop(rows) as r:
            with k.loop(0, columns & -lanes, lanes) as c:
                x = source.load(r, c, lanes=lanes) * inverse
                work.store(x.conj() if conjugate else x, r, c)
            with k.loop(columns & -lanes, columns) as c:
                work[r, c] = (source[r, c].conj() if conjugate else source[r, c]) * inverse

    with k.when(finite & adjoint):
        copy(Buffer.dense(a, (columns, rows)).T, True)
    with k.otherwise(), k.when(finite):
        copy(Buffer.dense(a, (rows, columns)), False)
    return scale, finite


def _rank(k: Builder, keys: Pointer, n: Index, order: Pointer) -> None:
    """Set `order` to the stable permutation that sorts `keys`, by counting: it has no branches."""
    lanes, counter = k.target.lanes(keys.dtype), np.dtype(f"i{keys.dtype.itemsize}")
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


class _Work(NamedTuple):
    """The memory for one matrix. Only `svd` has `left` reflectors."""

    matrix: Buffer
    right: Reflectors
    left: Reflectors | None
    spare: Buffer
    d: Pointer
    e: Pointer
    order: Pointer
    bases: Bases | None


def _sort_out(k: Builder, work: _Work, values: Pointer, scale: Value, good: Value) -> Value:
    """Write the values in order, and return whether they are good."""
    n, singular = work.matrix.shape[0], work.left is not None
    with k.loop(n) as i:
        work.e[i] = -abs(work.d[i]) if singular else work.d[i]
        good = good
        work.order[i] = i
    _rank(k, work.e, n, work.order)
    with k.loop(n) as i:
        value = work.d[work.order[i]]
        values[i] = k.select(good, (abs(value) if singular else value) * scale, np.nan)
    return good


@kernel()
def _find_eigenvalues(k: Builder, a: Pointer, values: Pointer, work: _Work) -> Value:
    scale, finite = _load(k, a, work.matrix, False)
    condensed.tridiagonalise(k, work.matrix, work.d, work.e, work.right, work.spare)
    n = work.matrix.shape[0]
    good = finite & qr_iteration.diagonalise_tridiagonal(k, work.d, work.e, n, work.bases)
    _sort_out(k, work, values, scale, good)
    return good  # type: ignore[no-any-return]


@kernel()
def _find_singular_values(
    k: Builder, a: Pointer, values: Pointer, work: _Work, tall: Value | bool
) -> Value:
    assert work.left is not None
    scale, finite = _load(k, a, work.matrix, tall)
    condensed.bidiagonalise(k, work.d, work.e, work.left, work.right, work.spare)
    n = work.matrix.shape[0]
    good = finite & qr_iteration.diagonalise_bidiagonal(k, work.d, work.e, n, work.bases)
    _sort_out(k, work, values, scale, good)
    return good  # type: ignore[no-any-return]


@kernel()
def _finish_columns(
    k: Builder,
    out: Buffer,
    first: Value,
    y: Buffer,
    reflectors: Reflectors,
    basis: Buffer,
    signs: Pointer,
    order: Pointer,
    flip: Value,
    good: Value,
) -> None:
    """Write the vectors from column `first` on, as many as `y` is wide.

    They are the `basis` in the given `order`, extended by the identity and then reflected back.
    With `flip`, a column takes the sign of its entry of `signs`.
    """
    (length, width), (_, n, height) = y.shape, basis.shape
    lanes, count = k.target.lanes(y.dtype), k.minimum(out.shape[1] - first, width)
    clear(k, y.at(0), length * width)
    with k.loop(count) as c:
        with k.when(first + c < n):
            source = order[first + c]
            sign = k.select(flip & (signs[source] < 0), k.constant(-1, signs.dtype), 1)
            with k.loop(0, n, lanes) as r:
                x = basis.load(r // height, source, r % height, lanes=lanes) * sign
                y.real.store(x, r, c, axis=0)
        with k.otherwise():
            y[first + c, c] = 1
    condensed.reflect_back(k, reflectors, n - reflectors.shift, y)
    nan = not_a_number(k, y.dtype)
    with k.loop(length) as r:
        with k.loop(0, count & -lanes, lanes) as c:
            out.store(k.select(good, y.load(r, c, lanes=lanes), nan), r, first + c)
        with k.loop(count & -lanes, count) as c:
            out[r, first + c] = k.select(good, y[r, c], nan)


class _Plan:
    """How a matrix of `rows` by `length`, with `rows <= length`, is laid out and shared out."""

    def __init__(self, k: Builder, dtype: np.dtype[Any], rows: Size, length: Size) -> None:
        self.k, self.dtype, self.rows, self.length = k, dtype, rows, length
        self.lanes = k.target.lanes(dtype)
        self.small = sizes.known(length, SMALL)
        self.threads = k.threaded and not sizes.known(rows * rows * length, THREADED**3 - 1)

    def index(self, size: Size) -> Index:
        return self.k.size(size) if self.small else self.k.value(self.k.size(size))  # type: ignore[no-any-return]

    def whole(self, size: Size) -> Size:
        return (size + self.lanes - 1) // self.lanes * self.lanes

    def array(self, dtype: Any, *shape: Size, last: int | None = None) -> Buffer:
        """Reserve a dense array. Its `last` extent stays a constant in shared code."""
        fixed = () if last is None else (last,)
        pointer = self.k.scratch(dtype, *shape, *fixed).pointer
        return Buffer.dense(pointer, (*map(self.index, shape), *fixed))

    def matrix(self, rows: Size, columns: Size) -> Buffer:
        padded = self.array(self.dtype, rows + SPARE_ROWS, self.whole(columns + SPARE_ROWS) + 0)
        return Buffer(padded.pointer, (self.index(rows), self.index(columns)), padded.strides)

    def reflectors(self, vectors: Buffer, shift: int) -> Reflectors:
        return Reflectors(vectors, self.k.scratch(self.dtype, self.rows).pointer, shift)

    def bases(self, sides: int) -> Bases:
        real, n = real_dtype(self.dtype), self.rows
        height = max(self.whole(n), self.lanes) if sizes.known(n, SMALL) else 4 * self.lanes
        assert isinstance(height, int) or sizes.known(n, SMALL)
        height = height if isinstance(height, int) else self.whole(SMALL)
        assert isinstance(height, int)
        strips = self.array(real, sides, (n + height - 1) // height, n, last=height)
        strips = Buffer(strips.pointer, (sides, *strips.shape[1:]), strips.strides)
        if sizes.known(n, SMALL):
            return Bases(strips, None, False)
        return Bases(strips, self.array(real, sides, qr_iteration.SWEEPS, n, last=2), self.threads)

    def work(self, *, singular: bool, vectors: bool) -> _Work:
        k, n = self.k, self.rows
        matrix = self.matrix(n, self.length)
        square = self.reflectors(self.matrix(n, n), 1)
        right, left = (self.reflectors(matrix, 0), square) if singular else (square, None)
        d, e = (k.scratch(real_dtype(self.dtype), n + self.lanes + 1).at(1) for _ in range(2))
        spare, order = self.matrix(0, self.length), k.scratch(np.int64, n).pointer
        return _Work(
            matrix, right, left, spare, d, e, order, self.bases(1 + singular) if vectors else None
        )

    def finish(
        self, work: _Work, good: Value, jobs: Sequence[tuple[Buffer, Reflectors, Index, Any]]
    ) -> None:
        """For each `(out, reflectors, side, flip)`, write the vectors."""
        k = self.k
        assert work.bases is not None
        width = self.lanes * (2 if self.dtype.kind == "c" else 4)
        for out, reflectors, side, flip in jobs:
            length, columns = out.sizes
            if isinstance(columns, int) and self.small:
                width = min(width, max(int(self.whole(columns)), self.lanes))
            view = Buffer.dense(out.pointer, (self.index(length), self.index(columns)))
            with (k.parallel if self.threads else k.loop)(
                k.size((columns + width - 1) // width)
            ) as task:
                y = self.array(self.dtype, length + self.lanes, last=width)
                y = Buffer(y.pointer, (self.index(length), width), y.strides)
                shared = reflectors._replace(shift=k.value(reflectors.shift))
                basis = work.bases.strips[side]
                _finish_columns(
                    k, view, task * width, y, shared, basis, work.d, work.order, k.value(flip), good
                )


def _item(batch: Buffer, i: Index) -> Buffer:
    item = batch[i]
    return Buffer(item.pointer, item.shape, item.strides, batch.sizes[1:])


@kernel_rule("eigh")
def _eigh(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: bool, ties: str
) -> None:
    a = operands[0].batched(2)
    count, n, _ = a.sizes
    with each_matrix(k, count, sizes.estimate(n + 4) ** 3) as i:
        plan = _Plan(k, a.dtype, n, n)
        work = plan.work(singular=False, vectors=vectors)
        good = _find_eigenvalues(k, a.at(i), results[0].batched(1).at(i), work)
        if vectors:
            plan.finish(work, good, [(_item(results[1].batched(2), i), work.right, 0, False)])


def _choose(k: Builder, condition: Value | bool, a: Reflectors, b: Reflectors) -> Reflectors:
    if isinstance(condition, bool):
        return a if condition else b
    pointer = k.select(condition, a.vectors.pointer, b.vectors.pointer)
    stride = k.select(condition, a.vectors.strides[0], b.vectors.strides[0])
    taus, shift = k.select(condition, a.taus, b.taus), k.select(condition, a.shift, b.shift)
    return Reflectors(Buffer(pointer, a.vectors.shape, (stride, 1)), taus, shift)


@kernel_rule("svd")
def _svd(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: str, ties: str
) -> None:
    a = operands[0].batched(2)
    count, m, n = a.sizes
    rows, length = sizes.minimum(m, n), sizes.maximum(m, n)
    with each_matrix(k, count, 2 * sizes.estimate((rows + 4) ** 2 * (length + 4))) as i:
        plan = _Plan(k, a.dtype, rows, length)
        work = plan.work(singular=True, vectors=vectors != "none")
        # A square matrix counts as tall, so that the reduction starts with a column as in LAPACK.
        tall = k.size(m) >= k.size(n)
        flag = tall if plan.small else k.value(tall)
        good = _find_singular_values(k, a.at(i), results[0].batched(1).at(i), work, flag)
        if vectors != "none":
            assert work.left is not None
            u, v = (_item(result.batched(2), i) for result in results[1:])
            side = k.select(tall, 1, 0)
            of_u, of_v = (
                _choose(k, tall, work.right, work.left),
                _choose(k, tall, work.left, work.right),
            )
            plan.finish(work, good, [(u, of_u, side, False), (v, of_v, 1 - side, True)])
