"""The factorisations and solves that are composites, with LAPACK's scaled residuals."""

import functools

import numpy as np
import pytest
import scipy.linalg as sl

import tensmith as ts
from tensmith import linalg as la
from tests.support import checks
from tests.support.checks import each
from tests.support.derivative_checks import check_derivatives
from tests.support.library_cases import LINALG
from tests.support.linalg_cases import adjoint, normal

N, KINDS = 9, [np.float64, np.complex64]
# LAPACK's tests accept a residual of so many times `n eps` the norm.
THRESHOLD = 30


@each(LINALG)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    checks.check_derivatives(case, composite=True)


def test_one_module_for_all_sizes():
    checks.check_compiled([case for case in LINALG if "eigh" not in case.name], dynamic=True)


def hard_matrices(dtype):
    """Random, of low rank, zero, graded, huge, tiny, defective, orthogonal and triangular."""
    a, info = normal(np.random.default_rng(1), (N, N), dtype), np.finfo(dtype)
    grades = float(info.eps) ** np.linspace(0, 2, N)
    kinds = [a, a[:, :3] @ a[:3], 0 * a, a * grades, grades[:, None] * a, a * info.max**0.75]
    kinds += [a * info.tiny**0.7, np.eye(N, k=-1), np.roll(np.eye(N), 1, 0), np.triu(a)]
    return np.array([*kinds, np.ones((N, N)), a + adjoint(a), a - adjoint(a)], dtype)


@functools.cache
def factored(dtype):
    @ts.jit
    def factor(a):
        return {
            "qr": la.qr(a, pivoting=True, positive=True),
            "appended": la.qr_append(*la.qr(a[..., :4]), a[..., 4:7]),
            "lu": la.lu_complete(a),
            "tall lu": la.lu_complete(a[..., :5]),
            "schur": la.schur(a),
        }

    return hard_matrices(dtype), factor(hard_matrices(dtype))


def assert_small(residual, scale):
    """Each residual of a stack is at most `THRESHOLD n eps` times the size of its `scale`."""
    limit = THRESHOLD * N * np.finfo(residual.dtype).eps * abs(scale).max((-2, -1))
    assert np.flatnonzero(~(abs(residual).max((-2, -1)) <= limit)).tolist() == []


def assert_orthonormal(q):
    assert_small(adjoint(q) @ q - np.eye(q.shape[-1], dtype=q.dtype), np.ones((1, 1)))


@pytest.mark.parametrize("dtype", KINDS)
def test_pivoted_and_appended_qr(dtype):
    a, found = factored(dtype)
    q, r, order = found["qr"]
    assert_small(q @ r - np.take_along_axis(a, order[:, None], -1), a)
    assert_orthonormal(q)
    diagonal = np.diagonal(r, 0, 1, 2)
    assert np.all(np.sort(order) == np.arange(N)) and np.all(diagonal == abs(diagonal))
    assert_small(np.diff(diagonal.real).clip(0)[..., None], a)
    q, r = found["appended"]
    assert_small(q @ r - a[..., :7], a)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()


def test_appending_to_a_square_q():
    a = normal(np.random.default_rng(2), (4, 6), np.float64)
    for known in (2, 5):
        q, r = la.qr_append(*la.qr(a[:, :known], "complete"), a[:, known])
        assert q.shape == (4, 4) and not np.tril(r, -1).any()
        assert_small(q @ r - a[:, : known + 1], a)


@pytest.mark.parametrize("dtype", KINDS)
def test_complete_pivoting(dtype):
    a, found = factored(dtype)
    for (p, lower, upper, q), whole in ((found["lu"], a), (found["tall lu"], a[..., :5])):
        assert_small(p @ lower @ upper @ q - whole, a)
        assert abs(lower).max() <= 1.5
        assert_small(upper[1, 3:], a[1])


