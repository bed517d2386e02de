"""StableHLO is the one way into a back end, and a program loses nothing on that way."""

import inspect

import numpy as np
import pytest
import scipy.sparse

import tensmith as ts
from tensmith.frontend.tracing import evaluate
from tests.support import extent_cases
from tests.support.processes import run_python
from tests.support.stablehlo import as_portable_artifact, inlined, run_by_reader, run_on_xla
from tests.support.stablehlo import run_symbolic_on_xla as run_symbolic

A, B = extent_cases.arguments(4)
BANDED = scipy.sparse.csr_array(np.triu(np.tril(A, 1)))


def dense(a, b):
    weights = ts.linalg.solve(a @ a.T + ts.eye(len(b)), ts.sort(b))
    return ts.special.logsumexp(ts.hypot(weights, ts.cumsum(b))) + abs(ts.fft.fft(b)).max()


def looping(a, b):
    states = ts.scan(lambda c, row: (ts.tanh(c * row + 1), c), b, a)[1]
    halved = ts.while_loop(lambda y: ts.sum(y * y) > 0.1, lambda y: y / 2, states[-1], max_steps=9)
    return ts.cond(b[0] > 0, ts.sum, ts.prod, halved)


def library(a, b):
    return ts.sum(ts.sin(ts.signal.convolve(BANDED @ b, a[0], "same")) * ts.sqrt(abs(b)))


def guarded(a, b):
    assert b[0] < 100, "too large"
    a[1, ts.argmax(b)] += b.sum()
    return ts.sum(a * a)


def gradient(function, *specs):
    return ts.jit(ts.value_and_grad(function, (0, 1))).trace(*specs or (A, B))


SYMBOLIC = ts.Spec(("n", "n")), ts.Spec("n")
# Each program, and how XLA runs its text. XLA has no lengths that depend on values.
PROGRAMS = {
    "dense": (lambda: gradient(dense), run_on_xla),
    "loops, symbolic": (lambda: gradient(looping, *SYMBOLIC), run_symbolic),
    "sparse and correlation": (lambda: gradient(library), run_on_xla),
    "a check": (lambda: ts.jit(guarded, inplace=True).trace(A, B), run_on_xla),
    "lengths": (lambda: gradient(lambda a, b: extent_cases.elimination(ts, a, b).sum()), None),
    "masks": (lambda: ts.jit(extent_cases.ours(extent_cases.masked_write)).trace(*SYMBOLIC), None),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_that_is_read_from_its_text_compiles_to_the_same_code(name):
    program = PROGRAMS[name][0]()
    read = ts.from_stablehlo(program.stablehlo())
    assert repr(read.inputs) == repr(program.inputs)
    assert read.mlir() == program.mlir()


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_text_is_right_with_its_composites_inlined(name):
    make, on_xla = PROGRAMS[name]
    program = make()
    text = inlined(program.stablehlo())
    assert "chlo." not in text and 'call_target_name = "tensmith.' not in text
    assert as_portable_artifact(program.stablehlo()).startswith(b"ML\xefR")
    expected = evaluate(program.specialised(dict.fromkeys(program.signature.symbols, 4)), [A, B])
    for run in filter(None, [run_by_reader, on_xla]):
        for got, wanted in zip(run(text, [A, B]), expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-11, 1e-13, strict=True)


def test_source_lines_survive():
    text = ts.jit(dense).trace(A, B).stablehlo()
    sources = {node.source for node in ts.from_stablehlo(text).graph.walk()}
    line = inspect.getsourcelines(dense)[1] + 1
    assert ("sort", __file__, line) in sources


def test_effects_survive(capsys):
    def noisy(x):
        ts.debug.print("x is {:.1f}", x)
        if x < 0:
            raise ValueError("it is negative")
        return ts.sqrt(x)

    read = ts.from_stablehlo(ts.jit(noisy).trace(1.0).stablehlo())
    assert read(4.0) == 2 and capsys.readouterr().out == "x is 4.0\n"
    with pytest.raises(ValueError, match="it is negative"):
        read(-1.0)


def test_our_writes_survive_and_a_donation_is_none():
    text, a = ts.jit(guarded, inplace=True).trace(A, B).stablehlo(), A.copy()
    total, final = ts.from_stablehlo(text.replace(", tensmith.written = true", ""))(a, B)
    np.testing.assert_array_equal(a, A)
    assert ts.from_stablehlo(text)(a, B)[0] == total == pytest.approx(guarded(A.copy(), B))
    np.testing.assert_array_equal(a, final)
    with pytest.raises(ts.StableHLOError, match="input 0 is written.*line"):
        ts.from_stablehlo(text.replace("aliasing_output = 1", "aliasing_output = 0"))


def test_a_cache_hit_parses_nothing_and_imports_no_compiler():
    code = """
        for backend in "tuned", "iree":
            assert ts.jit(ts.grad(lambda x: x**3), backend=backend)(2.0) == 12
        heavy = "iree.compiler", "tensmith.lowering.stablehlo", "tensmith.lowering.pipeline"
        print(ts.cache_info().compiles, [name in sys.modules for name in heavy])
    """
    assert run_python(code) == "2 [True, True, True]"
    assert run_python(code) == "0 [False, False, False]"
