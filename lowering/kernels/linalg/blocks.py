"""The workspace of the blocked factorisations, and the copies and products that they do in it.

A workspace is row-major, and each row is padded to whole blocks of `BLOCK` columns. So a view that
starts at a block is always worked on in whole vectors. What is computed in the padding may be
anything, and never reaches another column.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Value, kernel
from tensmith.lowering.kernels.linalg.stacks import TASK_WORK
from tensmith.lowering.kernels.products.matmul import matmul
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors

# The columns of a block, and the side from which a product pays for packing its operands.
BLOCK, PACKED_SIDE = 8, 128
# One task of a product: rows, columns, and how much of the inner axis it takes at a time.
_TASK_ROWS, _TASK_COLUMNS, _DEPTH = 64, 128, 128
# A product reaches the rows above `column + band`. This band leaves none out.
_EVERY_ROW = 1 << 60


def workspace(k: Builder, dtype: Any, rows: Size, columns: Size) -> Buffer:
    """Reserve a padded matrix, with run-time sizes so that kernels are shared between sizes."""
    # With an odd number of blocks to a row, a column is spread over all the sets of a cache.
    whole = k.scratch(dtype, rows, (columns + (BLOCK - 1)) // (2 * BLOCK) * (2 * BLOCK) + BLOCK)
    return Buffer(whole.pointer, (k.size(rows), k.size(columns)), whole.strides).dynamic()


def padded(count: Index) -> Index:
    """Round up to whole blocks."""
    return (count + (BLOCK - 1)) & -BLOCK


def shared(a: Buffer) -> Buffer:
    """Forget every size and stride, so that one version of a kernel serves all layouts."""
    value = a.pointer.k.value
    return Buffer(a.pointer, tuple(map(value, a.shape)), tuple(map(value, a.strides)))


def backwards(a: Buffer, *axes: int) -> Buffer:
    """Return the view that runs the other way along `axes`."""
    start = [size - 1 if axis in axes else 0 for axis, size in enumerate(a.shape)]
    strides = [-stride if axis in axes else stride for axis, stride in enumerate(a.strides)]
    return Buffer(a.at(*start), a.shape, tuple(strides))


def merges(k: Builder, size: Index, block: int = BLOCK) -> Iterator[tuple[slice, slice, slice]]:
    """Walk a recursion that halves `size` down to blocks, as one loop.

    Each step gives a block to finish. That ends a first half of the recursion, the `done` range,
    and the `due` second half that follows it must then be updated with it.
    """
    with k.loop(0, size, block) as start:
        end = start + block
        half, stop = end & -end, k.minimum(end, size)
        yield slice(start, stop), slice(end - half, stop), slice(stop, k.minimum(end + half, size))


def _part(k: Builder, x: Number, i: Value, j: Value, part: str, fill: Number) -> Number:
    """Keep the lanes of `x`, from row `i` and column `j` on, that are in a `part` of its matrix."""
    if part in ("all", "hermitian"):
        return x
    # Lanes are compared as floats of their own width, which needs no conversion of the mask.
    dtype = x.real.dtype
    diagonal, lane = (i - j).astype(dtype), k.iota(x.lanes, dtype)
    zero = k.constant(0, x.dtype)
    if part == "upper":
        return k.select(lane >= diagonal, x, zero)
    if part == "lower":
        return k.select(lane <= diagonal, x if fill is None else x + fill, zero)
    return k.select(lane < diagonal, x, k.select(lane == diagonal, k.constant(1, x.dtype), zero))


@kernel()
def _copy(
    k: Builder, target: Buffer, source: Buffer, part: str, conjugate: bool, add: Number
) -> None:
    m, n = target.shape
    lanes = k.target.lanes(target.dtype)

    def move(i: Value, j: Value, lanes: int) -> None:
        x = source.load(i, j, lanes=lanes)
        if part == "hermitian":
            x = x * 0.5 + source.T.load(i, j, lanes=lanes).conj() * 0.5
        target.store(_part(k, x.conj() if conjugate else x, i, j, part, add), i, j)

    # The rows of a task are rounded up to whole pairs of blocks.
    task_rows = (TASK_WORK // (n + 1) | (2 * BLOCK - 1)) + 1
    for rows in in_tasks(k, m, task_rows):
        if isinstance(source.strides[1], int) and part != "hermitian":
            with k.loop(rows.start, rows.stop) as i:
                for j, width in in_vectors(k, 0, n, lanes):
                    move(i, j, width)
            continue
        # Going down a block first uses all of each cache line of a transposed source.
        with k.loop(rows.start, rows.stop, BLOCK) as top:
            for j, width in in_vectors(k, top if part == "hermitian" else 0, n, lanes):
                with k.loop(top, k.minimum(top + BLOCK, m)) as i:
                    move(i, j, width)


def copy_matrix(
    k: Builder,
    target: Buffer,
    source: Buffer,
    part: str = "all",
    *,
    conjugate: bool = False,
    add: Number = None,
) -> None:
    """Fill `target`, whose rows are contiguous, from the top left of `source`.

    `part` is "all", "upper", "lower" (to which `add` is added) or "unit lower", and the rest is
    zero. Or it is "hermitian", which fills only the blocks on and above the diagonal.
    """
    conjugate &= target.dtype.kind == "c"
    _copy(k, target.dynamic(), source.dynamic(), part, conjugate, add)


def clear_padding(k: Builder, work: Buffer) -> None:
    """Before a workspace is filled, zero its padding, where stale denormals would cost time."""
    zero = k.constant(0, work.dtype, BLOCK)
    with k.loop(work.shape[0]) as i:
        work.store(zero, i, k.maximum(work.shape[1] - 1, 0) & -BLOCK)


def copy_to_workspace(k: Builder, source: Buffer, part: str = "all") -> Buffer:
    """Return a new workspace that holds a matrix, which must have its `sizes`."""
    work = workspace(k, source.dtype, *source.sizes)
    clear_padding(k, work)
    copy_matrix(k, work, source, part)
    return work


@kernel()
def set_identity(k: Builder, work: Buffer, diagonal: Value) -> None:
    """Set a view of a workspace to the identity times the real number `diagonal`."""
    m, n = work.shape
    with k.loop(m) as i:
        with k.loop(0, n, BLOCK) as j:
            work.store(k.constant(0, work.dtype, BLOCK), i, j)
        with k.when(i < n):
            work[i, i] = diagonal


def _tile_rows(k: Builder, dtype: np.dtype[Any]) -> int:
    """Return how many rows of a block fill half of the registers."""
    registers = max(BLOCK // k.target.lanes(dtype), 1) * (2 if dtype.kind == "c" else 1)
    return min(max(k.target.registers // 2 // registers, 1), BLOCK)


@kernel()
def _add_product_alone(
    k: Builder, c: Buffer, a: Buffer, b: Buffer, sign: Value, band: Value, conjugate: bool
) -> None:
    (m, n), depth, height = c.shape, a.shape[1], _tile_rows(k, c.dtype)
    with k.loop(0, depth, _DEPTH) as near, k.loop(0, n, BLOCK) as j:
        far = k.minimum(near + _DEPTH, depth)
        with k.loop(0, k.minimum(m, j + band), height) as top:
            # Past the last row a tile repeats it, and stores the same values again.
            rows = [top, *(k.minimum(top + r, m - 1) for r in range(1, height))]
            starts = [a.at(i) for i in rows]
            totals = [k.variable(0, c.dtype, BLOCK) for _ in rows]
            with k.loop(near, far) as p:
                across = b.load(p, j, lanes=BLOCK)
                for total, start in zip(totals, starts, strict=True):
                    x = start[p * a.strides[1]]
                    total.value = k.fma(x.conj() if conjugate else x, across, total.value)
            old = [c.load(i, j, lanes=BLOCK) for i in rows]
            for i, before, total in zip(rows, old, totals, strict=True):
                c.store(k.fma(total.value, sign, before), i, j)


@kernel()
def _add_product(
    k: Builder, c: Buffer, a: Buffer, b: Buffer, sign: Value, band: Value, conjugate: bool
) -> None:
    (m, n), depth = c.shape, a.shape[1]
    # The general product packs its operands, which pays once every side is long. It takes the
    # columns in which all rows are wanted.
    first = k.maximum(padded(m - band), 0)
    packs = k.minimum(k.minimum(m, n - first), depth) >= PACKED_SIDE
    with k.when(packs):
        matmul(k, a, b[:, first:], c[:, first:], alpha=sign, accumulate=True, conjugate_a=conjugate)
    n = k.select(packs, first, n)
    whole = m * n * depth < 4 * TASK_WORK
    height = k.select(whole, m + 1, _TASK_ROWS)
    width = k.select(whole, n + 1, _TASK_COLUMNS)
    down, across = (m + height - 1) // height, (n + width - 1) // width
    with k.parallel(down * across) as task:
        top, left = task // across * height, task % across * width
        rows = slice(top, k.minimum(top + height, m))
        columns = slice(left, k.minimum(left + width, n))
        parts = c[rows, columns], a[rows], b[:, columns]
        _add_product_alone(k, *parts, sign, band + left - top, conjugate)


def add_product(
    k: Builder,
    c: Buffer,
    a: Buffer,
    b: Buffer,
    sign: int,
    *,
    conjugate: bool = False,
    upper: bool = False,
) -> None:
    """Add `sign * a @ b` to `c`, with the conjugate of `a` if `conjugate`.

    `b` and `c` are views of workspaces that start at a block, and `a` has any strides. With
    `upper`, the blocks of `c` below its diagonal are left as they are.
    """
    conjugate &= c.dtype.kind == "c"
    factor, band = k.constant(sign, c.real.dtype), k.value(BLOCK if upper else _EVERY_ROW)
    write = _add_product if k.threaded else _add_product_alone
    write(k, c.dynamic(), shared(a), b.dynamic(), factor, band, conjugate)


subtract_product = functools.partial(add_product, sign=-1)
