"""`a * b + c` with one rounding, on which the compensated formulas of imported programs rely."""

from __future__ import annotations

import numpy as np

from tensmith.frontend.control.checkpoint_map import barrier
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.definition import FLOAT, composite
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Value, type_of


def _halves(x: Value) -> tuple[Value, Value]:
    """Split `x` into two floats that are short enough for their products to be exact."""
    dtype = type_of(x).dtype
    bits, unit = e.bitcast(x, f"i{dtype.itemsize}"), 1 << (np.finfo(dtype).nmant + 2) // 2
    rounded = e.and_(e.add(bits, full_like(bits, unit // 2)), full_like(bits, -unit))
    high = e.bitcast(rounded, dtype)
    return high, e.sub(x, high)


def _compensated(a: Value, b: Value, c: Value) -> Value:
    """Add the errors of the product (Dekker) and of the sum (Knuth) back to the plain result."""
    # The barrier keeps a compiler from fusing this product itself.
    product = barrier(e.mul(a, b))
    error = e.neg(product)
    for x in _halves(a):
        for y in _halves(b):
            error = e.add(error, e.mul(x, y))
    total = e.add(product, c)
    added = e.sub(total, product)
    error = e.add(error, e.add(e.sub(product, e.sub(total, added)), e.sub(c, added)))
    size = e.abs_(error)
    matters = e.and_(e.lt(full_like(size, 0), size), e.lt(size, full_like(size, np.inf)))
    return e.select(matters, e.add(total, error), total)


def _tangent(ta: Value, tb: Value, tc: Value, a: Value, b: Value, c: Value, result: Value) -> Value:
    if ta is None and tb is None:
        return tc
    assert e.mul_p.jvp is not None
    return e.add_tangents(e.mul_p.jvp([a, b], [ta, tb])[1], tc)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """Return `a * b + c` for floats of one type. The product is not rounded."""
    return multiply_add_p.bind(a, b, c)


multiply_add_p = composite("multiply_add", _compensated, FLOAT, _tangent, cost=1)
