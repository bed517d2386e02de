"""From graphs to a module of StableHLO functions, with kernels that stand in for some nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensmith.errors import CompileError, LimitError
from tensmith.frontend import serialise, sizes
from tensmith.frontend.graph import Graph
from tensmith.lowering import pipeline
from tensmith.lowering.codegen.builder import Builder
from tensmith.lowering.iree.exports import Routine, context_bytes, write_direct_export
from tensmith.lowering.iree.interface import LIBRARY, Export
from tensmith.lowering.iree.module import ModuleSource
from tensmith.lowering.iree_backend.legalise import legalise, stand_in_p
from tensmith.lowering.iree_backend.text import MONITOR_TEXT, IreeWriter
from tensmith.lowering.target import Target
from tensmith.runtime import abi
from tensmith.runtime.module import Entry


class Lowered(NamedTuple):
    """A module, how to call each function, and its graph as it came and as IREE is given it."""

    source: ModuleSource
    entries: dict[str, Entry]
    graphs: dict[str, dict[str, Graph]]

    @property
    def text(self) -> str:
        return self.source.text()

    def stages(self, function: str = "main") -> dict[str, str]:
        """Return the text of a function after each stage, in order."""
        texts = {stage: str(graph) for stage, graph in self.graphs[function].items()}
        return {**texts, "schedule": self.explain(), "mlir": self.text}

    def explain(self) -> str:
        """Say which of the user's operations have generated kernels."""
        nodes = [node for graphs in self.graphs.values() for node in graphs["legalise"].walk()]
        sources = [node.source for node in nodes if node.primitive is stand_in_p]
        lines = dict.fromkeys(f"  {source.operation} at {source.location}" for source in sources)
        ending = ", but for the kernels generated for:" if lines else "."
        return "\n".join([f"IREE's own pipeline decides the loops and the memory{ending}", *lines])


class _Kernels:
    """The generated code of a module. Equal graphs share a kernel."""

    def __init__(self, target: Target) -> None:
        self.k = Builder(target)
        self.found: dict[str, tuple[Export, int]] = {}

    def add(self, graph: Graph) -> tuple[Export, int]:
        """Return the export that runs a graph, and the bytes of scratch that it needs."""
        key = serialise.digest(graph)
        if key not in self.found:
            name = f"kernel_{len(self.found)}"
            routine = pipeline.lower_function(self.k, name, graph, pipeline.default_options).routine
            export = write_direct_export(self.k, routine, monitored=graph.has_effect)
            if export.bindings > LIBRARY.most_bindings:
                raise LimitError(
                    f'backend="iree" passes at most {LIBRARY.most_bindings} arrays to a kernel, '
                    f'and this operation takes {export.bindings}; use backend="tuned"'
                )
            self.found[key] = export, _scratch_bytes(routine)
        return self.found[key]


def _scratch_bytes(routine: Routine) -> int:
    need = sizes.substitute(routine.callee.need, {abi.WORKERS_SYMBOL: 1})
    return context_bytes(routine) + int(need)


def lower(functions: Mapping[str, Graph], target: Target) -> Lowered:
    """Make a module in which any IREE runtime can call each function under its name."""
    kernels, graphs = _Kernels(target), {}
    writer = IreeWriter(kernels.add)
    for name, graph in functions.items():
        if symbolic := graph.size_names():
            raise CompileError(
                f'backend="iree" takes no symbolic sizes, and {name!r} has {", ".join(symbolic)}; '
                'give each a value, as with sizes= or --size, or use backend="tuned"'
            )
        pipeline.requirements_of(graph, symbolic=False)
        graphs[name] = {"graph": graph, "legalise": legalise(graph, target)}
        writer.public(name, graphs[name]["legalise"])
    sites = kernels.k.sites
    entries = {
        name: Entry(
            number=number,
            symbols=[],
            input_count=len(graph.inputs),
            outputs=[(list(type.shape), type.dtype.name) for type in graph.output_types],
            requirements=[],
            arena=0,
            reserved=0,
            threaded=False,
            monitored=graph.has_effect,
            sites=sites if graph.has_effect else (),
            public_name=name,
        )
        for number, (name, graph) in enumerate(functions.items())
    }
    exports = [export for export, _ in kernels.found.values()]
    texts = [MONITOR_TEXT, *writer.functions]
    source = ModuleSource(target, exports, kernels.k.definitions, texts, has_stablehlo=True)
    return Lowered(source, entries, graphs)
