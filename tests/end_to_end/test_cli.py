"""The `tensmith` command."""

import json
import random
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensmith as ts
from tensmith.cli import literals, main
from tensmith.cli.programs import parse_input
from tensmith.runtime import manifest
from tests.support.processes import WITHOUT_COMPILER, run_python

MODEL = """\
import numpy as np

def loss(x, w, scale=2.0):
    return scale * np.sum((x @ w) ** 2)

def broken(x):
    return x @ np.ones(7)

def careless(x):
    return undefined
"""
X, W = np.arange(6.0).reshape(2, 3), np.array([1.0, -1.0, 0.5])
GRADIENTS = {"output_0": 4 * X.T @ (X @ W), "output_1": 4 * np.outer(X @ W, W)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "model.py").write_text(MODEL)
    np.save(folder / "x.npy", np.asfortranarray(X.astype(">f8")))
    np.save(folder / "w.npy", W.astype(np.float32))
    np.save(folder / "objects.npy", np.array([{}]))
    np.savez_compressed(folder / "both.npz", w=W.astype(">f4"), x=X)
    np.savez(folder / "only_w.npz", w=X)
    with zipfile.ZipFile(folder / "sheet.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        words = "compile model.py:loss --input w=f64[3] --input x=f64[n,3] --grad w,x"
        assert main([*words.split(), "--target", "host", "-o", "model.vmfb"]) == 0
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "words",
    [
        "w=w.npy x=x.npy",
        "both.npz",
        "--function main x=both.npz w=[1,-1,0.5]",
        "x=x.npy w=+1.,-1,.5",
    ],
)
def test_run_reads_inputs_in_any_order_and_byte_order(words, tmp_path):
    assert main(["run", "model.vmfb", *words.split(), "-o", str(tmp_path / "out.npz")]) == 0
    with np.load(tmp_path / "out.npz") as results:
        assert list(results) == list(GRADIENTS)
        for name, expected in GRADIENTS.items():
            assert_array_equal(results[name], expected)


def test_run_and_inspect_need_no_compiler():
    code = f"""{WITHOUT_COMPILER}
from tensmith.cli import main
sys.exit(main(["run", "model.vmfb", "both.npz"]) or main(["inspect", "model.vmfb"]))
"""
    output = run_python(code)
    assert output.startswith(f"output_0 = {GRADIENTS['output_0']}")
    assert output.endswith("main(x: f64[n,3], w: f64[3]) -> (f64[3], f64[n,3])\n  for all sizes")


