"""Rules of `simplify` for arithmetic.

A rule gives the same values as IEEE arithmetic, but for what gradients rely on: `scale` by a
constant, and adding to a part of an array, may change the sign of a zero; a sparse scatter adds
its updates to the other term of a sum one by one; and a small whole power becomes products.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type, Var, made_by
from tensmith.frontend.transforms.windows import is_update
from tensmith.lowering.passes.rewrites import (
    FOLD_READ_LIMIT,
    Builder,
    Rule,
    constant_of,
    full,
    rewrite_rule,
    splat,
)

# Repeated multiplication is as accurate as `pow` must be only up to this exponent.
MAX_FLOAT_EXPONENT = 4
# Integer powers are exact. Past this exponent they overflow, unless the base is -1, 0 or 1.
MAX_INTEGER_EXPONENT = 63


def _add_part(b: Builder, name: str, x: Var, part: Var) -> Var | None:
    """Turn `x + update(zeros, u)` into an update of `x`, which can then happen in place."""
    node = part.node
    if node is None or not is_update(node) or splat(node.operands[0]) != 0:
        return None
    _, update, *indices = node.operands

    def combined(old: Var) -> Var:
        return update if name == "add" and splat(old) == 0 else b.emit(name, old, update)

    written, whole = sizes.estimate(update.type.size), sizes.estimate(x.type.size)
    if made_by(part, "update_slice"):
        # Windows that cover most of an array, as a stencil's do, are better added in one pass.
        if 2 * written > whole:
            return None
        old = b.emit("slice", x, shape=update.type.shape, **node.params)
        return b.emit("update_slice", x, combined(old), **node.params)
    if made_by(part, "dynamic_update_slice"):
        old = b.emit("dynamic_slice", x, *indices, shape=update.type.shape)
        return b.emit("dynamic_update_slice", x, combined(old), *indices)
    # Many small updates keep their accuracy only if they are summed before they meet `x`.
    mode = node.params["mode"]
    if written <= whole and (mode == "add" or (mode == "set" and indices[0].type.size == 1)):
        update = update if name == "add" else b.emit("neg", update)
        return b.emit("scatter", x, update, *indices, mode="add")
    return None


def _is_neutral(value: Any, *, negative: bool) -> bool:
    """Tell whether `value` is an integer 0, or the real zero of that sign."""
    if value is None or value != 0 or value.dtype.kind == "c":
        return False
    return value.dtype.kind != "f" or bool(np.signbit(value)) == negative


@rewrite_rule("add")
def _add(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    for first, second in ((x, y), (y, x)):
        if _is_neutral(splat(second), negative=True):
            return first
        if node := made_by(second, "neg"):
            return b.emit("sub", first, node.operands[0])
    return _add_part(b, "add", x, y) or _add_part(b, "add", y, x)


@rewrite_rule("sub")
def _sub(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    if _is_neutral(splat(y), negative=False):
        return x
    if node := made_by(y, "neg"):
        return b.emit("add", x, node.operands[0])
    return _add_part(b, "sub", x, y)


@rewrite_rule("mul")
def _mul(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    for first, second in ((x, y), (y, x)) if result.dtype.kind != "c" else ():
        value = splat(second)
        if value == 1:
            return first
        if value == -1:
            return b.emit("neg", first)
        if value == 0 and result.dtype.kind != "f":
            return second
    return None


@rewrite_rule("scale")
def _scale(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    if x is y or result.dtype.kind in "iu":
        return b.emit("mul", x, y)
    for first, second in ((x, y), (y, x)):
        if splat(second) == 0:
            return full(b, result, 0)
        value = constant_of(second)
        if value is not None and value.size <= FOLD_READ_LIMIT:
            if np.all(np.isfinite(value) & (value != 0)):
                return b.emit("mul", first, second)
    return None


@rewrite_rule("div")
def _div(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    """Multiply by the reciprocal of a power of two, which is exact if both are normal numbers."""
    value = splat(y) if result.dtype.kind == "f" else None
    if value is None or abs(math.frexp(value)[0]) != 0.5:
        return None
    tiny = np.finfo(result.dtype).tiny
    return b.emit("mul", x, full(b, result, 1 / value)) if tiny <= abs(value) <= 1 / tiny else None


@rewrite_rule("pow")
def _pow(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    value = splat(y)
    is_inexact = result.dtype.kind in "fc"
    exponents = range(-1, MAX_FLOAT_EXPONENT + 1) if is_inexact else range(MAX_INTEGER_EXPONENT + 1)
    if value is None or value.item() not in exponents:
        return None
    return b.emit("integer_pow", x, exponent=int(value.real))


@rewrite_rule("integer_pow")
def _integer_pow(b: Builder, result: Type, x: Var, *, exponent: int) -> Var | None:
    if exponent == 2:
        return b.emit("mul", x, x)
    if exponent == 1:
        return x
    return full(b, result, 1) if exponent == 0 else None


def _involution(name: str) -> Rule:
    return lambda b, result, x: node.operands[0] if (node := made_by(x, name)) else None


def _plane(index: int) -> Rule:
    return lambda b, result, x: node.operands[index] if (node := made_by(x, "complex")) else None


def _logic(*, absorbing: bool) -> Rule:
    """Make the rule of `and` or `or`. An `absorbing` operand is the result, whatever the other."""

    def rule(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
        for first, second in ((x, y), (y, x)) if result.dtype.kind == "b" else ():
            if (value := splat(second)) is not None:
                return second if value == absorbing else first
        return x if x is y else None

    return rule


rewrite_rule("neg")(_involution("neg"))
rewrite_rule("not")(_involution("not"))
rewrite_rule("conj")(_involution("conj"))
rewrite_rule("real")(_plane(0))
rewrite_rule("imag")(_plane(1))
rewrite_rule("and")(_logic(absorbing=False))
rewrite_rule("or")(_logic(absorbing=True))


@rewrite_rule("select")
def _select(b: Builder, result: Type, pred: Var, on_true: Var, on_false: Var) -> Var | None:
    if (value := splat(pred)) is not None:
        return on_true if value else on_false
    if node := made_by(pred, "not"):
        return b.emit("select", node.operands[0], on_false, on_true)
    return on_true if on_true is on_false else None


@rewrite_rule("select")
def _extreme(b: Builder, result: Type, pred: Var, on_true: Var, on_false: Var) -> Var | None:
    """Python's `min` and `max` of integers are NumPy's, whose limits can be worked out."""
    less = made_by(pred, "lt") or made_by(pred, "le")
    if less is None or result.dtype.kind not in "iu" or {*less.operands} != {on_true, on_false}:
        return None
    return b.emit("min" if less.operands[0] is on_true else "max", on_true, on_false)


@rewrite_rule("lt")
def _flag_as_index(b: Builder, result: Type, x: Var, y: Var) -> Var | None:
    """`0 < int(flag)` is the flag. A branch that becomes a select tests its index so."""
    node = made_by(y, "convert")
    is_flag = node is not None and node.operands[0].type == result
    return node.operands[0] if node and is_flag and splat(x) == 0 else None


@rewrite_rule("convert")
def _convert(b: Builder, result: Type, x: Var, *, dtype: Any) -> Var | None:
    node = made_by(x, "convert")
    if node is None:
        return None
    first, middle = node.operands[0].type.dtype, x.type.dtype
    # NumPy calls int64 to float64 safe, but it rounds.
    rounds = first.kind in "iu" and first.itemsize == 8 and middle.kind in "fc"
    exact = np.can_cast(first, middle) and not rounds
    return b.emit("convert", node.operands[0], dtype=dtype) if exact else None
