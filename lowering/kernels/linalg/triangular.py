"""Triangular solves, and the solve with an LU factorisation, which is two of them.

Everything is forward substitution: an upper triangle is a lower one with both axes reversed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Index,
    Number,
    Value,
    is_constant,
    kernel,
)
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg import blocks
from tensmith.lowering.kernels.linalg.blocks import BLOCK, backwards
from tensmith.lowering.kernels.linalg.stacks import (
    TASK_WORK,
    Group,
    Tile,
    dividing_by,
    in_groups,
    is_small,
    item,
    one_by_one,
    row_at,
    same,
)
from tensmith.lowering.kernels.ranges import in_tasks, in_vectors

# Up to this many right-hand sides are solved one at a time.
_FEW_COLUMNS = 2


class Triangle(NamedTuple):
    """Which triangle of a matrix is meant. `diagonal` is "divide", "unit" or "multiply".

    With "multiply", the diagonal holds the reciprocals of the triangle's, which may be zero.
    """

    lower: bool = True
    diagonal: str = "divide"
    conjugate: bool = False


def _substitute(
    k: Builder, a: Tile, x: Tile, triangle: Triangle, widen: Callable[[Number], Number] = same
) -> None:
    """Solve with the lower triangle in place. `widen` fits an element of `a` to the vector `x`."""

    def entry(i: Index, j: Index) -> Number:
        return a[i, j].conj() if triangle.conjugate else a[i, j]

    for i in a.steps(a.shape[0]):
        total = k.variable(x[i])
        for j in a.steps(i):
            total.value = k.fma(widen(-entry(i, j)), x[j], total.value)
        if triangle.diagonal == "divide":
            x[i] = dividing_by(entry(i, i), widen)(total.value)
        else:
            x[i] = total.value if triangle.diagonal == "unit" else total.value * widen(entry(i, i))


def _as_lower(a: Buffer, x: Buffer, triangle: Triangle) -> tuple[Buffer, Buffer, Triangle]:
    forward = Triangle(True, triangle.diagonal, triangle.conjugate and a.dtype.kind == "c")
    return (a, x, forward) if triangle.lower else (backwards(a, 0, 1), backwards(x, 0), forward)


def _solve_tile(k: Builder, a: Tile, x: Tile, triangle: Triangle) -> None:
    """Solve for a few columns at once: neighbours in a row of `x` make one wide vector."""
    matrix, solution, triangle = _as_lower(a.buffer, x.buffer, triangle)
    registers = 2 if a.buffer.dtype.kind == "c" else 4
    width = max(registers * k.target.lanes(matrix.dtype) // x.lanes, 1)
    columns = x.shape[1]
    assert isinstance(columns, int)
    whole = columns // width * width

    def solve_from(first: Index, count: int) -> None:
        wide = Tile(solution[:, first], count * x.lanes)
        picks = [*range(x.lanes)] * count

        def widen(entry: Number) -> Number:
            return entry.splat(count) if x.lanes == 1 else entry.shuffle(picks)

        _substitute(k, Tile(matrix, a.lanes, a.unrolled), wide, triangle, widen)

    for first in a.steps(0, whole, width):
        solve_from(first, width)
    if whole < columns:
        solve_from(whole, columns - whole)


@kernel()
def _solve_block_alone(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    lanes = min(k.target.lanes(x.dtype), BLOCK)
    with k.when(a.shape[0] == BLOCK):
        # From a copy, the entries are at constant offsets.
        near = k.local(a.dtype, BLOCK, BLOCK)
        with k.loop(BLOCK) as i:
            near.store(a.load(i, 0, lanes=BLOCK), i, 0)
        with k.loop(0, blocks.padded(x.shape[1]), lanes) as j:
            held = Tile(k.local(x.dtype, BLOCK, lanes)[:, 0], lanes)
            for row in range(BLOCK):
                held[row] = x.load(row, j, lanes=lanes)
            _substitute(k, Tile(near, unrolled=True), held, triangle)
            for row in range(BLOCK):
                x.store(held[row], row, j)
    with k.otherwise(), k.loop(0, x.shape[1], BLOCK) as j:
        _substitute(k, Tile(a), Tile(x[:, j], BLOCK), triangle)


def solve_block(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    """Do what `solve_blocked` does, where `a` is at most one block."""
    a, x, triangle = _as_lower(a, x, triangle)
    _solve_block_alone(k, blocks.shared(a), x.dynamic(), triangle)


@kernel()
def _solve_blocked_alone(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    for block, done, due in blocks.merges(k, a.shape[0]):
        solve_block(k, a[block, block], x[block], triangle)
        blocks.subtract_product(k, x[due], a[due, done], x[done], conjugate=triangle.conjugate)


@kernel()
def _solve_strips(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    """Threads share the columns of `x` for each large block, and then the product that follows."""
    for block, done, due in blocks.merges(k, a.shape[0], blocks.PACKED_SIDE):
        side = block.stop - block.start
        strip = k.maximum(4 * TASK_WORK // (side * side) & -BLOCK, 4 * BLOCK)
        for columns in in_tasks(k, x.shape[1], strip):
            _solve_blocked_alone(k, a[block, block], x[block, columns], triangle)
        blocks.subtract_product(k, x[due], a[due, done], x[done], conjugate=triangle.conjugate)


def solve_blocked(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    """Overwrite `x`, a view of a workspace, with the solution of `a @ solution = x`."""
    a, x, triangle = _as_lower(a, x, triangle)
    write = _solve_strips if k.threaded else _solve_blocked_alone
    write(k, blocks.shared(a), x.dynamic(), triangle)


@kernel()
def _solve_vector(k: Builder, a: Buffer, x: Buffer, triangle: Triangle) -> None:
    """Solve for one vector, reading `a` once, along whichever of its axes is contiguous."""
    n, lanes = a.shape[0], min(k.target.lanes(a.dtype), BLOCK)
    by_rows = is_constant(a.strides[1], 1) or is_constant(a.strides[1], -1)
    with k.loop(0, n, BLOCK) as start:
        stop = k.minimum(start + BLOCK, n)
        if by_rows:
            _subtract_rows(k, a, x, start, lanes)
        _substitute(k, Tile(a[start:stop, start:stop]), Tile(x[start:stop]), triangle)
        if not by_rows:
            for i, width in in_vectors(k, stop, n, lanes):
                total = x.load(i, lanes=width)
                for j in range(BLOCK):
                    column = a.load(i, start + j, lanes=width, axis=0)
                    total = k.fma(column, -x[start + j], total)
                x.store(total, i)


def _subtract_rows(k: Builder, a: Buffer, x: Buffer, start: Value, lanes: int) -> None:
    """Take what is solved, the entries before `start`, out of the next block of `x`."""
    rows = [k.minimum(start + r, a.shape[0] - 1) for r in range(BLOCK)]
    totals = [k.variable(0, x.dtype, lanes) for _ in rows]
    with k.loop(0, start, lanes) as j:
        solved = x.load(j, lanes=lanes)
        for i, total in zip(rows, totals, strict=True):
            total.value = k.fma(a.load(i, j, lanes=lanes), solved, total.value)
    left = [x[i] - total.value.sum() for i, total in zip(rows, totals, strict=True)]
    for i, value in zip(rows, left, strict=True):
        x[i] = value


def _general(a: Buffer) -> Buffer:
    """Do what `dynamic` does, and keep a stride of -1 known too."""
    strides = zip(a.strides, a.dynamic().strides, strict=True)
    kept = tuple(known if is_constant(known, -1) else value for known, value in strides)
    return Buffer(a.pointer, a.dynamic().shape, kept)


class _System(NamedTuple):
    """The solves to do in turn, and whether to permute the rows of `b` before or of `x` after."""

    triangles: tuple[Triangle, ...]
    before: bool = False
    after: bool = False


def _solve_group(
    group: Group, a: Buffer, b: Buffer, x: Buffer, rows: Buffer | None = None, *, system: _System
) -> None:
    matrix, work = group.load(a), group.load(b, rows if system.before else None)
    for triangle in system.triangles:
        _solve_tile(group.k, matrix, work, triangle)
    group.store(x, work, rows if system.after else None)


def _solve_by_columns(
    k: Builder, a: Buffer, b: Buffer, x: Buffer, row: Callable[..., Index], system: _System
) -> None:
    work = k.scratch(x.dtype, x.sizes[0])
    for j in Tile(x).steps(x.shape[1]):
        with k.loop(x.shape[0]) as i:
            work[i] = b[row(i, system.before), j]
        for triangle in system.triangles:
            matrix, vector, triangle = _as_lower(a, work, triangle)
            _solve_vector(k, _general(matrix), _general(vector), triangle)
        with k.loop(x.shape[0]) as i:
            x[row(i, system.after), j] = work[i]


def _solve_together(
    k: Builder, a: Buffer, b: Buffer, x: Buffer, row: Callable[..., Index], system: _System
) -> None:
    work = blocks.workspace(k, x.dtype, *x.sizes)
    blocks.clear_padding(k, work)

    def copy(target: Buffer, source: Buffer, *, gather: bool, scatter: bool) -> None:
        if not gather and not scatter:
            blocks.copy_matrix(k, target, source)
            return
        with k.loop(x.shape[0]) as i:
            near, far = source[row(i, gather)], target[row(i, scatter)]
            for j, lanes in in_vectors(k, 0, x.shape[1], k.target.lanes(x.dtype)):
                far.store(near.load(j, lanes=lanes), j)

    copy(work, b, gather=system.before, scatter=False)
    for triangle in system.triangles:
        solve_blocked(k, a, work, triangle)
    copy(x, work, gather=False, scatter=system.after)


def _solve(k: Builder, stacks: Sequence[Buffer], system: _System) -> None:
    """`stacks` are `a`, `b`, the result and, if the system permutes, the order of the rows."""
    a, b, x, *rows = stacks
    if is_small(a, x):
        in_groups(k, _solve_group, stacks, system=system)
        return
    for index in one_by_one(k, a, x):

        def row(i: Index, permuted: bool) -> Index:
            return row_at(k, rows[0], index, i) if permuted else i

        arguments = item(a, index), item(b, index), item(x, index), row, system
        if sizes.known(x.sizes[-1], _FEW_COLUMNS):
            _solve_by_columns(k, *arguments)
        else:
            _solve_together(k, *arguments)


@kernel_rule("triangular_solve", strided=True)
def _triangular_solve_rule(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, lower: bool, unit_diagonal: bool
) -> None:
    triangle = Triangle(lower, "unit" if unit_diagonal else "divide")
    _solve(k, [*operands, *results], _System((triangle,)))


@kernel_rule("solve", strided=True)
def _solve_rule(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, transpose: bool
) -> None:
    _, packed, rows, b = operands
    if transpose:
        system = _System((Triangle(True, "divide"), Triangle(False, "unit")), after=True)
    else:
        system = _System((Triangle(True, "unit"), Triangle(False, "divide")), before=True)
    _solve(k, [packed.T if transpose else packed, b, *results, rows], system)
