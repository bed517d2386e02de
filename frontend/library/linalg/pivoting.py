"""QR with its options and its update, and LU with complete pivoting.

Pivots are chosen with no derivative. What is then factored is the permuted matrix, so derivatives
are those of the factors for that order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.api.branches import cond
from tensmith.frontend.api.loops import fori_loop
from tensmith.frontend.library.linalg.operands import each_matrix, matrices
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.elementwise import conj, equal, real, where
from tensmith.frontend.ops.indexing import diagonal, take_along_axis
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import expand_dims
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    cast,
    check_option,
    dtype_of,
    promote_inexact,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.linalg import linear_solve
from tensmith.frontend.primitives.linalg.matrices import (
    adjoint,
    block,
    embed,
    matmul,
    triangle,
)
from tensmith.frontend.primitives.shape import iota, slice_axis, zero_padded
from tensmith.frontend.tracing import Value

# If orthogonalising a unit vector leaves less than this of it, rounding has chosen its direction.
_SOUND_LENGTH = 0.5


class QRResult(NamedTuple):
    """The factors of `qr`."""

    Q: Value
    R: Value


class PivotedQRResult(NamedTuple):
    """The factors of the matrix with its columns in the order `P`."""

    Q: Value
    R: Value
    P: Value


def _column_order(a: Value) -> Value:
    """Take the longest column that is left, remove it from the others, and so on."""
    m, n = shape_of(a)
    places = iota(n)

    def step(k: Value, state: tuple[Value, Value]) -> tuple[Value, Value]:
        rest, order = state
        # Scaled anew in each step, no square that matters overflows or underflows.
        rest = rest / ew.one_for_zero(reductions.max(abs(rest), initial=0))
        squares = reductions.sum(ew.squared_modulus(rest), 0)
        best = reductions.argmax(where(places < k, -1, squares[order]))
        pivot = order[best]
        unit = rest[:, pivot] / ew.one_for_zero(sqrt(squares[pivot]))
        rest = where(places == pivot, 0, rest - unit[:, None] * (conj(unit) @ rest))
        return rest, where(places == k, pivot, where(places == best, order[k], order))

    return fori_loop(0, sizes.minimum(m, n), step, (ew.stop_gradient(a), places))[1]


def _made_positive(*factors: Value) -> list[Value]:
    """Flip the rows of the last factor whose diagonal is negative, and those columns of `Q`."""
    *q, r = factors
    negative = zero_padded(real(diagonal(r, 0, -2, -1)), shape_of(r)[:-1]) < 0
    flipped = [where(expand_dims(negative, -2), -x, x) for x in q]
    return [*flipped, where(expand_dims(negative, -1), 0 - r, r)]


@array_function("linalg.qr")
def qr(
    x: ArrayLike, /, mode: str = "reduced", *, pivoting: bool = False, positive: bool = False
) -> Any:
    """Return `(Q, R)` with orthonormal columns in `Q`, upper triangular `R`, and `x = Q @ R`.

    `Q` has as many columns as the shorter side of `x`, or is square if `mode` is "complete". The
    mode "r" leaves `Q` out. The signs are NumPy's, or with `positive` such that the diagonal of `R`
    is not negative. With `pivoting` that diagonal falls in size, and a last result `P` has
    `x[:, P] = Q @ R`. Derivatives need the leading columns to be independent.

    >>> ts.linalg.qr([[3.0], [4.0]]).R.tolist()
    [[-5.0]]
    >>> ts.linalg.qr([[1.0, 0.0], [0.0, -2.0]], "r", pivoting=True, positive=True)
    (array([[2., 0.],
           [0., 1.]]), array([1, 0], dtype=int32))
    """
    check_option("mode", mode, linear_solve.QR_MODES)
    a = matrices(x)
    if pivoting:
        order = each_matrix(_column_order, a)
        a = take_along_axis(a, expand_dims(order, -2), -1)
    factors = linear_solve.qr(a, mode)
    factors = _made_positive(*factors) if positive else factors
    if pivoting:
        factors = [*factors, cast(order, np.int32)]
        return tuple(factors) if mode == "r" else PivotedQRResult(*factors)
    return factors[0] if mode == "r" else QRResult(*factors)


def _new_by_projection(q: Value, columns: Value) -> tuple[Value, Value]:
    """Gram-Schmidt on the whole block, twice. Also tell whether that can be trusted."""
    first = linear_solve.qr(columns - matmul(q, matmul(adjoint(q), columns)))[0]
    new, overlap = linear_solve.qr(first - matmul(q, matmul(adjoint(q), first)))
    return new, reductions.all(abs(diagonal(overlap, 0, -2, -1)) > _SOUND_LENGTH)


def _new_by_reflection(q: Value, columns: Value) -> Value:
    """Factor `q` again with the columns, which works even if they lie in its range."""
    whole, k = linear_solve.qr(concat([q, columns], -1))[0], shape_of(q)[-1]
    return slice_axis(whole, q.ndim - 1, k, shape_of(whole)[-1] - k)


@array_function("linalg.qr_append")
def qr_append(q: ArrayLike, r: ArrayLike, columns: ArrayLike) -> QRResult:
    """Return the factors of `q @ r` with `columns`, or one vector, added on its right.

    The work is in proportion to the new columns. Those of `q` and `r` that were needed stay as they
    are, and the new part of the diagonal is not negative. A square `q` stays square.

    >>> ts.linalg.qr_append([[1.0], [0.0]], [[2.0]], [3.0, -4.0]).R.tolist()
    [[2.0, 3.0], [0.0, 4.0]]
    """
    q, r, columns = promote_inexact(matrices(q), matrices(r), as_value(columns))
    columns = matrices(expand_dims(columns, -1) if columns.ndim == q.ndim - 1 else columns)
    (*batch, m, k), n, p = shape_of(q), shape_of(r)[-1], shape_of(columns)[-1]
    for name, found, wanted in (("r", r, (*batch, k, n)), ("columns", columns, (*batch, m, p))):
        sizes.agree_shapes(
            shape_of(found), wanted, lambda: f"q is {shape_of(q)}, and {name} is {shape_of(found)}"
        )
    if k == m:
        kept = sizes.minimum(m, n)
        q, spare = block(q, m, kept), block(q, m, m - kept, left=kept)
        new = matmul(spare, linear_solve.qr(matmul(adjoint(spare), columns), "complete")[0])
        r = block(r, kept, n)
    else:
        sizes.agree(k, n, lambda: f"q is not square, so r must be, and is {shape_of(r)}")
        if sizes.known(k + p, m):
            is_sound = _new_by_projection(ew.stop_gradient(q), ew.stop_gradient(columns))[1]
            ways = lambda *xs: _new_by_projection(*xs)[0], _new_by_reflection
            new = cond(is_sound, *ways, q, columns)
        else:
            new = _new_by_reflection(q, columns)
    corner = triangle(matmul(adjoint(new), columns), lower=False)
    new, corner = _made_positive(new, corner)
    right = concat([matmul(adjoint(q), columns), corner], -2)
    return QRResult(concat([q, new], -1), concat([embed(r, shape_of(right)[-2], n), right], -1))


@array_function("linalg.lu_complete")
def lu_complete(a: ArrayLike) -> tuple[Value, Value, Value, Value]:
    """Return `(p, l, u, q)` with `a = p @ l @ u @ q`, where each pivot is the largest entry left.

    `p` and `q` are permutation matrices, and `l` has a unit diagonal. The diagonal of `u` shows
    the rank.

    >>> ts.linalg.lu_complete([[1.0, 2.0], [2.0, 4.0]])[2].tolist()
    [[4.0, 2.0], [0.0, 0.0]]
    """
    a = matrices(a)
    *batch, m, n = shape_of(a)
    if m == n:
        packed, rows, columns, _ = linear_solve.lu_complete(a)
    else:
        # The zeros that make it square are never the first among the largest.
        side = sizes.maximum(m, n)
        _, rows, columns, _ = linear_solve.lu_complete(embed(ew.stop_gradient(a), side, side))
        rows, columns = (slice_axis(x, len(batch), 0, k) for x, k in ((rows, m), (columns, n)))
        packed, _, among_ties = linear_solve.lu(linear_solve.permute(a, rows, columns))
        rows = take_along_axis(rows, among_ties, -1)
    dtype = ew.real_dtype(dtype_of(a))
    p = cast(equal(expand_dims(iota(m), -1), expand_dims(rows, -2)), dtype)
    q = cast(equal(expand_dims(columns, -1), iota(n)), dtype)
    lower, upper = linear_solve.unpack_lu(packed)
    return p, lower, upper, q
