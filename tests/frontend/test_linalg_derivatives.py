"""Derivatives of the direct methods, against differences, exact polynomials and PyTorch."""

import itertools

import numpy as np
import pytest

import tensmith as ts
from tensmith import linalg as la
from tests.support.derivative_checks import check_derivatives
from tests.support.linalg_cases import (
    COMPOSITE,
    DIRECT,
    SHAPES,
    adjoint,
    assert_close,
    hermitian,
    normal,
    operand,
    operands,
)


def inexact(case):
    return lambda *xs: [y for y in ts.tree_leaves(case.ours(*xs)) if y.dtype.kind in "fc"]


@pytest.mark.parametrize("case", DIRECT + COMPOSITE, ids=lambda case: case.name)
def test_both_modes_to_second_order(case):
    check_derivatives(inexact(case), operands(case, (2,), 4, np.complex128))
    check_derivatives(inexact(case), operands(case, (), 3, np.float64), order=1)


def gradient(case):
    def loss(xs):
        return sum(ts.sum(ts.real(ts.sin(y / 4 + 1))) for y in inexact(case)(*xs))

    return ts.grad(loss)


@pytest.mark.parametrize("batch, n, dtype", [((5,), 4, np.float64), ((), 17, np.complex128)])
def test_compiled_gradients(batch, n, dtype):
    cases = [case for case in DIRECT if n < 8 or case.function in ("cholesky", "solve", "qr", "lu")]
    arrays = [operands(case, batch, n, dtype) for case in cases]

    def gradients(arrays):
        return [gradient(case)(xs) for case, xs in zip(cases, arrays, strict=True)]

    for case, got, wanted in zip(cases, ts.jit(gradients)(arrays), gradients(arrays), strict=True):
        assert_close(got, wanted, case.name, ulps=1e5)


@pytest.mark.parametrize("name", ["cholesky", "lu-t", "qr-t-complete", "det-a", "solve-ab"])
def test_gradients_with_symbolic_sizes(name):
    (case,) = [case for case in DIRECT if case.name == name]
    specs = [ts.Spec(tuple(SHAPES[letter])) for letter in case.operands]
    run = ts.jit(gradient(case)).trace(specs).prepare(dynamic=True)
    trials = [operands(case, (), n, np.float64) for n in (0, 1, 5)]
    if case.operands == "t":
        trials += [[xs[0].T] for xs in trials]
    for xs in trials:
        assert_close(run(xs), gradient(case)(xs), ulps=1e4)


def leibniz(a):
    """Return the determinant as a polynomial in the entries."""
    n = len(a)
    orders = np.array(list(itertools.permutations(range(n))))
    signs = np.round(np.linalg.det(np.eye(n)[orders]))
    return ts.sum(signs * ts.prod(a[np.arange(n), orders], axis=1))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
def test_det_at_singular_matrices(n):
    rng = np.random.default_rng(n)
    stack = [rng.integers(-3, 4, (n, r)) @ rng.integers(-3, 4, (r, n)) for r in range(n + 1)]
    stack = np.array([*stack, np.eye(n, k=1), np.eye(n, k=-2), np.diag(np.arange(n))], float)

    def derivatives(function):
        return ts.vmap(lambda a: (ts.grad(function)(a), ts.hessian(function)(a)))

    wanted = derivatives(leibniz)(stack)
    assert_close(derivatives(la.det)(stack), wanted)
    if n in (3, 4):
        assert_close(ts.jit(derivatives(la.det))(stack), wanted)


def test_third_derivative_of_det_is_right_or_nan():
    rng = np.random.default_rng(0)
    direction = rng.standard_normal((4, 4))

    def third(function, a):
        for _ in range(2):
            function = lambda a, f=function: ts.jvp(f, (a,), (direction,))[1]  # noqa: E731
        return ts.grad(function)(a)

    for a in (rng.standard_normal((4, 4)), np.diag([2.0, 0.0, 3.0, 1.0])):
        assert_close(third(la.det, a), third(leibniz, a))
    assert np.isnan(third(la.det, np.diag([2.0, 0.0, 0.0, 0.0]))).any()


