"""Loops over elements: which run side by side, which keep their order, and that both are right."""

import numpy as np
import pytest

import tensmith as ts
from benchmarks import element_loops
from tensmith.frontend.tracing import evaluate, trace, type_of
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import TARGETS
from tests.support import random_loops

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 12, 12))
X = RNG.normal(size=12)


def optimised(function, *args):
    graph = trace(lambda *xs: [ts.jit(function)(*xs)], map(type_of, args)).graph
    *_, final = run_stages(graph, TARGETS["x86-64-v3"], verify=True).values()
    return final


def loops_in_order(graph):
    """Count the loops that carry something, but for those that stand for a branch."""
    return sum(
        node.primitive.name == "while"
        or bool(node.params.get("num_carry"))
        and node.params["length"] != 1
        for node in graph.walk()
    )


def shift_down(x):
    y = x.copy()
    for i in range(len(x) - 1):
        y[i] = y[i + 1] * 2
    return y


def shift_up(x):
    y = x.copy()
    for i in range(len(x) - 1):
        y[i + 1] = y[i] * 2
    return y


def even_from_odd(x):
    y = x.copy()
    for i in range(len(x) // 2):
        y[2 * i] = y[2 * i + 1] + x[len(x) - 1 - i]
    return y


def mirror(x):
    y = x.copy()
    for i in range(len(x)):
        y[i] = y[len(x) - 1 - i] + 1
    return y


def running_total(x):
    total, y = 0.0, x.copy()
    for i in range(len(x)):
        total += x[i]
        y[i] = total
    return y


def chosen_total(x):
    total, top = 0.0, -np.inf
    for i in range(len(x)):
        if x[i] > 0:
            total -= x[i] * i
        top = np.maximum(top, x[i])
    return total + top


def histogram(x):
    counts = np.zeros(3)
    for i in range(len(x)):
        counts[int(abs(x[i]) * 5) % 3] += x[i]
    return counts


def rows_by_rows(a):
    b = a.copy()
    for i in range(len(a)):
        for j in range(i):
            b[i][j] += a[j][i]
    return b


def pythons_extremes(x):
    top, least = -1.0, x[0]
    for i in range(len(x)):
        top = max(top, x[i])
        if x[i] < least:
            least = x[i]
    return np.array([top, least])


def row_from_data(a, p):
    b = a.copy()
    for j in range(len(a)):
        b[p[0], j] += a[p[1], j]
    return b


def one_element_of_each_column(a, p):
    b = a.copy()
    for j in range(len(a)):
        b[p[j], j] += 1
    return b


@pytest.mark.parametrize(
    ("function", "args", "left"),
    [
        (shift_down, [X], 0),
        (shift_up, [X], 1),
        (even_from_odd, [np.tile(X, 9)], 0),
        (mirror, [X], 1),
        (running_total, [X], 1),
        (chosen_total, [X], 0),
        (histogram, [X], 1),
        (rows_by_rows, [A], 1),
        (pythons_extremes, [np.where(X > 1, np.nan, X)], 0),
        (pythons_extremes, [np.append(np.nan, X)], 0),
        (row_from_data, [A, np.array([-2, 5])], 0),
        (one_element_of_each_column, [np.tile(A, (9, 9)), np.arange(108) % 7], 1),
        (element_loops.product_by_entries, [A, B], 0),
        (element_loops.product_by_rows, [A, B], 0),
        (element_loops.solve_by_entries, [A + 9 * np.eye(12), X], 1),
        (element_loops.relax, [A], 2),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_only_loops_whose_steps_depend_on_each_other_are_left(function, args, left):
    graph = optimised(function, *args)
    np.testing.assert_allclose(evaluate(graph, args)[0], function(*args), rtol=1e-10)
    assert loops_in_order(graph) == left


def test_a_triple_loop_becomes_one_product():
    graph = optimised(element_loops.product_by_entries, *RNG.normal(size=(2, 40, 40)))
    assert [
        node.results[0].type.shape for node in graph.walk() if node.primitive.name == "dot"
    ] == [(40, 40)]


def test_a_write_that_is_out_of_range_in_every_step_is_still_dropped():
    def function(a, row):
        return ts.fori_loop(0, len(a), lambda j, b: ts.at(b)[row, j].add(1), a)

    graph = optimised(function, A, np.int64(0))
    assert not loops_in_order(graph)
    for row in 3, 12:
        expected = A + (np.arange(12) == row)[:, None]
        np.testing.assert_array_equal(evaluate(graph, [A, np.int64(row)])[0], expected)


def test_steps_between_the_borders_have_no_branch_and_no_lookup():
    def smooth(u):
        v = u.copy()
        for i in range(len(u)):
            for j in range(len(u)):
                if i > 0 and j != len(u) - 1:
                    v[i, j] = u[i - 1, j + 1] + u[(i + 2) % len(u), j - 1]
        return v

    u = RNG.normal(size=(30, 30))
    graph = optimised(smooth, u)
    np.testing.assert_allclose(evaluate(graph, [u])[0], smooth(u))
    inside = [node for node in graph.walk() if any(v.type.size > 700 for v in node.results)]
    names = {node.primitive.name for node in inside}
    assert "add" in names and names.isdisjoint(["gather", "select", "cond"])


def test_the_gradient_of_a_sum_into_a_window_never_clears_it():
    def loss(x):
        y = x.copy()
        for i in range(len(x)):
            y[:i] += np.sin(x[i])
        return (y * x).sum()

    graph = optimised(ts.grad(loss), np.tile(X, 9))
    np.testing.assert_allclose(evaluate(graph, [np.tile(X, 9)])[0], ts.grad(loss)(np.tile(X, 9)))
    assert sum(node.primitive.name == "update_slice" for node in graph.walk()) == 1


def test_uneven_rows_go_to_threads_and_give_the_same_bits():
    starts = np.cumsum([0, *RNG.poisson(9, 3000)])
    args = starts, RNG.integers(0, 50, starts[-1]), RNG.normal(size=starts[-1]), RNG.normal(size=50)
    rows = ts.jit(element_loops.sparse_rows)
    assert "loop of 3000 steps, fused into the dispatch, threaded" in rows.trace(*args).explain()
    found, threads = rows(*args), ts.get_num_threads()
    try:
        ts.set_num_threads(1)
        np.testing.assert_array_equal(rows(*args), found)
    finally:
        ts.set_num_threads(threads)
    np.testing.assert_allclose(found, element_loops.sparse_rows(*args), atol=1e-12)


def test_a_traced_range_is_right_in_both_of_its_versions():
    def scaled(x, first, last):
        y = x.copy()
        for i in range(first, last):
            y[i] += i * x[i]
        return y

    compiled = ts.jit(scaled)
    for ends in (0, 12), (3, 7), (5, 2), (-12, 12):
        np.testing.assert_allclose(compiled(X, *ends), scaled(X, *ends))
    for ends in (0, 13), (-13, 0), (0, 2**62), (-5, 2**63 - 1):
        with pytest.raises(IndexError):
            compiled(X, *ends)


def test_a_lookup_in_lanes_raises_for_the_index_at_fault():
    def looked_up(x, places):
        y = np.zeros(len(places))
        for i in range(len(places)):
            if places[i] != 0:
                y[i] = x[places[i]]
        return y

    compiled, places = ts.jit(looked_up), RNG.integers(-12, 11, 99)
    np.testing.assert_array_equal(compiled(X, places), looked_up(X, places))
    with pytest.raises(IndexError, match="index 13 is out of range"):
        compiled(X, np.where(np.arange(99) == 51, 13, places))


def test_a_long_sum_stores_no_array_of_its_length():
    def series(x):
        total = 0.0
        for k in range(1, 3_000_001):
            term = np.sin(x * k)
            total += term * term / k
        return total

    k = np.arange(1, 3_000_001)
    assert "MiB" not in ts.jit(series).trace(0.3).explain()
    np.testing.assert_allclose(ts.jit(series)(0.3), np.sum(np.sin(0.3 * k) ** 2 / k), rtol=1e-12)


def test_random_loops_through_the_passes():
    assert sum(map(random_loops.check_passes, range(40))) > 10


def test_gradients_of_random_loops():
    for seed in range(4):
        random_loops.check_gradient(seed)


def test_random_loops_compiled():
    random_loops.check_compiled(range(40, 52))
