"""The stage that runs a chain of passes tile by tile, where a cost model says that this pays.

What the passes hand to each other then stays in the cache, and takes memory for a tile only. A
reduction that feeds another is fused with it in this way. Tiles follow from the sizes alone, so
the number of threads changes no result.
"""

from __future__ import annotations

import collections
import heapq
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, map_bodies
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.row_chains import Chain, ChainFinder, is_uncached
from tensmith.lowering.schedule.storage import byte_size
from tensmith.lowering.schedule.tile_body import Nodes, tiles_p
from tensmith.lowering.schedule.tile_costs import plan_tiles
from tensmith.lowering.target import Target


class _Loop(NamedTuple):
    """A `tiles` node to be, and the chain that it stands for."""

    chain: Chain
    operands: Sequence[Var]
    params: Mapping[str, Any]


def tile_rows(graph: Graph, target: Target) -> Graph:
    """Return an equivalent graph, or `graph` if no chain in it or in its bodies is worth tiles."""
    results = (var for node in graph.walk() for var in node.results)
    if not any(map(_is_large, results)) and not any(map(is_uncached, graph.inputs)):
        return graph
    new_params = {}
    for node in graph.nodes:
        tiled = {body: tile_rows(body, target) for body in node.bodies()}
        if any(new is not old for old, new in tiled.items()):
            new_params[node] = map_bodies(node.params, tiled.__getitem__)
    # What the type rules cannot decide about symbolic sizes held for the whole arrays already.
    with sizes.collect_requirements():
        loops = _loops(graph, target)
        return _rebuilt(graph, loops, new_params) if loops or new_params else graph


def _is_large(var: Var) -> bool:
    return estimated_size(byte_size(var.type)) >= heuristics.LEAST_SEARCHED_BYTES


def _loops(graph: Graph, target: Target) -> list[_Loop]:
    finder, loops = ChainFinder(graph), []
    for chain in finder.chains():
        # Memory for a length that depends on values is set aside at its bound, not by tiles.
        if any(sizes.has_extent(node.results[0].type.size) for node in chain.members):
            continue
        if plan := plan_tiles(finder, chain, target):
            body, rows_last = plan
            numbers = body.graph.numbering()
            params = {
                "body": body.graph,
                "length": chain.length,
                "rows": body.rows,
                "partial": tuple(chain.axis_of(var) is None for var in chain.exported),
                "rows_last": tuple((numbers[var], axis) for var, axis in rows_last.items()),
            }
            loops.append(_Loop(chain, body.operands, params))
    return loops


def _in_order(graph: Graph, loops: Sequence[_Loop]) -> list[Node | _Loop]:
    """Order the loops and the nodes that are still needed, as they were but for what must wait."""
    items: list[Node | _Loop] = list(graph.nodes)
    position = {node: number for number, node in enumerate(graph.nodes)}
    for loop in loops:
        *_, last = loop.chain.members
        items[position[last]] = loop
        position.update(dict.fromkeys(loop.chain.members, position[last]))
    effects = [position[node] for node in graph.nodes if node.has_effect]
    previous_effect = dict(zip(effects[1:], effects, strict=False))

    def makers(values: Sequence[Var]) -> set[int]:
        return {position[var.node] for var in values if var.node in position}

    awaited: dict[int, set[int]] = {}
    followers: dict[int, list[int]] = collections.defaultdict(list)
    needed = [*makers(graph.outputs), *effects]
    while needed:
        if (number := needed.pop()) not in awaited:
            awaited[number] = makers(items[number].operands)
            if number in previous_effect:
                awaited[number].add(previous_effect[number])
            for earlier in awaited[number]:
                followers[earlier].append(number)
                needed.append(earlier)
    ready, order = sorted(number for number in awaited if not awaited[number]), []
    while ready:
        number = heapq.heappop(ready)
        order.append(items[number])
        for follower in followers[number]:
            awaited[follower].remove(number)
            if not awaited[follower]:
                heapq.heappush(ready, follower)
    assert len(order) == len(awaited), "chains wait for each other"
    return order


def _rebuilt(
    graph: Graph, loops: Sequence[_Loop], new_params: Mapping[Node, Mapping[str, Any]]
) -> Graph:
    nodes, values = Nodes(), {var: Var(var.type) for var in graph.inputs}
    for item in _in_order(graph, loops):
        operands = [values[var] for var in item.operands]
        if isinstance(item, Node):
            params, types = new_params.get(item, item.params), [var.type for var in item.results]
            nodes.append(Node(item.primitive, operands, params, types, item.source))
            values.update(zip(item.results, nodes[-1].results, strict=True))
            continue
        nodes.source = next(iter(item.chain.members)).source
        results = nodes.apply(tiles_p, operands, item.params)
        for var, result in zip(item.chain.exported, results, strict=True):
            values[var] = _restored(nodes, var, result, item.chain.axis_of(var))
    inputs, outputs = ([values[var] for var in own] for own in (graph.inputs, graph.outputs))
    return Graph(inputs, nodes, outputs)


def _restored(nodes: Nodes, var: Var, result: Var, axis: int | None) -> Var:
    """Make `var` of a loop's result: put the rows back on their axis, or combine the parts."""
    assert var.node is not None
    nodes.source = var.node.source
    if axis is not None:
        return nodes.moved(result, 0, axis)
    return nodes.add("reduce", result, op=var.node.params.get("op", "sum"), axes=(0,))
