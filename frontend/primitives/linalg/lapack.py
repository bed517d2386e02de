"""The uncompiled direct methods: NumPy and SciPy, with the conventions of the compiled kernels.

Nothing here raises on values or writes to an operand. SciPy is imported when first needed.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

NDArray: TypeAlias = np.ndarray[Any, Any]


def _cholesky_or_zeros(a: NDArray) -> NDArray:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.zeros_like(a) if a.ndim == 2 else np.stack(list(map(_cholesky_or_zeros, a)))


def cholesky(a: NDArray) -> NDArray:
    """Factor the Hermitian parts. With a pivot that is not positive, the triangle is NaN."""
    factors = _cholesky_or_zeros(a / 2 + a.conj().mT / 2)
    failed = ~np.all(np.diagonal(factors, axis1=-2, axis2=-1).real > 0, axis=-1)
    if failed.any():
        factors[failed] = np.tril(np.full(a.shape[-2:], np.nan))
    return factors


def triangular_solve(a: NDArray, b: NDArray, *, lower: bool, unit_diagonal: bool) -> NDArray:
    """Substitute with BLAS, which divides by a zero pivot where LAPACK would stop."""
    from scipy.linalg import get_blas_funcs

    trsm: Any = get_blas_funcs("trsm", dtype=b.dtype)
    x = np.empty(b.shape, b.dtype)
    for index in np.ndindex(b.shape[:-2]) if b.size else ():
        x[index] = trsm(1, a[index], b[index], lower=lower, diag=unit_diagonal)
    return x


def _exchange(x: NDArray, i: int, others: NDArray) -> None:
    """In each item of the stack `x`, exchange row `i` with that item's entry of `others`."""
    items = np.arange(len(x))
    x[items, i], x[items, others] = x[items, others], x[items, i]


def pivot_rows(pivots: NDArray, *, size: int) -> NDArray:
    """Apply the exchanges to the numbers of the rows."""
    *batch, steps = pivots.shape
    flat = np.clip(pivots, 0, max(size - 1, 0)).reshape(int(np.prod(batch)), steps)
    rows = np.tile(np.arange(size), (len(flat), 1))
    for i in range(steps):
        _exchange(rows, i, flat[:, i])
    return rows.reshape(*batch, size)


def lu(a: NDArray) -> list[NDArray]:
    """Factor with partial pivoting."""
    from scipy.linalg import get_lapack_funcs

    getrf: Any = get_lapack_funcs("getrf", dtype=a.dtype)
    *batch, m, n = a.shape
    packed, pivots = np.empty(a.shape, a.dtype), np.empty((*batch, min(m, n)), np.int64)
    for index in np.ndindex(*batch) if a.size else ():
        packed[index], pivots[index], _ = getrf(a[index])
    return [packed, pivots, pivot_rows(pivots, size=m)]


def lu_complete(a: NDArray) -> list[NDArray]:
    """Factor with complete pivoting. LAPACK's `getc2` will not do: it replaces small pivots."""
    *batch, n, _ = a.shape
    count = int(np.prod(batch))
    work = np.array(a, order="C").reshape(count, n, n)
    pivots = np.empty((2, count, n), np.int64)
    for i in range(n):
        rest = work[:, i:, i:]
        largest = (abs(rest.real) + abs(rest.imag)).reshape(count, (n - i) ** 2).argmax(axis=1)
        pivots[:, :, i] = i + np.array(divmod(largest, n - i))
        _exchange(work, i, pivots[0, :, i])
        _exchange(work.mT, i, pivots[1, :, i])
        rest[:, 1:, :1] /= np.where(rest[:, :1, :1] == 0, 1, rest[:, :1, :1])
        rest[:, 1:, 1:] -= rest[:, 1:, :1] * rest[:, :1, 1:]
    rows, columns = pivot_rows(pivots, size=n).reshape(2, *batch, n)
    sign = 1 - 2 * ((pivots != np.arange(n)).sum(axis=(0, 2)) % 2)
    return [work.reshape(a.shape), rows, columns, sign.reshape(batch)]


def solve(a: NDArray, packed: NDArray, rows: NDArray, b: NDArray, *, transpose: bool) -> NDArray:
    """Solve with the factors that `lu` gave."""
    if transpose:
        y = triangular_solve(packed.mT, b, lower=True, unit_diagonal=False)
        y = triangular_solve(packed.mT, y, lower=False, unit_diagonal=True)
        return np.take_along_axis(y, np.argsort(rows)[..., None], axis=-2)
    y = np.take_along_axis(b, rows[..., None], axis=-2)
    y = triangular_solve(packed, y, lower=True, unit_diagonal=True)
    return triangular_solve(packed, y, lower=False, unit_diagonal=False)


def qr(a: NDArray, *, mode: Any) -> list[NDArray]:
    """Factor with Householder reflectors."""
    factors: Any = np.linalg.qr(a, mode)
    return [factors] if mode == "r" else list(factors)
