"""`ts.linalg` against NumPy and SciPy: uncompiled, compiled, mapped, and with symbolic sizes."""

import mpmath
import numpy as np
import pytest
import scipy.linalg as sl

import tensmith as ts
from samples import kalman_filter
from tensmith import linalg as la
from tensmith import runtime
from tests.support.library_cases import LINALG
from tests.support.linalg_cases import (
    CASES,
    COMPOSITE,
    DIRECT,
    DTYPES,
    SHAPES,
    SINGLE,
    assert_close,
    expected,
    normal,
    operand,
    operands,
)

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_batched_case = pytest.mark.parametrize("case", DIRECT + COMPOSITE, ids=lambda case: case.name)


def together(cases):
    """Return one function that runs all the cases, so that they share a compilation."""
    return lambda arrays: [case.ours(*xs) for case, xs in zip(cases, arrays, strict=True)]


def test_every_public_function_has_a_case():
    names = {case.name.partition("-")[0] for case in [*CASES, *LINALG]}
    # The iterative solvers have their cases in test_implicit.py.
    assert names | {"cg", "gmres"} == set(la.__all__)


@each_case
def test_uncompiled(case):
    for dtype in DTYPES:
        for batch, n in [((), 1), ((), 5), ((2, 3), 4)][: 2 if case in SINGLE else 3]:
            arrays = operands(case, batch, n, dtype)
            originals = [x.copy() for x in arrays]
            results = ts.tree_leaves(case.ours(*arrays))
            assert_close(results, expected(case, arrays))
            assert all(map(np.array_equal, arrays, originals))
            for result in results:
                assert result.flags.writeable
                assert not any(np.shares_memory(result, x) for x in arrays)


@pytest.mark.parametrize(
    "batch, n, dtype",
    [
        ((), 3, np.float64),
        ((5,), 2, np.complex64),
        ((2, 3), 9, np.float32),
        ((), 19, np.complex128),
    ],
)
def test_compiled(batch, n, dtype):
    # The functions without kernels of their own have nothing to gain from more sizes.
    cases = DIRECT + {3: COMPOSITE + SINGLE}.get(n, [])
    arrays = [operands(case, batch, n, dtype) for case in cases]
    for case, xs, got in zip(cases, arrays, ts.jit(together(cases))(arrays), strict=True):
        assert_close(got, expected(case, xs), case.name)


@each_batched_case
def test_vmap_of_each_choice_of_operands(case):
    stacks = operands(case, (3, 2), 3, np.complex128)
    for axes in [(0,)] if len(stacks) == 1 else [(0, 0), (0, None), (None, 0)]:
        arrays = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
        repeated = [np.broadcast_to(x, like.shape) for x, like in zip(arrays, stacks, strict=True)]
        assert_close(ts.vmap(case.ours, in_axes=axes)(*arrays), expected(case, repeated))


def test_checking_finds_no_nan_of_our_own():
    cases = DIRECT + COMPOSITE
    arrays = [operands(case, (2,), 4, np.complex128) for case in cases]
    checked = ts.jit(together(cases), check=True)
    assert_close(checked(arrays), together(cases)(arrays))
    singular = [ts.value_and_grad(la.det), ts.value_and_grad(la.norm), la.slogdet, la.expm]
    for function in singular:
        got = ts.jit(function, check=True)(np.zeros((4, 4)))
        np.testing.assert_equal(got, function(np.zeros((4, 4))))


def specs(case):
    return [
        ts.Spec(("batch", *(3 if axis == "3" else axis for axis in SHAPES[letter])))
        for letter in case.operands
    ]


def test_one_module_for_all_sizes():
    # A smallest sum needs something to choose from, and so has no answer at size 0.
    cases = [case for case in DIRECT + COMPOSITE if "--" not in case.name]
    run = ts.jit(together(cases)).trace(list(map(specs, cases))).prepare(dynamic=True)
    for batch, n in [(2, 1), (1, 8), (3, 21), (0, 3), (2, 0)]:
        arrays = [operands(case, (batch,), n, np.float64) for case in cases]
        for case, xs, got in zip(cases, arrays, run(arrays), strict=True):
            assert_close(got, expected(case, xs) if batch * n else case.ours(*xs), case.name)


