"""Arithmetic, comparisons and logic, element by element, with NumPy's promotion rules."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import source
from tensmith.frontend.aliasing import fresh
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    DType,
    as_int,
    as_value,
    broadcast_values,
    cast,
    check_kind,
    common_dtype,
    dtype_of,
    inexact_dtype,
    is_number,
    is_weak,
    promote,
)
from tensmith.frontend.ops.public import array_function, renamed
from tensmith.frontend.ops.python_integers import check_whole, is_python_integer
from tensmith.frontend.ops.ranges import sum_of
from tensmith.frontend.ops.squares import whole_power
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Tracer, Value
from tensmith.providers import provider

__all__ = [
    "abs", "absolute", "add", "around", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clip", "conj",
    "conjugate", "copysign", "divide", "divmod", "equal", "fabs", "fix", "float_power", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal", "imag", "invert",
    "isfinite", "isinf", "isnan", "isneginf", "isposinf", "left_shift", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "nextafter", "not_equal", "positive", "pow", "power", "real",
    "reciprocal", "remainder", "right_shift", "rint", "round", "sign", "signbit", "square",
    "subtract", "true_divide", "trunc", "where",
]  # fmt: skip

Unary = Callable[[ArrayLike], Value]
Binary = Callable[[ArrayLike, ArrayLike], Value]
# Repeated multiplication loses up to an ulp for each factor, so it stops at these exponents.
_SMALL_POWERS = range(-4, 7)
# NumPy multiplies out these powers of a complex number, and every power of an integer.
_COMPLEX_POWERS = range(-99, 100)
_INTEGER_POWERS = range(2**63)


def _same(dtype: DType) -> DType:
    return dtype


def _counting(dtype: DType) -> DType:
    """Return the dtype of arithmetic that NumPy lacks for booleans, and does in int8."""
    return np.dtype(np.int8) if dtype.kind == "b" else dtype


def floating(dtype: DType) -> DType:
    """Return the dtype of `np.sin` of `dtype`, with float32 where NumPy has float16."""
    return np.promote_types(dtype, np.float32)


def _logical(dtype: DType) -> DType:
    return np.dtype(np.bool_)


def operands(*xs: ArrayLike, kinds: str = "biufc", widen: Callable[[DType], DType] = _same) -> Any:
    """Check that the common dtype of `xs` is of `kinds`, then `widen` it, convert and broadcast."""
    values = [x if is_number(x) else as_value(x) for x in xs]
    dtype = common_dtype(*values)
    check_kind(dtype, kinds)
    if widen(dtype) == np.int64 and not all(map(is_weak, values)):
        for x in filter(is_python_integer, values):
            check_whole(x)
    return broadcast_values(*[as_value(x, widen(dtype)) for x in values])


def ufunc(
    name: str,
    rule: Callable[..., Value],
    summary: str,
    example: str,
    result: str,
    *,
    kinds: str = "biufc",
    widen: Callable[[DType], DType] | None = _same,
    arity: int = 1,
    module: str = __name__,
) -> Callable[..., Value]:
    """Make a public function of `rule`, which gets `operands`, or with no `widen` the arguments."""

    def apply(*xs: ArrayLike) -> Value:
        return rule(*(xs if widen is None else operands(*xs, kinds=kinds, widen=widen)))

    def unary(x: ArrayLike, /) -> Value:
        return apply(x)

    def binary(x1: ArrayLike, x2: ArrayLike, /) -> Value:
        return apply(x1, x2)

    function: Callable[..., Value] = unary if arity == 1 else binary
    function.__name__ = function.__qualname__ = name
    function.__module__ = module
    function.__doc__ = (
        f"Return {summary}, element by element.\n\n>>> ts.{name}({example})\n{result}"
    )
    return array_function(name)(function)


_binary = functools.partial(ufunc, arity=2)


def _by_kind(default: Callable[..., Value], **rules: Callable[..., Value]) -> Callable[..., Value]:
    """Choose a rule by the operands' kind. `exact` stands for bool and the integers."""

    def rule(*xs: Value) -> Value:
        kind = dtype_of(xs[0]).kind
        return rules.get(kind, rules.get("exact", default) if kind in "biu" else default)(*xs)

    return rule


def _identity(x: Value) -> Value:
    return x


def _constant(value: bool) -> Unary:
    return lambda x: broadcast_values(np.asarray(value), x)[0]


