"""Sorting, selecting and searching beside NumPy's default methods, which are not stable."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, both, plain_peer

TARGETS, TOP = {"NumPy": 0.9}, 10


def _largest(x: Any) -> tuple[Any, Any]:
    """Do `top_k` in NumPy's fastest way."""
    chosen = np.argpartition(x, -TOP)[..., -TOP:]
    values = np.take_along_axis(x, chosen, -1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(chosen, order, -1)


def _case(name: str, function: Callable[..., Any], x: Any, **more: Any) -> Case:
    """We compile the very function that NumPy runs."""
    return Case(name, lambda x: function(x), (x,), {"NumPy": plain_peer(function)}, TARGETS, **more)


def _selections(label: str, x: Any) -> Iterator[Case]:
    kth = x.shape[-1] // 3

    def sides(result: Any) -> list[Any]:
        return [np.sort(result[..., :kth]), result[..., kth], np.sort(result[..., kth + 1 :])]

    yield _case(f"partition, {label}", lambda x: np.partition(x, kth), x, compared=sides)
    yield _case(f"median, {label}", lambda x: np.median(x, -1), x)
    yield _case(f"quartiles, {label}", lambda x: np.quantile(x, [0.25, 0.5, 0.75], -1), x)
    peers = {"NumPy": plain_peer(_largest)}
    yield Case(f"top_k of {TOP}, {label}", lambda x: ts.top_k(x, TOP), (x,), peers, TARGETS)


def cases() -> Iterator[Case]:
    """Yield the `sorting` rows."""
    normal = np.random.default_rng(0).standard_normal
    inputs = {f"10^{n}": normal(10**n) for n in (3, 5, 6)}
    inputs["10^5 float32"] = normal(10**5, np.float32)
    inputs["10^5 with many ties"] = normal(10**5).round(1) + 9
    inputs["10^5 int64"] = (1e9 * normal(10**5)).astype(np.int64)
    inputs["10^5 int64, narrow range"] = (10 * normal(10**5)).astype(np.int64)
    inputs["1,000 rows of 100"] = normal((1000, 100))
    inputs["10,000 rows of 7"] = normal((10_000, 7))
    for label, x in inputs.items():
        yield _case(f"sort, {label}", np.sort, x)
    for label, x in inputs.items():
        taken = functools.partial(np.take_along_axis, x, axis=-1)
        yield _case(f"argsort, {label}", np.argsort, x, compared=taken)
    yield from _selections("10^5", inputs["10^5"])
    yield from _selections("300 rows of 1,001", normal((300, 1001)))
    arguments = np.sort(normal(10**5)), normal(10**5)
    peers = {"NumPy": plain_peer(np.searchsorted)}
    yield both("searchsorted, 10^5", lambda xp, lib: xp.searchsorted, arguments, 1, peers=peers)
