"""Reads of a scan's carry that no later write touches, and that so could read its last value.

Most loops over elements fill an array once: a factorisation, a substitution, a table. Reverse mode
then finds what each step read in the result, where a tape would take a dimension more.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, ancestors
from tensmith.frontend.tracing import Tracer, Value, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms.bodies import Layout, layout_of, with_consts
from tensmith.frontend.transforms.costs import elements
from tensmith.frontend.transforms.effects import is_repeatable
from tensmith.frontend.transforms.facts import Facts, stepping
from tensmith.frontend.transforms.flow import Entangled, follow_carry
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.transforms.lists import cut
from tensmith.frontend.transforms.sums import is_integer
from tensmith.frontend.transforms.windows import Box, box_of, is_update, window_of

# A smaller array is saved as quickly as the loop is run again.
_SMALL = 32
# Each read is compared with each write, so a body with more accesses than these is left alone.
_MOST_ACCESSES = 64


class _Accesses:
    """The nodes that read or update the versions of one array."""

    def __init__(self) -> None:
        self.nodes: set[Node] = set()

    def visit(self, node: Node, own: Sequence[bool], _: Facts) -> bool:
        if node in self.nodes or len(self.nodes) == _MOST_ACCESSES:
            raise Entangled
        if own[0]:
            self.nodes.add(node)
        return own[0] and is_update(node)

    def writes(self, nodes: Sequence[Node], facts: Facts) -> Iterator[Box]:
        """Yield where these nodes write, in any step of the loops among them."""
        for node in nodes:
            if node in self.nodes and is_update(node):
                window = window_of(node)
                yield () if window is None else box_of(node, window, facts)
            for body in node.bodies() if node.primitive.layout else ():
                yield from self.writes(body.nodes, facts.inside(node, body))

    def settled(self, graph: Graph, facts: Facts, later: Sequence[Box]) -> Iterator[Node]:
        """Yield the reads that are clear of the `later` writes, and of those that follow them."""
        later = list(later)
        for node in reversed(graph.nodes):
            window = window_of(node) if node in self.nodes and not is_update(node) else None
            if window is not None:
                box = box_of(node, window, facts)
                if all(_is_clear(box, other) for other in later):
                    yield node
            own = list(self.writes([node], facts))
            if node.primitive.name == "scan":
                yield from self.in_scan(node.params, layout_of(node), node.operands, facts, later)
            elif node.primitive.layout:
                again = own if node.primitive.name == "while" else []
                for body in node.bodies():
                    yield from self.settled(body, facts.inside(node, body), later + again)
            later += own

    def in_scan(
        self,
        params: Mapping[str, Any],
        layout: Layout,
        operands: Sequence[Var],
        outer: Facts,
        later: Sequence[Box],
    ) -> Iterator[Node]:
        """Do what `settled` does for a scan's body, given the writes that follow the scan."""
        now = stepping(params, layout, operands, outer)
        future = stepping(params, layout, operands, outer, after=now.step)
        coming = self.writes(params["body"].nodes, future.facts)
        return self.settled(params["body"], now.facts, [*later, *coming])


def _need_a_long_tape(graph: Graph, reads: Collection[Node]) -> bool:
    """Tell whether one step makes many of these reads: of a run-time length, or in a loop."""
    loops = [node for node in graph.walk() if node.primitive.name in ("scan", "while")]
    looped = {node for loop in loops for body in loop.bodies() for node in body.walk()}
    return any(node in looped or sizes.has_extent(node.results[0].type.size) for node in reads)


def _last_version(graph: Graph, current: Var) -> Var:
    """Follow an input through its updates. Raise `Entangled` if any version outlives the next."""
    stale: set[Var] = set()
    for node in graph.nodes:
        places = [i for i, var in enumerate(node.operands) if var is current]
        enters_body_twice = node.primitive.layout is not None and len(places) > 1
        if enters_body_twice or not stale.isdisjoint(node.operands):
            raise Entangled
        result = 0 if is_update(node) and 0 in places else None
        if node.primitive.layout and places:
            result = _handed_on(node, places[0] - layout_of(node).num_control)
        if result is not None:
            stale.add(current)
            current = node.results[result]
    if not stale.isdisjoint(graph.outputs):
        raise Entangled
    return current


def _handed_on(node: Node, place: int) -> int | None:
    """Return which result of a loop or a branch is the last version of one input of its bodies."""
    result = None
    for body in node.bodies():
        last = _last_version(body, body.inputs[place])
        if last in body.outputs:
            result = body.outputs.index(last)
        elif last is not body.inputs[place]:
            raise Entangled
    return result


def _is_clear(a: Box, b: Box) -> bool:
    """Tell whether two boxes are certain not to overlap, because they lie apart on some axis."""
    return any(x and y and x.is_clear_of(y) for x, y in zip(a, b, strict=False))


def _facts_of(variables: Sequence[Var]) -> Facts:
    """Return what the open trace tells about the integers among these values."""
    nodes = ancestors(variables, lambda var: not is_integer(var))
    read = [*variables, *(var for node in nodes for var in node.operands)]
    made = {var for node in nodes for var in node.results}
    return Facts(Graph(dict.fromkeys(var for var in read if var not in made), nodes, ()))


def settled_reads(
    params: Mapping[str, Any], layout: Layout, operands: Sequence[Value], skipped: Sequence[bool]
) -> dict[int, set[Node]]:
    """Find the settled reads of each carry that is not `skipped`, where they are worth having."""
    body: Graph = params["body"]
    carry = layout.inputs(body.inputs)[1]
    arrays = [i for i, var in enumerate(carry) if is_inexact(var.type) and elements(var) > _SMALL]
    arrays = [i for i in arrays if not skipped[i]]
    is_nested = any(node.primitive.layout for node in body.nodes)
    if not (arrays and is_nested and all(map(is_repeatable, body.nodes))):
        return {}
    variables = [x.read() if isinstance(x, Tracer) else Var(type_of(x)) for x in operands]
    outer, found = _facts_of(variables), {}
    for i in arrays:
        accesses = _Accesses()
        try:
            follow_carry(body, layout.num_consts + i, i, Facts(body), accesses.visit)
            if _last_version(body, carry[i]) is not body.outputs[i]:
                continue
        except Entangled:
            continue
        reads = set(accesses.in_scan(params, layout, variables, outer, []))
        if _need_a_long_tape(body, reads):
            found[i] = reads
    return found


def reading_from_consts(body: Graph, layout: Layout, reads: Mapping[int, set[Node]]) -> Graph:
    """Return a scan's body with a first input for each of these carries, for its `reads`."""
    carry = layout.inputs(body.input_types)[1]
    places = {node: place for place, nodes in enumerate(reads.values()) for node in nodes}

    def rewritten(graph: Graph) -> Graph:
        def function(*arguments: Value) -> list[Value]:
            arrays, own = cut(arguments, len(reads))

            def step(node: Node, operands: list[Value]) -> list[Value]:
                if node in places:
                    return replay(node, [arrays[places[node]], *operands[1:]])
                if any(inner in places for body in node.bodies() for inner in body.walk()):
                    return with_consts(node, arrays, operands, rewritten)
                return replay(node, operands)

            return interpret(graph, own, step)

        return trace_closed(function, [*(carry[i] for i in reads), *graph.input_types])

    return rewritten(body)
