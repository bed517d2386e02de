"""The table of local rules that `simplify` applies, and the rules for constants and empty arrays.

A rule looks at one node and at the nodes that made its operands, and gives a value of the same
type. The rules for views are in `view_rewrites`, and those for arithmetic in `algebra`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var, made_by, map_params
from tensmith.frontend.primitives.shape import broadcast_p, iota_p
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Primitive, constant_p

# Folding makes no constant of more elements than this, and reads none of more than that.
FOLD_LIMIT = 256
FOLD_READ_LIMIT = 1 << 16
# What constants are written with. Folding reads these, and leaves them as they are.
_LITERALS = constant_p, broadcast_p, iota_p


class Builder(Protocol):
    """What a rule adds nodes to. `offsets` remembers where each concatenation's parts start."""

    offsets: dict[Node, list[int]]

    def emit(self, name: str, /, *operands: Var, **params: Any) -> Var: ...

    def place(
        self,
        primitive: Primitive,
        operands: Sequence[Var],
        params: Mapping[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Var]: ...


Rule = Callable[..., Var | None]
# rule(builder, result type, *operands, **params) -> a simpler value, or None
_RULES: dict[str, list[Rule]] = {}


def rewrite_rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule for these primitives. The first rule that gives a value wins."""

    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES.setdefault(name, []).append(rule)
        return rule

    return register


def rewrite(
    b: Builder,
    primitive: Primitive,
    operands: Sequence[Var],
    params: Mapping[str, Any],
    types: Sequence[Type],
) -> Sequence[Var] | None:
    """Return simpler values for the results of a node, or None if it should stay."""
    name = primitive.name
    if name == "complex":
        # After complex values are split, this is how a kernel finds its two planes.
        return None
    if all(0 in type.shape for type in types):
        # Every empty array becomes a broadcast of 0, so that one is left as it is.
        if name == "broadcast" and not operands[0].type.shape and splat(operands[0]) == 0:
            return None
        return [full(b, type, 0) for type in types]
    for rule in _RULES.get(name, ()):
        result = rule(b, types[0], *operands, **params)
        if result is not None:
            return [result]
    if primitive.elementwise and types[0].shape:
        result = _at_small_shape(b, name, operands, params, types[0])
        if result is not None:
            return [result]
    return _folded(b, primitive, operands, params, types)


# Looking at values.


def constant_of(var: Var) -> Any:
    """Return the constant that `var` is, or is a broadcast of."""
    node = made_by(var, "broadcast")
    node = made_by(node.operands[0] if node else var, "constant")
    return node.params["value"] if node else None


def splat(var: Var) -> Any:
    """Return the number that `var` holds everywhere, or None if there is not known to be one."""
    value = constant_of(var)
    return value[()] if value is not None and value.ndim == 0 else None


def is_concrete(shape: Sequence[Size]) -> bool:
    """Tell whether every size is a number."""
    return all(type(size) is int for size in shape)


def _known(var: Var) -> Any:
    """Return the value of `var`, if that takes little work."""
    node = var.node
    if node is None or node.primitive not in _LITERALS:
        return None
    shape: Any = var.type.shape
    if not is_concrete(shape) or math.prod(shape) > FOLD_READ_LIMIT:
        return None
    operands = [_known(operand) for operand in node.operands]
    if any(operand is None for operand in operands):
        return None
    return node.primitive.numpy_rule(*operands, **node.params)


def literal(b: Builder, value: Any, dtype: Any) -> Var:
    """Return a constant, just as it is."""
    array = np.array(value, dtype, order="C")
    array.flags.writeable = False
    return b.place(constant_p, (), {"value": array}, [Type(array.shape, dtype)])[0]


def full(b: Builder, type: Type, value: Any) -> Var:
    """Return an array with one number everywhere."""
    return broadcast(b, literal(b, value, type.dtype), type.shape, ())


def broadcast(b: Builder, x: Var, shape: Sequence[Size], axes: Sequence[int]) -> Var:
    """Return a broadcast of `x`, simplified."""
    return b.emit("broadcast", x, shape=tuple(shape), axes=tuple(axes))


def repeated_row(b: Builder, x: Var) -> Var | None:
    """Return the row that `x` repeats along its first axis, if it does."""
    node = made_by(x, "broadcast")
    if node is None or 0 in node.params["axes"]:
        return None
    return broadcast(b, node.operands[0], x.type.shape[1:], [a - 1 for a in node.params["axes"]])


# Constants.


def _folded(
    b: Builder,
    primitive: Primitive,
    operands: Sequence[Var],
    params: Mapping[str, Any],
    types: Sequence[Type],
) -> list[Var] | None:
    """Compute a node now, if its operands are known and its results are small."""
    if primitive in _LITERALS:
        return None
    arrays = []
    for operand in operands:
        arrays.append(_known(operand))
        if arrays[-1] is None:
            return None
    # A node with a symbolic size or a body among its parameters is not folded.
    open_ended: list[Size | Graph] = []
    map_params(params, open_ended.append)
    if open_ended or not all(sizes.known(type.size, FOLD_LIMIT) for type in types):
        return None
    results = primitive.compute(arrays, params)
    return [b.emit("constant", value=np.array(result, order="C")) for result in results]


@rewrite_rule("constant")
def _constant(b: Builder, result: Type, *, value: Any) -> Var | None:
    """Keep one copy of what repeats along an axis. Bits are compared, for NaN and -0.0."""
    if value.ndim == 0:
        return None
    width = min(value.itemsize, 8)
    bits = np.ascontiguousarray(value).reshape(-1).view(f"u{width}")
    bits = bits.reshape(*[size for size in value.shape if size != 1], -1)
    index: list[Any] = []
    axis = 0
    for size in value.shape:
        same = size == 1
        if not same:
            rows = np.moveaxis(bits, axis, 0)
            same = np.array_equal(rows[0], rows[-1]) and bool((rows == rows[0]).all())
            bits, axis = (rows[0], axis) if same else (bits, axis + 1)
        index.append(0 if same else slice(None))
    axes = [axis for axis, part in enumerate(index) if part != 0]
    if len(axes) == value.ndim:
        return None
    return broadcast(b, literal(b, value[tuple(index)], value.dtype), value.shape, axes)


def _at_small_shape(
    b: Builder, name: str, operands: Sequence[Var], params: Mapping[str, Any], result: Type
) -> Var | None:
    """Where every operand is a broadcast, compute on the small arrays and broadcast the result."""
    nodes = []
    for operand in operands:
        node = made_by(operand, "broadcast")
        if node is None:
            return None
        nodes.append(node)
    axes = sorted({axis for node in nodes for axis in node.params["axes"]})
    if len(axes) == result.ndim:
        return None
    shape = [result.shape[axis] for axis in axes]
    small = [
        broadcast(b, node.operands[0], shape, [axes.index(a) for a in node.params["axes"]])
        for node in nodes
    ]
    return broadcast(b, b.emit(name, *small, **params), result.shape, axes)
