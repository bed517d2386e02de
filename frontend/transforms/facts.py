"""What is certain about the integers of a graph, through its loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var, made_by
from tensmith.frontend.sizes import Atom, Dim, Size
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.bodies import Layout, layout_of
from tensmith.frontend.transforms.sums import (
    Sum,
    Unknown,
    arithmetic,
    between,
    derive,
    is_integer,
    of_dtype,
)

# Stands for the number of steps, where others have the position of an operand.
STEPS = -1
_LARGEST = 2**63 - 1


def _increment(old: Var, new: Var) -> int | None:
    """Return the constant that is added to `old` to make `new`, if that is how it is made."""
    addition = made_by(new, "add")
    if addition is None:
        return None
    added = [var for var in addition.operands if var is not old]
    constant = made_by(added[0], "constant") if len(added) == 1 else None
    return None if constant is None else int(constant.params["value"])


def counters(body: Graph, layout: Layout) -> dict[int, int]:
    """Find the int64 carries to which each step adds a constant. Map each to that constant."""
    _, carry, _ = layout.inputs(body.inputs)
    found = {}
    for i, (old, new) in enumerate(zip(carry, body.outputs, strict=False)):
        is_int64 = is_integer(old) and old.type.dtype == np.int64
        if is_int64 and (stride := _increment(old, new)) is not None:
            found[i] = stride
    return found


class Facts:
    """The `sums` of a graph's integers, and the value of each extent that is defined around it.

    With `may_wrap`, a sum that could overflow int64 is replaced by a new unknown, so that each sum
    is the very value that the code computes. Without it, the facts are only good for guesses.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Sum | None] = (),
        lengths: Mapping[str, Sum] | None = None,
        *,
        may_wrap: bool = True,
    ) -> None:
        self.lengths, self.may_wrap = lengths or {}, may_wrap
        given = zip(graph.inputs, inputs, strict=False)
        self.sums = {var: own for var, own in given if own and self._is_exact(own)}
        self._sizes: dict[Size, Sum] = {}
        self._fill_in(graph.inputs)
        for node in graph.nodes:
            if node.primitive.name == "size":
                self.sums[node.results[0]] = self.of_size(node.params["size"])
            elif node.results and is_integer(node.results[0]):
                if (derived := derive(node, self.sums)) and self._is_exact(derived):
                    self.sums[node.results[0]] = derived
            self._fill_in(node.results)

    def _is_exact(self, total: Sum) -> bool:
        """Tell whether a sum is certain not to overflow."""
        if not self.may_wrap or total.is_unknown:
            return True
        ends = total.low, total.high
        if any(end is None for end in ends):
            return False
        return all(isinstance(end, Dim) or abs(end or 0) <= _LARGEST for end in ends)

    def _fill_in(self, variables: Sequence[Var]) -> None:
        for var in variables:
            if is_integer(var) and var not in self.sums:
                self.sums[var] = of_dtype(var.type.dtype)

    def _of_atom(self, atom: Atom) -> Sum | None:
        if atom.operands:
            name = {"floordiv": "floor_divide", "mod": "remainder"}.get(atom.name, atom.name)
            return arithmetic(name, *map(self.of_size, atom.operands))
        return arithmetic("max", self.lengths.get(atom.name, between([], [])), Sum(0))

    def _of_product(self, atoms: Sequence[Atom]) -> Sum:
        size: Size = Dim(((tuple(atoms), 1),)) if atoms else 1
        if not sizes.has_extent(size):
            return Sum(size)
        if size not in self._sizes:
            found = self._of_atom(atoms[0]) if len(atoms) == 1 else None
            self._sizes[size] = found or between(*([end] for end in extents.limits(size)))
        return self._sizes[size]

    def of_size(self, size: Size) -> Sum:
        """Return a size, with the integers that its extents stand for."""
        terms = [self._of_product(atoms) * factor for atoms, factor in sizes.terms_of(size)]
        return functools.reduce(Sum.__add__, terms)

    def inside(self, node: Node, body: Graph) -> Facts:
        """Return the facts of one of a node's bodies."""
        if node.primitive.name == "scan":
            return stepping(
                {**node.params, "body": body}, layout_of(node), node.operands, self
            ).facts
        control, consts, carry, _ = layout_of(node).operands(node.operands)
        lengths = dict(self.lengths)
        if node.primitive.name == "sized":
            lengths[node.params["extent"]] = self.sums[control[0]]
        inputs = [self.sums.get(var) for var in consts] + [None] * len(carry)
        if body is node.params.get("body") and (counting := counting_of(node)) is not None:
            first, limit = (self.sums[node.operands[i]] for i in (counting.place, counting.limit))
            last = limit - Sum(counting.stride)
            low, high = (first, last) if counting.stride > 0 else (last, first)
            inputs[counting.place] = between([low], [high])
        return Facts(body, inputs, lengths, may_wrap=self.may_wrap)


