"""More functions for `python_cases.CASES`: lists, comprehensions, objects and decorators."""

import cmath
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import operator
from collections import abc

import numpy as np

import tensmith as ts
from tests.support.python_cases import CASES, case

__all__ = ["CASES"]


@case
def trajectory(x):
    first, path, log, t = x, [], {"t": []}, 0.0
    for i in range(3, 43, 2):
        path.append(x)
        x, t = np.sin(x), t + 0.1
        log["t"].append((i, t, [x[0], x[1]]))
    first += 1
    path[4] += 1
    return np.stack(path, axis=1), np.mean(path, axis=0), log


@case
def last_item_is_the_variable(x):
    path = [x]
    for _ in range(20):
        x = np.cos(x)
        path.append(x)
    x += 1
    return np.array(path), np.array(path[::-3])


@case
def items_that_share_memory(x):
    same, views, changed, earlier, running = [], [], [], [], [x[0]]
    for _ in range(10):
        x += 1
        same.append(x)
    for _ in range(10):
        x = x / 2
        views.append(x[:3])
    x[0] = 9
    for i in range(10):
        y = x * i
        changed.append(y)
        y += 1
    for _ in range(10):
        y, x = x, 2 * x - y
        earlier.append(x)
    y += 1
    for _ in range(10):
        running.append(running[-1] * 2)
    return list(map(np.array, [same, views, changed, earlier, running]))


@case
def comprehensions(x):
    return (
        np.array([[x[i % 12] * j for j in range(40)] for i in range(40)]),
        sum(x[i] * x[j] for i in range(12) for j in range(i) if x[i] > 0),
        max(abs(a - b) for a, b in itertools.pairwise(x)),
        min((v for v in x if v > 9), default=-1.0),
        min((v * v, i) for i, v in enumerate(x)),
        len([v for v in x if v > 0]),
        any(x[i] > 0 and x[i + 1] > -9 for i in range(12)),
        all(k < 5 for k in itertools.count()),
        math.prod(x[i] for i in range(x.argmax())),
        sum(0.1 for _ in range(10)) == sum([0.1] * 10),
        sorted(x, reverse=True)[3],
    )


@case
def lists_and_dicts_as_tables(x):
    best, counts = [0.0] * 9, {0: 0, 1: 0, 5: 0}
    for v in x:
        weight = min(int(abs(v) * 2), 2) + 1
        for room in range(8, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + v)
        counts[(0, 1, 5)[weight - 1]] += 1
    return best, counts


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(self.x * factor, self.y * factor) if factor > 0 else self

    def __abs__(self):
        return math.hypot(self.x, self.y)


@dataclasses.dataclass
class Particle:
    place: float
    mass: float

    def __post_init__(self):
        if self.mass < 0:
            self.mass = -self.mass


@case
def special_methods(x):
    point = Vector(x[0], x[1])
    while abs(point) < 30:
        point += abs(x[2]) * point + 0.5 * point
    return point.x, Particle(x[0], x[1]).mass


@case
def identity_of_containers(x):
    a, b, log = [x[0]], [x[1]], []
    for _ in range(21):
        a, b = b, a
    a.append(1.0)
    state = x, log
    for _ in range(21):
        state = state[0] * 0.9, state[1]
    log.append(2.0)
    pair = [x[0], x[1]]
    if x[0] > 0:
        pair[0] = 5.0
        chosen = pair
    else:
        chosen = [x[2], x[3]]
    return a, b, state, chosen[0]


@case
def objects_that_outlive_a_step(x):
    for i in range(20):
        point = Vector(x * i, None)
    for i in range(20):

        def scale(v, by=i):
            return v * by

    return scale(point.x)


class Grid:
    def __init__(self):
        self.u, self.parts = np.zeros(12), {"a": np.zeros(2), "b": np.ones(2)}


@case
def libraries_see_what_was_written(x):
    grid = Grid()
    total = grid.u.sum

    def fill():
        grid.u[:] = x
        return 1

    shifted = grid.u + fill()
    grid.parts["a"][0] = x[0]
    twin, ring, seen = copy.deepcopy(grid), np.ones(3), 0
    for k, (v, weight) in enumerate(zip(ring, [1, 2, 3], strict=True)):
        ring[(k + 1) % 3] = x[k]
        seen += v * weight
    parts = grid.parts.values()
    return shifted, total(), twin.u, twin.parts, seen, functools.reduce(operator.add, parts)


@case
def parts_of_an_array(x):
    grid, z, total = x.reshape(3, 4), np.empty(12, complex), np.array(0.0)
    alias = total
    for v in grid.T.flat:
        total += v
    grid.flat[::5] = [1, 2]
    z.real, z.imag[:] = x, -x
    for (i, j), v in np.ndenumerate(grid):
        z[i] += j * v
    np.put(z, [0, 1], x[:2])
    np.putmask(z, x > 1, [7, 8])
    for i in np.arange(1, 12):
        z[i] += z[:i].mean()
    return alias, z, i, ts.asarray(np.array(2.0))


@np.errstate(all="ignore")
def logged(v, log):
    log.insert(0, 1)
    return v if v > 0 else -v


@functools.singledispatch
def size(v):
    return v if v > 0 else -v


size.register(np.ndarray, np.linalg.norm)


@contextlib.contextmanager
def doubled(array):
    array *= 2
    yield
    array /= 2


def partial_sums(x):
    for limit in range(3):
        total = 0
        for v in x:
            total += v
            if total > limit:
                break
        yield total


@case
def decorators_and_generators(x):
    log, total = [], 0
    for i in range(12):
        total += logged(x[i], log)
    if x[0] > 0:
        with doubled(x):
            total += x[1]
    return total * len(log), size(x[0]), size(x), list(partial_sums(x))


@case
def match_on_traced_values(x):
    match int(abs(x[0]) * 3):
        case 0:
            return x[1]
        case 1 | 2 if x[1] > 0:
            return x[2]
        case other:
            return x[3] * other


@case
def types_and_strings_in_a_loop(x):
    k, template = 7, "%s"
    for _ in range(12):
        x, k = x + isinstance(k, int), 2.5
    for i in range(12):
        x = x + len(template % i)
    for i in range(12):
        x = x + len(f"{(i,)}")
    for i in range(12):
        x = x + (type(x[0]) is np.float64) + hasattr(i, "shape") + isinstance(i, abc.Sized)
    return x


@case
def more_of_math(x):
    a, n = float(x[0]), int(abs(x[1]) * 5)
    found = [*math.modf(a), *math.frexp(a), *cmath.polar(a + 1j), math.fsum(x)]
    return found, math.isqrt(n * 99), math.factorial(n), cmath.rect(a, a)


@case
def integers_that_wrap_harmlessly(x):
    seed, k = int(abs(x[0]) * 99), 0
    while k < 70 + seed % 2:
        seed = (25214903917 * seed + 11) & (2**48 - 1)
        x, k = x + 1 / 2**k, k + 1
    return seed, x


@case
def constant_array_from_an_inner_loop(x):
    ramp = x * 1
    for _ in range(x.argmax() + 1):
        for k in range(10):
            ramp, x = np.arange(12.0) + k, x * 0.99
    return ramp, x


@case
def loops_with_no_traced_value(x):
    table, k = np.zeros(500), 0
    for i in range(500):
        table[i] = math.sqrt(i)
        if i > 400:
            break
    else:
        table[:] = 0
    while k < 1000:
        k += 3
    table[0] = x[0]
    return table, i, [0.0] * (k % 4)
