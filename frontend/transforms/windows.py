"""Where in an array a node reads or writes, if that is one window."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.sums import Sum

# The primitives that give their first operand with a part changed.
UPDATES = ("update_slice", "dynamic_update_slice", "scatter")


def is_update(node: Node) -> bool:
    """Tell whether a node gives its first operand with a part changed."""
    return node.primitive.name in UPDATES


class Side(NamedTuple):
    """The positions from `start` up to `end`, which are `length` many.

    Unless they are certain to exist the side `is_loose`: a window is then moved into the array, and
    a scatter is dropped.
    """

    start: Sum
    end: Sum
    length: Size
    is_loose: bool = False

    def is_clear_of(self, other: Side) -> bool:
        if self.is_loose or other.is_loose:
            return False
        return self.end.at_most(other.start) or other.end.at_most(self.start)


# For each axis a side, or None for all of it.
Box = tuple[Side | None, ...]


def window_of(node: Node) -> Shape | None:
    """Return the shape of the one window that a node reads or writes, if that is what it does."""
    name, array = node.primitive.name, node.operands[0].type
    if name in ("gather", "scatter"):
        indices = node.operands[1 + (name == "scatter") :]
        return None if indices[0].type.shape else (1,) * len(indices) + array.shape[len(indices) :]
    if name in ("slice", "update_slice") and set(node.params["steps"]) != {1}:
        return None
    if name in ("slice", "dynamic_slice"):
        return node.results[0].type.shape
    return node.operands[1].type.shape if is_update(node) else None


def _unmarked(index: Var) -> Var:
    """Lowering marks each use of an index that is certain to be in range."""
    is_marked = index.node is not None and index.node.primitive.name == "within"
    return index.node.operands[0] if index.node and is_marked else index


def place_of(node: Node) -> Hashable | None:
    """Return a key that reads and updates of one array share only if they have the same window."""
    if not (is_update(node) or node.primitive.name in ("slice", "dynamic_slice", "gather")):
        return None
    shape = (node.operands[1] if is_update(node) else node.results[0]).type.shape
    if "starts" in node.params:
        return shape, node.params["starts"], node.params["steps"]
    indices = node.operands[1 + is_update(node) :]
    return None if window_of(node) is None else (shape, *map(_unmarked, indices))


def indices_of(node: Node) -> dict[int, Size]:
    """Map the place of each scalar index among a node's operands to its highest value in range."""
    window = window_of(node) if node.operands and "starts" not in node.params else None
    if window is None:
        return {}
    places = range(1 + is_update(node), len(node.operands))
    sides = zip(places, node.operands[0].type.shape, window, strict=False)
    return {place: size - length for place, size, length in sides}


def box_of(node: Node, window: Shape, facts: Facts) -> Box:
    """Return where a node's window lies."""
    if "starts" in node.params:
        starts = [facts.of_size(start) for start in node.params["starts"]]
    else:
        starts = [facts.sums[var] for var in node.operands[1 + is_update(node) :]]

    def side(start: Sum | None, length: Size, size: Size) -> Side | None:
        if start is None or length == size:
            return None
        end = start + facts.of_size(length)
        exists = start.at_least(0) and end.at_most(facts.of_size(size))
        # A call checks that a window fits its array, but only a guard does that for extents.
        fits = sizes.known(length, size) or not sizes.has_extent(length, size)
        return Side(start, end, length, is_loose=not exists) if exists or fits else None

    axes = itertools.zip_longest(starts, window, node.operands[0].type.shape)
    return tuple(itertools.starmap(side, axes))
