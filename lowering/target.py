"""The CPU that code is generated for. Kernels take their widths and tiles from here alone."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, CompileError
from tensmith.runtime import cpu


@dataclasses.dataclass(frozen=True, slots=True)
class Target:
    """`cpu` is LLVM's name for it, and `features` are NumPy's names for what it must have.

    `rounds` tells whether floor and its kin are instructions. Cache sizes are bytes for one core,
    on the low side of what such CPUs have.
    """

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...] = ()
    vector_bytes: int = 16
    registers: int = 16
    fma: bool = False
    rounds: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20

    def lanes(self, dtype: Any) -> int:
        """Return how many elements fill a vector register (of one plane, if they are complex)."""
        dtype = np.dtype(dtype)
        return int(
            self.vector_bytes // (dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize)
        )


_V2 = ("SSE3", "SSSE3", "SSE41", "SSE42", "POPCNT")
_V3 = (*_V2, "AVX", "AVX2", "F16C", "FMA3")
_V4 = (*_V3, "AVX512F", "AVX512CD", "AVX512BW", "AVX512DQ", "AVX512VL")
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", "x86_64", "x86-64", rounds=False),
        Target("x86-64-v2", "x86_64", "x86-64-v2", _V2),
        Target("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, fma=True),
        Target("x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, 32, fma=True, l2_bytes=1 << 20),
        Target("aarch64", "aarch64", "generic", registers=32, fma=True),
    )
}


@functools.cache
def _host() -> Target:
    usable = [
        target for target in TARGETS.values() if cpu.can_run(target.architecture, target.features)
    ]
    if not usable:
        raise CompileError(
            f"tensmith compiles for x86-64 and aarch64, and this CPU is {cpu.architecture()}"
        )
    return dataclasses.replace(usable[-1], name="host")


def resolve_target(name: str) -> Target:
    """Return the target called `name`. "host" is the best of the levels that this CPU has."""
    if name == "host":
        return _host()
    if name not in TARGETS:
        known = ", ".join(map(repr, ["portable", "host", *TARGETS]))
        raise ArgumentError(f"there is no target {name!r}; choose one of {known}")
    return TARGETS[name]
