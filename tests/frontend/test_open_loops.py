"""Reverse mode through loops whose number of steps only a call decides."""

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
