"""Run the steps of a scan side by side, where that is proved to change no result but by rounding.

Inner loops come first. Light steps become one operation on arrays each, which fills the vector
lanes. Heavy or uneven ones stay a loop, but with no carry, which the threads share. A total is a
reduction of all its terms either way, so it does not depend on the number of threads.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import cond_p, is_light, never_reversed
from tensmith.frontend.control.scan import Loop, scan, scan_p
from tensmith.frontend.control.sized import sized, sized_p, unused_extents
from tensmith.frontend.graph import Graph, Node, Var, made_by, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import check_p
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import (
    Value,
    size_value,
    trace_closed,
    type_of,
)
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.batching import add_batch, run_batched
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.costs import elements, estimated_size, graph_cost, node_cost
from tensmith.frontend.transforms.facts import Facts, stepping
from tensmith.frontend.transforms.flow import Entangled
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.transforms.lists import cut
from tensmith.frontend.transforms.subgraphs import call, dependents
from tensmith.frontend.transforms.windows import indices_of
from tensmith.lowering.passes.element_loops.independent import (
    Independent,
    Runner,
    Slot,
    make_independent,
)
from tensmith.lowering.passes.element_loops.totals import with_extremes
from tensmith.lowering.passes.lift_extents import fixed_length, lifted
from tensmith.lowering.passes.loop_analysis import Replacement, replaced
from tensmith.lowering.passes.simplify import simplify

_VIEWS = frozenset("constant size iota broadcast reshape transpose slice dynamic_slice".split())
# A step may always store this many numbers, and a whole loop this many, which stay in the cache.
_NARROW, _CACHED = 8, 1 << 15
# The least work that is worth threads, in the units of `graph_cost`: in all, and in each step.
_THREADED_COST, _LEAST_STEP_COST = 1 << 16, 64
# For threads, a step's results are stored and then copied or folded: what that costs for each.
_COPY_COST = 4
_MOST_STORED_TERMS = 1 << 22
# How many elements of its cells a step may move, for each unit of its own work.
_MOST_MOVED = 4
# A short row that looks its elements up needs this much arithmetic in each step to gain by lanes.
_LOOKUP_COST = 16
# A longer loop with no array of its length is done in strips, so that it needs no such array.
_LONG, _STRIP = 1 << 18, 1 << 13


def _is_uniform(graph: Graph, varies: Sequence[bool]) -> bool:
    """Tell whether all steps can run the same operations, when the flagged inputs differ."""
    varying = dependents(graph, varies)
    for node in graph.nodes:
        control, *rest = [var in varying for var in node.operands] or [False]
        if node.primitive is cond_p and control and not all(map(is_light, node.bodies())):
            return False
        if node.primitive is sized_p and control:
            return False
        if node.primitive.layout and node.primitive not in (cond_p, sized_p):
            return False
        if not all(_is_uniform(body, rest) for body in node.bodies()):
            return False
    return True


def _widest_stored(graph: Graph, folded: Sequence[Var]) -> int:
    """Estimate the largest value that fusion will not keep out of memory."""
    readers: dict[Var, set[Node]] = collections.defaultdict(set)
    for node in graph.nodes:
        for var in node.operands:
            readers[var].add(node)
    kept = set(graph.outputs).difference(folded)

    def is_stored(node: Node, var: Var) -> bool:
        if node.primitive.name in _VIEWS:
            return False
        fusing = all(n.primitive.elementwise or n.primitive.name == "reduce" for n in readers[var])
        return var in kept or not node.primitive.elementwise or len(readers[var]) > 1 or not fusing

    own = [elements(v) for node in graph.nodes for v in node.results if is_stored(node, v)]
    inner = [_widest_stored(body, ()) for node in graph.nodes for body in node.bodies()]
    return max(own + inner, default=0)


def _is_stored_singly(slot: Slot) -> bool:
    """Tell whether a step writes one element of an array, which is not next to the one before."""
    is_last = slot.cell is not None and slot.cell.axis == slot.type.ndim - 1
    return slot.is_written and slot.type.size == 1 and not is_last


def _is_quicker_one_by_one(work: Independent) -> bool:
    """Tell whether lanes would lose more on moving single elements than they gain."""
    step = work.step
    varying = dependents(step, [i >= work.num_fixed for i in range(len(step.inputs))])
    steered = [node for node in step.nodes if not varying.isdisjoint(node.operands[1:])]
    lookups = [node for node in steered if indices_of(node)]
    arithmetic = [node for node in step.nodes if any(is_inexact(v.type) for v in node.results)]
    if lookups and sum(node_cost(n) for n in arithmetic if n not in lookups) < _LOOKUP_COST:
        return work.loop.counted
    # A branch that is seldom taken would store in every step.
    branches = any(node.primitive is cond_p and node.operands[0] in varying for node in step.nodes)
    return branches and any(map(_is_stored_singly, work.moving))


def _suits_lanes(work: Independent) -> bool:
    """Tell whether all steps at once need little more memory than their inputs and results."""
    step = work.step
    if not _is_uniform(step, [i >= work.num_fixed for i in range(len(step.inputs))]):
        return False
    if _is_quicker_one_by_one(work):
        return False
    # A step may change one element of a cell that is a whole column, which would all be moved.
    moved = sum(sizes.estimate(slot.type.size) for slot in work.totals + work.moving if slot.cell)
    if moved > _MOST_MOVED * graph_cost(work.loop.body):
        return False
    factors = [var for term in work.terms for var in term.factors]
    rows = [*step.outputs[len(factors) :], *step.inputs[work.num_fixed :]]
    room = max(_NARROW, _CACHED // estimated_size(extents.ceiling(work.loop.length)))
    folded = [term.factors[0] for term in work.terms if len(term.factors) == 1]
    return _widest_stored(step, folded) <= max(room, *map(elements, rows))


def _suits_threads(work: Independent) -> bool:
    steps, cost = estimated_size(extents.ceiling(work.loop.length)), graph_cost(work.step)
    rows = [*work.step.outputs, *work.step.inputs[work.num_fixed :]]
    terms = sum(elements(var) for term in work.terms for var in term.factors)
    pays = steps * cost >= _THREADED_COST and cost >= _COPY_COST * sum(map(elements, rows))
    return pays and cost >= _LEAST_STEP_COST and steps * terms <= _MOST_STORED_TERMS


@never_reversed()
def _in_lanes(step: Graph, consts: list[Value], rows: list[Value]) -> list[Value]:
    results, have = run_batched(step, consts + rows, [False] * len(consts) + [True] * len(rows))
    return add_batch(results, have, [True] * len(have), type_of(rows[0]).shape[0])


def _on_threads(step: Graph, consts: list[Value], rows: list[Value]) -> list[Value]:
    length = type_of(rows[0]).shape[0]
    return scan(*consts, *rows, body=step, length=length, num_consts=len(consts), num_carry=0)


def _may_reorder(body: Graph) -> bool:
    """Checks may run out of order if each raises the same error. No other effect may."""
    effects = [node for node in body.walk() if node.primitive.effect] if body.has_effect else []
    only_checks = all(node.primitive is check_p for node in effects)
    return only_checks and len({node.params["error"] for node in effects}) <= 1


def _in_strips(loop: Loop, *operands: Value) -> list[Value]:
    """Apply a long scan with no rows as a loop over strips, and then over the steps that remain."""
    _, consts, carry, _ = loop.operands(operands)
    strip, strides = loop._replace(length=_STRIP), loop.counters

    def one_strip(*values: Value) -> list[Value]:
        after = scan(*values, **strip._asdict())
        for i, stride in strides.items():
            after[i] = e.add(values[len(consts) + i], np.int64(stride * _STRIP))
        return after

    body = trace_closed(one_strip, loop.body.input_types)
    carry = scan(*operands, **loop._replace(body=body, length=loop.length // _STRIP)._asdict())
    return scan(*consts, *carry, **loop._replace(length=loop.length % _STRIP)._asdict())


def _needs_strips(work: Independent) -> bool:
    has_rows = work.moving or len(work.loop.body.inputs) > work.num_fixed
    has_rows = has_rows or len(work.loop.body.outputs) > work.loop.num_carry
    return not has_rows and sizes.known(_LONG, extents.ceiling(work.loop.length))


def _row_of_numbers(node: Node) -> int | None:
    """Find an `iota` among the xs of a scan that runs in order anyway, and so can count."""
    _, _, carry, xs = layout_of(node).operands(node.operands)
    return next((i for i, var in enumerate(xs) if carry and made_by(var, "iota")), None)


def _with_counter(loop: Loop, row: int, operands: list[Value]) -> list[Value]:
    """Apply a scan with a first carry in place of the `iota` that is among its xs."""
    count, consts, carry, xs = loop.operands(operands)
    steps = e.min_(count[0], size_value(loop.length)) if count else size_value(loop.length)
    first = e.sub(steps, np.int64(1)) if loop.reverse else np.int64(0)

    def step(*arguments: Value) -> list[Value]:
        fixed, (number,), now, rows = cut(arguments, len(consts), 1, len(carry))
        after = e.add(number, np.int64(-1 if loop.reverse else 1))
        return [after, *call(loop.body, [*fixed, *now, *rows[:row], number, *rows[row:]])]

    fixed, carried, rows = loop.groups(loop.body.input_types)
    body = trace_closed(step, [*fixed, rows.pop(row), *carried, *rows])
    last, ys = loop.run(body, count, consts, [first, *carry], xs[:row] + xs[row + 1 :])
    return last[1:] + ys


class _Rewriter:
    """Rewrites the scans of one program. `names` are extents that it does not speak of."""

    def __init__(self, names: Iterator[str]) -> None:
        self.names = names

    def rewrite(self, graph: Graph, facts: Facts) -> Graph:
        """Return an equivalent graph, or `graph` itself."""
        result = replaced(graph, {node: self._replacement(node, facts) for node in graph.nodes})
        return graph if result is graph else simplify(result)

    def _replacement(self, node: Node, facts: Facts) -> Replacement | None:
        if not node.primitive.layout:
            return None
        params = map_bodies(node.params, lambda body: self.rewrite(body, facts.inside(node, body)))
        if node.primitive is scan_p and fixed_length(loop := Loop(**params)) is not None:
            # An inner loop has become a `sized` node. Outside this loop, its cells are at hand.
            return self._respelled(lambda *xs: lifted(loop, list(xs), self.names), node, facts)
        if node.primitive is scan_p and (found := self._side_by_side(Loop(**params), node, facts)):
            return found
        if node.primitive is scan_p and (row := _row_of_numbers(node)) is not None:
            return functools.partial(_with_counter, Loop(**params), row)
        if params == node.params:
            return None
        return functools.partial(node.primitive.apply, params=params)

    def _side_by_side(self, loop: Loop, node: Node, facts: Facts) -> Replacement | None:
        if not loop.num_carry or sizes.known(loop.length, 1) or not _may_reorder(loop.body):
            return None
        loop = loop._replace(body=with_extremes(loop))
        steps = stepping(loop._asdict(), loop.layout, node.operands, facts)
        try:
            work = make_independent(loop, steps, with_reads=True)
            if _suits_lanes(work) and _needs_strips(work):
                strips = functools.partial(_in_strips, loop)
                return None if loop.counted else self._respelled(strips, node, facts)
            if _suits_lanes(work):
                return functools.partial(self._apply, work, _in_lanes)
            work = make_independent(loop, steps, with_reads=False)
        except Entangled:
            return None
        return functools.partial(self._apply, work, _on_threads) if _suits_threads(work) else None

    def _respelled(
        self, function: Callable[..., list[Value]], node: Node, facts: Facts
    ) -> Replacement:
        """Replace a node with a function of its operands, which is rewritten in its turn."""
        graph = simplify(trace_closed(function, [var.type for var in node.operands]))
        inside = Facts(graph, [facts.sums.get(var) for var in node.operands], facts.lengths)
        return functools.partial(call, self.rewrite(graph, inside))

    def _apply(self, work: Independent, run: Runner, operands: list[Value]) -> list[Value]:
        if not work.loop.counted:
            return work.apply(operands, work.loop.length, run)
        count, *rest = operands
        name = next(self.names)
        steps: Size = extents.bounded(name, work.loop.length)
        body = trace_closed(lambda *xs: work.apply(xs, steps, run), map(type_of, rest))
        return sized(count, *rest, extent=name, body=body)


def run_steps_side_by_side(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no such loop. Simplify before."""
    if not any(node.primitive is scan_p for node in graph.walk()):
        return graph
    return _Rewriter(unused_extents(graph)).rewrite(graph, Facts(graph))
