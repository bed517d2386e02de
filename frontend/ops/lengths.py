"""Traced integers as sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend import sizes, source
from tensmith.frontend.ops import ranges
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.lengths import prefix, true_places
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import reshape
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Extent, Scope, Tracer, Value, current_scope, type_of
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.sums import Sum


def _open_scope() -> Scope:
    scope = current_scope()
    if scope is None:
        raise TraceError(
            "a length that depends on a placeholder's values exists only inside a function; "
            "put this code into one under ts.jit, or keep the shape fixed with ts.dynamic_slice, "
            "ts.where(mask, x, other) or static_argnums"
        )
    return scope


def _extent(key: Any, length: Value, bound: Size) -> Size:
    """Return the size that is `length`, brought between 0 and `bound`. Equal keys give one size."""
    scope = _open_scope()
    for outer in scope.outwards():
        if key in outer.extents:
            return outer.extents[key].size
    if sizes.known(bound, 0):
        return 0
    name = f"{sizes.EXTENT}n{next(scope.serials)}"
    where = source.current.source or source.caller()
    scope.extents[key] = Extent(name, extents.bounded(name, bound), scope.lift(length), where)
    return scope.extents[key].size


def _from_another(total: Sum) -> Size | None:
    """Spell a length with an extent that is there, as that of `x[i:]` with that of `x[:i]`."""
    for scope in _open_scope().outwards():
        for key, extent in scope.extents.items():
            if not isinstance(key, Sum):
                continue
            for sign in 1, -1:
                rest = total - key * sign
                if not rest.terms and key.at_least(0):
                    return sizes.maximum(extent.size * sign + rest.constant, 0)
    return None


def as_length(length: Value, limit: Size | None = None) -> Size | None:
    """Return an int64 as a size, which is 0 where it is negative. It must not exceed `limit`.

    Return None if it has no bound to reserve memory by.
    """
    total = ranges.sum_of(length)
    if not total.terms:
        return sizes.maximum(total.constant, 0)
    related = _from_another(total)
    if related is not None and (limit is None or sizes.known(related, limit)):
        return related
    bound = total.high
    if limit is not None and not total.at_most(limit):
        # Only the caller knows this limit, so the size is not one for other uses of the sum.
        bound = limit if bound is None else sizes.minimum(bound, limit)
        return _extent((total, bound), length, bound)
    return None if bound is None else _extent(total, length, bound)


def true_positions(mask: Tracer) -> Value:
    """Return the positions at which a mask is true, counted through all of its axes."""
    key, flat = ("mask", ranges.identity(mask)), reshape(mask, (mask.type.size,))
    count = reduce(e.convert(flat, np.int64), "sum", (0,))
    return prefix(true_places(flat), (_extent(key, count, type_of(flat).size),))
