"""Making sparse matrices. Indices that are known while tracing are checked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, IndexingError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.library.sparse.matrices import (
    Compressed,
    Coordinates,
    Sparse,
    as_sparse,
)
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import (
    atleast_1d,
    part,
    ravel,
)
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_int,
    as_shape,
    as_tuple,
    as_value,
    cast,
    check_kind,
    dtype_of,
    promote,
    shape_of,
    stretch,
)
from tensmith.frontend.primitives.shape import iota
from tensmith.frontend.primitives.sparse import INDEX_DTYPES
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Value, concrete


def _vector(x: ArrayLike, name: str) -> Value:
    value = as_value(x)
    if value.ndim != 1:
        raise ShapeError(f"{name} must be a vector, and has the shape {shape_of(value)}")
    return value


def _index_vector(x: ArrayLike, name: str, length: Size, bound: Size) -> Value:
    """Check `length` indices, and if they are known that they lie below `bound`."""
    value = _vector(x, name)
    (found,) = shape_of(value)
    sizes.agree(found, length, lambda: f"{name} must have {length} elements, and has {found}")
    if found != 0:
        check_kind(dtype_of(value), "iu")
    if isinstance(bound, int) and (known := concrete(value)) is not None:
        if (outside := known[(known < 0) | (known >= bound)]).size:
            raise IndexingError(f"{name} holds {outside[0]}, which is not from 0 to {bound - 1}")
    return value if dtype_of(value) in INDEX_DTYPES else cast(value, np.int64)


def _matrix_shape(shape: Any) -> Shape:
    found = as_shape(shape)
    if len(found) != 2:
        raise ShapeError(f"a sparse matrix has two axes, and got the shape {found}")
    return found


@operation("sparse.csr")
def csr(data: ArrayLike, indices: ArrayLike, indptr: ArrayLike, shape: Any) -> Compressed:
    """Make a matrix whose row `i` has the entries from `indptr[i]` up to `indptr[i + 1]`.

    `indices` has their columns. Indices are checked if they are known while tracing.

    >>> ts.sparse.csr([1.0, 2.0, 3.0], [0, 2, 1], [0, 2, 3], (2, 3)) @ np.ones(3)
    array([3., 3.])
    """
    values, (m, n) = _vector(data, "data"), _matrix_shape(shape)
    (count,) = shape_of(values)
    columns = _index_vector(indices, "indices", count, n)
    offsets = _index_vector(indptr, "indptr", m + 1, count + 1)
    if (known := concrete(offsets)) is not None and (known[0] or np.any(np.diff(known) < 0)):
        raise ArgumentError("indptr must start at 0, and must not fall")
    return Compressed(values, columns, offsets, (m, n))


@operation("sparse.coo")
def coo(data: ArrayLike, rows: ArrayLike, columns: ArrayLike, shape: Any) -> Coordinates:
    """Make a matrix with each entry of `data` at its row and column. Duplicates add up.

    >>> ts.sparse.coo([1.0, 2.0, 3.0], [0, 0, 1], [1, 1, 0], (2, 2)).toarray()
    array([[0., 3.],
           [3., 0.]])
    """
    values, (m, n) = _vector(data, "data"), _matrix_shape(shape)
    (count,) = shape_of(values)
    row, col = _index_vector(rows, "rows", count, m), _index_vector(columns, "columns", count, n)
    return Coordinates(values, row, col, (m, n))


def from_scipy(x: Any, data: Value | None = None) -> Sparse:
    """Return one of SciPy's matrices as ours, or with `data` in place of its own."""
    import scipy.sparse

    _matrix_shape(x.shape)
    if data is not None and x.format not in ("coo", "csc", "csr"):
        raise TraceError(f"a matrix in the format {x.format!r} cannot take traced values; use CSR")
    given = x if x.format in ("coo", "csc") else x.tocsr()
    parts = (given.row, given.col) if x.format == "coo" else (given.indices, given.indptr)
    own = from_parts(given.format, given.data if data is None else data, *parts, x.shape)
    return own.replace(is_matrix=scipy.sparse.isspmatrix(x))


def product_of(operator: Any) -> Callable[[Value], Value]:
    """Return what a `LinearOperator` of SciPy's does to a vector, with no NumPy array between."""
    kind, parts = type(operator).__name__, list(getattr(operator, "args", []))
    if kind == "MatrixLinearOperator":
        matrix = as_sparse(operator.A) if is_sparse(operator.A) else operator.A
        return lambda x: matrix @ x
    if kind == "_ScaledLinearOperator":
        return lambda x: parts[1] * product_of(parts[0])(x)
    if kind == "_SumLinearOperator":
        return lambda x: product_of(parts[0])(x) + product_of(parts[1])(x)
    if kind == "_ProductLinearOperator":
        return lambda x: product_of(parts[0])(product_of(parts[1])(x))
    function = getattr(operator, "_CustomLinearOperator__matvec_impl", operator._matvec)
    return lambda x: ravel(call_user(function, x))


def from_parts(format: str, data: ArrayLike, first: Any, second: Any, shape: Any) -> Sparse:
    """Make a matrix from the three arrays that SciPy's `format` has."""
    if format == "csc":
        return csr(data, first, second, _matrix_shape(shape)[::-1]).T
    return (coo if format == "coo" else csr)(data, first, second, shape)


@operation("sparse.diags")
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None) -> Coordinates:
    """Make a matrix from its diagonals. `offsets` counts upwards, and a number fills its diagonal.

    >>> ts.sparse.diags([[1.0, 2.0], 3.0], [0, 1]).toarray()
    array([[1., 3.],
           [0., 2.]])
    """
    places = [as_int(k, "an offset") for k in as_tuple(offsets)]
    values = promote(*map(atleast_1d, diagonals if np.ndim(offsets) else [diagonals]))
    if len(values) != len(places):
        raise ShapeError(f"there are {len(values)} diagonals for {len(places)} offsets")
    side = shape_of(values[0])[-1] + abs(places[0])
    m, n = _matrix_shape((side, side) if shape is None else shape)
    data, rows, columns = [], [], []
    for value, k in zip(values, places, strict=True):
        length = sizes.maximum(sizes.minimum(m + min(k, 0), n - max(k, 0)), 0)
        data.append(stretch(part(ravel(value), 0, None, sizes.maximum(length, 1)), (length,)))
        rows.append(iota(length) - min(k, 0))
        columns.append(iota(length) + max(k, 0))
    return Coordinates(concat(data), concat(rows), concat(columns), (m, n))
