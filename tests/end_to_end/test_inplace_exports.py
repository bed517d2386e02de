"""Code that writes to its inputs does so in their own memory, in every form that it ships in."""

import ctypes
import shutil
import sys

import numpy as np
import pytest

import tensmith as ts
from tests.support.artifacts import rewritten, run_module


def advance(state, other, i):
    old = other.copy()
    state[i] += state[i - 1] * np.linspace(0, 1, 3)
    other[...] = other[::-1] + state[i].sum()
    return old, state


def arguments():
    return [np.arange(12.0).reshape(4, 3), np.array([1 + 2j, -3j, 5]), np.array(2)]


def check(call):
    ours, theirs = arguments(), arguments()
    old, state = call(*ours)
    np.testing.assert_array_equal(old, advance(*theirs)[0])
    np.testing.assert_equal(ours, theirs)
    assert state is ours[0]


@pytest.fixture(scope="module")
def program():
    specs = ts.Spec(("n", 3)), ts.Spec(("m",), complex), ts.Spec((), int)
    return ts.jit(advance, inplace=True).trace(*specs)


@pytest.fixture(scope="module")
def artifact(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("inplace") / "advance.vmfb"
    ts.export(path, program, target="host")
    return path


def test_an_artifact_writes_its_inputs_also_when_it_is_compiled_again(artifact):
    model = ts.runtime.load(artifact)
    assert repr(model["main"]).endswith("-> (c128[m], f64[n,3]), writing to state, other")
    check(model)
    check(ts.runtime.load(rewritten(artifact.read_bytes(), lambda d: d.update(convention="new"))))


def test_the_text_marks_the_aliases_and_an_import_writes_them_too(program):
    text = program.stablehlo()
    assert text.count("tf.aliasing_output") == 2
    given, expected = arguments(), arguments()
    results = ts.from_stablehlo(text)(*given)
    np.testing.assert_equal(results, (*advance(*expected), expected[1]))
    np.testing.assert_equal(given, expected)


def test_iree_run_module_returns_the_written_inputs(artifact, tmp_path):
    expected = arguments()
    results = run_module(artifact, "main", arguments(), 3, tmp_path)
    np.testing.assert_equal(results, [*advance(*expected), expected[1]])


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_function_writes_its_inputs(program, tmp_path):
    ts.export_c(tmp_path, program, target="host", shared=True)
    parameters = "double *inout_state, double *inout_other, const int64_t *in_i, double *out_0);"
    assert parameters in (tmp_path / "model.h").read_text()

    def call(state, other, i):
        old, sizes = np.empty_like(other), map(ctypes.c_int64, (len(state), len(other)))
        arrays = [x.ctypes for x in (state, other, i, old)]
        assert ctypes.CDLL(tmp_path / "libmodel.so").model_main(*sizes, *arrays) == 0
        return old, state

    check(call)


def test_a_row_is_updated_without_memory_for_the_state():
    def bump(state, i):
        state[i] += 1

    program = ts.jit(bump, inplace=True).trace(ts.Spec((4000, 500)), ts.Spec((), int))
    state = np.zeros((4000, 500))
    program(state, 7), program(state, -1), program(state, 7)
    assert state.sum() == 1500 and state[7, 0] == 2 and state[-1, -1] == 1
    passes = [line for line in program.stages()["schedule"].splitlines() if "pass over" in line]
    assert passes and not any("4000" in line for line in passes)


@pytest.mark.parametrize("n", [0, 3, 1001])
def test_arrays_that_change_places(n):
    def rotate(a, b, c, d):
        first = a.copy()
        a[:], b[:] = b, c
        c[:] = first
        d += np.roll(d, 1) * a
        return first, d.copy()

    ours = list(np.random.default_rng(0).integers(9, size=(4, n)) * 1.0)
    theirs = [x.copy() for x in ours]
    np.testing.assert_equal(ts.jit(rotate, inplace=True).trace(*ours)(*ours), rotate(*theirs))
    np.testing.assert_equal(ours, theirs)
