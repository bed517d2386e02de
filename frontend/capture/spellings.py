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
