"""Loading and calling compiled modules. It needs only NumPy and iree-base-runtime."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensmith.errors import ArtifactError, DTypeError, InputError, ShapeError, TensmithError

_HOMES = {
    "Model": "model",
    "load": "model",
    "get_num_threads": "process",
    "set_num_threads": "process",
}

if TYPE_CHECKING:
    from tensmith.runtime.model import Model, load
    from tensmith.runtime.process import get_num_threads, set_num_threads
else:

    def __getattr__(name: str) -> Any:
        # `jit` uses this package too, and need not wait for the code that reads artifacts.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = [
    "ArtifactError",
    "DTypeError",
    "InputError",
    "Model",
    "ShapeError",
    "TensmithError",
    "get_num_threads",
    "load",
    "set_num_threads",
]
