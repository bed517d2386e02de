"""Householder reflectors `H = I - tau v v^H`, with LAPACK's conventions.

`v[0]` is 1 and is not stored. `H^H x = beta e1` with a real `beta`, and `H` is the identity if `x`
has that form already. A matrix holds reflector `j` in its column `j`, below the diagonal, and they
stand for `Q = H0 H1 ...`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Value, kernel
from tensmith.lowering.kernels.linalg import blocks
from tensmith.lowering.kernels.linalg.stacks import TASK_WORK, Tile, one_thread
from tensmith.lowering.kernels.linalg.triangular import Triangle, solve_blocked
from tensmith.lowering.kernels.ranges import in_tasks

# The reflectors that are applied together, and the columns that they are applied to at a time.
PANEL, _STRIP = 32, 32


class Reflection(NamedTuple):
    """What a reflector makes of its vector's first entry, and its `tau`."""

    beta: Value
    tau: Number


def safe_modulus(dtype: Any) -> float:
    """Return a power of two. Between it and its reciprocal, squares can be summed safely."""
    return float(2.0 ** (np.finfo(dtype).maxexp // 3))


def reflection(alpha: Number, squares: Value) -> tuple[Reflection, Number]:
    """Reflect `[alpha, *tail]`, of a safe modulus, where `squares` is the tail's squared norm.

    The second result is the factor that turns the tail into that of `v`.
    """
    beta = -(alpha.abs2() + squares).sqrt().copysign(alpha.real)
    gap = alpha - beta
    factor = gap.conj() / gap.abs2() if gap.dtype.kind == "c" else 1 / gap
    return Reflection(beta, -gap / beta), factor


def make_reflector(k: Builder, x: Tile) -> Reflection:
    """Overwrite `x[1:]` with `v[1:]`, at any scale. `x[0]` is left as it is."""
    n, alpha = x.shape[0], x[0]
    tail = k.variable(0, alpha.real.dtype, x.lanes)
    for i in x.steps(1, n):
        tail.value += x[i].abs1()
    size, limit = tail.value + alpha.abs1(), safe_modulus(alpha.dtype)
    # A vector outside the safe range is brought into it by an exact factor, `step` or its inverse.
    step, one = 2.0 ** (3 * np.finfo(alpha.dtype).maxexp // 5), k.constant(1, size.dtype)
    scale = k.select(size > limit, 1 / step, k.select(size < 1 / limit, step, one))
    squares = k.variable(0, size.dtype, x.lanes)
    for i in x.steps(1, n):
        squares.value += (x[i] * scale).abs2()
    (beta, tau), factor = reflection(alpha * scale, squares.value)
    done, zero = (tail.value == 0) & (alpha.imag == 0), k.constant(0, alpha.dtype)
    factor = k.select(done, zero, factor)
    for i in x.steps(1, n):
        x[i] = x[i] * scale * factor
    return Reflection(k.select(done, alpha.real, beta / scale), k.select(done, zero, tau))


def reflect(k: Builder, v: Tile, tau: Number, c: Tile) -> None:
    """Multiply the matrix `c` by `I - tau v v^H` from the left, one column at a time."""
    m, n = c.shape
    for j in c.steps(n):
        total = k.variable(c[0, j])
        for i in c.steps(1, m):
            total.value = k.fma(v[i].conj(), c[i, j], total.value)
        change = -(tau * total.value)
        c[0, j] += change
        for i in c.steps(1, m):
            c[i, j] = k.fma(v[i], change, c[i, j])


def panel_space(k: Builder, dtype: Any, rows: Size) -> Buffer:
    """Reserve the `space` for applying reflectors of up to `rows` entries."""
    return blocks.workspace(k, dtype, rows, PANEL)


@kernel()
def _apply_panel(
    k: Builder, packed: Buffer, tau: Buffer, c: Buffer, space: Buffer, adjoint: Value
) -> None:
    """Apply at most `PANEL` reflectors as `I - V T V^H`.

    `T` is not formed: its inverse is the strict upper triangle of `V^H V` plus `diag(1 / tau)`.
    """
    (m, count), zero = packed.shape, k.constant(0, c.real.dtype)
    v = space[:m, :count]
    gram = blocks.workspace(k, c.dtype, PANEL, PANEL)[:count, :count]
    with one_thread(k):
        blocks.copy_matrix(k, v, packed, "unit lower")
        blocks.set_identity(k, gram, zero)
        blocks.add_product(k, gram, v.T, v, 1, conjugate=True, upper=True)
    with k.loop(count) as j:
        gram[j, j] = tau[j]
    few = m * count * c.shape[1] < 2 * TASK_WORK
    for columns in _strips(k, c.shape[1], few):
        strip = c[:, columns]
        w = blocks.workspace(k, c.dtype, PANEL, _STRIP)[:count, : strip.shape[1]]
        blocks.set_identity(k, w, zero)
        blocks.add_product(k, w, v.T, strip, 1, conjugate=True)
        with k.when(adjoint):
            solve_blocked(k, gram.T, w, Triangle(lower=True, diagonal="multiply", conjugate=True))
        with k.otherwise():
            solve_blocked(k, gram, w, Triangle(lower=False, diagonal="multiply"))
        blocks.subtract_product(k, strip, v, w)


def _strips(k: Builder, size: Index, few: Value | bool) -> Iterator[slice]:
    for share in in_tasks(k, size, k.select(few, size + 1, _STRIP)):
        with k.loop(share.start, share.stop, _STRIP) as left:
            yield slice(left, k.minimum(left + _STRIP, share.stop))


def apply_panel(
    k: Builder, packed: Buffer, tau: Buffer, c: Buffer, space: Buffer, *, adjoint: bool
) -> None:
    """Overwrite `c` with `Q c`, or `Q^H c`, for the reflectors of `tau`: at most `PANEL`.

    `packed` has any strides, and as many rows as `c`, which is some rows of a workspace.
    """
    with k.when((c.shape[1] > 0) & (packed.shape[1] > 0)):
        _apply_panel(k, packed.dynamic(), tau.dynamic(), c.dynamic(), space, k.value(adjoint))


def form_q(k: Builder, packed: Buffer, tau: Buffer, q: Buffer, space: Buffer) -> None:
    """Fill the workspace `q` with the leading columns of `Q`."""
    blocks.set_identity(k, q, k.constant(1, q.real.dtype))
    count = tau.shape[0]
    with k.loop((count - 1) & -PANEL, -1, -PANEL) as start:
        panel, rest = slice(start, k.minimum(start + PANEL, count)), slice(start, None)
        apply_panel(k, packed[rest, panel], tau[panel], q[rest, rest], space, adjoint=False)
