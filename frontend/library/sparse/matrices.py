"""Sparse matrices whose arrays may be traced.

They are dataclasses, so they pass through every transform as their arrays. The fields have SciPy's
names. Entries need not be sorted, and those at one place add up.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from typing import Any, ClassVar, Self

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import sizes, source
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.library.sparse.operators import Operator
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
    check_option,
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
    """What both layouts share. `is_matrix` is for SciPy's `spmatrix`, whose `*` is `@`.

    A matrix has the attribute `has_spare_entries` if SciPy's result of the same steps would store
    fewer entries, as their number would depend on traced values.
    """

    data: Value
    shape: Shape
    format: str
    is_matrix: bool

    ndim: ClassVar[int] = 2
    # NumPy's operators then leave the work to ours.
    __array_ufunc__: ClassVar[None] = None

    def _coordinates(self) -> Coordinates:
        raise NotImplementedError

    @property
    def T(self) -> Self:
        """The transpose, which shares the arrays."""
        raise NotImplementedError

    def _times(self, x: Value) -> Value:
        """Multiply a dense matrix, which has the dtype of the entries."""
        raise NotImplementedError

    def replace(self, **changes: Any) -> Self:
        """Return a matrix with some fields changed."""
        other = copy.copy(self)
        vars(other).pop("origin", None)
        vars(other).update(changes)
        return other

    def __getattr__(self, name: str) -> Any:
        kind = "matrix" if vars(self).get("is_matrix") else "array"
        raise AttributeError(
            f"scipy.sparse.{vars(self).get('format')}_{kind}.{name} is not supported on a matrix "
            "with traced entries"
        )

    @property
    def dtype(self) -> DType:
        return dtype_of(self.data)

    @property
    def nnz(self) -> Size:
        return sizes.strict(shape_of(self.data)[0])

    size = nnz

    @property
    def real(self) -> Self:
        return self.replace(data=e.real(self.data))

    @property
    def imag(self) -> Self:
        return self.replace(data=e.imag(self.data))

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Sparse:
        """Convert the entries to `dtype`."""
        whole = self if np.can_cast(self.dtype, dtype, "same_kind") else self._merged()
        return whole.replace(data=as_value(whole.data, dtype))._copied(copy)

    def conj(self, copy: bool = True) -> Self:
        """Return the complex conjugate."""
        return self.replace(data=e.conj(self.data))

    conjugate = conj

    def copy(self) -> Self:
        """Return a matrix whose entries can be written to without changing these."""
        return self.replace(data=as_value(self.data).copy())

    def _copied(self, copy: bool) -> Self:
        return self.copy() if copy else self

    def transpose(self, axes: None = None, copy: bool = False) -> Self:
        """Return the transpose."""
        return self.T._copied(copy)

    def for_products(self) -> Sparse:
        """Return the same matrix, in the layout that multiplies fastest."""
        return self

    def _merged(self) -> Sparse:
        """Return the same matrix with the duplicates added up."""
        return self.tocoo().tocsr().asformat(self.format)

    @operation("tocoo")
    def tocoo(self, copy: bool = False) -> Coordinates:
        """Return the same matrix as coordinates."""
        return self._coordinates()._copied(copy)

    @operation("tocsr")
    def tocsr(self, copy: bool = False) -> Sparse:
        """Return the same matrix in compressed rows."""
        if self.format == "csr":
            return self._copied(copy)
        places = self.tocoo()
        return places.compressed() or places.sorted()

    def tocsc(self, copy: bool = False) -> Sparse:
        """Return the same matrix in compressed columns."""
        return self._copied(copy) if self.format == "csc" else self.T.tocsr().T

    @operation("asformat")
    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        """Return the same matrix as "csr", "csc" or "coo"."""
        check_option("format", format or self.format, ("csr", "csc", "coo"))
        converted: Sparse = getattr(self, f"to{format or self.format}")(copy)
        return converted

    @operation("indexing")
    def __getitem__(self, index: Any) -> Any:
        from tensmith.frontend.library.sparse.structure import subscripted

        result = subscripted(self, index)
        return result if is_sparse(result) or not result.ndim else self._dense(result)

    def _dense(self, result: Value) -> Value:
        """Return a dense result, for which a `spmatrix` of SciPy's would give an `np.matrix`."""
        if self.is_matrix:
            source.warn(
                "SciPy gives an np.matrix here, and this is a plain array, so `*` and `**` work "
                "by element, and rows have one axis; use toarray(), or a class such as csr_array"
            )
        return result

    @array_function("operator @")
    def __matmul__(self, other: ArrayLike) -> Value:
        if isinstance(other, Operator):
            return other.__rmatmul__(self)
        if is_sparse(other):
            from tensmith.frontend.library.sparse.structure import product

            return product(self, as_sparse(other))
        data, x = promote(self.data, as_value(other))
        check_rank(x, 1)
        found, (rows, count) = shape_of(x), self.shape
        axis = max(x.ndim - 2, 0)
        sizes.agree(count, found[axis], lambda: f"the shapes {self.shape} and {found} do not fit")
        rest = found[:axis] + found[axis + 1 :]
        x = reshape(moveaxis(x, axis, 0), (count, sizes.product(rest)))
        dtype = np.int64 if dtype_of(x).kind == "b" else dtype_of(x)
        result = self.replace(data=cast(data, dtype)).for_products()._times(cast(x, dtype))
        return cast(moveaxis(reshape(result, (rows, *rest)), 0, axis), dtype_of(x))

    dot = __matmul__

    @array_function("operator @")
    def __rmatmul__(self, other: ArrayLike) -> Value:
        if is_sparse(other):
            return as_sparse(other) @ self
        x = as_value(other)
        return self.T @ x if x.ndim < 2 else moveaxis(self.T @ moveaxis(x, -1, -2), -1, -2)

    @operation("multiply")
    def multiply(self, other: ArrayLike) -> Sparse:
        """Multiply each entry by a number, or by its place in a matrix that broadcasts."""
        if is_sparse(other):
            self._check_shape(other)
            factors = as_sparse(other)._at(*self.tocoo().wide_indices())
            return self.replace(data=e.multiply(self.data, factors), has_spare_entries=True)
        if as_value(other).ndim:
            other = gather(broadcast_to(other, self.shape), *self.tocoo().wide_indices())
        return self.replace(data=e.multiply(self.data, other))

    def _at(self, rows: Value, columns: Value) -> Value:
        """Return the entries at some places, with 0 where none is stored."""
        places, (m, n) = self.tocoo().tocsr().tocoo(), self.shape
        row, col = places.wide_indices()
        # One more entry, past the last row, ends every search.
        keys, wanted = concat([row * n + col, iota(1) + m * n]), rows * n + columns
        found, zero = searchsorted(keys, wanted), np.zeros((), self.dtype)
        data = gather(concat([places.data, zero[None]]), found)
        return e.where(gather(keys, found) == wanted, data, zero)

    def _check_shape(self, other: Sparse) -> None:
        shapes = self.shape, other.shape
        sizes.agree_shapes(*shapes, lambda: "the shapes {} and {} differ".format(*shapes))

    @operation("power")
    def power(self, n: ArrayLike) -> Sparse:
        """Raise each entry to a power above 0."""
        if not isinstance(n, (int, float, np.number)) or not n > 0:
            raise ArgumentError("the power must be a number above 0 that is known while tracing")
        merged = self._merged()
        return merged.replace(data=e.pow(merged.data, n))

    @operation("operator **")
    def __pow__(self, n: ArrayLike) -> Any:
        if not self.is_matrix:
            return self.power(n)
        if (count := as_int(n, "the power")) < 1:
            raise ArgumentError("the power of a matrix must be at least 1")
        return functools.reduce(operator.matmul, [self] * (count - 1), self.copy())

    def __abs__(self) -> Sparse:
        merged = self._merged()
        return merged.replace(data=abs(merged.data))

    def _is_product(self, other: ArrayLike) -> bool:
        return self.is_matrix and (is_sparse(other) or as_value(other).ndim > 0)

    def __mul__(self, other: ArrayLike) -> Any:
        return self @ other if self._is_product(other) else self.multiply(other)

    def __rmul__(self, other: ArrayLike) -> Any:
        return self.__rmatmul__(other) if self._is_product(other) else self.multiply(other)

    @operation("operator /")
    def __truediv__(self, other: ArrayLike) -> Sparse:
        return self.multiply(e.divide(1, other) if as_value(other).ndim else 1 / other)

    def __neg__(self) -> Self:
        return self.replace(data=e.negative(self.data))

    @operation("operator +")
    def __add__(self, other: Any) -> Any:
        if isinstance(other, Operator):
            return other + self
        if not is_sparse(other):
            if type(other) is int and other == 0:  # Python's `sum` starts so.
                return self.copy()
            check_rank(as_value(other), 1)
            return self._dense(e.add(self.toarray(), other))
        a, b = self.tocoo(), as_sparse(other).tocoo()
        self._check_shape(b)
        data, row, col = (concat([getattr(a, f), getattr(b, f)]) for f in ("data", "row", "col"))
        both = a.replace(data=data, row=row, col=col, has_spare_entries=True)
        merged = both.compressed()
        return both if merged is None else merged.asformat("csc" if self.format == "csc" else "csr")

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

    def todense(self) -> Value:
        """Return the dense matrix."""
        return self._dense(self.toarray())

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
        return self._dense(expand_dims(totals, 1 - kept)) if self.is_matrix else totals

    @array_function("mean")
    def mean(self, axis: int | None = None) -> Value:
        """Do what `sum` does, and divide by the number of places, stored or not."""
        count = sizes.product(self.shape) if axis is None else self.shape[normalise_axis(axis, 2)]
        return e.divide(self.sum(axis), count)

    @array_function("trace")
    def trace(self, offset: int = 0) -> Value:
        """Add up a diagonal."""
        return reductions.sum(self.diagonal(offset))


