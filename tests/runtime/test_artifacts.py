"""`export` and `load`: what a file holds, where it runs, and what is refused."""

import collections
import dataclasses
import os
import random
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith.runtime import container, cpu, load
from tests.support.artifacts import FIXTURES, fixture_function, relax, rewritten, run_module
from tests.support.processes import WITHOUT_COMPILER, run_python

ODD = 'na"me\\ é\n*/ %0'
TABLE = np.sqrt(np.arange(20_000.0))
Pair = collections.namedtuple("Pair", "low high")
on_x86 = pytest.mark.skipif(cpu.architecture() != "x86_64", reason="needs an x86-64 machine")


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    offset: np.ndarray


def nested(line, xs):
    ys = [line.slope * x + line.offset for x in xs]
    return Line(*ys), {1: Pair(ts.min(ys[0]), ts.max(ys[0])), ("a", 2): [None, ys[1] > 0]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A portable file with one module for all sizes."""
    x, y = ts.placeholder("x", ("n",)), ts.placeholder(ODD, ("n",))
    scale = ts.placeholder("self", (), default=1.0)
    u, flags, z = (
        ts.placeholder(name, (2,), dtype) for name, dtype in zip("ubz", "B?D", strict=True)
    )
    loss = ts.Program(ts.sum(ts.sqrt(x)) * scale)
    programs = {
        "gradient": loss.grad("x"),
        ODD: ts.Program(y - x),
        "program": ts.jit(nested).trace(Line(1.0, 1.0), [ts.Spec("n"), ts.Spec(2)]),
        "kinds": ts.Program((ts.take(TABLE, u), u + 200, ~flags, z * 1j)),
    }
    path = tmp_path_factory.mktemp("artifacts") / "model.vmfb"
    ts.export(path, programs)
    return path


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The bytes of a file with two specialisations for this machine."""
    path = tmp_path_factory.mktemp("artifacts") / "small.vmfb"
    x, w = ts.placeholder("x", ("n",)), ts.placeholder("w", (2,), default=[2.0, 3.0])
    ts.export(path, ts.Program(x * w[0] + w[1]), sizes=[{"n": 1}, {"n": 3}], target="host")
    return path.read_bytes()


def test_one_module_serves_all_sizes(path):
    model = load(path)
    assert list(model) == ["gradient", ODD, "program", "kinds"]
    gradient = model["gradient"]
    assert [(i.name, i.shape, i.dtype, i.default) for i in gradient.inputs] == [
        ("x", ("n",), np.float64, None),
        ("self", (), np.float64, 1),
    ]
    assert_array_equal(gradient([4.0]), [0.25])
    assert_array_equal(gradient(x=[1, 4, 16], self=2), [1, 0.5, 0.25])
    assert gradient([]).shape == (0,)
    assert_array_equal(model[ODD](**{ODD: [1.0], "x": [10.0]}), [-9])
    with pytest.raises(ts.ShapeError, match="sets n=2"):
        model[ODD](np.ones(2), np.ones(3))
    with pytest.raises(ts.ShapeError, match="empty.*n=0"):
        model["program"](Line(1.0, 1.0), [[], [1, 2]])
    with pytest.raises(ts.InputError, match="choose one"):
        model([1.0])
    with pytest.raises(KeyError, match="no function 'loss'"):
        model["loss"]


def test_nesting_is_kept(path):
    function = load(path)["program"]
    for line in Line(2.0, -3.0), {"offset": -3.0, "slope": 2.0}:
        result, rest = function(line, xs=[[1, 2, 3], [1, 2]])
        assert {key: value.tolist() for key, value in result.items()} == {
            "slope": [-1, 1, 3],
            "offset": [-1, 1],
        }
        assert (rest[1].low, rest[1].high) == (-1, 3) and rest["a", 2][0] is None
        assert_array_equal(rest["a", 2][1], np.array([False, True]), strict=True)


def test_only_the_stored_sizes_run(small):
    model = load(bytearray(small))
    assert_array_equal(model([1.0]), [5])
    assert_array_equal(model([1, 2, 3], w=[1, 0]), [1, 2, 3])
    assert [input.name for input in model.inputs] == ["x", "w"]
    with pytest.raises(ts.ShapeError, match="not stored for n=2, only for n=1 and n=3"):
        model([1.0, 2.0])


def test_the_file_is_copied_when_it_is_loaded(small, tmp_path):
    (tmp_path / "f").write_bytes(small)
    model = load(tmp_path / "f")
    (tmp_path / "f").write_bytes(b"")
    assert_array_equal(model([1.0]), [5])


def test_loading_needs_only_numpy_and_the_runtime(path):
    code = f"""{WITHOUT_COMPILER}
print(ts.runtime.load(sys.argv[1])["gradient"]([4.0]))
"""
    assert run_python(code, path) == "[0.25]"


@pytest.mark.skipif(os.name == "nt", reason="iree-run-module cannot read the odd name there")
def test_the_file_is_an_ordinary_iree_module_that_checks_sizes(path, tmp_path):
    [result] = run_module(path, "gradient", [np.array([1.0, 4, 16]), np.array(1.0)], 1, tmp_path)
    assert_array_equal(result, [0.5, 0.25, 0.125])
    assert run_module(path, ODD, [np.array([10.0]), np.array([1.0])], 1, tmp_path) == [-9]
    with pytest.raises(RuntimeError, match="must have size n"):
        run_module(path, ODD, [np.ones(1000), np.ones(1)], 1, tmp_path)
    assert zipfile.ZipFile(path).testzip() is None


def test_every_kind_of_dtype_and_a_large_constant_work_by_either_route(path, tmp_path):
    arrays = np.array([4, 255], np.uint8), np.array([True, False]), np.array([1j, 2])
    expected = TABLE[arrays[0]], arrays[0] + 200, ~arrays[1], arrays[2] * 1j
    for results in load(path)["kinds"](*arrays), run_module(path, "kinds", arrays, 4, tmp_path):
        for result, wanted in zip(results, expected, strict=True):
            assert_array_equal(result, wanted, strict=True)
    assert path.read_bytes().count(TABLE[-100:].tobytes()) == 2


def test_a_gradient_through_svd_solve_and_fft_runs_in_iree_run_module(tmp_path):
    def loss(a):
        spectrum = ts.fft.fft(ts.linalg.solve(a, ts.linalg.svdvals(a)))
        return ts.sum(ts.abs(spectrum) ** 3)

    a, step = np.random.default_rng(0).normal(size=(2, 3, 3))
    ts.export(tmp_path / "f.vmfb", ts.jit(loss).trace(a).grad("a"), target="host")
    [gradient] = run_module(tmp_path / "f.vmfb", "main", [a], 1, tmp_path)
    slope = (loss(a + 1e-6 * step) - loss(a - 1e-6 * step)) / 2e-6
    assert_allclose(np.vdot(gradient, step), slope, rtol=1e-6)


def test_damaged_and_foreign_files_are_refused(small, tmp_path):
    generator = random.Random(0)
    bad = [b"", b"PK", generator.randbytes(5000), small + b"\n", small[1:]]
    bad += [small[:end] for end in range(1, len(small), len(small) // 100)]
    bits = [*generator.sample(range(8 * len(small)), 500), *range(-8 * 120, 0, 7)]
    for bit in bits:
        flipped = bytearray(small)
        flipped[bit // 8] ^= 1 << bit % 8
        bad.append(flipped)
    for data in bad:
        with pytest.raises(ts.ArtifactError):
            load(data)
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    with pytest.raises(ts.ArtifactError, match="arrays.npz.* not made by ts.export"):
        load(tmp_path / "arrays.npz")


def _function(document):
    return document["functions"]["main"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.update(format=3), "format version 3.*upgrade"),
        (lambda d: d.update(functions={}), "malformed"),
        (lambda d: d["variants"][0].update(architecture="riscv64"), "this CPU is"),
        (lambda d: d["variants"][0]["features"].append("AVX9"), "this CPU lacks AVX9"),
        (lambda d: d["variants"][0]["entries"].clear(), "malformed"),
        (lambda d: _function(d)["inputs"][0].update(dtype="object"), "malformed"),
        (lambda d: _function(d)["inputs"][0].update(shape=[["eval", "n", 1]]), "not a size"),
        (lambda d: _function(d)["inputs"].pop(), "each array once"),
        (lambda d: _function(d).update(results=7), "each array once"),
        (lambda d: d.update(padding=" " * (1 << 24)), "the limit is 16,777,216"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(small, change, words):
    with pytest.raises(ts.ArtifactError, match=words):
        load(rewritten(small, change))


def test_a_deeply_nested_manifest_is_refused(small):
    with pytest.raises(ts.ArtifactError, match="malformed"):
        load(rewritten(small, manifest=b"[" * 100_000))


def unloadable(data):
    """Spoil the identifier of IREE's own format, as a later release of it would."""
    return container.seal(data.replace(b"IREE", b"IRXX", 1))


def test_an_unloadable_module_is_compiled_again_or_says_what_to_install(small, tmp_path):
    outdated = rewritten(small, lambda document: document.update(convention="other"))
    for data in unloadable(small), outdated:
        assert_array_equal(load(data)([1, 2, 3]), [5, 7, 9])
    with pytest.raises(ts.ArtifactError, match="malformed graph"):
        load(rewritten(outdated, graphs=b'{"version": 1, "graphs": []}'))
    (tmp_path / "old.vmfb").write_bytes(unloadable(small))
    code = f"""{WITHOUT_COMPILER}
try:
    ts.runtime.load(sys.argv[1])
except ts.ArtifactError as error:
    print(error)
"""
    message = run_python(code, tmp_path / "old.vmfb")
    assert "iree-base-runtime==3.14" in message and "iree-base-compiler" in message


@on_x86
@pytest.mark.parametrize("version", [1, 2])
def test_each_fixture_runs_as_it_is_and_from_its_graphs(version):
    params = {"a": np.array([[2.0, 1.0], [5.0, 3.0]]), "shift": np.array(1.5)}
    x = np.array([[-1.0, 0.5], [-1.0, 0.25], [0.5, -2.0]])
    expected = ts.tree_leaves(fixture_function(params, x, 4))
    stored = (FIXTURES / f"version{version}.vmfb").read_bytes()
    for model in load(stored), load(unloadable(stored)):
        results = ts.tree_leaves(model["main"](params, x, steps=4))
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-12)
        if version == 2:
            u, plain = np.arange(1.0, 6.0), np.arange(1.0, 6.0)
            assert model["relax"](u, 20.0) == relax(plain, 20.0)
            assert_array_equal(u, plain)
            with pytest.raises(ValueError, match="-1.0 is negative"):
                model["relax"](u, -1.0)


def test_an_interrupted_export_leaves_the_old_file_whole(small, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "f.vmfb").write_bytes(small)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ts.export(tmp_path / "f.vmfb", ts.Program(ts.placeholder("x")), target="host")
    assert os.listdir(tmp_path) == ["f.vmfb"] and (tmp_path / "f.vmfb").read_bytes() == small


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"programs": {}}, ts.ArgumentError, "nothing to export"),
        ({"programs": ts.jit(abs)}, ts.ArgumentError, r"not a Program.*\.trace"),
        ({"programs": {"__init": ts.Program(1.0)}}, ts.ArgumentError, "cannot be named"),
        ({"sizes": []}, ts.ArgumentError, "sizes must be"),
        ({"sizes": [{"n": 1, "m": 2}]}, ts.ShapeError, "no size 'm'"),
        ({"sizes": [{}]}, ts.ShapeError, "size n"),
        ({"target": "gpu"}, ts.ArgumentError, "no target 'gpu'"),
        ({"path": "no/such/folder/f.vmfb"}, FileNotFoundError, "no/such/folder"),
    ],
)
def test_bad_exports_write_nothing(tmp_path, options, error, words):
    usual = {"path": tmp_path / "f", "programs": ts.Program(ts.placeholder("x", "n"))}
    with pytest.raises(error, match=words):
        ts.export(**usual | options)
    assert os.listdir(tmp_path) == []


