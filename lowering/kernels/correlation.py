"""Correlation. A run of results stays in registers while every tap is applied to it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tensmith.frontend import sizes
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Pointer, Value
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import in_vectors, task_count

# So many registers of results at a time hide the latency of a multiply-add.
_CHAINS = 8
# A row of results is cut into pieces of this length, so that threads can share even one row.
_PIECE = 1024


def _unravel(number: Index, shape: Sequence[Index]) -> list[Index]:
    index: list[Index] = []
    for size in reversed(shape[1:]):
        index.insert(0, number % size)
        number = number // size
    return [number, *index][: len(shape)]


def _run(k: Builder, out: Pointer, x: Buffer, taps: Buffer, lanes: int, chains: int) -> None:
    """Write `lanes * chains` results. `x` starts at the window of the first."""
    totals = [k.variable(0, out.dtype, lanes) for _ in range(chains)]
    with contextlib.ExitStack() as loops:
        tap = [loops.enter_context(k.loop(size)) for size in taps.shape]
        weight, samples = taps[tuple(tap)].splat(lanes), x.at(*tap)
        for i, total in enumerate(totals):
            total.value = k.fma(weight, samples.load(i * lanes, lanes), total.value)
    for i, total in enumerate(totals):
        out.store(total.value, i * lanes)


def _one(k: Builder, out: Pointer, x: Buffer, taps: Buffer) -> None:
    """Write one result, with vectors along the taps."""
    totals = {lanes: k.variable(0, out.dtype, lanes) for lanes in (k.target.lanes(out.dtype), 1)}
    with contextlib.ExitStack() as loops:
        row = [loops.enter_context(k.loop(size)) for size in taps.shape[:-1]]
        for j, lanes in in_vectors(k, 0, taps.shape[-1], k.target.lanes(out.dtype)):
            samples, weights = x.at(*row, j).load(0, lanes), taps.at(*row, j).load(0, lanes)
            totals[lanes].value = k.fma(samples, weights, totals[lanes].value)
    wide, narrow = (total.value for total in totals.values())
    out[0] = wide.sum() + narrow


def _piece(k: Builder, out: Pointer, x: Buffer, taps: Buffer, length: Value) -> None:
    def shifted(offset: Index) -> Buffer:
        view: Buffer = x[(*[slice(None)] * (x.ndim - 1), slice(offset, None))]
        return view

    lanes, start = k.target.lanes(out.dtype), k.value(0)
    for chains in (_CHAINS // (2 if out.dtype.kind == "c" else 1), 1):
        span = lanes * chains
        # The last run overlaps the one before it, unless the piece is shorter than a run.
        stop = k.select(length >= span, length, 0)
        with k.loop(start, stop, span) as place:
            at = k.minimum(place, length - span)
            _run(k, out + at, shifted(at), taps, lanes, chains)
        start = stop
    with k.loop(start, length) as place:
        _one(k, out + place, shifted(place), taps)


@kernel_rule("correlation")
def _correlation(k: Builder, operands: list[Buffer], results: list[Buffer], *, rank: int) -> None:
    (x, taps), [out] = operands, results
    lead, length = out.ndim - rank, out.shape[-1]
    pieces = (length + (_PIECE - 1)) // _PIECE
    count = k.size(sizes.product(out.sizes[:-1])) * pieces
    products = k.size(sizes.product((*out.sizes, *taps.sizes[lead:])))
    tasks = task_count(k, products // k.target.lanes(out.dtype))
    with k.parallel(tasks) as task, k.loop(task * count // tasks, (task + 1) * count // tasks) as i:
        *row, piece = _unravel(i, [*out.shape[:-1], pieces])
        start = piece * _PIECE
        window = x[(*row[:lead], *(slice(at, None) for at in (*row[lead:], start)))]
        own = taps[tuple(row[:lead])] if lead else taps
        _piece(k, out.at(*row, start), window, own, k.minimum(k.value(length) - start, _PIECE))
