"""The elementwise primitives that need no elementary function.

They are arithmetic, comparisons, bits, selection and changes of dtype; see `elementwise`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import complex_formulas as formulas
from tensmith.frontend.primitives.complex_formulas import power_by_squaring as power_by_squaring
from tensmith.frontend.primitives.definition import (
    ANY,
    BITS,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMBER,
    ORDERED,
    REAL,
    Rule,
    check_kind,
    define,
    register,
    same_shape,
)
from tensmith.frontend.primitives.links import FACTOR, POLE, ROOT, kink_p, link, share
from tensmith.frontend.primitives.planes import Pair
from tensmith.frontend.primitives.shape import (
    full_like,
    or_zeros,
    same_dtype,
    unchanged,
)
from tensmith.frontend.tracing import Linear, Primitive, Value, type_of

# Rules use these strict functions before they are defined, at the end of this module.
neg: Rule
mul: Rule
div: Rule
scale: Rule
floor_divide: Rule
abs_: Rule
sign: Rule
select: Rule
not_: Rule
complex_: Rule


def real_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype of the real part."""
    dtype = np.dtype(dtype)
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else np.dtype(dtype)


def complex_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the complex dtype of the same precision."""
    return np.result_type(dtype, np.complex64)


def is_complex(x: Value) -> bool:
    """Tell whether `x` has a complex dtype."""
    return type_of(x).dtype.kind == "c"


def _slopes(*slopes: Rule, product: Rule = link) -> Rule:
    """Make the tangent rule of `z = f(x, y)` from its two partial derivatives at `(x, y, z)`."""

    def tangent(tx: Value, ty: Value, *point: Value) -> Value:
        pairs = zip((tx, ty), slopes, strict=True)
        return add_tangents(*(product(t, slope(*point)) for t, slope in pairs if t is not None))

    return tangent


def add_tangents(*terms: Value | None) -> Value | None:
    """Add tangents, of which None is zero."""
    present = [term for term in terms if term is not None]
    return functools.reduce(add, present) if present else None


def _sub_tangents(a: Value | None, b: Value | None) -> Value:
    return a if b is None else neg(b) if a is None else sub(a, b)


def _if_linear(x: Value, cotangent: Callable[[], Value]) -> Value | None:
    return cotangent() if isinstance(x, Linear) else None


def times(x: Value, number: complex) -> Value:
    """Multiply by a Python number, in the dtype of `x`."""
    return mul(x, full_like(x, number))


def one_for_zero(x: Value) -> Value:
    """Return `x` with 1 in place of each 0."""
    return select(eq(x, full_like(x, 0)), full_like(x, 1), x)


def masked(keep: Value, x: Value) -> Value:
    """Return `x` where `keep` holds, and 0 elsewhere."""
    return select(keep, x, full_like(x, 0))


# Arithmetic.


def _product_transpose(cotangent: Value, a: Value, b: Value) -> list[Value | None]:
    return [
        _if_linear(a, lambda: scale(cotangent, conj(b))),
        _if_linear(b, lambda: scale(cotangent, conj(a))),
    ]


def in_one_factor(linear: Sequence[bool], **_: Any) -> bool:
    """The `is_linear` rule of a product."""
    return not all(linear)


def _scale_numpy(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), a.dtype.type(0), a * b)


def _div_tangent(tx: Value, ty: Value, x: Value, y: Value, z: Value) -> Value:
    # Only the divisor moves across the pole. Its term never forms y squared, which could overflow.
    inverse = div(full_like(y, 1), y)
    by_x = None if tx is None else link(tx, inverse, FACTOR)
    by_y = None if ty is None else link(link(ty, z, FACTOR, x), inverse, POLE, z)
    return _sub_tangents(by_x, by_y)


_OTHER_FACTORS = lambda x, y, z: y, lambda x, y, z: x

add_p = define(
    "add",
    np.add,
    NUMBER,
    lambda tx, ty, *_: add_tangents(tx, ty),
    lambda c, x, y: [_if_linear(x, lambda: c), _if_linear(y, lambda: c)],
    cost=1,
)
sub_p = define(
    "sub",
    np.subtract,
    NUMBER,
    lambda tx, ty, *_: _sub_tangents(tx, ty),
    lambda c, x, y: [_if_linear(x, lambda: c), _if_linear(y, lambda: neg(c))],
    cost=1,
)
neg_p = define("neg", np.negative, NUMBER, lambda t, *_: neg(t), lambda c, x: [neg(c)], cost=1)
# The transposes of `mul` and `div` serve tangent rules that users write, so they use `scale` too.
mul_p = define(
    "mul",
    np.multiply,
    NUMBER,
    _slopes(*_OTHER_FACTORS, product=lambda t, slope: link(t, slope, FACTOR)),
    _product_transpose,
    is_linear=in_one_factor,
    planes=formulas.multiply,
    cost=1,
)
scale_p = define(
    "scale",
    _scale_numpy,
    NUMBER,
    _slopes(*_OTHER_FACTORS, product=lambda t, slope: scale(t, slope)),
    _product_transpose,
    is_linear=in_one_factor,
    planes=formulas.scale,
    cost=2,
)
div_p = define(
    "div",
    np.divide,
    INEXACT,
    _div_tangent,
    lambda c, x, y: [scale(c, div(full_like(y, 1), conj(y))), None],
    is_linear=lambda linear: not linear[1],
    planes=formulas.divide,
    cost=6,
)
floor_divide_p = define("floor_divide", np.floor_divide, REAL, cost=6)
remainder_p = define(
    "remainder",
    np.remainder,
    REAL,
    lambda tx, ty, x, y, z: _sub_tangents(
        tx, None if ty is None else scale(ty, floor_divide(x, y))
    ),
    cost=6,
)


def _integer_pow_numpy(x: Any, *, exponent: int) -> Any:
    if exponent == 0:
        return np.ones_like(x)
    power = power_by_squaring(x, abs(exponent), np.multiply)
    if exponent > 0:
        return power
    if x.dtype.kind in INEXACT:
        return 1 / power
    return np.where(np.abs(x) == 1, power, x.dtype.type(0))


def _integer_pow_tangent(t: Value, x: Value, y: Value, *, exponent: int) -> Value | None:
    if exponent in (0, 1):
        return t if exponent else None
    slope = times(x if exponent == 2 else integer_pow(x, exponent - 1), float(exponent))
    return link(t, slope, FACTOR) if exponent > 0 else link(t, slope, POLE, y)


integer_pow_p = define(
    "integer_pow",
    _integer_pow_numpy,
    NUMBER,
    _integer_pow_tangent,
    planes=formulas.integer_power,
    cost=2,
)


def _extreme(name: str, numpy_rule: Rule, *shares: Rule) -> Primitive:
    """Define `max` or `min`. The losing operand's slope is a zero that holds nearby."""
    tangent = _slopes(*shares, product=lambda t, slope: scale(t, slope))
    marked = functools.partial(kink_p.bind, part=name)
    return define(name, numpy_rule, ORDERED, tangent, differentiated=marked, cost=2)


