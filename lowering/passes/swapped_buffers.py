"""Let a loop swap its arrays, as in `u, v = v, u`, and copy none of them.

A carry has one place in memory, so an array that moves to another carry would be copied in each
step. After a few steps every array is back where it was, and so many steps become one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensmith.frontend.control.branch import cond
from tensmith.frontend.control.scan import COUNTER, Loop, scan, scan_p
from tensmith.frontend.control.while_loop import while_, while_p
from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Primitive, Value, trace_closed, type_of
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.lists import cut
from tensmith.frontend.transforms.subgraphs import call
from tensmith.lowering.passes.loop_analysis import Params, Replacement, rewrite_control
from tensmith.lowering.passes.overwrites import origins

# A smaller array is copied in the time that a step takes to start.
_SMALL = 64
# The copies of a body may have so many nodes together.
_MOST_NODES = 1000


def _moves(body: Graph, num_consts: int) -> dict[int, int]:
    """Map each large carry that a step makes of another one's memory to that other one."""
    found = origins(body)
    places = {i: found.get(var, -1) - num_consts for i, var in enumerate(body.outputs)}
    places = {i: j for i, j in places.items() if j >= 0 and elements(body.outputs[i]) > _SMALL}
    is_shared = len(set(places.values())) < len(places)
    keeps_types = all(body.outputs[i].type == body.outputs[j].type for i, j in places.items())
    return {i: j for i, j in places.items() if i != j} if keeps_types and not is_shared else {}


def _period(moves: dict[int, int]) -> int:
    """Count the steps after which each array is back in its carry, or has been replaced."""

    def length(first: int) -> int:
        place, count = moves[first], 1
        while place != first and place in moves:
            place, count = moves[place], count + 1
        return count + (place != first)

    longest_chains = [i for i in moves if i not in moves.values()]
    return math.lcm(*map(length, longest_chains or moves))


def _scan_in_rounds(loop: Loop, period: int, operands: list[Value]) -> list[Value]:
    """Apply a scan as one over rounds of `period` steps, and one over the steps that remain."""
    count, consts, carry, _ = loop.operands(operands)

    def one_round(*arguments: Value) -> list[Value]:
        fixed, first = cut(arguments, len(consts))
        now = first
        for _ in range(period):
            now = call(loop.body, fixed + now)
        for i, stride in loop.counters.items():
            now[i] = e.add(first[i], np.int64(stride * period))
        return now

    body = trace_closed(one_round, loop.body.input_types)
    rounds = loop._replace(body=body, length=loop.length // period)
    rest = loop._replace(length=period - 1 if count else loop.length % period)
    whole = [e.floor_divide(n, np.int64(period)) for n in count]
    left = [e.remainder(n, np.int64(period)) for n in count]
    carry = scan(*whole, *consts, *carry, **rounds._asdict())
    return scan(*left, *consts, *carry, **rest._asdict())


def _while_in_rounds(
    params: Params, moves: dict[int, int], period: int, operands: list[Value]
) -> list[Value]:
    """Apply a `while` in rounds of `period` steps, any of which may be the last.

    The arrays stay where they are. Two more carries say whether the loop goes on, and the `phase`:
    how many steps of its round are done. `places[phase]` tells which array holds each carry then.
    """
    test, body, num_consts = params["cond"], params["body"], params["num_consts"]
    places = [list(range(len(body.outputs)))]
    for _ in range(period):
        places.append([places[-1][moves.get(i, i)] for i in places[0]])

    def carry_of(phase: int, *arrays: Value) -> list[Value]:
        return [arrays[place] for place in places[phase]]

    def step(phase: int, *arguments: Value) -> list[Value]:
        consts, _, arrays = cut(arguments, num_consts, 2)
        after = call(body, consts + carry_of(phase, *arrays))
        placed = [after[places[phase + 1].index(place)] for place in places[0]]
        return [*call(test, consts + after), np.int64((phase + 1) % period), *placed]

    consts, carry = cut(body.input_types, num_consts)
    types = [*consts, *test.output_types, COUNTER, *carry]
    idle = trace_closed(lambda *arguments: arguments[num_consts:], types)

    def one_round(*arguments: Value) -> Sequence[Value]:
        state = step(0, *arguments)
        for phase in range(1, period):
            branches = idle, trace_closed(functools.partial(step, phase), types)
            going = e.convert(state[0], np.int64)
            state = cond(going, *arguments[:num_consts], *state, branches=branches)
        return state

    _, phase, *arrays = while_(
        *operands[:num_consts],
        *call(test, operands),
        np.int64(0),
        *operands[num_consts:],
        cond=trace_closed(lambda *arguments: [arguments[num_consts]], types),
        body=trace_closed(one_round, types),
        num_consts=num_consts,
    )
    endings = [functools.partial(carry_of, own) for own in range(period)]
    return cond(phase, *arrays, branches=[trace_closed(f, map(type_of, arrays)) for f in endings])


def _plan(primitive: Primitive, params: Params) -> Replacement | None:
    if primitive not in (scan_p, while_p):
        return None
    body, num_consts = params["body"], params["num_consts"]
    num_carry = params.get("num_carry", len(body.outputs))
    has_rows = (len(body.inputs), len(body.outputs)) != (num_consts + num_carry, num_carry)
    if has_rows or not (moves := _moves(body, num_consts)):
        return None
    period = _period(moves)
    if period * sum(1 for _ in body.walk()) > _MOST_NODES:
        return None
    if primitive is scan_p:
        return functools.partial(_scan_in_rounds, Loop(**params), period)
    if set(moves) != set(moves.values()):
        return None
    return functools.partial(_while_in_rounds, params, moves, period)


def keep_buffers_in_place(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if no loop swaps arrays. Simplify before and after."""
    return rewrite_control(graph, _plan)
