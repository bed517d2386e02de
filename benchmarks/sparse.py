"""Sparse products, conjugate gradients and banded solves beside SciPy, and a sparse Jacobian."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

import tensmith as ts
from benchmarks.harness import Case, plain_peer


def _poisson(n: int) -> Any:
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sp.csr_array(sp.kronsum(line, line))


def _beside_scipy(name: str, ours: Any, theirs: Any, target: float, *xs: Any, **more: Any) -> Case:
    peers = {"SciPy": plain_peer(theirs, blas=name.startswith(("cg", "gmres")))}
    return Case(name, ours, xs, peers, {"SciPy": target}, **more)


def _bratu(u: Any) -> Any:
    return ts.diff(ts.pad(u, 1), 2) + 1e-3 * ts.exp(u)


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    grid, scattered = _poisson(200), sp.random_array((50_000,) * 2, density=6e-4, rng=rng)
    products = {
        "CSR by vector, Poisson 200x200": (grid, ()),
        "CSR by vector, Poisson 1000x1000": (_poisson(1000), ()),
        "CSR by vector, 30 at random in each of 50,000 rows": (scattered.tocsr(), ()),
        "CSC by vector, the same": (scattered.tocsc(), ()),
        "COO by vector, the same": (scattered.tocoo(), ()),
        "CSR by 16 columns, the same": (scattered.tocsr(), (16,)),
    }
    for name, (a, columns) in products.items():
        x = rng.normal(size=(a.shape[1], *columns))
        yield _beside_scipy(name, operator.matmul, operator.matmul, 1, a, x)

    b, shifted = rng.normal(size=40_000), grid + sp.eye_array(40_000) / 10
    for name, a, target in (
        ("cg, Poisson 200x200", grid, 2),
        ("gmres, the same + 0.1", shifted, 1),
    ):
        ours, theirs = (
            functools.partial(getattr(module, name.partition(",")[0]), rtol=1e-8)
            for module in (ts.linalg, scipy.sparse.linalg)
        )
        yield _beside_scipy(f"{name}, as an argument", ours, theirs, target, a, b, tolerance=1e-5)
        ours, theirs = functools.partial(ours, a), functools.partial(theirs, a)
        yield _beside_scipy(f"{name}, closed over", ours, theirs, target, b, tolerance=1e-5)

    ours, theirs = (functools.partial(m.solve_banded, (1, 1)) for m in (ts.linalg, scipy.linalg))
    band = rng.normal(size=(3, 100_000)) + np.c_[[0, 5, 0]]
    yield _beside_scipy("solve_banded, 100,000 by 3", ours, theirs, 1, band, band[0])

    # The peer is the function itself, so the results do not compare.
    yield Case(
        "tridiagonal Jacobian, 100,000 variables",
        _bratu,
        [rng.normal(size=100_000)],
        {"its function, compiled": plain_peer(ts.jit(_bratu), threaded=True)},
        {"its function, compiled": 0.1},
        compared=lambda result: (),
        compiler=ts.sparse.jacobian,
    )