max_p = _extreme("max", np.maximum, lambda x, y, z: share(y, x), lambda x, y, z: share(x, y))
min_p = _extreme("min", np.minimum, lambda x, y, z: share(x, y), lambda x, y, z: share(y, x))


def length_tangent(radial: Value, length: Value) -> Value:
    """Return the tangent of a Euclidean length, from the change along `x / one_for_zero(length)`.

    At 0 that direction is 0 too. The slope there is made infinite, as for the root of a sum of
    squares, so that the first derivative is 0 and no finite second one is made up.
    """
    at_zero = eq(length, full_like(length, 0))
    slope = select(at_zero, full_like(length, math.inf), full_like(length, 1))
    return link(radial, slope, ROOT, length)


_radial = _slopes(lambda x, y, z: div(x, one_for_zero(z)), lambda x, y, z: div(y, one_for_zero(z)))


def hypot_tangent(tx: Value, ty: Value, x: Value, y: Value, z: Value) -> Value:
    """Return the tangent of `z = hypot(x, y)`."""
    return length_tangent(_radial(tx, ty, x, y, z), z)


def _abs_tangent(t: Value, x: Value, y: Value) -> Value:
    if is_complex(x):
        return hypot_tangent(real(t), imag(t), real(x), imag(x), y)
    return link(t, kink_p.bind(x, part="sign"))


