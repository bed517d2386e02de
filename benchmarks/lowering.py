"""The two back ends on the same StableHLO: the default, and as its peer `backend="iree"`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, plain_peer


def cases() -> Iterator[Case]:
    """Yield one row for each kind of work. IREE's code runs on one thread."""
    normal = np.random.default_rng(0).standard_normal

    def loop(a: Any, x: Any) -> Any:
        return ts.fori_loop(0, 2_000, lambda _, x: x + 1e-3 * (a @ x), x)

    def layers(x: Any) -> Any:
        for width in range(100, 80, -1):
            x = x[:, :width] / ts.sum(x * x, axis=1, keepdims=True) ** 0.5
        return x

    logistic = ts.grad(lambda w, x: ts.sum(ts.nn.softplus(x @ w)))
    rows: dict[str, tuple[Any, ...]] = {
        "chain, 2^16": (lambda x, y: (x * y + 2) * x, normal((2, 1 << 16))),
        "exp, 2^18": (ts.exp, [normal(1 << 18)]),
        "sum of squares, 2^20": (lambda x: ts.sum(x * x), [normal(1 << 20)]),
        "product, 512": (ts.matmul, normal((2, 512, 512))),
        "logistic gradient, 10,000x50": (logistic, [normal(50), normal((10_000, 50))]),
        "2,000 small steps": (loop, [normal((3, 3)), normal(3)]),
        "20 small layers": (layers, [normal((32, 101))]),
    }
    for name, (function, arguments) in rows.items():
        peers = {"IREE": plain_peer(ts.jit(function, backend="iree"))}
        yield Case(name, function, list(arguments), peers)