def _either_part(test: Unary, join: Binary) -> Unary:
    return lambda z: join(test(strict.real(z)), test(strict.imag(z)))


def _complex_sign(z: Value) -> Value:
    modulus = strict.abs_(z)
    zero = equal(modulus, 0)
    return by_parts(lambda part: where(zero, 0, strict.div(part, where(zero, 1, modulus))), z)


def _whole_reciprocal(x: Value) -> Value:
    return where(equal(abs(x), 1), x, 0)


def _double_power(x1: ArrayLike, x2: ArrayLike) -> Value:
    return _power(as_value(x1, common_dtype(x1, x2, np.float64(0))), x2)


def _whole_exponent(exponent: Any, dtype: DType) -> int | None:
    """Return a constant exponent that repeated multiplication serves well."""
    if not isinstance(exponent, (int, float, np.generic, np.ndarray)) or np.ndim(exponent):
        return None
    number = np.asarray(exponent).item()
    if isinstance(number, complex) or isinstance(number, float) and not number.is_integer():
        return None
    allowed = {"f": _SMALL_POWERS, "c": _COMPLEX_POWERS}.get(dtype.kind, _INTEGER_POWERS)
    return int(number) if int(number) in allowed else None


def _refuse_negative_power(base: ArrayLike, exponent: ArrayLike) -> None:
    """Python's own `**` gives a float, which `python_integers` settles where that is used."""
    message = "an integer has no negative integer power; make the base a float"
    if not isinstance(exponent, Tracer):
        if np.any(exponent < 0):
            raise ArgumentError(message)
        return
    running = source.current.source
    is_operator = running is not None and running.operation.startswith("operator")
    is_pythons = is_operator and is_weak(base) and is_weak(exponent)
    may_be_negative = dtype_of(exponent).kind == "i" and (
        bool(exponent.type.shape) or not sum_of(exponent).at_least(0)
    )
    if may_be_negative and not is_pythons:
        refuse_where(lambda k: k < 0, ArgumentError, message, exponent)


def _power(x1: ArrayLike, x2: ArrayLike) -> Value:
    x1, x2 = (x if is_number(x) else as_value(x) for x in (x1, x2))
    dtype = _counting(common_dtype(x1, x2))
    if dtype.kind == "i":
        _refuse_negative_power(x1, x2)
    if (exponent := _whole_exponent(x2, dtype)) is not None:
        return whole_power(as_value(x1, dtype), exponent)
    if dtype.kind == "f" and is_number(x2) and x2 == 0.5:
        return strict.sqrt(as_value(x1, dtype))
    return strict.pow_(*operands(x1, x2, widen=_counting))


def _comparison(rule: Binary, *, swap: bool = False, ordered: bool = True) -> Binary:
    """Make a comparison that is exact for any two integers, as NumPy's are."""

    def widened(x: Any, other: Any) -> Any:
        """Return `x`, but a weak integer in a form that need not fit the integers `other`."""
        if not is_weak(x) or common_dtype(x).kind != "i" or common_dtype(other).kind not in "biu":
            return x
        if not is_number(x):
            return fresh(x)
        limits = np.iinfo(_counting(common_dtype(other)))
        return x if limits.min <= x <= limits.max else np.float64(np.inf if x > 0 else -np.inf)

    def compare(x1: ArrayLike, x2: ArrayLike) -> Value:
        a, b = (x if is_number(x) else as_value(x) for x in ((x2, x1) if swap else (x1, x2)))
        a, b = widened(a, b), widened(b, a)
        kinds = common_dtype(a).kind + common_dtype(b).kind
        if kinds in ("iu", "ui") and common_dtype(a, b).kind == "f":
            a, b = broadcast_values(a, b)
            negative = less(a if kinds == "iu" else b, 0)
            as_floats = rule(cast(a, np.float64), cast(b, np.float64))
            return strict.select(negative, as_floats, rule(cast(a, np.uint64), cast(b, np.uint64)))
        return rule(*operands(a, b, kinds="biuf" if ordered else "biufc"))

    return compare


def _is_nan(x: Value) -> Value:
    return strict.ne(x, x)


def _is_infinite(x: Value) -> Value:
    return strict.eq(strict.abs_(x), full_like(x, np.inf))


def _is_finite(x: Value) -> Value:
    return strict.lt(strict.abs_(x), full_like(x, np.inf))


def _sign_bit(x: Value) -> Value:
    return less(strict.bitcast(x, np.dtype(f"i{dtype_of(x).itemsize}")), 0)


