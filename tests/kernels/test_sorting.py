"""Sorting and searching, uncompiled and compiled, against Python's own stable sort."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.selection import argpartition, argselect, partition
from tensmith.frontend.primitives.sorting import argsort, searchsorted, sort
from tensmith.frontend.tracing import trace_closed, type_of
from tensmith.lowering.target import resolve_target
from tensmith.runtime import cpu
from tests.support.compiled import compile_graph, run_compiled
from tests.support.derivative_checks import check_derivatives

DTYPES = "bool i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()
M, N, R = map(sizes.symbol, "mnr")


def awkward(rng, shape, dtype, denormals=True):
    """Values with many ties, the extremes, both zeros, and NaNs of both signs."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        info, spread = np.finfo(dtype), rng.normal(size=shape)
        few = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, info.max, info.tiny, -info.tiny, 1]
        few += [info.tiny / 2, info.tiny / 4, -info.tiny / 2] * denormals
    else:
        info = np.iinfo(dtype)
        spread, few = rng.integers(info.min, info.max, shape, dtype), [info.min, info.max, 0, 1]
    return np.where(
        rng.random(shape) < 0.4, rng.choice(np.array(few, dtype), shape), spread.astype(dtype)
    )


def stable_order(x, descending):
    def order(row):
        sign = -1 if descending else 1
        return sorted(
            range(len(row)), key=lambda i: (1, 0) if row[i] != row[i] else (0, sign * row[i])
        )

    return np.array([order(row) for row in x.tolist()], np.int64).reshape(x.shape)


def every_way(*xs):
    return [f(x, descending) for x in xs for descending in (False, True) for f in (argsort, sort)]


def check(xs, results):
    found = iter(results)
    for x in xs:
        for descending in (False, True):
            order = stable_order(x, descending)
            np.testing.assert_array_equal(next(found), order)
            assert next(found).tobytes() == np.take_along_axis(x, order, -1).tobytes()


def test_every_dtype_in_rows_of_any_length():
    rng = np.random.default_rng(0)
    run = compile_graph(trace_closed(every_way, [Type((R, N), dtype) for dtype in DTYPES]))
    for shape in [(2, 0), (0, 3), (1, 1), (3, 2), (2, 17), (2, 32), (2, 33), (70, 65), (1, 1027)]:
        xs = [awkward(rng, shape, dtype) for dtype in DTYPES]
        check(xs, run(*xs))
        check(xs, every_way(*xs))
        # Integers in a narrow range, here at either end of their dtype, are counted instead.
        for end, near in ((np.min, np.add), (np.max, np.subtract)):
            close = [
                near(end(x), rng.integers(0, 9, shape, x.dtype))
                if x.size and x.dtype.kind in "iu"
                else x
                for x in xs
            ]
            check(close, run(*close))


def test_short_rows_of_known_length():
    rng = np.random.default_rng(1)
    kinds = [
        (2, "f8"),
        (3, "f4"),
        (5, "u8"),
        (7, "bool"),
        (8, "i1"),
        (13, "f8"),
        (16, "u4"),
        (17, "f8"),
    ]
    xs = [awkward(rng, (50, length), dtype) for length, dtype in kinds]
    check(xs, run_compiled(trace_closed(every_way, map(type_of, xs)), *xs))


LONG_ROWS = """
import numpy as np, tensmith as ts
from tests.kernels.test_sorting import awkward

run = ts.jit(lambda x: (ts.sort(x), ts.argsort(x))).trace(ts.Spec(("n",))).prepare(dynamic=True)
rng = np.random.default_rng(2)
for n in [0, 1, 4097, 32_768, 140_003]:
    up = np.arange(n, dtype=float)
    pipe = np.minimum(up, n - up)
    for x in [awkward(rng, n, float), rng.random(n), up, -up, up * 0, up % 3, pipe, np.roll(up, 1)]:
        values, order = run(x)
        assert (order == np.argsort(x, kind="stable")).all()
        assert values.tobytes() == x[order].tobytes()
"""


def test_threads_share_a_long_row_in_any_initial_order():
    environment = {**os.environ, "TENSMITH_NUM_THREADS": "3"}
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-c", LONG_ROWS], check=True, env=environment, cwd=root, timeout=200
    )


def hard_rows(rng, n, dtype):
    """Rows in the orders and with the ties that are hard for pivots, samples or shortened keys."""
    up = np.arange(n)
    rows = [up, -up, up * 0, up % 2, up % 37, np.minimum(up, n - up), up == 5, up != 5]
    rows = [row.astype(dtype) for row in rows] + [awkward(rng, n, dtype) for _ in range(3)]
    if np.dtype(dtype).itemsize == 8:
        # Clusters within clusters, which differ only in their last bits.
        scales = 1 << np.array([0, 3, 30, 61])
        rows.append((rng.integers(0, 4, (n, 4)) @ scales + (1 << 52)).view(dtype))
    if np.dtype(dtype).kind == "f":
        rows += [rng.choice(np.array(few, dtype), n) for few in ([np.inf, np.nan], [0.0, -0.0])]
    return np.stack(rows)


