"""Whose code a function is, and whether calling it or using an object can have a side effect."""

from __future__ import annotations

import collections
import dis
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import recording
from tensmith.frontend.capture import holders, shadows
from tensmith.frontend.capture.array import Array
from tensmith.frontend.capture.flow import regions

# Loading a value of one of these types needs no attention.
SIMPLE_TYPES = frozenset([
    Array, bool, complex, dict, float, int, list, range, set, slice, str, tuple, type, type(None),
    np.bool_, np.complex128, np.float32, np.float64, np.int32, np.int64, np.ufunc, type(np.sum),
    types.BuiltinFunctionType, types.FunctionType, types.MethodType, types.ModuleType,
])  # fmt: skip
_PURE_PACKAGES = frozenset(
    "_collections _functools _operator abc autoray bisect builtins cmath collections copy cotengra "
    "dataclasses decimal enum fractions functools itertools math numbers numpy operator opt_einsum "
    "optree re scipy statistics string tensmith typing".split()
)
_NEVER_CONVERTED = _PURE_PACKAGES | sys.stdlib_module_names | {"jax", "numba", "pandas", "torch"}
_IMPURE_NAMES = frozenset(
    "breakpoint delattr delitem eval exec fromfile genfromtxt iadd iconcat input insort load "
    "loadmat loadtxt memmap next open save savemat savetxt savez savez_compressed "
    "set_printoptions setattr seterr setitem tofile".split()
)
_CHANGING_METHODS = frozenset(
    "__delitem__ __setitem__ add append appendleft clear difference_update discard extend "
    "extendleft insert intersection_update move_to_end pop popitem popleft remove reverse rotate "
    "setdefault sort subtract symmetric_difference_update update".split()
)
_WRITTEN = ("__eq__", "__ge__", "__gt__", "__le__", "__lt__")
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
# Python calls these by itself, and so not in converted form.
_IMPLICIT_METHODS = frozenset("array enter getattr getattribute index iter next".split())
# These are converted where converted code uses them, and not where a library does.
_OPERATOR_METHODS = frozenset(
    "abs bool complex contains eq float ge gt int invert le len lt ne neg pos add and floordiv "
    "lshift matmul mod mul or pow rshift sub truediv xor radd rand rfloordiv rlshift rmatmul rmod "
    "rmul ror rpow rrshift rsub rtruediv rxor".split()
)


def package_of(function: Any) -> str:
    """Return the top-level package that a function, a class or an object comes from."""
    if isinstance(function, types.FunctionType):
        module = function.__globals__.get("__name__")
    else:
        module = getattr(function, "__module__", None) or type(function).__module__
    return str(module).partition(".")[0]


def home_of(function: Any) -> str:
    """Return the package of a function, or of the object whose method it is."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, types.MethodType):
        return package_of(function.__func__)
    if isinstance(function, types.MethodWrapperType):
        return package_of(function.__objclass__)
    is_method = owner is not None and not isinstance(owner, types.ModuleType)
    return package_of(type(owner) if is_method else function)


@functools.lru_cache(1024)
def _is_library_file(package: str, file: str) -> bool:
    # A script of the user's may well be called `signal.py` or `statistics.py`.
    is_installed = file.startswith((sys.base_prefix, sys.prefix, "<")) or "-packages" in file
    return package == "tensmith" or package in _NEVER_CONVERTED and is_installed


def is_library(function: Any) -> bool:
    """Tell whether a function or a class is ours, Python's, or of a package that stays as it is."""
    if isinstance(function, types.FunctionType):
        return _is_library_file(package_of(function), function.__code__.co_filename)
    return package_of(function) in _NEVER_CONVERTED


def is_from_a_package(kind: type) -> bool:
    """Tell whether a class is a library's or an installed package's, and so not the user's."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return is_library(kind) or "-packages" in file


def public_name(function: Any) -> tuple[str, str] | None:
    """Return the public module and the name of a function of NumPy's or SciPy's."""
    # In SciPy 1.15, this one does not know its own name.
    if function is vars(sys.modules.get("scipy.special", object)).get("sph_harm_y"):
        return "scipy.special", "sph_harm_y"
    name, parts = (
        getattr(function, "__name__", ""),
        str(getattr(function, "__module__", "")).split("."),
    )
    modules = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    found = (x for x in modules if vars(sys.modules.get(x, object)).get(name) is function)
    return next(((module, name) for module in found), None)


def own_method(owner: Any, name: str) -> Callable[..., Any] | None:
    """Return the method of this name, if the user's code defines it in Python."""
    method = getattr(type(owner), name, None)
    return method if isinstance(method, types.FunctionType) and not is_library(method) else None


