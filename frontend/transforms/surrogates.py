"""Before a graph is differentiated, some nodes borrow the derivatives of an equal formula.

The values stay as the user wrote them. A power of a root, or a root of a power, gets a formula with
no singular point where the whole has none: `sqrt(x) ** 3` is differentiated as `x * sqrt(x)`. The
least or greatest of many values gets one that does less work; see `extremes`.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence

from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.contraction import dot_p
from tensmith.frontend.primitives.links import borrow
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast_p, full_like, transpose
from tensmith.frontend.tracing import Value, constant_p, current_scope, make_tracer
from tensmith.frontend.transforms.extremes import at_the_winners, is_long_extreme
from tensmith.frontend.transforms.notes import Noted, Rewriter, all_bits, replay_noted

# The one bit of a note: the value depends on an input that is being differentiated.
_DIFFERENTIATED = 1


def _value(var: Var) -> Value:
    return make_tracer(var, current_scope())


def _number(var: Var) -> float | None:
    """Return the real constant that `var` holds everywhere, if it does."""
    while var.node is not None and var.node.primitive is broadcast_p:
        var = var.node.operands[0]
    if var.node is None or var.node.primitive is not constant_p or var.type.shape:
        return None
    return float(var.node.params["value"]) if var.type.dtype.kind == "f" else None


def _as_power(node: Node | None) -> tuple[Var, float] | None:
    """Return the base and the constant exponent of a node that is a power or a root."""
    if node is None or not node.primitive.elementwise or node.results[0].type.dtype.kind != "f":
        return None
    primitive = node.primitive
    exponent = {e.sqrt_p: 1 / 2, e.cbrt_p: 1 / 3}.get(primitive)
    if primitive is e.integer_pow_p:
        exponent = node.params["exponent"]
    elif primitive is e.pow_p:
        exponent = _number(node.operands[1])
    elif primitive is e.mul_p and node.operands[0] is node.operands[1]:
        exponent = 2
    return None if exponent is None else (node.operands[0], exponent)


def _power_of_root(x: Value, root: Value, degree: int, exponent: int) -> Value:
    """Return `root**exponent`, where `root**degree` is `x`, with as many factors `x` as it has."""
    whole, left = divmod(exponent, degree)
    # Where the root is NaN, so is the derivative.
    one_or_nan = e.select(e.eq(root, root), full_like(root, 1), full_like(root, math.nan))
    return e.mul(e.integer_pow(x, whole), e.integer_pow(root, left) if left else one_or_nan)


def _nested_powers(node: Node) -> Value | None:
    """Differentiate `(x**q) ** p` as one power, if just one of the two is a root."""
    outer = _as_power(node)
    inner = _as_power(outer[0].node) if outer else None
    if outer is None or inner is None:
        return None
    (middle, p), (base, q) = outer, inner
    x = _value(base)
    is_power_of_root = float(p).is_integer() and q in (1 / 2, 1 / 3)
    if is_power_of_root and p * q >= 1:
        return _power_of_root(x, _value(middle), round(1 / q), int(p))
    is_root_of_power = float(q).is_integer() and q > 0 and 0 < p < 1
    is_real_everywhere = q % 2 == 0 or node.primitive is e.cbrt_p
    if is_root_of_power and is_real_everywhere and float(p * q).is_integer():
        loses_sign = q % 2 == 0 and p * q % 2 == 1
        return e.integer_pow(e.abs_(x) if loses_sign else x, int(p * q))
    return None


def _sum_of_squares(node: Node) -> Value | None:
    """Differentiate `d @ d` element by element, where a zero of `d` can stop an infinite slope."""
    axes, out = node.params["a_axes"], node.params["out_axes"]
    if node.operands[0] is not node.operands[1] or axes != node.params["b_axes"]:
        return None
    summed = [axis for axis, label in enumerate(axes) if label not in out]
    kept = [label for label in axes if label in out]
    total = reduce(e.integer_pow(_value(node.operands[0]), 2), "sum", summed)
    return transpose(total, [kept.index(label) for label in out])


Formula = Callable[[Node], Value | None]
_ROOTS = e.sqrt_p, e.cbrt_p, e.pow_p


class _Surrogates(Rewriter):
    def __init__(self, formulas: dict[Node, Formula]) -> None:
        self.formulas = formulas

    def step(self, node: Node, operands: list[Noted]) -> list[Noted]:
        bits = 0 if node.primitive is e.stop_gradient_p else all_bits(operands)
        results = replay_noted(node, operands, bits)
        if bits and (formula := self.formulas.get(node)):
            (result,) = results
            if (surrogate := formula(result.value.variable.node)) is not None:
                result.value = borrow(result.value, surrogate)
        return results


def with_surrogates(graph: Graph, wrt: Sequence[bool]) -> Graph:
    """Return a graph with the same values, which is better to differentiate."""
    nodes = list(graph.walk())
    has_roots = any(node.primitive in _ROOTS for node in nodes)
    readers = collections.Counter(var for node in nodes for var in node.operands)
    formulas: dict[Node, Formula] = {}
    for node in nodes:
        if has_roots and _as_power(node):
            formulas[node] = _nested_powers
        elif has_roots and node.primitive is dot_p:
            formulas[node] = _sum_of_squares
        # With another reader, all of the operand is differentiated anyway.
        elif is_long_extreme(node) and readers[node.operands[0]] == 1:
            formulas[node] = at_the_winners
    if not formulas:
        return graph
    return _Surrogates(formulas).rewritten(graph, [_DIFFERENTIATED * flag for flag in wrt])
