"""What this CPU can run. IREE does not check, and code for a newer CPU ends the process."""

from __future__ import annotations

import functools
import importlib
import os


def architecture() -> str:
    """Return `"x86_64"`, `"aarch64"`, or the system's name for another architecture."""
    machine = os.uname().machine.lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def features() -> frozenset[str]:
    """Return NumPy's names for the instruction sets that this CPU and its system support."""
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name for name in present if present[name])
