"""SciPy's sparse matrices and linear operators in converted code.

A matrix of SciPy's whose `data` was given traced values is seen as one of ours that shares them.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tensmith.frontend import source
from tensmith.frontend.api.sparse_entries import is_sparse as is_sparse
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.spellings import Function, lacking
from tensmith.frontend.tracing import Tracer

_STORAGE = frozenset("col data indices indptr nnz row size".split())
_CLASS_TESTS = frozenset(
    ["issparse", "isspmatrix", "isspmatrix_coo", "isspmatrix_csc", "isspmatrix_csr"]
)


def _is_ours(x: Any) -> bool:
    return is_sparse(x) and hasattr(type(x), "for_products")


def _is_operator(x: Any) -> bool:
    linalg = sys.modules.get("scipy.sparse.linalg")
    return linalg is not None and isinstance(x, linalg.LinearOperator)


def present(matrix: Any) -> Any:
    """Return a sparse matrix with the traced values that were written to its `data`, if any."""
    data = shadows.present(stored := getattr(matrix, "data", None))
    if not isinstance(data, Tracer) or data is stored and _is_ours(matrix):
        return matrix
    from tensmith.frontend.library.sparse.construction import from_scipy

    view = matrix if _is_ours(matrix) else from_scipy(matrix, data)
    return view.replace(data=data, origin=matrix)


def origin(owner: Any) -> Any:
    """Return the object that an assignment to an attribute of `owner` must change."""
    return vars(owner).get("origin", owner) if is_sparse(owner) else owner


def check_attribute(matrix: Any, name: str) -> None:
    """Warn if the way that a matrix is stored would show, and differs from SciPy's."""
    if name in _STORAGE and getattr(matrix, "has_spare_entries", False):
        source.warn(
            f"this matrix stores entries that SciPy would have merged or dropped, so its {name} "
            "is not SciPy's; use products, sums and toarray, which are"
        )


def as_scipy_sees(x: Any) -> Any:
    """Return, for a matrix of ours, an empty one of the class that SciPy would have made."""
    if not _is_ours(x):
        return x
    import scipy.sparse

    return getattr(scipy.sparse, f"{x.format}_{'matrix' if x.is_matrix else 'array'}")((1, 1))


def holds_traced_entries(arguments: Sequence[Any]) -> bool:
    """Tell whether there is a sparse matrix of ours among a call's arguments, or in their lists."""
    if "scipy.sparse" not in sys.modules:
        return False
    return any(
        holds_traced_entries(x) if type(x) in (list, tuple) else _is_ours(x) for x in arguments
    )


def stand_in(function: Any) -> Function | None:
    """Return what takes traced arguments for a method or a test of SciPy's matrices, or None."""
    owner, name = getattr(function, "__self__", function), getattr(function, "__name__", "")
    if name in _CLASS_TESTS and function.__module__.startswith("scipy."):
        return lambda x: function(as_scipy_sees(x))
    if _is_operator(owner) and name in ("", "dot", "matvec"):
        from tensmith.frontend.library.sparse.construction import product_of

        return product_of(owner)
    if not is_sparse(owner):
        return None
    from tensmith.frontend.library.sparse.matrices import as_sparse

    method: Function | None = getattr(as_sparse(owner), name, None)
    if method is None:
        raise lacking(f"scipy.sparse.{type(owner).__name__}.{name}")
    return method


def takes_function(arguments: Sequence[Any]) -> bool:
    """Tell whether an argument is a function or an operator, which may close over traced values."""
    return any(_is_operator(x) or callable(x) and not isinstance(x, type) for x in arguments)
