"""A second version of a loop, for when its traced ends keep its indices in range.

Nothing is certain about `x[i]` for `i` in `range(n)`, if `n` is an argument or data. But nearly
always `n <= len(x)`. That is tested before the loop, and where it holds, a copy runs in which `n`
is visibly so limited. The copy needs no checks, and is a scan whose steps may run side by side.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import cond, cond_p
from tensmith.frontend.control.scan import scan, scan_p
from tensmith.frontend.control.while_loop import while_p
from tensmith.frontend.graph import Graph, Node, Var, ancestors, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, interpret, replay, size_value, trace_closed
from tensmith.frontend.transforms.facts import Facts, counting_of
from tensmith.frontend.transforms.subgraphs import call
from tensmith.frontend.transforms.sums import Sum, Unknown, is_integer
from tensmith.frontend.transforms.windows import indices_of
from tensmith.lowering.passes.element_loops.proofs import wrapping_of
from tensmith.lowering.passes.simplify import simplify

# A longer loop is not worth compiling twice.
_MOST_NODES = 400


class _Limits(NamedTuple):
    """The range of an integer in the quick version. Even a wide one rules out overflow."""

    low: Size = -(1 << 48)
    high: Size = 1 << 48


class _Need(NamedTuple):
    """An index is in range only if `excess` is not positive."""

    excess: Sum
    is_conditional: bool


def _needs(node: Node, facts: Facts, is_conditional: bool = False) -> Iterator[_Need]:
    """Yield what keeps each run-time index in range, in a node and in its bodies."""
    for body in node.bodies():
        inside = facts.inside(node, body)
        for inner in body.nodes:
            yield from _needs(inner, inside, is_conditional or node.primitive is cond_p)
    for place, highest in indices_of(node).items():
        index = node.operands[place]
        start = facts.sums[wrap.given if (wrap := wrapping_of(index)) else index]
        yield _Need(start * -1, is_conditional)
        yield _Need(start - facts.of_size(highest), is_conditional)


def _wished_ranges(loop: Node, guesses: Facts) -> dict[Var, _Limits]:
    """Find, for integers from before a loop, limits that would keep its indices in range."""
    owners = _owners(loop, guesses)
    found: dict[tuple[Var, bool], list[tuple[Size, bool]]] = collections.defaultdict(list)
    for excess, is_conditional in _needs(loop, guesses):
        limit = None if excess.at_most(0) else next(excess.upper_sums(owners), None)
        if limit is not None and len(limit.terms) == 1:
            [(unknown, factor)] = limit.terms
            found[owners[unknown], factor > 0].append(
                (-limit.constant // abs(factor), is_conditional)
            )
    ranges: dict[Var, _Limits] = {}
    for (var, is_upper), limits in found.items():
        # An index under a condition may well be out of range where that does not hold.
        certain = [size for size, is_conditional in limits if not is_conditional]
        pick = sizes.minimum if certain else sizes.maximum
        size = functools.reduce(pick, certain or [size for size, _ in limits])
        known = ranges.get(var, _Limits())
        ranges[var] = known._replace(high=size) if is_upper else known._replace(low=-size)
    return ranges


def _with_its_integers(loop: Node, limited: Sequence[Var]) -> Graph:
    """Return a loop, and the arithmetic that leads to it from the `limited` integers, as a graph.

    Its inputs are values of the graph around it, the `limited` ones first.
    """

    def is_given(var: Var) -> bool:
        is_arithmetic = var.node is not None and var.node.primitive.elementwise
        return var in limited or not (is_integer(var) and is_arithmetic)

    nodes = [*ancestors(loop.operands, is_given), loop]
    made = {var for node in nodes for var in node.results}
    read = (var for node in nodes for var in node.operands if var not in made)
    return Graph(dict.fromkeys([*limited, *read]), nodes, loop.results)


def _clamped(x: Value, limits: _Limits) -> Value:
    return e.min_(e.max_(x, size_value(limits.low)), size_value(limits.high))


def _both_versions(
    loop: Node, ranges: Mapping[Var, _Limits], facts: Facts, values: Mapping[Var, Value]
) -> list[Value]:
    part = _with_its_integers(loop, list(ranges))

    def assuming(*arguments: Value) -> list[Value]:
        limited = map(_clamped, arguments, ranges.values())
        return call(part, [*limited, *arguments[len(ranges) :]])

    as_it_is = trace_closed(lambda *arguments: call(part, arguments), part.input_types)
    quick = simplify(trace_closed(assuming, part.input_types))
    inside = Facts(quick, [facts.sums.get(var) for var in part.inputs], facts.lengths)
    quick = _versioned(quick, inside, is_tested=True)
    tests = [e.le(size_value(limits.low), values[var]) for var, limits in ranges.items()]
    tests += [e.le(values[var], size_value(limits.high)) for var, limits in ranges.items()]
    index = e.convert(functools.reduce(e.and_, tests), np.int64)
    return cond(index, *(values[var] for var in part.inputs), branches=(as_it_is, quick))


def _as_scan(loop: Node, body: Graph, facts: Facts, operands: list[Value]) -> list[Value] | None:
    """Apply a `while` as a counted scan, if it only counts up or down, and not without bound."""
    counting = counting_of(loop)
    if counting is None:
        return None
    # The places, among the operands, of the upper and the lower end of the count.
    upper, lower = counting.limit, counting.place
    if counting.stride < 0:
        upper, lower = lower, upper
    bound = (facts.sums[loop.operands[upper]] - facts.sums[loop.operands[lower]]).high
    if bound is None:
        return None
    count = e.max_(e.sub(operands[upper], operands[lower]), np.int64(0))
    counts = {"num_consts": loop.params["num_consts"], "num_carry": len(loop.results)}
    return scan(count, *operands, body=body, length=sizes.maximum(bound, 0), counted=True, **counts)


def _is_open(node: Node) -> bool:
    """Tell whether a node is a loop whose number of steps is traced."""
    return node.primitive is while_p or (node.primitive is scan_p and node.params["counted"])


def _owners(loop: Node, facts: Facts) -> dict[Unknown, Var]:
    """Map unknowns to the int64 values that they are: those from which a loop's integers start."""
    nodes = ancestors(loop.operands, lambda var: not is_integer(var))
    owners: dict[Unknown, Var] = {}
    for var in (*loop.operands, *(var for node in nodes for var in node.operands)):
        total = facts.sums.get(var)
        is_arithmetic = var.node is not None and var.node.primitive.name in ("min", "max", "select")
        if total and var.type.dtype == np.int64 and total.is_unknown and not is_arithmetic:
            owners.setdefault(total.terms[0][0], var)
    return owners


