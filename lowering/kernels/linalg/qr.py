"""The QR factorisation, by Householder reflectors."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.linalg import blocks, householder
from tensmith.lowering.kernels.linalg.blocks import BLOCK
from tensmith.lowering.kernels.linalg.householder import PANEL, make_reflector, reflect
from tensmith.lowering.kernels.linalg.stacks import (
    LARGE_TILE_AREA,
    Group,
    Tile,
    in_groups,
    is_small,
    item,
    one_by_one,
)


def _factor_group(group: Group, a: Buffer, r: Buffer, q: Buffer | None = None) -> None:
    k, work = group.k, group.load(a)
    m, n = work.shape
    # A single real number needs no reflector.
    count = k.minimum(m - (a.dtype.kind == "f"), n)
    tau = group.tile(a.dtype, max(count, 1))
    for j in work.steps(count):
        work[j, j], tau[j] = make_reflector(k, work[j:, j])
        reflect(k, work[j:, j], tau[j].conj(), work[j:, j + 1 :])
    if q is not None:
        basis = group.tile(a.dtype, *q.shape[-2:])
        for i, j in basis.indices():
            basis[i, j] = k.select(i == j, k.constant(1, a.dtype), k.constant(0, a.dtype))
        for j in work.steps(count - 1, -1, -1):
            reflect(k, work[j:, j], tau[j], basis[j:, j + 1 :])
            basis[j, j] = 1 - tau[j]
            for i in work.steps(j + 1, m):
                basis[i, j] = -(tau[j] * work[i, j])
        group.store(q, basis)
    for j in work.steps(count):
        for i in work.steps(j + 1, r.shape[-2]):
            work[i, j] = 0
    group.store(r, work)


@kernel()
def _factor_block(k: Builder, a: Buffer, tau: Buffer) -> None:
    """Factor a block of columns, a row of which is one vector, in two passes for each column."""
    m, real = a.shape[0], a.real.dtype
    rows, lane, zero = Tile(a[:, 0], BLOCK), k.iota(BLOCK, real), k.constant(0, a.dtype)
    limit = householder.safe_modulus(real)
    squares = k.variable(0, real, BLOCK)
    with k.loop(1, m) as i:
        squares.value += rows[i].abs2()
    with k.loop(tau.shape[0]) as j:
        alpha, tail, here = a[j, j], squares.value.lane(j), j.astype(real)
        beta, scale = k.variable(0, real), k.variable(1, a.dtype)
        with k.when((tail > limit**-2) & (tail + alpha.abs2() < limit**2)):
            (beta.value, tau[j]), scale.value = householder.reflection(alpha, tail)
        with k.otherwise():
            beta.value, tau[j] = make_reflector(k, Tile(a[j:, j]))
        total = k.variable(rows[j])
        with k.loop(j + 1, m) as i:
            total.value = k.fma((a[i, j] * scale.value).conj(), rows[i], total.value)
        change = k.select(lane > here, -(tau[j].conj() * total.value), zero)
        rows[j] += change
        a[j, j] = beta.value
        squares.value = 0
        with k.loop(j + 1, m) as i:
            v = a[i, j] * scale.value
            row = rows[i] = k.select(lane == here, v, k.fma(v, change, rows[i]))
            # The next column's tail starts one row further down.
            squares.value = k.select(i > j + 1, squares.value + row.abs2(), 0)


@kernel()
def _factor_blocked(k: Builder, work: Buffer, tau: Buffer, space: Buffer) -> None:
    """Overwrite a workspace with `R` and the reflectors, as many as `tau` has entries.

    `space` is a `householder.panel_space`.
    """
    count, n = tau.shape[0], work.shape[1]

    def apply(first: Index, stop: Index, left: Index, right: Index) -> None:
        packed, c = work[first:, first:stop], work[first:, left:right]
        householder.apply_panel(k, packed, tau[first:stop], c, space, adjoint=True)

    with k.loop(0, count, PANEL) as outer:
        end = k.minimum(outer + PANEL, count)
        edge = k.minimum(blocks.padded(end), n)
        with k.loop(outer, end, BLOCK) as inner:
            stop = k.minimum(inner + BLOCK, end)
            _factor_block(k, work[inner:, inner:], tau[inner:stop])
            apply(inner, stop, inner + BLOCK, edge)
        apply(outer, end, edge, n)


@kernel_rule("qr", strided=True)
def _qr_rule(k: Builder, operands: list[Buffer], results: list[Buffer], *, mode: str) -> None:
    (a,), (*q, r) = operands, results
    if is_small(a, *q, area=LARGE_TILE_AREA):
        in_groups(k, _factor_group, [a, r, *q])
        return
    m, n = a.sizes[-2:]
    for index in one_by_one(k, a, *results):
        work = blocks.copy_to_workspace(k, item(a, index))
        tau = k.scratch(a.dtype, sizes.minimum(m, n)).dynamic()
        space = householder.panel_space(k, a.dtype, m)
        _factor_blocked(k, work, tau, space)
        blocks.copy_matrix(k, item(r, index), work, "upper")
        for stack in q:
            basis = blocks.workspace(k, a.dtype, *stack.sizes[-2:])
            householder.form_q(k, work, tau, basis, space)
            blocks.copy_matrix(k, item(stack, index), basis)
