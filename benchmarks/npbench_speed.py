"""NPBench's kernels beside NumPy and Numba, and their gradients beside finite differences.

    python -m benchmarks.npbench_speed FOLDER [KERNEL ...] [--gradients] [--preset S]

Numba's time is that of the fastest of NPBench's own Numba versions that runs and is right.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.npbench import Kernel, agrees, load, load_module, names

_SECONDS, _LEAST_CALLS = 0.05, 3
# The relative steps of the finite differences, and how well the best of them must agree.
_STEPS = {8: (1e-6, 1e-8, 1e-10), 4: (1e-2, 1e-3)}
_TOLERANCES = {8: 1e-4, 4: 2e-2}


def _seconds(function: Callable[..., Any], kernel: Kernel, clock: Callable[[], float]) -> float:
    """Return the median time of a warm call on fresh arguments."""
    function(*kernel.fresh_arguments())
    times: list[float] = []
    start = clock()
    while len(times) < _LEAST_CALLS or clock() - start < _SECONDS:
        arguments, before = kernel.fresh_arguments(), clock()
        function(*arguments)
        times.append(clock() - before)
    return statistics.median(times)


def _outcome(function: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    """Return the results of a call, and then its arguments."""
    return list(ts.tree_leaves([function(*arguments), arguments]))


def _numba_versions(folder: Path, kernel: Kernel) -> Iterator[Callable[..., Any]]:
    info = json.loads((folder / "bench_info" / f"{kernel.name}.json").read_text())["benchmark"]
    home = folder / "npbench" / "benchmarks" / info["relative_path"]
    expected = _outcome(kernel.function, kernel.fresh_arguments())
    for path in sorted(home.glob(f"{info['module_name']}_numba_n*.py")):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            function = getattr(load_module(path), info["func_name"])
            if all(map(agrees, _outcome(function, kernel.fresh_arguments()), expected)):
                yield function


def speeds(folder: Path, kernel: Kernel, clock: Callable[[], float]) -> dict[str, float]:
    """Return the time of NumPy, and of Numba if it has a version, over ours."""
    ours = _seconds(kernel.jitted(), kernel, clock)
    ratios = {"NumPy / ours": _seconds(kernel.function, kernel, clock) / ours}
    if numba := [_seconds(f, kernel, clock) for f in _numba_versions(folder, kernel)]:
        ratios["Numba / ours"] = min(numba) / ours
    return ratios


def _is_inexact(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "fc"


def _as_loss(kernel: Kernel, places: list[int]) -> Callable[..., Any]:
    """Return a weighted sum of all that a kernel returns and leaves in its inexact arrays."""
    function, rng = kernel.function, np.random.default_rng(0)
    outcome = _outcome(function, kernel.fresh_arguments())
    weights = [
        rng.uniform(1, 2, np.shape(x)[-1:]).astype(np.asarray(x).real.dtype) for x in outcome
    ]
    counted = [i for i, x in enumerate(outcome) if _is_inexact(x)]

    def loss(*arrays: Any) -> Any:
        arguments = kernel.fresh_arguments()
        for place, array in zip(places, arrays, strict=True):
            arguments[place] = array.copy() if array.ndim else array
        leaves = ts.tree_leaves([function(*arguments), arguments])
        return sum(np.sum(np.real(leaves[i]) * weights[i]) for i in counted)

    return loss


def gradient_cost(kernel: Kernel, clock: Callable[[], float]) -> dict[str, float]:
    """Check the gradient in a random direction, and return its time over the function's."""
    places = [i for i, x in enumerate(kernel.arguments) if _is_inexact(x)]
    if not places:
        return {}
    loss, rng = _as_loss(kernel, places), np.random.default_rng(1)
    arrays = [np.asarray(kernel.arguments[place]) for place in places]
    forward, both = ts.jit(loss), ts.jit(ts.value_and_grad(loss, tuple(range(len(places)))))
    # Each element moves in proportion to itself, so zeros and signs stay as the kernel needs them.
    direction = [x * rng.uniform(0, 1, x.shape).astype(x.real.dtype) for x in arrays]
    pairs = zip(both(*arrays)[1], direction, strict=True)
    slope = sum(float(np.vdot(gradient, v).real) for gradient, v in pairs)

    def error(step: float) -> float:
        ahead, behind = (
            float(loss(*(np.asarray(x + h * v) for x, v in zip(arrays, direction, strict=True))))
            for h in (step, -step)
        )
        difference = (ahead - behind) / (2 * step)
        return abs(difference - slope) / max(abs(difference), abs(slope), 1e-300)

    precision = min(x.real.dtype.itemsize for x in arrays)
    errors = [error(step) for step in _STEPS[precision]]
    if not min(errors) <= _TOLERANCES[precision]:
        raise AssertionError(f"the gradient differs from finite differences by {errors}")
    given = kernel._replace(arguments=arrays)
    return {"gradient / function": _seconds(both, given, clock) / _seconds(forward, given, clock)}


def main() -> None:
    """Read the command line, and print a line for each kernel."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npbench_speed", description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of spcl/npbench")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for one-thread tuning")
    options = parser.parse_intermixed_args()
    clock = time.process_time if options.cpu else time.perf_counter
    columns: dict[str, list[float]] = {}
    for name in options.kernels or names(options.folder):
        kernel = load(options.folder, name, options.preset)
        try:
            if options.gradients:
                ratios = gradient_cost(kernel, clock)
            else:
                ratios = speeds(options.folder, kernel, clock)
        except (ts.TensmithError, AssertionError) as error:
            print(f"{name}: **{error}**", flush=True)
            continue
        for column, ratio in ratios.items():
            columns.setdefault(column, []).append(ratio)
        print(f"{name}: {', '.join(f'{c} {r:.2f}' for c, r in ratios.items()) or '-'}", flush=True)
    for column, found in columns.items():
        mean = statistics.geometric_mean(found)
        print(f"{column}: {mean:.2f}, the geometric mean of {len(found)} kernels")


if __name__ == "__main__":
    main()
