"""Bodies that reverse mode runs again instead of saving what they compute.

`checkpoint(*operands; body)` is a call. `map(*operands; body, batched, size)` is a call for each
of `size` items, which lowering is free to run in any grouping. All its results are batched, and
since it recomputes, an item's tape never outlives the item.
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
from tensmith.frontend.transforms.costs import estimated_size, graph_cost
from tensmith.frontend.transforms.effects import is_repeatable
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.lists import chosen, cut, either, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import separate
from tensmith.frontend.transforms.reverse import is_linear, pull_back, transpose_graph
from tensmith.frontend.transforms.subgraphs import call, dependents, extract, needed_inputs

# bind(body, places, saved): apply a body to the operands at these places, then to saved results.
Bind = Callable[[Graph, list[bool], list[Value]], list[Value]]
# The most elements of a shared operand for which each item gets a cotangent of its own.
_MOST_PER_ITEM = 256

# The identity, which keeps what is computed from it apart from what is computed from its operand.
barrier_p = define(
    "barrier", lambda x: x, ANY, lambda t, *_: t, lambda cotangent, x: [cotangent], cost=0
)
barrier = barrier_p.bind


def _recomputing(body: Graph, unknown: list[bool], bind: Bind) -> tuple[list[Value], list[bool]]:
    """Split a call so that its unknown part starts from the operands, and what callbacks gave."""
    graph, flags = separate(body, unknown)
    known = [not flag for flag in unknown]
    read = either(unknown, needed_inputs(graph, flags))
    tainted = dependents(graph, unknown)
    once = [node for node in graph.nodes if not is_repeatable(node)]
    saved = [var for node in once for var in node.results if var not in tainted]
    first = extract(graph, chosen(graph.inputs, known), saved + others(graph.outputs, flags))
    inputs = chosen(graph.inputs, read) + saved
    second = extract(graph, inputs, chosen(graph.outputs, flags), effects=False)
    residuals, results = cut(bind(first, known, []), len(saved))
    return merge(flags, bind(second, read, residuals), results), flags


def _checkpoint_type(*types: Type, body: Graph) -> list[Type]:
    check_types(types, body.input_types, "an argument")
    return body.output_types


def _checkpoint_jvp(primals: Operands, tangents: Operands, *, body: Graph) -> tuple[Any, Any]:
    nonzero = present(tangents)
    dual, flags = jvp_graph(body, nonzero)
    results, outs = cut(checkpoint(*primals, *chosen(tangents, nonzero), body=dual), len(flags))
    return results, spread(outs, flags)


def _checkpoint_split(
    operands: Operands, unknown: list[bool], _: Any, *, body: Graph
) -> tuple[list[Value], list[bool]]:
    def bind(part: Graph, places: list[bool], saved: list[Value]) -> list[Value]:
        return checkpoint(*chosen(operands, places), *saved, body=part)

    return _recomputing(body, unknown, bind)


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
    expansion=lambda node: node.params["body"],
    split=_checkpoint_split,
)


def checkpoint(*operands: Value, body: Graph) -> list[Value]:
    """Return `body(*operands)`."""
    return checkpoint_p.apply(operands, {"body": body})


def whole_batch(body: Graph, batched: Flags, size: Size) -> Graph:
    """Return the graph that does the work of a `map` for `size` items at once."""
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
    def bind(part: Graph, places: list[bool], saved: list[Value]) -> list[Value]:
        by_item = chosen(batched, places) + [True] * len(saved)
        return map_(*chosen(operands, places), *saved, body=part, batched=by_item, size=size)

    return _recomputing(body, unknown, bind)


def _map_transpose(
    cotangents: Operands, *operands: Value, body: Graph, batched: Flags, size: Size
) -> list[Value | None]:
    linear, seeded = is_linear(operands), present(cotangents)
    shared = others(chosen(body.input_types, linear), chosen(batched, linear))
    if sum(sizes.estimate(type.size) for type in shared) > _MOST_PER_ITEM:
        return pull_back(whole_batch(body, batched, size), operands, cotangents)
    graph, flags = transpose_graph(body, linear, seeded)
    arguments = others(operands, linear) + chosen(cotangents, seeded)
    by_item = others(batched, linear) + [True] * sum(seeded)
    results = map_(*arguments, body=graph, batched=by_item, size=size)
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
    expansion=lambda node: whole_batch(**node.params),
    more_consts=lambda count, _, *, batched, **__: {"batched": (False,) * count + batched},
    split=_map_split,
    cost=lambda node: estimated_size(node.params["size"]) * graph_cost(node.params["body"]),
)


def map_(*operands: Value, body: Graph, batched: Sequence[bool], size: Size) -> list[Value]:
    """Apply `body` to each row of the `batched` operands, and stack its results."""
    return map_p.apply(operands, {"body": body, "batched": tuple(batched), "size": size})
