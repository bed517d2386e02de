"""Matrix products beside NumPy's BLAS: square, awkward, transposed, thin, by a vector, batched."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Case, plain_peer

# The rows, the summed size and the columns.
SQUARE = [(n, n, n) for n in (64, 256, 1024)]
AWKWARD = [(251, 257, 253), (97, 1009, 101)]
THIN = [(10_000, 16, 16), (16, 10_000, 16), (16, 16, 10_000), (2048, 2048, 8), (1000, 4, 1000)]
BATCHED = [(10_000, 3, 3, 3), (1000, 16, 16, 16)]
# In float32, every third product is timed.
STEPS = {np.float64: 1, np.float32: 3}


def _shapes() -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...], str]]:
    """Yield a name, the shapes as stored, and which operands are transposed."""

    def row(*sizes: int, transposed: str = "") -> Any:
        *batch, m, k, n = sizes
        a, b = (k, m) if "a" in transposed else (m, k), (n, k) if "b" in transposed else (k, n)
        name = "x".join(map(str, sizes)) + "".join(f", {operand}.T" for operand in transposed)
        return name, (*batch, *a), (*batch, *b), transposed

    for sizes in SQUARE + AWKWARD + THIN + BATCHED:
        yield row(*sizes)
    for transposed in "a", "b", "ab":
        yield row(251, 257, 253, transposed=transposed)
    for shape in (256, 256), (2048, 2048), (10_000, 50):
        yield f"{shape[0]}x{shape[1]} by a vector", shape, shape[1:], ""
        yield f"{shape[0]}x{shape[1]}, a.T, by a vector", shape, shape[:1], "a"
    # The products in the gradients of a perceptron and of attention.
    yield from (row(128, 512, 10), row(256, 128, 512, transposed="a"))
    yield from (row(8, 128, 64, 128, transposed="b"), row(8, 128, 128, 64, transposed="a"))


def _gram(a: Any) -> Any:
    return a.T @ a


def cases() -> Iterator[Case]:
    """Yield the products in float64, and some in float32."""
    normal = np.random.default_rng(0).standard_normal
    for dtype, step in STEPS.items():
        for name, a_shape, b_shape, transposed in list(_shapes())[::step]:

            def product(a: Any, b: Any, transposed: str = transposed) -> Any:
                return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

            arguments = normal(a_shape, dtype), normal(b_shape, dtype)
            peers = {"NumPy": plain_peer(product, blas=True)}
            label = f"f{8 * np.dtype(dtype).itemsize} {name}"
            yield Case(label, product, arguments, peers, {"NumPy": 0.85})
    peers = {"NumPy": plain_peer(_gram, blas=True)}
    yield Case("f64 512x1024x512, a.T @ a", _gram, (normal((1024, 512)),), peers, {"NumPy": 0.85})
