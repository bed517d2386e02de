"""Emitting a whole graph, loops and branches included, as native code."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import BYTE, Buffer, Builder, Index, Pointer, Value
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.emit.nests import run_nest
from tensmith.lowering.kernels.ranges import task_count
from tensmith.lowering.schedule import indices
from tensmith.lowering.schedule.expressions import Body, Expression, Output
from tensmith.lowering.schedule.steps import TINY, Call, Nest, is_at_most, typical
from tensmith.lowering.schedule.storage import LOCAL_BYTES, Plan, Storage, byte_size
from tensmith.lowering.schedule.tiling import tile, tile_region

# What one function may keep on the machine stack.
STACK_BYTES = 8 << 10


@dataclasses.dataclass(slots=True)
class Record:
    """What became of a step, for `Program.explain`."""

    step: Nest | Call
    threaded: bool = False
    bodies: list[list[Record]] = dataclasses.field(default_factory=list)


def allocate(k: Builder, type: Type) -> Pointer:
    """Reserve an array, on the machine stack if it is small and there is room."""
    size = byte_size(type)
    if isinstance(size, int) and size <= min(LOCAL_BYTES, STACK_BYTES - k.function.local_bytes):
        k.function.local_bytes += size
        return k.local(type.dtype, max(size // type.dtype.itemsize, 1)).pointer
    return k.scratch(type.dtype, type.size).pointer


def copy(k: Builder, type: Type, source: Pointer, target: Pointer) -> None:
    """Copy a dense array."""
    old, new = Var(type), Var(type)
    # Little arrays are copied as they are computed, so that they stay in registers.
    apart = is_at_most(type.size, TINY) and (not type.shape or type.shape[-1] % 4 != 0)
    places = [indices.Affine(i) for i in range(type.size)] if apart else [indices.counter(0)]
    loads = {i: Expression("load", type.dtype, detail=old, place=p) for i, p in enumerate(places)}
    outputs = [Output("store", new, place, i) for i, place in enumerate(places)]
    if type.size != 0:
        body = Body({} if apart else {0: type.size}, frozenset(), loads, outputs)
        run_nest(k, tile(body, k.target), {old: source, new: target}.__getitem__)


def _cycles(graph: Graph) -> int:
    """Guess how long a graph takes, to decide on threads."""
    total = 0
    for node in graph.nodes:
        size = max(typical(var.type.size) for var in (*node.operands, *node.results))
        inner = sum(map(_cycles, node.bodies()))
        repeats = {"scan": typical(node.params.get("length", 0)), "while": 100}
        is_kernel = node.primitive.name in kernel_rules()
        own = size * math.isqrt(size) if is_kernel else size // 2 + 1
        total += inner * repeats.get(node.primitive.name, 1) if inner else own
    return total


class _Carry:
    """A loop's carry, which starts and ends in `home`. Large ones alternate between two arrays."""

    def __init__(self, k: Builder, type: Type, home: Pointer, *, in_place: bool) -> None:
        self.k, self.type, self.home, self.in_place = k, type, home, in_place
        self.small = is_at_most(byte_size(type), LOCAL_BYTES)
        first = allocate(k, type) if self.small else home
        if self.small:
            copy(k, type, home, first)
        self.arrays = first, first if in_place else allocate(k, type)
        self.flipped = None if in_place or self.small else k.variable(False)

    def pointers(self) -> tuple[Pointer, Pointer]:
        """Return where this step's value is, and where the next one goes."""
        if self.flipped is None:
            return self.arrays
        flipped, (a, b) = self.flipped.value, self.arrays
        return self.k.select(flipped, b, a), self.k.select(flipped, a, b)

    def advance(self) -> None:
        if self.flipped is not None:
            self.flipped.value = ~self.flipped.value
        elif not self.in_place:
            copy(self.k, self.type, self.arrays[1], self.arrays[0])

    def finish(self) -> None:
        if self.flipped is not None:
            with self.k.when(self.flipped.value):
                copy(self.k, self.type, self.arrays[1], self.home)
        elif self.small:
            copy(self.k, self.type, self.arrays[0], self.home)


