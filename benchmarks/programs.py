"""Eight whole programs from different fields, each as its value and gradient.

Each is written once, for an array namespace `xp` and the transforms `lib`. The first four are
plain NumPy: we trace them with `numpy` itself as the namespace.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.scipy.linalg
import numpy as np

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, jax_peer

random = np.random.default_rng(0)
normal = random.standard_normal


def _logsumexp(xp: Any, x: Any, axis: int) -> Any:
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=axis)) + xp.squeeze(top, axis)


def mixture(xp: Any, lib: Any) -> Any:
    """The log likelihood of 10,000 points under 12 Gaussians with full covariances."""

    def likelihood(parameters: Any, x: Any) -> Any:
        logits, means, log_scales, factors = parameters
        precision = xp.tril(factors, -1) + xp.exp(log_scales)[:, :, None] * xp.eye(x.shape[1])
        whitened = xp.einsum("kij,nkj->nki", precision, x[:, None] - means)
        scores = logits + xp.sum(log_scales, axis=1) - xp.sum(whitened**2, axis=2) / 2
        return xp.mean(_logsumexp(xp, scores, 1)) - _logsumexp(xp, logits, 0)

    return likelihood


def bundle_adjustment(xp: Any, lib: Any) -> Any:
    """The robust reprojection error of 30,000 sightings of 5,000 points by 50 cameras."""

    def error(parameters: Any, camera_of: Any, point_of: Any, seen: Any) -> Any:
        cameras, points = parameters[0][camera_of], parameters[1][point_of]
        angle = xp.linalg.norm(cameras[:, :3], axis=1, keepdims=True)
        axis, x = cameras[:, :3] / angle, points - cameras[:, 3:6]
        along = axis * xp.sum(axis * x, axis=1, keepdims=True)
        turned = along + (x - along) * xp.cos(angle) + xp.cross(axis, x) * xp.sin(angle)
        image = turned[:, :2] / (turned[:, 2:] + 20)
        radius = xp.sum(image**2, axis=1, keepdims=True)
        image = image * cameras[:, 6:7] * (1 + radius * (cameras[:, 7:8] + radius * cameras[:, 8:]))
        return xp.sum(xp.log1p(xp.sum((image - seen) ** 2, axis=1)))

    return error


def gaussian_process(xp: Any, lib: Any) -> Any:
    """The marginal likelihood of 500 points under a Matern kernel with four length scales."""

    def likelihood(theta: Any, x: Any, y: Any) -> Any:
        scaled = x * xp.exp(theta[2:])
        r = xp.sqrt(3 * xp.sum((scaled[:, None] - scaled) ** 2, axis=-1) + 1e-12)
        kernel = xp.exp(theta[0]) * (1 + r) * xp.exp(-r) + xp.exp(theta[1]) * xp.eye(len(y))
        factor = xp.linalg.cholesky(kernel)
        whitened = xp.linalg.solve(factor, y)
        return whitened @ whitened / 2 + xp.sum(xp.log(xp.diagonal(factor)))

    return likelihood


def quantum_circuit(xp: Any, lib: Any) -> Any:
    """The energy of three QAOA layers on a cut problem of 14 qubits."""

    def energy(angles: Any, cuts: Any) -> Any:
        state = xp.ones_like(cuts) / len(cuts) ** 0.5
        for gamma, beta in angles:
            state = state * xp.exp(-1j * gamma * cuts)
            mixer = xp.cos(beta) * xp.eye(2) - 1j * xp.sin(beta) * (1 - xp.eye(2))
            for qubit in range(len(cuts).bit_length() - 1):
                state = xp.einsum("ab,ibj->iaj", mixer, state.reshape(1 << qubit, 2, -1)).ravel()
        return xp.sum(cuts * (state.real**2 + state.imag**2))

    return energy


def molecular_dynamics(xp: Any, lib: Any) -> Any:
    """The kinetic energy of 125 Lennard-Jones atoms in a periodic box after 40 Verlet steps."""

    def potential(x: Any, sigma: Any) -> Any:
        d = x[:, None] - x
        d = d - 6.0 * xp.round(d / 6.0)
        apart = ~xp.eye(len(x), dtype=bool)
        sixth = (sigma**2 / xp.where(apart, xp.sum(d * d, axis=-1), 1.0)) ** 3
        return 2 * xp.sum(xp.where(apart, sixth * sixth - sixth, 0.0))

    def kinetic(parameters: Any) -> Any:
        x, v, sigma = parameters

        def step(state: Any, _: Any) -> Any:
            v = state[1] - 0.004 * lib.grad(potential)(state[0], sigma)
            return (state[0] + 0.004 * v, v), None

        return xp.sum(_scan(lib)(step, (x, v), None, length=40)[0][1] ** 2) / 2

    return kinetic


def spectral_flow(xp: Any, lib: Any) -> Any:
    """The enstrophy of a 2-D flow on a 64x64 periodic grid after 30 pseudo-spectral steps."""
    kx, ky = np.fft.fftfreq(64, 1 / 64)[:, None], np.arange(33.0)
    squared = kx**2 + ky**2
    inverse, damping = 1 / np.maximum(squared, 1), np.exp(-1e-4 * squared) * (squared < 21**2)

    def step(w: Any, _: Any) -> Any:
        stream = w * inverse
        parts = 1j * ky * stream, -1j * kx * stream, 1j * kx * w, 1j * ky * w
        u, v, wx, wy = (xp.fft.irfft2(part) for part in parts)
        return damping * (w - 0.01 * xp.fft.rfft2(u * wx + v * wy)), None

    def enstrophy(w: Any) -> Any:
        return xp.mean(xp.fft.irfft2(_scan(lib)(step, xp.fft.rfft2(w), None, length=30)[0]) ** 2)

    return enstrophy


def hidden_markov(xp: Any, lib: Any) -> Any:
    """The log likelihood of 2,000 observations under 12 hidden states, in log space."""

    def likelihood(parameters: Any, observed: Any) -> Any:
        logits, means, log_scales = parameters
        moves = lib.nn.log_softmax(logits)
        emitted = -(((observed[:, None] - means) * xp.exp(-log_scales)) ** 2) / 2 - log_scales

        def step(belief: Any, row: Any) -> Any:
            return _logsumexp(xp, belief[:, None] + moves, 0) + row, None

        return _logsumexp(xp, _scan(lib)(step, emitted[0], emitted[1:])[0], 0)

    return likelihood


def transformer(xp: Any, lib: Any) -> Any:
    """The next-token loss of two float32 blocks of width 64, on 8 sequences of 64 tokens."""

    def norm(x: Any) -> Any:
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

    def loss(parameters: Any, tokens: Any) -> Any:
        embedding, blocks = parameters
        x = embedding[tokens[:, :-1]]
        causal = xp.tril(xp.ones((x.shape[1],) * 2, dtype=bool))
        for project, merge, widen, narrow in blocks:
            q, k, v = xp.einsum("btd,sdhe->sbhte", norm(x), project)
            scores = xp.where(causal, xp.einsum("bhte,bhue->bhtu", q, k) / 4, -1e9)
            x = x + xp.einsum("bhte,hed->btd", lib.nn.softmax(scores) @ v, merge)
            x = x + lib.nn.silu(norm(x) @ widen) @ narrow
        scores = lib.nn.log_softmax(norm(x) @ embedding.T)
        return -xp.mean(xp.take_along_axis(scores, tokens[:, 1:, None], axis=-1))

    return loss


def _scan(lib: Any) -> Any:
    return ts.scan if lib is ts else jax.lax.scan


def _programs() -> Iterator[tuple[Any, Any, tuple[Any, ...]]]:
    """Yield each program, the namespace that we trace it with, and its arguments."""
    parameters = normal(12), normal((12, 6)), normal((12, 6)) / 9, normal((12, 6, 6)) / 9
    yield mixture, np, (parameters, normal((10_000, 6)))
    sightings = np.sort(random.integers(0, 50, 30_000)), random.integers(0, 5_000, 30_000)
    scene = normal((50, 9)), normal((5_000, 3))
    yield bundle_adjustment, np, (scene, *sightings, normal((30_000, 2)))
    yield gaussian_process, np, (normal(6) / 3, normal((500, 4)), normal(500))
    yield quantum_circuit, np, (normal((3, 2)), random.integers(0, 21, 1 << 14).astype(float))
    lattice = 1.2 * np.indices((5, 5, 5)).reshape(3, -1).T + 0.02 * normal((125, 3))
    yield molecular_dynamics, ts, ((lattice, normal((125, 3)), np.array(1.0)),)
    yield spectral_flow, ts, (normal((64, 64)),)
    yield hidden_markov, ts, ((normal((12, 12)), normal(12), normal(12) / 9), normal(2_000))
    shapes = (3, 64, 4, 16), (4, 16, 64), (64, 256), (256, 64)
    blocks = [[normal(shape, np.float32) / 8 for shape in shapes] for _ in range(2)]
    weights = normal((256, 64), np.float32) / 8, blocks
    yield transformer, ts, (weights, random.integers(0, 256, (8, 65)))


def cases() -> Iterator[Case]:
    """Yield the `programs` rows."""
    for make, xp, arguments in _programs():
        theirs = jax.value_and_grad(make(jax_numpy(), jax))
        peers = {"JAX": jax_peer(theirs, blas=make is gaussian_process)}
        name = make.__name__.replace("_", " ")
        yield Case(name, ts.value_and_grad(make(xp, ts)), arguments, peers, {"JAX": 1.5})
