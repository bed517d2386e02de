"""`eigh`, `svd` and `eig` beside NumPy, and small ones and their gradients beside JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, jax_numpy, jax_peer, plain_peer


def _eigh(xp: Any, a: Any) -> tuple[Any, ...]:
    return tuple(xp.linalg.eigh(a))


def _svd(xp: Any, a: Any) -> tuple[Any, ...]:
    return tuple(xp.linalg.svd(a, full_matrices=False))


def _on(xp: Any, factorise: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda a: factorise(xp, a)


def _loss(xp: Any, factorise: Callable[..., Any]) -> Callable[[Any], Any]:
    """A function of the values and of every vector, which does not depend on their signs."""
    return lambda a: sum(xp.sum(factor**4) for factor in factorise(xp, a))


def _magnitudes(factors: Any) -> list[Any]:
    return [np.abs(factor) for factor in factors]


def _in_order(pairs: Any) -> list[Any]:
    """Sort eigenpairs by their values, and leave out the phases of the vectors."""
    order = np.argsort(pairs[0].round(6))
    return [pairs[0][order], np.abs(pairs[1][:, order])]


def cases() -> Iterator[Case]:
    import jax

    rng, jnp = np.random.default_rng(0), jax_numpy()

    def matrices(name: str, *shape: int) -> list[Any]:
        a = rng.normal(size=shape)
        return [a + a.mT if name == "eigh" else a]

    for name, factorise in (("eigh", _eigh), ("svd", _svd)):
        for batch in ((), (1000,)):
            for n in (3, 16):
                label, arguments = (
                    f"{name} {n}x{n}" + ", 1,000" * len(batch),
                    matrices(name, *batch, n, n),
                )
                peers = {"JAX": jax_peer(_on(jnp, factorise), blas=True)}
                peers["NumPy"] = plain_peer(_on(np, factorise))
                yield Case(label, _on(ts, factorise), arguments, peers, {"JAX": 2.0}, _magnitudes)
                peers = {"JAX": jax_peer(jax.grad(_loss(jnp, factorise)), blas=True)}
                gradient = ts.grad(_loss(ts, factorise))
                yield Case(f"{label}, gradient", gradient, arguments, peers, {"JAX": 2.0})
        for n in (64, 251, 700):
            peers = {"NumPy": plain_peer(_on(np, factorise), blas=True)}
            ours, arguments = _on(ts, factorise), matrices(name, n, n)
            yield Case(f"{name} {n}x{n}", ours, arguments, peers, {"NumPy": 0.5}, _magnitudes)
    for n in (64, 251, 500):
        peers, arguments = {"NumPy": plain_peer(np.linalg.eig, blas=True)}, matrices("eig", n, n)
        yield Case(f"eig {n}x{n}", ts.linalg.eig, arguments, peers, {"NumPy": 0.5}, _in_order)
