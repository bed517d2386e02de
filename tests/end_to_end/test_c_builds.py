"""A C library in other people's builds: CMake, pkg-config, Fortran, ctypes, and with threads."""

import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
LONG = "a name that is far longer than the sixty-three letters that Fortran allows, "
N = 200
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(user CXX Fortran)
find_package(model CONFIG REQUIRED)
add_executable(from_cxx main.cpp)
target_link_libraries(from_cxx model::model)
add_executable(from_fortran main.f90 ${model_FORTRAN_SOURCE})
target_compile_options(from_fortran PRIVATE -std=f2008 -Wall -Werror)
target_link_libraries(from_fortran model::model_static)
"""
CXX = r"""
#include <cstdio>
#include "model.h"
int main() {
  const double x[2][3] = {{1, 2, 3}, {4, 5, 6}}, w[3] = {1, 10, 100};
  double y[2];
  const int status = model_apply(2, x[0], w, y);
  std::printf("%d %g %g", status, y[0], y[1]);
}
"""
FORTRAN = """
program user
  use, intrinsic :: iso_c_binding
  use model
  implicit none
  real(c_double) :: x(3, 2) = reshape([1, 2, 3, 4, 5, 6], [3, 2]), y(2), unused(1)
  complex(c_double_complex) :: z
  if (model_set_threads(2) /= MODEL_OK) stop 1
  if (model_apply(2_c_int64_t, x, [1d0, 1d1, 1d2], y) /= MODEL_OK) stop 2
  if (model_apply(-1_c_int64_t, x, [1d0, 1d0, 1d0], unused) /= MODEL_BAD_SIZES) stop 3
  if (model_turn((3d0, 4d0), logical(.true., c_bool), z) /= MODEL_OK) stop 4
  print '(4i5)', nint(y), nint(real(z)), nint(aimag(z))
end program
"""
THREADED = r"""
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "model.h"
enum { N = 200 };
static double a[N * N], alone[N * N];

static void *differs(void *result) {
  for (int turn = 0; turn < 5; turn++) {
    if (model_square(a, result) || memcmp(result, alone, sizeof alone)) return result;
  }
  return 0;
}

int main(int count, char **words) {
  static double results[2][N * N];
  void *other;
  pthread_t thread;
  for (int i = 0; i < N * N; i++) a[i] = 1.0 / (1 + i % 97);
  if (model_square(a, alone) || model_set_threads(0) != MODEL_BAD_SIZES) return 1;
  if (model_set_threads(2)) return 2;
  pthread_create(&thread, 0, differs, results[0]);
  if (model_set_threads(3) || differs(results[1])) return 3;
  pthread_join(thread, &other);
  if (other) return 4;
  int status = 0;
  if (count > 1 && !strcmp(words[1], "fork")) {
    if (!fork()) return differs(results[0]) || model_set_threads(2) || differs(results[0]);
    wait(&status);
  }
  printf("same %d", status);
}
"""


def needs(*programs):
    absent = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {absent}")


def square():
    a = ts.placeholder("a", (N, N))
    return ts.Program(a @ a)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    x, w = ts.placeholder("x", ("n", 3)), ts.placeholder("w", (3,))
    z, flag = ts.placeholder("z", (), complex), ts.placeholder("Z", (), bool)
    awkward = ts.placeholder("x\n! & \\", ("n", "N"), np.uint8)
    programs = {
        "apply": ts.Program(x @ w),
        "turn": ts.Program(ts.where(flag, z * 1j, z)),
        "square": square(),
        "APPLY": ts.Program(awkward.reshape(-1)),
        LONG * 2: ts.Program(w),
        LONG * 2 + "too": ts.Program(-w),
    }
    written = tmp_path_factory.mktemp("export") / "first place"
    ts.export_c(written, programs, target="host", shared=True)
    return written.rename(written.with_name("moved"))


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@needs("cmake", "c++", "gfortran")
def test_a_cmake_project_in_cxx_and_fortran(folder, tmp_path):
    for name, text in {"CMakeLists.txt": CMAKE_LISTS, "main.cpp": CXX, "main.f90": FORTRAN}.items():
        (tmp_path / name).write_text(text)
    output("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={folder}", cwd=tmp_path)
    output("cmake", "--build", "build", cwd=tmp_path)
    assert output(tmp_path / "build" / "from_cxx") == "0 321 654"
    assert output(tmp_path / "build" / "from_fortran").split() == ["321", "654", "-4", "3"]


@needs("pkg-config")
def test_threads_change_no_bit_also_in_a_forked_child(folder, tmp_path):
    places = {"PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    flags = output("pkg-config", "--cflags", "--libs", "model", env=os.environ | places).split()
    (tmp_path / "main.c").write_text(THREADED)
    output("cc", "main.c", *flags, cwd=tmp_path)
    assert output(tmp_path / "a.out", "fork", env=os.environ | places) == "same 0"


def test_thread_sanitizer_finds_no_race(tmp_path, monkeypatch):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    # Old sanitizers cannot run where addresses are placed as widely as new kernels place them.
    run = ["setarch", "-R", tmp_path / "a.out"]
    probe = subprocess.run(["cc", "-fsanitize=thread", "empty.c"], cwd=tmp_path)
    if probe.returncode or not shutil.which("setarch") or subprocess.run(run).returncode:
        pytest.skip("needs ThreadSanitizer")
    monkeypatch.setenv("CC", "cc -fsanitize=thread -g")
    with pytest.warns(match="not fully checked: it cannot be loaded here"):
        ts.export_c(tmp_path, {"square": square()}, target="host")
    (tmp_path / "main.c").write_text(THREADED)
    output("cc", "-fsanitize=thread", "main.c", "libmodel.a", "-lm", "-pthread", cwd=tmp_path)
    assert output(*run) == "same 0"


def test_ctypes_loads_the_shared_library(folder):
    library = ctypes.CDLL(folder / "libmodel.so")
    x, w, y = np.arange(12.0).reshape(4, 3), np.array([1.0, -2.0, 0.5]), np.empty(4)
    assert library.model_apply(ctypes.c_int64(4), x.ctypes, w.ctypes, y.ctypes) == 0
    assert y.tolist() == (x @ w).tolist()
    assert not hasattr(library, "model__workers")


def test_helpers_start_on_request_and_end_with_the_library(folder):
    code = """
        import ctypes, _ctypes
        count = lambda: len(os.listdir("/proc/self/task"))
        library, before = ctypes.CDLL(sys.argv[1]), count()
        a, b = np.ones((2, 200, 200))
        library.model_square(a.ctypes, b.ctypes)
        counts = [count() - before]
        library.model_set_threads(4), library.model_square(a.ctypes, b.ctypes)
        counts.append(count() - before)
        _ctypes.dlclose(library._handle)
        __import__("time").sleep(0.1)
        print(counts, count() - before, b.min(), b.max())
    """
    assert run_python(code, folder / "libmodel.so") == "[0, 3] 0 200.0 200.0"


def test_an_exported_function_keeps_a_name_that_the_library_wants(tmp_path):
    (tmp_path / "libmodel.so").write_bytes(b"left by an earlier export")
    with pytest.warns(match="libmodel.so is from an earlier export"):
        ts.export_c(tmp_path, {"set_threads": ts.Program(ts.placeholder("x"))}, target="host")
    header = (tmp_path / "model.h").read_text()
    assert "int model_set_threads(const double *in_x, double *out_0);" in header
    assert "int model_set_threads_(int n);" in header
