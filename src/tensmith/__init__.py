"""tensmith: an ahead-of-time compiler for NumPy-style tensor programs, with gradients.

Each name is imported when it is first used, so `tensmith.runtime` loads nothing of the compiler.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from tensmith.providers import register as _register

if TYPE_CHECKING:
    from tensmith import debug as debug
    from tensmith import errors as errors
    from tensmith import fft as fft
    from tensmith import linalg as linalg
    from tensmith import nn as nn
    from tensmith import random as random
    from tensmith import runtime as runtime
    from tensmith import signal as signal
    from tensmith import sparse as sparse
    from tensmith import special as special
    from tensmith import stats as stats
    from tensmith.arguments import Spec as Spec
    from tensmith.errors import *  # noqa: F403
    from tensmith.exporting import export as export
    from tensmith.exporting import export_c as export_c
    from tensmith.frontend.api.branches import cond as cond
    from tensmith.frontend.api.branches import switch as switch
    from tensmith.frontend.api.custom import checkpoint as checkpoint
    from tensmith.frontend.api.custom import custom_jvp as custom_jvp
    from tensmith.frontend.api.custom import custom_vjp as custom_vjp
    from tensmith.frontend.api.derivatives import grad as grad
    from tensmith.frontend.api.derivatives import hessian as hessian
    from tensmith.frontend.api.derivatives import jacfwd as jacfwd
    from tensmith.frontend.api.derivatives import jacrev as jacrev
    from tensmith.frontend.api.derivatives import jvp as jvp
    from tensmith.frontend.api.derivatives import stop_gradient as stop_gradient
    from tensmith.frontend.api.derivatives import value_and_grad as value_and_grad
    from tensmith.frontend.api.derivatives import vjp as vjp
    from tensmith.frontend.api.effects import callback as callback
    from tensmith.frontend.api.loops import fori_loop as fori_loop
    from tensmith.frontend.api.loops import scan as scan
    from tensmith.frontend.api.loops import while_loop as while_loop
    from tensmith.frontend.api.vmap import vmap as vmap
    from tensmith.frontend.capture.array import Array as Array
    from tensmith.frontend.library.custom_root import custom_root as custom_root
    from tensmith.frontend.library.namespace import *  # noqa: F403
    from tensmith.frontend.ops.dtypes import __array_api_version__ as __array_api_version__
    from tensmith.frontend.ops.dtypes import __array_namespace_info__ as __array_namespace_info__
    from tensmith.frontend.trees import tree_leaves as tree_leaves
    from tensmith.frontend.trees import tree_map as tree_map
    from tensmith.importing import from_stablehlo as from_stablehlo
    from tensmith.jax_import import from_jax as from_jax
    from tensmith.jitted import jit as jit
    from tensmith.program import Program as Program
    from tensmith.program import placeholder as placeholder
    from tensmith.runtime.cache import cache_clear as cache_clear
    from tensmith.runtime.cache import cache_info as cache_info
    from tensmith.runtime.process import get_num_threads as get_num_threads
    from tensmith.runtime.process import set_num_threads as set_num_threads

__version__ = "0.1.0"

_register("tracer class", "tensmith.frontend.capture.array:Array")
_register("ufunc dispatch", "tensmith.frontend.capture.dispatch:array_ufunc")
_register("function caller", "tensmith.frontend.capture.calls:call_user")
_register("function converter", "tensmith.frontend.capture.calls:callee")
_register("extent sealer", "tensmith.frontend.control.sealing:seal")
_register("length check", "tensmith.frontend.control.sealing:check_when_called")
_register("sparse nodes", "tensmith.frontend.library.sparse.scipy_nodes:NODE")
_register("nonzero", "tensmith.frontend.ops.searching:nonzero")
_register("primitive loader", "tensmith.frontend.library.all_primitives:load")
_register("artifact recompiler", "tensmith.exporting:recompile")

_SUBMODULES = (
    "debug",
    "errors",
    "fft",
    "linalg",
    "nn",
    "random",
    "runtime",
    "signal",
    "sparse",
    "special",
    "stats",
)
# Every other public name is an array function, and comes from the namespace.
_NAMESPACE = "frontend.library.namespace"
_NAMES = {
    "arguments": "Spec",
    "errors": (
        "ArgumentError ArtifactError CheckError CompileError DTypeError IndexingError InputError "
        "LimitError ShapeError StableHLOError TensmithError TraceError"
    ),
    "exporting": "export export_c",
    "frontend.capture.array": "Array",
    "frontend.api.branches": "cond switch",
    "frontend.api.custom": "checkpoint custom_jvp custom_vjp",
    "frontend.api.derivatives": ("grad hessian jacfwd jacrev jvp stop_gradient value_and_grad vjp"),
    "frontend.api.effects": "callback",
    "frontend.api.loops": "fori_loop scan while_loop",
    "frontend.api.vmap": "vmap",
    "frontend.library.custom_root": "custom_root",
    "frontend.trees": "tree_leaves tree_map",
    "importing": "from_stablehlo",
    "jax_import": "from_jax",
    "jitted": "jit",
    "program": "Program placeholder",
    "runtime.cache": "cache_clear cache_info",
    "runtime.process": "get_num_threads set_num_threads",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def _find(name: str) -> Any:
    if name in _SUBMODULES:
        return _module(name)
    if name in _HOMES:
        return getattr(_module(_HOMES[name]), name)
    if name == "__all__":
        return sorted({*_SUBMODULES, *_HOMES, *_module(_NAMESPACE).__all__})
    # `from tensmith import x` asks here before it imports a submodule, and tools probe for dunders.
    private = name.startswith("_") and not name.startswith("__array_")
    if not private and name.isidentifier() and not importlib.util.find_spec(f"{__name__}.{name}"):
        namespace = _module(_NAMESPACE)
        if name in namespace.__all__ or name.startswith("_") and hasattr(namespace, name):
            return getattr(namespace, name)
    raise AttributeError(f"module 'tensmith' has no attribute {name!r}")


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        value = globals()[name] = _find(name)
        return value

    def __dir__() -> list[str]:
        return [*_find("__all__"), "__version__"]
