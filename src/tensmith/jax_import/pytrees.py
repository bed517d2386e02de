"""JAX's pytrees, as flat arrays and what is left of them without those."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tensmith.arguments import Spec, Static, as_leaf
from tensmith.errors import TensmithError
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer
from tensmith.runtime.nesting import Position

# The leaves that `jit` takes as they are.
_READY = (np.ndarray, np.generic, float, int, complex, Spec, Tracer, Dim)


class _Key(NamedTuple):
    """Marks a typed random key, which travels as its data."""

    implementation: Any


_WEAK = "weak"


class Structure(NamedTuple):
    """A pytree without its arrays. `marks` has the leaves that are more than an array, by place.

    A mark is a `Static`, a `_Key`, or `_WEAK` for one of JAX's arrays that has a weak type.
    """

    treedef: Any
    marks: tuple[tuple[int, Any], ...]

    def filled(self, arrays: Sequence[Any], *, keys: bool = True) -> Any:
        """Build the pytree around `arrays`. With `keys`, the data of a key become one again."""
        leaves = list(arrays)
        for place, mark in self.marks:
            if isinstance(mark, Static):
                leaves.insert(place, mark.value)
            elif keys and isinstance(mark, _Key):
                leaves[place] = jax.random.wrap_key_data(leaves[place], impl=mark.implementation)
        return self.treedef.unflatten(leaves)

    def weak_arrays(self) -> list[bool]:
        marks = dict(self.marks)
        everywhere = map(marks.get, range(self.treedef.num_leaves))
        return [mark is _WEAK for mark in everywhere if not isinstance(mark, Static)]


def flatten(trees: list[Any], names: Callable[[], Sequence[str]]) -> tuple[list[Any], Structure]:
    """Return the arrays and numbers of some pytrees, and the rest. `names` is for an error."""
    leaves, treedef = jax.tree_util.tree_flatten(trees)

    def name_of(place: int) -> str:
        root, *path = jax.tree_util.tree_flatten_with_path(trees)[0][place][0]
        return f"{names()[root.idx]}{jax.tree_util.keystr(tuple(path))}"

    arrays, marks = [], []
    for place, leaf in enumerate(leaves):
        if not isinstance(leaf, _READY):
            leaf, mark = _unmarked(leaf, functools.partial(name_of, place))
            if mark is not None:
                marks.append((place, mark))
        if leaf is not None:
            arrays.append(leaf)
    return arrays, Structure(treedef, tuple(marks))


def _unmarked(leaf: Any, name: Callable[[], str]) -> tuple[Any, Any]:
    """Return the array that a leaf holds, and its mark. Either may be None."""
    if isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct)):
        mark: Any = _WEAK if getattr(leaf, "weak_type", False) else None
        if isinstance(leaf, jax.ShapeDtypeStruct):
            return Spec([n if isinstance(n, int) else str(n) for n in leaf.shape], leaf.dtype), mark
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf, mark = jax.random.key_data(leaf), _Key(jax.random.key_impl(leaf))
        return leaf if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf), mark
    with contextlib.suppress(TensmithError):
        converted = as_leaf(leaf, "")
        return (None, converted) if isinstance(converted, Static) else (converted, None)
    # The name takes long to find, so that is done only for the message.
    return as_leaf(leaf, name()), None


def plain(tree: Any, fixed: Any) -> Any:
    """Rebuild a pytree of `Position`s from containers that an artifact can store.

    A class of JAX's or of the user's becomes a dict of its parts. `fixed` replaces a static value.
    """

    def each(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: plain(item, fixed) for key, item in items}

    if tree is None or isinstance(tree, Position):
        return tree
    if isinstance(tree, (tuple, list)):
        items, kind = [plain(item, fixed) for item in tree], type(tree)
        return kind._make(items) if hasattr(kind, "_make") else kind(items)
    if not any(isinstance(leaf, Position) for leaf in jax.tree_util.tree_leaves(tree)):
        return {} if tree == {} else fixed
    if dataclasses.is_dataclass(tree):
        return each((field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree))
    if isinstance(tree, Mapping):
        return each(tree.items())
    children = jax.tree_util.tree_flatten_with_path(tree, lambda node: node is not tree)[0]
    return each((jax.tree_util.keystr(path, simple=True), child) for path, child in children)
