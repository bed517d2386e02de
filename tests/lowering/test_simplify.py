"""What the simplifier removes, and what it must leave."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import evaluate, trace_closed, type_of
from tensmith.lowering.passes.complex import split_complex
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.simplify import simplify

X = np.array([-1.5, 0.25, 2.0])
M = np.arange(12.0).reshape(4, 3) / 7


def simplified(function, *arrays):
    """Simplify a function, and check that its results stay."""
    graph = inline(trace_closed(lambda *xs: ts.tree_leaves(function(*xs)), map(type_of, arrays)))
    result = simplify(graph)
    result.verify()
    assert result.output_types == graph.output_types
    for after, before in zip(evaluate(result, arrays), evaluate(graph, arrays), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-14)
    return result


def names(graph):
    """List the nodes that do work."""
    free = ("constant", "broadcast", "reshape")
    return [node.primitive.name for node in graph.nodes if node.primitive.name not in free]


def only(graph, name):
    (node,) = [node for node in graph.nodes if node.primitive.name == name]
    return node


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (ts.sin(x) * x, x * ts.sin(x)), ["sin", "mul"]),
        (lambda x: x * 1 / 1 - 0, []),
        (lambda x: x / 4, ["mul"]),
        (lambda x: x / 3, ["div"]),
        (lambda x: x + 0, ["add"]),
        (lambda x: x * 0, ["mul"]),
        (lambda x: x - x, ["sub"]),
        (lambda x: e.scale(x, ts.full(3, 2.0)), ["mul"]),
        (lambda x: e.scale(x, ts.full(3, np.inf)), ["scale"]),
        (lambda x: e.pow_(x, ts.full(3, 3.0)), ["integer_pow"]),
        (lambda x: e.pow_(x, ts.full(3, 30.0)), ["pow"]),
        (lambda x: ts.where(ts.ones(3) > 0, x, ts.exp(x)), []),
        (lambda x: x * ts.sum(ts.exp(ts.arange(5.0))), ["mul"]),
        (lambda x: ts.stack([x, x * x]).T.T[1], ["mul"]),
        (lambda x: x[::-1][::-1], []),
        (lambda x: x[1:][::-1][:1], ["slice"]),
        (lambda x: x.astype(np.float32).astype(np.float64), ["convert", "convert"]),
        (lambda x: (x > 0).astype(np.int8).astype(np.float64), ["lt", "convert"]),
        (lambda x: ts.sum(ts.exp(x[:0])) + ts.concat([x, x[:0]]), ["add"]),
        (lambda x: ts.cond(ts.asarray(True), ts.sin, ts.cos, x), ["sin"]),
    ],
)
def test_local_rules(function, expected):
    assert names(simplified(function, X)) == expected


def test_broadcasts_stay_small():
    table = np.tile(X, (1000, 1))
    graph = simplified(lambda x: ts.exp(ts.broadcast_to(x, (1000, 3)) + table).T, X)
    assert only(graph, "exp").results[0].type.shape == (3,)
    assert only(graph, "constant").params["value"].shape == (3,)
    signed = np.array([0.0, -0.0, 0.0])
    assert np.signbit(evaluate(simplified(lambda: signed), [])[0]).tolist() == [False, True, False]


def test_loops_lose_what_is_dead_or_invariant():
    def function(x, rows):
        def step(state, row):
            live, dead, fixed = state
            state = live * ts.exp(x) + fixed, ts.cos(dead) + row, fixed
            return state, (ts.sin(live), row, x)

        (live, _, fixed), (_, same, repeated) = ts.scan(step, (x, x, x), rows)
        return live, fixed, same, repeated

    graph = simplified(function, X, M)
    loop = only(graph, "scan")
    assert names(graph) == ["exp", "scan"]
    assert names(loop.params["body"]) == ["mul", "add"]
    assert (len(loop.operands), len(loop.results)) == (3, 1)


def test_a_carry_that_feeds_a_live_one_stays():
    def function(x):
        def step(s):
            return s[0] + 1, s[2], s[3], s[3] * 2, ts.sin(s[4])

        return ts.while_loop(lambda s: s[0] < 3, step, (0, x, x, x, x))[1]

    assert len(only(simplified(function, X), "while").results) == 4


def test_nothing_leaves_a_branch_and_no_open_loop_leaves_a_loop():
    def function(x):
        def step(i, y):
            inner = ts.while_loop(lambda z: z < 5, lambda z: z * 2, x[2])
            return ts.cond(i > 0, lambda: y + ts.exp(x), lambda: y) + inner

        return ts.fori_loop(0, 3, step, x)

    graph = simplified(function, X)
    assert not {"while", "exp"} & set(names(graph))
    assert "exp" not in names(only(graph, "scan").params["body"])


def test_a_sum_with_a_part_becomes_an_update():
    def function(x, i):
        return x + ts.dynamic_update_slice(ts.zeros((4, 3)), x[:1], (i, 0))

    graph = simplified(function, M, np.array(2))
    assert only(graph, "dynamic_update_slice").operands[0] is graph.inputs[0]


def test_complex_values_stay_beside_their_kernels():
    def function(x):
        def step(i, y):
            return y + ts.real(ts.fft.fft(ts.fft.fft(x) * y)) + ts.imag(ts.fft.fft(y + 1j))

        return [ts.fori_loop(0, 2, step, x)]

    graph = simplify(split_complex(simplify(inline(trace_closed(function, [type_of(X)])))))
    for node in graph.walk():
        if any(var.type.dtype.kind == "c" for var in node.operands):
            assert node.primitive.name in ("fft", "real", "imag")
        if node.primitive.name == "fft":
            assert node.operands[0].node.primitive.name == "complex"


@pytest.mark.parametrize(
    ("name", "function", "count"),
    [
        ("eigh", lambda a: ts.linalg.eigh(a)[0], 1),
        ("eigh", lambda a: ts.linalg.eigh(a)[1], 2),
        ("eig", lambda a: ts.linalg.eig(a)[0], 1),
        ("svd", lambda a: ts.linalg.svd(a[:2])[1], 1),
        ("svd", lambda a: ts.linalg.svd(a[:2])[:2], 3),
        ("qr", lambda a: ts.linalg.qr(a[:, :2])[1], 1),
        ("qr", lambda a: ts.linalg.qr(a[:, :2])[0], 2),
        ("qr", lambda a: ts.linalg.qr(a[:, :2], mode="complete")[1], 2),
    ],
)
def test_unused_factors_are_not_computed(name, function, count):
    assert len(only(simplified(function, np.diag(X + 4) + M[:3]), name).results) == count


def test_long_chains_need_no_recursion():
    def function(x):
        for i in range(3000):
            x = ts.at(x)[i % 2].set(x[2])
        return [x]

    graph = trace_closed(function, [type_of(X)])
    assert evaluate(simplify(graph), [X])[0].tolist() == [2, 2, 2]


def test_a_slice_of_parts_whose_lengths_are_symbolic_but_not_their_sum():
    x = ts.placeholder("x", ("n",))
    filled = ts.concatenate([np.array([7.0, 8.0]), x, ts.ones(4 - x.shape[0])])
    run = ts.Program([filled[1], filled[3:5]]).prepare(dynamic=True)
    for values, middle in [([], [1, 1]), ([2.0, 3.0], [3, 1]), ([2.0, 3.0, 4.0, 5.0], [3, 4])]:
        assert [part.tolist() for part in run(np.array(values))] == [8, middle]