def _truncated_remainder(a: Value, b: Value) -> Value:
    if dtype_of(a).kind == "f":
        flip = _sign_bit(a)
        rest = strict.remainder(strict.select(flip, strict.neg(a), a), strict.abs_(b))
        return strict.select(flip, strict.neg(rest), rest)
    rest = strict.remainder(a, b)
    wrapped = strict.and_(not_equal(rest, 0), strict.ne(less(a, 0), less(b, 0)))
    return strict.select(wrapped, strict.sub(rest, b), rest)


def _ignoring_nan(rule: Binary) -> Binary:
    return lambda a, b: strict.select(_is_nan(a), b, strict.select(_is_nan(b), a, rule(a, b)))


_REAL, _BITS, _NUMBERS = "biuf", "biu", "iufc"

# fmt: off
add = _binary("add", _by_kind(strict.add, b=strict.or_), "the sum", "[1, 2], 0.5",
    "array([1.5, 2.5])")
subtract = _binary("subtract", strict.sub, "the difference", "[1, 2], 3", "array([-2, -1])",
    kinds=_NUMBERS)
multiply = _binary("multiply", _by_kind(strict.mul, b=strict.and_), "the product", "[1, 2], 3",
    "array([3, 6])")
divide = _binary("divide", strict.div, "the quotient", "[1, 2], 4", "array([0.25, 0.5 ])",
    widen=inexact_dtype)
floor_divide = _binary("floor_divide", strict.floor_divide, "the quotient rounded down",
    "[7, -7], 2", "array([ 3, -4])", kinds=_REAL, widen=_counting)
remainder = _binary("remainder", strict.remainder, "the remainder with the sign of `x2`",
    "[7, -7], 3", "array([1, 2])", kinds=_REAL, widen=_counting)
fmod = _binary("fmod", _truncated_remainder, "the remainder with the sign of `x1`", "[7, -7], 3",
    "array([ 1, -1])", kinds=_REAL, widen=_counting)
pow = _binary("pow", _power, "`x1` to the power `x2`", "[-2.0, 3.0], 3", "array([-8., 27.])",
    widen=None)
float_power = _binary("float_power", _double_power, "the power in double precision", "[2, 4], -1",
    "array([0.5 , 0.25])", widen=None)
maximum = _binary("maximum", strict.max_, "the larger value, or NaN", "[1, 5], 3", "array([3, 5])",
    kinds=_REAL)
minimum = _binary("minimum", strict.min_, "the smaller value, or NaN", "[1, 5], 3", "array([1, 3])",
    kinds=_REAL)
fmax = _binary("fmax", _ignoring_nan(strict.max_), "the larger value, ignoring NaN",
    "[np.nan, 5], 3", "array([3., 5.])", kinds=_REAL)
fmin = _binary("fmin", _ignoring_nan(strict.min_), "the smaller value, ignoring NaN",
    "[np.nan, 1], 3", "array([3., 1.])", kinds=_REAL)
copysign = _binary("copysign", strict.copysign, "`x1` with the sign of `x2`", "2.0, [-1, 1]",
    "array([-2.,  2.])", kinds=_REAL, widen=floating)
nextafter = _binary("nextafter", strict.nextafter, "the float after `x1` towards `x2`",
    "2.0**52, np.inf", "array(4.50359963e+15)", kinds=_REAL, widen=floating)

negative = ufunc("negative", strict.neg, "`-x`", "[1, -2]", "array([-1,  2])", kinds=_NUMBERS)
positive = ufunc("positive", _identity, "`+x`", "[1, -2]", "array([ 1, -2])", kinds=_NUMBERS)
abs = ufunc("abs", _by_kind(strict.abs_, b=_identity, u=_identity), "the modulus", "[-2, 3 + 4j]",
    "array([2., 5.])")
fabs = ufunc("fabs", strict.abs_, "the absolute value as a float", "[-2, 3]", "array([2., 3.])",
    kinds=_REAL, widen=floating)
sign = ufunc("sign", _by_kind(strict.sign, c=_complex_sign), "`x / abs(x)`, or 0", "[-2, 0, 3]",
    "array([-1,  0,  1])", kinds=_NUMBERS)
square = ufunc("square", lambda x: whole_power(x, 2), "`x * x`", "[-2, 3]", "array([4, 9])",
    widen=_counting)
