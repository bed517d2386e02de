"""The tangents of eigenvalues, singular values and their vectors.

A derivative divides by the gaps between values. Where two values are tied the factor is NaN, or 0
with `ties="ignore"`, and `scale` applies it to each projected entry before any sum: so a tied pair
that nothing depends on adds exactly 0, and any other pair adds NaN. No gap is ever broadened.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control import columnwise
from tensmith.frontend.control.columnwise import column_product
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.linalg import linear_solve
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    diagonal,
    identity,
    matmul,
    on_diagonal,
)
from tensmith.frontend.primitives.linalg.spectral_helpers import (
    by_column,
    by_row,
    fill,
    gaps_between,
    is_negligible,
    largest,
    leading,
    project,
    reciprocal,
    resolution,
    spread,
    weigh,
)
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Linear, Value, size_value, type_of

Results = list[Value]


def _inverse_gaps(values: Value, limit: Value, ties: str) -> Value:
    """Return `1 / (values[j] - values[i])` off the diagonal, and 0 on it."""
    gaps = gaps_between(values)
    return fill(on_diagonal(type_of(gaps).shape), 0, reciprocal(gaps, limit, ties))


def _column_dots(u: Value, x: Value) -> Value:
    """Return the diagonal of `u^H @ x`."""
    return reduce(ew.scale(ew.conj(u), x), "sum", (type_of(x).ndim - 2,))


def _outside(basis: Value, x: Value, inside: Value, inverses: Value) -> Value:
    """Return the part of `x` outside the span of `basis`, with its columns rescaled."""
    rows, k = type_of(basis).shape[-2:]
    weights = by_column(inverses, rows)
    if not sizes.known(k + 1, rows):
        # A square basis spans everything, so a zero singular value does it no harm.
        square = ew.le(size_value(rows), size_value(k))
        weights = fill(spread(square, type_of(weights).shape), 0, weights)
    return weigh(weights, ew.sub(x, matmul(basis, inside)))


def _turn_eigenvectors(w: Value, v: Value, x: Value, ties: str) -> Value:
    factors = _inverse_gaps(w, resolution(w, type_of(w).shape[-1]), ties)
    return matmul(v, weigh(factors, project(v, x)))


def _turn_singular_vectors(
    s: Value, bases: Results, xs: Results, ties: str, *, mirrored: bool = False
) -> Results:
    """`mirrored` promises that the two projections of `xs` are each other's adjoint."""
    (u, v), (x, y) = bases, xs
    m, n, k = type_of(u).shape[-2], *type_of(v).shape[-2:]
    # `p + q` turns u and v together, by 1 / (s[j] - s[i]). `p - q` turns them against each other,
    # by 1 / (s[j] + s[i]), which a tie of non-zero values leaves defined.
    limit = resolution(s, sizes.maximum(m, n))
    together = _inverse_gaps(s, limit, ties)
    against = reciprocal(ew.add(by_column(s, k), by_row(s, k)), limit, ties)
    if mirrored and not ew.is_complex(u):
        against = fill(on_diagonal(type_of(against).shape), 0, against)
    half = sh.full_like(together, 0.5)
    same, crossed = (ew.mul(half, f(together, against)) for f in (ew.add, ew.sub))
    p = project(u, x)
    q = adjoint(p) if mirrored else project(v, y)
    du = matmul(u, ew.add(weigh(same, p), weigh(crossed, q)))
    dv = matmul(v, ew.add(weigh(crossed, p), weigh(same, q)))
    if m != k:
        du = ew.add(du, _outside(u, x, p, reciprocal(s, limit, ties)))
    if n != k:
        dv = ew.add(dv, _outside(v, y, q, reciprocal(s, limit, ties)))
    return [du, dv]


def _resolvent(a: Value, values: Value, *rest: Value) -> Results:
    """Apply the pseudo-inverse of `values[j] - M` to column j of `xs`, where `rest` is bases, xs.

    `M` is `a` for one basis, and `[[0, a], [a^H, 0]]` for two.
    """
    if len(rest) == 2:
        return [_turn_eigenvectors(values, rest[0], rest[1], "nan")]
    return _turn_singular_vectors(values, list(rest[:2]), list(rest[2:]), "nan")


