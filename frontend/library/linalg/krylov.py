"""The iterations of conjugate gradients and GMRES, on vectors and functions of vectors.

Each returns the solution, the norm of its residual, and the steps that it took.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.frontend.api.loops import fori_loop, while_loop
from tensmith.frontend.library.linalg.solves import solve_triangular
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.creation import eye, zeros
from tensmith.frontend.ops.elementary import hypot, sqrt
from tensmith.frontend.ops.elementwise import conj, maximum, real, where
from tensmith.frontend.ops.indexing import at
from tensmith.frontend.ops.progressions import arange
from tensmith.frontend.ops.promotion import dtype_of, shape_of
from tensmith.frontend.primitives.elementwise import one_for_zero, squared_modulus
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value

Operator: TypeAlias = Callable[[Value], Value]


class Problem(NamedTuple):
    """`matvec(x) = b`. `precondition` is close to the inverse, or None."""

    matvec: Operator
    precondition: Operator | None
    b: Value
    start: Value
    tolerance: Value
    most_steps: Any


def squared_norm(x: Value) -> Value:
    """Return the sum of the squared moduli."""
    return reductions.sum(squared_modulus(x))


def _inner(x: Value, y: Value) -> Value:
    return reductions.sum(conj(x) * y)


class _Descent(NamedTuple):
    steps: Value
    x: Value
    residual: Value
    direction: Value
    rho: Value
    error: Value


def conjugate_gradients(problem: Problem) -> tuple[Value, Value, Value]:
    """Solve with a Hermitian positive definite operator."""
    matvec, precondition, b, start, tolerance, most_steps = problem

    def assessed(residual: Value) -> tuple[Value, Value, Value]:
        error = squared_norm(residual)
        if precondition is None:
            return residual, error, error
        z = precondition(residual)
        return z, real(_inner(residual, z)), error

    def step(state: _Descent) -> _Descent:
        image = matvec(state.direction)
        length = state.rho / real(_inner(state.direction, image))
        x, residual = state.x + length * state.direction, state.residual - length * image
        z, rho, error = assessed(residual)
        direction = z + rho / state.rho * state.direction
        return _Descent(state.steps + 1, x, residual, direction, rho, error)

    def unfinished(state: _Descent) -> Value:
        return (sqrt(state.error) > tolerance) & (state.steps < most_steps)

    residual = b - matvec(start)
    last = while_loop(unfinished, step, _Descent(0, start, residual, *assessed(residual)))
    # Rounding parts the updated residual from the true one, which counts once it is far too large.
    updated, true = sqrt(last.error), sqrt(squared_norm(b - matvec(last.x)))
    noise = math.sqrt(np.finfo(dtype_of(b)).eps) * sqrt(squared_norm(b))
    return last.x, where(true <= maximum(2 * tolerance, noise), updated, true), last.steps


class _Arnoldi(NamedTuple):
    """After `count` steps, `rotation` times the Hessenberg matrix is `triangle`, transposed."""

    count: Value
    basis: Value
    rotation: Value
    triangle: Value
    error: Value


def _arnoldi_step(operator: Operator, norm: Value, state: _Arnoldi) -> _Arnoldi:
    j, basis, rotation, triangle, _ = state

    def orthogonalise(i: Value, pair: tuple[Value, Value]) -> tuple[Value, Value]:
        w, column = pair
        share = _inner(basis[i], w)
        return w - share * basis[i], at(column)[i].set(share)

    empty = zeros(shape_of(basis)[0], dtype_of(basis))
    w, column = fori_loop(0, j + 1, orthogonalise, (operator(basis[j]), empty))
    length, column = sqrt(squared_norm(w)), rotation @ column
    # One more plane rotation clears the new entry below the diagonal.
    radius = hypot(abs(column[j]), length)
    c, s = column[j] / one_for_zero(radius), where(radius == 0, 1, length / radius)
    upper, lower = rotation[j], rotation[j + 1]
    rotation = at(at(rotation)[j].set(conj(c) * upper + s * lower))[j + 1].set(
        c * lower - s * upper
    )
    triangle = at(triangle)[j].set(at(column)[j].set(radius)[:-1])
    basis = at(basis)[j + 1].set(w / one_for_zero(length))
    # With nothing left of `w`, the space cannot grow.
    error = where(length == 0, 0, norm * abs(rotation[j + 1, 0]))
    return _Arnoldi(j + 1, basis, rotation, triangle, error)


def gmres(problem: Problem, restart: Size) -> tuple[Value, Value, Value]:
    """Solve with any operator. Preconditioned on the right, its residual is the true one."""
    matvec, given, b, start, tolerance, most_steps = problem
    precondition, dtype = given or (lambda x: x), dtype_of(b)

    def correction(residual: Value, norm: Value) -> Value:
        basis = at(zeros((restart + 1, *shape_of(b)), dtype))[0].set(residual / norm)
        first = _Arnoldi(0, basis, eye(restart + 1, dtype=dtype), eye(restart, dtype=dtype), norm)
        last = while_loop(
            lambda state: (state.error > tolerance) & (state.count < restart),
            lambda state: _arnoldi_step(lambda x: matvec(precondition(x)), norm, state),
            first,
        )
        places = arange(restart)
        singular = last.triangle[places, places] == 0
        triangle = last.triangle + eye(restart, dtype=dtype) * singular
        target = where((places < last.count) & ~singular, norm * last.rotation[:-1, 0], 0)
        return precondition(solve_triangular(triangle.T, target, lower=False) @ last.basis[:-1])

    def cycle(state: tuple[Value, ...]) -> tuple[Value, ...]:
        steps, x, residual, norm, _ = state
        x = x + correction(residual, norm)
        residual = b - matvec(x)
        return steps + 1, x, residual, sqrt(squared_norm(residual)), norm

    def unfinished(state: tuple[Value, ...]) -> Value:
        steps, _, _, norm, before = state
        # A cycle that gains nothing would be repeated for ever.
        return (norm > tolerance) & (norm < before) & (steps < most_steps)

    residual = b - matvec(start)
    first = 0, start, residual, sqrt(squared_norm(residual)), float("inf")
    steps, x, _, norm, _ = while_loop(unfinished, cycle, first)
    return x, norm, steps
