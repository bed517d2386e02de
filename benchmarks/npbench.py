"""NPBench's NumPy kernels, compiled as they are and compared with NumPy.

    python -m benchmarks.npbench FOLDER [KERNEL ...] [--preset S]

`FOLDER` is a checkout of spcl/npbench. Each kernel is jitted with `inplace=True` and its integer
arguments static, and both its results and its arguments are compared.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts

# The largest error, relative to an array's norm, that NPBench itself accepts.
TOLERANCE = 1e-5


class Kernel(NamedTuple):
    """A kernel, and arguments that nothing may write to: see `fresh_arguments`."""

    name: str
    function: Callable[..., Any]
    arguments: list[Any]

    @property
    def static(self) -> list[int]:
        return [i for i, x in enumerate(self.arguments) if isinstance(x, (int, np.integer))]

    def fresh_arguments(self) -> list[Any]:
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self.arguments]

    def jitted(self) -> Callable[..., Any]:
        return ts.jit(self.function, static_argnums=self.static, inplace=True)


def load_module(path: Path) -> ModuleType:
    """Import a file."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(folder: Path, name: str, preset: str = "S") -> Kernel:
    """Return a kernel, with the arguments that NPBench makes for a preset."""
    info = json.loads((folder / "bench_info" / f"{name}.json").read_text())["benchmark"]
    home = folder / "npbench" / "benchmarks" / info["relative_path"]
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        initialise = getattr(load_module(home / f"{info['module_name']}.py"), init["func_name"])
        made = initialise(*(values[argument] for argument in init["input_args"]))
        outputs = init["output_args"]
        values.update(zip(outputs, made if len(outputs) > 1 else [made], strict=True))
    function = getattr(load_module(home / f"{info['module_name']}_numpy.py"), info["func_name"])
    return Kernel(name, function, [values[argument] for argument in info["input_args"]])


def names(folder: Path) -> list[str]:
    """List the kernels."""
    return sorted(path.stem for path in (folder / "bench_info").glob("*.json"))


def error_of(found: Any, expected: Any) -> float:
    """Return the error relative to the norm. Shapes, dtypes, integers and NaN must be the same."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return math.inf
    rounded = np.isfinite(expected) & (expected.dtype.kind in "fc")
    if not np.array_equal(found[~rounded], expected[~rounded], equal_nan=True):
        return math.inf
    found, expected = (x[rounded].astype(complex) for x in (found, expected))
    error = np.linalg.norm(found - expected)
    return float(np.nan_to_num(error and error / np.linalg.norm(expected), nan=math.inf))


def agrees(found: Any, expected: Any) -> bool:
    """Tell whether two results are the same but for rounding."""
    return error_of(found, expected) < TOLERANCE


def _timed(function: Callable[..., Any], kernel: Kernel) -> tuple[list[Any], float]:
    """Return the results and then the arguments of a call, and its seconds."""
    arguments = kernel.fresh_arguments()
    start = time.perf_counter()
    results = function(*arguments)
    return ts.tree_leaves([results, arguments]), time.perf_counter() - start


def _rows(folder: Path, chosen: list[str], preset: str) -> Iterator[str]:
    yield "| Kernel | Outcome | Error | Compile, s | Ours, ms | NumPy, ms |"
    yield "|---|---|---|---|---|---|"
    right = 0
    for name in chosen:
        kernel = load(folder, name, preset)
        expected, numpy_seconds = _timed(kernel.function, kernel)
        jitted = kernel.jitted()
        try:
            found, first = _timed(jitted, kernel)
        except ts.TensmithError as error:
            yield f"| {name} | refused: {error} | | | | |"
            continue
        worst = max(error_of(*pair) for pair in zip(found, expected, strict=True))
        is_right = worst < TOLERANCE
        right += is_right
        seconds = _timed(jitted, kernel)[1]
        times = f"{first - seconds:.2f} | {1e3 * seconds:.3g} | {1e3 * numpy_seconds:.3g}"
        yield f"| {name} | {'right' if is_right else '**WRONG**'} | {worst:.0e} | {times} |"
    yield f"\n{right} of {len(chosen)} are right."


def main() -> None:
    """Read the command line, and print a row for each kernel."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npbench", description=__doc__)
    parser.add_argument("folder", type=Path, help="a checkout of spcl/npbench")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--preset", default="S")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSMITH_CACHE_DIR"] = cache
        for line in _rows(options.folder, options.kernels or names(options.folder), options.preset):
            print(line, flush=True)


if __name__ == "__main__":
    main()
