"""Computations that IREE's own StableHLO path, or other array compilers, are known to get wrong.

Each is compiled here with its inputs as run-time arguments, and must give the right value.
"""

import mpmath
import numpy as np
import pytest
import scipy.special

import tensmith as ts

f32, i64, u8 = np.float32, np.int64, np.uint8
inf, nan = np.inf, np.nan
EXTREME = np.array([1e200 + 1e200j, 1e-200 + 1e-200j])
GRID = np.arange(60.0).reshape(3, 4, 5)


def assert_right(rows, ulp):
    """Compile rows of `name: (function, arguments, expected)` as one module, and check each."""

    def together(arguments):
        return {name: function(*arguments[name]) for name, (function, _, _) in rows.items()}

    found = ts.jit(together)({name: [np.asarray(x) for x in row[1]] for name, row in rows.items()})
    for name, (_, _, expected) in rows.items():
        result = np.asarray(found[name])
        assert result.shape == np.shape(expected), name
        if ulp and result.dtype.kind in "fc":
            np.testing.assert_allclose(
                result, expected, ulp * np.finfo(result.dtype).eps, err_msg=name
            )
        else:
            np.testing.assert_array_equal(result, expected, name)


def like_numpy(function, *arguments):
    with np.errstate(all="ignore"):
        return function, arguments, function(*map(np.asarray, arguments))


def like_mpmath(function, exact, values, dtype=np.float64):
    values = np.asarray(values, dtype)
    with mpmath.workprec(200):
        return function, [values], [float(exact(mpmath.mpf(float(x)))) for x in values]


def test_elementary_functions():
    tiny = [1e-30, 1e-12, 0.3]
    rows = {
        "sin f32": like_mpmath(ts.sin, mpmath.sin, [-1e-12, 1e5, 1e10], f32),
        "cos f32": like_mpmath(ts.cos, mpmath.cos, [1e5, 1e10], f32),
        "tan f32": like_mpmath(ts.tan, mpmath.tan, [-1e-12, 1e5, 1e10], f32),
        "sin f64": like_mpmath(ts.sin, mpmath.sin, [1e22]),
        "sin of a constant": (lambda x: x * ts.sin(ts.arange(3.0)), [1.0], np.sin([0, 1, 2])),
        "cosh": like_mpmath(ts.cosh, mpmath.cosh, [700.3, 710.2]),
        "acosh": like_mpmath(ts.acosh, mpmath.acosh, [1 + 1e-12, 1.0001]),
        "cbrt": (ts.cbrt, [[-27.0, inf, 2.0]], [-3, inf, 2 ** (1 / 3)]),
        "cbrt f32": (ts.cbrt, [f32([-27, inf])], [-3, inf]),
        "atan2 f32": like_numpy(np.arctan2, f32([0, -0.0, 1]), f32([0, -1, -3])),
        "power f32": like_numpy(np.power, f32([-1.7, 3.3]), f32([21, 40.5])),
        **{
            name: like_mpmath(getattr(ts, name), getattr(mpmath, name), tiny)
            for name in "expm1 log1p sinh asinh atanh tanh asin atan".split()
        },
    }
    assert_right(rows, 4)


def test_special_functions():
    rows = {
        "erfc": like_mpmath(ts.special.erfc, mpmath.erfc, [5.5, 26.1]),
        "erfinv f32": like_mpmath(ts.special.erfinv, mpmath.erfinv, [0.3, 0.9999], f32),
        "gammaln": like_numpy(scipy.special.gammaln, [0.1, 7.5]),
        "digamma": like_numpy(scipy.special.digamma, [0.1, 7.5]),
    }
    assert_right(rows, 16)


