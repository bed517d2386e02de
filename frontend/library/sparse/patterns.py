"""Which elements of its inputs each element of a linear graph's result can depend on.

The graph is run on arrays of sets. A value is such an array if it depends on the inputs, a plain
array if constants decide it, and None otherwise. Moving data is the primitive's own NumPy rule,
and arithmetic is a union. A primitive with no rule here makes all depend on all, so a pattern may
be too large and is never too small.

A set that outgrows `_MOST_MEMBERS` becomes one `_Bundle`, which is opened only at the end. So
`x - mean(x)` takes two members for each element, and the work follows the size of the result.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import LimitError
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives.correlation import by_windows
from tensmith.frontend.primitives.sparse import by_entries
from tensmith.frontend.tracing import interpret, specialise, trace_closed
from tensmith.frontend.transforms.bodies import layout_of

Array: TypeAlias = np.ndarray[Any, Any]
Members: TypeAlias = frozenset[Any]
Rule: TypeAlias = Callable[[Node, list[Any]], Sequence[Any]]

MOST_ENTRIES = 1 << 28
_MOST_MEMBERS = 64
_NOTHING: Members = frozenset()
# The zeros of a constant factor are looked at if the product takes at most so many multiplications.
_MOST_TERMS = 1 << 25
# A loop is followed step by step for at most so many nodes in all.
_MOST_STEPPED = 1 << 22
# If a loop's pattern still grows after so many steps, it is taken to become full.
_PATIENCE = 8
_INDEXING = frozenset(["gather", "scatter", "dynamic_slice", "dynamic_update_slice"])


class _Bundle:
    """A member that stands for all of several sets. Its `serial` is above any in those."""

    __slots__ = ("parts", "serial")
    _serials = itertools.count()

    def __init__(self, parts: Sequence[Members]) -> None:
        self.parts, self.serial = parts, next(self._serials)


def _either(a: Members, b: Members) -> Members:
    if not a or not b or a is b:
        return a or b
    both = a | b
    return both if len(both) <= _MOST_MEMBERS else frozenset([_Bundle((a, b))])


def _any_of(sets: Iterable[Members]) -> Members:
    parts = list(set(sets))
    if len(parts) <= _MOST_MEMBERS and len(joined := _NOTHING.union(*parts)) <= _MOST_MEMBERS:
        return joined
    return frozenset([_Bundle(parts)])


_union = np.frompyfunc(_either, 2, 1)


def _is_pattern(x: Any) -> bool:
    return x is not None and x.dtype == object


def _filled(shape: Sequence[Any], members: Members = _NOTHING) -> Array:
    return np.broadcast_to(np.array(members, object), shape)


def _pattern(x: Any, var: Var) -> Array:
    return x if _is_pattern(x) else _filled(var.type.shape)


def _merged(x: Array, axes: Iterable[int]) -> Array:
    """Unite the sets along `axes`, which stay with the size 1."""
    axes = list(axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = moved.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in axes)).tolist()
    return np.fromiter(map(_any_of, rows), object, len(rows)).reshape(shape)


def _joined(patterns: Iterable[Any]) -> Any:
    found = list(filter(_is_pattern, patterns))
    return np.asarray(functools.reduce(_union, found), object) if found else None


def _dense(node: Node, operands: list[Any], kept: int = 0) -> list[Array]:
    """Make all depend on all, but for the first `kept` axes, along which nothing mixes."""
    lanes = _joined(
        _merged(x, range(kept, x.ndim)).reshape(x.shape[:kept]) for x in operands if _is_pattern(x)
    )
    shapes: list[Any] = [var.type.shape for var in node.results]
    return [np.broadcast_to(lanes[(..., *[None] * (len(s) - kept))], s) for s in shapes]


def _elementwise(node: Node, operands: list[Any]) -> list[Any]:
    result = _joined(operands)
    if node.primitive.name in ("mul", "scale"):
        for factor in operands:
            if factor is not None and not _is_pattern(factor):
                result = np.where(factor == 0, _filled(()), result)
    return [result]


def _moved(node: Node, operands: list[Any]) -> Sequence[Any]:
    return node.primitive.compute(list(map(_pattern, operands, node.operands)), node.params)


def _dynamic_slice(node: Node, operands: list[Any]) -> Sequence[Any]:
    unknown, starts = _known_places(operands[1:], ())
    x = (
        np.broadcast_to(_merged(operands[0], unknown), operands[0].shape)
        if unknown
        else operands[0]
    )
    return node.primitive.compute([x, *starts], node.params)


def _dynamic_update_slice(node: Node, operands: list[Any]) -> Sequence[Any]:
    x, update = map(_pattern, operands[:2], node.operands)
    if any(start is None for start in operands[2:]):
        return [_joined([x, _merged(update, range(update.ndim))])]
    return node.primitive.compute([x, update, *operands[2:]], node.params)


def _select(node: Node, operands: list[Any]) -> list[Any]:
    choices = list(map(_pattern, operands[1:], node.operands[1:]))
    return [_joined(choices) if operands[0] is None else np.where(operands[0], *choices)]


def _known_places(indices: Sequence[Any], shape: Sequence[Any]) -> tuple[list[int], list[Array]]:
    """Return the axes whose indices are not known, and the indices with zeros for those."""
    unknown = [axis for axis, index in enumerate(indices) if index is None]
    return unknown, [np.zeros(shape, int) if index is None else index for index in indices]


def _gather(node: Node, operands: list[Any]) -> Sequence[Any]:
    unknown, indices = _known_places(operands[1:], node.operands[1].type.shape)
    x = _merged(operands[0], unknown) if unknown else operands[0]
    return node.primitive.compute([x, *indices], {})


def _scatter(node: Node, operands: list[Any]) -> Sequence[Any]:
    x, updates = map(_pattern, operands[:2], node.operands)
    unknown, indices = _known_places(operands[2:], node.operands[2].type.shape)
    if not unknown and node.params["mode"] == "set":
        return node.primitive.compute([x, updates, *indices], node.params)
    added = _filled([1 if axis in unknown else size for axis, size in enumerate(x.shape)]).copy()
    inside = np.all([(i >= 0) & (i < size) for i, size in zip(indices, x.shape, strict=False)], 0)
    _union.at(added, tuple(index[inside] for index in indices), updates[inside])
    return [_joined([x, added])]


def _reduce(node: Node, operands: list[Any]) -> list[Any]:
    return [_merged(operands[0], node.params["axes"]).reshape(node.results[0].type.shape)]


def _cumulative(node: Node, operands: list[Any]) -> list[Any]:
    axis = node.params["axis"]
    backwards = (axis,) if node.params["reverse"] else ()
    return [np.flip(_union.accumulate(np.flip(operands[0], backwards), axis), backwards)]


def _along_axis(node: Node, operands: list[Any]) -> list[Any]:
    merged = _merged(operands[0], [node.params["axis"]])
    return [np.broadcast_to(merged, node.results[0].type.shape)]


def _dot(node: Node, operands: list[Any]) -> Sequence[Any]:
    out, own = node.params["out_axes"], (node.params["a_axes"], node.params["b_axes"])
    labels = list(dict.fromkeys([*out, *own[0], *own[1]]))
    summed = range(len(out), len(labels))

    def aligned(x: Array, axes: Sequence[int]) -> Array:
        ordered = x.transpose([axes.index(label) for label in labels if label in axes])
        return np.expand_dims(ordered, [i for i, label in enumerate(labels) if label not in axes])

    views = [None if x is None else aligned(x, axes) for x, axes in zip(operands, own, strict=True)]
    terms = _joined(_merged(x, summed) for x in views if _is_pattern(x))
    for x, factor in itertools.permutations(views):
        if x is not None and factor is not None and not _is_pattern(factor) and not factor.all():
            if math.prod(np.broadcast_shapes(x.shape, factor.shape)) <= _MOST_TERMS:
                terms = _merged(np.where(factor == 0, _filled(()), x), summed)
    return [np.broadcast_to(terms.reshape(terms.shape[: len(out)]), node.results[0].type.shape)]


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
    return list(map(_joined, zip(*(_run(branch, arguments) for branch in branches), strict=True)))


@functools.lru_cache(256)
def _with_length(body: Graph, extent: str, length: int) -> Graph:
    return specialise(body, {extent: length})


def _sized(node: Node, operands: list[Any]) -> Sequence[Any]:
    (length, *arguments), [body] = operands, node.bodies()
    if length is None:
        return _dense(node, operands)
    return _run(_with_length(body, node.params["extent"], max(int(length), 0)), arguments)


def _padded(node: Node, operands: list[Any]) -> Sequence[Any]:
    (x,), result = operands, _filled(node.results[0].type.shape).copy()
    result[tuple(map(slice, x.shape))] = x
    return [result]


def _settled(body: Graph, consts: list[Any], carry: list[Any], rows: list[Any]) -> Any:
    """Return a loop's results after any number of steps, or None if they keep growing."""
    carry = [x if _is_pattern(x) else None for x in carry]
    for _ in range(_PATIENCE):
        results = _run(body, [*consts, *carry, *rows])
        grown = list(map(_joined, zip(carry, results, strict=False)))
        if all(
            new is None or np.array_equal(old, new) for old, new in zip(carry, grown, strict=True)
        ):
            return carry + [x if _is_pattern(x) else None for x in results[len(carry) :]]
        carry = grown
    return None


