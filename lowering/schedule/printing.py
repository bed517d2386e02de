"""A Schedule as text. Arrays have the numbers that they have in the text of its graph."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from tensmith.frontend.graph import Source, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.schedule.expressions import (
    Constant,
    Expression,
    Load,
    Output,
    Position,
    Reduce,
    Store,
)
from tensmith.lowering.schedule.indices import Affine
from tensmith.lowering.schedule.ir import (
    Address,
    Branch,
    ByLength,
    Carry,
    Home,
    Kernel,
    Memory,
    Nest,
    Part,
    Pass,
    ScanLoop,
    Schedule,
    Sized,
    Step,
    TakeOver,
    TileLoop,
    View,
    WhileLoop,
    nests_of,
    writes_of,
)


def schedule_text(schedule: Schedule) -> str:
    return "\n".join(_Printer(schedule).lines())


def user_lines(sources: Iterable[Source]) -> str:
    """Name the operations on each of the user's lines, as in `max, subtract at model.py:3`."""
    operations: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for source in sources:
        if source.location:
            operations[source.location][source.operation or "made"] = None
    return "; ".join(f"{', '.join(names)} at {line}" for line, names in operations.items())


def heading(step: Step) -> str:
    """Say what kind of step this is, and where the user wrote it."""
    if isinstance(step, TakeOver):
        return "a take-over"
    if isinstance(step, Pass):
        return _commented(f"pass over {_list(step.shape)}", step.sources)
    return _commented(step.node.primitive.name, [step.node.source])


def _commented(text: str, sources: Iterable[Source]) -> str:
    lines = user_lines(sources)
    return f"{text}  # {lines}" if lines else text


def _list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _indented(lines: Iterable[str], depth: int = 1) -> Iterator[str]:
    return ("  " * depth + line for line in lines)


def _axis(axis: int) -> str:
    return "chunk" if axis < 0 else f"i{axis}"


def _times(scale: Size, name: str) -> str:
    if scale == 1:
        return name
    return f"({scale})*{name}" if " " in str(scale) else f"{scale}*{name}"


def _index(index: Affine, numbers: dict[int, int]) -> str:
    terms = [_times(scale, _axis(axis)) for axis, scale in index.terms]
    terms += [_times(scale, f"v{numbers[source]}") for source, scale in index.indirect]
    if index.constant != 0 or not terms:
        terms.append(str(index.constant))
    return " + ".join(terms).replace("+ -", "- ")


def _place(home: Home) -> str:
    if home.memory is Memory.FRAME:
        return f"frame + {home.at}"
    is_numbered = home.memory in (Memory.INPUT, Memory.OUTPUT, Memory.SLOT)
    return f"{home.memory.value} {home.at}" if is_numbered else home.memory.value


def _tasks(count: int | None) -> str:
    return "" if count == 1 else f" in {count or 'some'} tasks"


def _loop(nest: Nest, axis: int) -> str:
    tiling, notes = nest.tiling, []
    if axis in tiling.body.reduced:
        notes.append("reduced")
    if nest.chunks and axis == nest.chunks.axis:
        notes.append(f"{nest.chunks.length} in each chunk")
    for split in nest.tasks.splits if nest.tasks else ():
        if split.axis == axis:
            notes.append(f"{split.parts} tasks" if split.parts else "tasks")
    if axis == tiling.vector:
        notes.append(f"{tiling.lanes} lanes" if tiling.lanes > 1 else "1 lane")
        notes += [f"blocks of {tiling.block}"] if tiling.block else []
    if axis == tiling.across:
        notes.append(f"{tiling.rows} at a time")
    if axis in nest.unrolled:
        notes.append("unrolled")
    line = f"for {_axis(axis)} < {tiling.body.extents[axis]}"
    return f"{line} ({', '.join(notes)})" if notes else line