class Counting(NamedTuple):
    """A `while` that adds `stride`, 1 or -1, to the operand at `place`, until it is at `limit`."""

    place: int
    limit: int
    stride: int


def counting_of(node: Node) -> Counting | None:
    """Recognise a `while` that does nothing but count to decide when it ends."""
    if node.primitive.name != "while" or node.params["cond"].has_effect:
        return None
    test, body, num_consts = (node.params[key] for key in ("cond", "body", "num_consts"))
    less = made_by(test.outputs[0], "lt")
    if less is None or not all(var.node is None for var in less.operands):
        return None
    strides = counters(body, layout_of(node))
    small, large = map(test.inputs.index, less.operands)
    for place, limit, stride in (small, large, 1), (large, small, -1):
        if limit < num_consts and strides.get(place - num_consts) == stride:
            return Counting(place, limit, stride)
    return None


class Stepping(NamedTuple):
    """The facts of a scan's body, in which `step` runs from 0 in the order that the steps run.

    `given` has the unknowns whose values are at hand before the loop: the position of each among
    the operands, the count aside, or `STEPS`.
    """

    facts: Facts
    step: Unknown
    given: dict[Unknown, int]


def _count_limits(count: Var, outer: Facts) -> list[Sum]:
    """A step that runs tells that the count is positive, so `max(n, 0)` is `n` there."""
    if node := made_by(count, "max"):
        if len(varying := [var for var in node.operands if outer.sums[var].number != 0]) == 1:
            return [outer.sums[varying[0]]]
    return [outer.sums[count]]


def stepping(
    params: Mapping[str, Any],
    layout: Layout,
    operands: Sequence[Var],
    outer: Facts,
    *,
    after: Unknown | None = None,
) -> Stepping:
    """Work out the facts of a scan's body: in any step, or in any that comes `after` another."""
    count, consts, carry, xs = layout.operands(operands)
    given: dict[Unknown, int] = {}

    def at_hand(position: int, lows: Sequence[Sum], highs: Sequence[Sum]) -> Sum:
        """Return an integer that is known before the loop: a size, or a new unknown of `given`."""
        if len(lows) == 1 and not lows[0].terms:
            return lows[0]
        total = between(lows, highs)
        given[total.terms[0][0]] = position
        return total

    def operand(position: int, var: Var) -> Sum | None:
        known = outer.sums.get(var)
        return None if known is None else at_hand(position, [known], [known])

    limits = [*(_count_limits(count[0], outer) if count else []), outer.of_size(params["length"])]
    is_exact = len(limits) == 1 or limits[0].at_most(limits[1])
    steps = at_hand(STEPS, limits[:1] if is_exact else [], limits)
    inputs = [operand(position, var) for position, var in enumerate(consts)]
    strides = counters(params["body"], layout)
    starts = {i: operand(len(consts) + i, carry[i]) for i in strides}
    step = between([0 if after is None else Sum(1, ((after, 1),))], [steps - Sum(1)])
    for i in range(len(carry)):
        start = starts.get(i)
        inputs.append(None if start is None else start + step * strides[i])
    row = steps - Sum(1) - step if params["reverse"] else step
    inputs += [row if made_by(var, "iota") else None for var in xs]
    facts = Facts(params["body"], inputs, outer.lengths, may_wrap=outer.may_wrap)
    return Stepping(facts, step.terms[0][0], given)