def _inside(indices: Value, size: Size) -> Value:
    """Bring indices into range with one comparison, after which a gather or scatter needs none."""
    if not isinstance(size, int) or not 0 < size <= np.iinfo(dtype_of(indices)).max:
        return cast(indices, np.int64)
    unsigned = np.dtype(f"u{dtype_of(indices).itemsize}")
    return cast(e.minimum(cast(indices, unsigned), size - 1), np.int64)


def _added(shape: Shape, data: Value, *indices: Value) -> Value:
    mode = "max" if dtype_of(data).kind == "b" else "add"
    return scatter(full(shape, 0, dtype_of(data)), data, *indices, mode=mode)


@dataclasses.dataclass(eq=False)
class Compressed(Sparse):
    """A matrix in compressed rows, if `format` is "csr", or compressed columns, if "csc"."""

    data: Value
    indices: Value
    indptr: Value
    shape: Shape = _static()
    format: str = _static(default="csr")
    is_matrix: bool = _static(default=False)

    @property
    def T(self) -> Self:
        return self.replace(shape=self.shape[::-1], format="csc" if self.format == "csr" else "csr")

    def _coordinates(self) -> Coordinates:
        outer, counts = entry_rows(self.indptr, shape_of(self.data)[0])
        row, col = (outer, self.indices) if self.format == "csr" else (self.indices, outer)
        data = e.where(counts, self.data, np.zeros((), self.dtype))
        places = Coordinates(data, row, col, self.shape, is_matrix=self.is_matrix)
        return places.replace(has_spare_entries=getattr(self, "has_spare_entries", False))

    def for_products(self) -> Sparse:
        # Putting traced entries in another order would cost as much as a product.
        arrays = self.data, self.indices, self.indptr
        if self.format == "csc" and all(isinstance(x, np.ndarray) for x in arrays):
            if current_scope() is not None and all(isinstance(size, int) for size in self.shape):
                import scipy.sparse

                shape: Any = self.shape
                return as_sparse(scipy.sparse.csc_array(arrays, shape).tocsr())
        return self

    def _times(self, x: Value) -> Value:
        transposed = self.format == "csc"
        size = self.shape[0 if transposed else 1]
        arrays = self.data, self.indices, self.indptr
        return sparse_product(*arrays, x, size=size, transposed=transposed)


