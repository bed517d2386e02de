"""Symbolic sizes against Python's integers."""

import itertools
import operator

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes

N, M = sizes.symbol("n"), sizes.symbol("m")
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (lambda a, b: a // 3 + b, lambda a, b: a // 3 + b),
    (lambda a, b: (a + b) % 4, lambda a, b: (a + b) % 4),
]
POINTS = list(itertools.product([0, 1, 2, 5, 11], repeat=2))


def test_random_expressions_keep_their_values_and_bounds():
    random = np.random.default_rng(0)
    for _ in range(300):
        pool = [(N, [n for n, _ in POINTS]), (M, [m for _, m in POINTS])]
        pool += [(c, [c] * len(POINTS)) for c in (0, 1, 3)]
        for _ in range(6):
            symbolic, plain = OPERATIONS[random.integers(len(OPERATIONS))]
            (a, xs), (b, ys) = pool[-1], pool[random.integers(len(pool))]
            pool.append((symbolic(a, b), list(map(plain, xs, ys))))
        size, values = pool[-1]
        assert [sizes.substitute(size, {"n": n, "m": m}) for n, m in POINTS] == values
        low, high = sizes.bounds(size)
        assert low <= min(values) and max(values) <= high


def test_repeated_slices_keep_a_flat_size():
    x = ts.placeholder("x", ("n",))
    for _ in range(300):
        x = x[1:]
    assert str(x.shape[0]) == "max(0, n - 300)"


def test_a_comparison_with_no_certain_answer_raises():
    [n] = ts.placeholder("x", ("n",)).shape
    assert n >= 0 and n + 1 != n
    for question in lambda: n == 3, lambda: n > 0, lambda: range(n):
        with pytest.raises(ts.TraceError, match="symbolic size n"):
            question()
