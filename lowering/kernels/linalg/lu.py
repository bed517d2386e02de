"""LU factorisations, with partial and with complete pivoting.

As in LAPACK, the pivot is the first entry with the largest `|real| + |imag|`, and a column with
nothing but zeros is left as it is. NaN is never the largest, so a pivot is always in range.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Index,
    Number,
    Value,
    kernel,
)
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg import blocks
from tensmith.lowering.kernels.linalg.blocks import BLOCK
from tensmith.lowering.kernels.linalg.stacks import (
    UNROLLED_GROUP,
    Group,
    Tile,
    dividing_by,
    in_groups,
    is_small,
    item,
    one_by_one,
)
from tensmith.lowering.kernels.linalg.triangular import Triangle, solve_blocked
from tensmith.lowering.kernels.ranges import in_vectors


class _Search:
    """The first largest of the entries that it is shown, in each lane."""

    def __init__(self, k: Builder, entry: Number, position: Index) -> None:
        self.k = k
        self.best = k.variable(entry.abs1())
        self.where = k.variable(position, lanes=entry.lanes)

    def show(self, entry: Number, position: Index) -> None:
        better = entry.abs1() > self.best.value
        self.best.value = self.k.select(better, entry.abs1(), self.best.value)
        self.where.value = self.k.select(better, position, self.where.value)


def _largest_below(k: Builder, column: Tile, first: Index) -> Value:
    search = _Search(k, column[first], first)
    for i in column.steps(first + 1, column.shape[0]):
        search.show(column[i], i)
    position: Value = search.where.value
    return position


def _multiplier(k: Builder, pivot: Number) -> Callable[[Number], Number]:
    return dividing_by(k.select(pivot == 0, k.constant(1, pivot.dtype), pivot))


def _exchange(k: Builder, x: Buffer, y: Buffer) -> None:
    for j, lanes in in_vectors(k, 0, x.shape[0], k.target.lanes(x.dtype)):
        first, second = x.load(j, lanes=lanes), y.load(j, lanes=lanes)
        x.store(second, j)
        y.store(first, j)


def _order_rows(k: Builder, pivots: Buffer, rows: Tile, *, clamp: bool = False) -> None:
    """Apply the exchanges `pivots` to the numbers of the rows."""
    m = rows.shape[0]
    for i in rows.steps(m):
        rows[i] = i
    for i in rows.steps(pivots.shape[0]):
        other = k.maximum(k.minimum(pivots[i], m - 1), 0) if clamp else pivots[i]
        rows[i], rows[other] = rows[other], rows[i]


def _exchange_in_tile(group: Group, a: Tile, j: Index, pivots: Tile) -> None:
    """Exchange row `j` with the pivot's row, which differs from lane to lane."""
    k, (m, n) = group.k, a.shape
    if a.unrolled and m <= UNROLLED_GROUP:
        # Selecting keeps the matrix in registers.
        for i in a.steps(j + 1, m):
            chosen = pivots[j] == i
            for c in a.steps(n):
                upper, lower = a[j, c], a[i, c]
                a[j, c], a[i, c] = k.select(chosen, lower, upper), k.select(chosen, upper, lower)
        return
    for lane, _ in group.members():
        upper, lower = a.lane(lane)[j], a.lane(lane)[pivots.lane(lane)[j]]
        for c in Tile(upper, unrolled=True).steps(n):
            upper[c], lower[c] = lower[c], upper[c]


def _factor_group(group: Group, a: Buffer, packed: Buffer, pivots: Buffer, rows: Buffer) -> None:
    k, work, chosen = group.k, group.load(a), group.tile(np.int64, pivots.shape[-1])
    m, n = work.shape
    for j in work.steps(chosen.shape[0]):
        chosen[j] = _largest_below(k, work[:, j], j)
        _exchange_in_tile(group, work, j, chosen)
        multiplier = _multiplier(k, work[j, j])
        for i in work.steps(j + 1, m):
            factor = work[i, j] = multiplier(work[i, j])
            for c in work.steps(j + 1, n):
                work[i, c] = k.fma(-factor, work[j, c], work[i, c])
    group.store(packed, work)
    for lane, index in group.members():
        group.copy(item(pivots, index, 1), chosen.lane(lane))
        _order_rows(k, chosen.lane(lane), Tile(item(rows, index, 1), unrolled=group.unrolled))


