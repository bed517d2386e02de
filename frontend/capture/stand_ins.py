"""Our functions for those of NumPy and SciPy that never ask a traced argument what to do."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tensmith.frontend import source, trees
from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.capture import dispatch, purity, spellings
from tensmith.frontend.capture.scipy_adapters import reading_lower_triangle
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.library import namespace as ts
from tensmith.frontend.ops.promotion import as_value, is_symbolic
from tensmith.frontend.ops.python_integers import is_python_integer
from tensmith.frontend.tracing import Tracer, Value, stage


@source.operation("np.array")
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0, **layout: Any
) -> Value:
    if copy or ndmin > ts.ndim(object):
        return ts.array(object, dtype, ndmin=ndmin)
    return ts.asarray(object, dtype, copy=copy)


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Value:
    result = ts.asarray(a, dtype, copy=copy)
    # A view that is not contiguous is copied, just as `ravel` copies it.
    return result.ravel().reshape(result.shape) if order == "C" and result.path else result


def _as_scalar_type(kind: type[np.generic], x: Any) -> Value:
    """Do `np.float32(x)` and its kin. A Python integer must fit, where a NumPy one wraps."""
    if is_python_integer(x):
        return ts.array(x, kind)
    return ts.astype(x, kind, copy=not isinstance(x, Tracer) or not x.type.shape)


def _call_ufunc(ufunc: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc or a method of one. It sees a traced value only as a whole argument."""
    is_at = ufunc.__name__ == "at"
    arrays = [
        as_value(x)
        if isinstance(x, (list, tuple)) and is_symbolic(x) and not (is_at and i == 1)
        else x
        for i, x in enumerate(args)
    ]
    return ufunc(*arrays, **kwargs)


class _Frozen:
    """A distribution of `scipy.stats` with its parameters, some of which are traced."""

    def __init__(self, distribution: Any, /, *args: Any, **kwargs: Any) -> None:
        self._given = distribution, args, kwargs

    def __getattr__(self, name: str) -> Function:
        distribution, args, kwargs = self._given
        if name.startswith("_"):
            raise AttributeError(name)
        from tensmith.frontend.library.stats import frozen

        return frozen(_of_distribution(distribution, name), args, kwargs)


def _distribution_name(distribution: Any) -> str:
    return type(distribution).__name__.removesuffix("_gen").removesuffix("_frozen")


def _of_distribution(distribution: Any, method: str) -> Function:
    name = _distribution_name(distribution)
    ours = spellings.namesake("scipy.stats", name)
    if not hasattr(ours, method):
        raise spellings.lacking(f"scipy.stats.{name}.{method}")
    function: Function = getattr(ours, method)
    return reading_lower_triangle(function) if name == "multivariate_normal" else function


def _from_stats(function: Any) -> Function | None:
    owner = getattr(function, "__self__", None)
    if owner is None:
        is_distribution = type(function).__name__.endswith("_gen")
        return functools.partial(_Frozen, function) if is_distribution else None
    if hasattr(owner, "dist"):
        return getattr(_Frozen(owner.dist, *owner.args, **owner.kwds), function.__name__)  # type: ignore[no-any-return]
    if hasattr(owner, "alpha"):
        return getattr(_Frozen(owner, owner.alpha), function.__name__)  # type: ignore[no-any-return]
    if isinstance(getattr(owner, "cov", None), np.ndarray):
        parameters = owner.mean, owner.cov, owner.allow_singular
        return getattr(_Frozen(owner, *parameters), function.__name__)  # type: ignore[no-any-return]
    return (
        _of_distribution(owner, function.__name__)
        if type(owner).__name__.endswith("_gen")
        else None
    )


def _nditer(*args: Any, **kwargs: Any) -> Any:
    raise spellings.refusal("np.nditer", "this cannot take traced values; use x.flat or np.ndindex")


_OWN: dict[tuple[str, str], Function] = {
    ("numpy", "array"): _array,
    ("numpy", "asanyarray"): _asarray,
    ("numpy", "nditer"): _nditer,
    ("numpy", "asarray"): _asarray,
    ("numpy", "ascontiguousarray"): lambda a, dtype=None: np.atleast_1d(_asarray(a, dtype, "C")),
}


def stand_in(function: Any) -> Function | None:
    """Return what takes traced arguments for a function of NumPy or SciPy, or None."""
    owner = getattr(function, "__self__", function)
    if isinstance(owner, np.ufunc):
        return functools.partial(_call_ufunc, function)
    if isinstance(function, type) and issubclass(function, np.generic):
        return functools.partial(_as_scalar_type, function)
    if type(owner).__module__.startswith("scipy.stats") and not inspect.isfunction(function):
        return _from_stats(function)
    name = purity.public_name(function)
    if name is None or name in _OWN:
        return name and _OWN[name]
    if not dispatch.has_counterpart(*name):
        return None
    return lambda *args, **kwargs: dispatch.call_counterpart(function, *name, args, kwargs)


@source.operation("np.vectorize")
def vectorized(function: Function, args: tuple[Any, ...], otypes: Any = None) -> Any:
    """Apply a scalar function to each element, as `np.vectorize` does."""
    arrays = ts.broadcast_arrays(*(stage(as_value(x)) for x in args))
    results = vmap(function)(*map(ts.ravel, arrays))
    dtypes = iter(otypes or ())
    return trees.tree_map(
        lambda x: ts.astype(ts.reshape(x, arrays[0].shape), next(dtypes, x.dtype)), results
    )
