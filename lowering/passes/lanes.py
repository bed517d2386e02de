"""Lowering `map`: a scan with no carry, which runs on threads, over groups of lanes.

A group is the body vectorised, so its lanes fill SIMD registers and hide each other's latency,
while its loops wait only for the slowest lane of the group.
"""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.primitives.calls import whole_batch
from tensmith.frontend.primitives.control import scan
from tensmith.frontend.primitives.indexing import clamp, gather
from tensmith.frontend.primitives.shape import iota, reshape, slice_axis
from tensmith.frontend.tracing import Value, trace_closed, type_of
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.lists import chosen, others
from tensmith.frontend.transforms.subgraphs import extract

_LANES = 8
# A lane whose loops work on this many elements fills registers by itself.
_WIDE = 32
# With this many it also has enough work for threads, which a small batch would leave idle.
_THREADED = 1 << 15


def _width(body: Graph) -> int:
    """Return the size of the largest value that a loop computes in each of its steps."""
    steps = (node for loop in body.nodes for inner in loop.bodies() for node in inner.walk())
    computed = (node for node in steps if next(node.bodies(), None) is None)
    return max((elements(var) for node in computed for var in node.results), default=1)


def expand_map(node: Node) -> Graph:
    """Return a graph that does the work of a `map` node."""
    body, batched, size = (node.params[name] for name in ("body", "batched", "size"))
    width = _width(body)
    lanes = 1 if width >= _WIDE else _LANES
    if sizes.known(size, _LANES if width >= _THREADED else lanes):
        return whole_batch(body, batched, size)
    groups = (size + lanes - 1) // lanes
    group = body if lanes == 1 else whole_batch(body, batched, lanes)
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
