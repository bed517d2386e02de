"""Updates of windows, and swaps of arrays in a loop, are right and copy nothing."""

import dataclasses

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import trace, type_of
from tensmith.lowering import pipeline
from tensmith.lowering.schedule import bounds
from tensmith.lowering.schedule.ir import Pass, ScanLoop, WhileLoop, bodies_of
from tensmith.lowering.target import TARGETS

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 23, 37))


def windows(a, b, n):
    a = a.copy()
    for i in range(len(a)):
        a[i, :i] += b[i, :i]
        a[i] /= 1 + b[i] ** 2
        a[1:, i] -= np.sin(b[1:, n])
        a[1:-1, 2:-1] *= 0.99
    return a


def windows_that_overlap(a, b, n):
    a = a.copy()
    for i in range(len(a)):
        a[i, :i] += a[i, :i][::-1]
        a[:, n : n + 3] -= 0.1 * a[:, n : n + 3][:, ::-1]
        a[:, :3] += 0.1 * a[:, :3][:, ::-1]
        a[:, 1:] += 0.1 * a[:, :-1]
        a[n - i] *= np.cos(a[n - i].sum())
    return a


def two_buffers(a, b, n):
    a, b = a.copy(), b.copy()
    for t in range(n % 40):
        b[1:-1] = 0.4 * (a[2:] + a[:-2]) + t
        a, b = b, a
    return a - 2 * b


def three_buffers(a, b, n):
    a, b, c = a.copy(), b.copy(), a + b
    for _ in range(31):
        c[1:-1] = b[2:] - 0.5 * a[:-2]
        a, b, c = b, c, a
    return a - 2 * b + 3 * c


def three_buffers_until(a, b, n):
    a, b, c = a.copy(), b.copy(), a + b
    while n * n > 0.5 * abs(np.tanh(a[1, 1])):
        c[1:-1] = b[2:] - 0.5 * a[:-2]
        a, b, c, n = b, c, a, n - 1
    return a - 2 * b + 3 * c


def old_and_new(a, b, n):
    for _ in range(31):
        a, b = b, np.sin(b) - 0.5 * a
    return a - 2 * b


def from_the_end(a, b, n):
    counts = np.zeros(20)
    for i in range(a.shape[1]):
        place = n - i % 20
        if b[0, i] > 0:
            counts[place] += a[place, i]
    return counts


COPY_NOTHING = [windows, two_buffers, three_buffers, three_buffers_until, old_and_new, from_the_end]


def nests_of(step):
    if isinstance(step, Pass):
        return step.parts
    return [nest for body in bodies_of(step) for own in body.steps() for nest in nests_of(own)]


def nests_in_loop(function):
    graph = trace(lambda *xs: [ts.jit(function)(*xs)], map(type_of, [A, B, np.int64(3)])).graph
    schedule = pipeline.lower({"main": graph}, TARGETS["x86-64-v3"]).accounts["main"].schedule
    return nests_of(next(s for s in schedule.steps() if isinstance(s, ScanLoop | WhileLoop)))


def test_results():
    functions = [*COPY_NOTHING, windows_that_overlap]
    compiled = ts.jit(lambda *arguments: [function(*arguments) for function in functions])
    for n in 0, 1, 2, 3, 19:
        for found, function in zip(compiled(A, B, n), functions, strict=True):
            np.testing.assert_allclose(found, function(A, B, n), 1e-9, 1e-12)


@pytest.mark.parametrize("function", COPY_NOTHING)
def test_no_step_copies_an_array(function):
    bodies = [nest.tiling.body for nest in nests_in_loop(function)]
    copies = [body for body in bodies if body.extents and not any(body.operations())]
    assert bodies and not copies


def test_arguments_are_overwritten_with_no_scratch_memory():
    def step(a, b, total):
        a += 0.5 * b
        b[:] = np.sin(a)
        total[3] *= a.sum(axis=0)

    compiled, ours = ts.jit(step, inplace=True), [A.copy(), B.copy(), A + B]
    theirs = [x.copy() for x in ours]
    compiled(*ours), step(*theirs)
    np.testing.assert_allclose(ours, theirs, 1e-12)
    assert " 0 bytes of scratch" in compiled.trace(*ours).explain()


def test_the_verifier_refuses_an_update_that_loads_a_neighbour():
    nest = next(nest for nest in nests_in_loop(windows) if not nest.tiling.body.may_repeat)
    body = nest.tiling.body
    moved = [out._replace(offset=out.offset.shifted(1)) for out in body.outputs]
    tiling = nest.tiling._replace(body=dataclasses.replace(body, outputs=moved))
    with pytest.raises(bounds.Fault, match="loads what another iteration writes"):
        bounds.check_rereads(dataclasses.replace(nest, tiling=tiling))