def test_complete_qr_where_a_reflector_is_the_identity():
    weights = np.random.default_rng(1).standard_normal((4, 4))

    def through_complement(a):
        rest = la.qr(a, mode="complete").Q[:, 2:]
        return ts.sum(weights * (rest @ rest.T))

    def through_range(a):
        return ts.sum(weights * (np.eye(4) - a @ la.solve(a.T @ a, a.T)))

    a = np.triu(weights[:, :2])
    assert_close(ts.grad(through_complement)(a), ts.grad(through_range)(a))


@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_gradients_follow_the_scale(scale):
    a = operand(np.random.default_rng(2), "p", (), 5, np.complex128)
    degrees = [
        (la.cholesky, 0.5),
        (la.inv, -1),
        (lambda a: la.qr(a).Q, 0),
        (lambda a: la.lu(a)[2], 1),
        (lambda a: la.slogdet(a).sign, 0),
    ]
    for function, degree in degrees:
        slope = ts.grad(lambda a: ts.sum(ts.real(function(a) * (1 + 2j))))
        assert_close(slope(a * scale), slope(a) * scale ** (degree - 1))


def test_solve_factors_once_for_all_derivatives():
    loss = ts.hessian(lambda a: ts.sum(la.solve(a, np.ones(5)) ** 2))
    graph = ts.jit(loss).trace(ts.Spec((5, 5))).graph
    assert [node.primitive.name for node in graph.walk()].count("lu") == 1


def test_factorisations_inside_a_scan():
    rng = np.random.default_rng(3)
    steps = operand(rng, "p", (6,), 3, np.float64)

    def step(x, a):
        q, r = la.qr(a + x)
        y = la.solve(a, la.cholesky(a + x @ x.T))
        return q @ y / 2, la.slogdet(r).logabsdet

    def scanned(steps):
        x, ys = ts.scan(step, np.eye(3), steps)
        return ts.sum(x) + ts.sum(ys)

    def unrolled(steps):
        x, total = np.eye(3), 0
        for i in range(6):
            x, y = step(x, steps[i])
            total = total + y
        return ts.sum(x) + total

    wanted = ts.value_and_grad(unrolled)(steps)
    assert_close(ts.jit(ts.value_and_grad(scanned))(steps), wanted)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_against_pytorch(dtype):
    torch = pytest.importorskip("torch")
    tl, rng = torch.linalg, np.random.default_rng(4)
    pairs = [
        ("p", la.cholesky, lambda a: tl.cholesky(hermitian(a))),
        ("ab", la.solve, tl.solve),
        ("a", la.inv, tl.inv),
        ("a", la.det, tl.det),
        ("a", la.slogdet, tl.slogdet),
        ("a", la.expm, tl.matrix_exp),
        ("t", la.qr, tl.qr),
        ("w", la.qr, tl.qr),
        ("t", lambda a: la.lu(a)[1:], lambda a: tl.lu(a)[1:]),
        ("w", lambda a: la.lu(a)[1:], lambda a: tl.lu(a)[1:]),
        (
            "pb",
            lambda a, b: la.solve_triangular(a, b, lower=True, trans=2),
            lambda a, b: tl.solve_triangular(adjoint(a.tril()), b, upper=True),
        ),
    ]
    for letters, ours, theirs in pairs:
        xs = [operand(rng, letter, (2,), 5, dtype) for letter in letters]
        ys, pullback = ts.vjp(lambda *xs: ts.tree_leaves(ours(*xs)), *xs)
        seeds = [normal(rng, y.shape, y.dtype) for y in ys]
        tensors = [torch.tensor(x, requires_grad=True) for x in xs]
        results = theirs(*tensors)
        results = list(results) if isinstance(results, tuple) else [results]
        loss = sum(
            (torch.tensor(seed).conj() * y).real.sum()
            for seed, y in zip(seeds, results, strict=True)
        )
        wanted = [g.resolve_conj().numpy() for g in torch.autograd.grad(loss, tensors)]
        assert_close(pullback(seeds), wanted, letters, ulps=1000)
