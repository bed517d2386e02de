"""Code that writes to its inputs does so in their own memory, in every form that it ships in."""

import numpy as np
import pytest

import tensmith as ts
from tests.support.artifacts import rewritten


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


def test_the_text_marks_the_aliases_and_an_import_writes_nothing(program):
    text = program.stablehlo()
    assert text.count("tf.aliasing_output") == 2
    given, expected = arguments(), arguments()
    results = ts.from_stablehlo(text)(*given)
    np.testing.assert_equal(given, expected)
    np.testing.assert_equal(results, (*advance(*expected), expected[1]))
