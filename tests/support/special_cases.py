"""Rows of the table of cases for the composite special functions, and for `ts.stats`."""

import numpy as np
import scipy.special
import scipy.stats

from tests.support.checks import Case, Input

ANY, WIDE = Input(("n",)), Input(("n",), low=-12, high=12)
POSITIVE, UNIT = Input(("n",), low=0.3, high=14), Input(("n",), low=0.05, high=0.95)
SHAPE, SCALE, LOC = Input((2, 1), low=0.5, high=16), Input((), low=0.5, high=3), Input(())
COUNT, TRIALS = Input(("n",), np.int64, 0, 6), Input((2, 1), np.int64, 5, 30)
COVARIANCE = Input((3, 3), prepare=lambda x: x @ x.T + np.eye(3))


def special(names, *inputs, label="", **options):
    def row(name):
        def call(xp, *xs):
            return getattr(xp.special, name)(*xs)

        return Case(name + label, call, inputs, getattr(scipy.special, name), **options)

    return list(map(row, names.split()))


def density(names, *inputs, method="logpdf", prepare=lambda *xs: xs):
    def row(name):
        def call(stats, *xs):
            return getattr(getattr(stats, name), method)(*prepare(*xs))

        return Case(
            f"{name}-{method}",
            lambda xp, *xs: call(xp.stats, *xs),
            inputs,
            lambda *xs: call(scipy.stats, *xs),
            tolerance=4,
        )

    return list(map(row, names.split()))


SPECIAL = [
    *special("ndtr erfcx log_expit", ANY),
    *special("i0 i1 i0e i1e j0 j1", WIDE),
    *special("gamma y0 y1 k0 k1 exp1 entr", POSITIVE),
    *special("ndtri", UNIT),
    *special("ellipk ellipe", Input(("n",), low=-3, high=0.9)),
    *special("wofz", Input(("n",), np.complex128), tolerance=4),
    *special("gamma erfcx ndtr", Input(("n",), np.complex128), label="-complex", tolerance=4),
    *special("beta betaln gammainc gammaincc rel_entr xlog1py", SHAPE, POSITIVE, tolerance=4),
    *special("betainc", SHAPE, SCALE, UNIT),
    *special("sph_harm_y", Input((2, 1), np.int64, 2, 9), Input((), np.int64, -3, 4), UNIT, ANY),
    *special("exp1", Input(("n",), np.float32, 0.1, 3), label="-f32"),
    *special("gamma", Input(("n",), np.int64, 1, 20), label="-int"),
]

STATS = [
    *density("norm cauchy laplace", ANY, LOC, SCALE),
    *density("t", ANY, SHAPE, LOC, SCALE),
    *density("gamma lognorm", POSITIVE, SHAPE, Input((), high=0), SCALE),
    *density("expon", POSITIVE, Input((), high=0), SCALE),
    *density("uniform", UNIT, Input((), low=-1, high=0), Input((), low=2, high=3)),
    *density("beta", UNIT, SHAPE, SCALE),
    *density("poisson", COUNT, SHAPE, method="logpmf"),
    *density("binom", COUNT, TRIALS, UNIT, method="logpmf"),
    *density("nbinom", COUNT, SHAPE, UNIT, method="logpmf"),
    *density("bernoulli", Input(("n",), np.int64, 0, 2), UNIT, method="logpmf"),
    *density("dirichlet", Input((2, 4), low=0.1, high=0.4), Input((3,), low=0.5, high=4)),
    *density(
        "multivariate_normal",
        Input((4, 3)),
        Input((3,)),
        COVARIANCE,
        prepare=lambda x, mean, cov: (x, mean, cov + cov.T),
    ),
    *(row for name in ("pdf", "cdf", "logsf") for row in density("norm", ANY, LOC, method=name)),
    *density("norm", UNIT, LOC, SCALE, method="isf"),
]
