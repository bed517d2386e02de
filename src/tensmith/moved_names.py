"""Reading a pickle that names classes and functions by the places that they once had."""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import Any

from tensmith.errors import ArtifactError

_PACKAGE = __name__.partition(".")[0]
# For each module of the first release's front end: where its names are found now.
_MOVED = {
    "array": "frontend.capture.array",
    "ops.creation": "frontend.library.namespace",
    "ops.extras": "frontend.library.namespace",
    "ops.fourier": "fft",
    "ops.linalg": "linalg",
    "ops.linalg_determinant": "linalg",
    "ops.linalg_exponential": "linalg",
    "ops.linalg_norms": "linalg",
    "ops.linalg_parts": "linalg",
    "ops.nn": "nn",
    "ops.polynomials": "frontend.library.namespace",
    "ops.random": "random",
    "ops.searching": "frontend.library.namespace",
    "ops.special": "special",
    "ops.spectral": "linalg",
    "primitives.custom": "frontend.control.custom",
    "transforms.branches": "frontend.api.branches",
    "transforms.custom": "frontend.api.custom",
    "transforms.derivatives": "frontend.api.derivatives",
    "transforms.functions": "frontend.api.functions",
    "transforms.loops": "frontend.api.loops",
    "transforms.vmap": "frontend.api.vmap",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != _PACKAGE:
            return super().find_class(module, name)
        moved = _MOVED.get(module.removeprefix(f"{_PACKAGE}.frontend."))
        for home in [module, f"{_PACKAGE}.{moved}"] if moved else [module]:
            with contextlib.suppress(ModuleNotFoundError, AttributeError):
                return super().find_class(home, name)
        raise ArtifactError(
            f"this pickle needs {module}.{name} of another version of tensmith; load it with that "
            "version, and keep the function with ts.export"
        )


def unpickle(payload: bytes) -> Any:
    """Do what `pickle.loads` does, also for what an earlier release has pickled."""
    return _Unpickler(io.BytesIO(payload)).load()
