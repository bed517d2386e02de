"""`jit`: its arguments, its results, and when it traces again."""

import collections
import dataclasses
import inspect
import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: np.ndarray

    @ts.jit
    def apply(self, x):
        return x * self.w + self.b


def counted(function, **options):
    """Return `function` jitted, and a list that grows with each trace."""
    traces = []

    def wrapper(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    wrapper.__signature__ = inspect.signature(function)
    return ts.jit(wrapper, **options), traces


def test_nested_and_keyword_arguments_keep_their_nesting():
    def f(layer, extra, *, mode, absent=None):
        assert mode == "scaled" and absent is None
        y = layer.w * extra["pair"].second[0] - layer.b
        return {"z": Pair(y, [extra["pair"].first, None]), "a": Layer(y + 1, 2.5)}

    layer = Layer(np.array([1.0, 2.0]), np.array([10.0, 20.0]))
    extra = {"pair": Pair(np.arange(3), [3.0])}
    jitted = ts.jit(f)
    for _ in range(2):
        result = jitted(layer, mode="scaled", extra=extra, absent=None)
        assert list(result) == ["z", "a"] and result["z"].second[1] is None
        assert_array_equal(result["z"].first, [-7, -14])
        assert_array_equal(result["z"].second[0], [0, 1, 2])
        assert_array_equal(result["a"].w, [-6, -13])
        assert type(result["a"].b) is np.ndarray and result["a"].b == 2.5


def test_a_warm_call_takes_the_leaves_in_the_order_of_the_first():
    @dataclasses.dataclass
    class Tagged:
        x: float
        tag: int = dataclasses.field(metadata={"static": True})

    identity = ts.jit(lambda *args, **kwargs: (args, kwargs), check=True)
    trees = [
        {"z": 1.0, "a": [np.float32(2), Layer(np.array(3), Pair(4j, None))], "m": (5, True)},
        {"z": 1.0, "a": 2.0},
        {"a": 3.0, "z": 4.0},
        {2: 1.0, "mixed": 2.0},
        collections.OrderedDict(z=1.0, a=2.0),
        Tagged(1.0, 2),
        Tagged(1.0, 3),
        np.array(7, ">i4"),
    ]
    for tree in trees * 3:
        assert identity(tree, 8.0, y=9.0, b=tree) == ((tree, 8.0), {"y": 9.0, "b": tree})


def test_any_layout_is_read_and_no_input_is_changed_or_returned():
    f, traces = counted(lambda x: (x, x, x.T * 2))
    base = np.arange(6.0).reshape(2, 3)
    frozen = base.copy()
    frozen.flags.writeable = False
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float64).reshape(2, 3)
    unaligned[...] = base
    strided = np.repeat(base, 2, axis=1)[:, ::2]
    for x in base, np.asfortranarray(base), strided, base.astype(">f8"), frozen, unaligned:
        first, second, doubled = f(x)
        assert_array_equal(doubled, 2 * base.T)
        first += 1
        assert_array_equal(second, np.arange(6.0).reshape(2, 3))
        assert_array_equal(x, second)
    assert len(traces) == 1


def test_python_numbers_are_weak_and_only_their_kind_is_in_the_key():
    f, traces = counted(lambda x, s: x * s)
    x = np.ones(2, np.float32)
    assert f(x, 2.0).dtype == np.float32
    assert_array_equal(f(x, 3.0), [3, 3])
    assert len(traces) == 1
    assert f(x, np.float64(2)).dtype == np.float64
    assert len(traces) == 2


@pytest.mark.parametrize("check", [False, True])
def test_a_python_integer_must_fit_the_array_that_it_meets(check):
    def f(x, step, seed):
        stepped = ts.fori_loop(0, 1, lambda _, x: x + step, x)
        return stepped, x < seed, ts.astype(seed, np.int8), ts.random.key(seed)

    jitted, x = ts.jit(f, check=check), np.array([1, 100], np.uint8)
    stepped, below, low_bits, key = jitted(x, 155, -(2**40) + 7)
    assert (stepped.tolist(), below.tolist(), low_bits) == ([156, 255], [False, False], 7)
    assert_array_equal(key, ts.random.key(-(2**40) + 7))
    for step in 256, -1:
        with pytest.raises(ts.DTypeError, match=rf"'step' is {step}, .* uint8 .*test_jit\.py"):
            jitted(x, step, 0)


