"""StableHLO's `while`. One that counts to a known bound becomes a scan, which has gradients.

The rows that it reads and writes at a counter become the scan's xs and ys, so that the passes on
scans apply. Every counter also stays in the carry, until dead code is dropped.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.control.while_loop import while_
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Closure, Value, current_scope, make_tracer, type_of
from tensmith.frontend.transforms.lists import chosen, cut, merge, others
from tensmith.frontend.transforms.subgraphs import call, extract
from tensmith.lowering.stablehlo.read.control import share_captures
from tensmith.lowering.stablehlo.read.foreign.regions import scanned
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


class _Line(NamedTuple):
    """An integer that is `first` in a loop's first step, and grows by `slope` in each."""

    first: Size
    slope: int

    def at(self, step: Size) -> Size:
        return self.first + self.slope * step

    def ends(self, steps: Size) -> tuple[Size, Size]:
        """Return the least and the largest value that it takes in so many steps."""
        first, last = self.first, self.at(steps - 1)
        return (first, last) if self.slope >= 0 else (last, first)

    def within(self, low: Size, high: Size, steps: Size) -> bool:
        least, largest = self.ends(steps)
        return sizes.known(low, least) and sizes.known(largest, high)

    def fits(self, dtype: np.dtype[Any], steps: Size) -> bool:
        """Tell whether it never overflows. StableHLO's sizes are 32 bits wide."""
        limits, ends = np.iinfo(dtype), self.ends(steps)
        if sizes.names(ends):
            return dtype.itemsize >= 4 and abs(self.slope) <= 1 and dtype.kind == "i"
        return self.within(limits.min, limits.max, steps)


class _Part(NamedTuple):
    """The condition or the body of a loop. `size` gives a scalar that is known before the loop."""

    closure: Closure
    size: Callable[[Var], Size | None]

    @property
    def graph(self) -> Graph:
        return self.closure.graph

    @property
    def carry(self) -> Sequence[Var]:
        return self.graph.inputs[len(self.closure.captured) :]


def _scalar(operation: Operation, value: Value) -> Size | None:
    known = operation.known(value) if type_of(value).size == 1 else None
    return None if known is None else sizes.plain(known.flat[0])


def _traced(operation: Operation, index: int, moving: Sequence[bool]) -> _Part:
    """Trace a region as a function of the operands that change. It captures the others."""
    fixed, scopes = others(operation.operands, moving), []

    def function(*carry: Value) -> list[Value]:
        scopes.append(current_scope())
        results = operation.inline(index, merge(moving, carry, fixed))
        return chosen(results, moving) if index else results

    closure = operation.reader.traced(function, map(type_of, chosen(operation.operands, moving)))
    return _Part(closure, lambda var: _scalar(operation, make_tracer(var, scopes[0])))


@reads("stablehlo.while")
def _while(operation: Operation) -> list[Value]:
    returned = operation.region_operations(1)[-1].operands
    arguments = operation.mlir.regions[1].blocks[0].arguments
    is_token = [isinstance(x, tuple) and not x for x in operation.operands]
    moving = [not is_token[i] and returned[i] != arguments[i] for i in range(len(arguments))]
    test, body = (_traced(operation, index, moving) for index in (0, 1))
    start = chosen(operation.operands, moving)
    counters = [
        _counter(body, i, first) if (first := _scalar(operation, x)) is not None else None
        for i, x in enumerate(start)
    ]
    steps = _step_count(test, counters)
    if steps is None:
        consts, (cond, step) = share_captures([test.closure, body.closure])
        results = while_(*consts, *start, cond=cond, body=step, num_consts=len(consts))
    else:
        results = _as_scan(body, start, counters, steps)
    return merge(moving, results, others(operation.operands, moving))


def _counter(body: _Part, place: int, first: Size) -> _Line | None:
    """Describe a member of the carry, if each step adds a constant to it."""
    var, node = body.carry[place], body.graph.outputs[place].node
    if node is None or node.primitive.name not in ("add", "sub") or var not in node.operands:
        return None
    a, b = node.operands
    step = body.size(b if a is var else a)
    if not isinstance(step, int) or node.primitive.name == "sub" and a is not var:
        return None
    return _Line(first, step if node.primitive.name == "add" else -step)


