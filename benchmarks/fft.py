"""Fourier transforms beside `scipy.fft`, with all of its workers and with one, and JAX."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import scipy.fft

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, jax_peer, plain_peer

_TRANSFORMS = [
    *[("fft", shape, "c16") for n in (1024, 1000, 1009) for shape in ((n,), (256, n))],
    ("fft2", (256, 256), "c16"),
    ("fft2", (16, 256, 256), "c16"),
    ("fft", (256, 1024), "c8"),
    ("fft", (10_000, 16), "c16"),
    ("fft", (1 << 20,), "c16"),
    ("fft", (100_003,), "c16"),
    ("rfft", (1_000_000,), "f8"),
    ("rfft", (256, 1024), "f8"),
    ("irfft", (256, 513), "c16"),
    ("rfft2", (256, 256), "f8"),
]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for name, shape, code in _TRANSFORMS:
        x = rng.normal(size=shape)
        x = (x + 1j * rng.normal(size=shape) if code[0] == "c" else x).astype(code)
        peers = {
            "SciPy": plain_peer(
                functools.partial(getattr(scipy.fft, name), workers=-1), threaded=True
            ),
            "SciPy, one worker": plain_peer(getattr(scipy.fft, name)),
            "JAX": jax_peer(getattr(jax_numpy().fft, name)),
        }
        title = f"{name}, {x.dtype} {'x'.join(map(str, shape))}"
        targets = {"SciPy": 0.8, "SciPy, one worker": 0.8}
        yield Case(title, getattr(ts.fft, name), (x,), peers, targets)
