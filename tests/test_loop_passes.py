"""The passes that reshape loops: grouping a map's lanes, and moving products out of scans."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import evaluate
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.loop_products import move_loop_products
from tensmith.lowering.passes.simplify import simplify
from tests.control_cases import CASES, WS, XS, total
from tests.derivative_checks import assert_trees_close


def lowered(f, *args):
    """Return the graph after the passes, once it is seen to compute what `f` does."""
    graph = simplify(move_loop_products(simplify(inline(ts.jit(f).trace(*args).graph))))
    graph.verify()
    assert_trees_close(evaluate(graph, args), ts.tree_leaves(f(*args)))
    return graph


def products_in_loops(graph):
    inner = [node for outer in graph.nodes for body in outer.bodies() for node in body.walk()]
    return sum(node.primitive.name == "dot" for node in inner)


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
    assert products_in_loops(lowered(ts.grad(loss, (0, 1)), *args)) == 4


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
