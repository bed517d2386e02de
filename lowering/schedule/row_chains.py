"""Finding chains of passes that share an axis, along which they can go tile by tile.

Only the nodes whose results fusion would store are *members* of a chain. The fused nodes between
them are computed again wherever they are read, as they would be anyway.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.frontend.transforms.windows import UPDATES
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.merging import merge_groups
from tensmith.lowering.schedule.row_axes import RowAxis, row_axes
from tensmith.lowering.schedule.storage import estimated_bytes

# Some rows of a value, along an axis, or with None all of it.
Rows: TypeAlias = tuple[Var, int | None]
Members: TypeAlias = dict[Node, RowAxis]


class Footprint(NamedTuple):
    """The stored values that a node reads for some of its rows: by rows, and whole."""

    rows: Mapping[Var, int]
    whole: frozenset[Var]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Chain:
    """Members in the graph's order, that nothing outside the chain has to come between.

    `exported` has those of their results that are read outside.
    """

    length: Size
    members: Members
    exported: list[Var]

    def axis_of(self, var: Var) -> int | None:
        """Return the axis of the rows in a member's result, or None if it combines them."""
        assert var.node is not None
        return self.members[var.node].result


def operand_rows(node: Node, axis: RowAxis) -> list[Rows]:
    """List what some rows of a node read of its operands."""
    pairs = enumerate(zip(node.operands, axis.operands, strict=True))
    return [rows for place, rows in pairs if place != axis.counter]


def is_uncached(var: Var) -> bool:
    """Tell whether an array is so large that each pass over it comes from memory."""
    return estimated_bytes(var) >= heuristics.UNCACHED_BYTES


def _may_contract(node: Node) -> bool:
    """Tell whether a node may take in a product unrounded, which depends on what is around it."""
    operands = [var.node.primitive.name for var in node.operands if var.node]
    return node.primitive.name in ("add", "sub", "reduce") and "mul" in operands


