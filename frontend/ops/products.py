"""NumPy's products of two arrays. All but `cross` label their operands' axes and make one `dot`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.ops.elementwise import multiply, subtract
from tensmith.frontend.ops.promotion import as_value, cast, normalise_axis, shape_of
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives import contraction, elementwise
from tensmith.frontend.primitives.shape import full_like, moveaxis, reshape, rotated
from tensmith.frontend.tracing import Value, type_of

__all__ = ["cross", "dot", "inner", "kron", "matmul", "outer", "tensordot", "vdot", "vecdot"]


def contract(
    a: Value, b: Value, a_axes: Iterable[int], b_axes: Iterable[int], out_axes: Iterable[int]
) -> Value:
    """Do what the strict `dot` does, and for bool take `or` of `and`."""
    if type_of(a).dtype != np.bool_:
        return contraction.dot(a, b, a_axes, b_axes, out_axes)
    # A float count never wraps round to zero, and takes the fast kernels.
    a, b = (elementwise.convert(x, np.dtype(np.float32)) for x in (a, b))
    count = contraction.dot(a, b, a_axes, b_axes, out_axes)
    return elementwise.ne(count, full_like(count, 0))


def factors(*xs: Any) -> list[Value]:
    """Convert to one dtype. As in NumPy's products, a Python number counts with its full width."""
    values = [as_value(x) for x in xs]
    dtype = np.result_type(*{type_of(x).dtype for x in values})
    return [cast(x, dtype) for x in values]


def _flat(x: Value) -> Value:
    return reshape(x, (type_of(x).size,))


def _check_summed(a: Value, b: Value, a_axis: int, b_axis: int) -> None:
    left, right = type_of(a).shape, type_of(b).shape
    sizes.agree(
        left[a_axis],
        right[b_axis],
        lambda: (
            f"the shapes {left} and {right} do not fit: axis {a_axis} of the first has size "
            f"{left[a_axis]} and axis {b_axis} of the second has size {right[b_axis]}"
        ),
    )


def _stacked(
    a: Value, b: Value, a_axes: list[int], b_axes: list[int], out_axes: list[int]
) -> Value:
    """Contract, where the negative labels are batch axes that broadcast against each other."""
    shapes = [type_of(a).shape, type_of(b).shape]
    left, right = (
        dict(zip(a_axes, shapes[0], strict=True)),
        dict(zip(b_axes, shapes[1], strict=True)),
    )
    batch = range(min(*a_axes, *b_axes, 0), 0)
    for label in batch:
        if label not in left or label not in right or left[label] == right[label]:
            continue
        if 1 in (left[label], right[label]):
            del (left if left[label] == 1 else right)[label]
        else:
            sizes.agree(
                left[label],
                right[label],
                lambda: (
                    f"the batch axes of the shapes {shapes[0]} and {shapes[1]} do not broadcast"
                ),
            )
    a, b = (
        x if len(kept) == type_of(x).ndim else reshape(x, tuple(kept.values()))
        for x, kept in ((a, left), (b, right))
    )
    return contract(a, b, left, right, [*batch, *out_axes])


def _summed_over(a: Value, b: Value, a_summed: Sequence[int], b_summed: Sequence[int]) -> Value:
    a_axes = list(range(type_of(a).ndim))
    b_axes = [len(a_axes) + axis for axis in range(type_of(b).ndim)]
    for a_axis, b_axis in zip(a_summed, b_summed, strict=True):
        _check_summed(a, b, a_axis, b_axis)
        b_axes[b_axis] = a_axis
    return contract(a, b, a_axes, b_axes, [x for x in a_axes + b_axes if x not in a_summed])


def _ranks(a: Value, b: Value) -> tuple[int, int]:
    left, right = type_of(a), type_of(b)
    if not left.ndim or not right.ndim:
        raise ShapeError(
            f"each operand needs at least one axis, and the shapes are {left.shape} and "
            f"{right.shape}; multiply by a scalar with *"
        )
    return left.ndim, right.ndim


@array_function("matmul")
def matmul(x1: Any, x2: Any, /) -> Any:
    """Multiply matrices, or stacks of them that broadcast. A 1-D operand is a vector.

    >>> ts.matmul([[1, 2], [3, 4]], [1, 10])
    array([21, 43])
    """
    a, b = factors(x1, x2)
    m, n = _ranks(a, b)
    _check_summed(a, b, m - 1, max(n - 2, 0))
    row, summed, column = [0] * (m > 1), [1], [2] * (n > 1)
    a_axes, b_axes = [*range(2 - m, 0), *row, *summed], [*range(2 - n, 0), *summed, *column]
    return _stacked(a, b, a_axes, b_axes, row + column)


