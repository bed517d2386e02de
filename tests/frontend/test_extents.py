"""Lengths that depend on a loop's counter or on data, against NumPy."""

import itertools

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.ops import subscripts
from tensmith.frontend.tracing import evaluate, interpret, trace, type_of
from tests.support.derivative_checks import assert_trees_close, check_derivatives, looped
from tests.support.extent_cases import CASES, NUMPY, arguments, ours

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def graph_of(function, *args):
    graph = trace(lambda *xs: [function(*xs)], map(type_of, args)).graph
    graph.verify()
    return graph


def everything(a, b):
    return [ours(case)(a, b) for case in CASES]


def gradients(a, b):
    return [ts.grad(lambda *xs: ts.sum(ours(case)(*xs).real), (0, 1))(a, b) for case in CASES]


def expected(a, b):
    return [np.asarray(case(NUMPY, a, b)) for case in CASES]


@each_case
def test_derivatives(case):
    graph = graph_of(ours(case), *arguments(4))
    check_derivatives(lambda *xs: interpret(graph, xs)[0], arguments(4), order=1)


def test_second_derivatives():
    graph = graph_of(ours(CASES[0]), *arguments(3))
    check_derivatives(lambda *xs: interpret(graph, xs)[0], arguments(3), order=2)


def test_compiled():
    assert_trees_close(ts.jit(everything)(*arguments(21)), expected(*arguments(21)), 1e-9)


def test_compiled_gradients():
    args = arguments(11)
    assert_trees_close(ts.jit(gradients)(*args), ts.jit(gradients, check=True)(*args), 1e-9)


def test_lanes_with_the_same_lengths_and_with_their_own():
    args = [np.stack(column) for column in zip(*(arguments(5, s) for s in range(3)), strict=True)]
    found = ts.jit(ts.vmap(everything))(*args)
    assert_trees_close(found, looped(expected, (0, 0))(*args), 1e-9)


def test_an_export_with_symbolic_sizes(tmp_path):
    program = ts.jit(everything).trace(ts.Spec(("n", "n")), ts.Spec(("n",)))
    ts.export(tmp_path / "all.vmfb", {"all": program}, target="host")
    function = ts.runtime.load(tmp_path / "all.vmfb")["all"]
    for n in 1, 2, 19:
        assert_trees_close(function(*arguments(n)), expected(*arguments(n)), 1e-9)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_traced_ends_wrap_and_clamp_as_pythons_do(step):
    def function(x, start, stop):
        sums = []
        for index in np.s_[start:stop:step, start::step, :stop:step, start : start + 2 : step]:
            y = x.copy()
            y[index] = np.cumsum(x[index])
            sums.append(y)
        return np.stack(sums)

    x = np.array([1.0, 10, 100, 1000])
    graph = graph_of(function, x, np.int64(0), np.int64(0))
    for ends in itertools.product([-9, -5, -4, -2, -1, 0, 1, 3, 4, 9], repeat=2):
        (found,) = evaluate(graph, [x, *map(np.int64, ends)])
        np.testing.assert_array_equal(found, function(x, *ends), err_msg=str(ends))


def test_a_window_that_is_known_to_fit_has_a_fixed_shape():
    def last_window(x):
        return ts.fori_loop(0, 4, lambda i, _: x[i : i + 3], x[:3])

    assert evaluate(graph_of(last_window, np.arange(6.0)), [np.arange(6.0)])[0].tolist() == [
        3,
        4,
        5,
    ]


def test_indices_of_a_mask():
    def function(x):
        rows, columns = np.nonzero(x > 0)
        return (10 * rows + columns) @ x[rows, columns] + np.flatnonzero(x < 0).sum()

    x = arguments(5)[0][:3]
    np.testing.assert_allclose(ts.jit(function, check=True)(x), function(x))


def test_lengths_that_disagree_raise_and_do_no_harm():
    @ts.jit
    def function(x, i, j):
        y = x.copy()
        y[:i] = x[:j] * 2
        return y, x[:j].max()

    x = np.arange(1000.0)
    with pytest.raises(ValueError, match=r"\(3,\).*\(1000,\).*test_extents.py"):
        function(x, 1000, 3)
    with pytest.raises(ValueError, match="empty"):
        function(x, 0, 0)
    assert function(x, 7, 7)[1] == 6


def test_a_lane_that_does_not_take_a_branch_may_have_any_lengths():
    def function(x, i, j):
        return ts.cond(i == j, lambda: x[:i] @ x[:j], lambda: np.float64(-1))

    lanes = ts.jit(ts.vmap(function, (None, 0, 0)))
    found = lanes(np.arange(500.0), np.array([3, 500, 2]), np.array([3, 1, 499]))
    assert found.tolist() == [5, -1, -1]


def test_an_index_out_of_range_can_raise():
    def function(x, i):
        with subscripts.raising():
            return x[i, :i].sum()

    with pytest.raises(IndexError, match="index -4 is out of range for axis 0, of size 3"):
        ts.jit(function, check=True)(np.ones((3, 3)), -4)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, n: x[:n], "cannot be a result.*ts.dynamic_slice"),
        (lambda x, n: x[x > 0], "cannot be a result.*ts.where"),
        (lambda x, n: ts.fori_loop(0, 3, lambda i, y: x[:i], x[:0]), "carr"),
        (lambda x, n: ts.zeros(n).sum(), r"no bound.*min\(n, bound\)"),
        (lambda x, n: ts.arange(n).sum(), r"no bound.*min\(n, bound\)"),
    ],
)
def test_what_has_no_fixed_shape_names_the_way_out(function, words):
    with pytest.raises((ts.TraceError, ts.ShapeError), match=f"{words}.*test_extents.py"):
        ts.jit(function)(np.ones(4), 2)


def test_a_bounded_size():
    function = ts.jit(lambda n: ts.ones((ts.minimum(n, 50), 2)).sum())
    assert [function(n) for n in (0, 7, 99)] == [0, 14, 100]
    with pytest.raises(ValueError, match="negative"):
        function(-1)


def test_the_same_program_has_the_same_text():
    texts = {ts.jit(everything).trace(*arguments(3)).stablehlo() for _ in range(2)}
    assert len(texts) == 1 and "tensor<?xf64>" in texts.pop()
