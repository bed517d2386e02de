"""Estimate the failure rates of a dozen machines together, with a hierarchical Bayesian model.

Each machine's count is Poisson, its rate comes from a gamma distribution that all share, and that
distribution's shape and mean have log-normal priors. Chains of Hamiltonian Monte Carlo sample all
14 unknowns in one compiled function. The rates can also be integrated out by hand, which leaves
two dimensions for quadrature, and so an exact answer to compare with.

    python samples/failure_rates.py
"""

import tempfile
from pathlib import Path

import numpy as np
import scipy.stats

import tensmith as ts

# Made-up data: the years that each machine ran, and how often it failed.
YEARS = np.array([2.0, 8.5, 4.0, 1.5, 6.0, 3.0, 9.0, 2.5, 5.0, 7.0, 1.0, 4.5])
FAILURES = np.array([9, 5, 7, 0, 19, 2, 12, 11, 3, 24, 4, 5])
SHAPE_PRIOR, MEAN_PRIOR = {"s": 0.5, "scale": 2.0}, {"s": 1.0, "scale": 1.0}
CHAINS, WARM_UP, DRAWS, LEAPS, STEP = 32, 100, 500, 10, 0.12


def log_posterior(logarithms, years, failures):
    """The density of the logarithms of the shape, the mean and the rates."""
    values = ts.exp(logarithms)
    shape, mean, rates = values[0], values[1], values[2:]
    prior = ts.stats.lognorm.logpdf(shape, **SHAPE_PRIOR)
    prior += ts.stats.lognorm.logpdf(mean, **MEAN_PRIOR)
    spread = ts.stats.gamma.logpdf(rates, shape, scale=mean / shape)
    counts = ts.stats.poisson.logpmf(failures, rates * years)
    return prior + ts.sum(spread + counts) + ts.sum(logarithms)


def posterior_means(seed, years, failures):
    """Return each chain's mean of each unknown."""
    density = ts.value_and_grad(lambda x: log_posterior(x, years, failures))

    def transition(x, key):
        for_momentum, for_step, for_choice = ts.random.split(key, 3)
        momentum = ts.random.normal(for_momentum, x.shape)
        step = STEP * (0.5 + ts.random.uniform(for_step))

        def leap(_, state):
            y, p, (_, force) = state
            y = y + step * (p + step / 2 * force)
            there = density(y)
            return y, p + step / 2 * (force + there[1]), there

        here = density(x)
        y, p, there = ts.fori_loop(0, LEAPS, leap, (x, momentum, here))
        loss = here[0] - there[0] + (p @ p - momentum @ momentum) / 2
        x = ts.where(ts.random.exponential(for_choice) > loss, y, x)
        return x, ts.exp(x)

    def chain(key):
        start = ts.zeros(2 + years.shape[0])
        return ts.scan(transition, start, ts.random.split(key, WARM_UP + DRAWS))[1][WARM_UP:].mean(
            0
        )

    return ts.vmap(chain)(ts.random.split(ts.random.key(seed), CHAINS))


def by_quadrature():
    """Return the same means. Given the shape and the mean, a count is negative binomial."""
    shape, mean = (x.reshape(-1, 1) for x in np.meshgrid(*[np.geomspace(0.1, 40, 200)] * 2))
    counts = scipy.stats.nbinom.pmf(FAILURES, shape, shape / (shape + mean * YEARS))
    weights = counts.prod(axis=1, keepdims=True) * shape * mean
    weights *= scipy.stats.lognorm.pdf(shape, **SHAPE_PRIOR)
    weights *= scipy.stats.lognorm.pdf(mean, **MEAN_PRIOR)
    rates = (shape + FAILURES) / (shape / mean + YEARS)
    return np.average(np.hstack([shape, mean, rates]), 0, weights.ravel())


def main():
    program = ts.jit(posterior_means).trace(np.int64(0), YEARS, FAILURES)
    with tempfile.TemporaryDirectory() as folder:
        ts.export(Path(folder) / "rates.vmfb", program, target="host")
        chains = ts.runtime.load(Path(folder) / "rates.vmfb")(1, YEARS, FAILURES)

    means, errors, exact = chains.mean(axis=0), scipy.stats.sem(chains), by_quadrature()
    names = ["shape", "mean", *(f"rate {i}" for i in range(len(YEARS)))]
    for name, mean, error, truth in zip(names, means, errors, exact, strict=True):
        print(f"{name:8} {mean:6.3f} +- {error:.3f}   (by quadrature {truth:6.3f})")

    np.testing.assert_array_less(errors, 0.02 * exact)
    np.testing.assert_array_less(abs(means - exact), 4 * errors)


if __name__ == "__main__":
    main()
