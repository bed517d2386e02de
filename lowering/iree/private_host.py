"""The host program of a module that only our runtime calls. It is the same for all of them.

So it is compiled once in a process, around a placeholder, and a module is made by putting its
native code in the placeholder's stead. The text is what IREE's phases up to `hal` would give, but
for one command buffer that serves every call.
"""

from __future__ import annotations

import struct

from tensmith.errors import CompileError
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.iree.interface import CALL, EXECUTABLE
from tensmith.lowering.target import Target
from tensmith.runtime import abi

# Without a zip directory, data that has a MIME type is the end of the file.
FLAGS = ("--compile-from=hal", "--iree-vm-emit-polyglot-zip=false")
# Its length is a number that the module is unlikely to hold for another reason.
_PLACEHOLDER = b"\x7f" * 4099
_FAILED_PRECONDITION = 9


def text(target: Target) -> str:
    """Return the host program. Its device must be synchronous, which it checks when it is loaded.

    There a command buffer runs each command as it is recorded. One that is never submitted thus
    serves for good, and a call takes half the time of one that makes and submits its own.
    """
    data = f'dense<"0x{_PLACEHOLDER.hex()}"> : vector<{len(_PLACEHOLDER)}xi8>'
    return f"""module {{
hal.executable private @{EXECUTABLE} {{
  hal.executable.binary public @native <
    format = "{target.isa.iree_format}", data = {data}, mime_type = "application/x-elf">
}}
util.global private @code : !hal.executable
util.global private @call : i64
util.global private @commands : !hal.command_buffer
util.initializer {{
  %zero = arith.constant 0 : index
  %four = arith.constant 4 : index
  %any = arith.constant -1 : i64
  %cpu = hal.devices.get %zero : !hal.device
  %code = hal.executable.create device(%cpu : !hal.device) affinity(%any)
    target(@{EXECUTABLE}::@native) : !hal.executable
  %call = hal.executable.lookup.function target(%code : !hal.executable)
    function(@{EXECUTABLE}::@native::@{CALL.name}) : i64
  %commands = hal.command_buffer.create device(%cpu : !hal.device)
    mode("OneShot|AllowInlineExecution") categories("Transfer|Dispatch") affinity(%any)
    : !hal.command_buffer
  util.global.store %code, @code : !hal.executable
  util.global.store %call, @call : i64
  util.global.store %commands, @commands : !hal.command_buffer

  %ok = arith.constant 0 : i32
  %failed = arith.constant {_FAILED_PRECONDITION} : i32
  %allocator = hal.device.allocator<%cpu : !hal.device> : !hal.allocator
  %kind = hal.memory_type<"HostVisible|HostCoherent|DeviceVisible|DeviceLocal"> : i32
  %usage = hal.buffer_usage<"TransferTarget|MappingScoped|MappingAccessRandom"> : i32
  %status = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%any) type(%kind)
    usage(%usage) : !hal.buffer{{%four}}
  hal.buffer.store<%status : !hal.buffer>[%zero] value(%failed : i32)
  hal.command_buffer.fill_buffer<%commands : !hal.command_buffer>
    target(%status : !hal.buffer)[%zero, %four] pattern(%ok : i32) flags("None")
  %found = hal.buffer.load<%status : !hal.buffer>[%zero] : i32
  util.status.check_ok %found, "the device does not run commands as they are recorded"
  util.return
}}
util.func public @{abi.PRIVATE_ENTRY}(%view: !hal.buffer_view) {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %bytes = arith.constant {INDEX.itemsize} : index
  %code = util.global.load immutable @code : !hal.executable
  %call = util.global.load immutable @call : i64
  %commands = util.global.load immutable @commands : !hal.command_buffer
  %cell = hal.buffer_view.buffer<%view : !hal.buffer_view> : !hal.buffer
  hal.command_buffer.dispatch<%commands : !hal.command_buffer>
    target(%code : !hal.executable)[%call] workgroups([%one, %one, %one])
    bindings([(%cell : !hal.buffer)[%zero, %bytes]]) flags("None")
  util.return
}}
}}
"""


def with_code(compiled: bytes, elf: bytes) -> bytes:
    """Return a module, given what IREE made of `text` and the native code."""
    head, placeholder, padding = compiled.rpartition(_PLACEHOLDER)
    length = struct.pack("<Q", len(_PLACEHOLDER))
    if not placeholder or any(padding) or head.count(length) != 1:
        raise CompileError("this IREE lays out a module in a way that tensmith does not know")
    return head.replace(length, struct.pack("<Q", len(elf))) + elf
