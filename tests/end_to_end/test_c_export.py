"""`export_c`: libraries that a C program links with libm alone."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from tensmith.cli import main
from tensmith.lowering.c import build, wrapper
from tensmith.runtime import cpu

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
CALLER = r"""
#include <pthread.h>
#include <stdio.h>
#include "first.h"
#include "second.h"

static void *work(void *slot) {
  double *value = (double *)slot, x[500], out[500], total = 0;
  for (int i = 0; i < 500; i++) x[i] = *value;
  for (int turn = 0; turn < 200; turn++) {
    if (first_sums(500, x, out)) return 0;
    total += out[499];
  }
  *value = total / 200;
  return 0;
}

int main(void) {
  const double x[3] = {1, 2, 4}, z[2] = {3, 4};
  const int32_t k = 2;
  const bool flag = true;
  double out[3] = {0}, w[2];
  volatile double tiny = 1e-300;
  int status = first_sums(3, x, out);
  printf("%d %g %g %g\n", status, out[0], out[1], out[2]);
  status = first_int_e_(&k, z, &flag, w);
  printf("%d %g %g\n", status, w[0], w[1]);
  status = second_main(3, x, out);
  printf("%d %g %g %g\n", status, out[0], out[1], out[2]);
  printf("%d %d %d %d %d\n", first_sums(-1, x, out) == FIRST_BAD_SIZES,
         first_sums(0, 0, 0) == FIRST_BAD_SIZES, first_sums(INT64_MAX, x, out) == FIRST_BAD_SIZES,
         first_sums(3, 0, out) == FIRST_NULL_BUFFER, second_main(2, x, out) == SECOND_BAD_SIZES);
  printf("%d\n", tiny * 1e-20 > 0);
  pthread_t threads[4];
  double values[4] = {1, 2, 3, 4};
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, &values[i]);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
  printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
}
"""
EXPECTED = ["0 4 12 28", "0 -8 6", "0 3 12 48", "1 1 1 1 1", "1", "500 2000 4500 8000"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    x = ts.placeholder("x", ("n",))
    k, z = ts.placeholder("int", (), np.int32), ts.placeholder('*/ "é\n??/', (), complex)
    flag = ts.placeholder("ínt", (), bool)
    programs = {
        "sums": ts.Program(ts.cumsum(x) * ts.max(x)),
        "int é*/": ts.Program(ts.where(flag, z * k * 1j, 0)),
    }
    ts.export_c(folder, programs, name="first")
    (folder / "cubes.py").write_text("def f(x):\n    return (x**3).sum()\n")
    words = "--input x=f64[n] --grad x --size n=1 --size n=3 --emit c --name second --target host"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        assert main(["compile", f"{folder}/cubes.py:f", *words.split(), "-o", str(folder)]) == 0
    (folder / "caller.c").write_text(CALLER)
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -pthread -L. -lfirst -lsecond -lm"
    subprocess.run(["cc", "caller.c", *flags.split()], cwd=folder, check=True)
    return folder


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=240).stdout


def test_two_libraries_link_into_one_program(folder):
    assert output(folder / "a.out").splitlines() == EXPECTED


def test_every_global_symbol_starts_with_the_name(folder):
    lines = output("nm", "-g", "--defined-only", folder / "libfirst.a").splitlines()
    symbols = [line.split()[2] for line in lines if len(line.split()) == 3]
    assert "first_sums" in symbols and all(symbol.startswith("first_") for symbol in symbols)


def test_names_stay_text_in_the_header(folder):
    header = (folder / "first.h").read_text(encoding="ascii")
    assert "int first_sums(int64_t dim_n, const double *in_x, double *out_0);" in header
    assert r'"*\u002f \"\u00e9\n?\u003f\u002f", c128[]' in header


@pytest.mark.skipif(
    not shutil.which("qemu-x86_64-static") or "AVX2" not in cpu.features(), reason="needs qemu"
)
def test_an_old_cpu_runs_the_portable_library_and_is_refused_by_the_other(folder):
    lines = output("qemu-x86_64-static", "-cpu", "qemu64", folder / "a.out").splitlines()
    assert lines == [*EXPECTED[:2], "3 4 12 28", *EXPECTED[3:]]


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64-static")),
    reason="needs a cross compiler and qemu",
)
def test_a_library_for_aarch64(tmp_path):
    ts.export_c(tmp_path, ts.Program(ts.sum(ts.sqrt(ts.placeholder("x", "n")))), target="aarch64")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\n'
        "int main(void) { double x[3] = {1, 4, 9}, y;"
        '  int status = model_main(3, x, &y); printf("%d %g", status, y); }'
    )
    build = ["aarch64-linux-gnu-gcc", "-static", "main.c", "libmodel.a", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert output("qemu-aarch64-static", tmp_path / "a.out") == "0 6"


def test_a_library_that_differs_from_the_module_is_not_written(tmp_path, monkeypatch):
    text = wrapper._text
    monkeypatch.setattr(
        wrapper, "_text", lambda name: text(name).replace("library->exports.kernels[0]", "(void)")
    )
    with pytest.raises(ts.CompileError, match="'main' gives other results"):
        ts.export_c(tmp_path, ts.Program(ts.placeholder("x") * 3), target="host")
    assert os.listdir(tmp_path) == []


def test_a_library_that_cannot_be_loaded_is_written_with_a_warning(tmp_path, monkeypatch):
    """The loader refuses it, as it does every file in a temporary folder that is `noexec`."""
    monkeypatch.setattr(build.Build, "shared_library", lambda _: tmp_path / "refused.so")
    with pytest.warns(UserWarning, match="was not fully checked: it cannot be loaded here"):
        ts.export_c(tmp_path, ts.Program(ts.placeholder("x") * 3), name="triple", target="host")
    assert (tmp_path / "libtriple.a").exists()


def test_bad_names_and_missing_tools_are_refused(tmp_path, monkeypatch):
    program = ts.Program(ts.placeholder("x"))
    with pytest.raises(ts.ArgumentError, match="cannot be named '../x'"):
        ts.export_c(tmp_path, program, name="../x")
    with pytest.raises(ts.ArgumentError, match="both be model_a_b"):
        ts.export_c(tmp_path, {"a b": program, "a.b": program})
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ts.CompileError, match="'no-such-compiler', which was not found"):
        ts.export_c(tmp_path, program)
