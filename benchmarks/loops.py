"""Loops: many steps on small arrays, and few on large ones.

Each program is written once, over an array namespace `xp` and a control-flow namespace `lax`.
Numba gets its best form instead: scalar loops that allocate nothing inside a step.
"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numba
import numpy as np

import tensmith as ts
from benchmarks.harness import Case, jax_peer, plain_peer

RK4_STEPS, RK4_DT = 5_000, 0.001
LEAPS, LEAP_DT = 5_000, 0.01
END, TOLERANCE = 40.0, 1e-7
STENCIL_STEPS, CG_STEPS = 200, 100


def rk4(xp, lax, rates, y):
    def slope(y):
        a, b, c = y[0], y[1], y[2]
        return xp.stack([rates[0] * (b - a), a * (rates[1] - c) - b, a * b - rates[2] * c])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + RK4_DT / 2 * k1)
        k3 = slope(y + RK4_DT / 2 * k2)
        k4 = slope(y + RK4_DT * k3)
        y = y + RK4_DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return lax.scan(step, y, None, length=RK4_STEPS)[1]


@numba.njit(fastmath={"contract"})
def rk4_numba(rates, y):
    def slope(a, b, c):
        return rates[0] * (b - a), a * (rates[1] - c) - b, a * b - rates[2] * c

    path = np.empty((RK4_STEPS, 3))
    a, b, c = y
    h = RK4_DT
    for i in range(RK4_STEPS):
        k1 = slope(a, b, c)
        k2 = slope(a + h / 2 * k1[0], b + h / 2 * k1[1], c + h / 2 * k1[2])
        k3 = slope(a + h / 2 * k2[0], b + h / 2 * k2[1], c + h / 2 * k2[2])
        k4 = slope(a + h * k3[0], b + h * k3[1], c + h * k3[2])
        a += h / 6 * (k1[0] + 2 * k2[0] + 2 * k3[0] + k4[0])
        b += h / 6 * (k1[1] + 2 * k2[1] + 2 * k3[1] + k4[1])
        c += h / 6 * (k1[2] + 2 * k2[2] + 2 * k3[2] + k4[2])
        path[i, 0], path[i, 1], path[i, 2] = a, b, c
    return path


def adaptive(xp, lax, damping, y):
    """Van der Pol's oscillator, by the Bogacki-Shampine method."""

    def slope(y):
        return xp.stack([y[1], damping * (1 - y[0] * y[0]) * y[1] - y[0]])

    def step(state):
        t, y, h = state
        h = xp.minimum(h, END - t)
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + 0.75 * h * k2)
        ahead = y + h / 9 * (2 * k1 + 3 * k2 + 4 * k3)
        error = h / 72 * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(ahead))
        ratio = xp.max(xp.abs(error)) / TOLERANCE
        factor = xp.clip(0.9 / xp.cbrt(ratio), 0.2, 5.0)
        return xp.where(ratio <= 1, t + h, t), xp.where(ratio <= 1, ahead, y), h * factor

    return lax.while_loop(lambda state: state[0] < END, step, (0.0, y, 0.01))[1]


@numba.njit(fastmath={"contract"})
def adaptive_numba(damping, y):
    def slope(a, b):
        return b, damping * (1 - a * a) * b - a

    t, h = 0.0, 0.01
    a, b = y
    while t < END:
        h = min(h, END - t)
        k1 = slope(a, b)
        k2 = slope(a + h / 2 * k1[0], b + h / 2 * k1[1])
        k3 = slope(a + 0.75 * h * k2[0], b + 0.75 * h * k2[1])
        next_a = a + h / 9 * (2 * k1[0] + 3 * k2[0] + 4 * k3[0])
        next_b = b + h / 9 * (2 * k1[1] + 3 * k2[1] + 4 * k3[1])
        k4 = slope(next_a, next_b)
        error_a = h / 72 * (-5 * k1[0] + 6 * k2[0] + 8 * k3[0] - 9 * k4[0])
        error_b = h / 72 * (-5 * k1[1] + 6 * k2[1] + 8 * k3[1] - 9 * k4[1])
        ratio = max(abs(error_a), abs(error_b)) / TOLERANCE
        if ratio <= 1:
            t, a, b = t + h, next_a, next_b
        h *= min(max(0.9 / np.cbrt(ratio), 0.2), 5.0)
    return np.array([a, b])


def recurrence(xp, lax, w, inputs):
    def step(h, x):
        h = xp.tanh(w @ h + x)
        return h, h

    return lax.scan(step, xp.zeros(w.shape[0]), inputs)[1]


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def tanh_numba(x):
    """A tanh that LLVM can vectorise, as it cannot `math.tanh`. It is right to 1e-13."""
    y = min(max(x, -20.0), 20.0) / 32
    y2 = y * y
    even = 665280 + y2 * (75600 + y2 * (840 + y2))
    odd = y * (332640 + y2 * (10080 + y2 * 42))
    # Their sum over their difference is Pade's form of exp(y).
    above, below = ((even + odd) / 665280) ** 64, ((even - odd) / 665280) ** 64
    return (above - below) / (above + below)


