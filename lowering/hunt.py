"""Hunting a miscompile: which stage, when it is left out, makes the result right?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.tracing import evaluate
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.pipeline import Options, lower, optional_stages
from tensmith.lowering.stablehlo.read.module import read_module
from tensmith.lowering.stablehlo.write.module import write_module
from tensmith.lowering.stages import run_stages
from tensmith.lowering.target import resolve_target
from tensmith.runtime.module import Module


def suspects(graph: Graph, arrays: Sequence[Any], *, tolerance: float = 1e-9) -> list[str] | None:
    """Name the stages that may be why compiled code differs from the NumPy rules on `arrays`.

    Return None if it does not. A wrong graph is blamed on the one stage that made it, which is
    "stablehlo" for the trip through that text. Otherwise each stage is listed without which the
    code is right, and an empty list leaves the kernels and `emit`. If a verifier finds a fault
    first, its `CompileError` names the stage. The graph's sizes must be bound.
    """
    dtypes = [type.dtype for type in graph.input_types]
    arrays = [np.array(x, dtype, order="C") for x, dtype in zip(arrays, dtypes, strict=True)]
    expected, target = evaluate(graph, arrays), resolve_target("host")
    read = read_module(write_module(graph)).graph

    def agree(results: Sequence[Any]) -> bool:
        pairs = zip(map(_converted, results, graph.output_types), expected, strict=True)
        return all(np.allclose(*pair, tolerance, tolerance, equal_nan=True) for pair in pairs)

    def compiles_right(*without: str) -> bool:
        options = Options(frozenset(without), verify=True)
        lowered = lower({"main": read}, target, public=False, options=options)
        function = Module(compile_module(lowered.source)).function(lowered.entries["main"])
        return agree(function(arrays, ()))

    if compiles_right():
        return None
    for stage, after in {"stablehlo": read, **run_stages(read, target)}.items():
        if not agree(evaluate(after, list(map(_converted, arrays, after.input_types)))):
            return [stage]
    return [stage for stage in optional_stages() if compiles_right(stage)]


def _converted(array: Any, type: Type) -> Any:
    """View an array as `type`, since `split_complex` gives each complex number an axis of two."""
    return np.ravel(array).view(type.dtype).reshape([*map(int, type.shape)])
