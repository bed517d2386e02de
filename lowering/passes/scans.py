"""What the passes that move work out of scans share."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, map_params
from tensmith.frontend.primitives.elementwise import add_p
from tensmith.frontend.primitives.scan import Loop, scan_p
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed
from tensmith.frontend.transforms.costs import elements

# rewrite(consts, carry, xs) -> the results of the scan
Rewrite = Callable[[list[Value], list[Value], list[Value]], list[Value]]
_SPARE_ELEMENTS = 1 << 22


def room(loop: Loop) -> int:
    """Return how many more elements a step may stack: as many as it does, or a bounded total."""
    rows = loop.groups(loop.body.inputs)[2] + loop.results(loop.body.outputs)[1]
    spare = _SPARE_ELEMENTS // loop.length if isinstance(loop.length, int) else 0
    return max(sum(map(elements, rows)), spare)


class Sum(NamedTuple):
    """What a step adds to a carry, and the results of the additions."""

    terms: list[Var]
    additions: list[Var]


def summands(loop: Loop) -> dict[int, Sum]:
    """Find the carries that the body only adds to. Nothing else reads them or their sums."""
    body = loop.body
    uses = collections.Counter([*body.outputs, *(v for n in body.nodes for v in n.operands)])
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


def rewrite_scans(graph: Graph, plan: Callable[[Loop], Rewrite | None], least_steps: int) -> Graph:
    """Rewrite each scan for which `plan` has a way, inner ones first. With none, return `graph`."""

    def within(item: Any) -> Any:
        return rewrite_scans(item, plan, least_steps) if isinstance(item, Graph) else item

    changed: dict[Node, tuple[dict[str, Any], Rewrite | None]] = {}
    for node in graph.nodes:
        if next(node.bodies(), None) is not None:
            params, rewrite = map_params(node.params, within), None
            loop = Loop(**params) if node.primitive is scan_p else None
            # A counted scan's unvisited rows hold anything, and one with no carry runs on threads.
            if (
                loop
                and loop.num_carry
                and not (loop.counted or sizes.known(loop.length, least_steps - 1))
            ):
                rewrite = plan(loop)
            if rewrite or params != node.params:
                changed[node] = params, rewrite

    def step(node: Node, operands: list[Value]) -> list[Value]:
        params, rewrite = changed.get(node, (node.params, None))
        if rewrite is None:
            return node.primitive.apply(operands, params)
        return rewrite(*Loop(**params).groups(operands))

    return (
        trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types)
        if changed
        else graph
    )
