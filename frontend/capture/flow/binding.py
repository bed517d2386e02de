"""From the traced body of a Python loop to a `scan` or a `while`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensmith.frontend.api.functions import closed_over, joint_captures
from tensmith.frontend.capture.flow.steps import Steps
from tensmith.frontend.control.scan import COUNTER
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.graph import Graph
from tensmith.frontend.ops.counting import counted_loop
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Closure, Value, trace, type_of
from tensmith.frontend.transforms.lists import chosen, cut, either, fixpoint, spread
from tensmith.frontend.transforms.subgraphs import call, extract

# How many steps a `while` is taken to make, where only the order of magnitude matters.
_USUAL_STEPS = 1000


class Body(NamedTuple):
    """A graph `(*captured, *carry, counter) -> carry`, and the first carry.

    With `stops`, the first carry is a flag, and the loop ends once that is false.
    """

    graph: Graph
    captured: list[Value]
    carry: list[Value]
    stops: bool

    def needing(self, wanted: Sequence[bool], *, effects: bool) -> tuple[Body, list[bool]]:
        """Return the least body that gives the `wanted` carries, and which carries it has."""
        graph = self.graph
        if not effects:
            graph = extract(graph, graph.inputs, graph.outputs, effects=False)

        def attempt(flags: list[bool]) -> tuple[tuple[Graph, list[bool]], list[bool]]:
            part = Graph(graph.inputs, graph.nodes, chosen(graph.outputs, flags)).pruned()
            read = {*part.outputs, *(var for node in part.nodes for var in node.operands)}
            consts, carry = cut([var in read for var in graph.inputs[:-1]], len(self.captured))
            return (part, consts), carry

        flag = [self.stops and i == 0 for i in range(len(wanted))]
        (part, consts), kept = fixpoint(either(wanted, flag), attempt)
        part = Graph(chosen(graph.inputs, [*consts, *kept, True]), part.nodes, part.outputs)
        return Body(part, chosen(self.captured, consts), chosen(self.carry, kept), self.stops), kept


def work(graph: Graph) -> float:
    """Return about how many operations running a graph with NumPy takes."""
    total = 0.0
    for node in graph.nodes:
        length = node.params.get("length", _USUAL_STEPS if "cond" in node.params else 1)
        steps = length if isinstance(length, int) else _USUAL_STEPS
        total += 1 + steps * sum(map(work, node.bodies()))
    return total


def _until_stopped(body: Body, steps: Steps | None) -> list[Value]:
    counters = [] if steps is None else [as_value(x, np.int64) for x in (steps.start, steps.count)]
    count = len(body.carry)

    def advance(*arguments: Value) -> list[Value]:
        carry, own = cut(arguments, count)
        after = call(body.graph, [*body.captured, *carry, own[0] if own else np.int64(0)])
        if steps is None:
            return after
        return [*after, e.add(own[0], as_value(steps.step, np.int64)), e.sub(own[1], np.int64(1))]

    def goes_on(flag: Value, *rest: Value) -> list[Value]:
        return [flag if steps is None else e.and_(flag, e.lt(np.int64(0), rest[-1]))]

    types = [*map(type_of, body.carry), *[COUNTER] * len(counters)]
    step, test = trace(advance, types), trace(goes_on, types)
    consts = joint_captures(step.captured)
    return while_(
        *consts,
        *body.carry,
        *counters,
        cond=closed_over(test, consts),
        body=closed_over(step, consts),
        num_consts=len(consts),
    )[:count]


def bind(body: Body, kept: Sequence[bool], steps: Steps | None) -> list[Value | None]:
    """Add the loop to the open trace, and return each carry that was `kept`, in its place."""
    if body.stops or steps is None:
        return spread(_until_stopped(body, steps), kept)
    closure = Closure(body.graph, body.captured)
    return spread(counted_loop(steps.start, steps.stop, steps.step, closure, body.carry), kept)
