"""Seeded matrices with known spectra, after the kinds that LAPACK's own tests use."""

import numpy as np


def adjoint(a):
    return a.conj().mT


def random(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real, dtype)


def unitary(n, dtype, seed=0):
    return np.linalg.qr(random((n, n), np.result_type(dtype, np.float64), seed)).Q


def hermitian_with(values, dtype, seed=0):
    q = unitary(len(values), dtype, seed)
    a = (q * values) @ adjoint(q)
    return ((a + adjoint(a)) / 2).astype(dtype)


def spectra(k, eps):
    """Return graded, evenly spread, clustered and deficient spectra of length `k`."""
    i = np.arange(k)
    ramp = i / max(k - 1, 1)
    return [
        eps**ramp,
        1 - ramp * (1 - eps),
        np.where(i == 0, 1, eps),
        np.where(i == k - 1, eps, 1),
        1 + eps * i,
        1 + i % 3 + eps**0.5 * ramp,
        np.where(i < k // 2, 1.0 + i, 0),
    ]


def hard_matrices(m, n, dtype):
    """Return a stack of matrices that are hard in one way or another."""
    info, k = np.finfo(dtype), min(m, n)
    eps, huge = float(info.eps), 1e150 if info.bits == 64 else 1e15
    u, v = unitary(m, dtype, 1)[:, :k], unitary(n, dtype, 1 if m == n else 2)[:, :k]
    signs = np.where(np.arange(k) % 3 == 1, -1, 1)
    plain = random((m, n), np.result_type(dtype, np.float64), 3)
    rows, columns = np.ogrid[:m, :n]
    band = abs(rows - columns) <= 1
    grading = huge ** (-(rows + columns) / max(m + n - 2, 1))
    sparse = np.random.default_rng(4).random((m, n)) < 0.2
    matrices = [
        *((u * values * signs) @ adjoint(v) for values in spectra(k, eps)),
        *(plain * scale for scale in (1, huge, 1 / huge, huge**2, huge**-1.8)),
        *(
            x * g
            for x in (plain, plain * band)
            for g in (grading, grading[::-1, ::-1], grading**0.1)
        ),
        np.zeros((m, n)),
        np.ones((m, n)),
        np.eye(m, n),
        np.eye(m, n, 1),
        np.eye(m, n, -1) + np.eye(m, n) * (rows % 3 != 1),
        np.roll(np.eye(m, n), 1, axis=0),
        np.where(rows == columns, abs(rows - k // 2), band),
        np.where(
            rows == columns,
            abs(rows % 7 - 3),
            band * np.where((rows + columns) % 14 == 13, 1e-7, 1),
        ),
        np.where(rows == columns, 1, band * eps),
        np.where(rows == columns, 2, -1.0 * band),
        1 / (1.0 + rows + columns),
        np.tril(plain),
        plain * sparse,
        sparse,
    ]
    return np.array(matrices).astype(dtype)
