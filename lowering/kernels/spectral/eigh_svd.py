"""The kernels of `eigh` and `svd`: scale, reduce, diagonalise, sort, and reflect the vectors back.

A matrix is scaled by a power of two, so results do not depend on its magnitude. One that is not
finite, or on which an iteration gives up, has NaN in all of its results. Stacks of small matrices
go through `tiles`. One small matrix gets code for its size, and all others share a copy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Index,
    Pointer,
    Value,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg import stacks
from tensmith.lowering.kernels.ranges import in_vectors
from tensmith.lowering.kernels.spectral import divide_and_conquer, tiles, tridiagonal_bidiagonal
from tensmith.lowering.kernels.spectral.row_sums import partial_sums
from tensmith.lowering.kernels.spectral.scaling import not_a_number, power_of_two, survey
from tensmith.lowering.kernels.spectral.tridiagonal_bidiagonal import (
    BLOCK,
    SPARE_ROWS,
    Reflectors,
    clear,
)

# Up to so many matrices fill too few lanes. Tiles then gain only up to this side.
_FEW_MATRICES, _TINY_SIDE = 2, 4


class _Work(NamedTuple):
    """The memory for one wide matrix. Only `svd` has `left` reflectors.

    Row `i` of `basis[side]` is a vector of the condensed matrix, for `d[i]`.
    """

    matrix: Buffer
    right: Reflectors
    left: Reflectors | None
    spare: Buffer
    partials: Buffer | None
    d: Buffer
    e: Buffer
    order: Pointer
    basis: Buffer | None
    space: divide_and_conquer.Space | None


def _whole(size: Size, lanes: int) -> Size:
    return (size + lanes - 1) // lanes * lanes


def _reserve(
    k: Builder, dtype: Any, n: Size, length: Size, *, singular: bool, vectors: bool
) -> _Work:
    lanes, real, small = k.target.lanes(dtype), real_dtype(dtype), _is_small(length)

    def view(buffer: Buffer) -> Buffer:
        return Buffer(buffer.pointer, buffer.shape, buffer.strides) if small else buffer.dynamic()

    def matrix(rows: Size, columns: Size) -> Buffer:
        padded = k.scratch(dtype, rows + SPARE_ROWS, _whole(columns + SPARE_ROWS, lanes))
        return view(padded[: k.size(rows), : k.size(columns)])

    def reflectors(vectors: Buffer, shift: int) -> Reflectors:
        taus, overlaps = (k.scratch(dtype, n + BLOCK, each).pointer for each in (1, BLOCK))
        return Reflectors(vectors, taus, overlaps, shift)

    work = matrix(n, length)
    square, wide = reflectors(matrix(n, n), 1), reflectors(work, 0)
    d, e = (view(k.scratch(real, n + lanes + 2)[1 : k.size(n + 1)]) for _ in range(2))
    basis = space = None
    if vectors:
        order = n if _is_small(n) else n + 1
        basis = k.scratch(real, 1 + singular, order, _whole(order, lanes))
        if not _is_small(n):
            basis = basis.dynamic()
            space = divide_and_conquer.reserve(k, real, n, singular=singular)
    right, left = (wide, square) if singular else (square, None)
    partials, places = partial_sums(k, dtype, n, _whole(length, lanes)), k.scratch(np.int64, n)
    return _Work(work, right, left, matrix(0, length), partials, d, e, places.pointer, basis, space)


def _is_small(size: Size) -> bool:
    return isinstance(size, int) and size <= divide_and_conquer.LEAF


def _load(k: Builder, a: Pointer, work: Buffer, adjoint: Value | bool) -> tuple[Value, Value]:
    """Copy the dense `a` or its adjoint to `work`. Return its scale, and whether it is finite."""
    rows, columns = work.shape
    largest, finite = survey(k, a, rows * columns)
    scale = power_of_two(k, largest)
    inverse = 1 / scale
    clear(k, work.pointer, (rows + SPARE_ROWS) * work.strides[0])

    def copy(source: Buffer, conjugate: bool) -> None:
        # Going down a few rows first uses all of each cache line of a transposed source.
        with k.loop(0, rows, 8) as top:
            for c, lanes in in_vectors(k, 0, columns, k.target.lanes(a.dtype)):
                with k.loop(top, k.minimum(top + 8, rows)) as r:
                    x = source.load(r, c, lanes=lanes) * inverse
                    work.store(x.conj() if conjugate else x, r, c)

    with k.when(finite & adjoint):
        copy(Buffer.dense(a, (columns, rows)).T, True)
    with k.otherwise(), k.when(finite):
        copy(Buffer.dense(a, (rows, columns)), False)
    return scale, finite


@kernel()
def _find_values(k: Builder, a: Pointer, values: Pointer, work: _Work, tall: Value | bool) -> Value:
    """Write the values in order, leave the rest in `work`, and tell whether all went well."""
    d, e, n, singular = work.d, work.e, work.d.shape[0], work.left is not None
    scale, finite = _load(k, a, work.matrix, tall)
    if work.left is None:
        tridiagonal_bidiagonal.tridiagonalise(
            k, work.matrix, d.pointer, e.pointer, work.right, work.spare, work.partials
        )
    else:
        tridiagonal_bidiagonal.bidiagonalise(
            k, d.pointer, e.pointer, work.left, work.right, work.spare, work.partials
        )
    if work.basis is None or work.space is None:
        good = divide_and_conquer.iterate(k, d, e, work.basis, singular=singular)
    else:
        good = divide_and_conquer.solve(k, d.pointer, e.pointer, k.value(n), work.basis, work.space)
    good &= finite
    with k.loop(n) as i:
        e[i] = -abs(d[i]) if singular else d[i]
    divide_and_conquer.rank(k, e.pointer, n, work.order)
    with k.loop(n) as i:
        value = d[work.order[i]]
        values[i] = k.select(good, (abs(value) if singular else value) * scale, np.nan)
    return cast(Value, good)


@kernel()
def _finish_columns(
    k: Builder,
    out: Buffer,
    first: Value,
    y: Buffer,
    reflectors: Reflectors,
    basis: Buffer,
    signs: Buffer,
    order: Pointer,
    flip: Value,
    good: Value,
) -> None:
    """Write the vectors from column `first` on, as many as `y` is wide.

    They are the rows of `basis` in the given `order`, extended by the identity and reflected back.
    With `flip`, each takes the sign of its entry of `signs`.
    """
    (length, width), n, native = y.shape, signs.shape[0], k.target.lanes(y.dtype)
    count = k.minimum(out.shape[1] - first, width)
    clear(k, y.pointer, length * width)
    with k.loop(count) as c:
        with k.when(first + c < n):
            source = order[first + c]
            sign = k.select(flip & (signs[source] < 0), k.constant(-1, signs.dtype), 1)
            for r, lanes in in_vectors(k, 0, n, native):
                y.real.store(basis.load(source, r, lanes=lanes) * sign, r, c, axis=0)
        with k.otherwise():
            y[first + c, c] = 1
    tridiagonal_bidiagonal.reflect_back(k, reflectors, n - reflectors.shift, y)
    with k.loop(length) as r:
        for c, lanes in in_vectors(k, 0, count, native):
            x = k.select(good, y.load(r, c, lanes=lanes), not_a_number(k, y.dtype))
            out.store(x, r, first + c)


def _write_vectors(
    k: Builder,
    out: Buffer,
    work: _Work,
    reflectors: Reflectors,
    side: Index,
    flip: bool,
    good: Value,
) -> None:
    assert work.basis is not None
    length, columns = out.sizes
    width = tridiagonal_bidiagonal.strip_width(k, out.dtype, columns)
    out = out[:] if _is_small(length) else out.dynamic()
    vectors = Buffer(reflectors.vectors.pointer, (0, out.shape[0]), reflectors.vectors.strides)
    shared = reflectors._replace(vectors=vectors, shift=k.value(reflectors.shift))
    tridiagonal_bidiagonal.prepare_blocks(k, shared, work.d.shape[0] - shared.shift)
    with k.parallel(k.size((columns + width - 1) // width)) as task:
        y = Buffer.dense(k.scratch(out.dtype, length, width).pointer, (out.shape[0], width))
        basis, flipped = work.basis[side], k.value(flip)
        _finish_columns(k, out, task * width, y, shared, basis, work.d, work.order, flipped, good)


def _in_tiles(k: Builder, method: Callable[..., None], a: Buffer, results: list[Buffer]) -> bool:
    """Write the code for tiles if they are the faster way, and tell whether they are."""
    if not stacks.is_small(a) or 0 in a.sizes[-2:]:
        return False
    is_tiny = all(sizes.known(n, _TINY_SIDE) for n in a.sizes[-2:])
    if sizes.known(stacks.stack_count(a), _FEW_MATRICES) and not is_tiny:
        return False
    stacks.in_groups(k, method, [a, *results])
    return True


@kernel_rule("eigh")
def _eigh(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: bool, ties: str
) -> None:
    (a,), n = operands, operands[0].sizes[-1]
    if _in_tiles(k, tiles.eigh, a, results):
        return
    for i in stacks.one_by_one(k, a):
        work = _reserve(k, a.dtype, n, n, singular=False, vectors=vectors)
        good = _find_values(k, a.batched(2).at(i), results[0].batched(1).at(i), work, False)
        if vectors:
            _write_vectors(k, stacks.item(results[1], i), work, work.right, 0, False, good)


def _choose(k: Builder, condition: Value | bool, a: Reflectors, b: Reflectors) -> Reflectors:
    pointer = k.select(condition, a.vectors.pointer, b.vectors.pointer)
    stride = k.select(condition, a.vectors.strides[0], b.vectors.strides[0])
    rest = (k.select(condition, x, y) for x, y in zip(a[1:], b[1:], strict=True))
    return Reflectors(Buffer(pointer, a.vectors.shape, (stride, 1)), *rest)


@kernel_rule("svd")
def _svd(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, vectors: str, ties: str
) -> None:
    (a,), (m, n) = operands, operands[0].sizes[-2:]
    if _in_tiles(k, tiles.svd, a, results):
        return
    rows, length = sizes.minimum(m, n), sizes.maximum(m, n)
    for i in stacks.one_by_one(k, a):
        work = _reserve(k, a.dtype, rows, length, singular=True, vectors=vectors != "none")
        assert work.left is not None
        # A square matrix counts as tall, so that the reduction starts with a column as in LAPACK.
        tall = k.size(m) >= k.size(n)
        flag = tall if _is_small(length) else k.value(tall)
        good = _find_values(k, a.batched(2).at(i), results[0].batched(1).at(i), work, flag)
        # The right singular vectors take the signs of the values.
        for result, flip in zip(results[1:], (False, True), strict=False):
            long = tall ^ flip
            reflectors, side = _choose(k, long, work.right, work.left), k.select(long, 1, 0)
            _write_vectors(k, stacks.item(result, i), work, reflectors, side, flip, good)
