"""Graphs as JSON, and their digests."""

import json

import numpy as np
from numpy.testing import assert_array_equal

import tensmith as ts
from tensmith.frontend import serialise, sizes, tracing
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.sizes import size_from_json, size_to_json
from tensmith.runtime.sizes import evaluate, show


def mixed(x, z):
    def step(carry, row):
        return ts.cond(carry > 0, lambda: carry - row[0], lambda: carry * 2.5), row**3

    last, cubes = ts.scan(step, 1.0, x[1:])
    solved = ts.linalg.solve(x.T @ x + np.eye(2), ts.sort(x[0]))
    return last, cubes[::2].astype(np.float32), solved, ts.fft.fft(z * (1 - 2j)), ts.nn.relu(x)


def graph_of(function, *specs):
    return drop_rules(ts.jit(function).trace(*specs).graph)


def test_a_graph_survives_json():
    graph = graph_of(mixed, ts.Spec(("n", 2)), ts.Spec(3, complex))
    writer = serialise.Writer(sources=True)
    number = writer.add(graph)
    copy = serialise.read(json.loads(json.dumps(writer.document())), list(writer.constants))[number]
    copy.verify()
    assert serialise.digest(copy) == serialise.digest(graph)
    x, z = np.random.default_rng(0).normal(size=(4, 2)), np.array([1, 2j, 3])
    results = tracing.evaluate(tracing.specialise(copy, {"n": 4}), [x, z])
    for result, expected in zip(results, mixed(x, z), strict=True):
        assert_array_equal(result, expected, strict=True)


def test_the_digest_sees_every_bit_and_no_source_line():
    def digest(function, spec=None):
        return serialise.digest(graph_of(function, spec or ts.Spec(2)))

    first = digest(lambda x: x * 0.0)
    assert first == digest(lambda x: ts.multiply(x, 0.0))
    others = [
        digest(lambda x: x * -0.0),
        digest(lambda x: 0.0 * x),
        digest(lambda x: x + 0.0),
        digest(lambda x: x * 0.0, ts.Spec(3)),
        digest(lambda x: x * 0.0, ts.Spec(2, np.float32)),
    ]
    assert len({first, *others}) == 6


def test_the_runtime_reads_sizes_as_the_front_end_does():
    n, m = sizes.symbol("n"), sizes.symbol("m")
    for size in n, 3 * n - 1, m - n * n, (n + 1) // 2, n % m, sizes.maximum(n - 2 * m, 0), n // m:
        expression = json.loads(json.dumps(size_to_json(size)))
        assert size_from_json(expression) == size
        assert show(expression) == str(size)
        for values in {"n": 0, "m": 0}, {"n": 7, "m": 2}, {"n": 1, "m": 5}:
            assert evaluate(expression, values) == sizes.substitute(size, values)
