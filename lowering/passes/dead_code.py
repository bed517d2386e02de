"""Remove what no output or effect needs, down to single carries and the factors of a matrix.

Liveness is one worklist over every graph at once, so nested loops need no repeated fixpoint.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.transforms.bodies import layout_of, resized
from tensmith.frontend.transforms.lists import chosen


def remove_dead_code(graph: Graph) -> Graph:
    """Return `graph` with all of its inputs and outputs, and nothing dead between them."""
    needs: dict[Var | Node, list[Var | Node]] = collections.defaultdict(list)
    for node in graph.walk():
        if node.primitive.layout:
            _link(node, needs)
    live: set[Var | Node] = set()
    stack: list[Var | Node] = [*graph.outputs, *(n for n in graph.walk() if n.has_effect)]
    while stack:
        item = stack.pop()
        if item not in live:
            live.add(item)
            stack += needs.get(item, ())
            if isinstance(item, Var):
                stack += [item.node] if item.node else []
            elif item.primitive.layout is None:
                stack += item.operands
    return _rebuild(graph, graph.inputs, graph.outputs, live)


def _link(node: Node, needs: dict[Var | Node, list[Var | Node]]) -> None:
    """Record which values of a control-flow node need which."""
    layout, bodies, test = layout_of(node), list(node.bodies()), node.params.get("cond")
    control, passed = node.operands[: layout.num_control], node.operands[layout.num_control :]
    needs[node] += control
    for operand, *inputs in zip(passed, *(body.inputs for body in bodies), strict=True):
        # The bodies share one list of inputs, so they keep or lose each together.
        needs[inputs[0]] += [operand, *inputs]
        for var in inputs[1:]:
            needs[var].append(inputs[0])
    for body in bodies:
        if body is test:
            needs[node] += body.outputs
            continue
        for result, output in zip(node.results, body.outputs, strict=True):
            needs[result].append(output)
        carries = zip(layout.results(node.results)[0], layout.inputs(body.inputs)[1], strict=True)
        for result, carry in carries:
            needs[result].append(carry)
            needs[carry].append(result)


def _rebuild(
    graph: Graph, inputs: Iterable[Var], outputs: Iterable[Var], live: set[Var | Node]
) -> Graph:
    """Copy the live part of a graph, with only these inputs and outputs."""
    new = {var: Var(var.type) for var in inputs}
    arguments, nodes = list(new.values()), []
    for node in graph.nodes:
        if node in live:
            operands, params, results = _live_part(node, live)
            operands, types = [new[var] for var in operands], [var.type for var in results]
            nodes.append(Node(node.primitive, operands, params, types, node.source))
            new.update(zip(results, nodes[-1].results, strict=True))
    return Graph(arguments, nodes, [new[var] for var in outputs])


class _Part(NamedTuple):
    """The operands and results that a node still needs and gives, and its parameters for that."""

    operands: Sequence[Var]
    params: Mapping[str, Any]
    results: Sequence[Var]


def _live_part(node: Node, live: set[Var | Node]) -> _Part:
    if node.primitive.layout:
        return _live_part_of_control(node, live)
    narrow = node.primitive.narrow
    if narrow and (cheaper := narrow([var in live for var in node.results], **node.params)):
        places, changed = cheaper
        return _Part(node.operands, {**node.params, **changed}, [node.results[i] for i in places])
    return _Part(node.operands, node.params, node.results)


def _live_part_of_control(node: Node, live: set[Var | Node]) -> _Part:
    layout, test = layout_of(node), node.params.get("cond")
    used = [var in live for var in next(node.bodies()).inputs]
    wanted = [var in live for var in node.results]

    def narrow(body: Graph) -> Graph:
        outputs = body.outputs if body is test else chosen(body.outputs, wanted)
        return _rebuild(body, chosen(body.inputs, used), outputs, live)

    consts, carry, _ = layout.inputs(used)
    params = resized(map_bodies(node.params, narrow), sum(consts), sum(carry))
    operands = chosen(node.operands, [True] * layout.num_control + used)
    return _Part(operands, params, chosen(node.results, wanted))
