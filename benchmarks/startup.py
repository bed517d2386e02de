"""A new process's first result, tracing of large graphs, and the speed of each kind of artifact."""

from __future__ import annotations

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensmith as ts

ROUNDS = 5
# Each side is timed from before its first import, NumPy's included, to a NumPy result.
_SCRIPT = """
import time
start = time.perf_counter()
import numpy as np
{imports}

def loss(w, x, y):
    return xp.mean((xp.tanh(x @ w) - y) ** 2)

x = np.linspace(-1, 1, 300).reshape(100, 3)
arguments = x[7], x, x[:, 0] ** 2
result = np.asarray({gradient}(*arguments))
print(time.perf_counter() - start, *result)
{after}
"""
_JAX = """
import jax, jax.numpy as xp
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_compilation_cache_dir", "jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
"""
_EXPORT = """
if xp.cache_info().compiles:
    xp.export("gradient.vmfb", xp.jit(xp.grad(loss)).trace(*arguments))
"""
_SIDES = {
    "JAX": (_JAX, "jax.jit(jax.grad(loss))", ""),
    "jit": ("import tensmith as xp", "xp.jit(xp.grad(loss))", _EXPORT),
    "runtime.load": ("import tensmith.runtime", "tensmith.runtime.load('gradient.vmfb')", ""),
}
_LOADED = """
import timeit
import numpy as np
from tensmith.runtime import load

arrays = list(np.load("inputs.npz").values())
models = [load(f"{i}.vmfb") for i in range(3)]
for model in models:
    np.testing.assert_allclose(model(*arrays), models[0](*arrays), rtol=1e-8, atol=1e-8)
rounds = [[timeit.timeit(lambda: m(*arrays), number=5) / 5 for m in models] for _ in range(15)]
print(*np.median(rounds, axis=0))
"""
_TARGETS = {"jit": 2, "runtime.load": 4}


def _start(side: str, folder: str) -> tuple[float, list[float]]:
    imports, gradient, after = _SIDES[side]
    script = _SCRIPT.format(imports=imports, gradient=gradient, after=after)
    environment = os.environ | {"TENSMITH_CACHE_DIR": os.path.join(folder, "tensmith-cache")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment)
    seconds, *result = map(float, output.split())
    return seconds, result


def _first_results() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        cold = {side: _start(side, folder) for side in _SIDES}
        for _, result in cold.values():
            np.testing.assert_allclose(result, cold["JAX"][1], rtol=1e-10)
        rounds = [{side: _start(side, folder)[0] for side in _SIDES} for _ in range(ROUNDS)]
    warm = {side: statistics.median(times[side] for times in rounds) for side in _SIDES}
    yield "| A new process, to a gradient | Cached, s | JAX's time / ours (target) | Cold, s |"
    yield "|---|---|---|---|"
    for side, seconds in warm.items():
        ratio = f"{warm['JAX'] / seconds:.2f} ({_TARGETS[side]})" if side in _TARGETS else ""
        first = "" if side == "runtime.load" else f"{cold[side][0]:.2f}"
        yield f"| {side} | {seconds:.3f} | {ratio} | {first} |"


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _scaling() -> Iterator[str]:
    yield "| Operations | Tracing, us each | Differentiating, us each | Pickling that, us each |"
    yield "|---|---|---|---|"
    for count in 10**4, 10**5:

        def chain(x: Any) -> Any:
            y = x
            for _ in range(count // 2):
                y = ts.sin(y) * x
            return y

        program, tracing = _timed(ts.jit(chain, convert=False).trace, ts.Spec())
        gradient, differentiating = _timed(program.grad, "x")
        _, pickling = _timed(pickle.dumps, gradient)
        cells = (f"{1e6 * seconds / count:.0f}" for seconds in (tracing, differentiating, pickling))
        yield f"| {count:,} | {' | '.join(cells)} |"


def _workloads() -> dict[str, tuple[ts.Program, list[Any]]]:
    normal = np.random.default_rng(0).normal
    x, w = ts.placeholder("x", ("n", "m")), ts.placeholder("w", ("m",))
    a, b = ts.placeholder("a", ("n", "n")), ts.placeholder("b", ("n", "n"))
    table, square = [normal(size=(10_000, 50)), normal(size=50)], list(normal(size=(2, 512, 512)))
    return {
        "logistic gradient, 10,000x50": (
            ts.Program(ts.sum(ts.nn.softplus(x @ w))).grad("w"),
            table,
        ),
        "softmax, 10,000x50": (ts.Program(ts.nn.softmax(x * w)), table),
        "matrix product, 512": (ts.Program(a @ b), square),
        "solve, 512": (ts.Program(ts.linalg.solve(a, b)), square),
    }


def _artifacts() -> Iterator[str]:
    """Compare the kinds of artifact. A fresh process loads each file, and they take turns."""
    yield "| Artifact | Host, fixed sizes, ms | Portable / that (1.1) | All sizes / that (1.5) |"
    yield "|---|---|---|---|"
    for name, (program, arrays) in _workloads().items():
        fixed = [program.signature.read_sizes([array.shape for array in arrays])]
        with tempfile.TemporaryDirectory() as folder:
            for i, options in enumerate([(fixed, "host"), (fixed, "portable"), (None, "host")]):
                ts.export(os.path.join(folder, f"{i}.vmfb"), program, *options)
            np.savez(os.path.join(folder, "inputs.npz"), *arrays)
            output = subprocess.check_output([sys.executable, "-c", _LOADED], cwd=folder)
        host, portable, dynamic = map(float, output.split())
        yield f"| {name} | {1e3 * host:.2f} | {portable / host:.2f} | {dynamic / host:.2f} |"


def report() -> Iterator[str]:
    yield from _first_results()
    yield ""
    yield from _scaling()
    yield ""
    yield from _artifacts()
