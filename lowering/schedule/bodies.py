"""Following a group's results back through its fused nodes, to a `Body` with no repeats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.values import BOOL, INDEX
from tensmith.lowering.passes.windows import MODEST_INDEX, affine_table
from tensmith.lowering.schedule import indices
from tensmith.lowering.schedule.expressions import (
    Apply,
    Body,
    Constant,
    Expression,
    Load,
    Output,
    Position,
    Reduce,
    Scatter,
    Store,
    inputs_of,
)
from tensmith.lowering.schedule.fusion import Fusion, folded_points, reduced_axes
from tensmith.lowering.schedule.groups import Group, Region, Root
from tensmith.lowering.schedule.indices import PIECEWISE, VIEWS, Affine, Point

_COMBINE = {"sum": "add", "prod": "mul"}
# A chain of nodes is followed this deep at a time: see `_TooDeep`.
_MOST_RECURSION = 32


class Straddles(Exception):
    """A loop would read two pieces of a concatenation, or what another iteration overwrites.

    With its short axes unrolled, none does.
    """


class _TooDeep(Exception):
    """The outermost call is to find this element first, so that no chain fills Python's stack."""


def _is_modest(index: Affine) -> bool:
    numbers = [index.constant, *(scale for _, scale in (*index.terms, *index.indirect))]
    return all(abs(sizes.estimate(number)) < MODEST_INDEX for number in numbers)


class _Expressions:
    """Numbers each distinct expression, and works out what the loops' extents already decide."""

    def __init__(self, extents: Mapping[int, Size]) -> None:
        self.extents = extents
        self.items: list[Expression] = []
        self._numbers: dict[Expression, int] = {}
        # The most that each clamped expression can be.
        self._highest: dict[int, Size] = {}

    def add(self, expression: Expression) -> int:
        if expression not in self._numbers:
            self._numbers[expression] = len(self.items)
            self.items.append(expression)
        return self._numbers[expression]

    def constant(self, value: Any) -> int:
        if value.dtype == INDEX:
            return self.position(Affine(int(value)))
        return self.add(Constant(value.tobytes(), value.dtype))

    def position(self, index: Affine) -> int:
        return self.add(Position(index))

    def apply(self, name: str, dtype: Any, /, *operands: int, **params: Any) -> int:
        found = [self.items[operand] for operand in operands]
        if name == "select" and isinstance(found[0], Constant):
            return operands[1] if found[0].value else operands[2]
        positions = [item.offset for item in found if isinstance(item, Position)]
        if len(found) == len(positions) == 2 and all(map(_is_modest, positions)):
            known = self._apply_to_positions(name, *positions)
            if known is not None:
                return known
        return self.add(Apply(name, np.dtype(dtype), operands, tuple(params.items())))

    def _apply_to_positions(self, name: str, a: Affine, b: Affine) -> int | None:
        """Keep arithmetic on loop counters affine, so that loads stay contiguous."""
        if name in ("add", "sub"):
            return self.position(indices.combine([(a, 1), (b, 1 if name == "add" else -1)]))
        if name == "mul" and (a.is_fixed or b.is_fixed):
            moving, factor = (b, a) if a.is_fixed else (a, b)
            return self.position(indices.combine([(moving, factor.constant)]))
        if name in ("lt", "le"):
            a = a.shifted(1) if name == "lt" else a
            if self._is_always_at_most(a, b):
                return self.constant(np.True_)
            if self._is_always_at_most(b.shifted(1), a):
                return self.constant(np.False_)
        if name in ("min", "max"):
            for low, high in (a, b), (b, a):
                if self._is_always_at_most(low, high):
                    return self.position(low if name == "min" else high)
        return None

    def _is_always_at_most(self, low: Affine, high: Affine) -> bool:
        gap = indices.combine([(high, 1), (low, -1)]).limits(self.extents, self._highest)
        return gap is not None and sizes.known(0, gap[0])

    def index_within(self, number: int, highest: Size) -> Affine | None:
        """Return an expression as an index, if it is certain to be from 0 to `highest`."""
        item = self.items[number]
        if isinstance(item, Apply) and item.name == "within":
            is_proved = self.items[item.operands[1]] == Position(Affine(highest))
            return indices.looked_up(number) if is_proved else None
        if not isinstance(item, Position):
            return None
        limits = item.offset.limits(self.extents, self._highest)
        is_safe = limits and sizes.known(0, limits[0]) and sizes.known(limits[1], highest)
        return item.offset if is_safe else None

    def clamped(self, number: int, highest: Size) -> Affine:
        """Return an expression, held from 0 to `highest`, as an index."""
        if (index := self.index_within(number, highest)) is not None:
            return index
        for name, limit in ("max", 0), ("min", highest):
            number = self.apply(name, INDEX, number, self.position(Affine(limit)))
        self._highest[number] = highest
        return indices.looked_up(number)

    def needed_by(self, outputs: Sequence[Output]) -> dict[int, Expression]:
        live = {number for out in outputs for number in inputs_of(out)}
        for number in reversed(range(len(self.items))):
            if number in live:
                live.update(inputs_of(self.items[number]))
        return {number: self.items[number] for number in sorted(live)}