abs_p: Primitive = define(
    "abs",
    np.abs,
    NUMBER,
    _abs_tangent,
    result=real_dtype,
    differentiated=lambda x: abs_p.bind(x) if is_complex(x) else kink_p.bind(x, part="abs"),
    planes=formulas.absolute,
    cost=1,
)
sign_p = define("sign", np.sign, REAL, cost=3)
copysign_p = define(
    "copysign",
    np.copysign,
    FLOAT,
    lambda tx, ty, x, y, z: None if tx is None else scale(tx, mul(sign(x), sign(z))),
    cost=1,
)
nextafter_p = define("nextafter", np.nextafter, FLOAT, lambda tx, *_: tx)
floor_p = define("floor", np.floor, FLOAT, cost=1)
ceil_p = define("ceil", np.ceil, FLOAT, cost=1)
trunc_p = define("trunc", np.trunc, FLOAT, cost=1)
round_p = define("round", np.rint, FLOAT, cost=1)

# Comparisons and bits.

eq_p = define("eq", np.equal, ANY, result=lambda _: np.bool_, planes=formulas.equal, cost=1)
ne_p = define("ne", np.not_equal, ANY, result=lambda _: np.bool_, planes=formulas.not_equal, cost=1)
lt_p = define("lt", np.less, ORDERED, result=lambda _: np.bool_, cost=1)
le_p = define("le", np.less_equal, ORDERED, result=lambda _: np.bool_, cost=1)
and_p = define("and", np.bitwise_and, BITS, cost=1)
or_p = define("or", np.bitwise_or, BITS, cost=1)
xor_p = define("xor", np.bitwise_xor, BITS, cost=1)
not_p = define("not", np.invert, BITS, cost=1)
shift_left_p = define("shift_left", np.left_shift, INTEGER, cost=1)
shift_right_p = define("shift_right", np.right_shift, INTEGER, cost=1)

# Selection and changes of dtype.


def _select_type(pred: Type, on_true: Type, on_false: Type) -> Type:
    check_kind("select", pred.dtype, "b")
    return Type(same_shape([on_true, on_false, pred]), same_dtype(on_true, on_false))


def _convert_type(x: Type, *, dtype: np.dtype[Any]) -> Type:
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise DTypeError(f"converting {x.dtype} to {dtype} drops the imaginary part; use ts.real")
    return Type(x.shape, dtype)


def _convert_transpose(cotangent: Value, x: Linear, *, dtype: np.dtype[Any]) -> list[Value]:
    return [convert(cotangent if x.type.dtype.kind == "c" else real(cotangent), x.type.dtype)]


def _bitcast_type(x: Type, *, dtype: np.dtype[Any]) -> Type:
    if x.dtype.itemsize != dtype.itemsize or not {x.dtype.kind, dtype.kind} <= set(REAL):
        raise DTypeError(f"the bits of {x.dtype} cannot be read as {dtype}")
    return Type(x.shape, dtype)


def _complex_numpy(re: Any, im: Any) -> Any:
    result = np.empty(re.shape, complex_dtype(re.dtype))
    result.real, result.imag = re, im
    return result