reciprocal = ufunc("reciprocal", _by_kind(lambda x: divide(1, x), exact=_whole_reciprocal),
    "`1 / x` in the dtype of `x`", "[2.0, 4.0]", "array([0.5 , 0.25])", widen=_counting)
conj = ufunc("conj", _by_kind(_identity, c=strict.conj), "the complex conjugate", "1 + 2j",
    "array(1.-2.j)")
floor = ufunc("floor", _by_kind(strict.floor, exact=_identity), "`x` rounded down", "[-1.5, 1.5]",
    "array([-2.,  1.])", kinds=_REAL)
ceil = ufunc("ceil", _by_kind(strict.ceil, exact=_identity), "`x` rounded up", "[-1.5, 1.5]",
    "array([-1.,  2.])", kinds=_REAL)
trunc = ufunc("trunc", _by_kind(strict.trunc, exact=_identity), "`x` rounded towards zero",
    "[-1.5, 1.5]", "array([-1.,  1.])", kinds=_REAL)

equal = _binary("equal", _comparison(strict.eq, ordered=False), "`x1 == x2`", "[1, 2], 2",
    "array([False,  True])", widen=None)
not_equal = _binary("not_equal", _comparison(strict.ne, ordered=False), "`x1 != x2`", "[1, 2], 2",
    "array([ True, False])", widen=None)
less = _binary("less", _comparison(strict.lt), "`x1 < x2`", "[1, 2], 2", "array([ True, False])",
    widen=None)
less_equal = _binary("less_equal", _comparison(strict.le), "`x1 <= x2`", "[2, 3], 2",
    "array([ True, False])", widen=None)
greater = _binary("greater", _comparison(strict.lt, swap=True), "`x1 > x2`", "[2, 3], 2",
    "array([False,  True])", widen=None)
greater_equal = _binary("greater_equal", _comparison(strict.le, swap=True), "`x1 >= x2`",
    "[1, 2], 2", "array([False,  True])", widen=None)

isnan = ufunc("isnan", _by_kind(_is_nan, exact=_constant(False)), "whether `x` is NaN",
    "[1, np.nan]", "array([False,  True])")
isinf = ufunc("isinf",
    _by_kind(_is_infinite, exact=_constant(False), c=_either_part(_is_infinite, strict.or_)),
    "whether `x` is infinite", "[1, -np.inf]", "array([False,  True])")
isfinite = ufunc("isfinite",
    _by_kind(_is_finite, exact=_constant(True), c=_either_part(_is_finite, strict.and_)),
    "whether `x` is finite", "[1, np.nan]", "array([ True, False])")
isposinf = ufunc("isposinf", lambda x: equal(x, np.inf), "whether `x` is `inf`",
    "[np.inf, -np.inf]", "array([ True, False])", kinds=_REAL)
isneginf = ufunc("isneginf", lambda x: equal(x, -np.inf), "whether `x` is `-inf`",
    "[np.inf, -np.inf]", "array([False,  True])", kinds=_REAL)
signbit = ufunc("signbit", _sign_bit, "whether the sign bit is set", "[-0.0, 0.0]",
    "array([ True, False])", kinds=_REAL, widen=floating)

logical_and = _binary("logical_and", strict.and_, "whether both are true", "[0, 2], True",
    "array([False,  True])", widen=_logical)
logical_or = _binary("logical_or", strict.or_, "whether either is true", "[0, 2], False",
    "array([False,  True])", widen=_logical)
logical_xor = _binary("logical_xor", strict.xor, "whether just one is true", "[0, 2], True",
    "array([ True, False])", widen=_logical)
logical_not = ufunc("logical_not", strict.not_, "whether `x` is false", "[0, 2]",
    "array([ True, False])", widen=_logical)
bitwise_and = _binary("bitwise_and", strict.and_, "`x1 & x2`", "[5, 6], 3", "array([1, 2])",
    kinds=_BITS)
bitwise_or = _binary("bitwise_or", strict.or_, "`x1 | x2`", "[4, 6], 3", "array([7, 7])",
    kinds=_BITS)
bitwise_xor = _binary("bitwise_xor", strict.xor, "`x1 ^ x2`", "[5, 6], 3", "array([6, 5])",
    kinds=_BITS)
bitwise_invert = ufunc("bitwise_invert", strict.not_, "`~x`", "[0, 5]", "array([-1, -6])",
    kinds=_BITS)
bitwise_left_shift = _binary("bitwise_left_shift", strict.shift_left, "`x1 << x2`", "[1, 3], 2",
    "array([ 4, 12])", kinds=_BITS, widen=_counting)
