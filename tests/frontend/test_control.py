"""cond, switch, scan, while_loop and fori_loop, uncompiled and traced."""

import functools

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import evaluate, specialise
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.simplify import simplify
from tests.support.control_cases import CASES, WS, XS, Python, total
from tests.support.derivative_checks import assert_trees_close, check_derivatives, looped

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def graph_of(f, *args):
    graph = ts.jit(f).trace(*args).graph
    graph.verify()
    return graph


def traced(f):
    """Return `f`, run as a graph on NumPy arrays."""
    return ts.jit(f, check=True)


both_ways = pytest.mark.parametrize("run", [lambda f: f, traced], ids=["uncompiled", "traced"])


def tapes(f, *args):
    """List the types of all that the loops of the simplified graph stack."""
    nodes = [n for n in simplify(inline(graph_of(f, *args))).walk() if n.primitive.name == "scan"]
    return [var.type for n in nodes for var in n.results[n.params["num_carry"] :]]


@every_case
def test_results_equal_pythons(case):
    f = functools.partial(case, ts)
    for x in XS:
        expected = case(Python, x, WS[0])
        assert_trees_close(f(x, WS[0]), expected)
        assert_trees_close(traced(f)(x, WS[0]), expected)


@every_case
def test_derivatives_to_second_order(case):
    check_derivatives(functools.partial(case, ts), (XS[0], WS[0]))
    check_derivatives(functools.partial(case, ts), (XS[1], WS[1]), order=1)


@every_case
def test_vmap_equals_a_loop_inside_and_outside_grad(case):
    f = functools.partial(case, ts)
    gradient = ts.grad(lambda x, w: total(f(x, w)), (0, 1))
    for axes, args in [((0, None), (XS, WS[0])), ((None, 0), (XS[0], WS))]:
        assert_trees_close(ts.vmap(f, axes)(*args), looped(f, axes)(*args))
        rows = looped(gradient, axes)(*args)
        assert_trees_close(ts.vmap(gradient, axes)(*args), rows)
        summed = tuple(g.sum(0) if axis is None else g for g, axis in zip(rows, axes, strict=True))
        # With an output that is not mapped, vmap vectorises the loops instead of mapping them.
        for out in (0, None):
            both = ts.vmap(lambda x, w: (total(f(x, w)), 1.0), axes, (0, out))
            assert_trees_close(ts.grad(lambda *xs: ts.sum(both(*xs)[0]), (0, 1))(*args), summed)


def test_third_derivative_and_hessians_of_an_adaptive_loop():
    def eighth_power(x):
        return ts.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] ** 2), (0, x), 10)[1]

    assert ts.grad(ts.grad(ts.grad(eighth_power)))(1.5) == pytest.approx(336 * 1.5**5)

    def grow(x):
        return ts.while_loop(lambda y: y < 10, lambda y: y * x, x, max_steps=100)

    x, power = np.array([1.5, 4.0, 11.0]), np.array([6, 2, 1])
    second = power * (power - 1) * x ** (power - 2.0)
    assert_trees_close(ts.vmap(ts.hessian(grow))(x), second)
    assert_trees_close(ts.grad(lambda x: ts.sum(ts.vmap(ts.grad(grow))(x)))(x), second)
    assert_trees_close(ts.hessian(lambda x: ts.sum(ts.vmap(grow)(x)))(x), np.diag(second))


def test_nested_vmaps_of_a_loop():
    def steps(a, b):
        return ts.while_loop(lambda c: c[0] < b, lambda c: (c[0] + a, c[1] + 1), (0.0, 0))[1]

    a, b = np.array([1.0, 2.0, 5.0]), np.array([0.0, 3.0, 9.5, 20.0])
    found = ts.vmap(ts.vmap(steps, (None, 0)), (0, None))(a, b)
    assert_trees_close(found, np.ceil(b / a[:, None]).astype(np.int64))


@pytest.mark.parametrize("n", [0, 1, 5])
def test_symbolic_lengths_and_batches(n):
    def f(x):
        powers = ts.fori_loop(0, x.shape[0], lambda i, c: c * ts.sum(x) + i, 1.0)
        _, running = ts.scan(lambda c, v: (ts.sin(c) + v, c * v), 0.5, x)
        grown = ts.vmap(lambda v: ts.while_loop(lambda y: y < 3, lambda y: y * v, v, 40))(x + 1.1)
        return powers * ts.sum(running) + ts.sum(grown)

    x = np.linspace(0.1, 0.9, n)
    graph = graph_of(ts.value_and_grad(f), ts.Spec(("n",)))
    for g in (graph, inline(graph)):
        found = evaluate(specialise(g, {"n": n}), [x])
        assert_trees_close(tuple(found), ts.value_and_grad(f)(x))


