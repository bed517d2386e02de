"""The one product: two operands whose axes carry integer labels, as in einsum.

No label repeats within an operand, and each is in at least two of the operands and the result.
So the adjoint of a `dot` is a `dot` with the roles of its three label tuples exchanged.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Type
from tensmith.frontend.primitives import elementwise
from tensmith.frontend.primitives.costs import estimated_size
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, transpose
from tensmith.frontend.tracing import Linear, Primitive, Value, type_of

Labels: TypeAlias = tuple[int, ...]


class Roles(NamedTuple):
    """The labels of a product, by what they do. `summed` is in a's order, the rest in out's."""

    batch: Labels
    rows: Labels
    columns: Labels
    summed: Labels


def roles(a_axes: Labels, b_axes: Labels, out_axes: Labels) -> Roles:
    """Sort the labels into those of a batched matrix product."""
    return Roles(
        tuple(label for label in out_axes if label in a_axes and label in b_axes),
        tuple(label for label in out_axes if label not in b_axes),
        tuple(label for label in out_axes if label not in a_axes),
        tuple(label for label in a_axes if label not in out_axes),
    )


def _type(a: Type, b: Type, *, a_axes: Labels, b_axes: Labels, out_axes: Labels) -> Type:
    if a.dtype != b.dtype or a.dtype == np.bool_:
        raise DTypeError(f"a product takes numbers of one dtype, and got {a} and {b}")
    left, right, out = set(a_axes), set(b_axes), set(out_axes)
    assert (len(left), len(right), len(out)) == (a.ndim, b.ndim, len(out_axes))
    assert left ^ right <= out <= left | right
    extent = dict(zip(a_axes, a.shape, strict=True))
    for axis, (label, size) in enumerate(zip(b_axes, b.shape, strict=True)):
        extent[label] = sizes.agree(
            extent.get(label, size),
            size,
            lambda: f"axis {a_axes.index(label)} of {a} and axis {axis} of {b} must have one size",
        )
    return Type([extent[label] for label in out_axes], a.dtype)


def _numpy(a: Any, b: Any, *, a_axes: Labels, b_axes: Labels, out_axes: Labels) -> Any:
    extent = dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True))
    batch, rows, columns, summed = roles(a_axes, b_axes, out_axes)

    def in_memory_order(x: Any, axes: Labels, group: Labels) -> Labels:
        return tuple(sorted(group, key=lambda label: -abs(x.strides[axes.index(label)])))

    def grouped(x: Any, axes: Labels, *groups: Labels) -> Any:
        order = [axes.index(label) for group in groups for label in group]
        return x.transpose(order).reshape([math.prod(extent[i] for i in g) for g in groups])

    # Groups that follow memory reshape without a copy, and BLAS takes either orientation.
    larger = (a, a_axes) if a.size >= b.size else (b, b_axes)
    batch, summed = in_memory_order(*larger, batch), in_memory_order(*larger, summed)
    rows, columns = in_memory_order(a, a_axes, rows), in_memory_order(b, b_axes, columns)
    left, right = (
        grouped(a, a_axes, batch, rows, summed),
        grouped(b, b_axes, batch, summed, columns),
    )
    result = left @ right if summed else left * right
    axes = batch + rows + columns
    result = result.reshape([extent[label] for label in axes])
    return result.transpose([axes.index(label) for label in out_axes])


def _jvp(primals: Sequence[Value], tangents: Sequence[Value], **axes: Labels) -> Any:
    (a, b), (da, db) = primals, tangents
    result = dot_p.bind(a, b, **axes)
    terms = [
        dot_p.bind(x, y, **axes) for x, y in ((da, b), (a, db)) if not (x is None or y is None)
    ]
    return result, terms[0] if len(terms) == 1 else elementwise.add(*terms)


def _transpose(
    cotangent: Value, a: Value, b: Value, *, a_axes: Labels, b_axes: Labels, out_axes: Labels
) -> list[Value]:
    if isinstance(a, Linear):
        return [dot(cotangent, elementwise.conj(b), out_axes, b_axes, a_axes), None]
    return [None, dot(elementwise.conj(a), cotangent, a_axes, out_axes, b_axes)]


def _batch(
    operands: Sequence[Value],
    batched: Sequence[bool],
    *,
    a_axes: Labels,
    b_axes: Labels,
    out_axes: Labels,
) -> Value:
    new = (max(a_axes + b_axes, default=-1) + 1,)
    a, b = operands
    return dot(a, b, new * batched[0] + a_axes, new * batched[1] + b_axes, new + out_axes)


def _reach(a: Value, b: Value, *, a_axes: Labels, b_axes: Labels, out_axes: Labels) -> Value:
    extent = dict(zip(a_axes + b_axes, type_of(a).shape + type_of(b).shape, strict=True))

    def spread(mask: Value, axes: Labels) -> Value:
        kept = [label for label in axes if label in out_axes]
        mask = reduce(mask, "max", [i for i, label in enumerate(axes) if label not in kept])
        mask = transpose(mask, [kept.index(label) for label in out_axes if label in kept])
        places = [i for i, label in enumerate(out_axes) if label in kept]
        return broadcast(mask, [extent[label] for label in out_axes], places)

    return elementwise.or_(spread(a, a_axes), spread(b, b_axes))


def _cost(node: Node) -> float:
    a, b = (var.type.shape for var in node.operands)
    extents = dict(zip(node.params["a_axes"] + node.params["b_axes"], a + b, strict=True))
    return estimated_size(sizes.product(extents.values()))


dot_p = Primitive(
    "dot",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    is_linear=elementwise.in_one_factor,
    cost=_cost,
    reach=_reach,
)


def dot(
    a: Value, b: Value, a_axes: Iterable[int], b_axes: Iterable[int], out_axes: Iterable[int]
) -> Value:
    """Multiply `a` by `b`, and sum over the labels that `out_axes` lacks.

    Labels are renumbered by first appearance, so that equal products have equal parameters.
    """
    number: dict[int, int] = {}
    left, right, out = (
        tuple([number.setdefault(label, len(number)) for label in axes])
        for axes in (a_axes, b_axes, out_axes)
    )
    return dot_p.bind(a, b, a_axes=left, b_axes=right, out_axes=out)
