"""What the spectral functions of `ts.linalg` return, and what they refuse."""

import numpy as np
import pytest
import scipy.linalg

import tensmith as ts
from samples import ising_renormalisation
from tests.support.spectral_matrices import adjoint, hermitian_with, random

la = ts.linalg


def assert_trees_close(found, expected, tolerance=1e-11):
    for x, y in zip(ts.tree_leaves(found), ts.tree_leaves(expected), strict=True):
        assert (x.shape, x.dtype) == (np.shape(y), np.asarray(y).dtype)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def everything(a):
    square = a @ ts.conj(a.mT)
    return [
        la.eigh_apply(ts.cos, square),
        la.eigvalsh(square),
        la.svd(a, full_matrices=False),
        la.svd_truncated(a, 2, rtol=0.3),
        la.pinv(a),
        la.matrix_rank(a),
        la.lstsq(a, ts.sum(ts.sin(a), axis=-1, keepdims=True)),
    ]


def test_vmap_is_a_loop():
    def f(a):
        return (
            everything(a),
            la.eigh(a[:3]),
            la.eig(a[:3]),
            ts.grad(lambda x: la.svd(x).Vh[0, 1])(a),
        )

    stack = random((3, 4, 3), np.float64)
    expected = ts.tree_map(lambda *xs: np.stack(xs), *map(f, stack))
    assert_trees_close(ts.vmap(f)(stack), expected)


def test_symbolic_sizes_may_be_zero_or_one():
    program = ts.jit(everything).trace(ts.Spec(("b", "m", "n"))).prepare(dynamic=True)
    for shape in [(2, 5, 3), (1, 3, 5), (2, 1, 1), (0, 3, 3), (2, 0, 3), (2, 3, 0), (1, 20, 18)]:
        a = random(shape, np.float64)
        assert_trees_close(program(a), everything(a), 1e-9)


def test_empty_and_narrow_matrices_of_known_size():
    def f(rows, columns, narrow):
        return everything(rows), la.svd(rows), la.svd(columns), everything(narrow)[2:]

    arguments = np.zeros((0, 3)), np.zeros((2, 20, 0)), random((40, 3), np.complex128)
    assert_trees_close(ts.jit(f)(*arguments), f(*arguments))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (4, 4), (1, 1), (0, 2)])
def test_least_squares_agree_with_numpy(shape, dtype):
    a, tolerance = random(shape, dtype), 1e3 * np.finfo(dtype).eps
    a[:, -1] = a[:, 0]
    assert_trees_close(la.pinv(a), np.linalg.pinv(a, rtol=None), tolerance)
    for b in (random(shape[:1], dtype, 1), random((shape[0], 2), dtype, 1)):
        x, residuals, rank, s = la.lstsq(a, b)
        expected, _, expected_rank, values = np.linalg.lstsq(a, b)
        squares = np.atleast_1d((abs(a @ expected - b) ** 2).sum(0))
        assert_trees_close((x, residuals, s), (expected, squares, values), tolerance)
        assert rank == expected_rank == la.matrix_rank(a)


def test_lstsq_broadcasts_and_keeps_its_residual_small():
    a, b = random((2, 1, 5, 3), np.float64), random((4, 5, 2), np.float64, 1)
    x, residuals, rank, s = la.lstsq(a, b)
    assert [y.shape for y in (residuals, rank, s)] == [(2, 4, 2), (2, 4), (2, 4, 3)]
    np.testing.assert_allclose(x, np.linalg.pinv(a) @ b, atol=1e-13)
    hilbert = scipy.linalg.hilbert(10)
    assert la.lstsq(hilbert, hilbert @ np.ones(10))[1] < 1e-28


def test_tolerances():
    a = np.array([np.diag([4.0, 1.0, 0.1])] * 2)
    assert la.matrix_rank(a, rtol=np.array([0.1, 0.3])).tolist() == [2, 1]
    assert la.matrix_rank(a, 0.5).tolist() == [2, 2]
    assert [la.matrix_rank(x) for x in (np.zeros(3), [1, 2], np.zeros((2, 2)))] == [0, 1, 0]
    np.testing.assert_allclose(la.pinv(a, rtol=0.1)[0], np.diag([0.25, 1, 0]))
    assert la.lstsq(np.diag([1, 3e-16]), np.ones(2), -1)[2] == 2
    assert np.isnan(la.pinv([[np.nan, 1.0]])).all()


