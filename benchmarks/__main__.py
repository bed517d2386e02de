"""Run groups of benchmarks, and print each as a Markdown table.

`--json` saves `{"machine": ..., "modules": {name: {"seconds", "table", "rows"}}}` after each line.
A row has its `case`, its `targets`, and a `harness.Timing` for each side under `timings`.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import inspect
import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, Timing, jax_numpy, measure
from tensmith.runtime.process import process

# A group's modules. Each has `cases()`, or `report()` if it yields its own lines.
GROUPS = {
    "core": ["core", "matmul"],
    "arrays": ["arrays", "fusion"],
    "loops": ["loops", "element_loops"],
    "einsum": ["einsum"],
    "linalg": ["linalg", "spectral", "fft", "sorting"],
    "library": ["special", "sparse", "convolution"],
    "programs": ["programs"],
    "jax_libraries": ["jax_libraries"],
    "overheads": ["overheads"],
    "startup": ["startup", "conversion", "c_library"],
    "lowering": ["lowering"],
}
# `jax_libraries` needs an extra of its own, so it runs only if it is named.
DEFAULT_GROUPS = [group for group in GROUPS if group != "jax_libraries"]
_PACKAGES = "iree-base-runtime jax numba numpy scipy torch".split()


def _machine() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    system = {"system": platform.platform(), "python": platform.python_version()}
    return {**system, "threads": process.thread_count(), **versions}


def _duration(seconds: float) -> str:
    scale, unit = (
        (1e6, "us") if seconds < 999.5e-6 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{seconds * scale:.3g} {unit}"


def _ratios(timings: Mapping[str, Timing]) -> tuple[dict[str, float], dict[str, float]]:
    """Return each peer's time over ours, and the same with one thread on each side."""
    ours, peers = timings["ours"], {name: t for name, t in timings.items() if name != "ours"}
    alone = {name: t.alone / ours.alone for name, t in peers.items() if t.alone and ours.alone}
    return {name: t.seconds / ours.seconds for name, t in peers.items()}, alone


def _line(case: Case, timings: Mapping[str, Timing]) -> str:
    def marked(peer: str, ratio: float) -> str:
        return (
            f"{peer} **{ratio:.2f}**"
            if ratio < case.targets.get(peer, 0)
            else f"{peer} {ratio:.2f}"
        )

    def labelled(name: str, text: str) -> str:
        return text if name == "ours" else f"{name} {text}"

    ratios, alone = _ratios(timings)
    targets = {peer: f" ({target})" for peer, target in case.targets.items()}
    compiled = {name: t for name, t in timings.items() if name in ("ours", "JAX", "IREE")}
    columns = [
        [case.name],
        [_duration(timings["ours"].seconds)],
        [marked(peer, ratio) + targets.get(peer, "") for peer, ratio in ratios.items()],
        [f"{peer} {ratio:.2f}" for peer, ratio in alone.items()],
        [labelled(name, f"{t.first:.2f}") for name, t in compiled.items()],
        [
            labelled(name, f"{t.peak / 1e6:.0f}")
            for name, t in timings.items()
            if t.peak is not None
        ],
    ]
    return f"| {' | '.join(map(', '.join, columns))} |"


def _means(rows: list[dict[str, float]]) -> str:
    """Give the geometric mean for each peer, and for whichever is the fastest in each row."""
    peers = dict.fromkeys(peer for row in rows for peer in row)
    columns = {peer: [row[peer] for row in rows if peer in row] for peer in peers}
    if len(columns) > 1:
        columns["the fastest"] = [min(row.values()) for row in rows if row]
    return ", ".join(f"{peer} {statistics.geometric_mean(x):.2f}" for peer, x in columns.items())


def _table(module: Any, options: argparse.Namespace, rows: list[Any]) -> Iterator[str]:
    """Measure a module's cases, and add them to `rows`. One that fails has an `error` there."""
    takes_folder = bool(inspect.signature(module.cases).parameters)
    clock, ratios = time.process_time if options.cpu else time.perf_counter, []
    yield "| Case | Ours | Peer time / ours (target) | On one thread | First call, s | Peak, MB |"
    yield "|---|---|---|---|---|---|"
    for case in module.cases(options.instances) if takes_folder else module.cases():
        if options.only and not any(word in case.name for word in options.only):
            continue
        try:
            timings = measure(case, options.rounds, clock)
        except (ts.TensmithError, AssertionError) as error:
            rows.append({"case": case.name, "error": str(error)})
            yield f"| {case.name} | **failed**: {' '.join(str(error).split())[:200]} |"
            continue
        saved = {name: timing._asdict() for name, timing in timings.items()}
        rows.append({"case": case.name, "targets": dict(case.targets), "timings": saved})
        ratios.append(_ratios(timings))
        yield _line(case, timings)
    means = (_means([pair[column] for pair in ratios]) for column in range(2))
    yield f"| Geometric mean | | {' | '.join(means)} | | |"


def _lines(name: str, options: argparse.Namespace, rows: list[Any]) -> Iterator[str]:
    module = importlib.import_module(f"benchmarks.{name}")
    if hasattr(module, "cases"):
        yield from _table(module, options, rows)
    if hasattr(module, "report"):
        yield from module.report()


def _start_compilers() -> None:
    """Compile something on both sides, so that no row's first call pays for loading a compiler."""
    import jax

    jax_numpy()
    for jit in ts.jit, jax.jit:
        jit(lambda x: x + 1)(np.ones(1))


def _run(names: list[str], options: argparse.Namespace) -> dict[str, Any]:
    machine, modules = _machine(), dict[str, Any]()
    _start_compilers()
    for name in names:
        print(f"\n### {name}\n")
        start = time.perf_counter()
        saved = modules[name] = dict[str, Any](table=[], rows=[])
        for line in _lines(name, options, saved["rows"]):
            print(line, flush=True)
            saved["table"].append(line)
            saved["seconds"] = time.perf_counter() - start
            if options.json:
                draft = options.json.with_name(f"{options.json.name}.part")
                draft.write_text(json.dumps({"machine": machine, "modules": modules}))
                draft.replace(options.json)
    return modules


def main() -> None:
    """Read the command line, and run what it names."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, or one module's name")
    parser.add_argument("--only", action="append", help="run the cases with this in their name")
    parser.add_argument("--instances", type=Path, help="a folder of einsum instances, as JSON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for one-thread tuning")
    parser.add_argument("--json", type=Path, help="also write the timings to this file")
    options = parser.parse_args()
    groups = options.groups or DEFAULT_GROUPS
    names = [name for group in groups for name in GROUPS.get(group, [group])]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSMITH_CACHE_DIR"] = cache
        modules = _run(list(dict.fromkeys(names)), options)
    if failed := [row["case"] for m in modules.values() for row in m["rows"] if "error" in row]:
        sys.exit(f"these cases failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
