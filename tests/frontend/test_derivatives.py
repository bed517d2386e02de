"""grad, jvp, vjp, the Jacobians and vmap, apart from the rules of single operations."""

import pickle

import cloudpickle
import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import evaluate, specialise
from tensmith.frontend.transforms.derivatives import vjp_graph
from tests.support.derivative_checks import assert_trees_close, check_derivatives, looped

X = np.array([0.3, -1.2, 2.0])
A = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.5]])


def test_nested_arguments_and_aux():
    def loss(params, scale, *, shift):
        residual = params["a"] @ params["x"][0] * scale + shift
        return ts.sum(residual**2), {"residual": residual, "note": "text", "count": 3}

    params = {"x": [X], "a": A}
    (value, aux), (by_params, by_scale) = ts.value_and_grad(loss, (0, -1), True)(
        params, 2.0, shift=1
    )
    r = A @ X * 2 + 1
    assert_trees_close((value, aux.pop("residual")), (r @ r, r))
    assert aux == {"note": "text", "count": 3}
    assert_trees_close(by_params, {"x": [4 * A.T @ r], "a": 4 * np.outer(r, X)})
    assert_trees_close(by_scale, 2 * r @ A @ X)


def test_nested_derivatives_keep_their_perturbations_apart():
    assert ts.grad(lambda x: x * ts.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ts.grad(lambda x: x * ts.grad(lambda y: x * y)(x))(3.0) == 6
    assert ts.jvp(lambda x: x * ts.jvp(lambda y: x + y, (x,), (1.0,))[1], (2.0,), (1.0,))[1] == 1
    f = ts.sin
    for _ in range(5):
        f = ts.grad(f)
    assert f(0.5) == pytest.approx(np.cos(0.5))
    assert ts.grad(ts.grad(lambda x: ts.sin(x) ** 2))(0.0) == 2


def test_python_if_works_under_grad_and_needs_conversion_when_compiled():
    def f(x):
        return x**3 if x > 0 else -x

    assert [ts.grad(f)(2.0), ts.grad(f)(-2.0), ts.grad(ts.grad(f))(2.0)] == [12, -1, 12]
    assert ts.grad(lambda x: max(x, 0))(-1.0) == 0
    assert ts.grad(lambda x: ts.checkpoint(f)(x + 1))(1.0) == 12
    assert ts.vmap(ts.grad(f))(np.array([2.0, -2.0])).tolist() == [12, -1]
    with pytest.raises(ts.TraceError, match="ts.cond"):
        ts.jit(ts.grad(f), convert=False)(2.0)


def test_results_are_owned_and_keep_their_dtype():
    x = X.astype(np.float32)
    a, b, unused = ts.grad(lambda a, b, c: ts.sum(a + b), (0, 1, 2))(x, x, 1.0)
    a[0] = 5
    unused[...] += 1
    assert_trees_close((b, unused), (np.ones(3, np.float32), 1.0))
    assert ts.value_and_grad(lambda s: ts.sum(s * x))(2.0)[0].dtype == np.float32
    out, tangent = ts.jvp(lambda v: v, (x,), (x,))
    assert not np.shares_memory(out, x) and not np.shares_memory(tangent, x)


def test_a_pullback_outlives_a_write_to_the_argument():
    x = X.copy()
    _, pullback = ts.vjp(lambda v: v * v, x)
    x[:] = 0
    assert_trees_close(pullback([1, 1, 1]), (2 * X,))


def test_integers_have_zero_tangents():
    def f(x, n):
        return x * n, n + 1

    assert_trees_close(ts.jvp(f, (2.0, 3), (1.0, 7))[1], (3.0, 0))
    assert_trees_close(ts.vjp(f, 2.0, 3)[1]((1.0, 0)), (3.0, 0))


def test_complex_convention():
    z = np.array([1 + 2j, -0.5j])
    assert_trees_close(ts.grad(lambda z: ts.sum(ts.abs(z) ** 2))(z), 2 * z)
    assert_trees_close(
        ts.grad(lambda x, y: ts.real((x + 1j * y) ** 3), (0, 1))(2.0, 1.0), (9.0, -12.0)
    )
    for jacobian in (ts.jacfwd, ts.jacrev):
        assert_trees_close(jacobian(lambda z: z**3, holomorphic=True)(z), np.diag(3 * z**2))
    assert_trees_close(ts.hessian(lambda z: ts.sum(z**3), holomorphic=True)(z), np.diag(6 * z))
    assert_trees_close(ts.jacfwd(lambda x: ts.exp(1j * x))(0.0), 1j)
    check_derivatives(lambda z, x: ts.conj(z) * ts.exp(z * x), (z, X[:2]))


@pytest.mark.parametrize("jacobian", [ts.jacfwd, ts.jacrev])
def test_jacobians_of_trees(jacobian):
    def f(params):
        return {"y": params[0] @ params[1], "s": ts.sum(params[1] ** 2)}, params[1] * 2

    found, aux = jacobian(f, has_aux=True)((A, X))
    by_matrix = np.einsum("ij,k->ijk", np.eye(2), X)
    assert_trees_close(found, {"y": (by_matrix, A), "s": (np.zeros((2, 3)), 2 * X)})
    assert_trees_close(aux, 2 * X)
    assert jacobian(ts.sin)(np.ones(0)).shape == (0, 0)
    assert jacobian(ts.sin)(np.ones(2, "f4")).dtype == np.float32


def test_hessian_blocks():
    found = ts.hessian(lambda x, s: s**2 * ts.sum(x**3), (0, 1))(X, 2.0)
    assert_trees_close(found, ((np.diag(24 * X), 12 * X**2), (12 * X**2, 2 * np.sum(X**3))))


@pytest.mark.parametrize("n", [0, 1, 4])
def test_symbolic_sizes(n):
    def f(x):
        loss = lambda x: ts.sum(ts.sin(x[1:]) * x[:-1])  # noqa: E731
        return ts.grad(loss)(x), ts.hessian(loss)(x), ts.vmap(ts.grad(ts.cos))(x)

    x = np.linspace(1, 2, n)
    graph = ts.jit(f).trace(ts.Spec(("n",))).graph
    graph.verify()
    assert_trees_close(tuple(evaluate(specialise(graph, {"n": n}), [x])), f(x))


def test_a_chain_of_100_000_nodes():
    def chain(x):
        for _ in range(100_000):
            x = -x
        return x

    backward = vjp_graph(ts.jit(chain, convert=False).trace(np.float64(1)).graph, [True])
    assert len(backward.nodes) == 200_000
    assert evaluate(backward, [np.array(3.0), np.array(2.0)]) == [3, 2]


def test_many_reads_of_a_large_array_cost_their_own_size():
    gradient = ts.grad(lambda x: sum(x[i] * x[i + 1] for i in range(10)))
    x = np.arange(1000.0)
    nodes = ts.jit(gradient).trace(x).graph.nodes
    assert not any(n.primitive.name == "add" and n.results[0].type.size == 1000 for n in nodes)
    assert_trees_close(gradient(x), np.r_[1, 2 * x[1:10], 9, np.zeros(989)])


def test_transformed_functions_pickle():
    f = ts.vmap(ts.hessian(ts.checkpoint(ts.grad(lambda x: x**4))))
    assert_trees_close(pickle.loads(cloudpickle.dumps(f))(X), 24 * X)


def test_vmap_axes():
    cube = np.arange(24.0).reshape(2, 3, 4)
    assert_trees_close(ts.vmap(lambda m: m[0], -1, 1)(cube), cube[0])
    assert_trees_close(
        ts.vmap(ts.vmap(ts.multiply, (None, 0)), [0, None])(X, A[0]), np.outer(X, A[0])
    )
    assert_trees_close(
        ts.vmap(lambda a, x: a @ x, (0, None))(A, X), looped(np.dot, (0, None))(A, X)
    )
    assert_trees_close(ts.vmap(lambda x, y: x - y)(X, y=A[0]), X - A[0])
    assert_trees_close(ts.vmap(lambda: 1.5, axis_size=2)(), np.full(2, 1.5))

    def f(tree, name):
        return {name: tree["a"] * tree["b"][0], "shared": tree["b"][1] + 1}

    mapped = ts.vmap(f, ({"a": 1, "b": (0, None)}, None), {"y": -1, "shared": None})
    assert_trees_close(mapped({"a": A, "b": (X, 2.0)}, "y"), {"y": A * X, "shared": 3.0})


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: ts.grad(ts.sin)(X), ts.ShapeError, r"^grad: .*real scalar.*f64\[3\].*jacrev"),
        (lambda: ts.grad(ts.sin)(1j), ts.DTypeError, "ts.real"),
        (lambda: ts.grad(ts.argmax)(X), ts.DTypeError, r"returned i64\[\]"),
        (lambda: ts.grad(lambda x: (x, x))(1.0), ts.ShapeError, "has_aux=True"),
        (lambda: ts.grad(lambda x: None)(1.0), ts.ShapeError, "returned None"),
        (lambda: ts.grad(ts.sin, has_aux=True)(1.0), ts.ShapeError, "pair"),
        (lambda: ts.grad(ts.sin)({"n": 1}), ts.DTypeError, r"argument 0\.n has the dtype int64"),
        (lambda: ts.grad(ts.sin)({"n": len}), ts.DTypeError, r"argument 0\.n must be an array"),
        (lambda: ts.value_and_grad(ts.sin, 1)(1.0), ts.ArgumentError, "^value_and_grad: argnums"),
        (lambda: ts.grad(ts.add, (0, -2))(1.0, 1.0), ts.ArgumentError, "twice"),
        (lambda: ts.grad(ts.sin, "x")(1.0), ts.ArgumentError, "must be an integer"),
        (lambda: ts.jvp(ts.sin, X, X), ts.DTypeError, "must be tuples"),
        (lambda: ts.jvp(ts.sin, (X,), (A,)), ts.ShapeError, r"primals\[0\] must be f64\[3\]"),
        (lambda: ts.jvp(ts.sin, (X,), (X, X)), ts.ShapeError, "nested like"),
        (lambda: ts.vjp(ts.sin, X)[1](X + 1j), ts.DTypeError, "^vjp: the cotangent of result"),
        (lambda: ts.jacfwd(ts.sin)(1j), ts.DTypeError, "holomorphic=True"),
        (lambda: ts.hessian(ts.sin)(1j), ts.DTypeError, "^hessian: .*holomorphic=True"),
        (lambda: ts.jacrev(lambda x: 1j * x)(X), ts.DTypeError, "ts.jacfwd"),
        (lambda: ts.vmap(ts.add)(X, A), ts.ShapeError, r"args\[0\] has 3 and args\[1\] has 2"),
        (lambda: ts.vmap(ts.add)(X, 1.0), ts.ShapeError, "None in in_axes"),
        (lambda: ts.vmap(ts.add, (0,))(X, X), ts.ArgumentError, "does not fit the arguments"),
        (lambda: ts.vmap(ts.sin, None)(X), ts.ArgumentError, "nothing is mapped"),
        (lambda: ts.vmap(ts.sin, 0.5)(X), ts.ArgumentError, "integers and None"),
        (lambda: ts.vmap(ts.sin, 0, None)(X), ts.ShapeError, "depends on the mapped"),
        (lambda: ts.vmap(ts.sin, 0, 1)(X), ts.ShapeError, "no axis 1"),
    ],
)
def test_mistakes_are_named_at_the_users_line(mistake, error, words):
    with pytest.raises(error, match=words) as caught:
        mistake()
    assert caught.value.location == f"{__file__}:{mistake.__code__.co_firstlineno}"
