"""Traced Python integers where they meet arrays. They are int64, and Python's have no width."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import sizes, source
from tensmith.frontend.ops.ranges import range_of
from tensmith.frontend.ops.value_checks import refuse_where
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.tracing import Tracer, Value, make_tracer

# These operations ask for an integer's low bits, so one that does not fit is no mistake.
WRAPPING_OPERATIONS = ("astype", "random.")
# A power is looked for behind this many of Python's own operators.
_POWER_DEPTH = 6
_ARITHMETIC = ("pow", "shift_left", "mul", "add", "sub", "neg")


def is_python_integer(x: Any) -> bool:
    """Tell whether `x` is traced, and stands for a Python `int`."""
    return isinstance(x, Tracer) and x.weak and x.type.dtype == np.int64 and not x.type.shape


def _operands(x: Tracer, depth: int) -> tuple[Any, list[Tracer]]:
    """Return the arithmetic primitive that made `x`, in whichever scope, and its operands."""
    var, scope = x.read(), x.scope
    if scope is not None and (outer := scope.outer(var)) is not None:
        return _operands(outer, depth)
    if var.node is None or not depth or var.node.primitive.name not in _ARITHMETIC:
        return None, []
    return var.node.primitive, [make_tracer(operand, scope) for operand in var.node.operands]


def with_powers_in_floats(x: Tracer, depth: int = _POWER_DEPTH) -> Value:
    """Return a Python integer on its way to a float, with `2**-k` and `2**64` as Python has them.

    Which type Python gives a power depends on its value, so that is settled only where it is used.
    A shift is a power too.
    """
    primitive, operands = _operands(x, depth)
    values = [with_powers_in_floats(operand, depth - 1) for operand in operands]
    is_power = primitive in (strict.pow_p, strict.shift_left_p)
    if not is_power and all(y.dtype.kind == "i" for y in values):
        return x
    floats = [strict.convert(y, np.float64) for y in values]
    if primitive is strict.shift_left_p:
        return strict.mul(floats[0], strict.exp2(floats[1]))
    return primitive.bind(*floats)


def _powers(x: Tracer, depth: int = _POWER_DEPTH) -> Iterator[list[Tracer]]:
    """Yield the base and the exponent of each power that `x` is made from."""
    primitive, operands = _operands(x, depth)
    if primitive is not None and primitive.name == "pow":
        yield operands
    for operand in operands:
        yield from _powers(operand, depth - 1)


def _surely_fits(base: Tracer, exponent: Tracer) -> bool:
    """Tell whether the ranges of its operands keep a power whole, and within int64."""
    (least, most), (low, high) = range_of(base), range_of(exponent)
    if low is None or not sizes.known(0, low):
        return False
    if not (isinstance(least, int) and isinstance(most, int) and isinstance(high, int)):
        return False
    return bool(max(-least, most) ** min(high, 64) < 2**63)


def check_whole(x: Tracer) -> None:
    """Refuse a Python integer that stays one, if a power in it is no int64 in Python."""
    for base, exponent in _powers(x):
        if not _surely_fits(base, exponent):
            refuse_where(
                lambda a, k: (k < 0) | (abs(a * 1.0) ** k >= 2.0**63),
                DTypeError,
                "the power {} ** {} is no 64-bit integer; write its base as a float, as 2.0",
                base,
                exponent,
            )


def check_fits(x: Tracer, dtype: np.dtype[Any]) -> None:
    """Refuse a Python integer that the integers of `dtype` which it meets cannot hold."""
    running = source.current.source
    if running is not None and running.operation.startswith(WRAPPING_OPERATIONS):
        return
    check_whole(x)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = range_of(x)
    fits_below = low is not None and sizes.known(least, low)
    fits_above = dtype == np.uint64 or high is not None and sizes.known(high, most)
    if not (fits_below and fits_above):
        refuse_where(
            lambda n: (n < least) | (n > min(most, np.iinfo(np.int64).max)),
            DTypeError,
            f"the Python integer {{}} does not fit the {dtype} values that it meets; "
            "widen those with astype",
            x,
        )