_class_of: Callable[[Any], Hashable] = type


@functools.lru_cache(2048)
def _defines_any(kind: Hashable, names: frozenset[str]) -> bool:
    methods = (getattr(kind, f"__{name}__", None) for name in names)
    own = (x for x in methods if isinstance(x, types.FunctionType) and not is_library(x))
    # What `dataclass` writes has no source, and no effect.
    return any(x.__code__.co_filename != "<string>" or x.__name__ not in _WRITTEN for x in own)


def has_own_operators(value: Any) -> bool:
    """Tell whether the user's code defines an operator of this object, or the like of `abs`."""
    return _defines_any(_class_of(value), _OPERATOR_METHODS)


def check_use(value: Any) -> None:
    """Give up the loops on trial if merely using `value` may have an effect, or run other code."""
    if recording.journal is not None and isinstance(value, (Iterator, collections.defaultdict)):
        regions.unroll_for(f"uses a {type(value).__name__}", value)
    elif recording.journal is None and not shadows.exist():
        return
    elif _defines_any(_class_of(value), _IMPLICIT_METHODS):
        regions.unroll_for(f"uses the special methods of a {type(value).__name__}")
        # Those methods would find the old contents of its arrays, so it gets the shadows.
        for name, field in list(getattr(value, "__dict__", {}).items()):
            if (array := shadows.present(field)) is not field:
                regions.assign(regions.Place(vars(value), name, f".{name}"), array)


def is_random(function: Any) -> bool:
    """Tell whether a function draws from a generator that has a state."""
    owner = getattr(function, "__self__", None)
    module = type(owner).__module__ if owner is not None else ""
    is_generator = module.startswith("numpy.random") or module in ("random", "_random")
    return is_generator or getattr(function, "__name__", "") == "rvs"


def changed_container(function: Any) -> Any:
    """Return the list, dict or the like that a method changes, or None."""
    owner = getattr(function, "__self__", None)
    is_changing = isinstance(owner, _CONTAINERS) and function.__name__ in _CHANGING_METHODS
    return owner if is_changing else None


def is_pure(function: Any) -> bool:
    """Tell whether a library's function changes nothing but the arrays that it is told to."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Iterator) or getattr(function, "__name__", "") in _IMPURE_NAMES:
        return False
    return isinstance(function, np.ufunc) or home_of(function) in _PURE_PACKAGES


def may_assign(code: types.CodeType) -> bool:
    """Tell whether code seems to change an object or a variable that is not its own."""
    stores = {dis.opmap[name] for name in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")}
    # These are also the names of NumPy's functions.
    methods = _CHANGING_METHODS - {"add", "sort", "subtract"}
    return not stores.isdisjoint(code.co_code[::2]) or not methods.isdisjoint(code.co_names)


def note_effect(function: Any, name: str) -> None:
    """Deal with a call that may have any effect, in a region that runs once for many outcomes."""
    regions.unroll_for(f"calls {name}")
    if is_random(function):
        raise regions.error(
            "this would draw once, while tracing, for every step and every call; draw an array "
            "before the loop or the branch and pass it in, or use ts.random",
            name,
        )
    source.warn(
        f"{name} runs while the function is traced, and not each time that the loop or branch "
        "around it does; use ts.callback or ts.debug.print for what must happen at run time"
    )


def check_sees_no_shadow(function: types.FunctionType) -> None:
    """Raise if code that is not converted could read the old contents of a NumPy array."""
    variables = [function.__globals__.get(name) for name in function.__code__.co_names]
    reachable = holders.reached([function, variables])
    if any(shadows.present(value) is not value for value in reachable):
        raise regions.error(
            f"{function.__name__} cannot be converted, so it would not see the traced values in a "
            "NumPy array that it can reach; pass the array as an argument, or make it with ts.zeros"
        )
