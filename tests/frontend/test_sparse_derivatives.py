"""Sparse Jacobians and Hessians against dense ones, and the size of their patterns."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse as sp

import tensmith as ts
from tensmith.frontend import tracing
from tensmith.frontend.graph import Type
from tensmith.frontend.library.sparse.derivatives import traced_jacobian
from tests.support import checks
from tests.support.array_cases import CASES

N = 12
X = np.linspace(0.5, 2, N)
BAND = np.eye(N) + np.eye(N, k=2)


def stepping(x):
    def step(i, r):
        return ts.at(r)[i].set(x[i] * x[i - 1])

    return ts.fori_loop(1, x.shape[0], step, ts.zeros_like(x))


def windows(x):
    def step(i, r):
        return ts.at(r)[i].set(ts.sum(x[ts.maximum(i - 2, 0) : i] ** 2))

    return ts.fori_loop(0, x.shape[0], step, ts.zeros_like(x))


def triangular(x):
    def row(i, r):
        return ts.at(r)[i].set(ts.fori_loop(0, i, lambda j, total: total + x[j] ** 2, 0.0))

    return ts.fori_loop(0, 4, row, ts.zeros(4))


def newton(a):
    return ts.while_loop(lambda r: ts.any(abs(r * r - a) > 1e-12), lambda r: (r + a / r) / 2, a)


@ts.custom_jvp
def misleading(x):
    return x


misleading.defjvp(lambda xs, changes: (xs[0], changes[0][::-1]))

# Each function, and the entries that its pattern has.
EXACT = {
    "stencil": (lambda x: ts.diff(ts.pad(x, 1), 2) + ts.exp(x), 3 * N - 2),
    "arrowhead": (lambda x: ts.at(x * x[0])[0].add(x @ x), 3 * N - 2),
    "constant matrix": (lambda x: ts.sin(BAND @ x), 2 * N - 2),
    "sparse matrix": (lambda x: sp.csr_array(BAND).T @ x**2, 2 * N - 2),
    "mask": (lambda x: ts.where(np.arange(N) < 3, x[::-1], 0), 3),
    "assembly": (lambda x: ts.at(ts.zeros(4))[np.arange(N) % 3].add(x**2), N),
    "running sum": (lambda x: ts.cumsum(x**2)[2:4], 7),
    "rows": (lambda x: ts.max(x.reshape(3, 4), 1) + ts.sort(x.reshape(3, 4))[:, 0], N),
    "blocks": (lambda x: ts.linalg.inv(x.reshape(3, 2, 2)), 4 * N),
    "counted loop": (stepping, 2 * N - 2),
    "windows": (windows, 2 * N - 3),
    "inner loop": (triangular, 6),
    "convolution": (lambda x: ts.signal.convolve(x**2, [1.0, 0, 2], "valid"), 2 * N - 4),
    "open loop": (newton, N),
    "time steps": (lambda x: ts.fori_loop(0, 2, lambda _, y: y * ts.roll(y, 1), x), 3 * N),
    "branch": (lambda x: ts.cond(x[0] > 1, lambda: x**2, lambda: ts.roll(x, 1)), 2 * N),
    "traced index": (lambda x: x[ts.argmax(x)], N),
    "custom rule": (misleading, N),
    "constant": (lambda x: ts.floor(x), 0),
}


def dense_jacobian(f, x):
    return ts.jacfwd(f)(x).reshape(-1, x.size)


@pytest.mark.parametrize("name", EXACT)
def test_patterns_are_tight(name):
    f, entries = EXACT[name]
    found = traced_jacobian(f, 0, X)
    assert found.nnz == entries
    np.testing.assert_allclose(found.toarray(), dense_jacobian(f, X), 1e-13, 1e-15)


def takes_doubles(case):
    arrays = case.arguments() + case.expected(*case.arguments())
    return case.inputs and all(x.dtype == np.float64 for x in (arrays[0], arrays[len(case.inputs)]))


@checks.each([case for case in CASES[::4] if case.smooth and takes_doubles(case)])
def test_no_pattern_is_too_small(case):
    x, *rest = case.arguments()

    def f(x):
        return case.ours(x, *rest)[0]

    expected = ts.jacfwd(f)(x)
    found = traced_jacobian(f, 0, x).toarray().reshape(expected.shape)
    np.testing.assert_allclose(found, expected, 1e-12, 1e-13)


def test_dense_rows_and_columns_take_neither_colours_nor_memory():
    n = 20_000

    def f(x):
        return ts.concat([x * x[0], ts.sum((x - ts.mean(x)) ** 2)[None], ts.cumsum(x)[-1:]])

    graph = tracing.trace_closed(lambda x: [ts.sparse.jacobian(f)(x).data], [Type((n,), float)])
    assert graph.output_types[0].shape == (4 * n - 1,)
    assert max(var.type.size for node in graph.nodes for var in node.results) < 10 * n


def test_arrays_of_indices_decide_the_pattern_of_each_call():
    jacobian = ts.sparse.jacobian(lambda scale, x, picks: scale * x[picks] ** 2, 1)
    for picks in ([0, 5], [7, 7]):
        found = jacobian(3.0, X, np.array(picks))
        assert type(found) is sp.csr_array and found.indices.tolist() == picks
        np.testing.assert_allclose(found.data, 6 * X[picks])


def rosenbrock(x):
    return ts.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipys_solvers_take_the_results():
    hessian = ts.sparse.hessian(rosenbrock)
    np.testing.assert_allclose(hessian(X).toarray(), scipy.optimize.rosen_hess(X), 1e-13)
    gradient = scipy.optimize.rosen_der
    least = scipy.optimize.minimize(rosenbrock, X, method="Newton-CG", jac=gradient, hess=hessian)
    np.testing.assert_allclose(least.x, 1, 1e-3)

    def residual(x, target):
        return x**3 - target

    fit = scipy.optimize.least_squares(residual, X, ts.sparse.jacobian(residual), args=(8.0,))
    np.testing.assert_allclose(fit.x, 2, 1e-6)

    def decay(t, y):
        return -X * y

    path = scipy.integrate.solve_ivp(decay, (0, 1), X, "BDF", jac=ts.sparse.jacobian(decay, 1))
    np.testing.assert_allclose(path.y[:, -1], X * np.exp(-X), 1e-2)


def test_a_jacobian_is_a_matrix_inside_a_trace():
    f = EXACT["stencil"][0]
    slope = ts.grad(lambda x: ts.sum(ts.sparse.jacobian(f)(x) @ x))(X)
    np.testing.assert_allclose(slope, ts.grad(lambda x: ts.sum(ts.jacfwd(f)(x) @ x))(X), 1e-13)


def test_mistakes_are_named():
    with pytest.raises(ts.DTypeError, match="sparse.jacobian: argument 0 must hold real floats"):
        ts.sparse.jacobian(ts.sin)(X + 0j)
    with pytest.raises(ts.TraceError, match="a pattern needs fixed sizes"):
        ts.jit(ts.sparse.jacobian(ts.sin)).trace(ts.Spec(("n",)))
