"""Sparse matrices as nodes of trees, so that they are arguments and results like any container.

SciPy's are taken apart into their three arrays. Either kind is put together as SciPy's from NumPy
arrays, and as ours from anything else.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend.library.sparse.matrices import Compressed, Coordinates
from tensmith.frontend.sizes import Shape

_ARRAYS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
}


class Structure(NamedTuple):
    """All of a sparse matrix but its arrays."""

    shape: Shape
    format: str
    is_matrix: bool


def take_apart(matrix: Any) -> tuple[list[Any], Structure, tuple[str, ...]]:
    """Return the arrays of a matrix, its structure, and the arrays' names."""
    if len(matrix.shape) != 2:
        raise ShapeError(f"a sparse matrix must have two axes, and has the shape {matrix.shape}")
    if matrix.format not in _ARRAYS:
        matrix = matrix.tocsr()
    is_matrix = getattr(matrix, "is_matrix", type(matrix).__name__.endswith("_matrix"))
    names = _ARRAYS[matrix.format]
    structure = Structure(matrix.shape, matrix.format, is_matrix)
    return [getattr(matrix, name) for name in names], structure, names


def _as_scipy(structure: Structure, data: Any, first: Any, second: Any) -> Any:
    import scipy.sparse

    kind = getattr(
        scipy.sparse, f"{structure.format}_{'matrix' if structure.is_matrix else 'array'}"
    )
    if structure.format == "coo":
        return kind((data, (first, second)), structure.shape)
    # SciPy would drop the entries past the last offset, and a cotangent has zeros for offsets.
    return kind((data, first, second), structure.shape) if second[-1] == len(data) else None


def put_together(structure: Structure, arrays: Iterable[Any]) -> Any:
    """Invert `take_apart`."""
    parts = list(arrays)
    are_vectors = all(type(x) is np.ndarray and x.ndim == 1 for x in parts)
    if are_vectors and all(x.dtype.kind == "i" for x in parts[1:]):
        with contextlib.suppress(ValueError, TypeError, IndexError):
            if (matrix := _as_scipy(structure, *parts)) is not None:
                return matrix
    data, first, second = parts
    return (Coordinates if structure.format == "coo" else Compressed)(
        data, first, second, *structure
    )


NODE = take_apart, put_together
