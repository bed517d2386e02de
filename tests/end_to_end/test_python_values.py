"""Python values whose meaning a trace could change. Each keeps it, or raises, or warns."""

import contextlib
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([1.0, 2.0])
SHARED = np.random.default_rng(0)
# These cases are about tracing, so most run their trace with NumPy.
traced = functools.partial(ts.jit, check=True)


@contextlib.contextmanager
def warns_here(words):
    with pytest.warns(UserWarning, match=words) as caught:
        yield
    assert [warning.filename for warning in caught] == [__file__]


class Table:
    """Has what marks the arrays of pandas, polars and xarray."""

    def __array__(self, dtype=None, copy=None):
        return np.eye(2)

    to_numpy = __array__


class Quantity(np.ndarray):
    unit = "km"


class Tropical(np.ndarray):
    def __add__(self, other):
        return np.minimum(self, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.eye(2).view(np.matrix),
        Table,
        lambda: X.view(Quantity),
        lambda: X.view(Tropical),
        lambda: np.poly1d(X),
    ],
)
def test_an_array_with_its_own_arithmetic_warns(make):
    value = make()
    words = f"this {type(value).__name__} is read as a plain array"
    with warns_here(words):
        traced(lambda a, x: a * x)(value, X)
    with warns_here(words):
        traced(lambda x: ts.multiply(value, x))(X)
    with warns_here(words):
        ts.grad(lambda a: ts.sum(a))(value)
    assert_array_equal(traced(lambda x: ts.asarray(value) * x)(X), np.asarray(value) * X)


def test_an_array_that_only_lives_elsewhere_is_taken_quietly(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float64, "w+", shape=2)
    assert_array_equal(traced(lambda a: a + 1)(mapped), [1, 1])


def draw_in_a_helper():
    return SHARED.normal()


def draws():
    own, state, plain = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)
    holder, frozen = types.SimpleNamespace(rngs=[own]), scipy.stats.norm(1, 2)
    return {
        "closed over": lambda: own.normal(),
        "bound": own.normal,
        "in a helper": draw_in_a_helper,
        "in an object": lambda: holder.rngs[0].normal(),
        "legacy": lambda: state.rand(),
        "numpy's global": lambda: np.random.rand(),
        "python's global": lambda: random.random(),
        "python's": lambda: plain.gauss(0, 1),
        "spawned": lambda: own.spawn(1)[0].normal(),
        "made without a seed": lambda: np.random.default_rng().normal(),
        "scipy": lambda: frozen.rvs(),
    }


@pytest.mark.parametrize("kind", draws())
def test_a_draw_that_every_step_would_share_warns(kind):
    draw = draws()[kind]
    with warns_here("every step gets the same ones; use ts.random"):
        traced(lambda x: ts.scan(lambda c, _: (c + draw(), None), x, length=3)[0])(X)
    with warns_here("every step"):
        ts.grad(lambda x: ts.fori_loop(0, 3, lambda i, c: c * draw(), x).sum())(X)
    with warns_here("every item"):
        ts.vmap(lambda x: x + draw())(X)
    with warns_here("every call"):
        traced(lambda x: x + draw())(X)


def test_draws_that_python_would_repeat_too_are_quiet():
    def seeded(x):
        np.random.seed(3)
        return x + np.random.rand() + np.random.default_rng(4).normal()

    assert_allclose(traced(seeded)(X), seeded(X))
    steps = ts.scan(lambda c, _: (c, SHARED.normal()), 0.0, length=3)[1]
    assert len(set(steps)) == 3


def test_a_symbolic_size_as_a_key_warns():
    with warns_here("the symbolic size n is used as a key"):
        ts.jit(lambda x: x * {4: 10.0}.get(x.shape[0], 1.0)).trace(ts.Spec("n"))
    with warns_here("used as a key"):
        ts.jit(lambda x: x * (x.shape in {(4,)})).trace(ts.Spec("n"))


@dataclasses.dataclass(frozen=True)
class Options:
    powers: object
    note: object = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass
class Marked:
    powers: object = dataclasses.field(metadata={"static": True})


def test_static_values_that_are_equal_but_differ_are_traced_apart():
    static = traced(lambda x, o: x * min(o.powers) + o.note, static_argnums=1)
    marked, keyed = traced(lambda x, o: x * min(o.powers)), traced(lambda x, d: x * min(d))
    x = np.arange(2)
    for two in 2, 2.0:
        found = [static(x, Options(kind([two]))) for kind in (tuple, frozenset)]
        found += [marked(x, Marked((two,))), keyed(x, {two: None})]
        assert {y.dtype for y in found} == {(x * two).dtype}
    assert_array_equal(static(x, Options((2,), note=5)), [5, 7])


