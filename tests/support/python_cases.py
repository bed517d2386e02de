"""Functions as scientists write them. Each takes a vector of 12 numbers, which it may write to."""

import cmath
import collections
import contextlib
import dataclasses
import functools
import itertools
import math

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

import tensmith as ts

TABLE = np.linspace(0, 1, 12) ** 2
WEIGHTS = [0.5, 0.25, 0.125] * 4
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def add(target, values):
    target += values


@case
def update_in_a_helper(x):
    total = np.zeros(12)
    add(total, x)
    add(x, total)
    return total * 2


@case
def update_through_a_view_of_zeros(x):
    grid = np.zeros((5, 6))
    inner = grid[1:-1, 1:-1]
    inner += x.reshape(3, 4)
    grid.T[0] = grid[:, 1] * 2
    grid.ravel()[::7] -= x[0]
    return grid, inner.sum(), grid[::-1, 2]


@case
def update_of_a_carry(x):
    def body(i, carry):
        add(carry, x[:2] * i)
        carry[0] += 1
        return carry

    return ts.fori_loop(0, 3, body, np.zeros(2))


@case
def update_of_each_in_a_list(x):
    params = [np.ones(6), x[:6] * 1]
    for p, g in zip(params, x.reshape(2, 6), strict=True):
        p -= g / 2
    return params, np.stack(params)


@case
def outputs_by_argument(x):
    buffer = np.empty(12)
    np.multiply(x, 2, out=buffer)
    np.add(buffer, TABLE, buffer)
    np.add.at(buffer, [0, 0, 3], x[:3])
    square = np.zeros((3, 3), order="F")
    np.fill_diagonal(square, x[0])
    square[0].fill(x[1])
    x.cumsum(out=x)
    return buffer, square


@case
def newton(x):
    root = abs(x[0]) + 1
    for steps in range(50):  # noqa: B007
        step = (root * root - 2 - x[1] ** 2) / (2 * root)
        root -= step
        if abs(step) < 1e-7:
            break
    else:
        raise RuntimeError("no convergence")
    return root, steps


@case
def bisection(x):
    low, high = 0.0, 4.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        if middle**2 < 1 + abs(x[0]):
            low = middle
        else:
            high = middle
    return low * x[1]


@case
def endless_loop_with_a_return(x):
    y = x * x + 1
    while True:
        y = y / 2
        if y.max() < 0.1:
            return y


@case
def swapped_buffers(x):
    old, new = x, np.zeros_like(x)
    for _ in range(21):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    while old.max() > 0.01:
        new[:] = old / 3
        old, new = new, old
    return old + 0


@case
def best_so_far(x):
    best = None
    for i, row in enumerate(x.reshape(12, 1)):
        if best is None or row[0] < best[0]:
            best, where = row, i
    best *= 2
    return where


@case
def assigned_on_one_side_only(x):
    for i in range(12):
        if x[i] == x.max():
            top = i
    return x[top]


@case
def short_circuits(x):
    count = 0
    for i in range(12):
        if i + 1 < 12 and x[i + 1] > x[i] or not -0.5 < x[i] <= 0.5:
            count += 1
            continue
        count *= 2
    return count, (x[0] > 9 and x[99] > 0), x[1] or x[2], x[0] if x[0] > x[1] else x[1]


@case
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
    return x @ TABLE


@case
def thomas(x):
    n = len(x)
    c, d = np.empty(n), np.ndarray(n)
    c[0], d[0] = -0.25, x[0] / 4
    for i in range(1, n):
        pivot = 4 + c[i - 1]
        c[i], d[i] = -1 / pivot, (x[i] + d[i - 1]) / pivot
    for i in reversed(range(n - 1)):
        d[i] -= c[i] * d[i + 1]
    return d


@case
def triangular(x):
    out = np.zeros(12)
    for i in range(12):
        out[i] = x[:i] @ TABLE[:i] + sum(x[j] * WEIGHTS[j] for j in range(i) if j % 2)
    return out, x[x > 0].mean()


@case
def total_that_becomes_an_array(x):
    total, previous = 0, None
    for t in np.linspace(0, 1, 20):
        total = total + np.sin(t * x)
        if previous is not None:
            total = total + previous
        previous = t * x
    return total


@case
def time_steps(x):
    t, steps, history = 0.0, 0, np.zeros(100)
    while t < 1:
        x = x + 0.01 * np.cos(t) * x
        history[steps] = x[0]
        t, steps = t + 1 / 64, steps + 1
    return history[:steps], [0.0] * steps


@case
def integers_past_64_bits(x):
    factorial, state = 1, 7
    for k in range(1, 30):
        factorial *= k
        x = x + x**2 / (factorial + 5.0)
    for _ in range(20):
        state = (6364136223846793005 * state + 1) % 2**61
        x = x + state % 3 + 2**-k
    for k in range(20):
        x = x + 2**-k + (-1) ** k
    return x


@case
def concrete_after_a_loop(x):
    count, times = 0, np.zeros(20)
    for i in range(20):
        x = x * 0.99
        times[i] = i // 4
        if i % 3 == 0:
            count += 1
    names = {7: 2.0}
    assert type(count) is int and type(i) is int and f"{count}" == "7"
    return x[:count] * names[count], np.unique(times)


@case
def strings_of_the_counter(x):
    gains = {"k3": 2.0, "5": 3.0}
    for i in range(12):
        x = x * gains.get(f"k{i}", 1.0) * gains.get(str(i), 1.0)
    return x


