"""The products of the chain rule, and the marks that derivatives leave for later derivatives.

A tangent rule multiplies by a slope with `link`, which says what kind of slope it is. Only the
whole derivative shows what `0 * inf` means there, so `transforms/singular.py` picks the product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.definition import (
    FLOAT,
    INEXACT,
    composite,
    first_operand,
    register,
)
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.tracing import Linear, Primitive, Value, find_primitive

# A link is `tangent * slope`. Its third operand, the witness, is a value that tells more about the
# slope's zeros or infinities. What it tells depends on the kind of link, and rules make these:

# The slope is not finite only where the result is not. It is 0 where the witness is.
FACTOR = "factor"
# The slope is a cotangent, whose zeros hold nearby too where the witness is 0.
COTANGENT = "cotangent"
# The slope is any function of the operands. There is no use for the witness.
SLOPE = "slope"
# The slope is infinite at some points. The witness is the result of the operation, which there is
# finite for a ROOT, as `sqrt(0)` is, and infinite for a POLE, as `log(0)` is.
ROOT, POLE = "root", "pole"
# The kinds that survive transposition. Behind a WEAK link, a zero cotangent may be one half of
# `0 * inf`, unless the witness is 0. A STEEP link is where the infinity would be.
WEAK, STEEP = "weak", "steep"


def _strict(name: str) -> Callable[..., Value]:
    """Return a primitive of `elementwise`, whose rules are written with this module."""
    return lambda *operands: find_primitive(name).bind(*operands)


_add, _eq, _lt, _mul, _scale, _select = map(_strict, "add eq lt mul scale select".split())
_stop_gradient = _strict("stop_gradient")


def _conj(x: Value) -> Value:
    return find_primitive("conj").bind(x) if x.dtype.kind == "c" else x


def _sum(a: Value | None, b: Value | None) -> Value | None:
    return b if a is None else a if b is None else _add(a, b)


def _link_tangent(dt: Value, ds: Value, _: Value, t: Value, s: Value, *__: Any, kind: str) -> Any:
    return _sum(None if dt is None else _scale(dt, s), None if ds is None else _scale(ds, t))


def _link_transpose(cotangent: Value, t: Linear, s: Value, witness: Value, *, kind: str) -> Any:
    if kind in (WEAK, STEEP):
        return [link(cotangent, _conj(s), kind, witness), None, None]
    return [_scale(cotangent, _conj(s)), None, None]


link_p = composite(
    "link",
    lambda t, slope, witness, *, kind: _scale(t, slope),
    INEXACT,
    _link_tangent,
    _link_transpose,
    is_linear=lambda linear, *, kind: not any(linear[1:]),
    cost=2,
)


def link(t: Value, slope: Value, kind: str = SLOPE, witness: Value | None = None) -> Value:
    """Multiply a tangent by a slope of some kind. The witness is by default the slope."""
    return link_p.bind(t, slope, slope if witness is None else witness, kind=kind)


# The products that take the place of links. Their own derivatives say what was known of the zeros.


def _gate(a: Value, b: Value, *, both: bool) -> Value:
    zero = full_like(a, 0)
    return _scale(a, b) if both else _select(_eq(a, zero), zero, _mul(a, b))


def _gate_tangent(da: Value, db: Value, a: Value, b: Value, result: Value, *, both: bool) -> Value:
    along_a = None if da is None else link(da, b, ROOT, result)
    if along_a is not None and both:
        along_a = _select(_eq(b, full_like(b, 0)), _scale(da, b), along_a)
    return _sum(along_a, None if db is None else gate(a, db, both=both))


def _gate_transpose(cotangent: Value, a: Value, b: Value, *, both: bool) -> list[Value | None]:
    if isinstance(a, Linear):
        return [gate(cotangent, _conj(b)), None]
    return [None, _scale(cotangent, _conj(a))]


gate_p = composite(
    "gate",
    _gate,
    INEXACT,
    _gate_tangent,
    _gate_transpose,
    is_linear=lambda linear, **_: not all(linear),
    cost=2,
)


def gate(t: Value, slope: Value, *, both: bool = False) -> Value:
    """Multiply by a slope that may be infinite. That is 0 where `t` is, or with `both` either."""
    return gate_p.bind(t, slope, both=both)


def _pullback_tangent(
    dc: Value, ds: Value, _: None, c: Value, s: Value, weak: Value, __: Value
) -> Value:
    witness = _stop_gradient(_select(weak, full_like(c, 1), c))
    return _sum(
        None if dc is None else gate(dc, s, both=True),
        None if ds is None else link(ds, c, COTANGENT, witness),
    )


# `scale(cotangent, slope)`, with the mask of the places where a zero cotangent is a weak one.
pullback_p = composite(
    "pullback",
    lambda cotangent, slope, weak: _scale(cotangent, slope),
    INEXACT,
    _pullback_tangent,
    type_rule=lambda cotangent, slope, weak: cotangent,
    cost=2,
)


def _doubt_transpose(cotangent: Value, x: Linear, mask: Value) -> list[Value | None]:
    return [_scale(cotangent, doubt(full_like(cotangent, 1), mask)), None]


doubt_p = composite(
    "doubt",
    lambda x, mask: _select(mask, full_like(x, math.nan), x),
    INEXACT,
    lambda t, _, x, mask, y: doubt(t, mask),
    _doubt_transpose,
    type_rule=lambda x, mask: x,
    cost=1,
)


def doubt(x: Value, mask: Value) -> Value:
    """Return `x`, but NaN where the mask is set. So are its derivatives."""
    return doubt_p.bind(x, mask)


def _borrow_type(value: Type, *surrogates: Type) -> Type:
    assert all((x.ndim, x.dtype) == (value.ndim, value.dtype) for x in surrogates), surrogates
    return value


borrow_p: Primitive = register(
    "borrow",
    _borrow_type,
    lambda value, *surrogates: value,
    lambda _, t, *__: t,
    None,
    differentiated=lambda value, first, *later: borrow_p.bind(value, *later or [first]),
    expansion=first_operand,
    cost=0,
)


def borrow(value: Value, *surrogates: Value) -> Value:
    """Return `value`, with the derivative of a surrogate, which compiled code never computes.

    Each differentiation takes the next of the surrogates, until it comes to the last.
    """
    return borrow_p.bind(_stop_gradient(value), *surrogates)


def _share(loser: Value, winner: Value) -> Value:
    tie = _select(_eq(loser, winner), full_like(loser, 0.5), full_like(loser, 0))
    return _select(_lt(loser, winner), full_like(loser, 1), tie)


def share(loser: Value, winner: Value) -> Value:
    """Return the slope of `max` or `min`: 1 where `loser < winner`, a half at a tie, or else 0."""
    return kink_p.bind(loser, winner, part="share")


def kink_formula(*operands: Value, part: str) -> Value:
    """Return what a `kink` node computes."""
    return _share(*operands) if part == "share" else find_primitive(part).bind(*operands)


def _kink_tangent(*arguments: Value, part: str) -> Value | None:
    if part in ("share", "sign"):
        return None
    count = len(arguments) // 2
    rule = find_primitive(part).jvp
    assert rule is not None
    return rule(arguments[count:-1], arguments[:count])[1]


# A real "abs", "max" or "min" that has been differentiated, or its slope, "sign" or "share". A
# further derivative takes all of these from one side of a tie; see `transforms/kinks.py`.
kink_p = composite("kink", kink_formula, FLOAT, _kink_tangent, cost=2)
