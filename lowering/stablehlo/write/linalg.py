"""The StableHLO form of factorisations and solves.

One that StableHLO lacks decomposes into the call of LAPACK that JAX makes on a CPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import scan
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.indexing import clamp
from tensmith.frontend.primitives.linalg import matrices
from tensmith.frontend.primitives.linalg.linear_solve import permute, pivot_rows, triangular_solve
from tensmith.frontend.primitives.reduction import argreduce, reduce
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, trace_closed, type_of
from tensmith.lowering.stablehlo.write.combining import reduced
from tensmith.lowering.stablehlo.write.forms import decomposition, formula, from_formula, standard
from tensmith.lowering.stablehlo.write.text import Tensor, Writer, is_static

_LAPACK_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _apply(function: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Write what a function of one traced value does."""
    result: Tensor = from_formula(lambda y: function(y, *args, **kwargs))(x.writer, x.type, x)
    return result


def _unless(failed: Tensor, x: Tensor) -> Tensor:
    """Return `x`, with NaN for each item of the batch that failed."""
    nan = complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan
    return failed.broadcast(x.shape, range(len(failed.shape))).choose(nan, x)


def _any_in_matrix(mask: Tensor) -> Tensor:
    return reduced(mask, "max", [len(mask.shape) - 2, len(mask.shape) - 1])


@decomposition("cholesky")
def _cholesky(w: Writer, result: Type, a: Tensor) -> Tensor:
    row, column = (w.iota(a.shape, axis) for axis in (result.ndim - 2, result.ndim - 1))
    factor = w.op("cholesky", [_apply(matrices.hermitian_part, a)], result, lower="true")
    failed = _any_in_matrix(row.equals(column) & ~(_apply(e.real, factor) > 0))
    factor = failed.broadcast(a.shape, range(result.ndim - 2)).choose(np.nan, factor)
    return (row >= column).choose(factor, 0)


@standard("triangular_solve")
def _triangular_solve(
    w: Writer, result: Type, a: Tensor, b: Tensor, *, lower: bool, unit_diagonal: bool
) -> Tensor:
    return w.op(
        "triangular_solve",
        [a, b],
        result,
        left_side="true",
        lower=str(lower).lower(),
        unit_diagonal=str(unit_diagonal).lower(),
        transpose_a="#stablehlo<transpose NO_TRANSPOSE>",
    )


@formula("solve")
def _solve(a: Value, packed: Value, rows: Value, b: Value, *, transpose: bool) -> Value:
    if transpose:
        packed = matrices.matrix_transpose(packed)
    y = b if transpose else matrices.take_rows(b, rows)
    y = triangular_solve(packed, y, lower=True, unit_diagonal=not transpose)
    y = triangular_solve(packed, y, lower=False, unit_diagonal=transpose)
    return matrices.put_rows(y, rows) if transpose else y


def _exchanged(order: Value, own: Value, other: Value) -> Value:
    """Swap the scalar `own` and each item's `other`, wherever they are in its row of `order`."""
    shape = type_of(order).shape
    own = shapes.broadcast(own, shape, ())
    other = shapes.broadcast(other, shape, range(len(shape) - 1))
    return e.select(e.eq(order, own), other, e.select(e.eq(order, other), own, order))


@formula("pivot_rows")
def _pivot_rows(pivots: Value, *, size: Size) -> Value:
    """Follow each position back through the exchanges, last to first."""
    *batch, steps = type_of(pivots).shape
    start = shapes.positions((*batch, size), -1)
    types = [type_of(start), Type((), np.int64), Type(batch, np.int64)]
    body = trace_closed(lambda *step: [_exchanged(*step)], types)
    xs = shapes.iota(steps), shapes.moveaxis(clamp(pivots, size - 1), -1, 0)
    return scan(start, *xs, body=body, length=steps, reverse=True, num_consts=0, num_carry=1)[0]


