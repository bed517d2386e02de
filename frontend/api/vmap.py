"""`vmap`. A function with a small loop in it becomes a `map`, which lowering spreads over threads.

Any other is vectorised operation by operation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, ShapeError
from tensmith.frontend import sizes, trees
from tensmith.frontend.api.functions import Flat, Function, Tree, is_data, like
from tensmith.frontend.api.python_state import call_repeated
from tensmith.frontend.api.untraced_arrays import as_tables
from tensmith.frontend.control.checkpoint_map import map_
from tensmith.frontend.graph import Graph
from tensmith.frontend.ops.promotion import as_size, as_value
from tensmith.frontend.primitives.shape import moveaxis, reshape
from tensmith.frontend.sizes import Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value, stage, trace, type_of
from tensmith.frontend.transforms.batching import add_batch, row, run_batched
from tensmith.frontend.transforms.costs import node_cost
from tensmith.frontend.transforms.lists import chosen, cut, merge, others, present
from tensmith.frontend.transforms.partial_eval import partition
from tensmith.frontend.transforms.subgraphs import call, extract

# A larger product gains more from becoming one matrix product than its loop does from threads.
_SMALL_PRODUCT = 1024


def _is_small_loop(graph: Graph) -> bool:
    """Tell whether a graph has a loop, and no product that is better done for the whole batch."""
    nodes = list(graph.walk())
    return any(node.primitive.name in ("scan", "while") for node in nodes) and all(
        node_cost(node) <= _SMALL_PRODUCT for node in nodes if node.primitive.name == "dot"
    )


def run_items(
    graph: Graph, arguments: Sequence[Value], batched: Sequence[bool], size: Size
) -> list[Value]:
    """Run or inline `graph` on a batch. Every result has the batch axis."""
    arguments = [stage(x) for x in arguments]
    # Items that run apart run in any order, which effects must not.
    if not sizes.known(size, 1) and not graph.has_effect and _is_small_loop(graph):
        shared, item, have = partition(graph, batched)
        if _is_small_loop(item):
            same, inputs = cut(call(shared, others(arguments, batched)), have.count(False))
            item = extract(item, item.inputs, item.outputs)
            flags = [False] * len(inputs) + [True] * sum(batched)
            own = map_(*inputs, *chosen(arguments, batched), body=item, batched=flags, size=size)
            return add_batch(merge(have, own, same), have, [True] * len(have), size)
    return add_batch(*run_batched(graph, arguments, batched), [True] * len(graph.outputs), size)


def _axes(option: str, axes: Tree, tree: Tree) -> list[int | None]:
    """Return an axis for each leaf of `tree`, from a prefix of it."""
    given, prefix = trees.flatten(axes, lambda node: node is None)
    if not all(a is None or isinstance(a, (int, np.integer)) and a is not True for a in given):
        raise ArgumentError(f"{option} must hold integers and None, and is {axes!r}")
    parts = trees.subtrees(prefix, tree)
    if parts is None:
        what = "arguments" if option == "in_axes" else "results"
        raise ArgumentError(
            f"{option} is {axes!r}, which does not fit the {what}, {trees.structure(tree)}; "
            "give one axis for all, or one for each"
        )
    return [a for a, part in zip(given, parts, strict=True) for _ in trees.tree_leaves(part)]


def _check_axis(axis: int, ndim: int, name: str) -> None:
    if not -ndim <= axis < ndim:
        hint = "" if ndim else "; make it an array, or give it None in in_axes"
        raise ShapeError(f"{name} has {ndim} axes, so it has no axis {axis} to map over{hint}")


def _mapped(
    leaves: list[Any], axes: list[int | None], names: list[str], axis_size: Any
) -> tuple[list[Value], Size]:
    """Return the mapped leaves with their batch axis first, and its size."""
    size = None if axis_size is None else as_size(axis_size, "axis_size")
    origin, values = "axis_size is", []
    for leaf, axis, name in zip(leaves, axes, names, strict=True):
        if axis is not None:
            _check_axis(axis, type_of(as_value(leaf)).ndim if is_data(leaf) else 0, name)
            values.append(moveaxis(as_value(leaf), axis, 0))
            own = type_of(values[-1]).shape[0]
            if size is None:
                size, origin = own, f"{name} has"
            message = (
                f"the mapped axes must have one size, but {origin} {size} and {name} has {own}"
            )
            size = sizes.agree(size, own, lambda: message)
    if size is None or sizes.known(size, -1):
        raise ArgumentError(
            "nothing is mapped; give some array an axis in in_axes, or an axis_size"
        )
    return [reshape(x, (size, *type_of(x).shape[1:])) for x in values], size


@operation("vmap")
def _vmap(
    f: Function, in_axes: Tree, out_axes: Tree, axis_size: Any, args: Any, kwargs: Any
) -> Tree:
    leaves, treedef = trees.flatten((args, kwargs))
    axes = _axes("in_axes", tuple(in_axes) if isinstance(in_axes, list) else in_axes, args)
    axes += [0] * (len(leaves) - len(axes))
    axes = [None if isinstance(x, str) else axis for x, axis in zip(leaves, axes, strict=True)]
    names = trees.leaf_names(args, "args") + trees.leaf_names(kwargs, "kwargs")
    values, size = _mapped(leaves, axes, names, axis_size)
    found: list[Flat] = []

    def function(*items: Value) -> list[Value]:
        mapped = present(axes)
        whole = as_tables(others(leaves, mapped))
        args, kwargs = trees.unflatten(treedef, merge(mapped, items, whole))
        found.append(Flat(call_repeated("item", f, *args, **kwargs), "result"))
        return found[0].values

    graph, captured = trace(function, [row(type_of(x)) for x in values])
    (outputs,) = found
    result = outputs.rebuild(outputs.values)
    places = chosen(_axes("out_axes", out_axes, result), map(is_data, trees.tree_leaves(result)))
    batched = [False] * len(captured) + [True] * len(values)
    if None not in places:
        results = run_items(graph.pruned(), captured + values, batched, size)
    else:
        arguments = [stage(x) for x in captured + values]
        some, have = run_batched(graph.pruned(), arguments, batched)
        for i, (axis, flag) in enumerate(zip(places, have, strict=True)):
            if axis is None and flag:
                raise ShapeError(
                    f"out_axes is None for {outputs.leaf_name(i)}, which depends on the mapped "
                    "arguments; give it an axis"
                )
        results = add_batch(some, have, present(places), size)
    for i, axis in enumerate(places):
        if axis is not None:
            ndim = type_of(results[i]).ndim
            # A leaf's name takes long to find, so that is done only for the message.
            if not -ndim <= axis < ndim:
                _check_axis(axis, ndim, f"the batch of {outputs.leaf_name(i)}")
            results[i] = moveaxis(results[i], 0, axis)
    return outputs.result(results)


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0, axis_size: Any = None) -> Function:
    """Return `f` applied to each slice of its arguments along an axis, with the results stacked.

    `in_axes` is one axis for all arguments or one for each, nested as far as needed. None passes
    an argument whole. Keyword arguments are mapped along axis 0.

    >>> ts.vmap(lambda x, w: x @ w, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    options = in_axes, out_axes, axis_size
    return like(f, "vmap")(lambda *args, **kwargs: _vmap(f, *options, args, kwargs))
