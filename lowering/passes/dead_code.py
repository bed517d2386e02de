"""Remove what no output or effect needs, down to single carries and the factors of a matrix.

Liveness is one worklist over every graph at once, so nested loops need no repeated fixpoint.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.frontend.graph import Graph, Node, Var

_CONTROL = ("cond", "while", "scan")
# The result that a factorisation can give alone, and the parameters that ask for that.
_ALONE: dict[str, tuple[int, dict[str, Any]]] = {
    "eigh": (0, {"vectors": False}),
    "eig": (0, {"vectors": False}),
    "svd": (0, {"vectors": "none"}),
    "qr": (-1, {"mode": "r"}),
}


def remove_dead_code(graph: Graph) -> Graph:
    """Return `graph` with all of its inputs and outputs, and nothing dead between them."""
    needs: dict[Var | Node, list[Var | Node]] = collections.defaultdict(list)
    for node in graph.walk():
        if node.primitive.name in _CONTROL:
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
            elif item.primitive.name not in _CONTROL:
                stack += item.operands
    return _rebuild(graph, graph.inputs, graph.outputs, live)


def _link(node: Node, needs: dict[Var | Node, list[Var | Node]]) -> None:
    """Record which values of a control-flow node need which."""
    bodies, params = list(node.bodies()), node.params
    skipped = len(node.operands) - len(bodies[0].inputs)
    needs[node] += node.operands[:skipped]
    for operand, *inputs in zip(node.operands[skipped:], *(b.inputs for b in bodies), strict=True):
        # The bodies share one list of inputs, so they keep or lose each together.
        needs[inputs[0]] += [operand, *inputs]
        for var in inputs[1:]:
            needs[var].append(inputs[0])
    if node.primitive.name == "while":
        needs[node] += params["cond"].outputs
    for body in params["branches"] if "branches" in params else [params["body"]]:
        for result, output in zip(node.results, body.outputs, strict=True):
            needs[result].append(output)
    if "body" in params:
        count = params.get("num_carry", len(node.results))
        carries = params["body"].inputs[params["num_consts"] :]
        for result, carry in zip(node.results[:count], carries, strict=False):
            needs[result].append(carry)
            needs[carry].append(result)


def _rebuild(
    graph: Graph, inputs: Iterable[Var], outputs: Iterable[Var], live: set[Var | Node]
) -> Graph:
    new = {var: Var(var.type) for var in inputs}
    arguments, nodes = list(new.values()), []
    for node in graph.nodes:
        if node in live:
            operands, params, results = node.operands, node.params, node.results
            if node.primitive.name in _CONTROL:
                operands, params, results = _narrowed(node, live)
            elif node.primitive.name in _ALONE and params.get("mode") != "complete":
                wanted, fewer = _ALONE[node.primitive.name]
                if [var for var in results if var in live] == [results[wanted]]:
                    params, results = {**params, **fewer}, (results[wanted],)
            types = [var.type for var in results]
            nodes.append(
                Node(node.primitive, [new[v] for v in operands], params, types, node.source)
            )
            new.update(zip(results, nodes[-1].results, strict=True))
    return Graph(arguments, nodes, [new[var] for var in outputs])


def _narrowed(node: Node, live: set[Var | Node]) -> tuple[Any, Any, Any]:
    """Return the live operands, the parameters and the live results of a control-flow node."""
    used = [var in live for var in next(node.bodies()).inputs]
    wanted = [var in live for var in node.results]

    def kept(values: Sequence[Var], flags: Sequence[bool]) -> list[Var]:
        return [var for var, flag in zip(values, flags, strict=True) if flag]

    def narrow(body: Graph, flags: Sequence[bool] = wanted) -> Graph:
        return _rebuild(body, kept(body.inputs, used), kept(body.outputs, flags), live)

    params = dict(node.params)
    if "branches" in params:
        params["branches"] = tuple(map(narrow, params["branches"]))
    else:
        params["body"] = narrow(params["body"])
        params["num_consts"] = sum(used[: params["num_consts"]])
    if "cond" in params:
        params["cond"] = narrow(params["cond"], [True])
    if "num_carry" in params:
        params["num_carry"] = sum(wanted[: params["num_carry"]])
    skipped = len(node.operands) - len(used)
    return kept(node.operands, [True] * skipped + used), params, kept(node.results, wanted)
