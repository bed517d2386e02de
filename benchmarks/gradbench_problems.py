"""GradBench's problems, written in NumPy from their specifications, with tensmith's derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

import tensmith as ts

Array: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]


def log_sum_exp(x: Array, axis: int | None = None) -> Array:
    """Return the logarithm of a sum of exponentials, without overflow."""
    peak = ts.stop_gradient(np.max(x, axis=axis, keepdims=True))
    return np.log(np.sum(np.exp(x - peak), axis=axis)) + np.squeeze(peak, axis)


def mixture(alpha: Array, mu: Array, q: Array, lower: Array, x: Array) -> Array:
    """Return the log posterior of a Gaussian mixture, under the widest Wishart prior."""
    (n, d), k = x.shape, len(alpha)
    factors = np.exp(q)[:, :, None] * np.eye(d)
    columns, rows = np.triu_indices(d, 1)
    factors[:, rows, columns] = lower
    whitened = np.einsum("kij,nkj->nki", factors, x[:, None] - mu)
    densities = alpha + q.sum(axis=1) - 0.5 * np.sum(whitened**2, axis=2)
    likelihood = np.sum(log_sum_exp(densities, axis=1)) - n * log_sum_exp(alpha)
    normaliser = (d + 1) * d / 2 * math.log(2) + special.multigammaln((d + 1) / 2, d)
    prior = -0.5 * np.sum(factors**2) - k * normaliser
    return likelihood - n * d / 2 * math.log(2 * math.pi) + prior


def cluster_cost(centres: Array, points: Array) -> Array:
    """Add up the squared distance of each point from its nearest centre."""
    return np.sum(np.min(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1))


def cluster_newton_step(centres: Array, points: Array) -> Array:
    """Divide the cost's gradient by its Hessian, which is diagonal."""
    gradient = ts.grad(lambda centres: cluster_cost(centres, points))
    slope, curvature = ts.jvp(gradient, (centres,), (np.ones(centres.shape),))
    return slope / curvature


def _rotated(rotation: Array, x: Array) -> Array:
    """Turn `x`, whose last axis has three coordinates, by an angle times an axis."""
    angle = np.sqrt(np.sum(rotation**2))
    if angle == 0:
        return x + np.cross(rotation, x)
    axis, cosine = rotation / angle, np.cos(angle)
    along = axis * np.sum(axis * x, axis=-1, keepdims=True)
    return x * cosine + np.cross(axis, x) * np.sin(angle) + along * (1 - cosine)


def _reprojection_error(camera: Array, point: Array, weight: Array, feature: Array) -> Array:
    seen = _rotated(camera[:3], point - camera[3:6])
    flat = seen[:2] / seen[2]
    radius2 = np.sum(flat**2)
    distorted = flat * (1 + camera[9] * radius2 + camera[10] * radius2**2)
    return weight * (distorted * camera[6] + camera[7:9] - feature)


def bundle_errors(cameras: Array, points: Array, weights: Array, seen: Array, at: Array) -> Array:
    """Return the errors of observations. Each row of `seen` names a camera and a point."""
    errors = ts.vmap(_reprojection_error)(cameras[seen[:, 0]], points[seen[:, 1]], weights, at)
    return errors, 1 - weights**2


def bundle_jacobian(cameras: Array, points: Array, weights: Array, seen: Array, at: Array) -> Array:
    """Return the entries of the errors' sparse Jacobian, their columns, and the weights' slopes."""
    blocks = ts.vmap(ts.jacrev(_reprojection_error, (0, 1, 2)))
    by_camera, by_point, by_weight = blocks(cameras[seen[:, 0]], points[seen[:, 1]], weights, at)
    entries = np.concatenate([by_camera, by_point, by_weight[..., None]], axis=2)
    columns = np.hstack(
        [
            11 * seen[:, :1] + np.arange(11, dtype=np.int32),
            cameras.size + 3 * seen[:, 1:] + np.arange(3, dtype=np.int32),
            cameras.size + points.size + np.arange(len(seen), dtype=np.int32)[:, None],
        ]
    )
    weight_slopes = ts.vmap(ts.grad(lambda weight: 1 - weight**2))(weights)
    return entries, np.stack([columns, columns], axis=1), weight_slopes


class Hand(NamedTuple):
    """A skeleton's 4 by 4 transforms at rest, a skin's vertices, and points near its triangles."""

    relatives: Array
    inverse_absolutes: Array
    vertices: Array
    weights: Array
    triangles: Array
    correspondences: Array
    points: Array


def _joint_rotations(theta: Array, bones: int) -> Array:
    """Each finger has three joints that bend about x. The first of them also turns about z."""
    bend, turn = np.zeros(bones), np.zeros(bones)
    fingers, first = theta[6:].reshape(5, 4), 2 + 4 * np.arange(5)
    bend[first[:, None] + np.arange(3)] = fingers[:, [0, 2, 3]]
    turn[first] = fingers[:, 1]
    cx, sx, cz, sz = np.cos(bend), np.sin(bend), np.cos(turn), np.sin(turn)
    zero, one = np.zeros(bones), np.ones(bones)
    rows = [
        [cz, -sz * cx, sz * sx, zero],
        [sz, cz * cx, -cz * sx, zero],
        [zero, sx, cx, zero],
        [zero, zero, zero, one],
    ]
    return np.array(rows).transpose(2, 0, 1)


