"""Which elements of its inputs each element of a linear graph's result can depend on.

The graph is run on arrays of sets. A value is such an array if it depends on the inputs, a plain
array if constants decide it, and None otherwise. Moving data is the primitive's own NumPy rule,
and arithmetic is a union. A primitive with no rule here makes all depend on all, so a pattern may
be too large and is never too small.
"""

from __future__ import annotations

import functools
import itertools
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.library.sparse.loop_patterns import Rule, at_once, with_length
from tensmith.frontend.library.sparse.sets import (
    Array,
    compressed_rows,
    filled,
    is_pattern,
    joined,
    merged,
    singletons,
    union,
)
from tensmith.frontend.primitives.correlation import by_windows
from tensmith.frontend.primitives.sparse import by_entries
from tensmith.frontend.tracing import interpret, trace_closed
from tensmith.frontend.transforms.bodies import layout_of

# The zeros of a constant factor are looked at if the product takes at most so many multiplications.
_MOST_TERMS = 1 << 25
# A loop is followed step by step for at most so many nodes in all, each of which takes about as
# long as `_ELEMENTS_PER_NODE` elements of its carry do.
_MOST_STEPPED, _ELEMENTS_PER_NODE = 1 << 21, 256
# If a loop's pattern still grows after so many steps, it is taken to become full.
_PATIENCE = 8
_INDEXING = frozenset(["gather", "scatter", "dynamic_slice", "dynamic_update_slice"])


def _shape(var: Var) -> tuple[int, ...]:
    return typing.cast(tuple[int, ...], var.type.shape)


def _pattern(x: Any, var: Var) -> Array:
    return x if is_pattern(x) else filled(_shape(var))


def _dense(node: Node, operands: list[Any], kept: int = 0) -> list[Array]:
    """Make all depend on all, but for the first `kept` axes, along which nothing mixes."""
    lanes = joined(
        merged(x, range(kept, x.ndim)).reshape(x.shape[:kept]) for x in operands if is_pattern(x)
    )
    shapes = [_shape(var) for var in node.results]
    return [np.broadcast_to(lanes[(..., *[None] * (len(s) - kept))], s) for s in shapes]


def _elementwise(node: Node, operands: list[Any]) -> list[Any]:
    result = joined(operands)
    if node.primitive.name in ("mul", "scale"):
        for factor in operands:
            if factor is not None and not is_pattern(factor):
                result = np.where(factor == 0, filled(()), result)
    return [result]


def _moved(node: Node, operands: list[Any]) -> Sequence[Any]:
    return node.primitive.compute(list(map(_pattern, operands, node.operands)), node.params)


def _dynamic_slice(node: Node, operands: list[Any]) -> Sequence[Any]:
    unknown, starts = _known_places(operands[1:], ())
    x = np.broadcast_to(merged(operands[0], unknown), operands[0].shape) if unknown else operands[0]
    return node.primitive.compute([x, *starts], node.params)


def _dynamic_update_slice(node: Node, operands: list[Any]) -> Sequence[Any]:
    x, update = map(_pattern, operands[:2], node.operands)
    if any(start is None for start in operands[2:]):
        return [joined([x, merged(update, range(update.ndim))])]
    return node.primitive.compute([x, update, *operands[2:]], node.params)


def _select(node: Node, operands: list[Any]) -> list[Any]:
    choices = list(map(_pattern, operands[1:], node.operands[1:]))
    return [joined(choices) if operands[0] is None else np.where(operands[0], *choices)]


def _known_places(indices: Sequence[Any], shape: Sequence[Any]) -> tuple[list[int], list[Array]]:
    """Return the axes whose indices are not known, and the indices with zeros for those."""
    unknown = [axis for axis, index in enumerate(indices) if index is None]
    return unknown, [np.zeros(shape, int) if index is None else index for index in indices]


def _gather(node: Node, operands: list[Any]) -> Sequence[Any]:
    unknown, indices = _known_places(operands[1:], _shape(node.operands[1]))
    x = merged(operands[0], unknown) if unknown else operands[0]
    return node.primitive.compute([x, *indices], {})