def _while(node: Node, operands: list[Any]) -> Sequence[Any]:
    _, consts, carry, _ = layout_of(node).operands(operands)
    body = node.params["body"]
    for _ in range(_MOST_STEPPED // (len(body.nodes) + 1)):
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
    count_is_traced = any(count is None for count in control)
    length = length if count_is_traced else min([length, *map(int, control)])
    inner, stacked = list(body.walk()), node.results[len(carry) :]
    can_step = not count_is_traced and length * len(inner) <= _MOST_STEPPED
    steps_differ = xs or stacked or any(step.primitive.name in _INDEXING for step in inner)
    if not (can_step and steps_differ):
        rows = [_merged(x, [0])[0, ...] if _is_pattern(x) else None for x in xs]
        if results := _settled(body, consts, carry, rows):
            pairs = zip(results, node.results, strict=True)
            return [x if x is None else np.broadcast_to(x, var.type.shape) for x, var in pairs]
    if not can_step:
        return _dense(node, operands)
    ys = [_filled(var.type.shape).copy() for var in stacked]
    for i in range(length)[:: -1 if node.params["reverse"] else 1]:
        results = _run(body, [*consts, *carry, *(x if x is None else x[i, ...] for x in xs)])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            if _is_pattern(result):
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
    if not any(map(_is_pattern, operands)):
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
    return [None if _is_pattern(x) and var.type.dtype.kind not in "fc" else x for x, var in pairs]


def _run(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    return interpret(graph, arguments, _step)


def _inner_bundles(sets: Iterable[Members]) -> list[_Bundle]:
    return [member for members in sets for member in members if type(member) is _Bundle]


def _opened(sets: Iterable[Members]) -> dict[Members, Members]:
    """Map each set to its plain members. A bundle that several hold is opened only once."""
    distinct = set(sets)
    holders: collections.Counter[_Bundle] = collections.Counter()
    stack = _inner_bundles(distinct)
    while stack:
        holders[bundle := stack.pop()] += 1
        if holders[bundle] == 1:
            stack += _inner_bundles(bundle.parts)
    shared: dict[_Bundle, Members] = {}

    def plain(parts: Iterable[Members]) -> Members:
        found, pending = set[int](), [member for part in parts for member in part]
        while pending:
            if type(member := pending.pop()) is int:
                found.add(member)
            elif member in shared:
                found |= shared[member]
            else:
                pending += itertools.chain(*member.parts)
        return frozenset(found)

    for bundle in sorted(holders, key=lambda bundle: bundle.serial):
        if holders[bundle] > 1:
            shared[bundle] = plain(bundle.parts)
    opened, total = {}, 0
    for members in distinct:
        opened[members] = plain([members]) if holders else members
        _check_size(total := total + len(opened[members]))
    return opened


def _check_size(count: int) -> None:
    if count > MOST_ENTRIES:
        raise LimitError(
            f"the pattern has more than {MOST_ENTRIES:,} entries; an index that is traced counts "
            "as reading every element, so close over arrays of indices"
        )


def find_pattern(graph: Graph, known: Sequence[Any]) -> tuple[Array, Array]:
    """Return `(indices, indptr)` for a graph from its last input, a vector, to one vector.

    `known` has an array or None for each of the other inputs.
    """
    (count,), (result,) = graph.inputs[-1].type.shape, graph.outputs
    assert isinstance(count, int)
    seeds = np.fromiter((frozenset([i]) for i in range(count)), object, count)
    rows = _pattern(_run(graph, [*known, seeds])[0], result).tolist()
    opened = _opened(rows)
    indptr = np.cumsum([0, *(len(opened[row]) for row in rows)])
    _check_size(indptr[-1])
    members = itertools.chain.from_iterable(sorted(opened[row]) for row in rows)
    return np.fromiter(members, np.int64, indptr[-1]), indptr
