"""Draws from distributions with parameters.

A continuous draw has the derivative that keeps its quantile fixed, so the mean of a gradient over
draws is the gradient of the mean. A parameter that is not valid gives NaN, or raises where the
draws are integers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import sizes
from tensmith.frontend.api.loops import while_loop
from tensmith.frontend.library.linalg.solves import cholesky
from tensmith.frontend.library.linalg.spectral import eigh_apply
from tensmith.frontend.library.random.generator import (
    fold_in,
    normal,
    permutation,
    randint,
    split,
    uniform,
)
from tensmith.frontend.library.special import digamma, expit
from tensmith.frontend.library.special.gammas import log_kernel
from tensmith.frontend.library.special.incomplete import gamma_tail
from tensmith.frontend.library.special.pointwise import at_least, partial_derivative, with_slopes
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.einsum import einsum
from tensmith.frontend.ops.elementary import exp, log, log1p, sqrt
from tensmith.frontend.ops.elementwise import floor, isfinite, isnan, where
from tensmith.frontend.ops.indexing import take
from tensmith.frontend.ops.joining import unstack
from tensmith.frontend.ops.manipulation import moveaxis, with_axis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_count,
    as_dtype,
    as_real,
    as_shape,
    as_value,
    cast,
    check_kind,
    check_option,
    check_rank,
    common_shape,
    dtype_of,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import argsort, searchsorted
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.primitives.elementwise import stop_gradient
from tensmith.frontend.primitives.shape import full_like, reshape, slice_axis
from tensmith.frontend.sizes import Dim, Shape
from tensmith.frontend.tracing import Value

# Below this logarithm of a gamma deviate, its distribution function is a plain power.
_POWER_LAW = -40.0
# Poisson deviates are counted one by one below this mean, and drawn by rejection from it on.
_POISSON_REJECTION = 10.0
# NumPy need not warn of the values that `where` discards.
_quietly = np.errstate(all="ignore")


def _parameters(shape: Any, *parameters: ArrayLike) -> list[Value]:
    """Return the parameters in float64, with the shape of the draws."""
    values = [as_value(as_real(x), np.float64) for x in parameters]
    dimensions = common_shape(*map(shape_of, values)) if shape is None else as_shape(shape)
    return [stretch(value, dimensions) for value in values]


def _in_dtype(draws: Value, dtype: Any, kinds: str) -> Value:
    check_kind(as_dtype(dtype), kinds)
    return cast(draws, as_dtype(dtype))


def _open_uniform(key: ArrayLike, shape: Shape) -> Value:
    """Return deviates strictly between 0 and 1."""
    return uniform(key, shape) + 2.0**-53


def _by_rejection(
    key: ArrayLike, propose: Callable[[Value, Value], tuple[Value, Value]], wanted: Value
) -> Value:
    """Where `wanted`, keep the first candidate that `propose`, given two keys, accepts."""

    def attempt(state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        count, draws, pending = state
        candidates, accepted = propose(*unstack(split(fold_in(key, count))))
        return count + 1, where(pending, candidates, draws), pending & ~accepted

    start = 0, full_like(cast(wanted, np.float64), math.nan), wanted
    return while_loop(lambda state: reductions.any(state[2]), attempt, start)[1]


@array_function("random.exponential")
def exponential(key: ArrayLike, shape: Any = (), dtype: Any = np.float64) -> Value:
    """Return exponential deviates of mean 1.

    >>> ts.random.exponential(ts.random.key(7), 2)
    array([1.85858505, 0.04647606])
    """
    return -log1p(-uniform(key, shape, dtype))


def _log_gamma_slope(logarithm: Value, a: Value, _: Value) -> Value:
    """The slope of `log(x)` in `a` that keeps `gammainc(a, x)` fixed."""
    x = exp(at_least(logarithm, _POWER_LAW))
    change = partial_derivative(functools.partial(gamma_tail, upper=True), [a, x], 0)
    limit = (digamma(a + 1) - logarithm) / a
    return where(logarithm < _POWER_LAW, limit, change * exp(-log_kernel(a, x, x - a)))


@_quietly
def _log_gamma(key: ArrayLike, a: Value) -> Value:
    """Draw logarithms, which do not underflow, by the method of Marsaglia and Tsang."""
    shape, fixed, (first, second) = shape_of(a), stop_gradient(a), unstack(split(key))
    # A shape below 1 is drawn as `a + 1`, and then scaled down.
    d = where(fixed < 1, fixed + 1, fixed) - 1 / 3

    def propose(normals: Value, uniforms: Value) -> tuple[Value, Value]:
        z = normal(normals, shape)
        step = z / (3 * sqrt(d))
        log_cube = 3 * log1p(step)
        bound = 0.5 * z * z + d * (log_cube - step * (3 + step * (3 + step)))
        return log_cube, log(_open_uniform(uniforms, shape)) < bound

    drawn = log(d) + _by_rejection(first, propose, isfinite(fixed) & (fixed >= 0))
    drawn = drawn + where(fixed < 1, log(_open_uniform(second, shape)) / fixed, 0.0)
    drawn = where(fixed == math.inf, math.inf, drawn)
    return with_slopes(lambda _, drawn: drawn, [a, drawn], {0: _log_gamma_slope})


@array_function("random.gamma")
def gamma(key: ArrayLike, a: ArrayLike, shape: Any = None, dtype: Any = np.float64) -> Value:
    """Return gamma deviates of shape `a` and scale 1. They have a derivative in `a`.

    >>> ts.random.gamma(ts.random.key(7), 100.0, 1000).mean().round()
    np.float64(100.0)
    """
    return _in_dtype(exp(_log_gamma(key, *_parameters(shape, a))), dtype, "f")


@array_function("random.beta")
def beta(
    key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = np.float64
) -> Value:
    """Return beta deviates. They have derivatives in `a` and `b`.

    >>> ts.random.beta(ts.random.key(7), 20.0, 80.0, 1000).mean().round(2)
    np.float64(0.2)
    """
    first, second = map(_log_gamma, unstack(split(key)), _parameters(shape, a, b))
    return _in_dtype(expit(first - second), dtype, "f")


def _counted_poisson(key: ArrayLike, mean: Value) -> Value:
    """Take the probabilities of 0, 1, 2 and so on from a uniform deviate, until none is left."""

    def unfinished(mass: Value, left: Value) -> Value:
        # Rounding may leave a deviate near 1 beyond the sum of all the probabilities.
        return (left > mass) & (mass > 1e-18)

    def step(state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        count, mass, left = state
        more = unfinished(mass, left)
        return count + more, where(more, mass * mean / (count + 1), 0.0), left - mass

    start = full_like(mean, 0.0), exp(-mean), uniform(key, shape_of(mean))
    return while_loop(lambda state: reductions.any(unfinished(*state[1:])), step, start)[0]


def _rejected_poisson(key: ArrayLike, mean: Value, wanted: Value) -> Value:
    """Hormann's transformed rejection, with his constants for the hat function."""
    b = 0.931 + 2.53 * sqrt(mean)
    a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)

    def propose(first: Value, second: Value) -> tuple[Value, Value]:
        u = _open_uniform(first, shape_of(mean)) - 0.5
        margin = 0.5 - abs(u)
        k = floor((2 * a / margin + b) * u + mean + 0.43)
        hat = _open_uniform(second, shape_of(mean)) * height / (a / (margin * margin) + b)
        return k, (k >= 0) & (log(hat * mean) <= log_kernel(k + 1, mean, mean - k - 1))

    return _by_rejection(key, propose, wanted)


