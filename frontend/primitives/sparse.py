"""The product of a matrix in compressed rows, or of its transpose, with a dense matrix.

No index can reach outside an array, but the result is not specified if a column or an offset is
out of range, or if the offsets fall. Entries outside every row count for nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import DTypeError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.definition import NUMBER, check_kind
from tensmith.frontend.primitives.indexing import clamp, gather, scatter
from tensmith.frontend.primitives.reduction import cumulative, reduce
from tensmith.frontend.primitives.shape import (
    Flags,
    Operands,
    broadcast,
    checked_type,
    full,
    full_like,
    moveaxis,
    positions,
    require_unless_empty,
    reshape,
    same_dtype,
    slice_axis,
    with_batch,
)
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Linear, Primitive, Value, type_of

INDEX_DTYPES = (np.dtype(np.int32), np.dtype(np.int64))
# The work for each stored entry and dense column, where an addition is 1.
ENTRY_COST = 8


def _type(
    data: Type, indices: Type, indptr: Type, x: Type, *, size: Size, transposed: bool
) -> Type:
    check_kind("a sparse product", same_dtype(data, x), NUMBER)
    if indices.dtype not in INDEX_DTYPES or indptr.dtype not in INDEX_DTYPES:
        raise DTypeError(f"indices must be int32 or int64, and are {indices} and {indptr}")
    if (data.ndim, indptr.ndim, x.ndim) != (1, 1, 2):
        raise ShapeError(f"expected two vectors and a matrix, and got {data}, {indptr} and {x}")
    sizes.agree_shapes(data.shape, indices.shape, lambda: f"{data} does not match {indices}")
    stored = indptr.shape[0] - 1
    rows, count = (size, stored) if transposed else (stored, size)
    sizes.agree(count, x.shape[0], lambda: f"expected {count} rows, and got {x}")
    for extent in (count, rows):
        sizes.require(0, extent, lambda: "indptr must not be empty")
        require_unless_empty(
            data.shape, 1, extent, lambda: "an empty matrix has no entries", IndexingError
        )
    return checked_type((rows, x.shape[1]), x.dtype)


def _numpy(data: Any, indices: Any, indptr: Any, x: Any, *, size: int, transposed: bool) -> Any:
    import scipy.sparse

    offsets = np.maximum.accumulate(indptr.clip(0, len(data)))
    kept = slice(offsets[0], offsets[-1])
    parts = data[kept], indices[kept].clip(0, size - 1), offsets - offsets[0]
    matrix: Any = scipy.sparse.csr_array(parts, (len(indptr) - 1, size))
    return np.asarray((matrix.T if transposed else matrix) @ x, x.dtype)


def entry_rows(indptr: Value, count: Size) -> tuple[Value, Value]:
    """Return the row of each of `count` entries, and whether it lies in one. Axes may lead."""
    *batch, length = type_of(indptr).shape
    offsets = clamp(e.convert(indptr, np.int64), count)
    items = [positions((*batch, length), axis) for axis in range(len(batch))]
    marks = full((*batch, count + 1), 0, np.int64)
    marks = scatter(marks, full_like(offsets, 1), *items, offsets, mode="add")
    marks = slice_axis(marks, len(batch), 0, count)
    rows = e.sub(cumulative(marks, "sum", len(batch)), full_like(marks, 1))
    inside = clamp(rows, length - 2)
    return inside, e.eq(rows, inside)


def _ends(
    indices: Value, indptr: Value, size: Size, transposed: bool
) -> tuple[Value, Value, Value]:
    """Return the row that each entry reads and the one that it adds to, and whether it counts."""
    rows, counts = entry_rows(indptr, type_of(indices).shape[-1])
    columns = clamp(e.convert(indices, np.int64), size - 1)
    return (rows, columns, counts) if transposed else (columns, rows, counts)


def by_entries(
    data: Value, indices: Value, indptr: Value, x: Value, *, size: Size, transposed: bool
) -> Value:
    """Do what the primitive does with a gather and a scatter. Axes may lead all operands."""
    sources, targets, counts = _ends(indices, indptr, size, transposed)
    shape, width = type_of(data).shape, type_of(x).shape[-1]
    items = [positions(shape, axis) for axis in range(len(shape) - 1)]
    counts, weights = (broadcast(v, (*shape, width), range(len(shape))) for v in (counts, data))
    terms = e.masked(counts, e.mul(weights, gather(x, *items, sources)))
    rows = size if transposed else type_of(indptr).shape[-1] - 1
    start = full((*shape[:-1], rows, width), 0, type_of(x).dtype)
    return scatter(start, terms, *items, targets, mode="add")


def _jvp(primals: Operands, tangents: Operands, **params: Any) -> tuple[Value, Value]:
    (data, indices, indptr, x), (d_data, _, _, dx) = primals, tangents
    terms = [
        sparse_product_p.bind(a, indices, indptr, b, **params)
        for a, b in ((d_data, x), (data, dx))
        if a is not None and b is not None
    ]
    return sparse_product_p.bind(*primals, **params), e.add_tangents(*terms)


def _transpose(
    cotangent: Value, data: Value, indices: Value, indptr: Value, x: Value, **params: Any
) -> list[Value | None]:
    if isinstance(x, Linear):
        flipped = params | {"transposed": not params["transposed"]}
        pulled = sparse_product_p.bind(e.conj(data), indices, indptr, cotangent, **flipped)
        return [None, None, None, pulled]
    sources, targets, counts = _ends(indices, indptr, **params)
    terms = e.scale(gather(cotangent, targets), e.conj(gather(x, sources)))
    return [e.masked(counts, reduce(terms, "sum", (1,))), None, None, None]


def _batch(operands: Operands, batched: Flags, **params: Any) -> Value:
    *matrix, x = operands
    if any(batched[:3]):
        return by_entries(*with_batch(operands, batched), **params)
    items, count, width = type_of(x).shape
    wide = reshape(moveaxis(x, 0, 1), (count, items * width))
    result = sparse_product_p.bind(*matrix, wide, **params)
    return moveaxis(reshape(result, (type_of(result).shape[0], items, width)), 1, 0)


def _cost(node: Node) -> float:
    (count,), (rows, width) = node.operands[0].type.shape, node.results[0].type.shape
    return ENTRY_COST * sizes.estimate((count + rows) * width)


sparse_product_p: Primitive = Primitive(
    "sparse_product",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    is_linear=lambda linear, **_: linear[0] != linear[3],
    cost=_cost,
)


def sparse_product(
    data: Value, indices: Value, indptr: Value, x: Value, *, size: Size, transposed: bool
) -> Value:
    """Multiply `x` by the matrix of `size` columns, or by its transpose."""
    params = {"size": sizes.plain(size), "transposed": bool(transposed)}
    return sparse_product_p.bind(data, indices, indptr, x, **params)
