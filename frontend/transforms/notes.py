"""Rewriting a graph while notes on its values flow along with them, through loops and branches.

A note has a static part, which is a set of bits, and may have a companion: an array of the value's
shape that is computed at run time. A carry's note is the union of its notes in all steps.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from tensmith.frontend.graph import Graph, Node, Type, map_bodies
from tensmith.frontend.tracing import Value, interpret, replay, trace_closed
from tensmith.frontend.transforms.bodies import layout_of, resized


@dataclasses.dataclass(slots=True)
class Noted:
    """A value and its note."""

    value: Value
    bits: int = 0
    companion: Value | None = None


class _State(NamedTuple):
    """What is known of a note while tracing."""

    bits: int = 0
    accompanied: bool = False

    def union(self, other: _State) -> _State:
        return _State(self.bits | other.bits, self.accompanied or other.accompanied)


def all_bits(items: Iterable[Noted]) -> int:
    """Return the union of the static notes."""
    bits = 0
    for item in items:
        bits |= item.bits
    return bits


def replay_noted(node: Node, operands: Sequence[Noted], bits: int = 0) -> list[Noted]:
    """Apply a node to the values. The results that have derivatives get `bits`."""
    pairs = zip(replay(node, [x.value for x in operands]), node.results, strict=True)
    return [Noted(value, bits if var.type.dtype.kind in "fc" else 0) for value, var in pairs]


def _regrouped(values: Iterable[Value], states: Iterable[_State]) -> list[Noted]:
    """Undo `Rewriter._flattened`."""
    rest = iter(values)
    return [Noted(next(rest), bits, next(rest) if has else None) for bits, has in states]


def _width(states: Iterable[_State]) -> int:
    """Count the values and their companions."""
    return sum(1 + state.accompanied for state in states)


class Rewriter:
    """A pass over a graph. `step` rewrites each node but the loops, branches and calls."""

    # The dtype of the companions, or None for that of their values.
    companion_dtype: ClassVar[Any] = None
    companions_enter_bodies: ClassVar[bool] = True

    def step(self, node: Node, operands: list[Noted]) -> list[Noted]:
        """Apply a node to its operands, and give notes to its results."""
        raise NotImplementedError

    def blank(self, value: Value) -> Value:
        """Return the companion that means the same as none."""
        raise NotImplementedError

    def carried(self, bits: int) -> int:
        """Return what is left of a static note when it passes from one step to the next."""
        return bits

    def run(self, graph: Graph, arguments: Sequence[Noted]) -> list[Noted]:
        """Inline `graph`, rewritten, into the open scope."""

        def step(node: Node, operands: list[Noted]) -> list[Noted]:
            return (self._enter if node.primitive.split else self.step)(node, operands)

        return interpret(graph, arguments, step)

    def rewritten(self, graph: Graph, bits: Iterable[int]) -> Graph:
        """Return `graph` rewritten, given a static note for each input."""

        def function(*arguments: Value) -> list[Value]:
            return [x.value for x in self.run(graph, list(map(Noted, arguments, bits)))]

        return trace_closed(function, graph.input_types).pruned()

    def _state(self, x: Noted) -> _State:
        return _State(x.bits, self.companions_enter_bodies and x.companion is not None)

    def _flattened(self, items: Iterable[Noted], states: Iterable[_State]) -> list[Value]:
        """List the values, each followed by its companion if its state has one."""
        flat = []
        for x, state in zip(items, states, strict=True):
            flat.append(x.value)
            if state.accompanied:
                flat.append(self.blank(x.value) if x.companion is None else x.companion)
        return flat

    def _body(
        self, body: Graph, given: Sequence[_State], least: Sequence[_State]
    ) -> tuple[Graph, list[_State]]:
        """Rewrite a body for inputs in the `given` states. Its outputs have at `least` those."""
        states: list[_State] = []

        def function(*arguments: Value) -> list[Value]:
            outputs = self.run(body, _regrouped(arguments, given))
            states.extend(map(_State.union, map(self._state, outputs), least))
            return self._flattened(outputs, states)

        types = []
        for type, state in zip(body.input_types, given, strict=True):
            companion = Type(type.shape, self.companion_dtype or type.dtype)
            types += [type, companion] if state.accompanied else [type]
        return trace_closed(function, types).pruned(), states

    def _enter(self, node: Node, operands: list[Noted]) -> list[Noted]:
        """Rewrite the bodies of a loop, a branch or a call, and apply it.

        Notes only grow. So the bodies are rewritten until the carry's notes stay as they are, and
        all bodies give companions to the same results.
        """
        layout, test = layout_of(node), node.params.get("cond")
        control, consts, carry, xs = layout.operands([self._state(x) for x in operands])
        results = carry + [_State()] * (len(node.results) - len(carry))
        while True:
            given = consts + carry + xs
            made = {b: self._body(b, given, results) for b in node.bodies() if b is not test}
            for _, states in made.values():
                results = list(map(_State.union, results, states))
            passed = [state._replace(bits=self.carried(state.bits)) for state in results]
            carry, before = list(map(_State.union, carry, passed)), carry
            accompanied = {tuple(state.accompanied for state in own) for _, own in made.values()}
            if carry == before and len(accompanied) == 1:
                break
        if test is not None:
            made[test] = self._body(test, given, [_State()])
        params = map_bodies(node.params, lambda body: made[body][0])
        params = resized(params, _width(consts), _width(carry))
        if "batched" in params:
            pairs = zip(params["batched"], given, strict=True)
            params["batched"] = tuple(flag for flag, own in pairs for _ in range(_width([own])))
        flat = self._flattened(operands, control + given)
        return _regrouped(node.primitive.apply(flat, params), results)
