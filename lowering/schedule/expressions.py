"""What one iteration of a loop nest computes, as a list of expressions with no repeats."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.codegen.values import BOOL, INDEX
from tensmith.lowering.schedule import indices
from tensmith.lowering.schedule.fusion import Fusion, folded_points, reduced_axes
from tensmith.lowering.schedule.indices import DATA, PIECEWISE, VIEWS, Affine, Point
from tensmith.lowering.schedule.steps import Nest, Root

_COMBINE = {"sum": "add", "prod": "mul"}
_MOST_RECURSION = 32


class Straddles(Exception):
    """A loop would read two pieces of a concatenation. With its short axes unrolled, none does."""


class _TooDeep(Exception):
    """The outermost call is to find this element first, so that no chain fills Python's stack."""


class Expression(NamedTuple):
    """An elementwise operation on earlier expressions, with its parameters as `detail`, or:

    "load", of the array `detail` at the offset `place`; "index", the value of `place`; or
    "constant", with its bytes as `detail`. An index refers to expression `i` as `DATA + i`.
    """

    name: str
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    detail: Any = ()
    place: Affine = Affine()


class Output(NamedTuple):
    """Where an expression goes.

    `kind` is "store", "reduce" or "scatter", and `op` how the last two combine values. `extra` is
    the position for an "argmax" or "argmin", and for a scatter whether its index is in range.
    """

    kind: str
    target: Var
    place: Affine
    value: int
    op: str = ""
    extra: int | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Body:
    """The expressions and outputs of a nest, and the lengths of the axes that they run over."""

    extents: Mapping[int, Size]
    reduced: frozenset[int]
    expressions: Mapping[int, Expression]
    outputs: Sequence[Output]

    def indices(self) -> list[Affine]:
        items: list[Expression | Output] = [*self.expressions.values(), *self.outputs]
        return [item.place for item in items if item.place.terms]


def _offset(var: Var, point: Point) -> Affine:
    return indices.combine(zip(point, row_major(var.type.shape), strict=True))


def _data(index: Affine) -> Iterator[int]:
    return (key - DATA for key, _ in index.terms if key >= DATA)


