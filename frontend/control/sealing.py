"""From a trace in which extents are open to a graph in which `sized` nodes define them.

While a function is traced, an array with a run-time length is one among the others. When the trace
ends, each stretch of nodes through which such arrays live becomes the body of a `sized` node. No
pass or transform can then part an array from its length.
"""

from __future__ import annotations

import collections
import linecache
import re
from collections.abc import Iterable, Sequence

import numpy as np

from tensmith.errors import ShapeError, TraceError
from tensmith.frontend.control.sized import sealed, sized_p
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Extent, current_scope, size_value
from tensmith.frontend.transforms import extents

# These cost nothing where they are read, but would have to be stored to enter a body.
_VIEWS = frozenset("broadcast reshape transpose slice dynamic_slice iota".split())


def check_when_called(margin: Size, message: str, error: type[ShapeError]) -> None:
    """Make the call raise where a condition that a type rule could not decide turns out false."""
    scope = current_scope()
    if scope is None or any(margin in outer.checked for outer in scope.outwards()):
        return
    scope.checked.add(margin)
    defined = [extent for outer in scope.outwards() for extent in outer.extents.values()]
    lengths = {str(extent.size): extent.size for extent in defined}
    shown: list[Size] = []

    def field(found: re.Match[str]) -> str:
        shown.append(lengths[found[0]])
        return "{}"

    # An extent's name means nothing to the user, so the message shows its value in that call.
    text = message.replace("{", "{{").replace("}", "}}")
    if lengths:
        text = re.sub("|".join(map(re.escape, sorted(lengths, key=len, reverse=True))), field, text)
    fail_if(e.lt(size_value(margin), np.int64(0)), error, text, *shown)


def _refuse_escape(outputs: Iterable[Var], defined: dict[str, Extent]) -> None:
    for var in outputs:
        for name in extents.in_type(var.type):
            if name in defined:
                source = defined[name].source
                assigned = re.match(r"\s*(\w+) *=[^=]", linecache.getline(source.file, source.line))
                subject = repr(assigned[1]) if assigned else "this array"
                error = TraceError(
                    f"the length of {subject} depends on traced values, so it cannot be a result, "
                    "be carried by a loop or leave a branch; reduce it, or write it into an array "
                    "of fixed shape (out[:n] = x). For a fixed length use ts.dynamic_slice, for a "
                    "mask ts.where(mask, x, other), and for a number static_argnums"
                )
                error.locate(source.operation, "tracing", source.location)
                raise error


class _Sealer:
    """The nodes of a graph, in which `sized` nodes replace others one extent after another.

    A `sized` node takes over the very variables that its nodes made, so no later node changes.

    `nodes` has what now stands at each place of the graph. `readers` has None for an output.
    `speaking` lists the nodes that mention each extent, and the `enclosed` ones are in a body.
    """

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[list[Node]] = [[node] for node in graph.nodes]
        self.readers: dict[Var, list[Node | None]] = collections.defaultdict(list)
        self.place: dict[Node, int] = {}
        self.speaking: dict[str, list[Node]] = collections.defaultdict(list)
        self.enclosed: set[Node] = set()
        for place, node in enumerate(graph.nodes):
            self._register(node, place)
        for var in graph.outputs:
            self.readers[var].append(None)

    def _register(self, node: Node, place: int) -> None:
        self.place[node] = place
        for var in node.operands:
            self.readers[var].append(node)
        for name in extents.in_node(node):
            self.speaking[name].append(node)

    def _stretches(self, name: str) -> list[tuple[int, int]]:
        """List the first and last place of each run of nodes that arrays with an extent link."""
        spans = []
        for node in self.speaking[name]:
            if node not in self.enclosed:
                linking = [var for var in node.results if name in extents.in_type(var.type)]
                readers = [n for v in linking for n in self.readers[v] if n not in self.enclosed]
                places = [self.place[other] for other in (node, *readers) if other is not None]
                spans.append((min(places), max(places)))
        merged: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if merged and first <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return merged

    def seal(self, name: str, length: Var) -> None:
        """Put every node that speaks of the extent `name` into a body."""
        speaking = set(self.speaking[name])
        for first, last in self._stretches(name):
            inside: list[Node] = []
            made: set[Var] = set()
            acts = False
            for place in range(first, last + 1):
                outside = []
                for node in self.nodes[place]:
                    reads_inside = not made.isdisjoint(node.operands)
                    follows_effect = acts and node.has_effect
                    if node in speaking or reads_inside or follows_effect:
                        inside.append(node)
                        made.update(node.results)
                        acts |= node.has_effect
                    else:
                        outside.append(node)
                self.nodes[place] = outside
            self.enclosed.update(inside)
            self.nodes[last].append(self._enclose(inside, name, length))
            self._register(self.nodes[last][-1], last)

    def _enclose(self, inside: Sequence[Node], name: str, length: Var) -> Node:
        """Return the `sized` node that runs these nodes, and gives what is read outside them."""
        results = [
            var
            for node in inside
            for var in node.results
            if any(reader not in self.enclosed for reader in self.readers[var])
        ]
        nodes = [*_views_read(inside), *inside]
        made = {var for node in nodes for var in node.results}
        read = list(dict.fromkeys(v for node in nodes for v in node.operands if v not in made))
        extent, body = sealed(Graph(read, nodes, results), name)
        params = {"extent": extent, "branches": (body,)}
        node = Node(sized_p, [length, *read], params, [], inside[-1].source)
        node.results = tuple(results)
        for var in results:
            var.node = node
        return node


def _views_read(nodes: Sequence[Node]) -> list[Node]:
    """Return, in order, the views and scalar constants that `nodes` read from outside."""
    found: set[Node] = set()
    own = set(nodes)
    stack = [var for node in nodes for var in node.operands]
    while stack:
        node = stack.pop().node
        if node is not None and node not in own and node not in found:
            name, is_single = node.primitive.name, node.results[0].type.size == 1
            is_free = name == "constant" if is_single else name in _VIEWS
            if is_free:
                found.add(node)
                stack += node.operands
    return sorted(found, key=lambda node: node.serial)


def seal(graph: Graph, defined: Iterable[Extent]) -> Graph:
    """Return a graph that does the same, with a `sized` node wherever one of these is used."""
    by_name = {extent.name: extent for extent in defined}
    _refuse_escape(graph.outputs, by_name)
    sealer = _Sealer(graph)
    # The newest comes first, since its bound and its length may need the older ones.
    for extent in reversed(by_name.values()):
        sealer.seal(extent.name, extent.length)
    nodes = [node for group in sealer.nodes for node in group]
    # The copy numbers the nodes in their new order.
    pruned = Graph(graph.inputs, nodes, graph.outputs).pruned()
    return extents.substituted(pruned, {}, same_inputs=True)
