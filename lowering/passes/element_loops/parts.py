"""Running a body on the cells of its arrays, in place of the whole arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph, Node, Type, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.indexing import dynamic_slice
from tensmith.frontend.primitives.shape import broadcast, reshape
from tensmith.frontend.tracing import Value, interpret, replay, size_value, trace_closed, type_of
from tensmith.frontend.transforms.bodies import layout_of, resized
from tensmith.frontend.transforms.windows import is_update, window_of
from tensmith.lowering.passes.element_loops.cells import Cell

_COMBINE = {"add": e.add, "mul": e.mul, "min": e.min_, "max": e.max_}


@dataclasses.dataclass(frozen=True, slots=True)
class Parts:
    """A version of an array: the `original` that the loop got, with `values` in its `cells`."""

    original: Value
    cells: Sequence[Cell]
    values: Sequence[Value]

    def access(self, node: Node, rest: Sequence[Value]) -> Any:
        """Apply a node that reads or writes this array, and has the `rest` as other operands."""
        place = next(i for i, cell in enumerate(self.cells) if node in cell.nodes)
        result = _in_cell(node, self.cells[place], self.values[place], rest)
        if not is_update(node):
            return result
        if node.primitive.name == "scatter":
            result = _unless_dropped(node, self.cells[place], rest[1:], result, self.values[place])
        values = [result if i == place else x for i, x in enumerate(self.values)]
        return dataclasses.replace(self, values=values)


def _unless_dropped(
    node: Node, cell: Cell, indices: Sequence[Value], new: Value, old: Value
) -> Value:
    """Keep the `old` contents of a cell if a scatter is out of range on a loose side."""
    for index, side, size in zip(indices, cell.box, node.operands[0].type.shape, strict=False):
        if side is not None and side.is_loose:
            exists = e.and_(e.le(np.int64(0), index), e.lt(index, size_value(size)))
            new = e.select(broadcast(exists, type_of(new).shape, ()), new, old)
    return new


def _in_cell(node: Node, cell: Cell, old: Value, rest: Sequence[Value]) -> Value:
    """Apply a node to the contents of its cell. On an axis with a side, it covers the cell."""
    window, shape = window_of(node), type_of(old).shape
    assert window is not None
    starts = node.params.get("starts", rest[1:] if is_update(node) else rest)
    # None stands for an axis with a side, on which the node starts where the cell does.
    starts = [x if side is None else None for x, side in zip(starts, cell.box, strict=False)]
    if not is_update(node):
        if "starts" in node.params:
            starts = [size_value(0 if x is None else x) for x in starts]
        starts = [np.int64(0) if x is None else x for x in starts]
        starts += [np.int64(0)] * (len(shape) - len(starts))
        return reshape(dynamic_slice(old, *starts, shape=window), node.results[0].type.shape)
    # A scatter drops an update that is out of range, which only a side rules out.
    is_certain = node.primitive.name != "scatter" or all(x is None for x in starts)
    if window == shape and is_certain:
        mode, update = node.params.get("mode", "set"), rest[0]
        if mode == "set":
            return reshape(update, shape)
        return reshape(_COMBINE[mode](reshape(old, type_of(update).shape), update), shape)
    if "starts" in node.params:
        moved = tuple(0 if x is None else x for x in starts)
        return node.primitive.bind(old, rest[0], **{**node.params, "starts": moved})
    return replay(node, [old, rest[0], *(np.int64(0) if x is None else x for x in starts)])[0]


def _flattened(items: Iterable[Any]) -> list[Value]:
    groups = ([x.original, *x.values] if isinstance(x, Parts) else [x] for x in items)
    return [value for group in groups for value in group]


def _regrouped(like: Iterable[Any], values: Iterable[Value]) -> list[Any]:
    rest = iter(values)
    return [
        Parts(next(rest), x.cells, [next(rest) for _ in x.values])
        if isinstance(x, Parts)
        else next(rest)
        for x in like
    ]


def _nested(node: Node, operands: list[Any]) -> list[Any]:
    """Pass the parts of arrays into the bodies of a loop or a branch."""
    control, consts, carry, xs = layout_of(node).operands(operands)
    given = consts + carry + xs
    results: list[Any] = []

    def retraced(body: Graph) -> Graph:
        def function(*values: Value) -> list[Value]:
            outputs = run_on_parts(body, _regrouped(given, values))
            if body is not node.params.get("cond"):
                results[:] = outputs
            return _flattened(outputs)

        types: list[Type] = []
        for x, var in zip(given, body.inputs, strict=True):
            types += map(type_of, _flattened([x])) if isinstance(x, Parts) else [var.type]
        return trace_closed(function, types)

    params = map_bodies(node.params, retraced)
    params = resized(params, len(_flattened(consts)), len(_flattened(carry)))
    return _regrouped(results, node.primitive.apply([*control, *_flattened(given)], params))


def _step(node: Node, operands: list[Any]) -> Sequence[Any]:
    if node.primitive.layout and any(isinstance(x, Parts) for x in operands):
        return _nested(node, operands)
    whole = [x.original if isinstance(x, Parts) else x for x in operands]
    array = operands[0] if operands else None
    if isinstance(array, Parts) and any(node in cell.nodes for cell in array.cells):
        return [array.access(node, whole[1:])]
    return replay(node, whole)


def run_on_parts(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """Inline a graph, of whose arguments and results any may be `Parts`."""
    return interpret(graph, arguments, _step)