def _eliminate(a: Value, rows: Value, columns: Value, sign: Value, i: Value) -> list[Value]:
    """Do step `i` of an LU factorisation with complete pivoting."""
    shape = type_of(a).shape
    *batch, n, _ = shape
    last, here = len(shape) - 1, shapes.broadcast(i, shape, ())
    row, column = shapes.positions(shape, -2), shapes.positions(shape, -1)
    weight = e.add(e.abs_(e.real(a)), e.abs_(e.imag(a)))
    weight = e.select(e.le(here, e.min_(row, column)), weight, shapes.full_like(weight, -1))
    best_row = argreduce(reduce(weight, "max", [last]), "max", last - 1)
    in_best_row = e.eq(row, shapes.broadcast(best_row, shape, range(last - 1)))
    best_column = argreduce(
        reduce(e.masked(in_best_row, weight), "sum", [last - 1]), "max", last - 1
    )
    moves = [_exchanged(shapes.positions((*batch, n), -1), i, at) for at in (best_row, best_column)]
    for at in best_row, best_column:
        sign = e.select(e.eq(at, shapes.broadcast(i, batch, ())), sign, e.neg(sign))
    a = permute(a, *moves)

    def line(x: Value, along: Value, axis: int) -> Value:
        picked = reduce(e.masked(e.eq(along, here), x), "sum", [axis])
        return shapes.broadcast(picked, shape, shapes.other_axes(len(shape), [axis]))

    pivot_row = line(a, row, last - 1)
    factors = e.div(line(a, column, last), e.one_for_zero(line(pivot_row, column, last)))
    changed = e.select(e.eq(column, here), factors, e.sub(a, e.mul(factors, pivot_row)))
    a = e.select(e.and_(e.lt(here, row), e.le(here, column)), changed, a)
    return [a, *map(matrices.take_rows, (rows, columns), moves), sign]


@formula("lu_complete")
def _lu_complete(a: Value) -> list[Value]:
    *batch, n, _ = type_of(a).shape
    order = shapes.positions((*batch, n), -1)
    start = [a, order, order, shapes.full(batch, 1, np.int64)]
    if n == 0:
        return start
    body = trace_closed(_eliminate, [*map(type_of, start), Type((), np.int64)])
    return scan(*start, shapes.iota(n), body=body, length=n, num_consts=0, num_carry=4)


def lapack(
    routine: str, operands: Sequence[Tensor], results: Sequence[Type], **options: str
) -> list[Tensor]:
    """Call a routine on each matrix of a stack. An option is one of LAPACK's letters."""
    a = operands[0]
    w, rank = a.writer, len(a.shape)

    def layouts(ranks: Sequence[int]) -> str:
        """List each array's axes from the fastest to the slowest. LAPACK goes down the columns."""
        orders = [
            [n - 2, n - 1, *range(n - 3, -1, -1)] if n == rank else range(n)[::-1] for n in ranks
        ]
        spelt = (f"dense<{list(x) or ''}> : tensor<{len(x)}xindex>" for x in orders)
        return f"[{', '.join(spelt)}]"

    letters = ", ".join(f"{key} = {ord(letter)} : ui8" for key, letter in options.items())
    attributes = {"mhlo.backend_config": f"{{{letters}}}"}
    if not is_static(*(type.shape for type in results)):
        places = list(range(len(operands), len(operands) + len(results)))
        attributes["indices_of_shape_operands"] = f"dense<{places}> : tensor<{len(places)}xi64>"
        operands = [*operands, *(w.shape(type.shape) for type in results)]
    return w.ops(
        "custom_call",
        operands,
        results,
        call_target_name=f'"lapack_{_LAPACK_PREFIXES[a.dtype.name]}{routine}_ffi"',
        operand_layouts=layouts([len(x.shape) for x in operands]),
        result_layouts=layouts([type.ndim for type in results]),
        **attributes,
    )


def _info(a: Tensor) -> Type:
    return Type(a.shape[:-2], np.int32)


