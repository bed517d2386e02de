"""StableHLO's `reduce`, with any body.

The specification lets a reduction group its elements in any way, as long as they keep their order.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import reduction
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.shape import broadcast, reshape, slice_axis
from tensmith.frontend.tracing import Value, type_of
from tensmith.frontend.transforms.lists import cut
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.stablehlo.read.foreign.origins import counts_along, literal
from tensmith.lowering.stablehlo.read.foreign.regions import PAIRWISE, Region, scanned
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


def is_identity(init: Value, op: str) -> bool:
    """Tell whether `init` is known to leave the reduction `op` as it is."""
    return bool(literal(init) == identity(op, type_of(init).dtype))


def started_from(init: Value, op: str, result: Value) -> Value:
    """Combine the result of the reduction `op` with its initial value."""
    if is_identity(init, op):
        return result
    return PAIRWISE[op](broadcast(init, type_of(result).shape, ()), result)


def reduce(
    xs: Sequence[Value], inits: Sequence[Value], axes: Sequence[int], combine: Region
) -> list[Value]:
    """Combine the elements along `axes`."""
    xs, inits, axes = combine.converted(xs), combine.converted(inits), sorted(axes)
    shape = type_of(xs[0]).shape
    kept = shapes.other_axes(len(shape), axes)
    result_shape = [shape[axis] for axis in kept]
    count = sizes.product(shape[axis] for axis in axes)
    if count == 0:
        return [broadcast(init, result_shape, ()) for init in inits]
    if ops := combine.reductions():
        rows = zip(xs, inits, ops, strict=True)
        return [started_from(init, op, reduction.reduce(x, op, axes)) for x, init, op in rows]
    if op := _extreme_with_position(xs, inits, axes, combine):
        position = e.convert(reduction.argreduce(xs[0], op, axes[0]), type_of(xs[1]).dtype)
        return [reduction.reduce(xs[0], op, axes), position]
    xs = [reshape(shapes.transpose(x, [*axes, *kept]), (count, *result_shape)) for x in xs]
    inits = [broadcast(init, result_shape, ()) for init in inits]
    if isinstance(count, int):
        return combine(*inits, *_in_pairs(xs, count, combine))
    return scanned(combine, inits, xs)


def _extreme_with_position(
    xs: Sequence[Value], inits: Sequence[Value], axes: Sequence[int], combine: Region
) -> str | None:
    """Return "max" or "min" if this is how JAX writes `argmax` or `argmin`."""
    if len(xs) != 2 or len(axes) != 1 or type_of(xs[0]).dtype.kind == "c":
        return None
    if literal(inits[1]) != 0 or not counts_along(xs[1], axes[0]):
        return None
    for op in "max", "min":

        def template(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
            wins = e.or_(e.lt(b, a) if op == "max" else e.lt(a, b), e.ne(a, a))
            leads = e.or_(wins, e.and_(e.eq(a, b), e.lt(i, j)))
            return [e.select(wins, a, b), e.select(leads, i, j)]

        if is_identity(inits[0], op) and combine.matches(template):
            return op
    return None


def _in_pairs(xs: Sequence[Value], count: int, combine: Region) -> list[Value]:
    """Reduce the first axis by combining neighbours, until one row is left."""

    def row(i: int) -> list[Value]:
        return [reshape(slice_axis(x, 0, i, 1), type_of(x).shape[1:]) for x in xs]

    unpaired = []
    while count > 1:
        if count % 2:
            unpaired.append(row(count - 1))
        count //= 2
        xs = combine(*(slice_axis(x, 0, first, count, 2) for first in (0, 1) for x in xs))
    result = row(0)
    for last in reversed(unpaired):
        result = combine(*result, *last)
    return result


def running(
    xs: Sequence[Value], inits: Sequence[Value], axis: int, combine: Region, *, reverse: bool
) -> list[Value]:
    """Reduce everything up to each element along an axis or, with `reverse`, from it on."""
    if ops := combine.reductions():
        return [
            started_from(init, op, reduction.cumulative(x, op, axis, reverse))
            for x, init, op in zip(xs, inits, ops, strict=True)
        ]
    count = len(xs)

    def step(*values: Value) -> list[Value]:
        total, row = values[:count], values[count:]
        return 2 * (combine(*row, *total) if reverse else combine(*total, *row))

    xs = [shapes.moveaxis(x, axis, 0) for x in xs]
    start = [broadcast(init, type_of(xs[0]).shape[1:], ()) for init in inits]
    totals = scanned(step, start, xs, reverse=reverse)[count:]
    return [shapes.moveaxis(total, 0, axis) for total in totals]


@reads("stablehlo.reduce")
def _reduce(operation: Operation) -> list[Value]:
    xs, inits = cut(operation.operands, operation.result_count)
    return reduce(xs, inits, operation.attribute("dimensions"), Region.read(operation))


@reads("stablehlo.map")
def _map(operation: Operation) -> list[Value]:
    return Region.read(operation)(*operation.operands)
