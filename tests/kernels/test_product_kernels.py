"""The contraction kernel below the graph: every kind of plan, on any strides and sizes.

Operands hold small whole numbers, so every order of summation gives exactly NumPy's result. They
are views into NaN, so an element that is read by mistake spoils it.
"""

import dataclasses
import itertools
import math
import shutil
import string
import subprocess

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.graph import Type
from tensmith.frontend.sizes import symbol
from tensmith.lowering.codegen.builder import Buffer
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.kernels.products import contraction, search
from tensmith.lowering.kernels.products.dot import dot
from tensmith.lowering.kernels.products.matmul import matmul
from tensmith.lowering.kernels.products.plan import BATCH, COLUMNS, SUMMED, A, B, Kind
from tensmith.lowering.kernels.products.tiles import multiplier
from tensmith.lowering.target import resolve_target
from tests.support import compiled

HOST = resolve_target("host")
# Tiny caches make many blocks of small operands. LLVM splits vectors too wide for the host.
CRAMPED = dataclasses.replace(HOST, l1_bytes=4096, l2_bytes=32768, l3_bytes=65536)
GEOMETRIES = {
    "host": CRAMPED,
    "sse2": dataclasses.replace(CRAMPED, vector_bytes=16, registers=16, fma=False),
    "neon": dataclasses.replace(CRAMPED, vector_bytes=16, registers=32),
    "avx512": dataclasses.replace(CRAMPED, vector_bytes=64, registers=32),
}


