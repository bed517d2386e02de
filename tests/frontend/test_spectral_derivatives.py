"""Derivatives of eigenvalues, singular values and the functions built on them."""

import numpy as np
import pytest
import scipy.linalg

import tensmith as ts
from tests.support.derivative_checks import check_derivatives
from tests.support.spectral_matrices import adjoint, hermitian_with, random, unitary

la = ts.linalg


def flat(outputs):
    return ts.concatenate([ts.reshape(x, (-1,)) for x in ts.tree_leaves(outputs)])


def thin_svd(a, **options):
    return la.svd(a, full_matrices=False, **options)


def rebuilt(u, s, vh, *_):
    return (u * s[..., None, :]) @ vh


SMOOTH = {
    "eigh": (la.eigh, (2, 4, 4)),
    "eigh lower": (lambda a: la.eigh(a, UPLO="L"), (3, 3)),
    "eigvalsh": (la.eigvalsh, (4, 4)),
    "eigh_apply": (lambda a: la.eigh_apply(ts.sin, a), (2, 3, 3)),
    "eigh_apply complex": (lambda a: la.eigh_apply(lambda w: ts.exp(1j * w), a), (3, 3)),
    "svd square": (la.svd, (2, 3, 3)),
    "svd tall": (thin_svd, (5, 3)),
    "svd wide": (thin_svd, (2, 4)),
    "svd full tall": (la.svd, (4, 3)),
    "svd full wide": (la.svd, (2, 3)),
    "svdvals": (la.svdvals, (3, 4)),
    "svd_truncated": (lambda a: la.svd_truncated(a, 2)[:3], (5, 4)),
    "svd_truncated padded": (lambda a: la.svd_truncated(a, 4)[:3], (2, 3)),
    "eig": (la.eig, (2, 4, 4)),
    "eigvals": (la.eigvals, (3, 3)),
    "pinv tall": (la.pinv, (2, 4, 2)),
    "pinv wide": (la.pinv, (3, 5)),
    "pinv truncating": (lambda a: la.pinv(a, rtol=0.5), (5, 4)),
    "lstsq": (lambda a: la.lstsq(a[:, :3], a[:, 3:])[:2], (5, 5)),
    "lstsq wide": (lambda a: la.lstsq(a[:, :4], a[:, 4])[0], (2, 5)),
}


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("name", SMOOTH)
def test_against_finite_differences(name, dtype):
    f, shape = SMOOTH[name]
    check_derivatives(f, [random(shape, dtype, 1)])


def with_singular_values(values, m, n, dtype):
    k = len(values)
    return (unitary(m, dtype, 2)[:, :k] * values) @ unitary(n, dtype, 3)[:k]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([2, 2, 5, 5], np.complex128), ([3, 3, 3, 3], np.float64), ([1, 1, 1, 4], np.float64)],
)
def test_matrix_functions_are_smooth_at_ties(values, dtype):
    check_derivatives(lambda a: la.eigh_apply(ts.log, a), [hermitian_with(values, dtype)])
    a = with_singular_values(values, 5, 4, dtype)
    check_derivatives(la.pinv, [a])
    check_derivatives(lambda x: la.lstsq(x, np.arange(5.0))[:2], [a])


def test_eigh_apply_at_a_tie_in_what_it_closes_over_too():
    def f(x):
        return la.eigh_apply(lambda w: ts.exp(w * x[3, 0]), x[:3])

    check_derivatives(f, [np.vstack([np.diag([2.0, 2.0, 1.0]), [[0.7, 0, 0]]])])


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-13, 1e-10, 1e-7, 1e-5, 1e-3])
def test_eigh_apply_near_a_tie(gap):
    a, direction = hermitian_with([1, 1 + gap, -0.5], np.float64), random((3, 3), np.float64, 4)
    direction += direction.T
    found = ts.jvp(lambda x: la.eigh_apply(ts.exp, x), (a,), (direction,))[1]
    np.testing.assert_allclose(found, scipy.linalg.expm_frechet(a, direction)[1], atol=1e-9)


def test_eigh_apply_where_the_slope_cancels():
    def loss(a):
        return la.eigh_apply(lambda w: w * ts.log(w / 0.7) - w, a)[0, 1]

    found = ts.grad(loss)(hermitian_with([0.7] * 5, np.float64))
    np.testing.assert_allclose(found, 0, atol=1e-14)


def test_eigh_apply_of_a_step_keeps_a_small_gap():
    def loss(a):
        return la.eigh_apply(lambda w: ts.where(w > 0, 1.0, 0.0), a)[0, 1]

    assert ts.grad(loss)(np.diag([-1e-9, 1e-9, 1]))[0, 1] == pytest.approx(0.25e9)


