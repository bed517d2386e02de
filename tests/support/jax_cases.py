"""Functions in JAX that reach every rule for foreign StableHLO, by group, with their arguments."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import jax.scipy.special as jss
import numpy as np
from jax import lax
from jax.experimental.sparse import BCSR

rng = np.random.default_rng(11)
X, Y = rng.normal(size=(2, 5, 7))
CUBE = rng.normal(size=(4, 5, 6))
Z = X + 1j * Y
SQUARE = rng.normal(size=(2, 5, 5))
COMPLEX_SQUARE = SQUARE + 1j * rng.normal(size=SQUARE.shape)
IMAGES = rng.normal(size=(4, 7, 6, 4))
INTEGERS = rng.integers(-(2**63), 2**63, (3, 4))
FEW = rng.integers(-2, 3, (5, 7))
INDICES = np.array([3, -9, 0, 3, 8, 1])
AWKWARD = np.array(
    [1.5, -0.0, np.nan, 0.0, -np.inf, -0.0, 2.5, -np.nan, np.inf, 0.49999999999999994]
)


def windows_at(x, starts, mode, combine=lax.scatter_add):
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (1, 0))
    return combine(x, starts, CUBE[: len(starts), :2, :3], numbers, mode=mode)


def gathered_windows(x, starts):
    return lax.gather(x, starts, lax.GatherDimensionNumbers((0, 2), (1,), (2, 1)), (3, 1, 2))


STARTS = np.array([[0, 1], [5, 0], [-1, 2], [1, 1]])
INDEXING = {
    "take": (lambda x, i: (x[i], x[:, i], jnp.take(x, i, 1, mode="fill")), X, INDICES),
    "one index": (lambda x, i: (x.at[i[0], 1:3].get(), jnp.take(x, i[4], 1)), X, INDICES),
    "gathered windows": (gathered_windows, CUBE, STARTS),
    "huge unsigned": (lambda x, i: gathered_windows(x, i), CUBE, STARTS.astype(np.uint64)),
    "batched gather": (lambda x, i: jnp.take_along_axis(x, abs(i), 0), X, FEW),
    "updates": (
        lambda x, i: [
            getattr(x.at[:, i], name)(Y[:, :6]) for name in "add subtract multiply min max".split()
        ],
        X,
        INDICES,
    ),
    "set": (lambda x, i: (x.at[i[1:]].set(Y), x.at[i[0], 2].set(5), x.at[i[4]].add(1)), X, INDICES),
    "any combiner": (lambda x, i: x.at[i].apply(jnp.sin), X, INDICES),
    "complex extreme": (lambda z, i: z.at[i].max(Z[:1]), Z, INDICES),
    "windows that stick out": (lambda x, i: windows_at(x, i, "promise_in_bounds"), X, STARTS),
    "one that sticks out": (lambda x, i: windows_at(x, i[1:2], "drop"), X, STARTS),
    "clipped windows": (lambda x, i: windows_at(x, i, "clip", lax.scatter_max), X, STARTS),
    "batched scatter": (jax.vmap(lambda x, i: x.at[i].add(x)), X, FEW),
    "pad": (
        lambda x: [lax.pad(x, 2.0, c) for c in ([(1, -2, 2), (-3, 1, 1)], [(-5, 1, 0)] * 2)],
        X,
    ),
}


def affine(p, q):
    """Compose two maps `x -> a x + b`, which does not commute."""
    return p[0] * q[0], p[1] * q[0] + q[1]


def pooled(x, init, combine, *window, **options):
    return lax.reduce_window(x, init, combine, *window, **options)


def max_pool_gradient(x, size, stride, padding):
    return jax.grad(lambda x: (pooled(x, -np.inf, lax.max, size, stride, padding) ** 2).sum())(x)


REDUCTIONS = {
    "positions": (lambda x, k: (x.argmax(), x.argmin(), k.argmax(0), k.argmin(1)), AWKWARD, FEW),
    "in order": (lambda x, y: lax.reduce((x, y), (1.0, 0.0), affine, (0, 1)), X, Y),
    "bits": (
        lambda k: [lax.reduce(k, 0, f, (1,)) for f in (lax.bitwise_or, lax.bitwise_xor)],
        INTEGERS,
    ),
    "side by side": (
        lambda x: lax.reduce(
            (x, x), (3.0, 0.5), lambda p, q: (p[0] + q[0], lax.max(p[1], q[1])), (0,)
        ),
        X,
    ),
    "running": (lambda x: (lax.cumsum(x, 1, True), lax.cummin(x), lax.cumlogsumexp(x, 1, True)), X),
    "small window": (
        lambda x: pooled(
            x,
            0.0,
            lax.add,
            (2, 3),
            (2, 1),
            ((1, 2), (-1, 1)),
            base_dilation=(2, 1),
            window_dilation=(1, 2),
        ),
        X,
    ),
    "large window": (
        lambda x: pooled(x, -np.inf, lax.max, (1, 7, 3, 3), (1, 2, 1, 1), "SAME"),
        IMAGES,
    ),
    "whole axis": (lambda x: pooled(x, 0.0, lax.add, (1, 7, 6, 1), (1, 1, 1, 1), "VALID"), IMAGES),
    "pool gradient": (lambda x: max_pool_gradient(x, (2, 3), (1, 2), "SAME"), FEW * 1.0),
    "disjoint pool gradient": (lambda x: max_pool_gradient(x, (2, 2), (2, 2), "VALID"), FEW * 1.0),
    "pool tangent": (
        lambda x, t: jax.jvp(
            lambda x: pooled(x, -np.inf, lax.max, (2, 2), (1, 1), "SAME"), [x], [t]
        ),
        X,
        Y,
    ),
}


def convolved(x, kernel, strides=(1, 1), padding="SAME", **options):
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=numbers, **options
    )


def with_gradients(function):
    return lambda *xs: jax.value_and_grad(lambda *xs: jnp.sin(function(*xs)).sum(), (0, 1))(*xs)


KERNEL = rng.normal(size=(3, 2, 4, 6))
CONVOLUTIONS = {
    "strided": (
        with_gradients(lambda x, k: convolved(x, k, (2, 1), rhs_dilation=(1, 2))),
        IMAGES,
        KERNEL,
    ),
    "grouped": (
        with_gradients(lambda x, k: convolved(x, k, feature_group_count=2)),
        IMAGES,
        KERNEL[:, :, :2],
    ),
    "depthwise": (
        with_gradients(lambda x, k: convolved(x, k, feature_group_count=4)),
        IMAGES,
        KERNEL[:, :, :1, :4],
    ),
    "transposed": (
        lambda x, k: convolved(x, k, padding=((2, -1), (0, 3)), lhs_dilation=(2, 3)),
        IMAGES,
        KERNEL,
    ),
    "large images": (
        with_gradients(lambda x, k: convolved(jnp.tile(x, (1, 4, 4, 1)), k, (2, 2))),
        IMAGES,
        KERNEL,
    ),
    "channels first": (lambda x, k: lax.conv(x, k, (1, 2), "VALID"), IMAGES, IMAGES[:3, :, :2, :2]),
    "signals": (
        lambda z, x: (jnp.convolve(z[0], z[1, :3]), jax.scipy.signal.convolve2d(x, Y[:2])),
        Z,
        X,
    ),
    "fourier": (
        lambda z, x: (
            jnp.fft.fft2(z),
            jnp.fft.ifft(z),
            jnp.fft.rfftn(x),
            jnp.fft.irfft2(z, (5, 9)),
        ),
        Z,
        CUBE,
    ),
}

SORTS = {
    "floats": (lambda x: (jnp.argsort(x), jnp.argsort(x, descending=True), jnp.sort(x)), AWKWARD),
    "two keys": (lambda k, x: lax.sort((k, k[::-1], x), 0, num_keys=2), FEW, X),
    "complex": (lambda k: jnp.sort(k + 1j * k[::-1]), FEW),
    "largest": (lambda x, k: (lax.top_k(x, 7)[1], lax.top_k(k, 3)), AWKWARD, FEW),
    "many largest": (lambda x: lax.top_k(x.ravel(), 40), CUBE),
    "approximate": (lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, 2, 0)), X),
    "search": (lambda x: (jnp.searchsorted(jnp.sort(x[0]), x), jnp.median(x, 0)), X),
}

NARROW = np.float32(
    [65519, 65520, 1e-8, 6.1e-5, -6.2e-5, 1.0004883, 1.0014648, np.nan, -np.inf, -0.0]
)
NUMBERS = {
    "counts": (
        lambda k: [
            f(k.astype(t)) for f in (lax.population_count, lax.clz) for t in ("i1", "u4", "i8")
        ],
        INTEGERS >> 7,
    ),
    "high product": (
        lambda k: [lax.mulhi(k.astype(t), k[::-1].astype(t)) for t in ("i2", "u4", "i8", "u8")],
        INTEGERS,
    ),
    "other widths": (
        lambda k, x: (k.view(np.uint8), k.view(np.int16), x.view(np.int64)),
        INTEGERS,
        NARROW,
    ),
    "precision": (
        lambda x: [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (8, 0))],
        NARROW,
    ),
    "rounding": (lambda x: (lax.round(x), jnp.isfinite(x), lax.logistic(x), lax.rsqrt(x)), AWKWARD),
    "complex": (
        lambda z: (lax.max(z, z[::-1]), z < z[::-1], lax.rsqrt(z), jnp.arcsinh(z), jnp.square(z)),
        Z,
    ),
    "inverses": (
        lambda x: [f(x / 4) for f in (jnp.arcsin, jnp.arctanh, jnp.sinh, jss.erfc, jss.erfinv)],
        X,
    ),
    "special": (
        lambda x, y: (jss.gammaln(x), jss.digamma(x), jss.i1e(x), jss.gammainc(abs(x), abs(y))),
        X,
        Y,
    ),
    "zeta": (
        lambda x, k: (
            jss.zeta(1.1 + abs(x), abs(Y)),
            jss.polygamma(abs(k), abs(x)),
            jss.polygamma(2, abs(x)),
        ),
        X,
        FEW,
    ),
    "threefry": (lambda: jax.random.normal(jax.random.fold_in(jax.random.key(3), 1), (5,)),),
    "generators": (
        lambda state: [
            lax.rng_bit_generator(state, shape, dtype, algorithm)
            for shape, dtype in (((3, 5), "u4"), ((3, 4), "u1"), ((5,), "u8"), ((), "u4"))
            for algorithm in lax.RandomAlgorithm
        ],
        np.uint64([0x1234567890ABCDEF, 2**64 - 2]),
    ),
}


def hermitian(a):
    return a @ a.conj().mT + jnp.eye(5)


def eigenproblems(a):
    """Return what does not depend on the phases of the vectors, or on the order of the values."""
    w, v = jnp.linalg.eigh(a, symmetrize_input=False, UPLO="U")
    u, s, vh = jnp.linalg.svd(a[..., :3], full_matrices=False)
    values, left, right = lax.linalg.eig(a)
    return (
        (w, abs(v), s, u @ vh, jnp.linalg.svd(a[..., :3])[0].shape, jnp.linalg.svdvals(a)),
        (right * jnp.exp(values)[..., None, :]) @ jnp.linalg.inv(right),
        (left * values[..., None, :]) @ left.conj().mT,
        jnp.sort(abs(jnp.linalg.eigvals(a))),
    )


def substitutions(a):
    return [
        lax.linalg.triangular_solve(
            a, a, left_side=left, lower=left, transpose_a=t, conjugate_a=c, unit_diagonal=t
        )
        for left in (False, True)
        for t, c in ((False, False), (True, False), (True, True), (False, True))
    ]


def reflectors(a):
    packed, taus = jnp.linalg.qr(a, "raw")
    packed = packed.mT
    products = [
        lax.linalg.ormqr(packed, taus, a, left=x, transpose=y)
        for x, y in ((True, True), (False, False))
    ]
    product = lax.linalg.householder_product(packed[..., :4], taus[..., :2])
    reduced = [lax.linalg.tridiagonal(hermitian(a), lower=lower) for lower in (True, False)]
    return packed, taus, products, product, lax.linalg.hessenberg(a), reduced


def factorisations(a):
    tall = [jnp.linalg.qr(a[..., :3], mode) for mode in ("reduced", "complete", "r")]
    failing = jnp.linalg.cholesky(hermitian(a) - jnp.array([0, 99])[:, None, None] * jnp.eye(5))
    return tall, jnp.linalg.qr(a[..., :3, :]), failing, jsl.lu(a[0, :3]), jnp.linalg.solve(a, a.mT)


MATRICES = {
    "factorisations": (factorisations, SQUARE),
    "complex factorisations": (factorisations, COMPLEX_SQUARE),
    "eigenproblems": (eigenproblems, SQUARE),
    "complex eigenproblems": (eigenproblems, COMPLEX_SQUARE),
    "sparse": (lambda x: [BCSR.fromdense(x * (x > 0), nse=20) @ y for y in (Y[0], Y.T)], X),
    "inverse iteration": (lambda x: abs(jsl.eigh_tridiagonal(x[0], x[1, 1:])[1]), X),
    "schur": (
        lambda a: (jsl.sqrtm(a), (lambda t, z: z @ t @ z.T)(*jsl.schur(a))),
        SQUARE[0] + 4 * np.eye(5),
    ),
    "substitutions": (substitutions, COMPLEX_SQUARE),
    "reflectors": (reflectors, COMPLEX_SQUARE),
    "pivoted": (lambda a: (jsl.qr(a[:, :4], pivoting=True), jnp.linalg.qr(jnp.triu(a), "raw")), X),
    "tridiagonal": (
        lambda x, b: lax.linalg.tridiagonal_solve(x[0].at[0].set(0), x[1], x[2].at[-1].set(0), b.T),
        X,
        Y,
    ),
}


def recurrence(c, x):
    return jnp.tanh(c * x + 1), c - x


LOOPS = {
    "scans": (
        lambda x: [
            lax.scan(recurrence, x[0], x, reverse=r, unroll=u) for r, u in ((False, 1), (True, 2))
        ],
        X,
    ),
    "scan gradient": (jax.grad(lambda x: lax.scan(recurrence, x[0], x)[1].sum()), X),
    "rows": (
        lambda x: lax.fori_loop(1, 4, lambda i, y: y.at[i].set(x[i - 2] * x[4 - i] + x[i + 2]), -x),
        X,
    ),
    "rows read again": (lambda x: lax.fori_loop(1, 5, lambda i, y: y.at[i].add(y[i - 1]), x), X),
    "counting down": (
        lambda x: lax.while_loop(
            lambda s: s[0] >= -3, lambda s: (s[0] - 2, s[1] * x + s[0]), (6, x)
        ),
        X,
    ),
    "open": (lambda x: lax.while_loop(lambda y: y.sum() < 50, lambda y: 2 * y, abs(x)), X),
    "branches": (
        lambda x, i: jax.vmap(lambda k: lax.switch(k, [jnp.sin, jnp.cos], x))(i),
        X,
        INDICES,
    ),
}

GROUPS = {
    "indexing": INDEXING,
    "reductions": REDUCTIONS,
    "convolutions": CONVOLUTIONS,
    "sorts": SORTS,
    "numbers": NUMBERS,
    "matrices": MATRICES,
    "loops": LOOPS,
}