def hand_errors(theta: Array, us: Array, hand: Hand, parents: Sequence[int]) -> Array:
    """Return how far each point is from its place, `us`, on a triangle of the posed skin."""
    relatives = hand.relatives @ _joint_rotations(theta, len(parents))
    absolutes: list[Array] = []
    for bone, parent in enumerate(parents):
        absolutes.append(relatives[bone] if parent < 0 else absolutes[parent] @ relatives[bone])
    transforms = (np.stack(absolutes) @ hand.inverse_absolutes)[:, :3]
    skin = np.einsum("vb,bij,vj->vi", hand.weights, transforms, hand.vertices)
    corners = (_rotated(theta[:3], skin) + theta[3:6])[hand.triangles[hand.correspondences]]
    u, v = us[:, :1], us[:, 1:]
    return hand.points - (u * corners[:, 0] + v * corners[:, 1] + (1 - u - v) * corners[:, 2])


def hand_jacobian(theta: Array, us: Array, hand: Hand, parents: Sequence[int]) -> Array:
    """Return the Jacobian by columns. Each point has its own `us`, so two columns hold them all."""

    def errors(shift: Array, theta: Array) -> Array:
        return hand_errors(theta, us + shift, hand, parents).ravel()

    return np.vstack([block.T for block in ts.jacfwd(errors, (0, 1))(np.zeros(2), theta)])


def lstm_loss(main: Array, extra: Array, state: Array, sequence: Array) -> Array:
    """Return the loss of a stack of diagonal LSTM cells that predicts each next row of bits."""
    layers, width = len(main) // 2, sequence.shape[1]
    gates = main.reshape(layers, 2, 4, width)

    def step(cells: list[Array], x: Array) -> Array:
        following = []
        for (weight, bias), (hidden, cell) in zip(gates, cells, strict=True):
            forget = special.expit(x * weight[0] + bias[0])
            admit = special.expit(hidden * weight[1] + bias[1])
            emit = special.expit(x * weight[2] + bias[2])
            cell = cell * forget + admit * np.tanh(hidden * weight[3] + bias[3])
            x = emit * np.tanh(cell)
            following.append((x, cell))
        return following, x

    start = [(state[2 * layer], state[2 * layer + 1]) for layer in range(layers)]
    scores = ts.scan(step, start, sequence[:-1] * extra[0])[1] * extra[1] + extra[2]
    normaliser = np.log(np.sum(np.exp(scores), axis=1, keepdims=True) + 2)
    return -np.mean(sequence[1:] * (scores - normaliser))


def runge_kutta(x: Array, steps: int) -> Array:
    """Integrate a chain in which each value grows by the one before it, up to the time 2."""

    def slope(y: Array) -> Array:
        return np.concatenate([x[:1], x[1:] * y[:-1]])

    h, y = 2 / steps, np.zeros_like(x)
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
    return y


def polynomial_misfit(coefficients: Array, n: int) -> Array:
    """Return half the squared error of a polynomial against the sign, at `n` points."""
    t = -1 + 2 * ts.arange(n) / (n - 1)
    residual, power = np.sign(t), np.ones(n)
    for coefficient in coefficients:
        residual = residual - coefficient * power
        power = power * t
    return 0.5 * np.sum(residual**2)


def by_minors(a: Array) -> Array:
    """Expand the determinants of a stack along their first rows. No minor's work is shared."""
    n = a.shape[-1]
    if n == 1:
        return a[:, 0, 0]
    kept = np.array([np.delete(np.arange(n), column) for column in range(n)])
    minors = a[:, 1:][:, :, kept].transpose(0, 2, 1, 3).reshape(-1, n - 1, n - 1)
    return np.sum(a[:, 0] * by_minors(minors).reshape(-1, n) * (-1.0) ** np.arange(n), axis=1)


def descend(f: Function, derivative: Function, x: Array) -> Array:
    """Find a minimum by steps that double after ten successes and halve after a failure."""
    gradient = derivative(f)
    value, slope, rate, successes = f(x), gradient(x), 1e-5, 0
    while min(rate, 1.0) * np.sqrt(np.sum(slope**2)) > 1e-5:
        trial = x - rate * slope
        trial_value = f(trial)
        if trial_value < value:
            x, value, slope, successes = trial, trial_value, gradient(trial), successes + 1
        else:
            rate, successes = rate / 2, 0
        if successes == 10:
            rate, successes = rate * 2, 0
    return x


def aim_particle(w: Array, outer: Function, inner: Function) -> Array:
    """Move one of two charges until a particle that they repel lands on the origin."""

    def miss(w: Array) -> Array:
        moved, fixed = np.array([10.0, 10.0 - w]), np.array([10.0, 0.0])

        def potential(x: Array) -> Array:
            return 1 / np.sqrt(np.sum((x - moved) ** 2)) + 1 / np.sqrt(np.sum((x - fixed) ** 2))

        x, velocity = np.array([0.0, 8.0]), np.array([0.75, 0.0])
        while x[1] + 0.1 * velocity[1] > 0:
            x, velocity = x + 0.1 * velocity, velocity - 0.1 * inner(potential)(x)
        return (x[0] - x[1] / velocity[1] * velocity[0]) ** 2

    return descend(miss, outer, w)


def saddle_point(start: Array, outer: Function, inner: Function) -> Array:
    """Find the least, over `x`, of the greatest height over `y`."""

    def height(x: Array, y: Array) -> Array:
        return np.sum(x**2) - np.sum(y**2)

    def summit(x: Array, derivative: Function) -> Array:
        return descend(lambda y: -height(x, y), derivative, start)

    x = descend(lambda x: height(x, summit(x, inner)), outer, start)
    return np.concatenate([x, summit(x, outer)])
