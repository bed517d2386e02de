"""Rows of the table of cases for the composites of `ts.linalg`, `ts.signal` and `ts.fft`."""

import numpy as np
import scipy.fft
import scipy.linalg as sl
import scipy.ndimage
import scipy.signal

from tests.support.checks import Case, Input

SQUARE, FIXED = Input(("n", "n")), Input((4, 4))
COMPLEX, TALL, WIDE = Input((4, 4), complex), Input((5, 3), complex), Input((3, "n"))
V = Input(("n",))


def shifted(xp, a):
    return a / 8 + 2 * xp.eye(a.shape[0])


def definite(xp, a):
    return a @ xp.conj(a.T) / 20 + xp.eye(a.shape[0])


def positive_qr(a, mode="reduced"):
    q, r = np.linalg.qr(a, mode)
    signs = np.sign(np.diag(r).real)
    return q * signs, r * signs[:, None]


def appended(xp, a, columns):
    return xp.linalg.qr_append(*xp.linalg.qr(a, positive=True), columns)


def complete_lu(a):
    """Choose each pivot by search, and eliminate."""
    (m, n), u = a.shape, a.copy()
    p, lower, q = np.eye(m), np.zeros((m, min(m, n))), np.eye(n)
    for k in range(min(m, n)):
        i, j = np.add(np.unravel_index(abs(u[k:, k:]).argmax(), (m - k, n - k)), k)
        for x, other in ((u, i), (lower, i), (p.T, i), (u.T, j), (q, j)):
            x[[k, other]] = x[[other, k]]
        lower[k:, k] = u[k:, k] / u[k, k]
        u[k + 1 :] -= np.outer(lower[k + 1 :, k], u[k])
    return p, lower, u[: min(m, n)], q


def schur_invariants(xp, a):
    t, z = xp.linalg.schur(a)
    return z @ t @ xp.conj(z.T), xp.conj(z.T) @ z, xp.tril(t, -2)


def projectors(w, v):
    return w, v * v[:1].conj()


def row(name, function, reference, *inputs, tolerance=4, **options):
    return Case(name, function, inputs, reference, tolerance=tolerance, **options)


LINALG = [
    row(
        "qr-pivoting",
        lambda xp, a: xp.linalg.qr(a, pivoting=True),
        lambda a: sl.qr(a, mode="economic", pivoting=True),
        WIDE,
        least=1,
    ),
    row("qr-positive", lambda xp, a: xp.linalg.qr(a, positive=True), positive_qr, TALL),
    row("qr_append", appended, lambda *xs: positive_qr(np.hstack(xs)), TALL, Input((5, 1))),
    row("qr_append-many", appended, lambda *xs: positive_qr(np.hstack(xs)), Input((3, 1)), WIDE),
    row("lu_complete", lambda xp, a: xp.linalg.lu_complete(a), complete_lu, SQUARE),
    row("lu_complete-wide", lambda xp, a: xp.linalg.lu_complete(a), complete_lu, WIDE),
    row(
        "solve_banded",
        lambda xp, ab, b: xp.linalg.solve_banded((2, 1), ab + np.c_[[0, 1, 3, 0]], b),
        lambda ab, b: sl.solve_banded((2, 1), ab + np.c_[[0, 1, 3, 0]], b),
        Input((4, "n"), low=0.1, high=1),
        Input(("n", 2), complex),
        least=2,
        tolerance=64,
    ),
    row("schur", schur_invariants, lambda a: (a, np.eye(len(a)), 0 * a), SQUARE),
    row(
        "sqrtm",
        lambda xp, a: xp.linalg.sqrtm(shifted(xp, a)),
        lambda a: np.real_if_close(sl.sqrtm(shifted(np, a))),  # SciPy 1.15's is always complex.
        SQUARE,
        least=1,
    ),
    row(
        "solve_sylvester",
        lambda xp, a, b, q: xp.linalg.solve_sylvester(shifted(xp, a), shifted(xp, b), q),
        lambda a, b, q: sl.solve_sylvester(shifted(np, a), shifted(np, b + 0j), q),
        Input((3, 3), complex),
        SQUARE,
        WIDE,
        least=1,
    ),
    row(
        "eigh-generalised",
        lambda xp, a, b: projectors(*xp.linalg.eigh(a, "L", b=definite(xp, b))),
        lambda a, b: projectors(*sl.eigh(a, definite(np, b))),
        FIXED,
        COMPLEX,
    ),
    row("block_diag", lambda xp, *xs: xp.linalg.block_diag(*xs), sl.block_diag, WIDE, V, TALL),
    row("toeplitz", lambda xp, *xs: xp.linalg.toeplitz(*xs), sl.toeplitz, Input((3,)), V, least=1),
    row("toeplitz-alone", lambda xp, c: xp.linalg.toeplitz(c), sl.toeplitz, Input((3,), complex)),
]


def signal(name, *inputs, least=1, **options):
    def call(module, *xs):
        return getattr(module, name)(*xs, **options)

    label = "-".join([name, *map(str, options.values()), str(len(inputs[0].shape))])
    module = scipy.ndimage if name == "map_coordinates" else scipy.signal
    ours, theirs = (lambda xp, *xs: call(xp.signal, *xs)), (lambda *xs: call(module, *xs))
    return row(label, ours, theirs, *inputs, least=least)


def cosine(name, x, **options):
    return row(
        "-".join([name, *map(str, options.values())]),
        lambda xp, x: getattr(xp.fft, name)(x, **options),
        lambda x: getattr(scipy.fft, name)(x, **options),
        x,
        least=2 if options.get("type") == 1 else 1,
    )


IMAGE, TAPS = Input(("n", 6)), Input((2, 3))
SIGNAL = [
    signal("convolve", V, Input((4,), complex), mode="same"),
    signal("convolve", Input((2, "n", 3)), Input((3, 2, 2)), mode="full"),
    signal("correlate", IMAGE, Input((1, 4), complex), mode="valid"),
    signal("correlate", IMAGE, TAPS, mode="same", method="fft"),
    signal("fftconvolve", Input((7,), complex), V),
    signal("fftconvolve", IMAGE, Input((2, 1)), mode="same", axes=0),
    signal("correlate2d", Input((2, 2), complex), TAPS, mode="valid"),
    signal("convolve2d", Input((4, 5)), TAPS, mode="same", boundary="symm"),
    signal("correlate2d", IMAGE, TAPS, mode="same", fillvalue=2),
    signal("map_coordinates", IMAGE, Input((2, 4), high=7), order=1, mode="reflect"),
    signal("map_coordinates", V, Input((1, 4), high=7), order=0, mode="grid-constant", cval=3),
    cosine("dct", V),
    cosine("dct", Input(("n", 2), complex), type=1, axis=0, norm="ortho"),
    cosine("idct", V, norm="ortho"),
    cosine("dct", V, type=3, orthogonalize=True),
    cosine("idct", V, type=4, n=4),
]
