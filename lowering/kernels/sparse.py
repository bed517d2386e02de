"""Products with a matrix in compressed rows. Every index is clamped, so none can do harm."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Value
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_vectors, task_count

# About how long an entry or a row takes.
_CYCLES = 2


def _clamped(k: Builder, index: Value, last: Index) -> Value:
    wide = index.astype(np.int64)
    inside: Value = k.minimum(k.maximum(wide, 0), last)
    return inside


def _columns(k: Builder, x: Buffer) -> Iterator[tuple[Index, int]]:
    """Cover the columns of a dense operand with `(position, lanes)`."""
    width, lanes = x.shape[1], k.target.lanes(x.dtype)
    if isinstance(width, int):
        lanes = min(lanes, 1 << max(width, 1).bit_length() - 1)
        if width == lanes:
            yield 0, lanes
            return
    yield from in_vectors(k, 0, width, lanes)


@kernel_rule("sparse_product")
def _sparse_product(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, size: Size, transposed: bool
) -> None:
    (data, indices, indptr, x), [out] = operands, results
    count, rows, last = data.shape[0], indptr.shape[0] - 1, k.size(size) - 1

    def entries(row: Value) -> Iterator[tuple[Value, Value]]:
        start, stop = (_clamped(k, indptr[i], count) for i in (row, row + 1))
        with k.loop(start, stop) as entry:
            yield _clamped(k, indices[entry], last), data[entry]

    if transposed:
        with k.loop(out.shape[0] * out.shape[1]) as i:
            out.pointer[i] = 0
        with k.loop(rows) as row:
            for place, lanes in _columns(k, x):
                factor = x.load(row, place, lanes=lanes)
                for column, weight in entries(row):
                    total = out.load(column, place, lanes=lanes)
                    out.store(k.fma(weight, factor, total), column, place)
        return
    tasks = task_count(k, _CYCLES * (count + rows) * x.shape[1])
    with k.parallel(tasks) as task, k.loop(task * rows // tasks, (task + 1) * rows // tasks) as row:
        for place, lanes in _columns(k, x):
            running = k.variable(0, x.dtype, lanes)
            for column, weight in entries(row):
                running.value = k.fma(weight, x.load(column, place, lanes=lanes), running.value)
            out.store(running.value, row, place)
