"""What every function pays: the cost of a tiny call, and the least time that a compile takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, measure, plain_peer

ROUNDS, CALL_ROUNDS = 7, 25
CALL_TARGET = 0.45


def _calls() -> Iterator[str]:
    import numba

    x = np.arange(4.0)
    tiny = {
        "b - a, 4 values": (lambda a, b: b - a, (x, x + 1)),
        "a * s, with a Python float": (lambda a, s: a * s, (x, 0.5)),
        "a pair of results": (lambda a, b: (a + b, a * b), (x, x + 1)),
        "a scalar result": (lambda a, b: (a * b).sum(), (x, x + 1)),
    }
    yield f"| A tiny call | Ours, us | Numba's time / ours ({CALL_TARGET}) |"
    yield "|---|---|---|"
    for name, (function, arguments) in tiny.items():
        case = Case(name, function, arguments, {"Numba": plain_peer(numba.njit(function))})
        timings = measure(case, CALL_ROUNDS)
        ours, peer = timings["ours"].seconds, timings["Numba"].seconds
        yield f"| {name} | {1e6 * ours:.2f} | {peer / ours:.2f} |"


def _first_call(jit: Callable[..., Any], function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    results = jit(function)(*arguments)
    np.asarray(ts.tree_leaves(results)[-1])
    return time.perf_counter() - start


def _floor() -> Iterator[str]:
    """Each round has a new constant, so that neither side finds it in a cache."""
    import jax

    jax_numpy()
    rounds = [
        [_first_call(jit, lambda x: x * x + k, np.ones(8)) for jit in (ts.jit, jax.jit)]
        for k in range(1, ROUNDS + 2)
    ]
    ours, peer = map(statistics.median, zip(*rounds[1:], strict=True))
    yield "| The smallest compile | Ours, s | JAX's time / ours |"
    yield "|---|---|---|"
    yield f"| x * x + k | {ours:.3f} | {peer / ours:.2f} |"


def _many_arguments() -> Iterator[str]:
    yield "| Arrays to add up | First call, s | For each, ms |"
    yield "|---|---|---|"
    for count in 1000, 8000:
        seconds = _first_call(ts.jit, lambda xs: sum(xs), list(np.ones((count, 3))))
        yield f"| {count:,} | {seconds:.2f} | {1e3 * seconds / count:.2f} |"


def report() -> Iterator[str]:
    yield from _calls()
    yield ""
    yield from _floor()
    yield ""
    yield from _many_arguments()
