"""Sparse Jacobians and Hessians, by colouring.

Columns that share no row get one colour, and one pass of forward mode gives them all. Rows that
are much fuller than the rest would force many colours, so they come from reverse mode, with
colours of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, TraceError
from tensmith.frontend.api.derivatives import grad
from tensmith.frontend.api.functions import Function, positions
from tensmith.frontend.api.vmap import run_items
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.library.flattening import tree_ravel
from tensmith.frontend.library.sparse.matrices import Compressed, index_dtype
from tensmith.frontend.library.sparse.patterns import find_pattern
from tensmith.frontend.library.sparse.sets import Array
from tensmith.frontend.ops.elementwise import equal
from tensmith.frontend.ops.joining import concat
from tensmith.frontend.ops.manipulation import ravel
from tensmith.frontend.ops.promotion import cast
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.shape import positions as along
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Value, concrete, stage, trace, type_of
from tensmith.frontend.transforms.derivatives import vjp_graph
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.subgraphs import extract

# A pass of reverse mode costs about so many of forward mode.
_REVERSE_PRICE = 2


def _colours(items: Array, groups: Array, count: int) -> Array:
    """Colour `count` items greedily, so that no group has two of one colour. -1 is for none."""
    order = np.argsort(items, kind="stable")
    edges, members = (
        np.searchsorted(items[order], range(count + 1)).tolist(),
        groups[order].tolist(),
    )
    # For each group, the colours that it has, as bits.
    taken, colours = [0] * (groups.max(initial=-1) + 1), np.full(count, -1)
    for item in np.unique(items).tolist():
        own, forbidden = members[edges[item] : edges[item + 1]], 0
        for group in own:
            forbidden |= taken[group]
        free = ~forbidden & (forbidden + 1)
        for group in own:
            taken[group] |= free
        colours[item] = free.bit_length() - 1
    return colours


def _in_full_rows(columns: Array, lengths: Array) -> Array:
    """Flag the entries that reverse mode should give: those of the rows above some length.

    The longest row that is left, and the longest column among the flagged, bound the colours.
    """
    row_length = np.repeat(lengths, lengths)

    def price(limit: int) -> int:
        reverse = np.bincount(columns[row_length > limit]).max(initial=0)
        return int(lengths[lengths <= limit].max(initial=0) + _REVERSE_PRICE * reverse)

    limits = [1 << k for k in range(int(lengths.max(initial=0)).bit_length(), -1, -1)] + [0]
    flags: Array = row_length > min(limits, key=price)
    return flags


def _compressed(graph: Graph, operands: Sequence[Value], colours: Array) -> Value:
    """Run a derivative's graph once for each colour, with ones where its last input has that."""
    count, seed = int(colours.max()) + 1, graph.inputs[-1].type
    narrow = np.min_scalar_type(-count)
    shades = cast(along((count, *seed.shape), 0), narrow)
    seeds = cast(equal(shades, colours.astype(narrow)), seed.dtype)
    last = extract(graph, graph.inputs, graph.outputs[-1:], effects=False)
    return ravel(run_items(last, [*operands, seeds], [False] * len(operands) + [True], count)[0])


def _length(type: Type, what: str) -> int:
    if type.dtype.kind != "f":
        raise DTypeError(f"{what} must hold real floats, and holds {type.dtype}")
    if not isinstance(type.shape[0], int):
        raise TraceError(f"a pattern needs fixed sizes, and {what} has {type.shape[0]} elements")
    return type.shape[0]


def _sparse_jacobian(f: Function, place: int, args: Sequence[Any], kwargs: Any) -> Compressed:
    x, unravel = tree_ravel(args[place])
    n = _length(type_of(x), f"argument {place}")

    def flat(vector: Value) -> list[Value]:
        own = [*args[:place], unravel(vector), *args[place + 1 :]]
        return [tree_ravel(call_user(f, *own, **kwargs))[0]]

    graph, captured = trace(flat, [type_of(x)])
    if graph.size_names():
        raise TraceError(f"a pattern needs fixed sizes, and {graph.size_names()[0]} is symbolic")
    operands, wrt = [*captured, x], [False] * len(captured) + [True]
    forward = jvp_graph(graph, wrt, [True])[0]
    m = _length(graph.outputs[0].type, "the result")
    tangent = Graph(forward.inputs, forward.nodes, forward.outputs[1:]).pruned()
    columns, indptr = find_pattern(tangent, [*map(concrete, captured), None])
    rows, pulled = np.repeat(np.arange(m), np.diff(indptr)), _in_full_rows(columns, np.diff(indptr))

    parts, slots, start = [np.zeros(0, type_of(x).dtype)], np.zeros_like(columns), 0
    if not pulled.all():
        colours = _colours(columns[~pulled], rows[~pulled], n)
        parts.append(_compressed(forward, operands, colours))
        slots, start = colours[columns] * m + rows, (colours.max() + 1) * m
    if pulled.any():
        colours = _colours(rows[pulled], columns[pulled], m)
        parts.append(_compressed(vjp_graph(graph, wrt), operands, colours))
        slots = np.where(pulled, start + colours[rows] * n + columns, slots)
    narrow = slots.astype(index_dtype(slots.max(initial=0)))
    data, dtype = gather(concat(parts), cast(stage(narrow), np.int64)), index_dtype(n, len(columns))
    return Compressed(data, columns.astype(dtype), indptr.astype(dtype), (m, n))


def _each(argnums: Any, count: int, function: Function) -> Any:
    results = tuple(map(function, positions(argnums, count)))
    return results if isinstance(argnums, (tuple, list)) else results[0]


@operation("sparse.jacobian")
def traced_jacobian(f: Function, argnums: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return the sparse Jacobian of `f` at `args`, or a tuple of them."""
    return _each(argnums, len(args), lambda place: _sparse_jacobian(f, place, args, kwargs))


@operation("sparse.hessian")
def traced_hessian(f: Function, argnums: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return the sparse Hessian of `f` at `args`, or a tuple of tuples of its blocks."""
    return _each(
        argnums, len(args), lambda i: traced_jacobian(grad(f, i), argnums, *args, **kwargs)
    )
