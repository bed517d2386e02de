"""The elementary functions: powers, roots, exponentials, logarithms and trigonometry.

Each derivative is written with these same primitives and with `arithmetic`, so all orders exist.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.frontend.primitives import complex_formulas as formulas
from tensmith.frontend.primitives.arithmetic import (
    abs_,
    add,
    add_tangents,
    div,
    eq,
    hypot_tangent,
    integer_pow,
    is_complex,
    lt,
    masked,
    mul,
    neg,
    not_,
    one_for_zero,
    real,
    scale,
    select,
    sub,
    times,
)
from tensmith.frontend.primitives.definition import FLOAT, INEXACT, NUMBER, Rule, composite, define
from tensmith.frontend.primitives.links import POLE, ROOT, SLOPE, link
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Primitive, Value

# Rules use these strict functions before they are defined, at the end of this module.
pow_: Rule
sqrt: Rule
exp: Rule
log: Rule
sin: Rule
cos: Rule
sinh: Rule
cosh: Rule


def define_unary(
    name: str, numpy_rule: Rule, slope: Rule, kinds: str = FLOAT, *, kind: str = SLOPE, **rules: Any
) -> Primitive:
    """Define a function of one operand, whose derivative is `slope(x, result, **params)`.

    Its `kind` is `ROOT` or `POLE` if that slope is infinite somewhere; see `links`.
    """

    def tangent(t: Value, x: Value, y: Value, **params: Any) -> Value:
        return link(t, slope(x, y, **params), kind, None if kind == SLOPE else y)

    return define(name, numpy_rule, kinds, tangent, **rules)


def _plus(x: Value, number: complex) -> Value:
    return add(x, full_like(x, number))


def _one_minus(x: Value) -> Value:
    return sub(full_like(x, 1), x)


def _over(number: float, x: Value) -> Value:
    return div(full_like(x, number), x)


def _pow_numpy(x: Any, y: Any) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # Only 1 and -1 have a reciprocal that does not truncate to 0.
    power = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (x != 1) & (x != -1), x.dtype.type(0), power)


def _by_base(t: Value, x: Value, y: Value, z: Value) -> Value:
    # The singular point is 0. A slope that is infinite elsewhere has only overflowed.
    slope, at_zero = scale(y, pow_(x, _plus(y, -1))), eq(x, full_like(x, 0))
    return add(link(t, masked(at_zero, slope), ROOT, z), link(t, masked(not_(at_zero), slope)))


def _pow_tangent(tx: Value, ty: Value, x: Value, y: Value, z: Value) -> Value:
    by_base = None if tx is None else _by_base(tx, x, y, z)
    by_exponent = None if ty is None else link(ty, scale(z, log(one_for_zero(x))))
    return add_tangents(by_base, by_exponent)


pow_p = define("pow", _pow_numpy, NUMBER, _pow_tangent, planes=formulas.power)


def _log1p_numpy(x: Any) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy forms 1 + x for a complex x, which loses a small one.
    result = np.array(np.log1p(x))
    near = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
    result.real = np.where(np.abs(x) < 0.5, near, result.real)
    return result


def _root_of_one_minus_square(x: Value) -> Value:
    if is_complex(x):
        return mul(sqrt(_one_minus(x)), sqrt(_plus(x, 1)))
    return sqrt(mul(_one_minus(x), _plus(x, 1)))


def _asinh_slope(x: Value, y: Value) -> Value:
    if is_complex(x):
        return _over(1, _root_of_one_minus_square(times(x, 1j)))
    return _over(1, hypot(x, full_like(x, 1)))


def _atanh_slope(x: Value, y: Value) -> Value:
    return div(_over(1, _one_minus(x)), _plus(x, 1))


def _atan_slope(x: Value, y: Value) -> Value:
    return _atanh_slope(times(x, 1j), y) if is_complex(x) else _over(1, _plus(mul(x, x), 1))


def _sech_squared(x: Value, tanh_x: Value) -> Value:
    # 1 - tanh(x)**2 would lose the tails. For x >= 0, 1 - tanh(x) is exp(-2x) (1 + tanh(x)).
    if is_complex(x):
        is_left = lt(real(x), full_like(real(x), 0))
        x, tanh_x = (select(is_left, neg(z), z) for z in (x, tanh_x))
    else:
        x, tanh_x = abs_(x), abs_(tanh_x)
    return mul(exp(times(x, -2)), integer_pow(_plus(tanh_x, 1), 2))


# The slope of `tanh`. It takes `tanh(x)` too, with which its own slope has no cancellation.
sech_squared_p = composite(
    "sech_squared",
    _sech_squared,
    INEXACT,
    lambda t, _, x, tanh_x, y: None if t is None else link(t, times(mul(tanh_x, y), -2)),
)


def _tan_slope(x: Value, y: Value) -> Value:
    if is_complex(x):
        return sech_squared_p.bind(times(x, 1j), times(y, 1j))
    return _plus(mul(y, y), 1)


def _over_squared_radius(numerator: Value, x: Value, y: Value) -> Value:
    radius = hypot(x, y)
    return div(div(numerator, radius), radius)


def _atan2_tangent(ty: Value, tx: Value, y: Value, x: Value, angle: Value) -> Value:
    by_y = None if ty is None else link(ty, _over_squared_radius(x, x, y), ROOT, angle)
    by_x = None if tx is None else link(tx, _over_squared_radius(neg(y), x, y), ROOT, angle)
    return add_tangents(by_y, by_x)


sqrt_p = define_unary(
    "sqrt", np.sqrt, lambda x, y: _over(0.5, y), INEXACT, planes=formulas.sqrt, cost=8, kind=ROOT
)
cbrt_p = define_unary("cbrt", np.cbrt, lambda x, y: _over(1 / 3, mul(y, y)), kind=ROOT)
exp_p = define_unary("exp", np.exp, lambda x, y: y, INEXACT, planes=formulas.exp)
exp2_p = define_unary(
    "exp2", np.exp2, lambda x, y: times(y, math.log(2)), INEXACT, planes=formulas.exp2
)
expm1_p = define_unary("expm1", np.expm1, lambda x, y: exp(x), INEXACT, planes=formulas.expm1)
log_p = define_unary(
    "log", np.log, lambda x, y: _over(1, x), INEXACT, planes=formulas.log, kind=POLE
)
log2_p = define_unary(
    "log2",
    np.log2,
    lambda x, y: _over(math.log2(math.e), x),
    INEXACT,
    planes=formulas.log2,
    kind=POLE,
)
log10_p = define_unary(
    "log10",
    np.log10,
    lambda x, y: _over(math.log10(math.e), x),
    INEXACT,
    planes=formulas.log10,
    kind=POLE,
)
log1p_p = define_unary(
    "log1p",
    _log1p_numpy,
    lambda x, y: _over(1, _plus(x, 1)),
    INEXACT,
    planes=formulas.log1p,
    kind=POLE,
)
sin_p = define_unary("sin", np.sin, lambda x, y: cos(x), INEXACT, planes=formulas.sin)
cos_p = define_unary("cos", np.cos, lambda x, y: neg(sin(x)), INEXACT, planes=formulas.cos)
tan_p = define_unary("tan", np.tan, _tan_slope, INEXACT, planes=formulas.tan)
asin_p = define_unary(
    "asin",
    np.arcsin,
    lambda x, y: _over(1, _root_of_one_minus_square(x)),
    INEXACT,
    planes=formulas.asin,
    kind=ROOT,
)
acos_p = define_unary(
    "acos",
    np.arccos,
    lambda x, y: _over(-1, _root_of_one_minus_square(x)),
    INEXACT,
    planes=formulas.acos,
    kind=ROOT,
)
atan_p = define_unary("atan", np.arctan, _atan_slope, INEXACT, planes=formulas.atan)
sinh_p = define_unary("sinh", np.sinh, lambda x, y: cosh(x), INEXACT, planes=formulas.sinh)
cosh_p = define_unary("cosh", np.cosh, lambda x, y: sinh(x), INEXACT, planes=formulas.cosh)
tanh_p = define_unary(
    "tanh", np.tanh, lambda x, y: sech_squared_p.bind(x, y), INEXACT, planes=formulas.tanh
)
asinh_p = define_unary("asinh", np.arcsinh, _asinh_slope, INEXACT, planes=formulas.asinh)
acosh_p = define_unary(
    "acosh",
    np.arccosh,
    lambda x, y: _over(1, mul(sqrt(_plus(x, -1)), sqrt(_plus(x, 1)))),
    INEXACT,
    planes=formulas.acosh,
    kind=ROOT,
)
atanh_p = define_unary("atanh", np.arctanh, _atanh_slope, INEXACT, planes=formulas.atanh, kind=POLE)
atan2_p = define("atan2", np.arctan2, FLOAT, _atan2_tangent)
hypot_p = define("hypot", np.hypot, FLOAT, hypot_tangent)


# The strict functions.

pow_ = pow_p.bind
sqrt, cbrt, exp, exp2, expm1 = sqrt_p.bind, cbrt_p.bind, exp_p.bind, exp2_p.bind, expm1_p.bind
log, log2, log10, log1p = log_p.bind, log2_p.bind, log10_p.bind, log1p_p.bind
sin, cos, tan, atan2, hypot = sin_p.bind, cos_p.bind, tan_p.bind, atan2_p.bind, hypot_p.bind
asin, acos, atan = asin_p.bind, acos_p.bind, atan_p.bind
sinh, cosh, tanh = sinh_p.bind, cosh_p.bind, tanh_p.bind
asinh, acosh, atanh = asinh_p.bind, acosh_p.bind, atanh_p.bind
