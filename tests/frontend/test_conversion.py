"""Python's control flow and NumPy's writes, on traced values."""

import copy
import importlib.util
import logging
import math
import sys
import traceback

import numpy as np
import pytest
import scipy.linalg

import tensmith as ts
from tensmith.frontend.capture.flow import rolling
from tensmith.frontend.tracing import evaluate
from tests.support import random_python
from tests.support.python_styles import CASES
from tests.support.random_python import function_from

X = np.random.default_rng(5).normal(size=(3, 12))
SMOOTH = ["update_through_a_view_of_zeros", "newton", "swapped_buffers", "insertion_sort"]
SMOOTH += ["thomas", "triangular", "objects", "endless_loop_with_a_return", "time_steps"]
SMOOTH += ["last_item_is_the_variable", "special_methods"]


def assert_agree(found, expected):
    for ours, theirs in zip(ts.tree_leaves(found), ts.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), 1e-9, 1e-12, strict=True)


def assert_as_python(function, *arguments, **options):
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    jitted = ts.jit(function, **{"inplace": True, "check": True, **options})
    assert_agree([jitted(*ours), ours], [function(*theirs), theirs])


def run(function, *arguments):
    return ts.jit(function, check=True)(*arguments or [X[0]])


def function_of(lines):
    function = function_from("def function(x):\n  " + lines.replace("\n", "\n  ") + "\n")
    function.__globals__.update(math=math, scipy=scipy)
    return function


def loops_in(function, *arguments):
    graph = ts.jit(function).trace(*arguments or [X[0]]).graph
    return sum(node.primitive.name in ("scan", "while") for node in graph.walk())


def scalar(name):
    def function(x):
        parts = ts.tree_leaves(CASES[name](x.copy()))
        return sum(np.sum(np.sin(part)) for part in parts if np.asarray(part).dtype == float)

    return function


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_functions_mean_what_they_mean_in_python(name):
    for x in X[:2]:
        assert_as_python(CASES[name], x)


def test_compiled():
    def together(x):
        return [CASES[name](x.copy()) for name in [*SMOOTH, "short_circuits", "best_so_far"]]

    assert_agree(ts.jit(together)(X[2]), together(X[2]))


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_and_batches(name):
    function, (x, v, _) = scalar(name), X
    slope = (function(x + 1e-6 * v) - function(x - 1e-6 * v)) / 2e-6
    assert run(ts.grad(function), x) @ v == pytest.approx(slope, 1e-5, 1e-7)
    assert ts.jvp(function, (x,), (v,))[1] == pytest.approx(slope, 1e-5, 1e-7)
    if name != "triangular":
        assert_agree(ts.vmap(function)(X), np.array([function(row) for row in X]))


def test_random_programs():
    traced = {seed: random_python.check_graph(seed) for seed in range(25)}
    random_python.check_compiled({seed: traced[seed] for seed in range(2)})


def test_symbolic_sizes_and_export(tmp_path):
    for name in "thomas", "insertion_sort":
        function = CASES[name]
        size = "n" if name == "thomas" else 12
        program = ts.jit(function, inplace=True).trace(ts.Spec((size,)))
        ts.export(tmp_path / "f.vmfb", program)
        ours, theirs = X[0].copy(), X[0].copy()
        assert_agree([ts.runtime.load(tmp_path / "f.vmfb")(ours), ours], [function(theirs), theirs])


def test_the_graph_does_not_grow_with_the_steps():
    def nest(x, n):
        t, total = 0.0, np.zeros(12)
        for i in range(n):
            for j in range(n):
                for k in range(12):
                    total[k] += x[k] * t if (i + j) % 2 else 1.0
            t += 0.5
        return total * t

    def size(n):
        return sum(1 for _ in ts.jit(nest, static_argnums=1).trace(X[0], n).graph.walk())

    assert size(10**4) == size(10**7) < 80


