"""The IREE module around the generated functions. It stays a record until a compiler needs text.

Our runtime calls `abi.PRIVATE_ENTRY` with the address of a ready context. Other runtimes call the
public functions.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensmith.lowering.codegen.builder import Builder
from tensmith.lowering.codegen.functions import Definition
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.iree.exports import Routine, write_exports
from tensmith.lowering.iree.interface import CALL, EXECUTABLE, Export
from tensmith.lowering.iree.public import public_function
from tensmith.lowering.target import Target
from tensmith.runtime import abi

# Our runtime's device is synchronous. A command buffer that runs as it is recorded, with no fence,
# takes half the time of the one that IREE would make of a `flow.dispatch`.
_PRIVATE_FUNCTION = f"""util.func public @{abi.PRIVATE_ENTRY}(%view: !hal.buffer_view) {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %bytes = arith.constant {INDEX.itemsize} : index
  %any = arith.constant -1 : i64
  %none = util.null : !hal.fence
  %cpu = util.global.load immutable @__cpu : !hal.device
  %cell = hal.buffer_view.buffer<%view : !hal.buffer_view> : !hal.buffer
  %code = hal.executable.lookup device(%cpu : !hal.device) executable(@{EXECUTABLE})
    : !hal.executable
  %call = hal.executable.lookup.function target(%code : !hal.executable)
    function(@{EXECUTABLE}::@native::@{CALL.name}) : i64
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


class ModuleSource(NamedTuple):
    """All that a module is compiled from. `functions` run in IREE's virtual machine."""

    target: Target
    exports: Sequence[Export]
    definitions: Sequence[Definition]
    functions: Sequence[str]
    # Whether they compute, so that IREE's whole pipeline must run, and not only its last phases.
    has_stablehlo: bool = False

    def text(self) -> str:
        """Return the whole module, as `iree-compile` takes it."""
        return self.with_code(definition.text() for definition in self.definitions)

    def with_code(
        self, code: Iterable[str], *, object_file: str | None = None, library: str | None = None
    ) -> str:
        """Return the module with these definitions as its native code.

        That goes to `<object_file>.o` if one is named, with nothing linked into it. The name of a
        `library` keeps the executable in a module that has no functions to use it.
        """
        executable = f"public @{library}" if library else f"private @{EXECUTABLE}"
        return "\n".join(
            [
                f"#target = {_target_attribute(self.target, object_file)}",
                "module attributes {stream.affinity.default = #hal.device.affinity<@__cpu>} {",
                'util.global private @__cpu = #hal.device.target<"local", [#target]> : !hal.device',
                f"hal.executable {executable} {{",
                "hal.executable.variant public @native target(#target) {",
                *(_declaration(export, ordinal) for ordinal, export in enumerate(self.exports)),
                "builtin.module {",
                *code,
                "}\n}\n}",
                *self.functions,
                "}\n",
            ]
        )


def module_source(k: Builder, routines: Sequence[Routine], *, public: bool) -> ModuleSource:
    """Finish a builder's module. `public` adds a function under each routine's name."""
    exports = write_exports(k, routines, public=public)
    functions = [public_function(i, routine) for i, routine in enumerate(routines) if public]
    return ModuleSource(k.target, exports, k.definitions, [_PRIVATE_FUNCTION, *functions])


def _target_attribute(target: Target, object_file: str | None) -> str:
    isa = target.isa
    options = [f'cpu = "{target.cpu}"', f'cpu_features = "{isa.llvm_features}"']
    options.append(f"native_vector_size = {target.vector_bytes} : i64")
    if object_file:
        output = f'static_library_output = "{object_file}.o"'
        options += ["link_embedded = false", "link_static = true", output]
        # We use neither, and together they are a third of a small compile.
        options += ["link_ukernel_bitcode = false", "debug_symbols = false"]
    options.append(f'target_triple = "{isa.name}-unknown-unknown-eabi-elf"')
    return f'#hal.executable.target<"llvm-cpu", "{isa.iree_format}", {{{", ".join(options)}}}>'


def _declaration(export: Export, ordinal: int) -> str:
    """Declare an export, which is dispatched as one workgroup."""
    bindings = ", ".join(["#hal.pipeline.binding<storage_buffer>"] * export.bindings)
    return (
        f"hal.executable.export public @{export.name} ordinal({ordinal}) "
        f"layout(#hal.pipeline.layout<constants = {export.constants}, bindings = [{bindings}]>) "
        "count(%device: !hal.device) -> (index, index, index) {\n"
        "  %one = arith.constant 1 : index\n"
        "  hal.return %one, %one, %one : index, index, index\n}"
    )
