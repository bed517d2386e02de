"""What the passes that rewrite loops and branches share."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import Loop, scan_p
from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.primitives.elementwise import add_p
from tensmith.frontend.tracing import Primitive, Value, interpret, replay, stage, trace_closed
from tensmith.frontend.transforms.costs import elements

Params = dict[str, Any]
Replacement = Callable[[list[Value]], list[Value]]
# rewrite(consts, carry, xs) -> the results of the scan
Rewrite = Callable[[list[Value], list[Value], list[Value]], list[Value]]
# What any loop may store in all, however little it stores already.
_SPARE_ELEMENTS = 1 << 22


def room(loop: Loop) -> int:
    """Return how many more elements each step may store, for work that moves out of the loop.

    That is as many as its xs and ys hold already, or its share of a fixed allowance.
    """
    rows = loop.groups(loop.body.inputs)[2] + loop.results(loop.body.outputs)[1]
    spare = _SPARE_ELEMENTS // loop.length if isinstance(loop.length, int) else 0
    return max(sum(map(elements, rows)), spare)


def count_uses(graph: Graph) -> collections.Counter[Var]:
    """Count how often each value is an operand or an output."""
    return collections.Counter([*graph.outputs, *(v for n in graph.nodes for v in n.operands)])


class Sum(NamedTuple):
    """What a step adds to a carry, and the results of the additions."""

    terms: list[Var]
    additions: list[Var]


def summands(loop: Loop) -> dict[int, Sum]:
    """Find the carries that the body only adds to. Nothing else reads them or their sums."""
    body = loop.body
    uses = count_uses(body)
    found = {}
    for i, carry in enumerate(loop.groups(body.inputs)[1]):
        terms, additions, stack = [], [], [body.outputs[i]]
        while stack:
            var = stack.pop()
            if uses[var] == 1 and var.node is not None and var.node.primitive is add_p:
                additions.append(var)
                stack += var.node.operands
            else:
                terms.append(var)
        if additions and uses[carry] == 1 and carry in terms:
            found[i] = Sum([var for var in terms if var is not carry], additions)
    return found


def without(body: Graph, terms: Container[Var]) -> Graph:
    """Return a body in which `terms` are neither computed nor added to its sums."""

    def step(node: Node, operands: list[Value]) -> Sequence[Value]:
        kept = [x for x in operands if x is not None]
        if node.results[0] in terms:
            return [None]
        return replay(node, operands) if len(kept) == len(operands) else kept or [None]

    return trace_closed(lambda *xs: interpret(body, xs, step), body.input_types).pruned()


def replaced(graph: Graph, changes: Mapping[Node, Replacement | None]) -> Graph:
    """Return a graph in which functions of their operands stand for some nodes, or `graph`."""
    if not any(changes.values()):
        return graph

    def step(node: Node, operands: list[Value]) -> list[Value]:
        change = changes.get(node)
        return list(map(stage, change(operands))) if change else replay(node, operands)

    return trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types)


def rewrite_control(graph: Graph, plan: Callable[[Primitive, Params], Replacement | None]) -> Graph:
    """Replace each loop or branch for which `plan` has a way, inner ones first.

    If it has none, return `graph` itself.
    """
    changed: dict[Node, Replacement] = {}
    for node in graph.nodes:
        if any(node.bodies()):
            params = map_bodies(node.params, lambda body: rewrite_control(body, plan))
            if replacement := plan(node.primitive, params):
                changed[node] = replacement
            elif params != node.params:
                changed[node] = functools.partial(node.primitive.apply, params=params)
    return replaced(graph, changed)


def rewrite_scans(graph: Graph, plan: Callable[[Loop], Rewrite | None], least_steps: int) -> Graph:
    """Do what `rewrite_control` does, for the scans that work can be moved out of."""

    def for_scan(primitive: Primitive, params: Params) -> Replacement | None:
        if primitive is not scan_p:
            return None
        loop = Loop(**params)
        # The rows that a counted scan skips hold garbage, which work on all rows would read.
        # A scan with no carry runs on threads as it is.
        if loop.counted or not loop.num_carry or sizes.known(loop.length, least_steps - 1):
            return None
        rewrite = None if loop.body.has_effect else plan(loop)
        return None if rewrite is None else lambda operands: rewrite(*loop.groups(operands))

    return rewrite_control(graph, for_scan)