@pytest.mark.parametrize("dtype", KINDS)
def test_schur_forms(dtype):
    a, found = factored(dtype)
    t, z = found["schur"]
    assert_small(z @ t @ adjoint(z) - a, a)
    assert_orthonormal(z)
    assert not np.tril(t, -2 if dtype == np.float64 else -1).any()
    for k, i in np.argwhere(np.diagonal(t, -1, 1, 2)):
        (p, q), (r, s) = t[k, i : i + 2, i : i + 2]
        assert p == s and np.sign(q) == -np.sign(r) and not t[k, i + 2 :, i + 1].any()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_schur_factors_themselves_have_derivatives(dtype):
    t = np.triu(normal(np.random.default_rng(3), (4, 4), dtype)) + np.diag([0, 3, 3, 9])
    t[2, 1] = -2 / t[1, 2]
    check_derivatives(lambda a: tuple(la.schur(a)), (t + np.tri(4, k=-1) / 10,))


def test_square_roots_and_sylvester_equations():
    a = hard_matrices(np.complex128)
    gram = a[:5] @ adjoint(a[:5])
    squares = np.concatenate([a[[0, 2, 5, 6, 9]], gram])
    left = a[[0, 1, 3, 5, 6, 7]]
    right = (a[0] + 9 * np.eye(N)) * abs(left).max((1, 2), keepdims=True)
    both = ts.jit(lambda *xs: (la.sqrtm(xs[0]), la.solve_sylvester(*xs[1:])))
    root, x = both(squares, left, right, a[0])
    assert_small(root @ root - squares, abs(root) @ abs(root))
    assert_small(left @ x + x @ right - a[0], abs(right) @ abs(x))
    for no_root in (np.eye(2, k=1), -np.eye(2)):
        assert np.isnan(la.sqrtm(no_root)).all()
    np.testing.assert_allclose(la.sqrtm(-np.eye(2) + 0j) ** 2, -np.eye(2))
    np.testing.assert_allclose(ts.grad(lambda a: la.sqrtm(a)[0, 1])(4 * np.eye(2))[0, 1], 1 / 4)


@pytest.mark.parametrize("below, above", [(0, 0), (0, 2), (1, 1), (3, 0), (2, 11)])
def test_banded_solves_pivot_and_ignore_the_corners(below, above):
    rng, (i, j) = np.random.default_rng(4), np.indices((N, N))
    inside = (i - j <= below) & (j - i <= above)
    a = np.where(inside, rng.normal(size=(N, N)), 0)
    a[0, 0] *= not (below and above)
    ab, b = np.full((below + above + 1, N), np.nan), rng.normal(size=(N, 2))
    ab[(above + i - j)[inside], j[inside]] = a[inside]
    x = la.solve_banded((below, above), ab, b)
    assert_small(a @ x - b, abs(a) @ abs(x))


def test_generalised_eigenvectors_are_orthonormal_under_b():
    a, other = hard_matrices(np.complex128)[[11, 0]]
    b = other @ adjoint(other) + np.eye(N)
    w, v = la.eigh(1e100 * a, b=b)
    assert_small(adjoint(v) @ b @ v - np.eye(N), b)
    np.testing.assert_allclose([w, la.eigvalsh(1e100 * a, b=b)], [1e100 * sl.eigvalsh(a, b)] * 2)


def test_mistakes_are_named():
    with pytest.raises(ts.ShapeError, match="linalg.solve_banded: ab has 2 rows"):
        la.solve_banded((1, 1), np.ones((2, 3)), np.ones(3))
    with pytest.raises(ts.ShapeError, match=r"linalg.qr_append: q is \(3, 2\), and columns"):
        la.qr_append(np.eye(3, 2), np.eye(2), np.ones(2))
    with pytest.raises(ts.ShapeError, match=r"linalg.solve_sylvester: q must have the shape"):
        la.solve_sylvester(np.eye(2), np.eye(3), np.ones((3, 2)))


def test_solving_with_a_cholesky_factor_factorises_nothing_more():
    def solves(a, b):
        factor = np.linalg.cholesky(a)
        return [np.linalg.solve(x, b) for x in (factor, factor.mT, factor.conj().mT)]

    rng = np.random.default_rng(0)
    root, b = rng.normal(size=(2, 3, 3, 2)) @ [1, 1j], rng.normal(size=3)
    a = root @ root.conj().mT
    program = ts.jit(solves).trace(a, b)
    assert "lu" not in {node.primitive.name for node in program.graph.walk()}
    np.testing.assert_allclose(program(a, b), solves(a, b), rtol=1e-10)
