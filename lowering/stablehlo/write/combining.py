"""The StableHLO form of reductions, products, sorts and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.control.scan import scan
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.indexing import gather, paired_indices
from tensmith.frontend.primitives.sorting import argsort
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, size_value, trace_closed, type_of
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.stablehlo.spelling import COMBINERS
from tensmith.lowering.stablehlo.write.control import over_rows
from tensmith.lowering.stablehlo.write.forms import decomposition, formula, standard
from tensmith.lowering.stablehlo.write.moving import combiner
from tensmith.lowering.stablehlo.write.text import Tensor, Writer, integers, is_static

# No array has 2**48 elements.
_SIZE_BITS = 48


def _start(x: Tensor, op: str) -> Tensor:
    return x.writer.full(Type((), x.dtype), identity(op, x.dtype))


def reduced(x: Tensor, op: str, axes: Sequence[int]) -> Tensor:
    """Combine the elements along `axes` by "sum", "prod", "max" or "min"."""
    w, kept = x.writer, [size for axis, size in enumerate(x.shape) if axis not in axes]
    operands, regions = [x, _start(x, op)], [combiner(w, op, x.dtype)]
    return w.op("reduce", operands, Type(kept, x.dtype), regions, dimensions=integers(axes))


standard("reduce")(lambda w, result, x, *, op, axes: reduced(x, op, axes))


@decomposition("argreduce")
def _argreduce(w: Writer, result: Type, x: Tensor, *, op: str, axis: int) -> Tensor:
    others = shapes.other_axes(len(x.shape), [axis])
    nan = x.differs(x)
    best, any_nan = (
        y.broadcast(x.shape, others) for y in (reduced(x, op, [axis]), reduced(nan, "max", [axis]))
    )
    hit = any_nan.choose(nan, x.equals(best))
    return reduced(hit.choose(w.iota(x.shape, axis), x.shape[axis] - 1), "min", [axis])


@decomposition("cumulative")
def _cumulative(w: Writer, result: Type, x: Tensor, *, op: str, axis: int, reverse: bool) -> Tensor:
    size, rank = x.shape[axis], len(x.shape)
    if not is_static(x.shape):
        # A window's size is an attribute, so this takes a loop.
        order = [axis, *shapes.other_axes(rank, [axis])]
        rows = x.transpose(order)
        start = w.full(Type(rows.shape[1:], x.dtype), identity(op, x.dtype))

        def step(total: Tensor, row: Tensor) -> list[Tensor]:
            return [total.apply(COMBINERS[op], row)] * 2

        _, totals = over_rows(w.size(size), [start], [rows], [rows.type], step, reverse=reverse)
        return totals.transpose(shapes.inverse_permutation(order))
    padding = [[0, 0] for _ in range(rank)]
    padding[axis][reverse] = size - 1
    return w.op(
        "reduce_window",
        [x, _start(x, op)],
        result,
        [combiner(w, op, x.dtype)],
        window_dimensions=integers(size if i == axis else 1 for i in range(rank)),
        padding=f"dense<{padding}> : tensor<{rank}x2xi64>",
    )


@standard("dot")
def _dot(
    w: Writer, result: Type, a: Tensor, b: Tensor, *, a_axes: Any, b_axes: Any, out_axes: Any
) -> Tensor:
    shared = [label for label in a_axes if label in b_axes]
    groups = {
        "batching": [label for label in out_axes if label in shared],
        "contracting": [label for label in shared if label not in out_axes],
    }
    numbers = ", ".join(
        f"{side}_{role}_dimensions = {[axes.index(label) for label in labels]}"
        for role, labels in groups.items()
        for side, axes in (("lhs", a_axes), ("rhs", b_axes))
        if labels
    )
    order = groups["batching"] + [label for label in (*a_axes, *b_axes) if label not in shared]
    product = w.op(
        "dot_general",
        [a, b],
        Type([result.shape[out_axes.index(label)] for label in order], result.dtype),
        dot_dimension_numbers=f"#stablehlo.dot<{numbers}>",
        precision_config="[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]",
    )
    return product.transpose([order.index(label) for label in out_axes])


def sorted_together(operands: Sequence[Tensor], descending: bool) -> list[Tensor]:
    """Sort the rows of several tensors by the first, with NaN last."""
    w = operands[0].writer

    def before(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        ordered = b < a if descending else a < b
        return [ordered | (a.equals(a) & b.differs(b)) if a.dtype.kind == "f" else ordered]

    scalars = [Type((), x.dtype) for x in operands for _ in range(2)]
    return w.ops(
        "sort",
        operands,
        [x.type for x in operands],
        [w.region(scalars, before)],
        dimension=f"{len(operands[0].shape) - 1} : i64",
        is_stable="true",
    )


@decomposition("sort")
def _sort(w: Writer, result: Type, x: Tensor, *, descending: bool) -> Tensor:
    return sorted_together([x], descending)[0]


@decomposition("argsort")
def _argsort(w: Writer, result: Type, x: Tensor, *, descending: bool) -> Tensor:
    return sorted_together([x, w.iota(x.shape, result.ndim - 1)], descending)[1]


@decomposition("true_places")
def _true_places(w: Writer, result: Type, mask: Tensor) -> Tensor:
    return _argsort(w, result, mask, descending=True)


def _taken(x: Value, order: Value) -> Value:
    return gather(x, *paired_indices(order))


@formula("argselect")
def _argselect(x: Value, ranks: Value) -> Value:
    return _taken(argsort(x), ranks)


def _precedes(a: Value, b: Value) -> Value:
    return e.or_(e.lt(a, b), e.and_(e.eq(a, a), e.ne(b, b)))


@formula("argpartition")
def _argpartition(x: Value, rank: Value) -> Value:
    """Sort by the side of the pivot that an element is on."""
    shape = type_of(x).shape
    ranks = shapes.broadcast(shapes.reshape(rank, shape[:-1]), shape, range(len(shape) - 1))
    pivot = _taken(x, _argselect(x, ranks))
    before, after = (e.convert(_precedes(*pair), np.int32) for pair in ((x, pivot), (pivot, x)))
    return argsort(e.sub(after, before))


@formula("partition")
def _partition(x: Value, rank: Value) -> Value:
    return _taken(x, _argpartition(x, rank))


@formula("searchsorted")
def _searchsorted(table: Value, values: Value, *, side: str) -> Value:
    """Find the bits of each position, from the highest down."""
    size, shape = type_of(table).shape[-1], type_of(values).shape
    bits = size.bit_length() if isinstance(size, int) else _SIZE_BITS
    start = [shapes.full(shape, 0, np.int64), np.int64((1 << bits) >> 1)]

    def step(table: Value, values: Value, found: Value, bit: Value) -> list[Value]:
        further = e.add(found, shapes.broadcast(bit, shape, ()))
        rows = [shapes.positions(shape, axis) for axis in range(len(shape) - 1)]
        entry = gather(table, *rows, e.sub(further, shapes.full_like(found, 1)))
        a, b = (entry, values) if side == "left" else (values, entry)
        before = _precedes(a, b)
        inside = e.le(further, shapes.broadcast(size_value(size), shape, ()))
        passed = e.and_(before if side == "left" else e.not_(before), inside)
        return [e.select(passed, further, found), e.shift_right(bit, np.int64(1))]

    if not bits:
        return start[0]
    body = trace_closed(step, map(type_of, [table, values, *start]))
    return scan(table, values, *start, body=body, length=bits, num_consts=2, num_carry=2)[0]


_FFT_TYPES = {"forward": "FFT", "backward": "IFFT", "real": "RFFT", "hermitian": "IRFFT"}


@standard("fft")
def _fft(w: Writer, result: Type, x: Tensor, *, kind: str, axis: int, length: Size) -> Any:
    """StableHLO transforms the last axis, and its inverses divide by the length."""
    plain = kind in ("forward", "real") and axis == result.ndim - 1 and is_static(x.shape, [length])
    return _any_fft(w, result, x, kind=kind, axis=axis, length=length) if plain else None


@decomposition("fft")
def _any_fft(w: Writer, result: Type, x: Tensor, *, kind: str, axis: int, length: Size) -> Tensor:
    order = [*shapes.other_axes(result.ndim, [axis]), axis]
    x, moved = x.transpose(order), Type([result.shape[i] for i in order], result.dtype)
    if isinstance(length, int):
        fft_type = f"#stablehlo<fft_type {_FFT_TYPES[kind]}>"
        y = w.op("fft", [x], moved, fft_type=fft_type, fft_length=integers([length]))
        y = y * length if kind in ("backward", "hermitian") else y
    else:
        y = _by_fourier_matrix(x, moved, kind, length)
    return y.transpose(shapes.inverse_permutation(order))


def _by_fourier_matrix(x: Tensor, result: Type, kind: str, length: Size) -> Tensor:
    """Transform the last axis by a product, since `fft` takes only a constant length."""
    w, shape, last = x.writer, (x.shape[-1], result.shape[-1]), result.ndim - 1
    term = w.iota(shape, 0)
    turns = (term * w.iota(shape, 1) % length).astype(np.float64)
    angle = turns / length * (-2 * math.pi if kind in ("forward", "real") else 2 * math.pi)
    matrix = angle.apply("cosine").retype("complex", np.complex128, angle.apply("sine"))
    if kind == "hermitian":
        # A term also stands for its mirror image, unless it is its own.
        matrix = (term.equals(0) | (term + term).equals(length)).choose(matrix, matrix + matrix)
    axes = {"a_axes": range(last + 1), "b_axes": (last, -1), "out_axes": (*range(last), -1)}
    y = _dot(w, Type(result.shape, np.complex128), x.astype(np.complex128), matrix, **axes)
    return (y.retype("real", np.float64) if kind == "hermitian" else y).astype(result.dtype)
