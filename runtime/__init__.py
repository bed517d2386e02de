"""Loading and calling compiled modules. It needs only NumPy and iree-base-runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensmith.errors import ArtifactError, DTypeError, InputError, ShapeError, TensmithError

if TYPE_CHECKING:
    from tensmith.runtime.model import Model, load
else:

    def __getattr__(name: str) -> Any:
        # `jit` uses this package too, and need not wait for the code that reads artifacts.
        if name not in ("Model", "load"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tensmith.runtime import model

        return getattr(model, name)


__all__ = [
    "ArtifactError",
    "DTypeError",
    "InputError",
    "Model",
    "ShapeError",
    "TensmithError",
    "load",
]
