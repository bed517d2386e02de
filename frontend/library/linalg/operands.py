"""From what users pass to `ts.linalg` to stacks of inexact matrices."""

from __future__ import annotations

from collections.abc import Callable

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    common_shape,
    promote_inexact,
    shape_of,
    stretch,
)
from tensmith.frontend.primitives import elementwise, shape
from tensmith.frontend.primitives.linalg.matrices import adjoint, hermitian_part, in_triangle
from tensmith.frontend.tracing import Value


def any_matrices(x: ArrayLike, *, square: bool = False) -> Value:
    """Return `x` in its own dtype, having checked that it is a stack of matrices."""
    a = as_value(x)
    found = shape_of(a)
    if len(found) < 2:
        raise ShapeError(f"expected a matrix or a stack of matrices, and got the shape {found}")
    if not square:
        return a
    *batch, m, n = found
    n = sizes.agree(m, n, lambda: f"expected square matrices, and got the shape {found}")
    return shape.reshape(a, (*batch, n, n))


def matrices(x: ArrayLike) -> Value:
    """Return `x` as a stack of inexact matrices. Integers and bool become float64."""
    return promote_inexact(any_matrices(x))[0]


def square_matrices(x: ArrayLike) -> Value:
    """Do what `matrices` does, and insist that they are square."""
    return promote_inexact(any_matrices(x, square=True))[0]


def mirror(a: Value, lower: bool) -> Value:
    """Return the Hermitian matrices that one triangle of `a` stands for."""
    whole = elementwise.select(in_triangle(shape_of(a), lower=lower), a, adjoint(a))
    return hermitian_part(whole) if elementwise.is_complex(a) else whole


def each_matrix(function: Callable[..., Value], *stacks: Value) -> Value:
    """Apply a function of single matrices to stacks of them, whose batch axes broadcast."""
    batch = common_shape(*(shape_of(x)[:-2] for x in stacks))
    axes = tuple(0 if x.ndim > 2 else None for x in stacks)
    for _ in batch:
        function = vmap(function, axes)
    return function(*(stretch(x, (*batch, *shape_of(x)[-2:])) if x.ndim > 2 else x for x in stacks))
