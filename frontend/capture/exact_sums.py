"""`math.fsum` of traced values: a sum that keeps its rounding errors, and theirs.

That is three times the precision of a float64, with each part at an exponent of its own.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend.api.loops import fori_loop
from tensmith.frontend.capture.flow.branches import weak
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.tracing import Value, stage

# The plain sum, the sum of its errors, and the sum of the errors of that.
Parts: TypeAlias = tuple[Any, Any, Any]
EMPTY: Parts = 0.0, 0.0, 0.0


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return `a + b`, and exactly what its rounding lost."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


def with_term(parts: Parts, term: Any) -> Parts:
    total, error = _two_sum(parts[0], term)
    errors, rest = _two_sum(parts[1], error)
    return total, errors, parts[2] + rest


def rounded(parts: Parts) -> Value:
    """Return the sum as one number. The errors of an infinite sum are NaN."""
    total, errors, rest = parts
    high, low = _two_sum(total, errors)
    return weak(e.where(e.isfinite(total), high + (low + rest), total))


def fsum(items: Any) -> Value:
    """Sum a vector."""
    terms = stage(as_value(items, np.float64))
    if terms.ndim != 1:
        raise DTypeError(f"expected a vector of numbers, and got {terms.type}")
    return rounded(fori_loop(0, terms.shape[0], lambda i, parts: with_term(parts, terms[i]), EMPTY))