def test_svd_truncated_has_the_shapes_of_max_rank():
    a = np.diag([3.0, 2.0, 1e-9])
    u, s, vh, rank = la.svd_truncated(a, 5, rtol=1e-8)
    assert (u.shape, s.tolist(), vh.shape, rank) == ((3, 5), [3, 2, 0, 0, 0], (5, 3), 2)
    assert not u[:, 2:].any() and not vh[2:].any()
    assert [la.svd_truncated(x, 2)[3] for x in (a, 0 * a)] == [2, 0]
    assert la.svd_truncated(a, 0)[0].shape == (3, 0)


def test_eigh_takes_the_hermitian_part_or_one_triangle():
    a = random((4, 4), np.complex128)
    np.testing.assert_allclose(la.eigvalsh(a), np.linalg.eigvalsh((a + adjoint(a)) / 2))
    np.testing.assert_allclose(la.eigh(a, "U")[0], np.linalg.eigvalsh(a, "U"))
    np.testing.assert_allclose(ts.jvp(np.linalg.eigvalsh, (a,), (a,))[0], np.linalg.eigvalsh(a))
    assert la.eigh([[1, 2], [2, 1]]).eigenvalues.dtype == np.float64


def test_the_first_large_entry_of_a_vector_is_positive():
    a = random((20, 5, 5), np.complex128)
    for v in (la.eigh(a)[1], la.eig(a)[1], la.svd(a).U, la.eigh(a.real)[1]):
        first = (abs(v) >= (1 - 1 / np.e) * abs(v).max(-2, keepdims=True)).argmax(-2, keepdims=True)
        entries = np.take_along_axis(v, first, -2)
        np.testing.assert_allclose(entries, abs(entries), atol=1e-15)


def test_eigh_apply_agrees_with_scipy():
    a = hermitian_with([0.5, 1, 1, 3], np.float64)
    np.testing.assert_allclose(la.eigh_apply(np.log, a), scipy.linalg.logm(a), atol=1e-13)
    evolution = la.eigh_apply(lambda w: ts.exp(-1j * w), a)
    np.testing.assert_allclose(evolution, scipy.linalg.expm(-1j * a), atol=1e-13)
    assert np.trace(la.eigh_apply(lambda w: w > 0.7, a)) == pytest.approx(3)


def test_check_mode_takes_no_offence_at_harmless_ties():
    def loss(a):
        return la.eigh(a)[1][0, -1] + la.svd(a).U[1, 0] + la.eigh_apply(ts.exp, a)[0, 1]

    a = np.diag([1.0, 1.0, 3.0])
    np.testing.assert_allclose(ts.jit(ts.grad(loss), check=True)(a), ts.grad(loss)(a))


WIDE = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: la.eigh(WIDE), ts.ShapeError, r"linalg.eigh: expected square .*\(2, 3\)"),
        (lambda: la.eigvals(WIDE), ts.ShapeError, "linalg.eigvals: expected square"),
        (lambda: la.svd(WIDE[0]), ts.ShapeError, "linalg.svd: expected a matrix"),
        (lambda: la.svd(WIDE, ties="broaden"), ValueError, "ties must be"),
        (lambda: la.eigh(np.eye(2), "X"), ValueError, "UPLO must be"),
        (lambda: la.svd_truncated(WIDE, -1), ValueError, "max_rank must be"),
        (lambda: la.svd_truncated(WIDE, 1.5), ValueError, "max_rank must be"),
        (lambda: ts.jit(la.svd_truncated)(WIDE, 1), ts.TraceError, "static_argnums"),
        (lambda: la.pinv(WIDE, 0.1, rtol=0.1), ValueError, "both rcond and rtol"),
        (lambda: la.pinv(WIDE, rtol=1j), ValueError, "rtol must be a real"),
        (lambda: la.matrix_rank(WIDE, rtol=WIDE), ts.ShapeError, "one for each matrix"),
        (lambda: la.lstsq(WIDE, np.ones(3)), ts.ShapeError, "the rows differ"),
        (lambda: la.lstsq(WIDE, 1.0), ts.ShapeError, "b is a scalar"),
        (lambda: la.eigh_apply(np.eye(2), ts.exp), ValueError, r"eigh_apply\(f, a\)"),
        (lambda: la.eigh_apply(ts.sum, np.eye(2)), ts.ShapeError, "one value for each"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, ts.TensmithError) and "test_spectral.py" in str(caught.value)


def test_the_ising_sample_finds_onsagers_energy(capsys):
    ising_renormalisation.main()
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(errors) == 4 and max(map(abs, errors)) < 2e-4
