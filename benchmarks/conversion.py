"""What converting source adds to tracing, and to a start that finds its code in the cache."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts

ROUNDS = 9
TARGET = 1.1
_SCRIPT = """
import sys, time
import numpy as np
import tensmith as ts

def loss(w, x, y):
    return np.mean((np.tanh(x @ w) - y) ** 2)

def smooth(w, x, y):
    for _ in range(20):
        y = y + 0.1 * np.sin(y[::-1])
    return loss(w, x, y)

x = np.linspace(-1, 1, 300).reshape(100, 3)
ts.jit(ts.grad(globals()[sys.argv[1]]), convert=sys.argv[2] == "True")(x[7], x, x[:, 0] ** 2)
print(time.thread_time())
"""


def _layers(x: Any) -> Any:
    for weights in [np.eye(8)] * 100:
        x = np.tanh(x @ weights + 1)
    return np.sum(x**2)


def _formula(x: Any) -> Any:
    for scale in (0.5, 1.0, 2.0) * 10:
        r = np.sqrt(x * x + scale)
        x = np.where(r < 1, ts.exp(-r) * np.cos(x), x - x[::-1].mean())
    return x


def _long_loop(x: Any) -> Any:
    for _ in range(100):
        x = x + 0.1 * np.sin(x[::-1])
    return x


def _table(x: Any) -> Any:
    table = np.zeros((300, 300))
    for i in range(300):
        for j in range(300):
            table[i, j] = 1 / (1 + abs(i - j)) if i != j else 2.0
    return table[:8, :8] @ x


_TRACED = {
    "100 layers": _layers,
    "a formula of 400 operations": _formula,
    "a loop of 100 steps": _long_loop,
    "a table filled by plain Python": _table,
}


def _row(name: str, seconds: Callable[[bool], float]) -> str:
    """Time both ways in turn, and compare the fastest of each."""
    rounds = [(seconds(False), seconds(True)) for _ in range(ROUNDS)]
    plain, converted = map(min, zip(*rounds, strict=True))
    return f"| {name} | {1e3 * plain:.3g} | {1e3 * converted:.3g} | {converted / plain:.2f} |"


def _tracing(function: Callable[..., Any]) -> Callable[[bool], float]:
    def seconds(convert: bool) -> float:
        start = time.thread_time()
        ts.jit(function, convert=convert).trace(np.ones(8))
        return time.thread_time() - start

    return seconds


def _starting(name: str, folder: Path) -> Callable[[bool], float]:
    (script := folder / "start.py").write_text(_SCRIPT)
    # An installed package has its bytecode, so the first round writes that.
    own = {"TENSMITH_CACHE_DIR": str(folder / "cache"), "PYTHONPYCACHEPREFIX": str(folder / "code")}
    environment = os.environ | own | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, str(script), name]
    return lambda convert: float(subprocess.check_output([*command, str(convert)], env=environment))


def report() -> Iterator[str]:
    yield f"| Processor time | convert=False, ms | Converted, ms | Ratio ({TARGET}) |"
    yield "|---|---|---|---|"
    for name, function in _TRACED.items():
        yield _row(f"tracing {name}", _tracing(function))
    with tempfile.TemporaryDirectory() as folder:
        yield _row("a cached start, to a gradient", _starting("loss", Path(folder)))
        yield _row("a cached start, with a loop", _starting("smooth", Path(folder)))
