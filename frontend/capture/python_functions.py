"""Python's built-in functions, `math` and `cmath`, for traced arguments.

Each gives a weak value where Python's gives one of its own numbers.
"""

from __future__ import annotations

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import source
from tensmith.frontend.capture import spellings
from tensmith.frontend.capture.flow import branches, facts, joins, steps
from tensmith.frontend.capture.flow.branches import truth, weak
from tensmith.frontend.capture.sparse_calls import as_scipy_sees
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.promotion import as_value, is_symbolic, is_weak
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value, stage

_NO_DEFAULT: Any = object()


def _scalar(x: Any, dtype: Any = None) -> Value:
    value = as_value(x)
    if value.size != 1:
        raise ShapeError(
            f"expected one number, and got the shape {value.shape}; use NumPy's function"
        )
    if dtype is not None and value.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise DTypeError(f"expected a real number, and got {value.dtype}")
    return stage(as_value(strict.reshape(value, ()), dtype))


def _int(x: Any) -> Any:
    if isinstance(x, Dim):
        return x
    known = facts.decided(x)
    return weak(_scalar(x, np.int64)) if known is None else int(known.item())


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    if any(as_value(x).dtype.kind == "c" for x in (real, imag)):
        return weak(_scalar(real, np.complex128) + 1j * _scalar(imag, np.complex128))
    from tensmith.frontend.primitives.elementwise import complex_

    return weak(complex_(_scalar(real, np.float64), _scalar(imag, np.float64)))


@source.operation("item")
def item(x: Any, *place: Any) -> Any:
    """Do `x.item(*place)`."""
    index = place[0] if len(place) == 1 else place
    value = _scalar(x[index] if isinstance(index, tuple) else x.flatten()[index])
    kind = value.dtype.kind
    return facts.settled(
        weak(as_value(value, {"b": bool, "f": float, "c": complex}.get(kind, int)))
    )


def tolist(x: Any) -> Any:
    """Do `x.tolist()`."""
    if not isinstance(known := facts.settled(x), Tracer):
        return np.asarray(known).tolist()
    return [tolist(row) for row in x] if x.ndim else item(x)


def _len(x: Any) -> Any:
    if isinstance(x, steps.Steps):
        return x.count
    return x.shape[0] if isinstance(x, Tracer) and x.type.shape else len(x)


def _as_python_sees(x: Any) -> Any:
    """Return a value of the class that `x` would have if it were not traced."""
    if isinstance(x, Dim):
        return 0
    if not isinstance(x, Tracer):
        return as_scipy_sees(x)
    example = np.zeros((), x.type.dtype)
    return example.item() if x.weak else example if joins.is_mutable(x) else example[()]


def _isinstance(x: Any, classes: Any) -> bool:
    return isinstance(x, classes) or isinstance(_as_python_sees(x), classes)


def _type(x: Any, *rest: Any) -> Any:
    return type(x, *rest) if rest else type(_as_python_sees(x) if is_weak(x) else x)


def _hasattr(x: Any, name: str) -> bool:
    is_number = (
        isinstance(x, Tracer) and not joins.is_mutable(x) and name in ("__len__", "__iter__")
    )
    return not is_number and hasattr(x, name)


