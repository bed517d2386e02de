"""The passes from graph to graph, as a list of named stages, and the runner that checks each."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph
from tensmith.lowering.passes.branch_updates import update_in_branches
from tensmith.lowering.passes.complex import split_complex
from tensmith.lowering.passes.dead_stores import drop_dead_stores
from tensmith.lowering.passes.element_loops.borders import split_off_borders
from tensmith.lowering.passes.element_loops.decisions import decide_comparisons
from tensmith.lowering.passes.element_loops.driver import run_steps_side_by_side
from tensmith.lowering.passes.element_loops.proofs import mark_proved_indices
from tensmith.lowering.passes.element_loops.versions import version_loops
from tensmith.lowering.passes.extent_guards import guard_extents
from tensmith.lowering.passes.inline import inline
from tensmith.lowering.passes.joined_branches import join_branches
from tensmith.lowering.passes.late_updates import delay_updates
from tensmith.lowering.passes.layout import choose_layouts
from tensmith.lowering.passes.lift_extents import lift_extents
from tensmith.lowering.passes.loop_products import move_loop_products
from tensmith.lowering.passes.rare_failures import check_in_branches
from tensmith.lowering.passes.read_back import read_back_updates
from tensmith.lowering.passes.scan_fission import vectorise_across_steps
from tensmith.lowering.passes.simplify import simplify
from tensmith.lowering.passes.swapped_buffers import keep_buffers_in_place
from tensmith.lowering.passes.windows import contract_windows
from tensmith.lowering.schedule.row_tiles import tile_rows
from tensmith.lowering.target import Target


@dataclasses.dataclass(frozen=True, slots=True)
class Stage:
    """A pass. It returns the very graph that it was given if it has nothing to do.

    Without a `required` stage there is no code at all; any other only makes the code faster. A
    stage that `leaves_litter` is followed by `simplify` if it changed anything.
    """

    name: str
    run: Callable[[Graph, Target], Graph]
    required: bool = False
    leaves_litter: bool = False


def _for_any_target(run: Callable[[Graph], Graph]) -> Callable[[Graph, Target], Graph]:
    return lambda graph, _: run(graph)


STAGES = (
    Stage("inline", _for_any_target(inline), required=True),
    Stage("extent_guards", _for_any_target(guard_extents), required=True),
    Stage("simplify", _for_any_target(simplify)),
    Stage("loop_versions", _for_any_target(version_loops), leaves_litter=True),
    Stage("borders", _for_any_target(split_off_borders), leaves_litter=True),
    Stage("decisions", _for_any_target(decide_comparisons), leaves_litter=True),
    Stage("dead_stores", _for_any_target(drop_dead_stores), leaves_litter=True),
    Stage("lift_extents", _for_any_target(lift_extents), leaves_litter=True),
    Stage("element_loops", _for_any_target(run_steps_side_by_side)),
    Stage("swapped_buffers", _for_any_target(keep_buffers_in_place), leaves_litter=True),
    Stage("loop_products", _for_any_target(move_loop_products), leaves_litter=True),
    Stage("scan_fission", _for_any_target(vectorise_across_steps), leaves_litter=True),
    Stage("joined_branches", _for_any_target(join_branches), leaves_litter=True),
    Stage("windows", _for_any_target(contract_windows), leaves_litter=True),
    Stage("layout", choose_layouts),
    Stage("split_complex", _for_any_target(split_complex), required=True),
    Stage("simplify_planes", _for_any_target(simplify), required=True),
    Stage("read_back", _for_any_target(read_back_updates)),
    Stage("rare_failures", _for_any_target(check_in_branches)),
    Stage("late_updates", _for_any_target(delay_updates)),
    Stage("branch_updates", _for_any_target(update_in_branches)),
    Stage("proved_indices", _for_any_target(mark_proved_indices), required=True),
    Stage("row_tiles", tile_rows),
)


def run_stages(
    graph: Graph, target: Target, *, without: frozenset[str] = frozenset(), verify: bool = False
) -> dict[str, Graph]:
    """Return the graph after each stage that is not in `without`, in order."""
    after: dict[str, Graph] = {}
    for stage in STAGES:
        if stage.name in without:
            continue
        result = stage.run(graph, target)
        if result is not graph and stage.leaves_litter:
            result = simplify(result)
        if result is not graph and verify:
            _verify(stage, graph, result)
        graph = after[stage.name] = result
    return after


def _verify(stage: Stage, before: Graph, after: Graph) -> None:
    try:
        # What the type rules cannot decide about symbolic sizes is checked at each call.
        with sizes.collect_requirements():
            after.verify()
        keeps_inputs = after.input_types == before.input_types
        keeps_types = keeps_inputs and after.output_types == before.output_types
        assert keeps_types or stage.name == "split_complex", "its inputs or results changed type"
    except AssertionError as error:
        raise CompileError(f"the stage {stage.name!r} made a faulty graph: {error}") from error
