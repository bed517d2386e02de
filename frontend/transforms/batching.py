"""Vectorising a graph. A batched value has the batch as its axis 0; the others are shared."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.errors import TraceError
from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives.shape import broadcast
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Batched, Value, interpret, replay, trace_closed, type_of
from tensmith.frontend.transforms.lists import either


def stacked(type: Type, size: Size) -> Type:
    """Return the type of `size` values of this type, along a new axis 0."""
    return Type((size, *type.shape), type.dtype)


def row(type: Type) -> Type:
    """Return the type of one value along axis 0."""
    return Type(type.shape[1:], type.dtype)


def add_batch(
    values: Sequence[Value], have: Sequence[bool], want: Sequence[bool], size: Size
) -> list[Value]:
    """Broadcast the values that should have a batch axis and lack it."""

    def repeat(x: Value) -> Value:
        shape = type_of(x).shape
        return broadcast(x, (size, *shape), tuple(range(1, len(shape) + 1)))

    rows = zip(values, have, want, strict=True)
    return [repeat(x) if wanted and not had else x for x, had, wanted in rows]


def _step(node: Node, pairs: list[tuple[Value, bool]]) -> list[tuple[Value, bool]]:
    operands, batched = [x for x, _ in pairs], [flag for _, flag in pairs]
    primitive = node.primitive
    if not any(batched):
        return [(result, False) for result in replay(node, operands)]
    if primitive.batch is None:
        raise TraceError(f"{primitive.name} cannot be batched; loop over it with ts.scan")
    result = primitive.batch(operands, batched, **node.params)
    if isinstance(result, Batched):
        return list(zip(result.results, result.batched, strict=True))
    return [(x, True) for x in (result if primitive.multiple else [result])]


def run_batched(graph: Graph, arguments: Sequence[Value], batched: Sequence[bool]) -> Batched:
    """Run or inline `graph` on a batch, and tell which outputs have the batch axis."""
    outputs = interpret(graph, list(zip(arguments, batched, strict=True)), _step)
    return Batched([x for x, _ in outputs], [flag for _, flag in outputs])


def vectorise(
    graph: Graph, size: Size, batched: Sequence[bool], force: Sequence[bool] | None = None
) -> tuple[Graph, list[bool]]:
    """Return `graph` for a batch of `size` in the flagged inputs, and which outputs are batched.

    An output flagged in `force` is batched even if it is the same throughout.
    """
    flags: list[bool] = []

    def function(*arguments: Value) -> list[Value]:
        results, have = run_batched(graph, arguments, batched)
        flags.extend(have if force is None else either(have, force))
        return add_batch(results, have, flags, size)

    rows = zip(graph.input_types, batched, strict=True)
    types = [stacked(type, size) if flag else type for type, flag in rows]
    return trace_closed(function, types).pruned(), flags
