"""Timing one case: results are compared first, then we and each peer take turns."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts
from tensmith.runtime.process import release_scratch

ROUND_SECONDS = 0.04
# OpenBLAS's threads spin for about a tenth of a second after a call.
SETTLE_SECONDS = 0.15
ON_ONE_THREAD = "ours, one thread"


class Peer(NamedTuple):
    """`prepare(*arguments)` returns the call to time. With `blas`, one thread is tried too."""

    prepare: Callable[..., Callable[[], Any]]
    blas: bool = False


def plain_peer(function: Callable[..., Any], *, blas: bool = False) -> Peer:
    """A function of NumPy arrays: NumPy, SciPy, Numba, or anything that converts for itself."""
    return Peer(lambda *arguments: lambda: function(*arguments), blas)


def jax_numpy() -> Any:
    """Return `jax.numpy`, with float64 enabled."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.numpy


def jax_peer(function: Callable[..., Any], *, blas: bool = False, host: bool = False) -> Peer:
    """A jitted function on device arrays, or with `host` from NumPy to NumPy."""

    def prepare(*arguments: Any) -> Callable[[], Any]:
        import jax

        jax_numpy()
        jitted = jax.jit(function)
        if host:
            return lambda: np.asarray(jitted(*arguments))
        placed = jax.device_put(arguments)
        if isinstance(jax.eval_shape(function, *placed), jax.ShapeDtypeStruct):
            return lambda: jitted(*placed).block_until_ready()
        return lambda: jax.block_until_ready(jitted(*placed))

    return Peer(prepare, blas)


@dataclasses.dataclass(frozen=True)
class Case:
    """`ours` is compiled here, and called on NumPy arrays. A target is peer time / our time.

    `compared` maps any side's result to what must agree, where signs or phases are free. With
    `one_thread`, for peers that have only one, we are also timed so, as `ON_ONE_THREAD`.
    """

    name: str
    ours: Callable[..., Any]
    arguments: Sequence[Any]
    peers: Mapping[str, Peer]
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    compared: Callable[[Any], Any] = lambda result: result
    tolerance: float | None = None
    compiler: Callable[..., Any] = ts.jit
    one_thread: bool = False


class Timing(NamedTuple):
    """Seconds for a warm call and for the first one, and the peak bytes where they are known."""

    seconds: float
    first: float
    peak: int | None = None


def both(
    name: str, make: Callable[[Any, Any], Any], arguments: Sequence[Any], target: float, **more: Any
) -> Case:
    """A case beside JAX. `make(xp, lib)` writes it, given an array namespace and transforms."""
    import jax

    peers = {"JAX": jax_peer(make(jax_numpy(), jax)), **more.pop("peers", {})}
    return Case(name, make(ts, ts), arguments, peers, {"JAX": target}, **more)


def _agree(case: Case, ours: Any, theirs: Any, peer: str) -> None:
    pairs = zip(*(ts.tree_leaves(case.compared(x)) for x in (ours, theirs)), strict=True)
    for got, expected in pairs:
        got, expected = np.asarray(got), np.asarray(expected)
        tolerance = case.tolerance or (1e-3 if got.dtype.char in "fF" else 1e-8)
        scale = float(np.max(np.abs(expected), initial=0)) if got.dtype.kind in "fc" else 0
        message = f"{case.name} differs from {peer}"
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale, err_msg=message)


def _round(call: Callable[[], Any], clock: Callable[[], float]) -> float:
    start = clock()
    call()
    count = max(1, min(int(ROUND_SECONDS / max(clock() - start, 1e-6)), 20_000))
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def _peak(call: Callable[[], Any]) -> int | None:
    """Return by how much a call raises resident memory, with no scratch kept from before."""
    release_scratch()
    ctypes.CDLL(None).malloc_trim(0)

    def resident(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = resident("VmRSS:")
    call()
    return max(resident("VmHWM:") - before, 0)


def measure(
    case: Case, rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Timing]:
    """Return the median of the rounds for "ours" and each peer."""
    import threadpoolctl

    ts.cache_clear(disk=True)
    jitted = case.compiler(case.ours)
    calls: dict[str, Callable[[], Any]] = {"ours": lambda: jitted(*case.arguments)}
    calls |= {name: peer.prepare(*case.arguments) for name, peer in case.peers.items()}
    first, results = {}, {}
    for name, call in calls.items():
        start = time.perf_counter()
        results[name] = call()
        first[name] = time.perf_counter() - start
        _agree(case, results["ours"], results[name], name)
    results.clear()
    blas = [name for name, peer in case.peers.items() if peer.blas]
    times: dict[tuple[str, bool], list[float]] = {(name, False): [] for name in calls}
    times |= {(name, True): [] for name in blas}
    if case.one_thread:
        calls[ON_ONE_THREAD], first[ON_ONE_THREAD] = calls["ours"], first["ours"]
        times[ON_ONE_THREAD, True] = []
    for _ in range(rounds):
        for (name, alone), found in times.items():
            with threadpoolctl.threadpool_limits(1) if alone else contextlib.nullcontext():
                found.append(_round(calls[name], clock))
            time.sleep(SETTLE_SECONDS if name in blas and not alone else 0.005)
    return {
        name: Timing(
            min(statistics.median(found) for key, found in times.items() if key[0] == name),
            first[name],
            _peak(calls[name]) if sys.platform == "linux" else None,
        )
        for name in calls
    }
