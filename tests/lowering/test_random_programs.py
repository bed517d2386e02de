"""A few random programs through each back end.

`python -m tests.support.random_programs` runs more.
"""

import itertools
import re

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import evaluate, specialise
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.simplify import simplify
from tensmith.lowering.schedule.build import build_schedule
from tensmith.lowering.schedule.printing import schedule_text
from tensmith.lowering.stablehlo.write.module import write_module
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import resolve_target
from tests.support.random_programs import (
    Program,
    compile_together,
    generate,
    mismatch,
    shrink,
    tolerances,
)
from tests.support.stablehlo import run_on_xla

COMPILED = 40


def test_simplified():
    for program in map(generate, range(COMPILED, COMPILED + 30)):
        graph = simplify(inline(program.graph))
        graph.verify()
        found = mismatch(
            program, lambda arrays, sizes: evaluate(specialise(graph, sizes), arrays), refuses=False
        )
        assert found is None, program.seed


def test_on_xla():
    for seed in range(100, 108):
        program = generate(seed, without=["factorise"])

        def run(arrays, sizes):
            return run_on_xla(write_module(specialise(program.graph, sizes)), arrays)

        assert mismatch(program, run) is None, program.seed


@pytest.mark.parametrize("first", range(0, COMPILED, 10))
def test_compiled(first):
    programs = [generate(seed) for seed in range(first, first + 10)]
    for program, run in zip(programs, compile_together(programs), strict=True):
        assert mismatch(program, run) is None, program.seed


def test_they_reach_each_transformation_that_small_programs_can():
    """`test_row_tiles` forces tiles on its programs, and `test_element_loops` draws its own."""
    reached, target = set(), resolve_target("host")
    for program in map(generate, range(COMPILED)):
        graphs = run_stages(program.graph, target)
        reached |= {b for a, b in itertools.pairwise(graphs) if graphs[a] is not graphs[b]}
        if program.bindings[0] and "short rows" not in reached:
            text = schedule_text(build_schedule(graphs["row_tiles"], target))
            reached |= {"short rows"} if re.search(r"if \w+ <= ", text) else set()
        if reached >= {"windows", "short rows", "split_complex"}:
            return
    pytest.fail(f"only {reached} changed any program")


def test_single_precision_loosens_only_what_depends_on_it():
    program = ts.jit(lambda x: (x + 1, x.astype(np.float32) * x)).trace(np.ones(2))
    assert tolerances(program.graph) == [1e-10, 1e-3]


def test_no_other_refusal_is_excused():
    def refuse(arrays, sizes):
        raise ts.ShapeError("for no good reason")

    graph = ts.jit(lambda x: ts.scan(lambda c, y: (c + y, c), 0.0, x)).trace(ts.Spec(("n",))).graph
    with pytest.raises(ts.ShapeError):
        mismatch(Program(0, graph, [{"n": 0}]), refuse)


def test_a_fault_is_found_and_shrunk():
    def fails(program):
        return any(node.primitive.name == "gather" for node in program.graph.nodes)

    program = next(p for p in map(generate, range(50)) if fails(p) and len(p.graph.nodes) > 20)
    assert len(shrink(program, fails, 1000).graph.nodes) <= 4

    def wrong(arrays, sizes):
        return [
            x == 0 if x.dtype == bool else x + 1
            for x in evaluate(specialise(program.graph, sizes), arrays)
        ]

    assert "differ" in mismatch(program, wrong)
