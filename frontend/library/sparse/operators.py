"""Matrices that are known only by what they do to vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from tensmith.errors import DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.ops.creation import eye
from tensmith.frontend.ops.manipulation import moveaxis
from tensmith.frontend.ops.promotion import ArrayLike, as_value
from tensmith.frontend.sizes import Shape
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value

Product = Callable[[Value], Value]


class Operator:
    """A product of sparse matrices whose indices are traced, or a sum that has one in it.

    Its own pattern would have a size that depends on values, so it is applied factor by factor.
    """

    ndim: ClassVar[int] = 2
    # NumPy's operators then leave the work to ours.
    __array_ufunc__: ClassVar[None] = None

    def __init__(self, shape: Shape, times: Product, transposed_times: Product) -> None:
        self.shape, self._times, self._transposed_times = shape, times, transposed_times

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a product of sparse matrices whose indices are traced has no {name!r}, but only @, "
            "+, -, scaling, T and toarray; close over the matrices, so that their indices are known"
        )

    @property
    def T(self) -> Operator:
        return Operator(self.shape[::-1], self._transposed_times, self._times)

    def toarray(self) -> Value:
        """Return the dense matrix."""
        return self._times(eye(self.shape[1], dtype=bool))

    @operation("operator @")
    def __matmul__(self, other: Any) -> Any:
        return product(self, other) if _is_matrix(other) else self._times(as_value(other))

    __call__ = dot = __matmul__

    @operation("operator @")
    def __rmatmul__(self, other: Any) -> Any:
        if _is_matrix(other):
            return product(other, self)
        x = as_value(other)
        return self.T @ x if x.ndim < 2 else moveaxis(self.T @ moveaxis(x, -1, -2), -1, -2)

    @operation("operator *")
    def __mul__(self, factor: ArrayLike) -> Operator:
        if _is_matrix(factor) or as_value(factor).ndim:
            raise DTypeError("a product of sparse matrices takes only a number here; write @")
        return Operator(self.shape, lambda x: factor * (self @ x), lambda y: factor * (self.T @ y))

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> Operator:
        return self.__mul__(1 / divisor)

    def __neg__(self) -> Operator:
        return self * -1

    @operation("operator +")
    def __add__(self, other: Any) -> Any:
        if not _is_matrix(other):
            return self.toarray() + other
        shapes = self.shape, other.shape
        sizes.agree_shapes(*shapes, lambda: "the shapes {} and {} differ".format(*shapes))
        return Operator(
            self.shape, lambda x: self @ x + other @ x, lambda y: self.T @ y + other.T @ y
        )

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other


def _is_matrix(x: Any) -> bool:
    return isinstance(x, Operator) or is_sparse(x)


def product(a: Any, b: Any) -> Operator:
    """Return `a @ b`, for two sparse matrices or operators."""
    sizes.agree(a.shape[1], b.shape[0], lambda: f"the shapes {a.shape} and {b.shape} do not fit")
    return Operator((a.shape[0], b.shape[1]), lambda x: a @ (b @ x), lambda y: b.T @ (a.T @ y))
