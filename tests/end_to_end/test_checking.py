"""`check=True`: the line, the operands and the step behind a NaN or a bad index."""

import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith.frontend.api import nan_origins

pytestmark = pytest.mark.filterwarnings("error")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def failure(function, *arguments, error=ts.CheckError, **options):
    with pytest.raises(error) as caught:
        ts.jit(function, check=True, **options)(*arguments)
    return caught.value


def faulty(x, i):
    def step(carry, j):
        picked = x[j]
        return carry + ts.sqrt(picked), None

    return ts.scan(step, 0.0, i)[0]


@pytest.mark.parametrize(
    ("indices", "error", "words", "line"),
    [
        ([0, 3, 1], ts.IndexingError, "index 3 is out of range for an axis of size 3", 2),
        ([0, -4], ts.IndexingError, "index -4 is out of range", 2),
        ([0, 1, 2], ts.CheckError, "^sqrt: the result is NaN", 3),
    ],
)
def test_check_finds_the_line_of_the_first_fault(indices, error, words, line):
    with pytest.raises(error, match=words) as caught:
        ts.jit(faulty, check=True)(np.array([4.0, -1.0, 9.0]), np.array(indices))
    assert caught.value.location == f"{__file__}:{faulty.__code__.co_firstlineno + line}"
    assert f"in step 1 of the loop at {line_of(faulty, 'ts.scan')}" in str(caught.value)


def test_check_looks_into_the_lanes_of_a_batched_loop_that_still_run():
    def descend(x):
        return ts.while_loop(lambda v: ts.abs(v) > 1, ts.log, x)

    checked = ts.jit(ts.vmap(descend), check=True)
    assert_allclose(checked(np.array([-0.5, 2.0])), [-0.5, np.log(2)])
    with pytest.raises(ts.CheckError, match=r"(?s)^log: .*in step 0 of the loop.*in item 1 of"):
        checked(np.array([2.0, -3.0]))


def test_check_passes_what_is_meant():
    def f(x, i):
        masked = ts.nn.masked_softmax(x, ~ts.isnan(x))
        return masked, ts.at(masked)[i].get(fill=7.0), ts.dynamic_slice(masked, (i,), (1,))

    masked, filled, clamped = ts.jit(f, check=True)(np.array([np.nan, 1.0]), 5)
    assert (masked.tolist(), filled, clamped.tolist()) == ([0, 1], 7, [1])
    assert ts.jit(faulty, check=True)(np.array([4.0, -1.0, 9.0]), np.array([0, -1])) == 5
    with pytest.raises(ts.IndexingError, match="index 2"):
        ts.jit(lambda x, i: ts.at(x)[i].add(1.0), check=True)(np.ones(2), np.array([0, 2]))


ROUTES = {
    "index": lambda y: y[3],
    "where": lambda y: ts.where(ts.arange(4) > 1, y, 0).sum(),
    "rows": lambda y: y.reshape(2, 2).max(axis=1)[1],
    "product": lambda y: (y.reshape(2, 2) @ np.ones(2))[1],
    "sort": lambda y: ts.sort(y[2:]),
    "single": lambda y: ts.exp(y.astype(np.float32))[::-1][0],
    "complex": lambda y: ts.fft.fft(y[2:] * 1j).real,
    "solve": lambda y: ts.linalg.solve(ts.diag(y[2:]), np.ones(2)),
    "scan": lambda y: ts.scan(lambda last, v: (v, last), 0.0, y)[0],
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_nan_that_reaches_the_result_is_reported(route, dtype):
    def f(x):
        guarded = ts.where(x > 0, ts.sqrt(x), 1.0)
        return ROUTES[route](guarded * ts.log(x))

    error = failure(f, np.array([1, -2, 3, -4], dtype))
    assert error.location == line_of(f, "ts.log")
    assert re.match(r"log: the result is NaN at index \(3,\).*\n  it is log\(-4.0\)$", str(error))


def test_a_discarded_nan_passes():
    def f(x):
        y = np.log(x)
        y[0] = 5.0
        return y, np.where(x > 0, np.sqrt(x), 0), np.nansum(np.sqrt(x))

    x = np.array([-1.0, 4.0])
    assert_allclose(np.hstack(ts.jit(f, check=True)(x)), [5, np.log(4), 0, 2, 2])


def test_a_nan_among_the_arguments_is_named():
    x = np.array([1.0, np.nan])
    message = str(failure(lambda w, data: w * data, 2.0, x))
    assert message.startswith("operator *: the result is NaN at index (1,)")
    assert message.endswith("the operands: 2.0, [1.0, nan]\n  the argument data holds NaN")
    assert_array_equal(ts.jit(lambda x: x, check=True)(x), x)


def test_a_library_function_shows_what_it_was_given():
    error = failure(lambda a: ts.linalg.cholesky(a - 2).sum(), np.eye(2))
    assert "cholesky" in error.operation
    assert "the operands: [[-1.0, -2.0], [-2.0, -1.0]]" in str(error)


def factor(a):
    n = a.shape[0]
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        if a[i, i] != 0:
            a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])


