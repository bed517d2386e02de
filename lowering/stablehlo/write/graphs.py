"""A graph as portable StableHLO, with our meaning wherever StableHLO leaves a choice.

No index that an operation receives is out of range, and no result depends on the order in which a
compiler applies updates. A factorisation that StableHLO lacks is `custom_call @tensmith.<name>`,
with the primitive's operands, results and parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.indexing import SCATTER_OPS, gather
from tensmith.frontend.primitives.linalg import matrices
from tensmith.frontend.primitives.linalg.linear_solve import triangular_solve
from tensmith.frontend.primitives.planes import Pair, Plane
from tensmith.frontend.tracing import Value, find_primitive, interpret, trace_closed, type_of
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.simplify import simplify
from tensmith.lowering.stablehlo.write import elementwise
from tensmith.lowering.stablehlo.write.text import Tensor, Writer, integers, spell

_FACTORISATIONS = ("lu", "lu_complete", "qr", "eigh", "svd", "eig")
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def emit_stablehlo(graph: Graph) -> str:
    """Return a module whose public `main` computes `graph`, which has no symbolic size."""
    w, graph = Writer(), simplify(inline(graph))
    declared, lines, results = w.block(graph.input_types, lambda *xs: _emit(w, graph, xs), "return")
    returned = ", ".join(spell(x.type) for x in results)
    function = [f"func.func public @main({declared}) -> ({returned}) {{", *lines, "}"]
    return "\n".join(["module @tensmith {", *(f"  {line}" for line in function), "}", ""])


def _emit(w: Writer, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    return interpret(graph, arguments, lambda node, operands: _emit_node(w, node, operands))


def _emit_node(w: Writer, node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    name, params, types = node.primitive.name, node.params, [var.type for var in node.results]
    if name in _CONTROL:
        return _CONTROL[name](w, types, *operands, **params)
    if name in _FACTORISATIONS:
        options = ",".join(f"{key}={value}" for key, value in params.items())
        target = f'"tensmith.{name}"'
        return w.ops(
            "custom_call", operands, types, call_target_name=target, backend_config=f'"{options}"'
        )
    if name in _RULES:
        return [_RULES[name](w, types[0], *operands, **params)]
    if name in _EXPANSIONS:
        return [_expand(w, lambda *xs: _EXPANSIONS[name](*xs, **params), operands)]
    if operands[0].dtype.kind == "c" and name not in elementwise.TAKE_COMPLEX:
        return [_expand(w, lambda *zs: _by_parts(name, zs, params), operands)]
    return [elementwise.RULES[name](*operands, **params)]


def _expand(w: Writer, function: Callable[..., Value], operands: Sequence[Tensor]) -> Tensor:
    """Emit a function that is written with primitives."""
    graph = trace_closed(lambda *xs: [function(*xs)], [x.type for x in operands])
    return _emit(w, simplify(graph), operands)[0]


def _by_parts(name: str, zs: Sequence[Value], params: Any) -> Value:
    formula = find_primitive(name).planes
    assert formula is not None, name
    result = formula(*[Pair(Plane(e.real(z)), Plane(e.imag(z))) for z in zs], **params)
    return (
        e.complex_(result.re.value, result.im.value) if isinstance(result, Pair) else result.value
    )


# Moving elements.


def _forwards(starts: Any, shape: Any, steps: Any) -> tuple[list[int], list[int], list[int]]:
    """Return the start and the limit of a window on each axis, and the axes it runs down."""
    ends = [start + (n - 1) * step for start, n, step in zip(starts, shape, steps, strict=True)]
    limits = [last + 1 for last in map(max, starts, ends)]
    return list(map(min, starts, ends)), limits, [i for i, step in enumerate(steps) if step < 0]


def _slice(w: Writer, result: Type, x: Tensor, *, starts: Any, shape: Any, steps: Any) -> Tensor:
    flipped = [axis for axis, step in enumerate(steps) if step < 0]
    starts = [x.shape[i] - 1 - start if i in flipped else start for i, start in enumerate(starts)]
    strides = list(map(abs, steps))
    return w.op(
        "slice",
        [x.reverse(flipped)],
        result,
        start_indices=integers(starts),
        limit_indices=integers(_forwards(starts, shape, strides)[1]),
        strides=integers(strides),
    )


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    starts, shape = [0] * len(x.shape), list(x.shape)
    starts[axis], shape[axis] = start, stop - start
    return _slice(
        x.writer, Type(shape, x.dtype), x, starts=starts, shape=shape, steps=[1] * len(shape)
    )


def _update_slice(
    w: Writer, result: Type, x: Tensor, update: Tensor, *, starts: Any, steps: Any
) -> Tensor:
    first, limits, flipped = _forwards(starts, update.shape, steps)
    update = update.reverse(flipped)
    if all(abs(step) == 1 for step in steps):
        return _dynamic_update_slice(
            w, result, x, update, *[w.constant(np.int64(i)) for i in first]
        )

    def padded(values: Tensor) -> Tensor:
        return w.op(
            "pad",
            [values, w.full(Type((), values.dtype), 0)],
            Type(x.shape, values.dtype),
            edge_padding_low=integers(first),
            edge_padding_high=integers(n - end for n, end in zip(x.shape, limits, strict=True)),
            interior_padding=integers(abs(step) - 1 for step in steps),
        )

    return padded(w.full(Type(update.shape, np.bool_), True)).choose(padded(update), x)


def _concatenate(w: Writer, result: Type, *parts: Tensor, axis: int) -> Tensor:
    return w.op("concatenate", parts, result, dimension=f"{axis} : i64")


def _dynamic_slice(w: Writer, result: Type, x: Tensor, *starts: Tensor, shape: Any) -> Tensor:
    return w.op("dynamic_slice", [x, *starts], result, slice_sizes=integers(shape))


def _dynamic_update_slice(w: Writer, result: Type, *operands: Tensor) -> Tensor:
    return w.op("dynamic_update_slice", operands, result)


def _flat_index(indices: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Return, as one column, the row that each index reads once the indexed axes are merged."""
    flat = indices[0].clamp(shape[0] - 1)
    for index, size in zip(indices[1:], shape[1:], strict=False):
        flat = flat * size + index.clamp(size - 1)
    return flat.reshape(math.prod(flat.shape), 1)


