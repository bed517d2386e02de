"""The special functions beside `scipy.special`, on 100,000 arguments each."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.special

import tensmith as ts
from benchmarks.harness import Case, plain_peer

_COUNT = 100_000
# For each group of functions, the interval of each argument.
_RANGES = {
    "erf erfc erfcx ndtr log_ndtr expit log_expit": [(-5, 5)],
    "erfinv ndtri logit entr ellipk ellipe": [(0, 1)],
    "gamma gammaln digamma exp1 i0 i1 i0e i1e j0 j1 y0 y1 k0 k1": [(0, 20)],
    "xlogy xlog1py rel_entr beta betaln gammainc gammaincc": [(0, 20), (0, 20)],
    "betainc": [(0, 20), (0, 20), (0, 1)],
}


def _case(name: str, arguments: list[np.ndarray]) -> Case:
    peers = {"SciPy": plain_peer(getattr(scipy.special, name))}
    return Case(name, getattr(ts.special, name), arguments, peers, {"SciPy": 0.8})


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for names, intervals in _RANGES.items():
        for name in names.split():
            yield _case(name, [rng.uniform(*interval, _COUNT) for interval in intervals])
    yield _case("wofz", [rng.uniform(-8, 8, _COUNT) + 1j * rng.uniform(0, 4, _COUNT)])
    yield _case("sph_harm_y", [np.array(8), np.array(3), *rng.uniform(0, np.pi, (2, _COUNT))])
