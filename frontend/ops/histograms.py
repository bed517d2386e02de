"""Counts in bins. A bin includes its left edge, and the last one its right edge too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.manipulation import part, place_along, ravel
from tensmith.frontend.ops.progressions import linspace
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_value,
    cast,
    check_rank,
    dtype_of,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import searchsorted
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives.indexing import clamp, gather, scatter
from tensmith.frontend.primitives.shape import full
from tensmith.frontend.tracing import Value

__all__ = ["histogram", "histogram2d"]


def _span(x: Value) -> tuple[Value, Value]:
    """Return the smallest and the largest element, or as NumPy does 0 and 1 if there is none."""
    (value,) = promote_inexact(x)
    low, high = reductions.min(value, initial=np.inf), reductions.max(value, initial=-np.inf)
    empty = e.greater(low, high)
    return e.where(empty, 0, low), e.where(empty, 1, high)


def _edges(value: Value, bins: Any, span: Any) -> Value:
    if isinstance(bins, str):
        raise ArgumentError(f"bins={bins!r} lets values decide a shape; give a number or the edges")
    if as_value(bins).ndim:
        edges = as_value(bins)
    else:
        low, high, _ = promote_inexact(*(_span(value) if span is None else span), value)
        margin = e.multiply(cast(e.equal(low, high), dtype_of(low)), 0.5)
        edges = linspace(e.subtract(low, margin), e.add(high, margin), as_int(bins, "bins") + 1)
    sizes.require(2, shape_of(edges)[0], lambda: "a histogram needs at least one bin")
    if as_value(bins).ndim or span is not None:
        message = "the edges of the bins, or the ends of their range, must rise"
        refuse_where(lambda edges: edges[1:] < edges[:-1], ArgumentError, message, edges)
    else:
        message = "the data have no finite range for the bins to span; give one with range="
        refuse_where(lambda ends: ends - ends != 0, ArgumentError, message, edges)
    return edges


def _searched_bin(value: Value, edges: Value) -> Value:
    return e.subtract(searchsorted(edges, value, "right"), 1)


def _even_bin(value: Value, edges: Value) -> Value:
    """Work the bin out for evenly spaced edges. Rounding may put that one bin off."""
    count = shape_of(edges)[0] - 1
    x, low, high = (cast(own, np.float64) for own in (value, read(edges, 0), read(edges, -1)))
    share = e.divide(e.subtract(x, low), e.subtract(high, low))
    share = e.where(e.greater(share, 0), e.minimum(share, 1), 0)
    guess = clamp(cast(e.multiply(share, count), np.int64), count - 1)
    guess = e.subtract(guess, e.less(value, gather(edges, guess)))
    return e.add(guess, e.greater_equal(value, gather(edges, e.add(guess, 1))))


def _totals(
    samples: Sequence[Value],
    edges: Sequence[Value],
    weights: ArrayLike,
    density: bool | None,
    find_bin: Callable[[Value, Value], Value] = _searched_bin,
) -> Value:
    """Add up the weights in each cell, given the samples and the edges along each axis."""
    counts = [shape_of(own)[0] - 1 for own in edges]
    tests, indices = [], []
    for value, own, count in zip(samples, edges, counts, strict=True):
        tests += [e.greater_equal(value, read(own, 0)), e.less_equal(value, read(own, -1))]
        indices.append(clamp(find_bin(value, own), count - 1))
    inside = functools.reduce(e.logical_and, tests)
    amounts = e.where(inside, 1 if weights is None else ravel(weights), 0)
    totals = scatter(full(counts, 0, dtype_of(amounts)), amounts, *indices, mode="add")
    if not density:
        return totals
    whole = reductions.sum(totals)
    for axis, own in enumerate(edges):
        widths = cast(e.subtract(part(own, 0, 1, None), part(own, 0, None, -1)), np.float64)
        totals = e.divide(totals, place_along(widths, (axis,), len(edges)))
    return e.divide(totals, whole)


@array_function("histogram")
def histogram(
    x: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Value, Value]:
    """Return the count in each bin, and the edges. `bins` is their number, or the rising edges.

    >>> ts.histogram([0.0, 0.2, 1.0], bins=2)
    (array([2, 1]), array([0. , 0.5, 1. ]))
    """
    value = ravel(x)
    edges = _edges(value, bins, range)
    find_bin = _searched_bin if as_value(bins).ndim else _even_bin
    return _totals([value], [edges], weights, density, find_bin), edges


@array_function("histogram2d")
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Value, Value, Value]:
    """Return the count in each cell of a grid, as floats, and the edges along `x` and along `y`.

    `bins` is as in `histogram`, or a pair of such. `range` is a pair of pairs.

    >>> ts.histogram2d([0.0, 0.2, 1.0], [0.0, 1.0, 1.0], bins=2)[0]
    array([[1., 1.],
           [0., 1.]])
    """
    samples = promote_inexact(as_value(x), as_value(y))
    for value in samples:
        check_rank(value, 1, 1)
    (n,), (m,) = map(shape_of, samples)
    sizes.agree(n, m, lambda: f"x has {n} elements, and y has {m}")
    paired = len(bins) == 2 if isinstance(bins, (tuple, list)) else np.shape(bins)[:1] == (2,)
    spans = (None, None) if range is None else range
    if len(spans) != 2:
        raise ArgumentError("range must be [(xmin, xmax), (ymin, ymax)]")
    edges = list(map(_edges, samples, bins if paired else (bins, bins), spans))
    return cast(_totals(samples, edges, weights, density), np.float64), edges[0], edges[1]
