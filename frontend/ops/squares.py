"""Even powers of a modulus, which are polynomials and are traced as such.

`abs(z)` and `norm(x)` have a corner at 0, where the chain rule would give their squares a second
derivative of 0. So the square is computed from the modulus's own operand, with no root taken.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Tracer, Value, make_tracer

# The axes that each Euclidean norm sums, by the body of its node. An entry dies with its graph.
_NORM_AXES: weakref.WeakKeyDictionary[Graph, Sequence[int]] = weakref.WeakKeyDictionary()


def mark_norm(result: Value, axes: Sequence[int]) -> Value:
    """Return the result of a custom function, noted as the norm of its argument over `axes`."""
    if isinstance(result, Tracer) and result.variable.node is not None:
        for body in result.variable.node.bodies():
            _NORM_AXES[body] = axes
    return result


def whole_power(x: Value, exponent: int) -> Value:
    """Return `x ** exponent` by repeated multiplication."""
    node = x.read().node if isinstance(x, Tracer) else None
    if node is not None and exponent > 0 and exponent % 2 == 0:
        axes = next((_NORM_AXES.get(body) for body in node.bodies()), None)
        if node.primitive is ew.abs_p or axes is not None:
            square = ew.squared_modulus(make_tracer(node.operands[-1], x.scope))
            square = square if axes is None else reduce(square, "sum", axes)
            return square if exponent == 2 else ew.integer_pow(square, exponent // 2)
    return ew.integer_pow(x, exponent)