def by_rank(x, ranks):
    return [argselect(x, ranks), argpartition(x, ranks[:, :1]), partition(x, ranks[:, :1])]


def check_by_rank(x, ranks, results):
    order = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(results[0], np.take_along_axis(order, ranks, -1))
    for row, rank, positions, values in zip(x, ranks[:, 0], *results[1:], strict=True):
        levels = np.unique(row, return_inverse=True)[1]
        sides = np.sign(levels - np.sort(levels)[rank])
        np.testing.assert_array_equal(positions, np.argsort(sides, kind="stable"))
        assert values.tobytes() == row[positions].tobytes()


@pytest.mark.parametrize(
    ("target", "dtypes"),
    [("host", "f8 f4 u8 bool"), ("x86-64-v3", "f8 f4 i2"), ("x86-64", "f4")],
)
def test_sorting_and_selecting_at_each_vector_width(target, dtypes):
    def everything(ranks, *xs):
        return [y for x in xs for y in (argsort(x), sort(x), *by_rank(x, ranks))]

    if not cpu.can_run((found := resolve_target(target)).architecture, found.features):
        pytest.skip(f"this CPU is no {target}")
    rng, dtypes, rows = np.random.default_rng(7), dtypes.split(), 14
    types = [Type((rows, 3), np.int64), *(Type((rows, N), dtype) for dtype in dtypes)]
    run = compile_graph(trace_closed(everything, types), target=target)
    for n in [1, 2, 9, 31, 65, 128, 129, 257, 1000, 6007]:
        xs = [np.resize(hard_rows(rng, n, dtype), (rows, n)) for dtype in dtypes]
        ranks = np.stack([rng.permutation([0, rng.integers(n), n - 1]) for _ in range(rows)])
        found = iter(run(ranks, *xs))
        for x in xs:
            order = np.argsort(x, kind="stable")
            np.testing.assert_array_equal(next(found), order)
            assert next(found).tobytes() == np.take_along_axis(x, order, -1).tobytes()
            check_by_rank(x, ranks, [next(found) for _ in range(3)])
            if target == "host":
                check_by_rank(x, ranks, by_rank(x, ranks))


