"""Norms of vectors and matrices. None overflows or underflows unless its result does."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend.api.custom import custom_jvp
from tensmith.frontend.library.linalg.operands import matrices
from tensmith.frontend.library.linalg.spectral import svdvals
from tensmith.frontend.ops import elementwise as ops
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    Axes,
    cast,
    dtype_of,
    normalise_axes,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.squares import mark_norm
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape
from tensmith.frontend.primitives.links import link
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Tracer, Value

__all__ = ["matrix_norm", "norm", "vector_norm"]


def _spread(reduced: Value, x: Value, axes: Sequence[int]) -> Value:
    return shape.broadcast(reduced, shape_of(x), shape.other_axes(x.ndim, axes))


def _restore(reduced: Value, x: Value, axes: Sequence[int]) -> Value:
    return shape.reshape(reduced, [1 if i in axes else n for i, n in enumerate(shape_of(x))])


def largest(moduli: Value, axes: Sequence[int]) -> Value:
    """Return the largest of values that are not negative, or 0 if there are none."""
    # -inf ties with nothing, so it takes no share of a gradient.
    found = reductions.max(moduli, tuple(axes), initial=-math.inf)
    return ops.where(ops.less(found, 0), 0, found)


def _root_of_squares(x: Value, axes: Sequence[int]) -> Value:
    """Sum the squares at three scales, all in one pass, and keep the sum that is in range."""
    parts = [ew.real(x), ew.imag(x)] if ew.is_complex(x) else [x]

    def at_scale(factor: float) -> Value:
        terms = [part if factor == 1 else ops.multiply(part, factor) for part in parts]
        return reduce(ew.add_tangents(*(ew.mul(term, term) for term in terms)), "sum", axes)

    # Within `limit` no square that matters is lost, and `step` brings any other sum into range.
    top = np.finfo(dtype_of(x)).maxexp
    limit, step = 2.0 ** (2 * top // 3), 2.0 ** (3 * top // 5)
    total = at_scale(1)
    small, large = ops.less(total, 1 / limit), ops.greater(total, limit)
    total = ew.select(small, at_scale(step), ew.select(large, at_scale(1 / step), total))
    unit = ops.where(small, 1 / step, ops.where(large, step, shape.full_like(total, 1)))
    return ew.mul(ew.sqrt(total), unit)


def _euclidean(x: Value, axes: Sequence[int]) -> Value:
    @custom_jvp
    def length(x: Value) -> Value:
        return _root_of_squares(x, axes)

    @length.defjvp
    def length_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
        (x,), (dx,) = primals, tangents
        result = length(x)
        divisor = _spread(ew.one_for_zero(result), x, axes)
        parts = (ew.real, ew.imag) if ew.is_complex(x) else (ew.real,)
        along = (link(part(dx), ew.div(part(x), divisor)) for part in parts)
        return result, ew.length_tangent(reduce(ew.add_tangents(*along), "sum", axes), result)

    return mark_norm(length(x), axes)


def _vector_norm(x: Value, axes: Sequence[int], order: object) -> Value:
    if isinstance(order, Tracer) or not isinstance(order, (int, float, np.integer, np.floating)):
        raise ArgumentError(
            f"the order of a vector norm must be a number known while tracing, not {order!r}"
        )
    axes, power = sorted(axes), float(order)
    if power == 2:
        return _euclidean(x, axes)
    moduli = ew.abs_(x)
    if power == 0:
        return reduce(cast(ops.not_equal(x, 0), dtype_of(moduli)), "sum", axes)
    if power == 1:
        return reduce(moduli, "sum", axes)
    extreme = largest(moduli, axes) if power > 0 else reduce(moduli, "min", axes)
    if math.isinf(power):
        return extreme
    extreme = ew.stop_gradient(extreme)
    unit = ops.where(ops.isfinite(extreme), ew.one_for_zero(extreme), 1)
    total = reduce(ops.pow(ew.div(moduli, _spread(unit, x, axes)), power), "sum", axes)
    return ew.mul(unit, ops.pow(total, 1 / power))


def _matrix_norm(x: Value, rows: int, columns: int, order: object) -> Value:
    choices = ("fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    if not isinstance(order, (str, int, float, np.number)) or order not in choices:
        raise ArgumentError(
            f"the order of a matrix norm must be 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, "
            f"not {order!r}"
        )
    if order in ("fro", "f"):
        return _euclidean(x, sorted((rows, columns)))
    if order in ("nuc", 2, -2):
        values = svdvals(
            shape.transpose(x, (*shape.other_axes(x.ndim, (rows, columns)), rows, columns))
        )
        axis = len(shape_of(values)) - 1
        if order == "nuc":
            return reduce(values, "sum", (axis,))
    else:
        summed, axis = (rows, columns) if order in (1, -1) else (columns, rows)
        values = reduce(ew.abs_(x), "sum", (summed,))
        axis -= axis > summed
    return largest(values, (axis,)) if order in (1, 2, math.inf) else reduce(values, "min", (axis,))


@array_function("linalg.vector_norm")
def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Value:
    """Return `sum(abs(x)**ord) ** (1 / ord)` over `axis`, or its limit for an infinite `ord`.

    The order 0 counts the entries that are not zero. The gradient at the zero vector is 0.

    >>> float(ts.linalg.vector_norm([3 * 2.0**600, 4 * 2.0**600]) / 2.0**600)
    5.0
    """
    (x,) = promote_inexact(x)
    axes = normalise_axes(axis, len(shape_of(x)))
    result = _vector_norm(x, axes, ord)
    return _restore(result, x, axes) if keepdims else result


@array_function("linalg.matrix_norm")
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Value:
    """Return a norm of each matrix.

    `ord` is "fro" for the root of the sum of squares, "nuc" for the sum of the singular values,
    2 for the largest of them, 1 for the largest column sum of moduli, and `inf` for the largest
    row sum. -2, -1 and `-inf` give the smallest instead.

    >>> float(ts.linalg.matrix_norm([[1.0, -2.0], [3.0, 4.0]], ord=1))
    6.0
    """
    return norm(matrices(x), "fro" if ord is None else ord, (-2, -1), keepdims)


@array_function("linalg.norm")
def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Value:
    """Return `vector_norm` over one axis or `matrix_norm` over two, as `np.linalg.norm` does.

    With neither `ord` nor `axis`, it is the root of the sum of all squares.

    >>> ts.linalg.norm([[3.0, 4.0], [5.0, 12.0]], axis=1).tolist()
    [5.0, 13.0]
    """
    (x,) = promote_inexact(x)
    axes = normalise_axes(axis, len(shape_of(x)))
    if ord is None and (axis is None or len(axes) in (1, 2)):
        result = _euclidean(x, sorted(axes))
    elif len(axes) == 1:
        result = _vector_norm(x, axes, ord)
    elif len(axes) == 2:
        result = _matrix_norm(x, axes[0], axes[1], ord)
    else:
        raise ShapeError(
            f"a norm is over one axis or two, and got {len(axes)} of the shape {shape_of(x)}; "
            "pass axis, or use vector_norm"
        )
    return _restore(result, x, axes) if keepdims else result