def test_a_python_integer_may_be_a_bound_or_a_key_beyond_the_dtype():
    def f(x, k):
        clipped = np.clip(x, -k, k), np.clip(x, 2, k + 0), np.clip(x, 0, 100 * x.shape[0])
        found = np.searchsorted(x, k), np.isin(x, k), np.digitize(k, x), np.polyval(x, k)
        return *clipped, *found, (k // 150).real * x, round(k / 150) * x, (k // 150).conjugate() * x

    x = np.array([1, 44, 200], np.uint8)
    for compiled in ts.jit(f), ts.jit(f).trace(ts.Spec("n", np.uint8), 0):
        for ours, theirs in zip(compiled(x, 300), f(x, 300), strict=True):
            assert_array_equal(ours, theirs, strict=True)


def test_static_values_are_told_apart_exactly():
    f, traces = counted(lambda x, s: x, static_argnums=1, check=True)
    values = [1, 1.0, True, (1,), (1.0,), 0.0, -0.0, float("nan"), "1", None]
    for value in values:
        f(1.0, value)
        f(1.0, value)
    f(1.0, float("nan"))
    assert len(traces) == len(values)


def test_static_arguments_may_come_by_position_or_by_name():
    for options in {"static_argnums": 1}, {"static_argnames": "n"}, {"static_argnums": [-1]}:
        f = ts.jit(lambda x, n: ts.zeros(n) + x, check=True, **options)
        assert f(1.0, 2).shape == (2,) and f(1.0, n=3).shape == (3,)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ts.jit(3), ts.ArgumentError, "expected a function"),
        (lambda: ts.jit(lambda x: x, static_argnums=1), ts.ArgumentError, "has 1 positional"),
        (lambda: ts.jit(lambda x: x, static_argnames="y"), ts.ArgumentError, "'y'"),
        (lambda: ts.jit(lambda x: x, static_argnums=0)([1]), ts.ArgumentError, "'x' must be hash"),
        (lambda: ts.jit(lambda p: p)({"w": object()}), ts.DTypeError, "'p.w'.*static_argnums"),
        (lambda: ts.jit(lambda x: x)(np.ones(2, np.float16)), ts.DTypeError, "'x'.*float16"),
        (lambda: ts.jit(lambda x: x)(np.ma.masked_all(2)), ts.DTypeError, "'x' is a masked"),
        (lambda: ts.jit(lambda x: x)(2**70), ts.DTypeError, "'x' does not fit int64"),
        (lambda: ts.jit(lambda x: x)(ts.Spec(3)), ts.DTypeError, r"\.trace"),
        (lambda: ts.jit(lambda x: (x, object()))(1.0), ts.DTypeError, r"result of <lambda>\[1\]"),
        (lambda: ts.jit(lambda n: ts.zeros(n))(3), ts.TraceError, "static_argnums"),
        (lambda: ts.jit(lambda x: x or 1, convert=False)(1.0), ts.TraceError, "cond"),
        (lambda: ts.grad(ts.jit(lambda x: x or 1, convert=False))(1.0), ts.TraceError, "cond"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_mistake_names_the_operation_the_stage_and_the_line():
    def f(a, b):
        return ts.matmul(a, b)

    with pytest.raises(ts.ShapeError, match=r"^matmul: .*while tracing") as caught:
        ts.jit(f)(np.ones((2, 3)), np.ones((4, 2)))
    assert caught.value.location == f"{__file__}:{f.__code__.co_firstlineno + 1}"
    with pytest.raises(ts.DTypeError, match=r"^bitwise_and: .*float64.*while tracing"):
        ts.jit(lambda x: ts.bitwise_and(x, x))(np.ones(2))


def test_methods():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ts.jit(check=True)
        def apply(self, x):
            return x * self.factor

    assert (Scaler(2).apply(5.0), Scaler(3).apply(5.0)) == (10, 15)
    assert [input.name for input in Scaler(2).apply.trace(ts.Spec("n")).inputs] == ["x"]
    layer = Layer(np.array(2.0), np.array(1.0))
    assert layer.apply(5.0) == 11
    layer.w = np.array(3.0)
    assert layer.apply(5.0) == 16


def test_under_a_trace_it_is_inlined():
    inner = ts.jit(lambda x, s: ts.sum(x**2) * s)
    before = ts.cache_info().misses
    assert_array_equal(ts.grad(inner)(np.array([1.0, 2.0]), 3), [6, 12])
    assert_array_equal(ts.vmap(inner, in_axes=(0, None))(np.eye(2) * 2, 3), [12, 12])
    captures = ts.grad(lambda y: ts.jit(lambda x: x * y)(np.array(5.0)))
    assert (captures(1.0), captures(2.0)) == (5, 5)
    a = ts.placeholder("a", ("n",))
    assert [input.name for input in ts.Program(inner(a, 2.0)).inputs] == ["a"]
    assert [input.name for input in ts.Program(ts.jit(lambda s: a * s)(2.0)).inputs] == ["a"]
    assert ts.cache_info().misses == before


def test_an_inlined_function_neither_changes_nor_aliases_its_argument():
    @ts.jit
    def bump(x):
        x += 1
        return x

    def outer(x):
        y = x * 1
        bumped, same = bump(y), ts.jit(lambda v: v)(y)
        same[0] = 100
        return y, bumped

    assert_array_equal(ts.jit(outer, check=True)(np.zeros(2)), [[0, 0], [1, 1]])


def test_large_captured_arrays_are_copied_and_stay_out_of_the_module():
    def make(table):
        def f(x):
            def step(carry, i):
                added = ts.cond(i > 0, lambda: carry + table, lambda: carry - table[::-1])
                return added, ts.sum(added * table)

            total, sums = ts.scan(step, x * table, ts.arange(3))
            loop = ts.while_loop(lambda c: ts.sum(c * table) > 1, lambda c: c * table / 2, table)
            halve = ts.checkpoint(lambda c: c / (2 + ts.mean(table * c)))
            lanes = ts.vmap(lambda c: ts.while_loop(lambda c: c > 1, halve, c))(sums)
            return total, sums, loop, lanes

        return f

    tables = np.random.default_rng(0).uniform(size=(2, 5000))
    compiles = []
    for table in tables:
        jitted, expected = ts.jit(make(table)), make(table)(np.array(2.0))
        jitted(np.array(2.0))
        table[:] = 0
        for result, wanted in zip(jitted(np.array(2.0)), expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-12)
        compiles.append(ts.cache_info().compiles)
    assert compiles[0] == compiles[1]


def test_a_compile_is_logged_with_its_reason(caplog, monkeypatch, tmp_path):
    def shifted(x, n):
        return x + 0.8125 * n

    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path))
    f = ts.jit(shifted, static_argnums=1)
    with caplog.at_level(logging.INFO, "tensmith"):
        f(np.ones(3), 1), f(np.ones(3), 1), f(np.ones(5), 2)
    assert caplog.messages == [
        "compiling shifted for host: its first call",
        "compiling shifted for host: x changed from f64[3] to f64[5]; n changed from 1 to 2",
    ]
