"""The steps that a graph is cut into: loop nests of fused operations, and single nodes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Shape, Size
from tensmith.lowering.schedule.indices import Affine, Point, counter

# Arrays up to this size may be taken apart into scalars, and axes up to this length unrolled.
TINY, SHORT = 12, 4
MOST_COPIES, MOST_REGIONS = 9, 9


def typical(size: Size) -> int:
    """Return a size for cost models, which take a run-time size to be fairly large."""
    return sizes.estimate(size, 256)


def is_at_most(size: Size, limit: int) -> bool:
    return isinstance(size, int) and size <= limit


class Root(NamedTuple):
    """What a nest does with each element of `source`.

    With no `node`, it goes to the same place in `target`, moved by `starts` if there are any.
    Otherwise the node is a reduction or an update, and says how it gets into `target`. If the
    nest runs over only some axes of `source`, those are `looped`, and the others are unrolled.
    """

    target: Var
    source: Var
    node: Node | None = None
    starts: Shape = ()
    looped: tuple[int, ...] | None = None

    def points(self, point: Point) -> Iterator[Point]:
        """Yield the indices of `source` that belong to one index of the nest."""
        if self.looped is None:
            return iter([point])
        given, axes = dict(zip(self.looped, point, strict=True)), enumerate(self.source.type.shape)
        return itertools.product(
            *([given[a]] if a in given else map(Affine, range(n)) for a, n in axes)
        )


@dataclasses.dataclass(eq=False, slots=True)
class Nest:
    """One pass over `shape`.

    `reads` has the arrays that it loads, and whether each is read only at the nest's own index,
    short axes aside. `computes` has stored values that it makes itself, and so need not load. It
    is `piecewise` if it reads through a concatenation, and `cuts` divide an axis where that
    changes operand. A `seed` starts an array that a later step updates.
    """

    position: float
    shape: Shape
    roots: list[Root]
    reduced: tuple[int, ...] = ()
    seed: bool = False
    piecewise: bool = False
    weight: int = 0
    reads: dict[Var, bool] = dataclasses.field(default_factory=dict)
    computes: set[Var] = dataclasses.field(default_factory=set)
    cuts: dict[int, set[int]] = dataclasses.field(default_factory=dict)

    @property
    def writes(self) -> list[Var]:
        return [root.target for root in self.roots]

    @property
    def scatters(self) -> bool:
        return any(root.node and root.node.primitive.name == "scatter" for root in self.roots)

    def short_axes(self) -> list[int]:
        """List the axes that may be unrolled into copies of the expression."""
        axes = [axis for axis in range(len(self.shape)) if axis not in self.reduced]
        if is_at_most(sizes.product(self.shape), TINY):
            return axes
        if self.scatters and (node := self.roots[0].node):
            # Unrolling an axis of the indices would change the order of the updates.
            axes = axes[node.operands[2].type.ndim :]
        # Many records of a few fields each are best done field by field.
        width, last = self.shape[-1], len(self.shape) - 1
        records = typical(sizes.product(self.shape[:-1])) >= 256 and last in axes
        chosen = [last] if records and is_at_most(width, MOST_COPIES) and width != 8 else []
        for axis in reversed(axes[: len(axes) - len(chosen)]):
            copies = sizes.product(self.shape[a] for a in [*chosen, axis])
            if is_at_most(self.shape[axis], SHORT) and is_at_most(copies, MOST_COPIES):
                chosen.append(axis)
        return chosen

    def long_axes(self) -> list[int]:
        short = self.short_axes()
        return [axis for axis in range(len(self.shape)) if axis not in short]

    def squeezed(self) -> Nest:
        """Return the same work as a nest over the long axes alone."""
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
        return itertools.product(
            *(
                [Affine(i) for i in range(size)]
                if axis in unrolled or size == 1
                else [counter(axis, starts.get(axis, 0))]
                for axis, size in enumerate(self.shape)
            )
        )

    def regions(self) -> Iterator[dict[int, tuple[int, int]]]:
        """Yield the start and the end on each axis that is cut, for each box between the cuts."""
        spans = [
            itertools.pairwise([0, *sorted(self.cuts[axis]), typical(self.shape[axis])])
            for axis in sorted(self.cuts)
        ]
        for box in itertools.product(*spans):
            yield dict(zip(sorted(self.cuts), box, strict=True))

    def cuts_with(self, more: Mapping[int, set[int]]) -> dict[int, set[int]] | None:
        """Return both sets of cuts together, or None if they make too many regions."""
        cuts = {a: self.cuts.get(a, set()) | more.get(a, set()) for a in {**self.cuts, **more}}
        # A large stencil in three dimensions is worth the code for its faces, edges and corners.
        most = MOST_REGIONS * (3 if typical(sizes.product(self.shape)) >= 1 << 14 else 1)
        return cuts if math.prod(len(c) + 1 for c in cuts.values()) <= most else None


@dataclasses.dataclass(eq=False, slots=True)
class Call:
    """A kernel, a loop or a branch. Each operand and result is a tuple of one or two planes.

    A loop's carries are not among its operands: seeds put them where its results will be.
    """

    position: float
    node: Node
    operands: list[tuple[Var, ...]]
    results: list[tuple[Var, ...]]
    strided: list[bool]

    @property
    def writes(self) -> list[Var]:
        return [var for planes in self.results for var in planes]


Step: TypeAlias = Nest | Call
