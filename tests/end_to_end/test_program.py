"""Programs: named inputs, symbolic sizes and derivatives."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tests.support.processes import run_python


def names(program):
    return [input.name for input in program.inputs]


@pytest.fixture
def ab():
    return ts.placeholder("a", ("n",)), ts.placeholder("b", ("n",))


def test_inputs_are_bound_in_declared_order(ab):
    a, b = ab
    for p in ts.Program(b - a), ts.Program(-(a - b)):
        assert names(p) == ["a", "b"]
        x, y = np.array([10.0]), np.array([1.0])
        for _ in range(2):
            results = p([10.0], [1.0]), p(x, y), p(b=y, a=x), p(a=x, b=y), p(x, b=y)
            assert_array_equal(results, [[-9]] * 5)
    assert_array_equal(ts.Program(b - a)([1, 2, 3], [5, 5, 5]), [4, 3, 2])
    assert_array_equal(ts.Program(b - a, inputs=[b, a])([10.0], [1.0]), [9])


def test_a_listed_input_is_kept_even_if_unused(ab):
    p = ts.Program(-ab[1], inputs=ab)
    assert_array_equal(p([10.0], [1.0]), [-1])
    with pytest.raises(ts.InputError, match="input 'a' is missing"):
        p(b=[1.0])
    with pytest.raises(ts.InputError, match="use 'a', which `inputs` does not list"):
        ts.Program(ab[1] - ab[0], inputs=[ab[1]])


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "words"),
    [
        ([[1.0]], {}, ts.InputError, "input 'b' is missing"),
        ([[1.0]] * 3, {}, ts.InputError, "3 arguments"),
        ([[1.0]], {"a": [1.0]}, ts.InputError, "'a' was given twice"),
        ([[1.0]] * 2, {"c": 1}, ts.InputError, "no input 'c'"),
        ([[1.0], [1.0, 2.0]], {}, ts.ShapeError, r"'b' .* \(n,\); got \(2,\).* 'a' sets n=1"),
        ([[[1.0]], [1.0]], {}, ts.ShapeError, "'a' .* 2 axes, not 1"),
        ([[[1.0], [1.0, 2.0]], [1.0]], {}, ts.ShapeError, "'a' is not a rectangular"),
        ([[1j], [1.0]], {}, ts.DTypeError, "'a' must be float64 .* complex128"),
        ([["1"], [1.0]], {}, ts.DTypeError, "'a' must be float64"),
        ([None, [1.0]], {}, ts.DTypeError, "'a' must be float64 .* NoneType"),
    ],
)
def test_bad_calls_name_the_input(ab, args, kwargs, error, words):
    with pytest.raises(error, match=words):
        ts.Program(ab[1] - ab[0])(*args, **kwargs)


def test_arrays_must_cast_safely_and_python_numbers_convert():
    x, i = ts.placeholder("x", (2,), np.float32), ts.placeholder("i", (), np.uint8)
    p = ts.Program(x + i)
    assert_array_equal(p([0.5, 1], 200), [200.5, 201])
    assert_array_equal(p(np.array([1, 2], ">i2"), True), [2, 3])
    for bad in (np.ones(2), 1), ([1, 2], 1.5), ([1, 2], 256), ([1, 2], -1), ([1, 2], np.int64(1)):
        with pytest.raises(ts.DTypeError):
            p(*bad)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: ts.placeholder("", ()), ts.InputError, "name"),
        (lambda: ts.placeholder("x", (-1,)), ts.ShapeError, "negative"),
        (lambda: ts.placeholder("x", (None,)), ts.ShapeError, "or a name"),
        (lambda: ts.placeholder("x", ("2*n",)), ts.ShapeError, "named like"),
        (lambda: ts.placeholder("x", (), "float16"), ts.DTypeError, "float16"),
        (lambda: ts.placeholder("x", (2,), default=[1.0]), ts.ShapeError, "'x'"),
        (lambda: ts.Program([ts.placeholder("x"), ts.placeholder("x")]), ts.InputError, "two"),
        (lambda: ts.Program(1.0, inputs=[ts.placeholder("x") + 1]), ts.InputError, "placeholder"),
        (lambda: ts.Program(ts.ones(ts.placeholder("x", "n").shape)), ts.ShapeError, "size n"),
        (lambda: ts.placeholder("x", "n") + ts.placeholder("y", "m"), ts.ShapeError, "one name"),
        (lambda: ts.Program(ts.placeholder("x", "n")).grad("x"), ts.ShapeError, "scalar"),
        (lambda: ts.Program(ts.placeholder("x")).grad("y"), ts.InputError, "no input 'y'"),
        (lambda: ts.Program(ts.placeholder("i", (), int) * 1.0).grad("i"), ts.DTypeError, "'i'"),
        (lambda: ts.Program(ts.placeholder("seed")).vjp("seed"), ts.InputError, "seed_name"),
        (lambda: ts.Program(ts.placeholder("x", "n")).prepare(), ts.ShapeError, "size n"),
        (lambda: ts.Program(ts.placeholder("x", "n")).prepare(m=1), ts.ShapeError, "no size 'm'"),
        (lambda: ts.Program(ts.placeholder("x", "n")).prepare(n=-1), ts.ShapeError, "from 0 up"),
    ],
)
def test_mistakes_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_a_seed_and_defaults_are_ordinary_inputs():
    matrix = np.array([[1.0, 2, 3], [4, 5, 6]])
    a = ts.placeholder("A", (2, 3), default=matrix)
    x = ts.placeholder("x", (3,), default=[1, -1, 0.5])
    p = ts.Program(ts.sum(ts.einsum("ij,j->i", a, x) ** 2)).vjp("x")
    given, matrix[:] = matrix.copy(), 0
    assert names(p) == ["A", "x", "seed"] and p.inputs[2].default == 1
    for _ in range(2):
        assert_array_equal(p(), [17, 22, 27])
        assert_array_equal(p(A=given, x=[1, -1, 0.5]), [17, 22, 27])
        assert_array_equal(p(seed=2), [34, 44, 54])
        assert_array_equal(p(x=np.array([1.0, 0, 0])), [34, 44, 54])


def test_derivatives_follow_the_order_of_wrt(ab):
    a, b = ab
    p = ts.Program((a * a * b, ts.argmax(a), ts.sum(b)))
    x, y, u, v = np.random.default_rng(0).normal(size=(4, 3))
    pullback = p.vjp(["b", "a"], seed_name="w")
    assert names(pullback) == ["a", "b", "w_0", "w_2"]
    assert_allclose(pullback(x, y, u, 2.0), [u * x * x + 2, 2 * u * x * y])
    forward = p.jvp(["b", "a"])
    assert names(forward) == ["a", "b", "tangent_b", "tangent_a"]
    first, _, last = forward(x, y, v, u)
    assert_allclose(first, 2 * x * u * y + x * x * v)
    assert_allclose(last, v.sum())


def test_sizes_that_are_computed_are_checked():
    x = ts.placeholder("x", ("n", 3))
    p = ts.Program(ts.reshape(x, (x.shape[0] * 3,)) / x.shape[0]).vjp("x")
    assert p.inputs[0].shape == ("n", 3) and p.inputs[1].shape == ("3*n",)
    assert_array_equal(p(np.ones((2, 3)), np.arange(6.0)), np.arange(6).reshape(2, 3) / 2)
    with pytest.raises(ts.ShapeError, match=r"'seed' must have the shape \(3\*n,\).*n=2"):
        p(np.ones((2, 3)), np.ones(5))


@dataclasses.dataclass
class Weights:
    w: np.ndarray
    b: np.ndarray


def test_a_traced_function_has_its_parameters_as_inputs():
    def loss(params, x, power, self):
        return ts.sum((x @ params.w + params.b) ** power) * self

    weights = Weights(np.array([1.0, 2.0]), np.array(0.5))
    p = ts.jit(loss, static_argnums=2).trace(weights, self=1.0, power=2, x=ts.Spec(("n", 2)))
    assert names(p) == ["params.w", "params.b", "x", "self"]
    assert str(p).startswith("Program(params.w: f64[2], params.b: f64[], x: f64[n,2], self: f64[])")
    assert "= dot(x, params.w" in str(p)
    gradient, x = p.grad("params"), np.eye(2)
    for result in (
        gradient(weights, x, 2.0),
        gradient(weights.w, weights.b, x, 2.0),
        gradient(x=x, self=2, params=vars(weights)),
        gradient(**{"params.w": [1, 2], "params.b": 0.5, "x": x, "self": 2.0}),
    ):
        assert (result.w.tolist(), result.b) == ([6, 10], 16)
    with pytest.raises(ts.InputError, match=r"'params' must have the keys \['w', 'b'\]"):
        gradient({"w": weights.w}, x, 2.0)


def test_a_program_is_inlined_under_a_trace(ab):
    p = ts.Program(ts.mean(ab[0] * ab[1]))
    assert_array_equal(ts.grad(p)(np.ones(2), [2, 4]), [1, 2])
    c = ts.placeholder("c", ("m",))
    assert_array_equal(ts.Program(p(c[1:], b=c[1:]))([9.0, 1.0, 3.0]), 5)
    with pytest.raises(ts.ShapeError, match="'b'"):
        p(c, ts.placeholder("d", ("k",)))


def test_prepare_compiles_now_for_some_sizes_or_for_all(ab):
    a, b = ab
    p = ts.Program(ts.max(a) - ts.cumsum(b[1:]))
    fixed, dynamic = p.prepare(n=3), p.prepare(dynamic=True)
    before = ts.cache_info().misses
    assert_array_equal(fixed([1, 5, 2], [9, 1, 2]), [4, 2])
    for n in 1, 2, 37:
        x = np.arange(float(n))
        assert_array_equal(dynamic(x, x), n - 1 - np.cumsum(x[1:]))
    assert ts.cache_info().misses == before
    with pytest.raises(ts.ShapeError, match="prepared for n=3"):
        fixed([1.0], [1.0])
    for function in dynamic, p:
        with pytest.raises(ts.ShapeError, match="empty"):
            function([], [])


def test_the_texts_describe_the_specialised_program(ab):
    p = ts.Program(ab[1] - ab[0])
    assert "tensor<7xf64>" in p.stablehlo(n=7)
    assert "hal.executable" in p.mlir(n=7) and p.mlir(n=7) != p.mlir(n=700)
    assert "memory" in p.explain(n=7).lower()


LAYERS = """
x, i = ts.placeholder("x", ("n", 4)), ts.placeholder("i", ("n", 1), np.int64)

