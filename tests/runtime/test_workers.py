"""Pickling, and jitted functions, Programs and models in other processes."""

import multiprocessing
import pickle

import numpy as np
import pytest

import tensmith as ts
from tests.support.artifacts import FIXTURES
from tests.support.processes import posix_only

X = np.arange(3.0)


@ts.jit
def at_top_level(x):
    return ts.sum(x) * 2


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    """Every kind of callable, each computing twice the sum."""
    factor = np.array(2.0)
    program = at_top_level.trace(ts.Spec("n"))
    path = tmp_path_factory.mktemp("workers") / "model.vmfb"
    ts.export(path, program, target="host")
    model = ts.runtime.load(path)
    closure = ts.jit(lambda x: ts.sum(x) * factor)
    found = [at_top_level, closure, program, program.prepare(n=3), model, model["main"]]
    assert [f(X) for f in found] == [6] * 6
    return found


def task(function, k):
    return float(function(X * k)), ts.cache_info().compiles


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix_only), "spawn"])
def test_workers_compile_nothing(functions, method):
    ts.cache_clear()
    tasks = [(function, k) for function in functions for k in range(3)]
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(task, tasks, chunksize=1).get(240)
    assert results == [(6.0 * k, 0) for _, k in tasks]


def test_a_function_that_refers_to_itself_pickles():
    @ts.jit(static_argnames="n", check=True)
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    copy = pickle.loads(pickle.dumps(power))
    assert copy is not power and copy(2.0, 3) == 8
    assert pickle.loads(pickle.dumps(at_top_level)) is at_top_level


def test_a_pickled_program_keeps_its_defaults_and_custom_derivatives():
    clipped = ts.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (ts.clip(g, -1.0, 1.0),))
    x = ts.placeholder("x", (), default=3.0)
    copy = pickle.loads(pickle.dumps(ts.Program(5 * clipped(x))))
    assert copy.grad("x")() == 1


def test_a_pickle_of_the_first_release_opens_or_names_what_it_lacks():
    """The fixture is the sum of sines, whose custom rule says that their slope is 3."""
    stored = (FIXTURES / "program_of_version1.pickle").read_bytes()
    program = pickle.loads(stored)
    assert program(X) == pytest.approx(np.sin(X).sum())
    assert program.grad("x")(X).tolist() == [3, 3, 3]
    with pytest.raises(ts.ArtifactError, match="custom.Lost of another version"):
        pickle.loads(stored.replace(b"Rule", b"Lost"))
