"""What this CPU can run. IREE does not check, and code for a newer CPU ends the process."""

from __future__ import annotations

import functools
import importlib
import platform
from collections.abc import Iterable
from typing import Literal

from tensmith.runtime import native

# Code for AVX2 is code for the level x86-64-v3, which also uses these. NumPy before 2.4 does not
# know them, so each is read from its leaf, register and bit of the `cpuid` instruction.
_WITH_AVX2: dict[str, tuple[int, Literal["ebx", "ecx"], int]] = {
    "BMI": (7, "ebx", 3),
    "BMI2": (7, "ebx", 8),
    "LZCNT": (0x80000001, "ecx", 5),
    "MOVBE": (1, "ecx", 22),
}


@functools.cache
def architecture() -> str:
    """Return `"x86_64"`, `"aarch64"`, or the system's name for another architecture."""
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def features() -> frozenset[str]:
    """Return NumPy's names for the instruction sets that this CPU and its system support."""
    present = dict(importlib.import_module("numpy._core._multiarray_umath").__cpu_features__)
    if present.get("AVX2"):
        for name, (leaf, register, bit) in _WITH_AVX2.items():
            present[name] = native.cpuid(leaf, register) >> bit & 1
    return frozenset(name for name in present if present[name])


def missing(needed: Iterable[str]) -> list[str]:
    """List what this CPU lacks, to run code for the level that has the `needed` features."""
    names = list(needed)
    implied = _WITH_AVX2 if "AVX2" in names and "AVX2" in features() else ()
    return [name for name in [*names, *implied] if name not in features()]


def can_run(code_architecture: str, needed: Iterable[str]) -> bool:
    """Tell whether code for an architecture, which uses the `needed` features, runs here."""
    return code_architecture == architecture() and not missing(needed)
