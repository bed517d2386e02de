"""`ts.stats` against SciPy and mpmath, and draws against their distributions."""

import functools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import tensmith as ts
from tests.support import checks
from tests.support.checks import each
from tests.support.special_cases import STATS

inf, nan = np.inf, np.nan
DRAWS = 20_000


def test_every_distribution_has_a_case():
    assert {case.name.partition("-")[0] for case in STATS} == set(ts.stats.__all__)


@each(STATS)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    checks.check_derivatives(case, composite=True)


def test_compiled():
    checks.check_compiled(STATS)


# The number of parameters to vary. Those of a continuous distribution end in `loc` and `scale`.
PARAMETERS = {"norm": 2, "t": 1, "gamma": 3, "beta": 2, "lognorm": 1, "cauchy": 2, "laplace": 2}
PARAMETERS |= {"expon": 2, "uniform": 2, "poisson": 2, "binom": 2, "nbinom": 2, "bernoulli": 2}


@pytest.mark.parametrize("name", PARAMETERS)
def test_supports_and_bad_parameters_are_scipys(name):
    points, parameters = [-inf, -1, 0, 0.5, 1, 3, 40, nan], [-1, 0, 0.25, 1, 3, nan]
    arguments = [x.ravel() for x in np.meshgrid(points, *[parameters] * PARAMETERS[name])]
    method = "logpmf" if hasattr(getattr(ts.stats, name), "logpmf") else "logpdf"
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy.stats, name), method)(*arguments)
    found = getattr(getattr(ts.stats, name), method)(*arguments)
    same = np.isclose(found, expected, 1e-13, 1e-14, equal_nan=True)
    assert np.transpose([*arguments, found, expected])[~same].tolist() == []


def test_far_tails_and_large_parameters():
    with mp.workprec(300):
        df = mp.mpf(1e15)
        t = -mp.log(mp.beta(df / 2, 0.5) * mp.sqrt(df)) - (df + 1) / 2 * mp.log1p(9 / df)
        binom = mp.log(mp.binomial(1e12, 3)) + 3 * mp.log(1e-12) + (1e12 - 3) * mp.log1p(-1e-12)
    pairs = [
        (ts.stats.t.logpdf(3, 1e15), t),
        (ts.stats.t.logpdf(1e200, 1), -mp.log(mp.pi) - 400 * mp.log(10)),
        (ts.stats.binom.logpmf(3, 10**12, 1e-12), binom),
        (ts.stats.laplace.logpdf(1e4), -1e4 - np.log(2)),
        (ts.stats.norm(1, scale=2).logcdf(-199), scipy.special.log_ndtr(-100)),
    ]
    np.testing.assert_allclose(*np.array(pairs, float).T, 1e-13)


def test_a_point_outside_the_support_leaks_no_nan_into_a_gradient():
    def likelihood(a):
        return ts.sum(ts.maximum(ts.stats.gamma.logpdf(np.array([-1.0, 2.0]), a), -99))

    np.testing.assert_allclose(ts.grad(likelihood)(3.0), np.log(2) - scipy.special.digamma(3))


def test_multivariate_forms_are_scipys():
    x = np.array([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]])
    for point, mean, cov in (x, x[0], 2.0), (x[0], x[0], x[1]), (x[0], 1.0, 2.0), (x[:1], x[1], 3):
        expected = scipy.stats.multivariate_normal.logpdf(point, mean, cov)
        found = ts.stats.multivariate_normal.logpdf(point, mean, cov)
        np.testing.assert_allclose(found, expected, 1e-14, strict=True)
    flat = {"mean": [0.2, 0.3, 0.5], "cov": np.diag([1.0, 2, 0]), "allow_singular": True}
    expected = scipy.stats.multivariate_normal.logpdf(x, **flat)
    np.testing.assert_allclose(ts.stats.multivariate_normal(**flat).logpdf(x=x), expected, 1e-14)
    alpha = [1.0, 2, 3]
    expected = scipy.stats.dirichlet.logpdf(x.T, alpha)
    np.testing.assert_allclose(ts.stats.dirichlet.logpdf(x.T, alpha), expected, 1e-14)
    assert ts.stats.dirichlet.logpdf([0.5, 0.5, 0.5], alpha) == -inf
    with pytest.raises(ts.ShapeError, match="stats.multivariate_normal.logpdf: x has the shape"):
        ts.stats.multivariate_normal.logpdf(x.T, cov=np.eye(3))
    with pytest.raises(AttributeError, match="ts.stats.t has logpdf, pdf, and no cdf"):
        ts.stats.t.cdf(0.0, 1.0)


SHAPES, MEANS = np.array([0.02, 0.7, 1, 4.5, 1e6]), np.array([0.3, 9.9, 10, 250, 1e15])
WEIGHTS, COVARIANCE = np.array([0.1, 0, 0.6, 0.3]), np.array([[2.0, -1], [-1, 1]])