@both_ways
def test_counting_loop(run):
    count = run(lambda n: ts.while_loop(lambda i: i < n, lambda i: i + 2, 0))
    assert (count(7), count(0)) == (8, 0)
    assert run(lambda a, b: ts.fori_loop(a, b, lambda i, c: c + i, 0))(-2, 5) == 7


@both_ways
def test_scan_of_nothing(run):
    last, ys = run(lambda xs: ts.scan(lambda c, x: (c + x[0], x * c), 0, xs))(np.ones((0, 2), "f4"))
    assert_trees_close((last, ys), (np.float32(0), np.ones((0, 2), "f4")))


@both_ways
def test_weak_values_take_the_bodys_dtype(run):
    x = np.arange(3, dtype=np.float32)

    def f(x):
        return (
            ts.scan(lambda c, v: (c + v, c * v), 0, x),
            ts.fori_loop(0, 3, lambda i, c: (c[0] + 0.5, c[1] * c[0] + i), (0, x)),
            ts.while_loop(lambda c: c > 0, lambda c: c - x[1], 0.0),
            ts.scan(lambda c, v: (1.0, c), x[2], x)[1],
            ts.cond(x[0] > 1, lambda: x[1], lambda: 2),
        )

    expected = (
        (np.float32(3), np.float32([0, 0, 2])),
        (1.5, np.float32([3, 3, 3])),
        np.float32(0),
        np.float32([2, 1, 1]),
        np.float32(2),
    )
    assert_trees_close(run(f)(x), expected)


@both_ways
def test_weak_values_compute_as_arrays_do(run):
    half = ts.jit(lambda v, t: v * t / 2, check=True)

    def step(i, carry):
        t, v = carry
        v = v + ts.where(~(i > 1), 1 / i == np.inf, 1 / t).astype(v.dtype) + i.astype(v.dtype)
        return t + 0.5, np.where(t > 9, t, half(v, t + 2)) + np.float32(0) * i + v[i] * t * 0

    found = run(lambda v: ts.fori_loop(0, 3, step, (0.0, v)))(np.zeros(3, "f4"))
    assert_trees_close(found, (1.5, np.full(3, 8.25, "f4")))


@both_ways
def test_weak_values_count_as_python_does(run):
    def step(i, carry):
        total, count, v = carry
        flags = ts.stack([i > 1, (i > 1) & (v[0] > 0), ~(i > 1)])
        count = count + ((i > 1) + (i > 2)) + divmod(7, i - 1)[0] + ts.sum(flags)
        return total + i**-2, count, v + (i > 2) * 0.5 + np.sum(v, where=i > 9)

    found = run(lambda v: ts.fori_loop(1, 4, step, (0.0, 0, v)))(np.ones(2, "f4"))
    assert_trees_close(found, (1 + 1 / 4 + 1 / 9, 3 + 10 + 5, np.full(2, 1.5, "f4")))


def test_a_bound_may_be_far_beyond_memory():
    def f(x):
        return ts.while_loop(lambda y: y < 10, lambda y: y * x, x, max_steps=10**11)

    assert ts.grad(f)(2.0) == 32


def test_uncompiled_bodies_see_numpy_values_and_change_no_argument():
    seen, start = [], np.zeros(2)

    def step(carry, x):
        seen.append(float(x))
        carry += x
        return carry, carry

    last, ys = ts.scan(step, start, np.array([1.0, 2.0]))
    assert seen == [1.0, 2.0] and not start.any()
    assert_trees_close((last, ys), (np.full(2, 3.0), np.array([[1.0, 1], [3, 3]])))
    assert ts.fori_loop(0, 2, lambda i, c: c + 1 / c.astype(float), 1.0) == 2.5
    assert ts.cond(True, lambda: float(start[0]), lambda: start[9]) == 0


def test_loops_over_placeholders():
    a = ts.placeholder("a", ())
    results = [
        ts.fori_loop(0, 3, lambda i, c: c * a, 1.0),
        ts.while_loop(lambda c: c < a, lambda c: c + 1, 0.0),
        ts.scan(lambda c, x: (c, x * a), None, np.arange(2.0))[1],
    ]
    found = evaluate(ts.Program(results).graph, [np.array(2.0)])
    assert_trees_close(found, [8.0, 2.0, np.array([0.0, 2.0])])


