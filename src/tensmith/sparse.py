"""Sparse matrices, and Jacobians and Hessians that are sparse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import trees
from tensmith.frontend.api.functions import is_uncompiled, like
from tensmith.frontend.library.sparse.construction import coo, csr, diags
from tensmith.frontend.library.sparse.derivatives import traced_hessian, traced_jacobian
from tensmith.jitted import jit

__all__ = ["coo", "csr", "diags", "hessian", "jacobian"]

Function = Callable[..., Any]


def _frozen(leaf: Any) -> tuple[Any, ...] | None:
    """Return a key for an array of indices or a mask, on whose values a pattern may depend."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biu":
        return leaf.shape, leaf.dtype, leaf.tobytes()
    return None


def _compiled(derivative: Function, f: Function, argnums: Any, name: str) -> Function:
    """Return a function that finds its pattern, and compiles, once for each kind of call."""
    traced = functools.partial(derivative, f, argnums)

    def with_constants(structure: trees.TreeDef, keys: Sequence[Any], *rest: Any) -> Any:
        # A key is the shape, the dtype and the bytes of its array; see `_frozen`.
        pairs = zip(rest, keys, strict=True)
        leaves = [leaf if key is None else np.ndarray(*key) for leaf, key in pairs]
        args, kwargs = trees.unflatten(structure, leaves)
        return traced(*args, **kwargs)

    with_constants.__name__ = name
    compiled = jit(with_constants, static_argnums=(0, 1))

    @like(f, name)
    def function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        if not is_uncompiled(leaves):
            return traced(*args, **kwargs)
        keys = tuple(map(_frozen, leaves))
        rest = [leaf if key is None else None for leaf, key in zip(leaves, keys, strict=True)]
        return compiled(structure, keys, *rest)

    return function


def jacobian(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """Return a compiled function that gives the Jacobian of `f` as a `scipy.sparse.csr_array`.

    Its rows are the elements of the result, and its columns those of the argument, both flattened.
    The pattern comes from the graph, so it holds at every point.

    >>> ts.sparse.jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _compiled(traced_jacobian, f, argnums, "sparse.jacobian")


def hessian(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """Do what `jacobian` does, for the gradient of the scalar function `f`.

    >>> ts.sparse.hessian(lambda x: ts.sum(x**3))(np.array([1.0, 2.0])).nnz
    2
    """
    return _compiled(traced_hessian, f, argnums, "sparse.hessian")
