"""Seeded chains of views, pieces and short sums: the index arithmetic of fused loop nests.

`python -m tests.lowering.test_fusion_views FIRST COUNT` runs more modules of them.
"""

import sys

import numpy as np
import pytest

import tensmith as ts

SHAPES = (
    (5, 3),
    (4, 4),
    (2, 2, 2, 2),
    (12,),
    (2, 3, 4),
    (6, 10),
    (300, 3),
    (270, 6),
    (4, 70),
    (2, 40, 2),
    (36, 40),
)


def _window(random, x):
    ends = [np.sort(random.integers(0, n + 1, 2)) for n in x.shape]
    steps = random.choice([1, 1, 1, 2], x.ndim)
    spans = [
        slice(min(a, n - 1), max(b, a + 1), s)
        for (a, b), n, s in zip(ends, x.shape, steps, strict=True)
    ]
    return tuple(span if random.random() < 0.6 else slice(None) for span in spans)


def _step(random, x, earlier):
    axis = int(random.integers(x.ndim))
    window, shift = _window(random, x), int(random.integers(-4, 5))
    same = [y for y in earlier if y.shape == x.shape]
    other = same[random.integers(len(same))]
    factors = [n for n in range(1, 13) if x.size % n == 0]
    rows = random.integers(0, x.shape[axis], x.shape[axis])
    choices = [
        lambda: ts.roll(x, shift) + other,
        lambda: ts.roll(x, shift, axis) - other,
        lambda: ts.flip(x, axis) * 0.5 + other,
        lambda: ts.transpose(x, random.permutation(x.ndim)),
        lambda: ts.reshape(x, (-1, random.choice(factors))),
        lambda: ts.reshape(x, (random.choice(factors), -1)),
        lambda: ts.at(x)[window].set(other[window] * 2),
        lambda: ts.at(x)[window].add(1.0),
        lambda: ts.concat([x, other[(slice(None),) * axis + (window[axis],)]], axis=axis),
        lambda: ts.stack([x, other], axis) if x.ndim < 4 and x.size < 4000 else x[window],
        lambda: ts.pad(x[window], 1),
        lambda: x - ts.mean(other, axis, keepdims=True),
        lambda: ts.tanh(ts.sum(x * other, axis, keepdims=True)) * x,
        lambda: ts.take(x, rows, axis=axis) + other,
    ]
    return choices[random.integers(len(choices))]()


def _chain(seed, x):
    random, values = np.random.default_rng(seed), [x]
    for _ in range(random.integers(2, 8)):
        values.append(_step(random, values[-1], values))
    return ts.sum(ts.sin(values[-1])), (values[-1], values[random.integers(len(values))].sum(0))


def check_module(number):
    random = np.random.default_rng(number)
    arrays = [random.standard_normal(shape) for shape in SHAPES]

    def chains(arrays):
        both = ts.value_and_grad(_chain, argnums=1, has_aux=True)
        return [both((number, i), x) for i, x in enumerate(arrays)]

    pairs = zip(*map(ts.tree_leaves, (ts.jit(chains)(arrays), chains(arrays))), strict=True)
    for got, expected in pairs:
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9, err_msg=f"module {number}")


@pytest.mark.parametrize("number", range(3))
def test_chains_and_their_gradients(number):
    check_module(number)


def test_a_flat_roll_of_short_rows():
    weights = np.arange(15.0).reshape(5, 3)
    gradient = ts.grad(lambda x, w: ts.sum(ts.roll(x, 4) * w) + ts.sum(ts.roll(x, 4) * w[::-1]))
    expected = np.roll(weights + weights[::-1], -4)
    np.testing.assert_array_equal(ts.jit(gradient)(weights, weights), expected)


def test_pieces_that_are_read_at_another_index():
    def f(a, b):
        y = ts.exp(ts.pad(a, ((0, 0), (1, 1))))
        return y, y + y.T, ts.pad(b, (4, 1)).reshape(5, 3) * 2

    a, b = np.arange(8.0).reshape(4, 2), np.arange(10.0)
    for got, expected in zip(ts.jit(f)(a, b), f(a, b), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-14)


def test_half_registers_that_llvm_would_join_wrongly():
    def f(x, y, z):
        joined = ts.concat([(y * 0.5 + x)[:1], y[1:] + 1])
        return ts.transpose(joined, (1, 2, 3, 0)) + x, z - ts.transpose(z, (1, 0, 2))

    x = np.arange(1.0, 17).reshape(2, 2, 2, 2)
    given = x, 1000 * x, x[0] ** 2 * (1 + 3j)
    for got, expected in zip(ts.jit(f)(*given), f(*given), strict=True):
        np.testing.assert_array_equal(got, expected)


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        check_module(number)