def test_exact_arithmetic():
    low = np.iinfo(i64).min
    rows = {
        "f64 is not demoted": (lambda x: abs(-x), [1 + 2**-40], 1 + 2**-40),
        "power": (ts.pow, [[-2, -0.5, 0, 0, 2], [3.0, 3, 3, 0, 3]], [-8, -0.125, 0, 1, 8]),
        "constant power": (lambda x: x**3.0, [[-2, -0.5, 0]], [-8, -0.125, 0]),
        "higher powers": (lambda x: [x**5, x**20], [[-2.0, 3]], [[-32, 243], [2**20, 3**20]]),
        "false times NaN": (ts.multiply, [[False, False], [inf, nan]], [nan, nan]),
        "remainder": like_numpy(np.remainder, [5.5, -5.5, 1e300], [2.0, 2.0, 7.0]),
        "ceil": like_numpy(np.ceil, [-0.5, 2.5, 1e300]),
        "division by zero": (divmod, [[7, low], [0, -1]], [[0, low], [0, 0]]),
        "shifts past the width": like_numpy(lambda x, n: [x << n, x >> n], [5, -5], [64, 70]),
        "unsigned product": (
            ts.matmul,
            [np.full((2, 2), 200, u8), np.eye(2)],
            np.full((2, 2), 200),
        ),
        "unsigned reverse": like_numpy(np.flip, u8([1, 200, 255])),
        "NaN extremes": like_numpy(lambda x: [x.max(), x.min(), x.argmax()], [1, nan, 3, nan]),
    }
    assert_right(rows, 0)


def test_complex_numbers():
    def written(z):
        blank = ts.zeros((2, 3), z.dtype)
        blank[1, 1:] = z
        return blank

    def cubed(x, y):
        return ts.real((x + 1j * y) ** 3)

    rows = {
        "abs": like_numpy(abs, EXTREME),
        "abs c64": like_numpy(abs, np.complex64([1e20 + 1e20j, 1e-25 + 1e-25j])),
        "divide": (ts.divide, [EXTREME, EXTREME], [1, 1]),
        "expm1": (ts.expm1, [[1e-30 + 1e-30j]], [1e-30 + 1e-30j]),
        "constant": like_numpy(lambda z: z * np.array([1 + 2j, 3 - 4j]), [1j, 2]),
        "pad": like_numpy(lambda z: np.pad(z, 1, constant_values=2j), [1j, 2]),
        "block in zeros": (written, [[1j, 2]], [[0, 0, 0], [0, 1j, 2]]),
        "zero loop state": (
            lambda z: ts.fori_loop(0, 3, lambda i, c: c + z, ts.zeros_like(z)),
            [[1j, 2]],
            [3j, 6],
        ),
        "inside a real gradient": (ts.grad(cubed, (0, 1)), [2.0, 1.0], [9, -12]),
    }
    assert_right(rows, 8)


def added(index):
    def function(x, i):
        np.add.at(result := x.copy(), index(i), 100)
        return result

    return function


def test_indices():
    table, long = np.arange(10.0, 14), np.arange(256.0)
    inner = np.zeros((2, 4, 3))
    inner[:, 2] = 1
    rows = {
        "gather out of range": (ts.take, [table, [4, -1, 2**40, -(2**40)]], [13, 13, 13, 10]),
        "uint8 indices": (ts.take, [long, u8([128, 255])], [128, 255]),
        "uint64 indices": (ts.take, [table, np.uint64([2**64 - 2])], [13]),
        "scatter out of range": (
            lambda x, i, j, u: x.at[i, j].add(u),
            [np.zeros((2, 3)), [0, 0, 2**28], [4, 0, 0], [7.0, 1, 9]],
            [[1, 0, 0], [0, 0, 0]],
        ),
        "wide scatter index": (lambda x, i: x.at[i].set(0), [table, [2**32 + 1]], table),
        "last write wins": (lambda x, i: x.at[i].set(x), [table, [0, 0, 1, 0]], [13, 12, 12, 13]),
        "inner axis": (lambda x, i: x.at[:, i, :].set(1), [np.zeros((2, 4, 3)), 2], inner),
        "split indices": like_numpy(added(lambda i: np.s_[i, :, i]), GRID, [2, 0, 2]),
        "index and window": like_numpy(added(lambda i: np.s_[i, 1:3]), GRID, [2, 0, 2]),
        "window": like_numpy(added(lambda i: np.s_[1:3, 2:4]), GRID, 0),
        "far dynamic slice": (
            lambda x, i: ts.dynamic_slice(x, [i], [2]),
            [table, 2**32 + 1],
            [12, 13],
        ),
        "top_k with NaN": (lambda x: ts.top_k(x, 2).indices, [[0, nan, 1, 3]], [1, 3]),
    }
    assert_right(rows, 0)


