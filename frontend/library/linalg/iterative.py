"""`cg` and `gmres`, which differentiate the solution and not the iterations.

A derivative is another solve by the same method. If that does not converge, the derivative is NaN.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import ArgumentError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.api.derivatives import vjp
from tensmith.frontend.api.functions import Flat, Tree, closed_over, joint_captures, owned
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.control.implicit import implicit_solve
from tensmith.frontend.graph import Type
from tensmith.frontend.library.flattening import tree_ravel
from tensmith.frontend.library.linalg import krylov
from tensmith.frontend.library.linalg.krylov import Operator, Problem
from tensmith.frontend.library.sparse.construction import product_of
from tensmith.frontend.library.sparse.diagonals import repeated_product
from tensmith.frontend.library.sparse.matrices import as_sparse
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.elementary import sqrt
from tensmith.frontend.ops.elementwise import maximum, minimum, where
from tensmith.frontend.ops.products import matmul
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_count,
    as_value,
    cast,
    check_rank,
    dtype_of,
    inexact_dtype,
    shape_of,
)
from tensmith.frontend.primitives.elementwise import one_for_zero, real_dtype, stop_gradient
from tensmith.frontend.primitives.shape import full_like
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Closure, Value, stage, trace, type_of
from tensmith.frontend.transforms.subgraphs import call

Solver: TypeAlias = Callable[[Value], Sequence[Value]]
System: TypeAlias = tuple[Operator, Solver]
Method: TypeAlias = Callable[[Problem], tuple[Value, Value, Value]]
# The solve of a derivative has another scale, so it reads `atol` as relative, and as at most this.
_LOOSEST_ATOL = 1e-8


def solved_implicitly(b: Value, solve: Solver, forward: System, backward: System) -> list[Value]:
    """Return `solve(b)`, with derivatives in `b` and in what the operator closes over.

    `forward` is the operator and a solver for derivatives, and `backward` the same for its adjoint.
    """

    def traced(system: System) -> list[Closure]:
        return [trace(lambda x: [system[0](x)], [type_of(b)]), trace(system[1], [type_of(b)])]

    closures = [trace(solve, [type_of(b)]), *traced(forward)]
    # An operator may have no adjoint. Only reverse mode needs one, and says so then.
    with contextlib.suppress(TraceError):
        closures += closures[1:] if backward is forward else traced(backward)
    consts = joint_captures(*(closure.captured for closure in closures))
    first, *graphs = (closed_over(closure, consts) for closure in closures)
    return implicit_solve([*consts, b], first, tuple(graphs[:2]), tuple(graphs[2:]))


def _operator(a: Any, name: str, b: Tree) -> Operator:
    """Return a matrix or a function of trees like `b` as a function of vectors."""
    vector, unravel = tree_ravel(b)
    (n,) = shape_of(vector)
    if hasattr(type(a), "_matvec"):
        a = product_of(a)
    if callable(a):

        def function(x: Value) -> Value:
            result = call_user(a, unravel(x))
            Flat(b, "b").check_structure(Flat(result, name), f"the result of {name}")
            image = tree_ravel(result)[0]
            (m,) = shape_of(image)
            sizes.agree(m, n, lambda: f"{name} gives {m} elements, and b has {n}")
            return image

        return function
    matrix = as_sparse(a) if is_sparse(a) else stage(as_value(a))
    found = tuple(map(sizes.plain, matrix.shape))
    sizes.agree_shapes(found, (n, n), lambda: f"{name} has the shape {found}, and b has {n} rows")
    return repeated_product(matrix) if is_sparse(a) else functools.partial(matmul, matrix)


def _traced(operator: Operator, type: Type) -> Operator:
    """Trace an operator once. It can then be applied in any inner scope."""

    def same_type(x: Value) -> list[Value]:
        return [cast(operator(x), type.dtype)]

    graph, captured = trace(same_type, [type])
    return lambda x: call(graph, [*captured, x])[0]


def _adjoint(operator: Operator) -> Operator:
    return lambda y: vjp(operator, full_like(y, 0))[1](y)[0]


def _scaled(method: Method, problem: Problem, rtol: Value, enough: Value) -> tuple[Value, Value]:
    """Solve with `b` scaled to a size near 1, so that no square overflows. Return SciPy's pair.

    It aims for the relative residual `rtol`, and reports success at `enough`.
    """
    peak = reductions.max(abs(problem.b), initial=0)
    unit = one_for_zero(peak)
    b, start = problem.b / unit, where(peak == 0, 0, problem.start / unit)
    size, atol = sqrt(krylov.squared_norm(b)), problem.tolerance / unit
    tolerance = maximum(rtol * size, atol)
    x, error, steps = method(problem._replace(b=b, start=start, tolerance=tolerance))
    converged = error <= maximum(enough * size, atol)
    return x * unit, where(converged, 0, maximum(steps, 1))


def _solve(
    method: Method, hermitian: bool, a: Any, b: Tree, x0: Tree, m: Any, **limits: ArrayLike
) -> tuple[Tree, Value]:
    if not callable(a) or hasattr(a, "shape"):
        b = tree_ravel(as_value(b))[0]
        x0 = None if x0 is None else as_value(x0)
    vector, unravel = tree_ravel(b)
    (n,) = shape_of(vector)
    start = full_like(vector, 0) if x0 is None else stop_gradient(tree_ravel(x0)[0])
    (count,) = shape_of(start)
    sizes.agree(count, n, lambda: f"x0 has {count} elements, and b has {n}")
    given = [_operator(x, name, b) for name, x in (("A", a), ("M", m)) if x is not None]
    probe = Type((n,), inexact_dtype(dtype_of(vector)))
    images = [trace(lambda x: [f(x)], [probe]).graph.output_types[0].dtype for f in given]
    type = Type((n,), np.result_type(probe.dtype, dtype_of(start), *images))
    matvec, *others = (_traced(f, type) for f in given)
    precondition = others[0] if others else None
    rtol, atol = (_tolerance(limits[name], name, type) for name in ("rtol", "atol"))
    most_steps = 10 * n if limits["maxiter"] is None else limits["maxiter"]
    vector, start = cast(vector, type.dtype), cast(start, type.dtype)
    eps = float(np.finfo(type.dtype).eps)
    derived_rtol = maximum(maximum(rtol, minimum(atol, _LOOSEST_ATOL)), eps)

    def solve(b: Value) -> tuple[Value, Value]:
        problem = Problem(matvec, precondition, b, start, atol, most_steps)
        return _scaled(method, problem, rtol, rtol)

    def system(matvec: Operator, precondition: Operator | None) -> System:
        def strictly(b: Value) -> list[Value]:
            problem = Problem(matvec, precondition, b, full_like(b, 0), 0.0, most_steps)
            # Rounding may keep it from a tolerance that the first solve just met.
            x, info = _scaled(method, problem, derived_rtol, maximum(derived_rtol, math.sqrt(eps)))
            return [where(info == 0, x, math.nan), info]

        return matvec, strictly

    forward = system(matvec, precondition)
    backward = system(_adjoint(matvec), None if precondition is None else _adjoint(precondition))
    x, info = solved_implicitly(vector, solve, forward, forward if hermitian else backward)
    return unravel(x), owned(info)


def _tolerance(given: ArrayLike, name: str, type: Type) -> Value:
    value = as_value(given, real_dtype(type.dtype))
    check_rank(value, 0, 0)
    if isinstance(value, np.ndarray) and not value >= 0:
        raise ArgumentError(f"{name} must not be negative, and is {given}")
    return stop_gradient(value)


@operation("linalg.cg")
def cg(
    A: Any,
    b: Tree,
    x0: Tree = None,
    *,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike = None,
    M: Any = None,
) -> tuple[Tree, Value]:
    """Solve `A x = b` by conjugate gradients, for a Hermitian positive definite `A`.

    `A`, and the approximate inverse `M`, are each a matrix, a sparse matrix, or a linear function
    of arrays or trees like `b`. The result is `(x, info)`. `info` is 0 if the residual's norm came
    down to `max(rtol * norm(b), atol)`, and otherwise the number of steps taken.

    >>> x, info = ts.linalg.cg([[2.0, 1.0], [1.0, 3.0]], [3.0, 4.0])
    >>> x.round(12), info
    (array([1., 1.]), array(0))
    """
    limits = {"rtol": rtol, "atol": atol, "maxiter": maxiter}
    return _solve(krylov.conjugate_gradients, True, A, b, x0, M, **limits)


@operation("linalg.gmres")
def gmres(
    A: Any,
    b: Tree,
    x0: Tree = None,
    *,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    restart: int | None = None,
    maxiter: ArrayLike = None,
    M: Any = None,
) -> tuple[Tree, Value]:
    """Do what `cg` does, for any square `A`, by GMRES.

    It starts again after `restart` steps, 20 by default. `maxiter` and `info` count those cycles.

    >>> x, info = ts.linalg.gmres(lambda v: ts.roll(v, 1) + 2 * v, np.array([5.0, 5.0, 8.0]))
    >>> x.round(12), info
    (array([1., 2., 3.]), array(0))
    """
    length = 20 if restart is None else as_count(restart, "restart")
    if length == 0:
        raise ArgumentError("restart must be at least 1")

    def method(problem: Problem) -> tuple[Value, Value, Value]:
        return krylov.gmres(
            problem, sizes.minimum(length, sizes.maximum(shape_of(problem.b)[0], 1))
        )

    return _solve(method, False, A, b, x0, M, rtol=rtol, atol=atol, maxiter=maxiter)
