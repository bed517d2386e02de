"""Large blocks of memory, and how many of them are kept between calls.

Fresh pages cost more than most passes over them. So a large result is lent a block that comes
back when its last view is gone, and up to `KEPT_BYTES` of such blocks wait for the next call.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import LimitError
from tensmith.runtime import limits

KEPT_BYTES = 1 << 29
KEPT_BLOCKS = 32
# A smaller result comes from NumPy, whose allocator keeps such memory itself.
LENT_BYTES = 1 << 18
# Python's `mmap` lacks this flag before 3.13.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
# Python with NumPy takes about this much, so no limit is lower.
_UNCHECKED_BYTES = 1 << 25
_PAGE_BYTES = 4096
# Arrays that all start on a page would meet in the same cache sets. So a lent array starts one of
# `_SHIFTS` steps into its block. A step is five cache lines, and all the steps fit in a page.
_SHIFTS, _SHIFT_BYTES = 11, 5 * 64


class Block(NamedTuple):
    memory: mmap.mmap
    address: int


def reserve(size: int) -> mmap.mmap:
    """Map zeros that cost nothing until they are touched."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


def new_block(size: int) -> Block:
    """Reserve memory, in huge pages where the system has them."""
    memory = reserve(size)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return Block(memory, np.frombuffer(memory, np.uint8).ctypes.data)


idle_blocks: list[Block] = []


class _Loan:
    """The base of a result. Its methods may run in any thread, and use only atomic operations."""

    __slots__ = ("__array_interface__", "block")

    def __init__(self, block: Block, interface: dict[str, Any]) -> None:
        self.block = block
        self.__array_interface__ = interface

    # The defaults keep what this needs alive while the interpreter shuts down.
    def __del__(
        self, idle: list[Block] = idle_blocks, most: tuple[int, int] = (KEPT_BLOCKS, KEPT_BYTES)
    ) -> None:
        idle.append(self.block)
        while len(idle) > most[0] or sum([len(block.memory) for block in idle[:]]) > most[1]:
            del idle[:1]


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return an uninitialised array, in a borrowed block if it is large."""
    if (size := math.prod(shape) * dtype.itemsize) < LENT_BYTES:
        return np.empty(shape, dtype)
    for block in idle_blocks[::-1]:
        if len(block.memory) == size + _PAGE_BYTES:
            with contextlib.suppress(ValueError):
                idle_blocks.remove(block)
                break
    else:
        block = new_block(size + _PAGE_BYTES)
    steps = 1 + block.address // _PAGE_BYTES % _SHIFTS
    data = block.address + steps * _SHIFT_BYTES, False
    return np.asarray(
        _Loan(block, {"shape": shape, "typestr": dtype.str, "data": data, "version": 3})
    )


def _describe(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB ({count:,} bytes)"


def too_large(count: int, reason: str) -> LimitError:
    """Return the error for a call that needs `count` bytes."""
    return LimitError(
        f"this call needs {_describe(count)} of memory, {reason}; use smaller sizes, slice the "
        "work, or see Program.explain for where the memory goes"
    )


def check_room(count: int) -> None:
    """Refuse more memory than the machine has, or than this process is allowed."""
    if count > _UNCHECKED_BYTES and (total := limits.usable_memory()) and count > total:
        raise too_large(count, f"and this process may use {_describe(total)}")
