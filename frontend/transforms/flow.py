"""Following the versions of one value through a loop's body, and through the bodies inside it.

A version of an array is the array itself, or what an update makes of an earlier version.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.lists import chosen

# visit(node, which operands are versions, facts) -> whether the result is one
Visit = Callable[[Node, list[bool], Facts], bool]


class Entangled(Exception):
    """A value is used in a way that may link one step to another."""


def _through(node: Node, flags: list[bool], facts: Facts, visit: Visit) -> list[bool]:
    """Follow the flagged operands of a loop or a branch, and flag the results that are versions.

    A version must leave a loop's step in the carry by which it came, and all branches must agree.
    """
    control, consts, carry, xs = layout_of(node).operands(flags)
    if any(control + xs):
        raise Entangled
    results: list[bool] | None = None
    if "branches" not in node.params:
        results = carry + [False] * (len(node.results) - len(carry))
    for body in node.bodies():
        found = follow(body, consts + carry + xs, facts.inside(node, body), visit)
        results = found if results is None else results
        is_condition = body is node.params.get("cond")
        if found != ([False] if is_condition else results):
            raise Entangled
    assert results is not None
    return results


def follow(graph: Graph, flags: Sequence[bool], facts: Facts, visit: Visit) -> list[bool]:
    """Visit each node that reads a version of the flagged input. Flag the outputs that are one."""
    versions = set(chosen(graph.inputs, flags))
    for node in graph.nodes:
        own = [var in versions for var in node.operands]
        if any(own) and node.primitive.layout:
            versions.update(chosen(node.results, _through(node, own, facts, visit)))
        elif any(own) and visit(node, own, facts):
            versions.update(node.results)
    return [var in versions for var in graph.outputs]


def follow_carry(graph: Graph, source: int, target: int, facts: Facts, visit: Visit) -> None:
    """Follow an input, of which only the output `target` may be a version."""
    found = follow(graph, [i == source for i in range(len(graph.inputs))], facts, visit)
    if found != [i == target for i in range(len(graph.outputs))]:
        raise Entangled
