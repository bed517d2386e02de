"""Turn each complex value into two real ones.

Afterwards complex values exist only around kernels: each complex operand is made by `complex`, and
each complex result is read only by `real` and `imag`. A body takes and gives the two planes side
by side. The top graph takes and gives one real array with a last axis of 2, as NumPy stores it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import MAX_RANK, Graph, Node, Type, Var, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.planes import Pair, Plane
from tensmith.frontend.primitives.reduction import cumulative
from tensmith.frontend.tracing import (
    Primitive,
    Value,
    constant_p,
    interpret,
    replay,
    stage,
    trace_closed,
    type_of,
)
from tensmith.frontend.transforms.bodies import layout_of, resized

# What stands for a value while a graph is walked: a `Pair` if it is complex, or else a `Value`.
Split: TypeAlias = Any

# These move elements about or add them, and so act on each plane alone.
_PLANEWISE = frozenset(
    "add sub neg select stop_gradient barrier broadcast reshape transpose slice update_slice "
    "concatenate dynamic_slice dynamic_update_slice gather padded".split()
)


def split_complex(graph: Graph) -> Graph:
    """Return `graph` with real values in place of complex ones."""
    if not _has_complex(graph):
        return graph

    def run(*inputs: Value) -> list[Value]:
        arguments = [
            _deinterleave(x) if _is_complex(var) else x
            for var, x in zip(graph.inputs, inputs, strict=True)
        ]
        results = interpret(graph, arguments, _step)
        pairs = zip(results, graph.outputs, strict=True)
        return [_interleave(z, var) if isinstance(z, Pair) else z for z, var in pairs]

    types = [
        Type((*var.type.shape, 2), _plane_type(var.type).dtype) if _is_complex(var) else var.type
        for var in graph.inputs
    ]
    return trace_closed(run, types).pruned()


def _is_complex(var: Var) -> bool:
    return var.type.dtype.kind == "c"


def _has_complex(graph: Graph) -> bool:
    return any(map(_is_complex, graph.inputs)) or any(
        _is_complex(var) for node in graph.walk() for var in node.results
    )


def _plane_type(type: Type) -> Type:
    return Type(type.shape, e.real_dtype(type.dtype))


def _column(x: Value, index: sizes.Size) -> Value:
    """Return `x[..., index]`."""
    *shape, _ = type_of(x).shape
    return shapes.reshape(shapes.slice_axis(x, len(shape), index, 1), shape)


def _deinterleave(x: Value) -> Pair:
    return Pair(Plane(_column(x, 0)), Plane(_column(x, 1)))


def _interleave(z: Pair, var: Var) -> Value:
    """Join the planes of `var` before its last reshapes, which fusion may not see through."""
    source = var
    while source.node and source.node.primitive is shapes.reshape_p:
        source = source.node.operands[0]
    shape = (source if source.type.ndim < MAX_RANK else var).type.shape
    columns = [shapes.reshape(plane.value, (*shape, 1)) for plane in z]
    return shapes.reshape(shapes.concatenate(columns, len(shape)), (*var.type.shape, 2))


def _flatten(values: Iterable[Split]) -> list[Value]:
    return [x for z in values for x in ([p.value for p in z] if isinstance(z, Pair) else [z])]


def _regroup(variables: Iterable[Var], values: Iterable[Value]) -> list[Split]:
    rest = iter(values)
    return [
        Pair(Plane(next(rest)), Plane(next(rest))) if _is_complex(var) else next(rest)
        for var in variables
    ]


def _split_body(body: Graph) -> Graph:
    if not _has_complex(body):
        return body
    types = [
        type
        for var in body.inputs
        for type in ([_plane_type(var.type)] * 2 if _is_complex(var) else [var.type])
    ]
    return trace_closed(
        lambda *xs: _flatten(interpret(body, _regroup(body.inputs, xs), _step)), types
    ).pruned()


def _control(node: Node, operands: Sequence[Split]) -> list[Split]:
    _, consts, carry, _ = layout_of(node).operands(operands)
    params = map_bodies(node.params, _split_body)
    params = resized(params, len(_flatten(consts)), len(_flatten(carry)))
    return _regroup(node.results, node.primitive.apply(_flatten(operands), params))


def _planewise(node: Node, operands: Sequence[Split]) -> Pair:
    def plane(part: int) -> Plane:
        (result,) = replay(node, [z[part].value if isinstance(z, Pair) else z for z in operands])
        return Plane(result, all(z[part].null for z in operands if isinstance(z, Pair)))

    return Pair(plane(0), plane(1))


def _join(z: Split) -> Value:
    return e.complex_(z.re.value, z.im.value) if isinstance(z, Pair) else z


def _separate(z: Value) -> Split:
    return Pair(Plane(e.real(z)), Plane(e.imag(z))) if type_of(z).dtype.kind == "c" else z


def _constant(node: Node, operands: Sequence[Split]) -> Pair:
    value = node.params["value"]
    return Pair(*(Plane(stage(part), not part.any()) for part in (value.real, value.imag)))


def _convert(node: Node, operands: Sequence[Split]) -> Pair:
    (x,), dtype = operands, _plane_type(node.results[0].type).dtype
    if isinstance(x, Pair):
        return x.converted(dtype)
    re = Plane(e.convert(x, dtype))
    return Pair(re, re.like(0.0))


def _product(node: Node, operands: Sequence[Split]) -> Pair:
    """Take the last of the running products, which have a kernel. An empty product is 1."""
    axes, shape, kept = node.params["axes"], node.operands[0].type.shape, node.results[0].type.shape
    order = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
    count = sizes.product(shape[axis] for axis in axes)

    def rows(x: Value, first: float) -> Plane:
        x = shapes.reshape(shapes.transpose(x, order), (*kept, count))
        start = shapes.full((*kept, 1), first, type_of(x).dtype)
        return Plane(shapes.concatenate([start, x], len(kept)))

    factors = Pair(rows(operands[0].re.value, 1.0), rows(operands[0].im.value, 0.0))
    running = _separate(cumulative(_join(factors), "prod", len(kept), False))
    return Pair(*(Plane(_column(plane.value, count)) for plane in running))


def _half_real_dot(node: Node, operands: Sequence[Split]) -> Pair | None:
    """Contract with a real operand in half the work, if one operand is real."""
    for position, z in enumerate(operands):
        if _was_real(node.operands[position]):
            pairs = [[z.re.value, plane.value] for plane in operands[1 - position]]
            return Pair(*(Plane(replay(node, xs[::-1] if position else xs)[0]) for xs in pairs))
    return None


def _was_real(var: Var) -> bool:
    keep_real = shapes.reshape_p, shapes.transpose_p, e.convert_p, e.conj_p
    while var.node and var.node.primitive in keep_real:
        var = var.node.operands[0]
    if var.node and var.node.primitive is constant_p:
        return not var.node.params["value"].imag.any()
    return not _is_complex(var)


_RULES: dict[tuple[str, str | None], Callable[[Node, Sequence[Split]], Pair | None]] = {
    **{(name, None): _planewise for name in _PLANEWISE},
    ("reduce", "sum"): _planewise,
    ("cumulative", "sum"): _planewise,
    ("scatter", "set"): _planewise,
    ("scatter", "add"): _planewise,
    ("reduce", "prod"): _product,
    ("constant", None): _constant,
    ("convert", None): _convert,
    ("complex", None): lambda node, parts: Pair(*map(Plane, parts)),
    ("dot", None): _half_real_dot,
}


def has_split(primitive: Primitive) -> bool:
    """Tell whether an elementwise primitive on complex values can be done on their planes."""
    return primitive.planes is not None or (primitive.name, None) in _RULES


def _step(node: Node, operands: list[Split]) -> Sequence[Split]:
    if any(node.bodies()):
        return _control(node, operands)
    if not any(map(_is_complex, (*node.operands, *node.results))):
        return replay(node, operands)
    if node.primitive.planes:
        result = node.primitive.planes(*operands, **node.params)
        return [result.value if isinstance(result, Plane) else result]
    rule = _RULES.get((node.primitive.name, node.params.get("op", node.params.get("mode"))))
    if rule and (pair := rule(node, operands)):
        return [pair]
    return [_separate(z) for z in replay(node, [_join(z) for z in operands])]
