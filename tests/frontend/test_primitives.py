"""The rules of the strict primitives, checked uncompiled."""

import numpy as np
import pytest

from tensmith.errors import DTypeError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing as ix
from tensmith.frontend.primitives import shape as s
from tensmith.frontend.primitives.reduction import argreduce, cumulative, reduce
from tensmith.frontend.tracing import evaluate, specialise, trace_closed, type_of
from tensmith.frontend.transforms.batching import vectorise
from tensmith.frontend.transforms.derivatives import vjp_graph
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.lists import chosen, merge, others
from tests.support.derivative_checks import check_derivatives
from tests.support.primitive_cases import CASES, Case, index

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_derivatives(case):
    graph = case.graph()
    if graph.output_types[0].dtype.kind not in "fc":
        assert jvp_graph(graph, [True])[1] == [False]
        return
    wrt = [x.dtype.kind in "fc" for x in case.arguments]
    jvp_graph(graph, wrt)[0].verify()
    vjp_graph(graph, wrt).verify()
    check_derivatives(
        lambda *xs: case.function(*merge(wrt, xs, others(case.arguments, wrt))),
        chosen(case.arguments, wrt),
        order=3 if "zeros" in case.name else 2,
    )


@each_case
def test_batching_equals_a_loop(case):
    graph, count = case.graph(), len(case.arguments)
    other = [
        ~x if x.dtype.kind == "b" else x - 1 if x.dtype.kind == "i" else x * 1.01
        for x in case.arguments
    ]
    for batched in {(True,) * count, *(tuple(i == j for j in range(count)) for i in range(count))}:
        choices = list(zip(case.arguments, other, batched, strict=True))
        mapped = vectorise(graph, sizes.symbol("b"), batched, [True])[0]
        arguments = [np.stack([x, y]) if flag else x for x, y, flag in choices]
        second = [np.asarray(y if flag else x) for x, y, flag in choices]
        expected = np.stack([case.function(*case.arguments), case.function(*second)])
        (actual,) = evaluate(specialise(mapped, {"b": 2}), arguments)
        np.testing.assert_allclose(actual, expected, rtol=1e-13, strict=True)
        nothing = [x[:0] if flag else x for x, flag in zip(arguments, batched, strict=True)]
        assert evaluate(specialise(mapped, {"b": 0}), nothing)[0].shape == expected[:0].shape


def gradient(function, *arguments):
    graph = Case("", function, arguments).graph()
    seed = np.ones(graph.output_types[0].shape)
    wrt = [x.dtype.kind == "f" for x in arguments]
    return [g.tolist() for g in evaluate(vjp_graph(graph, wrt), [*arguments, seed])[1:]]


def test_ties_share_the_gradient():
    x = np.array([1.0, 3, 3, 2, 3, 3])
    assert gradient(lambda x: reduce(x, "max", [0]), x) == [[0, 0.25, 0.25, 0, 0.25, 0.25]]
    assert gradient(lambda x: cumulative(x, "max", 0), x[:4]) == [[1, 2, 1, 0]]
    assert gradient(e.min_, x[:3], x[1:4]) == [[1, 0.5, 0], [0, 0.5, 1]]
    scattered = gradient(lambda *xs: ix.scatter(*xs, mode="max"), x[:2], x[1:4], index([1, 5, 0]))
    assert scattered == [[0, 0.5], [0.5, 0, 1]]


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (e.tanh, [1e300], [0]),
        (e.asinh, [1e300], [1e-300]),
        (e.acosh, [1e300], [1e-300]),
        (e.expm1, [-100], [np.exp(-100)]),
        (e.hypot, [3e200, 4e200], [0.6, 0.8]),
        (e.hypot, [0, 0], [0, 0]),
        (e.atan2, [1e200, 1e200], [5e-201, -5e-201]),
        (e.atan2, [1e-200, 1e-200], [5e199, -5e199]),
        (e.div, [1e200, 1e200], [1e-200, -1e-200]),
        (e.div, [1e-200, 1e-200], [1e200, -1e200]),
        (e.pow_, [0, 2], [0, 0]),
        (e.pow_, [0, 0], [0, 0]),
    ],
)
def test_slopes_at_extremes(function, point, expected):
    slopes = gradient(function, *[np.array(x, np.float64) for x in point])
    np.testing.assert_allclose(slopes, expected, rtol=1e-14)


def test_numpy_rules_mean_what_compiled_code_does():
    x, y = index([7, -7, 1, -1, -1]), index([0, 0, -3, -3, -2])
    assert e.floor_divide(x, y)[:2].tolist() == e.remainder(x, y)[:2].tolist() == [0, 0]
    assert e.pow_(x, y).tolist() == [1, 1, 1, -1, 1]
    assert e.integer_pow(x, -3).tolist() == [0, 0, 1, -1, -1]
    assert ix.gather(x, index([-9, 9])).tolist() == [7, -1]
    written = ix.scatter(x, index([2, 3, 4, 5]), index([1, -1, 1, 5]), mode="set")
    assert written.tolist() == [7, 4, 1, -1, -1]
    assert reduce(np.full(3, 100, np.int8), "sum", [0]) == np.int8(44)
    assert e.log1p(np.array(1e-20 + 1e-20j)) == 1e-20 + 1e-20j
    columns = reduce(np.full((100_000, 2), 0.1, np.float32), "sum", [0])
    np.testing.assert_allclose(columns, 10_000, rtol=1e-6)


N, M = sizes.symbol("n"), sizes.symbol("m")


def rows(x):
    return type_of(x).shape[0]


@pytest.mark.parametrize(
    ("function", "error", "least"),
    [
        (lambda x: s.slice_axis(x, 1, 2, 1), IndexingError, 3),
        (lambda x: s.slice_axis(x, 1, 3, 2, -3), IndexingError, 4),
        (
            lambda x: s.update_slice(x, s.full((rows(x), 2), 1, "f8"), (0, 0), (1, 2)),
            IndexingError,
            3,
        ),
        (lambda x: ix.dynamic_slice(x, index(0), index(0), shape=(rows(x), 2)), ShapeError, 2),
        (lambda x: ix.gather(s.transpose(x, (1, 0)), index([0])), IndexingError, 1),
        (lambda x: reduce(x, "max", [1]), ShapeError, 1),
        (lambda x: argreduce(x, "min", 1), ShapeError, 1),
    ],
)
def test_size_conditions_wait_for_sizes_and_spare_empty_results(function, error, least):
    with sizes.collect_requirements() as found:
        graph = trace_closed(lambda x: [function(x)], [Type((M, N), np.float64)])
    for m, n, fits in [(2, least, True), (2, least - 1, False), (0, least - 1, True)]:
        values = {"m": m, "n": n}
        assert all(sizes.substitute(r.margin, values) >= 0 for r in found) == fits
        if fits:
            assert evaluate(specialise(graph, values), [np.ones((m, n))])[0].shape.count(0) >= (
                not m
            )
        else:
            with pytest.raises(error):
                specialise(graph, values)


def test_strict_functions_neither_broadcast_nor_promote():
    with pytest.raises(ShapeError, match="do not match"):
        e.add(np.ones(2), np.ones(1))
    with pytest.raises(DTypeError, match="float64 and float32"):
        e.add(np.ones(2), np.ones(2, np.float32))
    with pytest.raises(DTypeError, match="imaginary"):
        e.convert(np.ones(2, complex), np.float64)
    with pytest.raises(ShapeError, match="negative"):
        s.iota(-1)
