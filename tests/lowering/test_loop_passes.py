"""The passes that reshape loops: grouping a map's lanes, and moving work out of scans."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import evaluate
from tensmith.lowering.passes.scan_fission import vectorise_across_steps
from tensmith.lowering.passes.simplify import simplify
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import resolve_target
from tests.support.control_cases import CASES, WS, XS, total
from tests.support.derivative_checks import assert_trees_close


def lowered(f, *args):
    """Return the graph after the passes, once it is seen to compute what `f` does."""
    # Without these two, complex values and products stay as the tests wrote them.
    without = frozenset(["layout", "split_complex"])
    traced = ts.jit(f).trace(*args).graph
    *_, graph = run_stages(traced, resolve_target("host"), without=without, verify=True).values()
    assert_trees_close(evaluate(graph, args), ts.tree_leaves(f(*args)))
    return graph


def in_loops(graph):
    """List the operations inside the graph's loops."""
    return [
        n.primitive.name for outer in graph.nodes for body in outer.bodies() for n in body.walk()
    ]


@pytest.mark.parametrize("shape", [(37, 2), (64, 2), (5, 200)])
def test_a_vmap_of_a_small_loop_is_a_scan_with_no_carry(shape):
    f = ts.vmap(lambda x: ts.while_loop(lambda y: ts.min(y) < 9, lambda y: y * x, x))
    graph = lowered(f, np.random.default_rng(0).uniform(1.5, 3, shape))
    (loop,) = [node for node in graph.nodes if any(node.bodies())]
    assert (loop.primitive.name, loop.params["num_carry"]) == ("scan", 0)


def test_a_vmap_of_a_loop_with_shared_weights_multiplies_matrices():
    w = np.random.default_rng(0).normal(size=(64, 64)) / 8
    graph = lowered(ts.vmap(lambda h: ts.fori_loop(0, 3, lambda i, h: ts.tanh(w @ h), h)), w[:40])
    assert [n.results[0].type.size for n in graph.walk() if n.primitive.name == "dot"] == [40 * 64]


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_only_the_products_of_the_recurrence_stay_in_a_loop(dtype):
    def loss(w, u, xs):
        def step(h, x):
            return ts.tanh(w @ ts.sin(w @ h) + u @ x), None

        return ts.sum(ts.abs(ts.scan(step, xs[0], xs)[0]) ** 2)

    rng = np.random.default_rng(0)
    args = rng.normal(size=(3, 24, 24)) + 1j * rng.normal(size=(3, 24, 24))
    args = (args if dtype == np.complex128 else args.real) / 10
    assert in_loops(lowered(ts.grad(loss, (0, 1)), *args)).count("dot") == 4


def test_a_sum_that_the_loop_reads_stays_in_it():
    def f(xs):
        def step(total, x):
            total = total + ts.einsum("i,j->ij", x, x)
            return total, total[0, 1]

        return ts.scan(step, ts.zeros((24, 24)), xs)

    xs = np.random.default_rng(0).normal(size=(24, 24))
    before = simplify(ts.jit(f).trace(xs).graph)
    assert len(list(lowered(f, xs).walk())) == len(list(before.walk()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_grouping_changes_no_result(case):
    gradient = ts.vmap(ts.value_and_grad(lambda x, w: total(case(ts, x, w)), (0, 1)), (0, None))
    # With 3 lanes every axis looks like the lanes' own.
    for xs in (XS, np.concatenate([XS, -XS, XS * 0.9, XS * 1.1])):
        lowered(gradient, xs, WS[0])


def test_a_group_carries_and_tapes_its_lanes_side_by_side():
    f = ts.vmap(ts.grad(lambda x: ts.sum(ts.fori_loop(0, 5, lambda i, y: ts.sin(y[::-1]), x))))
    nodes = lowered(f, np.ones((64, 3))).walk()
    loops = [n for n in nodes if n.primitive.name == "scan" and n.params["length"] == 5]
    assert {var.type.shape for n in loops for var in n.results} == {(3, 16), (5, 3, 16)}


@pytest.mark.parametrize("reverse", [False, True])
def test_only_the_recurrence_stays_in_a_scalar_loop(reverse):
    def f(rate, xs):
        def step(carry, x):
            i, v, score, seen = carry
            v = ts.tanh(rate * v) + ts.exp(x) + ts.cos(i * rate)
            score = score + ts.log(v * v) + v
            return (i + 1, v, score, seen + ts.asinh(v)), (ts.atan(v), v, seen)

        return ts.scan(step, (5, xs[0], xs[1], xs[2]), xs, reverse=reverse)

    args = np.float64(0.5), np.random.default_rng(0).normal(size=(70, 2))
    assert {"tanh", "asinh", "exp", "cos", "log", "atan"}.intersection(
        in_loops(lowered(f, *args))
    ) == {"tanh", "asinh"}
    lowered(ts.grad(lambda *args: total(f(*args)), (0, 1)), *args)


def test_a_long_loop_that_stacks_nothing_keeps_its_memory():
    def f(x):
        return ts.fori_loop(
            0, 10**9, lambda i, c: (c[0] * 0.5 + ts.cos(i), c[1] + ts.log(c[0])), (x, x)
        )

    graph = simplify(ts.jit(f).trace(np.float64(1)).graph)
    assert vectorise_across_steps(graph) is graph


def test_an_update_waits_for_the_reads_of_its_operand():
    def swap(i, v):
        return ts.at(ts.at(v)[i].set(v[i + 1]))[i + 1].set(ts.sin(v[i]))

    f = ts.value_and_grad(lambda v: ts.sum(ts.fori_loop(0, 20, swap, v) ** 2))
    for loop in lowered(f, np.arange(30.0)).nodes:
        for body in loop.bodies():
            for i, node in enumerate(body.nodes):
                if node.primitive.name in ("scatter", "dynamic_update_slice"):
                    assert all(node.operands[0] not in n.operands for n in body.nodes[i + 1 :])


def test_a_branch_that_updates_a_large_array_carries_it():
    def step(i, carry):
        v, seen = carry
        options = [
            lambda: (v, v[i]),
            lambda: (ts.at(v)[i].set(v[i - 1] * seen), seen),
            lambda: (ts.fori_loop(0, 2, lambda j, u: ts.at(u)[j].add(ts.sin(u[i])), v), 1.0),
        ]
        return ts.switch(i % 5 - 1, options)

    f = ts.value_and_grad(lambda v: total(ts.fori_loop(0, 12, step, (v, 0.5))))
    conds = [n for n in lowered(f, np.linspace(1, 2, 100)).walk() if n.primitive.name == "cond"]
    assert not any(var.type.size == 100 for node in conds for var in node.results)


@pytest.mark.parametrize("index", [-1, 0, 1, 5])
def test_a_branch_is_joined_with_its_gradient_unless_its_value_comes_between(index):
    def branching(x, index):
        return ts.switch(index, [ts.sin, lambda x: ts.exp(x) * x[::-1], ts.tanh], x)

    def count_branches(loss):
        graph = lowered(ts.grad(loss), np.linspace(0, 1, 300), np.array(index))
        return sum(node.primitive.name == "cond" for node in graph.nodes)

    assert count_branches(lambda x, index: ts.sum(branching(x, index))) == 1
    assert count_branches(lambda x, index: ts.sum(branching(x, index) ** 2)) == 2