@array_function("vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """Sum `conj(x1) * x2` along `axis`. The other axes broadcast.

    >>> ts.vecdot([[1, 2], [3, 4]], [1, 10])
    array([21, 43])
    """
    a, b = factors(x1, x2)
    ranks = _ranks(a, b)
    summed = [normalise_axis(axis, rank) for rank in ranks]
    _check_summed(a, b, *summed)
    a_axes, b_axes = (list(range(1 - rank, 0)) for rank in ranks)
    a_axes.insert(summed[0], 0)
    b_axes.insert(summed[1], 0)
    return _stacked(elementwise.conj(a), b, a_axes, b_axes, [])


@array_function("dot")
def dot(a: Any, b: Any) -> Any:
    """Sum over the last axis of `a` and the second last (or only) axis of `b`. Scalars multiply.

    >>> ts.dot([1, 2, 3], [1, 10, 100])
    array(321)
    """
    a, b = factors(a, b)
    m, n = type_of(a).ndim, type_of(b).ndim
    return _summed_over(a, b, [m - 1], [max(n - 2, 0)]) if m and n else _summed_over(a, b, [], [])


@array_function("inner")
def inner(a: Any, b: Any, /) -> Any:
    """Sum over the last axis of each operand, without conjugating. Scalars multiply.

    >>> ts.inner([[1, 2], [3, 4]], [[1, 10]]).tolist()
    [[21], [43]]
    """
    a, b = factors(a, b)
    m, n = type_of(a).ndim, type_of(b).ndim
    return _summed_over(a, b, [m - 1], [n - 1]) if m and n else _summed_over(a, b, [], [])


@array_function("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    """Sum `conj(a) * b` over all elements, taken in row-major order.

    >>> ts.vdot([1j, 2], [1j, 3])
    array(7.+0.j)
    """
    a, b = factors(a, b)
    left, right = type_of(a), type_of(b)
    if left.shape != right.shape:
        sizes.agree(
            left.size,
            right.size,
            lambda: f"the shapes {left.shape} and {right.shape} must have as many elements",
        )
        a, b = _flat(a), _flat(b)
    axes = range(type_of(a).ndim)
    return contract(elementwise.conj(a), b, axes, axes, ())


@array_function("outer")
def outer(a: Any, b: Any) -> Any:
    """Multiply each element of `a` by each element of `b`. Both are flattened first.

    >>> ts.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    a, b = factors(a, b)
    return contract(_flat(a), _flat(b), [0], [1], [0, 1])


@array_function("tensordot")
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Any:
    """Sum over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes.

    >>> ts.tensordot(np.ones((2, 3, 4)), np.ones((3, 5)), axes=([1], [0])).shape
    (2, 4, 5)
    """
    a, b = factors(x1, x2)
    ranks = type_of(a).ndim, type_of(b).ndim
    if not np.iterable(axes) and hasattr(axes, "__index__"):
        count = operator.index(axes)
        if not 0 <= count <= min(ranks):
            raise ShapeError(
                f"axes={count} must be from 0 to {min(ranks)} for the shapes "
                f"{type_of(a).shape} and {type_of(b).shape}"
            )
        return _summed_over(a, b, range(ranks[0] - count, ranks[0]), range(count))
    if not np.iterable(axes) or len(sides := list(axes)) != 2:
        raise ArgumentError(f"axes must be a count or a pair of lists of axes, and is {axes!r}")
    left, right = (
        [normalise_axis(axis, rank) for axis in (side if np.iterable(side) else [side])]
        for side, rank in zip(sides, ranks, strict=True)
    )
    if not len(left) == len(right) == len(set(left)) == len(set(right)):
        raise ShapeError(f"axes={axes!r} must name as many axes of each operand, and none twice")
    return _summed_over(a, b, left, right)


@array_function("kron")
def kron(a: Any, b: Any) -> Any:
    """Return the Kronecker product: a block `a[i, j] * b` for each element of `a`.

    >>> ts.kron([1, 10], [1, 2, 3])
    array([ 1,  2,  3, 10, 20, 30])
    """
    a, b = factors(a, b)
    left, right = type_of(a).shape, type_of(b).shape
    a_axes, b_axes = range(-2 * len(left), 0, 2), range(1 - 2 * len(right), 0, 2)
    blocks = contract(a, b, a_axes, b_axes, sorted([*a_axes, *b_axes]))
    rank = max(len(left), len(right))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in (left, right))
    return reshape(blocks, tuple(m * n for m, n in zip(left, right, strict=True)))


def _vectors_of_three(x: Value, axis: int) -> Value:
    """Move the axis of the vectors to the end."""
    found = shape_of(x)
    x = moveaxis(x, normalise_axis(axis, len(found)), len(found) - 1)
    *others, length = shape_of(x)
    sizes.agree(length, 3, lambda: f"axis {axis} must have size 3, and the shape is {found}")
    return reshape(x, (*others, 3))


@array_function("cross")
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    """Return the cross product of vectors of three elements.

    >>> ts.cross([1, 0, 0], [0, 1, 0])
    array([0, 0, 1])
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = map(_vectors_of_three, factors(a, b), (axisa, axisb))
    result = subtract(
        multiply(rotated(u, -1, 1), rotated(v, -1, 2)),
        multiply(rotated(u, -1, 2), rotated(v, -1, 1)),
    )
    return moveaxis(result, -1, normalise_axis(axisc, result.ndim))
