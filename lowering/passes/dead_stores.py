"""Drop the updates that change nothing, and those that the next update overwrites.

The transpose of `x[i:j] += y` reads a window, clears it, and adds what it read back. As in
`algebra`, adding to a part of an array may change the sign of a zero.
"""

from __future__ import annotations

from tensmith.frontend.graph import Graph, Node, Var, made_by, map_bodies
from tensmith.frontend.tracing import Value, interpret, trace_closed
from tensmith.frontend.transforms.windows import is_update, place_of
from tensmith.lowering.passes.loop_analysis import count_uses
from tensmith.lowering.passes.rewrites import splat


def _sets_window(node: Node) -> bool:
    return is_update(node) and node.params.get("mode", "set") == "set" and bool(place_of(node))


def _adds_to_cleared(node: Node) -> bool:
    """Tell whether a scatter adds to the very element that the update before it has cleared."""
    cleared = made_by(node.operands[0], "scatter")
    if cleared is None or node.params.get("mode") != "add" or not _sets_window(cleared):
        return False
    return place_of(cleared) == place_of(node) and bool(splat(cleared.operands[1]) == 0)


def _without_zeros(var: Var) -> Var:
    """Return a value as it was before it was reshaped, or added to zeros."""
    while True:
        if node := made_by(var, "reshape"):
            var = node.operands[0]
        elif (node := made_by(var, "add")) and 0 in map(splat, node.operands):
            var = node.operands[1 if splat(node.operands[0]) == 0 else 0]
        else:
            return var


def _first_bases(graph: Graph) -> dict[Node, Var]:
    """Map each update of a window to the array from before the updates that it makes needless."""
    uses, bases = count_uses(graph), dict[Node, Var]()
    for node in graph.nodes:
        if not (_sets_window(node) or is_update(node) and _adds_to_cleared(node)):
            continue
        old = node.operands[0]
        earlier = old.node if uses[old] == 1 else None
        if earlier is not None and earlier in bases and place_of(earlier) == place_of(node):
            bases[node] = bases[earlier]
        elif _sets_window(node):
            bases[node] = old
    return bases


def _restores(node: Node, base: Var) -> bool:
    """Tell whether an update only writes back what was there before the window was cleared."""
    read = _without_zeros(node.operands[1]).node
    if read is None or is_update(read) or read.operands[:1] != (base,):
        return False
    return place_of(read) == place_of(node)


def drop_dead_stores(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if it has none. Simplify before and after."""
    bases = {node: var for node, var in _first_bases(graph).items() if var is not node.operands[0]}
    params = {n: map_bodies(n.params, drop_dead_stores) for n in graph.nodes if any(n.bodies())}
    if not bases and all(node.params == new for node, new in params.items()):
        return graph

    def function(*arguments: Value) -> list[Value]:
        values = dict(zip(graph.inputs, arguments, strict=True))

        def step(node: Node, operands: list[Value]) -> list[Value]:
            if node not in bases:
                results = node.primitive.apply(operands, params.get(node, node.params))
            elif _restores(node, bases[node]):
                results = [values[bases[node]]]
            else:
                own = {key: "set" if key == "mode" else x for key, x in node.params.items()}
                results = node.primitive.apply([values[bases[node]], *operands[1:]], own)
            values.update(zip(node.results, results, strict=True))
            return results

        return interpret(graph, arguments, step)

    return trace_closed(function, graph.input_types)
