"""Transforms and passes run each effect once, in order, and only for the items that reach it."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.shape import with_batch
from tensmith.frontend.tracing import Primitive, evaluate, trace_closed
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import TARGETS

SEEN = []


def _record(enabled, x, *, echo):
    SEEN.extend(np.asarray(x)[enabled].ravel().tolist())
    return [x] if echo else []


note_p = Primitive(
    "test_note",
    lambda enabled, x, *, echo: [x] if echo else [],
    _record,
    batch=lambda xs, batched, **params: note_p.apply(with_batch(xs, batched), params),
    multiple=True,
    effect=True,
)


def note(x):
    note_p.bind(np.True_, x, echo=False)
    return x


def echo(x):
    """An effect with a result, as a callback is."""
    return note_p.bind(np.True_, ts.stop_gradient(x), echo=True)[0]


def seen(f, x):
    """Return what `f` notes, which the passes must not change."""
    graph = trace_closed(lambda x: [f(x)], [Type(np.shape(x), float)])
    graph = drop_rules(graph.pruned())
    runs = []
    *_, optimised = run_stages(graph, TARGETS["x86-64-v3"], verify=True).values()
    for version in graph, optimised:
        SEEN.clear()
        evaluate(version, [np.asarray(x, float)])
        runs.append(list(SEEN))
    assert runs[0] == runs[1]
    return runs[0]


def doubling(x, mark=note):
    return ts.fori_loop(0, 3, lambda i, c: 2 * c + 0 * ts.sin(c * mark(c)), x)


def until_eight(x):
    return ts.while_loop(lambda c: note(-c) > -8, lambda c: 2 * note(c), x, max_steps=9)


def unused_loop(x):
    ts.fori_loop(0, 2, lambda i, c: c + note(x), x)
    return x


@ts.custom_jvp
def with_rule(x):
    return 2 * note(x)


with_rule.defjvp(lambda xs, ts_: (with_rule(*xs), 2 * ts_[0]))

CASES = {
    "twice": (lambda x: note(x) * note(x), [1, 1]),
    "loop": (doubling, [1, 2, 4]),
    "callback in a loop": (lambda x: doubling(x, echo), [1, 2, 4]),
    "invariant": (lambda x: ts.fori_loop(0, 2, lambda i, c: c * echo(x), x), [1, 1]),
    "unused loop": (unused_loop, [1, 1]),
    "while": (until_eight, [-1, 1, -2, 2, -4, 4, -8]),
    "branch": (lambda x: ts.cond(x > 0, lambda: x * note(x + 1), lambda: note(x)), [2]),
    "callback in a branch": (lambda x: ts.cond(x > 0, lambda: x * echo(x), lambda: x), [1]),
    "checkpoint": (ts.checkpoint(doubling), [1, 2, 4]),
    "callback in a checkpoint": (ts.checkpoint(lambda x: doubling(x, echo)), [1, 2, 4]),
    "custom rule": (with_rule, [1]),
}


@pytest.mark.parametrize("name", CASES)
def test_effects_happen_once_under_derivatives(name):
    f, expected = CASES[name]
    assert seen(f, 1.0) == expected
    assert seen(ts.grad(f), 1.0) == expected
    assert seen(ts.grad(ts.grad(f)), 1.0) == expected
    assert seen(ts.hessian(f), 1.0) == expected


@pytest.mark.parametrize("name", CASES)
def test_idle_items_have_no_effects(name):
    def f(x):
        return ts.cond(x > 0, CASES[name][0], lambda x: x, x)

    xs = [1.0, -1.0, 5.0]
    expected = sorted(value for x in xs for value in seen(f, x))
    assert sorted(seen(ts.vmap(f), xs)) == expected
    assert sorted(seen(ts.grad(lambda x: ts.vmap(f)(x).sum()), xs)) == expected


def test_a_backward_rule_has_its_effects_in_the_backward_pass():
    f = ts.custom_vjp(lambda x: 3 * x)
    f.defvjp(lambda x: (3 * note(x), None), lambda _, g: (-3 * note(-g),))
    assert seen(ts.grad(lambda x: ts.fori_loop(0, 2, lambda i, c: f(c), x)), 1.0) == [1, 3, -1, -3]
