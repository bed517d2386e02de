"""Arguments that cover the range of each composite special function, and its error there."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special

import tensmith as ts
from tests.support.accuracy import Sampler


class Range(NamedTuple):
    """`bound` is the largest error allowed, in eps of the true value or of `floor(*arguments)`."""

    reference: Callable
    draw: Callable
    bound: float
    floor: Callable = lambda *_: 0


def _wave(x):
    """The height of the Bessel functions that oscillate, once they do."""
    return math.sqrt(2 / math.pi / abs(x)) if abs(x) > 0.5 else 0


def _erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def _ndtri(p):
    start = float(scipy.special.ndtri(float(p)))
    return start - (mp.ncdf(start) - p) / mp.npdf(start)


def _wofz(z):
    with mp.extraprec(200):
        return mp.exp(-z * z) * mp.erfc(-1j * z)


def _log_beta(a, b):
    with mp.extraprec(max(mp.mag(a + b), 0)):
        return (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)).real


def _gamma_tails(a, x):
    """Sum the lower tail's positive series, with digits enough to subtract it from 1."""
    if x - a - a * mp.log(x / a) > 720 and x > a:  # The upper tail underflows.
        return mp.mpf(1), mp.mpf(0)
    with mp.extraprec(1150 if x > a else 100):
        series = mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * series
        return lower, 1 - lower


def _betainc(a, b, x):
    def lower(a, b, x):
        series = mp.mp.hypsum(2, 1, "RRR", [a + b, mp.mpf(1), a + 1], x, maxterms=10**6)
        return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series

    with mp.extraprec(60):
        if max(a, b) < 30:
            return mp.betainc(a, b, 0, x, regularized=True)
        return lower(a, b, x) if x < a / (a + b) else 1 - lower(b, a, 1 - x)


def _around_gamma(low, high):
    def draw(s):
        a = s.sizes(low, high)
        a = s.mix(a, a, np.ceil(a))
        near = abs(a + s.between(-6, 6) * np.sqrt(a))
        return a, s.mix(near, a * s.sizes(0.1, 10), s.sizes(1e-30, 700), s.between(0, 3))

    return draw


def _around_beta(low, high):
    def draw(s):
        a, b = s.sizes(low, high), s.sizes(low, high)
        logit = np.log(a / b) + s.between(-4, 4) * np.sqrt(1 / (a + 1) + 1 / (b + 1))
        x = s.mix(scipy.special.expit(logit), s.between(0, 1))
        return a, s.mix(b, b, np.ceil(b)), x.clip(1e-3, 1 - 1e-3)

    return draw


def _positive(s):
    return s.mix(s.between(0, 4), s.between(0, 30), s.sizes(1e-300, 700))


def _waves(s):
    return s.mix(s.between(0, 4), s.between(0, 50), s.sizes(1e-300, 1e300))


def _parameter(s):
    return s.mix(s.between(-1, 1), 1 - s.sizes(s.eps, 1), -s.sizes(), s.sizes(1e-30, 1))


def _harmonic(s):
    n = np.round(s.sizes(0.4, 100)).astype(int)
    return n, np.round(n * s.between(-1, 1)).astype(int), s.between(0, np.pi), s.between(-3, 3)


