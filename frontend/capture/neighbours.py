"""Telling other packages how to treat traced arrays. None of them is ever imported for that."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from tensmith.frontend.tracing import Tracer, Value

_PACKAGE = __name__.partition(".")[0]


def _meet_einops(backends: Any, ts: Any) -> object:
    """einops finds a back end among the subclasses of its own, so the class must stay alive."""

    class Backend(backends.AbstractBackend):  # type: ignore[misc]
        framework_name = _PACKAGE

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Tracer)

        def is_float_type(self, x: Value) -> bool:
            return bool(x.dtype.kind == "f")

        def stack_on_zeroth_dimension(self, tensors: Sequence[Value]) -> Value:
            return ts.stack(tensors)

        def add_axis(self, x: Value, new_position: int) -> Value:
            return ts.expand_dims(x, new_position)

        def tile(self, x: Value, repeats: Sequence[int]) -> Value:
            return ts.tile(x, repeats)

        def concat(self, tensors: Sequence[Value], axis: int) -> Value:
            return ts.concatenate(tensors, axis)

        def einsum(self, pattern: str, *operands: Value) -> Value:
            return ts.einsum(pattern, *operands)

    return Backend


def _meet_autoray(autoray: Any, ts: Any) -> None:
    """autoray's `svd` is the reduced one, where NumPy's and ours are full by default."""

    def svd(a: Value, full_matrices: bool = False, **options: Any) -> Any:
        return ts.linalg.svd(a, full_matrices=full_matrices, **options)

    autoray.register_function(_PACKAGE, "linalg.svd", svd)


def _meet_scipy_special(dispatcher: Any, ts: Any) -> None:
    """SciPy's Array API code looks for special functions only in the packages that it knows."""
    known = getattr(dispatcher, "scipy_namespace_for", None)
    if known is not None:
        dispatcher.scipy_namespace_for = lambda xp: ts if xp is ts else known(xp)


_INTRODUCTIONS: dict[str, Callable[[Any, Any], object]] = {
    "einops._backends": _meet_einops,
    "autoray": _meet_autoray,
    "scipy.special._support_alternative_backends": _meet_scipy_special,
}


@functools.cache
def _introduce(name: str, module: ModuleType) -> object:
    return _INTRODUCTIONS[name](module, sys.modules[_PACKAGE])


def meet_neighbours() -> None:
    """Introduce traced arrays to each package that has been imported, once."""
    for name in _INTRODUCTIONS:
        if (module := sys.modules.get(name)) is not None:
            _introduce(name, module)
