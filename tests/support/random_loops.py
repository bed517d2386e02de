"""Random nests of loops over single elements and slices, as Python source.

Many of their steps depend on each other, and many do not. NumPy runs the source as it stands, so
it says what is right whatever order the compiler chooses. A longer sweep than the tests make:

    python -m tests.support.random_loops FIRST LAST [--compile | --gradients]
"""

import random
import sys
from unittest import mock

import numpy as np

import tensmith as ts
from tensmith.frontend.ops.counting import counted_loop, declare_counter
from tensmith.frontend.tracing import evaluate, trace, type_of
from tensmith.lowering.passes.element_loops import borders
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import TARGETS

N = 9
STATE = "a, b, v, w, s, t"
# Counters stay from 1 to N - 2, so that a neighbour exists. `w` is long enough for even and odd.
SHAPES = {"a": (N, N), "b": (N, N), "v": (N,), "w": (2 * N,), "s": (), "t": ()}


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def index(self, counters, doubled=False):
        i = self.pick([counters[-1], counters[-1], self.pick(counters)])
        plain = [i] * 8 + [f"{i} - 1", f"{i} + 1", f"{N - 1} - {i}", "0", f"-{i}", f"p[{i}]"]
        plain += ["p[1]", f"({i} + 2) % {N}", f"{i} - 2"]
        return self.pick([f"2 * {i}", f"2 * {i} + 1", self.pick(plain)] if doubled else plain)

    def element(self, counters, names="abvw"):
        name = self.pick(names)
        axes = [counters, counters[:-1] or counters][:: self.pick([1, -1])][: len(SHAPES[name])]
        return f"{name}[{', '.join(self.index(own, name == 'w') for own in axes)}]"

    def stretch(self, counters, ends):
        i = self.index(counters)
        return self.pick([f"v[{ends}]", f"a[{i}, {ends}]", f"a[{ends}, {i}]", f"b[{i}, {ends}]"])

    def ends(self, counters):
        i = self.pick(counters)
        return self.pick([f":{i}", f":{i} + 1", f"{i}:", f"{i} + 1:", ":", f"{i} - 1:{i} + 2"])

    def value(self, counters):
        x, y, ends = self.element(counters), self.element(counters), self.ends(counters)
        dot = f"np.tanh({self.stretch(counters, ends)} @ {self.stretch(counters, ends)})"
        common = [f"np.sin({x})", f"np.sin({x}) * np.cos({y})", f"0.1 * {self.pick(counters)}"]
        return self.pick([*common * 3, dot, dot, "np.cos(s)"])

    def statement(self, counters):
        value, ends = self.value(counters), self.ends(counters)
        source = self.stretch(counters, ends)
        return self.pick(
            [f"{self.element(counters)} {self.pick(['=', '=', '+=', '-='])} {value}"] * 7
            + [f"s = s {self.pick('+-')} {value}"] * 2
            + [f"t = np.maximum(t, {value})", f"t = np.where({value} < t, {value}, t)"]
            + [self.pick(["a, b = b, a", f"{source} *= {value}"])]
            + [f"{self.stretch(counters, ends)} += np.sin({source}) * {value}"] * 2
        )

    def range(self, counters):
        whole = [f"1, {N - 1}, 1"] * 3 + [f"{N - 2}, 0, -1", f"1, {N - 1}, 2"]
        i = counters[-1] if counters else None
        partial = [f"1, {i}, 1", f"{i}, {N - 1}, 1", f"{i} + 1, {N - 1}, 1", f"{i}, 0, -1"]
        return self.pick(whole + partial * bool(counters) + ["1, p[0], 1"])

    def block(self, counters, depth):
        """Return a list of statements and of `(kind, header, block)`."""
        items = []
        for _ in range(self.pick([1, 1, 2])):
            draw = self.random.random()
            if not counters or draw < 0.5 and len(counters) < 3 and depth:
                inner = [*counters, "ijk"[len(counters)]]
                items.append((inner[-1], self.range(counters), self.block(inner, depth - 1)))
            elif draw > 0.85 and depth:
                tests = [f"{self.element(counters)} > 0.123", f"{counters[0]} != {counters[-1]}"]
                tests += [f"{counters[-1]} > 1", f"{counters[0]} == {N - 2}"]
                items.append(("if", self.pick(tests), self.block(counters, depth - 1)))
            else:
                items.append(self.statement(counters))
        return items


