"""From graphs to the text of one IREE module, and the entries by which its functions are called."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tensmith.errors import ArgumentError, LimitError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives.overwrite import split_overwrites
from tensmith.frontend.sizes import Requirement, Size, size_to_json
from tensmith.lowering.codegen.builder import Builder
from tensmith.lowering.codegen.functions import Function
from tensmith.lowering.emit.steps import emit_schedule
from tensmith.lowering.emit.timers import start_timers, table_type
from tensmith.lowering.explain import explain
from tensmith.lowering.iree.exports import Arrays, Routine
from tensmith.lowering.iree.module import ModuleSource, module_source
from tensmith.lowering.schedule import build
from tensmith.lowering.schedule.ir import Schedule, Step
from tensmith.lowering.schedule.printing import schedule_text
from tensmith.lowering.schedule.storage import reserved_bytes
from tensmith.lowering.schedule.timing import Timer, choose_timers
from tensmith.lowering.schedule.verify import verify_schedule
from tensmith.lowering.stages import STAGES, run_stages
from tensmith.lowering.target import Target
from tensmith.runtime.module import Entry
from tensmith.runtime.monitor import Site

MAX_ELEMENTS = 1 << 47


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    """For hunting a fault: the stages to leave out, and whether to check what each one makes.

    `timed` code has one more output, the table of `emit.timers`.
    """

    without: frozenset[str] = frozenset()
    verify: bool = False
    timed: bool = False

    def __post_init__(self) -> None:
        if unknown := sorted(self.without.difference(optional_stages())):
            raise ArgumentError(
                f"there is no stage {unknown[0]!r} to leave out; choose from {optional_stages()}"
            )


def optional_stages() -> list[str]:
    """List, in order, the stages that can be left out."""
    return [*(stage.name for stage in STAGES if not stage.required), *build.STAGES]


# What `lower` uses when it is given none. The tests replace it, to verify all that they compile.
default_options = Options()


class Account(NamedTuple):
    """What went into one function. `graphs` has its graph as it came, and after each stage."""

    graphs: Mapping[str, Graph]
    schedule: Schedule
    routine: Routine
    threaded_steps: Collection[Step]
    timers: Sequence[Timer]


class Lowered(NamedTuple):
    """A module, and for each function how to call it and what went into it."""

    source: ModuleSource
    entries: dict[str, Entry]
    accounts: dict[str, Account]

    @property
    def text(self) -> str:
        return self.source.text()

    def stages(self, function: str = "main") -> dict[str, str]:
        """Return the text of a function after each stage, in order."""
        account = self.accounts[function]
        texts = {stage: str(graph) for stage, graph in account.graphs.items()}
        return {**texts, "schedule": schedule_text(account.schedule), "mlir": self.text}

    def explain(self) -> str:
        accounts = self.accounts.values()
        return "\n\n".join(explain(a.routine, a.schedule, a.threaded_steps) for a in accounts)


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
        overwritten=[*routine.overwritten.items()],
    )


def _check_type(type: Type) -> None:
    """A fused array takes no memory, but its indices must not overflow."""
    for size in type.shape:
        sizes.require(0, size, lambda: f"the size {size} is negative")
    message = f"an array {type} is past the limit of 2**47 elements; slice the work"
    if sizes.known(MAX_ELEMENTS + 1, type.size):
        raise LimitError(message)
    sizes.require(type.size, MAX_ELEMENTS, lambda: message)


def requirements_of(graph: Graph, *, symbolic: bool) -> list[Requirement]:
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
            # A condition on an extent is checked where the extent is defined.
            if not sizes.has_extent(margin):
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
    k, entries, accounts = Builder(target), dict[str, Entry](), dict[str, Account]()
    for name, graph in functions.items():
        k.sites = []
        account = accounts[name] = lower_function(k, name, graph, options or default_options)
        entries[name] = make_entry(
            len(entries),
            account.routine,
            threaded=account.routine.callee.forks,
            reserved=reserved_bytes(account.schedule.graph),
            sites=k.sites,
        )
    source = module_source(k, [account.routine for account in accounts.values()], public=public)
    return Lowered(source, entries, accounts)


def lower_function(k: Builder, name: str, graph: Graph, options: Options) -> Account:
    """Take a graph through the passes and to its Schedule, and add its code to the module."""
    graph, overwritten = split_overwrites(graph)
    k.symbols = graph.size_names()
    requirements = requirements_of(graph, symbolic=bool(k.symbols))
    passes = run_stages(graph, k.target, without=options.without, verify=options.verify)
    *_, final = passes.values()
    schedule = build.build_schedule(
        final, k.target, overwritten=overwritten, without=options.without
    )
    if options.verify:
        verify_schedule(schedule, k.symbols, requirements, writable=overwritten)
    timers = choose_timers(schedule) if options.timed else []
    tables = [table_type(timers)] if options.timed else []
    with k.writing(Function(k, threaded="threads" not in options.without)):
        inputs = Arrays(k, 0, final.input_types)
        outputs = Arrays(k, len(final.inputs), [*final.output_types, *tables])
        words = start_timers(k, timers, outputs[len(final.outputs)]) if options.timed else {}
        threaded_steps = emit_schedule(k, schedule, inputs, outputs, words)
        callee = k.finish("main", [], inline=False)
    signature = graph.input_types, [*graph.output_types, *tables]
    routine = Routine(name, callee, *signature, k.symbols, requirements, overwritten)
    return Account({"graph": graph, **passes}, schedule, routine, threaded_steps, timers)
