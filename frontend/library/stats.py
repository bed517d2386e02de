"""`ts.stats`: the log densities of SciPy's distributions.

As in SciPy, results are float64, a point outside the support gives `-inf`, and a parameter that is
not valid gives NaN. There the gradient is 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.library.linalg.solves import cholesky, solve_triangular
from tensmith.frontend.library.linalg.spectral import eigh_apply, eigvalsh
from tensmith.frontend.library.special import (
    betaln,
    gammaln,
    log_ndtr,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from tensmith.frontend.library.special.stirling import LOG_ROOT_TWO_PI
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.creation import eye
from tensmith.frontend.ops.elementary import exp, log, log1p
from tensmith.frontend.ops.elementwise import floor, isfinite, isnan, where
from tensmith.frontend.ops.indexing import diagonal
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import atleast_1d, expand_dims, squeeze
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_real,
    as_value,
    check_rank,
    dtype_of,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.elementwise import one_for_zero, stop_gradient
from tensmith.frontend.tracing import Value

__all__ = [
    "bernoulli", "beta", "binom", "cauchy", "dirichlet", "expon", "gamma", "laplace", "lognorm",
    "multivariate_normal", "nbinom", "norm", "poisson", "t", "uniform",
]  # fmt: skip

Method = Callable[..., Value]
# How far from 1 the sum of a point on the simplex may be, as in SciPy. Float32 needs more.
_SIMPLEX_SLACK = 1e-9
# Past this a square is close to overflowing, and 1 is nothing beside it.
_HUGE = 1e150
# As in SciPy, a variance counts as 0 up to this share of the largest, and a point as in the support
# up to `_SUPPORT_SLACK` times that.
_NEGLIGIBLE_VARIANCE, _SUPPORT_SLACK = 1e6 * 2.0**-52, 1e3


def frozen(method: Method, parameters: Sequence[Any], named: Mapping[str, Any]) -> Method:
    """Return a method as a function of the point alone, which may be passed by its name."""

    def at(*point: ArrayLike, **by_name: ArrayLike) -> Value:
        if len(point) + len(by_name) != 1:
            raise ArgumentError("with its parameters fixed, a distribution takes only the point")
        return method(*point, *by_name.values(), *parameters, **named)

    return at


class Distribution:
    """A family of distributions. Its methods take a point, and then the parameters.

    Calling it fixes the parameters, as in `norm(0, 2).logpdf(x)`.
    """

    def __init__(self, log_density: Method, kind: str) -> None:
        functools.update_wrapper(self, log_density)
        self.methods: dict[str, Method] = {}
        self._name = log_density.__name__
        self.define(f"log{kind}", log_density)
        self.define(kind, functools.wraps(log_density)(lambda *a, **k: exp(log_density(*a, **k))))

    def define(self, name: str, method: Method) -> None:
        """Add a method, in which NumPy does not warn of the values that `where` then discards."""
        quiet = np.errstate(all="ignore")(method)
        self.methods[name] = array_function(f"stats.{self._name}.{name}")(quiet)

    def __getattr__(self, name: str) -> Method:
        if name not in (methods := vars(self).get("methods", {})):
            raise AttributeError(f"ts.stats.{self._name} has {', '.join(methods)}, and no {name}")
        method: Method = methods[name]
        return method

    def __call__(self, *parameters: Any, **named: Any) -> SimpleNamespace:
        methods = self.methods.items()
        return SimpleNamespace(**{name: frozen(f, parameters, named) for name, f in methods})

    def __reduce__(self) -> str:
        return self._name


def _continuous(log_density: Method) -> Distribution:
    return Distribution(log_density, "pdf")


def _discrete(log_mass: Method) -> Distribution:
    return Distribution(log_mass, "pmf")


def _doubles(*xs: ArrayLike) -> list[Value]:
    return [as_value(as_real(x), np.float64) for x in xs]


def _standardised(x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> tuple[Value, Value]:
    """Return `(x - loc) / scale` and `log(scale)`. Both are NaN unless the scale is positive."""
    x, loc, scale = _doubles(x, loc, scale)
    scale = where(scale > 0, scale, math.nan)
    return (x - loc) / scale, log(scale)


def _limited(log_density: Value, x: Value, inside: Value, valid: Value = True) -> Value:
    return where(valid & ~isnan(x), where(inside, log_density, -math.inf), math.nan)


def _is_count(k: Value) -> Value:
    return (k >= 0) & (k == floor(k)) & isfinite(k)


def _log1p_square(z: Value, divisor: ArrayLike) -> Value:
    """Return `log1p(z^2 / divisor)`, also where the square would overflow."""
    huge = abs(z) > _HUGE
    return log1p(where(huge, abs(z) / divisor**0.5, z * z / divisor)) * where(huge, 2.0, 1.0)


@_continuous
def norm(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The normal distribution. It also has `cdf`, `logcdf`, `sf`, `logsf`, `ppf` and `isf`.

    >>> ts.stats.norm.logpdf([0.0, 3.0], scale=3.0)
    array([-2.01755082, -2.51755082])
    """
    z, log_scale = _standardised(x, loc, scale)
    return -0.5 * z * z - (log_scale + LOG_ROOT_TWO_PI)


