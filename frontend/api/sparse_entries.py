"""A sparse matrix is differentiated in its stored entries, and its gradient has its indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontend import trees


def is_sparse(node: Any) -> bool:
    """Tell whether `node` is a sparse matrix, of ours or of SciPy's."""
    return trees.is_sparse_class(node.__class__)


def holds_sparse(tree: Any) -> bool:
    """Tell whether there is a sparse matrix in `tree`."""
    return any(map(is_sparse, trees.tree_leaves(tree, is_sparse)))


def entries_of(tree: Any) -> Any:
    """Replace each sparse matrix by its stored entries."""
    return trees.tree_map(
        lambda x: trees.tree_leaves(x)[0] if is_sparse(x) else x, tree, is_leaf=is_sparse
    )


def _own(indices: Any) -> Any:
    return indices.copy() if isinstance(indices, np.ndarray) else indices


def with_entries(tree: Any, entries: Any) -> Any:
    """Invert `entries_of`, given the tree that it was applied to."""

    def restored(old: Any, new: Any) -> Any:
        if not is_sparse(old):
            return new
        (_, *indices), structure = trees.flatten(old)
        return trees.unflatten(structure, [new, *map(_own, indices)])

    return trees.tree_map(restored, tree, entries, is_leaf=is_sparse)