def _as_rows(x: Tensor, count: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:count]), math.prod(x.shape[count:]))


def _take_rows(rows: Tensor, column: Tensor) -> Tensor:
    return rows.writer.op(
        "gather",
        [rows, column],
        Type((column.shape[0], rows.shape[1]), rows.dtype),
        dimension_numbers="#stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], "
        "start_index_map = [0], index_vector_dim = 1>",
        slice_sizes=integers((1, rows.shape[1])),
    )


def _gather(w: Writer, result: Type, x: Tensor, *indices: Tensor) -> Tensor:
    shape: Any = result.shape
    return _take_rows(_as_rows(x, len(indices)), _flat_index(indices, x.shape)).reshape(*shape)


def _combiner(w: Writer, op: str, dtype: np.dtype[Any]) -> str:
    """Return the region that combines two scalars. "set" keeps the second."""
    return w.region(
        [Type((), dtype)] * 2, lambda a, b: [b if op == "set" else a.apply(_COMBINERS[op], b)]
    )


def _identity(op: str, dtype: np.dtype[Any]) -> Any:
    if op in ("sum", "prod") or dtype.kind == "b":
        return op in ("prod", "min")
    if dtype.kind == "f":
        return np.inf if op == "min" else -np.inf
    return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


def _put_rows(rows: Tensor, column: Tensor, updates: Tensor, op: str) -> Tensor:
    return rows.writer.op(
        "scatter",
        [rows, column, updates],
        rows.type,
        [_combiner(rows.writer, op, rows.dtype)],
        scatter_dimension_numbers="#stablehlo.scatter<update_window_dims = [1], "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
    )


def _scatter(
    w: Writer, result: Type, x: Tensor, updates: Tensor, *indices: Tensor, mode: str
) -> Tensor:
    column, rows = _flat_index(indices, x.shape), _as_rows(x, len(indices))
    updates = _as_rows(updates, len(indices[0].shape))
    tests = [(i >= 0) & (i < size) for i, size in zip(indices, x.shape, strict=False)]
    kept = tests[0]
    for test in tests[1:]:
        kept = kept & test
    kept = kept.reshape(*column.shape)
    if mode == "set" and column.shape[0] > 1:
        order = kept.choose(w.iota(column.shape, 0), -1)
        last = _put_rows(w.full(Type((rows.shape[0], 1), np.int64), -1), column, order, "max")
        written = _take_rows(updates, last.apply("maximum", 0))
        return (last >= 0).broadcast(rows.shape, (0, 1)).choose(written, rows).reshape(*x.shape)
    # An update that is out of range becomes one that changes nothing.
    op = SCATTER_OPS.get(mode, mode)
    idle = _take_rows(rows, column) if mode == "set" else _identity(op, x.dtype)
    updates = kept.broadcast(updates.shape, (0, 1)).choose(updates, idle)
    return _put_rows(rows, column, updates, op).reshape(*x.shape)


# Combining elements.


def _reduce(w: Writer, result: Type, x: Tensor, *, op: str, axes: Any) -> Tensor:
    operands = [x, w.full(Type((), x.dtype), _identity(op, x.dtype))]
    return w.op("reduce", operands, result, [_combiner(w, op, x.dtype)], dimensions=integers(axes))


