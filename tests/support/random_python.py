"""Random Python source, run under NumPy and under `jit`.

    python -m tests.support.random_python COUNT [--first SEED] [--compile-every N]

Every value is a small whole number, so that rounding cannot send the two runs different ways.
"""

import argparse
import collections
import linecache
import random
import types
import warnings

import numpy as np

import tensmith as ts

N = 10
PRELUDE = f"""\
import math
N = {N}
TABLE = np.arange(N) * 3.0 % 7
class Box:
    def __init__(self, total):
        self.total = total
    def add(self, x):
        if x > 3:
            self.total = (self.total + x) % 19
def bump(x, y):
    x += y
    x %= 17
def shift(x, by):
    x[1:] = x[:-1]
    x[0] = by
    return x
def first_over(x, limit):
    for place, value in enumerate(x):
        if value > limit:
            return place
    return 0
def larger(x, y):
    return x if x.sum() > y.sum() else y
def halvings(x):
    count = 0
    while x >= 1:
        x, count = x // 2, count + 1
    return count
def function(a, b, m, n):
    u, v, w = a, b + 1, np.zeros(N)
    grid, box, record = np.ones((N, N)), Box(0.0), {{"x": b * 2}}
    s, t, c = 0.0, b[0], 0
"""
RESULTS = "u, v, w, grid, s + 0.0, t + 0.0, c, box.total, record['x']"
FIELDS = {
    "V": ["u", "v", "w", "u", "v", "w", "a", "b", "record['x']"],
    "X": ["u", "v", "w"],
    "M": ["m", "grid"],
    "R": ["s", "t"],
    "K": ["1", "2", "3", "5", "8"],
    "S": [
        "{R}", "{V}[{I}]", "{V}[{I}]", "{M}[{I}, {I}]", "{M}[{I}][{I}]", "{V}.sum() % 13",
        "TABLE[{I}]", "float({I})", "max({R}, {V}[{I}])", "({R} if {C} else {K}.0)", "box.total",
        "math.floor({R} / 2) * 1.0", "{V}[:{I}].sum() % 11", "halvings({R}) * 1.0",
        "sum({V}[q] for q in range({I})) % 7.0", "{V}[{V} > {K}].sum() % 9",
    ],
    "C": [
        "{S} > {K}", "{R} <= {V}[{I}]", "{I} % 2 == 0", "{I} > {K}", "c % 3", "not {I}",
        "{K} < {R} < 12", "{R} > {K} and {V}[{I}] < 9", "{I} == 4 or {R} > 9", "n > {K}",
        "({V} > 14).any()", "{I} in (1, 3, 7)",
    ],
}  # fmt: skip
STATEMENTS = [
    "{R} = ({S} + {S}) % 19",
    "{R} += {S}; s %= 23; t %= 23",
    "s, t = t, s",
    "c += {K}",
    "c = first_over({V}, {K})",
    "{V}[{I}] = {S}",
    "{V}[{I}] += {K}",
    "{M}[{I}, {I}] = {S}",
    "{M}[{I}][{I}] -= 1",
    "{M}[{I}] = {V}",
    "{M}[:, {I}] += 1",
    "{M}.T[{I}][::2] = {S}",
    "{M}.ravel()[{I} * 3] = {S}",
    "{V}[1:] = {V}[:-1]",
    "{V}[:-2] += {V}[2:] % 3",
    "{V}[::-1] = {V}",
    "{V}[:{I}] = {K}",
    "{V}[{V} > 9] = {K}",
    "{V}.reshape(2, 5)[1] += 1",
    "{V} += {K}",
    "{X} = ({V} + {V}) % 17",
    "{X} = {V}.copy()",
    "{X} = {V}",
    "{X} = {V}[::-1]",
    "{X} = {M}[{I}].copy()",
    "{X} = {M}[{K}]",
    "{X} = np.zeros(N)",
    "{X} = np.array([{S}] * N)",
    "{X} = shift({V}, {S})",
    "{X} = larger({V}, {V})",
    "u, v = v, u",
    "u, v, w = v, w, u",
    "record['x'] = ({V} + 1) % 13",
    "box.add({S})",
    "bump({V}, {V} + 0)",
    "np.add({V}, 1, out={V})",
    "part = {V}[2:7]; part[{K} % 5] = {S}; part *= 2; part %= 11",
    "assert {R} != 17, 'seventeen'",
]
LOOPS = [
    "for {i} in range(N):",
    "for {i} in range(1, N):",
    "for {i} in range(N - 1, -1, -1):",
    "for {i} in range({K}):",
    "for {i} in range({I}):",
    "for {i} in range({I}, N, 2):",
    "for {i} in range(n):",
    "for {i} in (0, 4):",
    "for {i}, row in enumerate({M}):\n    row[{I}] = {S}",
    "for {i}, t in zip(range(N), {V}):",
    "{i} = 0\nwhile {i} < N - 1 and {C}:\n    {i} += 1",
    "{i} = 0\nwhile True:\n    {i} += 1\n    if {i} >= n:\n        break",
]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []

    def fill(self, template, **given):
        parts = []
        for piece in template.replace("}", "{").split("{")[1::2]:
            choices = [*self.counters * 3, "0", "3", "c % N", "n"] if piece == "I" else None
            parts.append(
                given.get(piece) or self.fill(self.random.choice(choices or FIELDS[piece]))
            )
        literals = template.replace("}", "{").split("{")[::2]
        return "".join(x + y for x, y in zip(literals, [*parts, ""], strict=True))

    def block(self, depth, least=1):
        count = self.random.randint(least, least + 2)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def jump(self):
        ways = ["break", "continue"] * 2 * bool(self.counters) + [f"return {RESULTS}"] * 2
        way = self.random.choice([*ways, "raise ValueError('odd')"])
        test = "{R} == 13" if way.startswith("raise") else "{C}"
        return [self.fill(f"if {test}:"), f"    {way}"]

    def statement(self, depth):
        draw = self.random.random() if depth < 3 else 1
        if draw < 0.2 and len(self.counters) < 2:
            counter = "ij"[len(self.counters)]
            lines = self.fill(self.random.choice(LOOPS), i=counter).split("\n")
            self.counters.append(counter)
            lines += self.block(depth + 1)
            self.counters.pop()
            return lines + (["else:", *self.block(3)] if draw < 0.03 else [])
        if 0.2 <= draw < 0.35:
            lines = [self.fill("if {C}:"), *self.block(depth + 1)]
            return lines + (["else:", *self.block(depth + 1)] if draw < 0.27 else [])
        if 0.35 <= draw < 0.42:
            return self.jump()
        return [self.fill(self.random.choice(STATEMENTS))]