# A key is a function, and after a comma the range of its parameters.
RANGES = {
    "gamma": Range(
        mp.gamma, lambda s: s.mix(s.between(-12, 12), s.between(-170, 171), s.anywhere(1)), 8
    ),
    "betaln": Range(
        _log_beta,
        lambda s: [s.mix(s.between(0, 20), s.sizes(1e-9, 1e9), s.sizes(1e-99, 1e99)) for _ in "ab"],
        32,
        lambda *_: 1,
    ),
    "beta, up to 100": Range(mp.beta, lambda s: [s.sizes(1e-3, 100) for _ in "ab"], 300),
    "gammainc, a up to 20": Range(lambda *xs: _gamma_tails(*xs)[0], _around_gamma(1e-9, 20), 900),
    "gammaincc, a up to 20": Range(lambda *xs: _gamma_tails(*xs)[1], _around_gamma(1e-9, 20), 900),
    "gammainc, a up to 1e4": Range(lambda *xs: _gamma_tails(*xs)[0], _around_gamma(10, 1e4), 3e3),
    "gammaincc, a up to 1e4": Range(lambda *xs: _gamma_tails(*xs)[1], _around_gamma(10, 1e4), 3e3),
    "betainc, up to 20": Range(_betainc, _around_beta(1e-6, 20), 3e3),
    "betainc, up to 1e4": Range(_betainc, _around_beta(1, 1e4), 6e3),
    "ndtr": Range(mp.ncdf, lambda s: s.mix(s.between(-37, 9), s.between(-2, 2)), 8),
    "ndtri": Range(
        _ndtri, lambda s: s.mix(s.between(0, 1), s.sizes(None, 1), 1 - s.sizes(s.eps, 1)), 8
    ),
    "erfcx": Range(_erfcx, lambda s: s.mix(s.between(-26, 26), s.positive()), 8),
    "wofz, Im z >= 0": Range(
        _wofz,
        lambda s: (
            s.mix(s.between(-8, 8), s.signed(s.sizes(1e-9, 1e12)))
            + 1j * s.mix(s.between(0, 8), s.sizes(1e-20, 1), s.sizes(1e-3, 1e12))
        ),
        8,
    ),
    "wofz, -6 < Im z < 0": Range(
        _wofz, lambda s: s.between(-9, 9) - 1j * s.sizes(1e-3, 6), 100, lambda z: 1 / (1 + abs(z))
    ),
    "xlog1py": Range(
        lambda x, y: x * mp.log1p(y), lambda s: (s.between(-9, 9), 0.99 * s.unit()), 4
    ),
    "log_expit": Range(lambda x: -mp.log1p(mp.exp(-x)), lambda s: s.signed(_positive(s)), 4),
    "entr": Range(lambda x: -x * mp.log(x), lambda s: s.mix(_positive(s), s.near(1)), 4),
    "rel_entr": Range(
        lambda x, y: x * mp.log(x / y),
        lambda s: (x := _positive(s), s.mix(x * s.near(1), s.sizes())),
        4,
    ),
    "i0": Range(lambda x: mp.besseli(0, x), lambda s: s.signed(_positive(s)), 8),
    "i1": Range(lambda x: mp.besseli(1, x), lambda s: s.signed(_positive(s)), 8),
    "i0e": Range(lambda x: mp.besseli(0, x) / mp.exp(abs(x)), lambda s: s.signed(_waves(s)), 8),
    "i1e": Range(lambda x: mp.besseli(1, x) / mp.exp(abs(x)), lambda s: s.signed(_waves(s)), 8),
    "j0": Range(mp.j0, lambda s: s.signed(_waves(s)), 8, _wave),
    "j1": Range(mp.j1, lambda s: s.signed(_waves(s)), 8, _wave),
    "y0": Range(lambda x: mp.bessely(0, x), _waves, 8, _wave),
    "y1": Range(lambda x: mp.bessely(1, x), _waves, 8, _wave),
    "k0": Range(lambda x: mp.besselk(0, x), _positive, 8),
    "k1": Range(lambda x: mp.besselk(1, x), _positive, 8),
    "exp1": Range(mp.e1, _positive, 8),
    "ellipk": Range(mp.ellipk, _parameter, 8),
    "ellipe": Range(mp.ellipe, _parameter, 8),
    "sph_harm_y, n up to 100": Range(mp.spherharm, _harmonic, 2e3, lambda *_: 0.3),
}


def _plane(radius):
    def draw(s):
        angle = s.mix(s.between(-np.pi, np.pi), s.signed(np.pi - s.sizes(1e-9, 1)))
        return s.mix(s.between(0, radius), s.sizes(1e-3, radius)) * np.exp(1j * angle)

    return draw


