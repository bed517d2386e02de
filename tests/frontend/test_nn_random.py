"""`ts.nn` at its extremes, and `ts.random` against JAX's bits and the distributions."""

import numpy as np
import pytest
import scipy.stats

import tensmith as ts
from tests.support import checks
from tests.support.array_cases import SEED, V
from tests.support.checks import Case, each


def test_masked_entries_leak_nothing():
    x = np.array([[1.0, np.nan, 2.0], [np.inf, np.nan, -np.inf]])
    mask = np.array([[True, False, True], [False, False, False]])
    p = 1 / (1 + np.e)

    def function(x):
        return [
            ts.nn.masked_softmax(x, mask),
            ts.nn.masked_log_softmax(x, mask),
            ts.grad(lambda x: ts.nn.masked_softmax(x, mask)[:, 0].sum())(x),
            ts.grad(lambda x: ts.nn.masked_log_softmax(x, mask)[:, :2].sum())(x),
        ]

    expected = [
        [[p, 0, 1 - p], [0, 0, 0]],
        [[np.log(p), -np.inf, np.log(1 - p)], [-np.inf] * 3],
        [[p * (1 - p), 0, -p * (1 - p)], [0, 0, 0]],
        [[1 - p, 0, p - 1], [0, 0, 0]],
    ]
    for run in (function, ts.jit(function)):
        np.testing.assert_allclose(run(x), expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["relu", "silu", "softplus", "gelu", "gelu_tanh"])
def test_rectifiers_far_out(name):
    function = getattr(ts.nn, name)
    x = np.float32([-np.inf, -1e4, 1e4, np.inf, np.nan])
    np.testing.assert_array_equal(function(x), np.maximum(x, 0), strict=True)
    assert ts.grad(lambda x: function(x).sum())(x[1:3]).tolist() == [0, 1]


def test_slopes_at_zero():
    assert ts.grad(ts.nn.relu)(0.0) == 0
    assert ts.grad(ts.nn.softplus)(0.0) == 0.5
    assert ts.grad(ts.grad(ts.nn.softplus))(0.0) == 0.25


def test_one_hot_out_of_range_is_all_zero():
    assert ts.nn.one_hot([-1, 1, 2], 2, axis=0).tolist() == [[0, 0, 0], [0, 1, 0]]


DRAWS = {
    "key": lambda key, n: key,
    "split": lambda key, n: ts.random.split(key, n),
    "fold_in": lambda key, n: ts.random.fold_in(key, n),
    "bits": lambda key, n: ts.random.bits(key, (n, 2), np.uint8),
    "uniform": lambda key, n: [ts.random.uniform(key, (n,), d) for d in (np.float32, np.float64)],
    "normal": lambda key, n: ts.random.normal(key, (n,), np.complex128),
    "randint": lambda key, n: ts.random.randint(key, (n,), -3, n),
    "bernoulli": lambda key, n: ts.random.bernoulli(key, 0.3, (n,)),
    "permutation": lambda key, n: ts.random.permutation(key, n),
    "exponential": lambda key, n: ts.random.exponential(key, (n,)),
    "gamma": lambda key, n: ts.random.gamma(key, [0.5, 3.0], (n, 2)),
    "beta": lambda key, n: ts.random.beta(key, 0.5, 3.0, (n,)),
    "poisson": lambda key, n: ts.random.poisson(key, [2.0, 50.0], (n, 2)),
    "categorical": lambda key, n: ts.random.categorical(key, [0.0, 1.0, 0.5], shape=(n,)),
    "choice": lambda key, n: ts.random.choice(key, [3, 5, 8], (n,)),
    "multivariate_normal": lambda key, n: ts.random.multivariate_normal(key, [1], [[2]], (n,)),
}


def as_case(name):
    def draw(seed, x):
        return DRAWS[name](ts.random.key(seed), x.shape[0])

    rounded = name in ("normal", "exponential", "gamma", "beta", "multivariate_normal")
    tolerance = 0.25 if rounded else 0
    return Case(name, lambda xp, *xs: draw(*xs), (SEED, V), reference=draw, tolerance=tolerance)


CASES = [as_case(name) for name in ts.random.__all__]


@each(CASES)
def test_draws_are_the_same_traced_and_mapped(case):
    checks.check_symbolic(case)
    checks.check_vmap(case)


def test_draws_are_the_same_compiled():
    checks.check_compiled(CASES)


def test_threefry_gives_the_published_answer():
    key = np.uint32([0x13198A2E, 0x03707344])
    assert ts.random.fold_in(key, 0x243F6A8885A308D3).tolist() == [0xC4923A9C, 0x483DF7A0]


def test_bits_are_those_of_jax():
    jax = pytest.importorskip("jax")
    ours, theirs = ts.random.key(42), jax.random.PRNGKey(42)
    np.testing.assert_array_equal(ts.random.split(ours, 3), jax.random.split(theirs, 3))
    np.testing.assert_array_equal(
        ts.random.uniform(ours, (2, 5), np.float32), jax.random.uniform(theirs, (2, 5), np.float32)
    )


def test_distributions():
    keys, count = ts.random.split(ts.random.key(1), 3), 20_000
    assert scipy.stats.kstest(ts.random.uniform(keys[0], count), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(ts.random.normal(keys[1], count), "norm").pvalue > 0.01
    rolls = ts.random.randint(keys[2], count, -2, 5)
    assert set(rolls) == set(range(-2, 5))
    assert scipy.stats.chisquare(np.bincount(rolls + 2)).pvalue > 0.01


def test_randint_scales_128_bits_exactly():
    key, low, high = ts.random.key(3), -(2**63), 2**62 + 12345
    upper, lower = (ts.random.bits(own, 200).tolist() for own in ts.random.split(key))
    expected = [
        low + ((a << 64 | b) * (high - low) >> 128) for a, b in zip(upper, lower, strict=True)
    ]
    assert ts.random.randint(key, 200, low, high).tolist() == expected


def test_bad_keys_and_ranges():
    with pytest.raises(ts.DTypeError, match=r"ts.random.key\(seed\)"):
        ts.random.uniform(0)
    with pytest.raises(ts.DTypeError, match="integer"):
        ts.random.key(0.5)
    with pytest.raises(ts.ArgumentError, match="is empty"):
        ts.random.randint(ts.random.key(0), (), 3, 3)