@functools.cache
def draws():
    @ts.jit
    def draw(key, shapes, means, weights):
        keys, random = iter(ts.random.split(key, 7)), ts.random
        return {
            "exponential": random.exponential(next(keys), DRAWS),
            "gamma": random.gamma(next(keys), shapes[:, None], (5, DRAWS)),
            "beta": random.beta(next(keys), shapes[:4, None], 2.0, (4, DRAWS)),
            "poisson": random.poisson(next(keys), means[:, None], (5, DRAWS)),
            "categorical": random.categorical(next(keys), ts.log(weights), shape=DRAWS),
            "choice": random.choice(next(keys), 4, DRAWS, p=weights),
            "normal": random.multivariate_normal(next(keys), [1, 2], COVARIANCE, DRAWS),
        }

    return draw(ts.random.key(1), SHAPES, MEANS, WEIGHTS)


def test_continuous_draws_follow_their_distributions():
    found = draws()
    whitened = np.linalg.solve(np.linalg.cholesky(COVARIANCE), (found["normal"] - [1, 2]).T)
    tests = [
        (found["exponential"], "expon", ()),
        (np.sum(whitened**2, 0), "chi2", (2,)),
        *((x, "gamma", (a,)) for x, a in zip(found["gamma"], SHAPES, strict=True)),
        *((x, "beta", (a, 2)) for x, a in zip(found["beta"], SHAPES, strict=False)),
    ]
    assert min(scipy.stats.kstest(*test).pvalue for test in tests) > 1e-3


def test_discrete_draws_follow_their_distributions():
    found, spread = draws(), np.random.default_rng(0).random(DRAWS)
    for k, mean in zip(found["poisson"][:4], MEANS, strict=False):
        quantiles = scipy.stats.poisson.cdf(k, mean) - spread * scipy.stats.poisson.pmf(k, mean)
        assert scipy.stats.kstest(quantiles, "uniform").pvalue > 1e-3
    assert scipy.stats.kstest((found["poisson"][4] - 1e15) / 1e15**0.5, "norm").pvalue > 1e-3
    for name in ("categorical", "choice"):
        counts = np.bincount(found[name])
        assert counts[1] == 0
        assert scipy.stats.chisquare(counts[[0, 2, 3]], DRAWS * WEIGHTS[[0, 2, 3]]).pvalue > 1e-3


def test_choices_without_replacement():
    keys = ts.random.split(ts.random.key(2), 4000)
    pairs = ts.vmap(lambda key: ts.random.choice(key, 4, 2, False, WEIGHTS))(keys)
    assert np.all(pairs[:, 0] != pairs[:, 1])
    assert abs(np.mean((pairs == [2, 3]).all(1)) - 0.6 * 0.3 / 0.4) < 0.025
    rows = ts.random.choice(keys[0], np.eye(3), 3, replace=False, axis=1)
    assert rows.sum(1).tolist() == [1, 1, 1]


def test_a_gamma_draw_moves_along_its_quantile():
    a = np.array([0.01, 0.5, 3.0, 40.0])
    x, slope = ts.jvp(lambda a: ts.random.gamma(ts.random.key(3), a), (a,), (np.ones(4),))
    ahead, behind = (
        scipy.special.gammaincinv(a * (1 + h), scipy.special.gammainc(a, x)) for h in (1e-7, -1e-7)
    )
    np.testing.assert_allclose(slope, (ahead - behind) / (2e-7 * a), 1e-6)


def test_the_mean_gradient_of_beta_draws_is_that_of_the_mean():
    def mean(a, b):
        return ts.mean(ts.random.beta(ts.random.key(4), a, b, 4000))

    np.testing.assert_allclose(ts.grad(mean, (0, 1))(2.0, 3.0), [3 / 25, -2 / 25], 0.03)


def test_bad_parameters_of_draws():
    key = ts.random.key(0)
    np.testing.assert_array_equal(ts.random.gamma(key, [-1, nan, 0, inf]), [nan, nan, 0, inf])
    assert ts.random.poisson(key, 0.0) == 0
    for mean in (-1, nan, inf):
        with pytest.raises(ts.ArgumentError, match="random.poisson: lam must lie from 0"):
            ts.random.poisson(key, mean)
    with pytest.raises(ts.ArgumentError, match="p must be finite"):
        ts.random.choice(key, 2, p=[-1, 2])
    with pytest.raises(ts.ArgumentError, match="logits must not be NaN"):
        ts.random.categorical(key, [0, nan])
    with pytest.raises(ts.ShapeError, match="cannot make 3 draws from 2"):
        ts.random.choice(key, 2, 3, replace=False)
