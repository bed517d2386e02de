"""Convolutions and polynomials. Coefficients run from the highest power down, as in NumPy."""

from __future__ import annotations

import functools

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.creation import eye, vander
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.joining import concat, unstack
from tensmith.frontend.ops.manipulation import atleast_1d, expand_dims, flip, part, ravel
from tensmith.frontend.ops.padding import pad, sliding_window_view
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_strong,
    as_value,
    check_option,
    check_rank,
    dtype_of,
    promote,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.subscripts import read
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.primitives.elementwise import complex_dtype, squared_modulus
from tensmith.frontend.tracing import Value, concrete

__all__ = ["convolve", "correlate", "polyder", "polyfit", "polyval", "roots"]

# A filter with up to this many taps is a sum of shifted slices, which fuses into one loop.
_UNROLLED_TAPS = 16


def _convolve(a: ArrayLike, v: ArrayLike, mode: str, *, late: bool = False) -> Value:
    """With `late`, "same" rounds its start up if `v` is the longer, as `np.correlate` does."""
    check_option("mode", mode, ("full", "same", "valid"))
    signal, taps = promote(atleast_1d(a), atleast_1d(v))
    for vector in (signal, taps):
        check_rank(vector, 1, 1)
        sizes.require(1, shape_of(vector)[0], lambda: "neither vector may be empty")
    (n,), (m,) = shape_of(signal), shape_of(taps)
    short, long = sizes.minimum(n, m), sizes.maximum(n, m)
    shift = sizes.minimum(sizes.maximum(m - n, 0), 1) if late else 0
    start, count = {
        "full": (0, n + m - 1),
        "same": ((short - 1 + shift) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    if isinstance(n, int) and not sizes.known(m, n):
        signal, taps, n, m = taps, signal, m, n
    padded = strict.slice_axis(pad(signal, m - 1), 0, start, count + m - 1)

    def term(samples: Value, weights: Value, source: Value) -> Value:
        # The padding must add nothing, even where a tap is infinite.
        inside = e.logical_and(e.greater_equal(source, -start), e.less(source, n - start))
        return e.where(inside, e.multiply(samples, weights), np.zeros((), dtype_of(signal)))

    if isinstance(m, int) and m <= _UNROLLED_TAPS:
        shifted = [strict.slice_axis(padded, 0, m - 1 - j, count) for j in range(m)]
        return functools.reduce(
            e.add,
            [
                term(x, read(taps, j), e.subtract(strict.iota(count), j))
                for j, x in enumerate(shifted)
            ],
        )
    source = e.add(strict.positions((count, m), 0), e.subtract(strict.iota(m), m - 1))
    return r.sum(term(sliding_window_view(padded, m), flip(taps), source), 1, dtype_of(signal))


@array_function("convolve")
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Value:
    """Return the convolution of two vectors: "full", "same" or "valid".

    >>> ts.convolve([1, 2, 3], [1, 1])
    array([1, 3, 5, 3])
    """
    return _convolve(a, v, mode)


@array_function("correlate")
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Value:
    """Return the sums of `a[i + k] * conj(v[i])`, for the shifts `k` that `mode` selects.

    >>> ts.correlate([1, 2, 3], [1, 10])
    array([21, 32])
    """
    return _convolve(a, e.conj(flip(v)), mode, late=True)


@array_function("polyval")
def polyval(p: ArrayLike, x: ArrayLike) -> Value:
    """Evaluate the polynomial whose coefficients `p` run from the highest power down.

    >>> ts.polyval([1, 0, -2], 3)
    array(7)
    """
    coefficients, points = promote(p, as_strong(x))
    check_rank(coefficients, 1)
    count = shape_of(coefficients)[0]
    if not isinstance(count, int):
        check_rank(coefficients, 1, 1)
        terms = e.multiply(vander(ravel(points), count), coefficients)
        return strict.reshape(r.sum(terms, 1, dtype_of(points)), shape_of(points))
    result = strict.full_like(points, 0)
    for coefficient in unstack(coefficients):
        result = e.add(e.multiply(result, points), coefficient)
    return result


@array_function("polyder")
def polyder(p: ArrayLike, m: int = 1) -> Value:
    """Return the coefficients of a polynomial's `m`th derivative.

    >>> ts.polyder([1, 0, -2])
    array([2, 0])
    """
    value, order = as_value(p), as_int(m, "m")
    check_rank(value, 1, 1)
    if order < 0:
        raise ArgumentError(f"m must not be negative, and is {order}")
    for _ in range(order):
        value = part(value, 0, None, -1)
        count = shape_of(value)[0]
        value = e.multiply(value, e.subtract(count, strict.iota(count)))
    return value


@array_function("polyfit")
def polyfit(
    x: ArrayLike, y: ArrayLike, deg: int, rcond: ArrayLike = None, *, w: ArrayLike = None
) -> Value:
    """Return the least-squares polynomial of degree `deg`. `w` weights the residuals.

    >>> ts.polyfit([0, 1, 2], [1, 3, 5], 1).round(12)
    array([2., 1.])
    """
    from tensmith.frontend.library.linalg.spectral import lstsq

    points, values = promote_inexact(x, y)
    check_rank(values, 1, 2)
    design, columns = vander(points, as_int(deg, "deg") + 1), range(1, values.ndim)
    if w is not None:
        design = e.multiply(design, expand_dims(w, 1))
        values = e.multiply(values, expand_dims(w, columns))
    # Powers differ widely in size, so the columns are scaled to one length first.
    lengths = sqrt(r.sum(squared_modulus(design), 0))
    return e.divide(
        lstsq(e.divide(design, lengths), values, rcond)[0], expand_dims(lengths, columns)
    )


@array_function("roots")
def roots(p: ArrayLike) -> Value:
    """Return the roots of a polynomial: the eigenvalues of its companion matrix, always complex.

    Leading zeros are dropped if `p` is known while tracing, and otherwise the call raises.

    >>> ts.sort(ts.roots([1, -3, 2])).round(12)
    array([1.+0.j, 2.+0.j])
    """
    from tensmith.frontend.library.linalg.spectral import eigvals

    (value,) = promote_inexact(atleast_1d(p))
    check_rank(value, 1, 1)
    if (known := concrete(value)) is not None:
        value = part(value, 0, len(known) - len(np.trim_zeros(known, "f")), None)
    degree, dtype = shape_of(value)[0] - 1, dtype_of(value)
    if sizes.known(degree, 0):
        return strict.full((0,), 0, complex_dtype(dtype))
    message = "the leading coefficient is 0, which a traced polynomial must not have"
    fail_if(e.equal(read(value, 0), 0), ArgumentError, message)
    top = e.divide(part(value, 0, 1, None), e.negative(read(value, 0)))
    return eigvals(concat([expand_dims(top, 0), eye(degree - 1, degree, dtype=dtype)]))
