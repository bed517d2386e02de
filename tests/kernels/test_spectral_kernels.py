"""The compiled eigenvalue and singular value decompositions, measured as LAPACK measures its own.

Each ratio is an error over `n * eps * norm`. LAPACK's tests accept 20 to 50.
"""

import functools

import numpy as np
import pytest

import tensmith as ts
from tests.support.spectral_matrices import adjoint, hard_matrices, random

la = ts.linalg
LIMIT = 8
DTYPES = [np.float64, np.complex128, np.float32, np.complex64]


def widened(*arrays):
    return [x.astype(np.result_type(x.dtype, np.float64)) for x in arrays]


def norm(a):
    return np.abs(a).sum(-2).max(-1, initial=0)


def assert_small(error, size, a):
    bound = LIMIT * max(a.shape[-2:]) * np.finfo(a.dtype).eps * size
    assert (error <= bound).all(), (a.shape, np.flatnonzero(~(error <= bound)), error / bound)


def assert_orthonormal(q, a):
    assert_small(norm(adjoint(q) @ q - np.eye(q.shape[-1])), 1, a)


def assert_same_values(found, expected, a):
    assert_small(np.abs(found - expected).max(-1, initial=0), norm(widened(a)[0]), a)


def check_eigh(a, factors, values):
    assert [x.dtype for x in (*factors, values)] == [a.real.dtype, a.dtype, a.real.dtype]
    whole, w, v = widened(a, *factors)
    whole = (whole + adjoint(whole)) / 2
    assert_small(norm(whole @ v - v * w[..., None, :]), norm(whole), a)
    assert_orthonormal(v, a)
    for found in (w, values):
        assert (np.diff(found) >= 0).all()
        assert_same_values(found, np.linalg.eigvalsh(whole), a)


def check_svd(a, factors, values):
    whole, u, s, vh = widened(a, *factors)
    k = min(a.shape[-2:])
    assert_small(norm((u[..., :k] * s[..., None, :]) @ vh[..., :k, :] - whole), norm(whole), a)
    assert_orthonormal(u, a)
    assert_orthonormal(adjoint(vh), a)
    for found in (s, values):
        assert (np.diff(found) <= 0).all() and (found >= 0).all()
        assert_same_values(found, np.linalg.svdvals(whole), a)


def check_eig(a, factors, values):
    whole, w, v = widened(a, *factors)
    assert_small(norm(whole @ v - v * w[..., None, :]), norm(whole) * norm(v), a)
    assert_small(np.abs(np.linalg.norm(v, axis=-2) - 1).max(-1, initial=0), 1, a)
    assert_small(np.abs(values.sum(-1) - np.trace(whole, 0, -2, -1)), 4 * norm(whole), a)
    if a.dtype.kind == "f":
        np.testing.assert_array_equal(np.sort_complex(values), np.sort_complex(values.conj()))
        assert not (v.imag * (w.imag == 0)[..., None, :]).any()


KINDS = {
    "eigh": (lambda a: (la.eigh(a), la.eigvalsh(a)), check_eigh),
    "svd": (lambda a: (la.svd(a), la.svdvals(a)), check_svd),
    "thin svd": (lambda a: (la.svd(a, full_matrices=False), la.svdvals(a)), check_svd),
    "eig": (lambda a: (la.eig(a), la.eigvals(a)), check_eig),
}


@functools.cache
def for_all_sizes(kind, dtype):
    shape = ("b", "m", "n") if "svd" in kind else ("b", "n", "n")
    return ts.jit(KINDS[kind][0]).trace(ts.Spec(shape, dtype)).prepare(dynamic=True)


SQUARES = [(n, n) for n in (0, 1, 2, 3, 5, 15, 16, 17, 33, 70)]
OBLONGS = [(0, 3), (3, 0), (1, 6), (6, 1), (4, 7), (40, 19), (35, 66)]
DYNAMIC = [
    *((kind, dtype) for kind in ("eigh", "svd") for dtype in DTYPES[:3]),
    *(("eig", dtype) for dtype in (np.float64, np.complex64)),
]


@pytest.mark.parametrize(("kind", "dtype"), DYNAMIC)
def test_hard_matrices_of_any_size(kind, dtype):
    for shape in SQUARES + OBLONGS * (kind == "svd"):
        a = hard_matrices(*shape, dtype)
        KINDS[kind][1](a, *for_all_sizes(kind, dtype)(a))


def spoiled(a):
    """Put NaN or an infinity in every other matrix."""
    a = a[:6].copy()
    a[0, -1, 0], a[2, 0, 0], a[4] = np.nan, np.inf, np.nan
    return a


