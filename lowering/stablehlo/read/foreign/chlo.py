"""CHLO, the dialect of the functions that StableHLO lacks.

A text may hold one as an operation, as a composite, or as a custom call of MHLO's name for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import StableHLOError
from tensmith.frontend.library.special import i1e
from tensmith.frontend.ops.manipulation import broadcast_arrays
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import special
from tensmith.frontend.primitives.shape import full_like, reshape
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign.bits import multiply_high
from tensmith.lowering.stablehlo.read.foreign.origins import literal
from tensmith.lowering.stablehlo.read.rules import reads, reads_composite, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation


def _zeta(s: Value, q: Value) -> Value:
    """Sum `(q + k) ** -s` over k: some terms, then the Euler-Maclaurin formula for the rest."""
    dtype = type_of(s).dtype
    s, q = e.convert(s, np.float64), e.convert(q, np.float64)
    far = q + special.ZETA_TERMS
    term, corrections = s / far, far / (s - 1) + 0.5
    for j, bernoulli in enumerate(special.bernoulli_numbers(special.ZETA_TERMS), 1):
        corrections = corrections + term * float(bernoulli / math.factorial(2 * j))
        term = term * (s + (2 * j - 1)) * (s + 2 * j) / (far * far)
    total = e.scale(far**-s, corrections)
    for k in reversed(range(special.ZETA_TERMS)):
        total = total + (q + k) ** -s
    nan, inf = full_like(s, np.nan), full_like(s, np.inf)
    at_pole = (q <= 0) & (q == e.floor(q))
    total = e.select(at_pole, e.select(s % 2 == 0, inf, nan), total)
    return e.convert(e.select(s > 1, total, e.select(s == 1, inf, nan)), dtype)


def _polygamma(order: Value, x: Value) -> Value:
    fixed = literal(order)
    if fixed in range(special.MAX_ORDER + 1):
        return special.polygamma(x, int(fixed))
    order = e.stop_gradient(order)
    value = (2 * (order % 2) - 1) * e.exp(special.gammaln(order + 1)) * _zeta(order + 1, x)
    value = e.select(order == 0, special.digamma(x), value)
    return e.select((order >= 0) & (order == e.floor(order)), value, full_like(x, np.nan))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{
        name: getattr(e, name)
        for name in "acos acosh asin asinh atan atanh conj cosh sinh tan".split()
    },
    "bessel_i1e": i1e,
    "digamma": special.digamma,
    "erf": special.erf,
    "erf_inv": special.erfinv,
    "erfc": special.erfc,
    "is_inf": lambda x: e.eq(e.abs_(x), full_like(x, np.inf)),
    "is_neg_inf": lambda x: e.eq(x, full_like(x, -np.inf)),
    "is_pos_inf": lambda x: e.eq(x, full_like(x, np.inf)),
    "lgamma": special.gammaln,
    "mulhi": multiply_high,
    "next_after": e.nextafter,
    "polygamma": _polygamma,
    "square": lambda x: e.integer_pow(x, 2),
    "zeta": _zeta,
}

# With "broadcast_" before it, each of these is an operation that first broadcasts its operands.
_BROADCASTING = (
    "add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power "
    "remainder select shift_left shift_right_arithmetic shift_right_logical subtract xor zeta"
).split()


def _register(name: str, function: Callable[..., Value]) -> None:
    @reads(f"chlo.{name}")
    @reads_composite(f"chlo.{name}")
    @reads_custom_call(f"mhlo.{name}")
    def rule(operation: Operation) -> Value:
        return function(*operation.operands)


for _name, _function in _FUNCTIONS.items():
    _register(_name, _function)


@reads_custom_call("cpu_lgamma_ffi", "cpu_digamma_ffi")
def _gamma_function(operation: Operation) -> Value:
    """JAX 0.12 calls these in place of CHLO's. A second operand is a symbolic shape."""
    return _FUNCTIONS[operation.attribute("call_target_name").split("_")[1]](operation.operands[0])


def _broadcast_together(operation: Operation) -> list[Value]:
    """Broadcast as NumPy does, unless the operation says which axes the shorter operand has."""
    operands, axes = operation.operands, operation.attribute("broadcast_dimensions")
    rank = max(type_of(x).ndim for x in operands)
    aligned = []
    for x in operands:
        own = type_of(x).shape
        places = axes if axes and len(own) < rank else range(rank - len(own), rank)
        extents = dict(zip(places, own, strict=True))
        if list(places) != sorted(extents):
            raise StableHLOError(f"the broadcast_dimensions {places} do not rise")
        aligned.append(reshape(x, [extents.get(axis, 1) for axis in range(rank)]))
    return list(broadcast_arrays(*aligned))


@reads(*(f"chlo.broadcast_{name}" for name in _BROADCASTING))
def _broadcasting(operation: Operation) -> Any:
    name = operation.name.removeprefix("chlo.broadcast_")
    operation.operands = _broadcast_together(operation)
    operation.name = f"chlo.{name}" if name in _FUNCTIONS else f"stablehlo.{name}"
    return reads.apply(operation.name, operation)


@reads("chlo.constant_like")
def _constant_like(operation: Operation) -> Value:
    return full_like(operation.operands[0], operation.attribute("value"))