@dataclasses.dataclass
class Spring:
    length: float
    stiffness = 1.0


def test_an_attribute_that_is_no_field_warns():
    energy, stiff = traced(lambda s: s.stiffness * s.length), Spring(2.0)
    assert energy(stiff) == 2
    stiff.stiffness = 5.0
    with pytest.warns(UserWarning, match="'stiffness' is no field of Spring"):
        energy(stiff)


class Solver:
    def __init__(self):
        self.u, self.time, self.cache = np.ones(2), 0.0, None

    @traced
    def step(self, dt):
        self.u = self.u * dt
        return self.u

    @traced
    def tick(self, x):
        self.time += 1
        return x * self.time

    @traced
    def double(self, x):
        self.u *= 2
        return x

    @traced
    def cached(self, x):
        self.cache = np.arange(2.0)
        return x * self.cache


@dataclasses.dataclass
class State:
    u: object

    @traced
    def step(self):
        self.u = self.u + 1
        return self.u


def test_an_assignment_that_calls_would_not_make_warns():
    solver, total = Solver(), 0.0

    def accumulate(x):
        nonlocal total
        total = total + x
        return x

    def replace(state):
        state["u"] = state["u"] + 1
        return 0.0

    for call, words in [
        (lambda: solver.step(0.5), "the attribute 'u' of a Solver"),
        (lambda: Solver().tick(X), "the attribute 'time'"),
        (lambda: Solver().double(X), "the attribute 'u'"),
        (State(X).step, "the attribute 'u' of a State"),
        (lambda: traced(accumulate)(X), "the variable 'total'"),
        (lambda: traced(replace)({"u": X}), r"the item \['u'\] of a dict"),
    ]:
        with warns_here(words):
            call()
    assert type(solver.u) is np.ndarray and total == 0


def test_a_cache_a_counter_and_a_returned_container_are_quiet():
    count = 0

    def advance(state):
        nonlocal count
        count += 1
        state["u"] = state["u"] + 1
        return state

    assert_array_equal(traced(advance)({"u": X})["u"], X + 1)
    assert_array_equal(Solver().cached(X), [0, 2])


def test_a_function_and_its_gradient_share_one_trace():
    dt = 0.5
    f = traced(lambda x: ts.sum(dt * x))
    assert f(X) == 1.5
    dt = 4.0
    assert f(X) == 1.5 and ts.grad(f)(X).tolist() == [0.5, 0.5]

    def by_step(new):
        nonlocal dt
        dt = new
        return f(X)

    assert ts.grad(by_step)(2.0) == 3


I = np.array([0, 2])  # noqa: E741
REFUSED = {
    "quantile": (lambda q: np.quantile(X, q), 0.5, 50.0),
    "a NaN quantile": (lambda q: np.nanpercentile(X, q), 50.0, np.nan),
    "kth": (lambda k: np.partition(X + k, k), -2, 2),
    "bincount": (lambda i: np.bincount(i, minlength=3), I, -I),
    "digitize": (lambda edges: np.digitize(X, edges), np.arange(3.0), np.array([0.0, 3, 1])),
    "histogram": (lambda edges: np.histogram(X, edges)[0], np.arange(3.0), -np.arange(3.0)),
    "cov": (lambda w: np.cov(X, aweights=w), X, -X),
    "nanargmax": (np.nanargmax, X, X * np.nan),
    "histogram of inf": (lambda x: np.histogram(x, 2)[0], X, X * np.inf),
    "unravel_index": (lambda i: np.unravel_index(i, (2, 2)), I, 2 * I),
    "ravel_multi_index": (lambda i: np.ravel_multi_index((i, i), (3, 3)), I, -I),
    "power": (lambda k: I**k, I, -I),
    "power of numbers": (lambda k: np.power(2, k), 3, -1),
    "narrow array": (lambda n: I.astype(np.int8) + 2 * n, 60, 64),
    "unsigned array": (lambda n: I.astype(np.uint64) + (n - 1), 1, 0),
}


def test_what_numpy_refuses_is_refused_from_a_compiled_call():
    functions, good, bad = zip(*REFUSED.values(), strict=True)
    together = ts.jit(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)])
    for found, f, x in zip(together(*good), functions, good, strict=True):
        assert_allclose(found, f(x))
    for i, f in enumerate(functions):
        with pytest.raises((ValueError, OverflowError)):
            f(bad[i])
        with pytest.raises(ts.TensmithError, match="while running, at .*test_python_values.py"):
            together(*good[:i], bad[i], *good[i + 1 :])