@case
def growing_list(x):
    rows = []
    for i in range(12):
        if i % 4 == 0:
            rows.append(x * i)
        x = x + 1
    return np.array(rows), np.sum([x[0], x[1]]), np.r_[x[0], x[:2]]


@case
def built_ins(x):
    a, b = float(x[0]), x[1].item()
    found = [math.sin(a), math.hypot(a, b, 1), math.log(abs(a), 3), math.erf(b), math.atan2(a, b)]
    found += [max(a, b, 0), min(x), max(x[:3], key=abs), sum(x), abs(cmath.exp(1j * a) + 1)]
    found += [int(a * 9), math.floor(b * 9), round(a * 9), any(v > 1 for v in x), all(x > -9)]
    found += [isinstance(a, float), isinstance(x, np.ndarray), np.isscalar(x[0]), np.isscalar(x)]
    return np.array(found), np.float32(a), np.full(2, a), np.asarray(x) is x, TABLE[x.argmax()]


@case
def scipy_spellings(x):
    a = np.eye(3) * 4 + np.outer(x[:3], x[:3])
    return (
        scipy.linalg.solve(a, x[:3], check_finite=False),
        scipy.linalg.cholesky(a),
        scipy.linalg.expm(a / 9),
        scipy.special.logsumexp(x),
        scipy.stats.norm.logpdf(x, 1, 2) + scipy.stats.norm(x[0], 2).logpdf(TABLE),
    )


class Body:
    def __init__(self, position):
        self.position, self.velocity, self.__time = position, np.zeros(12), 0.0

    @property
    def force(self):
        return -self.position if self.__time < 0.5 else -2 * self.position

    def step(self, dt):
        self.velocity += dt * self.force
        self.position = self.position + dt * self.velocity
        self.__time += dt


class BouncingBody(Body):
    def step(self, dt):
        if dt > 0:
            super().step(dt)
        for i in range(12):
            if self.position[i] < -1:
                self.velocity[i] = abs(self.velocity[i])


@case
def objects(x):
    body = BouncingBody(x)
    for _ in range(20):
        body.step(0.05)
    return body.position, body.velocity


@dataclasses.dataclass
class State:
    u: np.ndarray
    energy: float = 0.0


Pair = collections.namedtuple("Pair", "q p")


@case
def records(x):
    state, pair, named = State(x * 1), Pair(x[0], x[1]), {"sum": 0.0}
    for _ in range(10):
        state = State(state.u * 0.9, state.energy + state.u @ state.u)
        pair = Pair(pair.q + 0.1 * pair.p, pair.p) if pair.q < 0 else pair._replace(p=-pair.p)
        named["sum"] += pair.q
    return state.energy, pair.p, named["sum"]


class Dual:
    def __init__(self, parts):
        self.parts = parts

    def __add__(self, other):
        return Dual(self.parts + other.parts)


@case
def operators_of_a_class(x):
    total, step = Dual(np.zeros(2)), Dual(np.ones(2))
    step.parts[0] = x[0]
    for _ in range(10):
        total = total + step
    return total.parts


def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return factor * function(*args, **kwargs)

        return wrapper

    return decorate


@scaled(2)
def huber(r, *, delta=0.5):
    return r * r / 2 if abs(r) < delta else delta * (abs(r) - delta / 2)


def pairs(x):
    for i in range(3):
        yield x[i] if x[i] > 0 else 0.0, x[i + 1]


@case
def closures_and_their_kin(x):
    calls = 0

    def counted(v):
        nonlocal calls
        calls += 1
        return huber(v)

    total = sum(map(functools.partial(huber, delta=1), x[:3])) + sum(a * b for a, b in pairs(x))
    for v in x:
        if v > 0:
            total += counted(v)
    sign, size = (lambda v: 1 if v > 0 else -1), (lambda v: v if v > 0 else -v)
    return total, calls, sign(x[0]), size(x[1]), np.vectorize(size)(x)


@case
def iterables(x):
    grid, total = np.zeros((4, 3)), 0.0
    for i, j in itertools.product(range(4), range(3)):
        grid[i, j] = x[3 * i + j] * j
    for index in np.ndindex(grid.shape):
        total += grid[index]
    for k, (a, b) in enumerate(zip(x, reversed(TABLE), strict=True), 1):
        total += k * a * b
    for k in itertools.count(1):
        if k * k > abs(total):
            break
    for name, weight in {"a": 1.0, "b": 2.0, "c": 3.0}.items():
        if total * weight > 9 and name != "c":
            break
        total += weight
    return total, k


@case
def other_statements(x):
    mode: str = "square"
    match mode:
        case "square" if len(x) > 3:
            y = x * x
        case _:
            y = x
    try:
        y = y + {}["absent"]
    except KeyError:
        if y[0] > 1:
            y = -y
    finally:
        y = y + 1
    with np.errstate(all="ignore"), contextlib.nullcontext():
        while (top := y.max()) > 0.5:
            y = y / 2
    del mode
    return y, top


def power(x, n):
    if n == 0:
        return 1.0
    return x * power(x, n - 1)


@case
def recursion(x):
    return power(x[0] / 4, 200) + power(x[1], 3)


@case
def integer_arithmetic(x):
    n, longest = int(abs(x[0]) * 20) + 2, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        longest += 1
    counts = np.zeros(4, np.int32)
    for v in x:
        counts[min(int(abs(v) * 2), 3)] += 1
    return longest, counts
