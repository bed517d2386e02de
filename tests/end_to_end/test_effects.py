"""Checks, prints and callbacks in compiled code, and stopping it with a signal."""

import concurrent.futures
import ctypes
import os
import pickle
import shutil
import signal
import sys

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.primitives.effects import fail_if
from tests.support.artifacts import run_module
from tests.support.processes import finish, posix_only, run_python, start_python


class Diverged(ArithmeticError):
    pass


def checked_root(x):
    fail_if(x < 0, Diverged, "{:.1f} is negative", x)
    return ts.sqrt(x)


CHECK_LINE = f"{__file__}:{checked_root.__code__.co_firstlineno + 1}"


def test_a_check_raises_the_users_exception_with_its_line():
    root = ts.jit(checked_root)
    with pytest.raises(Diverged) as caught:
        root(-2.0)
    assert str(caught.value) == "-2.0 is negative"
    assert caught.value.__notes__ == [f"raised at {CHECK_LINE}"]
    assert root(4.0) == 2


def test_a_check_reports_the_first_item_of_a_batch_and_survives_grad():
    slopes = ts.jit(ts.vmap(ts.grad(checked_root)))
    assert slopes(np.array([4.0, 16.0])).tolist() == [0.25, 0.125]
    with pytest.raises(Diverged, match="-3.0 is"):
        slopes(np.array([-3.0, -5.0]))


def test_a_check_ends_loops_that_would_not_end_on_any_thread():
    def spin(x):
        fail_if(x == 7, ValueError, "seven")
        return ts.while_loop(lambda c: c > 0, lambda c: c + ts.sin(c) ** 2, x)

    every = ts.jit(lambda xs: ts.scan(lambda _, x: (None, spin(x)), None, xs)[1])
    for _ in range(2):  # Some jobs run backwards every other time. This one must not.
        with pytest.raises(ValueError, match="seven"):
            every(np.r_[7.0, np.ones(4999)])
    assert not every(np.zeros(5000)).any()


def test_a_program_of_placeholders_keeps_the_checks_of_its_own_operations():
    x = ts.placeholder("x")
    checked, other = ts.Program(ts.jit(checked_root)(x) + 1), ts.Program(x * 2)
    assert other(-1.0) == -2
    with pytest.raises(Diverged):
        checked(-1.0)
    with pytest.raises(Diverged):
        ts.Program(ts.jit(lambda x: (checked_root(x), x)[1])(x))(-1.0)
    with pytest.raises(ts.TraceError, match="debug.print.*jit"):
        ts.debug.print("{}", x)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_a_check_in_every_exported_form(tmp_path):
    program = ts.jit(checked_root).trace(ts.Spec())
    ts.export(tmp_path / "root.vmfb", program, target="host")
    elsewhere = """
        try:
            ts.runtime.load(sys.argv[1])(-1.0)
        except ArithmeticError as error:
            print(repr(error))
    """
    assert run_python(elsewhere, tmp_path / "root.vmfb") == "ArithmeticError('-1.0 is negative')"
    assert run_module(tmp_path / "root.vmfb", "main", [9.0], 1, tmp_path) == [3]
    with pytest.raises(RuntimeError, match="status 1"):
        run_module(tmp_path / "root.vmfb", "main", [-9.0], 1, tmp_path)

    ts.export_c(tmp_path, program, target="host", shared=True)
    library, result = ctypes.CDLL(tmp_path / "libmodel.so"), np.zeros(())
    library.model_last_error.restype = ctypes.c_char_p
    assert library.model_main(np.array(-9.0).ctypes, result.ctypes) == 5
    line = os.path.basename(CHECK_LINE)
    assert library.model_last_error().decode() == f"Diverged: {{:.1f}} is negative (at {line})"
    assert (library.model_main(np.array(9.0).ctypes, result.ctypes), result) == (0, 3)


def talkative(x):
    def step(total, item):
        ts.debug.print("step {:.0f}", item)
        ts.cond(item > 1, lambda: ts.debug.print("{word} {{big}}", word="so"), lambda: None)
        return total + item**2, None

    ts.debug.print("{} at {!r}: {}", {"x": x, "n": 2}, "start", x[:1] * (1 + 2j))
    return ts.scan(step, x[0] * 0, x)[0]


@pytest.mark.parametrize("transform", [lambda f: f, ts.jit, lambda f: ts.jit(ts.grad(f))])
def test_prints_come_once_and_in_order(transform, capsys):
    transform(talkative)(np.array([1.0, 2.0]))
    first, *rest = capsys.readouterr().out.splitlines()
    assert first == "{'x': [1. 2.], 'n': 2} at 'start': [1.+2.j]"
    assert rest == ["step 1", "step 2", "so {big}"]


def test_a_batch_prints_each_item_that_takes_the_branch(capsys):
    def shout(x):
        return ts.cond(x > 0, lambda: (ts.debug.print("{}", x), x)[1], lambda: -x)

    assert ts.jit(ts.vmap(shout))(np.array([1, -2, 3])).tolist() == [1, 2, 3]
    assert capsys.readouterr().out == "1\n3\n"


@pytest.mark.parametrize("format", ["{} {}", "{:d}", "{", "{name}", 3])
def test_a_format_that_does_not_fit_is_refused_while_tracing(format):
    with pytest.raises(ts.ArgumentError, match="format"):
        ts.jit(lambda x: ts.debug.print(format, x)).trace(1.0)


