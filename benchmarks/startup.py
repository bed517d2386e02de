"""Time to the first result in a new process, and how tracing scales with the size of a graph."""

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

        program, tracing = _timed(ts.jit(chain).trace, ts.Spec())
        gradient, differentiating = _timed(program.grad, "x")
        _, pickling = _timed(pickle.dumps, gradient)
        cells = (f"{1e6 * seconds / count:.0f}" for seconds in (tracing, differentiating, pickling))
        yield f"| {count:,} | {' | '.join(cells)} |"


def report() -> Iterator[str]:
    yield from _first_results()
    yield ""
    yield from _scaling()
