"""Export a gradient as a C library, then build and run `minimise.c`, which fits two rates with it.

The model is a chain of reactions, A -> B -> C, stepped by implicit Euler: a loop with a solve.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tensmith as ts

A_TO_B = np.array([[-1.0, 0, 0], [1, 0, 0], [0, 0, 0]])
B_TO_C = np.array([[0.0, 0, 0], [0, -1, 0], [0, 1, 0]])


def simulate(rates, steps):
    """Return the amounts of A, B and C after each time step."""
    change = rates[0] * A_TO_B + rates[1] * B_TO_C
    amounts, history = np.array([1.0, 0, 0]), np.empty((len(steps), 3))
    for i, step in enumerate(steps):
        amounts = np.linalg.solve(np.eye(3) - step * change, amounts)
        history[i] = amounts
    return history


def misfit(rates, steps, observed):
    return np.sum((simulate(rates, steps) - observed) ** 2)


def main(c_flags=("-O2",), target="portable"):
    rates, steps, observed = ts.Spec((2,)), ts.Spec(("n",)), ts.Spec(("n", 3))
    programs = {
        "simulate": ts.jit(simulate).trace(rates, steps),
        "misfit": ts.jit(ts.value_and_grad(misfit)).trace(rates, steps, observed),
    }
    source = Path(__file__).resolve().with_name("minimise.c")
    with tempfile.TemporaryDirectory() as folder:
        ts.export_c(folder, programs, name="kinetics", target=target)
        build = ["cc", *c_flags, "-I.", source, "libkinetics.a", "-lm", "-o", "minimise"]
        subprocess.run(build, cwd=folder, check=True)
        subprocess.run([Path(folder, "minimise")], check=True)


if __name__ == "__main__":
    main()
