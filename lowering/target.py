"""The CPU that code is generated for. Kernels take their widths and tiles from here alone."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArgumentError, CompileError
from tensmith.runtime import cpu


class Assembly(NamedTuple):
    """Instructions that leave one word in a register, and LLVM's constraints for them."""

    text: str
    constraints: str = "=r"


@dataclasses.dataclass(frozen=True, slots=True)
class Architecture:
    """All that the generated code must know of an instruction set."""

    name: str
    iree_format: str
    llvm_features: str
    # The targets that together serve all of its CPUs well. The one that needs least comes first.
    portable: tuple[str, ...]
    # What a thread does while it waits, and a jump to the address in the fifth argument.
    pause: str
    jump_to_fifth_argument: str
    # The intrinsics for the register that says whether denormals are flushed. They take its 32
    # bits by address if it is `float_mode_in_memory`, and otherwise 64 bits by value.
    get_float_mode: str
    set_float_mode: str
    float_mode_in_memory: bool
    usual_float_mode: int
    clock: Assembly
    ticks_per_second: Assembly | int
    # Windows grows a stack one page at a time, so a large frame must touch each in turn.
    probes_stack: bool


ARCHITECTURES = {
    "x86_64": Architecture(
        name="x86_64",
        iree_format="embedded-elf-x86_64",
        llvm_features="",
        portable=("x86-64", "x86-64-v3", "x86-64-v4"),
        pause="pause",
        jump_to_fifth_argument="jmp *%r8",
        get_float_mode="x86.sse.stmxcsr",
        set_float_mode="x86.sse.ldmxcsr",
        float_mode_in_memory=True,
        usual_float_mode=0x1F80,
        clock=Assembly("rdtsc; shlq $$32, %rdx; orq %rdx, %rax", "={rax},~{rdx},~{flags}"),
        # No instruction tells the rate, which is from 2 to 4 GHz.
        ticks_per_second=2_700_000_000,
        probes_stack=True,
    ),
    "aarch64": Architecture(
        name="aarch64",
        iree_format="embedded-elf-arm_64",
        # Some systems keep this register for themselves.
        llvm_features="+reserve-x18",
        portable=("aarch64",),
        pause="isb",
        jump_to_fifth_argument="br x4",
        get_float_mode="aarch64.get.fpcr",
        set_float_mode="aarch64.set.fpcr",
        float_mode_in_memory=False,
        usual_float_mode=0,
        clock=Assembly("mrs $0, cntvct_el0"),
        ticks_per_second=Assembly("mrs $0, cntfrq_el0"),
        probes_stack=False,
    ),
}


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
    # Its rank among the CPUs of its architecture, as a C library tells it at run time.
    level: int = 1

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            known = " and ".join(ARCHITECTURES)
            raise CompileError(f"tensmith compiles for {known}, not for {self.architecture}")

    @property
    def isa(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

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
        Target("x86-64-v2", "x86_64", "x86-64-v2", _V2, level=2),
        Target("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, fma=True, level=3),
        Target(
            "x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, 32, fma=True, l2_bytes=1 << 20, level=4
        ),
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