def test_empty_matrices_give_what_numpy_gives():
    square, tall, rhs = np.zeros((2, 0, 0)), np.zeros((3, 0)), np.zeros((0, 4))

    def results(module, square, tall, rhs):
        return [
            [module.cholesky(square), module.inv(square), module.solve(square, rhs)],
            [module.det(square), module.slogdet(square), module.norm(tall)],
            [module.qr(tall), module.qr(tall, mode="complete"), module.qr(rhs)],
        ]

    wanted = results(np.linalg, square, tall, rhs)
    assert_close(results(la, square, tall, rhs), wanted)
    assert_close(ts.jit(lambda *xs: results(la, *xs))(square, tall, rhs), wanted)
    assert la.expm(square).shape == (2, 0, 0)
    assert la.vector_norm(tall, ord=np.inf) == 0


def test_batches_broadcast_and_dtypes_promote():
    rng = np.random.default_rng(0)
    shapes = [((), (4, 2)), ((4, 1), (2,)), ((2,), (3, 4, 1)), ((1,), (5,)), ((3,), ())]
    pairs = [
        (operand(rng, "a", left, 3, np.float32), operand(rng, "b", right, 3, np.complex128))
        for left, right in shapes
    ]
    pairs += [(pairs[1][0], np.arange(3)), (np.array([[2, 1], [5, 3]]), np.array([1, 2]))]
    wanted = [np.linalg.solve(a, b) for a, b in pairs]
    assert_close([la.solve(a, b) for a, b in pairs], wanted)
    assert_close(ts.jit(lambda pairs: [la.solve(a, b) for a, b in pairs])(pairs), wanted)


def test_factors_can_be_arguments_of_a_jitted_function():
    rng = np.random.default_rng(1)
    a, b = operand(rng, "p", (), 4, np.float64), normal(rng, 4, np.float64)
    a = a + a.T
    solve = ts.jit(lambda c, lu, b: [la.cho_solve(c, b), la.lu_solve(lu, b)])
    for lower in (True, False):
        got = solve(sl.cho_factor(a, lower), sl.lu_factor(a), b)
        assert_close(got, [np.linalg.solve(a, b)] * 2)
    # At run time a bad pivot is clamped, like any index.
    wild = solve(sl.cho_factor(a), (a, np.array([99, -99, 2, 3], np.int32)), b)[1]
    assert_close(wild, sl.lu_solve((a, np.array([3, 0, 2, 3])), b))


def test_numpy_spellings_trace_and_read_one_triangle():
    a = np.array([[4.0, np.nan], [2.0, 10.0]])

    def spelled(a):
        factor = np.linalg.cholesky(a)
        upper = np.linalg.cholesky(a.T, upper=True)
        return factor, upper, np.linalg.solve(factor, a[1]), np.linalg.qr(upper, "r")

    assert_close(ts.jit(spelled)(a), spelled(a))


def test_the_kalman_filter_sample(capsys):
    kalman_filter.main()
    assert "shear" in capsys.readouterr().out


