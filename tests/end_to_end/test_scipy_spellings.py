"""Code that is written for SciPy gives the same results under `jit`."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sl
import scipy.ndimage
import scipy.signal
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import scipy.special
import scipy.stats

import tensmith as ts

RNG = np.random.default_rng(0)
A, X = RNG.normal(size=(4, 4)) + 4 * np.eye(4), RNG.uniform(0.1, 0.9, 4)
ROWS, COLUMNS = np.array([0, 1, 3, 3]), np.array([2, 1, 0, 0])
EDGES = sp.coo_array(np.eye(4) - np.eye(4, k=1))


def functions(a, x):
    theirs = [getattr(scipy.special, name) for name in ts.special.__all__]
    ufuncs = [f for f in theirs if isinstance(f, np.ufunc)]
    return [
        *(f(*[x] * f.nin) for f in ufuncs),
        scipy.special.sph_harm_y(3, -1, x, 0.5),
        scipy.special.logsumexp(a, axis=1),
        scipy.special.softmax(a),
        np.i0(x),
    ]


def distributions(a, x):
    stats = scipy.stats
    return [
        stats.t.logpdf(x, df=3, scale=x[0]),
        stats.norm(x[0], 2).cdf(x),
        stats.gamma(2, scale=3).logpdf(x),
        stats.poisson.logpmf([0, 1, 2, 3], x),
        stats.dirichlet.logpdf(x / x.sum(), [1, 2, 3, 4]),
        stats.dirichlet(X).logpdf(x / x.sum()),
        stats.multivariate_normal.logpdf(a, x, a @ a.T),
        stats.multivariate_normal(X, A @ A.T).logpdf(x),
        stats.multivariate_normal(cov=np.tril(a @ a.T)).logpdf(x=x),
    ]


def dense(a, x):
    gram = a @ a.T
    return [
        sl.solve_triangular(a, x),
        *(sl.solve(a, x, assume_a=kind) for kind in ("gen", "sym", "pos")),
        sl.solve_banded((1, 2), a, x),
        sl.solve_sylvester(a, gram, a),
        sl.lstsq(a[:, :2], x),
        sl.pinv(a[:3]),
        sl.qr(a[:, :3], pivoting=True),
        sl.qr(a[:, :3], mode="r"),
        sl.eigh(a, gram, eigvals_only=True),
        sl.eigvalsh(a, lower=False),
        sl.eigvalsh(gram, subset_by_index=[1, 2]),
        sl.svd(a, compute_uv=False, lapack_driver="gesvd"),
        sl.sqrtm(gram),
        np.sort(np.diag(sl.schur(gram)[0])),
        sl.block_diag(a, x),
        sl.toeplitz(x),
    ]


def signals(a, x):
    return [
        scipy.signal.convolve(x, a[0], mode="same"),
        scipy.signal.correlate(a, a[:2], "valid", "direct"),
        scipy.signal.convolve2d(a, A[:2, :3], boundary="wrap"),
        scipy.signal.correlate2d(A, a[:2, :2], mode="same"),
        scipy.ndimage.map_coordinates(A, [5 * x, x], order=1, mode="nearest"),
        scipy.ndimage.map_coordinates(ROWS, [x], float, order=1, prefilter=False),
        scipy.fft.dct(a, norm="ortho", axis=0),
        scipy.fft.idct(x, 1),
    ]


def sparse(a, x):
    assembled = sp.coo_matrix((x, (ROWS, COLUMNS)), shape=(4, 4)).tocsr()
    stiffness = EDGES.T @ sp.diags_array(x) @ EDGES
    band = sp.diags([x[1:], 5, -x[1:]], [-1, 0, 1], format="csc")
    operator = spl.LinearOperator((4, 4), matvec=lambda v: A @ v, dtype=float)
    return [
        assembled * x,
        sp.csc_array((x, ROWS, [0, 2, 4])).toarray(),
        EDGES.dot(x),
        EDGES.multiply(a).toarray(),
        spl.cg(stiffness, X, rtol=1e-13),
        spl.gmres(band, x, rtol=1e-13),
        spl.gmres(operator, x, rtol=1e-13),
        spl.gmres(spl.aslinearoperator(EDGES), x, rtol=1e-13),
    ]


@pytest.mark.parametrize("f", [functions, distributions, dense, signals, sparse])
def test_the_results_are_scipys(f):
    # Compiling would show nothing that the functions' own tests do not.
    found, expected = ts.jit(f, check=True)(A, X), f(A, X)
    for ours, theirs in zip(*map(ts.tree_leaves, (found, expected)), strict=True):
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13)


@pytest.mark.parametrize(
    "f, name",
    [
        (lambda x: scipy.special.zeta(x), "scipy.special.zeta"),
        (lambda x: scipy.special.jv(2, x), "scipy.special.jv"),
        (lambda x: scipy.stats.t.cdf(x, 3), "scipy.stats.t.cdf"),
        (lambda x: scipy.stats.Normal().pdf(x), "scipy.stats.StandardNormal.pdf"),
        (lambda x: sl.logm(np.outer(x, x)), "scipy.linalg.logm"),
        (lambda x: spl.spsolve(sp.diags(x), X), "scipy.sparse.linalg.spsolve"),
        (lambda x: scipy.ndimage.convolve(x, X), "scipy.ndimage.convolve"),
        (lambda x: sp.csr_array(np.outer(x, x)), "scipy.sparse.csr_array"),
    ],
)
def test_what_is_lacking_is_named_with_the_line(f, name):
    with pytest.raises(ts.TraceError, match=f"^{name}: .*test_scipy_spellings.py:"):
        ts.jit(f)(X)


def test_a_square_root_that_scipy_would_make_complex_raises():
    with pytest.raises(ts.ArgumentError, match="no real principal square root; pass A . 0j"):
        ts.jit(lambda a: sl.sqrtm(a), check=True)(-np.eye(2))


def test_a_traced_polynomial_must_have_its_degree():
    assert ts.roots([0, 2, -4]).tolist() == [2]
    with pytest.raises(ts.ArgumentError, match="roots: the leading coefficient is 0"):
        ts.jit(lambda p: np.roots(p), check=True)(np.array([0.0, 2, -4]))
