"""Even powers of a modulus, which are polynomials and are traced as such.

`abs(z)` and `norm(x)` have a corner at 0, where the chain rule would give their squares a second
derivative of 0. So the square is computed from the modulus's own operand, with no root taken.
An odd power keeps its value, and is differentiated as the modulus times such a polynomial.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from tensmith.frontend.graph import Graph, Node
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.links import borrow
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Scope, Tracer, Value, make_tracer

# The axes that each Euclidean norm sums, by the body of its node. An entry dies with its graph.
_NORM_AXES: weakref.WeakKeyDictionary[Graph, Sequence[int]] = weakref.WeakKeyDictionary()


def mark_norm(result: Value, axes: Sequence[int]) -> Value:
    """Return the result of a custom function, noted as the norm of its argument over `axes`."""
    if isinstance(result, Tracer) and result.variable.node is not None:
        for body in result.variable.node.bodies():
            _NORM_AXES[body] = axes
    return result


def _square(node: Node, scope: Scope | None) -> Value | None:
    """Return the square of a node's result, with no root taken, if that is a modulus."""
    axes = next((_NORM_AXES.get(body) for body in node.bodies()), None)
    if node.primitive is ew.hypot_p:
        return ew.add(*[ew.integer_pow(make_tracer(var, scope), 2) for var in node.operands])
    if node.primitive is not ew.abs_p and axes is None:
        return None
    square = ew.squared_modulus(make_tracer(node.operands[-1], scope))
    return square if axes is None else reduce(square, "sum", axes)


def whole_power(x: Value, exponent: int) -> Value:
    """Return `x ** exponent` by repeated multiplication."""
    node = x.read().node if isinstance(x, Tracer) and exponent > 1 else None
    square = None if node is None else _square(node, x.scope)
    if node is None or square is None:
        return ew.integer_pow(x, exponent)
    power = square if exponent < 4 else ew.integer_pow(square, exponent // 2)
    if exponent % 2 == 0 and node.primitive is not ew.hypot_p:
        return power
    return borrow(ew.integer_pow(x, exponent), ew.mul(power, x) if exponent % 2 else power)