def _scatter(node: Node, operands: list[Any]) -> Sequence[Any]:
    x, updates = map(_pattern, operands[:2], node.operands)
    unknown, indices = _known_places(operands[2:], node.operands[2].type.shape)
    if not unknown and node.params["mode"] == "set":
        return node.primitive.compute([x, updates, *indices], node.params)
    added = filled([1 if axis in unknown else size for axis, size in enumerate(x.shape)]).copy()
    inside = np.all([(i >= 0) & (i < size) for i, size in zip(indices, x.shape, strict=False)], 0)
    union.at(added, tuple(index[inside] for index in indices), updates[inside])
    return [joined([x, added])]


def _reduce(node: Node, operands: list[Any]) -> list[Any]:
    return [merged(operands[0], node.params["axes"]).reshape(_shape(node.results[0]))]


def _cumulative(node: Node, operands: list[Any]) -> list[Any]:
    axis = node.params["axis"]
    backwards = (axis,) if node.params["reverse"] else ()
    return [np.flip(union.accumulate(np.flip(operands[0], backwards), axis), backwards)]


def _along_axis(node: Node, operands: list[Any]) -> list[Any]:
    lines = merged(operands[0], [node.params["axis"]])
    return [np.broadcast_to(lines, _shape(node.results[0]))]


def _dot(node: Node, operands: list[Any]) -> Sequence[Any]:
    out, own = node.params["out_axes"], (node.params["a_axes"], node.params["b_axes"])
    labels = list(dict.fromkeys([*out, *own[0], *own[1]]))
    summed = range(len(out), len(labels))

    def aligned(x: Array, axes: Sequence[int]) -> Array:
        ordered = x.transpose([axes.index(label) for label in labels if label in axes])
        return np.expand_dims(ordered, [i for i, label in enumerate(labels) if label not in axes])

    views: list[Any] = [
        None if x is None else aligned(x, axes) for x, axes in zip(operands, own, strict=True)
    ]
    terms = joined(merged(x, summed) for x in views if is_pattern(x))
    for x, factor in itertools.permutations(views):
        if x is not None and factor is not None and not is_pattern(factor) and not factor.all():
            if math.prod(np.broadcast_shapes(x.shape, factor.shape)) <= _MOST_TERMS:
                terms = merged(np.where(factor == 0, filled(()), x), summed)
    return [np.broadcast_to(terms.reshape(terms.shape[: len(out)]), _shape(node.results[0]))]


def _spelt_out(formula: Callable[..., Any], node: Node, operands: list[Any]) -> Sequence[Any]:
    types = [var.type for var in node.operands]
    return _run(trace_closed(lambda *xs: [formula(*xs, **node.params)], types), operands)


def _correlation(node: Node, operands: list[Any]) -> Sequence[Any]:
    rank, taps = node.params["rank"], node.operands[1].type
    if node.results[0].type.size * math.prod(taps.shape[-rank:]) > _MOST_TERMS:
        return _dense(node, operands, taps.ndim - rank)
    return _spelt_out(by_windows, node, operands)


def _solve(node: Node, operands: list[Any]) -> Sequence[Any]:
    return _dense(node, operands, node.results[0].type.ndim - 2)


def _cond(node: Node, operands: list[Any]) -> Sequence[Any]:
    (index, *arguments), branches = operands, list(node.bodies())
    if index is not None:
        return _run(branches[int(np.clip(index, 0, len(branches) - 1))], arguments)
    return list(map(joined, zip(*(_run(branch, arguments) for branch in branches), strict=True)))


def _sized(node: Node, operands: list[Any]) -> Sequence[Any]:
    (length, *arguments), [body] = operands, node.bodies()
    if length is None:
        return _dense(node, operands)
    return _run(with_length(body, node.params["extent"], int(length)), arguments)


def _padded(node: Node, operands: list[Any]) -> Sequence[Any]:
    (x,), result = operands, filled(_shape(node.results[0])).copy()
    result[tuple(map(slice, x.shape))] = x
    return [result]


def _settled(body: Graph, consts: list[Any], carry: list[Any], rows: list[Any]) -> Any:
    """Return a loop's results after any number of steps, or None if they keep growing."""
    carry = [x if is_pattern(x) else None for x in carry]
    for _ in range(_PATIENCE):
        results = _run(body, [*consts, *carry, *rows])
        grown = list(map(joined, zip(carry, results, strict=False)))
        if all(
            new is None or np.array_equal(old, new) for old, new in zip(carry, grown, strict=True)
        ):
            return carry + [x if is_pattern(x) else None for x in results[len(carry) :]]
        carry = grown
    return None


