"""Rows of the table of cases for NumPy's less common helpers, and for flattening trees."""

import numpy as np

from tests.support.checks import Case, Input

V, M, POSITIVE = Input(("n",)), Input(("n", 3)), Input(("n",), low=0.5, high=3)
INT, MASKS = Input(("n",), np.int64, -99, 100), Input(("n", 3), np.bool_)
GAPS = Input(("n", 3), prepare=lambda x: np.where((x > 0.5) & [True, True, False], np.nan, x))
EDGES = Input((8,), prepare=lambda x: x * [1e300, 1e-300, 0, -0.0, np.inf, np.nan, 1, -1])


def row(name, function, *inputs, **options):
    return Case(name, function, inputs, **options)


def padded_nonzero(x):
    return [
        np.r_[index, [fill] * 4][:4] for index, fill in zip(np.nonzero(x), (-1, 7), strict=True)
    ]


def put(x, indices, values):
    np.put_along_axis(x, indices, values, 1)
    return x


def through_a_vector(xp, x, z):
    vector, unravel = xp.tree_ravel({"b": x, "a": (z, None)})
    leaves, structure = xp.tree_flatten(unravel(2 * vector))
    return vector, xp.tree_unflatten(structure, leaves[::-1])["b"], leaves[1]


HELPERS = [
    row("rsqrt", lambda xp, x: xp.rsqrt(x), POSITIVE, reference=lambda x: x**-0.5),
    row("ldexp", lambda xp, x, n: xp.ldexp(x, n // 30), V, INT),
    row("frexp", lambda xp, x: xp.frexp(x), V),
    row("frexp single", lambda xp, x: xp.frexp(x), Input(("n",), np.float32)),
    row(
        "frexp and ldexp at the edges",
        lambda xp, x: [*xp.frexp(x), xp.ldexp(x, [-1990, 1990, 9999, 1, -9999, 1, -9999, 9999])],
        EDGES,
        smooth=False,
    ),
    row("gcd", lambda xp, a, b: [xp.gcd(a, b), xp.gcd(a, 0), xp.lcm(a, b), xp.lcm(0, b)], INT, INT),
    row("gcd bytes", lambda xp, a: [xp.gcd(a, 96), xp.lcm(a, 6)], Input(("n",), np.uint8, 0, 256)),
    row("nanmedian", lambda xp, x: [xp.nanmedian(x), xp.nanmedian(x, 0)], GAPS, least=1),
    row(
        "nanquantile",
        lambda xp, x: [
            xp.nanquantile(x, [0, 0.3, 1], 1, keepdims=True),
            xp.nanpercentile(x, 40, 0, method="higher"),
        ],
        GAPS,
        least=1,
    ),
    row(
        "put_along_axis",
        lambda xp, x, i, v: xp.put_along_axis(x, i, v, 1),
        M,
        Input(("n", 1), np.int64, -3, 3),
        Input(("n", 1)),
        reference=put,
    ),
    row("histogram2d", lambda xp, x, y: xp.histogram2d(x, y, (2, 3)), V, V),
    row(
        "histogram2d weighted",
        lambda xp, x, y, w: xp.histogram2d(x, y, [[-2, 0, 2.0], 3], [None, (-2, 2)], True, w),
        V,
        V,
        POSITIVE,
        least=1,
    ),
    row(
        "nonzero sized",
        lambda xp, x: xp.nonzero(x, size=4, fill_value=(-1, 7)),
        MASKS,
        reference=padded_nonzero,
    ),
    row(
        "roots",
        lambda xp, p: xp.sort(xp.roots(p)),
        Input((4,), np.complex128, 1, 2),
    ),
    row(
        "einsum onto a diagonal",
        lambda xp, x, y: [xp.einsum("i->ii", y), xp.einsum("ij,i->jij", x, y)],
        M,
        V,
        reference=lambda x, y: [np.diag(y), np.einsum("ij,i,jk->jik", x, y, np.eye(3))],
    ),
    row(
        "tree_ravel",
        through_a_vector,
        M,
        Input((2,), np.complex128),
        reference=lambda x, z: [np.r_[z, x.ravel()], 2 * z, 2 * x],
    ),
]
