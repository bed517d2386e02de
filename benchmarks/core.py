"""The cost of a call, fused passes and sums, and the gradients of three small models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import tensmith as ts
from benchmarks.harness import Case, both, jax_numpy, jax_peer, plain_peer


def _layer_norm(xp: Any, lib: Any) -> Any:
    return lambda x: (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5)


def _logistic(xp: Any, lib: Any) -> Any:
    return lib.grad(lambda w, x, y: xp.mean(lib.nn.softplus(-y * (x @ w))))


def _perceptron(xp: Any, lib: Any) -> Any:
    def loss(layers: Any, x: Any, labels: Any) -> Any:
        (w1, b1), (w2, b2) = layers
        scores = lib.nn.log_softmax(xp.tanh(x @ w1 + b1) @ w2 + b2)
        return -xp.mean(xp.take_along_axis(scores, labels[:, None], axis=1))

    return lib.grad(loss)


def _attention(xp: Any, lib: Any) -> Any:
    def loss(q: Any, k: Any, v: Any) -> Any:
        weights = lib.nn.softmax(xp.einsum("hqd,hkd->hqk", q, k) / 8)
        return xp.sum(xp.einsum("hqk,hkd->hqd", weights, v) ** 2)

    return lib.grad(loss, argnums=(0, 1, 2))


def cases() -> Iterator[Case]:
    """Yield the `core` rows, apart from matrix products."""
    normal = np.random.default_rng(0).standard_normal
    jax_numpy()

    def difference(a: Any, b: Any) -> Any:
        return b - a

    def squares(x: Any, a: Any) -> Any:
        return ((a @ x) ** 2).sum()

    peers = {"JAX": jax_peer(difference, host=True), "NumPy": plain_peer(difference)}
    yield Case("b - a, 4 values", difference, (normal(4), normal(4)), peers, {"JAX": 1.7})
    peers = {"JAX": jax_peer(jax.grad(squares), host=True)}
    arguments = normal(3), normal((2, 3))
    yield Case("gradient of sum((A @ x)**2)", ts.grad(squares), arguments, peers, {"JAX": 1.7})

    passes = {
        "chain": lambda x, y: (x * y + 2) * x - y / (1 + x * x),
        "sum of all": lambda x, y: (x * y).sum(),
        "row sums": lambda x, y: (x * x).sum(1),
        "column sums": lambda x, y: (x * x).sum(0),
    }
    for power in 12, 16, 20, 24:
        x, y = normal((2, 1 << power // 2, 1 << power // 2))
        for name, function in passes.items():
            peers = {"JAX": jax_peer(function), "NumPy": plain_peer(function)}
            yield Case(f"{name}, 2^{power}", function, (x, y), peers, {"JAX": 0.9})
        yield both(f"softmax, 2^{power}", lambda xp, lib: lib.nn.softmax, (x,), 0.9)
        yield both(f"layer norm, 2^{power}", _layer_norm, (x,), 0.9)

    arguments = normal(50), normal((10_000, 50)), np.sign(normal(10_000))
    yield both("logistic regression gradient", _logistic, arguments, 1.2)
    layers = [(normal((m, n)) / m**0.5, normal(n)) for m, n in ((256, 512), (512, 10))]
    yield both("MLP gradient", _perceptron, (layers, normal((128, 256)), np.arange(128) % 10), 1.2)
    yield both("attention gradient", _attention, (*normal((3, 8, 128, 64), np.float32),), 1.2)