def test_eigh_apply_of_a_function_that_mixes_eigenvalues_is_right_or_nan():
    def f(a):
        return la.eigh_apply(ts.nn.softmax, a)

    check_derivatives(f, [random((3, 3), np.float64, 1)])
    assert np.isnan(ts.grad(lambda a: f(a)[0, 1])(np.diag([1.0, 1.0, 2.0]))[0, 1])


def test_pinv_of_constant_rank_with_ties_among_the_zeros():
    def f(x):
        return la.pinv(x[:5] @ adjoint(x[5:]))

    check_derivatives(f, [np.vstack([unitary(5, float, 1)[:, :2], unitary(4, float, 2)[:, :2]])])


def top_vector_product(a, i, j):
    v = la.eigh(a).eigenvectors[:, -1]
    return v[i] * v[j]


def test_ties_that_nothing_depends_on_leak_nothing():
    for dtype in (np.float64, np.complex128):
        a = hermitian_with([2, 2, 2, 6], dtype)
        check_derivatives(lambda x: la.eigvalsh(x)[-1:], [a])
        check_derivatives(lambda x: la.eigh(x).eigenvectors[:, -1], [a])
        for shape in ((4, 4), (6, 4), (4, 6)):
            b = with_singular_values([3, 1, 1, 0], *shape, dtype)
            check_derivatives(lambda x: la.svdvals(x)[:1], [b])
            check_derivatives(lambda x: la.svd_truncated(x, 1)[:3], [b])


def test_ties_that_matter_give_nan_in_both_modes():
    rotated = with_singular_values([2, 2, 5], 3, 3, np.float64)
    losses = [lambda a: rebuilt(*la.svd(a))[0, 1], lambda a: top_vector_product(-a @ a.T, 0, 1)]
    for loss in losses:
        for a in (np.diag([2.0, 2.0, 5.0]), rotated):
            assert np.isnan(ts.grad(loss)(a)[0, 1])
            assert np.isnan(ts.jacfwd(loss)(a)[0, 1])
    assert np.isnan(ts.grad(lambda a: ts.real(la.eig(a)[1][0, 1]))(np.eye(2))).any()


def test_a_small_gap_is_not_broadened():
    a = np.diag([1, 1 + 2.0**-42])
    assert ts.grad(top_vector_product)(a, 0, 1)[0, 1] == 2.0**41


def test_a_defective_eigenvalue_has_no_slope():
    jordan = np.array([[1.0, 1.0], [0.0, 1.0]])
    assert np.isnan(ts.grad(lambda a: ts.real(la.eigvals(a)[0]))(jordan)).all()
    np.testing.assert_allclose(
        ts.grad(lambda a: ts.real(la.eigvals(a).sum()))(np.eye(2)), np.eye(2)
    )


def test_the_vectors_that_complete_a_basis_are_tied():
    a = random((5, 2), np.float64, 1)
    assert np.isnan(ts.grad(lambda x: la.svd(x).U[0, 3])(a)).all()
    check_derivatives(lambda x: la.svd(x).U[:, :2], [a])

    def projector(x):
        rest = la.svd(x, ties="ignore").U[:, 2:]
        return rest @ rest.T

    check_derivatives(projector, [a])


def test_ignored_ties_are_right_when_a_symmetry_keeps_them():
    q = unitary(6, np.float64, 5)

    def projector(x):
        v = la.eigh(q @ ts.kron(x, np.eye(2)) @ q.T, ties="ignore").eigenvectors[:, :2]
        return v @ v.T

    def turned(x):
        # The tied vectors of `u` turn against those of `v`, which is no choice of basis.
        c, s = ts.cos(x[0, 0]), ts.sin(x[0, 0])
        rotation = ts.stack([ts.stack([c, s]), ts.stack([-s, c])])
        return rebuilt(*la.svd_truncated(q @ ts.kron(x, rotation), 4, ties="ignore"))

    for f in (projector, turned):
        check_derivatives(f, [random((3, 3), np.float64, 1)])


@pytest.mark.parametrize("scale", [1e-150, 1e150])
@pytest.mark.parametrize(
    ("f", "degree"),
    [
        (lambda a: la.eigh(a).eigenvectors, 0),
        (lambda a: thin_svd(a[:, :2]).U, 0),
        (lambda a: la.eig(a).eigenvectors, 0),
        (lambda a: la.eigh_apply(ts.abs, a), 1),
        (lambda a: la.pinv(a[:2]), -1),
    ],
)
def test_rules_are_scale_invariant(f, degree, scale):
    a = random((3, 3), np.complex128, 1)
    gradient = ts.grad(lambda x: ts.real(f(x)[0, 1] + f(x)[1, 0]))
    np.testing.assert_allclose(gradient(a * scale) / scale ** (degree - 1), gradient(a), atol=1e-11)


