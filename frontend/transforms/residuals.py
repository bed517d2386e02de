"""Which known values the unknown part of a body saves, and which it computes again.

Saving a value costs memory traffic and recomputing one costs arithmetic, so the cheapest choice
is a minimum cut between the body's inputs and the values that are needed. A cheap step saves its
carry alone, a costly one its results, and one that reads little of a large carry what it read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.transforms.costs import elements, node_cost
from tensmith.frontend.transforms.effects import is_repeatable
from tensmith.frontend.transforms.partial_eval import INVARIANT, TAPED
from tensmith.frontend.transforms.subgraphs import dependents, frontier, varying

# Writing a byte to a tape and reading it back, in the units of `node_cost`.
_TAPE_COST = 0.75
# Not quite free, so that constants and views stay in the body, where fusion can see them.
_HOIST_COST = 1e-3
# Each phase of the search takes linear time. A body that needs more saves what it needs.
_MAX_PHASES = 200

Vertex = Var | Node | str
Network = dict[Vertex, dict[Vertex, float]]


def _levels(network: Network) -> dict[Vertex, int]:
    levels: dict[Vertex, int] = {"needed": 0}
    queue: list[Vertex] = ["needed"]
    for vertex in queue:
        for other, room in network[vertex].items():
            if room > 0 and other not in levels:
                levels[other] = levels[vertex] + 1
                queue.append(other)
    return levels


def _saturate(network: Network, levels: dict[Vertex, int]) -> None:
    """Fill every shortest path: one phase of Dinic's algorithm."""
    ahead = {v: [w for w in network[v] if levels.get(w) == n + 1] for v, n in levels.items()}
    path: list[Vertex] = ["needed"]
    while path:
        vertex, options = path[-1], ahead[path[-1]]
        if vertex == "paid":
            edges = list(zip(path, path[1:], strict=False))
            flow = min(network[v][w] for v, w in edges)
            for v, w in edges:
                network[v][w] -= flow
                network[w][v] += flow
            del path[1:]
        elif not options:
            path.pop()
            if path:
                ahead[path[-1]].pop()
        elif network[vertex][options[-1]] > 0:
            path.append(options[-1])
        else:
            options.pop()


def cheapest_cut(
    graph: Graph,
    needed: list[Var],
    keeping: Callable[[Var], float],
    computing: Callable[[Node], float],
) -> list[Var]:
    """Return the values to keep, so that keeping them and computing `needed` costs the least."""
    network: Network = {"needed": {}, "paid": {}}

    def connect(start: Vertex, end: Vertex, capacity: float) -> None:
        network.setdefault(start, {})[end] = capacity
        network.setdefault(end, {})[start] = 0

    for var in needed:
        connect("needed", var, math.inf)
    for node in reversed(graph.nodes):
        if wanted := [var for var in node.results if var in network]:
            for var in wanted:
                connect(var, node, keeping(var))
            connect(node, "paid", computing(node))
            for var in node.operands:
                connect(node, var, math.inf)
    for var in graph.inputs:
        if var in network:
            connect(var, "paid", keeping(var))

    for _ in range(_MAX_PHASES):
        levels = _levels(network)
        if "paid" not in levels:
            return [var for var in graph.numbering() if var in levels and var.node not in levels]
        _saturate(network, levels)
    return needed


def choose_residuals(
    graph: Graph,
    unknown: Sequence[bool],
    outputs: Sequence[Var],
    prices: Sequence[float],
    *,
    hoists: bool,
) -> list[Var]:
    """Return the known values, inputs among them, from which to compute `outputs`.

    A caller that `hoists` computes invariant residuals outside the loop. For any other they would
    end up on the tape, so it gets none but inputs.
    """
    price = dict(zip(graph.inputs, prices, strict=True))
    changing = varying(graph, [cost != INVARIANT for cost in prices])

    def saving(var: Var) -> float:
        if not (hoists or var in changing or var in price):
            return math.inf
        size = elements(var) * var.type.dtype.itemsize
        return _HOIST_COST + _TAPE_COST * size * price.get(var, TAPED if var in changing else 0)

    def computing(node: Node) -> float:
        if not is_repeatable(node):
            return math.inf
        return node_cost(node) if hoists or node.results[0] in changing else 0

    return cheapest_cut(
        graph, frontier(graph, dependents(graph, unknown), outputs), saving, computing
    )
