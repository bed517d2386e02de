"""Control flow, its derivatives and its batches, compiled."""

import functools

import numpy as np
import pytest

import tensmith as ts
from tests.support.control_cases import CASES, WS, XS, Python, total
from tests.support.derivative_checks import assert_trees_close, difference, inner, looped

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def loss(case, m, x, w):
    return total(case(m, x, w))


@functools.cache
def derivatives():
    def of(case, x, w, direction):
        gradient = ts.grad(functools.partial(loss, case, ts), (0, 1))
        return case(ts, x, w), *ts.jvp(gradient, (x, w), direction)

    return ts.jit(lambda *args: {case.__name__: of(case, *args) for case in CASES})


@every_case
def test_values_and_derivatives(case):
    direction = (XS[2], WS[2])
    for args in zip(XS, WS, strict=True):
        value, gradient, second = derivatives()(*args, direction)[case.__name__]
        assert_trees_close(value, case(Python, *args))
        slope = difference(functools.partial(loss, case, Python), args, direction)
        np.testing.assert_allclose(inner(gradient, direction), slope, 1e-6, 1e-6)
        uncompiled = ts.grad(functools.partial(loss, case, ts), (0, 1))
        assert_trees_close(second, difference(uncompiled, args, direction), 1e-5)


# More rows than a group has lanes, and no multiple of them.
BATCH = np.concatenate([XS * scale for scale in (1, 0.9, -0.8, 0.7)])[:11]


@functools.cache
def batches():
    def of(case, xs, w):
        f = ts.vmap(functools.partial(loss, case, ts), (0, None))
        values, pullback = ts.vjp(f, xs, w)
        return values, pullback(ts.ones_like(values))

    return ts.jit(lambda xs, w: {case.__name__: of(case, xs, w) for case in CASES})(BATCH, WS[0])


@every_case
def test_batches_and_their_gradients(case):
    f = ts.value_and_grad(functools.partial(loss, case, ts), (0, 1))
    values, (by_x, by_w) = looped(f, (0, None))(BATCH, WS[0])
    assert_trees_close(batches()[case.__name__], (values, (by_x, by_w.sum(0))))


def test_one_module_serves_every_length_and_batch():
    def f(x):
        _, running = ts.scan(lambda c, v: (ts.sin(c) + v, c * v), 0.5, x)
        grown = ts.vmap(lambda v: ts.while_loop(lambda y: y < 3, lambda y: y * v, v, 40))(x + 1.1)
        return ts.sum(running) + ts.sum(grown)

    compiled = ts.jit(ts.value_and_grad(f)).trace(ts.Spec(("n",))).prepare(dynamic=True)
    for n in (0, 1, 8, 19):
        x = np.linspace(0.1, 0.9, n)
        assert_trees_close(compiled(x), ts.value_and_grad(f)(x))


def test_a_million_steps_and_a_bound_that_is_far_off():
    def f(rate, xs):
        decayed = ts.scan(lambda y, x: (y * rate + x, None), 0.0, xs)[0]
        return decayed, ts.while_loop(lambda y: y > 0.5, lambda y: y * rate, 1.0, max_steps=10**7)

    rate, n = 1 - 1e-6, 10**6
    found = ts.jit(ts.jacrev(f))(rate, np.ones(n))
    k, steps = np.arange(1, n), np.ceil(np.log(0.5) / np.log(rate))
    assert_trees_close(found, (np.sum(k * rate ** (k - 1)), steps * rate ** (steps - 1)), 1e-8)


def test_a_carry_larger_than_any_stack():
    def f(v):
        return ts.fori_loop(1, v.shape[0], lambda i, v: v.at[i].add(v[i - 1] * 0.5), v)[-1]

    # Copying or taping the carry in each step would take terabytes.
    value, gradient = ts.jit(ts.value_and_grad(f))(np.ones(2_000_000))
    assert value == 2
    assert_trees_close(gradient[-60:], 0.5 ** np.arange(60)[::-1])


def test_custom_rules_and_checkpoint():
    @ts.custom_vjp
    def root(a):
        return ts.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)

    root.defvjp(lambda a: (root(a),) * 2, lambda x, g: (g / (2 * x),))
    a = np.linspace(1, 9, 20)
    found = ts.jit(ts.vmap(ts.hessian(ts.checkpoint(root))))(a)
    assert_trees_close(found, -0.25 * a**-1.5)


def test_work_that_leaves_a_loop_of_run_time_length():
    def f(w, xs):
        def score(carry, x):
            i, v, fit = carry
            v = 0.5 * v + ts.exp(x[0]) * ts.cos(i * w[0, 0])
            return (i + 1, v, fit + ts.log1p(v * v)), ts.atan(v)

        h = ts.scan(lambda h, x: (ts.tanh(w @ h + w.T @ x), None), w[0], xs)[0]
        return total((h, ts.scan(score, (2, 1.0, 0.0), xs, reverse=True)))

    rng = np.random.default_rng(0)
    w = rng.normal(size=(24, 24)) / 8
    compiled = ts.jit(ts.value_and_grad(f)).trace(w, ts.Spec(("n", 24))).prepare(dynamic=True)
    for n in (0, 1, 9):
        xs = rng.normal(size=(n, 24))
        assert_trees_close(compiled(w, xs), ts.value_and_grad(f)(w, xs))


def test_a_loop_of_no_steps_may_index_an_empty_array():
    def total(x):
        return ts.fori_loop(0, x.shape[0], lambda i, t: t + ts.sin(x[i]) * x[i], 1.0)

    program = ts.jit(total).trace(ts.Spec("n"))
    assert program(np.zeros(0)) == 1
    assert program.grad("x")(np.zeros(0)).shape == (0,)
    np.testing.assert_allclose(program([2.0]), 1 + 2 * np.sin(2))


def test_a_traced_weak_carry_takes_the_dtype_of_the_body():
    def nested(rows):
        return ts.scan(lambda c, row: ts.scan(lambda d, x: (d + x * x, None), c, row), 0.0, rows)[0]

    def loops(rows, start, step):
        counted = ts.fori_loop(0, 3, lambda i, t: ts.fori_loop(0, 2, lambda _, u: u + step, t), 0)
        passed = ts.while_loop(lambda t: t < 1, lambda t: t + step, start)
        sized = ts.scan(lambda c, row: (c + 1j * row[0], None), rows.shape[0] * start, rows)[0]
        return nested(rows), ts.grad(nested)(rows), counted, passed, sized

    rows = np.array([[1, 2], [3, 4]], np.float32)
    total, gradient, *others = ts.jit(loops)(rows, 0, 0.375)
    assert (total, total.dtype, gradient.tolist()) == (30, np.float32, [[2, 4], [6, 8]])
    assert others == [2.25, 1.125, 4j] and others[-1].dtype == np.complex64


def test_powers_of_python_integers_are_pythons_where_they_meet_a_float():
    def powers(x, k):
        small = 2**-k
        halves = ts.fori_loop(0, 4, lambda i, t: t + x * 2**-i + (1 - 3 * small), 0.0)
        return x * 10**-k, x / 2 ** (61 + k), ts.sqrt(4**-k), x * (-1) ** k, halves

    expected = [0.002, 2.0**-63, 0.125, -2, 3.75 + 2.5]
    for function in powers, ts.jit(powers):
        np.testing.assert_allclose(function(np.float64(2), 3), expected, rtol=1e-15)
    assert ts.jit(lambda x: x * 2 ** -x.shape[0]).trace(ts.Spec("n"))([8.0, 4.0]).tolist() == [2, 1]
