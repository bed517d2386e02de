"""Operations that make a new pattern from patterns that are known while tracing.

SciPy finds the new pattern, on matrices whose entries are serial numbers. What is compiled is a
gather of the real entries by those numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, IndexingError, TensmithError, TraceError
from tensmith.frontend import sizes, trees
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.library.sparse import operators
from tensmith.frontend.library.sparse.construction import from_scipy
from tensmith.frontend.library.sparse.matrices import Coordinates, Sparse, as_sparse
from tensmith.frontend.ops.elementwise import multiply
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import ravel
from tensmith.frontend.ops.promotion import as_value, shape_of
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.tracing import Tracer, Value, concrete


def _numbered(matrix: Any, first: int) -> tuple[Any, Value]:
    """Return the matrix as SciPy's with its entries numbered from `first`, and those entries."""
    import scipy.sparse

    if not is_sparse(matrix):
        dense = as_value(matrix)
        return first + np.arange(dense.size).reshape(dense.shape), ravel(dense)
    own = as_sparse(matrix)
    merged = own.tocoo().compressed()
    if merged is None:
        raise TraceError(
            "this needs the indices and the shape of a sparse matrix while tracing; close over "
            "the matrix, or over its indices, and do not pass them as arguments"
        )
    kind: Any = scipy.sparse.csr_matrix if own.is_matrix else scipy.sparse.csr_array
    numbers = first + np.arange(len(merged.indices))
    numbered = kind((numbers, merged.indices, merged.indptr), own.shape)
    return numbered.asformat(own.format), merged.data


def rearranged(function: Callable[[Any], Any], matrices: Any) -> Any:
    """Apply a function of SciPy's that only moves entries, to a matrix or nested lists of them."""
    entries: list[Value] = []

    def numbered(matrix: Any) -> Any:
        # The number 0 is for a place that has no entry.
        result, data = _numbered(matrix, 1 + sum(shape_of(x)[0] for x in entries))
        entries.append(data)
        return result

    stand_ins = trees.tree_map(numbered, matrices, is_leaf=is_sparse)
    try:
        result = function(stand_ins)
    except TensmithError:
        raise
    except (IndexError, ValueError) as error:
        kind = IndexingError if isinstance(error, IndexError) else ArgumentError
        raise kind(str(error)) from None
    table = concat([np.zeros(1, bool), *entries])
    if not is_sparse(result):
        return gather(table, np.asarray(result, np.int64))
    own = from_scipy(result)
    return own.replace(data=gather(table, np.asarray(own.data, np.int64)))


def subscripted(matrix: Sparse, index: Any) -> Any:
    """Return `matrix[index]`."""

    def known(item: Any) -> Any:
        value = concrete(item) if isinstance(item, Tracer) else item
        if value is None and item is not None:
            raise TraceError("a sparse matrix cannot take a traced index; multiply by a mask")
        return value

    places = trees.tree_map(known, index)
    result = rearranged(lambda numbered: numbered.tocsr()[places], matrix)
    return result.asformat(matrix.format) if is_sparse(result) else result


def kron(a: Any, b: Any) -> Coordinates:
    """Return the Kronecker product of two matrices, whose indices may be traced."""
    left, right = (as_sparse(x).tocoo() if is_sparse(x) else _every_entry(x) for x in (a, b))
    row, col = (
        ravel(outer[:, None] * size + inner)
        for outer, inner, size in zip(
            left.wide_indices(), right.wide_indices(), right.shape, strict=True
        )
    )
    shape = left.shape[0] * right.shape[0], left.shape[1] * right.shape[1]
    data = ravel(multiply(left.data[:, None], right.data))
    return Coordinates(data, row, col, shape, is_matrix=left.is_matrix and right.is_matrix)


def _every_entry(matrix: Any) -> Coordinates:
    dense = as_value(matrix)
    row, col = np.indices(dense.shape).reshape(2, -1)
    return Coordinates(ravel(dense), row, col, dense.shape, is_matrix=True)


def _known_places(matrix: Coordinates) -> list[Any] | None:
    places = list(map(concrete, matrix.wide_indices()))
    return None if any(x is None for x in places) else places


def _is_diagonal(matrix: Coordinates) -> bool:
    places = _known_places(matrix)
    return places is not None and matrix.shape[0] == matrix.shape[1] and np.array_equal(*places)


def product(a: Sparse, b: Sparse) -> Sparse | operators.Operator:
    """Return `a @ b`. Each entry of `a` is paired with those of `b` in the row of its column."""
    sizes.agree(a.shape[1], b.shape[0], lambda: f"the shapes {a.shape} and {b.shape} do not fit")
    left, right = a.tocoo(), b.tocoo()
    places = _known_places(left), _known_places(right)
    if places[0] is None or places[1] is None:
        if _is_diagonal(left):
            return b.multiply(left.diagonal()[:, None]).replace(is_matrix=a.is_matrix)
        if _is_diagonal(right):
            return a.multiply(right.diagonal())
        return operators.product(a, b)
    (row, inner), (other, col) = places[0], places[1]
    order = np.argsort(other, kind="stable")
    starts, stops = (np.searchsorted(other[order], inner, side) for side in ("left", "right"))
    counts = stops - starts
    first = np.repeat(np.arange(len(inner)), counts)
    second = order[np.arange(len(first)) + (stops - np.cumsum(counts))[first]]
    data = multiply(gather(left.data, first), gather(right.data, second))
    terms = left.replace(data=data, row=row[first], col=col[second], shape=(a.shape[0], b.shape[1]))
    return terms.asformat("csc" if a.format == "csc" else "csr")
