"""`ts.special` against SciPy, and its derivatives against mpmath."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import tensmith as ts
from tests.support import checks, special_cases
from tests.support.accuracy import SPECIAL
from tests.support.checks import Case, Input, each


def row(name, *inputs, label="", call=lambda f, *xs: f(*xs), **options):
    return Case(
        name + label,
        lambda xp, *xs: call(getattr(xp.special, name), *xs),
        inputs,
        lambda *xs: call(getattr(sp, name), *xs),
        **options,
    )


ANY, POSITIVE, MATRIX = Input(("n",)), Input(("n",), low=0.3, high=12), Input(("n", 3))
CASES = [
    *(row(name, ANY) for name in ("erf", "erfc", "expit")),
    *(row(name, Input(("n",), np.float32), label="-f32") for name in ("erf", "expit")),
    *(row(name, POSITIVE) for name in ("gammaln", "digamma")),
    row("erf", Input(("n",), np.int64), label="-int"),
    row("erfinv", Input(("n",), low=-0.9, high=0.9)),
    row("logit", Input(("n",), low=0.05, high=0.95)),
    row("log_ndtr", Input(("n",), low=-15, high=5)),
    row("xlogy", Input((2, 1)), POSITIVE),
    row("polygamma", POSITIVE, call=lambda f, x: f([[0], [1], [5]], x)),
    row("polygamma", Input(("n",), np.int64, 0, 6), POSITIVE, label="-traced"),
    row("logsumexp", MATRIX, least=1),
    row("logsumexp", MATRIX, label="-axis", call=lambda f, a: f(a, -1, keepdims=True)),
    row("logsumexp", Input(("n", 3), complex), label="-complex", call=lambda f, a: f(a, 1)),
    row(
        "logsumexp",
        MATRIX,
        Input((3,)),
        label="-signed",
        call=lambda f, a, b: f(a, 1, b, return_sign=True),
    ),
]


def test_every_function_has_a_case():
    names = {case.name.partition("-")[0] for case in CASES + special_cases.SPECIAL}
    assert names == set(ts.special.__all__)


@each(CASES)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    if checks.is_differentiable(case):
        checks.check_derivatives(case)


def test_compiled():
    checks.check_compiled(CASES, dynamic=True)


def edges(xp, a, x, y):
    weights = np.array([[0.0, 1], [1, -1], [1, 1], [2, 0], [-1, -1], [1, 1], [0, 0]])
    return [
        xp.logsumexp(a, 1),
        xp.logsumexp(a, 1, weights),
        xp.logsumexp(a[:, :0], 1),
        xp.xlogy(x, y),
        xp.expit(y),
        xp.logit(y),
    ]


def test_edges_are_scipys():
    inf, nan = np.inf, np.nan
    a = np.array([[inf, 1], [3, 3], [0, -40], [1e4, nan], [1, 2], [-inf, -inf], [1, 2]])
    x = np.array([[0.0], [2], [inf], [nan]])
    y = np.array([0, -0.0, 1e-300, 0.5, 0.5 + 1e-12, 1, -1, 800, -700, inf, -inf, nan])
    with np.errstate(all="ignore"):
        expected = edges(sp, a, x, y)
    expected[1][0] = 1
    for function in (
        lambda *xs: edges(ts.special, *xs),
        ts.jit(lambda *xs: edges(ts.special, *xs)),
    ):
        for ours, theirs in zip(function(a, x, y), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14)


TAILS = {
    "log_ndtr": (SPECIAL["log_ndtr"][0], [-1e6, -300, -30, -6.01, -5.99, -1, 0, 3, 20]),
    "erfc": (mp.erfc, [-3, 0.1, 5, 20]),
    "erfinv": (mp.erfinv, [1e-9, 0.5, -0.999999]),
    "gammaln": (lambda x: mp.loggamma(x).real, [1e-9, 1, 7.5, 1e9, -2.3]),
    "expit": (mp.sigmoid, [-60, -1, 0.3, 60]),
    "logit": (lambda p: mp.log(p / (1 - p)), [1e-12, 0.25, 0.6, 1 - 1e-9]),
}


@pytest.mark.parametrize("name", TAILS)
def test_three_derivatives_keep_their_digits_in_the_tails(name):
    (reference, points), function = TAILS[name], getattr(ts.special, name)
    for order, tolerance in ((1, 1e-13), (2, 1e-12), (3, 1e-9)):
        function = ts.grad(function)
        with mp.workprec(300):
            expected = [float(mp.diff(reference, mp.mpf(x), order)) for x in points]
        np.testing.assert_allclose(ts.vmap(function)(np.array(points, float)), expected, tolerance)


def test_gradients_at_zeros_and_masks():
    assert ts.grad(ts.special.xlogy, (0, 1))(0.0, 2.0) == (np.log(2), 0)
    assert ts.grad(ts.special.xlogy, 1)(0.0, 0.0) == 0
    gradient = ts.grad(ts.special.logsumexp)(np.array([5, 5, -np.inf]))
    np.testing.assert_array_equal(gradient, [0.5, 0.5, 0])
    by_weight = ts.grad(lambda b: ts.special.logsumexp(np.array([0.0, 1.0]), b=b))
    np.testing.assert_allclose(by_weight(np.array([2.0, 0.0])), [0.5, np.e / 2])


def test_a_traced_order_takes_negative_arguments_and_marks_invalid_orders():
    n, x = np.array([1, 2, 3, 2, 0, -1, 1.5, 171]), np.array([-0.3, -7.2, -1e-20, 0, -1.2, 1, 1, 1])
    expected = np.r_[sp.polygamma(n[:5], x[:5]), [np.nan] * 3]
    np.testing.assert_allclose(ts.jit(ts.special.polygamma)(n, x), expected, 1e-13)


def test_mistakes_are_named():
    with pytest.raises(ts.DTypeError, match="special.erf: expected a real argument"):
        ts.special.erf(1j)
    for order in (-1, 1.5, np.nan, 171):
        with pytest.raises(ts.TensmithError, match="whole number from 0 to 170"):
            ts.special.polygamma(order, 1.0)
    with pytest.raises(ts.ShapeError, match="special.logsumexp"):
        ts.special.logsumexp(np.ones(3), axis=1)


def test_tracing_does_not_import_scipy():
    code = "import sys, tensmith as ts; ts.jit(ts.special.erf).trace(ts.Spec((3,))); "
    subprocess.run([sys.executable, "-c", code + "assert 'scipy' not in sys.modules"], check=True)


def test_an_axis_of_a_dynamic_module_may_be_empty():
    x = ts.placeholder("x", (2, "n"))
    total = ts.special.logsumexp(x, 1)
    results = total, ts.nn.softmax(x), ts.nn.masked_log_softmax(x, x > 0)
    slope = ts.grad(lambda x: ts.special.logsumexp(x))(x)
    function = ts.Program((*results, slope)).prepare(dynamic=True)
    total, *others = function(np.ones((2, 0)))
    assert total.tolist() == [-np.inf, -np.inf]
    assert [other.shape for other in others] == [(2, 0)] * 3
    data = np.array([[1.0, -2.0, 700.0], [0.5, 0.25, -3.0]])
    np.testing.assert_allclose(function(data)[0], sp.logsumexp(data, 1), rtol=1e-15)
