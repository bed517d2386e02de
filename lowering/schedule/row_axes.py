"""The axes along which a node can be done a few rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule.fusion import reduced_axes

# These kernels treat all but so many last axes as a batch.
_CORE_AXES = {
    **dict.fromkeys(["sort", "argsort", "searchsorted", "partition", "argpartition"], 1),
    **dict.fromkeys(["cholesky", "solve", "triangular_solve"], 2),
}


class RowAxis(NamedTuple):
    """Rows along the axis `result` need only the same rows of the `operands`, along their axes.

    An operand with None is needed whole. With no `result` axis, the node combines the rows. An
    operand at the place `counter` is an index that only counts the rows.
    """

    result: int | None
    operands: tuple[int | None, ...]
    counter: int | None = None


def row_axes(node: Node) -> list[RowAxis]:
    """List the ways to cut a node into rows."""
    name = node.primitive.name
    has_complex = any(var.type.dtype.kind == "c" for var in node.operands + node.results)
    if len(node.results) != 1 or has_complex:
        return []
    if name in _RULES:
        return list(_RULES[name](node))
    if name in _CORE_AXES:
        return list(_alike(node, range(node.operands[0].type.ndim - _CORE_AXES[name])))
    is_elementwise = elementwise.is_elementwise(name) or name == "barrier"
    return list(_alike(node, range(node.results[0].type.ndim))) if is_elementwise else []


def _alike(node: Node, axes: Iterator[int] | range, arrays: int | None = None) -> Iterator[RowAxis]:
    """Yield axes that the result shares with all operands, or with the first so many."""
    count = len(node.operands) if arrays is None else arrays
    for axis in axes:
        yield RowAxis(axis, (axis,) * count + (None,) * (len(node.operands) - count))


def _across(node: Node) -> Iterator[RowAxis]:
    """For a node that works along one axis."""
    axes = range(node.results[0].type.ndim)
    return _alike(node, (axis for axis in axes if axis != node.params["axis"]))


def _slice(node: Node) -> Iterator[RowAxis]:
    """For a node that takes or replaces a part of an array, on the axes that the part spans."""
    is_update = "update" in node.primitive.name
    whole, part = node.operands[0], node.operands[1] if is_update else node.results[0]
    steps = node.params.get("steps", (1,) * whole.type.ndim)
    axes = enumerate(zip(whole.type.shape, part.type.shape, steps, strict=True))
    spanned = (axis for axis, (size, kept, step) in axes if size == kept and step == 1)
    return _alike(node, spanned, arrays=1 + is_update)


def _broadcast(node: Node) -> Iterator[RowAxis]:
    axes = node.params["axes"]
    for axis in range(node.results[0].type.ndim):
        yield RowAxis(axis, (axes.index(axis) if axis in axes else None,))


def _transpose(node: Node) -> Iterator[RowAxis]:
    return (RowAxis(new, (old,)) for new, old in enumerate(node.params["permutation"]))


def _reshape(node: Node) -> Iterator[RowAxis]:
    """An axis survives a reshape if it keeps its size, and as many elements after it."""
    old, new = (
        {(size, sizes.product(shape[axis + 1 :])): axis for axis, size in enumerate(shape)}
        for shape in (node.operands[0].type.shape, node.results[0].type.shape)
    )
    return (RowAxis(axis, (old[key],)) for key, axis in new.items() if key in old)


def _reduce(node: Node) -> Iterator[RowAxis]:
    reduced = reduced_axes(node)
    kept = [axis for axis in range(node.operands[0].type.ndim) if axis not in reduced]
    yield from (RowAxis(new, (old,)) for new, old in enumerate(kept))
    if node.primitive.name == "reduce":
        yield from (RowAxis(None, (axis,)) for axis in reduced)


def _dot(node: Node) -> Iterator[RowAxis]:
    groups = [node.params[key] for key in ("out_axes", "a_axes", "b_axes")]
    for label in dict.fromkeys(groups[0] + groups[1]):
        result, *operands = (own.index(label) if label in own else None for own in groups)
        yield RowAxis(result, tuple(operands))


def _counted_axis(index: Var) -> int | None:
    """Return the axis along which an index is 0, 1, 2, ..., if it changes along no other."""
    node, axis = index.node, 0
    if node and node.primitive.name == "broadcast" and len(node.params["axes"]) == 1:
        [axis] = node.params["axes"]
        node = node.operands[0].node
    return axis if node and node.primitive.name == "iota" else None


def _indexed(node: Node) -> Iterator[RowAxis]:
    """For a gather or a scatter. Its `picked` array is the result, or else the updates."""
    is_scatter = node.primitive.name == "scatter"
    first_index = 1 + is_scatter
    array, indices = node.operands[0], node.operands[first_index:]
    picks = indices[0].type.shape

    def cut(in_array: int | None, in_picked: int, counter: int | None = None) -> RowAxis:
        in_indices = [in_picked if in_picked < len(picks) else None] * len(indices)
        operands = (in_array, *[in_picked] * is_scatter, *in_indices)
        return RowAxis(in_array if is_scatter else in_picked, operands, counter)

    own_rows = {}
    for in_array, index in enumerate(indices):
        axis = _counted_axis(index)
        if axis is not None and picks[axis] == array.type.shape[in_array]:
            own_rows[axis] = cut(in_array, axis, first_index + in_array)
    yield from own_rows.values()
    if not is_scatter:
        yield from (cut(None, axis) for axis in range(len(picks)) if axis not in own_rows)
    for axis in range(len(indices), array.type.ndim):
        yield cut(axis, axis - len(indices) + len(picks))


_RULES: dict[str, Callable[[Node], Iterator[RowAxis]]] = {
    **dict.fromkeys(["slice", "dynamic_slice", "update_slice", "dynamic_update_slice"], _slice),
    **dict.fromkeys(["concatenate", "cumulative"], _across),
    **dict.fromkeys(["reduce", "argreduce"], _reduce),
    **dict.fromkeys(["gather", "scatter"], _indexed),
    "broadcast": _broadcast,
    "transpose": _transpose,
    "reshape": _reshape,
    "dot": _dot,
}
