"""Promises that hold across features: transforms, nesting, Programs and artifacts together."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith import runtime


@dataclasses.dataclass
class State:
    mode: str
    x: np.ndarray


def step(state):
    return State(state.mode, state.x * 2 if state.mode == "double" else state.x)


def test_a_string_passes_through_every_transform():
    @ts.custom_jvp
    def custom(state):
        return step(state)

    custom.defjvp(lambda primals, tangents: (step(*primals), State(None, tangents[0].x * 2)))

    def through_all(state):
        state = ts.fori_loop(0, 2, lambda _, s: step(s), state)
        state = ts.cond(state.x[0] > 0, step, lambda s: s, state)
        state = ts.vmap(step)(ts.scan(lambda c, s: (c, step(s)), None, state)[1])
        return custom(ts.jit(step)(ts.checkpoint(step)(state)))

    state = State("double", np.array([1.0, 3.0]))
    for f in (through_all, ts.jit(through_all)):
        result = f(state)
        assert (result.mode, result.x.tolist()) == ("double", [256, 768])
    gradient = ts.jit(ts.grad(lambda s: ts.sum(through_all(s).x)))(state)
    assert (gradient.mode, gradient.x.tolist()) == ("double", [256, 256])
    for jacobian in (ts.jacfwd, ts.jacrev):
        assert_array_equal(jacobian(step)(state).x.x, 2 * np.eye(2))


def test_a_string_in_a_result_is_pickled_and_exported(tmp_path):
    program = ts.jit(step).trace(State("double", ts.Spec(("n",))))
    state = State("double", np.ones(1))
    assert pickle.loads(pickle.dumps(program))(state) == State("double", 2)
    ts.export(tmp_path / "step.vmfb", program, target="host")
    assert runtime.load(tmp_path / "step.vmfb")(state) == {"mode": "double", "x": 2}


def test_a_string_cannot_change_in_a_loop_or_a_branch():
    with pytest.raises(ts.ShapeError, match="same strings"):
        ts.fori_loop(0, 2, lambda _, s: State("other", s.x), State("double", 1.0))
    with pytest.raises(ts.ShapeError, match="same strings"):
        ts.jit(lambda p: ts.cond(p, lambda: ("a", 1.0), lambda: ("b", 1.0)))(True)
    with pytest.raises(ts.ShapeError, match="same strings"):
        ts.jit(lambda p: ts.cond(p, lambda: ("a", 1.0), lambda: (1.0, "a")))(True)


def test_squared_moduli_have_their_curvature_at_zero():
    squares = [
        lambda x: ts.sum(abs(x) ** 2),
        lambda x: ts.sum(np.square(np.abs(x * (0.6 + 0.8j)))),
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: ts.sum(np.linalg.norm(x.reshape(2, 2) * 1j, axis=0) ** 2.0),
        lambda x: np.linalg.norm(x.reshape(2, 2)) ** 2,
    ]
    x = np.array([1.0, -2.0, 3.0, 0.5])
    values, hessians = ts.jit(
        lambda x: [[f(x) for f in squares], [ts.hessian(f)(0 * x) for f in squares]]
    )(x)
    assert_allclose(values, x @ x)
    assert_allclose(hessians, [2 * np.eye(4)] * len(squares))
    assert_allclose(ts.grad(lambda x: np.linalg.norm(x) ** 4)(x), 4 * (x @ x) * x)
    assert ts.grad(lambda x: ts.stop_gradient(abs(x)) ** 2)(3.0) == 0


def test_the_spellings_of_one_call_compile_once():
    traces = []

    @ts.jit
    def f(x, y, *, a=1.0, b=2.0):
        traces.append(None)
        return x - y + a / b

    calls = [f(5.0, 1.0, a=6.0, b=3.0), f(5.0, b=3.0, y=1.0, a=6.0), f(y=1.0, b=3.0, a=6.0, x=5.0)]
    assert (calls, len(traces)) == ([6, 6, 6], 1)


def test_a_wrong_call_of_a_jitted_function_names_the_input():
    f = ts.jit(lambda x, scale: x * scale)
    for args, kwargs, name in [
        ((1,), {}, "scale"),
        ((1, 2), {"q": 1}, "q"),
        ((1, 2), {"x": 1}, "x"),
    ]:
        with pytest.raises(ts.InputError, match=f"'{name}'"):
            f(*args, **kwargs)


def test_a_decorator_may_take_other_arguments_than_it_shows():
    def inner(x, y):
        return x - y

    @functools.wraps(inner)
    def outer(*, y):
        return inner(5.0, y)

    assert ts.jit(outer, check=True)(y=1.0) == 4


@pytest.mark.parametrize("make", [np.zeros, np.arange, np.eye, lambda n: np.ones((n, 2))])
def test_a_traced_size_for_numpy_names_the_way_out(make):
    with pytest.raises(ts.TraceError, match="static_argnums"):
        ts.jit(lambda n: make(n))(2)


def test_the_tangent_of_a_nested_input_is_given_nested():
    program = ts.jit(lambda p, x: p["w"] * x + p["b"]).trace({"w": 1.0, "b": 1.0}, 1.0)
    tangent = program.jvp(["x", "p"])
    p, dp = {"w": 2.0, "b": 0.0}, {"w": 10.0, "b": 100.0}
    assert tangent(p, 3.0, tangent_p=dp, tangent_x=1.0) == tangent(p, 3.0, 1.0, dp) == 132
    assert tangent(p, 3.0, tangent_x=1.0, **{"tangent_p.w": 10.0, "tangent_p.b": 100.0}) == 132


def test_a_long_elementwise_chain_over_a_large_array_compiles():
    def horner(x):
        y = x
        for i in range(300):
            y = y[::-1] * x + i
        return y

    x = np.linspace(-0.5, 0.5, 5000)
    assert_allclose(ts.jit(horner)(x), horner(x))


def test_untransformed_arguments_take_traced_indices_without_jit():
    def loss(x, data):
        assert isinstance(data["a"], np.ndarray) and isinstance(data["w"].sum(), np.float64)
        ranked = (2 * data["w"])[np.argsort(x)] + data["w"].take(np.argsort(x))
        looped = ts.fori_loop(0, 2, lambda i, total: total + data["a"][i, 0] * x[i], 0.0)
        return ranked @ x + data["a"].dot(x).sum() + looped

    x, data = np.array([2.0, 1.0]), {"w": np.array([1.0, 10.0]), "a": np.diag([100.0, 1000.0])}
    assert_array_equal(ts.grad(loss)(x, data), [230, 1003])
    assert_array_equal(ts.jacfwd(loss)(x, data=data), [230, 1003])
    cleared = ts.vmap(lambda table, i: table.at[i].set(0), (None, 0))(np.ones(2), np.arange(2))
    assert cleared.tolist() == [[0, 1], [1, 0]]
    row, whole = ts.vmap(lambda table, i: (table[i], table), (None, 0))(x, np.array([1, 1, 0]))
    assert row.tolist() == [1, 1, 2] and type(whole) is np.ndarray


def test_symbolic_sizes_in_everyday_numpy():
    def f(a):
        n = a.shape[0]
        a = a * abs(n - 5)
        a[np.diag_indices_from(a)] += ts.arange(1.0, n + 1)
        return a, ts.arange(n, 0, -2.0)

    a, steps = ts.jit(f).trace(ts.Spec(("n", "n")))(np.ones((3, 3)))
    assert_array_equal(a, 2 + np.diag([1, 2, 3]))
    assert_array_equal(steps, np.array([3.0, 1.0]), strict=True)


def test_numpys_extras_take_numpys_keywords():
    def f(xp, m):
        found = [
            getattr(xp, name)(a=m)
            for name in ("trace", "diagonal", "transpose", "ravel", "cumsum", "cumprod")
        ]
        found += [xp.swapaxes(a=m, axis1=0, axis2=1), xp.diag(v=m), xp.pad(array=m, pad_width=1)]
        return [
            *found,
            xp.hstack(tup=[m, m]),
            xp.vstack(tup=[m, m]),
            *xp.split(ary=m, indices_or_sections=2),
        ]

    m = np.array([[1.0, 2.0], [3.0, 4.0]])
    for results in (f(ts, m), ts.jit(lambda m: f(np, m), check=True)(m)):
        for actual, expected in zip(results, f(np, m), strict=True):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("x", [np.zeros(0), np.ones(1)])
def test_a_loop_of_no_steps_may_index_with_its_counter(x):
    def counted(x):
        return ts.fori_loop(1, len(x), lambda i, total: total + x[i] * x[i - 1], 7.0)

    assert counted(x) == ts.jit(counted, check=True)(x) == 7
    assert ts.while_loop(lambda i: i + 1 < len(x), lambda i: i + (ts.asarray(x)[i] > 0), 0) == 0
