"""The StableHLO text, with its composites inlined, run by XLA and by our reader against NumPy."""

import itertools

import numpy as np
import pytest

from tensmith.frontend.control import branch
from tensmith.frontend.control import scan as strict_scan
from tensmith.frontend.control import while_loop as strict_while
from tensmith.frontend.graph import DTYPE_NAMES
from tensmith.frontend.library.linalg import spectral_primitives
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing as ix
from tensmith.frontend.primitives import selection, sorting, special
from tensmith.frontend.primitives import shape as s
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.linalg import linear_solve
from tensmith.frontend.primitives.reduction import argreduce, cumulative, reduce
from tensmith.frontend.tracing import PRIMITIVES, evaluate, trace_closed, type_of
from tensmith.lowering.stablehlo.write.module import write_module
from tests.support.primitive_cases import CASES, Case, complex_, index, real
from tests.support.stablehlo import inlined, run_by_reader, run_on_xla


def check(cases, ulps=64):
    """Put the cases in one module, and compare each of its results with NumPy's."""
    cases = list(cases)
    arrays = [x for case in cases for x in case.arguments]
    names = []

    def function(*values):
        values, results = iter(values), []
        for case in cases:
            result = case.function(*[next(values) for _ in case.arguments])
            results += result if isinstance(result, list) else [result]
            names.extend([case.name] * (len(results) - len(names)))
        return results

    graph = trace_closed(function, map(type_of, arrays))
    text = inlined(write_module(graph))
    actuals = [*run_on_xla(text, arrays), *run_by_reader(text, arrays)]
    for name, actual, expected in zip(names * 2, actuals, evaluate(graph, arrays) * 2, strict=True):
        if expected.dtype.kind in "fc":
            limits = np.finfo(expected.dtype)
            margin = ulps * limits.eps if "fft" in name else 4 * limits.tiny
            np.testing.assert_allclose(
                actual, expected, ulps * limits.eps, margin, err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)


def test_every_rule():
    check(CASES)


def edges(dtype):
    if dtype.kind == "f":
        values = [
            0,
            -0.0,
            1,
            -1,
            0.5,
            2.5,
            -3.75,
            1e-10,
            -0.99,
            20,
            87,
            1e20,
            np.inf,
            -np.inf,
            np.nan,
        ]
    elif dtype.kind == "b":
        values = [0, 1]
    else:
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100, limits.max]
        values += [-1, -2, -7, limits.min] if limits.min else []
    return np.array(values, dtype)


_BINARY = {
    "b": "and or xor max min lt le eq",
    "i": "floor_divide remainder pow shift_left shift_right lt max scale",
    "f": "floor_divide remainder pow atan2 hypot copysign nextafter max min scale le ne",
}
_UNARY = {
    "b": "not",
    "i": "not neg abs sign",
    "f": "sign trunc round exp2 log2 log10 asin acos atan sinh cosh asinh acosh atanh cbrt",
}


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i8", "u8", "f4", "f8"])
def test_edge_values(dtype):
    values = edges(np.dtype(dtype))
    kind = values.dtype.kind.replace("u", "i")
    pairs = list(np.array(list(itertools.product(values, values))).T.copy())
    grid = np.stack([values, values[::-1], np.roll(values, 3)])
    cases = [Case(name, PRIMITIVES[name].bind, [values]) for name in _UNARY[kind].split()]
    cases += [Case(name, PRIMITIVES[name].bind, pairs) for name in _BINARY[kind].split()]
    for flag, op, side in [(False, "max", "left"), (True, "min", "right")]:
        cases += [
            Case(name, function, [grid])
            for name, function in {
                "sort": lambda x, flag=flag: sorting.sort(x, flag),
                "argsort": lambda x, flag=flag: sorting.argsort(x, flag),
                "argselect": lambda x: selection.argselect(x, index([[2, 0], [1, 99], [-1, 3]])),
                "partition": lambda x: selection.partition(x, index([[2], [0], [99]])),
                "search": lambda x, side=side: sorting.searchsorted(sorting.sort(x), x, side),
                "argreduce": lambda x, op=op: argreduce(x, op, 0),
                "reduce": lambda x, op=op: reduce(x, op, [0]),
                "cumulative": lambda x, op=op, flag=flag: cumulative(x, op, 1, flag),
                "scatter": lambda x, op=op: ix.scatter(x, x, index([1, 7, 1]), mode=op),
                "flip": lambda x: s.slice_axis(x, 0, 2, 3, -1),
            }.items()
        ]
    for other in DTYPE_NAMES:
        if kind != "f" or other.kind not in "iu":
            cases.append(Case(f"to {other}", lambda x, other=other: e.convert(x, other), [values]))
    for n in (1, 20):
        table = np.tile(grid, (n, 1))
        cases.append(Case("constant", lambda table=table: table, []))
    check(cases)