def whole_numbers(rng, shape, dtype):
    parts = rng.integers(-4, 5, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(
        dtype
    )


def random_view(rng, shape, dtype):
    """Return a flat array, and a view of it that may be padded, reversed or broadcast."""
    odd = rng.random() < 0.3
    padded = [size + int(odd and rng.random() < 0.4) for size in shape]
    flat = np.full(math.prod(padded) + 64, np.nan if np.dtype(dtype).kind in "fc" else 99, dtype)
    view = flat[32:-32].reshape(padded)[(*map(slice, shape), ...)]
    view[...] = whole_numbers(rng, shape, dtype)
    if odd and shape:
        axis = rng.integers(len(shape))
        view = np.flip(view, axis) if rng.random() < 0.5 else np.broadcast_to(view[:1], shape)
    return flat, view


def random_product(rng, dtype):
    """Return the labels of a, b and the result, and `random_view`s of a and b."""
    pool = [(2,), (1, 2, 3, 4), (3, 5, 8, 16), (2, 9, 33, 70, 130)][rng.integers(4)]
    labels, extent = itertools.count(), {}
    while not 0 < math.prod(extent.values()) < 1_500_000 or not extent:
        most = {1: 7, 4: 4, 5: 3}[len(pool)]
        groups = [[next(labels) for _ in range(rng.integers(n))] for n in (3, most, most, most)]
        extent = {label: int(rng.choice(pool)) for group in groups for label in group}
    axes, last = [], rng.integers(8)
    for own in ((0, 1, 3), (0, 2, 3), (0, 1, 2)):
        order = sorted(rng.permutation(own), key=lambda group: group == last)
        term = [label for group in order for label in groups[group]]
        axes.append(tuple(map(int, rng.permutation(term) if last > 5 else term)))
    return axes, [random_view(rng, [extent[label] for label in term], dtype) for term in axes[:2]]


def reference(axes, views):
    letter = dict(zip({*axes[0], *axes[1]}, string.ascii_letters, strict=False))
    a, b, out = ("".join(letter[label] for label in term) for term in axes)
    return np.einsum(f"{a},{b}->{out}", *views, optimize=True)


def features(kind):
    return {
        ("vector", kind.vector),
        ("a", kind.packing[A]),
        ("b", kind.packing[B]),
        ("scattered", kind.scattered),
        *(("tabled", group, flag) for group, flag in enumerate(kind.tabled)),
    }


def check_random_products(monkeypatch, geometry, dtype, count, seed=0):
    """Compile products with plans that are new rather than best, and return what those used."""
    rng, seen = np.random.default_rng([seed, count, np.dtype(dtype).num]), set()
    products = [random_product(rng, dtype) for _ in range(count)]
    expected = [reference(axes, [view for _, view in views]) for axes, views in products]

    def choose(k, groups, dtype, conjugate):
        plans = search.candidates(groups, dtype, k.target, k.threaded)
        plan = max(plans, key=lambda plan: (len(features(plan.kind) - seen), rng.random()))
        seen.update(features(plan.kind))
        return plan

    def write(k, operands, results):
        flats = iter(operands)
        for (axes, views), result in zip(products, results, strict=True):
            buffers = []
            for flat, view in views:
                start = (view.ctypes.data - flat.ctypes.data) // flat.itemsize
                strides = tuple(stride // flat.itemsize for stride in view.strides)
                buffers.append(Buffer(next(flats).pointer + start, view.shape, strides))
            dot(k, buffers, [result], a_axes=axes[0], b_axes=axes[1], out_axes=axes[2])

    monkeypatch.setattr(contraction, "_choose", choose)
    monkeypatch.setattr(compiled, "resolve_target", GEOMETRIES.get)
    arrays = [flat for _, views in products for flat, _ in views]
    found = compiled.run_kernel(write, arrays, [Type(x.shape, dtype) for x in expected], geometry)
    for (axes, views), ours, theirs in zip(products, found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, f"{axes} {[view.shape for _, view in views]}")
    return seen


def test_every_kind_of_plan(monkeypatch):
    seen = check_random_products(monkeypatch, "host", np.float64, 60)
    assert seen >= {("vector", group) for group in (BATCH, COLUMNS, SUMMED)}
    assert seen >= {("a", "rows"), ("b", "copy"), ("b", "transpose"), ("b", "gather")}
    assert seen >= {("scattered", True), *(("tabled", group, True) for group in range(4))}


@pytest.mark.parametrize(
    ("geometry", "dtype"),
    [
        ("host", np.complex128),
        ("host", np.float32),
        ("host", np.int8),
        ("sse2", np.uint64),
        ("neon", np.complex64),
        ("avx512", np.float32),
    ],
)
def test_other_dtypes_and_vector_widths(monkeypatch, geometry, dtype):
    assert check_random_products(monkeypatch, geometry, dtype, 10)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_matmul_with_run_time_sizes(dtype):
    def write(k, operands, results):
        a, b, at, bt, start = operands
        for c in results:
            with k.loop(c.shape[0]) as i, k.loop(c.shape[1]) as j:
                c[i, j] = start[i, j]
        matmul(k, a, b, results[0])
        matmul(k, at.T, b, results[1], alpha=-1, accumulate=True, conjugate_a=True)
        with k.parallel(2) as task, k.when(task == 1):
            matmul(k, bt, at, results[2].T, alpha=start[0, 0], accumulate=True, conjugate_b=True)

    m, n, depth = map(symbol, "mnk")
    shapes = (m, depth), (depth, n), (depth, m), (n, depth), (m, n)
    types = [Type(shape, dtype) for shape in shapes]
    run, rng = compiled.compile_kernel(write, types, types[-1:] * 3), np.random.default_rng(0)
    for m, n, depth in [(1, 1, 1), (3, 3, 0), (5, 2, 7), (7, 13, 5), (131, 517, 300), (700, 9, 40)]:
        a, b, c = (whole_numbers(rng, shape, dtype) for shape in [(m, depth), (depth, n), (m, n)])
        expected = [a @ b, c - a.conj() @ b, c + c[0, 0] * a.conj() @ b]
        for ours, theirs in zip(run(a, b, a.T, b.T, c), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def machine_code(monkeypatch, write, target):
    """Return the ELF file for a kernel that this CPU may be unable to run."""

    class Compiled(Exception):
        pass

    def stop(source):
        raise Compiled(compile_module(source))

    monkeypatch.setattr(compiled, "compile_module", stop)
    types = [Type((300, 300), np.float32)] * 2
    with pytest.raises(Compiled) as caught:
        compiled.compile_kernel(write, types, types[:1], target)
    (module,) = caught.value.args
    return module[module.index(b"\x7fELF") :]


@pytest.mark.parametrize(("target", "machine"), [("x86-64", 62), ("aarch64", 183)])
def test_other_cpus_compile(monkeypatch, target, machine):
    def write(k, operands, results):
        (a, b), (c,) = operands, results
        matmul(k, a.T, b.T, c)
        matmul(k, a[:12, :16], b[:16, :16], c[:12, :16])

    assert machine_code(monkeypatch, write, target)[18] == machine


@pytest.mark.skipif(HOST.architecture != "x86_64" or not shutil.which("objdump"), reason="objdump")
@pytest.mark.parametrize(("target", "tile"), [("x86-64-v3", (6, 2)), ("x86-64-v4", (8, 3))])
def test_inner_loops_keep_their_sums_in_registers(monkeypatch, tmp_path, target, tile):
    """Left alone, LLVM spills the sums, and adds to each row's pointer in every step."""

    def write(k, operands, results):
        kind = Kind(COLUMNS, k.target.lanes(np.float64), *tile, ("", ""), False, (False,) * 4)
        results[0].pointer.cast(np.int64)[0] = multiplier(k, kind, np.dtype(np.float64), False)

    (tmp_path / "code").write_bytes(machine_code(monkeypatch, write, target))
    lines = subprocess.check_output(["objdump", "-d", tmp_path / "code"], text=True).splitlines()
    products = [i for i, line in enumerate(lines) if "vfmadd" in line]
    loop = list(itertools.takewhile(lambda line: "\tj" not in line, lines[products[0] :]))
    assert len(products) == math.prod(tile)
    assert not [line for line in loop if "mm" in line and ("(%rsp)" in line or "(%rbp)" in line)]
    assert sum("\tadd" in line for line in loop) <= 3


def test_a_matrix_by_its_own_transpose():
    def products(a, b):
        alike = a @ a.T, a.T @ a, (a.T @ a).T * 2, a[::-2] @ a[::-2].T, b @ b.T
        return *alike, a[:257] @ a[:257], a[:300] @ a[:301].T, a[:300] @ a[:600:2].T

    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, (601, 257), np.float64), whole_numbers(rng, (193, 128), np.float32)
    for ours, theirs in zip(ts.jit(products)(a, b), products(a, b), strict=True):
        np.testing.assert_array_equal(ours, theirs)