def test_a_callback_takes_and_gives_trees_with_symbolic_sizes():
    seen = []

    def host(tree, label):
        seen.append(tree["z"])
        return {"conjugate": tree["z"].conj(), "tiny": np.float64(1e-300) * 1e-20 > 0}, len(label)

    def function(z):
        spec = {"conjugate": z, "tiny": ts.Spec((), bool)}, ts.Spec((), np.int32)
        return ts.callback(host, spec, {"z": z * 2}, "four")

    call = ts.jit(function).trace(ts.Spec(("n",), complex)).prepare(dynamic=True)
    for z in np.array([1 + 2j, 3 - 1j]), np.array([5j]), np.zeros(0, complex):
        parts, count = call(z)
        assert (parts["conjugate"].tolist(), parts["tiny"], count) == ([*2 * z.conj()], True, 4)
    assert seen[0].tolist() == [2 + 4j, 6 - 2j]


def test_a_callback_that_fails_stops_the_call_and_leaves_the_function_working():
    answers = []

    def host(x):
        answer = answers.pop(0)
        if isinstance(answer, BaseException):
            raise answer
        return answer

    twice = ts.jit(lambda x: ts.fori_loop(0, 2, lambda _, c: ts.callback(host, c, c) + 1, x))
    failures = {
        KeyError: KeyError("lost"),
        SystemExit: SystemExit(3),
        ts.ShapeError: np.ones(3, np.float32),
        ts.DTypeError: np.ones(2),
    }
    for error, answer in failures.items():
        answers[:] = [answer, "never asked for"]
        with pytest.raises(error):
            twice(np.zeros(2, np.float32))
        assert len(answers) == 1
    answers[:] = np.full((2, 2), 4, np.float32)
    assert twice(np.zeros(2, np.float32)).tolist() == [5, 5]


def test_callbacks_nest_and_run_from_many_threads():
    product = ts.jit(lambda a: a @ a)

    @ts.jit
    def countdown(n, a):
        def again():
            return ts.callback(lambda n, a: countdown(n, product(a) / len(a)), a, n - 1, a)

        return ts.cond(n > 0, again, lambda: a @ a) + 1

    def one(scale):
        return countdown(np.array(2), np.full((150, 150), scale))[0, 0]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(one, [0.0, 1.0, 2.0, 1.0] * 3))
    assert found == [3, 153, 3 + 150 * 256, 153] * 3


def test_a_callback_runs_for_each_item_and_needs_a_rule_for_its_derivative():
    def cube(x):
        return ts.callback(lambda x: x**3, x, x)

    assert ts.jit(ts.vmap(cube))(np.arange(3.0)).tolist() == [0, 1, 8]
    with pytest.raises(ts.TraceError, match="custom_vjp"):
        ts.grad(cube)(1.0)
    ruled = ts.custom_jvp(cube)
    ruled.defjvp(lambda xs, ts_: (cube(xs[0]), 3 * xs[0] ** 2 * ts_[0]))
    assert ts.jit(ts.value_and_grad(ruled))(2.0) == (8, 12)
    assert pickle.loads(pickle.dumps(ts.jit(cube).trace(1.0)))(3.0) == 27


def test_export_refuses_a_callback_and_drops_a_print(tmp_path, capsys):
    def asking(x):
        return ts.callback(np.cbrt, x, x)

    line = f"test_effects.py:{asking.__code__.co_firstlineno + 1}"
    for export in ts.export, ts.export_c:
        with pytest.raises(ts.CompileError, match=f"callback.*{line}"):
            export(tmp_path / "f", ts.jit(asking).trace(1.0))
    with pytest.warns(match="debug.print .*test_effects.py"):
        ts.export(tmp_path / "f", ts.jit(talkative).trace(np.ones(2)), target="host")
    assert ts.runtime.load(tmp_path / "f")(np.ones(2)) == 2 and capsys.readouterr().out == ""


@posix_only
def test_ctrl_c_stops_each_kind_of_loop_and_the_function_works_afterwards():
    code = """
        def spin(x):
            return ts.while_loop(lambda c: c > 0, lambda c: c + ts.sin(c) ** 2, x)

        def counted(x):
            inner = lambda _, c: ts.fori_loop(0, 3, lambda _, d: ts.sin(d), c)
            return ts.fori_loop(0, (x * 1e15).astype(int), inner, x)

        def on_a_helper(x):
            return ts.scan(lambda _, y: (None, spin(y)), None, x * (ts.arange(5000) > 4990))[1][-1]

        def asking(x):
            return ts.while_loop(lambda c: c > 0, lambda c: ts.callback(abs, c, c), x)

        def all_pairs(x):
            items = ts.arange(10**7)
            return ts.cond(x > 0, lambda: ts.sin(items[:, None] * x + items).sum(), lambda: x)

        import signal, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for function in map(ts.jit, [spin, counted, on_a_helper, asking, all_pairs]):
            function(0.0)
            try:
                threading.Timer(0.1, print, ["running"], {"flush": True}).start()
                function(1.0)
            except KeyboardInterrupt:
                print(function(0.0), flush=True)
    """
    process = start_python(code)
    try:
        for _ in range(5):
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "0.0\n"
        assert finish(process) == ""
    finally:
        process.kill()
