"""Running sums, products and extremes along one axis, in NumPy's order of operations."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.lowering.codegen.accumulators import combiner, identity
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, is_constant, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.ranges import task_count


def _combine(k: Builder, op: str, a: Number, b: Number) -> Number:
    if a.dtype.kind == "c":
        return a + b if op == "sum" else a * b
    return combiner(k, op)(a, b)


def _run(k: Builder, x: Buffer, y: Buffer, column: Index, lanes: int, op: str) -> None:
    """Accumulate `lanes` neighbouring columns down all rows."""
    total = k.variable(identity(op, x.dtype), x.dtype, lanes)
    with k.loop(x.shape[0]) as i:
        new = x.load(i, column, lanes=lanes)
        # Starting from the first element itself keeps -0.0, and a complex infinity, as they are.
        total.value = k.select(i == 0, new, _combine(k, op, total.value, new))
        y.store(total.value, i, column)


@kernel(inline=None)
def _accumulate(k: Builder, x: Buffer, y: Buffer, op: str) -> None:
    """Accumulate each matrix of a batch down its rows."""
    width, lanes = x.shape[2], 2 * k.target.lanes(x.dtype)
    whole = width - width % lanes
    with k.loop(x.shape[0]) as b:
        if not is_constant(whole, 0):
            with k.loop(0, whole, lanes) as column:
                _run(k, x[b], y[b], column, lanes, op)
        if not isinstance(width, int):
            with k.loop(whole, width) as column:
                _run(k, x[b], y[b], column, 1, op)
        elif width % lanes:
            _run(k, x[b], y[b], whole, width % lanes, op)


@kernel_rule("cumulative")
def cumulative(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, op: str, axis: int, reverse: bool
) -> None:
    """Accumulate along `axis`, with threads over the axes before it."""
    shape = operands[0].sizes
    parts = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
    batch, rows, width = (k.size(sizes.product(part)) for part in parts)
    x, y = (Buffer.dense(b.pointer, (batch, rows, width)) for b in (operands[0], results[0]))
    if reverse:
        x, y = (Buffer(b.at(0, rows - 1), b.shape, (rows * width, -width, 1)) for b in (x, y))
    tasks = k.minimum(task_count(k, 2 * batch * rows * width), batch)
    if is_constant(tasks, 1):
        return _accumulate(k, x, y, op)
    with k.parallel(tasks) as task:
        share = slice(task * batch // tasks, (task + 1) * batch // tasks)
        _accumulate(k, x[share], y[share], op)