COMPLEX_RANGES = {
    "gamma, complex up to 100": Range(mp.gamma, _plane(100), 1e3),
    "exp1, complex up to 500": Range(mp.e1, _plane(500), 32),
    "erfcx, complex up to 20": Range(lambda z: _wofz(1j * z), _plane(20), 600),
    "ndtr, complex up to 20": Range(lambda z: mp.erfc(-z / mp.sqrt(2)) / 2, _plane(20), 600),
}


def _log_t(x, df):
    return -_log_beta(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(x * x / df)


def _log_trials(ways, successes, failures, p):
    return mp.log(ways) + successes * mp.log(p) + failures * mp.log1p(-p)


def _near_mean(s, mean, variance):
    return abs(mean + s.mix(s.between(-3, 3), s.between(-30, 30)) * np.sqrt(variance))


def _shape(s):
    return s.sizes(1e-3, 1e3)


def _binomial(s):
    n, p = np.ceil(_shape(s)), s.between(0, 1)
    return np.minimum(np.floor(_near_mean(s, n * p, n * p * (1 - p))), n), n, p


def _density(reference, draw, bound):
    return Range(reference, draw, bound, lambda *_: 1)


# Log densities that have more than elementary terms, at parameters up to 1000.
DENSITY_RANGES = {
    "t.logpdf": _density(_log_t, lambda s: (s.signed(s.sizes(1e-3, 1e100)), _shape(s)), 32),
    "gamma.logpdf": _density(
        lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a),
        lambda s: (_near_mean(s, a := _shape(s), a), a),
        3e3,
    ),
    "beta.logpdf": _density(
        lambda x, a, b: _log_trials(1 / mp.beta(a, b), a - 1, b - 1, x),
        lambda s: np.roll(_around_beta(1e-3, 1e3)(s), 1, 0).tolist(),
        3e3,
    ),
    "poisson.logpmf": _density(
        lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1),
        lambda s: (np.floor(_near_mean(s, mu := _shape(s), mu)), mu),
        3e3,
    ),
    "binom.logpmf": _density(
        lambda k, n, p: _log_trials(mp.binomial(n, k), k, n - k, p), _binomial, 3e3
    ),
    "nbinom.logpmf": _density(
        lambda k, n, p: _log_trials(mp.binomial(n + k - 1, k), n, k, p),
        lambda s: (np.floor(_near_mean(s, n := _shape(s), 2 * n)), n, s.between(0.4, 0.6)),
        3e3,
    ),
}
ALL_RANGES = RANGES | COMPLEX_RANGES | DENSITY_RANGES


def function_of(label, package):
    """Return the function of `tensmith` or of `scipy` that a label names."""
    name = label.partition(",")[0]
    return operator.attrgetter(name)(package.stats if "." in name else package.special)


@functools.cache
def sample(label, count):
    """Return the arguments, the true results, and what their errors are measured against."""
    reference, draw, _, floor = ALL_RANGES[label]
    drawn = draw(Sampler(label, np.float64, count))
    arguments = list(map(np.asarray, drawn)) if isinstance(drawn, (tuple, list)) else [drawn]
    rows = list(zip(*(x.tolist() for x in arguments), strict=True))
    truths = [reference(*map(mp.mpmathify, row)) for row in rows]
    # Results near the smallest normal number lose digits to flushing.
    scales = [max(abs(truth), floor(*row), 1e-290) for truth, row in zip(truths, rows, strict=True)]
    return arguments, truths, scales


def worst_error(label, count, results):
    """Return the largest error in eps, and the arguments that gave it."""
    arguments, truths, scales = sample(label, count)
    rows = zip(results.tolist(), truths, scales, strict=True)
    errors = np.array([float(abs(found - truth) / scale) * 2**52 for found, truth, scale in rows])
    errors[np.isnan(errors)] = np.inf
    return errors.max(), [x[errors.argmax()] for x in arguments]


def compiled_results(arguments):
    """Apply each labelled function to its arguments, in one compiled module."""

    def each(arguments):
        return {label: function_of(label, ts)(*xs) for label, xs in arguments.items()}

    return ts.jit(each)(arguments)
