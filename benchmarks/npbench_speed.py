"""NPBench's kernels beside NumPy, and beside NPBench's own versions for Numba and JAX.

    python -m benchmarks.npbench_speed FOLDER [KERNEL ...] [--keep FOLDER] [--json FILE]

Each figure is a peer's time over ours. A peer's time is that of its fastest version that runs and
is right, on the better of one thread and all. The last two columns give both sides one thread.

The peers take many minutes to compile. `--keep` holds their code for the next run, and the names
of the versions that failed or were far behind, which are then left out. `--json` adds the rows to
a file, and the table has all that are in it, so the kernels can be run a few at a time.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import json
import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts
from benchmarks.harness import ROUND_SECONDS, jax_numpy, wait_until_idle
from benchmarks.npbench import Kernel, agrees, load, load_module, names

Clock = Callable[[], float]
# For each side its "seconds", and those "alone", on one thread.
Timings = dict[str, dict[str, float]]
_COLUMNS = {
    **{peer: (peer, "seconds") for peer in ("NumPy", "Numba", "JAX")},
    **{f"{peer}, one thread": (peer, "alone") for peer in ("NumPy", "Numba")},
}
# A version that takes this many times as long as another of its side gets no further round.
_FAR_BEHIND = 3


class Version(NamedTuple):
    """One way to run a kernel. `arguments` makes those of one call, and is not timed."""

    side: str
    name: str
    function: Callable[..., Any]
    arguments: Callable[[], list[Any]]

    def outcome(self) -> tuple[list[Any], list[Any]]:
        """Return the results of a call, and its arguments afterwards."""
        arguments = self.arguments()
        return list(ts.tree_leaves(self.function(*arguments))), arguments

    def seconds(self, clock: Clock = time.perf_counter) -> float:
        """Return the median time of the calls of one round."""
        times: list[float] = []
        start = clock()
        while not times or clock() - start < ROUND_SECONDS:
            arguments, before = self.arguments(), clock()
            self.function(*arguments)
            times.append(clock() - before)
        return statistics.median(times)


class _Contest:
    """The versions of one kernel. Those that are `dropped`, by name, are not run again."""

    def __init__(self, folder: Path, kernel: Kernel, dropped: set[str]) -> None:
        self.kernel, self.dropped = kernel, dropped
        text = (folder / "bench_info" / f"{kernel.name}.json").read_text()
        self.info = json.loads(text)["benchmark"]
        self.home = folder / "npbench" / "benchmarks" / self.info["relative_path"]
        numpy = Version("NumPy", "numpy", kernel.function, kernel.fresh_arguments)
        self.results, self.after = numpy.outcome()
        self.is_kept = list(map(np.array_equal, kernel.arguments, self.after))
        self.versions = [numpy._replace(arguments=self._arguments)]

    def _arguments(self) -> list[Any]:
        pairs = zip(self.kernel.arguments, self.is_kept, strict=True)
        return [x if is_kept else x.copy() for x, is_kept in pairs]

    def _is_right(self, version: Version) -> bool:
        """JAX returns the arrays that NumPy updates, and some versions return fewer."""
        results, after = version._replace(arguments=self.kernel.fresh_arguments).outcome()
        known = [np.asarray(x) for x in (*self.results, *self.after)]
        found = all(any(agrees(np.asarray(x).astype(y.dtype), y) for y in known) for x in results)
        return found and (version.side == "JAX" or all(map(agrees, after, self.after)))

    def enter_ours(self) -> None:
        ours = Version("ours", "ours", self.kernel.jitted(), self._arguments)
        if not self._is_right(ours):
            raise AssertionError("our results differ from NumPy's")
        self.versions.append(ours)

    def _numba(self, name: str, function: Any) -> Version:
        if "NUMBA_CACHE_DIR" in os.environ and hasattr(function, "enable_caching"):
            function.enable_caching()
        return Version("Numba", name, function, self._arguments)

    def _jax(self, name: str, function: Any) -> Version:
        """Its arrays are on the device already, and stay there."""
        import jax

        placed = [jax_numpy().array(x) if np.ndim(x) else x for x in self.kernel.arguments]
        return Version("JAX", name, lambda *_: jax.block_until_ready(function(*placed)), list)

    def enter_peers(self) -> None:
        jax_numpy()
        for framework, make in ("numba", self._numba), ("jax", self._jax):
            paths = sorted(self.home.glob(f"{self.info['module_name']}_{framework}*.py"))
            for path in (path for path in paths if path.stem not in self.dropped):
                self.dropped.add(path.stem)
                with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                    # Numba's cache finds a function's module by its name.
                    module = sys.modules[path.stem] = load_module(path)
                    version = make(path.stem, getattr(module, self.info["func_name"]))
                    if self._is_right(version):
                        self.versions.append(version)
                        self.dropped.remove(path.stem)

    def measure(self, rounds: int) -> Timings:
        """Return each side's best time: the median of rounds in which the versions take turns."""
        times = collections.defaultdict[tuple[Version, bool], list[float]](list)
        for _ in range(rounds):
            running = [own for own in self.versions if own.name not in self.dropped]
            for version in running:
                wait_until_idle()
                times[version, False].append(version.seconds())
            wait_until_idle()
            with _one_thread():
                for version in (own for own in running if own.side != "JAX"):
                    times[version, True].append(version.seconds())
            least = {own: min(times[own, False] + times.get((own, True), [])) for own in running}
            for own, seconds in least.items():
                if seconds > _FAR_BEHIND * min(t for v, t in least.items() if v.side == own.side):
                    self.dropped.add(own.name)
        best: Timings = collections.defaultdict(dict)
        for ((side, *_), is_alone), found in times.items():
            for field in ["alone"] * is_alone + ["seconds"] * (side != "ours" or not is_alone):
                best[side][field] = min(best[side].get(field, math.inf), statistics.median(found))
        return best


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    import numba
    import threadpoolctl

    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        yield
    numba.set_num_threads(threads)


