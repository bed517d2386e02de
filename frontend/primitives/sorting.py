"""Sorting and searching along the last axis.

There is one order: it is stable, `-0.0` ties with `0.0`, and NaN comes last in both directions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.indexing import gather, paired_indices
from tensmith.frontend.primitives.shape import moveaxis, reshape, with_batch
from tensmith.frontend.tracing import Primitive, Value, type_of


def check_rows(x: Type) -> Type:
    """Insist on rows that have an order."""
    if x.dtype.kind == "c":
        raise DTypeError(f"{x.dtype} has no order; sort by the real part or the modulus instead")
    if not x.ndim:
        raise ShapeError("expected an array with at least one axis, but got a scalar")
    return x


def _argsort_numpy(x: Any, *, descending: bool) -> Any:
    if descending:
        x = -x if x.dtype.kind == "f" else ~x
    return np.argsort(x, axis=-1, kind="stable").astype(np.int64, copy=False)


def _sort_numpy(x: Any, *, descending: bool) -> Any:
    return np.take_along_axis(x, _argsort_numpy(x, descending=descending), axis=-1)


def _sort_jvp(
    primals: Sequence[Value], tangents: Sequence[Value], *, descending: bool
) -> tuple[Value, Value]:
    order = paired_indices(argsort(primals[0], descending))
    return gather(primals[0], *order), gather(tangents[0], *order)


def _batch_rows(function: Callable[[Value, bool], Value]) -> Callable[..., Value]:
    return lambda operands, batched, *, descending: function(operands[0], descending)


def argsort(x: Value, descending: bool = False) -> Value:
    """Return the positions that put each row in order."""
    return argsort_p.bind(x, descending=bool(descending))


def sort(x: Value, descending: bool = False) -> Value:
    """Put each row in order."""
    return sort_p.bind(x, descending=bool(descending))


argsort_p = Primitive(
    "argsort",
    lambda x, *, descending: Type(check_rows(x).shape, np.int64),
    _argsort_numpy,
    batch=_batch_rows(argsort),
)
sort_p = Primitive(
    "sort",
    lambda x, *, descending: check_rows(x),
    _sort_numpy,
    jvp=_sort_jvp,
    batch=_batch_rows(sort),
    keeps_zeros=True,
)


def _searchsorted_type(table: Type, values: Type, *, side: str) -> Type:
    if side not in ("left", "right"):
        raise ArgumentError(f"side must be 'left' or 'right', but got {side!r}")
    if check_rows(table).dtype != check_rows(values).dtype:
        raise DTypeError(f"cannot look for {values.dtype} values in a {table.dtype} array")
    leading = sizes.agree_shapes(
        table.shape[:-1],
        values.shape[:-1],
        lambda: f"the leading axes of {table} and {values} differ",
    )
    return Type((*leading, values.shape[-1]), np.int64)


def _searchsorted_numpy(table: Any, values: Any, *, side: Any) -> Any:
    positions = np.empty(values.shape, np.int64)
    for row in np.ndindex(values.shape[:-1]):
        positions[row] = np.searchsorted(table[row], values[row], side)
    return positions


def _searchsorted_batch(operands: Sequence[Value], batched: Sequence[bool], *, side: str) -> Value:
    table, values = operands
    if batched[0]:
        table, values = with_batch(operands, batched)
        return searchsorted(table, values, side)
    # One table serves the whole batch, which joins the last axis of the values.
    batch, *leading, count = type_of(values).shape
    joined = reshape(moveaxis(values, 0, len(leading)), (*leading, batch * count))
    positions = reshape(searchsorted(table, joined, side), (*leading, batch, count))
    return moveaxis(positions, len(leading), 0)


searchsorted_p = Primitive(
    "searchsorted", _searchsorted_type, _searchsorted_numpy, batch=_searchsorted_batch
)


def searchsorted(table: Value, values: Value, side: str = "left") -> Value:
    """Return where each row of `values` would go in the matching ascending row of `table`."""
    return searchsorted_p.bind(table, values, side=side)