def _argreduce(w: Writer, result: Type, x: Tensor, *, op: str, axis: int) -> Tensor:
    best = _reduce(w, Type(result.shape, x.dtype), x, op=op, axes=[axis])
    others = [i for i in range(len(x.shape)) if i != axis]
    nan = x.differs(x)
    any_nan = _reduce(w, Type(result.shape, np.bool_), nan, op="max", axes=[axis])
    hit = any_nan.broadcast(x.shape, others).choose(nan, x.equals(best.broadcast(x.shape, others)))
    positions = hit.choose(w.iota(x.shape, axis), x.shape[axis] - 1)
    return _reduce(w, result, positions, op="min", axes=[axis])


def _cumulative(w: Writer, result: Type, x: Tensor, *, op: str, axis: int, reverse: bool) -> Tensor:
    """Double the reach in each round. A full-width `reduce_window` may take quadratic time."""
    size, reach = x.shape[axis], 1
    while reach < size:
        joined = _part(x, axis, 0, size - reach).apply(_COMBINERS[op], _part(x, axis, reach, size))
        done = _part(x, axis, size - reach, size) if reverse else _part(x, axis, 0, reach)
        x = _concatenate(w, result, *([joined, done] if reverse else [done, joined]), axis=axis)
        reach *= 2
    return x


