"""StableHLO's `sort`, with any comparator. Every sort here is stable.

A comparator that compares keys, one after another, becomes our `argsort` of each key. Any other
drives a sorting network.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.graph import Var, ancestors
from tensmith.frontend.ops import searching
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives import sorting
from tensmith.frontend.primitives.indexing import gather, paired_indices
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, full_like, moveaxis, positions
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, size_value, trace, trace_closed, type_of
from tensmith.frontend.transforms.lists import cut
from tensmith.frontend.transforms.subgraphs import dependents
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.stablehlo.read.foreign.bits import in_total_order
from tensmith.lowering.stablehlo.read.foreign.regions import Region, Terms, scanned
from tensmith.lowering.stablehlo.read.rules import reads, reads_composite, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation

# How many nodes back from a key the float that it is made of may lie.
_TEMPLATE_REACH = 16
# Up to this many, two passes for each of the largest elements take less than a sort.
_FEW_LARGEST = 32


class _Key(NamedTuple):
    """A value of the comparator that is made from its left element alone."""

    var: Var
    descending: bool


def _taken(x: Value, order: Value) -> Value:
    return gather(x, *paired_indices(order))


def sort(xs: Sequence[Value], axis: int, before: Region) -> list[Value]:
    """Sort arrays together along an axis. `before` takes a left and a right element of each."""
    if 0 in type_of(xs[0]).shape:
        return list(xs)
    xs = [moveaxis(x, axis, -1) for x in xs]
    keys = _Comparator(before).keys()
    if len(xs) == len(keys) == 1 and keys[0].var is before.inputs[0]:
        return [moveaxis(sorting.sort(xs[0], keys[0].descending), -1, axis)]
    fixed = list(map(e.stop_gradient, xs))
    order = None if keys else _by_network(fixed, before)
    for var, descending in reversed(keys):
        [key] = before.computing([var])(*(x for x in fixed for _ in range(2)))
        if order is None:
            order = sorting.argsort(key, descending)
        else:
            order = _taken(order, sorting.argsort(_taken(key, order), descending))
    return [moveaxis(_taken(x, order), -1, axis) for x in xs]


def top_k(x: Value, count: Size) -> list[Value]:
    """Return the largest elements of each row, and their int32 positions. NaN is the largest."""
    keys = in_total_order(x)
    if sizes.known(1, count) and sizes.known(count, _FEW_LARGEST):
        order = _largest_in_turn(keys, count)
    else:
        order = searching.top_k(keys, count).indices
    return [_taken(x, order), e.convert(order, np.int32)]


def _largest_in_turn(keys: Value, count: Size) -> Value:
    """Find each next position among the elements that come after the last one in the order."""
    type = type_of(keys)
    sizes.require(count, type.shape[-1], lambda: f"{type} has fewer than {count} elements in a row")
    last, own = type.ndim - 1, e.convert(positions(type.shape, -1), np.int32)
    lowest, highest = (identity(op, type.dtype) for op in ("max", "min"))

    def spread(x: Value) -> Value:
        return broadcast(x, type.shape, range(last))

    def step(key: Value, position: Value) -> list[Value]:
        later = e.and_(e.eq(keys, spread(key)), e.lt(spread(position), own))
        left = e.or_(e.lt(keys, spread(key)), later)
        key = reduce(e.select(left, keys, full_like(keys, lowest)), "max", [last])
        found = e.and_(left, e.eq(keys, spread(key)))
        position = reduce(
            e.select(found, own, full_like(own, identity("min", own.dtype))), "min", [last]
        )
        return [key, position, position]

    start = [
        shapes.full(type.shape[:-1], *first) for first in ((highest, type.dtype), (-1, np.int32))
    ]
    return e.convert(moveaxis(scanned(step, start, [], length=count)[2], 0, -1), np.int64)


def _in_our_order(x: Value) -> list[Value]:
    """How JAX writes the order that our `sort` has: the zeros tie, and every NaN comes last."""
    zero = full_like(x, 0)
    plain = e.select(e.ne(x, x), full_like(x, np.nan), e.select(e.eq(x, zero), zero, x))
    return [in_total_order(plain)]


class _Comparator:
    """Finds the keys of a comparator. `mirror` numbers its values with the two sides exchanged."""

    def __init__(self, region: Region) -> None:
        graph, fixed = region.graph, len(region.captured)
        self.region, self.terms = region, Terms()
        names = [self.terms.named(i) for i in range(len(graph.inputs))]
        exchanged = [names[fixed + (i ^ 1)] for i in range(len(region.inputs))]
        self.term = self.terms.of_graph(graph, names)
        self.mirror = self.terms.of_graph(graph, names[:fixed] + exchanged)
        right = region.inputs[1::2]
        self.reads_right = dependents(graph, [var in right for var in graph.inputs])

    def keys(self) -> list[_Key]:
        """Read `less(k) or (equal(k) and ...)`. The list is empty for any other comparator."""
        keys: list[_Key] = []
        rest: Var | None = self.region.graph.outputs[0]
        while rest is not None:
            if last := self._compared(rest) or self._compared_with_nan_last(rest):
                return [self._simplest(key) for key in (*keys, last)]
            alternatives, rest = _operands(rest, "or"), None
            for less, otherwise in alternatives:
                key = self._compared(less)
                for equal, further in _operands(otherwise, "and"):
                    if key and rest is None and self._ties(equal, key):
                        keys.append(key)
                        rest = further
        return []

    def _compared(self, var: Var) -> _Key | None:
        for descending, (own, other) in enumerate(_operands(var, "lt")):
            if own not in self.reads_right and self.mirror[own] == self.term[other]:
                return _Key(own, bool(descending))
        return None

    def _compared_with_nan_last(self, var: Var) -> _Key | None:
        """Read `less(k) or (the left k is a number and the right k is NaN)`."""
        for less, otherwise in _operands(var, "or"):
            key = self._compared(less)
            if key and self._is(otherwise, key, lambda a, b: e.and_(e.eq(a, a), e.ne(b, b))):
                return key
        return None

    def _ties(self, var: Var, key: _Key) -> bool:
        return self._is(var, key, e.eq)

    def _is(self, var: Var, key: _Key, template: Callable[[Value, Value], Value]) -> bool:
        """Tell whether `var` is `template` of the left and the right element's key."""
        sides = self.term[key.var], self.mirror[key.var]
        expected = self.terms.of_function(lambda a, b: [template(a, b)], [key.var.type] * 2, sides)
        return expected == [self.term[var]]

    def _simplest(self, key: _Key) -> _Key:
        """Sort by a float itself, where the key only puts it in the order that we have anyway."""
        nearby = ancestors([key.var])[-_TEMPLATE_REACH:]
        for var in dict.fromkeys(var for node in nearby for var in node.operands):
            if var.type.dtype.kind == "f" and not var.type.shape and not key.descending:
                ordered = self.terms.of_function(_in_our_order, [var.type], [self.term[var]])
                if ordered == [self.term[key.var]]:
                    return _Key(var, descending=False)
        return key