@array_function("random.poisson")
@_quietly
def poisson(key: ArrayLike, lam: ArrayLike, shape: Any = None, dtype: Any = np.int64) -> Value:
    """Return Poisson deviates of mean `lam`.

    >>> ts.random.poisson(ts.random.key(7), 3.0, 1000).mean().round()
    np.float64(3.0)
    """
    mean = stop_gradient(*_parameters(shape, lam))
    check_kind(as_dtype(dtype), "iu")
    # The mean must leave room for ten standard deviations.
    top = float(np.iinfo(as_dtype(dtype)).max)
    limit = top - 10 * math.sqrt(top)
    fail_if(
        ~reductions.all((mean >= 0) & (mean <= limit)),
        ArgumentError,
        f"lam must lie from 0 to {limit:.3g} for {as_dtype(dtype)}",
    )
    large, (first, second) = mean >= _POISSON_REJECTION, unstack(split(key))
    counted = _counted_poisson(first, where(large, 0.0, mean))
    rejected = _rejected_poisson(second, mean, large & (mean <= limit))
    return cast(where(large, rejected, counted), as_dtype(dtype))


def _gumbel(key: ArrayLike, shape: Shape) -> Value:
    return -log(-log(_open_uniform(key, shape)))


@array_function("random.categorical")
def categorical(key: ArrayLike, logits: ArrayLike, axis: int = -1, shape: Any = None) -> Value:
    """Return indices along `axis`, with probabilities in proportion to `exp(logits)`.

    The other axes of `logits` broadcast to `shape`.

    >>> ts.random.categorical(ts.random.key(7), [-np.inf, 0.0], shape=3)
    array([1, 1, 1])
    """
    value, axis = with_axis(as_real(logits), axis)
    fail_if(reductions.any(isnan(value)), ArgumentError, "logits must not be NaN")
    value = moveaxis(value, axis, -1)
    if shape is not None:
        value = stretch(value, (*as_shape(shape), shape_of(value)[-1]))
    return reductions.argmax(value + _gumbel(key, shape_of(value)), -1)


