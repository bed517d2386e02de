"""Differentiating `min` or `max` over a long axis at the winning elements alone.

The nearest of k centres depends on one distance. So the formula that made the operand is applied
again to just the elements that won, and the derivative is taken of that: k times less work. Ties
share the derivative, so if there is any, a branch takes the whole formula instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.reduction import reduce, reduce_p
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import (
    Value,
    current_scope,
    find_primitive,
    make_tracer,
    replay,
    size_value,
    trace_closed,
    type_of,
)
from tensmith.frontend.transforms.costs import elements, estimated_size
from tensmith.frontend.transforms.subgraphs import call, extract

# With fewer candidates for each winner, or fewer in all, a mask over them all is as fast.
_LONG_AXIS, _LARGE = 10, 2048
# How many operations back from the reduction the formula may go.
_DEEPEST = 24

# A sample of an array is those of its elements that the winners were computed from. Its places say
# what became of each axis of the array. A number from 0 up is the axis of the sample that it runs
# along. The negative `~i` says that it was indexed with the winners' positions on reduced axis `i`.
Places = tuple[int, ...]


def _can_sample(node: Node) -> bool:
    moves = node.primitive in (shapes.broadcast_p, shapes.transpose_p)
    return node.primitive.elementwise or moves or node.primitive in (reduce_p, dot_p)


def _formula(operand: Var) -> tuple[Graph, list[Var]]:
    """Return the part of what made `operand` that is as large as it, and what that starts from."""
    nodes: set[Node] = set()
    leaves: dict[Var, None] = {}
    layer = [operand]
    for depth in range(_DEEPEST + 1):
        following: list[Var] = []
        for var in layer:
            node, is_large = var.node, elements(var) >= elements(operand)
            if node in nodes or var in leaves:
                continue
            if node is not None and is_large and _can_sample(node) and depth < _DEEPEST:
                nodes.add(node)
                following += node.operands
            else:
                leaves[var] = None
        layer = following
    whole = Graph(leaves, sorted(nodes, key=lambda node: node.serial), [operand])
    return extract(whole, whole.inputs, whole.outputs), list(leaves)


class _Sampler:
    """Computes the values of a formula at the winners. A sample starts with the result's axes."""

    def __init__(self, leaves: dict[Var, Value], winners: Sequence[Value]) -> None:
        self.leaves, self.winners = leaves, winners
        self.known: dict[tuple[Var, Places, Shape], Value] = {}

    def sample(self, var: Var, places: Places, shape: Shape) -> Value:
        key = var, places, shape
        if key not in self.known:
            if var.node is None:
                self.known[key] = self._read(self.leaves[var], places, shape)
            else:
                self.known[key] = self._compute(var.node, places, shape)
        return self.known[key]

    def _read(self, x: Value, places: Places, shape: Shape) -> Value:
        """Sample one of the arrays that the formula starts from."""
        if any(place < 0 for place in places):
            kept = type_of(self.winners[0]).shape
            indexed = [axis for axis, place in enumerate(places) if place < len(kept)]
            whole = shapes.other_axes(len(places), indexed)
            indices = [
                self.winners[~places[a]] if places[a] < 0 else shapes.positions(kept, places[a])
                for a in indexed
            ]
            x = gather(shapes.transpose(x, indexed + whole), *indices)
            places = (*range(len(kept)), *(places[axis] for axis in whole))
        x = shapes.transpose(x, sorted(range(len(places)), key=places.__getitem__))
        return shapes.broadcast(x, shape, sorted(places))

    def _compute(self, node: Node, places: Places, shape: Shape) -> Value:
        """Sample a node's result, from samples of its operands."""
        primitive, params, first = node.primitive, node.params, node.operands[0]
        if primitive.elementwise:
            return replay(node, [self.sample(var, places, shape) for var in node.operands])[0]
        if primitive is shapes.broadcast_p:
            return self.sample(first, tuple(places[axis] for axis in params["axes"]), shape)
        if primitive is shapes.transpose_p:
            order = shapes.inverse_permutation(params["permutation"])
            return self.sample(first, tuple(places[axis] for axis in order), shape)
        if primitive is dot_p:
            labels, out = (params["a_axes"], params["b_axes"]), params["out_axes"]
            return self._contract(node.operands, labels, dict(zip(out, places, strict=True)), shape)
        kept = shapes.other_axes(first.type.ndim, params["axes"])
        placed = dict(zip(kept, places, strict=True))
        return self._contract([first], [range(first.type.ndim)], placed, shape, params["op"])

    def _contract(
        self,
        factors: Sequence[Var],
        labels: Sequence[Sequence[int]],
        placed: dict[int, int],
        shape: Shape,
        op: str = "sum",
    ) -> Value:
        """Reduce a product over the labels that have no place. They become the last axes."""
        wider = shape
        for var, own in zip(factors, labels, strict=True):
            for label, size in zip(own, var.type.shape, strict=True):
                if label not in placed:
                    placed[label], wider = len(wider), (*wider, size)
        pairs = zip(factors, labels, strict=True)
        parts = [self.sample(var, tuple(placed[i] for i in own), wider) for var, own in pairs]
        product = e.mul(*parts) if len(parts) == 2 else parts[0]
        return reduce(product, op, range(len(shape), len(wider)))