class _Tracer:
    def __init__(self, fusion: Fusion, nest: Nest, extents: Mapping[int, Size]) -> None:
        self.fusion, self.nest, self.extents = fusion, nest, extents
        self.expressions: list[Expression] = []
        self.numbers: dict[Expression, int] = {}
        self.seen: dict[tuple[Var, Point], int] = {}
        self.depth = 0

    def add(self, expression: Expression) -> int:
        if expression not in self.numbers:
            self.numbers[expression] = len(self.expressions)
            self.expressions.append(expression)
        return self.numbers[expression]

    def constant(self, value: Any) -> int:
        if value.dtype == INDEX:
            return self.index(Affine(int(value)))
        return self.add(Expression("constant", value.dtype, detail=value.tobytes()))

    def index(self, index: Affine) -> int:
        return self.add(Expression("index", INDEX, place=index))

    def operation(self, name: str, dtype: Any, /, *operands: int, **params: Any) -> int:
        """Add an operation. Arithmetic on loop counters stays affine, so loads stay contiguous."""
        found = [self.expressions[operand] for operand in operands]
        if name == "select" and found[0].name == "constant":
            return operands[1] if any(found[0].detail) else operands[2]
        if len(found) == 2 and all(item.name == "index" for item in found):
            a, b = (item.place for item in found)
            modest = all(abs(sizes.estimate(i.constant)) < 1 << 30 for i in (a, b))
            scales = [abs(sizes.estimate(scale)) for _, scale in (*a.terms, *b.terms)]
            if modest and max(scales, default=0) < 1 << 30:
                if name in ("add", "sub"):
                    return self.index(indices.combine([(a, 1), (b, 1 if name == "add" else -1)]))
                if name == "mul" and not (a.terms and b.terms):
                    a, b = (a, b) if a.terms else (b, a)
                    return self.index(indices.combine([(a, b.constant)]))
                gap = indices.combine([(b, 1), (a, -1)], -(name == "lt")).limits(self.extents)
                rises = gap is not None and sizes.known(0, gap[0])
                if name in ("lt", "le") and gap and rises != sizes.known(gap[1], -1):
                    return self.constant(np.bool_(rises))
                if name in ("min", "max") and gap and (rises or sizes.known(gap[1], 0)):
                    return operands[rises == (name == "max")]
        return self.add(Expression(name, np.dtype(dtype), operands, tuple(params.items())))

    def _in_range(self, number: int, highest: Size) -> Affine | None:
        """Return an expression as an index, if the loop counters keep it from 0 to `highest`."""
        expression = self.expressions[number]
        limits = expression.place.limits(self.extents) if expression.name == "index" else None
        safe = limits and sizes.known(0, limits[0]) and sizes.known(limits[1], highest)
        return expression.place if safe else None

    def clamp(self, var: Var, point: Point, highest: Size) -> Affine:
        number = self.element(var, point)
        if index := self._in_range(number, highest):
            return index
        low = self.operation("max", INDEX, number, self.index(Affine(0)))
        return indices.counter(
            DATA + self.operation("min", INDEX, low, self.index(Affine(highest)))
        )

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
                    self.seen[waiting[-1]] = self._element(*waiting[-1])
                    waiting.pop()
                except _TooDeep as deep:
                    if self.depth > 1:
                        raise
                    waiting.append(deep.args)
        finally:
            self.depth -= 1
        return self.seen[var, point]

    def _element(self, var: Var, point: Point) -> int:
        node, dtype = var.node, var.type.dtype
        name = node.primitive.name if node else ""
        if node and name == "constant":
            offset, value = _offset(var, point), node.params["value"]
            if value.size == 1 or not offset.terms and isinstance(offset.constant, int):
                return self.constant(value.flat[0 if value.size == 1 else offset.constant])
        in_memory = var in self.fusion.stored and var not in self.nest.computes
        if node is None or in_memory or name == "constant" or indices.merges_axes(node):
            return self.add(Expression("load", dtype, detail=var, place=_offset(var, point)))
        if name in VIEWS or name == "gather":
            return self.element(node.operands[0], indices.source_point(node, point, self.clamp))
        if name in PIECEWISE:
            for piece in indices.pieces(node):
                covers = piece.var.type.size and piece.covers(point, self.extents, var.type.shape)
                if covers is None:
                    raise Straddles
                if covers:
                    break
            return self.element(piece.var, piece.local(point))
        if name in ("size", "iota"):
            return self.index(point[0] if point else Affine(node.params["size"]))
        if name == "reduce":
            terms = [(node.operands[0], source) for source in folded_points(node, point)]
            return self._fold(_COMBINE.get(node.params["op"], node.params["op"]), terms)
        if name in ("add", "sub"):
            return self._fold(name, [(operand, point) for operand in node.operands])
        operands = [self.element(operand, point) for operand in node.operands]
        return self.operation(name, dtype, *operands, **node.params)

    def product(self, var: Var) -> Node | None:
        """Return the node of a float product that only one operation reads."""
        node, fusion = var.node, self.fusion
        alone = fusion.consumers[var] == 1 and var not in fusion.stored
        return (
            node
            if node and node.primitive.name == "mul" and alone and var.type.dtype.kind == "f"
            else None
        )

    def _fold(self, name: str, terms: list[tuple[Var, Point]]) -> int:
        """Combine terms from the left, fusing products into sums."""
        dtype, signs = terms[0][0].type.dtype, [False] + [name == "sub"] * (len(terms) - 1)
        signed = list(zip(terms, signs, strict=True))
        fuses = name in ("add", "sub")
        if fuses and self.product(terms[0][0]) and not self.product(terms[-1][0]):
            signed.reverse()
        negate = functools.partial(self.operation, "neg", dtype)
        (first, negated), *rest = signed
        total = negate(self.element(*first)) if negated else self.element(*first)
        for (var, point), negated in rest:
            if fuses and (node := self.product(var)):
                a, b = (self.element(factor, point) for factor in node.operands)
                total = self.operation("fma", dtype, negate(a) if negated else a, b, total)
            else:
                total = self.operation(name, dtype, total, self.element(var, point))
        return total

    def output(self, root: Root, point: Point) -> Output:
        target, node = root.target, root.node
        value, name = self.element(root.source, point), node.primitive.name if node else ""
        if node is None:
            point = indices.placed(point, root.starts, [1] * len(point)) if root.starts else point
        elif name == "update_slice":
            point = indices.placed(point, node.params["starts"], node.params["steps"])
        elif name == "dynamic_update_slice":
            shapes = target.type.shape, root.source.type.shape
            point = indices.placed_dynamically(point, node.operands[2:], *shapes, self.clamp)
        elif name == "scatter":
            return self._scatter(node, point, value)
        else:
            kept = tuple(i for axis, i in enumerate(point) if axis not in reduced_axes(node))
            if name == "reduce":
                op = "dot" if node.params["op"] == "sum" and self.product(root.source) else None
                return Output(
                    "reduce", target, _offset(target, kept), value, op or node.params["op"]
                )
            position = self.index(point[node.params["axis"]])
            op = f"arg{node.params['op']}"
            return Output("reduce", target, _offset(target, kept), value, op, position)
        return Output("store", target, _offset(target, point), value)

    def _scatter(self, node: Node, point: Point, value: int) -> Output:
        target, rank = node.results[0], node.operands[2].type.ndim
        within, place = self.constant(np.True_), []
        for var, size in zip(node.operands[2:], target.type.shape, strict=False):
            number = self.element(var, point[:rank])
            if index := self._in_range(number, size - 1):
                place.append(index)
                continue
            # As unsigned numbers, negative indices are past the end too.
            pair = (
                self.operation("bitcast", np.uint64, n, dtype=np.dtype(np.uint64))
                for n in (number, self.index(Affine(size)))
            )
            within = self.operation("and", BOOL, within, self.operation("lt", BOOL, *pair))
            place.append(indices.counter(DATA + number))
        offset = _offset(target, (*place, *point[rank:]))
        return Output("scatter", target, offset, value, node.params["mode"], within)


def trace_body(
    fusion: Fusion, nest: Nest, region: Mapping[int, tuple[int, int]], unrolled: Sequence[int]
) -> Body:
    """Describe one region of a nest, with a copy of its work for each index on `unrolled` axes."""
    extents = {
        axis: region[axis][1] - region[axis][0] if axis in region else size
        for axis, size in enumerate(nest.shape)
        if axis not in unrolled and size != 1
    }
    tracer = _Tracer(fusion, nest, extents)
    points = nest.points(unrolled, {axis: start for axis, (start, _) in region.items()})
    outputs = [tracer.output(r, p) for point in points for r in nest.roots for p in r.points(point)]
    live = {
        n for out in outputs for n in (out.value, out.extra, *_data(out.place)) if n is not None
    }
    for number in reversed(range(len(tracer.expressions))):
        if number in live:
            expression = tracer.expressions[number]
            live.update(expression.operands, _data(expression.place))
    expressions = {number: tracer.expressions[number] for number in sorted(live)}
    return Body(extents, frozenset(nest.reduced).intersection(extents), expressions, outputs)
