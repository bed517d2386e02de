"""Code that builds, changes and asks about SciPy's sparse matrices means the same under `jit`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import tensmith as ts

RNG = np.random.default_rng(0)
X, FREE = RNG.uniform(0.1, 0.9, 5), np.array([0, 2, 3])
S = sp.csr_array(RNG.normal(size=(5, 5)) * (RNG.random((5, 5)) < 0.4) + 4 * np.eye(5))
DUPLICATED = sp.coo_array(([1.0, -3, 2], ([0, 0, 1], [1, 1, 2])), (5, 5))


def written(_, x):
    a, b, c = S.copy(), S.copy(), sp.csr_array((x * 1, (range(5), range(5))))
    alias = b
    a.data[:5] = x
    a.data = a.data + 1
    b *= x[0]
    c.data *= 2
    for k in range(5):
        c.data[k] += k
    return a, a @ np.ones(5), alias @ x, c.diagonal()


def carried(_, x):
    a = S * x[0]
    for i in range(100):
        a = a * x[1] / X[1]
        if x[0] > 0.01 * i:
            a *= 1.01
    return a @ x


def rearranged(_, x):
    a = S * x[0]
    return [
        a[FREE][:, FREE],
        a[1:3, ::2],
        a[1, 1],
        a[FREE, FREE[::-1]],
        sp.vstack([a, S]),
        sp.bmat([[a, S], [None, np.outer(x, x)]]),
        sp.tril(a, -1, format="csr"),
        sp.kron(sp.eye(2), a),
        sp.spdiags(np.array([x, x, x]), [-1, 0, 2], 4, 6),
    ]


def merged(given, x):
    a, total = DUPLICATED * x[0], S * x[0] + S
    return [
        *(total.data, total.nnz, total.mean(0), total.trace()),
        *(a**2, abs(a), a.multiply(S), sp.csr_matrix(total) ** 2),
        *(abs(given - given.T), given.multiply(DUPLICATED)),
    ]


def asked_for_its_class(given, x):
    tests = sp.issparse(given), isinstance(given, sp.csr_array), sp.isspmatrix(given)
    return np.array(tests) * x[0]


def products_of_an_argument(given, x):
    normal = given.T @ sp.diags_array(x) @ given + 2 * sp.eye_array(5)
    return spl.cg(normal, x, rtol=1e-13), x @ (given @ given), (S - given @ given).T.toarray()


def operators(given, x):
    def shifted(v):
        out = np.zeros(5)
        out[1:] = v[:-1]
        return 3 * v + out * x

    return [
        spl.gmres(spl.LinearOperator((5, 5), shifted), np.ones(5), rtol=1e-13),
        spl.gmres(2 * spl.aslinearoperator(given), x, rtol=1e-13),
        spl.aslinearoperator(S).matvec(x),
    ]


@pytest.mark.parametrize(
    "f",
    [written, carried, rearranged, merged, asked_for_its_class, products_of_an_argument, operators],
)
def test_the_results_are_scipys(f):
    results = ts.jit(f, check=True)(S, X), f(S, X)
    for pair in zip(*(ts.tree_leaves(x, sp.issparse) for x in results), strict=True):
        ours, theirs = (x.toarray() if sp.issparse(x) else x for x in pair)
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13)


@pytest.mark.parametrize(
    "f, message",
    [
        (lambda a, x: (a + a).nnz * x, "its nnz is not SciPy's"),
        (lambda a, x: sp.csr_matrix(a).sum(0) * x[:, None], "SciPy gives an np.matrix"),
    ],
)
def test_a_difference_from_scipy_is_warned_of(f, message):
    with pytest.warns(UserWarning, match=f"{message}.*test_scipy_sparse.py"):
        ts.jit(f).trace(S, X)


@pytest.mark.parametrize(
    "f, kind, message",
    [
        (lambda a, x: a[1:], ts.TraceError, "close over the matrix"),
        (lambda a, x: (S * x[0])[7, 1], ts.IndexingError, "out of range"),
        (lambda a, x: a.setdiag(x), AttributeError, "scipy.sparse.csr_array.setdiag is not"),
        (lambda a, x: (a @ a).diagonal(), AttributeError, "close over the matrices"),
        (
            lambda a, x: scipy.optimize.brentq(lambda t: t - x[0], 0, 1),
            ts.TraceError,
            "^scipy.optimize.brentq: tensmith has no such function",
        ),
    ],
)
def test_what_is_lacking_is_named(f, kind, message):
    with pytest.raises(kind, match=message):
        ts.jit(f).trace(S, X)
