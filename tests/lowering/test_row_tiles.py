"""Chains of passes that run tile by tile: their results, their memory, and what is left whole."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.frontend.tracing import evaluate
from tensmith.lowering.pipeline import lower
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import resolve_target
from tensmith.runtime import abi
from tests.support.compiled import compile_graph
from tests.support.eager_tiles import eager_tiles
from tests.support.random_programs import compile_together, generate, mismatch

HOST = resolve_target("host")
normal = np.random.default_rng(0).standard_normal


def distances(centres, x):
    return np.sum((x[:, None] - centres) ** 2, axis=-1)


def nearest(centres, x):
    return np.argmin(distances(centres, x), axis=1)


def nearest_by_product(centres, x):
    return np.argmin(np.sum(centres**2, axis=1) - 2 * x @ centres.T, axis=1)


def neighbours(centres, x):
    table = distances(centres, x)
    return np.take_along_axis(table, np.argsort(table, axis=1)[:, :3], axis=1)


def spread(centres, x):
    return ts.value_and_grad(lambda c: np.sum(np.min(distances(c, x), axis=1)))(centres)


def jacobians(centres, x):
    def project(point):
        turned = np.cos(point[0]) * point[1:4] + np.cross(point[1:4], point[3:6]) * centres[0, 0]
        return turned[:2] / np.sqrt(9 + np.sum(turned**2)) * np.tanh(np.sum(point))

    return ts.vmap(ts.jacfwd(project))(x)


def in_two_rounds(centres, x):
    """The second round needs a total over all rows of the first, and one result is turned."""
    weights = np.exp(-distances(centres, x) / 9)
    weights = weights / weights.sum(axis=1, keepdims=True)
    balanced = np.log(weights / weights.sum(axis=0))
    return (balanced - balanced.max(axis=1, keepdims=True)).T @ x, np.cumsum(weights, axis=1).T


def among_themselves(centres, x):
    table = distances(np.tanh(x), np.tanh(x))
    return np.sort(table, axis=1)[:, :2], np.prod(1 + table.min(axis=1)), table.max(axis=0)


SEARCHES = [nearest, nearest_by_product, neighbours, spread, jacobians]


def every_kind(centres, x):
    kinds = *SEARCHES, in_two_rounds, among_themselves
    return [f(centres + shift, x) for shift, f in enumerate(kinds)]


def assert_close(got, expected):
    for a, b in zip(ts.tree_leaves(got), ts.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-10)


def scratch_bytes(f, *types, **bound):
    graph = ts.jit(f).trace(*map(ts.Spec, types)).graph
    need = lower({"main": graph}, HOST, public=False).accounts["main"].routine.callee.need
    return sizes.substitute(need, {abi.WORKERS_SYMBOL: 2, **bound})


@pytest.mark.parametrize("rows", [1009, 1024])
def test_results_are_numpy_s_on_any_number_of_threads(rows):
    arguments, jitted = (normal((70, 7)), normal((rows, 7))), ts.jit(every_kind)
    assert jitted.trace(*arguments).explain().count("in tiles of") >= len(SEARCHES)
    results, threads = jitted(*arguments), ts.get_num_threads()
    assert_close(results, every_kind(*arguments))
    try:
        ts.set_num_threads(1)
        np.testing.assert_equal(jitted(*arguments), results)
    finally:
        ts.set_num_threads(threads)


def test_any_run_time_number_of_rows():
    def some(centres, x):
        return nearest(centres, x), spread(centres, x)

    program = ts.jit(some).trace(ts.Spec((300, 7)), ts.Spec(("n", 7)))
    assert "in tiles of" in program.explain()
    compiled, centres = program.prepare(dynamic=True), normal((300, 7))
    for rows in 0, 1, 31, 32, 33, 95, 97, 161, 1000:
        x = normal((rows, 7))
        assert_close(compiled(centres, x), some(centres, x))


@pytest.mark.parametrize("f", SEARCHES)
def test_scratch_memory_follows_the_tile(f):
    few, many = (scratch_bytes(f, (100, 8), (rows, 8)) for rows in (100_000, 1_000_000))
    # Only a total over the rows has a part for each tile, which is smaller than the tile's points.
    assert many - few <= (900_000 * 8 * 8 if f is spread else 0)
    # The derivative of `min` also keeps the number of each point's centre.
    assert few < (4 << 20) + (100_000 * 8 if f is spread else 0)


def test_scratch_memory_follows_the_tile_for_run_time_sizes():
    assert scratch_bytes(nearest, ("k", "d"), ("n", "d"), k=1000, n=10**6, d=8) < 10 << 20


def test_a_large_product_and_a_small_chain_are_left_whole():
    def layers(x, w):
        return np.tanh(x @ w) @ w

    for f, *shapes in (layers, (256, 2048), (2048, 2048)), (nearest, (9, 8), (99, 8)):
        assert "in tiles of" not in ts.jit(f).trace(*map(ts.Spec, shapes)).explain()


def test_a_matrix_past_the_caches_is_passed_through_once():
    def normal_equations(a, x):
        return np.tanh(a @ x) @ a

    def both_sides(a, x):
        return a @ x, np.cos(np.arange(len(a))) @ a

    a, x = np.resize(normal(9973), (2003, 2100)), normal(2100)
    # This is in the rows that the last two tiles share.
    a[-20:, 0] = np.inf
    for f in normal_equations, both_sides:
        assert ts.jit(f).trace(a, x).explain().count("2003 rows in tiles of") == 1
    assert_close(ts.jit(normal_equations)(a, x), normal_equations(a, x))


def test_effects_keep_their_order_around_tiles(capsys):
    def noisy(centres, x):
        table = distances(centres, x)
        ts.debug.print("first {}", np.argmin(table, axis=1)[0])
        ts.debug.print("second {}", centres[0, 0] * 0)
        return np.max(table, axis=1)

    centres, x = np.abs(normal((99, 8))), normal((2000, 8))
    assert "in tiles of" in ts.jit(noisy).trace(centres, x).explain()
    assert_close(ts.jit(noisy)(centres, x), distances(centres, x).max(axis=1))
    assert capsys.readouterr().out == f"first {nearest(centres, x)[0]}\nsecond 0.0\n"


def test_tiles_of_a_few_rows():
    arguments = normal((5, 7)), normal((19, 7))
    graph = ts.jit(every_kind).trace(*arguments).graph
    with eager_tiles() as plans:
        *_, tiled = run_stages(graph, HOST, verify=True).values()
        assert_close(evaluate(tiled, arguments), every_kind(*arguments))
        assert_close(compile_graph(graph)(*arguments), every_kind(*arguments))
    assert len(plans) >= 2 * len(SEARCHES)


def test_random_programs():
    programs = [generate(seed) for seed in range(200, 210)]
    with eager_tiles() as plans:
        runs = compile_together(programs)
    assert len(plans) >= 5
    for program, run in zip(programs, runs, strict=True):
        assert mismatch(program, run) is None, program.seed
