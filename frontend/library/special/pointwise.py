"""What the special functions that are composites share.

Each is a formula in float64, written with operators and `where`. It computes all of its pieces for
every element, so that it vectorises, and it can be differentiated as it stands. That is why it
takes a modulus or a bound with `where`: `abs` and `minimum` have no slope or half of one at a tie.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.api.functions import is_uncompiled
from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.control import custom
from tensmith.frontend.graph import Graph
from tensmith.frontend.library.special.coefficients import FITS
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.ops.manipulation import ravel
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_real,
    as_strong,
    as_value,
    broadcast_values,
    cast,
    common_shape,
    dtype_of,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.links import SLOPE, link
from tensmith.frontend.primitives.shape import full_like, reshape
from tensmith.frontend.tracing import Value, trace_closed, type_of
from tensmith.frontend.transforms.forward import is_inexact, or_zeros, push_forward
from tensmith.frontend.transforms.lists import cut

Formula: TypeAlias = Callable[..., Value]
# By the position of an argument, `slope(result, *arguments)`.
Slopes: TypeAlias = Mapping[int, Formula]

# A longer polynomial pairs its terms first, which shortens the chain of dependent operations.
_LONGEST_CHAIN = 5


def magnitude(x: Value) -> Value:
    """Return `abs(x)`, with the slope 1 at 0."""
    return where(x < 0, -x, x)


def at_most(x: Value, bound: float) -> Value:
    """Cap `x`. NaN stays NaN."""
    return where(x > bound, bound, x)


def at_least(x: Value, bound: float) -> Value:
    """Raise `x` to `bound`. NaN stays NaN."""
    return where(x < bound, bound, x)


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """Evaluate a polynomial whose coefficients run from the lowest power up."""
    if len(coefficients) > _LONGEST_CHAIN:
        pairs = [polynomial(x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
        return polynomial(x * x, pairs)
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def fitted(name: str, x: Value) -> Value:
    """Evaluate the polynomial or the rational function that is stored under `name`."""
    numerator, *denominator = (polynomial(x, row) for row in FITS[name, 64])
    return numerator / denominator[0] if denominator else numerator


def in_lanes(function: Formula, *values: Value) -> Value:
    """Apply a function of scalars to each element, so that its loops run in vector registers."""
    values = tuple(broadcast_values(*values))
    return reshape(vmap(function)(*map(ravel, values)), shape_of(values[0]))


def partial_derivative(formula: Formula, values: Sequence[Value], position: int) -> Value:
    """Return the slope of each element of `formula(*values)` in one argument, by forward mode."""
    graph = trace_closed(lambda *xs: [formula(*xs)], map(type_of, values))
    seeds = [full_like(x, 1) if i == position else None for i, x in enumerate(values)]
    _, [slope] = push_forward(graph, values, seeds)
    return or_zeros(slope, graph.output_types[0])


def with_slopes(
    formula: Formula, values: Sequence[Value], slopes: Slopes, kind: str = SLOPE, order: int = 1
) -> Value:
    """Return `formula(*values)`, of which reverse mode stores the slopes and nothing else.

    A slope that is not given is the formula's own. Slopes are traced only when they are needed.
    Their `kind` is `ROOT` or `POLE` if one is infinite somewhere; see `links`.
    """
    shape = common_shape(*map(shape_of, values))
    if is_uncompiled(values):
        with np.errstate(all="ignore"):
            return np.asarray(formula(*values))
    types = [type_of(x) for x in values]
    varied = [i for i, type in enumerate(types) if is_inexact(type)]

    def rule(*operands: Value) -> list[Value]:
        primals, tangents = cut(operands, len(types))
        result = with_slopes(formula, primals, slopes, kind, order + 1)
        terms = []
        for i, tangent in zip(varied, tangents, strict=True):
            given = slopes.get(i)
            slope = given(result, *primals) if given else partial_derivative(formula, primals, i)
            terms.append(link(stretch(tangent, shape), stretch(slope, shape), kind, result))
        return [result, ew.add_tangents(*terms)]

    def build() -> Graph:
        return trace_closed(rule, [*types, *(types[i] for i in varied)]).pruned()

    body = trace_closed(lambda *xs: [formula(*xs)], types)
    names = sizes.names(size for type in types for size in type.shape)
    return custom.custom_jvp(values, body, custom.Rule(build, order, names), 0)[0]


def real_function(
    formula: Formula, *arguments: ArrayLike, slopes: Slopes | None = None, kind: str = SLOPE
) -> Value:
    """Apply a formula to real arguments in float64, and round to the dtype that they promote to."""
    dtype = dtype_of(as_real(promote_inexact(*arguments)[0]))
    values = [as_strong(cast(x, np.float64)) for x in promote_inexact(*arguments)]
    return cast(with_slopes(formula, values, slopes or {}, kind), dtype)


def is_complex(x: ArrayLike) -> bool:
    """Tell whether an argument is complex."""
    return ew.is_complex(as_value(x))


def complex_function(formula: Formula, z: ArrayLike, slopes: Slopes | None = None) -> Value:
    """Do what `real_function` does, for a holomorphic formula of one argument."""
    (value,) = promote_inexact(z)
    result = with_slopes(formula, [as_strong(cast(value, np.complex128))], slopes or {})
    return cast(result, ew.complex_dtype(dtype_of(value)))