def test_converted_python():
    a = np.eye(40) + 0.01
    expected = np.linalg.cholesky(a)
    ts.jit(factor, check=True, inplace=True)(a)
    assert_allclose(np.tril(a), expected)
    a = np.diag(np.where(np.arange(40) == 23, -3.0, 1.0))
    error = failure(factor, a, inplace=True)
    assert error.location == line_of(factor, "np.sqrt")
    assert f"sqrt(-3.0)\n  in step 23 of the loop at {line_of(factor, 'for i')}" in str(error)
    assert a[23, 23] == -3


def test_each_enclosing_loop_has_its_step():
    def f(x, n):
        total = 0.0
        for i in range(n):
            k = 0
            while k < n:
                total += x / (abs(i - 2) + abs(k - 3))
                k += 1
        return total

    lines = str(failure(f, np.float64(0), 5)).splitlines()[1:]
    assert [line.strip() for line in lines] == [
        "it is div(0.0, 0.0)",
        f"in step 3 of the loop at {line_of(f, 'while')}",
        f"in step 2 of the loop at {line_of(f, 'for i')}",
    ]


def wave(k):
    rate = ts.sqrt(k)
    return ts.cos(rate)


def test_the_line_of_a_derivatives_nan():
    backward, forward = (failure(mode(wave), 0.0) for mode in (ts.grad, ts.jacfwd))
    assert (backward.location, forward.location) == (line_of(wave, "sqrt"), line_of(wave, "cos"))
    assert "the derivative is NaN" in str(backward)
    assert "the slope here is infinite" in str(backward)
    assert re.search("(?s)the derivative is NaN.*multiplies inf by -?0.0", str(forward))


@pytest.mark.parametrize("max_steps", [None, 9])
def test_a_backward_step_has_the_number_of_the_forward_one(max_steps):
    def f(x):
        def step(c):
            return c[0] + 1, c[1] + wave(x + (c[0] - 4.0) ** 2)

        return ts.while_loop(lambda c: c[0] < 6, step, (0, 0.0), max_steps)[1]

    assert f"in step 4 of the loop at {line_of(f, 'while_loop')}" in str(failure(ts.grad(f), 0.0))


def doubled(x):
    return ts.while_loop(lambda v: v < 16, lambda v: 2 * v, x, max_steps=3)


@pytest.mark.parametrize("way", [ts.jit, ts.grad, ts.jacfwd])
def test_a_loop_that_was_cut_short(way):
    checked = ts.jit(way(doubled), check=True)
    batch = ts.jit(ts.vmap(way(doubled)), check=True)
    assert checked(2.0) == batch(np.array([2.0, 9.0]))[0] == (16 if way is ts.jit else 8)
    for call in (lambda: checked(1.0), lambda: batch(np.array([9.0, 1.0]))):
        with pytest.warns(UserWarning, match=f"max_steps .*{re.escape(line_of(doubled, 'while'))}"):
            call()


def test_a_nan_is_still_found_after_too_many_that_were_discarded(monkeypatch):
    monkeypatch.setattr(nan_origins, "_FULL_BIRTHS", 3)

    def f(x):
        x = ts.fori_loop(0, 9, lambda _, c: ts.where(c > 0, ts.sqrt(c), c), x)
        return ts.log(x)

    assert failure(f, -1.0).location == line_of(f, "ts.log")
