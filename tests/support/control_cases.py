"""Programs with control flow, as functions of a vector `x` and a 3x3 matrix `w`.

Each takes the module that provides its control flow: `tensmith`, or `Python` for the answer.
"""

import numpy as np

import tensmith as ts


class Python:
    """The same control flow in plain Python."""

    @staticmethod
    def cond(pred, true_fn, false_fn, *operands):
        return true_fn(*operands) if pred else false_fn(*operands)

    @staticmethod
    def switch(index, branches, *operands):
        return branches[min(max(index, 0), len(branches) - 1)](*operands)

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def while_loop(test, body, carry, max_steps=None):
        steps = 0
        while steps != max_steps and test(carry):
            carry, steps = body(carry), steps + 1
        return carry

    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        ys = [None] * (length or len(ts.tree_leaves(xs)[0]))
        for i in range(len(ys))[:: -1 if reverse else 1]:
            carry, ys[i] = f(carry, ts.tree_map(lambda x: x[i], xs))
        return carry, ts.tree_map(lambda *rows: np.stack(rows), *ys)

    @staticmethod
    def checkpoint(f):
        return f


def recurrence(m, x, w):
    return m.scan(lambda h, row: (ts.tanh(w @ h + row), ts.sum(h * row)), x, w)


def swapped_carries(m, x, w):
    def step(carry, row):
        a, b = carry["pair"]
        return {"pair": (b, a * row), "same": carry["same"]}, [b, row]

    return m.scan(step, {"pair": (x, np.ones(3)), "same": x[0]}, w, reverse=True)


def unused_outputs(m, x, w):
    def step(carry, _):
        a, b = carry
        return (ts.sin(a) * x, b @ w), (a, ts.exp(b))

    return m.scan(step, (x, x), length=4)[1][0][-1]


def late_dependence(m, x, w):
    def step(_, carry):
        a, b, c = carry
        return b * 2, ts.sin(c), c + x[0] * w[0, 1]

    return m.fori_loop(0, 4, step, (1.0, 2.0, 3.0))


def zero_trips(m, x, w):
    a = m.fori_loop(3, 1, lambda i, c: c @ w, x * x)
    return m.while_loop(lambda c: c[0] > 50, lambda c: c @ w, a * w[0], max_steps=5)


def element_updates(m, x, w):
    def step(i, v):
        return ts.at(v)[i % 3].set(ts.sin(v[(i + 1) % 3]) * ts.asarray(w)[i % 3, 1])

    return m.fori_loop(0, 5, step, x)


def adaptive(m, x, w):
    def step(carry):
        t, y = carry
        dt = 0.2 / (0.3 + ts.sum(y * y))
        return t + dt, y + dt * ts.sin(w @ y)

    return m.while_loop(lambda carry: carry[0] < 0.5, step, (0.0, x), max_steps=1000)


def bound_reached(m, x, w):
    return m.while_loop(lambda y: ts.sum(y * y) < 1e9, lambda y: ts.sin(y) * w[1], x, max_steps=3)


def branches(m, x, w):
    return m.cond(
        x[0] > 0, lambda v: (w @ ts.sqrt(v[0] + v * v), 1.0), lambda v: (-v, w[0, 0] ** 2), x
    )


def switched(m, x, w):
    options = [lambda v: ts.exp(v), lambda v: ts.sin(v) * w[0], lambda v: np.arange(3.0)]
    return m.switch(ts.astype(ts.floor(x[0] * 2 + 1), np.int64), options, x)


def branch_in_loop(m, x, w):
    def step(h, row):
        return m.cond(h[0] > 0, lambda: ts.sin(h * row) - x, lambda: ts.tanh(w @ h) + 0.5), h

    return m.scan(step, x, w)


def loops_in_branch(m, x, w):
    def halve(v):
        return m.while_loop(lambda y: y[0] > 0.2, lambda y: y * ts.cos(w[0]) ** 2 / 2, v, 50)

    return m.cond(x[0] > 0, halve, lambda v: m.fori_loop(0, 2, lambda i, y: y * y + i, v), x)


def nested_loops(m, x, w):
    def outer(h, row):
        grown = m.while_loop(lambda y: y @ y < 2, lambda y: y * (1.5 + row * row), h, max_steps=20)
        return m.fori_loop(0, 2, lambda i, y: ts.sin(y + h) * 0.9, grown), grown[0]

    return m.scan(outer, x, w[:2])


def checkpointed(m, x, w):
    @m.checkpoint
    def stretch(h, row):
        return m.fori_loop(0, 2, lambda i, y: m.checkpoint(ts.sin)(y * row + x), h), h[0]

    return m.scan(stretch, x, w)


def complex_carry(m, x, w):
    z, _ = m.scan(lambda z, row: (z * ts.exp(1j * row) + ts.conj(z) * 0.1j, None), x + 0.5j, w)
    return z


CASES = [
    recurrence,
    swapped_carries,
    unused_outputs,
    late_dependence,
    zero_trips,
    element_updates,
    adaptive,
    bound_reached,
    branches,
    switched,
    branch_in_loop,
    loops_in_branch,
    nested_loops,
    checkpointed,
    complex_carry,
]
# Rows on which the cases take different branches and different numbers of steps.
XS = np.array([[0.7, -0.4, 0.9], [-0.8, 0.3, 0.45], [0.15, 0.35, -0.2]])
WS = np.random.default_rng(5).uniform(-1, 1, (3, 3, 3))


def total(tree):
    """Reduce a result to a real scalar that depends on all of it."""
    leaves = ts.tree_leaves(tree)
    return sum(ts.sum(ts.sin(ts.real(x) + 2 * ts.imag(x) + i)) for i, x in enumerate(leaves))