@dataclasses.dataclass(eq=False)
class Coordinates(Sparse):
    """A matrix as its entries, with the row and the column of each."""

    data: Value
    row: Value
    col: Value
    shape: Shape = _static()
    format: str = _static(default="coo")
    is_matrix: bool = _static(default=False)

    @property
    def T(self) -> Self:
        return self.replace(row=self.col, col=self.row, shape=self.shape[::-1])

    def _coordinates(self) -> Coordinates:
        return self

    def wide_indices(self) -> tuple[Value, Value]:
        """Return the rows and the columns as int64."""
        return cast(self.row, np.int64), cast(self.col, np.int64)

    def for_products(self) -> Sparse:
        return self.compressed() or self

    def sorted(self) -> Compressed:
        """Compress the rows at run time. Duplicates go to the first of them, and leave zeros."""
        row, col = self.wide_indices()
        order = argsort(row * self.shape[1] + col)
        data, row, col = (gather(x, order) for x in (self.data, row, col))
        keys = row * self.shape[1] + col
        data = _added(shape_of(data), data, searchsorted(keys, keys))
        indptr = searchsorted(row, iota(self.shape[0] + 1))
        rows = Compressed(data, col, indptr, self.shape, is_matrix=self.is_matrix)
        return rows.replace(has_spare_entries=True)

    def compressed(self) -> Compressed | None:
        """Compress the rows, and merge duplicates, if the places are known while tracing."""
        (m, n), (row, col) = self.shape, map(concrete, self.wide_indices())
        if row is None or col is None or not isinstance(m, int) or not isinstance(n, int):
            return None
        order = np.lexsort((col, row))
        first = np.r_[True, (np.diff(row[order]) != 0) | (np.diff(col[order]) != 0)][: len(order)]
        slots, kept = np.empty_like(order), order[first]
        slots[order] = np.cumsum(first) - 1
        dtype, indptr = index_dtype(n, len(kept)), np.searchsorted(row[kept], np.arange(m + 1))
        if isinstance(self.data, np.ndarray):
            data = np.add.reduceat(self.data[order], np.flatnonzero(first), dtype=self.dtype)
        elif len(kept) < len(order):
            data = _added((len(kept),), self.data, slots)
        else:
            data = self.data.copy() if np.all(np.diff(order) > 0) else gather(self.data, order)
        indices = col[kept].astype(dtype)
        return Compressed(data, indices, indptr.astype(dtype), self.shape, is_matrix=self.is_matrix)

    def _times(self, x: Value) -> Value:
        row, col = map(_inside, (self.row, self.col), self.shape)
        picked = gather(x, col)
        terms = e.multiply(broadcast(self.data, shape_of(picked), (0,)), picked)
        return _added((self.shape[0], shape_of(x)[1]), terms, row)


def as_sparse(x: Any) -> Sparse:
    """Return one of our matrices, or one of SciPy's as ours, with its indices checked."""
    if isinstance(x, Sparse):
        return x
    from tensmith.frontend.library.sparse.construction import from_scipy

    return from_scipy(x)
