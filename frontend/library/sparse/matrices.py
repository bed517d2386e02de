"""Sparse matrices whose arrays may be traced.

They are dataclasses, so they pass through every transform as their arrays. The fields have SciPy's
names. Entries need not be sorted, and those at one place add up.
"""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from tensmith.errors import DTypeError, TraceError
from tensmith.frontend import sizes, trees
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import broadcast_to, expand_dims, moveaxis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    DType,
    as_int,
    as_value,
    cast,
    check_rank,
    dtype_of,
    normalise_axis,
    promote,
    shape_of,
)
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.ops.searching import argsort, searchsorted
from tensmith.frontend.primitives.indexing import gather, scatter
from tensmith.frontend.primitives.shape import broadcast, full, iota, reshape, slice_axis
from tensmith.frontend.primitives.sparse import entry_rows, sparse_product
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value, concrete, current_scope


def _static(**options: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **options)


def index_dtype(*bounds: int) -> DType:
    """Return the narrower of SciPy's two dtypes of indices that holds `bounds`."""
    return np.dtype(np.int32 if max(bounds) < 2**31 else np.int64)


class Sparse:
    """What both layouts share. `is_matrix` is for SciPy's `spmatrix`, whose `*` is `@`."""

    data: Value
    shape: Shape
    format: str
    is_matrix: bool

    ndim: ClassVar[int] = 2
    # NumPy's operators then leave the work to ours.
    __array_ufunc__: ClassVar[None] = None

    def tocoo(self) -> Coordinates:
        """Return the same matrix as coordinates."""
        raise NotImplementedError

    def transpose(self) -> Self:
        """Return the transpose, which shares the arrays."""
        raise NotImplementedError

    def _times(self, x: Value) -> Value:
        """Multiply a dense matrix, which has the dtype of the entries."""
        raise NotImplementedError

    def replace(self, **changes: Any) -> Self:
        """Return a matrix with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def dtype(self) -> DType:
        return dtype_of(self.data)

    @property
    def nnz(self) -> Size:
        return sizes.strict(shape_of(self.data)[0])

    def astype(self, dtype: Any) -> Self:
        """Convert the entries to `dtype`."""
        return self.replace(data=as_value(self.data, dtype))

    def conj(self) -> Self:
        """Return the complex conjugate."""
        return self.replace(data=e.conj(self.data))

    def copy(self) -> Self:
        """Return a matrix whose entries can be written to without changing these."""
        return self.replace(data=e.positive(self.data))

    def for_products(self) -> Sparse:
        """Return the same matrix, in the layout that multiplies fastest."""
        return self

    @operation("tocsr")
    def tocsr(self) -> Sparse:
        """Return the same matrix in compressed rows. Duplicates may remain."""
        fast = self if self.format == "csr" else self.tocoo().for_products()
        if not isinstance(fast, Coordinates):
            return fast.replace(is_matrix=self.is_matrix)
        order = argsort(fast.row)
        data, row, col = (gather(x, order) for x in (fast.data, *fast.wide_indices()))
        indptr = searchsorted(row, iota(self.shape[0] + 1))
        return Compressed(data, col, indptr, self.shape, is_matrix=self.is_matrix)

    def tocsc(self) -> Sparse:
        """Return the same matrix in compressed columns."""
        return self.T.tocsr().T

    @array_function("operator @")
    def __matmul__(self, other: ArrayLike) -> Value:
        if is_sparse(other):
            return _product(self.tocoo(), as_sparse(other).tocoo())
        data, x = promote(self.data, as_value(other))
        check_rank(x, 1)
        found, (rows, count) = shape_of(x), self.shape
        axis = max(x.ndim - 2, 0)
        sizes.agree(count, found[axis], lambda: f"the shapes {self.shape} and {found} do not fit")
        rest = found[:axis] + found[axis + 1 :]
        x = reshape(moveaxis(x, axis, 0), (count, sizes.product(rest)))
        dtype = np.int64 if dtype_of(x).kind == "b" else dtype_of(x)
        product = self.replace(data=cast(data, dtype)).for_products()._times(cast(x, dtype))
        return cast(moveaxis(reshape(product, (rows, *rest)), 0, axis), dtype_of(x))

    dot = __matmul__

    @array_function("operator @")
    def __rmatmul__(self, other: ArrayLike) -> Value:
        if is_sparse(other):
            return as_sparse(other) @ self
        x = as_value(other)
        return self.T @ x if x.ndim < 2 else moveaxis(self.T @ moveaxis(x, -1, -2), -1, -2)

    @operation("multiply")
    def multiply(self, other: ArrayLike) -> Self:
        """Multiply each entry by a number, or by its place in a dense array that broadcasts."""
        if is_sparse(other):
            raise DTypeError("only one factor of an elementwise product may be sparse")
        if as_value(other).ndim:
            places = self.tocoo()
            other = gather(broadcast_to(other, self.shape), *places.wide_indices())
        return self.replace(data=e.multiply(self.data, other))

    def _is_product(self, other: ArrayLike) -> bool:
        return self.is_matrix and (is_sparse(other) or as_value(other).ndim > 0)

    def __mul__(self, other: ArrayLike) -> Any:
        return self @ other if self._is_product(other) else self.multiply(other)

    def __rmul__(self, other: ArrayLike) -> Any:
        return self.__rmatmul__(other) if self._is_product(other) else self.multiply(other)

    @operation("operator /")
    def __truediv__(self, other: ArrayLike) -> Self:
        return self.multiply(e.divide(1, other) if as_value(other).ndim else 1 / other)

    def __neg__(self) -> Self:
        return self.replace(data=e.negative(self.data))

    @operation("operator +")
    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if type(other) is int and other == 0:  # Python's `sum` starts so.
                return self
            check_rank(as_value(other), 1)
            return e.add(self.toarray(), other)
        a, b = self.tocoo(), as_sparse(other).tocoo()
        sizes.agree_shapes(a.shape, b.shape, lambda: f"the shapes {a.shape} and {b.shape} differ")
        data, row, col = (concat([getattr(a, f), getattr(b, f)]) for f in ("data", "row", "col"))
        return a.replace(data=data, row=row, col=col)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    @array_function("toarray")
    def toarray(self) -> Value:
        """Return the dense matrix."""
        places = self.tocoo()
        return _added(self.shape, places.data, *places.wide_indices())

    todense = toarray

    @array_function("diagonal")
    def diagonal(self, k: int = 0) -> Value:
        """Return the `k`th diagonal as a dense vector."""
        places, offset, (m, n) = self.tocoo(), as_int(k, "k"), self.shape
        length = sizes.maximum(sizes.minimum(m + min(offset, 0), n - max(offset, 0)), 0)
        row, col = places.wide_indices()
        # The other entries go to one more slot.
        slots = e.where(col - row == offset, e.minimum(row, col), length)
        return slice_axis(_added((length + 1,), places.data, slots), 0, 0, length)

    @array_function("sum")
    def sum(self, axis: int | None = None) -> Value:
        """Add up all the entries, or those of each column (axis 0) or each row (axis 1)."""
        places = self.tocoo()
        data = cast(places.data, np.zeros(0, self.dtype).sum().dtype)
        if axis is None:
            return reductions.sum(data)
        kept = 1 - normalise_axis(axis, 2)
        totals = _added((self.shape[kept],), data, places.wide_indices()[kept])
        return expand_dims(totals, 1 - kept) if self.is_matrix else totals


def _added(shape: Shape, data: Value, *indices: Value) -> Value:
    mode = "max" if dtype_of(data).kind == "b" else "add"
    return scatter(full(shape, 0, dtype_of(data)), data, *indices, mode=mode)


@dataclasses.dataclass(frozen=True, eq=False)
class Compressed(Sparse):
    """A matrix in compressed rows, if `format` is "csr", or compressed columns, if "csc"."""

    data: Value
    indices: Value
    indptr: Value
    shape: Shape = _static()
    format: str = _static(default="csr")
    is_matrix: bool = _static(default=False)

    def transpose(self) -> Self:
        return self.replace(shape=self.shape[::-1], format="csc" if self.format == "csr" else "csr")

    @operation("tocoo")
    def tocoo(self) -> Coordinates:
        outer, counts = entry_rows(self.indptr, shape_of(self.data)[0])
        row, col = (outer, self.indices) if self.format == "csr" else (self.indices, outer)
        data = e.where(counts, self.data, np.zeros((), self.dtype))
        return Coordinates(data, row, col, self.shape, is_matrix=self.is_matrix)

    def for_products(self) -> Sparse:
        # Putting traced entries in another order would cost as much as a product.
        arrays = self.data, self.indices, self.indptr
        if self.format == "csc" and all(isinstance(x, np.ndarray) for x in arrays):
            if current_scope() is not None and all(isinstance(size, int) for size in self.shape):
                import scipy.sparse

                return as_sparse(scipy.sparse.csc_array(arrays, self.shape).tocsr())
        return self

    def _times(self, x: Value) -> Value:
        transposed = self.format == "csc"
        size = self.shape[0 if transposed else 1]
        arrays = self.data, self.indices, self.indptr
        return sparse_product(*arrays, x, size=size, transposed=transposed)


@dataclasses.dataclass(frozen=True, eq=False)
class Coordinates(Sparse):
    """A matrix as its entries, with the row and the column of each."""

    data: Value
    row: Value
    col: Value
    shape: Shape = _static()
    format: str = _static(default="coo")
    is_matrix: bool = _static(default=False)

    def transpose(self) -> Self:
        return self.replace(row=self.col, col=self.row, shape=self.shape[::-1])

    def tocoo(self) -> Coordinates:
        return self

    def wide_indices(self) -> tuple[Value, Value]:
        """Return the rows and the columns as int64."""
        return cast(self.row, np.int64), cast(self.col, np.int64)

    def for_products(self) -> Sparse:
        """Compress the rows, and merge duplicates, if the places are known while tracing."""
        (m, n), (row, col) = self.shape, map(concrete, self.wide_indices())
        if row is None or col is None or not isinstance(m, int) or not isinstance(n, int):
            return self
        order = np.lexsort((col, row))
        first = np.r_[True, (np.diff(row[order]) != 0) | (np.diff(col[order]) != 0)][: len(order)]
        slots, kept = np.empty_like(order), order[first]
        slots[order] = np.cumsum(first) - 1
        dtype, indptr = index_dtype(n, len(kept)), np.searchsorted(row[kept], np.arange(m + 1))
        if isinstance(self.data, np.ndarray):
            data = np.add.reduceat(self.data[order], np.flatnonzero(first), dtype=self.dtype)
        else:
            data = _added((len(kept),), self.data, slots)
        return Compressed(data, col[kept].astype(dtype), indptr.astype(dtype), self.shape)

    def _times(self, x: Value) -> Value:
        row, col = self.wide_indices()
        picked = gather(x, col)
        terms = e.multiply(broadcast(self.data, shape_of(picked), (0,)), picked)
        return _added((self.shape[0], shape_of(x)[1]), terms, row)


def _product(a: Coordinates, b: Coordinates) -> Sparse:
    """Pair each entry of `a` with those of `b` in the row that is its column."""
    sizes.agree(a.shape[1], b.shape[0], lambda: f"the shapes {a.shape} and {b.shape} do not fit")
    row, left, right, col = places = [concrete(x) for x in (*a.wide_indices(), *b.wide_indices())]
    if any(x is None for x in places):
        raise TraceError(
            "the product of two sparse matrices needs their indices while tracing; close over "
            "those, or write A @ (B @ x)"
        )
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = stops - starts
    first = np.repeat(np.arange(len(left)), counts)
    second = order[np.arange(len(first)) + (stops - np.cumsum(counts))[first]]
    data = e.multiply(gather(a.data, first), gather(b.data, second))
    shape = a.shape[0], b.shape[1]
    return a.replace(data=data, row=row[first], col=col[second], shape=shape).tocsr()


def is_sparse(x: Any) -> bool:
    """Tell whether `x` is a sparse matrix of ours or of SciPy's."""
    return trees.is_sparse_class(type(x))


def as_sparse(x: Any) -> Sparse:
    """Return one of our matrices, or one of SciPy's as ours, with its indices checked."""
    if isinstance(x, Sparse):
        return x
    from tensmith.frontend.library.sparse.construction import from_scipy

    return from_scipy(x)