class _Follower:
    """Finds the expression for an element of a value of the graph."""

    def __init__(
        self, fusion: Fusion, group: Group, expressions: _Expressions, points: Sequence[Point]
    ) -> None:
        self.fusion, self.group, self.expressions, self.points = fusion, group, expressions, points
        self.seen: dict[tuple[Var, Point], int] = {}
        self.affine_tables: dict[Var, tuple[int, list[int]] | None] = {}
        self.depth = 0

    def element(self, var: Var, point: Point) -> int:
        if (var, point) in self.seen:
            return self.seen[var, point]
        if self.depth == _MOST_RECURSION:
            raise _TooDeep(var, point)
        self.depth += 1
        waiting = [(var, point)]
        try:
            while waiting:
                try:
                    self.seen[waiting[-1]] = self._new_element(*waiting[-1])
                    waiting.pop()
                except _TooDeep as deep:
                    if self.depth > 1:
                        raise
                    waiting.append(deep.args)
        finally:
            self.depth -= 1
        return self.seen[var, point]

    def _new_element(self, var: Var, point: Point) -> int:
        node, expressions = var.node, self.expressions
        if node and node.primitive.name == "constant":
            return self._element_of_constant(var, node.params["value"], point)
        if var in self.group.rereads:
            return self._reread(point)
        in_memory = var in self.fusion.stored and var not in self.group.computes
        if node is None or in_memory or indices.merges_axes(node):
            return expressions.add(
                Load(self.group.replaces.get(var, var), self._offset(var, point))
            )
        name = node.primitive.name
        if name in VIEWS or name == "gather":
            return self.element(node.operands[0], indices.source_point(node, point, self._clamp))
        if name in PIECEWISE:
            piece = self._piece_at(node, point)
            return self.element(piece.var, piece.local(point))
        if name in ("size", "iota"):
            return expressions.position(point[0] if point else Affine(node.params["size"]))
        if name == "reduce":
            terms = [(node.operands[0], source) for source in folded_points(node, point)]
            return self._fold(_COMBINE.get(node.params["op"], node.params["op"]), terms)
        if name in ("add", "sub"):
            return self._fold(name, [(operand, point) for operand in node.operands])
        operands = [self.element(operand, point) for operand in node.operands]
        return expressions.apply(name, var.type.dtype, *operands, **node.params)

    def _reread(self, point: Point) -> int:
        """Load an element from the result, where this iteration is about to overwrite it."""
        if point not in self.points:
            raise Straddles
        [root] = self.group.roots
        offset = self._offset(root.target, self._in_target(root, point))
        return self.expressions.add(Load(root.target, offset))

    def _in_target(self, root: Root, point: Point) -> Point:
        """Return where an element goes that a root copies, or writes to a window."""
        node, whole = root.node, root.target.type.shape
        if node is None:
            return indices.placed(point, root.starts, [1] * len(point)) if root.starts else point
        if node.primitive.name == "update_slice":
            return indices.placed(point, node.params["starts"], node.params["steps"])
        starts, part = node.operands[2:], root.source.type.shape
        if node.primitive.name == "dynamic_update_slice":
            return indices.placed_dynamically(point, starts, whole, part, self._clamp)
        picks = zip(starts, whole, strict=False)
        return (*(self._clamp(var, (), size - 1) for var, size in picks), *point)

    def _offset(self, var: Var, point: Point) -> Affine:
        return indices.combine(zip(point, self.fusion.strides(var), strict=True))

    def _element_of_constant(self, var: Var, value: np.ndarray[Any, Any], point: Point) -> int:
        offset = Affine() if value.size == 1 else self._offset(var, point)
        if offset.is_fixed and isinstance(offset.constant, int):
            return self.expressions.constant(value.flat[offset.constant])
        if var not in self.affine_tables:
            self.affine_tables[var] = affine_table(value)
        if table := self.affine_tables[var]:
            first, steps = table
            return self.expressions.position(indices.combine(zip(point, steps, strict=True), first))
        return self.expressions.add(Load(var, offset))

    def _piece_at(self, node: Node, point: Point) -> indices.Piece:
        extents, whole = self.expressions.extents, node.results[0].type.shape
        for piece in indices.pieces(node):
            covers = piece.var.type.size != 0 and piece.covers(point, extents, whole)
            if covers is None:
                raise Straddles
            if covers:
                break
        return piece

    def _clamp(self, var: Var, point: Point, highest: Size) -> Affine:
        return self.expressions.clamped(self.element(var, point), highest)

    def _lone_product(self, var: Var) -> Node | None:
        """Return the node of a float product that only one operation reads."""
        if var.node is None or var.node.primitive.name != "mul" or var.type.dtype.kind != "f":
            return None
        is_alone = self.fusion.consumers[var] == 1 and var not in self.fusion.stored
        return var.node if is_alone else None

    def _fold(self, name: str, terms: list[tuple[Var, Point]]) -> int:
        """Combine terms from the left. A sum takes in the products that only it reads."""
        dtype, apply = terms[0][0].type.dtype, self.expressions.apply
        signed = [(var, point, name == "sub" and i > 0) for i, (var, point) in enumerate(terms)]
        is_sum = name in ("add", "sub")
        # The first term has no sum to join, so it had better not be the only product.
        if is_sum and self._lone_product(terms[0][0]) and not self._lone_product(terms[-1][0]):
            signed.reverse()
        (var, point, negated), *rest = signed
        total = self.element(var, point)
        total = apply("neg", dtype, total) if negated else total
        for var, point, negated in rest:
            if is_sum and (product := self._lone_product(var)):
                a, b = (self.element(factor, point) for factor in product.operands)
                total = apply("fma", dtype, apply("neg", dtype, a) if negated else a, b, total)
            else:
                total = apply(name, dtype, total, self.element(var, point))
        return total

    def output(self, root: Root, point: Point) -> Output:
        """Return what becomes of one element of a root's source."""
        target, node = root.target, root.node
        value = self.element(root.source, point)
        if node and node.primitive.name == "scatter":
            return self._scatter(node, point, value)
        if node and node.primitive.name in ("reduce", "argreduce"):
            return self._reduce(node, point, value)
        return Store(target, self._offset(target, self._in_target(root, point)), value)

    def _reduce(self, node: Node, point: Point, value: int) -> Reduce:
        target, op = node.results[0], node.params["op"]
        kept = tuple(index for axis, index in enumerate(point) if axis not in reduced_axes(node))
        offset = self._offset(target, kept)
        if node.primitive.name == "argreduce":
            position = self.expressions.position(point[node.params["axis"]])
            return Reduce(target, offset, value, f"arg{op}", position)
        is_dot = op == "sum" and self._lone_product(node.operands[0])
        return Reduce(target, offset, value, "dot" if is_dot else op)

    def _scatter(self, node: Node, point: Point, value: int) -> Scatter | Store:
        expressions, target, rank = self.expressions, node.results[0], node.operands[2].type.ndim
        within, place = expressions.constant(np.True_), []
        for var, size in zip(node.operands[2:], target.type.shape, strict=False):
            number = self.element(var, point[:rank])
            if (index := expressions.index_within(number, size - 1)) is not None:
                place.append(index)
                continue
            # As unsigned numbers, negative indices are past the end too.
            unsigned = [
                expressions.apply("bitcast", np.uint64, signed, dtype=np.dtype(np.uint64))
                for signed in (number, expressions.position(Affine(size)))
            ]
            in_range = expressions.apply("lt", BOOL, *unsigned)
            within = expressions.apply("and", BOOL, within, in_range)
            place.append(indices.looked_up(number))
        offset = self._offset(target, (*place, *point[rank:]))
        if not rank and node.params["mode"] == "set" and within == expressions.constant(np.True_):
            return Store(target, offset, value)
        return Scatter(target, offset, value, node.params["mode"], within)


def trace_body(fusion: Fusion, group: Group, region: Region, unrolled: Sequence[int]) -> Body:
    """Describe one region of a group, with a copy of its work for each index on `unrolled` axes."""
    extents = {
        axis: len(region[axis]) if axis in region else size
        for axis, size in enumerate(group.shape)
        if axis not in unrolled and size != 1
    }
    expressions = _Expressions(extents)
    points = list(group.points(unrolled, {axis: span.start for axis, span in region.items()}))
    follower = _Follower(fusion, group, expressions, points)
    outputs = [
        follower.output(root, own_point)
        for point in points
        for root in group.roots
        for own_point in root.points(point)
    ]
    reduced = frozenset(group.reduced).intersection(extents)
    return Body(extents, reduced, expressions.needed_by(outputs), outputs)