def test_the_faults_that_others_reported_compiled():
    def symmetric(a):
        return (a + a.T) / 2

    @ts.jit
    def gradients(ones, repeated, scaled, tied, deficient, complex_):
        def truncated(a):
            _, s, _, rank = la.svd_truncated(a, 4, rtol=1e-8)
            return ts.sum(s**2), rank

        def best_rank_one(a):
            u, s, vh = la.svd(a)
            return ts.sum(s[0] * ts.outer(u[:, 0], vh[0]))

        return (
            ts.grad(best_rank_one)(ones),
            ts.grad(lambda a: top_vector_product(symmetric(a), 0, 2))(repeated),
            ts.vmap(ts.grad(lambda a: top_vector_product(symmetric(a), 0, 1)))(scaled),
            ts.vmap(ts.grad(lambda a: rebuilt(*la.svd(a))[0, 1]))(tied),
            ts.grad(truncated, has_aux=True)(deficient),
            ts.grad(lambda a: la.eigvalsh(a)[-1])(complex_),
        )

    scales = np.array([1e20, 1e-20])[:, None, None]
    rotated = [
        unitary(3, float, i) @ np.diag([2, 2, 5]) @ unitary(3, float, i + 1) for i in range(99)
    ]
    ones, repeated, scaled, tied, (deficient, rank), complex_ = gradients(
        np.ones((4, 4)),
        np.diag([2.0, 2.0, 6.0]),
        scales * np.diag([1.0, 3.0]),
        np.array([np.diag([2.0, 2.0, 5.0]), *rotated]),
        np.diag([3.0, 2.0, 0.0, 0.0]),
        np.array([[2, 1j], [-1j, 2]]),
    )
    np.testing.assert_allclose(ones, np.ones((4, 4)), rtol=1e-13)
    np.testing.assert_allclose(repeated, [[0, 0, 0.125], [0, 0, 0], [0.125, 0, 0]], atol=1e-15)
    np.testing.assert_allclose(scaled * scales, [[[0, 0.25], [0.25, 0]]] * 2, atol=1e-15)
    assert np.isnan(tied[:, 0, 1]).all()
    np.testing.assert_allclose(deficient, np.diag([6, 4, 0, 0]), atol=1e-14)
    assert rank == 2
    np.testing.assert_allclose(complex_, [[0.5, 0.5j], [-0.5j, 0.5]], atol=1e-15)


def gauge_free_losses(xp, a, weights):
    """Return losses that any choice of signs and phases leaves alone, for tensmith or PyTorch."""
    square = a[:3]
    w, v = xp.linalg.eigh((square + square.conj().mT) / 2)
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    z, x = xp.linalg.eig(square)
    matrices = [
        (v * xp.exp(w)) @ v.conj().mT,
        (u[:, :2] * s[:2] ** 2) @ vh[:2],
        u @ vh,
        (x * xp.sin(z)) @ x.conj().mT,
        xp.linalg.pinv(a).mT,
    ]
    return [(m * weights[: m.shape[0]]).sum().real for m in matrices]


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_compiled_gradients_agree_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    a, weights = random((5, 3), dtype, 1), random((5, 3), dtype, 2)
    found = ts.jit(ts.grad(lambda x: sum(gauge_free_losses(ts, x, weights))))(a)
    leaf = torch.tensor(a, requires_grad=True)
    sum(gauge_free_losses(torch, leaf, torch.tensor(weights))).backward()
    np.testing.assert_allclose(found, leaf.grad.resolve_conj().numpy(), rtol=1e-9)


def test_gradients_with_sizes_left_to_run_time():
    def loss(a):
        u, s, vh = thin_svd(a)
        root = la.eigh_apply(ts.sqrt, a @ a.mT + ts.eye(a.shape[0]))
        return ts.sum(u**3) + ts.sum(vh**3) + ts.sum(s) + ts.sum(la.pinv(a)) + ts.sum(root)

    dynamic = ts.jit(ts.grad(loss)).trace(ts.Spec(("m", "n"))).prepare(dynamic=True)
    for shape in [(4, 2), (2, 4), (3, 3), (1, 1), (0, 2), (2, 0)]:
        a = random(shape, np.float64, 1)
        np.testing.assert_allclose(dynamic(a), ts.grad(loss)(a), rtol=1e-9, atol=1e-11)


def test_compiled_hessian_at_a_degenerate_excited_level():
    def energy(h):
        return la.eigvalsh(np.diag([0.0, 2.0, 2.0]) + h * np.ones((3, 3)))[0]

    assert ts.jit(ts.hessian(energy))(0.0) == pytest.approx(-2.0, rel=1e-13)
