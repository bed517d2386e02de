"""LAPACK's routines that give or take Householder reflectors, as scans over the columns.

A reflector is `I - tau v v^H`. Its `v` is 0 above some row and 1 in that row, and the rest of `v`
is stored in the column that the reflector has cleared. Our kernels keep their reflectors to
themselves, so these serve the programs that read them.
"""

from __future__ import annotations

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.linalg.matrices import matrix_transpose, take_rows
from tensmith.frontend.primitives.reduction import argreduce, reduce
from tensmith.frontend.primitives.shape import iota, moveaxis
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign.regions import scanned


def _sum(x: Value, axis: int) -> Value:
    return reduce(x, "sum", [axis % type_of(x).ndim])


def _lengths(x: Value, axis: int) -> Value:
    """Return the Euclidean lengths along an axis, scaled so that no square overflows."""
    axis %= type_of(x).ndim
    largest = e.one_for_zero(reduce(e.abs_(e.stop_gradient(x)), "max", [axis]))
    unit = shapes.broadcast(largest, x.shape, shapes.other_axes(x.ndim, [axis]))
    return largest * e.sqrt(_sum(e.squared_modulus(x / unit), axis))


def _reflector(column: Value, row: Value) -> tuple[Value, Value, Value]:
    """Return `v` and `tau` that clear a column below `row`, and the column as LAPACK stores it."""
    rows = iota(type_of(column).shape[-1])
    head, tail = _sum(where(rows == row, column, 0), -1), where(rows > row, column, 0)
    is_clear = ~reduce(tail != 0, "max", [tail.ndim - 1]) & (e.imag(head) == 0)
    length = _lengths(where(rows >= row, column, 0), -1)
    beta = where(is_clear, 1, -e.copysign(length, e.real(head)))
    tail = tail / where(is_clear, 1, head - beta)[..., None]
    stored = where(rows == row, where(is_clear, head, beta)[..., None], tail)
    tau = where(is_clear, 0, (beta - head) / beta)
    return where(rows == row, 1, tail), tau, where(rows < row, column, stored)


def _from_left(a: Value, v: Value, tau: Value) -> Value:
    return (
        a - (tau[..., None] * v)[..., :, None] * _sum(e.conj(v)[..., :, None] * a, -2)[..., None, :]
    )


def _from_right(a: Value, v: Value, tau: Value) -> Value:
    return matrix_transpose(_from_left(matrix_transpose(a), e.conj(v), tau))


def _cleared(a: Value, column: Value, *, similar: bool = False) -> list[Value]:
    """Clear one column. With `similar`, keep its subdiagonal, and the matrix's eigenvalues."""
    columns = iota(type_of(a).shape[-1])
    v, tau, stored = _reflector(_sum(where(columns == column, a, 0), -1), column + int(similar))
    reflected = _from_left(_from_right(a, v, tau) if similar else a, v, e.conj(tau))
    return [where(columns > column, reflected, where(columns == column, stored[..., None], a)), tau]


def factor(a: Value) -> list[Value]:
    """Return `R` above the reflectors, and their `tau`, as `geqrf` does."""
    packed, taus = scanned(_cleared, [a], [iota(sizes.minimum(*type_of(a).shape[-2:]))])
    return [packed, moveaxis(taus, 0, -1)]


def factor_with_pivots(a: Value, leading: Value) -> list[Value]:
    """Do as `geqp3`: take first the columns that are `leading`, then always the longest one left.

    Return the packed factors, the order of the columns, and `tau`.
    """
    *batch, m, n = type_of(a).shape
    original = shapes.positions((*batch, n), -1)

    def step(a: Value, order: Value, column: Value) -> list[Value]:
        lengths = _lengths(where(iota(m)[:, None] >= column, a, 0), -2)
        lengths = where(take_rows(leading, order), np.inf, lengths)
        pivot = argreduce(where(original >= column, lengths, -1), "max", len(batch))[..., None]
        exchange = where(original == column, pivot, where(original == pivot, column, original))
        a, tau = _cleared(matrix_transpose(take_rows(matrix_transpose(a), exchange)), column)
        return [a, take_rows(order, exchange), tau]

    packed, order, taus = scanned(step, [a, original], [iota(sizes.minimum(m, n))])
    return [packed, order, moveaxis(taus, 0, -1)]


def to_hessenberg(a: Value) -> list[Value]:
    """Return the Hessenberg form above the reflectors, and their `tau`, as `gehrd` does."""
    steps = iota(sizes.maximum(type_of(a).shape[-1] - 1, 0))
    packed, taus = scanned(lambda a, column: _cleared(a, column, similar=True), [a], [steps])
    return [packed, moveaxis(taus, 0, -1)]


def multiplied(packed: Value, taus: Value, c: Value, *, left: bool, adjoint: bool) -> Value:
    """Multiply `c` by the product of the reflectors, or by its adjoint, as `ormqr` does."""
    count, rows = type_of(taus).shape[-1], iota(type_of(packed).shape[-2])

    def step(c: Value, stored: Value, tau: Value, row: Value) -> list[Value]:
        v = where(rows > row, stored, where(rows == row, 1, shapes.full_like(stored, 0)))
        return [(_from_left if left else _from_right)(c, v, e.conj(tau) if adjoint else tau)]

    columns = moveaxis(shapes.slice_axis(packed, -1, 0, count), -1, 0)
    xs = [columns, moveaxis(taus, -1, 0), iota(count)]
    return scanned(step, [c], xs, reverse=left != adjoint)[0]
