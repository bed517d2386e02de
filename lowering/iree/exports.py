"""The native functions that IREE dispatches, which lead to the generated ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.graph import Type
from tensmith.frontend.sizes import Requirement
from tensmith.lowering.codegen import team
from tensmith.lowering.codegen.builder import ALIGNMENT, BYTE, Builder
from tensmith.lowering.codegen.functions import Callee, Function, Linkage
from tensmith.lowering.codegen.host import address, call_address
from tensmith.lowering.codegen.memory import Pointer, Variable
from tensmith.lowering.codegen.values import ADDRESS, INDEX, Index, Value
from tensmith.lowering.iree.interface import CALL, LIBRARY, NOTE, PUT, SEAL, START, Export
from tensmith.runtime import abi


class Routine(NamedTuple):
    """A generated function that reads its arrays from the context.

    `overwritten` maps an input to the output that it leaves in that input's memory.
    """

    name: str
    callee: Callee
    inputs: Sequence[Type]
    outputs: Sequence[Type]
    symbols: Sequence[str]
    requirements: Sequence[Requirement]
    overwritten: Mapping[int, int] = MappingProxyType({})


class Arrays:
    """The data of a call's arrays from number `first` on. The inputs come first, then the outputs.

    A function reads an address from the context if it needs it. Were all read by the first and
    handed on, LLVM's time for that one would grow with the square of their number.
    """

    def __init__(self, k: Builder, first: int, types: Sequence[Type]) -> None:
        self._k, self._first, self._types = k, first, types

    def __getitem__(self, place: int) -> Pointer:
        k, early = self._k, self._k.function.early

        def load_at(address: Value, offset: Value, unit: str, dtype: Any, type: str) -> Value:
            start = early(f"llvm.inttoptr {address.name} : i64 to !llvm.ptr", ADDRESS)
            types = f"(!llvm.ptr, i64) -> !llvm.ptr, {unit}"
            at = early(f"llvm.getelementptr {start.name}[{offset.name}] : {types}", ADDRESS)
            return early(f"llvm.load {at.name} : !llvm.ptr -> {type}", dtype)

        word = load_at(k.header(abi.ARRAYS), k.value(self._first + place), "i64", INDEX, "i64")
        data = load_at(word, k.header(abi.INDIRECTION), "i8", ADDRESS, "!llvm.ptr")
        return Pointer((data,), self._types[place].dtype)


class _Dispatch(NamedTuple):
    """What an export is given. IREE reports a failure unless its `status` is left 0."""

    constants: list[Value]
    bindings: list[Pointer]
    status: Variable


@contextlib.contextmanager
def _export(k: Builder, export: Export) -> Iterator[_Dispatch]:
    with k.writing(Function(k, threaded=False)) as function:
        function.parameter(ADDRESS)
        # Where our own functions take their scratch memory, an export takes its state.
        state = Pointer((function.stack,), INDEX)
        constants = k.pointer(state[LIBRARY.constants_word], f"uint{LIBRARY.constant_bits}")
        bindings = k.pointer(state[LIBRARY.bindings_word], INDEX)
        status = k.variable(0, np.int32)
        yield _Dispatch(
            [constants[i].astype(INDEX) for i in range(export.constants)],
            [k.pointer(bindings[i], INDEX) for i in range(export.bindings)],
            status,
        )
        definition = function.definition(Linkage.EXPORT, [status.value], "", distinct=False)
    k.definitions.append(definition._replace(name=f"@{export.name}"))


def _start_context(memory: Pointer, table: Index, words: Index) -> Pointer:
    """Fill in a context for one thread. Its arrays are listed from word `table`, up to `words`."""
    context = memory + abi.MONITOR
    context[abi.ARENA] = (address((context + words).planes[0]) + (ALIGNMENT - 1)) & -ALIGNMENT
    context[abi.ARRAYS] = address((context + table).planes[0])
    context[abi.TEAM], context[abi.WORKERS], context[abi.INDIRECTION] = 0, 1, 0
    return context


def _run(k: Builder, function: Callee, context: Pointer) -> None:
    # IREE takes a function that an export reaches by two paths for a recursion, and stops.
    call_address(k, *map(address, (k.address_of(function.name), context.planes[0])))


def context_bytes(routine: Routine) -> int:
    """Return how much of an arena a call's monitor and context take."""
    words = abi.HEADER + len(routine.symbols) + 2 * (len(routine.inputs) + len(routine.outputs))
    return INDEX.itemsize * (abi.MONITOR + words) + ALIGNMENT


def write_direct_export(k: Builder, routine: Routine, *, monitored: bool) -> Export:
    """Add an export that runs a routine of concrete sizes in one dispatch.

    Its bindings are the inputs, the monitor if there is one, the outputs, and an arena.
    """
    with k.writing(Function(k, threaded=False)) as function:
        function.stack = k.pointer(k.header(abi.ARENA), BYTE).planes[0]
        k.call(routine.callee, [])
        start = k.finish("start", [], inline=False)
    count = len(routine.inputs) + len(routine.outputs)
    export = Export(routine.name, 0, count + monitored + 1)
    with _export(k, export) as (_, [*arrays, memory], _):
        monitor = arrays.pop(len(routine.inputs)) if monitored else None
        for i in range(abi.MONITOR):
            memory[i] = 0 if monitor is None else monitor[i]
        context = _start_context(memory, abi.HEADER, abi.HEADER + 2 * count)
        for slot, array in enumerate(arrays, abi.HEADER):
            context[slot + count] = address(array.planes[0])
            context[slot] = address((context + (slot + count)).planes[0])
        _run(k, start, context)
        if monitor is not None:
            monitor[abi.MONITOR + abi.STOPPED] = context[abi.STOPPED]
    return export


def write_exports(k: Builder, routines: Sequence[Routine], *, public: bool) -> list[Export]:
    """Add the exports to the module, those for public functions too if it is `public`."""
    with k.writing(Function(k, threaded=False)) as function:
        chosen = k.header(abi.FUNCTION)
        function.stack = k.pointer(k.header(abi.ARENA), BYTE).planes[0]
        for number, routine in enumerate(routines):
            with k.when(chosen == number):
                k.call(routine.callee, [])
        if k.regions:
            with k.when(chosen == abi.FIND_HELPER):
                Pointer((function.context,), INDEX)[abi.ARENA] = team.helper_loop(k)
        choose = k.finish("choose", [], inline=False)

    with _export(k, CALL) as (_, [cell], _):
        _run(k, choose, k.pointer(cell[0], INDEX))
    if not public:
        return [CALL]
    with _export(k, PUT) as ([slot, low, high], [memory], _):
        memory[abi.MONITOR + slot] = low | high << LIBRARY.constant_bits
    with _export(k, NOTE) as ([slot, spare], [memory, array], _):
        context = memory + abi.MONITOR
        context[spare] = address(array.planes[0])
        context[slot] = address((context + spare).planes[0])
    with _export(k, START) as ([chosen, first, words], [memory], status):
        memory.store(k.constant(0, INDEX, abi.MONITOR))
        context = _start_context(memory, first, words)
        context[abi.FUNCTION] = chosen
        _run(k, choose, context)
        status.value = (context[abi.STOPPED] != 0).astype(np.int32)
    with _export(k, SEAL):
        pass
    return [CALL, PUT, NOTE, START, SEAL]