def test_lists_and_comprehensions_do_not_grow_the_graph():
    def history(x, n):
        path, energies = [x], []
        for _ in range(n):
            x = np.sin(x)
            path.append(x)
            energies.append(x @ x)
        waves = np.array([np.sin(k * x[0]) for k in range(n)])
        return np.array(path), max(energies), waves, max(x[0] * k for k in range(n))

    def size(n):
        return sum(1 for _ in ts.jit(history, static_argnums=1).trace(X[0], n).graph.walk())

    assert size(100) == size(5000) < 150


def test_a_first_step_may_settle_the_shapes():
    def function(x, n):
        total, previous = 0, None
        for i in range(n):
            total = total + (x * i if previous is None else x * previous)
            previous = x[i]
        return total

    assert_as_python(function, X[0], 5)
    with pytest.raises(ts.ShapeError, match="makes no step.*'(previous|total)'"):
        run(function, X[0], 0)


def test_branches_on_a_symbolic_size():
    def search(x):
        assert len(x) != 7, "seven"
        low, high = 0, len(x)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if x[middle] < 0.2 else (low, middle)
        return low + (x[3] if 3 < len(x) <= 20 else 0.0), np.ones(min(len(x), 5))

    program = ts.jit(search).trace(ts.Spec(("n",)))
    for n in 1, 12:
        assert_agree(evaluate(program.specialised({"n": n}), [X[0, :n]]), search(X[0, :n]))
    with pytest.raises(AssertionError, match="seven"):
        evaluate(program.specialised({"n": 7}), [X[0, :7]])


def test_a_formula_too_deep_to_convert_is_traced():
    function = function_of("return " + " + ".join(["x"] * 500))
    assert_agree(run(function), 500 * X[0])


def test_a_comprehension_of_symbolic_length():
    def steps(x):
        return np.array([[b - a, a] for a, b in zip(x[:-1], x[1:], strict=True)])

    graph = ts.jit(steps).trace(ts.Spec(("n",))).specialised({"n": 12})
    assert_agree(evaluate(graph, [X[0]]), steps(X[0]))


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        ("return math.sqrt(-abs(x[0]))", ValueError, "math domain"),
        ("return int(x[0] * np.inf)", OverflowError, "too large"),
        ("for i in range(12): x = x + 1 / (i - 5)\nreturn x", ZeroDivisionError, "zero"),
        ("return np.ones(3)[x.argmax() + 3]", IndexError, "out of range"),
        ("while x[0] < 99: x = x + x[x.argmax() + 12]", IndexError, "out of range"),
        ("return x[int(abs(x[0])) + 12]", IndexError, "out of range"),
        ("return {0: 1.0}[x.argmax() + 1]", KeyError, "1"),
        ("return max(v for v in x if v > 99)", ValueError, "no items"),
        ("n = 1\nfor k in range(30 + x.argmax()): n *= 9\nreturn n", OverflowError, "64 bits"),
        ("try: return 1 / float(0 * x[0])\nexcept Exception: pass", ZeroDivisionError, "catch"),
        ("try: return np.linalg.inv(np.diag(0 * x))\nexcept Exception: pass", ValueError, "catch"),
    ],
)
def test_the_call_raises_rather_than_part_from_python(lines, error, message):
    with pytest.raises(error, match=message):
        run(function_of(lines))


def test_a_deep_nest_is_not_traced_exponentially_often(monkeypatch):
    lines = [f"{' ' * depth}for i{depth} in range(9):" for depth in range(1, 8)]
    text = "\n".join(["def function(x):", " s, y = 0, x * 1", *lines])
    function = function_from(f"{text}\n        s += ts.sin(y[0]); y[1] += s\n return s\n")
    traces, trace = [], rolling.trace
    monkeypatch.setattr(rolling, "trace", lambda *given: traces.append(1) or trace(*given))
    assert loops_in(function) == 7 and len(traces) < 60


COUNT = 0


