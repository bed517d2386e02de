"""One or more cases for each function of `ts.linalg`, with what NumPy or SciPy computes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg as sl

import tensmith as ts
from tensmith import linalg as la

nl = np.linalg
DTYPES = [np.float64, np.complex128, np.float32, np.complex64]


class Case(NamedTuple):
    """`operands` spells each operand: see `SHAPES`. `theirs` takes one batch element."""

    name: str
    operands: str
    ours: Callable
    theirs: Callable

    @property
    def function(self):
        return self.name.partition("-")[0]


# General, positive definite (give or take a skew part), tall, wide, right-hand sides, vectors.
SHAPES = {"a": "nn", "p": "nn", "t": "mn", "w": "nm", "b": "nr", "v": "n", "x": "3"}


def normal(rng, shape, dtype):
    x = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    return np.asarray(x).astype(dtype)


def adjoint(a):
    return a.conj().mT


def operand(rng, letter, batch, n, dtype):
    """Return a random operand that is well conditioned, and makes LU exchange rows."""
    sizes = {"n": n, "m": n + 2, "r": 2, "3": 3}
    x = normal(rng, (*batch, *(sizes[axis] for axis in SHAPES[letter])), dtype)
    if letter == "p":
        x = (x @ adjoint(x) + x / 8) / max(n, 1) + 2 * np.eye(n)
    if letter == "a":
        x = x / (1 + nl.matrix_norm(x, keepdims=True)) + 2 * np.roll(np.eye(n), 1, 0)
    return x.astype(dtype)


def operands(case, batch, n, dtype):
    rng = np.random.default_rng(list(case.name.encode()))
    return [operand(rng, letter, batch, n, dtype) for letter in case.operands]


def hermitian(a):
    return (a + adjoint(a)) / 2


def exponential(a):
    """Sum the series in extended precision. SciPy's `expm` can be hundreds of roundings off."""
    term = total = np.eye(len(a), dtype=np.result_type(a, np.longdouble))
    for power in range(1, 25):
        term = term @ a / (8 * power)
        total = total + term
    return nl.matrix_power(total, 8).astype(a.dtype)


def permuted_lu(a, p_indices=False):
    """Give `p` one dtype at every size. SciPy picks another for a 1x1 matrix."""
    p, lower, upper = sl.lu(a, p_indices=p_indices)
    return p.real.astype(np.int32 if p_indices else a.real.dtype), lower, upper


def column(solver):
    """Give a solver a stack of vectors, which it would take for a matrix."""
    return lambda a, v: solver(a, v[..., None])[..., 0]


def triangular(name, **options):
    return Case(
        f"solve_triangular-{name}",
        "pb",
        lambda a, b: la.solve_triangular(a, b, **options),
        lambda a, b: sl.solve_triangular(a, b, **options),
    )


def with_options(name, letters, module, *args, **options):
    ours, theirs = getattr(la, name), getattr(module, name)
    label = "-".join(map(str, [name, letters, *args, *options.values()]))
    return Case(
        label,
        letters,
        lambda *xs: ours(*xs, *args, **options),
        lambda *xs: theirs(*xs, *args, **options),
    )


def factored(name, letters, factor, solver, **options):
    return Case(
        f"{solver}-{name}",
        letters,
        lambda a, b: getattr(la, solver)(factor(la, a), b, **options),
        lambda a, b: getattr(sl, solver)(factor(sl, a), b, **options),
    )


