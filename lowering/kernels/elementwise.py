"""What each elementwise primitive does to a scalar or a vector, and roughly what that costs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.tracing import find_primitive
from tensmith.frontend.transforms.costs import element_cost
from tensmith.lowering.codegen.accumulators import extreme, multiply
from tensmith.lowering.codegen.builder import Builder, Number, Value, kernel
from tensmith.lowering.codegen.interleaved import join
from tensmith.lowering.kernels.elementary import FUNCTIONS

# What a long function takes for one vector. It is less than the graph's cost model says, because
# the steps of neighbouring vectors overlap.
COSTLY = 16


def _sign(k: Builder, x: Value) -> Number:
    below = k.select(x < 0, k.constant(-1, x.dtype), k.select(x == 0, 0, x))
    return k.select(x > 0, 1, below)


def _divmod(k: Builder, a: Value, b: Value) -> tuple[Number, Number]:
    """Divide integers as NumPy does. The two divisors that trap never reach the CPU."""
    if a.dtype.kind == "u":
        safe = k.select(b == 0, 1, b)
        return k.select(b == 0, 0, a // safe), a % safe
    safe = k.select((b == 0) | (b == -1), 1, b)
    rest = a % safe
    behind = (rest != 0) & ((rest ^ safe) < 0)
    quotient = k.select(b == -1, -a, a // safe - behind.astype(a.dtype))
    return k.select(b == 0, 0, quotient), k.select(behind, rest + safe, rest)


def _shift(k: Builder, a: Value, b: Value, *, left: bool) -> Number:
    last = 8 * a.dtype.itemsize - 1
    within = b.view(f"u{b.dtype.itemsize}") <= last
    count = k.select(within, b, last)
    shifted = a << count if left else a >> count
    return shifted if a.dtype.kind == "i" and not left else k.select(within, shifted, 0)


@kernel()
def _whole_power(k: Builder, base: Value, exponent: Value) -> Number:
    bits = k.variable(exponent.view(f"u{exponent.dtype.itemsize}"))
    square, result = k.variable(base), k.variable(1, base.dtype, base.lanes)
    with k.forever():
        k.leave((bits.value == 0).all())
        result.value = k.select(bits.value & 1 != 0, result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
    return k.select((exponent < 0) & (base != 1) & (base != -1), 0, result.value)


def _integer_pow(k: Builder, x: Value, *, exponent: int) -> Number:
    if exponent < 0 and x.dtype.kind != "f":
        # Only the parity of a negative exponent matters.
        return _whole_power(k, *k.match(x, -1 if exponent % 2 else -2))
    result = k.constant(1, x.dtype) if exponent == 0 else x
    # Square for each bit after the leading one, and multiply by `x` where it is set.
    for bit in f"{abs(exponent):b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    if x.dtype.kind != "f":
        return result
    return 1 / result if exponent < 0 else result.rounded()


def _index_in_range(k: Builder, index: Value, highest: Value, mended: Callable[[], Any]) -> Number:
    """Return an index, which is `mended` unless it is from 0 to `highest`.

    That is seldom needed, and a load waits for no branch that the CPU predicts.
    """
    if index.lanes > 1 or highest.lanes > 1:
        return mended()
    result = k.variable(index)
    with k.when(index.view("u8") > highest.view("u8"), rare=True):
        result.value = mended()
    return result.value


def _wrapped(k: Builder, index: Value, size: Value) -> Number:
    return _index_in_range(k, index, size - 1, lambda: k.select(index < 0, index + size, index))


def _clamped(k: Builder, index: Value, highest: Value) -> Number:
    return _index_in_range(k, index, highest, lambda: k.minimum(k.maximum(index, 0), highest))


def _plain(function: Callable[..., Number]) -> Callable[..., Number]:
    return lambda k, *operands: function(*operands)


OPERATIONS: dict[str, Callable[..., Number]] = {
    **{
        name: _plain(getattr(operator, f"__{name}__"))
        for name in "add sub neg abs eq ne lt le and or xor".split()
    },
    "mul": _plain(multiply),
    "fma": Builder.fma,
    "div": _plain(operator.truediv),
    "not": _plain(operator.invert),
    "sqrt": _plain(Value.sqrt),
    "copysign": _plain(Value.copysign),
    "scale": lambda k, a, b: k.select((a != 0) & (b != 0), multiply(a, b), 0),
    "max": functools.partial(extreme, largest=True),
    "min": functools.partial(extreme, largest=False),
    "sign": _sign,
    "within": lambda k, index, highest: index,
    "wrapped": _wrapped,
    "clamped": _clamped,
    "select": Builder.select,
    "shift_left": functools.partial(_shift, left=True),
    "shift_right": functools.partial(_shift, left=False),
    "integer_pow": _integer_pow,
    "convert": lambda k, x, *, dtype: x.astype(dtype),
    "bitcast": lambda k, x, *, dtype: x.view(dtype),
}
_ON_INTEGERS: dict[str, Callable[..., Number]] = {
    "floor_divide": lambda k, a, b: _divmod(k, a, b)[0],
    "remainder": lambda k, a, b: _divmod(k, a, b)[1],
    "pow": lambda k, a, b: _whole_power(k, *k.match(a, b)),
}


def is_elementwise(name: str) -> bool:
    return name in OPERATIONS or name in _ON_INTEGERS or name in FUNCTIONS


@functools.cache
def cost(name: str) -> float:
    """Return about how many cycles one vector takes."""
    return 1 if name == "fma" else min(element_cost(find_primitive(name)), COSTLY)


def apply(k: Builder, name: str, operands: Sequence[Value], params: Mapping[str, Any]) -> Number:
    """Emit one operation."""
    if name in OPERATIONS:
        return OPERATIONS[name](k, *operands, **params)
    if operands[0].dtype.kind != "f":
        return _ON_INTEGERS[name](k, *operands)
    operands = k.match(*operands)
    lanes, width = operands[0].lanes, k.target.lanes(operands[0].dtype)
    if lanes in (1, width, 2 * width):
        return FUNCTIONS[name](k, *operands, **params)
    # These functions are long, so the module has each for a few numbers of lanes only.
    parts = []
    for first in range(0, lanes, width):
        picks = np.minimum(np.arange(first, first + width), lanes - 1).tolist()
        parts.append(FUNCTIONS[name](k, *(x.shuffle(picks) for x in operands), **params))
    return join(parts).shuffle(range(lanes))


def is_costly(name: str) -> bool:
    """Tell whether an operation is a long function."""
    return name in FUNCTIONS and cost(name) > 1