def test_a_value_is_not_refused_in_a_branch_that_guards_it():
    def f(q):
        return ts.cond(q <= 1, lambda: np.quantile(X, q), lambda: 3 * q)

    assert [ts.grad(f)(0.5), ts.grad(f)(50.0)] == [1, 3]
    with pytest.raises(ts.ArgumentError, match="from 0 to 1"):
        ts.grad(f)(-1.0)


def test_limits_of_a_trace_raise_and_are_not_clamped():
    with pytest.raises(ts.ArgumentError, match="cannot count the value 4"):
        traced(lambda i: np.bincount(i, minlength=3))(2 * I)
    with pytest.raises(ts.ArgumentError, match="the range from 3 to 3 is empty"):
        traced(lambda n: ts.random.randint(ts.random.key(0), (), 3, n))(3)
    bytes_plus_size = ts.jit(lambda x: x + x.shape[0]).trace(ts.Spec("n", np.uint8))
    with pytest.raises(ts.DTypeError, match="256 does not fit the uint8"):
        bytes_plus_size(np.zeros(256, np.uint8))


def test_a_counter_that_is_known_to_fit_is_not_checked():
    def count(x):
        return ts.fori_loop(0, 100, lambda i, x: x + i + (x.astype(int) * 2 ** (i % 4) > 0), x)

    assert not ts.jit(count).trace(ts.Spec(2, np.int8)).graph.has_effect


def test_powers_of_python_numbers():
    assert traced(lambda x, k: x * 2**-k)(1.0, 2) == 0.25
    for f in (lambda k: 2**-k), (lambda k: I * 2**-k):
        with pytest.raises(ts.DTypeError, match=r"2 \*\* -2 is no 64-bit integer"):
            traced(f)(2)
        with pytest.raises(ts.DTypeError, match=r"2 \*\* 63 is no 64-bit integer"):
            traced(f)(-63)
        assert_array_equal(traced(f)(-61), f(-61))
    root = ts.jit(lambda a, b: ts.fori_loop(0, 1, lambda _, x: x * (a - b) ** 0.5, 1.0))
    assert root(5.0, 1.0) == 2
    with warns_here("a fractional power of -4.0 is complex in Python"):
        root(1.0, 5.0)


@pytest.mark.parametrize(
    ("f", "good", "bad", "words"),
    [
        (lambda n: X / (n * n * n), 10**6, 10**7, r"0 \* 10000000 is no 64-bit integer"),
        (lambda n: n * 10**9, 10**9, 10**10, "wraps when compiled"),
        (lambda n: 3 << n, 61, 62, "3 << 62 is no 64-bit integer"),
        (lambda n: 7 // (n - 1), 3, 1, "dividing 7 by 0 raises in Python"),
        (lambda n: 7 % n, -3, 0, "dividing 7 by 0"),
    ],
)
def test_integer_arithmetic_that_is_not_pythons_warns(f, good, bad, words):
    jitted = traced(f)
    assert_array_equal(jitted(good), f(good))
    with warns_here(words):
        jitted(bad)


def test_a_shift_that_meets_a_float_has_no_width():
    assert_array_equal(traced(lambda x, n: x / (3 << n))(X, 70), X / (3 << 70))


def test_an_array_is_compared_with_none_element_by_element():
    def compare(x):
        return x == None, x != None, x == "auto"  # noqa: E711

    for found, expected in zip(traced(compare)(X), compare(X), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert traced(lambda x: 1.0 if x == None else x)(2.0) == 2  # noqa: E711


def test_a_piece_that_mixes_elements_warns():
    def centre(f):
        return traced(lambda x: np.piecewise(x, [x > 1], [f, 0]))(X)

    assert_array_equal(centre(lambda x: np.exp(-x) * 0 + x), [0, 2])
    with warns_here("a function of piecewise mixes elements"):
        centre(lambda x: x - x.mean())


def test_tests_of_a_numbers_identity_and_kind_take_pythons_branch():
    def f(x, dt, double=True):
        return (2 * x if double is True else x) + (dt if np.isscalar(dt) else 0.0)

    for double in True, False:
        assert_array_equal(traced(f)(X, 0.5, double), f(X, 0.5, double))


@pytest.mark.parametrize(
    ("test", "words"),
    [("flag is True", "`is True`"), ("np.isscalar(dt)", "isscalar"), ("type(dt) is float", "type")],
)
def test_such_a_test_warns_where_there_is_no_source(test, words):
    f = eval(compile(f"lambda x, dt, flag: 2 * x if {test} else x", "<typed>", "eval"))
    with pytest.warns(UserWarning, match=f"{words}.* is not converted.*<typed>:1"):
        traced(f)(X, 0.5, True)
    assert_array_equal(traced(f, static_argnums=(1, 2))(X, 0.5, True), 2 * X)
