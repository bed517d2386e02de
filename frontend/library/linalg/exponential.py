"""The matrix exponential: a Padé approximant of `a / 2**s`, squared `s` times.

`s` is chosen for each matrix from the growth of the powers of `abs(a)`, which bounds the
approximant's backward error as the norm does (Higham 2005), and does not overscale a triangular
matrix with large entries off the diagonal (Al-Mohy and Higham 2009).
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from tensmith.frontend.api.loops import while_loop
from tensmith.frontend.library.linalg.norms import largest
from tensmith.frontend.library.linalg.operands import square_matrices
from tensmith.frontend.library.linalg.solves import solve
from tensmith.frontend.ops import elementwise as ops
from tensmith.frontend.ops.products import matmul
from tensmith.frontend.ops.promotion import ArrayLike, cast, dtype_of, shape_of
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape
from tensmith.frontend.primitives.linalg import matrices
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Value

__all__ = ["expm"]

MAX_SQUARINGS = 64
# For each precision, the approximant's degree and the largest norm at which it is exact to
# rounding.
_APPROXIMANTS = {4: (7, 3.925724783138660), 8: (13, 5.371920351148152)}


def _coefficient(degree: int, power: int) -> float:
    return float(Fraction(math.comb(degree, power), math.perm(2 * degree, power)))


def _pade(a: Value, degree: int) -> Value:
    square = matmul(a, a)
    fourth = matmul(square, square)
    powers = [matrices.identity(shape_of(a), dtype_of(a)), square, fourth, matmul(fourth, square)]

    def combination(first: int, terms: list[Value]) -> Value:
        total = ops.multiply(terms[0], _coefficient(degree, first))
        for i, term in enumerate(terms[1:], 1):
            total = ew.add(total, ops.multiply(term, _coefficient(degree, first + 2 * i)))
        return total

    def every_other_term(first: int) -> Value:
        low = combination(first, powers)
        if degree == 7:
            return low
        return ew.add(low, matmul(powers[3], combination(first + 8, powers[1:])))

    even, odd = every_other_term(0), matmul(a, every_other_term(1))
    return solve(ew.sub(even, odd), ew.add(even, odd))


def _squarings(a: Value, limit: float) -> Value:
    """Return `s` as a float64 of shape (..., 1, 1). It is NaN if too many would be needed."""
    moduli = cast(ew.abs_(ew.stop_gradient(a)), np.float64)
    *batch, n, _ = shape_of(a)
    rows, columns = len(batch), len(batch) + 1

    def norm_of(column_sums: Value) -> Value:
        return shape.reshape(largest(column_sums, (rows, columns)), (*batch, 1, 1))

    sums = shape.reshape(reduce(moduli, "sum", (rows,)), (*batch, 1, n))
    norm = norm_of(sums)
    growth = []
    for power in range(2, 6):
        sums = matmul(sums, moduli)
        if power >= 4:
            growth.append(ops.divide(ew.log2(norm_of(sums)), power))
    count = ops.maximum(ew.ceil(ops.subtract(ew.max_(*growth), math.log2(limit))), 0)
    return ops.where(ops.less_equal(norm, limit * 2.0 ** (MAX_SQUARINGS - 1)), count, np.nan)


@array_function("linalg.expm")
def expm(a: ArrayLike) -> Value:
    """Return the matrix exponential. It is NaN for a matrix whose 1-norm is above about 1e19.

    >>> ts.linalg.expm([[0.0, 3.0], [0.0, 0.0]]).tolist()
    [[1.0, 3.0], [0.0, 1.0]]
    """
    a = square_matrices(a)
    real = ew.real_dtype(dtype_of(a))
    degree, limit = _APPROXIMANTS[real.itemsize]
    count = _squarings(a, limit)

    def unfinished(state: tuple[Value, Value]) -> Value:
        return reduce(ops.less(state[0], count), "max", range(len(shape_of(a))))

    def square(state: tuple[Value, Value]) -> tuple[Value, Value]:
        done, x = state
        return ops.add(done, 1), ops.where(ops.less(done, count), matmul(x, x), x)

    start = _pade(ops.multiply(a, cast(ew.exp2(ew.neg(count)), real)), degree)
    return while_loop(unfinished, square, (np.float64(0), start), max_steps=MAX_SQUARINGS)[1]
