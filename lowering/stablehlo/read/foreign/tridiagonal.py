"""Tridiagonal systems, by elimination with partial pivoting, as LAPACK's `gtsv` solves them."""

from __future__ import annotations

import functools

import numpy as np

from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import concatenate, full_like, moveaxis, positions
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign.regions import scanned


def solve_tridiagonal(
    below: Value, diagonal: Value, above: Value, b: Value, *, perturbed: bool
) -> tuple[Value, list[Value]]:
    """Return the solution, and the diagonals of `U`, of which exchanges make a third.

    Each diagonal has an element for each row, so the first of `below` and the last of `above` are
    not read. With `perturbed`, no pivot stays smaller than a rounding error of the largest element.
    """
    below, diagonal, above = (moveaxis(x, -1, 0)[..., None] for x in (below, diagonal, above))
    b = moveaxis(b, -2, 0)
    above = where(positions(type_of(above).shape, 0) < type_of(b).shape[0] - 1, above, 0)
    zero = full_like(above[0], 0)

    def eliminate(pivot: Value, beside: Value, rhs: Value, *following: Value) -> list[Value]:
        exchanges = abs(following[0]) > abs(pivot)
        pairs = list(zip((pivot, beside, zero, rhs), following, strict=True))
        kept = [where(exchanges, other, own) for own, other in pairs]
        first, *rest = (where(exchanges, own, other) for own, other in pairs)
        factor = first / e.one_for_zero(kept[0])
        return [*(x - factor * y for x, y in zip(rest, kept[1:], strict=True)), *kept]

    def substitute(x1: Value, x2: Value, u0: Value, u1: Value, u2: Value, y: Value) -> list[Value]:
        x = (y - u1 * x1 - u2 * x2) / u0
        return [x, x1, x]

    later = [x[1:] for x in (below, diagonal, above, b)]
    pivot, _, rhs, *rows = scanned(eliminate, [diagonal[0], above[0], b[0]], later)
    ends = zip(rows, (pivot, zero, zero, rhs), strict=True)
    *upper, y = (concatenate([x, last[None]], 0) for x, last in ends)
    if perturbed:
        largest = reduce(functools.reduce(e.max_, map(abs, upper)), "max", [0])
        least = np.finfo(type_of(b).dtype).eps * e.one_for_zero(largest)
        upper[0] = where(abs(upper[0]) < least, least, upper[0])
    x = scanned(substitute, [full_like(rhs, 0)] * 2, [*upper, y], reverse=True)[2]
    return moveaxis(x, 0, -2), [moveaxis(u[..., 0], 0, -1) for u in upper]
