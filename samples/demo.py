"""Fit a model by compiled gradients, export the gradient, and run it without the compiler."""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import tensmith as ts

TRUE = {"amplitude": 2.0, "decay": 0.4, "frequency": 3.0}
# The deployed side. A None in sys.modules makes importing that module fail.
DEPLOYED = """
import sys, time, timeit
sys.modules.update(dict.fromkeys(["iree.compiler", "tensmith.frontend", "tensmith.lowering"]))
start = time.perf_counter()
import numpy as np
import tensmith.runtime

gradient = tensmith.runtime.load("model.vmfb")["gradient"]
inputs = dict(np.load("inputs.npz"))
result = gradient(**inputs)
first = time.perf_counter() - start
warm = min(timeit.repeat(lambda: gradient(**inputs), number=20, repeat=5)) / 20
np.savez("results.npz", first=first, warm=warm, **result)
"""


def signal(params, t):
    return params["amplitude"] * np.exp(-params["decay"] * t) * np.cos(params["frequency"] * t)


def loss(params, t, y):
    return np.mean((signal(params, t) - y) ** 2)


@ts.jit
def fit(params, t, y):
    """Take 500 steps of gradient descent with momentum, all in one compiled loop."""
    velocity = dict.fromkeys(params, 0.0)
    for _ in range(500):
        for name, slope in ts.grad(loss)(params, t, y).items():
            velocity[name] = 0.8 * velocity[name] - 0.1 * slope
            params[name] += velocity[name]
    return params


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def show(params):
    return ", ".join(f"{name} {float(value):.6g}" for name, value in params.items())


def main():
    t = np.linspace(0, 5, 2000)
    y = signal(TRUE, t) + 0.05 * np.random.default_rng(0).normal(size=t.size)
    guess = {"amplitude": 1.0, "decay": 0.7, "frequency": 2.7}

    fitted, first = timed(fit, guess, t, y)
    _, warm = timed(fit, guess, t, y)
    print(f"true      {show(TRUE)}\nfitted    {show(fitted)}")
    print(f"          {first:.2f} s to trace, compile and fit, then {warm * 1e3:.1f} ms")
    np.testing.assert_allclose([fitted[name] for name in TRUE], list(TRUE.values()), rtol=0.02)

    gradient = ts.jit(loss).trace(guess, ts.Spec(("n",)), ts.Spec(("n",))).grad("params")
    here = gradient(guess, t, y)
    warm = min(timeit.repeat(lambda: gradient(guess, t, y), number=20, repeat=5)) / 20
    print(f"gradient  {show(here)}\n          in this process: {warm * 1e6:.0f} us a call")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _, exporting = timed(ts.export, folder / "model.vmfb", {"gradient": gradient})
        size = (folder / "model.vmfb").stat().st_size
        print(f"exported  model.vmfb, {size / 1e3:.0f} kB, for any n, in {exporting:.2f} s")
        np.savez(folder / "inputs.npz", t=t, y=y, **{f"params.{k}": v for k, v in guess.items()})
        subprocess.run([sys.executable, "-c", DEPLOYED], cwd=folder, check=True)
        with np.load(folder / "results.npz") as results:
            there = dict(results)
    first, warm = there.pop("first"), there.pop("warm")
    print(f"deployed  {show(there)}")
    print(
        f"          with no compiler: {first:.2f} s to the first result, {warm * 1e6:.0f} us a call"
    )
    np.testing.assert_allclose([there[name] for name in here], list(here.values()), rtol=1e-12)
    print("The results match.")


if __name__ == "__main__":
    main()