def test_inspect_prints_the_manifest(capsys):
    assert main(["inspect", "model.vmfb", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["format"] == manifest.FORMAT
    assert document["functions"]["main"]["inputs"][0]["shape"] == ["n", 3]


def test_the_cache_is_shown_and_cleared(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path))
    (tmp_path / f"{'0' * 64}.tensmith").write_bytes(bytes(10))
    assert main(["cache", "info"]) == 0 and "entries: 1\nbytes: 10\n" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compile model.py -o f", "not of the form FILE.py:NAME"),
        ("compile absent.py:f -o f", "error: 'absent.py': "),
        ("compile model.py:absent -o f", "defines no 'absent'"),
        ("compile model.py:loss -i x=f64[3] -o f", "needs the type of 'w'"),
        ("compile model.py:loss -i y=f64[3] -o f", "no parameter 'y'"),
        ("compile model.py:loss -i x=f16[3] -o f", "'f16' is not a dtype"),
        ("compile model.py:loss -i x=f64[-1] -o f", "the size '-1'"),
        ("compile model.py:loss -i x=f64[3] -i w=f64[3] --size n -o f", "as in n=8"),
        ("compile model.py:broken -i x=f64[3] -o f", "model.py:7"),
        ("compile model.py:careless -i x=f64[3] -o f", "NameError"),
        ("inspect model.py", "not a tensmith artifact"),
        ("run model.vmfb x=x.npy", "input 'w' is missing"),
        ("run model.vmfb both.npz x=x.npy", "'x' was given twice"),
        ("run model.vmfb y=x.npy", "no input 'y'"),
        ("run model.vmfb x.npy", "say which input"),
        ("run model.vmfb x=w.npy w=w.npy", "must have the shape (n, 3)"),
        ("run model.vmfb x=objects.npy", "cannot be read as arrays"),
        ("run model.vmfb x=model.py", "not a .npy or .npz file"),
        ("run model.vmfb both.npz -f other", "no function 'other'"),
        ("run model.vmfb both.npz -o out.npy", "holds one array"),
        ("run model.vmfb both.npz -o out.csv", "the formats are .npz, and .npy"),
        ("run model.vmfb both.npz -o out.MAT", "cannot be written as .mat"),
        ("run model.vmfb x=only_w.npz w=w.npy", "holds the arrays ['w'], and none is named 'x'"),
        ("run model.vmfb x=sheet.xlsx", "not a .npy or .npz file"),
        ("run model.vmfb sheet.xlsx", "not a .npy or .npz file"),
        ("run model.vmfb w=[1 2 3]", "put quotes around text that has spaces"),
        ("run model.vmfb w=1 2 3", "quote text that has spaces"),
        ("run model.vmfb w=[1;2;3]", "'1;2;3' is not a number"),
        ("run model.vmfb w=1,000", "a group of thousands"),
        ("run model.vmfb w=[1,...,3]", "left out"),
        ("run model.vmfb w=", "it is empty"),
        ("run model.vmfb w=1.npy", "'1.npy': No such file"),
        ("compile model.py:loss -i x=f64[None,None] -o f", "give each axis a name"),
        ("compile model.py:loss -i x=f64[1,000] -o f", "a group of thousands"),
    ],
)
def test_a_failure_is_one_line(words, message, capsys):
    assert main(words.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("tensmith: error: ") and message in line


@pytest.mark.parametrize(("words", "status"), [("", 2), ("run", 2), ("run --help", 0)])
def test_usage(words, status, capsys):
    with pytest.raises(SystemExit) as caught:
        main(words.split())
    output, errors = capsys.readouterr()
    assert caught.value.code == status
    assert errors.count("\n") == 1 if status else "--function" in output


def test_input_types_parse_or_are_refused():
    assert parse_input(" é = complex64 [ n , 3, ] ") == ("é", ts.Spec(("n", 3), np.complex64))
    assert parse_input("x=i8") == parse_input("x=int8[]") == ("x", ts.Spec((), np.int8))
    generator, accepted = random.Random(0), 0
    for _ in range(2000):
        text = list("x=f64[n,3]")
        text[generator.randrange(10)] = generator.choice(["", "9" * 30, *"[],=-.n0² \n\0é"])
        try:
            accepted += parse_input("".join(text))[1].dtype == np.float64
        except ts.ArgumentError as error:
            assert "--input" in str(error)
    assert 0 < accepted < 1000


def test_dump_writes_each_stage_in_order(tmp_path):
    words = "compile model.py:loss -i w=f64[3] -i x=f64[n,3] --size n=2 --target host"
    places = ["-o", str(tmp_path / "model.vmfb"), "--dump", str(tmp_path / "stages")]
    assert main([*words.split(), *places]) == 0
    first, *passes, schedule, last = sorted((tmp_path / "stages").iterdir())
    assert "stablehlo.multiply" in first.read_text()
    assert all("f64[2,3]" in graph.read_text() for graph in passes)
    assert "model.py:4" in schedule.read_text()
    assert "llvm.func" in last.read_text()


@pytest.mark.parametrize(
    "value",
    [
        [1.0, 0.5, -2.25e-30],
        [[1, -20], [300, 4]],
        [np.inf, -np.inf, np.nan],
        [True, False],
        [1 + 2j, -0.5 - 10.25j, 3j, complex(np.nan, np.inf)],
        [[[1.5]], [[-2.0]]],
        [7],
        [],
        -3,
        1e-7,
        1 - 2j,
        True,
    ],
    ids=str,
)
def test_numbers_are_read_as_python_and_numpy_print_them(value):
    array = np.array(value)
    texts = [repr(value), str(array), repr(array), repr(array[()]), repr(list(array.ravel()))]
    for text, expected in zip(texts, [array] * 4 + [array.ravel()], strict=True):
        assert_array_equal(np.array(literals.parse(text)), expected, text, strict=True)


def test_numbers_are_read_as_people_type_them():
    typed = {"+5": 5, "1,2": [1, 2], "1 -2": [1, -2], "(1,)": [1], "[1, 2,]": [1, 2], "−1E3": -1e3}
    typed |= {"[true, -Infinity]": [True, -np.inf], "1_000": 1000, "1 + 2j": 1 + 2j}
    assert {text: repr(literals.parse(text)) for text in typed} == {
        text: repr(value) for text, value in typed.items()
    }
    for text in "[1,5 2,5]", "[1,,2]", "1-2", "1.2.3", "[1)", "1/2", "1 - 2", "[" * 999, "1 000":
        with pytest.raises(ValueError):
            literals.parse(text)
