"""Reverse mode through loops whose number of steps only a call decides."""

import re

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.control import reversal
from tensmith.frontend.tracing import interpret, trace, type_of
from tests.support.derivative_checks import assert_trees_close, check_derivatives


def decay(x, rate):
    def step(state):
        x, total = state
        return x * (0.8 + 0.1 * ts.sin(rate * x)), total + ts.sum(x**2)

    return ts.while_loop(lambda state: ts.sum(state[0] ** 2) > 0.01, step, (x, 0.0))[1]


def as_graph(f, *args):
    """Return `f` as the NumPy rules run its graph, in which the loop is a `while`."""
    graph = trace(lambda *xs: [f(*xs)], map(type_of, args)).graph
    return lambda *xs: interpret(graph, xs)[0]


ARGS = np.array([1.0, -0.5]), np.array(0.7)


@pytest.mark.parametrize(("tape", "states"), [(64, 4), (4, 8), (2, 2)])
def test_a_while_with_no_bound_has_derivatives(monkeypatch, tape, states):
    """The loop fits on the tape, in segments of one tapeful, or in longer ones."""
    monkeypatch.setattr(reversal, "_TAPE_STEPS", (tape, tape))
    monkeypatch.setattr(reversal, "_SAVED_STATES", (states, states))
    check_derivatives(as_graph(decay, *ARGS), ARGS, order=2 if tape == 4 else 1)


def test_a_loop_of_no_steps_passes_its_cotangent_on():
    def f(x):
        return ts.while_loop(lambda x: x > 5, ts.sqrt, x) * 3

    assert ts.grad(f)(2.0) == 3


def test_lanes_that_have_ended_add_nothing_to_a_gradient():
    def shrink(x, w):
        return ts.while_loop(lambda x: x > 1, lambda x: ts.sqrt(x - 1) * ts.sum(w), x)

    xs, w = np.array([0.5, 3.0, 40.0]), np.full(300, 1 / 300)
    found = ts.jit(ts.grad(lambda w: ts.sum(ts.vmap(shrink, (0, None))(xs, w))))(w)
    assert_trees_close(found, sum(ts.grad(shrink, 1)(x, w) for x in xs))


def test_a_loop_far_longer_than_the_tape_compiles_to_the_gradient_of_a_scan():
    def step(_, x):
        return x + 1e-5 * ts.sin(x)

    steps = 70_001
    both = ts.jit(
        lambda x, n: [ts.grad(lambda x: ts.fori_loop(0, m, step, x))(x) for m in (n, steps)]
    )
    np.testing.assert_allclose(*both(0.3, steps), rtol=1e-12)


def factorise_by_rows(a):
    a = a + len(a) * np.eye(len(a))
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            for k in range(i):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(np.sin(a))


def test_a_loop_that_fills_an_array_once_needs_no_tape_of_its_rows():
    n = 200
    account = ts.jit(ts.grad(factorise_by_rows)).trace(np.ones((n, n))).explain()
    megabytes = float(re.search(r"([\d.]+) MiB of scratch", account)[1])
    assert megabytes < 12 * (8 * n * n / 2**20)


def test_reading_from_the_result_changes_no_derivative():
    a = np.random.default_rng(0).normal(size=(9, 9))
    check_derivatives(ts.jit(factorise_by_rows), (a,), order=2, modes=("reverse",))


def test_a_read_of_an_old_or_a_discarded_version_is_not_taken_from_the_result():
    def old(x):
        for i in range(1, 40):
            before, x = x, x.at[i].set(np.sin(x[i]))
            x = x.at[0].add(np.sum(before[1 : i + 1] ** 2))
        return x

    def discarded(x):
        for i in range(1, 40):
            x = x.at[i].set(np.sin(np.sum(x.at[i - 1].set(0.5)[:i] ** 2)))
        return x

    x = np.random.default_rng(0).normal(size=40)
    for function in old, discarded:
        check_derivatives(ts.jit(function), (x,), order=1, modes=("reverse",))