def test_a_branch_not_taken_leaks_no_nan():
    def f(x, w):
        return ts.cond(x[0] > 0, lambda: ts.sum(w @ ts.log(x)), lambda: ts.sum(x))

    w = WS[0]
    for xs in (np.array([[1.0, 2, 3], [-1, 0, -2], [4, 5, 6]]), -np.ones((2, 3))):
        dx, dw = looped(ts.grad(f, (0, 1)), (0, None))(xs, w)
        assert_trees_close(ts.vmap(ts.grad(f, (0, 1)), (0, None))(xs, w), (dx, dw))
        whole = ts.grad(lambda xs, w: ts.sum(ts.vmap(f, (0, None))(xs, w)), (0, 1))
        assert_trees_close(whole(xs, w), (dx, dw.sum(0)))


def test_a_mapped_loop_with_a_branch_and_many_shared_weights():
    def f(x, w):
        def step(_, y):
            return ts.cond(y[0] > 0, lambda: ts.sin(w @ ts.sqrt(y[0] + y * y)), lambda: y + 0.5)

        return ts.sum(ts.fori_loop(0, 3, step, x))

    xs, w = np.split(np.random.default_rng(0).normal(size=(25, 20)), [5])
    whole = ts.grad(lambda w: ts.sum(ts.vmap(f, (0, None))(xs, w)))
    assert_trees_close(whole(w), looped(ts.grad(f, 1), (0, None))(xs, w).sum(0))


def test_idle_lanes_leak_no_nan_and_start_no_endless_loop():
    def shrink(x, w):
        return ts.while_loop(lambda y: y[0] > 0, lambda y: w @ ts.sqrt(y) - 1.2, x, 9), 0

    xs, w = np.array([[9.0, 9.0], [-1.0, -1.0], [0.5, 0.5]]), np.eye(2)
    rows = looped(ts.grad(lambda x, w: ts.sum(shrink(x, w)[0]), 1), (0, None))(xs, w)
    whole = ts.grad(lambda w: ts.sum(ts.vmap(shrink, (0, None), (0, None))(xs, w)[0]))
    assert_trees_close(whole(w), rows.sum(0))

    def double(x):
        return ts.cond(x > 0, lambda: ts.while_loop(lambda y: y < 9, lambda y: 2 * y, x), lambda: x)

    assert_trees_close(ts.vmap(double)(np.array([1.0, -1.0, 0.0])), np.array([16.0, -1, 0]))
    assert_trees_close(ts.vmap(double)(np.array([-1.0, 0.0])), np.array([-1.0, 0]))


def test_loop_invariants_are_not_stacked():
    def f(w, h):
        def step(_, h):
            return ts.cond(h[0] > 0, lambda: ts.tanh(ts.exp(w).T @ h), lambda: ts.sin(w) @ h)

        return ts.sum(ts.fori_loop(0, 100, step, h))

    assert all(type.size <= 100 * 40 for type in tapes(ts.grad(f), np.ones((40, 40)), np.ones(40)))


@pytest.mark.parametrize("inside", ["body", "branch", "loop"])
def test_updating_one_element_does_not_tape_the_carry(inside):
    def update(i, v):
        return v.at[i].set(ts.sin(v[i - 1]) * v[i])

    steps = {
        "body": update,
        "branch": lambda i, v: ts.cond(v[i] > 0, update, lambda i, v: v, i, v),
        "loop": lambda i, v: ts.fori_loop(0, 2, lambda j, u: update(i + j, u), v),
    }
    gradient = ts.grad(lambda v: ts.sum(ts.fori_loop(1, 100, steps[inside], v)))
    sizes = [sum(type.size for type in tapes(gradient, np.ones(n))) for n in (5000, 50000)]
    assert sizes[0] == sizes[1] < 5000


@pytest.mark.parametrize(
    "read",
    [
        lambda v, i, c: c * v[i] + v[i + 1],
        lambda v, i, c: c * v.reshape(2, -1)[1, i] + v[1:][i],
        lambda v, i, c: ts.cond(c > 1, lambda: c * v[i], lambda: c + v[i + 1]) * v[i],
        lambda v, i, c: ts.fori_loop(0, 2, lambda j, c: ts.sin(c * v[i + j]), c) + v[i],
        lambda v, i, c: ts.while_loop(lambda c: c > 0.5, lambda c: c * v[i] / 3, c, 9) + v[i],
    ],
)
def test_reading_one_element_does_not_add_a_whole_cotangent(read):
    def f(v):
        v = ts.asarray(v)
        return ts.fori_loop(0, 5, lambda i, c: read(v, i, c), 1.0)

    v = np.linspace(1, 2, 5000)
    check_derivatives(f, (v,))
    graph = simplify(graph_of(ts.grad(f), v))
    inner = [node for outer in graph.nodes for body in outer.bodies() for node in body.walk()]
    large = {n.primitive.name for n in inner if any(r.type.size > 1000 for r in n.results)}
    assert large and large <= {"scatter", "dynamic_update_slice", "cond", "scan", "reshape"}


