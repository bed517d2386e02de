"""`cg`, `gmres` and `custom_root`: solutions, failures, and the derivatives of equations."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

import tensmith as ts
from tests.support import checks
from tests.support.checks import Case, Input, each
from tests.support.derivative_checks import check_derivatives

SOLVERS = [ts.linalg.cg, ts.linalg.gmres]


def definite(xp, a):
    return a @ xp.conj(a.T) / 20 + xp.eye(a.shape[0])


def general(xp, a):
    return a / 10 + 2 * xp.eye(a.shape[0])


def row(name, matrix, dtype, **options):
    return Case(
        f"{name} {dtype.__name__}",
        lambda xp, a, b: getattr(xp.linalg, name)(matrix(xp, a), b, rtol=1e-14, **options)[0],
        (Input(("n", "n"), dtype), Input(("n",))),
        lambda a, b: np.linalg.solve(matrix(np, a), b),
        tolerance=8,
    )


CASES = [row("cg", definite, complex), row("gmres", general, complex, restart=4)]


@each(CASES)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    check_derivatives(lambda *xs: case.ours(*xs)[0], tuple(case.arguments(2)))


def test_gradients_compile_for_all_sizes():
    checks.check_compiled(CASES, dynamic=True, gradients=True)


def poisson(n):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sp.csr_array(sp.kronsum(line, line))


def laplacian(u):
    p = ts.pad(u, 1)
    return 4 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]


@pytest.mark.parametrize("solve", SOLVERS)
def test_sparse_matrices_functions_and_preconditioners(solve):
    a, b = poisson(8), np.random.default_rng(0).normal(size=(8, 8))

    @ts.jit
    def both(a, b, steps):
        options = {"rtol": 1e-12, "maxiter": steps}
        by_matrix = solve(a, b.ravel(), M=lambda r: r / a.diagonal(), **options)
        closed_over = solve(poisson(8), b.ravel(), **options)
        return (
            by_matrix,
            closed_over,
            solve(lambda t: {"u": laplacian(t["u"])}, {"u": b}, **options),
        )

    expected = scipy.sparse.linalg.spsolve(a, b.ravel())
    for scale in (1, 1e200, 1e-200, 0):
        (x, y, tree), infos = zip(*both(a, scale * b, 100), strict=True)
        assert infos == (0, 0, 0)
        np.testing.assert_allclose([x, y, tree["u"].ravel()], [scale * expected] * 3, 1e-8)
    assert [info for _, info in both(a, b, 1)] == [1, 1, 1]
    assert all(info > 0 for _, info in both(a, b * np.nan, 100))


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_singular_system_is_reported_and_has_no_derivative(solve):
    a, b = np.diag([1.0, 0.0]), np.ones(2)
    assert solve(a, b)[1] > 0
    assert np.isnan(ts.grad(lambda b: solve(a, b)[0].sum())(b)).all()


def test_cg_does_not_trust_a_residual_that_rounding_has_left_behind():
    a, b = scipy.linalg.hilbert(5).astype(np.float32), np.float32([1, -1, 1, -1, 1])
    x, info = ts.linalg.cg(a, b, rtol=1e-6, maxiter=500)
    assert np.linalg.norm(a @ x - b) > 1e-3 and 0 < info < 500


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_start_at_the_solution_keeps_the_gradient(solve):
    def total(data):
        a = ts.sparse.coo(data, [0, 1], [0, 1], (2, 2))
        return solve(a, data, np.ones(2), atol=1e-12, rtol=0)[0].sum() + solve(a, [1, 1])[0].sum()

    np.testing.assert_allclose(ts.grad(total)(np.array([2.0, 4.0])), [-1 / 4, -1 / 16])


def test_mistakes_are_named():
    with pytest.raises(ts.ShapeError, match=r"linalg.cg: A has the shape \(2, 3\), and b has 2"):
        ts.linalg.cg(np.ones((2, 3)), np.ones(2))
    with pytest.raises(ts.ShapeError, match="linalg.gmres: M gives 1 elements"):
        ts.linalg.gmres(np.eye(2), np.ones(2), M=ts.sum)
    with pytest.raises(ts.ArgumentError, match="rtol must not be negative"):
        ts.linalg.cg(np.eye(2), np.ones(2), rtol=-1)
    with pytest.raises(ts.ShapeError, match=r"custom_root: root is f64\[2\], and f gives f64\[\]"):
        ts.grad(lambda a: ts.custom_root(lambda x: x @ x - a, np.ones(2), lambda f, x: x)[0])(2.0)


def newton(f, x):
    def step(x):
        return x - ts.linalg.solve(ts.jacfwd(f)(x), f(x))

    return ts.while_loop(lambda x: ts.max(abs(f(x))) > 1e-14, step, x)


def by_gmres(g, y):
    return ts.linalg.gmres(g, y, rtol=1e-14)[0]


@pytest.mark.parametrize("tangent_solve", [None, by_gmres])
def test_roots_have_the_derivatives_of_their_equations(tangent_solve):
    def root(a, b):
        return ts.custom_root(lambda x: x**3 + a * x[::-1] - b, np.ones(2), newton, tangent_solve)

    a, b = np.array(0.3), np.array([2.0, 3.0])
    check_derivatives(root, (a, b))
    slopes = ts.vmap(ts.grad(lambda a: root(a, b)[0]))
    expected = [(root(x + 1e-6, b)[0] - root(x - 1e-6, b)[0]) / 2e-6 for x in (0.3, 0.1)]
    np.testing.assert_allclose(ts.jit(slopes)(np.array([0.3, 0.1])), expected, 1e-7)


def test_a_solver_that_starts_at_its_root_and_returns_more():
    def root(a):
        def f(x):
            return {"r": x["r"] ** 2 - a, "z": x["z"] + 2 * ts.conj(x["z"]) - 3j * a}

        start = {"r": 3.0, "z": -27j}
        x, steps = ts.custom_root(f, start, lambda f, x: (x, 0), has_aux=True)
        return x["r"] + x["z"].imag + steps

    np.testing.assert_allclose(ts.grad(root)(9.0), 1 / 6 - 3)
    np.testing.assert_allclose(ts.hessian(root)(9.0), -1 / 108)