def _filled(size: sizes.Size, shape: Shape) -> Value:
    return shapes.broadcast(size_value(size), shape, ())


def _winners(x: Value, best: Value, axes: Sequence[int]) -> tuple[Value, list[Value]]:
    """Return whether any result is a tie or NaN, and the winners' positions along each axis."""
    shape, kept = type_of(x).shape, type_of(best).shape
    lengths = [shape[axis] for axis in axes]
    count = sizes.product(lengths)
    wins = e.eq(x, shapes.broadcast(best, shape, shapes.other_axes(len(shape), axes)))
    # Each winner adds `count` and its place, so one sum both counts and finds them.
    tickets = shapes.reshape(e.add(shapes.iota(count), _filled(count, (count,))), lengths)
    total = reduce(e.masked(wins, shapes.broadcast(tickets, shape, axes)), "sum", axes)
    place = e.sub(total, _filled(count, kept))
    is_alone = e.and_(e.le(_filled(0, kept), place), e.lt(place, _filled(count, kept)))
    positions = []
    for length in reversed(lengths[1:]):
        positions.append(e.remainder(place, _filled(length, kept)))
        place = e.floor_divide(place, _filled(length, kept))
    return reduce(e.not_(is_alone), "max", range(len(kept))), [place, *reversed(positions)]


def is_long_extreme(node: Node) -> bool:
    """Tell whether a node takes the least or the greatest of many floats."""
    if node.primitive is not reduce_p or node.params["op"] not in ("min", "max"):
        return False
    (x,), axes = node.operands, node.params["axes"]
    candidates = estimated_size(sizes.product(x.type.shape[axis] for axis in axes))
    return x.type.dtype.kind == "f" and candidates >= _LONG_AXIS and elements(x) >= _LARGE


def at_the_winners(node: Node) -> Value | None:
    """Return a surrogate for a long extreme that is in the open scope, if there is work to save."""
    formula, leaves = _formula(node.operands[0])
    if not formula.nodes:
        return None
    x, best, *given = (
        make_tracer(var, current_scope()) for var in (*node.operands, *node.results, *leaves)
    )
    axes, kept = node.params["axes"], type_of(best).shape
    has_tie, winners = _winners(x, best, axes)
    others = shapes.other_axes(type_of(x).ndim, axes)
    places = tuple(~axes.index(a) if a in axes else others.index(a) for a in range(type_of(x).ndim))

    def few(*arguments: Value) -> list[Value]:
        values = dict(zip(formula.inputs, arguments[len(axes) :], strict=True))
        return [_Sampler(values, arguments[: len(axes)]).sample(formula.outputs[0], places, kept)]

    def all_of_them(*arguments: Value) -> list[Value]:
        # What this branch would save for reverse mode, the other one would have to fill.
        body = trace_closed(lambda *xs: replay(node, call(formula, xs)), formula.input_types)
        return find_primitive("checkpoint").apply(arguments[len(axes) :], {"body": body})

    types = [*map(type_of, winners), *formula.input_types]
    branches = trace_closed(few, types), trace_closed(all_of_them, types)
    index = e.convert(has_tie, np.int64)
    return find_primitive("cond").bind(index, *winners, *given, branches=branches)[0]
