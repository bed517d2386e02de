"""`ts.random`: random numbers as pure functions of a key, under JAX's names."""

from tensmith.frontend.library.random.distributions import (
    beta,
    categorical,
    choice,
    exponential,
    gamma,
    multivariate_normal,
    poisson,
)
from tensmith.frontend.library.random.generator import (
    bernoulli,
    bits,
    fold_in,
    key,
    normal,
    permutation,
    randint,
    split,
    uniform,
)

__all__ = [
    "bernoulli", "beta", "bits", "categorical", "choice", "exponential", "fold_in", "gamma", "key",
    "multivariate_normal", "normal", "permutation", "poisson", "randint", "split", "uniform",
]  # fmt: skip
