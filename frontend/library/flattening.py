"""From nested containers to a list of leaves or to one vector, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError
from tensmith.frontend import sizes, trees
from tensmith.frontend.api.functions import Flat, Tree
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import ravel
from tensmith.frontend.ops.promotion import ArrayLike, as_value, cast, dtype_of, shape_of
from tensmith.frontend.primitives.elementwise import real
from tensmith.frontend.primitives.shape import reshape, slice_axis
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value

__all__ = ["tree_flatten", "tree_ravel", "tree_unflatten"]


@operation("tree_flatten")
def tree_flatten(
    tree: Tree, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], trees.TreeDef]:
    """Return the leaves of nested containers, and their structure for `tree_unflatten`.

    >>> ts.tree_flatten({"b": (2, 3), "a": 1})
    ([1, 2, 3], {'b': (*, *), 'a': *})
    """
    return trees.flatten(tree, is_leaf)


@operation("tree_unflatten")
def tree_unflatten(treedef: trees.TreeDef, leaves: Iterable[Any]) -> Tree:
    """Put `leaves` into a structure that `tree_flatten` gave.

    >>> ts.tree_unflatten(ts.tree_flatten({"a": (1, 2)})[1], "xy")
    {'a': ('x', 'y')}
    """
    if not isinstance(treedef, trees.TreeDef):
        raise DTypeError(
            f"expected the structure that tree_flatten returns, and got {type(treedef).__name__}; "
            "the order is tree_unflatten(treedef, leaves)"
        )
    given = list(leaves)
    if len(given) != treedef.num_leaves:
        raise ArgumentError(f"{treedef} takes {treedef.num_leaves} leaves, and got {len(given)}")
    return trees.unflatten(treedef, given)


@operation("tree_ravel")
def tree_ravel(tree: Tree) -> tuple[Value, Callable[[ArrayLike], Tree]]:
    """Return all the leaves as one vector, and a function that turns such a vector back.

    Leaves of several dtypes are promoted to one, and come back with their own. Leaves of one
    dtype come back with the vector's.

    >>> vector, unravel = ts.tree_ravel({"w": np.ones(2), "b": 3.0})
    >>> vector, unravel(2 * vector)
    (array([3., 1., 1.]), {'w': array([2., 2.]), 'b': array(6.)})
    """
    flat = Flat(tree, "tree")
    types = flat.types
    mixed = len({type.dtype for type in types}) > 1
    length = sum(type.size for type in types)

    @operation("unravel")
    def unravel(vector: ArrayLike) -> Tree:
        value = as_value(vector)
        found = shape_of(value)
        sizes.agree_shapes(
            found, (length,), lambda: f"expected {length} elements, and got the shape {found}"
        )
        leaves, start = [], 0
        for type in types:
            leaf = reshape(slice_axis(value, 0, start, type.size), type.shape)
            dtype = type.dtype if mixed else dtype_of(value)
            leaves.append(cast(leaf if dtype.kind == "c" else real(leaf), dtype))
            start += type.size
        return flat.result(leaves)

    return concat([ravel(x) for x in flat.values] or [np.zeros(0)]), unravel
