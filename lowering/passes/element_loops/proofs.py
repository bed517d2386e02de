"""Mark the scalar indices that are proved to be in range, so that they are not clamped.

A clamp is two more operations on each access, and hides from LLVM how an address moves. Memory
safety rests on these marks, so this runs after the passes that rewrite loops, and trusts no mark
that it did not make.

In a loop, the index of a single element that has no proof is wrapped and clamped behind a branch.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, made_by, map_bodies
from tensmith.frontend.primitives.definition import INTEGER, define
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, interpret, size_value, trace_closed
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.windows import indices_of, window_of
from tensmith.lowering.passes.rewrites import splat

# `within(index, highest)` is `index`, which is certain to be from 0 to `highest`.
within_p = define("within", lambda index, highest: index, INTEGER, cost=0)
# These two are quick for an index that they leave as it is. The axis must have an element.
# Their cost keeps fusion from repeating their branches.
wrapped_p = define("wrapped", lambda i, size: np.where(i < 0, i + size, i), INTEGER, cost=10)
clamped_p = define("clamped", lambda i, highest: np.clip(i, 0, highest), INTEGER, cost=10)


class Wrapping(NamedTuple):
    """The operands of `given + size if given < 0 else given`."""

    given: Var
    size: Var


def wrapping_of(var: Var) -> Wrapping | None:
    """Recognise an index that is counted from the end if it is negative."""
    if not (choice := made_by(var, "select")):
        return None
    test, moved, index = choice.operands
    less, added = made_by(test, "lt"), made_by(moved, "add")
    if less and added and less.operands[0] is added.operands[0] is index:
        return Wrapping(index, added.operands[1]) if splat(less.operands[1]) == 0 else None
    return None


def _proved(node: Node, facts: Facts) -> dict[int, Size]:
    """Map the place of each index that needs no clamp, and is no constant, to its highest value."""
    found = {}
    for place, highest in indices_of(node).items():
        index = facts.sums[node.operands[place]]
        if index.terms and index.at_least(0) and index.at_most(facts.of_size(highest)):
            found[place] = highest
    return found


def _tested(node: Node, facts: Facts, proved: dict[int, Size]) -> dict[int, Size]:
    """Do what `_proved` does for the other indices, if a node reads or writes one element."""
    return {
        place: highest
        for place, highest in indices_of(node).items()
        if place not in proved
        and facts.sums[node.operands[place]].terms
        and sizes.product(window_of(node) or ()) == 1
    }


def _marked(graph: Graph, facts: Facts, *, in_loop: bool) -> Graph:
    proved = {node: _proved(node, facts) for node in graph.nodes}
    tested = {node: _tested(node, facts, proved[node]) for node in graph.nodes if in_loop}

    def inside(node: Node, body: Graph) -> Graph:
        is_loop = node.primitive.name in ("scan", "while")
        return _marked(body, facts.inside(node, body), in_loop=in_loop or is_loop)

    params = {
        node: map_bodies(node.params, lambda body: inside(node, body))
        for node in graph.nodes
        if node.primitive.layout
    }
    has_marks = any(node.primitive is within_p for node in graph.nodes)
    has_marks = has_marks or any(proved.values()) or any(tested.values())
    if not has_marks and all(node.params == new for node, new in params.items()):
        return graph

    def function(*arguments: Value) -> list[Value]:
        values = dict(zip(graph.inputs, arguments, strict=True))

        @functools.cache
        def wrapped(index: Var, highest: Size) -> Value:
            wrap = wrapping_of(index)
            if wrap is None or not facts.sums[wrap.size].equals(facts.of_size(highest + 1)):
                return values[index]
            return wrapped_p.bind(values[wrap.given], size_value(highest + 1))

        @functools.cache
        def clamped(index: Var, highest: Size) -> Value:
            return clamped_p.bind(wrapped(index, highest), size_value(highest))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            for place, highest in tested.get(node, {}).items():
                index = node.operands[place]
                # A scatter drops what is out of range, and tests that with a branch already.
                if node.primitive.name == "scatter":
                    operands[place] = wrapped(index, highest)
                else:
                    operands[place] = within_p.bind(clamped(index, highest), size_value(highest))
            for place, highest in proved[node].items():
                operands[place] = within_p.bind(operands[place], size_value(highest))
            if node.primitive is within_p:
                results = operands[:1]
            else:
                results = node.primitive.apply(operands, params.get(node, node.params))
            values.update(zip(node.results, results, strict=True))
            return results

        return interpret(graph, arguments, step)

    return trace_closed(function, graph.input_types).pruned()


def mark_proved_indices(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has no such index."""
    return _marked(graph, Facts(graph), in_loop=False)
