"""The next value of a large carry goes where the old one was, when nothing still needs that."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.lowering.schedule import storage
from tests.support.derivative_checks import assert_trees_close

normal = np.random.default_rng(0).standard_normal


def decay(x, y, b):
    return 0.5 * x + b, y - 0.25 * x


def with_totals(x, y, b):
    x = 0.5 * x + b
    return x, 0.5 * y + np.sum(x * x) / x.size + np.mean(x, axis=0)


def by_turns(x, y, b):
    y = 0.5 * np.roll(x, 1, -1) + b
    return np.sin(np.roll(y, -1, -1)), y


def turned(x, y, b):
    return 0.5 * x + b.reshape(b.shape[::-1]).T, y


def shifted(x, y, b):
    return 0.5 * (x + x[::-1]), y + np.roll(y, 1, -1) / 4


def swapped(x, y, b):
    return y + 1, 0.5 * x


def through_a_view(x, y, b):
    return x - 0.5 * x.ravel()[::-1].reshape(x.shape), y * y[0] / (1 + y * y)


IN_PLACE = [decay, with_totals, by_turns, turned]
STEPS = [*IN_PLACE, shifted, swapped, through_a_view]


def stepping(step):
    return lambda x, y, b: ts.fori_loop(0, 3, lambda _, state: step(*state, b), (x, y))


@pytest.mark.parametrize("shape", [(40_003,), (37, 61), (1001, 3)])
def test_results(shape):
    def every_kind(x, y, b):
        return [stepping(step)(x, y, b) for step in STEPS]

    arguments = normal((3, *shape))
    assert_trees_close(ts.jit(every_kind)(*arguments), every_kind(*arguments))


@pytest.mark.parametrize("step", IN_PLACE)
def test_no_second_array_is_kept(step):
    program = ts.jit(stepping(step)).trace(*[ts.Spec((37, 61))] * 3)
    assert "in turn" not in program.stages()["schedule"]


def test_a_written_argument_needs_no_scratch():
    def push(x, v):
        x += 0.5 * v

    x, v = normal((2, 5003))
    expected, jitted = x + 0.5 * v, ts.jit(push, inplace=True)
    assert "frame" not in jitted.trace(x, v).stages()["schedule"]
    jitted(x, v)
    np.testing.assert_array_equal(x, expected)


def test_the_verifier_names_an_overwrite_of_what_is_read_elsewhere(monkeypatch):
    monkeypatch.setattr(storage.Storage, "_reads_in_step", lambda *_: True)
    with pytest.raises(ts.CompileError, match=r"loads what another iteration writes"):
        ts.jit(stepping(shifted)).trace(*[ts.Spec(5003)] * 3).stages()