def _normal_tail(function: Method, side: int) -> Method:
    return lambda x, loc=0, scale=1: function(side * _standardised(x, loc, scale)[0])


def _normal_quantile(side: int, q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    q, loc, scale = _doubles(q, loc, scale)
    return where(scale > 0, loc + side * scale * ndtri(q), math.nan)


norm.define("cdf", _normal_tail(ndtr, 1))
norm.define("sf", _normal_tail(ndtr, -1))
norm.define("logcdf", _normal_tail(log_ndtr, 1))
norm.define("logsf", _normal_tail(log_ndtr, -1))
norm.define("ppf", functools.partial(_normal_quantile, 1))
norm.define("isf", functools.partial(_normal_quantile, -1))


@_continuous
def t(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """Student's t distribution with `df` degrees of freedom.

    >>> ts.stats.t.logpdf(0.0, [1.0, np.inf])
    array([-1.14472989, -0.91893853])
    """
    (z, log_scale), [df] = _standardised(x, loc, scale), _doubles(df)
    height = -betaln(0.5 * df, 0.5) - 0.5 * log(df)
    value = height - 0.5 * (df + 1) * _log1p_square(z, df)
    value = where(df == math.inf, -0.5 * z * z - LOG_ROOT_TWO_PI, value)
    return where(df > 0, value - log_scale, math.nan)


@_continuous
def gamma(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The gamma distribution of shape `a`.

    >>> ts.stats.gamma.logpdf([1.0, -1.0], 2.0)
    array([ -1., -inf])
    """
    (z, log_scale), [a] = _standardised(x, loc, scale), _doubles(a)
    value = xlogy(a - 1, z) - z - (gammaln(a) + log_scale)
    return _limited(value, z, (z >= 0) & (z < math.inf), a > 0)


@_continuous
def beta(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Value:
    """The beta distribution.

    >>> ts.stats.beta.pdf(0.5, 2.0, 2.0).round(12)
    np.float64(1.5)
    """
    (z, log_scale), [a, b] = _standardised(x, loc, scale), _doubles(a, b)
    value = xlogy(a - 1, z) + xlog1py(b - 1, -z) - (betaln(a, b) + log_scale)
    return _limited(value, z, (z >= 0) & (z <= 1), (a > 0) & (b > 0))


@_continuous
def lognorm(x: ArrayLike, s: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The distribution of `scale * exp(s * z)`, for a standard normal `z`.

    >>> ts.stats.lognorm.logpdf([1.0, 0.0], 1.0)
    array([-0.91893853,        -inf])
    """
    (z, log_scale), [s] = _standardised(x, loc, scale), _doubles(s)
    logarithm = log(z)
    value = -0.5 * (logarithm / s) ** 2 - logarithm - (log(s) + log_scale + LOG_ROOT_TWO_PI)
    return _limited(value, z, z > 0, s > 0)


@_continuous
def cauchy(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The Cauchy distribution.

    >>> ts.stats.cauchy.logpdf([0.0, 1e200])
    array([  -1.14472989, -922.17876708])
    """
    z, log_scale = _standardised(x, loc, scale)
    return -_log1p_square(z, 1.0) - (log_scale + math.log(math.pi))


@_continuous
def laplace(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The Laplace, or double exponential, distribution.

    >>> ts.stats.laplace.logpdf([0.0, -1000.0], scale=0.5)
    array([    0., -2000.])
    """
    z, log_scale = _standardised(x, loc, scale)
    return 0.0 - (log_scale + math.log(2)) - abs(z)


@_continuous
def expon(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The exponential distribution, whose mean is `loc + scale`.

    >>> ts.stats.expon.logpdf([2.0, -1.0])
    array([ -2., -inf])
    """
    z, log_scale = _standardised(x, loc, scale)
    return _limited(-z - log_scale, z, z >= 0)


@_continuous
def uniform(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Value:
    """The uniform distribution from `loc` to `loc + scale`.

    >>> ts.stats.uniform.pdf([1.0, 3.0], scale=2.0)
    array([0.5, 0. ])
    """
    z, log_scale = _standardised(x, loc, scale)
    return _limited(0.0 - log_scale, z, (z >= 0) & (z <= 1))


@_discrete
def poisson(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Value:
    """The Poisson distribution of mean `mu`.

    >>> ts.stats.poisson.logpmf([0, 1, -1], 2.0)
    array([-2.        , -1.30685282,        -inf])
    """
    k, mu, loc = _doubles(k, mu, loc)
    k = k - loc
    return _limited(xlogy(k, mu) - gammaln(k + 1) - mu, k, _is_count(k), mu >= 0)


@_discrete
def binom(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Value:
    """The number of successes in `n` trials.

    >>> ts.stats.binom.pmf([0, 1, 3], 2, 0.5).round(12)
    array([0.25, 0.5 , 0.  ])
    """
    k, n, p, loc = _doubles(k, n, p, loc)
    k = k - loc
    ways = where((k == 0) | (k == n), 0.0, -log1p(n) - betaln(n - k + 1, k + 1))
    value = ways + xlogy(k, p) + xlog1py(n - k, -p)
    return _limited(value, k, _is_count(k) & (k <= n), _is_count(n) & (p >= 0) & (p <= 1))


@_discrete
def nbinom(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Value:
    """The number of failures before `n` successes. `n` need not be whole.

    >>> ts.stats.nbinom.pmf([0, 1], 2.0, 0.5).round(12)
    array([0.25, 0.25])
    """
    k, n, p, loc = _doubles(k, n, p, loc)
    k = k - loc
    ways = where(k == 0, 0.0, -log(n + k) - betaln(n, k + 1))
    value = ways + n * log(p) + xlog1py(k, -p)
    return _limited(value, k, _is_count(k), (n > 0) & (p > 0) & (p <= 1))


@_discrete
def bernoulli(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Value:
    """The distribution that is 1 with the probability `p`, and otherwise 0.

    >>> ts.stats.bernoulli.pmf([0, 1, 2], 0.25).round(12)
    array([0.75, 0.25, 0.  ])
    """
    k, p, loc = _doubles(k, p, loc)
    k = k - loc
    value = where(k == 1, log(p), log1p(-p))
    return _limited(value, k, (k == 0) | (k == 1), (p >= 0) & (p <= 1))


@_continuous
def dirichlet(x: ArrayLike, alpha: ArrayLike) -> Value:
    """The Dirichlet distribution. The first axis of `x` has the shares, or all but the last one.

    >>> ts.stats.dirichlet.pdf([0.25, 0.75], [1.0, 2.0]).round(12)
    np.float64(1.5)
    """
    slack = max(_SIMPLEX_SLACK, 16 * float(np.finfo(dtype_of(as_real(x))).eps))
    x, alpha = _doubles(x, alpha)
    check_rank(x, 1)
    check_rank(alpha, 1, 1)
    given, [count] = shape_of(x)[0], shape_of(alpha)
    if given + 1 == count:
        x = concat([x, 1 - reductions.sum(x, 0, keepdims=True)])
    else:
        sizes.agree(given, count, lambda: f"x has {given} shares along axis 0, and alpha {count}")
    height = gammaln(reductions.sum(alpha)) - reductions.sum(gammaln(alpha))
    value = height + reductions.sum(xlogy(expand_dims(alpha - 1, range(1, x.ndim)), x), 0)
    total = reductions.sum(x, 0)
    inside = reductions.all(x >= 0, 0) & (abs(total - 1) <= slack)
    return _limited(value, total, inside, reductions.all(alpha > 0))


def _whitened(offsets: Value, cov: Value) -> tuple[Value, Value]:
    """Return the offsets in standard deviations, and the logarithms of those deviations."""
    if cov.ndim < 2:
        spread = where(cov > 0, cov, math.nan) ** 0.5
        return offsets / spread, log(spread)
    root = cholesky(cov)
    z = solve_triangular(root, expand_dims(offsets, -1), lower=True)
    return squeeze(z, -1), log(diagonal(root, 0, -2, -1))


def _on_subspace(offsets: Value, cov: Value) -> Value:
    """Return the log density within the range of a covariance matrix that may be singular."""
    variances = eigvalsh(stop_gradient(cov))
    largest = one_for_zero(variances[..., -1])

    def on_range(function: Method) -> Value:
        scaled = cov / largest[..., None, None]
        return eigh_apply(lambda w: where(w > _NEGLIGIBLE_VARIANCE, function(w), 0.0), scaled)

    def applied(matrix: Value) -> Value:
        return reductions.sum(matrix * offsets[..., None, :], -1)

    rank = reductions.sum(variances > _NEGLIGIBLE_VARIANCE * largest[..., None], -1)
    log_volume = reductions.sum(diagonal(on_range(log), 0, -2, -1), -1) + rank * log(largest)
    square = reductions.sum(offsets * applied(on_range(lambda w: 1 / w)), -1) / largest
    distance = reductions.sum((offsets - applied(on_range(lambda w: w / w))) ** 2, -1) ** 0.5
    slack = _NEGLIGIBLE_VARIANCE * largest
    inside = (rank == shape_of(cov)[-1]) | (distance < _SUPPORT_SLACK * slack)
    value = -0.5 * (square + log_volume) - rank * LOG_ROOT_TWO_PI
    return _limited(value, square, inside, variances[..., 0] >= -slack)


@_continuous
def multivariate_normal(
    x: ArrayLike, mean: ArrayLike = None, cov: ArrayLike = 1, allow_singular: bool = False
) -> Value:
    """The normal distribution of vectors, which lie along the last axis of `x`.

    `cov` is a number, a diagonal, or a matrix or stack of them, which must be positive definite
    unless `allow_singular`. As in SciPy, the result has no axes of size 1.

    >>> ts.stats.multivariate_normal.logpdf([[0.0, 0.0], [1.0, 0.0]], cov=np.eye(2))
    array([-1.83787707, -2.33787707])
    """
    x, centre, cov = _doubles(x, 0 if mean is None else mean, 1 if cov is None else cov)
    size = shape_of(atleast_1d(cov if mean is None else centre))[-1]
    if size == 1 and x.ndim < 2:
        x = expand_dims(x, -1)
    for name, value in {"x": x, "cov": cov}.items():
        found = shape_of(value)
        if name == "x" and not found:
            raise ShapeError(f"x is a number, and the distribution has {size} dimensions")
        for own in found[-1:]:
            sizes.agree(own, size, lambda: f"{name} has the shape {found}, for {size} dimensions")
    if allow_singular:
        return squeeze(_on_subspace(x - centre, cov * eye(size) if cov.ndim < 2 else cov))
    z, log_spreads = _whitened(x - centre, cov)
    return squeeze(reductions.sum(-0.5 * z * z - (log_spreads + LOG_ROOT_TWO_PI), -1))