def test_the_size_of_a_gradient_does_not_depend_on_the_length():
    def nodes(length):
        gradient = ts.grad(lambda x: total(ts.scan(lambda c, _: (ts.sin(c), c), x, length=length)))
        return len(list(graph_of(gradient, XS[0]).walk()))

    assert nodes(10**4) == nodes(10**6)


@both_ways
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda v: v[:2], ts.ShapeError, r"carry\.state\[1\] enters .* f64\[3\] .* f64\[2\]"),
        (lambda v: v.astype("f4"), ts.DTypeError, r"carry\.state\[1\] .* f64\[3\] .* f32\[3\]"),
        (lambda v: (v, v), ts.ShapeError, r"nested like carry, .*\(\*, \*\).*\(\*, \(\*, \*\)\)"),
    ],
)
def test_a_carry_that_changes_is_named(run, change, error, words):
    def step(carry):
        return {"state": (carry["state"][0], change(carry["state"][1]))}

    loops = {
        "scan": lambda init: ts.scan(lambda c, _: (step(c), None), init, length=2),
        "while_loop": lambda init: ts.while_loop(lambda c: True, step, init),
        "fori_loop": lambda init: ts.fori_loop(0, 2, lambda i, c: step(c), init),
    }
    for name, loop in loops.items():
        with pytest.raises(error, match=f"^{name}: .*{words}.*test_control.py"):
            run(loop)({"state": (0, np.ones(3))})


@both_ways
@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: ts.cond(x > 0, ts.sin, ts.cos, x), ts.ShapeError, "must be a scalar"),
        (lambda x: ts.cond(True, ts.sin, ts.sum, x), ts.ShapeError, r"f64\[\] from false_fn"),
        (lambda x: ts.cond(True, ts.sin, ts.isnan, x), ts.DTypeError, "same types"),
        (lambda x: ts.cond(True, ts.sin, lambda x: [x], x), ts.ShapeError, "same nesting"),
        (lambda x: ts.cond(True, x, x), ts.DTypeError, "expected a function"),
        (lambda x: ts.switch(x[0], [ts.sin], x), ts.DTypeError, "must be an integer"),
        (lambda x: ts.switch(0, [], x), ts.ArgumentError, "one function or more"),
        (lambda x: ts.scan(lambda c, v: c, x[0], x), ts.ShapeError, "pair"),
        (lambda x: ts.scan(lambda c, v: (c, c), x), ts.ArgumentError, "give xs or length"),
        (lambda x: ts.scan(lambda c, v: (c, c), x, (x, x[1:])), ts.ShapeError, r"xs\[1\] has 2"),
        (lambda x: ts.scan(lambda c, v: (c, c), x, length=-1), ts.ArgumentError, "negative"),
        (lambda x: ts.scan(lambda c, v: (c, c), x, [1.0, 2.0]), ts.ShapeError, "ts.asarray"),
        (lambda x: ts.scan(lambda c, v: (c, c), "a", x), ts.DTypeError, "carry must be an array"),
        (lambda x: ts.scan(lambda c, v: (ts.argmax(x), c), 0.5, x), ts.DTypeError, "i64"),
        (lambda x: ts.while_loop(ts.all, ts.sin, x, 2**70), ts.LimitError, "max_steps"),
        (lambda x: ts.while_loop(ts.sum, ts.sin, x), ts.DTypeError, "must be a bool"),
        (lambda x: ts.fori_loop(0, 2.5, ts.add, x), ts.DTypeError, "upper must be an integer"),
    ],
)
def test_mistakes(run, f, error, words):
    with pytest.raises(error, match=words):
        run(f)(np.ones(3))


def test_derivatives_need_no_bound():
    def f(x):
        return ts.while_loop(lambda y: y < 10, lambda y: y * x, x)

    assert ts.jvp(f, (3.0,), (1.0,)) == (27, 27)
    assert ts.grad(lambda x: x * f(ts.stop_gradient(x)))(3.0) == 27
    assert ts.grad(f)(3.0) == 27
    assert traced(ts.grad(lambda x, n: ts.fori_loop(0, n, lambda i, y: y * x, x)))(3.0, 2) == 27
