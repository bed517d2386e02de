"""Sorting and searching, uncompiled and compiled, against Python's own stable sort."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.sorting import argsort, searchsorted, sort
from tensmith.frontend.tracing import trace_closed, type_of
from tests.support.compiled import compile_graph, run_compiled
from tests.support.derivative_checks import check_derivatives

DTYPES = "bool i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()
M, N, R = map(sizes.symbol, "mnr")


def awkward(rng, shape, dtype):
    """Values with many ties, the extremes, both zeros, and NaNs of both signs."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        info, spread = np.finfo(dtype), rng.normal(size=shape)
        few = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, info.max, info.tiny, -info.tiny, 1]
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
for n in [0, 1, 2048, 2049, 4097, 9001, 200_003]:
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
        pairs = [(np.sort(awkward(rng, (rows, n), d)), awkward(rng, (rows, m), d)) for d in dtypes]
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