ON_ARM = """
#include <stdio.h>
#include "model.h"
static double x[5000], ordered[5000], parted[5000];
static int64_t order[5000];
int main(void) {
    size_t n = fread(x, 8, 5000, stdin);
    int status = model_main(n, x, ordered, order, parted);
    return status || !(fwrite(ordered, 8, n, stdout) * fwrite(order, 8, n, stdout)
        * fwrite(parted, 8, n, stdout));
}
"""


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64-static")),
    reason="needs a cross compiler and qemu",
)
def test_sorting_and_selecting_on_aarch64(tmp_path):
    def results(x):
        return ts.sort(x), ts.argsort(x), ts.partition(x, x.shape[0] // 3)

    program = ts.jit(results).trace(ts.Spec(("n",)))
    ts.export_c(tmp_path, program, target="aarch64")
    (tmp_path / "main.c").write_text(ON_ARM)
    build = ["aarch64-linux-gnu-gcc", "-static", "main.c", "libmodel.a", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    for x in hard_rows(np.random.default_rng(11), 4321, "f8")[-6:]:
        found = subprocess.check_output(
            ["qemu-aarch64-static", tmp_path / "a.out"], input=x.tobytes()
        )
        assert found == b"".join(result.tobytes() for result in results(x))


def test_statistics_of_long_rows_select_and_agree_with_numpy():
    def statistics(x, gaps):
        medians = np.median(x), np.median(x[1:], axis=0), np.median(gaps, 0), np.nanmedian(gaps, 0)
        quantiles = np.quantile(x, [0, 0.37, 1], 0), np.nanpercentile(gaps, 80, 0, method="lower")
        return *medians, *quantiles, np.partition(x, -7, 0)[-7], np.median(x[x > 0])

    rng = np.random.default_rng(8)
    x = rng.normal(size=(700, 3)).round(2)
    gaps = np.where(rng.random(x.shape) < [0, 0.01, 0.6], np.nan, x)
    for got, expected in zip(ts.jit(statistics)(x, gaps), statistics(x, gaps), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-14)
    graph = ts.jit(statistics).trace(x, gaps).graph
    assert not {"sort", "argsort"} & {node.primitive.name for node in graph.walk()}


def test_top_k_of_long_rows_breaks_ties_by_position():
    def tops(x):
        return [ts.top_k(x, k, 0, mode=mode).indices for mode in MODES for k in (1, 90)]

    x = np.random.default_rng(9).integers(0, 30, (600, 2)).astype(float)
    x[[3, 500], 0] = np.nan
    orders = [np.argsort(key, 0, kind="stable") for key in (-np.nan_to_num(x, nan=99), x)]
    for found in ts.jit(tops)(x), tops(x):
        for got, expected in zip(found, [o[:k] for o in orders for k in (1, 90)], strict=True):
            np.testing.assert_array_equal(got, expected)


MODES = ("largest", "smallest")


def test_derivatives_follow_selected_elements():
    x = np.random.default_rng(10).permutation(301) / 10
    check_derivatives(lambda x: [ts.partition(x * x, 1) ** 2], [x[:8].reshape(2, 4)])
    np.testing.assert_array_equal(ts.vmap(ts.grad(ts.median))(x[None])[0], x == 15)


def test_sorting_inside_a_loop():
    def medians(rows):
        return ts.scan(lambda c, row: (c + ts.sort(row[:5] + c)[2], ts.argsort(row)), 0.0, rows)

    rows = np.random.default_rng(3).normal(size=(6, 40))
    total, orders = ts.jit(medians)(rows)
    expected = 0.0
    for row in rows:
        expected += np.median(row[:5] + expected)
    assert total == expected
    np.testing.assert_array_equal(orders, np.argsort(rows))


def test_searchsorted():
    def both(*xs):
        return [searchsorted(*xs[i : i + 2], side) for i in range(0, len(xs), 2) for side in SIDES]

    dtypes, rng = ["f8", "f4", "u8", "i1", "bool"], np.random.default_rng(4)
    run = compile_graph(trace_closed(both, [Type((R, n), d) for d in dtypes for n in (N, M)]))
    for rows, n, m in [
        (1, 0, 3),
        (2, 5, 0),
        (0, 2, 2),
        (1, 1, 1),
        (3, 2, 9),
        (2, 64, 700),
        (5, 99, 8),
    ]:
        pairs = [
            (np.sort(awkward(rng, (rows, n), d, False)), awkward(rng, (rows, m), d, False))
            for d in dtypes
        ]
        found = iter(run(*[x for pair in pairs for x in pair]))
        for tables, values in pairs:
            for side in SIDES:
                expected = [np.searchsorted(*row, side) for row in zip(tables, values, strict=True)]
                np.testing.assert_array_equal(next(found), np.reshape(expected, values.shape))


SIDES = ("left", "right")


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_searchsorted_maps_over_either_operand(axes):
    rng = np.random.default_rng(5)
    stacks = np.sort(rng.normal(size=(3, 2, 6))), rng.normal(size=(3, 2, 4))
    arguments = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
    tables, values = (np.broadcast_to(x, y.shape) for x, y in zip(arguments, stacks, strict=True))
    expected = (tables[..., None, :] < values[..., None]).sum(-1)
    np.testing.assert_array_equal(ts.vmap(searchsorted, axes)(*arguments), expected)


@pytest.mark.parametrize("descending", [False, True])
def test_derivatives_follow_the_elements(descending):
    x = np.random.default_rng(6).normal(size=(2, 3, 5))
    check_derivatives(lambda x: [sort(x * x, descending) ** 2], [x])


def test_mistakes_are_named():
    with pytest.raises(ts.DTypeError, match="has no order"):
        sort(np.ones(2, complex))
    with pytest.raises(ts.ShapeError, match="at least one axis"):
        argsort(np.ones(()))
    with pytest.raises(ts.TensmithError, match="'left' or 'right'"):
        searchsorted(np.ones(2), np.ones(2), "middle")


@pytest.mark.parametrize("run", [lambda f: f, ts.jit], ids=["uncompiled", "compiled"])
def test_nan_sorts_last_both_ways_and_is_the_largest_for_top_k(run):
    def orders(x):
        tops = [ts.top_k(x, 4, mode=mode).indices for mode in ("largest", "smallest")]
        return ts.argsort(x), ts.argsort(x, descending=True), *tops, ts.sort(x, descending=True)

    *found, values = run(orders)(np.array([0.0, np.nan, 1.0, 3.0]))
    assert np.array(found).tolist() == [[0, 2, 3, 1], [3, 2, 0, 1], [1, 3, 2, 0], [0, 2, 3, 1]]
    np.testing.assert_array_equal(values, [3.0, 1.0, 0.0, np.nan])
