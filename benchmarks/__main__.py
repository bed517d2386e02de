"""Run groups of benchmarks, and print each as a Markdown table."""

from __future__ import annotations

import argparse
import importlib
import inspect
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# A group's modules. Each has `cases()`, or `report()` if it yields its own lines.
GROUPS = {
    "core": ["core", "matmul"],
    "arrays": ["arrays"],
    "loops": ["loops", "element_loops"],
    "einsum": ["einsum"],
    "linalg": ["linalg", "spectral", "fft", "sorting"],
    "library": ["special", "sparse", "convolution"],
    "programs": ["programs"],
    "jax_libraries": ["jax_libraries"],
    "overheads": ["overheads"],
    "startup": ["startup"],
    "lowering": ["lowering"],
}


def _duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def _rows(module: Any, options: argparse.Namespace, saved: list[Any]) -> Iterator[str]:
    from benchmarks.harness import ON_ONE_THREAD, measure

    takes_folder = bool(inspect.signature(module.cases).parameters)
    yield "| Case | Ours | Peer time / ours (target) | First call, s | Peak, MB |"
    yield "|---|---|---|---|---|"
    ratios: dict[str, list[float]] = {}
    for case in module.cases(options.instances) if takes_folder else module.cases():
        if options.only and not any(word in case.name for word in options.only):
            continue
        timings = measure(
            case, options.rounds, time.process_time if options.cpu else time.perf_counter
        )
        ours, cells = timings["ours"], []
        for peer in case.peers:
            ratio, target = timings[peer].seconds / ours.seconds, case.targets.get(peer)
            ratios.setdefault(peer, []).append(ratio)
            mark = "**" if target and ratio < target else ""
            cells.append(f"{peer} {mark}{ratio:.2f}{mark}" + (f" ({target})" if target else ""))
            if case.one_thread:
                alone = timings[peer].seconds / timings[ON_ONE_THREAD].seconds
                ratios.setdefault(f"{peer} on one thread", []).append(alone)
                cells.append(f"on one thread {alone:.2f}")
        first = [
            f"{ours.first:.2f}",
            *(f"{n} {t.first:.2f}" for n, t in timings.items() if n in ("JAX", "IREE")),
        ]
        peaks = [
            f"{'' if name == 'ours' else name + ' '}{timing.peak / 1e6:.0f}"
            for name, timing in timings.items()
            if timing.peak is not None and name in ("ours", "NumPy")
        ]
        saved.append({"module": module.__name__, "case": case.name, "timings": timings})
        columns = [case.name, _duration(ours.seconds), *map(", ".join, (cells, first, peaks))]
        yield f"| {' | '.join(columns)} |"
    means = (f"{peer} {statistics.geometric_mean(found):.2f}" for peer, found in ratios.items())
    yield f"| Geometric mean | | {', '.join(means)} | | |"


def main() -> None:
    """Read the command line, and run what it names."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, or one module's name")
    parser.add_argument("--only", action="append", help="run the cases with this in their name")
    parser.add_argument("--instances", type=Path, help="a folder of einsum instances, as JSON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for one-thread tuning")
    parser.add_argument("--json", type=Path, help="also write the timings to this file")
    options, saved = parser.parse_args(), list[Any]()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSMITH_CACHE_DIR"] = cache
        for group in options.groups or GROUPS:
            for name in GROUPS.get(group, [group]):
                module = importlib.import_module(f"benchmarks.{name}")
                print(f"\n### {name}\n")
                for line in _rows(module, options, saved) if hasattr(module, "cases") else ():
                    print(line, flush=True)
                for line in module.report() if hasattr(module, "report") else ():
                    print(line, flush=True)
    if options.json:
        options.json.write_text(json.dumps(saved))


if __name__ == "__main__":
    main()
