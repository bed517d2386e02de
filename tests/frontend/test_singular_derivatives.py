"""Derivatives at singular points and in tails: the right value or NaN, and no other number."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith.frontend.primitives.elementwise import scale
from tests.support import singular_functions as random
from tests.support.derivative_checks import assert_trees_close

NAN = "or NaN"
TAIL = math.exp(-45)
ZERO, POINTS = np.zeros(2), np.array([[0.0, 1.0], [3.0, 5.0], [-1.0, 0.5]])


def matern(z):
    r = ts.sqrt(3 * (z[0] - z[1]) ** 2)
    return (1 + r) * ts.exp(-r)


def oscillator(z):
    """The root is outside the loop, and what cancels its slope is inside."""
    rate = ts.sqrt(z[0])
    return ts.fori_loop(0, 2, lambda _, c: c * ts.cos(rate * z[1]), 1.0)


def rooted_steps(x):
    return ts.fori_loop(0, 2, lambda _, c: ts.where(c > 0, ts.sqrt(c), 3 * c), x)


def mixture(z):
    return ts.special.logsumexp(ts.log(z[:2]) + ts.stack([z[2], 0]))


def fermi(z):
    return 1 / (1 + ts.exp(ts.sqrt(z[0]) / z[1]))


def hard_wall(beta):
    return ts.sum(ts.exp(-beta * np.array([1.0, np.inf])))


def summed_poles(r):
    return 1 / ts.fori_loop(0, 2, lambda _, total: total + ts.sum(1 / r), 0.0)


def softplus(x):
    return ts.maximum(x, 0) + ts.log1p(ts.exp(-abs(x)))


def sech_squared(x):
    return complex(mpmath.sech(x) ** 2) if isinstance(x, complex) else float(mpmath.sech(x) ** 2)


# The function, the point, the order, the derivative, and whether NaN will do.
CASES = {
    "Matern": (matern, ZERO, 2, [[-3, 3], [3, -3]], NAN),
    "Matern, first": (matern, ZERO, 1, [0, 0]),
    "Matern of a square": (lambda k: (1 + k**0.5) * ts.exp(-(k**0.5)), 0.0, 1, -0.5, NAN),
    "cos(sqrt)": (lambda k: ts.cos(ts.sqrt(k)), 0.0, 1, -0.5, NAN),
    "oscillator": (oscillator, [0.0, 2.0], 1, [-4, 0], NAN),
    "oscillator, second": (oscillator, [0.0, 2.0], 2, [[32 / 3, -4], [-4, 0]], NAN),
    "mixture": (mixture, [0.0, 1.0, 0.0], 1, [1, 1, 0], NAN),
    "beside a mixture": (lambda z: mixture(z * [0, 1, 1]), [0.0, 1.0, 0.0], 1, [0, 1, 0]),
    "norm": (lambda x: ts.exp(-((ts.linalg.norm(x) / 2) ** 2) / 2), ZERO, 2, -np.eye(2) / 4, NAN),
    "norm, first": (lambda x: ts.cos(ts.sqrt(x @ x)), ZERO, 1, [0, 0]),
    "cubed norm": (lambda x: ts.linalg.norm(x) ** 3, ZERO, 2, np.zeros((2, 2))),
    "cubed hypot": (lambda x: ts.hypot(*x) ** 3, ZERO, 2, np.zeros((2, 2))),
    "polar": (lambda z: ts.hypot(*z) * ts.cos(ts.arctan2(z[1], z[0])), ZERO, 1, [1, 0], NAN),
    "slogdet": (lambda x: ts.exp(ts.linalg.slogdet(ts.diag(x))[1]), [0.0, 1], 1, [1, 0], NAN),
    "resistors": (lambda r: 1 / ts.sum(1 / r), [0.0, 2.0], 1, [1, 0], NAN),
    "continued": (lambda x: ts.fori_loop(0, 2, lambda _, c: 1 + 1 / c, x), 0.0, 1, 1, NAN),
    "sums in a loop": (summed_poles, [0.0, 2.0], 1, [0.5, 0], NAN),
    "Bessel": (lambda k: ts.special.j0(ts.sqrt(k)), 0.0, 1, -0.25, NAN),
    "1 / gamma": (lambda x: 1 / ts.special.gamma(x), 0.0, 1, 1, NAN),
    "ndtri": (lambda p: ts.special.ndtr(ts.special.ndtri(p)), 0.0, 1, 1, NAN),
    "chord": (lambda x: ts.cosh(ts.sqrt(1 - ts.cos(x))), 0.0, 2, 0.5, NAN),
    "two functions of a root": (lambda x: ts.cos(ts.sin(ts.sqrt(x * x + x**4))), 0.0, 2, -1, NAN),
    "abs * abs": (lambda x: abs(x) * abs(x), 0.0, 2, 2),
    "opposite abs": (lambda z: abs(z[0] - z[1]) * abs(z[1] - z[0]), ZERO, 2, [[2, -2], [-2, 2]]),
    "abs of a square": (lambda x: abs(-x * x), 0.0, 2, 2),
    "softplus": (softplus, 0.0, 2, 0.25),
    "softplus, first": (softplus, 0.0, 1, 0.5),
    "abs in a loop": (lambda x: ts.fori_loop(0, 2, lambda _, c: c * abs(x), 1.0), 0.0, 2, 2),
    "abs": (abs, 0.0, 1, 0),
    "root under where": (lambda x: ts.where(x > 0, ts.cos(ts.sqrt(x)), x), 0.0, 2, 0),
    "root of a negative": (lambda x: ts.where(x > 0, ts.cos(ts.sqrt(x)), x), -1.0, 2, 0),
    "root under maximum": (lambda x: ts.maximum(ts.sqrt(x), 1) ** 2, 0.0, 2, 0),
    "root under where in a loop": (rooted_steps, 0.0, 1, 9),
    "unused root": (lambda x: ts.cos(ts.sqrt(x))[1], [0.0, 4.0], 1, [0, -math.sin(2) / 4]),
    "root of no weight": (lambda x: ts.sum([0, 1] * ts.sqrt(x) ** 0.5), [0.0, 1.0], 1, [0, 0.25]),
    "x * sqrt(x)": (lambda x: x * ts.sqrt(x), 0.0, 1, 0),
    "log1p(x) * sqrt(x)": (lambda x: ts.log1p(x) * ts.sqrt(x), 0.0, 1, 0),
    "x / (1 + sqrt(x))": (lambda x: x / (1 + ts.sqrt(x)), 0.0, 1, 1),
    "sqrt(x) ** 3": (lambda x: ts.sqrt(x) ** 3, 0.0, 1, 0),
    "sqrt(x) ** 2": (lambda x: ts.sqrt(x) ** 2, 0.0, 1, 1),
    "sqrt(x ** 4)": (lambda x: ts.sqrt(x**4), 0.0, 2, 2),
    "sqrt": (ts.sqrt, [0.0, 4.0], 1, [[np.inf, 0], [0, 0.25]]),
    "exp(sqrt)": (lambda x: ts.exp(ts.sqrt(x)), 0.0, 1, np.inf),
    "sigmoid": (lambda x: 1 / (1 + ts.exp(x)), 1e3, 1, 0),
    "overflow": (fermi, [1.0, 1e-4], 1, [0, 0]),
    "overflow, second": (fermi, [1.0, 1e-4], 2, np.zeros((2, 2))),
    "infinite constant": (hard_wall, 1.0, 1, -1 / math.e),
    "stored scale": (lambda x: scale(x, ts.sqrt(x)), 0.0, 1, 0),
    "tanh": (ts.tanh, 20.0, 1, sech_squared(20)),
    "tanh, second": (ts.tanh, -20.0, 2, 2 * sech_squared(20)),
    "tanh, second near 0": (ts.tanh, 1e-20, 2, -2e-20),
    "expit": (ts.special.expit, 45.0, 2, -TAIL),
    "expm1": (ts.expm1, -45.0, 1, TAIL),
    "erf": (ts.special.erf, 7.0, 1, 2 / math.sqrt(math.pi) * math.exp(-49)),
    "softplus, tail": (ts.nn.softplus, 45.0, 2, TAIL),
    "logaddexp": (lambda z: ts.logaddexp(*z), [45.0, 0], 2, [[TAIL, -TAIL], [-TAIL, TAIL]]),
    "log_softmax": (lambda z: ts.nn.log_softmax(z)[0], [45.0, 0], 1, [TAIL, -TAIL]),
    "softmax": (ts.nn.softmax, [45.0, 0], 1, [[TAIL, -TAIL], [-TAIL, TAIL]]),
    "masked": (lambda z: ts.nn.masked_softmax(z, z < 99)[0], [45.0, 0, 99], 1, [TAIL, -TAIL, 0]),
    "logsumexp, tail": (ts.special.logsumexp, [45.0, 0], 2, [[TAIL, -TAIL], [-TAIL, TAIL]]),
    "logsumexp": (ts.special.logsumexp, [1.0, np.inf], 1, [0, 1]),
    "logaddexp at inf": (lambda z: ts.logaddexp(*z), [1.0, np.inf], 1, [0, 1]),
}


def of_order(name):
    f, point, order = CASES[name][:3]
    ways = random.derivatives(f)
    return {way: g for way, g in ways.items() if ("over" in way) == (order == 2)}


def assert_right(name, results):
    expected, may_be_nan = np.array(CASES[name][3], float), NAN in CASES[name][4:]
    for way, found in results.items():
        found = np.where(np.isnan(found) & may_be_nan, expected, found)
        assert_allclose(found, expected, rtol=1e-13, err_msg=f"{name}, {way}")


@pytest.mark.parametrize("name", CASES)
def test_uncompiled(name):
    assert_right(name, {way: g(np.array(CASES[name][1])) for way, g in of_order(name).items()})


def test_compiled():
    def together(points):
        ways = "forward", "reverse", "forward over reverse"
        return {
            n: {w: g(x) for w, g in of_order(n).items() if w in ways} for n, x in points.items()
        }

    points = {name: np.array(case[1]) for name, case in CASES.items()}
    for name, results in ts.jit(together)(points).items():
        assert_right(name, results)


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_random_compositions_against_mpmath(first):
    for text in map(random.expression, range(first, first + 10)):
        ways = random.derivatives(random.ours(text))
        assert not random.faults(text, {way: g(random.POINT) for way, g in ways.items()})


@pytest.mark.parametrize("f, z", [(ts.tanh, 20 + 1j), (ts.tan, 1 - 20j)])
def test_complex_tails(f, z):
    expected = sech_squared(z if f is ts.tanh else 1j * z)
    assert_allclose(ts.jacfwd(f, holomorphic=True)(z), expected, rtol=1e-13)


LENGTHS = {
    "root": lambda d: ts.sqrt(ts.sum(d**2, -1)),
    "norm": lambda d: ts.linalg.norm(d, axis=-1),
    "hypot": lambda d: ts.hypot(d[..., 0], d[..., 1]),
}


@pytest.mark.parametrize("length", LENGTHS)
def test_a_distance_matrix_with_a_zero_diagonal(length):
    def energy(z, shift=0):
        x = ts.sin(z[:3] / z[3, 0])
        r = LENGTHS[length](x[:, None] - x + shift * np.eye(3)[..., None]) * (1 - shift * np.eye(3))
        return z[3, 1] * ts.sum((1 + r) * ts.exp(-r) + (r - 1) ** 2)

    def smooth(z):
        """The same function, which never takes the root of 0."""
        return energy(z, shift=1)

    def forces(f):
        return ts.grad(lambda z: ts.sum(ts.grad(f)(z) ** 2))

    z = np.vstack([POINTS, [2.0, 0.7]])
    for way, g in random.derivatives(energy).items():
        assert_trees_close(g(z), random.derivatives(smooth)[way](z))
    assert_trees_close(forces(energy)(z), forces(smooth)(z))


CURVES = {
    "Hill": lambda p, t: 1 / (1 + (p[0] / t) ** p[1]),
    "diffusion": lambda p, t: ts.special.erf(p[0] / ts.sqrt(p[1] * t)) - 1,
    "log-normal": lambda p, t: ts.special.erf(ts.log(t * p[0]) / p[1]) + 1,
    "of the logarithm": lambda p, t: ts.special.ndtr((ts.log(t) - p[0]) / p[1]),
    "Arrhenius": lambda p, t: ts.exp(-p[0] / (p[1] * t)),
    "stretched": lambda p, t: ts.expm1(-((t / p[0]) ** (p[1] / 4))),
}


@pytest.mark.parametrize("curve", CURVES)
def test_a_data_point_at_the_pole_adds_nothing_to_a_fit(curve):
    def derivatives(t):
        ways = random.derivatives(lambda p: ts.sum(CURVES[curve](p, t)))
        return {way: g(np.array([1.5, 2.0])) for way, g in ways.items()}

    assert_trees_close(derivatives(np.arange(3.0)), derivatives(np.arange(1.0, 3)))


def orbits(x):
    def step(_, x):
        d = x[:, None] - x
        return x + ts.sum(d / (ts.sum(d * d, -1, keepdims=True) + np.eye(3)[..., None]) ** 2, 1)

    return ts.sum(ts.fori_loop(0, 9, step, x) ** 2)


@pytest.mark.parametrize(
    "f",
    [
        orbits,
        lambda x: ts.sum(ts.tanh(x / ts.sqrt(ts.mean(x * x, 1, keepdims=True) + 1e-5))),
        lambda x: ts.sum(ts.sin(ts.nn.log_softmax(ts.nn.softmax(x) * (1 + x**2) ** -0.5))),
    ],
)
def test_no_masks_where_no_zero_can_be_weak(f):
    graph = ts.jit(ts.grad(f)).trace(POINTS).graph
    assert not {"doubt", "pullback"} & {node.primitive.name for node in graph.walk()}


def test_one_sided_second_derivatives_leave_values_and_other_kinks_alone():
    value, slope = ts.value_and_grad(lambda x: ts.grad(lambda y: y + abs(y))(x) + abs(x))(0.0)
    assert (value, slope) == (1, 0)


def test_each_item_of_a_batch_is_decided_alone():
    f = ts.vmap(lambda k: ts.cond(k != 1, lambda: ts.cos(ts.sqrt(k)), lambda: 2 * k))
    found = ts.grad(lambda k: ts.sum(f(k)))(np.array([0.0, 1.0, np.pi**2 / 4]))
    assert_allclose(found, [np.nan, 2, -1 / np.pi])


def test_forward_mode_through_a_backward_rule_that_calls_vjp():
    def plain(x):
        return ts.fori_loop(0, 2, lambda _, c: ts.cos(ts.sqrt(c)), x)

    f = ts.custom_vjp(plain)
    f.defvjp(lambda x: (plain(x), x), lambda x, g: ts.vjp(plain, x)[1](g))
    assert_allclose(ts.jacfwd(f)(2.0), ts.grad(plain)(2.0))


@pytest.mark.parametrize("run", [lambda f: f, ts.jit], ids=["uncompiled", "compiled"])
def test_nothing_is_hoisted_from_a_loop_of_no_steps(run):
    def product(w, a):
        return ts.while_loop(lambda c: c.sum() < 0, lambda c: c + a @ w, w, max_steps=10).sum()

    def squares(w, a):
        loop = ts.while_loop(lambda c: c[0] < 0, lambda c: c * ts.sin(a @ w), w, max_steps=10)
        return ts.sum(loop**2)

    def endless(w):
        def step(c):
            return c * ts.while_loop(lambda y: y[0] > 0, lambda y: y + 1, ts.stop_gradient(w))

        return ts.while_loop(lambda c: c[0] < 0, step, w, max_steps=10).sum()

    def slopes(w, a):
        batch = ts.vmap(ts.grad(product), (0, None))(ts.stack([w, w]), a)
        second = ts.jacrev(ts.grad(squares))(w, a)
        return ts.grad(product)(w, a), ts.grad(endless)(w), batch, second

    *ones, second = run(slopes)(np.array([1.0, 2, 3]), np.full((3, 3), np.nan))
    assert_array_equal(np.vstack(ones), np.ones((4, 3)))
    assert_array_equal(second, 2 * np.eye(3))
