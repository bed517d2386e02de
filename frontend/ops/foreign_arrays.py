"""Array-likes whose operators and methods mean something else than those of their plain array."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend import source

_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__add__", "__mul__", "__pow__")
# Whoever calls these asks for the plain array.
_CONVERSIONS = ("array", "asarray")


def _what_is_lost(value: Any) -> tuple[str, str] | None:
    """Return how the plain array differs from `value`, and how to ask for it, if it differs."""
    kind = type(value)
    if isinstance(value, np.matrix):
        return "`*` and `**` work by element, and rows have one axis", "np.asarray(...), and use @"
    if isinstance(value, np.poly1d):
        return "operators work on each coefficient", "its .coeffs"
    if hasattr(value, "unit") or hasattr(value, "units"):
        return "it has no unit", "its numbers in the unit that you mean"
    if hasattr(kind, "to_numpy"):
        return "nothing is aligned by label, reduced by column or skipped as NaN", "its .to_numpy()"
    is_subclass = isinstance(value, np.ndarray) and not kind.__module__.startswith("tensmith.")
    if is_subclass and any(getattr(kind, f) is not getattr(np.ndarray, f) for f in _ARITHMETIC):
        return "its class's own arithmetic does not apply", "np.asarray(...)"
    return None


def warn_if_meaning_changes(value: Any) -> None:
    """Warn, at the user's line, of a value that is about to be read as a plain array."""
    if type(value) in (np.ndarray, float, int, list, tuple) or not hasattr(value, "__array__"):
        return
    running = source.current.source
    is_meant = running is not None and running.operation in _CONVERSIONS
    if not is_meant and (lost := _what_is_lost(value)):
        difference, way_out = lost
        source.warn(
            f"this {type(value).__name__} is read as a plain array, so {difference}; pass {way_out}"
        )
