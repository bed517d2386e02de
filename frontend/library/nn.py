"""Activations and normalisations, in forms that neither overflow nor leak NaN into gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.frontend.library.special import erfc, expit
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.elementary import exp, log, logaddexp, sqrt
from tensmith.frontend.ops.manipulation import expand_dims, place_along
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    as_count,
    as_real,
    as_value,
    check_kind,
    dtype_of,
    normalise_axes,
    normalise_axis,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import stop_gradient
from tensmith.frontend.primitives.links import borrow
from tensmith.frontend.primitives.shape import iota
from tensmith.frontend.tracing import Tracer, Value

__all__ = [
    "gelu", "gelu_tanh", "layer_norm", "log_softmax", "masked_log_softmax", "masked_softmax",
    "one_hot", "relu", "rms_norm", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip


@array_function("relu")
def relu(x: ArrayLike) -> Value:
    """Return `max(x, 0)`, with the slope 0 at 0.

    >>> ts.nn.relu([-1.0, 2.0])
    array([0., 2.])
    """
    return e.where(e.less_equal(x, 0), 0, x)


@array_function("sigmoid")
def sigmoid(x: ArrayLike) -> Value:
    """Return `1 / (1 + exp(-x))`.

    >>> ts.nn.sigmoid([-1000.0, 0.0])
    array([0. , 0.5])
    """
    return expit(as_real(x))


def _gated(x: Value, gate: Value) -> Value:
    """Return `x * gate`, with its limit 0 where `x` is `-inf` and the gate is shut."""
    return e.multiply(e.where(e.isneginf(x), 0, x), gate)


@array_function("silu")
def silu(x: ArrayLike) -> Value:
    """Return `x * sigmoid(x)`.

    >>> ts.nn.silu([0.0, 1.0])
    array([0.        , 0.73105858])
    """
    value = as_real(x)
    return _gated(value, expit(value))


@array_function("softplus")
def softplus(x: ArrayLike) -> Value:
    """Return `log(1 + exp(x))`.

    >>> ts.nn.softplus([-1000.0, 1000.0])
    array([   0., 1000.])
    """
    return logaddexp(as_real(x), 0)


@array_function("gelu")
def gelu(x: ArrayLike) -> Value:
    """Return `x` times the normal distribution function at `x`.

    >>> ts.nn.gelu([0.0, 1.0])
    array([0.        , 0.84134475])
    """
    value = as_real(x)
    return _gated(value, e.multiply(erfc(e.multiply(value, -math.sqrt(0.5))), 0.5))


@array_function("gelu_tanh")
def gelu_tanh(x: ArrayLike) -> Value:
    """Return the usual approximation of `gelu` by a hyperbolic tangent.

    >>> ts.nn.gelu_tanh([0.0, 1.0])
    array([0.        , 0.84119199])
    """
    value, scale = as_real(x), 2 * math.sqrt(2 / math.pi)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits in the left tail.
    doubled = e.multiply(value, e.add(scale, e.multiply(e.square(value), 0.044715 * scale)))
    return _gated(value, expit(doubled))


def _peak(value: Value, axis: Axes) -> Value:
    """The shift cancels in the result, so it needs no derivative."""
    return r.max(stop_gradient(value), axis, keepdims=True, initial=-np.inf)


def _from_leader(shifted: Value, axis: Axes) -> Value:
    """Return `shifted`, with its derivatives taken relative to an entry that outweighs the rest.

    A shift changes no result. This one avoids `1 - p` for a probability that rounds to 1.
    """
    if not isinstance(shifted, Tracer):
        return shifted
    outweighs = e.less(r.sum(exp(shifted), axis, keepdims=True), 2)
    leader = e.where(e.logical_and(e.equal(shifted, 0), outweighs), shifted, 0)
    return borrow(shifted, e.subtract(shifted, r.sum(leader, axis, keepdims=True)))


@array_function("softmax")
def softmax(x: ArrayLike, axis: Axes = -1) -> Value:
    """Return `exp(x)`, scaled to add up to 1 along `axis`.

    >>> ts.nn.softmax([1000.0, 1000.0])
    array([0.5, 0.5])
    """
    value = as_real(x)
    weights = exp(_from_leader(e.subtract(value, _peak(value, axis)), axis))
    return e.divide(weights, r.sum(weights, axis, keepdims=True))


@array_function("log_softmax")
def log_softmax(x: ArrayLike, axis: Axes = -1) -> Value:
    """Return the logarithm of `softmax`.

    >>> ts.nn.log_softmax([0.0, 1000.0])
    array([-1000.,     0.])
    """
    value = as_real(x)
    shifted = _from_leader(e.subtract(value, _peak(value, axis)), axis)
    return e.subtract(shifted, log(r.sum(exp(shifted), axis, keepdims=True)))


def _masked(x: ArrayLike, mask: ArrayLike, axis: Axes) -> tuple[Value, Value, Value]:
    """Return the shifted values, their exponentials, and the sum of those, or 1 if that is 0."""
    check_kind(dtype_of(as_value(mask)), "b")
    kept = e.where(mask, as_real(x), -np.inf)
    peak = _peak(kept, axis)
    shifted = _from_leader(e.subtract(kept, e.where(e.isneginf(peak), 0, peak)), axis)
    total = r.sum(weights := exp(shifted), axis, keepdims=True)
    return shifted, weights, e.where(e.equal(total, 0), 1, total)


@array_function("masked_softmax")
def masked_softmax(x: ArrayLike, mask: ArrayLike, axis: Axes = -1) -> Value:
    """Return `softmax` over the entries where `mask` is true.

    The others give 0 and get no gradient, whatever they hold.

    >>> ts.nn.masked_softmax([1.0, np.nan, 1.0], [True, False, True])
    array([0.5, 0. , 0.5])
    """
    _, weights, total = _masked(x, mask, axis)
    return e.where(mask, e.divide(weights, total), 0)


@array_function("masked_log_softmax")
def masked_log_softmax(x: ArrayLike, mask: ArrayLike, axis: Axes = -1) -> Value:
    """Return the logarithm of `masked_softmax`, which is `-inf` where `mask` is false.

    >>> ts.nn.masked_log_softmax([1.0, np.nan], [True, False])
    array([  0., -inf])
    """
    shifted, _, total = _masked(x, mask, axis)
    return e.where(mask, e.subtract(shifted, log(total)), -np.inf)


@array_function("rms_norm")
def rms_norm(
    x: ArrayLike,
    axis: Axes = -1,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: ArrayLike = 1e-5,
) -> Value:
    """Return `x / sqrt(mean(x**2) + eps) * weight + bias`.

    A weight or bias with one axis for each of `axis` runs along those; any other broadcasts.

    >>> ts.nn.rms_norm([3.0, -3.0], eps=0)
    array([ 1., -1.])
    """
    value = as_real(x)
    axes = normalise_axes(axis, value.ndim)
    result = e.multiply(
        value, e.divide(1, sqrt(e.add(r.mean(e.square(value), axes, keepdims=True), eps)))
    )
    for combine, given in ((e.multiply, weight), (e.add, bias)):
        if given is not None:
            own = as_value(given)
            along = own.ndim == len(axes) < value.ndim
            result = combine(result, place_along(own, axes, value.ndim) if along else given)
    return result


@array_function("layer_norm")
def layer_norm(
    x: ArrayLike,
    axis: Axes = -1,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: ArrayLike = 1e-5,
) -> Value:
    """Subtract the mean along `axis`, then do what `rms_norm` does.

    >>> ts.nn.layer_norm([1.0, 3.0], eps=0)
    array([-1.,  1.])
    """
    value = as_real(x)
    return rms_norm(e.subtract(value, r.mean(value, axis, keepdims=True)), axis, weight, bias, eps)


@array_function("one_hot")
def one_hot(i: ArrayLike, n: Any, dtype: Any = np.float64, axis: int = -1) -> Value:
    """Return vectors of length `n` with a 1 at `i`, or all zeros if `i` is not from 0 to `n - 1`.

    >>> ts.nn.one_hot(1, 3)
    array([0., 1., 0.])
    """
    index, count = as_value(i), as_count(n, "n")
    check_kind(dtype_of(index), "biu")
    ndim = len(shape_of(index)) + 1
    place = normalise_axis(axis, ndim)
    return as_value(
        e.equal(expand_dims(index, place), place_along(iota(count), (place,), ndim)), dtype
    )
