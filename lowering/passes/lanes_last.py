"""Store a group's lanes side by side, so that one SIMD register holds an element of each.

Batching puts the lanes first, where a register would have to gather them with a stride. This pass
wraps each node in transposes that put them last, and `simplify` cancels the transposes that meet.
Only layouts change, so an axis that merely has as many elements as there are lanes does no harm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensmith.frontend.control.scan import Loop
from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives.shape import moveaxis
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed


def _rolled(items: Sequence[Any]) -> tuple[Any, ...]:
    return (*items[1:], *items[:1])


def _rolling(*names: str) -> Callable[[Node], dict[str, Any]]:
    return lambda node: {name: _rolled(node.params[name]) for name in names}


def _broadcast(node: Node) -> dict[str, Any] | None:
    shape, axes = node.params["shape"], node.params["axes"]
    if axes[:1] != (0,):
        return None
    return {"shape": _rolled(shape), "axes": (*(axis - 1 for axis in axes[1:]), len(shape) - 1)}


def _transpose(node: Node) -> dict[str, Any] | None:
    first, *rest = node.params["permutation"]
    return None if first else {"permutation": (*(axis - 1 for axis in rest), len(rest))}


def _along_axis(node: Node) -> dict[str, Any] | None:
    return {"axis": node.params["axis"] - 1} if node.params["axis"] else None


def _reduce(node: Node) -> dict[str, Any] | None:
    axes = node.params["axes"]
    return None if 0 in axes else {"axes": tuple(axis - 1 for axis in axes)}


# The parameters with which a node does its work when all that it reads and makes has lanes last.
_PARAMETERS: dict[str, Callable[[Node], dict[str, Any] | None]] = {
    "reshape": _rolling("shape"),
    "slice": _rolling("starts", "shape", "steps"),
    "update_slice": _rolling("starts", "steps"),
    "broadcast": _broadcast,
    "transpose": _transpose,
    "concatenate": _along_axis,
    "argreduce": _along_axis,
    "reduce": _reduce,
}


def lanes_last(graph: Graph, lanes: int, *, body: bool = False) -> Graph:
    """Return an equivalent graph. With `body`, its inputs and outputs have lanes last too."""

    def has_lanes(type: Type) -> bool:
        return type.shape[:1] == (lanes,)

    def turn(values: Sequence[Value], types: Sequence[Type], start: int, end: int) -> list[Value]:
        pairs = zip(values, types, strict=True)
        return [moveaxis(x, start, end) if has_lanes(type) else x for x, type in pairs]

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
        name, params = node.primitive.name, node.params
        before, after = [v.type for v in node.operands], [v.type for v in node.results]
        changed: dict[str, Any] | None = None
        if name == "scan":
            return scan(node, operands)
        if name == "while":
            changed = {"cond": inner(params["cond"]), "body": inner(params["body"])}
        elif name == "cond":
            changed = {"branches": tuple(map(inner, params["branches"]))}
        elif name == "dot":
            rows = zip(("a_axes", "b_axes", "out_axes"), before + after, strict=True)
            changed = {key: _rolled(params[key]) for key, type in rows if has_lanes(type)}
        elif all(map(has_lanes, before + after)):
            if node.primitive.elementwise:
                changed = {}
            elif name in _PARAMETERS:
                changed = _PARAMETERS[name](node)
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
