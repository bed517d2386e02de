"""Decide how each product is stored, and which ones are better fused than sent to a kernel.

A value that only products read may have its axes in any order, as their labels absorb the
permutation. No transpose is left between two products, or after one. Every other value keeps its
type.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import scan_p
from tensmith.frontend.control.while_loop import while_p
from tensmith.frontend.graph import MAX_RANK, Graph, Node, Var, map_bodies
from tensmith.frontend.primitives.contraction import Labels, dot, dot_p, roles
from tensmith.frontend.primitives.elementwise import conj_p, mul
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, transpose, transpose_p
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed, type_of
from tensmith.lowering.kernels.products.contraction import estimate
from tensmith.lowering.kernels.products.plan import LINE_BYTES
from tensmith.lowering.target import TARGETS, Target

# Each fused product is compiled anew, while products share a kernel. This bounds compile time.
_MOST_FUSED = 48
# Up to this many multiply-adds, a kernel does not make up for the cost of its call.
_TINY, _TINY_BY_VECTOR = 512, 4096
# A register tile does not pay for a product whose shortest side times its sum is at most this...
_THIN = 9
# ...nor for a batch of products with at most this many multiply-adds each.
_SMALL, _SMALL_BY_VECTOR = 64, 256
# A fused product is a loop nest with one loop for each label. Deeper ones go to the kernel.
_MOST_LABELS = 5
# The best layout is searched for only where a product has at least this effort, and at least one
# part in `_MOST_SEARCHES` of the whole program's.
_WORTH_SEARCHING, _MOST_SEARCHES = 100_000, 200
# Reading or writing an element takes the effort of about so many multiply-adds.
_EFFORT_PER_ELEMENT = 8
# An axis must be this long to be worth the SIMD lanes: a batch axis, and any other.
_LEAST_BATCH_IN_LANES, _LEAST_IN_LANES = 8, 4
# What the next product does with a label, and the orders in which those roles are tried.
_BATCH, _KEPT, _SUMMED = range(3)
_ROLE_ORDERS = (_BATCH, _KEPT, _SUMMED), (_BATCH, _SUMMED, _KEPT)


class _Found(NamedTuple):
    """A product of the program, inside so many `loops`."""

    node: Node
    loops: int


def choose_layouts(graph: Graph, target: Target = TARGETS["x86-64-v3"]) -> Graph:
    """Return a graph with the same inputs and results, whose products suit `target`."""
    products = list(_products(graph, loops=0))
    fusible = [found for found in products if _is_better_fused(found.node)]
    if len(fusible) > _MOST_FUSED:
        # Keep those that gain most: large ones, and those in loops, which repeat a call.
        fusible = [own for own in fusible if own.loops or _work(own.node) > _WORTH_SEARCHING]
        fusible.sort(key=lambda own: (-own.loops, -_work(own.node)))
    total = sum(_effort(node) for node, _ in products)
    fused = {node for node, _ in fusible[:_MOST_FUSED]}
    return _Pass(target, fused, max(total // _MOST_SEARCHES, _WORTH_SEARCHING)).run(graph)


def _products(graph: Graph, loops: int) -> Iterator[_Found]:
    for node in graph.nodes:
        if node.primitive is dot_p:
            yield _Found(node, loops)
        for body in node.bodies():
            yield from _products(body, loops + (node.primitive in (scan_p, while_p)))


def _axes(node: Node) -> tuple[Labels, Labels, Labels]:
    return node.params["a_axes"], node.params["b_axes"], node.params["out_axes"]


def _extents(node: Node) -> dict[int, int]:
    a, b = (var.type.shape for var in node.operands)
    a_axes, b_axes, _ = _axes(node)
    return dict(zip(a_axes + b_axes, map(sizes.estimate, a + b), strict=True))


def _work(node: Node) -> int:
    return math.prod(_extents(node).values())


def _effort(node: Node) -> int:
    """Count the multiply-adds, and several more for each element that is read or written."""
    moved = sum(sizes.estimate(var.type.size) for var in node.operands + node.results)
    return _work(node) + _EFFORT_PER_ELEMENT * moved


def _is_better_fused(node: Node) -> bool:
    """Tell whether a product is tiny, or reuses too little for a register tile to pay."""
    extent = _extents(node)
    batch, rows, columns, summed = (
        math.prod(extent[label] for label in group) for group in roles(*_axes(node))
    )
    few, many = sorted((rows, columns))
    known = all(isinstance(var.type.size, int) for var in node.operands)
    each = few * many * summed
    if known and batch * each <= (_TINY_BY_VECTOR if few == 1 else _TINY):
        return len(extent) <= MAX_RANK
    is_small = each <= (_SMALL_BY_VECTOR if few == 1 else _SMALL)
    reuses_little = many == 1 or summed == 1 or few * summed <= _THIN or is_small
    if reuses_little and len(extent) <= _MOST_LABELS:
        return True
    return not known and _has_run_time_rows(node)


def _has_run_time_rows(node: Node) -> bool:
    """Tell whether a vector meets a real matrix whose rows are added up, or are of unknown width.

    No one register tile suits every width, while fused code has a second tiling for short rows.
    """
    vector, matrix = sorted(node.operands, key=lambda var: var.type.ndim)
    ranks = vector.type.ndim, matrix.type.ndim, node.results[0].type.ndim
    if ranks != (1, 2, 1) or matrix.type.dtype.kind != "f":
        return False
    row_axis = 0 if matrix.node is not None and matrix.node.primitive is transpose_p else 1
    *operand_axes, out = _axes(node)
    adds_up_rows = operand_axes[node.operands.index(matrix)][row_axis] in out
    return adds_up_rows or not isinstance(matrix.type.shape[row_axis], int)


def _permuted(x: Value, axes: Sequence[int], wanted: Sequence[int]) -> Value:
    order = tuple(axes.index(label) for label in wanted)
    return x if order == tuple(range(len(order))) else transpose(x, order)


def _multiply_and_sum(a: Value, b: Value, a_axes: Labels, b_axes: Labels, out: Labels) -> Value:
    extent = dict(zip(a_axes + b_axes, type_of(a).shape + type_of(b).shape, strict=True))
    whole = [axes for axes in (a_axes, b_axes) if len(axes) == len(extent) > len(out)]
    space = whole[0] if whole else out + roles(a_axes, b_axes, out).summed

    def spread(x: Value, axes: Labels) -> Value:
        x = _permuted(x, axes, [label for label in space if label in axes])
        places = tuple(axis for axis, label in enumerate(space) if label in axes)
        own = iter(type_of(x).shape)
        shape = tuple(next(own) if label in axes else extent[label] for label in space)
        return x if len(axes) == len(space) else broadcast(x, shape, places)

    result = mul(spread(a, a_axes), spread(b, b_axes))
    if summed := tuple(axis for axis, label in enumerate(space) if label not in out):
        result = reduce(result, "sum", summed)
    return _permuted(result, [label for label in space if label in out], out)


class _Stored(NamedTuple):
    """A value of the old graph, whose axis `order[i]` is axis `i` of `value`."""

    value: Value
    order: Labels

    @staticmethod
    def of(value: Value) -> _Stored:
        return _Stored(value, tuple(range(type_of(value).ndim)))

    def restored(self) -> Value:
        return _permuted(self.value, self.order, sorted(self.order))


class _Product(NamedTuple):
    """The labels of two operands and a result, each in the order of memory, and their sizes."""

    a: Labels
    b: Labels
    out: Labels
    extent: Mapping[int, int]

    def size(self, labels: Labels) -> int:
        return math.prod([self.extent[label] for label in labels])

    def natural_orders(self) -> list[Labels]:
        """List the result's orders that follow the operands', the most promising first."""
        small, large = sorted((self.a, self.b), key=self.size)
        batch = tuple(label for label in large if label in small and label in self.out)
        first, second = (
            tuple(label for label in own if label not in other)
            for own, other in ((small, large), (large, small))
        )
        orders = [batch + first + second, batch + second + first]
        # SIMD lanes run along the result's last axis, and load fastest if an operand ends with it.
        ends_with_batch = bool(batch) and large[-1] == batch[-1]
        if ends_with_batch and self.extent[batch[-1]] >= _LEAST_BATCH_IN_LANES:
            return [first + second + batch, *orders]
        ends_with_its_own = large[-1:] == second[-1:] and self.size(second) > 1
        along_large = ends_with_its_own or self.size(first) < _LEAST_IN_LANES
        return orders if along_large else orders[::-1]


class _Pass:
    """Rewrites a program's products. Orders are searched for from an effort of `threshold`."""

    def __init__(self, target: Target, fused: set[Node], threshold: int) -> None:
        self.target, self.fused, self.threshold = target, fused, threshold
        # Which candidate won, for each pattern of labels and rough sizes that was searched.
        self.winners: dict[Any, int] = {}

    def run(self, graph: Graph) -> Graph:
        if not any(node.primitive is dot_p for node in graph.walk()):
            return graph
        readers: dict[Var, list[Node | None]] = collections.defaultdict(list)
        for node in graph.nodes:
            for var in dict.fromkeys(node.operands):
                readers[var].append(node)
        for var in graph.outputs:
            readers[var].append(None)
        orders: dict[Var, Labels] = {}

        def step(node: Node, operands: list[_Stored]) -> list[_Stored]:
            if node.primitive is dot_p:
                result = self.product(node, operands, readers, orders)
            elif node.primitive is transpose_p:
                (x,), permutation = operands, node.params["permutation"]
                result = _Stored(x.value, tuple(map(permutation.index, x.order)))
            elif node.primitive is conj_p:
                result = _Stored(replay(node, [operands[0].value])[0], operands[0].order)
            else:
                params = map_bodies(node.params, self.run)
                results = node.primitive.apply([x.restored() for x in operands], params)
                return list(map(_Stored.of, results))
            orders[node.results[0]] = result.order
            return [result]

        def rewritten(*inputs: Value) -> list[Value]:
            return [x.restored() for x in interpret(graph, list(map(_Stored.of, inputs)), step)]

        return trace_closed(rewritten, graph.input_types)

    def product(
        self,
        node: Node,
        operands: Sequence[_Stored],
        readers: Mapping[Var, Sequence[Node | None]],
        orders: Mapping[Var, Labels],
    ) -> _Stored:
        """Apply a product, in an order that some reader needs or else suits the largest one."""
        *axes, out = _axes(node)
        a, b = (tuple(own[i] for i in x.order) for own, x in zip(axes, operands, strict=True))
        uses = list(_uses(node.results[0], out, readers))
        fixed = [labels for reader, _, labels in uses if reader is None or reader in self.fused]
        product = _Product(a, b, out, _extents(node))
        if fixed or not uses:
            chosen = out if out in fixed or not uses else fixed[0]
        else:
            reader, var, labels = max(uses, key=lambda use: _work(use[0]) if use[0] else 0)
            assert reader is not None
            chosen = self.best_order(node, product, reader, var, labels, orders)
        make = _multiply_and_sum if node in self.fused else dot
        value = make(operands[0].value, operands[1].value, a, b, chosen)
        return _Stored(value, tuple(map(out.index, chosen)))

    def best_order(
        self,
        node: Node,
        product: _Product,
        reader: Node,
        var: Var,
        labels: Labels,
        orders: Mapping[Var, Labels],
    ) -> Labels:
        """Choose the order of a result that `reader` takes as `var`, whose axes have `labels`."""
        side, dtype = reader.operands.index(var), var.type.dtype
        *axes, out = _axes(reader)
        theirs = dict(zip(labels, axes[side], strict=True))
        order = orders.get(reader.operands[1 - side], range(len(axes[1 - side])))
        other, extent = tuple(axes[1 - side][i] for i in order), _extents(reader)
        following = _Product(axes[side], other, out, extent)
        candidates = _candidates(product, following, theirs, LINE_BYTES // dtype.itemsize)
        # Sizes within a factor of about 8 count as the same, so that like products share a search.
        rough = [size.bit_length() // 3 for size in (*product.extent.values(), *extent.values())]
        pattern = tuple(candidates), product.a, product.b, following[:3], tuple(rough)

        def cycles(p: _Product) -> float:
            return estimate(p[:3], p.extent, dtype, self.target)

        def total(i: int) -> float:
            then = following._replace(a=tuple(theirs[label] for label in candidates[i]))
            ends = then.natural_orders()
            first = cycles(product._replace(out=candidates[i]))
            return first + min(cycles(then._replace(out=end)) for end in ends)

        if pattern not in self.winners:
            if max(_effort(node), _effort(reader)) < self.threshold or len(candidates) == 1:
                return candidates[0]
            self.winners[pattern] = min(range(len(candidates)), key=total)
        return candidates[self.winners[pattern]]


def _uses(
    var: Var, labels: Labels, readers: Mapping[Var, Sequence[Node | None]]
) -> Iterator[tuple[Node | None, Var, Labels]]:
    """Yield the products that read a value, or None for anything else, and what each one sees."""
    pending = [(var, labels)]
    while pending:
        var, labels = pending.pop()
        for node in readers.get(var, ()):
            if node is not None and node.primitive in (transpose_p, conj_p):
                order = node.params.get("permutation", range(len(labels)))
                pending.append((node.results[0], tuple(labels[i] for i in order)))
            else:
                yield node if node is not None and node.primitive is dot_p else None, var, labels


def _candidates(
    product: _Product, following: _Product, theirs: Mapping[int, int], line: int
) -> list[Labels]:
    """List orders for a result: the natural ones, and those regrouped for the product that follows.

    A regrouped order is also tried with the last cache line left as its maker would write it.
    """
    found = product.natural_orders()

    def role(label: int) -> int:
        if theirs[label] not in following.b:
            return _KEPT
        return _BATCH if theirs[label] in following.out else _SUMMED

    for natural, role_order in itertools.product(found[:], _ROLE_ORDERS):
        rank = len(natural)
        fills_line = (cut for cut in range(rank, 0, -1) if product.size(natural[cut:]) >= line)
        for cut in next(fills_line, rank), rank:
            regrouped = sorted(natural[:cut], key=lambda label: role_order.index(role(label)))
            found.append((*regrouped, *natural[cut:]))
    return list(dict.fromkeys(found))