def _affordable_steps(body: Graph) -> int:
    elements: Any = sum(type.size for type in body.output_types)
    return int(_MOST_STEPPED // (1 + sum(1 for _ in body.walk()) + elements // _ELEMENTS_PER_NODE))


def _picks_elements(body: Graph) -> bool:
    return any(node.primitive.name in _INDEXING for node in body.walk())


def _while(node: Node, operands: list[Any]) -> Sequence[Any]:
    _, consts, carry, _ = layout_of(node).operands(operands)
    body = node.params["body"]
    if _picks_elements(body) and (results := at_once(node, operands, _step)):
        return results
    for _ in range(_affordable_steps(body)):
        (goes_on,) = _run(node.params["cond"], [*consts, *carry])
        if goes_on is None:
            break
        if not goes_on:
            return carry
        carry = _run(body, [*consts, *carry])
    return _settled(body, consts, carry, []) or _dense(node, operands)


def _scan(node: Node, operands: list[Any]) -> Sequence[Any]:
    control, consts, carry, xs = layout_of(node).operands(operands)
    body, length = node.params["body"], node.params["length"]
    stacked = node.results[len(carry) :]
    steps_differ = xs or stacked or _picks_elements(body)
    if steps_differ and (results := at_once(node, operands, _step)):
        return results
    count_is_traced = any(count is None for count in control)
    length = length if count_is_traced else min([length, *map(int, control)])
    can_step = not count_is_traced and length <= _affordable_steps(body)
    if not (can_step and steps_differ):
        rows = [merged(x, [0])[0, ...] if is_pattern(x) else None for x in xs]
        if results := _settled(body, consts, carry, rows):
            pairs = zip(results, node.results, strict=True)
            return [x if x is None else np.broadcast_to(x, _shape(var)) for x, var in pairs]
    if not can_step:
        return _dense(node, operands)
    ys = [filled(_shape(var)).copy() for var in stacked]
    for i in range(length)[:: -1 if node.params["reverse"] else 1]:
        results = _run(body, [*consts, *carry, *(x if x is None else x[i, ...] for x in xs)])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            if is_pattern(result):
                y[i, ...] = result
    return carry + ys


_RULES: dict[str, Rule] = {
    **dict.fromkeys("broadcast reshape transpose slice update_slice concatenate".split(), _moved),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "select": _select,
    "gather": _gather,
    "scatter": _scatter,
    "reduce": _reduce,
    "cumulative": _cumulative,
    "fft": _along_axis,
    "dot": _dot,
    "sparse_product": functools.partial(_spelt_out, by_entries),
    "correlation": _correlation,
    "sized": _sized,
    "padded": _padded,
    "solve": _solve,
    "triangular_solve": _solve,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}


def _step(node: Node, operands: list[Any]) -> Sequence[Any]:
    primitive, unknown = node.primitive, [None] * len(node.results)
    if not any(map(is_pattern, operands)):
        if node.has_effect or any(x is None for x in operands):
            return unknown
        return primitive.compute(operands, node.params)
    if all(var.type.dtype.kind not in "fc" or var.type.size == 0 for var in node.results):
        return unknown
    if primitive.name in _RULES:
        results = _RULES[primitive.name](node, operands)
    elif primitive.expansion:
        results = _run(primitive.expansion(node), operands)
    else:
        results = (_elementwise if primitive.elementwise else _dense)(node, operands)
    pairs = zip(results, node.results, strict=True)
    return [None if is_pattern(x) and var.type.dtype.kind not in "fc" else x for x, var in pairs]


def _run(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    return interpret(graph, arguments, _step)


def find_pattern(graph: Graph, known: Sequence[Any]) -> tuple[Array, Array]:
    """Return `(indices, indptr)` for a graph from its last input, a vector, to one vector.

    `known` has an array or None for each of the other inputs.
    """
    (count,), (result,) = graph.inputs[-1].type.shape, graph.outputs
    assert isinstance(count, int)
    seeds = singletons(range(count), [count])
    return compressed_rows(_pattern(_run(graph, [*known, seeds])[0], result).tolist())