def _dot(
    w: Writer, result: Type, a: Tensor, b: Tensor, *, a_axes: Any, b_axes: Any, out_axes: Any
) -> Tensor:
    shared = [label for label in a_axes if label in b_axes]
    groups = {
        "batching": [label for label in shared if label in out_axes],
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


def _sorted(w: Writer, operands: Sequence[Tensor], descending: bool) -> Tensor:
    """Sort by the first operand, and return the last."""

    def before(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        return [(b < a if descending else a < b) | (a.equals(a) & b.differs(b))]

    scalars = [Type((), x.dtype) for x in operands for _ in range(2)]
    return w.ops(
        "sort",
        operands,
        [x.type for x in operands],
        [w.region(scalars, before)],
        dimension=f"{len(operands[0].shape) - 1} : i64",
        is_stable="true",
    )[-1]


def _searchsorted(table: Value, values: Value, *, side: str) -> Value:
    """Find the bits of each position, from the highest down."""
    size: Any = type_of(table).shape[-1]
    shape = type_of(values).shape
    rows = [shapes.positions(shape, axis) for axis in range(len(shape) - 1)]
    found = shapes.full(shape, 0, np.int64)
    for bit in reversed(range(size.bit_length())):
        last = e.add(found, shapes.full_like(found, (1 << bit) - 1))
        entry = gather(table, *rows, last)
        a, b = (entry, values) if side == "left" else (values, entry)
        before = e.or_(e.lt(a, b), e.and_(e.eq(a, a), e.ne(b, b)))
        passed = before if side == "left" else e.not_(before)
        passed = e.and_(passed, e.lt(last, shapes.full_like(last, size)))
        found = e.select(passed, e.add(last, shapes.full_like(last, 1)), found)
    return found


def _fft(w: Writer, result: Type, x: Tensor, *, kind: str, axis: int, length: int) -> Tensor:
    order = [*(i for i in range(result.ndim) if i != axis), axis]
    name = {"forward": "FFT", "backward": "IFFT", "real": "RFFT", "hermitian": "IRFFT"}[kind]
    y = w.op(
        "fft",
        [x.transpose(order)],
        Type([result.shape[i] for i in order], result.dtype),
        fft_type=f"#stablehlo<fft_type {name}>",
        fft_length=integers([length]),
    )
    # StableHLO's inverse transforms divide by the length, and ours do not.
    y = y * length if name.startswith("I") else y
    return y.transpose(shapes.inverse_permutation(order))


def _cholesky(w: Writer, result: Type, a: Tensor) -> Tensor:
    last = result.ndim - 1
    below = w.iota(a.shape, last - 1) >= w.iota(a.shape, last)
    factor = w.op("cholesky", [_expand(w, matrices.hermitian_part, [a])], result, lower="true")
    pivots = elementwise.RULES["real"](factor) if a.dtype.kind == "c" else factor
    bad = w.iota(a.shape, last - 1).equals(w.iota(a.shape, last)) & ~(pivots > 0)
    failed = _reduce(w, Type(a.shape[:-2], np.bool_), bad, op="max", axes=[last - 1, last])
    return below.choose(failed.broadcast(a.shape, range(last - 1)).choose(np.nan, factor), 0)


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


def _solve(a: Value, packed: Value, rows: Value, b: Value, *, transpose: bool) -> Value:
    if transpose:
        packed = matrices.matrix_transpose(packed)
    y = b if transpose else matrices.take_rows(b, rows)
    y = triangular_solve(packed, y, lower=True, unit_diagonal=not transpose)
    y = triangular_solve(packed, y, lower=False, unit_diagonal=transpose)
    return matrices.put_rows(y, rows) if transpose else y


def _pivot_rows(w: Writer, result: Type, pivots: Tensor, *, size: int) -> Tensor:
    """Follow each position back through the exchanges, last to first."""
    last, positions = result.ndim - 1, w.iota(result.shape, result.ndim - 1)
    if not pivots.shape[-1]:
        return positions
    shape, zero = (*pivots.shape[:-1], 1), w.constant(np.int64(0))

    def step(i: Tensor, rows: Tensor) -> list[Tensor]:
        other = _dynamic_slice(w, Type(shape, np.int64), pivots, *[zero] * last, i, shape=shape)
        other = other.clamp(size - 1).broadcast(rows.shape, range(last + 1))
        own = i.broadcast(rows.shape, ())
        return [i - 1, rows.equals(own).choose(other, rows.equals(other).choose(own, rows))]

    return w.loop([zero.like(pivots.shape[-1] - 1), positions], lambda i, _: [i >= 0], step)[1]


# Control flow. A region uses a loop's constants and a branch's operands where they stand.


def _cond(w: Writer, types: Any, index: Tensor, *operands: Tensor, branches: Any) -> list[Tensor]:
    regions = [w.region([], lambda: _emit(w, branch, operands)) for branch in branches]
    return w.ops("case", [index.clamp(len(branches) - 1).astype(np.int32)], types, regions)


def _while(
    w: Writer, types: Any, *operands: Tensor, cond: Graph, body: Graph, num_consts: int, **_: Any
) -> list[Tensor]:
    consts = operands[:num_consts]
    return w.loop(
        operands[num_consts:],
        lambda *carry: _emit(w, cond, [*consts, *carry]),
        lambda *carry: _emit(w, body, [*consts, *carry]),
    )


def _scan(
    w: Writer,
    types: Any,
    *operands: Tensor,
    body: Graph,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    counted: bool,
    **_: Any,
) -> list[Tensor]:
    zero = w.constant(np.int64(0))
    count = operands[0].clamp(length) if counted else zero.like(length)
    consts, rest = operands[counted : counted + num_consts], operands[counted + num_consts :]

    def step(done: Tensor, *state: Tensor) -> list[Tensor]:
        i = count - done - 1 if reverse else done
        rows = []
        for x in rest[num_carry:]:
            shape, starts = (1, *x.shape[1:]), [i, *[zero] * (len(x.shape) - 1)]
            row = _dynamic_slice(w, Type(shape, x.dtype), x, *starts, shape=shape)
            rows.append(row.reshape(*shape[1:]))
        results = _emit(w, body, [*consts, *state[:num_carry], *rows])
        ys = [
            _dynamic_update_slice(
                w, y.type, y, row.reshape(1, *row.shape), i, *[zero] * len(row.shape)
            )
            for y, row in zip(state[num_carry:], results[num_carry:], strict=True)
        ]
        return [done + 1, *results[:num_carry], *ys]

    initial = [zero, *rest[:num_carry], *(w.full(type, 0) for type in types[num_carry:])]
    return w.loop(initial, lambda done, *_: [done < count], step)[1:]


# rule(writer, result types, *operands, **params)
_CONTROL: dict[str, Callable[..., list[Tensor]]] = {"cond": _cond, "while": _while, "scan": _scan}
# rule(writer, result type, *operands, **params)
_RULES: dict[str, Callable[..., Tensor]] = {
    "constant": lambda w, result, *, value: w.constant(value),
    "iota": lambda w, result, *, size: w.iota([size], 0),
    "broadcast": lambda w, result, x, *, shape, axes: x.broadcast(shape, axes),
    "reshape": lambda w, result, x, *, shape: x.reshape(*shape),
    "transpose": lambda w, result, x, *, permutation: x.transpose(permutation),
    "slice": _slice,
    "update_slice": _update_slice,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": _reduce,
    "argreduce": _argreduce,
    "cumulative": _cumulative,
    "dot": _dot,
    "sort": lambda w, result, x, *, descending: _sorted(w, [x], descending),
    "argsort": lambda w, result, x, *, descending: _sorted(
        w, [x, w.iota(x.shape, result.ndim - 1)], descending
    ),
    "fft": _fft,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "pivot_rows": _pivot_rows,
}
# Primitives that are written with others.
_EXPANSIONS: dict[str, Callable[..., Value]] = {"searchsorted": _searchsorted, "solve": _solve}