def test_shapes_and_loops():
    def count(n):
        return ts.while_loop(lambda i: i < n, lambda i: i + 2, 0)

    def pooled(x):
        return ts.sliding_window_view(x, 3).max(1).sum()

    deep = np.arange(2.0**14).reshape((2,) * 14 + (1,) * 46)
    rows = {
        "empty product": (ts.matmul, [np.ones((2, 0)), np.ones((0, 3))], np.zeros((2, 3))),
        "empty sum": (ts.sum, [np.ones(0)], 0),
        "empty scatter": (lambda x, i: x.at[i].add(1), [np.ones(2), np.zeros(0, int)], [1, 1]),
        "rank 60": like_numpy(np.transpose, deep),
        "ellipsis with size 1": (
            lambda a, x: ts.einsum("...ij,...j->...i", a, x),
            [np.ones((3, 1, 2, 2)), np.ones((3, 5, 2))],
            np.full((3, 5, 2), 2),
        ),
        "running sum": (
            ts.grad(lambda x: (x.cumsum() ** 2).sum()),
            [[1.0, 2, 3, 4]],
            [40, 38, 32, 20],
        ),
        "overlapping windows": (ts.grad(pooled), [[1.0, 5, 2, 3, 4]], [0, 2, 0, 0, 1]),
        "counting loop": (count, [7], 8),
        "loop with no step": (count, [0], 0),
    }
    assert_right(rows, 0)


def test_fourier_transforms_of_other_lengths_and_ranks():
    root = 0.75**0.5 * 1j
    rows = {
        "length 3": (ts.fft.fft, [[1.0, 2, 3]], [6, -1.5 + root, -1.5 - root]),
        "rank 2": (ts.fft.rfftn, [[[1.0, 2], [3, 4]]], [[10, -2], [-4, 0]]),
    }
    assert_right(rows, 4)


def test_long_float32_sum_is_as_good_as_numpys():
    x = np.full(10**7, 0.1, f32)
    total = ts.jit(ts.sum)
    for values in (x, np.random.default_rng(0).random(x.size, f32)):
        exact = values.sum(dtype=np.float64)
        assert abs(float(total(values)) - exact) <= max(
            abs(float(values.sum()) - exact), np.spacing(f32(exact))
        )


def test_long_sorts_are_stable():
    x = np.random.default_rng(0).integers(100, size=300_000).astype(float)
    order, best = ts.jit(lambda x: (ts.argsort(x), ts.top_k(x, 3).indices))(x)
    np.testing.assert_array_equal(order, np.argsort(x, stable=True))
    np.testing.assert_array_equal(best, np.flatnonzero(x == 99)[:3])


def test_long_scan_stacks_its_rows():
    rows = ts.jit(lambda x: ts.scan(lambda c, _: (c + 1, c), x, length=200_000)[1])(np.zeros(32))
    np.testing.assert_array_equal(rows[:, 31], np.arange(200_000))


def test_run_time_sizes():
    def function(x, v, i):
        return [
            x.reshape(-1, 2),
            np.outer(v, v),
            np.einsum("ij,ij", x, x),
            x.T @ v,
            v[i],
            np.pad(v, (v.shape[0], 1)),
            x.cumsum(1),
            ts.grad(lambda x: ts.at(x)[:, [1, 3]].set(7).sum())(x),
        ]

    specs = ts.Spec(("b", 4)), ts.Spec(("b",)), ts.Spec(("k",), i64)
    compiled = ts.jit(function).trace(*specs).prepare(dynamic=True)
    for b, k in [(1, 3), (5, 0), (67, 130)]:
        arguments = np.arange(4.0 * b).reshape(b, 4), np.arange(1.0, b + 1), np.arange(k) % b
        found = compiled(*arguments)
        np.testing.assert_equal(found, function(*arguments))
        assert found[-1].tolist() == [[1, 0, 1, 0]] * b
    for length in (1, 2, 10**6):
        with pytest.raises(ts.ShapeError):
            compiled(np.ones((6, 4)), np.ones(length), np.zeros(1, i64))


def test_an_export_freezes_no_saved_value(tmp_path):
    program = ts.Program(ts.sqrt(ts.placeholder("x", ("n",))).sum())
    ts.export(tmp_path / "slope.vmfb", program.grad("x"), target="host")
    slope = ts.runtime.load(tmp_path / "slope.vmfb")
    assert slope(x=np.array([4.0])).tolist() == [0.25]
    assert slope(x=np.array([1.0, 4, 16])).tolist() == [0.5, 0.25, 0.125]