def _table(rows: Mapping[str, Any]) -> Iterator[str]:
    yield f"| Kernel | Ours, ms | {' | '.join(_COLUMNS)} |"
    yield "|---" * (2 + len(_COLUMNS)) + "|"
    columns: dict[str, dict[str, float]] = {column: {} for column in _COLUMNS}
    for name, row in sorted(rows.items()):
        if (timings := row.get("timings")) is None:
            yield f"| {name} | {row['failure']} |"
            continue
        for column, (peer, field) in _COLUMNS.items():
            if peer in timings:
                columns[column][name] = timings[peer][field] / timings["ours"][field]
        cells = [f"{own[name]:.2f}" if name in own else "-" for own in columns.values()]
        yield f"| {name} | {1e3 * timings['ours']['seconds']:.3g} | {' | '.join(cells)} |"
    ratios = [list(own.values()) for own in columns.values()]
    means = [f"{statistics.geometric_mean(own):.2f} ({len(own)})" if own else "-" for own in ratios]
    yield f"| Geometric mean (kernels) | | {' | '.join(means)} |"


def _row(name: str, options: argparse.Namespace, dropped: set[str]) -> dict[str, Any]:
    contest = _Contest(options.folder, load(options.folder, name, options.preset), dropped)
    try:
        contest.enter_ours()
    except (ts.TensmithError, AssertionError) as error:
        return {"case": name, "failure": str(error).partition(" (while ")[0]}
    contest.enter_peers()
    return {"case": name, "timings": contest.measure(options.rounds)}


def _read(path: Path | None, default: Any) -> Any:
    return json.loads(path.read_text()) if path and path.exists() else default


def main() -> None:
    """Read the command line, time the kernels, and print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npbench_speed", description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of spcl/npbench")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for what the peers compile")
    parser.add_argument("--json", type=Path, help="a file of rows, for tools/draw_chart.py")
    options = parser.parse_intermixed_args()
    record = options.keep and options.keep / "dropped.json"
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        os.environ["NUMBA_CACHE_DIR"] = str(options.keep / "numba")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(options.keep / "jax")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    saved = _read(options.json, {"modules": {"npbench_speed": {"rows": []}}})
    module, dropped = saved["modules"]["npbench_speed"], set(_read(record, []))
    rows = {row["case"]: row for row in module["rows"]}
    for name in options.kernels or names(options.folder):
        print(name, file=sys.stderr, flush=True)
        rows[name] = _row(name, options, dropped)
        module["rows"] = list(rows.values())
        for path, data in (options.json, saved), (record, sorted(dropped)):
            if path:
                path.write_text(json.dumps(data))
    print("\n".join(_table(rows)))


if __name__ == "__main__":
    main()
