"""The Schedule as data: its text, its verifier, and the hunt for a fault in one of the stages."""

import dataclasses
import itertools

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.tracing import interpret, trace_closed
from tensmith.lowering import pipeline
from tensmith.lowering.hunt import suspects
from tensmith.lowering.schedule import bodies, build, merging, nests, storage, tiling
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.stablehlo import spelling
from tensmith.lowering.target import Target, resolve_target
from tests.support.random_programs import compile_together, generate, mismatch

X = np.random.default_rng(0).standard_normal((40, 50))


def centred(x):
    scaled = np.exp(x - x.max(axis=1, keepdims=True))
    shares = scaled / scaled.sum(axis=1, keepdims=True)
    running = np.cumsum(shares, axis=0)
    return np.sort(running - shares * x, axis=1)[::-1] + running


def graph_of(f):
    return ts.jit(f).trace(X).graph


def lower(f):
    return pipeline.lower({"main": graph_of(f)}, resolve_target("host"), public=False)


def test_the_text_has_loops_lanes_storage_and_the_user_s_lines():
    def f(x):
        return ts.scan(lambda total, row: (np.tanh(total + row), total.max()), x[0], x)

    text = ts.jit(f).trace(X).stages()["schedule"]
    line = f"{__file__}:{f.__code__.co_firstlineno + 1}"
    for expected in f"scan  # scan at {line}", "40 steps", "in output 1", "lanes", "= max of v0":
        assert expected in text


def test_every_stage_has_a_text():
    stages = ts.jit(centred).trace(ts.Spec(("m", 50))).stages()
    passes = [stage.name for stage in pipeline.STAGES]
    assert list(stages) == ["stablehlo", "graph", *passes, "schedule", "mlir"]
    assert all("f64[m,50]" in stages[name] for name in [*passes, "schedule"])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_short_rows_have_a_tiling_of_their_own(dtype):
    def rows(x, w):
        shares = x / np.sum(x * x, axis=1, keepdims=True)
        return x.sum(0), x.argmax(1), x @ w, shares * w, np.max(x[:, None] - x[:9], axis=-1)

    program = ts.jit(rows).trace(ts.Spec(("n", "m"), dtype), ts.Spec(("m",), dtype))
    assert program.stages()["schedule"].count("if m <= ") >= 4
    compiled, random = program.prepare(dynamic=True), np.random.default_rng(0)
    for n, m in itertools.product([1, 3, 8, 16, 17, 47, 20_001], [1, 2, 3, 5, 12, 25]):
        x, w = random.uniform(1, 2, (n, m)).astype(dtype), random.uniform(1, 2, m).astype(dtype)
        exact = rows(x.astype(np.longdouble), w.astype(np.longdouble))
        for got, expected in zip(compiled(x, w), exact, strict=True):
            np.testing.assert_allclose(got, expected, rtol=16 * np.finfo(dtype).eps)


def test_distances_in_any_number_of_dimensions():
    def search(centres, x):
        table = np.sum((x[:, None] - centres) ** 2, axis=-1)
        return table.argmin(axis=1), np.sum(np.abs(x[:, None] - centres[:7]), axis=-1)

    program = ts.jit(search).trace(ts.Spec((50, "d")), ts.Spec(("n", "d")))
    assert all(part in program.stages()["schedule"] for part in ("if d <= ", "tiles"))
    compiled, normal = program.prepare(dynamic=True), np.random.default_rng(0).standard_normal
    for n, d in itertools.product([1, 7, 9, 1003], [0, 1, 3, 13, 70]):
        arguments = normal((50, d)), normal((n, d))
        for got, expected in zip(compiled(*arguments), search(*arguments), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-14)


def test_an_unknown_stage_or_architecture_is_refused():
    with pytest.raises(ts.ArgumentError, match=r"no stage 'inline' to leave out.*'fusion'"):
        pipeline.Options(without=frozenset(["inline"]))
    with pytest.raises(ts.CompileError, match="not for riscv64"):
        Target("mine", "riscv64", "generic")


@pytest.mark.parametrize("half", [slice(0, None, 2), slice(1, None, 2)])
def test_leaving_stages_out_changes_no_result(half, monkeypatch):
    options = pipeline.Options(frozenset(pipeline.optional_stages()[half]), verify=True)
    monkeypatch.setattr(pipeline, "default_options", options)
    programs = [generate(seed) for seed in range(300, 304)]
    for program, run in zip(programs, compile_together(programs), strict=True):
        assert mismatch(program, run) is None, program.seed


