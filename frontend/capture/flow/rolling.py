"""Tracing the steps that are left of a Python loop as one loop in the graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import Memory, UnavailableError, fresh
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.flow import arithmetic, binding, facts, joins, links, regions
from tensmith.frontend.capture.flow.binding import Body
from tensmith.frontend.capture.flow.carries import Carries, Carry, Label, Slot
from tensmith.frontend.capture.flow.contents import contents_of
from tensmith.frontend.capture.flow.growth import Growth
from tensmith.frontend.capture.flow.joins import FLAG
from tensmith.frontend.capture.flow.links import LinkLabel
from tensmith.frontend.capture.flow.regions import Facts, Region, Unroll, state
from tensmith.frontend.capture.flow.steps import ENDLESS, Steps
from tensmith.frontend.capture.syntax.jumps import JUMP, Jump
from tensmith.frontend.control.scan import COUNTER
from tensmith.frontend.graph import Graph, Var
from tensmith.frontend.ops.counting import declare_counter
from tensmith.frontend.tracing import Closure, Tracer, Value, trace

# A body whose carries have not settled after so many traces is refused.
_MOST_TRACES = 16
# No loop that Python could have run makes more steps.
_MOST_STEPS = 2.0**32
# For the cost of running a loop while tracing, if its number of steps is not known.
_USUAL_STEPS = 10_000


class Loop(NamedTuple):
    """A loop statement: its body, what that assigns, takes from the step before, and leaves."""

    body: Callable[..., None]
    assigned: tuple[str, ...]
    taken: frozenset[str]
    kept: frozenset[str]
    inner_depth: int


def _counter_reach(steps: Steps | None) -> float | None:
    if steps is None:
        return 0.0
    is_endless = isinstance(steps.stop, int) and abs(steps.stop) == ENDLESS
    ends = [steps.start, int(facts.USUAL_REACH) if is_endless else steps.stop, steps.step]
    reaches = [reach for end in ends if (reach := facts.of(end).reach) is not None]
    return max(reaches) if len(reaches) == len(ends) else None


def _is_linked(value: Any) -> bool:
    return value.has_memory and bool(value.memory.links)


class Rolling:
    """One attempt. `step(counter)` runs the body and tells whether to go on, as `goes_on` does now.

    A loop with no `steps` is a `while`.
    """

    def __init__(
        self,
        loop: Loop,
        steps: Steps | None,
        step: Callable[[Any], Any],
        goes_on: Any,
        *,
        is_optional: bool,
    ) -> None:
        self._loop, self._steps, self._step = loop, steps, step
        self._goes_on, self._is_optional = goes_on, is_optional
        self._visible = regions.variables_of(loop.body)
        self._counters = steps and steps.counters
        self._counter_reach = _counter_reach(steps)
        most = len(self._counters) if self._counters else 2 * (self._counter_reach or _MOST_STEPS)
        self._carries = Carries(
            {name: self._visible[name] for name in loop.assigned},
            loop.taken,
            loop.kept,
            most_steps=min(most, _MOST_STEPS),
            surely_runs=goes_on is True and (steps is None or bool(self._counters)),
        )
        can_grow = is_optional and goes_on is True and self._counters
        self._growth = Growth(self._counters) if can_grow and self._counters else None
        self._jumps: frozenset[int] = frozenset()
        self._next: Any = True
        self._next_is_plain = True
        self._is_endless = False
        self.region: Region | None = None
        # Whether the loop has begun to make its changes, so that there is no way back.
        self.is_bound = False
        # Whether the attempt has shown that the loop would do the same if it were not converted.
        self.needs_no_hooks = False

    def _take_over_findings(self) -> None:
        around = next((region.loop for region in regions.outwards() if region.loop), None)
        if around is not None:
            code = self._loop.body.__code__
            key = code, around.visits[code]
            around.visits[code] += 1
            if key in around.inner:
                self._carries.adopt(around.inner[key], self._visible)
            around.inner[key] = self._carries

    def _body(self, *inputs: Any) -> list[Value]:
        *carry, counter = inputs
        region = self.region = Region(loop=self._carries, is_optional=self._is_optional)
        session = state.session
        frozen = dict(session.frozen)
        try:
            with region.opened():
                counter.weak = True
                facts.declare(counter, Facts(self._counter_reach, math.inf))
                if self._steps is not None:
                    declare_counter(counter, self._steps.start, self._steps.stop, self._steps.step)
                self._carries.enter(region, carry)
                if self._growth is not None:
                    self._growth.enter(region, counter)
                self._next = self._step(counter)
                self._next_is_plain = facts.is_plain(self._next)
                if JUMP in self._visible:
                    self._jumps = joins.jump_kinds(self._visible[JUMP].get())
                outputs = self._carries.leave(region)
                if self._growth is not None and self._carries.is_settled:
                    self._growth.leave(region, self._carries, may_stop=self._next is not True)
                arithmetic.check_integers(region, [self._next, *outputs])
                if region.overflow and self._is_optional:
                    reason = (
                        f"might take a Python integer past 64 bits at {region.overflow.location}"
                    )
                    raise Unroll(region, reason)
                return [joins.as_kind(self._next, FLAG), *outputs]
        finally:
            session.frozen = frozen

    def _trace(self) -> Closure:
        for _ in range(_MOST_TRACES):
            types = [carry.kind.type for carry in self._carries.carried.values()]
            closure = trace(self._body, [*types, COUNTER])
            if self._carries.is_settled:
                return closure
        raise regions.error(
            "each trace of this loop changes further objects; make the arrays and containers that "
            "it changes before the loop, or by NumPy's functions and Python's displays inside",
            kind=UnavailableError,
        )

    def _as_body(self, closure: Closure, everything: dict[Label, Carry]) -> Body:
        """Give the late results inputs too, and put the flag first if there is any use for it."""
        graph, captured = closure
        stops = self._steps is None or self._next is not True or self._goes_on is not True
        late = [Var(carry.kind.type) for carry in self._carries.late.values()]
        consts, carry, counter = (
            graph.inputs[: len(captured)],
            graph.inputs[len(captured) : -1],
            graph.inputs[-1],
        )
        inputs = [*consts, *[Var(FLAG.type)] * stops, *carry, *late, counter]
        for label in everything:
            if isinstance(label, Memory):
                label.note_read()
        first = [
            joins.as_kind(x.initial.read() if isinstance(x.initial, Memory) else x.initial, x.kind)
            for x in everything.values()
        ]
        flag = [joins.as_kind(self._goes_on, FLAG)] * stops
        return Body(
            Graph(inputs, graph.nodes, graph.outputs[not stops :]), captured, flag + first, stops
        )

    def _is_python_alone(self, body: Body, everything: dict[Label, Carry]) -> bool:
        """Tell whether Python could run the loop, and would then trace nothing."""

        def is_numpy(value: Any) -> bool:
            if isinstance(value, Memory):
                return regions.innermost() is None and is_numpy(value.value)
            if not isinstance(value, Tracer):
                return True
            node = value.variable.node
            return node is not None and node.source.operation == shadows.ORIGIN

        given = [*body.captured, *(carry.initial for carry in everything.values())]
        is_plain = all(carry.reach is not None for carry in everything.values())
        return is_plain and self._next_is_plain and all(map(is_numpy, given))

    def _bind(self, body: Body, everything: dict[Label, Carry]) -> dict[Label, Value]:
        """Add the loop. What depends on no argument gets one of its own, so that it stays so."""
        is_counted_plainly = self._counter_reach is not None and self._next_is_plain
        is_counted_plainly = is_counted_plainly and facts.is_plain(self._goes_on)
        plain = [is_counted_plainly and x.reach is not None for x in everything.values()]
        results: dict[Label, Value] = {}
        for is_plain in False, True:
            wanted = [flag == is_plain for flag in plain]
            if not any(wanted) and (is_plain or not body.graph.has_effect):
                continue
            part, kept = body.needing([False] * body.stops + wanted, effects=not is_plain)
            values = binding.bind(part, kept, self._steps)[body.stops :]
            steps = len(self._counters) if self._counters and not body.stops else _USUAL_STEPS
            cost = steps * binding.work(part.graph)
            for (label, carry), value, flag in zip(everything.items(), values, wanted, strict=True):
                if flag:
                    value = results[label] = fresh(value)
                    value.weak = carry.kind.is_weak
                    reach = carry.final_reach if is_plain else None
                    facts.declare(value, Facts(reach, facts.of(value).cost + cost))
        return results

    def _store(self, memory: Memory, value: Tracer) -> None:
        """Store the contents that the loop leaves. A NumPy array gets them, if that is cheap."""
        is_numpy = memory.value is memory.origin and shadows.array_of(memory) is not None
        is_free = is_numpy and not memory.links and regions.innermost() is None
        if is_free and isinstance(
            array := facts.settled(value, facts.CHEAP), (np.ndarray, np.generic)
        ):
            shadows.give_back(memory, np.asarray(array))
        else:
            memory.store(value)

    def _restore_arrays(self, results: dict[Label, Value], everything: dict[Label, Carry]) -> None:
        """Store what was written, link the arrays, and update the linked ones that have waited."""
        found = self._carries
        written = [label for label in found.carried if label in found.written]
        older = [memory for memory in written if isinstance(memory, Memory)]
        for memory in older:
            self._store(memory, results[memory])
        for memory in older:
            for link, other in list(links.links_of(memory)):
                if other not in found.carried:
                    link.follow(memory)
        labels = [label for label in everything if isinstance(label, LinkLabel)]
        for label in labels:
            if not found.surely_runs or found.ends[label] is not label.absent:
                links.connect(label, results[label], results, everything[label.own].name)
        waiting = {label.target for label in labels if label.own in written}.difference(everything)
        for own in dict.fromkeys(label.own for label in labels):
            for link, other in list(links.links_of(results[own].memory)):
                if other in waiting:
                    link.follow(results[own].memory)

    def _restore_place(
        self, slot: Slot, results: dict[Label, Value], everything: dict[Label, Carry]
    ) -> None:
        (place, contents), found = slot, self._carries
        is_variable = found.variables.get(place.name) is place
        leaves = list(contents.leaves)
        for i in range(len(leaves)):
            if (label := (place.identity, i)) not in results:
                continue
            leaves[i] = value = results[label]
            if i == 0 and found.surely_runs and found.ends[label] is True:
                leaves[i] = True
            elif not isinstance(everything[label].initial, Tracer) and not _is_linked(value):
                leaves[i] = facts.settled(value, facts.CHEAP if is_variable else facts.AFFORDABLE)
        value = contents.rebuilt(leaves)
        if place.name == JUMP and is_variable:
            kinds = self._jumps | joins.jump_kinds(place.get())
            is_endless = self._steps is None and self._is_endless
            value = joins.as_jump(value, kinds - {Jump.NONE} if is_endless else kinds)
        if contents.containers:
            containers = contents_of(value, contents.whole).containers
            if place.identity in found.has_older_containers:
                joins.freeze(place.name, *contents.containers, *containers)
            else:
                for container in containers:
                    regions.made(container)
        if is_variable:
            place.set(value)
        else:
            regions.assign(place, value)

    def run(self, is_endless: Callable[[], bool] = lambda: False) -> None:
        """Trace the loop and make its changes. `is_endless()` says that only a jump ends it."""
        found, own_calls = self._carries, state.session.own_calls
        self._take_over_findings()
        closure = self._trace()
        assert self.region is not None
        if self._is_optional and state.session.handlers and closure.graph.has_effect:
            raise Unroll(self.region, "may raise inside a try statement")
        self._is_endless = is_endless()
        everything = found.carried | found.late
        found.remember_names(self._visible)
        with source.operating(source.caller("for" if self._steps else "while")):
            body = self._as_body(closure, everything)
            if self._is_optional and self._is_python_alone(body, everything):
                self.needs_no_hooks = not closure.graph.size_names()
                self.needs_no_hooks &= state.session.own_calls == own_calls
                raise Unroll(self.region, "involves no traced value")
            results = self._bind(body, everything)
            self.is_bound = True
            self._restore_arrays(results, everything)
        found.unbind_dead()
        for slot in (*found.slots.values(), *found.late_slots):
            self._restore_place(slot, results, everything)
        for place, value in found.unavailable:
            place.set(value)
        if self._growth is not None:
            self._growth.finish(results)
