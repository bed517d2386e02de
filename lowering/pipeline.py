"""From graphs to the text of one IREE module, and the entries by which its functions are called."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensmith.errors import ArgumentError, LimitError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.serialise import size_to_json
from tensmith.frontend.sizes import Requirement, Size
from tensmith.lowering.codegen.builder import Builder
from tensmith.lowering.codegen.functions import Function
from tensmith.lowering.emit.emit_graph import Record, emit_plan, reserved_bytes
from tensmith.lowering.explain import explain
from tensmith.lowering.iree.module import Routine, argument, module_text
from tensmith.lowering.schedule.storage import Plan
from tensmith.lowering.stages import STAGES, run_stages
from tensmith.lowering.target import Target
from tensmith.runtime.module import Entry
from tensmith.runtime.monitor import Site

MAX_ELEMENTS = 1 << 47


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    """For hunting a fault: the stages to leave out, and whether to check what each one makes."""

    without: frozenset[str] = frozenset()
    verify: bool = False

    def __post_init__(self) -> None:
        if unknown := sorted(self.without.difference(optional_stages())):
            raise ArgumentError(
                f"there is no stage {unknown[0]!r} to leave out; choose from {optional_stages()}"
            )


def optional_stages() -> list[str]:
    """List, in order, the stages that can be left out."""
    return [stage.name for stage in STAGES if not stage.required]


# What `lower` uses when it is given none. The tests replace it, to verify all that they compile.
default_options = Options()


class Lowered(NamedTuple):
    """A module's text, and for each function how to call it and what went into it.

    `graphs` has, for each function, its graph as it came and after each stage.
    """

    text: str
    entries: dict[str, Entry]
    accounts: Sequence[tuple[Routine, Sequence[Record]]]
    graphs: dict[str, dict[str, Graph]]

    def stages(self, function: str = "main") -> dict[str, str]:
        """Return the text of a function after each stage, in order."""
        texts = {stage: str(graph) for stage, graph in self.graphs[function].items()}
        return {**texts, "schedule": self.explain(), "mlir": self.text}

    def explain(self) -> str:
        return "\n\n".join(explain(*account) for account in self.accounts)


def make_entry(
    number: int, routine: Routine, *, threaded: bool, reserved: Size = 0, sites: Sequence[Site] = ()
) -> Entry:
    """Describe a routine to the runtime."""
    return Entry(
        number,
        list(routine.symbols),
        len(routine.inputs),
        [([*map(size_to_json, type.shape)], type.dtype.name) for type in routine.outputs],
        [(size_to_json(margin), message) for margin, message in routine.requirements],
        size_to_json(routine.callee.need),
        size_to_json(reserved),
        threaded,
        routine.callee.stops,
        sites,
    )


def _check_type(type: Type) -> None:
    """A fused array takes no memory, but its indices must not overflow."""
    for size in type.shape:
        sizes.require(0, size, lambda: f"the size {size} is negative")
    message = f"an array {type} is past the limit of 2**47 elements; slice the work"
    if not sizes.known(MAX_ELEMENTS + 1, type.size):
        return sizes.require(type.size, MAX_ELEMENTS, lambda: message)
    raise LimitError(message)


def _requirements(graph: Graph, *, symbolic: bool) -> list[Requirement]:
    """Run the type rules again, for the conditions that they could not decide."""
    found: dict[Size, Requirement] = {}
    checked: set[Type] = set()
    for node in graph.walk():
        with sizes.collect_requirements() as needed:
            if symbolic:
                node.primitive.result_types([var.type for var in node.operands], node.params)
            for var in node.results:
                try:
                    if var.type not in checked:
                        _check_type(var.type)
                except LimitError as error:
                    error.locate(node.source.operation, "compiling", node.source.location)
                    raise
                checked.add(var.type)
        prefix = f"{node.source.operation}: " if node.source.operation else ""
        for margin, message in needed:
            found.setdefault(margin, Requirement(margin, prefix + message))
    return list(found.values())


def lower(
    functions: Mapping[str, Graph],
    target: Target,
    *,
    public: bool = True,
    options: Options | None = None,
) -> Lowered:
    """Generate a module. Symbolic sizes become run-time values.

    With `public`, each function can also be called under its name by any IREE runtime.
    """
    options = options or default_options
    graphs: dict[str, dict[str, Graph]] = {}
    k, entries, accounts = Builder(target), dict[str, Entry](), []
    for name, graph in functions.items():
        k.symbols, k.sites = graph.size_names(), []
        requirements = _requirements(graph, symbolic=bool(k.symbols))
        passes = run_stages(graph, target, without=options.without, verify=options.verify)
        graphs[name] = {"graph": graph, **passes}
        *_, real = passes.values()
        with k.writing(Function(k, threaded=True)):
            types = [*real.input_types, *real.output_types]
            arrays = [argument(k, i, type.dtype) for i, type in enumerate(types)]
            split = len(real.inputs)
            records = emit_plan(k, Plan(real), arrays[:split], arrays[split:])
            callee = k.finish("main", [], inline=False)
        signature = graph.input_types, graph.output_types
        routine = Routine(name, callee, *signature, k.symbols, requirements)
        entries[name] = make_entry(
            len(entries),
            routine,
            threaded=callee.forks,
            reserved=reserved_bytes(real),
            sites=k.sites,
        )
        accounts.append((routine, records))
    text = module_text(k, [account[0] for account in accounts], public=public)
    return Lowered(text, entries, accounts, graphs)
