"""Let a branch update a large array in place.

A `cond` writes its results to memory of their own, so one that changes a few elements of an
operand, or none, would copy all the rest. A loop's carry stays where it is. Each branch
therefore becomes a loop of one step or none, which carries the results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.control.branch import cond_p
from tensmith.frontend.control.scan import scan
from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.indexing import clamp
from tensmith.frontend.primitives.shape import zeros
from tensmith.frontend.tracing import Primitive, Value
from tensmith.frontend.transforms.subgraphs import extract
from tensmith.lowering.passes.loop_analysis import Params, Replacement, rewrite_control
from tensmith.lowering.passes.overwrites import updated


def _as_loops(
    index: Value, operands: Sequence[Value], branches: Sequence[Graph], carried: dict[int, int]
) -> list[Value]:
    types = branches[0].output_types
    results = [operands[carried[i]] if i in carried else zeros(t) for i, t in enumerate(types)]
    fixed = [place for place in range(len(operands)) if place not in carried.values()]
    index = clamp(index, len(branches) - 1)
    for number, branch in enumerate(branches):
        unchanged = [branch.inputs[carried[i]] if i in carried else None for i in range(len(types))]
        if list(branch.outputs) == unchanged and not branch.has_effect:
            continue
        inputs: list[Any] = [branch.inputs[place] for place in fixed]
        inputs += [branch.inputs[carried[i]] if i in carried else t for i, t in enumerate(types)]
        results = scan(
            e.convert(e.eq(index, np.int64(number)), np.int64),
            *[operands[place] for place in fixed],
            *results,
            body=extract(branch, inputs, branch.outputs),
            length=1,
            num_consts=len(fixed),
            num_carry=len(results),
            counted=True,
        )
    return results


def _plan(primitive: Primitive, params: Params) -> Replacement | None:
    if primitive is cond_p and (carried := updated(params["branches"])):
        return lambda operands: _as_loops(operands[0], operands[1:], params["branches"], carried)
    return None


def update_in_branches(graph: Graph) -> Graph:
    """Return an equivalent graph, or `graph` if no branch needs this."""
    return rewrite_control(graph, _plan)