def _resolvent_type(a: Type, values: Type, *rest: Type) -> list[Type]:
    return list(rest[len(rest) // 2 :])


def _images(a: Value, xs: Results) -> Results:
    """Return `M @ xs`."""
    if len(xs) == 1:
        return [column_product(a, xs[0])]
    return [column_product(a, xs[1]), column_product(adjoint(a), xs[0])]


def _resolvent_jvp(primals: Results, tangents: Results) -> tuple[Results, Results]:
    # For y = R x and a unit vector z: dy = R (dx + (dM - dw) y - dz (z^H x)) - z (dz^H y).
    count = len(primals) // 2 - 1
    bases, xs = primals[2:-count], primals[-count:]
    da, dw, *rest = map(sh.or_zeros, tangents, primals)
    ys = resolvent_p.bind(*primals)

    def times(zs: Results, lefts: Results, rights: Results) -> Results:
        dots = functools.reduce(ew.add, map(_column_dots, lefts, rights))
        mean = ew.mul(dots, sh.full_like(dots, 1 / count))
        return [ew.scale(z, by_column(mean, type_of(z).shape[-2])) for z in zs]

    sources = rest[count:]
    if all(tangent is None for tangent in tangents[:-count]):
        return ys, resolvent_p.bind(*primals[:-count], *sources)
    shifts = [weigh(by_column(dw, type_of(y).shape[-2]), y) for y in ys]
    for terms, combine in (
        (_images(da, ys), ew.add),
        (shifts, ew.sub),
        (times(rest[:count], bases, xs), ew.sub),
    ):
        sources = list(map(combine, sources, terms))
    inner = resolvent_p.bind(*primals[:-count], *sources)
    return ys, list(map(ew.sub, inner, times(bases, rest[:count], ys)))


def _resolvent_transpose(cotangents: Results, *operands: Value) -> Results:
    count = len(cotangents)
    seeds = [
        sh.zeros(sh.operand_type(x)) if c is None else c
        for c, x in zip(cotangents, operands[-count:], strict=True)
    ]
    results = resolvent_p.bind(*operands[:-count], *seeds)
    linear = [
        r if isinstance(x, Linear) else None
        for r, x in zip(results, operands[-count:], strict=True)
    ]
    return [None] * (len(operands) - count) + linear


resolvent_p = columnwise.define(
    "resolvent", _resolvent, _resolvent_type, _resolvent_jvp, _resolvent_transpose
)


def _eigh_tangents(da: Value, a: Value, w: Value, v: Value, *, ties: str, careful: bool) -> Results:
    image = column_product(da, v) if careful else matmul(da, v)
    dv = resolvent_p.bind(a, w, v, image)[0] if careful else _turn_eigenvectors(w, v, image, ties)
    return [ew.real(_column_dots(v, image)), dv]


def _completed(full: Value, tangent: Value, da: Value, ties: str, careful: bool) -> Value:
    """Extend the tangent of the thin factor to the columns that complete it to a basis."""
    shape, k = type_of(full).shape, type_of(tangent).shape[-1]
    if shape[-1] == k:
        return tangent
    axis = len(shape) - 1
    thin, rest = leading(full, k), sh.slice_axis(full, axis, k, shape[-1] - k)
    if careful:
        moved = ew.neg(column_product(column_product(thin, tangent, outer=True), rest))
    else:
        moved = ew.neg(matmul(thin, project(tangent, rest)))
    if ties != "ignore":
        # The added columns are tied with one another: any change of `a` may rotate them.
        block = (*shape[:-2], shape[-1] - k, shape[-1] - k)
        unknown = fill(on_diagonal(block), 0, sh.full(block, np.nan, type_of(da).dtype))
        change = spread(reduce(da, "sum", (axis - 1, axis)), block)
        moved = ew.add(moved, matmul(ew.stop_gradient(rest), ew.scale(unknown, change)))
    return sh.update_slice(
        sh.zero_padded(tangent, shape), moved, (0,) * axis + (k,), (1,) * len(shape)
    )


def _svd_tangents(
    da: Value, a: Value, s: Value, *factors: Value, ties: str, careful: bool
) -> Results:
    u, v = bases = [leading(factor, type_of(s).shape[-1]) for factor in factors]
    if careful:
        images = _images(da, bases)
        turns = resolvent_p.bind(a, s, u, v, *images)
    else:
        images = [matmul(da, v), project(da, u)]
        turns = _turn_singular_vectors(s, bases, images, ties, mirrored=True)
    whole = [_completed(*pair, da, ties, careful) for pair in zip(factors, turns, strict=True)]
    return [ew.real(_column_dots(u, images[0])), *whole]


def eig_tangents(da: Value, w: Value, v: Value) -> Results:
    """Return the tangents of the results of `eig`."""
    n, rank = type_of(w).shape[-1], type_of(v).ndim
    unit = identity(type_of(v).shape, type_of(v).dtype)
    v, packed, rows = linear_solve.factor_for_solve(v)
    left = adjoint(linear_solve.solve(v, packed, rows, unit))
    image = matmul(ew.convert(da, type_of(v).dtype), v)
    limit = resolution(w, n)

    # A tied eigenvalue whose left and right vectors are orthogonal is defective: it has no slope.
    gaps = gaps_between(w)
    tied = ew.and_(is_negligible(gaps, limit), ew.not_(on_diagonal(type_of(gaps).shape)))
    condition = ew.mul(*(largest(ew.abs_(ew.stop_gradient(x)), rank - 2) for x in (left, v)))
    bound = sh.full_like(condition, np.finfo(type_of(w).dtype).eps ** -0.5)
    defective = ew.and_(largest(tied), ew.lt(bound, condition))
    dw = weigh(fill(defective, np.nan, sh.full_like(condition, 1)), _column_dots(left, image))
    return [dw, matmul(v, ew.scale(_inverse_gaps(w, limit, "nan"), project(left, image)))]


def schur_tangents(da: Value, t: Value, z: Value, w: Value, v: Value) -> Results:
    """Return the tangents of the results of `schur`, given the `eig` of `t`.

    The columns of `z` turn with the invariant subspaces, and those with the eigenvectors.
    """
    shape, dtype = type_of(t).shape, type_of(t).dtype
    change = matmul(adjoint(z), matmul(da, z))
    matrix, packed, rows = linear_solve.factor_for_solve(v)
    inverse = linear_solve.solve(matrix, packed, rows, identity(shape, w.dtype))
    rates = matmul(inverse, matmul(ew.convert(change, w.dtype), v))
    rates = ew.scale(_inverse_gaps(w, resolution(w, shape[-1]), "nan"), rates)
    flow = matmul(v, matmul(rates, inverse))
    row, column = sh.positions(shape, -2), sh.positions(shape, -1)
    below = ew.lt(column, row)
    in_block = ew.and_(below, ew.ne(t, sh.full_like(t, 0)))
    outside = ew.and_(below, ew.not_(in_block))

    def turned(lower: Value) -> tuple[Value, Value]:
        turn = ew.sub(lower, adjoint(lower))
        return turn, ew.add(change, ew.sub(matmul(t, turn), matmul(turn, t)))

    lower = ew.masked(outside, flow if dtype.kind == "c" else ew.real(flow))
    if dtype.kind == "f":
        # Within a block, the columns turn so that its diagonal stays equal.
        drift = diagonal(turned(lower)[1])
        apart = ew.sub(by_row(drift, shape[-1]), by_column(drift, shape[-1]))
        rate = ew.select(in_block, ew.times(ew.add(t, adjoint(t)), 2), sh.full_like(t, 1))
        lower = ew.select(in_block, ew.div(apart, rate), lower)
    turn, dt = turned(lower)
    return [ew.masked(ew.not_(outside), dt), matmul(z, turn)]


def _tangents(formula: Callable[..., Results], *operands: Value, ties: str) -> Results:
    if ties == "ignore":
        return formula(*operands, ties=ties, careful=False)
    return columnwise.twinned(formula, *operands, ties=ties)


def eigh_tangents(da: Value, a: Value, results: Results, ties: str) -> Results:
    """Return the tangents of the `results` of `eigh`, with vectors."""
    return _tangents(_eigh_tangents, da, a, *results, ties=ties)


def svd_tangents(da: Value, a: Value, results: Results, ties: str) -> Results:
    """Return the tangents of the `results` of `svd`, with vectors."""
    return _tangents(_svd_tangents, da, a, *results, ties=ties)
