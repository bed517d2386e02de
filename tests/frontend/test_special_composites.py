"""The special functions that are composites: their ranges, special values and derivatives."""

import collections
import functools
import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import tensmith as ts
from tests.support import checks
from tests.support.checks import each
from tests.support.derivative_checks import check_derivatives
from tests.support.special_accuracy import (
    ALL_RANGES,
    RANGES,
    compiled_results,
    function_of,
    sample,
    worst_error,
)
from tests.support.special_cases import SPECIAL
from tests.support.versions import HAS_OLD_SCIPY

POINTS = 48
inf, nan = np.inf, np.nan


@each(SPECIAL)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    # One second derivative of each stands for all, since the whole check takes many seconds.
    if case.name in ("gammainc", "gammaincc", "betainc", "beta", "betaln"):
        slope = ts.grad(lambda a, *rest: ts.sum(case.ours(a, *rest)[0]))
        check_derivatives(slope, tuple(case.arguments()), order=1, modes=["reverse"])
    elif checks.is_differentiable(case):
        checks.check_derivatives(case, composite=True)


def test_values_and_gradients_compile_for_all_sizes():
    cases = [case for case in SPECIAL if case.name in ("betainc", "sph_harm_y")]
    checks.check_compiled(cases, dynamic=True, gradients=True)


def edges(name):
    """Return every combination of the special values for a function's arguments."""
    values = np.array([0, -0.0, 1, 2, -1, -3, 0.5, 800, -800.5, inf, -inf, nan])
    if name == "wofz":
        parts = [0, 1, -30, 1e200, inf, nan]
        return [np.array([complex(x, y) for x in parts for y in (0, 1, 30, 1e200, inf)] + [-30j])]
    if name in ("beta", "betaln"):
        values = np.array([0, 1, 2, 3, -1, -3, 0.5, -0.5, -1.5, 800, nan])
    return [x.ravel() for x in np.meshgrid(*[values] * getattr(sp, name).nin)]


@functools.cache
def compiled():
    """Run each function on its sample followed by its edges, all in one module."""
    labels, arguments = collections.defaultdict(list), {}
    for label in RANGES:
        labels[label.partition(",")[0]].append(label)
    for name, own in labels.items():
        samples = zip(*(sample(label, POINTS)[0] for label in own), strict=True)
        more = [np.zeros(0, int)] * 4 if name == "sph_harm_y" else edges(name)
        arguments[name] = [
            np.stack([np.r_[x, extra] for x in xs]) for xs, extra in zip(samples, more, strict=True)
        ]
    results = compiled_results(arguments)
    return {label: results[name][i] for name, own in labels.items() for i, label in enumerate(own)}


@pytest.mark.parametrize("label", RANGES)
def test_error_against_mpmath(label):
    error, arguments = worst_error(label, POINTS, compiled()[label][:POINTS])
    assert error <= RANGES[label].bound, arguments


@pytest.mark.parametrize("label", [label for label in ALL_RANGES if label not in RANGES])
def test_complex_arguments_and_densities_against_mpmath(label):
    results = function_of(label, ts)(*sample(label, POINTS)[0])
    error, arguments = worst_error(label, POINTS, results)
    assert error <= ALL_RANGES[label].bound, arguments


@pytest.mark.parametrize("label", [label for label in RANGES if "sph_harm_y" not in label])
def test_special_values_are_scipys(label):
    name = label.partition(",")[0]
    if HAS_OLD_SCIPY and name in ("gammainc", "gammaincc", "betainc"):
        pytest.skip("this SciPy has other values at NaN, and lacks the limits")
    arguments = edges(name)
    with np.errstate(all="ignore"):
        expected = getattr(sp, name)(*arguments)
    if name in ("i0", "i1"):  # SciPy gives NaN for their limits.
        expected[np.isinf(arguments[0])] = [inf, -inf if name == "i1" else inf]
    if name == "beta":  # SciPy gives a sign to some poles, which have none.
        expected[expected == -inf] = inf
    for found in (compiled()[label][POINTS:], function_of(label, ts)(*arguments)):
        same = np.isclose(found, expected, 1e-11, 1e-300, equal_nan=True)
        assert np.transpose([*arguments, found, expected])[~same].tolist() == []


def test_factorials_are_exact():
    assert ts.special.gamma(np.arange(1, 24)).tolist() == [float(mp.fac(n)) for n in range(23)]


@pytest.mark.skipif(HAS_OLD_SCIPY, reason="this SciPy's betainc has only five digits there")
def test_huge_parameters():
    a, z = np.array([[1e6], [1e9], [3e11], [1e15]]), np.array([-4, -0.01, 0, 0.7, 4])
    x = a + z * np.sqrt(a)
    np.testing.assert_allclose(ts.special.gammaincc(a, x), sp.gammaincc(a, x), 1e-7)
    a = a[::2]
    x = 0.25 + z * np.sqrt(3 / 64 / a)
    found, expected = (module.betainc(a, 3 * a, x) for module in (ts.special, sp))
    np.testing.assert_allclose(found, expected, 1e-8)
    b = np.array([1e8, 1e100])
    np.testing.assert_allclose(ts.special.betainc(2.5, b, 3 / b), sp.gammainc(2.5, 3), 1e-7)


