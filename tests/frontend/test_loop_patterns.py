"""Sparse Jacobians and Hessians of plain Python loops."""

import numpy as np
import pytest
import scipy.sparse as sp

import tensmith as ts
from tensmith.frontend import tracing
from tensmith.frontend.graph import Type
from tensmith.frontend.library.sparse import patterns

N = 100
X = np.random.default_rng(0).uniform(0.1, 1, N)


def stencil(x):
    r = np.zeros(N)
    for i in range(1, N - 1):
        if x[i] > 0.5:
            r[i] = x[i - 1] - 2 * x[i] + x[i + 1] ** 2
        else:
            r[i] += np.exp(x[i])
    return r


def assembly(x):
    corners, r = np.c_[np.arange(N - 1), np.arange(1, N)], np.zeros(N)
    for e in range(N - 1):
        r[corners[e]] += np.array([[1, -1], [-1, 1]]) @ x[corners[e]] ** 2
    return r


def compressed_rows(x):
    a, r = sp.diags_array([1.0, 2, 3], offsets=[-2, 0, 1], shape=(N, N)).tocsr(), np.zeros(N)
    starts, columns = a.indptr, a.indices
    for i in range(N):
        for k in range(starts[i], starts[i + 1]):
            r[i] += x[columns[k]] ** 2
    return r


def lagged(x):
    r, before, k = np.zeros(N), 0.0, 0
    for i in range(N):
        if i % 3:
            r[k] = before * x[i]
            k += 1
        before = x[i]
    return r


def overwritten_pairs(x):
    r, i = x * 1, 0
    while i < N - 2:
        r[i : i + 2] = np.sin(r[i : i + 2][::-1])
        i += 2
    return r


def windows(x):
    r = np.zeros(N)
    for i in range(N):
        r[i] = np.sum(x[max(i - 2, 0) : i] ** 2)
    return r


def left_early(x):
    r = x[::-1].copy()
    for i in range(N):
        if i > 40 and x[i] > 0.9:
            break
        r[i] = x[i] ** 2
    return r


def grid_energy(x):
    u = x.reshape(10, 10)
    r = u.copy()
    for i in range(1, 9):
        for j in range(1, 9):
            r[i, j] = u[i - 1, j] * u[i + 1, j]
    return np.sum(r**2)


def chain_energy(x):
    total = 0.0
    for i in range(N - 1):
        total += (x[i + 1] - x[i] ** 2) ** 2
    return total


ENTRIES = {
    stencil: 3 * N - 6,
    assembly: 3 * N - 2,
    compressed_rows: 3 * N - 3,
    lagged: 132,
    overwritten_pairs: N,
    windows: 2 * N - 3,
    left_early: 2 * N,
    ts.grad(grid_energy): N + 2 * 64,
    ts.grad(chain_energy): 3 * N - 2,
}


def jacobian_of(f):
    def parts(x):
        return ts.tree_leaves(ts.sparse.jacobian(f)(x))

    graph = tracing.trace_closed(parts, [Type((N,), float)])
    return sp.csr_array(tuple(tracing.evaluate(graph, [X])), (N, N))


def assert_is_jacobian(found, f):
    direction, h = np.cos(np.arange(N)), 1e-6
    expected = (f(X + h * direction) - f(X - h * direction)) / (2 * h)
    np.testing.assert_allclose(found @ direction, expected, 0, 1e-8)


@pytest.mark.parametrize("f", ENTRIES, ids=lambda f: f.__name__)
def test_a_loop_is_followed_in_all_its_steps_at_once(f, monkeypatch):
    monkeypatch.setattr(patterns, "_affordable_steps", None)
    found = jacobian_of(f)
    assert found.nnz == ENTRIES[f]
    assert_is_jacobian(found, f)


def test_an_old_array_that_is_read_after_a_write_keeps_its_pattern():
    def sweeps(x):
        def sweep(_, old):
            return ts.fori_loop(1, N, lambda i, u: ts.at(u)[i].set(old[i - 1] * old[i]), old)

        return ts.fori_loop(0, 2, sweep, x)

    found = jacobian_of(sweeps)
    assert found.nnz == 3 * N - 3
    assert_is_jacobian(found, sweeps)


def test_a_huge_pattern_is_refused_before_it_is_made():
    with pytest.raises(ts.LimitError, match="more than 268,435,456 entries"):
        ts.sparse.jacobian(lambda x: x / x.sum())(np.ones(20_000))
