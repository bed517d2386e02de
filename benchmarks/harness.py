"""Timing one case: results are compared first, then we and each peer take turns."""

from __future__ import annotations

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

ROUND_SECONDS = 0.02
# OpenBLAS's threads spin for about a tenth of a second after a call, and others for far less.
SETTLE_SECONDS, PAUSE_SECONDS = 0.15, 0.003


class Peer(NamedTuple):
    """`prepare(*arguments)` returns the call to time.

    With `blas`, it is also timed with OpenBLAS on one thread, and keeps its better time. With
    `one_thread`, it has only one thread, then or always, and we are timed on one as well.
    """

    prepare: Callable[..., Callable[[], Any]]
    blas: bool = False
    one_thread: bool = False


def plain_peer(function: Callable[..., Any], *, blas: bool = False, threaded: bool = False) -> Peer:
    """A function of NumPy arrays. It has one thread, or OpenBLAS's, unless it is `threaded`."""
    return Peer(lambda *arguments: lambda: function(*arguments), blas, one_thread=not threaded)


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

    `compared` maps any side's result to what must agree, where signs or phases are free.
    """

    name: str
    ours: Callable[..., Any]
    arguments: Sequence[Any]
    peers: Mapping[str, Peer]
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    compared: Callable[[Any], Any] = lambda result: result
    tolerance: float | None = None
    compiler: Callable[..., Any] = ts.jit


class Timing(NamedTuple):
    """Seconds for a warm call, for one on one thread and for the first one, and the peak bytes."""

    seconds: float
    alone: float | None
    first: float
    peak: int | None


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


class _Turn:
    """One side with one setting of the threads, and its times so far."""

    def __init__(self, call: Callable[[], Any], *, spins: bool = False) -> None:
        self.call, self.spins = call, spins
        self.last, self.times = 0.0, list[float]()

    def take(self, clock: Callable[[], float]) -> None:
        if self.last < ROUND_SECONDS:
            # A short call first gets its caches and its threads back.
            start = clock()
            self.call()
            self.last = self.last or clock() - start
        count = max(1, min(int(ROUND_SECONDS / max(self.last, 1e-6)), 20_000))
        start = clock()
        for _ in range(count):
            self.call()
        self.last = (clock() - start) / count
        self.times.append(self.last)
        time.sleep(PAUSE_SECONDS)
        if self.spins:
            wait_until_idle()


def wait_until_idle() -> None:
    """Let threads that still spin come to rest, since they would take a core from the next side."""
    window = SETTLE_SECONDS / 12
    for _ in range(15):
        used = time.process_time()
        time.sleep(window)
        if time.process_time() - used < window / 10:
            return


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


def _first_calls(case: Case, calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Call each side once, ours first, and compare the results. Return the seconds."""
    seconds, results = {}, {}
    for name, call in calls.items():
        start = time.perf_counter()
        results[name] = call()
        seconds[name] = time.perf_counter() - start
        if name != "ours":
            _agree(case, results["ours"], results.pop(name), name)
    return seconds


def measure(
    case: Case, rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Timing]:
    """Return the median of the rounds for "ours" and each peer."""
    import threadpoolctl

    ts.cache_clear(disk=True)
    jitted = case.compiler(case.ours)
    calls: dict[str, Callable[[], Any]] = {"ours": lambda: jitted(*case.arguments)}
    calls |= {name: peer.prepare(*case.arguments) for name, peer in case.peers.items()}
    first, pools = _first_calls(case, calls), threadpoolctl.ThreadpoolController()
    blas = [name for name, peer in case.peers.items() if peer.blas]
    single = [name for name, peer in case.peers.items() if peer.one_thread]
    free = {name: _Turn(call, spins=name in blas) for name, call in calls.items()}
    limited = {name: _Turn(calls[name]) for name in ["ours"] * bool(single) + blas}
    if blas:
        wait_until_idle()
    for _ in range(rounds):
        for turn in free.values():
            turn.take(clock)
        with pools.limit(limits=1):
            for turn in limited.values():
                turn.take(clock)

    def timing(name: str) -> Timing:
        usual, alone = (
            statistics.median(t.times) for t in (free[name], limited.get(name, free[name]))
        )
        has_peak = sys.platform == "linux" and name in ("ours", "NumPy")
        return Timing(
            usual if name == "ours" else min(usual, alone),
            alone if name in single or name == "ours" and single else None,
            first[name],
            _peak(calls[name]) if has_peak else None,
        )

    return {name: timing(name) for name in calls}