def function_from(text, name="function"):
    """Return a function whose source can be found, as that of a notebook's cell can."""
    file = f"<cell {hash(text)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    module = types.ModuleType("cell")
    vars(module).update(np=np, ts=ts)
    exec(compile(text, file, "exec"), vars(module))
    return getattr(module, name)


def program(seed):
    """Return the source of a program."""
    return PRELUDE + "\n".join([*_Writer(seed).block(0, 3), f"    return {RESULTS}\n"])


def _outcome(function, seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.integers(0, 12, shape).astype(float) for shape in (N, N, (N, N))]
    try:
        return [*map(np.asarray, function(*arrays, int(rng.integers(N)))), *arrays]
    except (ValueError, AssertionError) as error:
        if isinstance(error, ts.TensmithError):
            raise
        return [np.array(repr(error))]


def compare(seed, *, compiled=False):
    """Raise unless a program gives NumPy's results and arguments. Return why if it is refused."""
    text = program(seed)
    function = function_from(text)
    jitted = ts.jit(function, inplace=True, check=not compiled)
    for inputs in range(3):
        expected = _outcome(function, [seed, inputs])
        try:
            with warnings.catch_warnings(action="error"):
                found = _outcome(jitted, [seed, inputs])
            for ours, numpys in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, numpys, strict=True)
        except ts.TraceError as error:
            return str(error)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text.removeprefix(PRELUDE)}")
            raise
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--compile-every", type=int, default=0, help="else the NumPy rules run")
    options, totals = parser.parse_args(), collections.Counter()
    for seed in range(options.first, options.first + options.count):
        compiled = bool(options.compile_every) and seed % options.compile_every == 0
        try:
            refusal = compare(seed, compiled=compiled)
        except Exception as error:
            print(f"{seed} FAILED {type(error).__name__}: {str(error)[:200]!r}", flush=True)
            totals["failed"] += 1
            continue
        if refusal:
            print(f"{seed} refused: {refusal[:150]}", flush=True)
        totals["refused" if refusal else "agreed, compiled" if compiled else "agreed"] += 1
    print(dict(totals))


if __name__ == "__main__":
    main()
