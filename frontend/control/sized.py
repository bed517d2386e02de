"""`sized(length, *operands; extent, branches=(body,))`: run a body in which a length is a size.

Inside the body the name `extent` is the int64 `length`, or 0 if that is negative. The operands and
the results do not depend on it, so to everything outside this is a `cond` with one branch. A body
never defines a name again that it has from outside.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.control.branch import check_types
from tensmith.frontend.control.scan import COUNTER, scan
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives.lengths import padded, prefix
from tensmith.frontend.primitives.shape import Flags, Operands, batch_size, reshape
from tensmith.frontend.tracing import Batched, Primitive, Value, evaluate, trace_closed, type_of
from tensmith.frontend.transforms import extents
from tensmith.frontend.transforms.batching import row, stacked, vectorise
from tensmith.frontend.transforms.bodies import Layout
from tensmith.frontend.transforms.forward import jvp_graph
from tensmith.frontend.transforms.lists import chosen, cut, either, merge, others, present, spread
from tensmith.frontend.transforms.partial_eval import separate
from tensmith.frontend.transforms.residuals import choose_residuals
from tensmith.frontend.transforms.reverse import is_linear, running_totals, transpose_graph
from tensmith.frontend.transforms.subgraphs import call, extract

Branches = tuple[Graph]


def _type(length: Type, *operands: Type, extent: str, branches: Branches) -> list[Type]:
    (body,) = branches
    check_types([length], [COUNTER], "a length")
    check_types(operands, body.input_types, "an operand")
    for type in (*body.input_types, *body.output_types):
        assert extent not in extents.in_type(type), f"{type} is outside the body of {extent}"
    return body.output_types


def _numpy(length: Any, *operands: Any, extent: str, branches: Branches) -> list[Any]:
    return evaluate(extents.substituted(branches[0], {extent: max(int(length), 0)}), operands)


def _returning(body: Graph, types: Sequence[Type]) -> Graph:
    """Give a body's outputs `types`. A check makes the sizes equal, however they are spelt."""
    if body.output_types == list(types):
        return body

    def function(*arguments: Value) -> list[Value]:
        pairs = zip(call(body, arguments), types, strict=True)
        return [reshape(x, type.shape) for x, type in pairs]

    return trace_closed(function, body.input_types)


def _jvp(primals: Operands, tangents: Operands, *, extent: str, branches: Branches) -> Any:
    nonzero = present(tangents[1:])
    dual, flags = jvp_graph(branches[0], nonzero)
    dual = _returning(dual, branches[0].output_types + chosen(branches[0].output_types, flags))
    results = sized(*primals, *chosen(tangents[1:], nonzero), extent=extent, body=dual)
    results, outs = cut(results, len(flags))
    return results, spread(outs, flags)


def _transpose(
    cotangents: Operands, length: Value, *operands: Value, extent: str, branches: Branches
) -> list[Value | None]:
    linear, seeded, totals = is_linear(operands), present(cotangents), running_totals(operands)
    graph, flags = transpose_graph(branches[0], linear, seeded, None, present(totals))
    graph = _returning(graph, chosen(branches[0].input_types, flags))
    given = others(operands, linear) + chosen(cotangents, seeded) + chosen(totals, present(totals))
    return [None, *spread(sized(length, *given, extent=extent, body=graph), flags)]


def _split(
    operands: Operands, unknown: list[bool], prices: list[float], *, extent: str, branches: Branches
) -> tuple[list[Value], list[bool]]:
    """A residual whose shape has the extent passes between the parts at the size of its bound."""
    length, operands, hidden, prices = operands[0], operands[1:], unknown[1:], prices[1:]
    body, flags = separate(branches[0], hidden, prices)
    flags = [flag or unknown[0] for flag in flags]
    if all(flags):
        return sized(length, *operands, extent=extent, body=branches[0]), flags
    saved = choose_residuals(body, hidden, chosen(body.outputs, flags), prices, hoists=False)
    passed = either(hidden, [var in saved for var in body.inputs])
    made = [var for var in saved if var.node is not None]
    rooms = [extents.roomy(var.type, extent) for var in made]
    known_part = extract(body, others(body.inputs, hidden), others(body.outputs, flags) + made)
    inputs = made + chosen(body.inputs, passed)
    unknown_part = extract(body, inputs, chosen(body.outputs, flags), effects=False)

    def save(*arguments: Value) -> list[Value]:
        results, residuals = cut(call(known_part, arguments), flags.count(False))
        return results + [padded(x, room.shape) for x, room in zip(residuals, rooms, strict=True)]

    def restore(*arguments: Value) -> list[Value]:
        stored, rest = cut(arguments, len(made))
        residuals = [prefix(x, var.type.shape) for x, var in zip(stored, made, strict=True)]
        return call(unknown_part, residuals + rest)

    first = trace_closed(save, known_part.input_types)
    second = trace_closed(restore, rooms + chosen(body.input_types, passed))
    results = sized(length, *others(operands, hidden), extent=extent, body=first)
    known, stored = cut(results, flags.count(False))
    results = sized(length, *stored, *chosen(operands, passed), extent=extent, body=second)
    return merge(flags, results, known), flags


def _batch(operands: Operands, batched: Flags, *, extent: str, branches: Branches) -> Batched:
    size = batch_size(operands, batched)
    if not batched[0]:
        graph, flags = vectorise(branches[0], size, batched[1:])
        pairs = zip(branches[0].output_types, flags, strict=True)
        graph = _returning(graph, [stacked(type, size) if flag else type for type, flag in pairs])
        return Batched(sized(*operands, extent=extent, body=graph), flags)

    # Each item has a length of its own, so the items are the steps of a loop.
    shared, own = others(operands, batched), chosen(operands, batched)

    def item(*arguments: Value) -> list[Value]:
        consts, rows = cut(arguments, len(shared))
        return sized(*merge(batched, rows, consts), extent=extent, body=branches[0])

    step = trace_closed(item, [*map(type_of, shared), *(row(type_of(x)) for x in own)])
    results = scan(*shared, *own, body=step, length=size, num_consts=len(shared), num_carry=0)
    return Batched(results, [True] * len(results))


sized_p = Primitive(
    "sized",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    multiple=True,
    layout=lambda *, branches, **_: Layout(1, len(branches[0].inputs), 0),
    split=_split,
    running=lambda node: range(1, len(node.operands)),
)


def sized(length: Value, *operands: Value, extent: str, body: Graph) -> list[Value]:
    """Return `body(*operands)`, with `length` as the size called `extent`."""
    if not body.outputs and not body.has_effect:
        return []
    return sized_p.apply([length, *operands], {"extent": extent, "branches": (body,)})


def unused_extents(graph: Graph) -> Iterator[str]:
    """Yield names for extents, each after all those that `graph` speaks of."""
    taken = [int(name[1:]) for name in extents.in_graph(graph) if sizes.is_sealed(name)]
    return (f"{sizes.EXTENT}{number}" for number in itertools.count(max(taken, default=-1) + 1))


def sealed(body: Graph, name: str) -> tuple[str, Graph]:
    """Give the extent `name` its lasting name: the first after all those that `body` speaks of.

    So names follow from the program alone, and the name of an inner body is never an outer one.
    """
    extent = next(unused_extents(body))
    return extent, extents.substituted(body, {name: sizes.symbol(extent)})
