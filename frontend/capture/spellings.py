"""Which of our functions stands for a function of NumPy or SciPy.

Names are matched, since ours are theirs. To offer another module, add a row to `MODULES`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from tensmith.errors import TraceError
from tensmith.frontend import source
from tensmith.frontend.ops.public import sharing

Function = Callable[..., Any]

# Their public module, and ours whose `__all__` has its functions.
MODULES = {
    "numpy": "tensmith.frontend.library.namespace",
    "numpy.lib.stride_tricks": "tensmith.frontend.library.namespace",
    "numpy.linalg": "tensmith.frontend.library.linalg.namespace",
    "numpy.fft": "tensmith.frontend.library.fourier",
    "scipy.fft": "tensmith.fft",
    "scipy.integrate": "tensmith.frontend.library.namespace",
    "scipy.linalg": "tensmith.frontend.library.linalg.namespace",
    "scipy.ndimage": "tensmith.signal",
    "scipy.signal": "tensmith.signal",
    "scipy.sparse.linalg": "tensmith.frontend.library.linalg.namespace",
    "scipy.special": "tensmith.frontend.library.special",
    "scipy.stats": "tensmith.stats",
}
# Modules that share names with ours for other functions, and the names that do mean the same.
_ONLY = {
    "scipy.integrate": {"trapezoid"},
    "scipy.ndimage": {"map_coordinates"},
    "scipy.sparse.linalg": {"cg", "gmres"},
}


def spelling(module: str, name: str) -> str:
    """Return a function's name as users type it."""
    return f"{module.replace('numpy', 'np', 1)}.{name}"


def refusal(name: str, message: str) -> TraceError:
    """Return an error about the call of `name` on the user's present line."""
    error = TraceError(message)
    error.locate(name, "tracing", source.caller().location)
    return error


def lacking(name: str) -> TraceError:
    """Return the error for a function of another library that has no counterpart here."""
    return refusal(
        name,
        "tensmith has no such function, so it cannot take traced values; write it with those "
        "that it has, or call it outside the traced function",
    )


@functools.cache
def namesake(module: str, name: str) -> Any:
    """Return what we have under the name `name` of their `module`, or None."""
    home = MODULES.get(module)
    if home is None or name not in _ONLY.get(module, [name]) or not importlib.util.find_spec(home):
        return None
    ours = importlib.import_module(home)
    return sharing(getattr(ours, name)) if name in ours.__all__ else None


def find(module: str, name: str) -> Function:
    """Return our function of this name, or raise."""
    function: Function | None = namesake(module, name)
    if function is None:
        raise lacking(spelling(module, name))
    return function


def _scipy_cholesky(a: Any, lower: bool = False) -> Any:
    from tensmith.frontend.library.linalg.solves import numpy_cholesky

    return numpy_cholesky(a, upper=not lower)


def _scipy_eigh(name: str) -> Function:
    def function(a: Any, b: Any = None, *, lower: bool = True) -> Any:
        options = {} if b is None else {"b": b}
        return find("scipy.linalg", name)(a, UPLO="L" if lower else "U", **options)

    return function


def _scipy_qr(a: Any, mode: str = "full", pivoting: bool = False) -> Any:
    modes = {"full": "complete", "economic": "reduced"}
    if mode not in modes:
        raise refusal("scipy.linalg.qr", f"mode={mode!r} is not supported on traced values")
    return find("scipy.linalg", "qr")(
        a, mode=modes[mode], **({"pivoting": True} if pivoting else {})
    )


def _from(module: str, name: str) -> Function:
    return lambda *args, **kwargs: find(module, name)(*args, **kwargs)


# SciPy's functions whose name, arguments or defaults are not those of ours. Each takes SciPy's
# arguments. None is for a function that ours of the same name does not stand for.
ADAPTERS: dict[tuple[str, str], Function | None] = {
    ("scipy.linalg", "cholesky"): _scipy_cholesky,
    ("scipy.linalg", "eigh"): _scipy_eigh("eigh"),
    ("scipy.linalg", "eigvalsh"): _scipy_eigh("eigvalsh"),
    ("scipy.linalg", "qr"): _scipy_qr,
    ("scipy.special", "psi"): _from("scipy.special", "digamma"),
    **{
        ("scipy.special", name): _from("numpy", name) for name in ("cbrt", "exp2", "expm1", "log1p")
    },
}