def test_side_effects_run_once_for_each_step(capsys):
    calls, tally, rng = [], {"n": 0}, np.random.default_rng(0)
    hidden = eval("lambda: calls.append(1)", {"calls": calls})
    numbers = iter(range(100))

    def function(x):
        global COUNT
        for effect in lambda: calls.append(0), hidden, lambda: print(end="."), numbers.__next__:
            for _ in range(20):
                x = x + 1
                effect()
        for _ in range(20):
            x = x + rng.normal()
        for _ in range(20):
            x, tally["n"], COUNT = x + 1, tally["n"] + 1, COUNT + 1
        return x

    with pytest.warns(UserWarning):
        found = run(function)
    assert_agree(found, X[0] + 100 + np.random.default_rng(0).normal(size=20).sum())
    assert (calls, next(numbers), capsys.readouterr().out) == ([0] * 20 + [1] * 20, 20, "." * 20)
    assert (tally["n"], COUNT) == (20, 20) and type(COUNT) is int


class Diverged(Exception):
    def __init__(self, place, value):
        super().__init__(f"x[{place}] is {value:.1f} {{}}")


@pytest.mark.parametrize("check", [True, False])
def test_raise_assert_and_print_happen_at_run_time(check, capsys):
    def function(x, n):
        assert n >= 0, "n is %d" % n  # noqa: UP031
        for i in range(n):
            if x[i] > 5:
                raise Diverged(i, x[i])
            if x[i] < -5:
                print("low at", i)
        if n > 0:
            last = x[n - 1]
        return last

    jitted, x = ts.jit(function, check=check), np.array([1.0, -7, 2, 9])
    assert jitted(x, 3) == 2 and capsys.readouterr().out == "low at 1\n"
    for arguments, error, message in [
        ((x, -1), AssertionError, "n is -1"),
        ((x, 4), Diverged, r"x\[3\] is 9.0 {}"),
        ((x * 0, 5), IndexError, "4"),
        ((x, 0), UnboundLocalError, "assigned"),
    ]:
        with pytest.raises(error, match=message):
            jitted(*arguments)


def test_an_index_that_plain_tracing_clamps_is_still_clamped():
    def function(x, i):
        total = ts.where(i < 4, ts.asarray(X[1, :4])[i], 0)
        for k in range(20):
            total += ts.where(i + k < 12, x[i + k], 0)
        return total

    assert_agree(ts.jit(function)(X[0], 7), X[0, 7:].sum())


def test_an_index_out_of_range_in_a_long_loop_still_raises():
    with pytest.raises(IndexError):
        ts.jit(lambda x: sum(x[i + 1] for i in range(12)))(X[0])


@pytest.mark.parametrize(
    ("lines", "message", "line"),
    [
        ("if x[0] > 0: y = x[:2]\nelse: y = x[:3]\nreturn y", r"'y' is f64\[2\].*f64\[3\]", 4),
        ("y = x if x[0] > 0 else x.astype('f4')", "f64.*f32.*one shape and dtype", 2),
        ("if x[0] > 0: return x", "the result is f64.* and None", 2),
        ("while x[0] > 0: x = x[1:]", r"'x' is f64\[12\] before.*f64\[11\]", 2),
        ("out = []\nwhile x[0] > 0:\n x = x - 1\n out.append(x)", "'out'.*make an array", 5),
        ("while x[0] > 0: x = x - np.random.rand()", "ts.random", 2),
        ("return [x[i] for i in range(x.argmax())]", "fill an array in a loop", 2),
        (
            "return scipy.linalg.hessenberg(x.reshape(3, 4)[:, :3])",
            "linalg.hessenberg: .*no such",
            2,
        ),
        ("return np.real_if_close(np.trim_zeros(x))", r"np\.\w+: .*no such", 2),
        ("try:\n assert x[0] > 0\nexcept Exception: pass", "cannot catch", 3),
        ("a, b = [x], [-x]\nc = a if x[0] > 0 else b\nc[0] = x", "which list", 4),
        ("return [v for v in x if v > 0]", "select with a mask", 2),
        ("return x if x[0] < 0 else function(x - 1)", "cannot call itself", 2),
        ("k = 1 if x[0] > 0 else 0.5\nreturn isinstance(k, int)", "decide the type", 3),
        ("a, b = [x], [-x]\nreturn (a if x[0] > 0 else b) is a", "which list", 3),
        ("if x[0] > 9: raise SystemExit", "cannot end the process", 2),
        ("positive = x[x > 0]\nreturn positive", "positive", 2),
        ("if x > 0: pass", "any", 2),
    ],
)
def test_what_cannot_be_compiled_names_the_variable_and_the_line(lines, message, line):
    function = function_of(lines)
    with pytest.raises(ts.TensmithError, match=message) as caught:
        run(function)
    assert caught.value.location == f"{function.__code__.co_filename}:{line}"


