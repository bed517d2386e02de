"""`from_jax` as `jit` of a function in JAX: pytrees, dtypes, Programs, derivatives, callbacks."""

import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensmith as ts
from tensmith.frontend.tracing import evaluate

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
X = np.linspace(-1, 2, 12).reshape(4, 3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    power: int = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def tree_flatten(self):
        return (self.first, self.second), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


class State(NamedTuple):
    total: object
    key: object


def model(layer, pair, state, scale=1.0, *, how="sum"):
    key, used = jax.random.split(state.key)
    y = pair.first @ layer.weights**layer.power * scale + pair.second
    noise = jax.random.uniform(used)
    return {"layer": Layer(y, 3), "state": State(getattr(y, how)() + state.total + noise, key)}


ARGUMENTS = Layer(X[0], 2), Pair(X, 0.5), State(np.float32(1), jax.random.key(1))


def assert_like_jax(results, expected):
    assert jax.tree.structure(results) == jax.tree.structure(expected)
    for got, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        if jax.dtypes.issubdtype(wanted.dtype, jax.dtypes.prng_key):
            assert got == wanted
        else:
            assert type(got) is np.ndarray
            assert_allclose(got, np.asarray(wanted), 1e-5, strict=True)


def test_pytrees_keys_and_statics_under_either_width():
    compiled = ts.from_jax(model, static_argnames="how")
    for has_x64 in False, True:
        with jax.enable_x64(has_x64):
            expected = jax.jit(model, static_argnames="how")(*ARGUMENTS, scale=2, how="max")
            assert_like_jax(compiled(*ARGUMENTS, how="max", scale=2), expected)


def test_python_numbers_are_weak_and_must_fit():
    scaled = ts.from_jax(lambda x, a, k: x * a + k)
    assert scaled(np.int8([1]), 2, jnp.asarray(3)).dtype == np.int8
    with pytest.raises(ts.TensmithError, match="int32"):
        scaled(np.int32([1]), 2**40, jnp.asarray(3))


def test_a_program_has_the_names_of_the_parameters(x64):
    program = ts.from_jax(model, static_argnames="how").trace(*ARGUMENTS, how="sum")
    names = "layer.weights pair['0'] pair['1'] state.total state.key"
    assert [input.name for input in program.inputs] == names.split()
    state = State(np.float32(1), jax.random.key_data(ARGUMENTS[2].key))
    results = program(ARGUMENTS[0], {"0": X, "1": 0.5}, state=state)
    assert_allclose(results["layer"]["weights"], X @ X[0] ** 2 + 0.5)
    assert_allclose(results["state"].total, model(*ARGUMENTS)["state"].total)


def polymorphic(x, y):
    """`y` is twice as long as `x`."""
    steps = lax.scan(lambda c, row: (c * row, c), x[0], x, reverse=True)[1]
    pooled = lax.reduce_window(y, -np.inf, lax.max, (3,), (2,), "SAME")
    padded = jnp.pad(jnp.cumsum(x, 0), ((1, x.shape[0]), (0, 0)))
    smoothed = lax.conv(y[None, None], x[None, :1], (2,), "SAME")
    window = lax.dynamic_slice(y, (x.argmax() - 9,), (x.shape[0],))
    return (
        steps,
        pooled + jnp.sort(y)[::2],
        padded.mean(1),
        smoothed,
        window,
        lax.top_k(y, len(x.T) - 1),
    )


def test_symbolic_sizes(x64):
    n = ts.Spec("n").shape[0]
    traced = ts.from_jax(polymorphic).trace(ts.Spec((n, 3)), ts.Spec((2 * n,)))
    (b,) = jax.export.symbolic_shape("b")
    specs = jax.ShapeDtypeStruct((b, 3), float), jax.ShapeDtypeStruct((2 * b,), float)
    read = ts.from_stablehlo(jax.export.export(jax.jit(polymorphic))(*specs).mlir_module())
    assert repr(read.inputs) == "(x: f64[b,3], y: f64[2*b])"
    dynamic = read.prepare(dynamic=True)
    for size in 1, 4:
        x, y = X[:size], np.cos(np.arange(2.0 * size))
        expected = jax.tree.leaves(polymorphic(x, y))
        for results in evaluate(traced.specialised({"n": size}), [x, y]), dynamic(x, y):
            for got, wanted in zip(results, expected, strict=True):
                assert_allclose(got, wanted, 1e-12)
    with pytest.raises(ts.ShapeError):
        dynamic(X, np.ones(7))


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))


