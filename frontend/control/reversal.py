"""Transposing a loop whose number of steps has no bound, in memory that has one.

The steps are cut into segments, and one pass saves the state at the start of each. Then each
segment, last first, runs again with a tape, and is transposed. A loop that fits on the tape is one
segment, and saves nothing. One that outgrows the saved states times the tape has longer segments,
which run again from their start for each tapeful.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tensmith.frontend.control.scan import COUNTER, Loop, carry_tangents, scan
from tensmith.frontend.graph import Graph, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.shape import Operands
from tensmith.frontend.tracing import Value, find_primitive, trace, trace_closed, type_of
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.lists import chosen, cut, fixpoint, merge, others
from tensmith.frontend.transforms.partial_eval import separate, split
from tensmith.frontend.transforms.reverse import is_linear, linear_operands, pull_back
from tensmith.frontend.transforms.subgraphs import call, extract

# What is reserved for the tape, and for the saved states. Only what is filled takes memory.
_ROOM_BYTES = 256 << 20
# The least and the most steps on the tape, and the same for saved states.
_TAPE_STEPS, _SAVED_STATES = (2, 1 << 14), (16, 1 << 16)
_ZERO, _ONE = np.int64(0), np.int64(1)


def _rows_that_fit(row: Sequence[Var], limits: tuple[int, int]) -> int:
    size = sum(elements(var) * var.type.dtype.itemsize for var in row)
    return min(max(_ROOM_BYTES // max(size, 1), limits[0]), limits[1])


def repeat(count: Value, step: Callable[..., list[Value]], carry: Operands) -> list[Value]:
    """Apply `carry = step(*carry)` a traced number of times."""
    types = [COUNTER, *map(type_of, carry)]
    body, consts = trace(lambda left, *values: [e.sub(left, _ONE), *step(*values)], types)
    test = trace_closed(lambda *values: [e.lt(_ZERO, values[len(consts)])], body.input_types)
    params = {"cond": test, "body": body, "num_consts": len(consts), "max_steps": None}
    return find_primitive("while").apply([*consts, count, *carry], params)[1:]


def _divide_up(a: Value, b: Value) -> Value:
    return e.neg(e.floor_divide(e.neg(a), b))


@dataclasses.dataclass(slots=True)
class _Reversal:
    """A loop that is linear in the flagged consts and carries. The other carries are its state.

    `adjoints` below are the cotangents of the linear consts so far, then those of the carries.
    """

    body: Graph
    in_consts: list[bool]
    in_carry: list[bool]
    fixed: list[Value]
    advance: Graph
    tape_steps: int

    def run(self, count: Value, state: Operands) -> list[Value]:
        """Return the state `count` steps later."""
        return repeat(count, lambda *now: call(self.advance, [*self.fixed, *now]), state)

    def back_over_tape(self, count: Value, state: Operands, adjoints: Operands) -> list[Value]:
        """Pull the adjoints back through the `count` steps after `state`, which fit on the tape."""
        body, linear = self.body, self.in_consts + self.in_carry
        totals, seeds = cut(adjoints, sum(self.in_consts))
        loop = Loop(body, self.tape_steps, False, len(self.in_consts), len(self.in_carry), True)

        def steps(*operands: Value) -> list[Value]:
            return chosen(scan(*operands, **loop._asdict()), self.in_carry)

        running = merge(self.in_consts, totals, [None] * len(self.fixed))
        running += [None] * len(self.in_carry)
        operands = linear_operands(body.input_types, linear, [*self.fixed, *state], running)
        graph = trace_closed(steps, [COUNTER, *body.input_types])
        return carry_tangents(
            pull_back(graph, [count, *operands], seeds)[1:], body.input_types, linear
        )

    def back_over_segment(self, count: Value, state: Operands, adjoints: Operands) -> list[Value]:
        """Do what `back_over_tape` does, for any number of steps."""
        tapeful = np.int64(self.tape_steps)

        def last_tapeful(end: Value, *adjoints: Value) -> list[Value]:
            start = e.max_(e.sub(end, tapeful), _ZERO)
            return [
                start,
                *self.back_over_tape(e.sub(end, start), self.run(start, state), adjoints),
            ]

        return repeat(_divide_up(count, tapeful), last_tapeful, [count, *adjoints])[1:]

    def back_over_all(self, count: Value, state: Operands, adjoints: Operands) -> list[Value]:
        """Do what `back_over_segment` does, in time that is linear for far longer loops."""
        most = _rows_that_fit(self.advance.outputs, _SAVED_STATES)
        stride = e.max_(_divide_up(count, np.int64(most)), np.int64(self.tape_steps))

        def save(left: Value, *now: Value) -> list[Value]:
            # Nothing needs the state after the last segment.
            steps = e.select(e.lt(stride, left), stride, _ZERO)
            return [e.sub(left, stride), *self.run(steps, now), e.min_(left, stride), *now]

        def restore(*values: Value) -> list[Value]:
            later, (steps,), saved = cut(values, len(adjoints), 1)
            return self.back_over_segment(steps, saved, later)

        def over_segments(
            step: Callable[..., list[Value]], carry: Operands, xs: Operands, *, reverse: bool
        ) -> list[Value]:
            rows = [COUNTER, *map(type_of, state)] if xs else []
            body, consts = trace(step, [*map(type_of, carry), *rows])
            return scan(
                *[_divide_up(count, stride), *consts, *carry, *xs],
                body=body,
                length=most,
                reverse=reverse,
                num_consts=len(consts),
                num_carry=len(carry),
                counted=True,
            )

        saved = over_segments(save, [count, *state], [], reverse=False)[1 + len(state) :]
        return over_segments(restore, adjoints, saved, reverse=True)


def transpose_steps(
    body: Graph, num_consts: int, count: Value, operands: Operands, cotangents: Operands
) -> list[Value | None]:
    """Transpose `count` runs of a body `(*consts, *carry) -> carry`, as a transpose rule does."""
    in_consts, at_start = cut(is_linear(operands), num_consts)
    step, in_carry = fixpoint(at_start, lambda own: separate(body, in_consts + own))
    linear = in_consts + in_carry
    advance = extract(step, others(step.inputs, linear), others(step.outputs, in_carry))
    residuals = split(body, linear, in_carry).known.outputs[in_carry.count(False) :]
    fixed, state = cut(others(operands, linear), in_consts.count(False))
    tape_steps = _rows_that_fit([var for var in residuals if var.node], _TAPE_STEPS)
    tape_steps = min(tape_steps, _rows_that_fit(advance.outputs, _TAPE_STEPS))
    reversal = _Reversal(body, in_consts, in_carry, fixed, advance, tape_steps)
    seeds = carry_tangents([*[None] * num_consts, *cotangents], body.input_types, linear)
    adjoints = reversal.back_over_all(count, state, seeds)
    results = merge(linear, adjoints, [None] * len(fixed + state))
    return [x if wanted else None for x, wanted in zip(results, is_linear(operands), strict=True)]
