"""`backend="iree"`: it is as right as the default, and the choice reaches all that follows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith.cli import main
from tests.support import checks, control_cases
from tests.support.array_cases import TOPICS

X = np.array([0.5, -1.0, 2.0])
TABLE = np.arange(19) * (1 + 0.5j)


def dropped(xp, a, rows, columns, updates):
    if xp is ts:
        return a.at[rows, columns].add(updates)
    inside = (rows < a.shape[0]) & (columns < a.shape[1])
    np.add.at(a := a.copy(), (rows[inside], columns[inside]), updates[inside])
    return a


# What IREE 3.14 gets wrong, or cannot compile, when it is given the plain operations.
FAULTS = {
    "a bool times NaN": (lambda xp, m, a: m * a, np.zeros(2, bool), np.array([np.inf, np.nan])),
    "a complex constant": (lambda xp, z: z + TABLE, TABLE[::-1]),
    "complex extremes": (lambda xp, z: [abs(z), z / z[::-1] ** 0 / z], np.array([1e200j, 1e-200])),
    "the sine of a constant": (lambda xp, a: a @ xp.sin(xp.arange(3.0)), X),
    "an empty product": (lambda xp, a: a.T @ a, np.zeros((0, 3))),
    "near zero": (lambda xp, a: [xp.expm1(a), xp.log1p(a), xp.sinh(a)], np.array([1e-30, 1e-12])),
    "a gather out of range": (
        lambda xp, a, i: a[i] if xp is ts else a.take(i, mode="clip"),
        X,
        np.array([3, 2**40]),
    ),
    "a scatter out of range": (
        dropped,
        np.zeros((2, 3)),
        np.array([0, 0, 2**28, 2**32]),
        np.array([4, 0, 0, 1]),
        np.array([7.0, 1, 2, 3]),
    ),
    "powers": (lambda xp, a, b: a**b, np.array([-2.0, 0, 2]), np.array([3.0, 0, 3])),
    "a float32 sine": (lambda xp, a: xp.sin(a), np.float32([-1e-12, 1e5, 1e10])),
    "a long float32 sum": (lambda xp, a: a.sum(), np.full(10**6, 0.1, np.float32)),
    "sorting NaN": (lambda xp, a: xp.argsort(a), np.array([0, np.nan, 1, 3])),
    "an unsigned factor": (lambda xp, a, b: a @ b, np.full((2, 2), 200, np.uint8), np.eye(2)),
}


@pytest.mark.parametrize("backend", ["tuned", "iree"])
def test_the_known_faults_of_iree(backend):
    def results(xp, arguments):
        return {name: FAULTS[name][0](xp, *arguments[name]) for name in FAULTS}

    arguments = {name: case[1:] for name, case in FAULTS.items()}
    found = ts.jit(lambda arguments: results(ts, arguments), backend=backend)(arguments)
    with np.errstate(invalid="ignore"):
        expected = results(np, arguments)
    for name in FAULTS:
        for got, wanted in zip(*map(checks.leaves, (found[name], expected[name])), strict=True):
            tolerance = 16 * np.finfo(got.dtype).eps if got.dtype.kind in "fc" else 0
            assert_allclose(got, wanted, tolerance, err_msg=name, strict=True)


def test_a_case_of_each_topic_and_some_gradients():
    cases = [cases[len(cases) // 2] for cases in TOPICS.values()]
    smooth = list(filter(checks.is_differentiable, cases))[:4]

    def together(groups, more):
        values = [case.ours(*group) for case, group in zip(cases, groups, strict=True)]
        return values, [checks.gradient(c)(*group) for c, group in zip(smooth, more, strict=True)]

    groups, more = ([case.arguments() for case in chosen] for chosen in (cases, smooth))
    values, gradients = ts.jit(together, backend="iree")(groups, more)
    for case, group, found in zip(cases, groups, values, strict=True):
        checks.assert_same(found, case.expected(*group), case)
    for case, group, found in zip(smooth, more, gradients, strict=True):
        checks.assert_same(found, checks.gradient(case)(*group), case)


def test_loops_kernels_effects_and_writes(capsys):
    def function(x, w):
        looped = control_cases.branch_in_loop(ts, x, w)
        assert x[0] > 0, "the first is not positive"
        ts.debug.print("{}", x[x > 0].sum())
        x[1:] = ts.linalg.solve(w, x)[1:]
        return looped

    compiled, w = ts.jit(function, inplace=True, backend="iree"), control_cases.WS[0]
    with pytest.raises(AssertionError, match="the first is not positive"):
        compiled(-X, w)
    found, expected = compiled(x := X.copy(), w), control_cases.branch_in_loop(ts, X, w)
    for got, wanted in zip(*map(ts.tree_leaves, (found, expected)), strict=True):
        assert_allclose(got, wanted, 1e-13)
    assert_allclose(x, [X[0], *np.linalg.solve(w, X)[1:]], 1e-13)
    assert capsys.readouterr().out == "2.5\n"


def test_the_start_of_a_loop_of_no_steps_is_kept():
    """Both gradients start from one array of zeros, which the second reads after the loop."""

    def gradients(x, w):
        cases = control_cases.zero_trips, control_cases.switched
        return [ts.grad(lambda w: control_cases.total(case(ts, x, w)))(w) for case in cases]

    arguments = control_cases.XS[0], control_cases.WS[0]
    assert_allclose(ts.jit(gradients, backend="iree")(*arguments), gradients(*arguments), 1e-13)


def cubes(backend="iree"):
    return ts.Program(ts.sum(ts.placeholder("x", ("n",)) ** 3), backend=backend)


def test_each_back_end_has_its_own_code_in_the_cache():
    before = ts.cache_info().compiles
    for backend in "iree", "tuned", "iree":
        program = cubes(backend)
        assert program(X) == np.sum(X**3)
        assert ("stablehlo.multiply" in program.mlir(n=3)) == (backend == "iree")
    assert ts.cache_info().compiles == before + 2


def test_derived_programs_pickles_and_artifacts_follow_the_choice(tmp_path):
    program = pickle.loads(pickle.dumps(cubes()))
    derived = [program.grad("x"), program.vjp("x"), program.jvp("x")]
    derived += [ts.jit(ts.sin, backend="iree").trace(X), cubes("tuned").with_backend("iree")]
    assert {each.backend for each in derived} == {"iree"}
    path, both = tmp_path / "cubes.vmfb", {"value": program, "slope": derived[0]}
    ts.export(path, both, sizes=[{"n": 3}, {"n": 1}], target="host")
    loaded = ts.runtime.load(path)
    assert_array_equal(loaded["slope"](x=X), 3 * X**2)
    assert loaded["value"]([2.0]) == 8


def test_the_command_line(tmp_path):
    (tmp_path / "cubes.mlir").write_text(cubes().stablehlo())
    output, dump = str(tmp_path / "cubes.vmfb"), tmp_path / "stages"
    options = f"--backend iree --size n=3 --grad x --target host -o {output} --dump {dump}"
    assert main(["compile", str(tmp_path / "cubes.mlir"), *options.split()]) == 0
    assert_array_equal(ts.runtime.load(output)(X), 3 * X**2)
    assert "stablehlo.multiply" in max(dump.iterdir()).read_text()


def test_what_it_cannot_do_is_refused_by_name(tmp_path):
    program, mixed = cubes(), {"a": cubes(), "b": cubes("tuned")}
    for attempt, message in [
        (lambda: program.prepare(dynamic=True), "no symbolic sizes, and 'main' has n"),
        (lambda: ts.export(tmp_path / "a", program), "sizes="),
        (lambda: ts.export(tmp_path / "a", mixed), "'a' has 'iree' and 'b' has 'tuned'"),
        (lambda: ts.export_c(tmp_path, program), "needs IREE's runtime"),
        (lambda: program.profile(X), "only backend='tuned'"),
        (lambda: ts.jit(ts.sin, backend="gpu"), "no backend 'gpu'"),
        (lambda: ts.from_stablehlo("", backend=None), "no backend None"),
    ]:
        with pytest.raises(ts.TensmithError, match=message):
            attempt()
    assert not list(tmp_path.iterdir())
