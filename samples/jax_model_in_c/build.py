"""Export a model that is written in JAX as a C library, then build and run `train.c` with it.

The model is a small recurrent network, which learns to predict the next value of a damped wave.
The C program needs neither JAX nor Python.
"""

import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tensmith as ts

HIDDEN = 8
WEIGHTS = HIDDEN * (HIDDEN + 3)


def initial(seed):
    return 0.3 * jax.random.normal(jax.random.key(seed), (WEIGHTS,))


def predict(weights, series):
    """Return, after each value of the series, a guess at the next one."""
    inward, bias, outward, *recurrent = weights.reshape(-1, HIDDEN)

    def step(state, value):
        state = jnp.tanh(jnp.stack(recurrent) @ state + inward * value + bias)
        return state, outward @ state

    return jax.lax.scan(step, jnp.zeros(HIDDEN), series)[1]


def loss(weights, series, following):
    return jnp.mean((predict(weights, series) - following) ** 2)


def main(c_flags=("-O2",), target="portable"):
    weights, series = ts.Spec(WEIGHTS), ts.Spec("n")
    with jax.enable_x64():
        programs = {
            "initial": ts.from_jax(initial).trace(ts.Spec((), np.int32)),
            "loss": ts.from_jax(jax.value_and_grad(loss)).trace(weights, series, series),
        }
        wave = np.exp(-0.02 * np.arange(81)) * np.sin(0.4 * np.arange(81))
        expected = float(loss(initial(7), wave[:-1], wave[1:]))
    source = Path(__file__).resolve().with_name("train.c")
    with tempfile.TemporaryDirectory() as folder:
        ts.export_c(folder, programs, name="network", target=target)
        build = ["cc", *c_flags, "-I.", source, "libnetwork.a", "-lm", "-o", "train"]
        subprocess.run(build, cwd=folder, check=True)
        print(f"first loss in JAX: {expected:.10f}", flush=True)
        subprocess.run([Path(folder, "train")], check=True)


if __name__ == "__main__":
    main()
