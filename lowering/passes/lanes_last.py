"""Store a group's lanes side by side, so that one SIMD register holds an element of each.

Batching puts the lanes first, where a register would have to gather them with a stride. This pass
wraps each node in transposes that put them last, and `simplify` cancels the transposes that meet.
Any first axis of the right size is taken for the lanes. A wrong guess changes only a layout.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensmith.frontend.control.branch import cond_p
from tensmith.frontend.control.scan import Loop, scan_p
from tensmith.frontend.control.while_loop import while_p
from tensmith.frontend.graph import Graph, Node, Type, map_bodies
from tensmith.frontend.primitives import reduction, shape
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.tracing import Primitive, Value, interpret, replay, trace_closed


def _rolled(items: Sequence[Any]) -> tuple[Any, ...]:
    return (*items[1:], *items[:1])


def _rolling(*names: str) -> Callable[[Node], dict[str, Any]]:
    return lambda node: {name: _rolled(node.params[name]) for name in names}


def _broadcast(node: Node) -> dict[str, Any] | None:
    result, axes = node.params["shape"], node.params["axes"]
    if axes[:1] != (0,):
        return None
    return {"shape": _rolled(result), "axes": (*(axis - 1 for axis in axes[1:]), len(result) - 1)}


def _transpose(node: Node) -> dict[str, Any] | None:
    first, *rest = node.params["permutation"]
    return None if first else {"permutation": (*(axis - 1 for axis in rest), len(rest))}


def _along_axis(node: Node) -> dict[str, Any] | None:
    return {"axis": node.params["axis"] - 1} if node.params["axis"] else None


def _reduce(node: Node) -> dict[str, Any] | None:
    axes = node.params["axes"]
    return None if 0 in axes else {"axes": tuple(axis - 1 for axis in axes)}


# The parameters with which a node does its work when all that it reads and makes has lanes last.
_PARAMETERS: dict[Primitive, Callable[[Node], dict[str, Any] | None]] = {
    shape.reshape_p: _rolling("shape"),
    shape.slice_p: _rolling("starts", "shape", "steps"),
    shape.update_slice_p: _rolling("starts", "steps"),
    shape.broadcast_p: _broadcast,
    shape.transpose_p: _transpose,
    shape.concatenate_p: _along_axis,
    reduction.argreduce_p: _along_axis,
    reduction.reduce_p: _reduce,
}


def lanes_last(graph: Graph, lanes: int, *, body: bool = False) -> Graph:
    """Return an equivalent graph. With `body`, its inputs and outputs have lanes last too."""

    def has_lanes(type: Type) -> bool:
        return type.shape[:1] == (lanes,)

    def turn(values: Sequence[Value], types: Sequence[Type], start: int, end: int) -> list[Value]:
        pairs = zip(values, types, strict=True)
        return [shape.moveaxis(x, start, end) if has_lanes(type) else x for x, type in pairs]

    def inner(nested: Graph) -> Graph:
        return lanes_last(nested, lanes, body=True)

    def scan(node: Node, operands: list[Value]) -> list[Value]:
        loop = Loop(**node.params)
        count, *groups = loop.operands(operands)
        axes = zip(groups, loop.groups(loop.body.input_types), (0, 0, 1), strict=True)
        results = loop.run(inner(loop.body), count, *[turn(x, t, axis, -1) for x, t, axis in axes])
        carry, ys = loop.results(loop.body.output_types)
        return turn(results[0], carry, -1, 0) + turn(results[1], ys, -1, 1)

    def step(node: Node, operands: list[Value]) -> list[Value]:
        primitive, params = node.primitive, node.params
        before, after = [v.type for v in node.operands], [v.type for v in node.results]
        changed: dict[str, Any] | None = None
        if primitive is scan_p:
            return scan(node, operands)
        if primitive in (while_p, cond_p):
            changed = map_bodies(params, inner)
        elif primitive is dot_p:
            rows = zip(("a_axes", "b_axes", "out_axes"), before + after, strict=True)
            changed = {key: _rolled(params[key]) for key, type in rows if has_lanes(type)}
        elif all(map(has_lanes, before + after)):
            if node.primitive.elementwise:
                changed = {}
            elif primitive in _PARAMETERS:
                changed = _PARAMETERS[primitive](node)
        if changed is None:
            return replay(node, operands)
        results = node.primitive.apply(turn(operands, before, 0, -1), {**params, **changed})
        return turn(results, after, -1, 0)

    def function(*arguments: Value) -> list[Value]:
        given = turn(arguments, graph.input_types, -1, 0) if body else arguments
        results = interpret(graph, given, step)
        return turn(results, graph.output_types, 0, -1) if body else results

    types = [
        Type(_rolled(t.shape), t.dtype) if body and has_lanes(t) else t for t in graph.input_types
    ]
    return trace_closed(function, types)