def layers(x, i):
    plain = "relu sigmoid silu softplus gelu gelu_tanh softmax log_softmax layer_norm rms_norm"
    mask = ts.arange(4) != (i + 1) % 4
    parts = [getattr(ts.nn, name)(x) for name in plain.split()]
    parts += [ts.nn.masked_softmax(x, mask), x * 0.5, ts.nn.one_hot(i[:, 0], 4) * x]
    parts += [ts.take_along_axis(ts.nn.masked_log_softmax(x, mask), i, axis=1)]
    return sum(ts.mean(part**2) for part in parts)

gradient = ts.Program(layers(x, i)).grad("x")
for n in 3, 5, 3:
    random = np.random.default_rng(n)
    values, indices = random.normal(size=(n, 4)), random.integers(0, 4, (n, 1))
    result = gradient(values, indices)
    if sys.argv[1] == "cold":
        step = 1e-6 * random.normal(size=(n, 4))
        change = layers(values + step, indices) - layers(values - step, indices)
        np.testing.assert_allclose(2 * np.vdot(result, step), change, rtol=1e-6)
    print(result.tobytes().hex())
heavy = {"tensmith.lowering", "scipy", "iree.compiler", "filelock"} & set(sys.modules)
print(*ts.cache_info()[:4], bool(heavy))
"""


def test_three_lengths_cost_two_compiles_and_none_in_a_second_process(tmp_path):
    cold = run_python(LAYERS, "cold", TENSMITH_CACHE_DIR=tmp_path).splitlines()
    warm = run_python(LAYERS, "warm", TENSMITH_CACHE_DIR=tmp_path).splitlines()
    assert (cold[-1], warm[-1]) == ("1 2 0 2 True", "1 2 2 0 False")
    assert cold[:3] == warm[:3]


def test_a_second_jvp_takes_another_prefix():
    first = ts.Program(ts.placeholder("a") ** 3).jvp("a")
    with pytest.raises(ts.InputError, match="'tangent_a' already; pass another prefix"):
        first.jvp("a")
    assert first.jvp("a", prefix="second_")(a=2.0, tangent_a=1.0, second_a=0.5) == 6