@decomposition("lu")
def _lu(w: Writer, results: list[Type], a: Tensor) -> list[Tensor]:
    packed, pivots, _ = lapack("getrf", [a], [a.type, Type(results[1].shape, np.int32), _info(a)])
    pivots = pivots.astype(np.int64) - 1
    return [packed, pivots, _apply(pivot_rows, pivots, a.shape[-2])]


@decomposition("qr")
def _qr(w: Writer, results: list[Type], a: Tensor, *, mode: str) -> list[Tensor]:
    *batch, m, n = a.shape
    shorter, rows = sizes.minimum(m, n), results[-1].shape[-2]
    packed, scales = lapack("geqrf", [a], [a.type, Type((*batch, shorter), a.dtype)])
    r = _apply(lambda x: matrices.triangle(matrices.block(x, rows, n), lower=False), packed)
    if mode == "r":
        return [r]
    reflectors = _apply(lambda x: matrices.embed(matrices.block(x, m, shorter), m, rows), packed)
    routine = "ungqr" if a.dtype.kind == "c" else "orgqr"
    return [*lapack(routine, [reflectors, scales], results[:1]), r]


def _finite(a: Tensor) -> tuple[Tensor, Tensor]:
    """Return the stack with zeros for each matrix that is not finite, and which those are."""
    failed = _any_in_matrix(_apply(lambda x: e.ne(e.sub(x, x), shapes.full_like(x, 0)), a))
    return failed.broadcast(a.shape, range(len(failed.shape))).choose(0, a), failed


@decomposition("eigh")
def _eigh(w: Writer, results: list[Type], a: Tensor, *, vectors: bool, ties: str) -> list[Tensor]:
    a, failed = _finite(a)
    routine, mode = "heevd" if a.dtype.kind == "c" else "syevd", "V" if vectors else "N"
    v, values, _ = lapack(routine, [a], [a.type, results[0], _info(a)], mode=mode, uplo="L")
    return [_unless(failed, x) for x in [values, v][: len(results)]]


@decomposition("svd")
def _svd(w: Writer, results: list[Type], a: Tensor, *, vectors: str, ties: str) -> list[Tensor]:
    a, failed = _finite(a)
    *batch, m, n = a.shape
    p, q = (results[0].shape[-1],) * 2 if vectors == "thin" else (m, n)
    factors = [Type((*batch, m, p), a.dtype), Type((*batch, q, n), a.dtype)]
    mode = {"none": "N", "thin": "S", "full": "A"}[vectors]
    _, s, u, vh, _ = lapack("gesdd", [a], [a.type, results[0], *factors, _info(a)], mode=mode)
    found = [s] if vectors == "none" else [s, u, _apply(matrices.adjoint, vh)]
    return [_unless(failed, x) for x in found]


@decomposition("eig")
def _eig(w: Writer, results: list[Type], a: Tensor, *, vectors: bool) -> list[Tensor]:
    a, failed = _finite(a)
    dtype, is_real = results[0].dtype, a.dtype.kind == "f"
    types = [*[Type(a.shape[:-1], a.dtype)] * (1 + is_real), *[Type(a.shape, dtype)] * 2, _info(a)]
    options = {"compute_left": "N", "compute_right": "V" if vectors else "N"}
    *parts, _, right, _ = lapack("geev", [a], types, **options)
    values = parts[0].retype("complex", dtype, parts[1]) if is_real else parts[0]
    return [_unless(failed, x) for x in [values, right][: len(results)]]


@decomposition("schur")
def _schur(w: Writer, results: list[Type], a: Tensor) -> list[Tensor]:
    a, failed = _finite(a)
    values = [Type(a.shape[:-1], a.dtype)] * (2 if a.dtype.kind == "f" else 1)
    types = [a.type, a.type, *values, _info(a), _info(a)]
    t, z, *_ = lapack("gees", [a], types, mode="V", sort="N")
    return [_unless(failed, t), _unless(failed, z)]
