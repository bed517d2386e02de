"""Sample the posterior of a linear regression by Hamiltonian Monte Carlo.

The gradient, the leapfrog steps, the accept test and all the chains compile into one function.
With a Gaussian prior and known noise the posterior is Gaussian too, which gives the exact answer.
"""

import numpy as np

import tensmith as ts

CHAINS, DRAWS, WARM_UP = 16, 2_000, 200
LEAPS, STEP = 10, 0.03
NOISE, PRIOR = 0.5, 2.0


def energy(weights, features, targets):
    """Return minus the log of the posterior density, up to a constant."""
    residuals = (features @ weights - targets) / NOISE
    return (residuals @ residuals + weights @ weights / PRIOR**2) / 2


def chain(key, features, targets):
    """Return one chain's draws, and whether each was a move."""

    def potential(position):
        return energy(position, features, targets)

    force = ts.grad(lambda position: -potential(position))
    position = np.zeros(features.shape[1])
    draws = np.empty((WARM_UP + DRAWS, len(position)))
    moved = np.zeros(len(draws), bool)
    for i, own_key in enumerate(ts.random.split(key, len(draws))):
        for_momentum, for_step, for_test = ts.random.split(own_key, 3)
        momentum = ts.random.normal(for_momentum, position.shape)
        # A random step keeps the trajectories from being periodic.
        step = STEP * (0.5 + ts.random.uniform(for_step))
        q, p = position, momentum
        for _ in range(LEAPS):
            q = q + step / 2 * p
            p = p + step * force(q)
            q = q + step / 2 * p
        gain = potential(position) - potential(q) + (momentum @ momentum - p @ p) / 2
        if np.log(ts.random.uniform(for_test)) < gain:
            position, moved[i] = q, True
        draws[i] = position
    return draws, moved


def main():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(40, 4)) + rng.normal(size=(40, 1)) / 2
    targets = features @ [1.0, -2.0, 0.5, 0.0] + rng.normal(0, NOISE, 40)
    covariance = np.linalg.inv(features.T @ features / NOISE**2 + np.eye(4) / PRIOR**2)
    mean = covariance @ features.T @ targets / NOISE**2

    sample = ts.jit(ts.vmap(chain, in_axes=(0, None, None)))
    draws, accepted = sample(ts.random.split(ts.random.key(0), CHAINS), features, targets)
    draws = draws[:, WARM_UP:].reshape(-1, 4)

    scale = np.sqrt(np.diag(covariance))
    print(f"{len(draws):,} draws, of which {accepted.mean():.0%} moved")
    print(f"mean       {draws.mean(0).round(4)}, exact {mean.round(4)}")
    print(f"deviation  {draws.std(0).round(4)}, exact {scale.round(4)}")
    np.testing.assert_allclose((draws.mean(0) - mean) / scale, 0, atol=0.05)
    np.testing.assert_allclose(
        (np.cov(draws.T) - covariance) / np.outer(scale, scale), 0, atol=0.05
    )


if __name__ == "__main__":
    main()