def recurrent(x):
    last = lax.scan(lambda c, row: (jnp.tanh(c * row + 1), None), x[0], x)[0]
    return jnp.sum(last * lax.stop_gradient(x) + jax.nn.relu(x) ** 3)


def halving(x):
    return lax.while_loop(lambda y: y.sum() > 1, lambda y: jnp.sin(y) / 2, abs(x)).sum()


def uncompiled(function, *arguments):
    return evaluate(ts.jit(function).trace(*arguments).graph, arguments)[0]


@pytest.mark.parametrize("function", [recurrent, lambda x: jnp.sum(clipped(x) ** 2), halving])
def test_derivatives_are_those_of_jax(function, x64):
    imported = ts.from_jax(function)
    expected = (jax.jacfwd if function is halving else jax.grad)(function)(X)
    assert_allclose(uncompiled(ts.grad(imported), X), expected, 1e-12)
    assert_allclose(uncompiled(ts.jacfwd(imported), X), expected, 1e-12)


def test_second_derivatives_batches_and_complex_gradients(x64):
    imported = ts.from_jax(recurrent)
    assert_allclose(ts.jit(ts.hessian(imported))(X), jax.hessian(recurrent)(X), 1e-12, 1e-15)
    assert_allclose(uncompiled(ts.vmap(imported), np.stack([X, -X])), [recurrent(X), recurrent(-X)])
    modulus, z = ts.from_jax(lambda z: jnp.sum(abs(z) ** 2)), X + 1j
    assert_allclose(uncompiled(ts.grad(modulus), z), 2 * z)


def test_callbacks_and_prints(x64, capsys):
    seen = []

    @ts.from_jax
    def noisy(x):
        def step(total, row):
            jax.debug.print("total {t:.1f}", t=total, ordered=True)
            lax.cond(
                total > 0,
                lambda: jax.debug.callback(seen.append, total, ordered=True),
                lambda: None,
            )
            return total + jax.pure_callback(np.max, total, row), None

        return lax.scan(step, 0.0, x)[0]

    assert noisy(np.array([[1.0, 2.0], [4.0, 3.0]])) == 6
    assert capsys.readouterr().out == "total 0.0\ntotal 2.0\n" and seen == [2]


def test_the_errors_of_equinox_need_no_python(tmp_path):
    def raising(x):
        """Fail as `equinox.error_if` does, under the names that it has there."""
        msgs = ["x is {negative}", "x is large"]

        def raises(index):
            raise RuntimeError(msgs[index])

        raises.__module__ = "equinox._errors"
        failing = (x < 0) | (x > 9)
        return lax.cond(failing, lambda: jax.pure_callback(raises, x, 1 * (x > 9)), lambda: 2 * x)

    ts.export(tmp_path / "checked.vmfb", ts.from_jax(raising).trace(1.0), target="host")
    checked = ts.runtime.load(tmp_path / "checked.vmfb")["main"]
    assert checked(2.0) == 4
    for x, message in (-1.0, "x is {negative}"), (10.0, "x is large"):
        with pytest.raises(RuntimeError, match=message):
            checked(x)


def test_pickling_and_mistakes():
    assert pickle.loads(pickle.dumps(ts.from_jax(lambda x: x)))(np.float32(2)) == 2
    with pytest.raises(ts.DTypeError, match="bf16.*test_from_jax.py"):
        ts.from_jax(lambda x: jnp.sin(x.astype(jnp.bfloat16)).astype(x.dtype))(X)
    with pytest.raises(ts.DTypeError, match=r"x\['a'\].* is a object"):
        ts.from_jax(lambda x: x)({"a": object()})
    with pytest.raises(ts.TraceError, match="leaves an operation.* to Python"):
        from jax.experimental.sparse.linalg import spsolve

        ts.from_jax(lambda b: spsolve(b, jnp.arange(3), jnp.arange(4), b))(X[0])
    with pytest.raises(ts.InputError, match="missing a required argument: 'y'"):
        ts.from_jax(lambda x, y: x)(X)