@numba.njit(fastmath=True, error_model="numpy")
def recurrence_numba(w, inputs):
    path, h, totals = np.empty_like(inputs), np.zeros(len(w)), np.empty(len(w))
    for t in range(len(inputs)):
        for i in range(len(w)):
            total = inputs[t, i]
            for j in range(len(w)):
                total += w[i, j] * h[j]
            totals[i] = total
        for i in range(len(w)):
            path[t, i] = h[i] = tanh_numba(totals[i])
    return path


def leapfrog(xp, lax, stiffness, q):
    """Anharmonic oscillators, each also drawn to the centre of them all."""

    def force(q):
        return xp.mean(q) - q * (stiffness + q * q)

    def step(_, state):
        q, p = state
        q = q + LEAP_DT / 2 * p
        p = p + LEAP_DT * force(q)
        return q + LEAP_DT / 2 * p, p

    return lax.fori_loop(0, LEAPS, step, (q, xp.zeros_like(q)))[0]


@numba.njit(fastmath={"contract", "reassoc"})
def leapfrog_numba(stiffness, q):
    q, p = q.copy(), np.zeros_like(q)
    for _ in range(LEAPS):
        total = 0.0
        for i in range(len(q)):
            q[i] += LEAP_DT / 2 * p[i]
            total += q[i]
        centre = total / len(q)
        for i in range(len(q)):
            p[i] += LEAP_DT * (centre - q[i] * (stiffness[i] + q[i] * q[i]))
            q[i] += LEAP_DT / 2 * p[i]
    return q


def stencil(xp, lax, u):
    def step(_, u):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (u[1:-1, 1:-1] + around))

    return lax.fori_loop(0, STENCIL_STEPS, step, u)


@numba.njit(fastmath={"contract"})
def stencil_numba(u):
    u, new = u.copy(), u.copy()
    for _ in range(STENCIL_STEPS):
        for i in range(1, u.shape[0] - 1):
            above, row, below, out = u[i - 1], u[i], u[i + 1], new[i]
            for j in range(u.shape[1] - 2):
                out[j + 1] = 0.2 * (
                    row[j + 1] + (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
                )
        u, new = new, u
    return u


class PythonLoops:
    """The control flow with which a program runs on NumPy."""

    @staticmethod
    def while_loop(unfinished, step, state):
        while unfinished(state):
            state = step(state)
        return state


def conjugate_gradients(xp, lax, a, b):
    def step(state):
        x, r, p, norm, count = state
        image = a @ p
        alpha = norm / (p @ image)
        x, r = x + alpha * p, r - alpha * image
        return x, r, r + (r @ r) / norm * p, r @ r, count + 1

    def unfinished(state):
        return (state[3] > 1e-24 * (b @ b)) & (state[4] < CG_STEPS)

    return lax.while_loop(unfinished, step, (xp.zeros_like(b), b, b, b @ b, 0))[0]


def gradient(program):
    """Return the gradient of the mean square of a program's result, in its first argument."""

    def function(xp, lax, *arguments):
        grad = ts.grad if xp is ts else jax.grad
        return grad(lambda *xs: xp.mean(program(xp, lax, *xs) ** 2))(*arguments)

    return function


def ensemble(program):
    """Return a program for a batch of values of its last argument."""

    def function(xp, lax, shared, batch):
        vmap = ts.vmap if xp is ts else jax.vmap
        return vmap(lambda row: program(xp, lax, shared, row))(batch)

    return function


def case(name, program, arguments, kernel=None, target=2.0, **others):
    peers = {"JAX": jax_peer(functools.partial(program, jnp, jax.lax)), **others}
    targets = {"JAX": target}
    if kernel is not None:
        peers["Numba"], targets["Numba"] = plain_peer(kernel), 0.8
    return Case(name, functools.partial(program, ts, ts), arguments, peers, targets)


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    lorenz = np.array([10.0, 28.0, 8 / 3]), np.array([1.0, 2.0, 3.0])
    yield case("RK4, 3 values, 5,000 steps", rk4, lorenz, rk4_numba)
    yield case("RK4, gradient", gradient(rk4), lorenz)
    oscillator = np.float64(2.0), np.array([2.0, 0.0])
    yield case("adaptive steps", adaptive, oscillator, adaptive_numba)
    starts = oscillator[0], rng.uniform(-2, 2, (64, 2))
    yield case("adaptive steps, vmap of 64", ensemble(adaptive), starts)
    network = rng.normal(size=(16, 16)) / 6, rng.normal(size=(2_000, 16))
    yield case("recurrence, width 16, 2,000 steps", recurrence, network, recurrence_numba)
    yield case("recurrence, gradient", gradient(recurrence), network)
    springs = rng.uniform(1, 2, 50), rng.normal(size=50) / 2
    yield case("leapfrog, 50 dimensions, 5,000 steps", leapfrog, springs, leapfrog_numba)
    grid = (rng.normal(size=(256, 256)),)
    yield case("stencil 256x256, 200 steps", stencil, grid, stencil_numba, target=1.5)
    root = rng.normal(size=(1_000, 1_000))
    system = root @ root.T / 1_000 + 0.2 * np.eye(1_000), rng.normal(size=1_000)
    numpy = plain_peer(functools.partial(conjugate_gradients, np, PythonLoops), blas=True)
    yield case(
        "conjugate gradients, n = 1,000", conjugate_gradients, system, None, 1.5, NumPy=numpy
    )
