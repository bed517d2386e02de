"""What fusion cuts a graph into: groups of nodes that make one pass, and nodes that stand alone."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Source, Var
from tensmith.frontend.sizes import Shape
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.indices import Affine, Point, counter

# A box between a group's cuts: its span on each axis that is cut.
Region: TypeAlias = Mapping[int, range]


class Root(NamedTuple):
    """One result of a group: what it does with each element of `source`.

    With no `node`, the element goes to the same place in `target`, moved by `starts` if there are
    any. Otherwise the node is a reduction or an update, and says how it gets into `target`. If the
    group runs over only some axes of `source`, those are `looped`, and the others are unrolled.
    """

    target: Var
    source: Var
    node: Node | None = None
    starts: Shape = ()
    looped: tuple[int, ...] | None = None

    def points(self, point: Point) -> Iterator[Point]:
        """Yield the indices of `source` that belong to one index of the group."""
        if self.looped is None:
            return iter([point])
        given = dict(zip(self.looped, point, strict=True))
        choices = [
            [given[axis]] if axis in given else map(Affine, range(size))
            for axis, size in enumerate(self.source.type.shape)
        ]
        return itertools.product(*choices)


@functools.lru_cache(1024)
def _short_axes(shape: Shape, reduced: tuple[int, ...], ordered: int) -> tuple[int, ...]:
    """Choose among the axes that are not `reduced`, nor among the first `ordered` of those."""
    free = [axis for axis in range(len(shape)) if axis not in reduced]
    if is_at_most(sizes.product(shape), heuristics.TINY_ARRAY):
        return tuple(free)
    free = free[ordered:]
    chosen = [free.pop()] if len(shape) - 1 in free and _has_records(shape) else []
    for axis in reversed(free):
        copies = sizes.product(shape[other] for other in [*chosen, axis])
        is_short = is_at_most(shape[axis], heuristics.SHORT_AXIS)
        if is_short and is_at_most(copies, heuristics.MOST_COPIES):
            chosen.append(axis)
    return tuple(chosen)


def _has_records(shape: Shape) -> bool:
    """Tell whether a shape is many rows of a few fields each."""
    *rows, width = shape
    return (
        estimated_size(sizes.product(rows)) >= heuristics.MANY_RECORDS
        and is_at_most(width, heuristics.MOST_COPIES)
        and width != heuristics.WHOLE_VECTOR_RECORD
    )


@dataclasses.dataclass(eq=False, slots=True)
class Group:
    """Nodes that are computed in one pass over `shape`. `position` is its place in the graph."""

    position: float
    shape: Shape
    roots: list[Root]
    reduced: tuple[int, ...] = ()
    # Whether it only copies the start of an array that a later step updates.
    is_seed: bool = False
    # Whether it reads through a concatenation. `cuts` divide an axis where that changes operand.
    is_piecewise: bool = False
    cuts: dict[int, set[int]] = dataclasses.field(default_factory=dict)
    operations: int = 0
    # The arrays that it loads, and whether each is read only at the group's own index, short axes
    # aside.
    reads: dict[Var, bool] = dataclasses.field(default_factory=dict)
    # The stored values that it makes itself, and so need not load.
    computes: set[Var] = dataclasses.field(default_factory=set)
    # The windows that it overwrites, and loads from its own result: see `in_place`.
    rereads: set[Var] = dataclasses.field(default_factory=set)
    # The arrays that it overwrites as it reads them, each with the result that takes its place.
    replaces: dict[Var, Var] = dataclasses.field(default_factory=dict)
    sources: set[Source] = dataclasses.field(default_factory=set)

    @property
    def writes(self) -> list[Var]:
        return [root.target for root in self.roots]

    @property
    def is_tiny(self) -> bool:
        return is_at_most(sizes.product(self.shape), heuristics.TINY_ARRAY)

    @property
    def scatters(self) -> bool:
        return any(root.node and root.node.primitive.name == "scatter" for root in self.roots)

    def short_axes(self) -> list[int]:
        """List the axes that may be unrolled into copies of the expression."""
        node = self.roots[0].node if self.scatters else None
        # Unrolling an axis of a scatter's indices would change the order of the updates.
        return list(
            _short_axes(self.shape, self.reduced, node.operands[2].type.ndim if node else 0)
        )

    def long_axes(self) -> list[int]:
        short = self.short_axes()
        return [axis for axis in range(len(self.shape)) if axis not in short]

    def squeezed(self) -> Group:
        """Return the same work as a group over the long axes alone."""
        long = self.long_axes()
        roots = [
            root._replace(looped=tuple(root.looped[a] if root.looped else a for a in long))
            for root in self.roots
        ]
        return dataclasses.replace(
            self,
            shape=tuple(self.shape[axis] for axis in long),
            roots=roots,
            reduced=tuple(map(long.index, self.reduced)),
            cuts={long.index(axis): cuts for axis, cuts in self.cuts.items()},
        )

    def points(self, unrolled: Sequence[int], starts: Mapping[int, int]) -> Iterator[Point]:
        """Yield the index of each copy, for loops that begin at `starts`."""
        choices = [
            [Affine(i) for i in range(size)]
            if axis in unrolled or size == 1
            else [counter(axis, starts.get(axis, 0))]
            for axis, size in enumerate(self.shape)
        ]
        return itertools.product(*choices)

    def own_points(self) -> list[Point]:
        """List the index of each copy, with the short axes unrolled."""
        return list(self.points(self.short_axes(), {}))

    def regions(self) -> Iterator[Region]:
        """Yield each box between the cuts."""
        axes = sorted(self.cuts)
        edges = [[0, *sorted(self.cuts[axis]), estimated_size(self.shape[axis])] for axis in axes]
        spans = [itertools.starmap(range, itertools.pairwise(own)) for own in edges]
        for box in itertools.product(*spans):
            yield dict(zip(axes, box, strict=True))

    def cuts_with(self, more: Mapping[int, set[int]]) -> dict[int, set[int]] | None:
        """Return both sets of cuts together, or None if they make too many regions."""
        cuts = {a: self.cuts.get(a, set()) | more.get(a, set()) for a in {**self.cuts, **more}}
        is_large = estimated_size(sizes.product(self.shape)) >= heuristics.LARGE_STENCIL
        most = heuristics.MOST_REGIONS_IF_LARGE if is_large else heuristics.MOST_REGIONS
        return cuts if math.prod(len(own) + 1 for own in cuts.values()) <= most else None


@dataclasses.dataclass(eq=False, slots=True)
class Single:
    """A node that is not fused: a kernel, a loop or a branch.

    Each operand and result is a tuple of one or two planes. An operand that is `strided` may be a
    view. A loop's carries are not among its operands: seeds put them where its results will be.
    """

    position: float
    node: Node
    operands: list[tuple[Var, ...]]
    results: list[tuple[Var, ...]]
    strided: list[bool]

    @property
    def writes(self) -> list[Var]:
        return [var for planes in self.results for var in planes]


Unit: TypeAlias = Group | Single
