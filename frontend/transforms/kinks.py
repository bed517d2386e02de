"""Differentiating a derivative that passes through `abs`, `max` or `min`.

At a tie the first derivative is the mean of the two sides. That is exact where the whole function
is smooth, but it gives `abs(x) * abs(x)` a second derivative of 0. Either side alone is exact to
every order, provided that all kinks take the same one: `abs(x)` and `abs(-x)` must disagree. So the
graph is also run at a point nearby, and each tie is decided as it falls there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.links import borrow, kink_formula, kink_p
from tensmith.frontend.primitives.shape import full_like, iota, reshape
from tensmith.frontend.tracing import Value, replay, trace_closed, type_of
from tensmith.frontend.transforms.effects import is_repeatable, silenced
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.transforms.notes import Noted, Rewriter, replay_noted
from tensmith.frontend.transforms.subgraphs import call

_SLOPES = "sign", "share"
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def _nearby(x: Value, seed: int) -> Value:
    """Move each element up a little, each by another amount, so that no tie survives by chance."""
    type, dtype = type_of(x), e.real_dtype(type_of(x).dtype)
    places = e.convert(reshape(iota(type.size), type.shape), np.float64)
    turns = e.times(e.add(places, full_like(places, math.sqrt(seed + 2))), _GOLDEN_RATIO)
    spread = e.convert(e.add(e.sub(turns, e.floor(turns)), full_like(turns, 1)), dtype)
    # The square of this step still shows beside 1, as it must in `1 - cos(x)`.
    step = e.times(e.mul(spread, e.one_for_zero(e.abs_(x))), float(np.finfo(dtype).eps) ** (1 / 3))
    return e.add(x, e.complex_(step, e.times(step, 1 / _GOLDEN_RATIO)) if e.is_complex(x) else step)


class _OneSide(Rewriter):
    """A value's companion is what it would be at the point nearby."""

    def blank(self, value: Value) -> Value:
        return value

    def step(self, node: Node, operands: list[Noted]) -> list[Noted]:
        moves = any(x.companion is not None for x in operands)
        if not moves or node.has_effect or node.primitive is e.stop_gradient_p:
            return replay_noted(node, operands)
        here = [x.value for x in operands]
        near = [x.value if x.companion is None else x.companion for x in operands]
        if node.primitive is kink_p:
            return [_decided(here, near, **node.params)]
        pairs = zip(replay(node, here), replay(node, near), strict=True)
        return [Noted(x, companion=moved if is_inexact(type_of(x)) else None) for x, moved in pairs]


def _decided(here: list[Value], near: list[Value], *, part: str) -> Noted:
    tie = e.eq(here[0], here[1] if len(here) == 2 else full_like(here[0], 0))
    # A point nearby may be outside the domain, and then it decides nothing.
    tie = e.and_(tie, e.and_(e.eq(near[0], near[0]), e.eq(near[-1], near[-1])))
    sides = [e.select(tie, moved, x) for x, moved in zip(here, near, strict=True)]
    if part in _SLOPES:
        return Noted(kink_formula(*sides, part=part), companion=kink_formula(*near, part=part))
    if part == "abs":
        surrogate = e.mul(here[0], e.sign(sides[0]))
    else:
        orders = (sides[::-1], sides) if part == "max" else (sides, sides[::-1])
        surrogate = e.add(*map(e.scale, here, [kink_formula(*xs, part="share") for xs in orders]))
    value = borrow(kink_formula(*here, part=part), surrogate)
    return Noted(value, companion=kink_formula(*near, part=part))


def from_one_side(graph: Graph, wrt: Sequence[bool]) -> Graph:
    """Return a graph with the same values, whose derivatives take each `kink` from one side."""
    parts = {node.params["part"] for node in graph.pruned().walk() if node.primitive is kink_p}
    if parts.isdisjoint(_SLOPES) or not all(map(is_repeatable, graph.nodes)):
        return graph

    def function(*arguments: Value) -> list[Value]:
        fixed = [e.stop_gradient(x) for x in arguments]
        values = call(graph, fixed)
        noted = [
            Noted(x, companion=_nearby(fixed[i], i) if wrt[i] and is_inexact(x.type) else None)
            for i, x in enumerate(arguments)
        ]
        pairs = zip(values, _OneSide().run(silenced(graph), noted), strict=True)
        return [borrow(x, sided.value) if is_inexact(type_of(x)) else x for x, sided in pairs]

    return trace_closed(function, graph.input_types).pruned()