def _weighted_choice(key: ArrayLike, weights: Value, shape: Shape, replace: bool) -> Value:
    count, total = sizes.product(shape), reductions.sum(weights)
    valid = reductions.all(weights >= 0) & (total > 0) & isfinite(total)
    fail_if(~valid, ArgumentError, "p must be finite and not negative, with a positive sum")
    if replace:
        edges = reductions.cumsum(weights)
        return searchsorted(edges, edges[-1] * (1 - uniform(key, shape)))
    scarce = reductions.count_nonzero(weights) < count
    fail_if(scarce, ArgumentError, "p has fewer entries above 0 than there are draws")
    order = argsort(log(weights) + _gumbel(key, shape_of(weights)), descending=True)
    return reshape(slice_axis(order, 0, 0, count), shape)


@array_function("random.choice")
def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = (),
    replace: bool = True,
    p: ArrayLike = None,
    axis: int = 0,
) -> Value:
    """Draw slices of `a` along an axis, or for a size `a` integers below it, with weights `p`.

    >>> ts.sort(ts.random.choice(ts.random.key(7), 4, 2, replace=False, p=[0.5, 0, 0.5, 0]))
    array([0, 2])
    """
    a = a[()] if isinstance(a, np.ndarray) else a
    is_size, dimensions = isinstance(a, (int, np.integer, Dim)), as_shape(shape)
    if not is_size:
        a, axis = with_axis(a, axis)
    size, count = as_count(a, "a") if is_size else shape_of(a)[axis], sizes.product(dimensions)
    needed = sizes.minimum(count, 1) if replace else count
    sizes.require(needed, size, lambda: f"cannot make {count} draws from {size} elements")
    if p is not None:
        (weights,) = _parameters(None, p)
        given = shape_of(weights)
        sizes.agree_shapes(given, (size,), lambda: f"p has the shape {given}, for {size} elements")
        indices = _weighted_choice(key, weights, dimensions, replace)
    elif replace:
        indices = randint(key, dimensions, 0, sizes.maximum(size, 1))
    else:
        indices = reshape(slice_axis(permutation(key, size), 0, 0, count), dimensions)
    return indices if is_size else take(a, indices, axis)


@array_function("random.multivariate_normal")
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    method: str = "cholesky",
) -> Value:
    """Return normal vectors, in an array of the shape `(*shape, len(mean))`.

    The `method` "cholesky" gives NaN unless `cov` is positive definite. "eigh" and "svd" take its
    symmetric square root, so it may be singular.

    >>> ts.random.multivariate_normal(ts.random.key(7), [0.0, 10.0], np.eye(2))
    array([1.01148134, 8.30893909])
    """
    check_option("method", method, ("cholesky", "eigh", "svd"))
    centre, covariance = map(as_real, promote_inexact(mean, cov))
    check_rank(centre, 1)
    if method == "cholesky":
        root = cholesky(covariance)
    else:
        root = eigh_apply(lambda w: sqrt(at_least(w, 0.0)), covariance)
    (*stack, size), (*others, _, order) = shape_of(centre), shape_of(root)
    sizes.agree(size, order, lambda: f"mean has {size} dimensions, and cov has {order}")
    batch = common_shape(tuple(stack), tuple(others)) if shape is None else as_shape(shape)
    z = normal(key, (*batch, size), dtype_of(root))
    draws = stretch(centre + einsum("...ij,...j->...i", root, z), (*batch, size))
    return draws if dtype is None else _in_dtype(draws, dtype, "f")
