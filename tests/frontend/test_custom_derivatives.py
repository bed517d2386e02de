"""custom_jvp, custom_vjp and checkpoint.

Most rules here are off by a factor on purpose, so that a result shows whether they were used.
"""

import pickle

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.tracing import evaluate, specialise
from tensmith.frontend.transforms.derivatives import vjp_graph
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.simplify import simplify
from tests.support.derivative_checks import assert_trees_close, check_derivatives

X = np.array([0.3, -1.2, 2.0])


def by_jvp(rate, f=ts.exp):
    """Return `f` with the derivative `rate * f`."""
    g = ts.custom_jvp(f)
    g.defjvp(lambda primals, tangents: (g(*primals), rate * g(*primals) * tangents[0]))
    return g


def by_vjp(rate, f=ts.exp):
    g = ts.custom_vjp(f)
    g.defvjp(lambda x: (g(x),) * 2, lambda y, cotangent: (ts.conj(rate * y) * cotangent,))
    return g


both_kinds = pytest.mark.parametrize("make", [by_jvp, by_vjp])


def forward(f):
    return lambda x: ts.jvp(f, (x,), (ts.ones_like(x),))[1]


def reverse(f):
    return ts.grad(lambda x: ts.sum(f(x)))


@both_kinds
def test_a_rule_that_calls_its_function_holds_to_every_order(make):
    f = make(2.0)
    assert_trees_close(f(X), np.exp(X))
    for order, mode in enumerate([reverse, forward, reverse, forward, reverse], 1):
        f = mode(f)
        assert_trees_close(f(X), 2**order * np.exp(X))


@both_kinds
def test_rules_survive_vmap_and_control_flow(make):
    f = make(2.0)
    wrappers = [
        ts.vmap,
        ts.checkpoint,
        lambda f: lambda x: ts.scan(lambda c, v: (c, f(v)), None, x)[1],
        lambda f: ts.vmap(lambda x: ts.cond(x < 9, f, ts.sin, x)),
        lambda f: ts.vmap(lambda x: ts.fori_loop(0, 1, lambda i, c: f(c), x)),
    ]
    for wrap in wrappers:
        assert_trees_close(reverse(wrap(f))(X), 2 * np.exp(X))
        assert_trees_close(wrap(reverse(f))(X), 2 * np.exp(X))
        assert_trees_close(reverse(forward(wrap(f)))(X), 4 * np.exp(X))


@both_kinds
def test_a_rule_may_close_over_traced_values(make):
    rates = np.array([2.0, 3.0, 5.0])
    f = ts.vmap(lambda x, rate: make(rate)(x))
    third = reverse(reverse(reverse(lambda x: f(x, rates))))
    assert_trees_close(third(X), rates**3 * np.exp(X))
    second = ts.jit(lambda x, rates: reverse(reverse(lambda x: f(x, rates)))(x), check=True)
    assert_trees_close(second(X, rates), rates**2 * np.exp(X))


@both_kinds
def test_what_the_function_closes_over_has_its_own_derivative(make):
    check_derivatives(lambda x, a: make(a, lambda x: ts.exp(a * x))(x), (X, X[::-1]))


@both_kinds
def test_complex_values(make):
    check_derivatives(make(1j, lambda z: ts.exp(1j * z)), (X + 0.5j,))


@both_kinds
def test_rules_survive_pickling_and_specialising(make):
    def f(x):
        return make(x.shape[0] * 1.0)(x)

    graph = pickle.loads(pickle.dumps(ts.jit(f).trace(ts.Spec(("n",))).graph))
    first = vjp_graph(specialise(graph, {"n": 3}), [True])
    second = vjp_graph(first, [True, False], [False, True])
    for g in (second, drop_rules(second)):
        g.verify()
        assert_trees_close(evaluate(g, [X, np.ones(3), np.ones(3)])[-1], 9 * np.exp(X))
    assert not any("custom" in node.primitive.name for node in drop_rules(second).walk())


def test_an_endless_family_of_rules():
    def derivative(n, x):
        return ts.sin(x + n * np.pi / 2)

    f = ts.custom_jvp(derivative, nondiff_argnums=(0,))
    f.defjvp(lambda n, primals, tangents: (f(n, *primals), 2 * f(n + 1, *primals) * tangents[0]))
    assert_trees_close(reverse(reverse(reverse(lambda x: f(0, x=x))))(X), -8 * np.cos(X))


