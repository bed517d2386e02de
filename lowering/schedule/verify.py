"""Checking a Schedule for bounds and liveness, from the Schedule alone.

The steps are walked in order, with a record of which array each piece of memory holds. Every read
must find its array there, whole, and every index must stay inside its array.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Var
from tensmith.frontend.primitives.lengths import padded_p
from tensmith.frontend.sizes import Requirement, Size
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.lowering.schedule import bounds
from tensmith.lowering.schedule.bounds import Fault, Interval, require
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
    WhileLoop,
    nests_of,
    writes_of,
)
from tensmith.lowering.schedule.printing import heading
from tensmith.lowering.schedule.storage import byte_size

# The values that run-time sizes are tried at: the first plus so much for each further name. The
# first pair that meets the program's requirements is used.
_SAMPLES = (37, 6), (48, 0), (1031, 6), (2, 0), (1, 0)


def verify_schedule(
    schedule: Schedule,
    symbols: Sequence[str] = (),
    requirements: Sequence[Requirement] = (),
    writable: Collection[int] = (),
) -> None:
    """Raise a `CompileError` that names the stage at fault. Some inputs may be `writable`."""
    try:
        _Walk(schedule, _sample_sizes(symbols, requirements), writable).check()
    except Fault as fault:
        places = "".join(f"\n  in {place}" for place in getattr(fault, "__notes__", ()))
        raise CompileError(
            f"the stage {fault.stage!r} made a faulty schedule: {fault}{places}"
        ) from fault


def _sample_sizes(names: Sequence[str], needed: Sequence[Requirement]) -> dict[str, int] | None:
    for first, step in _SAMPLES:
        values = {name: first + step * number for number, name in enumerate(names)}
        if all(sizes.known(0, sizes.substitute(margin, values)) for margin, _ in needed):
            return values
    return None


def _sample_extent(step: Sized, values: Mapping[str, int] | None) -> dict[str, int] | None:
    """Add a value of a step's extent at which no node of its body is known not to fit."""
    if values is None:
        return None
    with sizes.collect_requirements() as needed:
        for node in step.body.graph.walk():
            node.primitive.result_types([var.type for var in node.operands], node.params)
    for length, _ in _SAMPLES:
        more = {**values, step.extent: length}
        if not any(sizes.known(sizes.substitute(margin, more), -1) for margin, _ in needed):
            return more
    return None


def _is_padded(var: Var) -> bool:
    """Tell whether an array is meant to be written only in part."""
    return var.node is not None and var.node.primitive is padded_p


