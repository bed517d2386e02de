"""The compiled real functions against mpmath, and their special and exact values against NumPy."""

import platform

import mpmath as mp
import numpy as np
import pytest

from tensmith.frontend.graph import Type
from tensmith.lowering.kernels.elementary import FUNCTIONS
from tests.support.accuracy import ELEMENTARY, SPECIAL, Sampler, apply, sample, ulps
from tests.support.compiled import run_kernel

TARGETS = ["host", "x86-64"] if platform.machine() == "x86_64" else ["host"]
EXACT = "floor ceil trunc round remainder floor_divide nextafter".split()
BINARY = "pow hypot atan2 remainder floor_divide nextafter".split()
APPROXIMATE = [name for name in ELEMENTARY | SPECIAL if name in FUNCTIONS or name in SPECIAL]
COUNT = 256


def edge_values(name, dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [
        0,
        3 * info.tiny,
        1e-30,
        0.3,
        0.5,
        1,
        1.5,
        2,
        3,
        1e3,
        whole + 1,
        1e22,
        info.max,
        np.inf,
    ]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    return [grid.ravel() for grid in np.meshgrid(*[values] * (1 + (name in BINARY)))]


def exact_cases(dtype):
    """Return, by name, operands whose result is a float that NumPy need not compute, and that."""
    info, i = np.finfo(dtype), np.arange(1.0, 250)
    powers = [(x, y, x**y) for x in range(-201, 202, 2) for y in range(34)]
    x, y, z = np.array([row for row in powers if abs(row[2]) < 2**info.nmant]).T
    exponents = np.arange(info.minexp, info.maxexp)
    twos, decades = np.ldexp(1.0, exponents), range(23 if dtype == np.float64 else 11)
    return {
        "pow": (np.r_[x, i * i, twos * 0 + 2], np.r_[y, i * 0 + 0.5, exponents], np.r_[z, i, twos]),
        "log": ([1, 2, np.e], [0, np.log(2), 1]) if dtype == np.float64 else ([1], [0]),
        "exp2": (exponents, twos),
        "log2": (twos, exponents),
        "log10": ([float(10**n) for n in decades], decades),
        "cbrt": (-(i**3), -i),
        "hypot": (3 * i, 4 * i, 5 * i),
        "cos": ([0, np.pi], [1, -1]),
        "sin": ([np.pi / 2], [1]),
        "atan": ([1], [np.pi / 4]),
        "acos": ([-1, 0], [np.pi, np.pi / 2]),
        "erfc": ([0], [1]),
        "gammaln": ([1, 2], [0, 0]),
    }


def random_exact(name, dtype):
    s = Sampler(name, dtype, 4096)
    halves = np.round(s.between(-99, 99)) / 2
    with np.errstate(over="ignore"):
        operands = s.pairs() if name in BINARY else [s.mix(s.general(), halves, s.sizes(1e6, 1e17))]
        # A remainder of two tiny numbers is denormal.
        return [np.where(abs(x) < s.tiny / s.eps, 1, x).astype(dtype) for x in operands]


def call(k, name, operands):
    if name.startswith("polygamma"):
        return FUNCTIONS["polygamma"](k, *operands, order=int(name[9:]))
    return FUNCTIONS[name](k, *operands)


def run(groups, target, *, scalar=False):
    """Apply each function to all its groups of operands, in one module."""
    names = list(dict.fromkeys(name for _, name in groups))
    keys = {name: [key for key in groups if key[1] == name] for name in names}
    stacks = [np.concatenate([groups[key] for key in keys[name]], axis=1) for name in names]
    stacks = [np.pad(x, [(0, 0), (0, -x.shape[1] % 16)], "edge") for x in stacks]

    def write(k, operands, results):
        for name, rows, out in zip(names, operands, results, strict=True):
            lanes = 1 if scalar else k.target.lanes(out.dtype)
            with k.loop(0, out.shape[0], lanes) as i:
                out.store(
                    call(k, name, [rows.load(j, i, lanes=lanes) for j in range(rows.shape[0])]), i
                )

    results = run_kernel(write, stacks, [Type(x.shape[1:], x.dtype) for x in stacks], target)
    found = {}
    for name, result in zip(names, results, strict=True):
        ends = np.cumsum([len(groups[key][0]) for key in keys[name]])
        found.update(zip(keys[name], np.split(result, ends), strict=False))
    return found


class Outcome:
    """The operands and results of every test, by the kind of test and the function."""

    def __init__(self, dtype, target):
        self.dtype, self.target, self.exact = dtype, target, exact_cases(dtype)
        self.operands = {
            **{("sample", name): sample(name, dtype, COUNT)[0] for name in APPROXIMATE},
            **{("sample", name): random_exact(name, dtype) for name in EXACT},
            **{("edge", name): edge_values(name, dtype) for name in APPROXIMATE + EXACT},
            **{("exact", name): np.array(rows[:-1], dtype) for name, rows in self.exact.items()},
            **{("negative", name): [negatives(dtype)] for name in REFLECTED},
        }
        self.results = run(self.operands, target)


REFLECTED = {
    "gammaln": lambda x: mp.loggamma(x).real,
    **{name: SPECIAL[name][0] for name in SPECIAL if name.startswith(("digamma", "polygamma"))},
}


def negatives(dtype):
    s = Sampler("negative", dtype, 48)
    return -s.mix(s.between(0, 40), s.sizes(1e-4, 1), s.near(3) + 1e-4).astype(dtype)


@pytest.fixture(
    scope="module",
    params=[(dtype, target) for dtype in (np.float64, np.float32) for target in TARGETS],
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def outcome(request):
    return Outcome(*request.param)


def test_errors_are_within_the_stated_bounds(outcome):
    for name in APPROXIMATE:
        operands, truths = sample(name, outcome.dtype, COUNT)
        errors = ulps(outcome.results["sample", name], truths)
        worst = [x[errors.argmax()] for x in operands]
        assert errors.max() <= (16 if name in SPECIAL else 4), (name, worst)


def test_gamma_functions_of_negative_arguments(outcome):
    """Each has a zero between its poles, so the error is measured against at least 1."""
    for name, reference in REFLECTED.items():
        (x,), found = outcome.operands["negative", name], outcome.results["negative", name]
        expected = np.array([float(reference(mp.mpf(float(item)))) for item in x])
        fits, bound = abs(expected) < np.finfo(x.dtype).max, 16 * np.finfo(x.dtype).eps
        np.testing.assert_allclose(found[fits], expected[fits], bound, bound, err_msg=name)


def test_special_values_and_signed_zeros_are_numpys(outcome):
    info = np.finfo(outcome.dtype)
    for name in APPROXIMATE + EXACT:
        operands, found = outcome.operands["edge", name], outcome.results["edge", name]
        expected = apply(name, *operands)
        if name == "erfinv":
            expected = np.copysign(expected, operands[0])  # SciPy drops the sign of a zero.
        if name != "nextafter":
            expected[abs(expected) < info.tiny] *= 0
        # SciPy itself cancels at negative half-integers, which the test above covers.
        kept = ~np.isin(operands[0], [-0.5, -1.5]) if name in REFLECTED else ...
        tolerance = 0 if name in EXACT else 16 * info.eps
        np.testing.assert_allclose(found[kept], expected[kept], tolerance, err_msg=name)
        zeros = expected == 0
        assert (np.signbit(found[zeros]) == np.signbit(expected[zeros])).all(), name


def test_rounding_and_remainders_are_exact(outcome):
    for name in EXACT:
        expected = apply(name, *outcome.operands["sample", name])
        np.testing.assert_array_equal(outcome.results["sample", name], expected, name)


def test_representable_results_are_exact(outcome):
    for name, rows in outcome.exact.items():
        expected = np.array(rows[-1], outcome.dtype)
        np.testing.assert_array_equal(outcome.results["exact", name], expected, name)


def test_bounded_functions_stay_within_their_bounds(outcome):
    for name in ("sin", "cos", "tanh", "erf"):
        assert abs(outcome.results["sample", name]).max() <= 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_scalar_gets_the_same_bits_as_a_vector(dtype):
    outcome = Outcome(dtype, "host")
    for key, found in run(outcome.operands, "host", scalar=True).items():
        np.testing.assert_array_equal(found, outcome.results[key], str(key))


def test_the_hardest_angle_to_reduce():
    """No float64 is closer to a multiple of pi/2 than the first of these."""
    x = np.array([6381956970095103 * 2.0**797, 1e22, 2.0**1023, 2.0**40, 2.0**20, 5e5 * np.pi])
    for (_, name), found in run({("hard", n): [x] for n in ("sin", "cos", "tan")}, "host").items():
        assert ulps(found, [getattr(mp, name)(item) for item in x.tolist()]).max() <= 4
