"""The IREE module around the generated functions.

`PRIVATE_ENTRY` takes the address of a ready context (see `runtime/abi.py`), and is what our
runtime calls. A public function takes ordinary tensors: it checks their sizes, builds the context
at the start of its arena by one small dispatch for each array, and runs on one thread.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.serialise import size_to_json
from tensmith.frontend.sizes import Dim, Requirement, Size
from tensmith.lowering.codegen import team
from tensmith.lowering.codegen.builder import BYTE, Builder
from tensmith.lowering.codegen.functions import Callee, Function
from tensmith.lowering.codegen.host import address, call_address
from tensmith.lowering.codegen.memory import Pointer, Variable
from tensmith.lowering.codegen.values import ADDRESS, INDEX, Value
from tensmith.lowering.iree.shards import CODE_END, CODE_START
from tensmith.runtime import abi
from tensmith.runtime.sizes import Arithmetic, fold

# The exports of the executable, with their numbers of constants and of bindings.
_EXPORTS = {"call": (0, 1), "put": (3, 1), "note": (2, 2), "start": (3, 1), "seal": (0, 2)}
_EXECUTABLE = "__tensmith"
_DISPATCH = f"flow.dispatch @{_EXECUTABLE}::@native::"
# Our runtime's device is synchronous. A command buffer that runs as it is recorded, with no fence,
# takes half the time of the one that IREE would make of a `flow.dispatch`.
_PRIVATE_FUNCTION = f"""util.func public @{abi.PRIVATE_ENTRY}(%view: !hal.buffer_view) {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %bytes = arith.constant 8 : index
  %any = arith.constant -1 : i64
  %none = util.null : !hal.fence
  %cpu = util.global.load immutable @__cpu : !hal.device
  %cell = hal.buffer_view.buffer<%view : !hal.buffer_view> : !hal.buffer
  %code = hal.executable.lookup device(%cpu : !hal.device) executable(@{_EXECUTABLE})
    : !hal.executable
  %call = hal.executable.lookup.function target(%code : !hal.executable)
    function(@{_EXECUTABLE}::@native::@call) : i64
  %commands = hal.command_buffer.create device(%cpu : !hal.device)
    mode("OneShot|AllowInlineExecution") categories("Dispatch") affinity(%any)
    : !hal.command_buffer
  hal.command_buffer.dispatch<%commands : !hal.command_buffer>
    target(%code : !hal.executable)[%call] workgroups([%one, %one, %one])
    bindings([(%cell : !hal.buffer)[%zero, %bytes]]) flags("None")
  hal.command_buffer.finalize<%commands : !hal.command_buffer>
  hal.device.queue.execute<%cpu : !hal.device> affinity(%any) wait(%none) signal(%none)
    commands(%commands) flags("None")
  util.return
}}"""
_MOST_BYTES = float(1 << 47)


class Routine(NamedTuple):
    """A generated function that reads its arrays from the context."""

    name: str
    callee: Callee
    inputs: Sequence[Type]
    outputs: Sequence[Type]
    symbols: Sequence[str]
    requirements: Sequence[Requirement]


def argument(k: Builder, position: int, dtype: Any) -> Pointer:
    """Return the data of an array of the call. The inputs come first, then the outputs."""
    cell = k.pointer(k.header(abi.ARRAYS), INDEX)[position] + k.header(abi.INDIRECTION)
    text = f"llvm.load {k.pointer(cell, INDEX).planes[0].name} : !llvm.ptr -> !llvm.ptr"
    return Pointer((k.effect(text, ADDRESS),), np.dtype(dtype))


def quoted(text: str) -> str:
    """Spell any text as an MLIR string."""
    data = text.encode(errors="surrogatepass")
    spelled = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(spelled)}"'


@contextlib.contextmanager
def _export(k: Builder, name: str) -> Iterator[tuple[list[Value], list[Pointer], Variable]]:
    """Write an export in IREE's executable ABI, given its constants and its bindings.

    It returns what the block leaves in the variable: 0, or else IREE reports a failure.
    """
    with k.writing(Function(k, threaded=False)) as function:
        function.parameter(ADDRESS)
        state = Pointer((function.stack,), INDEX)
        constants, bindings = k.pointer(state[3], np.uint32), k.pointer(state[4], INDEX)
        status = k.variable(0, np.int32)
        yield (
            [constants[i].astype(INDEX) for i in range(_EXPORTS[name][0])],
            [k.pointer(bindings[i], INDEX) for i in range(_EXPORTS[name][1])],
            status,
        )
        text = function.text([status.value], "", distinct=False)
    k.definitions.append(f"llvm.func @{name}{text}")


def _write_exports(k: Builder, routines: Sequence[Routine], *, public: bool) -> list[str]:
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

    def run(context: Pointer) -> None:
        # IREE takes a function that an export reaches by two paths for a recursion, and stops.
        call_address(k, *map(address, (k.address_of(choose.name), context.planes[0])))

    with _export(k, "call") as (_, [cell], _):
        run(k.pointer(cell[0], INDEX))
    if not public:
        return ["call"]
    with _export(k, "put") as ([slot, low, high], [memory], _):
        memory[abi.MONITOR + slot] = low | high << 32
    with _export(k, "note") as ([slot, spare], [memory, array], _):
        context = memory + abi.MONITOR
        context[spare] = address(array.planes[0])
        context[slot] = address((context + spare).planes[0])
    with _export(k, "start") as ([chosen, first, words], [memory], status):
        context = memory + abi.MONITOR
        memory.store(k.constant(0, INDEX, abi.MONITOR))
        arena = address((context + words).planes[0]) + 63 & -64
        context[abi.FUNCTION], context[abi.ARENA] = chosen, arena
        context[abi.ARRAYS] = address((context + first).planes[0])
        context[abi.TEAM], context[abi.WORKERS], context[abi.INDIRECTION] = 0, 1, 0
        run(context)
        status.value = (context[abi.STOPPED] != 0).astype(np.int32)
    with _export(k, "seal"):
        pass
    return list(_EXPORTS)


def _tensor(type: Type, unsigned: str = "i") -> str:
    kind, bits = type.dtype.kind, 8 * type.dtype.itemsize
    element = {"b": "i1", "u": f"{unsigned}{bits}", "c": f"complex<f{bits // 2}>"}.get(
        kind, f"{kind}{bits}"
    )
    return (
        f"tensor<{''.join('?x' if isinstance(s, Dim) else f'{s}x' for s in type.shape)}{element}>"
    )


def _declared(type: Type) -> str:
    """Spell a type in a signature. Dispatches take no unsigned types, so only callers see those."""
    seen = f" {{iree.abi.encoding = {_tensor(type, 'ui')}}}" if type.dtype.kind == "u" else ""
    return _tensor(type) + seen


class _Host:
    """The text of a public function, which IREE's virtual machine runs."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}

    def define(self, text: str) -> str:
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def number(self, value: int, type: str = "i64") -> str:
        return self.define(f"arith.constant {value} : {type}")

    def binary(self, name: str, a: str, b: str) -> str:
        return self.define(f"arith.{name} {a}, {b} : i64")

    def size(self, size: Size) -> str:
        arithmetic = Arithmetic(self.number, self.symbols.__getitem__, self._apply, self._if_zero)
        return fold(size_to_json(size), arithmetic)

    def _apply(self, name: str, a: str, b: str) -> str:
        if name == "mod":
            return self.binary("subi", a, self.binary("muli", self._apply("floordiv", a, b), b))
        return self.binary(f"{name}i" if name in ("add", "mul") else f"{name}si", a, b)

    def _if_zero(self, test: str, a: str, b: str) -> str:
        is_zero = self.define(f"arith.cmpi eq, {test}, {self.number(0)} : i64")
        return self.define(f"arith.select {is_zero}, {a}, {b} : i64")

    def index(self, size: Size) -> str:
        return self.define(f"arith.index_cast {self.size(size)} : i64 to index")

    def insist(self, test: str, a: str, b: str, message: str) -> None:
        holds = self.define(f"arith.cmpi {test}, {a}, {b} : i64")
        self.lines.append(f"cf.assert {holds}, {quoted(message)}")

    def extent(self, tensor: str, type: Type, axis: int) -> str:
        return self.define(f"tensor.dim {tensor}, {self.number(axis, 'index')} : {_tensor(type)}")

    def sized(self, type: Type, given: str | None = None) -> str:
        """Spell a tensor type with the values of its run-time sizes.

        Those of a `given` tensor are its own. IREE would believe any others, and drop the checks.
        """
        extents = [
            self.extent(given, type, axis) if given else self.index(size)
            for axis, size in enumerate(type.shape)
            if isinstance(size, Dim)
        ]
        return _tensor(type) + (f"{{{', '.join(extents)}}}" if extents else "")

    def read_sizes(self, routine: Routine) -> None:
        """Take each name's value from an input, and check all else against those."""
        found = []
        for i, type in enumerate(routine.inputs):
            for axis, size in enumerate(type.shape):
                if isinstance(size, Dim):
                    extent = self.extent(f"%in{i}", type, axis)
                    value = self.define(f"arith.index_cast {extent} : index to i64")
                    found.append((value, size, f"axis {axis} of input {i} must have size {size}"))
                    self.symbols.setdefault(size.name or "", value)
        if missing := [name for name in routine.symbols if name not in self.symbols]:
            raise CompileError(
                f"no input of {routine.name!r} has an axis of size {missing[0]}, so one module "
                "cannot serve all sizes; give `sizes`"
            )
        for value, size, message in found:
            self.insist("eq", value, self.size(size), message)

    def refuse_overflow(self, extents: Sequence[Size]) -> None:
        """Keep each product of names in these sizes so far from 2**63 that sums cannot wrap."""
        terms = dict.fromkeys(t for size in extents if isinstance(size, Dim) for t in size.terms)
        for monomial, coefficient in terms:
            self.refuse_overflow([size for atom in monomial for size in atom.operands])
            room = self.number(int(_MOST_BYTES) // abs(coefficient))
            for atom in monomial:
                factor = self.size(Dim((((atom,), 1),)))
                self.insist("sle", factor, room, "the sizes are too large")
                room = self.binary("divsi", room, self.binary("maxsi", factor, self.number(1)))


def _public_function(number: int, routine: Routine) -> str:
    host, arrays = _Host(), [*routine.inputs, *routine.outputs]
    first = abi.HEADER + len(routine.symbols)
    words = first + 2 * len(arrays)
    total = (
        sizes.substitute(routine.callee.need, {abi.WORKERS_SYMBOL: 1})
        + 8 * (abi.MONITOR + words)
        + 64
    )
    host.read_sizes(routine)
    margins = [requirement.margin for requirement in routine.requirements]
    host.refuse_overflow([total, *margins, *(type.size for type in routine.outputs)])
    for margin, message in routine.requirements:
        host.insist("sge", host.size(margin), host.number(0), message)
    arena_type = host.sized(Type([total], np.int8))
    arena = host.define(f"flow.tensor.empty : {arena_type}")

    def dispatch(name: str, numbers: Sequence[int | str], *array: str, tied: bool = False) -> str:
        """Pass the arena, and perhaps an array and its type. Both come back if `tied`."""
        nonlocal arena
        constants = [host.number(n, "i32") if isinstance(n, int) else n for n in numbers]
        operands = ", ".join([*constants, arena, *array[:1]])
        types = ", ".join([*["i32"] * len(numbers), arena_type, *array[1:]])
        pairs = [(arena, arena_type), array][: 1 + tied]
        results = ", ".join(f"{value} as {type}" for value, type in pairs)
        arena, other = f"%arena{len(host.lines)}", f"%array{len(host.lines)}"
        call = f"{_DISPATCH}@{name}({operands}) : ({types}) -> ({results})"
        host.lines.append(f"{', '.join([arena, other][: 1 + tied])} = {call}")
        return other

    for slot, name in enumerate(routine.symbols, abi.HEADER):
        halves = host.symbols[name], host.binary("shrui", host.symbols[name], host.number(32))
        dispatch("put", [slot, *(host.define(f"arith.trunci {h} : i64 to i32") for h in halves)])
    outputs = []
    for i, type in enumerate(arrays):
        is_output = i >= len(routine.inputs)
        spelled = host.sized(type, None if is_output else f"%in{i}")
        array = host.define(f"flow.tensor.empty : {spelled}") if is_output else f"%in{i}"
        # An empty array has no address to note, but its word must still lead somewhere.
        slots = [first + i, first + len(arrays) + i]
        if type.size == 0:
            dispatch("note", slots, arena, arena_type)
        else:
            array = dispatch("note", slots, array, spelled, tied=is_output)
        outputs += [(array, spelled, type)] if is_output else []
    dispatch("start", [number, first, words])
    # IREE sees no link from "start" to the outputs. Sealing makes them wait for it.
    returned = [dispatch("seal", [], a, s, tied=True) if t.size != 0 else a for a, s, t in outputs]
    types = ", ".join(map(_tensor, routine.outputs))
    host.lines.append(f"return {', '.join(returned)} : {types}" if returned else "return")
    parameters = ", ".join(f"%in{i}: {_declared(type)}" for i, type in enumerate(routine.inputs))
    body = "\n  ".join(host.lines)
    results = ", ".join(map(_declared, routine.outputs))
    return f"func.func @{quoted(routine.name)}({parameters}) -> ({results}) {{\n  {body}\n}}"


def module_text(k: Builder, routines: Sequence[Routine], *, public: bool) -> str:
    """Return the whole module. `public` adds a function under each routine's name."""
    exports = []
    for ordinal, name in enumerate(_write_exports(k, routines, public=public)):
        constants, count = _EXPORTS[name]
        bindings = ", ".join(["#hal.pipeline.binding<storage_buffer>"] * count)
        exports.append(
            f"hal.executable.export public @{name} ordinal({ordinal}) "
            f"layout(#hal.pipeline.layout<constants = {constants}, bindings = [{bindings}]>) "
            "count(%device: !hal.device) -> (index, index, index) {\n"
            "  %one = arith.constant 1 : index\n"
            "  hal.return %one, %one, %one : index, index, index\n}"
        )
    # Some systems keep the register x18 for themselves.
    arm = k.target.architecture == "aarch64"
    format, features = ("arm_64", "+reserve-x18") if arm else ("x86_64", "")
    triple = f"{k.target.architecture}-unknown-unknown-eabi-elf"
    return "\n".join(
        [
            f'#target = #hal.executable.target<"llvm-cpu", "embedded-elf-{format}", '
            f'{{cpu = "{k.target.cpu}", cpu_features = "{features}", target_triple = "{triple}"}}>',
            "module attributes {stream.affinity.default = #hal.device.affinity<@__cpu>} {",
            'util.global private @__cpu = #hal.device.target<"local", [#target]> : !hal.device',
            f"hal.executable private @{_EXECUTABLE} {{",
            "hal.executable.variant public @native target(#target) {",
            *exports,
            CODE_START + "\n".join(k.definitions) + CODE_END,
            _PRIVATE_FUNCTION,
            *(_public_function(i, routine) for i, routine in enumerate(routines) if public),
            "}\n",
        ]
    )
