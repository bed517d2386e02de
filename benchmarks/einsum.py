"""Tensor networks beside opt_einsum on NumPy, PyTorch and JAX, all on the same path.

An instance is a JSON file with a `name`, a `format_string`, `shapes`, a `dtype` and a `path`, as in
the Einsum Benchmark. `--instances` names their folder. The first call includes compiling.
"""

from __future__ import annotations

import collections
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import opt_einsum
import torch

import tensmith as ts
from benchmarks.harness import Case, Peer, jax_numpy, jax_peer, plain_peer

# No row may fall under this. The geometric mean, against each row's fastest peer, is to be 1.3.
TARGETS = dict.fromkeys(("JAX", "PyTorch", "NumPy"), 0.8)

# This module is opt_einsum's backend for NumPy. Without `optimize`, batched products miss BLAS.
einsum, tensordot, transpose = (
    functools.partial(np.einsum, optimize=True),
    np.tensordot,
    np.transpose,
)


def _torch_peer(function: Callable[..., Any], *, gradient: bool = False) -> Peer:
    def prepare(*arrays: Any) -> Callable[[], Any]:
        tensors = [torch.from_numpy(x).requires_grad_(gradient) for x in arrays]
        if gradient:
            return lambda: torch.autograd.grad(function(*tensors), tensors)
        return lambda: function(*tensors)

    return Peer(prepare)


def _network(name: str, subscripts: str, arrays: list[Any], path: Any) -> Case:
    shapes = [x.shape for x in arrays]
    expression = opt_einsum.contract_expression(subscripts, *shapes, optimize=path)

    def ours(*operands: Any) -> Any:
        return ts.einsum(subscripts, *operands, optimize=path)

    peers = {
        "JAX": jax_peer(lambda *xs: jax_numpy().einsum(subscripts, *xs, optimize=path)),
        "PyTorch": _torch_peer(lambda *xs: expression(*xs, backend="torch")),
        "NumPy": plain_peer(lambda *xs: expression(*xs, backend=__name__), blas=True),
    }
    return Case(name, ours, arrays, peers, TARGETS)


def _instance(file: Path, rng: np.random.Generator) -> Case:
    instance = json.loads(file.read_text(encoding="utf-8"))
    terms, output = instance["format_string"].split("->")
    uses, arrays = collections.Counter(terms), []
    for term, shape in zip(terms.split(","), instance["shapes"], strict=True):
        # Each sum is scaled to a mean, so that no intermediate overflows.
        pairs = zip(term, shape, strict=True)
        scale = math.prod(
            size ** (-1 / uses[label]) for label, size in pairs if label not in output
        )
        arrays.append((rng.uniform(0.5, 1.5, shape) * scale).astype(instance["dtype"]))
    path = [tuple(step) for step in instance["path"]]
    return _network(instance["name"], instance["format_string"], arrays, path)


def _squared_norm(library: Any) -> Callable[..., Any]:
    def norm(first: Any, *sites: Any) -> Any:
        left = library.tensordot(first, first, ([0, 1], [0, 1]))
        for site in sites:
            half = library.tensordot(left, site, ([0], [0]))
            left = library.tensordot(half, site, ([0, 1], [0, 1]))
        return left.sum()

    return norm


def _matrix_product_state(rng: np.random.Generator, sites: int, bond: int) -> Iterator[Case]:
    bonds = [min(bond, 2**i, 2 ** (sites - i)) for i in range(sites + 1)]
    state = [
        rng.normal(0, (2 * m) ** -0.5, (m, 2, n)) for m, n in zip(bonds, bonds[1:], strict=False)
    ]
    ours, in_jax, in_torch, in_numpy = (
        _squared_norm(library) for library in (ts, jax_numpy(), torch, np)
    )
    name, everything = f"MPS norm, {sites} sites, bond {bond}", tuple(range(sites))
    peers = {"JAX": jax_peer(in_jax), "PyTorch": _torch_peer(in_torch)}
    yield Case(name, ours, state, peers | {"NumPy": plain_peer(in_numpy, blas=True)}, TARGETS)
    peers = {
        "JAX": jax_peer(jax.grad(in_jax, everything)),
        "PyTorch": _torch_peer(in_torch, gradient=True),
    }
    yield Case(f"{name}, gradient", ts.grad(ours, everything), state, peers, TARGETS)


def _generated(name: str, terms: list[list[Any]], size: Any, rng: np.random.Generator) -> Case:
    """A network on a greedy path. A label is summed if just two tensors have it."""
    uses = collections.Counter(label for term in terms for label in term)
    symbols = {label: opt_einsum.get_symbol(i) for i, label in enumerate(uses)}
    output = [label for label, count in uses.items() if count != 2]
    *inputs, result = ("".join(symbols[label] for label in term) for term in (*terms, output))
    subscripts = f"{','.join(inputs)}->{result}"
    scales = [math.prod(size(x) for x in term if uses[x] == 2) ** -0.5 for term in terms]
    arrays = [
        rng.uniform(0.5, 1.5, list(map(size, term))) * scale
        for term, scale in zip(terms, scales, strict=True)
    ]
    path = opt_einsum.contract_path(subscripts, *arrays, optimize="greedy")[0]
    return _network(name, subscripts, arrays, path)


def _generated_networks(rng: np.random.Generator) -> Iterator[Case]:
    sides = rng.integers(20, 300, 61).tolist()
    yield _generated(
        "chain of 60 matrices", [[i, i + 1] for i in range(60)], sides.__getitem__, rng
    )
    sites = list(itertools.product(range(6), repeat=2))
    bonds = [(a, b) for a, b in itertools.combinations(sites, 2) if math.dist(a, b) == 1]
    lattice = [[bond for bond in bonds if site in bond] for site in sites]
    yield _generated("6x6 lattice, bond 6", lattice, lambda _: 6, rng)
    # Each leaf of a binary tree has a vector for each item of a batch.
    tree: list[list[Any]] = [[i, 2 * i, 2 * i + 1] for i in range(1, 16)]
    tree += [["batch", leaf] for leaf in range(16, 32)]
    yield _generated(
        "tree of 16 leaves, batch 1,000", tree, lambda x: 1000 if x == "batch" else 12, rng
    )


def cases(instances: Path | None) -> Iterator[Case]:
    """Yield the instances in a folder, if one is given, and then the built-in cases."""
    rng = np.random.default_rng(0)
    for file in sorted(instances.glob("*.json")) if instances else ():
        yield _instance(file, rng)
    yield from _generated_networks(rng)
    yield from _matrix_product_state(rng, 40, 64)
    a, b = rng.standard_normal((2, 512, 512)) + 1j * rng.standard_normal((2, 512, 512))
    yield _network("complex128 product, 512", "ij,jk->ik", [a, b], [(0, 1)])
