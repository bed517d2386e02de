"""NPBench's kernels beside NumPy, and beside NPBench's own versions for Numba and JAX.

    python -m benchmarks.npbench_speed FOLDER [KERNEL ...] [--preset S] [--keep CACHES]

Each figure is a peer's time over ours. A peer's time is that of its fastest version that runs and
is right, on the better of one thread and all. The last two columns give both sides one thread.
The peers take many minutes to compile, and `--keep` saves that in a second run.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts
from benchmarks.harness import SETTLE_SECONDS, jax_numpy
from benchmarks.npbench import Kernel, agrees, load, load_module, names

Clock = Callable[[], float]
_ROUND_SECONDS = 0.02
_COLUMNS = "NumPy", "Numba", "JAX", "NumPy, one thread", "Numba, one thread"


class Version(NamedTuple):
    """One way to run a kernel. `arguments` makes those of one call, and is not timed."""

    side: str
    function: Callable[..., Any]
    arguments: Callable[[], list[Any]]

    def outcome(self) -> list[Any]:
        """Return the results of a call, and then its arguments."""
        arguments = self.arguments()
        return list(ts.tree_leaves([self.function(*arguments), arguments]))

    def seconds(self, clock: Clock) -> float:
        """Return the median time of the calls of one round."""
        times: list[float] = []
        start = clock()
        while not times or clock() - start < _ROUND_SECONDS:
            arguments, before = self.arguments(), clock()
            self.function(*arguments)
            times.append(clock() - before)
        return statistics.median(times)


def _functions(folder: Path, kernel: Kernel, framework: str) -> Iterator[Any]:
    """Yield the kernel from each of its files for a framework that can be imported."""
    info = json.loads((folder / "bench_info" / f"{kernel.name}.json").read_text())["benchmark"]
    home = folder / "npbench" / "benchmarks" / info["relative_path"]
    for path in sorted(home.glob(f"{info['module_name']}_{framework}*.py")):
        with contextlib.suppress(Exception):
            # Numba's cache finds a function's module by its name.
            module = sys.modules[path.stem] = load_module(path)
            yield getattr(module, info["func_name"])


def _numba_versions(folder: Path, kernel: Kernel, expected: list[Any]) -> Iterator[Version]:
    for function in _functions(folder, kernel, "numba"):
        with contextlib.suppress(Exception):
            if "NUMBA_CACHE_DIR" in os.environ and hasattr(function, "enable_caching"):
                function.enable_caching()
            version = Version("Numba", function, kernel.fresh_arguments)
            if all(map(agrees, version.outcome(), expected)):
                yield version


def _jax_versions(folder: Path, kernel: Kernel, expected: list[Any]) -> Iterator[Version]:
    """JAX's arrays are on its device already. It returns the arrays that NumPy would update."""
    import jax

    placed = [jax_numpy().array(x) if isinstance(x, np.ndarray) else x for x in kernel.arguments]

    def waiting(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: jax.block_until_ready(function(*arguments))

    def is_expected(result: Any) -> bool:
        return any(agrees(np.asarray(result, np.asarray(x).dtype), x) for x in expected)

    jax_numpy()
    for function in _functions(folder, kernel, "jax"):
        with contextlib.suppress(Exception):
            if all(map(is_expected, jax.tree.leaves(function(*placed)))):
                yield Version("JAX", waiting(function), lambda: placed)


def versions_of(folder: Path, kernel: Kernel) -> list[Version]:
    """Compile ours, which must be right, and those of the peers that run and are right."""
    numpy = Version("NumPy", kernel.function, kernel.fresh_arguments)
    ours, expected = numpy._replace(side="ours", function=kernel.jitted()), numpy.outcome()
    if not all(map(agrees, ours.outcome(), expected)):
        raise AssertionError("our results differ from NumPy's")
    with warnings.catch_warnings(action="ignore"):
        numba = [*_numba_versions(folder, kernel, expected)]
        return [ours, numpy, *numba, *_jax_versions(folder, kernel, expected)]


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    import numba
    import threadpoolctl

    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        yield
    numba.set_num_threads(threads)


def measure(versions: list[Version], rounds: int, clock: Clock) -> dict[str, float]:
    """Return each side's best time, as the median of rounds in which the versions take turns."""
    times: dict[tuple[int, bool], list[float]] = {}
    for _ in range(rounds):
        for i, version in enumerate(versions):
            times.setdefault((i, False), []).append(version.seconds(clock))
            # A thread that still spins would take a core from the next side.
            is_last = i + 1 == len(versions) or versions[i + 1].side != version.side
            time.sleep(SETTLE_SECONDS if is_last and version.side in ("NumPy", "Numba") else 0)
        with _one_thread():
            for i, version in enumerate(versions):
                if version.side != "JAX":
                    times.setdefault((i, True), []).append(version.seconds(clock))
    best: dict[str, float] = {}
    for (i, is_alone), found in times.items():
        side = versions[i].side
        columns = [f"{side}, one thread"] * is_alone + [side] * (side != "ours" or not is_alone)
        for column in columns:
            best[column] = min(best.get(column, math.inf), statistics.median(found))
    return best


def _rows(options: argparse.Namespace) -> Iterator[str]:
    yield f"| Kernel | Ours, ms | {' | '.join(_COLUMNS)} |"
    yield "|---" * (2 + len(_COLUMNS)) + "|"
    columns: dict[str, list[float]] = {column: [] for column in _COLUMNS}
    for name in options.kernels or names(options.folder):
        try:
            versions = versions_of(options.folder, load(options.folder, name, options.preset))
        except (ts.TensmithError, AssertionError) as error:
            yield f"| {name} | **{error}** |"
            continue
        times = measure(versions, options.rounds, time.perf_counter)
        cells = []
        for column, ratios in columns.items():
            if column in times:
                ours = "ours, one thread" if column.endswith("one thread") else "ours"
                ratios.append(times[column] / times[ours])
            cells.append(f"{ratios[-1]:.2f}" if column in times else "-")
        yield f"| {name} | {1e3 * times['ours']:.3g} | {' | '.join(cells)} |"
    means = [f"{statistics.geometric_mean(r or [1]):.2f} ({len(r)})" for r in columns.values()]
    yield f"| Geometric mean (kernels) | | {' | '.join(means)} |"


def keep_caches(folder: Path) -> None:
    """Have Numba and JAX, which are not imported yet, keep what they compile."""
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "numba")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "jax")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def main() -> None:
    """Read the command line, and print a row for each kernel."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npbench_speed", description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of spcl/npbench")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for what the peers compile")
    options = parser.parse_intermixed_args()
    if options.keep:
        keep_caches(options.keep)
    for line in _rows(options):
        print(line, flush=True)


if __name__ == "__main__":
    main()