class _Walk:
    """Checks one Schedule. With no `values` for the run-time sizes, bounds are not checked."""

    def __init__(
        self, schedule: Schedule, values: Mapping[str, int] | None, writable: Collection[int]
    ) -> None:
        self.schedule, self.values, self.writable = schedule, values, writable
        self.written: set[Var] = set()
        # The arrays whose values are in memory now, by `_block`.
        self.live: dict[object, set[Var]] = collections.defaultdict(set)
        self.elements: dict[Var, float] = collections.defaultdict(float)

    def sample(self, size: Size) -> int:
        value = sizes.substitute(size, self.values or {})
        assert isinstance(value, int), f"the size {size} has no value"
        return value

    def check(self) -> None:
        schedule = self.schedule
        for var, home in schedule.homes.items():
            self._check_home(var, home)
        for var in schedule.graph.inputs:
            self._begin(var)
            self.elements[var] = math.inf
        for step in schedule.steps():
            try:
                self._step(step)
            except Fault as fault:
                fault.add_note(heading(step))
                raise
        for number, var in enumerate(schedule.results):
            self._read([var])
            home, replaced = schedule.homes[var], schedule.in_place.get(number)
            wanted = (Memory.OUTPUT, number) if replaced is None else (Memory.INPUT, replaced)
            require((home.memory, home.at) == wanted, "storage", f"output {number} is elsewhere")

    # Memory

    def _check_home(self, var: Var, home: Home) -> None:
        size = byte_size(var.type)
        if home.memory is Memory.FRAME:
            fits = sizes.known(home.at + size, self.schedule.frame_bytes)
        elif home.memory is Memory.SLOT:
            fits = self.schedule.slot_bytes[home.at] == byte_size(home.type)
        else:
            fits = isinstance(size, sizes.Dim) or sizes.known(size, byte_size(home.type))
        require(fits, "storage", f"an array {var.type} does not fit its {home.memory.value}")

    def _block(self, var: Var) -> object:
        """Return a key that is equal for two arrays if they may share memory."""
        home = self.schedule.homes[var]
        if home.memory in (Memory.INPUT, Memory.OUTPUT, Memory.SLOT):
            return home.memory, home.at
        return Memory.FRAME if home.memory is Memory.FRAME else home

    def _overlap(self, a: Var, b: Var) -> bool:
        """Tell whether two arrays of one block do share memory."""
        first, second = self.schedule.homes[a], self.schedule.homes[b]
        if first.memory is not Memory.FRAME:
            return True
        first_end, second_end = first.at + byte_size(first.type), second.at + byte_size(second.type)
        return bool(first.at < second_end and second.at < first_end)

    def _begin(self, var: Var) -> None:
        """Note that memory holds `var` from now on, and so nothing that it held before."""
        live = self.live[self._block(var)]
        live -= {other for other in live if self._overlap(var, other)}
        live.add(var)
        self.written.add(var)

    def _write(self, arrays: Iterable[Var]) -> None:
        for var in arrays:
            home = self.schedule.homes[var]
            is_input = home.memory is Memory.INPUT and home.at not in self.writable
            require(not is_input, "storage", f"input {home.at} is overwritten")
            if var in self.written:
                self._require_live(var)
            else:
                self._begin(var)

    def _require_live(self, var: Var) -> None:
        require(var in self.written, "fusion", f"an array {var.type} is read before it is written")
        is_live = var in self.live[self._block(var)]
        require(is_live, "storage", f"an array {var.type} is read after its memory is reused")

    def _read(self, arrays: Iterable[Var]) -> None:
        for var in arrays:
            if self.schedule.homes[var].memory is Memory.TABLE or var.type.size == 0:
                continue
            self._require_live(var)
            if self.values is not None:
                # A sum of fractions, if iterations do several rows at once.
                is_whole = self.elements[var] + 0.5 > self.sample(var.type.size)
                require(is_whole, "tiling", f"only part of an array {var.type} is written")

    def _read_through(
        self, address: Address, shape: Sequence[Size], strides: Sequence[Size]
    ) -> None:
        self._read(address.arrays())
        if self.values is None or any(self.sample(size) == 0 for size in shape):
            return
        reach = Interval(self.sample(address.offset), self.sample(address.offset))
        moves = [(size - 1, stride) for size, stride in zip(shape, strides, strict=True)]
        for highest, stride in *moves, *((start.highest, start.stride) for start in address.starts):
            reach = reach.plus(Interval(0, self.sample(highest)), self.sample(stride))
        is_inside = 0 <= reach.low and reach.high < self.sample(address.array.type.size)
        require(is_inside, "storage", f"a view leaves its array {address.array.type}")

    def _read_dense(self, address: Address, size: Size) -> None:
        self._read_through(address, [size], [1])

    def _complete(self, arrays: Iterable[Var]) -> None:
        self.elements.update(dict.fromkeys(arrays, math.inf))

    # Steps

    def _step(self, step: Step) -> None:
        # Writing comes first, so that a result in the memory of an operand is caught.
        self._write(writes_of(step))
        match step:
            case TakeOver():
                self._take_over(step)
            case Pass():
                for part in step.parts:
                    self._part(part)
                self._complete(filter(_is_padded, step.writes))
            case Kernel():
                for view in step.operands:
                    for plane in view.planes:
                        self._read_through(plane, view.shape, view.strides)
                self._complete(writes_of(step))
            case Branch():
                self._read_dense(step.index, 1)
                for case in step.cases:
                    self._body(case, step.operands)
                self._complete(step.node.results)
            case Sized():
                self._sized(step)
            case WhileLoop():
                carried = self._carries(step.carries, step.body, len(step.consts))
                self._body(step.condition, [*step.consts, *carried.values()])
                self._body(step.body, [*step.consts, *carried.values()], carried)
            case ScanLoop():
                self._scan(step)
            case TileLoop():
                self._tiles(step)

    def _take_over(self, step: TakeOver) -> None:
        self._read([step.source])
        homes = self.schedule.homes
        require(homes[step.source] is homes[step.target], "storage", "two homes are taken as one")
        self._write([step.target])
        self._complete([step.target])

    def _part(self, part: Part) -> None:
        if isinstance(part, ByLength):
            return self._either(part)
        if not isinstance(part, Nest):
            self._write(part.partials)
        for nest in nests_of(part):
            self._nest(nest)

    def _either(self, choice: ByLength) -> None:
        """Check both ways, which must write the same elements."""
        targets = {out.array for nest in nests_of(choice) for out in nest.tiling.body.outputs}
        before = {var: self.elements[var] for var in targets}
        self._part(choice.short)
        by_short = {var: self.elements[var] for var in targets if var in self.written}
        self.elements.update(before)
        self._part(choice.usual)
        agree = all(self.elements[var] == count for var, count in by_short.items())
        require(agree, "tiling", "two tilings of one pass write different elements")

    def _nest(self, nest: Nest) -> None:
        body = nest.tiling.body
        bounds.check_loops(nest)
        bounds.check_rereads(nest)
        loaded = dict.fromkeys(load.array for load in body.loads().values())
        addresses = {var: self.schedule.address(var) for var in loaded}
        targets = {out.array for out in body.outputs}
        for var, address in addresses.items():
            is_safe = var in targets or targets.isdisjoint(address.arrays())
            require(is_safe, "merging", "a nest loads what it writes")
            self._read_dense(address, var.type.size)
        if self.values is None:
            return
        bounds.check_indices(nest, self.sample)
        for out in body.outputs:
            self.elements[out.array] += bounds.elements_written(nest, out, self.sample)

    def _body(
        self, body: Schedule, inputs: Sequence[Address], writable: Collection[int] = ()
    ) -> None:
        for address, var in zip(inputs, body.graph.inputs, strict=False):
            self._read_dense(address, var.type.size)
        _Walk(body, self.values, writable).check()

    def _sized(self, step: Sized) -> None:
        self._read_dense(step.length, 1)
        pairs = list(zip(step.operands, step.body.graph.inputs, strict=True))
        for address, var in pairs:
            self._read_dense(address, var.type.size)
        writable = [i for i, (address, _) in enumerate(pairs) if address.array in step.node.results]
        _Walk(step.body, _sample_extent(step, self.values), writable).check()
        self._write(step.outputs)
        self._complete([*step.outputs, *step.node.results])
        for copy in step.copies:
            self._part(copy)

    def _carries(self, carries: Sequence[Carry], body: Schedule, first: int) -> dict[int, Address]:
        """Check a loop's carries, and return them by their number among the body's inputs."""
        for number, carry in enumerate(carries):
            self._read([carry.result])
            is_shared = carry.current is carry.following
            message = f"the loop and its body disagree on where carry {number} is"
            require(is_shared == (number in body.in_place), "storage", message)
            self._write([carry.current, carry.following])
            self._complete([carry.current, carry.following])
            for copy in carry.copy_in, carry.copy_back, carry.copy_out:
                if copy is not None:
                    self._part(copy)
        return {first + number: Address(carry.current) for number, carry in enumerate(carries)}

    def _scan(self, scan: ScanLoop) -> None:
        if scan.count is not None:
            self._read_dense(scan.count, 1)
        require(
            scan.pace.tasks == 1 or not scan.carries, "threads", "a carry is shared among tasks"
        )
        carried = self._carries(scan.carries, scan.body, len(scan.consts))
        rows = layout_of(scan.node).inputs(scan.body.graph.inputs)[2]
        for address, row in zip(scan.xs, rows, strict=True):
            self._read_dense(address, scan.length * row.type.size)
        self._body(scan.body, [*scan.consts, *carried.values()], carried)
        self._complete(scan.ys)

    def _tiles(self, loop: TileLoop) -> None:
        graph, extent = loop.body.graph, sizes.minimum(loop.length, loop.rows)
        for address, var in zip(loop.operands, graph.inputs[1:], strict=True):
            self._read_dense(address, var.type.size)
        _Walk(loop.body, self.values, ()).check()
        count = (loop.length + loop.rows - 1) // loop.rows
        for tile, result, is_partial in zip(
            graph.outputs, loop.node.results, loop.partial, strict=True
        ):
            rows, *row = result.type.shape
            wanted = (count, (*row,)) if is_partial else (loop.length, (extent, *row))
            message = f"tiles {tile.type} do not make up {result.type}"
            require((rows, tile.type.shape) == wanted, "row_tiles", message)
        self._complete(loop.node.results)
