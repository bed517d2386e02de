"""The way into a back end. It is given StableHLO text, and nothing else of the program."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Protocol

from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives.overwrite import mark_overwrites
from tensmith.lowering import pipeline
from tensmith.lowering.iree.module import ModuleSource
from tensmith.lowering.stablehlo.read.module import read_module
from tensmith.lowering.target import Target
from tensmith.runtime.module import Entry


class Lowered(Protocol):
    """What a back end makes: a module for IREE's compiler, and how to call its functions."""

    @property
    def source(self) -> ModuleSource: ...

    @property
    def text(self) -> str: ...

    @property
    def entries(self) -> dict[str, Entry]: ...

    def stages(self, function: str = "main") -> dict[str, str]: ...

    def explain(self) -> str: ...


def _with_overwrites(text: str) -> Graph:
    main = read_module(text)
    return mark_overwrites(main.graph, main.overwritten)


def lower_with_timers(text: str, target: Target) -> pipeline.Lowered:
    """Generate the tuned back end's code for a profile."""
    options = dataclasses.replace(pipeline.default_options, timed=True)
    return pipeline.lower({"main": _with_overwrites(text)}, target, public=False, options=options)


def lower(
    functions: Mapping[str, str], target: Target, *, public: bool = True, backend: str = "tuned"
) -> Lowered:
    """Generate one module, given for each of its functions a text whose `main` that is.

    With `public`, each function can also be called under its name by any IREE runtime.
    """
    if backend == "tuned":
        graphs = {name: _with_overwrites(text) for name, text in functions.items()}
        return pipeline.lower(graphs, target, public=public)
    from tensmith.lowering.iree_backend import module

    return module.lower({name: read_module(text).graph for name, text in functions.items()}, target)
