"""`float`, `int`, `math` and `cmath`, for traced arguments.

Each gives a weak value where Python's gives one of its own numbers.
"""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import source
from tensmith.frontend.capture import exact_sums, shadows, special_methods, spellings, tables
from tensmith.frontend.capture.flow import facts, failures, regions, steps
from tensmith.frontend.capture.flow.branches import truth, weak
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.graph import Var
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import as_value, is_symbolic
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value, stage

# Those that fit in 64 bits.
_FACTORIALS = tuple(map(math.factorial, range(21)))


class NoIntegerError(OverflowError, ValueError):
    """What `int` raises for an infinity and for NaN, in one class so that one test finds both."""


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
    if (known := facts.decided(x)) is not None:
        return int(known.item())
    if (value := _scalar(x)).dtype.kind == "f":
        fits = abs(value) < facts.INTEGER_LIMIT
        failures.fail_as_python(
            ~fits, NoIntegerError, "this float is NaN, or too large for 64 bits"
        )
    return weak(_scalar(value, np.int64))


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


def _factorial(n: Any) -> Any:
    if facts.is_plain(n):
        regions.unroll_for("calls math.factorial, which may outgrow 64 bits,")
    n = steps.as_integer(n)
    message = "{}! does not fit in 64 bits; use math.gamma(n + 1)"
    fail_if(n >= len(_FACTORIALS), OverflowError, message, n)
    return tables.read(_FACTORIALS, n)


def _isqrt(n: Any) -> Any:
    n = steps.as_integer(n)
    # The root in floats is off by at most one.
    guess: Value = weak(as_value(np.sqrt(n), np.int64))
    return guess - (guess * guess > n) + (n - guess * guess > 2 * guess)


def _modf(x: Any) -> tuple[Any, Any]:
    x = _scalar(x, np.float64)
    whole = e.trunc(x)
    return weak(e.copysign(e.where(e.isinf(x), 0.0, x - whole), x)), weak(whole)


def _frexp(x: Any) -> tuple[Any, Any]:
    fraction, exponent = spellings.find("numpy", "frexp")(_scalar(x, np.float64))
    return weak(fraction), weak(as_value(exponent, np.int64))


_phase = _of_numbers("numpy", "angle", np.complex128)
_cos, _sin = _of_numbers("numpy", "cos"), _of_numbers("numpy", "sin")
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
    cmath.phase: _phase,
    cmath.polar: lambda z: (weak(abs(_scalar(z, np.complex128))), _phase(z)),
    cmath.rect: lambda r, phi: _complex(r * _cos(phi), r * _sin(phi)),
    complex: _complex,
    float: lambda x: weak(_scalar(x, np.float64)),
    int: _int,
    math.dist: lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    math.fabs: _of_numbers("numpy", "abs"),
    math.factorial: _factorial,
    math.frexp: _frexp,
    math.fsum: exact_sums.fsum,
    math.gcd: _folded(_of_numbers("numpy", "gcd", np.int64), 0),
    math.hypot: _hypot,
    math.isclose: _isclose,
    math.isqrt: _isqrt,
    math.lcm: _folded(_of_numbers("numpy", "lcm", np.int64), 1),
    math.ldexp: lambda x, i: weak(spellings.find("numpy", "ldexp")(_scalar(x, np.float64), i)),
    math.log: _logarithm(np.float64),
    math.modf: _modf,
    operator.index: steps.as_integer,
    round: lambda x, ndigits=None: weak(round(x)) if ndigits is None else round(x, ndigits),
}
# Where Python raises ValueError, and NumPy gives NaN or an infinity.
_IS_OUTSIDE: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([math.factorial, math.isqrt, math.sqrt], lambda x: x < 0),
    **dict.fromkeys([math.log, math.log2, math.log10], lambda x, base=None: x <= 0),
    **dict.fromkeys([math.acos, math.asin], lambda x: abs(x) > 1),
    math.acosh: lambda x: x < 1,
    math.atanh: lambda x: abs(x) >= 1,
    math.log1p: lambda x: x <= -1,
    math.pow: lambda x, y: (x < 0) & (e.floor(y) < y) | (x == 0) & (y < 0),
}
_OVERFLOWING = (math.cosh, math.exp, math.exp2, math.expm1, math.gamma, math.pow, math.sinh)


def _is_never_negative(var: Var, depth: int = 8) -> bool:
    """Tell a sum of squares or the like, whose root needs no test."""
    node = var.node
    if node is None or not depth or var.type.dtype.kind != "f":
        return False
    name, operands = node.primitive.name, node.operands
    if name == "constant":
        return bool(np.all(node.params["value"] >= 0))
    is_product = (
        name == "mul" or name == "dot" and operands[0].type.ndim == 1 and not var.type.shape
    )
    is_square = is_product and operands[0] is operands[1]
    is_second_power = name == "integer_pow" and node.params["exponent"] == 2
    if is_square or is_second_power or name in ("abs", "exp"):
        return True
    keeps_sign = name in ("add", "convert", "div", "mul", "reduce", "reshape", "sqrt")
    return keeps_sign and all(_is_never_negative(operand, depth - 1) for operand in operands)


def _checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call our stand-in, and have the call raise where Python's own function would."""
    is_safe = function is math.sqrt and _is_never_negative(as_value(args[0]).read())
    if function in _IS_OUTSIDE and not is_safe:
        is_outside = _IS_OUTSIDE[function](*(_scalar(x, np.float64) for x in args))
        failures.fail_as_python(is_outside, ValueError, "math domain error")
    result = ON_NUMBERS[function](*args, **kwargs)
    # An infinity is a fair answer otherwise, as in 1 / (1 + exp(x)).
    if function in _OVERFLOWING and failures.is_caught(OverflowError):
        overflows = e.isinf(result) & e.isfinite(args[0])
        failures.fail_as_python(overflows, OverflowError, "math range error")
    return result


def on_numbers(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of the keys of `ON_NUMBERS`."""
    if len(args) == 1 and (method := special_methods.converted(args[0], function.__name__)):
        return method(*args)
    if function is math.fsum and not isinstance(args[0], Tracer):
        args = (list(args[0]),)
    args = tuple(facts.settled(shadows.present_inside(x)) for x in args)
    if not is_symbolic([*args, *kwargs.values()]):
        return function(*args, **kwargs)
    name = f"{function.__module__}.{function.__name__}".removeprefix("builtins.")
    return source.operation(name)(_checked)(function, *args, **kwargs)
