"""Random Python source, run under NumPy and under `jit`.

    python -m tests.support.random_python COUNT [--first SEED] [--compiled COUNT]

Each graph is run by the NumPy rules, and the first few are compiled too, many to a module.
Every value is a small whole number, so that rounding cannot send the two runs different ways.
"""

import argparse
import collections
import functools
import linecache
import random
import types
import warnings

import numpy as np

import tensmith as ts
from tensmith.frontend.tracing import evaluate, interpret

N = 10
IN_A_MODULE = 10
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
class Pair:
    def __init__(self, x, y):
        self.x, self.y = x, y
    def __add__(self, z):
        return Pair(self.y, (self.x + z) % 13) if z > 2 else Pair(self.x, z)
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
    s, t, c, pair, tally = 0.0, b[0], 0, Pair(a[0], b[1]), [0, 0, 0]
"""
RESULTS = "u, v, w, grid, s + 0.0, t + 0.0, c, box.total, record['x'], pair.x, tally[1]"
FIELDS = {
    "V": ["u", "v", "w", "u", "v", "w", "a", "b", "record['x']"],
    "X": ["u", "v", "w"],
    "M": ["m", "grid"],
    "R": ["s", "t"],
    "A": ["{X} = ({V} + q) % 17", "{X} = ({V} + 1) % 7", "{V}[q] = {R}", "u, v = v, u", "pass"],
    "K": ["1", "2", "3", "5", "8"],
    "S": [
        "{R}", "{V}[{I}]", "{V}[{I}]", "{M}[{I}, {I}]", "{M}[{I}][{I}]", "{V}.sum() % 13",
        "TABLE[{I}]", "float({I})", "max({R}, {V}[{I}])", "({R} if {C} else {K}.0)", "box.total",
        "math.floor({R} / 2) * 1.0", "{V}[:{I}].sum() % 11", "halvings({R}) * 1.0",
        "sum({V}[q] for q in range({I})) % 7.0", "{V}[{V} > {K}].sum() % 9",
        "max((q for q in {V} if q < {R}), default=0.0)", "{M}.flat[{I} * 7]",
    ],
    "C": [
        "{S} > {K}", "{R} <= {V}[{I}]", "{I} % 2 == 0", "{I} > {K}", "c % 3", "not {I}",
        "{K} < {R} < 12", "{R} > {K} and {V}[{I}] < 9", "{I} == 4 or {R} > 9", "n > {K}",
        "({V} > 14).any()", "{I} in (1, 3, 7)", "any({V}[q] == {K} for q in range({I}))",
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
    "pair = pair + {S}",
    "tally[{I} % 3] += 1",
    "{M}.flat[{I} * 9] = {S}",
    "match {I}:\n case 0 | 3: s = {S}\n case 1 if {C}: u, v = v, u\n case _: c += 1",
    "{X} = np.array([{V}[q % N] + {K} for q in range(40)])[::4] % 17",
    "rows = []\nfor q in range(N):\n {A}\n rows.append({V})\n {A}\n{A}\ngrid = np.array(rows)",
    "rows = []\nfor q in range(N):\n {A}\n rows.append({S})\n{X} = np.array(rows)",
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
    "{i} = 0\nwhile {i} < N - 1 and ({C}):\n    {i} += 1",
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
        return self.fill(self.random.choice(STATEMENTS)).split("\n")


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


def _arguments(seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.integers(0, 12, shape).astype(float) for shape in (N, N, (N, N))]
    return [*arrays, int(rng.integers(N))]


def _outcome(run, seed):
    """Return the results and then the arrays, or the exception that the program itself raises."""
    try:
        return list(map(np.asarray, run(*_arguments(seed))))
    except (ValueError, AssertionError) as error:
        if isinstance(error, ts.TensmithError):
            raise
        return [np.array(repr(error))]


def _assert_as_numpy(seed, run):
    text = program(seed)
    function = function_from(text)
    for inputs in range(3):
        expected = _outcome(lambda *xs: [*function(*xs), *xs[:3]], [seed, inputs])
        try:
            for ours, numpys in zip(_outcome(run, [seed, inputs]), expected, strict=True):
                np.testing.assert_array_equal(ours, numpys, strict=True)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text.removeprefix(PRELUDE)}")
            raise


def _run(traced, how, *arguments):
    """Return a program's results and then its arrays, where `how` runs the graph."""
    outputs, writes = how(traced.graph, list(arguments)), traced.writes
    if writes is None:
        return [*outputs, *arguments[:3]]
    final = [outputs[writes.outputs[i]] if i in writes.outputs else arguments[i] for i in range(3)]
    return [*outputs[: writes.num_results], *final]


def check_graph(seed):
    """Raise unless the graph of a program does what NumPy does. Return the traced program."""
    with warnings.catch_warnings(action="error"):
        traced = ts.jit(function_from(program(seed)), inplace=True).trace(*_arguments(0))
    _assert_as_numpy(seed, lambda *xs: _run(traced, evaluate, *map(np.asarray, xs)))
    return traced


def check_compiled(traced):
    """Raise unless these traced programs, by their seeds, do what NumPy does in one module."""
    branches = [functools.partial(_run, one, interpret) for one in traced.values()]
    jitted = ts.jit(
        lambda number, *arguments: ts.switch(number, branches, *arguments), convert=False
    )
    for number, seed in enumerate(traced):
        _assert_as_numpy(seed, functools.partial(jitted, number))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--compiled", type=int, default=0)
    options, totals, waiting = parser.parse_args(), collections.Counter(), {}
    for seed in range(options.first, options.first + options.count):
        try:
            traced = check_graph(seed)
            totals["agreed"] += 1
            if seed < options.first + options.compiled:
                waiting[seed] = traced
            if len(waiting) == IN_A_MODULE:
                ready, waiting = waiting, {}
                check_compiled(ready)
                totals["agreed when compiled"] += len(ready)
        except Exception as error:
            outcome = "refused" if isinstance(error, ts.TraceError) else "FAILED"
            print(f"{seed} {outcome}: {type(error).__name__}: {str(error)[:200]!r}", flush=True)
            totals[outcome] += 1
        if seed % 100 == 99:
            print(f"to seed {seed}: {dict(totals)}", flush=True)
    print(dict(totals))


if __name__ == "__main__":
    main()
