"""Elementary functions, data movement, and two programs made of little else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax.scipy.special
import numpy as np
import scipy.special

import tensmith as ts
from benchmarks.harness import Case, both, plain_peer

QUBITS, LAYERS = 12, 3


def _pair_forces(xp: Any, lib: Any) -> Any:
    def energy(x: Any) -> Any:
        squared = xp.sum((x[:, None] - x[None]) ** 2, axis=-1) + xp.eye(len(x))
        inverse = 1 / squared**3
        return xp.sum(inverse * inverse - inverse)

    return lib.grad(energy)


def _circuit(xp: Any, lib: Any) -> Any:
    cnot = np.eye(4, dtype=complex)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)

    def expectation(angles: Any, state: Any) -> Any:
        for layer in angles:
            for q in range(QUBITS):
                c, s = xp.cos(layer[q] / 2), -1j * xp.sin(layer[q] / 2)
                gate = xp.stack([xp.stack([c, s]), xp.stack([s, c])])
                state = xp.moveaxis(xp.tensordot(gate, state, axes=(1, q)), 0, q)
            for q in range(QUBITS - 1):
                state = xp.tensordot(cnot, state, axes=((2, 3), (q, q + 1)))
                state = xp.moveaxis(state, (0, 1), (q, q + 1))
        probabilities = xp.real(state * xp.conj(state))
        return xp.sum(probabilities[..., 0] - probabilities[..., 1])

    return lib.grad(expectation)


def cases() -> Iterator[Case]:
    """Yield the `arrays` rows."""
    random = np.random.default_rng(0)
    normal = random.standard_normal
    x, y = normal((2, 1 << 18))
    for name in "exp", "log", "sin", "tanh", "pow":
        arguments = {"log": (abs(x),), "pow": (abs(x), y)}.get(name, (3 * x,))
        peers = {"NumPy": plain_peer(getattr(np, name))}
        yield both(name, lambda xp, lib: getattr(xp, name), arguments, 2, peers=peers)
    erf = lambda xp, lib: (ts if xp is ts else jax.scipy).special.erf  # noqa: E731
    yield both("erf", erf, (x,), 2, peers={"SciPy": plain_peer(scipy.special.erf)})
    for name, arguments in ("multiply", (x + 1j * y, y - 2j * x)), ("exp", (x + 1j * y,)):
        peers = {"NumPy": plain_peer(getattr(np, name))}
        yield both(f"complex {name}", lambda xp, lib: getattr(xp, name), arguments, 2, peers=peers)

    for shape in (1024, 1024), (1000, 999), (100, 101, 102), (32,) * 4, (4,) * 10, (2,) * 20:
        axes = (
            random.permutation(len(shape)).tolist() if len(shape) > 4 else range(len(shape))[::-1]
        )
        name = f"transpose, rank {len(shape)}, first axis {shape[0]}"
        peers = {"NumPy": plain_peer(lambda a: a.transpose(*axes).copy())}
        arguments = (normal(shape),)
        yield both(name, lambda xp, lib: lambda a: a.transpose(*axes), arguments, 1.2, peers=peers)

    values, places = normal(10**6), random.integers(0, 10**6, 10**6)
    peers = {"NumPy": plain_peer(np.take)}
    yield both("gather", lambda xp, lib: lambda a, i: a[i], (values, places), 1.2, peers=peers)
    peers = {"NumPy": plain_peer(lambda a, i: np.bincount(i, a, len(a)))}
    scatter = lambda xp, lib: lambda a, i: xp.zeros_like(a).at[i].add(a)  # noqa: E731
    yield both("scatter-add", scatter, (values, places), 1.2, peers=peers)
    yield both("pair forces", _pair_forces, (random.uniform(0, 40, (500, 3)),), 1.2)
    state = (normal(1 << QUBITS) + 1j * normal(1 << QUBITS)).reshape((2,) * QUBITS)
    yield both("12-qubit circuit gradient", _circuit, (normal((LAYERS, QUBITS)), state), 1.2)
