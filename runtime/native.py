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

# Windows' constants for `VirtualAlloc` and `VirtualProtect`.
_RESERVE_AND_COMMIT, _READ_WRITE, _READ_EXECUTE = 0x3000, 0x04, 0x20


def _new_page() -> int:
    """Return the address of a page that can be written, and that is never given back."""
    size = ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        allocate = ctypes.WinDLL("kernel32").VirtualAlloc
        arguments: list[Any] = [_RESERVE_AND_COMMIT, _READ_WRITE]
    else:
        allocate = ctypes.CDLL(None).mmap
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        arguments = [mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_int64(0)]
    allocate.restype = ctypes.c_ssize_t
    address: int = allocate(None, size, *arguments)
    if address in (0, -1):
        raise MemoryError("the system refused a page of memory")
    return address


@functools.cache
def _place(code: bytes) -> int:
    """Return an address at which `code` can be run for as long as the process lives."""
    address = _new_page()
    ctypes.memmove(address, code, len(code))
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_ulong())
        allowed = ctypes.WinDLL("kernel32").VirtualProtect(*page, _READ_EXECUTE, before)
    else:
        allowed = ctypes.CDLL(None).mprotect(*page, mmap.PROT_READ | mmap.PROT_EXEC) == 0
    if not allowed:
        raise PermissionError("the system does not let this process run generated code")
    return address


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
