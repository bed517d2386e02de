"""Lowering `map`: a scan with no carry, which runs on threads, over groups of lanes.

A group is the body vectorised, so its lanes fill SIMD registers and hide each other's latency,
while its loops wait only for the slowest lane of the group.
"""

from __future__ import annotations

from collections.abc import Callable

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import never_reversed
from tensmith.frontend.control.checkpoint_map import whole_batch
from tensmith.frontend.control.scan import scan
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.primitives.shape import iota, reshape, slice_axis
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, trace_closed, type_of
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.lists import chosen, others
from tensmith.frontend.transforms.subgraphs import extract
from tensmith.lowering.passes.lanes_last import lanes_last

# A group has this many lanes, or half as many if that is too wide or leaves too few groups.
_LANES = 16
_FEW_GROUPS = 4
# The most elements in a value of a group, so that a step stays in the first-level cache.
_GROUP_ELEMENTS = 1024
# Threads can share a value of this size. A small batch of such lanes is better run whole.
_THREADED = 1 << 15


def _width(body: Graph) -> int:
    """Return the size of the largest value that a loop computes in each of its steps."""
    steps = (node for loop in body.nodes for inner in loop.bodies() for node in inner.walk())
    computed = (node for node in steps if next(node.bodies(), None) is None)
    return max((elements(var) for node in computed for var in node.results), default=1)


def _lanes(width: int, size: Size) -> int:
    few = sizes.known(size, _LANES * _FEW_GROUPS - 1)
    lanes = _LANES // 2 if few or width * _LANES > _GROUP_ELEMENTS else _LANES
    if width * lanes > _GROUP_ELEMENTS:
        return 1
    return min(lanes, size) if isinstance(size, int) else lanes


@never_reversed()
def expand_map(node: Node, inline: Callable[[Graph], Graph]) -> Graph:
    """Return a graph that does the work of a `map` node. `inline` expands what its body holds."""
    body, batched, size = inline(node.params["body"]), node.params["batched"], node.params["size"]
    width = _width(body)
    if sizes.known(size, _LANES // 2 if width >= _THREADED else 1):
        return whole_batch(body, batched, size)
    lanes = _lanes(width, size)
    group = body if lanes == 1 else lanes_last(whole_batch(body, batched, lanes), lanes)
    if lanes == size:
        return group
    groups = (size + lanes - 1) // lanes
    inputs = others(group.inputs, batched) + chosen(group.inputs, batched)
    group = extract(group, inputs, group.outputs)
    leading = (groups,) if lanes == 1 else (groups, lanes)

    def grouped(x: Value) -> Value:
        if groups * lanes != size:
            # The spare lanes repeat the last one, so their loops end when its loops do.
            x = gather(x, clamp(iota(groups * lanes), size - 1))
        return reshape(x, (*leading, *type_of(x).shape[1:]))

    def joined(y: Value) -> Value:
        rows = reshape(y, (groups * lanes, *type_of(y).shape[len(leading) :]))
        return slice_axis(rows, 0, 0, size)

    def function(*operands: Value) -> list[Value]:
        consts, xs = others(operands, batched), map(grouped, chosen(operands, batched))
        ys = scan(*consts, *xs, body=group, length=groups, num_consts=len(consts), num_carry=0)
        return list(map(joined, ys))

    return trace_closed(function, [var.type for var in node.operands])
