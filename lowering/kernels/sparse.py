"""Products with a matrix in compressed rows.

Offsets are clamped. A column out of range ends its row, which costs less than clamping it would.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, Pointer, Value, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_vectors, task_count

# About how long an entry or a row takes.
_CYCLES = 2
# The loop over a row takes so many entries in a turn, and leaves after any of them. So a row costs
# few taken branches, and at most one that is not foreseen.
_UNROLLED = 8
# Entries take turns among so many totals, which hides the latency of a multiply-add.
_TOTALS = 2


def _unsigned(index: Value) -> Value:
    """Widen an index, so that one comparison finds it too large if it is negative too."""
    wide: Value = index.view(f"u{index.dtype.itemsize}").astype(np.uint64)
    return wide


def _columns(k: Builder, x: Buffer) -> Iterator[tuple[Index, int]]:
    """Cover the columns of a dense operand with `(position, lanes)`."""
    width, lanes = x.shape[1], k.target.lanes(x.dtype)
    if isinstance(width, int):
        lanes = min(lanes, 1 << max(width, 1).bit_length() - 1)
        if width == lanes:
            yield 0, lanes
            return
    yield from in_vectors(k, 0, width, lanes)


class _Matrix(NamedTuple):
    """A matrix in compressed rows, with `stored` entries and `size` columns."""

    data: Pointer
    indices: Pointer
    indptr: Pointer
    stored: Value
    size: Value


def _rows(k: Builder, a: _Matrix, first: Value, last: Value) -> Iterator[tuple[Value, ...]]:
    """Loop over rows, each with where its entries start and stop."""

    def offset(row: Value) -> Value:
        clamped: Value = k.minimum(_unsigned(a.indptr[row]), _unsigned(a.stored)).view(np.int64)
        return clamped

    edge = k.variable(offset(first))
    with k.loop(first, last) as row:
        start, edge.value = edge.value, offset(row + 1)
        yield row, start, edge.value


def _entries(k: Builder, a: _Matrix, start: Value, stop: Value) -> Iterator[tuple[Value, Number]]:
    with k.loop(start, stop, _UNROLLED) as entry:
        left, columns, weights = stop - entry, a.indices + entry, a.data + entry
        for i in range(_UNROLLED):
            if i:
                k.leave(left == i)
            column = _unsigned(columns[i])
            k.leave(column >= _unsigned(a.size))
            yield column.view(np.int64), weights[i]


@kernel()
def _gather_rows(k: Builder, a: _Matrix, x: Buffer, out: Buffer, first: Value, last: Value) -> None:
    for row, start, stop in _rows(k, a, first, last):
        for place, lanes in _columns(k, x):
            totals = [k.variable(0, x.dtype, lanes) for _ in range(_TOTALS)]
            for i, (column, weight) in enumerate(_entries(k, a, start, stop)):
                total = totals[i % _TOTALS]
                total.value = k.fma(weight, x.load(column, place, lanes=lanes), total.value)
            out.store(functools.reduce(operator.add, (t.value for t in totals)), row, place)


@kernel()
def _scatter_rows(k: Builder, a: _Matrix, x: Buffer, out: Buffer) -> None:
    with k.loop(out.shape[0] * out.shape[1]) as i:
        out.pointer[i] = 0
    for row, start, stop in _rows(k, a, k.value(0), k.value(x.shape[0])):
        for place, lanes in _columns(k, x):
            factor = x.load(row, place, lanes=lanes)
            for column, weight in _entries(k, a, start, stop):
                target = out.at(column, place)
                target.store(k.fma(weight, factor, target.load(0, lanes)))


@kernel_rule("sparse_product")
def _sparse_product(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, size: Size, transposed: bool
) -> None:
    (data, indices, indptr, x), [out] = operands, results
    stored, count = data.shape[0], indptr.shape[0] - 1
    bounds = k.value(stored), k.value(k.size(size))
    a = _Matrix(data.pointer, indices.pointer, indptr.pointer, *bounds)
    if transposed:
        _scatter_rows(k, a, x, out)
        return
    tasks = task_count(k, _CYCLES * (stored + count) * x.shape[1])
    with k.parallel(tasks, alternates=True) as task:
        _gather_rows(k, a, x, out, task * count // tasks, (task + 1) * count // tasks)
