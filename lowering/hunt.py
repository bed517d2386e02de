"""Hunting a miscompile: which stage, when it is left out, makes the result right?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph
from tensmith.frontend.tracing import evaluate
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.pipeline import Options, lower, optional_stages
from tensmith.lowering.target import resolve_target
from tensmith.runtime.module import Module


def suspects(graph: Graph, arrays: Sequence[Any], *, tolerance: float = 1e-9) -> list[str] | None:
    """List the stages without which `graph` compiles to what its NumPy rules give on `arrays`.

    Return None if it does so with all of them. The graph's sizes must be bound. If a verifier finds
    a fault first, its `CompileError` names the stage.
    """
    dtypes = [type.dtype for type in graph.input_types]
    arrays = [np.require(x, dtype, "CAE") for x, dtype in zip(arrays, dtypes, strict=True)]
    expected = evaluate(graph, arrays)

    def is_right(*without: str) -> bool:
        options = Options(frozenset(without), verify=True)
        lowered = lower({"main": graph}, resolve_target("host"), public=False, options=options)
        function = Module(compile_module(lowered.source)).function(lowered.entries["main"])
        pairs = zip(function(arrays, ()), expected, strict=True)
        return all(np.allclose(*pair, tolerance, tolerance, equal_nan=True) for pair in pairs)

    return None if is_right() else [stage for stage in optional_stages() if is_right(stage)]
