"""Tests of closeness and of kind."""

from __future__ import annotations

import numpy as np

from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions as r
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    common_dtype,
    promote_inexact,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value

__all__ = ["allclose", "array_equal", "isclose", "iscomplex", "iscomplexobj", "isreal", "isrealobj"]


@array_function("isclose")
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Value:
    """Tell where `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity.

    >>> ts.isclose([1.0, 2.0], [1.000001, 2.1])
    array([ True, False])
    """
    x, y = promote_inexact(a, b)
    near = e.less_equal(e.abs(e.subtract(x, y)), e.add(atol, e.multiply(rtol, e.abs(y))))
    close = e.logical_or(e.logical_and(near, e.isfinite(y)), e.equal(x, y))
    return e.logical_or(close, e.logical_and(e.isnan(x), e.isnan(y))) if equal_nan else close


@array_function("allclose")
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Value:
    """Tell whether `isclose` holds everywhere.

    >>> ts.allclose([1.0, 2.0], [1.000001, 2.0])
    array(True)
    """
    return r.all(isclose(a, b, rtol, atol, equal_nan))


@array_function("array_equal")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Value:
    """Tell whether two arrays have the same shape and elements.

    >>> ts.array_equal([1, 2], [1, 2])
    array(True)
    """
    a, b = as_value(a1), as_value(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return np.asarray(False)
    same = e.equal(a, b)
    return r.all(e.logical_or(same, e.logical_and(e.isnan(a), e.isnan(b))) if equal_nan else same)


@array_function("isreal")
def isreal(x: ArrayLike) -> Value:
    """Tell where the imaginary part is zero.

    >>> ts.isreal([1, 1j])
    array([ True, False])
    """
    return e.equal(e.imag(x), 0)


@array_function("iscomplex")
def iscomplex(x: ArrayLike) -> Value:
    """Tell where the imaginary part is not zero.

    >>> ts.iscomplex([1, 1j])
    array([False,  True])
    """
    return e.not_equal(e.imag(x), 0)


@operation("iscomplexobj")
def iscomplexobj(x: ArrayLike) -> bool:
    """Tell whether the dtype is complex.

    >>> ts.iscomplexobj([1 + 0j])
    True
    """
    return common_dtype(x).kind == "c"


@operation("isrealobj")
def isrealobj(x: ArrayLike) -> bool:
    """Tell whether the dtype is not complex.

    >>> ts.isrealobj([1.0])
    True
    """
    return not iscomplexobj(x)