class _Run:
    """One emission of a plan, with its inputs and outputs at these addresses."""

    def __init__(
        self, k: Builder, plan: Plan, inputs: Sequence[Pointer], outputs: Sequence[Pointer]
    ) -> None:
        self.k, self.plan, self.inputs, self.outputs = k, plan, inputs, outputs
        self.frame = k.scratch(BYTE, plan.frame_bytes).pointer if plan.frame_bytes else None
        self.slots = [k.scratch(BYTE, size).pointer for size in plan.slots]
        self.locals: dict[Storage, Pointer] = {}
        self.tables: dict[Var, Pointer] = {}
        self.record: Record

    def _stored(self, var: Var) -> Pointer:
        if var.node and var.node.primitive.name == "constant":
            if var not in self.tables:
                self.tables[var] = self.k.table(var.node.params["value"]).pointer
            return self.tables[var]
        # An array that is known to be empty has no step to write it.
        home = self.plan.storage.get(var) or Storage(var.type, 0, 0)
        if home.input is not None:
            return self.inputs[home.input]
        if home.output is not None:
            return self.outputs[home.output]
        if home.slot is not None:
            return self.slots[home.slot].cast(var.type.dtype)
        if home.offset is not None and self.frame is not None:
            return (self.frame + home.offset).cast(var.type.dtype)
        if home not in self.locals:
            self.locals[home] = allocate(self.k, home.type)
        return self.locals[home]

    def find(self, var: Var) -> Pointer:
        """Return the address of a dense array."""
        return self._view(var, strided=False)[0]

    def _view(self, var: Var, *, strided: bool) -> tuple[Pointer, Sequence[Size]]:
        k, node, dense = self.k, var.node, row_major(var.type.shape)
        if node is None or not self.plan.fusion.is_view(var, strided=strided):
            return self._stored(var), dense
        if indices.merges_axes(node):
            return self.find(node.operands[0]), dense
        starts: list[Index] = []

        def clamp(start: Var, _: indices.Point, highest: Size) -> indices.Affine:
            starts.append(k.minimum(k.maximum(self.find(start)[0], 0), k.size(highest)))
            return indices.counter(indices.DATA + len(starts) - 1)

        pointer, strides = self._view(node.operands[0], strided=strided)
        point = tuple(map(indices.counter, range(var.type.ndim)))
        offset = indices.combine(
            zip(indices.source_point(node, point, clamp), strides, strict=True)
        )
        for i, start in enumerate(starts):
            pointer += start * k.size(offset.coefficient(indices.DATA + i))
        found = [
            d if s == 1 else offset.coefficient(a)
            for a, (s, d) in enumerate(zip(var.type.shape, dense, strict=True))
        ]
        return pointer + k.size(offset.constant), found if strided else dense

    def _buffer(self, planes: Sequence[Var], *, strided: bool = False) -> Buffer:
        views, type = [self._view(var, strided=strided) for var in planes], planes[0].type
        dtype = np.result_type(type.dtype, np.complex64) if len(planes) == 2 else type.dtype
        pointer = Pointer(tuple(view[0].planes[0] for view in views), dtype)
        shape, strides = (tuple(map(self.k.size, s)) for s in (type.shape, views[0][1]))
        return Buffer(pointer, shape, strides, type.shape)

    def step(self, step: Nest | Call) -> Record:
        k, regions = self.k, self.k.regions
        record = self.record = Record(step)
        # Locals are reserved here, outside the step's own frame and its loops.
        for var in step.writes:
            self._stored(var)
        with k.frame():
            if isinstance(step, Nest):
                for region in step.regions():
                    run_nest(k, tile_region(self.plan.fusion, step, region, k.target), self.find)
            elif any(var.type.size != 0 for var in step.writes):
                self._call(step)
        record.threaded = k.regions > regions
        return record

    def _call(self, step: Call) -> None:
        node = step.node
        pairs = zip(step.operands, step.strided, strict=True)
        operands = [self._buffer(planes, strided=strided) for planes, strided in pairs]
        results = [self._buffer(planes) for planes in step.results]
        control = {"cond": self._cond, "while": self._while, "scan": self._scan}
        if node.primitive.name in control:
            pointers = ([buffer.pointer for buffer in group] for group in (operands, results))
            control[node.primitive.name](node, *pointers)
        else:
            kernel_rules()[node.primitive.name].write(self.k, operands, results, **node.params)

    def _body(self, plan: Plan, inputs: Sequence[Pointer], outputs: Sequence[Pointer]) -> None:
        self.record.bodies.append(emit_plan(self.k, plan, inputs, outputs))

    def _cond(self, node: Node, operands: list[Pointer], results: list[Pointer]) -> None:
        k, branches = self.k, node.params["branches"]
        chosen = k.minimum(k.maximum(operands[0][0], 0), len(branches) - 1)
        for number, branch in enumerate(branches):
            with k.when(chosen == number):
                self._body(Plan(branch), operands[1:], results)

    @contextlib.contextmanager
    def _carrying(
        self, node: Node, homes: Sequence[Pointer]
    ) -> Iterator[tuple[list[_Carry], Callable[..., None]]]:
        """Give a loop's carries, and the function that emits one step of it."""
        first = node.params["num_consts"]
        plan = Plan(node.params["body"], {i: first + i for i in range(len(homes))})
        carries = [
            _Carry(self.k, var.type, home, in_place=i in plan.in_place)
            for i, (var, home) in enumerate(zip(node.results, homes, strict=False))
        ]

        def step(consts: list[Pointer], xs: list[Pointer], ys: list[Pointer]) -> None:
            pairs = [carry.pointers() for carry in carries]
            self._body(plan, [*consts, *(p[0] for p in pairs), *xs], [*(p[1] for p in pairs), *ys])
            for carry in carries:
                carry.advance()

        yield carries, step
        for carry in carries:
            carry.finish()

    def _while(self, node: Node, consts: list[Pointer], results: list[Pointer]) -> None:
        k, going = self.k, self.k.local(np.bool_).pointer
        with self._carrying(node, results) as (carries, step), k.forever():
            now = [carry.pointers()[0] for carry in carries]
            self._body(Plan(node.params["cond"]), [*consts, *now], [going])
            k.leave(~going[0])
            step(consts, [], [])

    def _scan(self, node: Node, operands: list[Pointer], results: list[Pointer]) -> None:
        k, params, body = self.k, node.params, node.params["body"]
        length, split, carried = k.size(params["length"]), params["num_consts"], params["num_carry"]
        if params["counted"]:
            length = k.minimum(k.maximum(operands.pop(0)[0], 0), length)

        def rows(arrays: list[Pointer], variables: Sequence[Var], i: Value) -> list[Pointer]:
            pairs = zip(arrays, variables, strict=True)
            return [array + i * k.size(var.type.size) for array, var in pairs]

        with self._carrying(node, results[:carried]) as (_, step), self._trips(node, length) as i:
            i = length - 1 - i if params["reverse"] else i
            xs = rows(operands[split:], body.inputs[split + carried :], i)
            step(operands[:split], xs, rows(results[carried:], body.outputs[carried:], i))

    @contextlib.contextmanager
    def _trips(self, node: Node, length: Index) -> Iterator[Any]:
        """Loop over a scan's rows, on several threads if no carry links them."""
        k, tasks = self.k, 1
        if not node.params["num_carry"] and not is_at_most(node.params["length"], 1):
            each = min(_cycles(node.params["body"]), 1 << 20)
            tasks = k.minimum(task_count(k, length * each), length)
        if isinstance(tasks, int) and tasks <= 1:
            with k.loop(length) as i:
                yield i
        else:
            with (
                k.parallel(tasks) as t,
                k.loop(t * length // tasks, (t + 1) * length // tasks) as i,
            ):
                yield i


def emit_plan(
    k: Builder, plan: Plan, inputs: Sequence[Pointer], outputs: Sequence[Pointer]
) -> list[Record]:
    """Emit a graph that reads and writes dense arrays at these addresses."""
    records = []
    with k.frame():
        run = _Run(k, plan, inputs, outputs)
        for section in plan.sections:
            with k.outlined() if len(plan.sections) > 1 else contextlib.nullcontext():
                records += [run.step(step) for step in section]
    return records


def reserved_bytes(graph: Graph) -> Size:
    """Return the size of the tapes that a loop fills only as far as it gets."""
    tapes = [
        byte_size(var.type)
        for node in graph.nodes
        if node.params.get("counted")
        for var in node.results[node.params["num_carry"] :]
    ]
    inner = [reserved_bytes(body) for node in graph.nodes for body in node.bodies()]
    return sizes.plain(sum(tapes + inner))