def test_trees_integers_and_static_arguments():
    @ts.custom_vjp
    def f(params, n, mode="scale"):
        return {"y": params["a"] * params["b"] * n, "n": n + 1}

    def backward(saved, cotangent):
        mode, n = saved
        assert mode == "scale"
        return {"a": cotangent["y"] * n, "b": None}, None, None

    f.defvjp(lambda params, n, mode: (f(params, n), (mode, n)), backward)
    found = ts.grad(lambda params: ts.sum(f(params, 3)["y"]))({"a": X, "b": X})
    assert_trees_close(found, {"a": np.full(3, 3.0), "b": np.zeros(3)})


def test_an_implicit_derivative_of_a_loop_with_no_bound():
    @ts.custom_vjp
    def root(a):
        return ts.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)

    root.defvjp(lambda a: (root(a),) * 2, lambda x, g: (g / (2 * x),))
    a = np.array([2.0, 9.0])
    assert_trees_close(reverse(reverse(ts.vmap(root)))(a), -0.25 * a**-1.5)


def test_a_linear_function_may_be_its_own_rule():
    f = ts.custom_jvp(lambda x: 3 * x[::-1])
    f.defjvp(lambda primals, tangents: (f(*primals), f(*tangents)))
    check_derivatives(lambda x: ts.sin(f(x)), (X,))


def test_a_rule_under_placeholders():
    x = ts.placeholder("x", ())
    program = ts.Program(by_jvp(2.0)(x)).grad("x")
    assert evaluate(program.graph, [np.array(0.0)]) == [2]


def with_jvp(rule):
    f = ts.custom_jvp(ts.sin)
    f.defjvp(rule)
    return f


def with_vjp(backward):
    f = ts.custom_vjp(ts.sin)
    f.defvjp(lambda x: (ts.sin(x), x), backward)
    return f


@pytest.mark.parametrize(
    ("f", "mode", "error", "words"),
    [
        (ts.custom_jvp(ts.sin), reverse, ts.ArgumentError, "defjvp"),
        (ts.custom_vjp(ts.sin), reverse, ts.ArgumentError, "defvjp"),
        (with_jvp(lambda p, t: t[0]), forward, ts.ShapeError, "pair"),
        (with_jvp(lambda p, t: (p[0][1:], t[0])), forward, ts.ShapeError, "from its rule"),
        (with_jvp(lambda p, t: (p[0], t[0][1:])), forward, ts.ShapeError, "tangent of result"),
        (with_jvp(lambda p, t: (p[0], t[0] * t[0])), reverse, ts.TraceError, "linear"),
        (with_jvp(lambda p, t: (p[0], p[0] / t[0])), reverse, ts.TraceError, "linear"),
        (with_jvp(lambda p, t: (p[0], ts.sin(t[0]))), reverse, ts.TraceError, "linear"),
        (with_jvp(lambda p, t: (t[0], t[0])), reverse, ts.TraceError, "primals alone"),
        (with_vjp(lambda x, g: g), reverse, ts.ShapeError, "tuple with a cotangent"),
        (with_vjp(lambda x, g: (ts.sum(g),)), reverse, ts.ShapeError, r"must be f64\[3\]"),
        (with_vjp(lambda x, g: (ts.clip(g, 0, 1),)), forward, ts.TraceError, "forward mode"),
    ],
)
def test_a_faulty_rule_raises_only_when_it_is_needed(f, mode, error, words):
    assert_trees_close(ts.vmap(f)(X), np.sin(X))
    with pytest.raises(error, match=words):
        mode(f)(X)


def optimised_nodes(f, *args):
    return list(simplify(inline(ts.jit(f).trace(*args).graph)).walk())


def test_checkpoint_recomputes_after_optimisation():
    def block(x):
        return ts.exp(ts.exp(x))

    def exponentials(f):
        nodes = optimised_nodes(ts.value_and_grad(lambda x: ts.sum(f(x))), X)
        return sum(node.primitive.name == "exp" for node in nodes)

    assert (exponentials(block), exponentials(ts.checkpoint(block))) == (2, 4)
    check_derivatives(
        lambda x, a: ts.checkpoint(lambda x, n: block(x * a / n), 1)(x, 4), (X, X / 2)
    )


def test_checkpointed_stretches_of_a_loop_tape_a_square_root():
    def stretch(x):
        return ts.fori_loop(0, 100, lambda i, x: ts.sin(x), x)

    gradient = ts.grad(
        lambda x: ts.sum(ts.fori_loop(0, 100, lambda i, x: ts.checkpoint(stretch)(x), x))
    )
    assert max(var.type.size for n in optimised_nodes(gradient, X) for var in n.results) == 300
