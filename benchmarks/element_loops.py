"""Loops written element by element. Numba compiles the very same functions, for one thread."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, plain_peer


def product_by_entries(a: Any, b: Any) -> Any:
    """Multiply two matrices, with the sum innermost."""
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def product_by_rows(a: Any, b: Any) -> Any:
    """Multiply two matrices in the order that Numba vectorises."""
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def pair_forces(x: Any) -> Any:
    """Sum the pull of all other bodies on each."""
    forces = np.zeros_like(x)
    for i in range(x.shape[0]):
        for j in range(x.shape[0]):
            if i != j:
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                squared = dx * dx + dy * dy + dz * dz
                pull = 1.0 / (squared * math.sqrt(squared))
                forces[i, 0] += pull * dx
                forces[i, 1] += pull * dy
                forces[i, 2] += pull * dz
    return forces


def near_forces(x: Any) -> Any:
    """Visit each pair once, and apply Lennard-Jones forces to both if they are near."""
    forces = np.zeros_like(x)
    for i in range(x.shape[0]):
        for j in range(i + 1, x.shape[0]):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            if squared < 6.25:
                sixth = 1.0 / (squared * squared * squared)
                push = 48 * sixth * (sixth - 0.5) / squared
                forces[i, 0] += push * dx
                forces[i, 1] += push * dy
                forces[i, 2] += push * dz
                forces[j, 0] -= push * dx
                forces[j, 1] -= push * dy
                forces[j, 2] -= push * dz
    return forces


def sparse_rows(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    """Multiply a CSR matrix by a vector."""
    y = np.zeros(starts.shape[0] - 1)
    for i in range(starts.shape[0] - 1):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def sparse_slices(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    """Do the same with a slice for each row."""
    y = np.zeros(starts.shape[0] - 1)
    for i in range(starts.shape[0] - 1):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


def solve_by_entries(lower: Any, b: Any) -> Any:
    """Solve a triangular system by forward substitution."""
    x = np.zeros_like(b)
    for i in range(b.shape[0]):
        total = b[i]
        for j in range(i):
            total -= lower[i, j] * x[j]
        x[i] = total / lower[i, i]
    return x


def solve_by_slices(lower: Any, b: Any) -> Any:
    """Do the same with a product for each row."""
    x = np.zeros_like(b)
    for i in range(b.shape[0]):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def relax(grid: Any) -> Any:
    """Make a Gauss-Seidel sweep, in which every step needs the one before."""
    u = grid.copy()
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def eliminate(matrix: Any) -> Any:
    """Factorise by Gaussian elimination, with no pivots."""
    a = matrix.copy()
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def diffuse(grid: Any) -> Any:
    """Take explicit steps of the heat equation, between two buffers."""
    u, v = grid.copy(), grid.copy()
    for _ in range(20):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                v[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])
        u, v = v, u
    return u


def deposit(places: Any, weights: Any) -> Any:
    """Share each weight between the two nearest points of a grid."""
    grid = np.zeros(257)
    for p in range(len(places)):
        i = int(places[p])
        grid[i] += weights[p] * (i + 1 - places[p])
        grid[i + 1] += weights[p] * (places[p] - i)
    return grid


def warp(a: Any, b: Any) -> Any:
    """Return the distance of two series under dynamic time warping."""
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j + 1], cost[i + 1, j], cost[i, j])
    return cost[-1, -1]


def insertion_sort(values: Any) -> Any:
    """Sort with a `while` whose every index is checked, which Numba's are not."""
    x = values.copy()
    for i in range(1, len(x)):
        value, j = x[i], i - 1
        while j >= 0 and x[j] > value:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = value
    return x


def set_row(state: Any, i: Any, row: Any) -> Any:
    """Change one row of a state, and return its sum."""
    state[i] = 0.5 * row
    return state[i].sum()


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    import numba

    return numba.njit(function)


def _case(name: str, function: Callable[..., Any], *arguments: Any) -> Case:
    peers = {"Numba": plain_peer(_compiled(function))}
    return Case(name, function, arguments, peers, {"Numba": 0.9})


def cases() -> Iterator[Case]:
    """Yield the `element_loops` rows."""
    rng = np.random.default_rng(0)
    for n in 30, 301:
        a, b = rng.normal(size=(2, n, n))
        yield _case(f"triple loop ijk, {n}", product_by_entries, a, b)
        yield _case(f"triple loop ikj, {n}", product_by_rows, a, b)
    for n in 100, 2001:
        bodies = rng.uniform(0, n ** (1 / 3), (n, 3))
        yield _case(f"pair forces, {n}", pair_forces, bodies)
        yield _case(f"pair forces with a cutoff, {n}", near_forces, bodies)
    for mean in 7, 60:
        starts = np.cumsum([0, *rng.poisson(mean, 20_000)])
        columns = rng.integers(0, 20_000, starts[-1])
        matrix = starts, columns, rng.normal(size=starts[-1]), rng.normal(size=20_000)
        yield _case(f"CSR rows of {mean}, by entries", sparse_rows, *matrix)
        yield _case(f"CSR rows of {mean}, by slices", sparse_slices, *matrix)
    for n in 50, 1001:
        system = np.tril(rng.normal(size=(n, n))) + n * np.eye(n), rng.normal(size=n)
        yield _case(f"triangular solve by entries, {n}", solve_by_entries, *system)
        yield _case(f"triangular solve by slices, {n}", solve_by_slices, *system)
    yield _case("Gauss-Seidel sweep, 500", relax, rng.normal(size=(500, 500)))
    yield _case(
        "Gaussian elimination, 151", eliminate, rng.normal(size=(151, 151)) + 50 * np.eye(151)
    )
    yield _case("heat equation in two buffers, 203", diffuse, rng.normal(size=(203, 197)))
    yield _case("weights onto a grid, 50,001", deposit, *rng.uniform(0, 256, (2, 50_001)))
    yield _case("dynamic time warping, 401", warp, rng.normal(size=401), rng.normal(size=377))
    yield _case("insertion sort, 1001", insertion_sort, rng.normal(size=1001))
    in_place = functools.partial(ts.jit, inplace=True)
    for rows in 10, 10_000:
        name, state = f"one row of {rows:,} by 4,000, in place", np.zeros((rows, 4000))
        case = _case(name, set_row, state, 7, rng.normal(size=4000))
        yield dataclasses.replace(case, compiler=in_place, targets={})
