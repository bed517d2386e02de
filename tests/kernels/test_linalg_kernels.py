"""The compiled factorisations on hard matrices, measured as LAPACK's own tests measure them.

A ratio is a residual over what rounding allows it. LAPACK accepts ratios under 30.
"""

import dataclasses
import functools
import platform

import numpy as np
import pytest

import tensmith as ts
from tensmith import linalg as la
from tensmith.frontend.graph import Type
from tensmith.frontend.tracing import trace_closed
from tensmith.lowering.target import TARGETS
from tests.support.compiled import run_compiled
from tests.support.linalg_cases import DTYPES, adjoint, assert_close, normal, operand

LIMIT = 5


def wide(x):
    return x.astype(np.clongdouble if max(x.shape) < 50 else np.complex128)


def norm(x):
    return abs(x).sum(-2).max(-1, initial=0)


def assert_small(residual, scale, dtype, label):
    ratio = norm(residual) / (max(residual.shape[-2:]) * np.finfo(dtype).eps)
    assert np.all(ratio <= LIMIT * scale), (label, ratio / scale)


def scales(dtype):
    """Return LAPACK's extremes, and the scales at which squares near the ends of the range."""
    info = np.finfo(dtype)
    small, middle = float(4 * info.tiny / info.eps), float(info.max) ** 0.487
    return small, 1 / small, middle, 1 / middle