def test_special_functions():
    x = np.array([0.01, 0.3, 0.75, 2.5, 9.0])
    functions = [special.erf, special.erfc, special.gammaln, special.digamma]
    cases = [Case(str(f), f, [x]) for f in functions]
    cases.append(Case("erfinv", special.erfinv, [x[:3]]))
    cases.append(Case("polygamma", lambda x: special.polygamma(x, 2), [x]))
    cases.append(Case("log_ndtr", special.log_ndtr, [np.concatenate([x, -x, [-6.1, -1e3]])]))
    check(cases, ulps=1024)


def test_products_and_solves():
    cases = []
    for draw in (real, complex_):
        a, b = draw(2, 4, 4) + 4 * np.eye(4), draw(2, 4, 3)
        packed, pivots, rows = linear_solve.lu(np.roll(a, 1, 1))
        positive = (a @ a.conj().mT + a - a.conj().mT) * np.array([1, -1])[:, None, None]
        cases += [
            Case("dot", lambda a, b: dot(a, b, (0, 1, 2), (0, 1, 3), (3, 0, 2)), [a, b]),
            Case("outer", lambda a, b: dot(a, b, (0,), (1,), (1, 0)), [draw(2), draw(3)]),
            Case("cholesky", linear_solve.cholesky, [positive]),
            Case("pivots", lambda p: linear_solve.pivot_rows(p, 5), [pivots]),
        ]
        for flag in (False, True):
            cases += [
                Case(
                    "triangular",
                    lambda a, b, f=flag: linear_solve.triangular_solve(
                        a, b, lower=f, unit_diagonal=f
                    ),
                    [a, b],
                ),
                Case(
                    "solve",
                    lambda *xs, flag=flag: linear_solve.solve(*xs, transpose=flag),
                    [a, packed, rows, b],
                ),
            ]
    whole = np.arange(6, dtype=np.int8).reshape(2, 3) * 20
    cases.append(Case("integers", lambda a: dot(a, a, (0, 1), (2, 1), (0, 2)), [whole]))
    check(cases, ulps=1024)


def traced(function, *examples):
    return trace_closed(function, map(type_of, examples))


def control_cases():
    x, xs, zero = real(3), real(5, 3), index(0)
    step = traced(lambda w, c, row: [e.add(e.mul(c, w), row), e.mul(c, row)], x, x, x)
    branches = [traced(lambda x, f=f: [f(x, x)], x) for f in (e.add, e.mul, e.max_)]
    test = traced(lambda n, i, x: [e.lt(i, n)], zero, zero, x)
    body = traced(lambda n, i, x: [e.add(i, index(2)), e.add(x, x)], zero, zero, x)
    loop = {"body": step, "length": 5, "num_consts": 1, "num_carry": 1}
    for back in (False, True):
        yield Case(
            "scan", lambda *a, back=back: strict_scan.scan(*a, **loop, reverse=back), [x, x, xs]
        )
        yield Case(
            "counted",
            lambda *a, back=back: strict_scan.scan(*a, **loop, reverse=back, counted=True)[0],
            [index(3), x, x, xs],
        )
    for i in (-1, 1, 2**32):
        yield Case("cond", lambda *a: branch.cond(*a, branches=branches), [index(i), x])
    for n in (0, 7):
        yield Case(
            "while",
            lambda *a: strict_while.while_(*a, cond=test, body=body, num_consts=1),
            [index(n), zero, x],
        )


def test_control_flow():
    check(control_cases())


def test_only_missing_factorisations_are_custom_calls():
    text = write_module(
        traced(lambda a: spectral_primitives.eigh(linear_solve.cholesky(a), True), np.eye(3))
    )
    assert text.count("custom_call") == 1
    assert "lapack_dsyevd_ffi" in text and "stablehlo.cholesky" in text
    assert "func.func public @main(%0: tensor<3x3xf64>)" in text
