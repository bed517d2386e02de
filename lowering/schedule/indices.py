"""Indices as affine functions of loop counters, and how views map one index to another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Shape, Size

VIEWS = frozenset(["broadcast", "transpose", "reshape", "slice", "dynamic_slice", "barrier"])
PIECEWISE = frozenset(["concatenate", "update_slice"])


class Indirect(NamedTuple):
    """A term that comes from data: `scale` times the value of the expression number `source`."""

    source: int
    scale: Size


class Affine(NamedTuple):
    """A constant, plus a multiple of the counter of each axis in `terms`, plus `indirect` terms."""

    constant: Size = 0
    terms: tuple[tuple[int, Size], ...] = ()
    indirect: tuple[Indirect, ...] = ()

    @property
    def is_fixed(self) -> bool:
        """Whether the index is the same in every iteration."""
        return not self.terms and not self.indirect

    def coefficient(self, axis: int | None) -> Size:
        """Return by how much the index moves with one step along `axis`."""
        return next((scale for own, scale in self.terms if own == axis), 0)

    def shifted(self, amount: Size) -> Affine:
        return Affine(self.constant + amount, self.terms, self.indirect)

    def limits(
        self, extents: Mapping[int, Size], highest: Mapping[int, Size] | None = None
    ) -> tuple[Size, Size] | None:
        """Return the least and the greatest value, or None if they are not known.

        `highest` has, for some expressions, a value that they do not pass. Those are not negative.
        """
        moves = [(scale, extents[axis] - 1) for axis, scale in self.terms]
        for source, scale in self.indirect:
            if highest is None or source not in highest:
                return None
            moves.append((scale, highest[source]))
        low = high = self.constant
        for scale, most in moves:
            if not isinstance(scale, int):
                return None
            low, high = (low, high + scale * most) if scale > 0 else (low + scale * most, high)
        return low, high


Point: TypeAlias = tuple[Affine, ...]
# Gives `clip(var[point], 0, highest)` as an index.
Clamp: TypeAlias = Callable[[Var, Point, Size], Affine]


def counter(axis: int, start: Size = 0) -> Affine:
    return Affine(start, ((axis, 1),))


def looked_up(source: int) -> Affine:
    """Return the value of an expression as an index."""
    return Affine(indirect=(Indirect(source, 1),))


def combine(parts: Iterable[tuple[Affine, Size]], constant: Size = 0) -> Affine:
    """Return a weighted sum."""
    by_axis: dict[int, Size] = {}
    by_source: dict[int, Size] = {}
    for part, weight in parts:
        constant += part.constant * weight
        for axis, scale in part.terms:
            by_axis[axis] = by_axis.get(axis, 0) + scale * weight
        for source, scale in part.indirect:
            by_source[source] = by_source.get(source, 0) + scale * weight
    terms = tuple(term for term in sorted(by_axis.items()) if term[1] != 0)
    indirect = tuple(Indirect(*term) for term in sorted(by_source.items()) if term[1] != 0)
    return Affine(constant, terms, indirect)


@functools.lru_cache(1024)
def axis_groups(old: Shape, new: Shape) -> list[list[tuple[int, Size]]] | None:
    """For a reshape that only splits axes, give each old axis its new axes and their weights."""
    waiting = [axis for axis in reversed(range(len(new))) if new[axis] != 1]
    groups = []
    for size in old:
        group: list[tuple[int, Size]] = []
        covered: Size = 1
        while covered != size:
            if not waiting:
                return None
            axis = waiting.pop()
            group = [*((a, weight * new[axis]) for a, weight in group), (axis, 1)]
            covered *= new[axis]
        groups.append(group)
    return None if waiting else groups


def merges_axes(node: Node) -> bool:
    """Tell whether `node` is a reshape that no affine index can see through."""
    shapes = (var.type.shape for var in (*node.operands, *node.results))
    return node.primitive.name == "reshape" and axis_groups(*shapes) is None


def placed(point: Point, starts: Sequence[Size], steps: Sequence[int]) -> Point:
    """Map an index into a slice to an index into the whole."""
    return tuple(combine([(i, t)], s) for i, s, t in zip(point, starts, steps, strict=True))


def placed_dynamically(
    point: Point, starts: Sequence[Var], whole: Shape, part: Shape, clamp: Clamp
) -> Point:
    """Do what `placed` does, for starts that are read at run time."""
    return tuple(
        i if size == kept else combine([(i, 1), (clamp(start, (), size - kept), 1)])
        for i, start, size, kept in zip(point, starts, whole, part, strict=True)
    )


def source_point(node: Node, point: Point, clamp: Clamp) -> Point:
    """Return where in its first operand a view or a gather finds its element `point`."""
    name, params = node.primitive.name, node.params
    old, new = node.operands[0].type.shape, node.results[0].type.shape
    if name == "broadcast":
        return tuple(point[axis] for axis in params["axes"])
    if name == "transpose":
        return tuple(point[params["permutation"].index(axis)] for axis in range(len(old)))
    if name == "reshape":
        groups = axis_groups(old, new)
        assert groups is not None
        return tuple(combine((point[a], weight) for a, weight in group) for group in groups)
    if name == "slice":
        return placed(point, params["starts"], params["steps"])
    if name == "dynamic_slice":
        return placed_dynamically(point, node.operands[1:], old, new, clamp)
    if name == "gather":
        rank = node.operands[1].type.ndim
        picks = zip(node.operands[1:], old, strict=False)
        return (*(clamp(var, point[:rank], size - 1) for var, size in picks), *point[rank:])
    return point


class Piece(NamedTuple):
    """An operand of a piecewise node, and where it lies in the result. Earlier pieces win."""

    var: Var
    starts: Shape

    def covers(self, point: Point, extents: Mapping[int, Size], whole: Shape) -> bool | None:
        """Tell whether `point` is in this piece: None if that differs between iterations."""
        verdict: bool | None = True
        for i, start, end in self.edges(point, whole):
            low, high = i.limits(extents) or (-1, end)
            if sizes.known(high + 1, start) or sizes.known(end, low):
                return False
            if not (sizes.known(start, low) and sizes.known(high + 1, end)):
                verdict = None
        return verdict

    def edges(self, point: Point, whole: Shape) -> list[tuple[Affine, Size, Size]]:
        """List the index, start and end on each axis that the piece does not span."""
        axes = zip(point, self.starts, self.var.type.shape, whole, strict=True)
        return [(i, start, start + size) for i, start, size, full in axes if size != full]

    def local(self, point: Point) -> Point:
        return tuple(i.shifted(-start) for i, start in zip(point, self.starts, strict=True))


def pieces(node: Node) -> list[Piece]:
    """List the pieces of a concatenation, or of an update with steps of 1."""
    corner: list[Size] = [0] * node.results[0].type.ndim
    if node.primitive.name == "update_slice":
        return [Piece(node.operands[1], node.params["starts"]), Piece(node.operands[0], (*corner,))]
    found = []
    for var in node.operands:
        found.append(Piece(var, (*corner,)))
        corner[node.params["axis"]] += var.type.shape[node.params["axis"]]
    return found
