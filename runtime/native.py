"""The few instructions that the runtime writes by hand, for x86-64.

Compiled code follows the System V calling convention on every system. Windows has another, so
there each call between compiled code and a function of the system goes through an adapter.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
import sys
from typing import Any, Literal

from tensmith.runtime import memory

_PAGE_EXECUTE_READ = 0x20
# Each piece of code stays mapped for as long as the process lives.
_placed: dict[bytes, memory.Block] = {}


def _place(code: bytes) -> int:
    """Return an address at which `code` can be run."""
    if code not in _placed:
        block = memory.new_block(mmap.PAGESIZE)
        block.memory[: len(code)] = code
        page = ctypes.c_void_p(block.address), ctypes.c_size_t(mmap.PAGESIZE)
        if sys.platform == "win32":
            before = ctypes.byref(ctypes.c_ulong())
            refused = not ctypes.windll.kernel32.VirtualProtect(*page, _PAGE_EXECUTE_READ, before)
        else:
            refused = ctypes.CDLL(None).mprotect(*page, mmap.PROT_READ | mmap.PROT_EXEC) != 0
        if refused:
            raise PermissionError("the system does not let this process run generated code")
        _placed.setdefault(code, block)
    return _placed[code].address


def _load_rax(address: int) -> bytes:
    return b"\x48\xb8" + struct.pack("<Q", address)


def address_of(function: Any) -> int:
    """Return where compiled code calls a ctypes function of up to four integers or pointers."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    if sys.platform == "win32":
        adapter = [
            b"\x49\x89\xc9",  # mov r9, rcx
            b"\x49\x89\xd0",  # mov r8, rdx
            b"\x48\x89\xf2",  # mov rdx, rsi
            b"\x48\x89\xf9",  # mov rcx, rdi
            b"\x48\x83\xec\x28",  # sub rsp, 40: the callee's 32 bytes, and alignment
            _load_rax(address),
            b"\xff\xd0",  # call rax
            b"\x48\x83\xc4\x28",  # add rsp, 40
            b"\xc3",  # ret
        ]
        return _place(b"".join(adapter))
    return address


def thread_entry(address: int) -> int:
    """Return where the system starts a thread in compiled code, which must never return."""
    if sys.platform == "win32":
        adapter = [b"\x48\x89\xcf", _load_rax(address), b"\xff\xe0"]  # mov rdi, rcx; jmp rax
        return _place(b"".join(adapter))
    return address


@functools.cache
def cpuid(leaf: int, register: Literal["ebx", "ecx"]) -> int:
    """Return what the `cpuid` instruction leaves in a register."""
    code = [
        b"\x53",  # push rbx
        b"\xb8" + struct.pack("<I", leaf),  # mov eax, leaf
        b"\x31\xc9",  # xor ecx, ecx
        b"\x0f\xa2",  # cpuid
        b"\x89\xd8" if register == "ebx" else b"\x89\xc8",  # mov eax, register
        b"\x5b",  # pop rbx
        b"\xc3",  # ret
    ]
    answer: int = ctypes.CFUNCTYPE(ctypes.c_uint32)(_place(b"".join(code)))()
    return answer