def hard_matrices(m, n, dtype):
    """Return a stack of matrices, and which of them are of full rank."""
    rng, k = np.random.default_rng([m, n]), min(m, n)
    info, x = np.finfo(dtype), normal(rng, (m, n), dtype)
    left, right = np.linalg.qr(x).Q, np.linalg.qr(normal(rng, (n, k), dtype)).Q
    full = [
        x,
        (left * np.geomspace(1, 1000 * info.eps, k)) @ adjoint(right),
        x * np.geomspace(1, info.eps, m)[:, None],
        x * np.geomspace(info.eps, 1, n),
        np.eye(m, n) + np.triu(x) / n,
        *(x * scale for scale in scales(dtype)),
    ]
    deficient = [0 * x, np.ones((m, n)), x * (np.arange(n) != n // 2), x[:, :1] @ x[:1]]
    return np.array(full + deficient, dtype), slice(len(full))


def definite_matrices(n, dtype):
    rng, info = np.random.default_rng(n), np.finfo(dtype)
    q, grades = np.linalg.qr(normal(rng, (n, n), dtype)).Q, np.geomspace(1, info.eps, n)
    plain = (q * np.linspace(1, 2, n)) @ adjoint(q)
    stack = [
        plain,
        (q * np.geomspace(1, 100 * n * info.eps, n)) @ adjoint(q),
        plain * grades * grades[:, None],
        *(plain * scale for scale in scales(dtype)),
    ]
    return np.array(stack, dtype)


def factorisations(a, p, square, b):
    """`a` is any matrix, `p` is positive definite, and `square` has as many rows as `b`."""
    return {
        "lu": la.lu(a),
        "qr": la.qr(a),
        "complete": la.qr(a, mode="complete"),
        "cholesky": la.cholesky(p),
        "solve": la.solve(square, b),
        "vector": la.solve(square, b[..., :1]),
        "transposed": ts.vjp(lambda b: la.solve(square, b), b)[1](b)[0],
        "transposed vector": ts.vjp(lambda b: la.solve(square, b), b[..., :1])[1](b[..., :1])[0],
    }


def check_factorisations(function, m, n, dtype):
    (a, _), (square, regular) = hard_matrices(m, n, dtype), hard_matrices(n, n, dtype)
    p, square = definite_matrices(n, dtype), square[regular]
    b = normal(np.random.default_rng(0), (len(square), n, m), dtype)
    # Then the solutions are in range.
    b *= np.sqrt(abs(square).max((1, 2), keepdims=True))
    got = ts.tree_map(wide, function(a, p, square, b))
    a, p, square, b = map(wide, (a, p, square, b))

    order, lower, upper = got["lu"]
    assert_small(order @ lower @ upper - a, norm(a), dtype, "lu")
    assert abs(lower).max() <= 2**0.5 and np.all(order.sum(-1) == 1)
    for name in ("qr", "complete"):
        q, r = got[name]
        assert_small(q @ r - a, norm(a), dtype, name)
        assert_small(adjoint(q) @ q - np.eye(q.shape[-1]), m / q.shape[-1], dtype, name)
        assert not np.tril(r, -1).any() and not np.diagonal(r, 0, 1, 2).imag.any()
    factor = got["cholesky"]
    assert_small(factor @ adjoint(factor) - p, norm(p), dtype, "cholesky")
    assert not np.triu(factor, 1).any()
    for name in ("solve", "vector", "transposed", "transposed vector"):
        matrix, x = adjoint(square) if "transposed" in name else square, got[name]
        assert_small(matrix @ x - b[..., : x.shape[-1]], norm(matrix) * norm(x), dtype, name)


@functools.cache
def for_all_sizes(dtype):
    shapes = [("i", "m", "n"), ("j", "n", "n"), ("k", "n", "n"), ("k", "n", "m")]
    program = ts.jit(factorisations).trace(*(ts.Spec(shape, dtype) for shape in shapes))
    return program.prepare(dynamic=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_blocked(dtype):
    for m, n in [(1, 1), (2, 7), (8, 8), (17, 9), (5, 40), (33, 47), (64, 64), (73, 34), (90, 137)]:
        check_factorisations(for_all_sizes(dtype), m, n, dtype)


@pytest.mark.parametrize(
    "m, n, dtype",
    [
        (1, 1, "c16"),
        (2, 2, "f8"),
        (3, 4, "c8"),
        (4, 3, "f4"),
        (7, 11, "c16"),
        (16, 16, "f8"),
        (41, 3, "f8"),
    ],
)
def test_a_group_at_a_time(m, n, dtype):
    check_factorisations(ts.jit(factorisations), m, n, dtype)


def alone(function):
    """Compile `function` for single matrices, and run it on each element of stacks."""
    compiled = ts.jit(function)

    def run(*stacks):
        count = max(map(len, stacks))
        each = [compiled(*(stack[i % len(stack)] for stack in stacks)) for i in range(count)]
        return ts.tree_map(lambda *parts: np.array(parts), *each)

    return run


@pytest.mark.parametrize("m, n, dtype", [(6, 5, "f8"), (3, 3, "c16"), (9, 12, "f4")])
def test_one_small_matrix(m, n, dtype):
    def trimmed(a, p, square, b):
        got = alone(factorisations)(a, p, square, b)
        counts = {"lu": len(a), "qr": len(a), "complete": len(a), "cholesky": len(p)}
        return {
            name: ts.tree_map(lambda x: x[: counts.get(name, len(b))], value)
            for name, value in got.items()
        }

    check_factorisations(trimmed, m, n, dtype)


def test_uncompiled_meets_the_same_bounds():
    for dtype in DTYPES:
        check_factorisations(factorisations, 9, 6, dtype)


def arguments(batch, m, n, dtype):
    rng = np.random.default_rng(n)
    square = [operand(rng, letter, batch, n, dtype) for letter in "pa"]
    return [normal(rng, (*batch, m, n), dtype), *square, normal(rng, (*batch, n, m), dtype)]


@pytest.mark.parametrize("batch, m, n", [((), 530, 411), ((1001,), 5, 6)])
def test_work_that_threads_share(batch, m, n):
    xs, compiled = arguments(batch, m, n, np.float64), ts.jit(factorisations)
    got = compiled(*xs)
    assert_close(got, factorisations(*xs), ulps=1e4)
    assert_close(compiled(*xs), got, ulps=0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for the first x86-64")
@pytest.mark.parametrize("vector_bytes, registers", [(16, 16), (64, 32)])
def test_the_layouts_of_other_targets(vector_bytes, registers, monkeypatch):
    # LLVM splits vectors that are too wide, so any machine runs what is planned for AVX-512.
    planned = dataclasses.replace(TARGETS["x86-64"], vector_bytes=vector_bytes, registers=registers)
    monkeypatch.setitem(TARGETS, "x86-64", planned)

    def leaves(*xs):
        return ts.tree_leaves([factorisations(*xs[:4]), factorisations(*xs[4:])])

    xs = arguments((), 21, 43, np.float32) + arguments((19,), 9, 5, np.float64)
    graph = trace_closed(leaves, [Type(x.shape, x.dtype) for x in xs])
    assert_close(run_compiled(graph, *xs, target="x86-64"), leaves(*xs), ulps=1000)


@pytest.mark.parametrize("n", [3, 7, 20])
def test_failure_stays_in_its_batch_element(n):
    def results(a):
        b = np.ones((n, 3))
        lower = la.solve_triangular(a, b, lower=True)
        return [la.cholesky(a), la.solve(a, b), lower, la.inv(a), la.qr(a).R, la.lu_factor(a)[0]]

    good = operand(np.random.default_rng(n), "p", (6,), n, np.float64)
    a = good.copy()
    a[1, n // 2, n // 2] = np.nan
    a[2, -1] = a[2, :, -1] = 0
    a[3, 1, 1] = -5
    a[4, 1, 0] = np.inf
    triangle = np.tril(np.full((n, n), np.nan))
    for function in (results, ts.jit(results)):
        got = function(a)
        assert_close([x[::5] for x in got], [x[::5] for x in results(good)])
        np.testing.assert_array_equal(got[0][1:5], [triangle] * 4)
        assert all(np.isnan(x[1]).any() for x in got)
        assert not any(np.isfinite(x[2]).all() for x in got[:4])
        assert all(np.isfinite(x[2:4]).all() for x in got[4:])


def test_the_unused_triangle_is_not_read():
    def solutions(a, b):
        options = [{"lower": True}, {"lower": True, "trans": 1, "unit_diagonal": True}]
        return [
            la.solve_triangular(a[:n, :n], b[:n, :r], **chosen)
            for n, r in [(4, 2), (11, 5), (27, 1), (27, 9)]
            for chosen in options
        ]

    _, a, _, b = arguments((), 9, 27, np.float64)
    spoiled = np.where(np.tri(27), a, np.nan)
    assert_close(ts.jit(solutions)(spoiled, b), solutions(np.tril(a), b))


@pytest.mark.parametrize("batch, n", [(5, 2), (13, 8), (1, 7), (2, 33)])
def test_operands_that_are_views(batch, n):
    def results(x):
        views = [
            x[:, :n, :n].mT,
            x[::-1, n:0:-1, n:0:-1],
            x[:, ::2, ::2].mT,
            ts.broadcast_to(x[0, 1 : n + 1, 1 : n + 1], (batch, n, n)),
        ]
        pairs = zip(views, views[1:] + views[:1], strict=True)
        return [(la.cholesky(a), la.solve_triangular(a, b, lower=False)) for a, b in pairs]

    x = operand(np.random.default_rng(n), "p", (batch,), 2 * n, np.float64)
    assert_close(ts.jit(results)(x), results(x))