bitwise_right_shift = _binary("bitwise_right_shift", strict.shift_right, "`x1 >> x2`", "[8, -8], 2",
    "array([ 2, -2])", kinds=_BITS, widen=_counting)
# fmt: on

absolute = renamed("absolute", abs)
conjugate = renamed("conjugate", conj)
fix = renamed("fix", trunc)
invert = renamed("invert", bitwise_invert)
bitwise_not = renamed("bitwise_not", bitwise_invert)
left_shift = renamed("left_shift", bitwise_left_shift)
right_shift = renamed("right_shift", bitwise_right_shift)
mod = renamed("mod", remainder)
power = renamed("power", pow)
true_divide = renamed("true_divide", divide)


@array_function("divmod")
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Value, Value]:
    """Return `x1 // x2` and `x1 % x2`.

    >>> ts.divmod(7, 2)
    (array(3), array(1))
    """
    return floor_divide(x1, x2), remainder(x1, x2)


@array_function("where")
def where(condition: ArrayLike, x1: ArrayLike = None, x2: ArrayLike = None, /) -> Value:
    """Take `x1` where `condition` holds, and `x2` elsewhere. Alone, `condition` goes to `nonzero`.

    >>> ts.where([True, False], 1.0, [5, 6])
    array([1., 6.])
    """
    if x1 is None and x2 is None:
        return provider("nonzero")(condition)
    return strict.select(*broadcast_values(as_value(condition, np.bool_), *promote(x1, x2)))


@array_function("real", view=True)
def real(x: ArrayLike, /) -> Value:
    """Return the real part.

    >>> ts.real(1 + 2j)
    array(1.)
    """
    return _by_kind(_identity, c=strict.real)(as_value(x))


@array_function("imag", view=True)
def imag(x: ArrayLike, /) -> Value:
    """Return the imaginary part, which is 0 for a real array.

    >>> ts.imag(1 + 2j)
    array(2.)
    """
    return _by_kind(lambda value: full_like(value, 0), c=strict.imag)(as_value(x))


def by_parts(function: Unary, x: Value) -> Value:
    """Apply a real function to `x`, or to each of its parts if it is complex."""
    return _by_kind(function, c=_either_part(function, strict.complex_))(x)


@array_function("round")
def round(x: ArrayLike, /, decimals: int = 0) -> Value:
    """Round to `decimals` places, with halves going to the even neighbour.

    >>> ts.round([0.5, 1.5, 2.6])
    array([0., 2., 3.])
    """
    value, places = as_value(x), as_int(decimals, "decimals")
    dtype = dtype_of(value)
    if dtype.kind not in "fc" and places >= 0:
        return value
    if places == 0:
        return by_parts(strict.round_, value)
    scale = 10.0 ** builtins.min(builtins.abs(places), 308)
    up, down = (multiply, divide) if places > 0 else (divide, multiply)
    return cast(by_parts(lambda part: down(strict.round_(up(part, scale)), scale), value), dtype)


around = renamed("around", round)


@array_function("rint")
def rint(x: ArrayLike, /) -> Value:
    """Round to the nearest whole float, with halves going to the even neighbour.

    >>> ts.rint([0.5, 1.5])
    array([0., 2.])
    """
    return round(*operands(x, widen=floating))


def _within(end: ArrayLike, dtype: DType, *, low: bool) -> ArrayLike:
    """Let a Python integer past the range of `dtype` stand for no limit on that side."""
    limits = np.iinfo(dtype)
    if type(end) is int:
        return None if (end <= limits.min if low else end >= limits.max) else end
    if is_number(end) or not is_weak(end) or common_dtype(end).kind != "i" or dtype == np.int64:
        return end
    end = maximum(as_value(end), limits.min)
    return cast(end if dtype == np.uint64 else minimum(end, limits.max), dtype)


@array_function("clip")
def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Value:
    """Limit `x` to the range from `min` to `max`, either of which may be None.

    >>> ts.clip([1, 5, 9], 2, 6)
    array([2, 5, 6])
    """
    value = x if is_number(x) else as_value(x)
    dtype = common_dtype(value)
    if dtype.kind in "iu":
        min, max = _within(min, dtype, low=True), _within(max, dtype, low=False)
    value = as_value(value, common_dtype(value, *(end for end in (min, max) if end is not None)))
    value = value if min is None else maximum(value, min)
    return value if max is None else minimum(value, max)
