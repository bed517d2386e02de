"""The Cholesky factorisation of a matrix's Hermitian part.

A pivot that is not positive becomes NaN, which reaches every later pivot. So the last one tells
whether the factorisation failed.
"""

from __future__ import annotations

import numpy as np

from tensmith.lowering.codegen.builder import Buffer, Builder, Number, Value, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg import blocks
from tensmith.lowering.kernels.linalg.stacks import (
    LARGE_TILE_AREA,
    Group,
    Tile,
    in_groups,
    is_small,
    item,
    one_by_one,
)
from tensmith.lowering.kernels.linalg.triangular import Triangle, solve_block


def _factor_unblocked(k: Builder, a: Tile) -> None:
    """Overwrite the lower triangle with its factor, column by column."""
    n = a.shape[0]
    for j in a.steps(n):
        pivot = k.variable(a[j, j].real)
        for p in a.steps(j):
            pivot.value -= a[j, p].abs2()
        root = k.select(pivot.value > 0, pivot.value, np.nan).sqrt()
        a[j, j] = root
        for i in a.steps(j + 1, n):
            total = k.variable(a[i, j])
            for p in a.steps(j):
                total.value = k.fma(-a[i, p], a[j, p].conj(), total.value)
            a[i, j] = total.value / root


def _failure(k: Builder, last_pivot: Number) -> Value:
    """Return NaN if the factorisation failed, and otherwise 0."""
    failure: Value = k.select(last_pivot.real > 0, 0, last_pivot.real)
    return failure


def _factor_group(group: Group, a: Buffer, result: Buffer) -> None:
    k, work = group.k, group.load(a)
    n = work.shape[0]
    for i in work.steps(n):
        for j in work.steps(i):
            work[i, j], work[j, i] = work[i, j] * 0.5 + work[j, i].conj() * 0.5, 0
    _factor_unblocked(k, work)
    failure = _failure(k, work[n - 1, n - 1])
    with k.when((failure != 0).any(), rare=True):
        for i in work.steps(n):
            for j in work.steps(i + 1):
                work[i, j] += failure
    group.store(result, work)


@kernel()
def _factor_blocked(k: Builder, work: Buffer) -> None:
    """Overwrite the upper triangle with `L^H`, whose rows are the vectors to work along."""
    for block, done, due in blocks.merges(k, work.shape[0]):
        corner, right = work[block, block].T, slice(block.stop, None)
        _factor_unblocked(k, Tile(corner))
        solve_block(k, corner, work[block, right], Triangle(conjugate=True))
        factors = work[done, due].T, work[done, right]
        blocks.subtract_product(k, work[due, right], *factors, conjugate=True, upper=True)


@kernel_rule("cholesky", strided=True)
def _cholesky_rule(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    (a,), (result,) = operands, results
    if is_small(a, area=LARGE_TILE_AREA):
        in_groups(k, _factor_group, [a, result])
        return
    n = a.shape[-1]
    for index in one_by_one(k, a):
        with k.when(n > 0):
            work = blocks.copy_to_workspace(k, item(a, index), "hermitian")
            _factor_blocked(k, work)
            failure = _failure(k, work[n - 1, n - 1])
            blocks.copy_matrix(k, item(result, index), work.T, "lower", conjugate=True, add=failure)
