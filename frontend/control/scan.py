"""`scan([count,] *consts, *carry, *xs; body, length, reverse, num_consts, num_carry, counted)`.

The body maps `(*consts, *carry, *rows of xs)` to `(*carry, *rows of ys)`, and the results are the
last carry and the ys. A counted scan visits only the first `count` rows. The other rows of its ys
are unspecified, so only a scan with the same count may read them.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.errors import LimitError
from tensmith.frontend import sizes
from tensmith.frontend.control.branch import check_types, cond, keeps_zeros, padded_items
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import (
    Flags,
    Operands,
    batch_size,
    checked_type,
    iota,
    moveaxis,
    operand_type,
    zeros,
)
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import (
    Batched,
    Linear,
    Primitive,
    Value,
    evaluate,
    size_value,
    trace_closed,
)
from tensmith.frontend.transforms.batching import add_batch, stacked, vectorise
from tensmith.frontend.transforms.bodies import Layout, layout_of
from tensmith.frontend.transforms.costs import OPEN_STEPS, elements, estimated_size, graph_cost
from tensmith.frontend.transforms.effects import silenced
from tensmith.frontend.transforms.facts import counters
from tensmith.frontend.transforms.forward import jvp_graph, or_zeros
from tensmith.frontend.transforms.lists import (
    chosen,
    cut,
    either,
    fixpoint,
    merge,
    others,
    present,
    spread,
)
from tensmith.frontend.transforms.partial_eval import INVARIANT, STORED, TAPED, separate
from tensmith.frontend.transforms.residuals import choose_residuals
from tensmith.frontend.transforms.reverse import (
    is_linear,
    linear_operands,
    pull_back,
    running_totals,
)
from tensmith.frontend.transforms.settled import reading_from_consts, settled_reads
from tensmith.frontend.transforms.subgraphs import (
    call,
    dependents,
    extract,
    frontier,
    needed_inputs,
    varying,
)
from tensmith.runtime import memory

T = TypeVar("T")
COUNTER = Type((), np.int64)
# Uncompiled, ys of this many bytes or more are only reserved, since a counted scan may fill few.
_RESERVED_FROM = 1 << 28


class Loop(NamedTuple):
    """The parameters of a scan."""

    body: Graph
    length: Size
    reverse: bool
    num_consts: int
    num_carry: int
    counted: bool

    @property
    def layout(self) -> Layout:
        return Layout(int(self.counted), self.num_consts, self.num_carry)

    @property
    def counters(self) -> dict[int, int]:
        """The carries that count, each with what a step adds to it."""
        return counters(self.body, self.layout)

    def groups(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each input of the body into consts, carry and xs."""
        return self.layout.inputs(items)

    def operands(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each operand into the count (none or one), consts, carry and xs."""
        return self.layout.operands(items)

    def results(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each result into carry and ys."""
        return self.layout.results(items)

    def run(
        self, body: Graph, count: Operands, consts: Operands, carry: Operands, xs: Operands
    ) -> list[list[Value]]:
        """Scan another body over the same steps, and return its carry and its ys."""
        loop = self._replace(body=body, num_consts=len(consts), num_carry=len(carry))
        if not body.outputs and not body.has_effect:
            return [[], []]
        return loop.results(scan(*count, *consts, *carry, *xs, **loop._asdict()))


def _type(*types: Type, **params: Any) -> list[Type]:
    loop = Loop(**params)
    checked_type((loop.length,), np.int64)
    consts, carry, xs = loop.groups(loop.body.input_types)
    expected = [COUNTER] * loop.counted + consts + carry + [stacked(x, loop.length) for x in xs]
    check_types(types, expected, "an operand of the loop")
    after, ys = loop.results(loop.body.output_types)
    check_types(after, carry, "the next carry")
    return carry + [stacked(y, loop.length) for y in ys]


def _reserve(type: Any) -> Any:
    """Return zeros that take memory only where they are written, however far off the bound is."""
    size = type.size * type.dtype.itemsize
    if size < _RESERVED_FROM:
        return np.zeros(type.shape, type.dtype)
    try:
        pages = memory.reserve(size)
    except (OSError, OverflowError):
        raise LimitError(
            f"there is no room for {type}; use a smaller length or max_steps"
        ) from None
    return np.frombuffer(pages, type.dtype).reshape(type.shape)


def _numpy(*arrays: Any, **params: Any) -> list[Any]:
    loop = Loop(**params)
    count, consts, carry, xs = loop.operands(arrays)
    ys = [_reserve(stacked(y, loop.length)) for y in loop.results(loop.body.output_types)[1]]
    steps = range(count[0] if count else loop.length)
    for i in reversed(steps) if loop.reverse else steps:
        carry, rows = loop.results(evaluate(loop.body, consts + carry + [x[i, ...] for x in xs]))
        for y, row in zip(ys, rows, strict=True):
            y[i] = row
    return carry + ys


def paired(primals: Sequence[Sequence[T]], tangents: Sequence[Sequence[T]]) -> list[list[T]]:
    """Put each group's tangents behind its primals."""
    return [[*p, *t] for p, t in zip(primals, tangents, strict=True)]


def regrouped(dual: Graph, inputs: Sequence[Flags], outputs: Sequence[Flags]) -> Graph:
    """Reorder a jvp graph as `paired` does, given which members of each group have tangents."""

    def order(items: Sequence[T], groups: Sequence[Flags]) -> list[T]:
        parts = cut(items, *map(len, groups), *map(sum, groups))
        return sum(paired(parts[: len(groups)], parts[len(groups) : -1]), [])

    return Graph(order(dual.inputs, inputs), dual.nodes, order(dual.outputs, outputs))


def carry_tangents(tangents: Operands, types: Sequence[Type], flags: Flags) -> list[Value]:
    """Return the flagged tangents of an initial carry, with symbolic zeros written out."""
    return [or_zeros(*pair) for pair in chosen(zip(tangents, types, strict=True), flags)]


def _jvp(primals: Operands, tangents: Operands, **params: Any) -> tuple[Any, Any]:
    loop = Loop(**params)
    count, *groups = loop.operands(primals)
    _, d_consts, d_carry, d_xs = loop.operands(tangents)
    in_consts, in_xs = present(d_consts), present(d_xs)
    num_ys = len(loop.body.outputs) - loop.num_carry

    def attempt(flags: list[bool]) -> tuple[tuple[Graph, list[bool]], list[bool]]:
        dual, out = jvp_graph(loop.body, in_consts + flags + in_xs, flags + [False] * num_ys)
        return (dual, out[loop.num_carry :]), out[: loop.num_carry]

    (dual, in_ys), in_carry = fixpoint(present(d_carry), attempt)
    body = regrouped(dual, [in_consts, in_carry, in_xs], [in_carry, in_ys])
    d_carry = carry_tangents(d_carry, loop.groups(loop.body.input_types)[1], in_carry)
    given = [chosen(d_consts, in_consts), d_carry, chosen(d_xs, in_xs)]
    carries, outputs = loop.run(body, count, *paired(groups, given))
    (carry, d_carry), (ys, d_ys) = cut(carries, loop.num_carry), cut(outputs, num_ys)
    return carry + ys, spread(d_carry + d_ys, in_carry + in_ys)


def _separated(
    loop: Loop, unknown: Sequence[list[bool]], prices: list[float] | None = None
) -> tuple[Graph, list[bool], list[bool]]:
    """`separate` the body, given the flags of the unknown consts, initial carry and xs.

    Return the body, the carries that are unknown in any step, and the unknown ys.
    """
    in_consts, at_start, in_xs = unknown

    def attempt(in_carry: list[bool]) -> tuple[tuple[Graph, list[bool]], list[bool]]:
        body, out = separate(loop.body, in_consts + in_carry + in_xs, prices)
        after, in_ys = loop.results(out)
        return (body, in_ys), after

    (body, in_ys), in_carry = fixpoint(at_start, attempt)
    return body, in_carry, in_ys


def _numbered(loop: Loop, strides: dict[int, int]) -> Loop:
    """Return a loop that computes each counter as `start + number * stride`.

    It takes the starts as its first consts, and the number of each step as its last xs.
    """
    types = loop.body.input_types

    def step(*arguments: Value) -> list[Value]:
        starts, inputs, (number,) = cut(arguments, len(strides), len(types))
        carry = loop.groups(inputs)[1]
        for start, (i, stride) in zip(starts, strides.items(), strict=True):
            inputs[loop.num_consts + i] = e.add(start, e.mul(number, np.int64(stride)))
        results = call(loop.body, inputs)
        for i, stride in strides.items():
            results[i] = e.add(carry[i], np.int64(stride))
        return results

    body = trace_closed(step, [*[COUNTER] * len(strides), *types, COUNTER]).pruned()
    return loop._replace(body=body, num_consts=loop.num_consts + len(strides))


def _hoisted(loop: Loop, count: Operands, graph: Graph, consts: Operands) -> list[Value]:
    """Run a part of the body before the loop, but not if it could harm a loop of no steps.

    It might never end, or turn the zero cotangent of such a loop into NaN.
    """
    if (not count and sizes.known(1, loop.length)) or keeps_zeros(graph):
        return call(graph, consts)
    steps = count[0] if count else size_value(loop.length)
    skipped = trace_closed(lambda *_: list(map(zeros, graph.output_types)), graph.input_types)
    return cond(steps, *consts, branches=(skipped, graph))


def _split_recalling(
    loop: Loop, operands: Operands, unknown: list[bool], prices: list[float]
) -> tuple[list[Value], list[bool]] | None:
    """Split a scan so that what it reads and never writes again comes from its last carry.

    The known part runs first by itself. Nothing that is read from its results needs a tape.
    """
    _, in_consts, in_carry, in_xs = loop.operands(unknown)
    reads = settled_reads(loop._asdict(), loop.layout, operands, in_carry)
    if not reads:
        return None
    body, in_carry, in_ys = _separated(loop, [in_consts, in_carry, in_xs])
    reads = {i: nodes for i, nodes in reads.items() if not in_carry[i]}
    if not reads:
        return None
    count, *groups = loop.operands(operands)
    flags, hidden = in_carry + in_ys, [in_consts, in_carry, in_xs]
    step = extract(body, others(body.inputs, sum(hidden, [])), others(body.outputs, flags))
    last, ys = loop.run(step, count, *map(others, groups, hidden))
    finals = spread(last, [not flag for flag in in_carry])

    def widened(items: Sequence[T], first: list[T]) -> list[T]:
        return [*items[: loop.counted], *first, *items[loop.counted :]]

    body = silenced(reading_from_consts(loop.body, loop.layout, reads))
    results, _ = split_scan(
        widened(operands, [finals[i] for i in reads]),
        widened(unknown, [False] * len(reads)),
        widened(prices, [STORED] * len(reads)),
        **loop._replace(body=body, num_consts=len(reads) + loop.num_consts)._asdict(),
    )
    return merge(flags, chosen(results, flags), last + ys), flags


def split_scan(
    operands: Operands, unknown: list[bool], prices: list[float], **params: Any
) -> tuple[list[Value], list[bool]]:
    """Apply a scan as two: one of the known values, and one that reads what that saved.

    A counter is not saved but worked out again, so that lowering can see how its indices move.
    """
    loop = Loop(**params)
    if parts := _split_recalling(loop, operands, unknown, prices):
        return parts
    uses = collections.Counter(var for node in loop.body.nodes for var in node.operands)
    carry, hidden = loop.groups(loop.body.inputs)[1], loop.operands(unknown)[2]
    strides = {i: s for i, s in loop.counters.items() if uses[carry[i]] > 1 and not hidden[i]}

    def widened(items: Sequence[T], number: T) -> list[T]:
        count, consts, carry, xs = loop.operands(items)
        return [*count, *(carry[i] for i in strides), *consts, *carry, *xs, number]

    if strides and not loop.reverse:
        given = widened(operands, iota(loop.length)), widened(unknown, False)
        parts = _split(_numbered(loop, strides), *given, widened(prices, INVARIANT))
    else:
        parts = _split(loop, operands, unknown, prices)
    return parts or (scan(*operands, **params), [True] * len(loop.body.outputs))


def _split(
    loop: Loop, operands: Operands, unknown: list[bool], prices: list[float]
) -> tuple[list[Value], list[bool]] | None:
    """Do what `split_scan` does, unless no result is known."""
    count, consts, carry, xs = loop.operands(operands)
    _, in_consts, in_carry, in_xs = loop.operands(unknown)
    _, const_prices, _, x_prices = loop.operands(prices)
    # A const that an outer loop would have to tape is taped once for all of our steps.
    share = 1 / estimated_size(sizes.maximum(loop.length, 1))
    prices = [price * share if price == TAPED else INVARIANT for price in const_prices]
    prices += [TAPED] * loop.num_carry + [price or share for price in x_prices]
    body, in_carry, in_ys = _separated(loop, [in_consts, in_carry, in_xs], prices)
    flags, hidden = in_carry + in_ys, in_consts + in_carry + in_xs
    if all(flags):
        return None
    const_vars, carry_vars, x_vars = loop.groups(body.inputs)
    # Each residual is computed before the loop (hoisted), read from the xs again, or taped.
    saved = choose_residuals(body, hidden, chosen(body.outputs, flags), prices, hoists=True)
    changing = varying(body, [i >= loop.num_consts for i in range(len(hidden))])
    hoisted = [var for var in saved if var not in changing]
    x_read = [flag or var in saved for var, flag in zip(x_vars, in_xs, strict=True)]
    taped = [var for var in saved if var in changing and var not in x_vars]

    known = extract(body, others(body.inputs, hidden), others(body.outputs, flags) + taped)
    fixed = others(consts, in_consts)
    known_carry, rows = loop.run(known, count, fixed, others(carry, in_carry), others(xs, in_xs))
    known_ys, tape = cut(rows, in_ys.count(False))
    outside = extract(body, others(const_vars, in_consts), hoisted, effects=False)
    invariants = _hoisted(loop, count, outside, fixed)

    inputs = hoisted + chosen(const_vars + carry_vars, in_consts + in_carry)
    inputs += taped + chosen(x_vars, x_read)
    rest = extract(body, inputs, chosen(body.outputs, flags), effects=False)
    consts, carry = invariants + chosen(consts, in_consts), chosen(carry, in_carry)
    carry, ys = loop.run(rest, count, consts, carry, tape + chosen(xs, x_read))
    return merge(flags, carry + ys, known_carry + known_ys), flags


def _invariant_tangents(loop: Loop, linear: Flags) -> list[Var]:
    """Return the linear values that each step makes again from the consts, and no larger."""
    body, count = loop.body, loop.num_consts
    tangents = dependents(body, [*linear, *[False] * (len(body.inputs) - count)])
    inside = set(body.inputs[count:])
    for node in body.nodes:
        read = [elements(var) for var in node.operands if var in tangents]
        grows = read and max(map(elements, node.results)) > max(read)
        if grows or any(node.bodies()) or not inside.isdisjoint(node.operands):
            inside.update(node.results)
    return [var for var in frontier(body, inside, body.outputs) if var in tangents and var.node]


def _lifting(loop: Loop, lifted: list[Var], operands: Operands) -> Graph:
    """Return the scan with `lifted` made before it, so that they are transposed once after it."""
    body = loop.body
    inputs, rest = cut(body.inputs, loop.num_consts)

    def function(*arguments: Value) -> list[Value]:
        count, consts, carry, xs = loop.operands(arguments)
        consts += _hoisted(loop, count, extract(body, inputs, lifted), consts)
        step = extract(body, inputs + lifted + rest, body.outputs)
        last, ys = loop.run(step, count, consts, carry, xs)
        return last + ys

    return trace_closed(function, map(operand_type, operands))


def _transpose(cotangents: Operands, *operands: Value, **params: Any) -> list[Value | None]:
    """Run the transposed body the other way. After a split, the whole carry is linear."""
    loop = Loop(**params)
    loop = loop._replace(body=silenced(loop.body))
    count, consts, _, xs = loop.operands(operands)
    if lifted := _invariant_tangents(loop, is_linear(consts)):
        return pull_back(_lifting(loop, lifted, operands), operands, cotangents)
    carry_seeds, y_seeds = loop.results(cotangents)
    const_types, carry_types, x_types = loop.groups(loop.body.input_types)
    in_consts, in_xs, in_ys = is_linear(consts), is_linear(xs), present(y_seeds)

    def attempt(flags: list[bool]) -> tuple[list[bool], list[bool]]:
        needed, after, _ = loop.groups(needed_inputs(loop.body, flags + in_ys))
        return [a and b for a, b in zip(needed, in_consts, strict=True)], after

    # The cotangent of a linear const is a sum over the steps, so it joins the backward carry.
    summed, in_carry = fixpoint(present(carry_seeds), attempt)
    summed = either(summed, present(running_totals(consts)))
    with_rows: list[bool] = []

    def step(*arguments: Value) -> list[Value]:
        counts = in_consts.count(False), sum(summed), sum(in_carry), in_xs.count(False)
        fixed, totals, carry, rows, seeds = cut(arguments, *counts)
        given = linear_operands(const_types, in_consts, fixed, spread(totals, summed))
        given += [*map(Linear, carry_types), *linear_operands(x_types, in_xs, rows)]
        seeded = spread(carry + seeds, in_carry + in_ys)
        totals, carry, rows = loop.groups(pull_back(loop.body, given, seeded))
        with_rows.extend(present(rows))
        carry = carry_tangents(carry, carry_types, in_carry)
        return chosen(totals, summed) + carry + chosen(rows, with_rows)

    types = others(const_types, in_consts) + chosen(const_types + carry_types, summed + in_carry)
    types += others(x_types, in_xs) + chosen(loop.results(loop.body.output_types)[1], in_ys)
    body = trace_closed(step, types).pruned()
    start = carry_tangents(running_totals(consts), const_types, summed)
    start += carry_tangents(carry_seeds, carry_types, in_carry)
    xs = others(xs, in_xs) + chosen(y_seeds, in_ys)
    backward = loop._replace(reverse=not loop.reverse)
    carry, rows = backward.run(body, count, others(consts, in_consts), start, xs)
    return [None] * loop.counted + spread(carry + rows, summed + in_carry + with_rows)


def _masked(loop: Loop) -> Graph:
    """Return a body that idles from a count on. The count and the row lead consts and carry."""
    types = loop.body.input_types
    y_types = loop.results(loop.body.output_types)[1]
    idle = trace_closed(lambda *xs: loop.groups(xs)[1] + [zeros(y) for y in y_types], types)

    def step(count: Value, *arguments: Value) -> list[Value]:
        consts, (row,), rest = cut(arguments, loop.num_consts, 1)
        index = e.convert(e.lt(row, count), np.int64)
        results = cond(index, *consts, *rest, branches=(idle, loop.body))
        return [e.add(row, np.int64(-1 if loop.reverse else 1)), *results]

    consts, rest = cut(types, loop.num_consts)
    return trace_closed(step, [COUNTER, *consts, COUNTER, *rest])


def _batch(operands: Operands, batched: Flags, **params: Any) -> Batched:
    loop, size = Loop(**params), batch_size(operands, batched)
    count, consts, carry, xs = loop.operands(operands)
    in_count, in_consts, have, in_xs = loop.operands(batched)
    if any(in_count):
        most = reduce(padded_items(count[0]), "max", (0,))
        first = e.sub(most, np.int64(1)) if loop.reverse else np.int64(0)
        grown = {"num_consts": loop.num_consts + 1, "num_carry": loop.num_carry + 1}
        results, flags = _batch(
            [most, *count, *consts, first, *carry, *xs],
            [False, True, *in_consts, False, *have, *in_xs],
            **{**params, **grown, "body": _masked(loop)},
        )
        return Batched(results[1:], flags[1:])
    num_ys = len(loop.body.outputs) - loop.num_carry

    def attempt(flags: list[bool]) -> tuple[tuple[Graph, list[bool]], list[bool]]:
        body, out = vectorise(loop.body, size, in_consts + flags + in_xs, flags + [False] * num_ys)
        return (body, out[loop.num_carry :]), out[: loop.num_carry]

    def swapped(values: Operands, flags: Flags) -> list[Value]:
        return [moveaxis(x, 0, 1) if flag else x for x, flag in zip(values, flags, strict=True)]

    (body, in_ys), in_carry = fixpoint(have, attempt)
    carry = add_batch(carry, have, in_carry, size)
    carry, ys = loop.run(body, count, consts, carry, swapped(xs, in_xs))
    return Batched(carry + swapped(ys, in_ys), in_carry + in_ys)


def _cost(node: Node) -> float:
    loop = Loop(**node.params)
    steps = estimated_size(loop.length)
    return (min(steps, OPEN_STEPS) if loop.counted else steps) * graph_cost(loop.body)


scan_p = Primitive(
    "scan",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    multiple=True,
    layout=lambda **params: Loop(**params).layout,
    split=split_scan,
    cost=_cost,
    running=lambda node: layout_of(node).operands(range(len(node.operands)))[1],
)


def scan(
    *operands: Value,
    body: Graph,
    length: Size,
    reverse: bool = False,
    num_consts: int,
    num_carry: int,
    counted: bool = False,
) -> list[Value]:
    """Run `body` once for each row, and return the last carry and the stacked ys."""
    loop = Loop(body, sizes.plain(length), reverse, num_consts, num_carry, counted)
    return scan_p.apply(operands, loop._asdict())
