"""Functions in which lengths depend on a counter or on data.

Each takes `xp`, NumPy or tensmith, so that NumPy itself says what is right.
"""

import types

import numpy as np

import tensmith as ts


def _python_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def _assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in np.__all__},
    fori_loop=_python_loop,
    cond=lambda test, a, b: a() if test else b(),
)


def forward_substitution(xp, a, b):
    def row(i, x):
        return _assigned(x, i, (b[i] - a[i, :i] @ x[:i]) / (3 + a[i, i] ** 2))

    return xp.fori_loop(0, b.shape[0], row, b * 0)


def elimination(xp, a, b):
    def column(k, a):
        block = a[k + 1 :, k + 1 :] - xp.outer(a[k + 1 :, k], a[k, k + 1 :]) / (3 + a[k, k] ** 2)
        return _assigned(a, np.s_[k + 1 :, k + 1 :], block)

    return xp.fori_loop(0, b.shape[0], column, a)


def triangle(xp, a, b):
    def row(i, a):
        def entry(j, a):
            return _assigned(a, (i, j), xp.sin(a[i, j] - a[i, :j] @ a[:j, j]))

        return xp.fori_loop(0, i, entry, a)

    return xp.fori_loop(0, b.shape[0], row, a)


def reflections(xp, a, b):
    def step(k, y):
        return _assigned(y, np.s_[:k], y[:k] + xp.tanh(b[k]) * xp.flip(y[:k]))

    return xp.fori_loop(1, b.shape[0], step, b)


def strides(xp, a, b):
    def step(k, total):
        return total + (a[k, k::2] ** 2).sum() + b[k::-1] @ b[: k + 1] + (a[-1 - k :, :k:3]).sum()

    return xp.fori_loop(0, b.shape[0], step, 0.0)


def made_arrays(xp, a, b):
    def step(k, total):
        both = xp.concatenate([xp.ones(k), b[k:]])
        return total + xp.arange(k) @ xp.cumsum(b[:k]) + both @ b + xp.arange(k, 1, -2).sum()

    return xp.fori_loop(0, b.shape[0], step, 0.0)


def running_maximum(xp, a, b):
    def step(k, total):
        seen = b[:k]
        return total + xp.cond(seen.size > 0, lambda: seen.max(), lambda: b[0] * 0)

    return xp.fori_loop(0, b.shape[0], step, 0.0)


def slice_across_a_loop(xp, a, b):
    def row(i, total):
        sums = xp.fori_loop(0, b.shape[0], lambda k, sums: sums * b[k] + a[k, :i], xp.zeros(i))
        return total + xp.sort(sums) @ b[:i]

    return xp.fori_loop(0, b.shape[0], row, 0.0)


def ends_from_data(xp, a, b):
    ends = (3 * a).astype(np.int64)

    def step(k, y):
        part = np.s_[ends[k, 0] : ends[k, -1]]
        return _assigned(y, part, xp.sin(y[part]) * b[part][::-1]) + b[part][1 : ends[k, k]].sum()

    return xp.fori_loop(0, b.shape[0], step, b)


def masked_sums(xp, a, b):
    return (a[a > 0] ** 2).sum() + a[b > 0].sum(axis=0) + a[:, b < 0] @ b[b < 0]


def masked_write(xp, a, b):
    return _assigned(a, a > 0, xp.sqrt(a[a > 0]) + xp.cumsum(a.T[a > 0]))


def complex_products(xp, a, b):
    z = a + 1j * a.T

    def step(k, y):
        return _assigned(y, np.s_[k:], y[k:] + z[k:, :k] @ xp.exp(1j * b[:k]))

    return xp.fori_loop(0, b.shape[0], step, b + 0j)


CASES = [
    forward_substitution,
    elimination,
    triangle,
    reflections,
    strides,
    made_arrays,
    running_maximum,
    slice_across_a_loop,
    ends_from_data,
    masked_sums,
    masked_write,
    complex_products,
]


def arguments(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, n)), rng.normal(size=n)


def ours(case):
    return lambda a, b: case(ts, a, b)