@on_x86
def test_portable_picks_the_best_code_that_the_cpu_runs(path, monkeypatch):
    assert load(path).target == ("x86-64-v4" if "AVX512VL" in cpu.features() else "x86-64-v3")
    monkeypatch.setattr(cpu, "features", frozenset)
    model = load(path)
    assert model.target == "x86-64" and model["gradient"]([4.0]) == 0.25


def qemu(architecture):
    found = shutil.which(f"qemu-{architecture}-static") or shutil.which(f"qemu-{architecture}")
    return found or pytest.skip("qemu is not installed")


@on_x86
def test_an_old_cpu_runs_a_portable_file_and_refuses_a_newer_one(path, small, tmp_path):
    (tmp_path / "host.vmfb").write_bytes(small)
    code = """if True:
        import sys, tensmith.runtime as runtime
        model = runtime.load(sys.argv[1])
        print(model.target, model["gradient"]([1.0, 4.0]))
        try:
            runtime.load(sys.argv[2])
        except runtime.ArtifactError as error:
            print(error)
    """
    command = [qemu("x86_64"), "-cpu", "Nehalem", sys.executable, "-c", code]
    done = subprocess.run([*command, path, tmp_path / "host.vmfb"], capture_output=True, text=True)
    assert done.stdout.startswith("x86-64 [0.5  0.25]\n"), done.stderr
    assert "this CPU lacks AVX" in done.stdout


@on_x86
def test_a_file_for_aarch64_is_refused_here_and_runs_there(tmp_path):
    def f(a, x):
        return ts.scan(lambda y, row: (ts.tanh(a @ y + row), None), x[0], x)[0]

    program = ts.jit(f).trace(ts.Spec((5, 5)), ts.Spec(("n", 5)))
    ts.export(tmp_path / "arm.vmfb", program, target="aarch64")
    with pytest.raises(ts.ArtifactError, match="code for aarch64, and this CPU is x86_64"):
        load(tmp_path / "arm.vmfb")
    tool = os.environ.get("TENSMITH_AARCH64_RUN_MODULE")
    if not tool or not Path("/usr/aarch64-linux-gnu").exists():
        pytest.skip("TENSMITH_AARCH64_RUN_MODULE does not name an aarch64 iree-run-module")
    emulator = [qemu("aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    a, x = np.random.default_rng(0).normal(size=(2, 5, 5))
    [result] = run_module(tmp_path / "arm.vmfb", "main", [a, x], 1, tmp_path, emulator, tool)
    assert_allclose(result, f(a, x), rtol=1e-12)
