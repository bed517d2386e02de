"""Programs of JAX's libraries through `from_jax`, beside XLA. They need the `jax-libraries` extra.

No environment variable is set, so diffrax's run-time checks are in force on both sides.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import blackjax
import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer.util import potential_energy

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, jax_peer

jnp = jax_numpy()
random = np.random.default_rng(0)
normal = random.standard_normal


def predators(rates: Any, start: Any) -> Any:
    """Lotka and Volterra's populations at 100 times, with adaptive steps."""

    def change(t: Any, y: Any, k: Any) -> Any:
        return jnp.stack([k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(change),
        diffrax.Tsit5(),
        0.0,
        30.0,
        0.01,
        start,
        rates,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 30, 100)),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
    ).ys


def kinetics(rates: Any) -> Any:
    """Robertson's stiff reactions, by an implicit method."""

    def change(t: Any, y: Any, k: Any) -> Any:
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - back - fast, fast])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(change),
        diffrax.Kvaerno5(),
        0.0,
        100.0,
        1e-4,
        jnp.array([1.0, 0.0, 0.0]),
        rates,
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    ).ys


GROUPS, FEATURES, ROWS = 40, 8, 2000


def hierarchy(x: Any, group: Any, y: Any) -> None:
    """A robust regression with an intercept for each group."""
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    noise = numpyro.sample("noise", dist.Exponential(1.0))
    slopes = numpyro.sample("slopes", dist.Normal().expand([FEATURES]))
    offsets = numpyro.sample("offsets", dist.Normal(0.0, spread).expand([GROUPS]))
    numpyro.sample("y", dist.StudentT(4.0, offsets[group] + x @ slopes, noise), obs=y)


def chain(key: Any, start: Any, x: Any, y: Any) -> Any:
    """Fifty draws of NUTS from a logistic regression."""

    def density(w: Any) -> Any:
        return jnp.sum(jax.nn.log_sigmoid(y * (x @ w))) - w @ w / 2

    sampler = blackjax.nuts(density, 0.3 / len(x) ** 0.5, jnp.ones(len(start)))

    def draw(state: Any, key: Any) -> Any:
        state, _ = sampler.step(key, state)
        return state, state.position

    return jax.lax.scan(draw, sampler.init(start), jax.random.split(key, 50))[1]


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        x = nn.Embed(100, 64)(tokens)
        for _ in range(2):
            x += nn.SelfAttention(4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            x += nn.Dense(64)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(x))))
        return nn.Dense(100)(x)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        for features in 16, 32:
            x = nn.max_pool(nn.relu(nn.Conv(features, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))


class Recurrent(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    def __call__(self, sequence: Any) -> Any:
        start = jnp.zeros(self.cell.hidden_size)
        return self.head(jax.lax.scan(lambda h, x: (self.cell(x, h), None), start, sequence)[0])


def training(name: str, apply: Callable[..., Any], weights: Any, x: Any, labels: Any) -> Case:
    """One step of Adam. Its first moments are the gradient, which is what is compared."""
    optimiser = optax.adam(1e-3)

    def loss(weights: Any, x: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(apply(weights, x), labels).mean()

    def step(weights: Any, state: Any, x: Any, labels: Any) -> Any:
        value, gradient = jax.value_and_grad(loss)(weights, x, labels)
        updates, state = optimiser.update(gradient, state, weights)
        return value, optax.apply_updates(weights, updates), state

    def compared(result: Any) -> Any:
        value, _, state = result
        return value, np.concatenate([np.ravel(x) for x in jax.tree.leaves(state[0].mu)])

    return _case(name, step, weights, optimiser.init(weights), x, labels, compared=compared)


def _case(name: str, function: Callable[..., Any], *arguments: Any, **more: Any) -> Case:
    on_host = jax.tree.map(np.array, arguments)
    peers = {"JAX": jax_peer(function)}
    return Case(name, function, on_host, peers, {"JAX": 1}, compiler=ts.from_jax, **more)


def cases() -> Iterator[Case]:
    rates, start, key = np.array([1.5, 1.0, 1.0, 3.0]), np.ones(2), jax.random.PRNGKey(0)
    yield _case("diffrax: Tsit5", predators, rates, start, tolerance=1e-6)
    misfit = jax.grad(lambda rates, start: jnp.sum((predators(rates, start) - 2) ** 2))
    yield _case("diffrax: Tsit5's gradient", misfit, rates, start, tolerance=1e-6)
    yield _case("diffrax: Kvaerno5", kinetics, np.array([0.04, 3e7, 1e4]), tolerance=1e-6)

    point = {"spread": 0.1, "noise": -0.2, "slopes": normal(FEATURES), "offsets": normal(GROUPS)}
    data = normal((ROWS, FEATURES)), random.integers(GROUPS, size=ROWS), normal(ROWS)
    energy = jax.value_and_grad(lambda point, *data: potential_energy(hierarchy, data, {}, point))
    yield _case("numpyro: a log density's gradient", energy, point, *data)

    for rows, features in (100, 5), (2000, 30):
        data = np.zeros(features), normal((rows, features)), np.sign(normal(rows))
        yield _case(f"blackjax: NUTS, {rows} by {features}", chain, key, *data, tolerance=1e-6)

    tokens, model = random.integers(100, size=(8, 33)), Transformer()
    weights = jax.jit(model.init)(key, tokens[:, 1:])
    yield training("flax: transformer", model.apply, weights, tokens[:, :-1], tokens[:, 1:])
    images, labels = np.float32(normal((32, 28, 28, 1))), random.integers(10, size=32)
    weights = jax.jit(Convolutional().init)(key, images)
    yield training("flax: CNN", Convolutional().apply, weights, images, labels)
    recurrent = Recurrent(eqx.nn.GRUCell(8, 32, key=key), eqx.nn.Linear(32, 10, key=key))
    sequences = normal((32, 50, 8))
    yield training("equinox: GRU", lambda f, x: jax.vmap(f)(x), recurrent, sequences, labels)
