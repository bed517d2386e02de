"""The primitive `tiles`, and the graph that does one tile of a chain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Source, Type, Var
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Primitive, evaluate, find_primitive
from tensmith.frontend.transforms.costs import estimated_size, graph_cost
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.passes.windows import is_affine
from tensmith.lowering.schedule.indices import VIEWS
from tensmith.lowering.schedule.row_axes import RowAxis
from tensmith.lowering.schedule.row_chains import Chain, ChainFinder, Rows, operand_rows
from tensmith.lowering.schedule.survey import GENERATORS

_FREE = VIEWS | GENERATORS | {"constant"}


def tile_count(length: Size, rows: int) -> Size:
    return (length + rows - 1) // rows


def _tiles_type(
    *_: Type, body: Graph, length: Size, rows: int, partial: Sequence[bool], **__: Any
) -> list[Type]:
    return [
        Type(
            (tile_count(length, rows), *own.shape) if is_partial else (length, *own.shape[1:]),
            own.dtype,
        )
        for own, is_partial in zip(body.output_types, partial, strict=True)
    ]


def _tiles_numpy(*arrays: Any, body: Graph, length: int, rows: int, **params: Any) -> list[Any]:
    types = _tiles_type(body=body, length=length, rows=rows, **params)
    results = [np.empty([*map(int, type.shape)], type.dtype) for type in types]
    for number, first in enumerate(range(0, length, rows)):
        start = max(min(first, length - rows), 0)
        tiles = evaluate(body, [np.asarray(first, INDEX), *arrays])
        for result, tile, is_partial in zip(results, tiles, params["partial"], strict=True):
            result[number if is_partial else slice(start, start + rows)] = tile
    return results


class _Internal(Primitive):
    """A primitive that only lowering sees: no stored graph has it, so it is not registered."""

    def __post_init__(self) -> None:
        pass


# Runs `body(first, *operands)` for `first` = 0, `rows`, 2 * `rows`, ... below `length`. The last
# tile steps back to end with the rows, and so overlaps the one before. Each output of the body is
# those rows of a result, or if it is `partial` one row of it. `rows_last` lists values of the body,
# by number, each with an axis that it had better be stored with last.
tiles_p = _Internal(
    "tiles",
    _tiles_type,
    _tiles_numpy,
    multiple=True,
    cost=lambda node: (
        estimated_size(tile_count(node.params["length"], node.params["rows"]))
        * graph_cost(node.params["body"])
    ),
)


def adds_up_rows(node: Node, axis: RowAxis) -> bool:
    """Tell whether a node is a product that adds up the rows of a matrix, with weights."""
    ranks = sorted(var.type.ndim for var in (*node.operands, *node.results))
    is_total = axis.result is None and None not in axis.operands
    return node.primitive.name == "dot" and is_total and ranks == [1, 1, 2]


class Nodes(list[Node]):
    """The nodes of a graph that is being built. New ones are said to come from `source`."""

    source = Source()

    def add(self, name: str, /, *operands: Var, **params: Any) -> Var:
        return self.apply(find_primitive(name), operands, params)[0]

    def apply(self, primitive: Primitive, operands: Sequence[Var], params: Any) -> Sequence[Var]:
        types = primitive.result_types([var.type for var in operands], params)
        self.append(Node(primitive, operands, params, types, self.source))
        return self[-1].results

    def constant(self, value: Any, dtype: Any = INDEX) -> Var:
        return self.add("constant", value=np.asarray(value, dtype))

    def moved(self, var: Var, old: int, new: int) -> Var:
        """Move one axis, and keep the order of the others."""
        order = [axis for axis in range(var.type.ndim) if axis != old]
        order.insert(new, old)
        return var if old == new else self.add("transpose", var, permutation=tuple(order))


class TileBody:
    """The `graph` for one tile of `rows`, and the values of the outer graph that are its operands.

    `row_axis` has the axis of the rows for each of its values that has one.
    """

    def __init__(self, finder: ChainFinder, chain: Chain, rows: int) -> None:
        self.finder, self.chain, self.rows = finder, chain, rows
        self.row_axis: dict[Var, int] = {}
        self._extent = sizes.minimum(chain.length, rows)
        self._nodes = Nodes()
        self._first = Var(Type((), INDEX))
        self._inputs: dict[Var, Var] = {}
        self._values: dict[Rows, Var] = {}
        self._add_nodes()
        outputs = [self._output(var) for var in chain.exported]
        self.operands = list(self._inputs)
        self.graph = Graph([self._first, *self._inputs.values()], self._nodes, outputs).pruned()
        used = self.graph.numbering()
        self.row_axis = {var: axis for var, axis in self.row_axis.items() if var in used}

    def _recipe(self, var: Var, axis: int | None) -> RowAxis | None:
        """Return how a tile computes these rows, or None if it takes them from the whole."""
        if var.node in self.chain.members:
            assert var.node is not None
            return self.chain.members[var.node]
        return None if var in self.finder.stored else self.finder.axis_for(var, axis)

    def _is_made_whole(self, var: Var) -> bool:
        """Tell whether a value takes no memory, so that a tile makes it and is not given it."""
        if var.node is None or var in self.finder.stored:
            return False
        return var.node.primitive.name in _FREE or (var.type.dtype == INDEX and is_affine(var))

    def _add_nodes(self) -> None:
        """Go backwards to find which rows of each value are wanted, and forwards to make them."""
        waiting = [(node.results[0], axis.result) for node, axis in self.chain.members.items()]
        wanted: dict[Rows, None] = {}
        while waiting:
            var, along = rows = waiting.pop()
            if var.node and rows not in wanted:
                if recipe := self._recipe(var, along):
                    waiting += operand_rows(var.node, recipe)
                elif self._is_made_whole(var):
                    waiting += [(operand, None) for operand in var.node.operands]
            wanted[rows] = None
        for var, along in sorted(wanted, key=lambda rows: self.finder.numbers[rows[0]]):
            self._nodes.source = var.node.source if var.node else Source()
            self._make(var, along)

    def _make(self, var: Var, along: int | None) -> Var:
        if (var, along) in self._values:
            return self._values[var, along]
        node = var.node
        if node and (recipe := self._recipe(var, along)):
            value = self._computed(node, recipe)
        elif along is not None:
            value = self._sliced(self._make(var, None), along)
        elif node and self._is_made_whole(var):
            operands = [self._values[operand, None] for operand in node.operands]
            [value] = self._nodes.apply(node.primitive, operands, node.params)
        else:
            value = self._inputs[var] = Var(var.type)
        if along is not None:
            self.row_axis[value] = along
        self._values[var, along] = value
        return value

    def _tile_shape(self, var: Var, axis: int) -> tuple[Size, ...]:
        return (*var.type.shape[:axis], self._extent, *var.type.shape[axis + 1 :])

    def _sliced(self, whole: Var, axis: int) -> Var:
        nodes = self._nodes
        starts = [
            self._first if own == axis else nodes.constant(0) for own in range(whole.type.ndim)
        ]
        return nodes.add("dynamic_slice", whole, *starts, shape=self._tile_shape(whole, axis))

    def _spread(self, var: Var, shape: Sequence[Size], axis: int) -> Var:
        """Repeat a number, or one value for each row, over an array with its rows on `axis`."""
        axes = (axis,) * var.type.ndim
        return self._nodes.add("broadcast", var, shape=tuple(shape), axes=axes)

    def _computed(self, node: Node, axis: RowAxis) -> Var:
        if adds_up_rows(node, axis) and self.chain.length % self.rows != 0:
            return self._weighted_rows(node, axis)
        operands, params = [], dict(node.params)
        for place, (var, along) in enumerate(zip(node.operands, axis.operands, strict=True)):
            if place == axis.counter and along is not None:
                counter = self._nodes.add("iota", size=self._extent)
                operands.append(self._spread(counter, self._tile_shape(var, along), along))
            elif axis.result is None and along is not None:
                operands.append(self._fresh(self._values[var, along], along, node))
            else:
                operands.append(self._values[var, along])
        if "shape" in params and axis.result is not None:
            params["shape"] = self._tile_shape(node.results[0], axis.result)
        return self._nodes.apply(node.primitive, operands, params)[0]

    def _weighted_rows(self, node: Node, axis: RowAxis) -> Var:
        """Spell out a vector by a matrix, so that blanking the overlap copies no operand."""
        tiles = [(self._values[rows], rows[1]) for rows in operand_rows(node, axis)]
        (vector, _), (matrix, along) = sorted(tiles, key=lambda tile: tile[0].type.ndim)
        assert along is not None
        terms = self._nodes.add("mul", self._spread(vector, matrix.type.shape, along), matrix)
        return self._nodes.add("reduce", self._fresh(terms, along, node), op="sum", axes=(along,))

    def _fresh(self, tile: Var, axis: int, total: Node) -> Var:
        """Blank the rows that a sum or a product has had from the tile before."""
        op, nodes, length = total.params.get("op", "sum"), self._nodes, self.chain.length
        if op in ("min", "max") or length % self.rows == 0:
            return tile
        shape, dtype = tile.type.shape, tile.type.dtype
        rows = self._sliced(nodes.add("iota", size=length), 0)
        is_fresh = nodes.add("le", self._spread(self._first, rows.type.shape, 0), rows)
        blank = self._spread(nodes.constant(identity(op, dtype), dtype), shape, axis)
        fresh = nodes.add("select", self._spread(is_fresh, shape, axis), tile, blank)
        self.row_axis[fresh] = axis
        return fresh

    def _output(self, var: Var) -> Var:
        assert var.node is not None
        axis, self._nodes.source = self.chain.axis_of(var), var.node.source
        tile = self._values[var, axis]
        return tile if axis is None else self._nodes.moved(tile, axis, 0)