def _lines(items, *, traced):
    for item in items:
        if isinstance(item, str):
            yield item
            continue
        kind, header, block = item
        body = [f"    {line}" for line in _lines(block, traced=traced)]
        if not traced:
            yield f"if {header}:" if kind == "if" else f"for {kind} in range({header}):"
            yield from body
            continue
        yield f"def body({'' if kind == 'if' else kind + ', '}{STATE}):"
        yield "    a, b, v, w = a.copy(), b.copy(), v.copy(), w.copy()"
        yield from [*body, f"    return {STATE}"]
        call = f"ts.cond({header}, body, lambda *x: x" if kind == "if" else f"loop({header}, body"
        yield f"{STATE} = {call}, {STATE})"


def _loop(start, stop, step, body, *carry):
    def function(*values):
        declare_counter(values[-1], start, stop, step)
        return body(values[-1], *values[:-1])

    closure = trace(function, map(type_of, [*carry, np.int64(0)]))
    return counted_loop(start, stop, step, closure, carry)


def source(seed, *, traced=False):
    """Return a function's source: with Python's own loops, or with calls that trace them."""
    lines = [*_lines(_Writer(seed).block([], 4), traced=traced), f"return {STATE}"]
    return "\n    ".join([f"def function(p, {STATE}):", *lines])


def function(seed, *, traced):
    names = {"np": np, "ts": ts, "loop": _loop}
    exec(source(seed, traced=traced), names)
    return names["function"]


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, N, N), *(rng.normal(size=shape) for shape in SHAPES.values())]


def assert_right(seed, results):
    expected = function(seed, traced=False)(*arguments(seed))
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-9, err_msg=source(seed))


# These loops are short, so their borders must be too.
@mock.patch.multiple(borders, _WIDEST=2, _LEAST_STEPS=5)
def check_passes(seed):
    """Check the graph after the passes, with NumPy. Return how many loops with a carry went."""
    graph = trace(function(seed, traced=True), map(type_of, arguments(seed))).graph
    stages = run_stages(graph, TARGETS["x86-64-v3"], verify=True)
    *_, final = stages.values()
    assert_right(seed, evaluate(final, arguments(seed)))
    before, after = (
        sum(bool(node.params.get("num_carry")) for node in stages[name].walk())
        for name in ("lift_extents", "element_loops")
    )
    return before - after


def check_gradient(seed):
    """Check reverse mode, as it is after the passes, against forward mode before them."""
    p, *state = arguments(seed)

    def loss(p, *state):
        return sum(ts.sum(ts.sin(x)) for x in function(seed, traced=True)(p, *state))

    def both(p, *state):
        gradient = ts.grad(loss, tuple(range(1, 7)))(p, *state)
        slope = ts.jvp(lambda *xs: loss(p, *xs), state, [ts.cos(x) for x in state])[1]
        return [sum(ts.sum(g * ts.cos(x)) for g, x in zip(gradient, state, strict=True)), slope]

    graph = trace(both, map(type_of, arguments(seed))).graph
    *_, final = run_stages(graph, TARGETS["x86-64-v3"], verify=True).values()
    found, wanted = evaluate(final, [p, *state])[0], evaluate(graph, [p, *state])[1]
    np.testing.assert_allclose(found, wanted, 1e-8, 1e-8, err_msg=source(seed))


def check_compiled(seeds):
    """Check several programs in one module."""
    together = ts.jit(
        lambda groups: [function(s, traced=True)(*x) for s, x in zip(seeds, groups, strict=True)],
        inplace=False,
    )
    for seed, results in zip(seeds, together([arguments(seed) for seed in seeds]), strict=True):
        assert_right(seed, results)


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:3])
    if "--compile" in sys.argv:
        for start in range(first, last, 10):
            check_compiled(range(start, min(start + 10, last)))
    elif "--gradients" in sys.argv:
        for seed in range(first, last):
            check_gradient(seed)
    else:
        print(sum(map(check_passes, range(first, last))), "loops lost their carry")
