"""Rules for constants, and for the operations that move elements without computing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensmith.errors import StableHLOError
from tensmith.frontend import sizes
from tensmith.frontend.control.checkpoint_map import barrier
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import (
    Tracer,
    Value,
    constant_p,
    current_scope,
    make_tracer,
    size_p,
    stage,
    type_of,
)
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


@reads("stablehlo.constant")
def _constant(operation: Operation) -> Value:
    value = operation.attribute("value")
    if value.size > 1 and not any(value.strides):
        return shapes.full(value.shape, value.flat[0], value.dtype)
    return constant_p.bind(value=value)


@reads("stablehlo.get_dimension_size")
def _dimension_size(operation: Operation) -> Value:
    size = type_of(operation.operands[0]).shape[operation.attribute("dimension")]
    value = stage(np.int64(size)) if isinstance(size, int) else size_p.bind(size=size)
    return e.convert(value, operation.dtype)


def _result_shape(operation: Operation) -> Shape:
    """Return the declared shape, or for a dynamic operation the one that its last operand has."""
    dynamic = operation.name.startswith("stablehlo.dynamic_")
    return operation.sizes(operation.operands[-1]) if dynamic else operation.shape


@reads("stablehlo.iota", "stablehlo.dynamic_iota")
def _iota(operation: Operation) -> Value:
    shape, axis = _result_shape(operation), operation.attribute("iota_dimension")
    return shapes.broadcast(e.convert(shapes.iota(shape[axis]), operation.dtype), shape, [axis])


@reads("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
def _broadcast_in_dim(operation: Operation) -> Value:
    """Unlike the primitive, this may reorder the operand's axes, and stretch those of size 1."""
    x, shape = operation.operands[0], _result_shape(operation)
    axes, own = operation.attribute("broadcast_dimensions"), type_of(x).shape
    kept = [i for i, axis in enumerate(axes) if own[i] != 1 or shape[axis] == 1]
    if len(kept) < len(axes):
        x, axes = shapes.reshape(x, [own[i] for i in kept]), [axes[i] for i in kept]
    x = shapes.transpose(x, sorted(range(len(axes)), key=axes.__getitem__))
    return shapes.broadcast(x, shape, sorted(axes))


@reads("stablehlo.broadcast")
def _broadcast(operation: Operation) -> Value:
    """The older form, which adds leading axes."""
    (x,), leading = operation.operands, operation.attribute("broadcast_sizes")
    shape = (*leading, *type_of(x).shape)
    return shapes.broadcast(x, shape, range(len(leading), len(shape)))


@reads("stablehlo.reshape", "stablehlo.dynamic_reshape")
def _reshape(operation: Operation) -> Value:
    return shapes.reshape(operation.operands[0], _result_shape(operation))


@reads("stablehlo.transpose")
def _transpose(operation: Operation) -> Value:
    """`dot_general` has one order of axes. A product that is only transposed takes the new one."""
    (x,), permutation = operation.operands, operation.attribute("permutation")
    node, uses = x.read().node, operation.mlir.operands[0].uses
    scope = current_scope()
    is_fresh = (
        node is not None and scope is not None and x.scope is scope and scope.nodes[-1] is node
    )
    if is_fresh and node.primitive is dot_p and len(list(itertools.islice(uses, 2))) == 1:
        out_axes = tuple(node.params["out_axes"][axis] for axis in permutation)
        factors = [make_tracer(var, x.scope) for var in node.operands]
        return dot_p.apply(factors, {**node.params, "out_axes": out_axes})
    return shapes.transpose(x, permutation)


@reads("stablehlo.reverse")
def _reverse(operation: Operation) -> Value:
    (x,), axes = operation.operands, operation.attribute("dimensions")
    shape = type_of(x).shape
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(shape)]
    return shapes.slice(x, starts, shape, [-1 if axis in axes else 1 for axis in range(len(shape))])


@reads("stablehlo.concatenate")
def _concatenate(operation: Operation) -> Value:
    return shapes.concatenate(operation.operands, operation.attribute("dimension"))


def _strided(x: Value, starts: Shape, limits: Shape, strides: Shape) -> Value:
    steps = [stride for stride in strides if isinstance(stride, int) and stride > 0]
    if len(steps) < len(strides):
        raise StableHLOError(f"the strides {strides} are not positive constants")
    rows = zip(starts, limits, steps, strict=True)
    return shapes.slice(x, starts, [(end - at + step - 1) // step for at, end, step in rows], steps)


@reads("stablehlo.slice")
def _slice(operation: Operation) -> Value:
    names = "start_indices", "limit_indices", "strides"
    return _strided(operation.operands[0], *map(operation.attribute, names))


@reads("stablehlo.real_dynamic_slice")
def _real_dynamic_slice(operation: Operation) -> Value:
    x, *window = operation.operands
    if operation.known(window[0]) is None:
        # JAX's form of a `dynamic_slice` of symbolic size.
        return NotImplemented
    return _strided(x, *map(operation.sizes, window))


def as_index(index: Value) -> Value:
    """Return integers as int64. One that is too large stays past the end of any axis."""
    if type_of(index).dtype == np.uint64:
        index = e.min_(index, shapes.full_like(index, np.iinfo(np.int64).max))
    return e.convert(index, np.int64)


@reads("stablehlo.dynamic_slice")
def _dynamic_slice(operation: Operation) -> Value:
    x, *starts = operation.operands
    return indexing.dynamic_slice(
        x, *map(as_index, starts), shape=operation.attribute("slice_sizes")
    )


def _constants(scalars: Sequence[Value]) -> list[int] | None:
    nodes = [scalar.read().node for scalar in scalars]
    if all(node is not None and node.primitive is constant_p for node in nodes):
        return [int(node.params["value"]) for node in nodes]
    return None


@reads("stablehlo.dynamic_update_slice")
def _dynamic_update_slice(operation: Operation) -> Value:
    x, update, *starts = operation.operands
    fixed = _constants(starts)
    if fixed is None:
        return indexing.dynamic_update_slice(x, update, *map(as_index, starts))
    rows = zip(fixed, type_of(x).shape, type_of(update).shape, strict=True)
    clamped: list[Size] = [sizes.minimum(max(at, 0), size - count) for at, size, count in rows]
    return shapes.update_slice(x, update, clamped, [1] * len(clamped))


@reads("stablehlo.optimization_barrier")
def _barrier(operation: Operation) -> list[Value]:
    return [barrier(x) if isinstance(x, Tracer) else x for x in operation.operands]
