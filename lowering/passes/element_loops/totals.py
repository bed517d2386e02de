"""Carries into which each step only folds a term, so that the terms can be folded in any order."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.scan import Loop
from tensmith.frontend.graph import Graph, Node, Type, Var, made_by
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, full, reshape
from tensmith.frontend.tracing import Value, size_value, type_of
from tensmith.frontend.transforms.facts import Facts
from tensmith.frontend.transforms.flow import Entangled, follow_carry
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.passes.loop_analysis import replaced
from tensmith.lowering.passes.rewrites import splat

_REDUCTIONS = {"add": "sum", "sub": "sum", "max": "max", "min": "min"}
_ON_BOOLEANS = {"or": "max", "and": "min", "max": "max", "min": "min"}


def reduction_of(graph: Graph, source: int, target: int) -> str:
    """Return the reduction by which an output comes from an input, or raise `Entangled`."""
    table = _ON_BOOLEANS if graph.inputs[source].type.dtype.kind == "b" else _REDUCTIONS
    found: set[str] = set()

    def visit(node: Node, own: list[bool], _: Facts) -> bool:
        name = node.primitive.name
        # `own` flags the operands that are versions of the total. It must not be subtracted.
        takes_it_once = own == [True, False] or (own == [False, True] and name != "sub")
        passes_it_on = name == "reshape" or (name == "select" and own == [False, True, True])
        if name in table and takes_it_once:
            found.add(table[name])
        elif not passes_it_on:
            raise Entangled
        return True

    follow_carry(graph, source, target, Facts(graph), visit)
    if len(found) != 1:
        raise Entangled
    return found.pop()


def _as_extreme(name: str, operands: list[Value]) -> list[Value]:
    """Python passes over a term that is NaN, and keeps a total that is."""
    _, term, old = operands
    numbers = e.select(e.eq(term, term), term, neutral(name, type_of(term)))
    return [e.max_(old, numbers) if name == "max" else e.min_(old, numbers)]


def with_extremes(loop: Loop) -> Graph:
    """Respell `x if x > top else top` as a maximum, and its like as a minimum, for a carry `top`.

    Of two zeros, that may give the one with the other sign.
    """
    changes = {}
    totals = set(loop.groups(loop.body.inputs)[1])
    for node in loop.body.nodes:
        less = made_by(node.operands[0], "lt") if node.primitive is e.select_p else None
        if less and {*less.operands} == {*node.operands[1:]} and node.operands[2] in totals:
            totals.update(node.results)
            name = "min" if less.operands[0] is node.operands[1] else "max"
            changes[node] = functools.partial(_as_extreme, name)
    return replaced(loop.body, changes).pruned() if changes else loop.body


def neutral(op: str, type: Type) -> Value:
    """Return the total that leaves any term as it is. A step run on it gives its term."""
    value = identity(op, type.dtype)
    if op == "sum" and type.dtype.kind in "fc":
        # Adding 0.0 would turn a term of -0.0 into 0.0, so `simplify` could not drop it.
        value = -0.0
    return full(type.shape, value, type.dtype)


class Term(NamedTuple):
    """What a step folds into a total: one value, or the product of two `factors`.

    A factor is the same along all but its `axes` of the product. A sum of products is a `dot`,
    which becomes a matrix product once the loops around it are done side by side as well.
    """

    op: str
    factors: list[Var]
    axes: list[tuple[int, ...]]
    is_negated: bool = False

    def fold(self, total: Value, stacked: list[Value]) -> Value:
        """Fold the terms of all steps into `total`, given the factors of all steps."""
        shape, steps = type_of(total).shape, type_of(stacked[0]).shape[0]
        if len(stacked) == 2:
            kept = sorted({*self.axes[0], *self.axes[1]})
            labels = [(len(kept), *axes) for axes in self.axes]
            terms = dot(stacked[0], stacked[1], labels[0], labels[1], kept)
        else:
            terms = reduce(stacked[0], self.op, (0,))
        terms = reshape(terms, shape)
        if self.op == "sum":
            return e.sub(total, terms) if self.is_negated else e.add(total, terms)
        folded = e.max_(total, terms) if self.op == "max" else e.min_(total, terms)
        if sizes.known(1, steps):
            return folded
        has_terms = broadcast(e.lt(np.int64(0), size_value(steps)), shape, ())
        return e.select(has_terms, folded, total)


def _before_reshape(var: Var) -> Var:
    node = made_by(var, "reshape")
    return var if node is None else node.operands[0]


def as_term(op: str, var: Var) -> Term:
    """Describe the value that a step makes of a `neutral` total."""
    var = _before_reshape(var)
    difference = made_by(var, "sub") if op == "sum" else None
    is_negated = difference is not None and splat(difference.operands[0]) == 0
    if difference is not None and is_negated:
        var = _before_reshape(difference.operands[1])
    whole = tuple(range(var.type.ndim))
    product = made_by(var, "mul") if op == "sum" and var.type.dtype.kind in "fc" else None
    if product is not None:
        spread = [made_by(factor, "broadcast") for factor in product.operands]
        axes = [node.params["axes"] if node else whole for node in spread]
        if {*axes[0], *axes[1]} == set(whole):
            pairs = zip(spread, product.operands, strict=True)
            return Term(
                op, [node.operands[0] if node else x for node, x in pairs], axes, is_negated
            )
    return Term(op, [var], [whole], is_negated)