def _operands(var: Var, name: str) -> list[tuple[Var, ...]]:
    """Return the two operands of the primitive `name` that made `var`, in both orders."""
    if var.node is None or var.node.primitive.name != name:
        return []
    return [var.node.operands, var.node.operands[::-1]]


def _by_network(xs: Sequence[Value], before: Region) -> Value:
    """Return the order of each row, from a bitonic network whose exchanges all go upwards.

    A partner past the end counts as larger than all, so the length need not be a power of two.
    """
    shape = type_of(xs[0]).shape
    length, own = size_value(shape[-1]), positions(shape, -1)

    def precedes(p: Value, q: Value) -> Value:
        pairs = [(_taken(x, p), _taken(x, q)) for x in xs]
        [less] = before(*(x for pair in pairs for x in pair))
        [more] = before(*(x for pair in pairs for x in pair[::-1]))
        return e.select(e.eq(less, more), e.lt(p, q), less)

    def exchange(run: Value, distance: Value, order: Value) -> list[Value]:
        """Do one round of merging sorted runs of the length `run` in pairs."""
        one, merged = np.int64(1), e.add(run, run)
        mask = e.select(e.eq(distance, run), e.sub(merged, one), distance)
        partner = e.xor(own, broadcast(mask, shape, ()))
        low, high = _taken(order, e.min_(own, partner)), _taken(order, e.max_(own, partner))
        swaps = e.and_(e.lt(partner, broadcast(length, shape, ())), precedes(high, low))
        done = e.eq(distance, one)
        return [
            e.select(done, merged, run),
            e.select(done, merged, e.shift_right(distance, one)),
            e.select(swaps, _taken(order, partner), order),
        ]

    start = [np.int64(1), np.int64(1), own]
    body, captured = trace(exchange, map(type_of, start))
    unsorted = trace_closed(lambda *vs: [e.lt(vs[-3], size_value(shape[-1]))], body.input_types)
    return while_(*captured, *start, cond=unsorted, body=body, num_consts=len(captured))[-1]


@reads("stablehlo.sort")
def _sort(operation: Operation) -> list[Value]:
    return sort(operation.operands, operation.attribute("dimension", -1), Region.read(operation))


@reads("chlo.top_k")
@reads_composite("chlo.top_k")
@reads_custom_call("mhlo.topk")
def _top_k(operation: Operation) -> list[Value]:
    # The three keep `k` in three places, and all declare it in their results.
    count = operation.declared().shape[-1]
    return top_k(operation.operands[0], operation.attribute("k") if count is None else count)


@reads_custom_call("stablehlo.dynamic_top_k")
def _dynamic_top_k(operation: Operation) -> list[Value]:
    x, count = operation.operands
    return top_k(x, *operation.sizes(count))


@reads_custom_call("ApproxTopK", "stablehlo.dynamic_approx_top_k")
def _approximate_top_k(operation: Operation) -> list[Value]:
    """Give the exact answer, as XLA does on a CPU."""
    options = operation.attribute("mhlo.backend_config")
    [function], axis = operation.attribute("called_computations"), options["reduction_dim"]
    xs, _, dynamic = cut(operation.operands, operation.result_count, operation.result_count)
    dtypes = [type_of(x).dtype for x in xs for _ in range(2)]
    before = Region.of(lambda *scalars: operation.call(function, scalars), dtypes)
    count = operation.sizes(dynamic[0])[0] if dynamic else operation.declared().shape[axis]
    return [shapes.slice_axis(x, axis, 0, count) for x in sort(xs, axis, before)]
