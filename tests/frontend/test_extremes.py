"""The derivative of `min` or `max` over a long axis, which is taken at the winners alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensmith as ts
from tensmith.frontend.transforms import extremes
from tests.support.derivative_checks import assert_trees_close

RNG = np.random.default_rng(0)
POINTS, CENTRES = RNG.normal(size=(90, 3)), RNG.normal(size=(30, 3))
TIED = np.vstack([CENTRES[:-1], CENTRES[:1]])


def squares(x, c):
    return ts.sum((x[:, None] - c) ** 2, axis=-1)


FUNCTIONS = {
    "nearest": lambda x, c: ts.sum(squares(x, c).min(axis=1)),
    "first axis": lambda x, c: ts.sum(ts.sqrt(squares(x, c)).max(axis=0) ** 3),
    "both axes": lambda x, c: ts.exp(-squares(x, c)).max(),
    "product": lambda x, c: ts.sum(ts.tanh(x @ c.T + c[:, 0]).T.max(axis=0) * x[:, 1]),
    "masked": lambda x, c: ts.sum(
        ts.where(x[:, :1] > c[:, 0] - 9, ts.log(squares(x, c)), 9).min(1)
    ),
    "batch": lambda x, c: ts.sum(ts.vmap(lambda p: abs(p - c).sum(1).min())(x) ** 2),
}


def derivatives(x, c):
    def of(f):
        slopes = ts.grad(f, (0, 1))
        curvature = ts.jvp(lambda c: slopes(x, c)[1], (c,), (POINTS[:30],))[1]
        return slopes(x, c), ts.jvp(f, (x, c), (x**2, ts.cos(c))), curvature

    return {name: of(f) for name, f in FUNCTIONS.items()}


def test_against_the_mask_over_all_elements(monkeypatch):
    found = [derivatives(POINTS, centres) for centres in (CENTRES, TIED)]
    monkeypatch.setattr(extremes, "_LONG_AXIS", np.inf)
    assert_trees_close(found, [derivatives(POINTS, centres) for centres in (CENTRES, TIED)])


@pytest.mark.parametrize("rows", [0, 1, 90])
def test_nearest_centres_with_a_symbolic_size(rows):
    program = ts.jit(ts.grad(FUNCTIONS["nearest"], 1)).trace(ts.Spec(("n", 3)), CENTRES)
    x, expected = POINTS[:rows], np.zeros_like(CENTRES)
    nearest = squares(x, CENTRES).argmin(axis=1)
    np.add.at(expected, nearest, 2 * (CENTRES[nearest] - x))
    assert_allclose(program(x, CENTRES), expected, atol=1e-12)
    tied = ts.grad(FUNCTIONS["nearest"], 1)(x, TIED)
    assert_allclose(program(x, TIED), tied, atol=1e-12)
    assert_allclose(tied[0], tied[-1])
    assert "gather" in program.stablehlo()