DIRECT = [
    Case("cholesky", "p", la.cholesky, lambda a: nl.cholesky(hermitian(a))),
    Case(
        "cholesky-upper",
        "p",
        lambda a: la.cholesky(a, upper=True),
        lambda a: nl.cholesky(hermitian(a), upper=True),
    ),
    Case("cho_factor", "p", lambda a: la.cho_factor(a)[0], lambda a: np.triu(sl.cho_factor(a)[0])),
    factored("upper", "pb", lambda module, a: module.cho_factor(a), "cho_solve"),
    factored("lower", "pb", lambda module, a: module.cho_factor(a, True), "cho_solve"),
    *(Case(f"lu-{letter}", letter, la.lu, permuted_lu) for letter in "atw"),
    with_options("lu", "t", sl, permute_l=True),
    Case("lu-indices", "a", lambda a: la.lu(a, p_indices=True), lambda a: permuted_lu(a, True)),
    with_options("lu_factor", "a", sl),
    *(factored(t, "ab", lambda m, a: m.lu_factor(a), "lu_solve", trans=t) for t in range(3)),
    triangular("lower", lower=True),
    triangular("upper-transposed", lower=False, trans=1),
    triangular("unit-adjoint", lower=True, trans="C", unit_diagonal=True),
    with_options("solve", "ab", nl),
    Case("solve-vector", "av", column(la.solve), nl.solve),
    with_options("inv", "a", nl),
    with_options("det", "a", nl),
    with_options("slogdet", "a", nl),
    *(with_options("qr", letter, nl) for letter in "atw"),
    with_options("qr", "t", nl, mode="complete"),
    with_options("qr", "w", nl, mode="r"),
    Case("expm", "a", la.expm, exponential),
]
COMPOSITE = [
    *(with_options("matrix_power", "a", nl, n) for n in (0, 1, 5, -2)),
    *(with_options("matrix_norm", "t", nl, ord=order) for order in ("fro", 1, -1, np.inf)),
    *(with_options("vector_norm", "v", nl, axis=-1, ord=p) for p in (0, 1, 2, 3, -1.5, np.inf)),
    with_options("vector_norm", "t", nl, axis=(-1, -2), keepdims=True),
    with_options("norm", "t", nl, -np.inf, (-1, -2), True),
    with_options("norm", "t", nl, None, -2),
    with_options("cross", "xx", nl),
    with_options("diagonal", "t", nl, offset=-1),
    with_options("trace", "w", nl, offset=1),
    with_options("matrix_transpose", "t", nl),
    with_options("matmul", "tb", nl),
    with_options("vecdot", "vv", nl),
]
# These take no batch.
SINGLE = [
    with_options("outer", "vx", nl),
    with_options("tensordot", "tb", nl, axes=1),
    with_options("solve", "av", nl),
    with_options("norm", "t", nl),
]


def recomposed(u, s, vh, *_):
    return (u * s[..., None, :]) @ vh


def residual(a, w, v):
    return a @ v - v * w[..., None, :] + 1


# The spectral functions have tests of their own. These are results that no sign or order changes.
SPECTRAL = [
    *(with_options("matrix_norm", "t", nl, ord=order) for order in ("nuc", 2, -2)),
    *(with_options(name, "t", nl) for name in ("svdvals", "pinv", "matrix_rank")),
    Case("eigvalsh", "p", la.eigvalsh, lambda a: nl.eigvalsh(hermitian(a))),
    Case("eigh", "p", lambda a: abs(la.eigh(a)[1]), lambda a: abs(nl.eigh(hermitian(a))[1])),
    Case(
        "eigh_apply", "p", lambda a: la.eigh_apply(ts.exp, a), lambda a: exponential(hermitian(a))
    ),
    Case("eigvals", "a", lambda a: ts.prod(la.eigvals(a), -1), lambda a: nl.det(a + 0j)),
    Case("eig", "a", lambda a: residual(a, *la.eig(a)), lambda a: np.ones_like(a + 0j)),
    Case("svd", "t", lambda a: recomposed(*la.svd(a, full_matrices=False)), np.copy),
    Case("svd_truncated", "t", lambda a: recomposed(*la.svd_truncated(a, a.shape[-1])), np.copy),
    Case("lstsq", "tt", lambda a, b: la.lstsq(a, b)[0], lambda a, b: nl.lstsq(a, b)[0]),
]
CASES = [*DIRECT, *COMPOSITE, *SINGLE, *SPECTRAL]


def expected(case, arrays):
    """Return the reference results as a list, looping over the batch."""
    batch = arrays[0].shape[: arrays[0].ndim - len(SHAPES[case.operands[0]])]
    each = [ts.tree_leaves(case.theirs(*(x[i] for x in arrays))) for i in np.ndindex(batch)]
    return [np.reshape(parts, batch + np.shape(parts[0])) for parts in zip(*each, strict=True)]


def assert_close(got, wanted, label="", ulps=200):
    """Compare trees leaf by leaf, each to `ulps` roundings of its largest entry."""
    for x, y in zip(ts.tree_leaves(got), ts.tree_leaves(wanted), strict=True):
        y = np.asarray(y)
        assert (x.shape, x.dtype) == (y.shape, y.dtype), label
        eps = np.finfo(y.dtype).eps if y.dtype.kind in "fc" else 0
        tolerance = ulps * eps * np.max(abs(y), initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance, equal_nan=False, err_msg=label)