def test_a_traceback_shows_the_users_lines():
    def inner(x):
        for _ in range(20):
            if x[0] > 0:
                x = x.absent
        return x

    with pytest.raises(AttributeError) as caught:
        run(inner)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__]
    assert (frames[-1].name, frames[-1].line) == ("inner", "x = x.absent")


def test_a_write_to_an_array_from_outside_warns():
    scratch = np.zeros(12)

    def function(x):
        scratch[1:] = x[1:]
        return scratch.sum()

    with pytest.warns(UserWarning, match="from outside the function"):
        assert_agree(run(function), X[0, 1:].sum())
    assert not scratch.any()


def test_a_lost_update_under_a_transform_warns():
    def double(x):
        x *= 2
        return x.sum()

    with pytest.warns(UserWarning, match="under ts.vmap"):
        ts.vmap(double)(X)


def test_without_source_a_function_is_traced_as_it_is(tmp_path):
    assert_agree(run(eval("lambda x: x + 1")), X[0] + 1)
    with pytest.raises(ts.TraceError, match="ts.cond"):
        run(eval("lambda x: x if x[0] else -x"))
    path = tmp_path / "edited.py"
    path.write_text("def function(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def function(x):\n    return x - 1\n")
    assert_agree(run(module.function), X[0] + 1)


def test_a_function_without_source_in_a_traced_branch():
    scope = {"calls": []}
    exec("def bump(a):\n a += 1\ndef count():\n calls.append(1)", scope)

    def function(x, helper):
        total = np.zeros(2)
        if x[0] > 9:
            scope["bump"](total)
            helper()
        return total

    assert not ts.jit(function, 1, check=True)(X[0], lambda: None).any()
    with pytest.warns(UserWarning, match="count runs while the function is traced"):
        ts.jit(function, 1).trace(X[0], scope["count"])


def test_explain_and_the_log_say_which_loops_were_unrolled(caplog):
    def function(x):
        rows = []
        for _ in range(100):
            x = x / 2
        for i in range(800):
            rows.insert(i, np.sin(x + i)[0])
        return rows[-1]

    first = function.__code__.co_firstlineno
    text = ts.jit(function).trace(X[0]).explain()
    assert f"the for at {__file__}:{first + 2} stayed a loop" in text
    assert f"{first + 4} was unrolled, because it changes a list (insert)" in text
    with caplog.at_level(logging.INFO, "tensmith"):
        ts.jit(function)(X[0])
    assert "slow to compile" in caplog.text and "changes a list" in caplog.text


def test_fsum_keeps_what_cancellation_would_lose():
    def sums(x):
        known = math.fsum(v for v in [1e100, 1.0, -1e100] * 20)
        assert type(known) is float
        listed, masked = math.fsum([x[0], x[1], x[2]]), math.fsum(x[x != 1])
        return math.fsum(x), listed, masked, math.fsum(v for v in x if v != 1), known

    x, compiled = np.array([1e100, 1.0, -1e100, *[0.1] * 10, -1.0, 1e-30] * 3), ts.jit(sums)
    assert compiled(x) == sums(x)
    assert compiled(np.r_[x[1:], np.inf])[0] == np.inf
    assert ts.jit(ts.grad(lambda x: math.fsum(x)))(x).tolist() == [1] * len(x)


def test_a_recursion_that_python_has_room_for_is_traced():
    def horner(x, n):
        return x if n == 0 else 1 + 0.999 * horner(x, n - 1)

    limit = sys.getrecursionlimit()
    depth = limit - 200
    assert ts.jit(horner, static_argnums=1)(2.0, depth) == pytest.approx(horner(2.0, depth))
    assert sys.getrecursionlimit() == limit