select_p = register(
    "select",
    _select_type,
    np.where,
    lambda _, tx, ty, pred, x, y, z: select(pred, or_zeros(tx, x), or_zeros(ty, y)),
    lambda c, pred, x, y: [
        None,
        _if_linear(x, lambda: masked(pred, c)),
        _if_linear(y, lambda: select(pred, full_like(c, 0), c)),
    ],
    cost=1,
)
convert_p = register(
    "convert",
    _convert_type,
    lambda x, *, dtype: x.astype(dtype),
    lambda t, x, y, *, dtype: convert(t, dtype),
    _convert_transpose,
    cost=1,
)
bitcast_p = register(
    "bitcast", _bitcast_type, lambda x, *, dtype: x.view(dtype), None, None, cost=1
)
real_p = define(
    "real",
    np.real,
    "c",
    lambda t, *_: real(t),
    lambda c, x: [complex_(c, full_like(c, 0))],
    result=real_dtype,
    planes=lambda z: z.re,
    cost=0,
)
imag_p = define(
    "imag",
    np.imag,
    "c",
    lambda t, *_: imag(t),
    lambda c, x: [complex_(full_like(c, 0), c)],
    result=real_dtype,
    planes=lambda z: z.im,
    cost=0,
)
conj_p = define(
    "conj",
    np.conj,
    "c",
    lambda t, *_: conj(t),
    lambda c, x: [conj(c)],
    planes=lambda z: Pair(z.re, -z.im),
    cost=1,
)
complex_p = define(
    "complex",
    _complex_numpy,
    FLOAT,
    lambda tx, ty, x, y, z: complex_(or_zeros(tx, x), or_zeros(ty, y)),
    lambda c, x, y: [_if_linear(x, lambda: real(c)), _if_linear(y, lambda: imag(c))],
    result=complex_dtype,
    cost=1,
)
stop_gradient_p = define("stop_gradient", lambda x: x, ANY, cost=0)

# The strict functions.

add, sub, mul, div, neg = add_p.bind, sub_p.bind, mul_p.bind, div_p.bind, neg_p.bind
scale, floor_divide, remainder = scale_p.bind, floor_divide_p.bind, remainder_p.bind
max_, min_, abs_, sign = max_p.bind, min_p.bind, abs_p.bind, sign_p.bind
copysign, nextafter = copysign_p.bind, nextafter_p.bind
floor, ceil, trunc, round_ = floor_p.bind, ceil_p.bind, trunc_p.bind, round_p.bind
eq, ne, lt, le = eq_p.bind, ne_p.bind, lt_p.bind, le_p.bind
and_, or_, xor, not_ = and_p.bind, or_p.bind, xor_p.bind, not_p.bind
shift_left, shift_right = shift_left_p.bind, shift_right_p.bind
select, complex_, stop_gradient = select_p.bind, complex_p.bind, stop_gradient_p.bind


def integer_pow(x: Value, exponent: int) -> Value:
    """Raise `x` to a whole power by repeated multiplication."""
    return integer_pow_p.bind(x, exponent=int(exponent))


def squared_modulus(x: Value) -> Value:
    """Return `abs(x)**2`, in a form that is smooth at 0."""
    if is_complex(x):
        return add(integer_pow(real(x), 2), integer_pow(imag(x), 2))
    return integer_pow(x, 2)


def convert(x: Value, dtype: Any) -> Value:
    """Return the values of `x` in another dtype."""
    dtype = np.dtype(dtype)
    return unchanged(x) if type_of(x).dtype == dtype else convert_p.bind(x, dtype=dtype)


def bitcast(x: Value, dtype: Any) -> Value:
    """Read the bits of `x` as another dtype of the same width."""
    dtype = np.dtype(dtype)
    return unchanged(x) if type_of(x).dtype == dtype else bitcast_p.bind(x, dtype=dtype)


def real(x: Value) -> Value:
    """Return the real part, which for a real `x` is `x`."""
    return real_p.bind(x) if is_complex(x) else unchanged(x)


def imag(x: Value) -> Value:
    """Return the imaginary part, which for a real `x` is 0."""
    return imag_p.bind(x) if is_complex(x) else full_like(x, 0)


def conj(x: Value) -> Value:
    """Return the complex conjugate, which for a real `x` is `x`."""
    return conj_p.bind(x) if is_complex(x) else unchanged(x)