def _versioned(graph: Graph, facts: Facts, *, is_tested: bool = False) -> Graph:
    """Rewrite loops, outer ones first. If `is_tested`, its own get no second version."""
    if not any(map(_is_open, graph.walk())):
        return graph
    guesses = Facts(graph, [facts.sums.get(v) for v in graph.inputs], facts.lengths, may_wrap=False)

    def function(*arguments: Value) -> list[Value]:
        values = dict(zip(graph.inputs, arguments, strict=True))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            results = rewritten(node, operands) if node.primitive.layout else replay(node, operands)
            values.update(zip(node.results, results, strict=True))
            return results

        def rewritten(node: Node, operands: list[Value]) -> list[Value]:
            inner = [own for body in node.bodies() for own in body.walk()]
            if not is_tested and any(map(_is_open, [node, *inner])) and len(inner) <= _MOST_NODES:
                if ranges := _wished_ranges(node, guesses):
                    return _both_versions(node, ranges, facts, values)
            params = map_bodies(node.params, lambda g: _versioned(g, facts.inside(node, g)))
            is_while = node.primitive is while_p
            results = _as_scan(node, params["body"], facts, operands) if is_while else None
            return node.primitive.apply(operands, params) if results is None else results

        return interpret(graph, arguments, step)

    return trace_closed(function, graph.input_types)


def version_loops(graph: Graph) -> Graph:
    """Return an equivalent graph. Simplify before and after."""
    return _versioned(graph, Facts(graph))