def _factor_panel(k: Builder, work: Buffer, block: slice, pivots: Buffer) -> None:
    """Factor one block of columns, a row of which is one vector. Whole rows are exchanged."""
    (m, n), left = work.shape, block.start
    panel, lane = Tile(work[:, left], BLOCK), k.iota(BLOCK, work.real.dtype)
    pivot = k.variable(_largest_below(k, Tile(work[:, left]), left))
    with k.loop(left, block.stop) as j:
        other = pivots[j] = pivot.value
        with k.loop(0, k.select(other == j, 0, n), BLOCK) as c:
            rows = Tile(work[:, c], BLOCK)
            rows[j], rows[other] = rows[other], rows[j]
        here = (j - left).astype(lane.dtype)
        upper = k.select(lane > here, -panel[j], k.constant(0, work.dtype))
        multiplier, following = _multiplier(k, work[j, j]), k.minimum(j + 1, block.stop - 1)
        # The same pass finds the next pivot.
        search, ahead = _Search(k, k.constant(0, work.dtype), j + 1), -work[j, following]
        with k.loop(j + 1, m) as i:
            factor = multiplier(work[i, j])
            search.show(k.fma(factor, ahead, work[i, following]), i)
            panel[i] = k.select(lane == here, factor, k.fma(factor, upper, panel[i]))
        pivot.value = search.where.value


@kernel()
def _factor_blocked(k: Builder, work: Buffer, pivots: Buffer) -> None:
    """Factor the leading columns, as many as there are pivots, and the rest of their block."""
    for block, done, due in blocks.merges(k, pivots.shape[0]):
        _factor_panel(k, work, block, pivots)
        # A wide matrix's last block of pivots may be partial, and is finished with the others.
        with k.when(due.start < due.stop):
            below = slice(block.stop, None)
            solve_blocked(k, work[done, done], work[done, due], Triangle(diagonal="unit"))
            blocks.subtract_product(k, work[below, due], work[below, done], work[done, due])


@kernel_rule("lu", strided=True)
def _lu_rule(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    (a,), (packed, pivots, rows) = operands, results
    if is_small(a):
        in_groups(k, _factor_group, [a, *results])
        return
    m, n = a.shape[-2:]
    for index in one_by_one(k, a):
        work, chosen = blocks.copy_to_workspace(k, item(a, index)), item(pivots, index, 1)
        _factor_blocked(k, work, chosen.dynamic())
        if not sizes.known(a.sizes[-1], a.sizes[-2]):
            rest = blocks.padded(m)
            with k.when(rest < n):
                solve_blocked(k, work[:, :m], work[:, rest:], Triangle(diagonal="unit"))
        blocks.copy_matrix(k, item(packed, index), work)
        _order_rows(k, chosen, Tile(item(rows, index, 1)))


@kernel_rule("pivot_rows")
def _pivot_rows_rule(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, size: Size
) -> None:
    pivots, rows = operands[0].batched(1), results[0].batched(1)
    with k.loop(rows.shape[0]) as index:
        _order_rows(k, pivots[index], Tile(rows[index]), clamp=True)


def _largest_modulus(k: Builder, row: Buffer) -> Value:
    """Return the largest `abs1` in a row, passing over NaN."""
    dtype, widest = row.real.dtype, k.target.lanes(row.dtype)
    largest = {lanes: k.variable(0, dtype, lanes) for lanes in (widest, 1)}
    for j, lanes in in_vectors(k, 0, row.shape[0], widest):
        largest[lanes].value = k.maximum(row.load(j, lanes=lanes).abs1(), largest[lanes].value)
    result: Value = k.maximum(largest[widest].value.fold(k.maximum), largest[1].value)
    return result


@kernel()
def _factor_completely(k: Builder, a: Buffer, rows: Buffer, columns: Buffer) -> Value:
    """Factor in place, and return the sign of the permutations."""
    n, sign = a.shape[0], k.variable(1)
    with k.loop(n) as i:
        rows[i] = columns[i] = i
    with k.loop(n) as j:
        search = _Search(k, k.constant(0, a.real.dtype), j)
        with k.loop(j, n) as i:
            search.show(_largest_modulus(k, a[i, j:]), i)
        row = search.where.value
        column = _largest_below(k, Tile(a[row]), j)
        for view, order, other in ((a, rows, row), (a.T, columns, column)):
            _exchange(k, view[j], view[other])
            order[j], order[other] = order[other], order[j]
            sign.value = k.select(other == j, sign.value, -sign.value)
        multiplier = _multiplier(k, a[j, j])
        with k.loop(j + 1, n) as i:
            factor = a[i, j] = multiplier(a[i, j])
            for c, lanes in in_vectors(k, j + 1, n, k.target.lanes(a.dtype)):
                updated = k.fma(-factor, a.load(j, c, lanes=lanes), a.load(i, c, lanes=lanes))
                a.store(updated, i, c)
    result: Value = sign.value
    return result


@kernel_rule("lu_complete", strided=True)
def _lu_complete_rule(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    (a,), (packed, rows, columns, sign) = operands, results
    for index in one_by_one(k, a):
        work = item(packed, index)
        blocks.copy_matrix(k, work, item(a, index))
        orders = (item(order, index, 1).dynamic() for order in (rows, columns))
        sign.pointer[index] = _factor_completely(k, work.dynamic(), *orders)
