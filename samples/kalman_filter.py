"""Fit the noise of a tracking model by maximum likelihood, through a Kalman filter.

A point drifts in the plane with a velocity that takes random steps, and is seen with correlated
errors. The filter is one compiled loop with a Cholesky factorisation and two triangular solves in
each step. Its gradient drives the fit, and its Hessian gives the standard errors.

    python samples/kalman_filter.py
"""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.stats

import tensmith as ts

# The state is (x, y, velocity in x, velocity in y), and starts as a standard normal.
MOTION = np.eye(4) + np.eye(4, k=2)
SENSOR = np.eye(2, 4)
KICKS = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
NAMES = ["log kick", "log error in x", "log error in y", "shear"]
TRUTH = np.array([-1.5, 0.2, -0.4, 0.6])


def covariances(theta):
    """Return the covariances of a step's noise and of an observation's."""
    root = np.array([[np.exp(theta[1]), 0.0], [theta[3], np.exp(theta[2])]])
    return np.exp(2 * theta[0]) * KICKS, root @ root.T


def negative_log_likelihood(theta, observations):
    process, noise = covariances(theta)
    mean, spread, cost = np.zeros(4), np.eye(4), 0.0
    for observation in observations:
        root = np.linalg.cholesky(SENSOR @ spread @ SENSOR.T + noise)
        surprise = scipy.linalg.solve_triangular(root, observation - SENSOR @ mean, lower=True)
        gain = scipy.linalg.solve_triangular(root, SENSOR @ spread, lower=True).T
        cost += surprise @ surprise / 2 + np.log(np.diagonal(root)).sum() + np.log(2 * np.pi)
        mean = MOTION @ (mean + gain @ surprise)
        spread = MOTION @ (spread - gain @ gain.T) @ MOTION.T + process
    return cost


def simulate(theta, steps, rng):
    process, noise = covariances(theta)
    states = [rng.standard_normal(4)]
    for kick in rng.multivariate_normal(np.zeros(4), process, steps - 1, method="cholesky"):
        states.append(MOTION @ states[-1] + kick)
    errors = rng.multivariate_normal(np.zeros(2), noise, steps, method="cholesky")
    return np.array(states) @ SENSOR.T + errors


def without_a_filter(theta, observations):
    """Return the same likelihood from the joint normal distribution of all the observations."""
    process, noise = covariances(theta)
    steps = len(observations)
    effects = sum(
        np.kron(np.eye(steps, k=-lag), SENSOR @ np.linalg.matrix_power(MOTION, lag))
        for lag in range(steps)
    )
    causes = np.kron(np.eye(steps), process)
    causes[:4, :4] = np.eye(4)
    joint = effects @ causes @ effects.T + np.kron(np.eye(steps), noise)
    return -scipy.stats.multivariate_normal(cov=joint).logpdf(observations.ravel())


def main():
    observations = simulate(TRUTH, 2000, np.random.default_rng(0))
    objective = ts.jit(ts.value_and_grad(negative_log_likelihood))
    fit = scipy.optimize.minimize(objective, np.zeros(4), (observations,), "L-BFGS-B", jac=True)
    curvature = ts.jit(ts.hessian(negative_log_likelihood))(fit.x, observations)
    errors = np.sqrt(np.diag(np.linalg.inv(curvature)))
    for name, truth, estimate, error in zip(NAMES, TRUTH, fit.x, errors, strict=True):
        print(f"{name:15} {estimate:7.3f} +- {error:.3f}   (true value {truth:4.1f})")

    few = observations[:30]
    np.testing.assert_allclose(objective(fit.x, few)[0], without_a_filter(fit.x, few), rtol=1e-9)
    np.testing.assert_array_less(errors, 0.05)
    np.testing.assert_array_less(abs(fit.x - TRUTH), 4 * errors)


if __name__ == "__main__":
    main()