def check_nan_stays_in_its_matrix(f, a):
    """The other matrices must give the very bits that they give without it."""
    clean = np.concatenate([a[:6], a[6:]])
    dirty = np.concatenate([spoiled(a), a[6:]])
    for found, expected in zip(*(ts.tree_leaves(f(x)) for x in (dirty, clean)), strict=True):
        assert np.isnan(found[:6:2]).all()
        np.testing.assert_array_equal(found[1::2], expected[1::2])


@pytest.mark.parametrize("kind", ["eigh", "svd", "eig"])
def test_nan_gives_nan_in_that_matrix_alone(kind):
    for n in (1, 4, 40):
        for f in (for_all_sizes(kind, np.float64), KINDS[kind][0]):
            check_nan_stays_in_its_matrix(f, random((6, n, n), np.float64))


@pytest.mark.parametrize(
    "cases",
    [
        [("eigh", 1, 1, "f8"), ("eigh", 2, 2, "c16"), ("eigh", 3, 3, "f8"), ("eigh", 16, 16, "f8")],
        [("eigh", 7, 7, "c8"), ("svd", 2, 2, "f8"), ("svd", 1, 3, "c16"), ("svd", 4, 3, "f4")],
        [("thin svd", 16, 16, "f8"), ("svd", 5, 9, "c16"), ("thin svd", 11, 6, "f4")],
    ],
)
def test_hard_matrices_in_lanes(cases):
    compiled = ts.jit(lambda *xs: [KINDS[c[0]][0](x) for c, x in zip(cases, xs, strict=True)])
    stacks = [hard_matrices(*case[1:]) for case in cases]
    for case, a, results in zip(cases, stacks, compiled(*stacks), strict=True):
        KINDS[case[0]][1](a, *results)
    for i, a in enumerate(stacks):
        check_nan_stays_in_its_matrix(lambda x: compiled(*stacks[:i], x, *stacks[i + 1 :])[i], a)


def test_single_small_matrices_inside_a_loop():
    cases = [("eigh", 3, 3), ("eigh", 9, 9), ("svd", 2, 3), ("thin svd", 13, 6), ("eig", 4, 4)]

    def step(count, xs):
        return count + 1, [KINDS[c[0]][0](x) for c, x in zip(cases, xs, strict=True)]

    stacks = [hard_matrices(*case[1:], np.float64) for case in cases]
    _, found = ts.jit(lambda xs: ts.scan(step, 0, xs))(stacks)
    for case, a, results in zip(cases, stacks, found, strict=True):
        KINDS[case[0]][1](a, *results)


def test_large_matrices_alone():
    a, b = random((203, 203), np.float64), random((300, 130), np.float64)
    low_rank = a[:, :9] @ a[:, :9].T
    compiled = ts.jit(lambda a, b: (KINDS["eigh"][0](a), KINDS["thin svd"][0](b)))
    for x, y in ((a, b), (low_rank, b[:, :5] @ b[:5])):
        of_x, of_y = compiled(x, y)
        check_eigh(x, *of_x)
        check_svd(y, *of_y)


@pytest.mark.parametrize(("kind", "dtype"), [case for case in DYNAMIC if case[1] != np.float32])
def test_compiled_and_uncompiled_vectors_have_the_same_phases(kind, dtype):
    a = random((3, 20, 20), dtype, 5)
    found, expected = for_all_sizes(kind, dtype)(a), KINDS[kind][0](a)
    for x, y in zip(ts.tree_leaves(found), ts.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=1e4 * np.finfo(dtype).eps)


def test_diagonal_matrices_are_exact():
    for n in (3, 40):
        values = np.where(np.arange(n) % 5 == 1, 0, 10.0 ** -np.arange(n)) * (-1) ** np.arange(n)
        a = np.diag(values)[None]
        (w, v), _ = for_all_sizes("eigh", np.float64)(a)
        (_, s, _), _ = for_all_sizes("svd", np.float64)(a)
        np.testing.assert_array_equal(w[0], np.sort(values))
        np.testing.assert_array_equal(s[0], np.sort(abs(values))[::-1])
        assert set(v.ravel()) == {0, 1}


def test_eig_balances_and_finds_hidden_triangles():
    scales, plain = 10.0 ** np.array([0, 60, -60, 120]), random((4, 4), np.float64)
    jordan = (2 * np.eye(4) + np.eye(4, k=1))[[2, 0, 3, 1]][:, [2, 0, 3, 1]]
    _, values = for_all_sizes("eig", np.float64)(
        np.array([plain * scales / scales[:, None], jordan])
    )
    np.testing.assert_allclose(values[0], la.eigvals(plain), rtol=1e-13)
    np.testing.assert_array_equal(values[1], 2)
