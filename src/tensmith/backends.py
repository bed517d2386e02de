"""The way into a back end. It is given StableHLO text, and nothing else of the program."""

from __future__ import annotations

from collections.abc import Mapping

from tensmith.lowering import pipeline
from tensmith.lowering.pipeline import Lowered
from tensmith.lowering.stablehlo.read.module import read_module
from tensmith.lowering.target import Target


def lower(functions: Mapping[str, str], target: Target, *, public: bool = True) -> Lowered:
    """Generate one module, given for each of its functions a text whose `main` that is.

    With `public`, each function can also be called under its name by any IREE runtime.
    """
    graphs = {name: read_module(text).graph for name, text in functions.items()}
    return pipeline.lower(graphs, target, public=public)
