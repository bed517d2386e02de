"""Fit the rates of a predator-prey model to noisy counts, by gradients through its solver.

The solver is the adaptive Bogacki-Shampine method, so the number of steps depends on the rates.
Reverse mode goes through that `while` as it is. The counts come from SciPy's solver.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import tensmith as ts

TRUE_RATES = np.array([1.5, 1.0, 3.0, 1.0])
START = np.array([1.0, 1.0])
TIMES = np.linspace(0.0, 6.0, 41)
TOLERANCE = 1e-7
NOISE = 0.01


def slope(y, rates):
    prey, predators = y
    birth, predation, death, growth = rates
    return np.array([prey * (birth - predation * predators), predators * (growth * prey - death)])


def solve(rates):
    """Return the populations at each of TIMES but the first."""
    t, y, proposed = TIMES[0], START, 0.01
    populations = []
    for end in TIMES[1:]:
        while t < end:
            h = min(proposed, end - t)
            k1 = slope(y, rates)
            k2 = slope(y + h / 2 * k1, rates)
            k3 = slope(y + 3 * h / 4 * k2, rates)
            ahead = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            error = h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - slope(ahead, rates) / 8)
            ratio = np.max(abs(error) / (1 + abs(y))) / TOLERANCE
            # The solution does not depend on the step sizes, so neither should its gradient.
            proposed = ts.stop_gradient(h * np.clip(0.9 / np.cbrt(ratio), 0.2, 5.0))
            if ratio <= 1:
                t, y = t + h, ahead
        populations.append(y.copy())
    return np.array(populations)


def misfit(log_rates, counts):
    return np.mean((np.log(solve(np.exp(log_rates))) - np.log(counts)) ** 2)


def main():
    span = TIMES[[0, -1]]
    exact = solve_ivp(lambda _, y: slope(y, TRUE_RATES), span, START, t_eval=TIMES[1:], rtol=1e-9)
    counts = exact.y.T * np.exp(np.random.default_rng(0).normal(0, NOISE, exact.y.T.shape))

    objective = ts.jit(ts.value_and_grad(misfit))
    guess = np.log([1.2, 0.8, 2.5, 0.8])
    fit = minimize(objective, guess, (counts,), jac=True, method="BFGS")
    rates = np.exp(fit.x)

    print(f"true rates    {TRUE_RATES}")
    print(f"fitted rates  {rates.round(3)}, after {fit.nfev} gradients")
    print(f"rms misfit    {np.sqrt(fit.fun):.4f}, for noise of {NOISE}")
    np.testing.assert_allclose(rates, TRUE_RATES, rtol=2 * NOISE)


if __name__ == "__main__":
    main()
