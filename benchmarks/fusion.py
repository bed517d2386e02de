"""Reductions that feed reductions, batched Jacobians, sliding windows and short run-time rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from benchmarks.gradbench_problems import bundle_jacobian
from benchmarks.harness import Case, measure, plain_peer

_normal = np.random.default_rng(0).standard_normal


def nearest(centres: Any, points: Any) -> Any:
    """Return the number of each point's nearest centre."""
    return np.argmin(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1)


@numba.njit(fastmath=True)
def nearest_by_loops(centres: Any, points: Any) -> Any:
    """Do the same with no array between."""
    found = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        least = 1e300
        for j in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[j, k]) ** 2
            if distance < least:
                least, found[i] = distance, j
    return found


def filtered(image: Any, taps: Any) -> Any:
    """Correlate, as a product over windows."""
    return np.einsum("ijkl,kl->ij", sliding_window_view(image, taps.shape), taps)


def _softmax(x: Any, _: Any) -> Any:
    grown = np.exp(x - x.max(axis=1, keepdims=True))
    return grown / grown.sum(axis=1, keepdims=True)


# Each takes an array of rows, and one more row.
_ON_ROWS: dict[str, Callable[[Any, Any], Any]] = {
    "sum of each row": lambda x, _: x.sum(axis=1),
    "unit rows": lambda x, _: x / np.sqrt(np.sum(x * x, axis=1, keepdims=True)),
    "softmax": _softmax,
    "scaled columns": lambda x, w: x * w + 1,
    "matrix by vector": lambda x, w: x @ w,
}


def _for_all_sizes(name: str, f: Callable[..., Any], *shapes: tuple[int, ...]) -> Case:
    """Time a module that takes any sizes beside the one for these. The last axes are one size."""
    specs = [ts.Spec((f"n{i}", "m")[-len(shape) :]) for i, shape in enumerate(shapes)]
    return Case(
        f"{name}, run-time rows of {shapes[0][-1]}",
        f,
        [*map(_normal, shapes)],
        {"fixed sizes": plain_peer(ts.jit(f), threaded=True)},
        {"fixed sizes": 0.5},
        compiler=lambda f: ts.jit(f).trace(*specs).prepare(dynamic=True),
    )


def cases() -> Iterator[Case]:
    for k, n, d in (100, 10_000, 3), (100, 10_000, 16), (1001, 1003, 7):
        arguments, peers = (
            [_normal((k, d)), _normal((n, d))],
            {"Numba": plain_peer(nearest_by_loops)},
        )
        yield Case(f"nearest of {k} centres, {n:,}x{d}", nearest, arguments, peers, {"Numba": 2})
    arguments = [_normal((4001, 3000)), _normal(3000)]
    peers = {"NumPy": plain_peer(lambda a, x: a @ x @ a, blas=True)}
    yield Case("(a @ x) @ a, 4001x3000", lambda a, x: a @ x @ a, arguments, peers)
    for side in 3, 15:
        yield Case(
            f"einsum over windows, 512x512 by {side}x{side}",
            filtered,
            [_normal((512, 512)), _normal((side, side))],
            {"SciPy": plain_peer(_correlate2d if side == 3 else _correlate_by_fft)},
            {"SciPy": 1},
        )
    for name, f in _ON_ROWS.items():
        yield _for_all_sizes(name, f, (20_000, 3), (3,))
    yield _for_all_sizes("nearest of 100 centres", nearest, (100, 3), (10_000, 3))


def _correlate2d(image: Any, taps: Any) -> Any:
    return scipy.signal.correlate2d(image, taps, "valid")


def _correlate_by_fft(image: Any, taps: Any) -> Any:
    return scipy.signal.correlate(image, taps, "valid", "fft")


def _observations(count: int) -> list[Any]:
    seen = (np.arange(count)[:, None] % [50, 5000]).astype(np.int32)
    return [_normal((50, 11)), _normal((5000, 3)), _normal(count), seen, _normal((count, 2))]


def report() -> Iterator[str]:
    """Show that scratch memory does not follow the batch."""
    yield "\n| Case | Inputs and results, MB | Peak beyond the inputs, MB |\n|---|---|---|"
    for n in 30_000, 300_000:
        for case in (
            Case(
                f"nearest of 100 centres, {n:,}x8",
                nearest,
                [_normal((100, 8)), _normal((n, 8))],
                {},
            ),
            Case(f"Jacobian of {n:,} observations", bundle_jacobian, _observations(n), {}),
        ):
            peak = measure(case, rounds=1)["ours"].peak
            arrays = ts.tree_leaves([case.arguments, ts.jit(case.ours)(*case.arguments)])
            shown = "unknown" if peak is None else f"{peak / 1e6:.1f}"
            yield f"| {case.name} | {sum(x.nbytes for x in arrays) / 1e6:.1f} | {shown} |"