def test_harmonics_of_known_degrees_and_at_any_angle():
    theta, phi = np.array([0, 0.3, np.pi, 4, -1]), 0.7
    for n, m in (0, 0), (3, -2), (2, 3), (40, 7), ([[2], [5]], -1):
        found = ts.jit(lambda theta: ts.special.sph_harm_y(n, m, theta, phi), check=True)(theta)
        np.testing.assert_allclose(found, sp.sph_harm_y(n, m, theta, phi), 1e-12, 1e-14)


SLOPES = {
    "i0e": (lambda x: mp.besseli(0, x) / mp.exp(abs(x)), [-0.1, 7.9, 8.1, 1e6]),
    "i1": (lambda x: mp.besseli(1, x), [0, 1e-9, -8, 300]),
    "j1": (mp.j1, [0, 1e-9, 3, -1e5]),
    "k1": (lambda x: mp.besselk(1, x), [1e-9, 1, 300]),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [-20, 0, 30, 1e6]),
    "ellipk": (mp.ellipk, [-1e6, 0, 1 - 1e-9]),
    "ellipe": (mp.ellipe, [-1e6, 0, 1 - 1e-9]),
    "gamma": (mp.gamma, [-2.5, 1e-9, 3, 150]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-3, 0, 60]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_two_derivatives_keep_their_digits_in_the_tails(name):
    (reference, points), function = SLOPES[name], getattr(ts.special, name)
    for order, tolerance in ((1, 1e-12), (2, 1e-9)):
        function = ts.grad(function)
        expected = [float(mp.diff(reference, mp.mpf(x), order)) for x in points]
        found = ts.vmap(function)(np.array(points, float))
        np.testing.assert_allclose(found, expected, tolerance, 1e-300)


PARAMETERS = {
    "gammaincc": (
        lambda a, x: mp.gammainc(a, x, regularized=True),
        [(1e-6, 0.5), (1, 2), (3, 2), (2, 200), (12, 12), (500, 470), (500, 2000)],
    ),
    "betainc": (
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [(1, 1, 0.4), (2, 3, 0.3), (2, 3, 0.8), (0.05, 5, 0.1), (80, 90, 0.47), (40, 2, 1e-3)],
    ),
    "betaln": (
        lambda a, b: mp.log(abs(mp.beta(a, b))),
        [(2, 2), (30, 30), (0.5, 1e12), (-0.5, 20)],
    ),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_derivatives_in_parameters_hold_at_whole_ones_too(name):
    reference, points = PARAMETERS[name]
    places = range(len(points[0]))
    gradient = ts.vmap(ts.grad(getattr(ts.special, name), tuple(places)))
    for place, found in enumerate(gradient(*np.array(points, float).T)):
        orders = [int(i == place) for i in places]
        expected = [float(mp.diff(reference, point, orders)) for point in points]
        np.testing.assert_allclose(found, expected, 2e-12)


def test_slopes_at_the_ends_of_the_support():
    a = np.array([0.5, 1, 2, 30])
    by_a, by_x = ts.vmap(ts.grad(ts.special.gammainc, (0, 1)), (0, None))(a, 0.0)
    assert (by_a.tolist(), by_x.tolist()) == ([0] * 4, [inf, 1, 0, 0])
    by_b, by_x = ts.vmap(ts.grad(ts.special.betainc, (1, 2)), (None, 0, None))(3.0, a, 1.0)
    np.testing.assert_allclose([by_b, by_x], [[0] * 4, [inf, 3, 0, 0]])
    assert ts.grad(ts.special.entr)(0.0) == inf
    assert ts.grad(ts.special.rel_entr, (0, 1))(0.0, 2.0) == (-inf, 0)


def test_the_voigt_profile_keeps_its_digits_in_the_wings():
    z = np.array([[3.0], [5.9], [12], [1e4]]) + 1j * np.array([0, 1e-14, 1e-6, 0.1])
    np.testing.assert_allclose(ts.special.wofz(z).real, sp.wofz(z).real, 1e-12)


def test_a_pickled_program_keeps_its_slopes():
    program = pickle.loads(pickle.dumps(ts.jit(ts.special.k0).trace(ts.Spec(()))))
    np.testing.assert_allclose(program.grad("x")(2.0), -sp.k1(2.0), 1e-14)


def test_mistakes_are_named():
    with pytest.raises(ts.DTypeError, match="special.k0: expected a real argument"):
        ts.special.k0(1j)
    with pytest.raises(ts.DTypeError, match="special.sph_harm_y: expected integer"):
        ts.special.sph_harm_y(1.5, 0, 0.0, 0.0)
    with pytest.raises(ts.ShapeError, match="special.gammainc: the shapes"):
        ts.special.gammainc(np.ones(2), np.ones(3))
