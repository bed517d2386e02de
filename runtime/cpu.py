"""What this CPU can run. IREE does not check, and code for a newer CPU ends the process."""

from __future__ import annotations

import functools
import importlib
import platform
from collections.abc import Iterable


def architecture() -> str:
    """Return `"x86_64"`, `"aarch64"`, or the system's name for another architecture."""
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def features() -> frozenset[str]:
    """Return NumPy's names for the instruction sets that this CPU and its system support."""
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name for name in present if present[name])


def missing(needed: Iterable[str]) -> list[str]:
    """List those of the `needed` instruction sets that this CPU lacks."""
    return [name for name in needed if name not in features()]


def can_run(code_architecture: str, needed: Iterable[str]) -> bool:
    """Tell whether code for an architecture, which uses the `needed` features, runs here."""
    return code_architecture == architecture() and not missing(needed)
