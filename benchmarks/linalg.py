"""Cholesky, LU, solve and QR: beside NumPy, and small ones and their gradients beside JAX."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.linalg

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, jax_peer, plain_peer

SMALL, LARGE, BATCH = (3, 16), (64, 251, 1024), 1000
# Each takes a module of linear algebra, a positive definite matrix or any one, and maybe a vector.
METHODS: dict[str, Callable[..., Any]] = {
    "cholesky": lambda linalg, a: linalg.cholesky(a),
    "solve": lambda linalg, a, b: linalg.solve(a, b),
    "qr": lambda linalg, a: tuple(linalg.qr(a)),
}


def _arguments(method: str, batch: tuple[int, ...], n: int) -> list[np.ndarray]:
    rng = np.random.default_rng(n)
    a = rng.standard_normal((*batch, n, n))
    if method == "cholesky":
        return [a @ a.mT + n * np.eye(n)]
    return [a, rng.standard_normal((*batch, n, 1))] if method == "solve" else [a]


def _gradient(method: str, xp: Any, lib: Any) -> Callable[..., Any]:
    def loss(*arguments: Any) -> Any:
        results = ts.tree_leaves(METHODS[method](xp.linalg, *arguments))
        return sum(xp.sum(x**3) for x in results)

    return lib.grad(loss)


def _kalman_gradient(xp: Any, scan: Any, solve_triangular: Any, grad: Any) -> Callable[..., Any]:
    def cost(model: Any, observations: Any) -> Any:
        motion, sensor, process, noise = model

        def step(state: Any, observation: Any) -> Any:
            mean, spread = state
            root = xp.linalg.cholesky(sensor @ spread @ sensor.T + noise)
            surprise = solve_triangular(root, observation - sensor @ mean, lower=True)
            gain = solve_triangular(root, sensor @ spread, lower=True).T
            mean, spread = mean + gain @ surprise, spread - gain @ gain.T
            term = surprise @ surprise / 2 + xp.sum(xp.log(xp.diagonal(root)))
            return (motion @ mean, motion @ spread @ motion.T + process), term

        states = motion.shape[0]
        return xp.sum(scan(step, (xp.zeros(states), xp.eye(states)), observations)[1])

    return grad(cost)


def _beside_jax() -> Iterator[Case]:
    import jax

    jnp, target = jax_numpy(), {"JAX": 2.0}
    for method, batch, n in itertools.product(METHODS, [(), (BATCH,)], SMALL):
        size, arguments = "x".join(map(str, (*batch, n, n))), _arguments(method, batch, n)
        ours, theirs = (functools.partial(METHODS[method], xp.linalg) for xp in (ts, jnp))
        numpy = plain_peer(functools.partial(METHODS[method], np.linalg))
        peers = {"JAX": jax_peer(theirs, blas=True), "NumPy": numpy}
        yield Case(f"{method} {size}", ours, arguments, peers, target)
        peers = {"JAX": jax_peer(_gradient(method, jnp, jax), blas=True)}
        yield Case(f"{method} gradient {size}", _gradient(method, ts, ts), arguments, peers, target)
    ours = _kalman_gradient(ts, ts.scan, ts.linalg.solve_triangular, ts.grad)
    theirs = _kalman_gradient(jnp, jax.lax.scan, jax.scipy.linalg.solve_triangular, jax.grad)
    for states, seen in [(4, 2), (12, 5)]:
        rng = np.random.default_rng(states)
        motion = 0.9 * np.linalg.qr(rng.standard_normal((states, states))).Q
        model = motion, rng.standard_normal((seen, states)), np.eye(states), np.eye(seen)
        arguments = [model, rng.standard_normal((1000, seen))]
        name = f"Kalman gradient, {states} states, 1000 steps"
        yield Case(name, ours, arguments, {"JAX": jax_peer(theirs, blas=True)}, target)


def _beside_numpy() -> Iterator[Case]:
    target = {"NumPy": 0.7}
    for n in LARGE:
        for method, function in METHODS.items():
            ours, theirs = (functools.partial(function, xp.linalg) for xp in (ts, np))
            peers = {"NumPy": plain_peer(theirs, blas=True)}
            yield Case(f"{method} {n}x{n}", ours, _arguments(method, (), n), peers, target)
        # NumPy has no LU of its own.
        theirs = functools.partial(scipy.linalg.lu_factor, check_finite=False)
        peers, arguments = {"SciPy": plain_peer(theirs, blas=True)}, _arguments("lu", (), n)
        yield Case(f"lu {n}x{n}", ts.linalg.lu_factor, arguments, peers, {"SciPy": 0.7})


def cases() -> Iterator[Case]:
    yield from _beside_jax()
    yield from _beside_numpy()