def _extreme(
    python: Callable[..., Any], beats: Callable[[Any, Any], Any], reduce: Function
) -> Function:
    def function(*given: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
        if len(given) == 1 and isinstance(given[0], Tracer) and key is None and given[0].ndim == 1:  # type: ignore[attr-defined]
            # Python keeps a NaN only if that comes first.
            (x,) = given
            return reduce(e.where(x == x, x, x[0]))
        items = list(given[0]) if len(given) == 1 else list(given)
        if not items:
            return python(items) if default is _NO_DEFAULT else default
        best, *rest = [(item, key(item) if key else item) for item in items]
        for pair in rest:
            test = truth(beats(pair[1], best[1]))
            if isinstance(test, bool) or key is not None or not _are_numbers(pair[0], best[0]):
                best = branches.choice(test, lambda: pair, lambda: best)
            else:
                value = e.where(test, pair[0], best[0])
                best = (weak(value) if is_weak(pair[0]) and is_weak(best[0]) else value,) * 2
        return best[0]

    return function


def _are_numbers(*values: Any) -> bool:
    return all(joins.kind_of(x) is not None and not joins.is_mutable(x) for x in values)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if not isinstance(items, Tracer):
        return builtins.sum(items, start)
    # Python adds the rows in their own dtype, where NumPy's sum would widen small integers.
    dtype = items.type.dtype if items.type.dtype.kind in "iu" else None
    return start + reductions.sum(items, axis=0, dtype=dtype)


def _quantifier(decisive: bool) -> Function:
    """Return `any` if one true item is `decisive`, and else `all`."""
    combine, reduce = (
        (operator.or_, reductions.any) if decisive else (operator.and_, reductions.all)
    )

    def function(items: Iterable[Any]) -> Any:
        if isinstance(items, Tracer) and len(items.type.shape) == 1:
            return truth(reduce(items))
        result = not decisive
        for test in map(truth, items):
            if test is decisive:
                return decisive
            result = result if isinstance(test, bool) else combine(result, test)
        return result

    return function


def _of_numbers(module: str, name: str, dtype: Any = np.float64) -> Function:
    return lambda *xs: weak(spellings.find(module, name)(*(_scalar(x, dtype) for x in xs)))


def _rounding(name: str) -> Function:
    def function(x: Any) -> Any:
        value = _scalar(x)
        return _int(spellings.find("numpy", name)(value) if value.dtype.kind == "f" else value)

    return function


def _logarithm(dtype: Any) -> Function:
    log = _of_numbers("numpy", "log", dtype)
    return lambda x, base=None: log(x) if base is None else log(x) / log(base)


def _folded(function: Function, start: Any) -> Function:
    return lambda *xs: functools.reduce(function, xs) if len(xs) > 1 else function(start, *xs)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _scalar(a, np.float64), _scalar(b, np.float64)
    allowed = e.maximum(rel_tol * e.maximum(abs(a), abs(b)), abs_tol)
    return weak((a == b) | (abs(a - b) <= allowed) & (abs(a - b) < np.inf))


_hypot = _folded(_of_numbers("numpy", "hypot"), 0.0)
_IN_BOTH = (
    "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log10 sin sinh sqrt tan "
    "tanh"
)
_REAL_ONLY = "atan2 cbrt copysign degrees exp2 expm1 fmod log1p log2 nextafter pow radians"
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}

# These stand in only if an argument is traced, and constants do not decide it.
ON_NUMBERS: dict[Any, Function] = {
    **{getattr(math, x): _of_numbers("numpy", x) for x in f"{_IN_BOTH} {_REAL_ONLY}".split()},
    **{getattr(cmath, x): _of_numbers("numpy", x, np.complex128) for x in _IN_BOTH.split()},
    **{getattr(math, x): _of_numbers("scipy.special", ours) for x, ours in _SPECIAL.items()},
    **{getattr(math, x): _rounding(x) for x in ("ceil", "floor", "trunc")},
    bool: truth,
    cmath.log: _logarithm(np.complex128),
    cmath.phase: _of_numbers("numpy", "angle", np.complex128),
    complex: _complex,
    float: lambda x: weak(_scalar(x, np.float64)),
    int: _int,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    math.fabs: _of_numbers("numpy", "abs"),
    math.fsum: lambda items: weak(_scalar(_sum(items), np.float64)),
    math.gcd: _folded(_of_numbers("numpy", "gcd", np.int64), 0),
    math.hypot: _hypot,
    math.isclose: _isclose,
    math.lcm: _folded(_of_numbers("numpy", "lcm", np.int64), 1),
    math.ldexp: lambda x, i: weak(spellings.find("numpy", "ldexp")(_scalar(x, np.float64), i)),
    math.log: _logarithm(np.float64),
    operator.index: steps.as_integer,
    round: lambda x, ndigits=None: weak(round(x)) if ndigits is None else round(x, ndigits),
}
# These stand in for every call, since a traced value may come from an iterator or a key.
ALWAYS: dict[Any, Function] = {
    all: _quantifier(False),
    any: _quantifier(True),
    hasattr: _hasattr,
    isinstance: _isinstance,
    len: _len,
    max: _extreme(max, operator.gt, reductions.max),
    min: _extreme(min, operator.lt, reductions.min),
    np.isscalar: lambda x: np.isscalar(_as_python_sees(x)),
    np.iterable: lambda x: bool(x.type.shape) if isinstance(x, Tracer) else np.iterable(x),
    range: steps.range_,
    sum: _sum,
    type: _type,
}


def on_numbers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call one of the keys of `ON_NUMBERS`."""
    args = tuple(map(facts.settled, args))
    if not is_symbolic([*args, *kwargs.values()]):
        return function(*args, **kwargs)
    name = f"{function.__module__}.{function.__name__}".removeprefix("builtins.")
    return source.operation(name)(ON_NUMBERS[function])(*args, **kwargs)
