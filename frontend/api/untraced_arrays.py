"""NumPy arguments that a transform passes on untraced, made to accept traced indices.

Under `jit` every argument is traced, so `table[i]`, `a.at[i]` and `a.dot(x)` work. Without it, an
argument that is neither mapped nor differentiated stays a NumPy array, which has no such hooks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontend import trees
from tensmith.frontend.ops.indexing import at
from tensmith.frontend.ops.promotion import is_symbolic
from tensmith.frontend.tracing import Tracer, stage


def _traced_if_needed(name: str) -> Callable[..., Any]:
    def method(self: _Table, *args: Any, **kwargs: Any) -> Any:
        if is_symbolic([*args, *kwargs.values()]):
            return getattr(stage(np.asarray(self)), name)(*args, **kwargs)
        return getattr(np.ndarray, name)(self, *args, **kwargs)

    return method


class _Table(np.ndarray[Any, Any]):
    """A view that is a NumPy array to everything but a traced value, and so are its results."""

    __getitem__ = _traced_if_needed("__getitem__")
    dot = _traced_if_needed("dot")
    take = _traced_if_needed("take")
    at = property(lambda self: at(np.asarray(self)))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(_Table)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _is_table(leaf: Any) -> bool:
    return type(leaf) is np.ndarray and leaf.ndim > 0 and leaf.dtype.kind in "biufc"


def _passed_on(leaf: Any) -> Any:
    if isinstance(leaf, Tracer) and leaf.type.shape:
        return stage(leaf)
    return leaf.view(_Table) if _is_table(leaf) else leaf


def as_tables(tree: Any) -> Any:
    """Replace the arrays in `tree`, the traced ones by copies that the function may write to.

    A tree that has none stays the same object.
    """
    leaves, treedef = trees.flatten(tree)
    passed = list(map(_passed_on, leaves))
    return tree if all(map(operator.is_, passed, leaves)) else trees.unflatten(treedef, passed)
