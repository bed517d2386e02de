"""The loop nests of the code generator, at sizes that take each of its paths, against NumPy."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.lowering.pipeline import lower
from tensmith.lowering.target import resolve_target
from tests.support.compiled import compile_graph


def windowed(x):
    """Its gradient scatters to places that the loop counters give, some of them repeated."""
    return ts.sum(ts.sliding_window_view(x[0], x.shape[1] // 99 + 1) ** 3)


def patterns(x, rows):
    y = x * 2 + 1
    z = x + 1j * y
    inner = (x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:]) / 4
    return {
        "shared": (y - x, y.sum(), y.sum(0), (y * x).sum(1), x.max(0), x.min(1), (x > 0).any(1)),
        "places": (ts.argmax(x, 0), ts.argmin(x, 1), ts.argmax(ts.round(x))),
        "transposed": (x.T + 1, x.T.astype(np.float32), (x.T * y.T)[::-1], x.T.reshape(-1) * 2),
        "pieces": (ts.roll(x, 1, 0) + ts.roll(x, -1, 1), ts.at(x)[1:-1, 1:-1].set(inner)),
        "stacked": (ts.stack([x, y, -x], -1), ts.concat([x, y] * 6, axis=1), ts.pad(y, 1)[::2]),
        "indexed": (x[rows], x.T[:, rows], ts.at(x)[rows].add(y[:3]), ts.at(y)[rows, 0].max(2.0)),
        "complex": (z * z.conj() + z, z.sum(0), ts.at(z)[rows].multiply(z[:3])),
        "running": (ts.cumsum(x, 0), ts.cumsum(x, 1), ts.cumprod(z[:9], 0)),
        "merged": (ts.tile(z[:5], (2, 2)), z.T.reshape(-1)),
        "windows": ts.grad(windowed)(x),
        "others": ts.grad(lambda x: ts.sum(ts.prod(1 + x / 1e4, 0) * x[0]))(x),
        "costly": (ts.nn.softmax(x), ts.tanh(x[:, 0, None] - x[0]).sum(0)),
    }


def check(got, expected):
    for a, b in zip(ts.tree_leaves(got), ts.tree_leaves(expected), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-10)


def arguments(shape):
    return np.random.default_rng(shape).standard_normal(shape), np.array([2, 0, 2])


@pytest.mark.parametrize("shape", [(3, 3), (4, 4), (7, 21), (301, 517), (9000, 3), (3, 9001)])
def test_patterns(shape):
    check(ts.jit(patterns)(*arguments(shape)), patterns(*arguments(shape)))


def test_patterns_with_run_time_sizes():
    program = ts.jit(patterns).trace(ts.Spec(("m", "n")), ts.Spec((3,), np.int64))
    compiled = program.prepare(dynamic=True)
    short = [(3 + n // 2, n) for n in range(1, 42)]
    for shape in *short, (301, 517), (40_000, 2), (3, 40_001):
        check(compiled(*arguments(shape)), patterns(*arguments(shape)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_each_element_of_a_run_time_tail_counts_once(dtype):
    def reductions(x):
        rows = x.sum(1), (x * x).sum(1), x.prod(1), x.max(1), x.argmax(1), x.argmin(1)
        return rows, x.sum(), x.argmax(), x.sum(0), (x > 1).any(1), x + 1

    compiled = ts.jit(reductions).trace(ts.Spec(("m", "n"), dtype)).prepare(dynamic=True)
    for n in range(1, 140):
        for odd in (3, np.inf, np.nan) if dtype[0] == "f" else (3,):
            x = np.where(np.eye(n), odd, 1).astype(dtype)
            np.testing.assert_equal(compiled(x), reductions(x))


def test_patterns_on_the_baseline_cpu():
    if resolve_target("host").architecture != "x86_64":
        pytest.skip("needs x86-64")
    given = arguments((37, 53))
    compiled = compile_graph(ts.jit(patterns).trace(*given).graph, "x86-64")
    check(compiled(*given), ts.tree_leaves(patterns(*given)))


def test_transposes_of_any_rank():
    random = np.random.default_rng(0)
    shapes = (2,) * 14, (3, 5, 7, 9, 11), (64, 3, 65), (130, 131)
    arrays = [random.standard_normal(s).astype(t) for s in shapes for t in ("f8", "f4", "i2")]
    orders = [random.permutation(x.ndim)[::-1] if x.ndim > 2 else (1, 0) for x in arrays]

    def transposes(arrays):
        return [x.transpose(*order) for x, order in zip(arrays, orders, strict=True)]

    check(ts.jit(transposes)(arrays), transposes(arrays))


def test_long_sums_are_as_accurate_as_numpy():
    tenths = np.full(10**7, 0.1, np.float32)
    noise = np.random.default_rng(0).random(10**7, np.float32)

    def sums(x):
        return x.sum(), x.reshape(-1, 2).sum(0), x.reshape(10**4, -1).sum(0).sum()

    for x in tenths, noise:
        exact = x.sum(dtype=np.float64)
        whole, halves, columns = ts.jit(sums)(x)
        allowed = max(abs(x.sum() - exact), np.spacing(np.float32(exact)))
        assert abs(whole - exact) <= allowed
        np.testing.assert_allclose([halves.sum(dtype=float), columns], exact, rtol=3e-7)


def test_long_sums_keep_infinities():
    x = np.ones((3, 100_000))
    x[0, 5], x[1, 7], x[1, 90_000] = np.inf, np.inf, -np.inf
    np.testing.assert_array_equal(ts.jit(lambda x: x.sum(1))(x), [np.inf, np.nan, 100_000])


def test_a_value_that_is_computed_twice_has_the_same_bits():
    def ties(a, b):
        x = a[:, None] * b + a[:, None] * 1.1
        return (x == x.max(1, keepdims=True)).sum(1), ts.nn.softmax(a * 1.1e300)

    a, b = np.random.default_rng(0).standard_normal((2, 300))
    counts, weights = ts.jit(ties)(a, b)
    np.testing.assert_array_equal(counts, 1)
    np.testing.assert_array_equal(weights, a == a.max())


def test_an_update_in_place_does_not_change_what_is_read_later():
    def step(i, state):
        x, total = state
        old, row = x[i, 3], x[i + 1]
        x = ts.at(x)[i].set(row * old)
        return ts.at(x)[i + 1, 3].add(1.0), total + old + row

    def run(x):
        return ts.fori_loop(0, 50, step, (x, x[0])), x + 1

    x = np.random.default_rng(0).uniform(-1, 1, (60, 70))
    check(ts.jit(run)(x), run(x))
    # The carry is updated where it lies: no second array of its size is planned.
    graph = ts.jit(lambda x: ts.fori_loop(0, 50, step, (x, x[0]))).trace(x).graph
    routine = lower({"main": graph}, resolve_target("host")).accounts["main"].routine
    assert routine.callee.need < x.nbytes / 4


def test_a_long_graph_is_cut_into_sections():
    def chain(x, y):
        for i in range(700):
            x, y = y * 0.5 + x[::-1] * 0.25, x + y.sum() / (9 + i)
        return x, y

    x, y = np.random.default_rng(0).standard_normal((2, 3))
    unrolled = ts.jit(chain, convert=False)
    assert "@section" in unrolled.trace(x, y).mlir()
    check(unrolled(x, y), chain(x, y))


def test_explain_names_loops_kernels_and_memory():
    def f(a, x):
        return ts.scan(lambda x, _: (ts.tanh(a @ x), x), x, length=10)[1].sum(0)

    program = ts.jit(f).trace(ts.Spec(("n", "n")), ts.Spec(("n",)))
    text = program.explain(n=512)
    for expected in (
        "1 dispatch",
        "scan loop of 10 steps, fused",
        "test_fusion.py",
        "2.0 MiB of inputs",
    ):
        assert expected in text


def test_work_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(ts.TensmithError, match=r"needs [\d,.]+ GiB .* of memory"):
        ts.jit(lambda x: x[:, None, None] * x[:, None] * x)(np.ones(30_000))


def test_an_array_too_large_to_index_is_refused_though_it_is_never_stored():
    def total(x):
        return ts.sum(x[:, None, None, None] * x[:, None, None] * x[:, None] * x)

    with pytest.raises(ts.LimitError, match=r"past the limit of 2\*\*47 elements.*test_fusion"):
        ts.jit(total)(np.ones(1 << 16))
    dynamic = ts.jit(total).trace(ts.Spec(("n",))).prepare(dynamic=True)
    assert dynamic(np.ones(3)) == 81
    with pytest.raises(ts.ShapeError, match="past the limit"):
        dynamic(np.ones(1 << 16))


@pytest.mark.parametrize("mode", ["set", "add", "max"])
def test_a_scatter_to_computed_places_keeps_its_order(mode):
    def scatters(x, updates):
        i, j = ts.arange(37)[:, None], ts.arange(19)
        places = i + j, i - j + 18, 0 * j + i, 2 * i + 3 * j
        return [getattr(ts.at(x)[place], mode)(updates) for place in places]

    x, updates = arguments((127,))[0], arguments((37, 19))[0]
    check(ts.jit(scatters)(x, updates), scatters(x, updates))


def test_cheap_stages_of_a_large_step_are_not_stored():
    def midpoint_twice(x, y):
        def slope(y):
            return np.concatenate([x[:1], x[1:] * y[:-1]])

        first = slope(y)
        second = slope(y + 0.5 * first)
        return y + first + second + slope(y + second)

    x, y = np.random.default_rng(0).standard_normal((2, 50_003))
    assert ts.jit(midpoint_twice).trace(x, y).explain().count("fused pass") == 1
    check(ts.jit(midpoint_twice)(x, y), midpoint_twice(x, y))
