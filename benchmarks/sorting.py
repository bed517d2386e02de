"""Stable sorts of long rows and of many short ones, and searches."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Case, both, plain_peer


def cases() -> Iterator[Case]:
    """Yield the `sorting` rows."""
    normal = np.random.default_rng(0).standard_normal
    inputs = {f"10^{n}": normal(10**n) for n in range(3, 7)}
    inputs["10^5 float32"] = normal(10**5, np.float32)
    inputs["10^5 int64"] = (1e9 * normal(10**5)).astype(np.int64)
    inputs["10^5 int64, narrow range"] = (10 * normal(10**5)).astype(np.int64)
    inputs["1,000 rows of 100"] = normal((1000, 100))
    inputs["10,000 rows of 7"] = normal((10_000, 7))
    for name in "sort", "argsort":
        peers = {"NumPy": plain_peer(functools.partial(getattr(np, name), stable=True))}
        for label, x in inputs.items():
            yield both(f"{name}, {label}", lambda xp, lib: getattr(xp, name), (x,), 2, peers=peers)
    arguments = np.sort(normal(10**5)), normal(10**5)
    peers = {"NumPy": plain_peer(np.searchsorted)}
    yield both("searchsorted, 10^5", lambda xp, lib: xp.searchsorted, arguments, 1, peers=peers)