def test_a_sound_program_has_no_suspects():
    assert suspects(graph_of(centred), [X]) is None


def test_a_wrong_value_from_fusion_is_named_by_leaving_it_out(monkeypatch):
    real = bodies._Expressions.apply

    def swapping_factor_and_term(self, name, dtype, /, *operands, **params):
        return real(self, name, dtype, *(operands[::-1] if name == "fma" else operands), **params)

    monkeypatch.setattr(bodies._Expressions, "apply", swapping_factor_and_term)
    monkeypatch.setattr("tensmith.lowering.hunt.optional_stages", lambda: list(build.STAGES))
    assert suspects(graph_of(lambda x: x * x[::-1] + 1), [X]) == ["fusion"]


def test_a_pass_that_changes_a_value_is_named(monkeypatch):
    def conjugating(graph, target):
        return trace_closed(lambda x: interpret(graph, [strict.conj(x)]), graph.input_types)

    stages = [
        dataclasses.replace(s, run=conjugating) if s.name == "layout" else s
        for s in pipeline.STAGES
    ]
    monkeypatch.setattr("tensmith.lowering.stages.STAGES", stages)
    assert suspects(ts.jit(np.exp).trace(X * 1j).graph, [X * 1j]) == ["layout"]


def test_a_wrong_stablehlo_form_is_named(monkeypatch):
    monkeypatch.setitem(spelling.SAME, "sin", spelling.SAME["cos"])
    assert suspects(graph_of(np.sin), [X]) == ["stablehlo"]


def test_a_value_that_fusion_forgets_to_store_is_named_by_the_verifier(monkeypatch):
    monkeypatch.setattr(Fusion, "_store", lambda self, position, var: self._keep(var))
    with pytest.raises(ts.CompileError, match=r"'fusion'.*read before it is written\n.*test_sched"):
        lower(centred)


def test_a_merge_that_reads_too_early_is_named_by_the_verifier(monkeypatch):
    monkeypatch.setattr(merging._Order, "_can_wait", lambda *_: True)

    def f(x):
        grown = np.exp(x)
        return np.sort(grown, axis=1) * grown

    with pytest.raises(ts.CompileError, match="read before it is written"):
        lower(f)


def test_memory_that_is_reused_too_early_is_named_by_the_verifier(monkeypatch):
    real = storage.Storage._last_uses

    def one_step_short(self, units):
        return {var: time - 1 for var, time in real(self, units).items()}

    monkeypatch.setattr(storage.Storage, "_last_uses", one_step_short)
    with pytest.raises(
        ts.CompileError, match=r"'storage'.*after its memory is reused\n.*test_sched"
    ):
        lower(centred)


@pytest.mark.parametrize(("more", "fault"), [(1, "it reads from 0 to"), (-1, "only part of")])
def test_a_loop_of_the_wrong_length_is_named_by_the_verifier(monkeypatch, more, fault):
    real = tiling._coalesced

    def off_by_one(body):
        body = real(body)
        return dataclasses.replace(body, extents={a: n + more for a, n in body.extents.items()})

    monkeypatch.setattr(tiling, "_coalesced", off_by_one)
    with pytest.raises(ts.CompileError, match=f"'tiling'.*{fault}"):
        lower(centred)


def test_tasks_that_share_a_total_are_named_by_the_verifier(monkeypatch):
    def splitting_every_axis(tiling, chunks):
        return nests.Tasks([nests.Split(axis, tiling.lanes, 2) for axis in tiling.order], 1)

    monkeypatch.setattr(nests, "_tasks", splitting_every_axis)
    with pytest.raises(ts.CompileError, match=r"'threads'.*a reduced axis is shared"):
        lower(centred)


def test_a_faulty_graph_names_its_pass(monkeypatch):
    def dropping_the_first_node(graph, target):
        return type(graph)(graph.inputs, graph.nodes[1:], graph.outputs)

    stages = [
        dataclasses.replace(s, run=dropping_the_first_node) if s.name == "layout" else s
        for s in pipeline.STAGES
    ]
    monkeypatch.setattr("tensmith.lowering.stages.STAGES", stages)
    with pytest.raises(ts.CompileError, match=r"'layout' made a faulty graph.*undefined"):
        lower(centred)