def test_an_exported_solve(tmp_path):
    program = ts.Program(la.solve(ts.placeholder("a", (2, 2)), ts.placeholder("b", (2,))))
    ts.export(tmp_path / "solve.vmfb", program, target="host")
    x = runtime.load(tmp_path / "solve.vmfb")(a=[[2.0, 1.0], [5.0, 3.0]], b=[1.0, 2.0])
    assert_close(x, np.array([1.0, -1.0]), ulps=8)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_norms_at_extreme_scales(dtype):
    def norms(x):
        vectors = [la.vector_norm(x, ord=order) for order in (2, 3, -2, 0.5)]
        return [*vectors, la.matrix_norm(x), la.norm(x, axis=0)]

    def everything(x):
        return norms(x), ts.grad(la.norm)(x)

    x, compiled = normal(np.random.default_rng(2), (3, 4), dtype), ts.jit(everything)
    top = np.finfo(dtype).maxexp
    for exponent in range(16 - top, top - 16, top // 16 - 1):
        wanted = [y * 2.0**exponent for y in norms(x)], x / np.linalg.norm(x)
        for function in (everything, compiled):
            assert_close(function(x * 2.0**exponent), wanted, str(exponent), ulps=16)
    for function in (everything, compiled):
        values, gradient = function(0 * x)
        assert not any(np.any(y) for y in [*values, gradient])
        assert function(np.where(np.eye(3, 4), np.inf, x).astype(dtype))[0][0] == np.inf
        assert np.isnan(function(np.where(np.eye(3, 4), np.nan, x).astype(dtype))[0][0])


def test_determinants_whose_partial_products_leave_the_range():
    stack = np.array([np.diag([x, -x, 1 / x, 3 / x]) for x in (1e200, 1e-200, 1.0)])
    singular = np.diag([1e200, 1e200, 0.0, 1.0])
    for run in (lambda f: f, ts.jit):
        det, (sign, logarithm) = run(lambda a: (la.det(a), la.slogdet(a)))([*stack, singular])
        np.testing.assert_allclose(det, [-3, -3, -3, 0], rtol=1e-12)
        np.testing.assert_allclose(logarithm, [*np.log([3, 3, 3]), -np.inf], rtol=1e-12)
        assert sign.tolist() == [-1, -1, -1, 0]


def test_expm_against_high_precision():
    rng = np.random.default_rng(3)
    x = rng.standard_normal((3, 3))
    stack = np.array(
        [
            0 * x,
            1e-9 * x,
            10 * x,
            100 * (x - x.T),
            [[1, 1e12, 0], [0, -1, 0], [0, 0, 0.5]],
            [[-49, 24, 0], [-64, 31, 0], [0, 0, -1]],
            -1e15 * np.eye(3),
        ]
    )
    with mpmath.workdps(60):
        wanted = [np.array(mpmath.expm(mpmath.matrix(a)).tolist(), float) for a in stack]
    for function in (la.expm, ts.jit(la.expm)):
        assert_close(list(function(stack)), wanted, ulps=1000)
        spoiled = function(np.concatenate([stack[:4], [1e30 * x, np.nan * x, np.inf * x]]))
        assert_close(list(spoiled[:4]), wanted[:4], ulps=1000)
        assert np.isnan(spoiled[4:]).all()


SQUARE, TALL = np.eye(2), np.ones((3, 2))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: la.cholesky(TALL), ts.ShapeError, r"linalg.cholesky: .*square.*\(3, 2\)"),
        (lambda: la.det(np.ones(3)), ts.ShapeError, r"linalg.det: expected a matrix.*\(3,\)"),
        (lambda: la.solve(SQUARE, TALL), ts.ShapeError, r"\(2, 2\) does not fit.*\(3, 2\)"),
        (lambda: la.solve(SQUARE, 1.0), ts.ShapeError, "does not fit"),
        (lambda: la.solve([SQUARE] * 3, TALL), ts.ShapeError, r"pass b\[..., None\]"),
        (lambda: la.solve([SQUARE] * 3, [SQUARE] * 2), ts.ShapeError, "broadcast"),
        (lambda: la.qr(TALL, mode="raw"), ValueError, "mode must be one of 'reduced'"),
        (lambda: la.solve_triangular(SQUARE, SQUARE, lower=True, trans=3), ValueError, "trans"),
        (lambda: la.cho_solve(SQUARE, SQUARE), ValueError, r"pair \(c, lower\)"),
        (lambda: la.lu_solve((SQUARE, [0, 2]), SQUARE), IndexError, "not one of the 2 rows"),
        (lambda: la.lu_solve((SQUARE, [0]), SQUARE), ts.ShapeError, "pivots of shape"),
        (lambda: la.lu_solve((SQUARE, [0.0, 1.0]), SQUARE), ts.DTypeError, "integer"),
        (lambda: la.matrix_power(SQUARE, 0.5), ts.DTypeError, "exponent must be an integer"),
        (lambda: ts.jit(la.matrix_power)(SQUARE, 2), ts.TraceError, "static_argnums"),
        (lambda: la.norm(np.ones(2), "fro"), ValueError, "order of a vector norm"),
        (lambda: la.norm(SQUARE, 3), ValueError, "order of a matrix norm"),
        (lambda: la.norm(np.ones((2, 2, 2)), 1), ts.ShapeError, "one axis or two"),
        (lambda: la.cross(SQUARE, SQUARE), ts.ShapeError, "must have size 3"),
        (lambda: la.outer(SQUARE, SQUARE), ts.ShapeError, r"linalg.outer: .*\(2, 2\)"),
        (lambda: la.inv(ts.placeholder("a", ("m", "n"))), ts.ShapeError, "give them one name"),
    ],
)
def test_errors_name_the_cause_and_the_line(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, ts.TensmithError)
    assert __file__ in str(caught.value)