def _step_count(test: _Part, counters: Sequence[_Line | None]) -> Size | None:
    """Return the number of steps, if the condition only compares a counter with a known bound."""
    node = test.graph.outputs[0].node
    if node is None or node.primitive.name not in ("lt", "le") or test.graph.has_effect:
        return None
    lines = dict(zip(test.carry, counters, strict=True))
    for direction, (var, limit) in (1, node.operands), (-1, node.operands[::-1]):
        line, bound = lines.get(var), test.size(limit)
        if line is not None and bound is not None and line.slope * direction > 0:
            distance = (bound - line.first) * direction + (node.primitive.name == "le")
            steps = sizes.maximum(-(-distance // abs(line.slope)), 0)
            return steps if line.fits(var.type.dtype, steps + 1) else None
    return None


def _lines(body: _Part, counters: Sequence[_Line | None], steps: Size) -> dict[Var, _Line]:
    """Describe each integer scalar of the body that grows evenly from step to step."""
    lines: dict[Var, _Line] = {}

    def note(var: Var, line: _Line | None) -> None:
        if line is not None and var.type.dtype.kind in "iu" and line.fits(var.type.dtype, steps):
            lines[var] = line

    def line_of(var: Var) -> _Line | None:
        if var not in lines and (size := body.size(var)) is not None:
            return _Line(size, 0)
        return lines.get(var)

    def unwrapped(select: Node) -> _Line | None:
        """See through `select(i < 0, i + n, i)`, JAX's negative index, if `i` is never below 0."""
        test = select.operands[0].node
        if test is None or test.primitive.name != "lt":
            return None
        index, limit = map(line_of, test.operands)
        if index is None or limit != _Line(0, 0):
            return None
        least, _ = index.ends(steps)
        return line_of(select.operands[2]) if sizes.known(0, least) else None

    def follow(node: Node) -> _Line | None:
        name = node.primitive.name
        if name == "select":
            return unwrapped(node)
        if name in ("convert", "reshape", "broadcast"):
            return lines[node.operands[0]]
        if name not in ("add", "sub"):
            return None
        a, b = map(line_of, node.operands)
        if a is None or b is None:
            return None
        sign = 1 if name == "add" else -1
        return _Line(a.first + sign * b.first, a.slope + sign * b.slope)

    for var, line in zip(body.carry, counters, strict=True):
        note(var, line)
    for node in body.graph.nodes:
        gives_scalar = bool(node.results) and node.results[0].type.size == 1
        if gives_scalar and any(var in lines for var in node.operands):
            note(node.results[0], follow(node))
    return lines


def _row_line(node: Node, lines: dict[Var, _Line], steps: Size) -> _Line | None:
    """Return the index of the row that a node reads or writes, if each step has one of its own."""
    writes = node.primitive.name == "dynamic_update_slice"
    whole, window = node.operands[0].type, (node.operands[1] if writes else node.results[0]).type
    if not whole.shape or window.shape != (1, *whole.shape[1:]):
        return None
    line = lines.get(node.operands[1 + writes])
    return line if line and line.slope and line.within(0, whole.shape[0] - 1, steps) else None


class _Rows(NamedTuple):
    """A node that reads or writes a row in each step, at `line`, of the input at `place`."""

    node: Node
    place: int
    line: _Line


def _row_accesses(
    body: _Part, lines: dict[Var, _Line], steps: Size
) -> tuple[list[_Rows], list[_Rows]]:
    """Find the rows read of a constant, and those written to a carry that nothing reads."""
    graph = body.graph
    consts = {var: i for i, var in enumerate(graph.inputs[: len(body.closure.captured)])}
    uses = collections.Counter([*graph.outputs, *(x for n in graph.nodes for x in n.operands)])
    read, written = [], []
    for node in graph.nodes:
        if node.primitive.name == "dynamic_slice" and node.operands[0] in consts:
            if line := _row_line(node, lines, steps):
                read.append(_Rows(node, consts[node.operands[0]], line))
    for place, (before, after) in enumerate(zip(body.carry, graph.outputs, strict=True)):
        update = after.node
        if update is None or update.primitive.name != "dynamic_update_slice":
            continue
        if update.operands[0] is before and uses[before] == uses[after] == 1:
            if line := _row_line(update, lines, steps):
                written.append(_Rows(update, place, line))
    return read, written


def _as_scan(
    body: _Part, start: Sequence[Value], counters: Sequence[_Line | None], steps: Size
) -> list[Value]:
    if steps == 0:
        return list(start)
    graph, captured = body.closure
    read, written = _row_accesses(body, _lines(body, counters, steps), steps)
    slopes = [rows.line.slope for rows in read + written]
    reverse = bool(slopes) and max(slopes) < 0

    def span(line: _Line) -> tuple[Size, int]:
        """Return the first index and the step of the rows, in the order that a scan keeps them."""
        return (line.at(steps - 1), -line.slope) if reverse else line

    places = {rows.place for rows in written}
    stacked = [place in places for place in range(len(start))]
    carry = others(start, stacked)
    one_step = extract(
        graph,
        [
            *graph.inputs[: len(captured)],
            *others(body.carry, stacked),
            *(r.node.results[0] for r in read),
        ],
        [*others(graph.outputs, stacked), *(rows.node.operands[1] for rows in written)],
    )

    def step(*values: Value) -> list[Value]:
        state, rows = cut(values, len(carry))
        windows = [shapes.reshape(row, (1, *type_of(row).shape)) for row in rows]
        state, windows = cut(call(one_step, [*captured, *state, *windows]), len(carry))
        return [*state, *(shapes.reshape(x, type_of(x).shape[1:]) for x in windows)]

    def rows_of(x: Value, line: _Line) -> Value:
        first, stride = span(line)
        return shapes.slice_axis(x, 0, first, steps, stride)

    def with_rows(x: Value, ys: Value, line: _Line) -> Value:
        (first, stride), rest = span(line), type_of(x).ndim - 1
        if (first, stride, type_of(ys)) == (0, 1, type_of(x)):
            return ys
        return shapes.update_slice(x, ys, [first, *[0] * rest], [stride, *[1] * rest])

    xs = [rows_of(captured[rows.place], rows.line) for rows in read]
    carry, ys = cut(scanned(step, carry, xs, length=steps, reverse=reverse), len(carry))
    filled = [with_rows(start[r.place], y, r.line) for r, y in zip(written, ys, strict=True)]
    return merge(stacked, filled, carry)
