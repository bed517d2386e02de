"""Bodies that reverse mode runs again instead of saving what they compute.

`checkpoint(*operands; body)` is a call. `map(*operands; body, batched, size)` is a call for each
of `size` lanes, which lowering is free to run in any grouping. All its results are batched, and
since it recomputes, a lane's tape never outlives the lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import check_types
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives.definition import ANY, define
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import Flags, Operands, batch_size, moveaxis
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Batched, Primitive, Value, evaluate, trace_closed
from tensmith.frontend.transforms.batching import stacked, vectorise
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.lists import chosen, cut, either, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import SPLIT_RULES, separate
from tensmith.frontend.transforms.reverse import is_linear, pull_back, transpose_graph
from tensmith.frontend.transforms.subgraphs import call, extract, needed_inputs

# bind(body, places): apply a body to the operands at these places.
Bind = Callable[[Graph, list[bool]], list[Value]]
# The most elements of a shared operand for which each lane gets a cotangent of its own.
_PER_LANE = 256

# The identity, which keeps what is computed from it apart from what is computed from its operand.
barrier_p = define("barrier", lambda x: x, ANY, lambda t, *_: t, lambda cotangent, x: [cotangent])
barrier = barrier_p.bind


def _recomputing(body: Graph, unknown: list[bool], bind: Bind) -> tuple[list[Value], list[bool]]:
    """Split a call so that its unknown part starts from the operands."""
    graph, flags = separate(body, unknown)
    known = [not flag for flag in unknown]
    read = either(unknown, needed_inputs(graph, flags))
    first = extract(graph, chosen(graph.inputs, known), others(graph.outputs, flags))
    second = extract(graph, chosen(graph.inputs, read), chosen(graph.outputs, flags))
    results = bind(first, known)
    return merge(flags, bind(second, read), results), flags


def _checkpoint_type(*types: Type, body: Graph) -> list[Type]:
    check_types(types, body.input_types, "an argument")
    return body.output_types


def _checkpoint_jvp(primals: Operands, tangents: Operands, *, body: Graph) -> tuple[Any, Any]:
    nonzero = present(tangents)
    dual, flags = jvp_graph(body, nonzero)
    results, outs = cut(checkpoint(*primals, *chosen(tangents, nonzero), body=dual), len(flags))
    return results, spread(outs, flags)


def _checkpoint_transpose(cotangents: Operands, *operands: Value, body: Graph) -> Any:
    linear, seeded = is_linear(operands), present(cotangents)
    graph, flags = transpose_graph(body, linear, seeded)

    def recompute(*arguments: Value) -> list[Value]:
        primals, seeds = cut(arguments, linear.count(False))
        return call(graph, [*map(barrier, primals), *seeds])

    again = trace_closed(recompute, graph.input_types).pruned()
    results = checkpoint(*others(operands, linear), *chosen(cotangents, seeded), body=again)
    return spread(results, flags)


def _checkpoint_batch(operands: Operands, batched: Flags, *, body: Graph) -> Batched:
    graph, flags = vectorise(body, batch_size(operands, batched), batched)
    return Batched(checkpoint(*operands, body=graph), flags)


checkpoint_p = Primitive(
    "checkpoint",
    _checkpoint_type,
    lambda *arrays, body: evaluate(body, arrays),
    _checkpoint_jvp,
    _checkpoint_transpose,
    _checkpoint_batch,
    multiple=True,
)
SPLIT_RULES[checkpoint_p] = lambda operands, unknown, _, *, body: _recomputing(
    body, unknown, lambda part, places: checkpoint(*chosen(operands, places), body=part)
)


def checkpoint(*operands: Value, body: Graph) -> list[Value]:
    """Return `body(*operands)`."""
    return checkpoint_p.apply(operands, {"body": body})


def whole_batch(body: Graph, batched: Flags, size: Size) -> Graph:
    """Return the graph that does the work of a `map` for `size` lanes at once."""
    return vectorise(body, size, batched, [True] * len(body.outputs))[0]


def _map_type(*types: Type, body: Graph, batched: Flags, size: Size) -> list[Type]:
    rows = zip(body.input_types, batched, strict=True)
    check_types(types, [stacked(t, size) if flag else t for t, flag in rows], "an argument")
    return [stacked(type, size) for type in body.output_types]


def _map_jvp(
    primals: Operands, tangents: Operands, *, body: Graph, batched: Flags, size: Size
) -> tuple[Any, Any]:
    nonzero = present(tangents)
    dual, flags = jvp_graph(body, nonzero)
    operands = [*primals, *chosen(tangents, nonzero)]
    results = map_(*operands, body=dual, batched=[*batched, *chosen(batched, nonzero)], size=size)
    results, outs = cut(results, len(flags))
    return results, spread(outs, flags)


def _map_split(
    operands: Operands, unknown: list[bool], _: Any, *, body: Graph, batched: Flags, size: Size
) -> tuple[list[Value], list[bool]]:
    def bind(part: Graph, places: list[bool]) -> list[Value]:
        return map_(
            *chosen(operands, places), body=part, batched=chosen(batched, places), size=size
        )

    return _recomputing(body, unknown, bind)


def _map_transpose(
    cotangents: Operands, *operands: Value, body: Graph, batched: Flags, size: Size
) -> list[Value | None]:
    linear, seeded = is_linear(operands), present(cotangents)
    shared = others(chosen(body.input_types, linear), chosen(batched, linear))
    if sum(sizes.estimate(type.size) for type in shared) > _PER_LANE:
        return pull_back(whole_batch(body, batched, size), operands, cotangents)
    graph, flags = transpose_graph(body, linear, seeded)
    arguments = others(operands, linear) + chosen(cotangents, seeded)
    in_lanes = others(batched, linear) + [True] * sum(seeded)
    results = map_(*arguments, body=graph, batched=in_lanes, size=size)
    rows = zip(results, chosen(batched, flags), strict=True)
    return spread([x if own else reduce(x, "sum", (0,)) for x, own in rows], flags)


def _map_batch(operands: Operands, outer: Flags, *, body: Graph, batched: Flags, size: Size) -> Any:
    rows = zip(operands, outer, batched, strict=True)
    moved = [moveaxis(x, 0, 1) if a and b else x for x, a, b in rows]
    graph, flags = vectorise(body, batch_size(operands, outer), outer)
    results = zip(map_(*moved, body=graph, batched=batched, size=size), flags, strict=True)
    return Batched([moveaxis(x, 0, 1) if flag else x for x, flag in results], flags)


map_p = Primitive(
    "map",
    _map_type,
    lambda *arrays, **params: evaluate(whole_batch(**params), arrays),
    _map_jvp,
    _map_transpose,
    _map_batch,
    multiple=True,
)
SPLIT_RULES[map_p] = _map_split


def map_(*operands: Value, body: Graph, batched: Sequence[bool], size: Size) -> list[Value]:
    """Apply `body` to each row of the `batched` operands, and stack its results."""
    return map_p.apply(operands, {"body": body, "batched": tuple(batched), "size": size})