class ChainFinder:
    """Knows which values of a graph are stored, and which stored values read each."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.numbers = graph.numbering()
        fusion = Fusion(graph)
        self.written = {var for unit in merge_groups(fusion) for var in unit.writes}
        self.stored: set[Var] = set(graph.inputs)
        # None stands for the graph's caller.
        self.readers: dict[Var, dict[Node | None, None]] = collections.defaultdict(dict)
        self._axes: dict[Node, list[RowAxis]] = {}
        self._footprints: dict[tuple[Node, RowAxis], Footprint] = {}
        for var in graph.outputs:
            self.readers[var][None] = None
        for node in reversed(graph.nodes):
            is_stored = self._is_stored(node)
            if is_stored:
                self.stored.update(node.results)
            for var in node.operands:
                self.readers[var].update(
                    {node: None} if is_stored else self.readers[node.results[0]]
                )

    def _is_stored(self, node: Node) -> bool:
        if len(node.results) != 1 or node.results[0].type.dtype.kind == "c" or node.has_effect:
            return True
        # Copies of one value must have the same bits, which `x == max(x)` relies on.
        var = node.results[0]
        return var in self.written or (len(self.readers[var]) > 1 and _may_contract(node))

    def axes(self, node: Node) -> list[RowAxis]:
        if node not in self._axes:
            self._axes[node] = row_axes(node)
        return self._axes[node]

    def axis_for(self, var: Var, axis: int | None) -> RowAxis | None:
        """Return how the node that makes `var` gives its rows along `axis`, if it can."""
        if var.node is None or axis is None:
            return None
        return next((own for own in self.axes(var.node) if own.result == axis), None)

    def footprint(self, node: Node, axis: RowAxis) -> Footprint:
        if (node, axis) not in self._footprints:
            self._footprints[node, axis] = self._find_footprint(node, axis)
        return self._footprints[node, axis]

    def _find_footprint(self, node: Node, axis: RowAxis) -> Footprint:
        found: dict[Var, set[int | None]] = collections.defaultdict(set)
        waiting, seen = operand_rows(node, axis), set[Rows]()
        while waiting:
            var, along = rows = waiting.pop()
            if rows in seen:
                continue
            seen.add(rows)
            if var in self.stored or var.node is None:
                found[var].add(along)
            elif own := self.axis_for(var, along):
                waiting += operand_rows(var.node, own)
            else:
                waiting += [(operand, None) for operand in var.node.operands]
        by_rows = {
            var: along
            for var, (along, *others) in found.items()
            if along is not None and not others
        }
        return Footprint(by_rows, frozenset(found.keys() - by_rows.keys()))

    def passes_rows(self, var: Var, reader: Node | None, members: Members) -> bool:
        """Tell whether each tile of the member `reader` needs only the same tile of `var`."""
        if reader not in members or var.node not in members:
            return False
        assert reader is not None and var.node is not None
        along = self.footprint(reader, members[reader]).rows.get(var)
        return along is not None and along == members[var.node].result

    def stays_inside(self, var: Var, members: Members) -> bool:
        return all(self.passes_rows(var, reader, members) for reader in self.readers[var])

    def chains(self) -> Iterator[Chain]:
        """Yield chains that have no member in common, and no cycle between them."""
        families = self._families()
        for members in _split_by_level(self, families):
            results = [node.results[0] for node in members]
            exported = [var for var in results if not self.stays_inside(var, members)]
            yield Chain(_length(*next(iter(members.items()))), members, exported)

    def _large_values(self) -> list[Var]:
        """List the stored results that are worth a search for their chain, largest first.

        A small one counts as large if it reads an array past the caches, and another does too.
        """
        values = [var for node in self.graph.nodes for var in node.results if var in self.written]
        weights, least = {var: estimated_bytes(var) for var in values}, heuristics.LEAST_TILED_BYTES
        for array in filter(is_uncached, self.stored):
            results = [node.results[0] for node in self.readers[array] if node and node.results]
            if len(results) > 1:
                weights.update({x: max(weights[x], least) for x in results if x in weights})
        return sorted((x for x in values if weights[x] >= least), key=lambda x: -weights[x])

    def _families(self) -> list[Members]:
        """From each large array, gather all that can share rows with it."""
        families: list[Members] = []
        taken: set[Node] = set()
        tried: set[Node] = set()
        for var in self._large_values():
            if var.node is None or var.node in tried:
                continue
            axes = [axis for axis in self.axes(var.node) if self._is_worth_cutting(var.node, axis)]
            options = [self._grow(var.node, axis, taken) for axis in axes]
            best = max(options, key=self._bytes_kept_near, default={})
            tried.update(best)
            if self._bytes_kept_near(best):
                taken.update(best)
                families.append(best)
        return families

    def _is_worth_cutting(self, node: Node, axis: RowAxis) -> bool:
        is_long = estimated_size(_length(node, axis)) >= heuristics.LEAST_TILES
        return axis.result is not None and is_long and self._may_join(node, axis)

    def _bytes_kept_near(self, members: Members) -> int:
        """Count what members hand to each other, and what they would fetch from far again."""
        results = (node.results[0] for node in members)
        inside = {x for x in results if x in self.written and self.stays_inside(x, members)}
        reads = collections.Counter(
            var
            for node, axis in members.items()
            for var, along in self.footprint(node, axis).rows.items()
            if along == 0 and is_uncached(var) and var not in inside
        )
        return sum(map(estimated_bytes, inside)) + sum(
            (n - 1) * estimated_bytes(x) for x, n in reads.items()
        )

    def _grow(self, seed: Node, axis: RowAxis, taken: set[Node]) -> Members:
        members, waiting = {seed: axis}, [seed]
        while waiting:
            member = waiting.pop()
            for node, own in self._neighbours(member, members[member]):
                if node not in members and node not in taken and self._may_join(node, own):
                    members[node] = own
                    waiting.append(node)
        return members

    def _neighbours(self, node: Node, axis: RowAxis) -> Iterator[tuple[Node, RowAxis]]:
        """Yield the nodes that make the rows which a node reads, and those that read its own.

        Those that read the same rows of an array past the caches are its neighbours too.
        """
        for var, along in self.footprint(node, axis).rows.items():
            if var.node and (own := self.axis_for(var, along)):
                yield var.node, own
            elif along == 0 and is_uncached(var):
                yield from self._row_readers(var, along)
        if axis.result is not None:
            yield from self._row_readers(node.results[0], axis.result)

    def _row_readers(self, var: Var, along: int) -> Iterator[tuple[Node, RowAxis]]:
        for reader in filter(None, self.readers[var]):
            for own in self.axes(reader):
                if self.footprint(reader, own).rows.get(var) == along:
                    yield reader, own

    def _may_join(self, node: Node, axis: RowAxis) -> bool:
        if node.results[0].type.size == 0:
            return False
        if node.primitive.name in UPDATES:
            # An array from outside would have to be copied, where it can now be updated in place.
            base = node.operands[0]
            return base not in self.stored or self.axis_for(base, axis.operands[0]) is not None
        if axis.result is not None:
            return True
        # Each tile leaves a result of its own, which must be small beside the tile.
        read = self.footprint(node, axis).rows
        rows = estimated_size(_length(node, axis))
        row = sum(estimated_size(var.type.size) for var in read) / rows
        return estimated_size(node.results[0].type.size) <= heuristics.MOST_PARTIAL_ROWS * row


def _length(node: Node, axis: RowAxis) -> Size:
    """Return how many rows there are."""
    pairs = [(node.results[0], axis.result), *zip(node.operands, axis.operands, strict=True)]
    return sizes.plain(next(var.type.shape[along] for var, along in pairs if along is not None))


def _split_by_level(finder: ChainFinder, families: list[Members]) -> list[Members]:
    """Cut families where a member needs all rows of an earlier one, as `x - x.mean(0)` does.

    A member's level is the number of such waits before it. One family's members of one level can
    run together.
    """
    family_of = {node: members for members in families for node in members}
    level: dict[Node, int] = {}
    # The highest level among the members that a value, or the latest effect, depends on.
    depends: dict[Var | None, int] = collections.defaultdict(lambda: -1)
    for node in finder.graph.nodes:
        if members := family_of.get(node):
            rows, whole = finder.footprint(node, members[node])
            waits = [
                depends[var] if finder.passes_rows(var, node, members) else depends[var] + 1
                for var in (*rows, *whole)
            ]
            highest = level[node] = max(waits, default=0)
        else:
            awaited = [*node.operands, *([None] if node.has_effect else [])]
            highest = max((depends[var] for var in awaited), default=-1)
            if node.has_effect:
                depends[None] = highest
        depends.update(dict.fromkeys(node.results, highest))
    # A member waits for its readers if it can, so that its result need not leave the chain.
    for node in reversed(level):
        var = node.results[0]
        if finder.stays_inside(var, family_of[node]):
            level[node] = min((level[r] for r in finder.readers[var] if r), default=level[node])
    chains: dict[tuple[int, int], Members] = collections.defaultdict(dict)
    for node, number in level.items():
        chains[id(family_of[node]), number][node] = family_of[node][node]
    return list(chains.values())
