"""Products over overlapping views, such as sliding windows, which the graph has as gathers.

A kernel would need the windows stored, and they are many times the size of the array that they
view. Written as a multiplication and a sum, the product fuses with them and reads that array.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.primitives.elementwise import mul
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, reshape, transpose
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, interpret, trace_closed
from tensmith.frontend.transforms.costs import elements

_SEEN_THROUGH = frozenset(["transpose", "reshape", "slice", "conj", "convert"])
_AFFINE = frozenset(["broadcast", "transpose", "reshape", "slice", "add", "sub", "mul"])
# Windows, and their indices, are followed through so many nodes at most.
_MOST_NODES = 32
# The product is one loop nest, with a loop for each label. A deeper one is left to the kernel.
_MOST_LABELS = 10
# Positions are added and multiplied exactly. Below this, that agrees with int64, which wraps.
MODEST_INDEX = 1 << 30


def affine_table(table: np.ndarray[Any, Any]) -> tuple[int, list[int]] | None:
    """Return the first entry and the step along each axis, if those give all of a table."""
    if table.dtype != np.int64 or table.size == 0 or np.abs(table).max() >= MODEST_INDEX:
        return None
    first = int(table.flat[0])
    neighbours = [table.take([min(1, size - 1)], axis) for axis, size in enumerate(table.shape)]
    steps = [int(row.flat[0]) - first for row in neighbours]
    grids = np.indices(table.shape, sparse=True)
    expected = first + sum(step * grid for step, grid in zip(steps, grids, strict=True))
    return (first, steps) if (table == expected).all() else None


def is_windows(node: Node) -> bool:
    """Tell whether a gather repeats its operand's elements, at places that follow from positions.

    Fused, it is then only another way to index that operand.
    """
    if node.primitive.name != "gather" or elements(node.results[0]) <= elements(node.operands[0]):
        return False
    return all(map(is_affine, node.operands[1:]))


def _is_number(var: Var) -> bool:
    while var.node and var.node.primitive.name == "broadcast":
        var = var.node.operands[0]
    return bool(var.node and var.node.primitive.name in ("constant", "size") and not var.type.shape)


def is_affine(index: Var) -> bool:
    """Tell whether an index is a sum of multiples of positions."""
    waiting = [index]
    for _ in range(_MOST_NODES):
        if not waiting:
            return True
        if (node := waiting.pop().node) is None:
            return False
        name = node.primitive.name
        if name in ("iota", "size") or (name == "constant" and affine_table(node.params["value"])):
            continue
        multiplies_positions = name == "mul" and not any(map(_is_number, node.operands))
        if name not in _AFFINE or multiplies_positions:
            return False
        waiting += node.operands
    return False


def _views_windows(var: Var) -> bool:
    for _ in range(_MOST_NODES):
        if var.node is None or var.node.primitive.name not in _SEEN_THROUGH:
            break
        var = var.node.operands[0]
    return var.node is not None and is_windows(var.node)


def _merged_sizes(var: Var) -> list[Shape]:
    """List, for each axis, the sizes of the axes that a reshape has made it of, or its own."""
    alone: list[Shape] = [(size,) for size in var.type.shape]
    if var.node is None or var.node.primitive.name != "reshape":
        return alone
    old = [size for size in var.node.operands[0].type.shape if size != 1]
    groups: list[Shape] = []
    for size in var.type.shape:
        count = next((n for n in range(len(old) + 1) if sizes.product(old[:n]) == size), None)
        if count is None:
            return alone
        groups.append(tuple(old[:count]))
        del old[:count]
    return groups


def _parts_of_labels(node: Node) -> dict[int, Shape] | None:
    """For a product over windows, give each label's sizes, with the windows' own axes restored."""
    if node.primitive is not dot_p or not any(map(_views_windows, node.operands)):
        return None
    parts: dict[int, Shape] = {}
    for var, key in zip(node.operands, ("a_axes", "b_axes"), strict=True):
        own = _merged_sizes(var) if _views_windows(var) else [(size,) for size in var.type.shape]
        for label, group in zip(node.params[key], own, strict=True):
            parts[label] = max(parts.get(label, group), group, key=len)
    return parts if sum(map(len, parts.values())) <= _MOST_LABELS else None


def _multiplied_and_summed(
    node: Node, operands: Sequence[Value], parts: Mapping[int, Shape]
) -> Value:
    out = node.params["out_axes"]
    labels = [*out, *(label for label in parts if label not in out)]
    counter = itertools.count()
    places = {label: [next(counter) for _ in parts[label]] for label in labels}
    space: list[Size] = [size for label in labels for size in parts[label]]

    def spread(x: Value, own: Sequence[int]) -> Value:
        axes = [place for label in own for place in places[label]]
        x = reshape(x, [space[axis] for axis in axes])
        return broadcast(transpose(x, np.argsort(axes).tolist()), space, sorted(axes))

    a, b = map(spread, operands, (node.params["a_axes"], node.params["b_axes"]))
    summed = range(sum(len(parts[label]) for label in out), len(space))
    return reshape(reduce(mul(a, b), "sum", summed), node.results[0].type.shape)


def contract_windows(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no product over windows."""
    if not any(map(_parts_of_labels, graph.walk())):
        return graph

    def step(node: Node, operands: list[Value]) -> list[Value]:
        if parts := _parts_of_labels(node):
            return [_multiplied_and_summed(node, operands, parts)]
        return node.primitive.apply(operands, map_bodies(node.params, contract_windows))

    return trace_closed(lambda *inputs: interpret(graph, inputs, step), graph.input_types)