class _Printer:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.names = {var: f"%{number}" for var, number in schedule.graph.numbering().items()}
        self.graph_values = len(self.names)
        self.declared: set[Var] = set()

    def name(self, var: Var) -> str:
        """Name an array. Those that the graph does not have are %t0, %t1, ..."""
        return self.names.setdefault(var, f"%t{len(self.names) - self.graph_values}")

    def address(self, address: Address) -> str:
        terms = [self.name(address.array), *([str(address.offset)] if address.offset != 0 else [])]
        for index, highest, stride in address.starts:
            terms.append(_times(stride, f"clip({self.address(index)}, 0, {highest})"))
        return " + ".join(terms)

    def addresses(self, addresses: Iterable[Address]) -> str:
        return ", ".join(map(self.address, addresses))

    def view(self, view: View) -> str:
        planes = self.addresses(view.planes)
        planes = f"({planes})" if " " in planes else planes
        return f"{planes} as {_list(view.shape)} by {_list(view.strides)}"

    def declarations(self, arrays: Iterable[Var]) -> Iterator[str]:
        """Say where each array lives, when it first appears."""
        for var in arrays:
            if var not in self.declared:
                self.declared.add(var)
                yield f"{self.name(var)}: {var.type} in {_place(self.schedule.homes[var])}"

    def lines(self) -> Iterator[str]:
        schedule = self.schedule
        yield from self.declarations(schedule.graph.inputs)
        tables = [var for var, home in schedule.homes.items() if home.memory is Memory.TABLE]
        yield from self.declarations(tables)
        for var, address in schedule.views.items():
            yield f"{self.name(var)}: {var.type} is a view at {self.address(address)}"
        if schedule.frame_bytes:
            yield f"frame of {schedule.frame_bytes} bytes"
        for number, size in enumerate(schedule.slot_bytes):
            yield f"slot {number} of {size} bytes"
        for number, section in enumerate(schedule.sections):
            if len(schedule.sections) > 1:
                yield f"section {number}"
            for step in section:
                yield from self.step(step)
        yield f"return {', '.join(map(self.name, schedule.results))}"

    def step(self, step: Step) -> Iterator[str]:
        if isinstance(step, TakeOver):
            self.declared.add(step.target)
            yield f"{self.name(step.target)} takes over {self.name(step.source)}"
            return
        yield heading(step)
        yield from _indented(self.declarations(writes_of(step)))
        yield from _indented(self.details(step))

    def details(self, step: Step) -> Iterator[str]:
        match step:
            case Pass():
                for part in step.parts:
                    yield from self.part(part)
            case Kernel():
                yield from (f"reads {self.view(view)}" for view in step.operands)
            case Branch():
                for number, case in enumerate(step.cases):
                    label = f"if {self.address(step.index)} is {number}"
                    yield from self.body(label, step.operands, case)
            case Sized():
                yield from self.declarations(step.outputs)
                label = f"with {step.extent} = {self.address(step.length)}"
                yield from self.body(label, step.operands, step.body)
                for copy in step.copies:
                    yield from self.part(copy)
            case WhileLoop():
                yield from self.carries(step.carries)
                inputs = [*step.consts, *(Address(carry.current) for carry in step.carries)]
                yield from self.body("test", inputs, step.condition)
                yield from self.body("step", inputs, step.body)
            case ScanLoop():
                yield from self.carries(step.carries)
                inputs = [*step.consts, *(Address(carry.current) for carry in step.carries)]
                yield from self.body(self.scan_steps(step), [*inputs, *step.xs], step.body)
            case TileLoop():
                label = f"{step.length} rows, {step.rows} at a time{_tasks(step.pace.tasks)}"
                yield f"{label}, on (the first row, {self.addresses(step.operands)}):"
                yield from _indented(_Printer(step.body).lines())

    def scan_steps(self, scan: ScanLoop) -> str:
        count = f"min({self.address(scan.count)}, {scan.length})" if scan.count else scan.length
        return f"{count} steps{' backwards' * scan.is_reversed}{_tasks(scan.pace.tasks)}"

    def body(self, label: str, inputs: Sequence[Address], body: Schedule) -> Iterator[str]:
        yield f"{label}, on ({self.addresses(inputs)}):"
        yield from _indented(_Printer(body).lines())

    def carries(self, carries: Sequence[Carry]) -> Iterator[str]:
        for carry in carries:
            yield from self.declarations([carry.current, carry.following])
            result = self.name(carry.result)
            current, following = self.name(carry.current), self.name(carry.following)
            if carry.current is carry.following:
                yield f"carries {result} in {current}, in place"
            else:
                order = "in turn" if carry.alternates else "copied back"
                yield f"carries {result} in {current} and {following}, {order}"

    def part(self, part: Part) -> Iterator[str]:
        if isinstance(part, ByLength):
            yield f"if {part.length} <= {part.longest} and {part.rows} >= {part.lanes}"
            yield from _indented(self.part(part.short))
            yield "else"
            yield from _indented(self.part(part.usual))
            return
        if not isinstance(part, Nest):
            yield from self.declarations(part.partials)
        for nest in nests_of(part):
            yield from self.nest(nest)

    def nest(self, nest: Nest) -> Iterator[str]:
        body, order = nest.tiling.body, nest.tiling.order
        for depth, axis in enumerate(order):
            yield "  " * depth + _loop(nest, axis)
        numbers = {number: i for i, number in enumerate(body.expressions)}
        lines = [
            f"v{numbers[n]} = {self.expression(e, numbers)}" for n, e in body.expressions.items()
        ]
        lines += [self.output(out, numbers) for out in body.outputs]
        yield from _indented(lines, len(order))

    def expression(self, item: Expression, numbers: dict[int, int]) -> str:
        if isinstance(item, Load):
            return f"{self.name(item.array)}[{_index(item.offset, numbers)}]"
        if isinstance(item, Position):
            return _index(item.offset, numbers)
        if isinstance(item, Constant):
            return str(item.value)
        arguments = [f"v{numbers[operand]}" for operand in item.operands]
        arguments += [f"{key}={value}" for key, value in item.params]
        return f"{item.name}({', '.join(arguments)})"

    def output(self, out: Output, numbers: dict[int, int]) -> str:
        place, value = f"{self.name(out.array)}[{_index(out.offset, numbers)}]", numbers[out.value]
        if isinstance(out, Store):
            return f"{place} = v{value}"
        if isinstance(out, Reduce):
            return f"{place} = {'sum' if out.op == 'dot' else out.op} of v{value}"
        return f"{out.op} v{value} at {place} if v{numbers[out.within]}"
