"""Give the first and the last few steps of a loop their own loops, if only they are special.

`if i == 0`, `if 0 <= i + k < n` and `x[(i + 1) % n]` come out alike in all the steps between. Those
then have no branch and no check, and read their arrays as slices.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensmith.frontend.control.scan import Loop, scan, scan_p
from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Value
from tensmith.frontend.transforms.facts import Facts, Stepping, stepping
from tensmith.frontend.transforms.subgraphs import call
from tensmith.frontend.transforms.sums import Sum
from tensmith.lowering.passes.loop_analysis import Replacement, replaced

# A border has up to so many steps, in a loop that has at least so many.
_WIDEST, _LEAST_STEPS = 4, 24
# A longer body is not worth compiling three times.
_MOST_NODES = 800


def _margins(graph: Graph, facts: Facts) -> Iterator[Sum]:
    """Yield integers on whose being negative something depends, in a graph and in its bodies."""
    for node in graph.nodes:
        for body in node.bodies() if node.primitive.layout else ():
            yield from _margins(body, facts.inside(node, body))
        name = node.primitive.name
        if len(node.operands) != 2 or not all(var in facts.sums for var in node.operands):
            continue
        a, b = (facts.sums[var] for var in node.operands)
        if name in ("lt", "eq", "ne", "remainder"):
            yield a - b
        if name in ("le", "eq", "ne", "min", "max"):
            yield b - a
        if name == "remainder":
            yield a


def _borders(loop: Loop, steps: Stepping, length: int) -> tuple[int, int]:
    """Return how many steps are special at the start, and how many at the end."""
    head = tail = 0
    for margin in _margins(loop.body, steps.facts):
        above, below = (next(x.upper_sums([steps.step]), Sum()) for x in (margin, margin * -1))
        factor, low, high = above.factor(steps.step), -below.constant, above.constant
        is_linear = factor != 0 and below.factor(steps.step) == -factor
        if not (is_linear and isinstance(low, int) and isinstance(high, int)):
            continue
        if factor < 0:
            factor, low, high = -factor, -1 - high, -1 - low
        # The sign is certain before the step `first`, and again from the step `last`.
        first, last = -(high // factor), -(low // factor)
        if last <= _WIDEST:
            head = max(head, last)
        elif first >= length - _WIDEST:
            tail = max(tail, length - first)
    return head, tail


def _in_parts(parts: list[Loop], operands: list[Value]) -> list[Value]:
    consts, start, _ = parts[0].groups(operands)
    carry, done = start, 0
    for part in parts:
        given, done = consts + carry, done + part.length
        carry = call(part.body, given) if part.length == 1 else scan(*given, **part._asdict())
        for i, stride in part.counters.items():
            carry[i] = e.add(start[i], np.int64(stride * done))
    return carry


def _replacement(node: Node, facts: Facts) -> Replacement | None:
    params = map_bodies(node.params, lambda body: _split(body, facts.inside(node, body)))
    if node.primitive is scan_p:
        loop = Loop(**node.params)
        body, length = loop.body, loop.length
        has_rows = len(body.inputs) > loop.num_consts + loop.num_carry
        is_plain = not (has_rows or loop.counted or len(body.outputs) > loop.num_carry)
        is_long = isinstance(length, int) and length >= _LEAST_STEPS
        if is_plain and is_long and sum(1 for _ in body.walk()) <= _MOST_NODES:
            steps = stepping(node.params, loop.layout, node.operands, facts)
            head, tail = _borders(loop, steps, int(length))
            inside = Loop(**params)._replace(length=length - head - tail)
            parts = [loop._replace(length=head), inside, loop._replace(length=tail)]
            if head or tail:
                return lambda operands: _in_parts([x for x in parts if x.length], operands)
    if params == node.params:
        return None
    return lambda operands: node.primitive.apply(operands, params)


def _split(graph: Graph, facts: Facts) -> Graph:
    return replaced(graph, {n: _replacement(n, facts) for n in graph.nodes if n.primitive.layout})


def split_off_borders(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if no loop has a border. Simplify before and after."""
    has_scan = any(node.primitive is scan_p for node in graph.walk())
    return _split(graph, Facts(graph)) if has_scan else graph
