"""Gradients of NPBench's kernels: checked against finite differences, and timed.

    python -m benchmarks.npbench_gradients FOLDER [KERNEL ...] [--preset S]

The function is a weighted sum of all that a kernel returns or leaves in its inexact arguments, and
the gradient is taken in all of those. Each figure is the time of both over that of the function.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.npbench import Kernel, load, names
from benchmarks.npbench_speed import Clock, Version

# The relative steps of the finite differences, and how well the best of them must agree.
_STEPS = {8: (1e-6, 1e-8, 1e-10), 4: (1e-2, 1e-3, 1e-4)}
_TOLERANCES = {8: 1e-4, 4: 2e-2}
# Differences at neighbouring steps that are this far apart have no limit in reach.
_CHAOTIC = 0.5
_ROUNDS = 3


def _is_inexact(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "fc"


def _distance(a: float, b: float) -> float:
    return abs(a - b) / max(abs(a), abs(b), 1e-300)


def as_loss(kernel: Kernel) -> tuple[Callable[..., Any], list[Any]]:
    """Return the function to differentiate, and its arguments."""
    function, rng = kernel.function, np.random.default_rng(0)
    places = [i for i, x in enumerate(kernel.arguments) if _is_inexact(x)]
    others = {i: x for i, x in enumerate(kernel.arguments) if i not in places}
    after = kernel.fresh_arguments()
    outcome = ts.tree_leaves([function(*after), after])
    weights = {
        i: rng.uniform(1, 2, np.shape(x)[-1:]).astype(np.asarray(x).real.dtype)
        for i, x in enumerate(outcome)
        if _is_inexact(x)
    }

    def loss(*arrays: Any) -> Any:
        given = others | dict(zip(places, arrays, strict=True))
        arguments = [x.copy() if np.ndim(x) else x for _, x in sorted(given.items())]
        leaves = ts.tree_leaves([function(*arguments), arguments])
        return sum(np.sum(np.real(leaves[i]) * weight) for i, weight in weights.items())

    return loss, [np.asarray(kernel.arguments[place]) for place in places]


def _least_error(loss: Callable[..., Any], arrays: list[Any], gradients: list[Any]) -> float:
    """Compare with NumPy's finite differences in a random direction, or raise.

    Return NaN if those have no limit, as in a chaotic iteration.
    """
    rng = np.random.default_rng(1)
    # Each element moves in proportion to itself, so zeros and signs stay as the kernel needs them.
    direction = [x * rng.uniform(0, 1, x.shape).astype(x.real.dtype) for x in arrays]
    slope = sum(float(np.vdot(g, v).real) for g, v in zip(gradients, direction, strict=True))
    precision = min(x.real.dtype.itemsize for x in arrays)
    errors, differences = [], []
    for step in _STEPS[precision]:
        ahead, behind = (
            float(loss(*(np.asarray(x + h * v) for x, v in zip(arrays, direction, strict=True))))
            for h in (step, -step)
        )
        difference = (ahead - behind) / (2 * step)
        differences.append(difference)
        errors.append(_distance(difference, slope))
        if errors[-1] <= _TOLERANCES[precision]:
            return errors[-1]
    if min(itertools.starmap(_distance, itertools.pairwise(differences))) > _CHAOTIC:
        return math.nan
    raise AssertionError(f"the slope {slope} differs from finite differences by {errors}")


def measure(loss: Callable[..., Any], arrays: list[Any], clock: Clock) -> tuple[float, ...]:
    """Return the gradient's error, the function's time, and that of function and gradient."""
    forward, both = ts.jit(loss), ts.jit(ts.value_and_grad(loss, tuple(range(len(arrays)))))
    forward(*arrays)
    error = _least_error(loss, arrays, both(*arrays)[1])
    versions = [Version("ours", "", function, lambda: arrays) for function in (forward, both)]
    rounds = [[version.seconds(clock) for version in versions] for _ in range(_ROUNDS)]
    return error, *map(statistics.median, zip(*rounds, strict=True))


def _rows(options: argparse.Namespace) -> Iterator[str]:
    yield "| Kernel | Relative error | Function, ms | With its gradient, times that |"
    yield "|---|---|---|---|"
    clock = time.process_time if options.cpu else time.perf_counter
    ratios = []
    for name in options.kernels or names(options.folder):
        loss, arrays = as_loss(load(options.folder, name, options.preset))
        if not arrays:
            yield f"| {name} | has only integers | | |"
            continue
        try:
            error, forward, both = measure(loss, arrays, clock)
        except (ts.TensmithError, AssertionError) as failure:
            yield f"| {name} | **{failure}** | | |"
            continue
        ratios.append(both / forward)
        verdict = "the differences have no limit" if math.isnan(error) else f"{error:.0e}"
        yield f"| {name} | {verdict} | {1e3 * forward:.3g} | {ratios[-1]:.2f} |"
    if ratios:
        yield f"| Geometric mean of {len(ratios)} | | | {statistics.geometric_mean(ratios):.2f} |"


def main() -> None:
    """Read the command line, and print a row for each kernel."""
    name = "python -m benchmarks.npbench_gradients"
    parser = argparse.ArgumentParser(prog=name, description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of spcl/npbench")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for one-thread tuning")
    for line in _rows(parser.parse_intermixed_args()):
        print(line, flush=True)


if __name__ == "__main__":
    main()
