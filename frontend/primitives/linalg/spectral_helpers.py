"""Strict functions on spectra, which lie along the last axis, and on their matrices of vectors."""

from __future__ import annotations

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, size_value, type_of

# Values are tied when their gap is at most (n + TIE_MARGIN) * eps times the largest. The margin
# covers the rounding errors that do not shrink with n.
TIE_MARGIN = 16


def project(a: Value, b: Value) -> Value:
    """Return `a^H @ b`."""
    *batch, i, j, k = range(type_of(a).ndim + 1)
    return dot(ew.conj(a), b, (*batch, k, i), (*batch, k, j), (*batch, i, j))


def by_column(x: Value, rows: Size) -> Value:
    """Return the matrices whose entry (i, j) is `x[j]`."""
    *batch, n = type_of(x).shape
    return sh.broadcast(x, (*batch, rows, n), (*range(len(batch)), len(batch) + 1))


def by_row(x: Value, columns: Size) -> Value:
    """Return the matrices whose entry (i, j) is `x[i]`."""
    shape = type_of(x).shape
    return sh.broadcast(x, (*shape, columns), tuple(range(len(shape))))


def spread(x: Value, shape: Shape) -> Value:
    """Broadcast along new trailing axes."""
    return sh.broadcast(x, shape, tuple(range(type_of(x).ndim)))


def fill(mask: Value, value: float, x: Value) -> Value:
    """Return `x` with the constant `value` where `mask` holds."""
    return ew.select(mask, sh.full_like(x, value), x)


def weigh(weights: Value, x: Value) -> Value:
    """Return `scale(weights, x)` for real weights and a real or complex `x`."""
    if ew.is_complex(x) and not ew.is_complex(weights):
        return ew.complex_(ew.scale(weights, ew.real(x)), ew.scale(weights, ew.imag(x)))
    return ew.scale(weights, x)


def leading(x: Value, *extents: Size) -> Value:
    """Return the first `extents` entries along the last axes."""
    old = type_of(x).shape
    shape = (*old[: -len(extents)], *extents)
    return x if shape == old else sh.slice(x, (0,) * len(shape), shape, (1,) * len(shape))


def largest(x: Value, axis: int = -1) -> Value:
    """Return the maximum along `axis` of values that are not negative: 0 if there are none."""
    shape = list(type_of(x).shape)
    shape[axis] = sizes.maximum(shape[axis], 1)
    return reduce(sh.zero_padded(x, tuple(shape)), "max", (axis % len(shape),))


def resolution(values: Value, n: Size) -> Value:
    """Return the largest gap that counts as a tie, for each matrix of order `n`."""
    top = largest(ew.abs_(ew.stop_gradient(values)))
    shape, dtype = type_of(top).shape, type_of(top).dtype
    count = spread(ew.convert(size_value(n + TIE_MARGIN), dtype), shape)
    return ew.mul(ew.mul(count, sh.full_like(top, np.finfo(dtype).eps)), top)


def is_negligible(x: Value, limit: Value) -> Value:
    """Tell where `abs(x)` is at most the `limit` of its matrix."""
    return ew.le(ew.abs_(ew.stop_gradient(x)), spread(limit, type_of(x).shape))


def reciprocal(x: Value, limit: Value, ties: str) -> Value:
    """Return `1 / x`, or what `ties` asks for where `x` is negligible."""
    tied = is_negligible(x, limit)
    inverse = ew.div(sh.full_like(x, 1), fill(tied, 1, x))
    return fill(tied, 0 if ties == "ignore" else np.nan, inverse)


def gaps_between(values: Value) -> Value:
    """Return the matrices whose entry (i, j) is `values[j] - values[i]`."""
    n = type_of(values).shape[-1]
    return ew.sub(by_column(values, n), by_row(values, n))
