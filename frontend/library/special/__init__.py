"""`ts.special`: SciPy's special functions, with derivatives to any order."""

from tensmith.frontend.library.special.basic import (
    digamma,
    erf,
    erfc,
    erfinv,
    gammaln,
    log_ndtr,
    polygamma,
)
from tensmith.frontend.library.special.bessel import i0, i0e, i1, i1e, j0, j1, k0, k1, y0, y1
from tensmith.frontend.library.special.gammas import beta, betaln, gamma
from tensmith.frontend.library.special.harmonics import sph_harm_y
from tensmith.frontend.library.special.incomplete import betainc, gammainc, gammaincc
from tensmith.frontend.library.special.integrals import ellipe, ellipk, exp1
from tensmith.frontend.library.special.logarithms import (
    entr,
    expit,
    log_expit,
    logit,
    logsumexp,
    rel_entr,
    xlog1py,
    xlogy,
)
from tensmith.frontend.library.special.normal import erfcx, ndtr, ndtri, wofz

__all__ = [
    "beta", "betainc", "betaln", "digamma", "ellipe", "ellipk", "entr", "erf", "erfc", "erfcx",
    "erfinv", "exp1", "expit", "gamma", "gammainc", "gammaincc", "gammaln", "i0", "i0e", "i1",
    "i1e", "j0", "j1", "k0", "k1", "log_expit", "log_ndtr", "logit", "logsumexp", "ndtr", "ndtri",
    "polygamma", "rel_entr", "sph_harm_y", "wofz", "xlog1py", "xlogy", "y0", "y1",
]  # fmt: skip
