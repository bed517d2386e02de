"""Averages, quantiles and covariances, and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.indexing import diagonal
from tensmith.frontend.ops.joining import concat, stack
from tensmith.frontend.ops.manipulation import (
    atleast_2d,
    expand_dims,
    moveaxis,
    place_along,
    squeeze,
    transpose,
)
from tensmith.frontend.ops.products import matmul
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_value,
    cast,
    check_kind,
    check_option,
    check_rank,
    common_dtype,
    dtype_of,
    inexact_dtype,
    is_number,
    normalise_axes,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import SHORT_ROW, sort
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.selection import argselect
from tensmith.frontend.tracing import Value

__all__ = [
    "average", "corrcoef", "cov", "median", "nanargmax", "nanargmin", "nancumsum", "nanmax",
    "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum",
    "nanvar", "percentile", "quantile",
]  # fmt: skip

_PICKS = {"lower": e.floor, "higher": e.ceil, "nearest": e.round}
# Selecting up to so many ranks, one by one, is faster than a sort.
_FEW_RANKS = 6


@array_function("average")
def average(
    x: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """Return the weighted mean, and with `returned` the sum of the weights too.

    >>> ts.average([1, 4], weights=[2, 1])
    array(2.)
    """
    if weights is None:
        (value,) = promote_inexact(x)
        scales = strict.full_like(value, 1)
    else:
        value, scales = promote_inexact(x, weights)
        axes = normalise_axes(None if scales.ndim == value.ndim else axis, value.ndim)
        given, needed = shape_of(scales), tuple(shape_of(value)[i] for i in axes)
        if len(axes) != scales.ndim:
            raise ShapeError(f"weights of shape {given} need an axis for each of theirs")
        sizes.agree_shapes(
            given, needed, lambda: f"the weights have the shape {given}, and need {needed}"
        )
        scales = place_along(scales, axes, value.ndim)
    total = r.sum(stretch(scales, shape_of(value)), axis, keepdims=keepdims)
    result = e.divide(r.sum(e.multiply(value, scales), axis, keepdims=keepdims), total)
    return (result, total) if returned else result


def _columns(x: ArrayLike, axis: Axes) -> tuple[Value, tuple[int, ...]]:
    """Merge the reduced axes into a first one."""
    value = as_value(x)
    check_kind(dtype_of(value), "biuf")
    axes = normalise_axes(axis, value.ndim)
    value = moveaxis(value, axes, range(len(axes)))
    shape = shape_of(value)
    return strict.reshape(value, (sizes.product(shape[: len(axes)]), *shape[len(axes) :])), axes


def _or_nan(result: Value, columns: Value) -> Value:
    if dtype_of(columns).kind != "f":
        return result
    return e.where(r.any(e.isnan(columns), 0), np.nan, result)


def _at_ranks(columns: Value, ranks: Value) -> Value:
    """Read the sorted `columns` at `ranks`, whose last axes broadcast to their others."""
    length, *others = shape_of(columns)
    outer = shape_of(ranks)[: ranks.ndim - len(others)]
    shape, count = (*outer, *others), sizes.product(outer)
    ranks = stretch(cast(ranks, np.int64), shape)
    places = [strict.positions(shape, axis) for axis in range(len(outer), len(shape))]
    if sizes.known(length, SHORT_ROW) or not sizes.known(count, _FEW_RANKS):
        return gather(sort(columns, 0), ranks, *places)
    listed = strict.reshape(ranks, (count, *others))
    found = argselect(moveaxis(columns, 0, -1), moveaxis(listed, 0, -1))
    return gather(columns, strict.reshape(moveaxis(found, -1, 0), shape), *places)


@array_function("median")
def median(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Return the middle value, or the mean of the two middle ones.

    >>> ts.median([4, 1, 2, 9])
    array(3.)
    """
    columns, axes = _columns(x, axis)
    count = shape_of(columns)[0]
    ranks = e.add(strict.iota(2 - count % 2), (count - 1) // 2)
    middle = _at_ranks(columns, expand_dims(ranks, range(1, columns.ndim)))
    result = _or_nan(r.mean(middle, 0), columns)
    return expand_dims(result, axes) if keepdims else result


def _at_fractions(columns: Value, count: ArrayLike, q: ArrayLike, method: str) -> Value:
    """Return the quantiles of the first `count` elements of each sorted column."""
    check_option("method", method, ("linear", "midpoint", *_PICKS))
    fraction = as_value(q, np.float64)
    message = "q must lie from 0 to 1 for a quantile, or to 100 for a percentile"
    refuse_where(lambda q: ~((q >= 0) & (q <= 1)), ArgumentError, message, fraction)
    last = e.subtract(count, 1)
    place = e.multiply(expand_dims(fraction, range(1 - columns.ndim, 0)), last)
    if method in _PICKS:
        return _at_ranks(columns, _PICKS[method](place))
    dtype = inexact_dtype(common_dtype(columns, q if is_number(q) else fraction))
    below = e.floor(place)
    above = e.minimum(e.add(below, 1), last)
    neighbours = cast(_at_ranks(columns, stack([below, above])), dtype)
    low, high = read(neighbours, 0), read(neighbours, 1)
    share = e.subtract(place, below)
    share = e.multiply(e.ceil(share), 0.5) if method == "midpoint" else share
    return e.add(low, e.multiply(e.subtract(high, low), cast(share, dtype)))


def _with_axes_kept(quantiles: Value, axes: tuple[int, ...], q: ArrayLike) -> Value:
    return expand_dims(quantiles, [as_value(q).ndim + axis for axis in axes])


def _per_cent(q: ArrayLike) -> ArrayLike:
    return (q if is_number(q) else as_value(q)) / 100


@array_function("quantile")
def quantile(
    x: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Value:
    """Return the values below which the fractions `q` lie.

    `method` is "linear", "midpoint", "lower", "higher" or "nearest".

    >>> ts.quantile([1, 2, 3, 4], [0.5, 1.0])
    array([2.5, 4. ])
    """
    columns, axes = _columns(x, axis)
    result = _or_nan(_at_fractions(columns, shape_of(columns)[0], q, method), columns)
    return _with_axes_kept(result, axes, q) if keepdims else result


@array_function("percentile")
def percentile(
    x: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Value:
    """Do what `quantile` does, with `q` in per cent.

    >>> ts.percentile([1, 2, 3, 4], 50)
    array(2.5)
    """
    return quantile(x, _per_cent(q), axis, method=method, keepdims=keepdims)


@array_function("cov")
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
) -> Value:
    """Return the covariance matrix of the rows, or with `rowvar=False` of the columns.

    >>> ts.cov([[1, 2, 3], [6, 4, 2]])
    array([[ 1., -2.],
           [-2.,  4.]])
    """
    blocks = [as_value(block) for block in (m, y) if block is not None]
    for block in blocks:
        check_rank(block, 0, 2)
    data = concat([atleast_2d(x) if rowvar or x.ndim < 2 else transpose(x) for x in blocks])
    data = cast(data, common_dtype(data, np.float64(0)))
    weights = strict.full(shape_of(data)[1:], 1, np.float64)
    for factor in (fweights, aweights):
        if factor is not None:
            refuse_where(
                lambda w: w < 0, ArgumentError, "the weight {} is negative", as_value(factor)
            )
            weights = e.multiply(weights, factor)
    total, lost = r.sum(weights), int(not bias) if ddof is None else ddof
    if aweights is not None:
        lost = e.divide(e.multiply(lost, r.sum(e.multiply(weights, aweights))), total)
    centred = e.subtract(data, average(data, 1, weights, keepdims=True))
    products = matmul(centred, e.conj(transpose(e.multiply(centred, weights))))
    return squeeze(e.divide(products, e.maximum(e.subtract(total, lost), 0)))


@array_function("corrcoef")
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True) -> Value:
    """Return the matrix of Pearson's correlation coefficients.

    >>> ts.corrcoef([1, 2, 3], [6, 4, 2])
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    matrix = cov(x, y, rowvar)
    if not matrix.ndim:
        return e.divide(matrix, matrix)
    spread = sqrt(e.real(diagonal(matrix)))
    scaled = e.divide(e.divide(matrix, expand_dims(spread, 1)), spread)
    return e.by_parts(lambda part: e.clip(part, -1, 1), scaled)


def _present(x: ArrayLike) -> Value:
    return e.equal(x, x)


@array_function("nansum")
def nansum(x: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    """Add up the elements that are not NaN.

    >>> ts.nansum([1, np.nan, 2])
    array(3.)
    """
    return r.sum(x, axis, dtype, keepdims=keepdims, where=_present(x))


@array_function("nanprod")
def nanprod(x: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    """Multiply the elements that are not NaN.

    >>> ts.nanprod([3, np.nan, 2])
    array(6.)
    """
    return r.prod(x, axis, dtype, keepdims=keepdims, where=_present(x))


@array_function("nanmean")
def nanmean(x: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    """Return the mean of the elements that are not NaN.

    >>> ts.nanmean([1, np.nan, 2])
    array(1.5)
    """
    return r.mean(x, axis, dtype, keepdims=keepdims, where=_present(x))


@array_function("nanmedian")
def nanmedian(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Return the median of the elements that are not NaN.

    >>> ts.nanmedian([4, np.nan, 1])
    array(2.5)
    """
    columns, axes = _columns(x, axis)
    count = r.count_nonzero(_present(columns), 0)
    middle = _at_ranks(columns, e.floor_divide(stack([e.subtract(count, 1), count]), 2))
    result = r.mean(middle, 0)
    return expand_dims(result, axes) if keepdims else result


@array_function("nanquantile")
def nanquantile(
    x: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Value:
    """Do what `quantile` does, with the elements that are not NaN.

    >>> ts.nanquantile([1, np.nan, 3], 0.25)
    array(1.5)
    """
    columns, axes = _columns(x, axis)
    result = _at_fractions(columns, r.count_nonzero(_present(columns), 0), q, method)
    return _with_axes_kept(result, axes, q) if keepdims else result


@array_function("nanpercentile")
def nanpercentile(
    x: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Value:
    """Do what `nanquantile` does, with `q` in per cent.

    >>> ts.nanpercentile([1, np.nan, 3], 25)
    array(1.5)
    """
    return nanquantile(x, _per_cent(q), axis, method=method, keepdims=keepdims)


@array_function("nanvar")
def nanvar(
    x: ArrayLike, axis: Axes = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Value:
    """Return the variance of the elements that are not NaN.

    >>> ts.nanvar([1, np.nan, 2])
    array(0.25)
    """
    present = _present(x)
    variance = r.var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
    # With no degree of freedom left NumPy's `var` is infinite, and its `nanvar` is NaN.
    count = r.count_nonzero(present, axis, keepdims=keepdims)
    return e.where(e.greater(count, ddof), variance, np.nan)


@array_function("nanstd")
def nanstd(
    x: ArrayLike, axis: Axes = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Value:
    """Return the standard deviation of the elements that are not NaN.

    >>> ts.nanstd([1, np.nan, 2])
    array(0.5)
    """
    return sqrt(nanvar(x, axis, dtype, ddof=ddof, keepdims=keepdims))


def _extreme(reduce: Any, worst: float, x: ArrayLike, axis: Axes, keepdims: bool) -> Value:
    value = as_value(x)
    if dtype_of(value).kind != "f":
        return reduce(value, axis, keepdims=keepdims)
    found = reduce(e.where(_present(value), value, worst), axis, keepdims=keepdims)
    return e.where(r.any(_present(value), axis, keepdims=keepdims), found, np.nan)


@array_function("nanmax")
def nanmax(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Return the largest element that is not NaN.

    >>> ts.nanmax([1, np.nan, 2])
    array(2.)
    """
    return _extreme(r.max, -np.inf, x, axis, keepdims)


@array_function("nanmin")
def nanmin(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Return the smallest element that is not NaN.

    >>> ts.nanmin([1, np.nan, 2])
    array(1.)
    """
    return _extreme(r.min, np.inf, x, axis, keepdims)


def _extreme_position(extreme: Any, x: ArrayLike, axis: int | None, keepdims: bool) -> Value:
    best = extreme(x, axis, keepdims=True)
    if dtype_of(best).kind == "f":
        refuse_where(lambda best: best != best, ArgumentError, "all values are NaN", best)
    return r.argmax(e.equal(x, best), axis, keepdims=keepdims)


@array_function("nanargmax")
def nanargmax(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """Return the index of the first largest element that is not NaN.

    >>> ts.nanargmax([1, np.nan, 2])
    array(2)
    """
    return _extreme_position(nanmax, x, axis, keepdims)


@array_function("nanargmin")
def nanargmin(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """Return the index of the first smallest element that is not NaN.

    >>> ts.nanargmin([np.nan, 1, 2])
    array(1)
    """
    return _extreme_position(nanmin, x, axis, keepdims)


@array_function("nancumsum")
def nancumsum(x: ArrayLike, axis: int | None = None, dtype: Any = None) -> Value:
    """Return the running sum, with NaN counted as 0.

    >>> ts.nancumsum([1, np.nan, 2])
    array([1., 1., 3.])
    """
    return r.cumsum(e.where(_present(x), x, False), axis, dtype)
