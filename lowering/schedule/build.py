"""From a graph to its Schedule: fusion, merging, storage, and then a step for each unit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensmith.frontend.graph import Graph, Node, Source, Var
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.costs import graph_cost
from tensmith.lowering.codegen.host import INNER_LOOK_PERIODS, steps_between_looks
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.kernels.ranges import known_task_count
from tensmith.lowering.passes.overwrites import updated
from tensmith.lowering.schedule import heuristics, indices
from tensmith.lowering.schedule.bodies import trace_body
from tensmith.lowering.schedule.expressions import Body, Expression, Load, Store
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.groups import Group, Region, Single, Unit
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.in_place import carried_updates, with_whole_updates
from tensmith.lowering.schedule.indices import Affine, Point
from tensmith.lowering.schedule.ir import (
    Address,
    Branch,
    ByLength,
    Carry,
    Home,
    Kernel,
    Memory,
    Pace,
    Part,
    Pass,
    ScanLoop,
    Schedule,
    Sized,
    Start,
    Step,
    TakeOver,
    TileLoop,
    Tiling,
    TwoStages,
    View,
    WhileLoop,
)
from tensmith.lowering.schedule.merging import merge_groups
from tensmith.lowering.schedule.nests import Setting, plan_part
from tensmith.lowering.schedule.short_rows import with_short_rows
from tensmith.lowering.schedule.storage import Stack, Storage, byte_size
from tensmith.lowering.schedule.tiling import tile, tile_region, untiled
from tensmith.lowering.target import Target

# The stages of scheduling, in order. Each can be left out, and the code is then only slower.
STAGES = {
    "fusion": "computes values inside the passes that read them",
    "merging": "joins passes that share data",
    "storage": "updates arrays in place, and reuses the memory of dead ones",
    "tiling": "puts an axis in the vector lanes, and reorders loops",
    "threads": "divides work into tasks",
}


def build_schedule(
    graph: Graph,
    target: Target,
    *,
    overwritten: Mapping[int, int] | None = None,
    without: frozenset[str] = frozenset(),
    rows_last: Mapping[Var, int] | None = None,
) -> Schedule:
    """Decide how a graph that has been through the passes runs.

    `overwritten` maps an input to the output that is to be left in its memory. `rows_last` is
    for the body of a tile: see `Fusion`.
    """
    setting = Setting(target, threaded="threads" not in without, in_loop=False)
    carries = {output: input for input, output in (overwritten or {}).items()}
    graph = graph if "storage" in without else with_whole_updates(graph, carries)
    scheduler = _Scheduler(graph, carries, without, writes_back=True, rows_last=rows_last)
    return scheduler.build(setting, Stack())


class _Scheduler:
    """Schedules one graph. Fusion and storage depend on the graph alone, and come first."""

    setting: Setting
    stack: Stack

    def __init__(
        self,
        graph: Graph,
        carries: Mapping[int, int],
        without: frozenset[str],
        *,
        writes_back: bool = False,
        rows_last: Mapping[Var, int] | None = None,
    ) -> None:
        self.graph, self.without = graph, without
        self.fusion = Fusion(
            graph,
            fuses="fusion" not in without,
            rows_last=rows_last,
            in_place=() if "storage" in without else carried_updates(graph, carries),
        )
        units = self.fusion.units if "merging" in without else merge_groups(self.fusion)
        self.storage = Storage(
            self.fusion, units, carries, reuses="storage" not in without, writes_back=writes_back
        )
        self.homes: dict[Var, Home] = {}
        self.views: dict[Var, Address] = {}

    def build(self, setting: Setting, stack: Stack) -> Schedule:
        """Decide the rest, for code that goes into the function that has `stack`."""
        self.setting, self.stack, storage = setting, stack, self.storage
        sections = []
        for section in storage.sections:
            if len(storage.sections) > 1:
                self.stack = Stack()
            sections.append([self._step(unit) for unit in section])
        for var in storage.lifetimes:
            self._house(var)
        return Schedule(
            self.graph,
            sections,
            self.homes,
            self.views,
            storage.frame_bytes,
            storage.slot_bytes,
            storage.results,
            storage.in_place,
        )

    def _inner(self, graph: Graph, setting: Setting) -> Schedule:
        return _Scheduler(graph, {}, self.without).build(setting, self.stack)

    # Memory

    def _house(self, var: Var) -> None:
        """Give a stored value its home, if it has none yet."""
        if var in self.homes:
            return
        if var.node and var.node.primitive.name == "constant":
            self.homes[var] = Home(var.type, Memory.TABLE)
        elif lifetime := self.storage.lifetimes.get(var):
            lifetime.home = self.homes[var] = lifetime.home or self.stack.home_for(lifetime.type)
        else:
            self.homes[var] = Home(var.type, Memory.NOWHERE)

    def _local(self, like: Var) -> Var:
        var = Var(like.type)
        self.homes[var] = self.stack.home_for(var.type)
        return var

    def _address(self, var: Var) -> Address:
        """Return where a dense array begins."""
        return self._locate(var, strided=False)[0]

    def _locate(self, var: Var, *, strided: bool) -> tuple[Address, Shape]:
        """Follow views to stored memory, and return the first element's address and the strides."""
        node, dense = var.node, row_major(var.type.shape)
        if node is None or not self.fusion.is_view(var, strided=strided):
            self._house(var)
            return Address(var), dense
        if indices.merges_axes(node):
            return self._address(node.operands[0]), dense
        base, base_strides = self._locate(node.operands[0], strided=strided)
        clamped: list[tuple[Address, Size]] = []

        def clamp(start: Var, _: Point, highest: Size) -> Affine:
            clamped.append((self._address(start), highest))
            return indices.looked_up(len(clamped) - 1)

        point = indices.source_point(node, tuple(map(indices.counter, range(var.type.ndim))), clamp)
        offset = indices.combine(zip(point, base_strides, strict=True), base.offset)
        starts = tuple(Start(*clamped[source], stride) for source, stride in offset.indirect)
        # An axis of length 1 keeps its dense stride, so that kernels see a dense array as one.
        strides = tuple(
            offset.coefficient(axis) if strided and size != 1 else dense[axis]
            for axis, size in enumerate(var.type.shape)
        )
        return Address(base.array, offset.constant, base.starts + starts), strides

    def _view(self, planes: Sequence[Var], *, strided: bool = False) -> View:
        addresses, strides = zip(*(self._locate(x, strided=strided) for x in planes), strict=True)
        return View(addresses, planes[0].type.shape, strides[0])

    # Steps

    def _step(self, unit: Unit | TakeOver) -> Step:
        if isinstance(unit, TakeOver):
            return unit
        for var in unit.writes:
            self._house(var)
        if isinstance(unit, Group):
            return self._pass(unit)
        name = unit.node.primitive.name
        if name in kernel_rules():
            return self._kernel(unit)
        operands = [self._address(var) for (var,) in unit.operands]
        if name == "cond":
            return self._branch(unit.node, operands)
        if name == "sized":
            return self._sized(unit.node, operands)
        if name == "tiles":
            return self._tiles(unit.node, operands)
        if name == "while":
            return self._while(unit.node, operands)
        return self._scan(unit.node, operands)

    def _pass(self, group: Group) -> Pass:
        parts = [
            self._part(self._tiling(group, region), self.setting) for region in group.regions()
        ]
        # The line that made the first result names the pass.
        made_by = group.roots[0].target.node if group.roots else None
        sources = [made_by.source] if made_by else list[Source]()
        sources += sorted(group.sources.difference(sources), key=lambda s: (s.file, s.line, s))
        return Pass(group.shape, group.writes, parts, sources)

    def _tiling(self, group: Group, region: Region) -> Tiling:
        if "tiling" in self.without:
            return untiled(trace_body(self.fusion, group, region, group.short_axes()))
        return tile_region(self.fusion, group, region, self.setting.target)

    def _part(self, tiling: Tiling, setting: Setting) -> Part:
        for var in (load.array for load in tiling.body.loads().values()):
            if (address := self._address(var)).array is not var:
                self.views[var] = address
        part = with_short_rows(tiling, plan_part(tiling, setting), setting)
        for own in (part.short, part.usual) if isinstance(part, ByLength) else (part,):
            if isinstance(own, TwoStages):
                self.homes.update((var, Home(var.type, Memory.SCRATCH)) for var in own.partials)
        return part

    def _kernel(self, single: Single) -> Kernel:
        pairs = zip(single.operands, single.strided, strict=True)
        operands = [self._view(planes, strided=strided) for planes, strided in pairs]
        return Kernel(single.node, operands, [self._view(planes) for planes in single.results])

    def _branch(self, node: Node, operands: list[Address]) -> Branch:
        cases = [self._inner(graph, self.setting) for graph in node.params["branches"]]
        return Branch(node, operands[0], operands[1:], cases)

    def _sized(self, node: Node, operands: list[Address]) -> Sized:
        replaced = updated(node.params["branches"])
        scheduler = _Scheduler(node.params["branches"][0], replaced, self.without)
        apart = replaced.keys() - scheduler.storage.in_place.keys()
        outputs = [self._local(var) if i in apart else var for i, var in enumerate(node.results)]
        pairs = zip(outputs, node.results, strict=True)
        copies = [part for pair in pairs if (part := self._copy(*pair, self.setting))]
        body = scheduler.build(self.setting, self.stack)
        return Sized(node, node.params["extent"], operands[0], operands[1:], outputs, copies, body)

    def _while(self, node: Node, consts: list[Address]) -> WhileLoop:
        inside = self.setting._replace(in_loop=True)
        carries, scheduler = self._loop_body(node)
        condition = self._inner(node.params["cond"], inside)
        body = scheduler.build(inside, self.stack)
        look_period = steps_between_looks(sum(map(graph_cost, node.bodies())))
        return WhileLoop(node, consts, carries, condition, body, look_period)

    def _scan(self, node: Node, operands: list[Address]) -> ScanLoop:
        layout, graph = layout_of(node), node.params["body"]
        control, consts, _, xs = layout._replace(num_carry=0).operands(operands)
        effects = {own.primitive.name for own in graph.walk() if own.primitive.effect}
        # A failed check may come from any step, but what is printed must come in order.
        is_ordered = bool(layout.num_carry or effects - {"check"})
        pace = self._pace(graph, node.params["length"], is_ordered=is_ordered)
        if control and pace.tasks != 1:
            pace = pace._replace(tasks=None)
        carries, scheduler = self._loop_body(node)
        return ScanLoop(
            node,
            length=node.params["length"],
            count=control[0] if control else None,
            is_reversed=node.params["reverse"],
            consts=consts,
            carries=carries,
            xs=xs,
            ys=layout.results(node.results)[1],
            body=self._inside(scheduler, pace),
            pace=pace,
        )

    def _tiles(self, node: Node, operands: list[Address]) -> TileLoop:
        graph, length, rows = (node.params[key] for key in ("body", "length", "rows"))
        values = list(graph.numbering())
        rows_last = {values[number]: axis for number, axis in node.params["rows_last"]}
        pace = self._pace(graph, length // rows, is_ordered=False)
        body = self._inside(_Scheduler(graph, {}, self.without, rows_last=rows_last), pace)
        return TileLoop(node, length, rows, operands, node.params["partial"], body, pace)

    def _pace(self, body: Graph, steps: Size, *, is_ordered: bool) -> Pace:
        """Share a loop's steps among tasks, unless they must keep their order."""
        cost = graph_cost(body)
        step_cycles = min(
            int(cost / heuristics.OPERATIONS_PER_CYCLE) + 1, heuristics.MOST_STEP_CYCLES
        )
        tasks: int | None = None
        if is_ordered or not self.setting.threaded or is_at_most(steps, 1):
            tasks = 1
        elif isinstance(steps, int):
            tasks = min(known_task_count(steps * step_cycles), steps)
        look_period = steps_between_looks(cost)
        longest = look_period * (INNER_LOOK_PERIODS if self.setting.in_loop else 1)
        return Pace(tasks, step_cycles, None if is_at_most(steps, longest) else look_period)

    def _inside(self, body: _Scheduler, pace: Pace) -> Schedule:
        """Finish the body of a loop. A task is a function of its own, and has no threads to use."""
        if pace.tasks == 1:
            return body.build(self.setting._replace(in_loop=True), self.stack)
        return body.build(self.setting._replace(threaded=False, in_loop=True), Stack())

    def _loop_body(self, loop: Node) -> tuple[list[Carry], _Scheduler]:
        """Begin on a loop's body, and place the carries, which have first claim on the stack."""
        layout = layout_of(loop)
        replaced = {number: layout.num_consts + number for number in range(layout.num_carry)}
        scheduler = _Scheduler(loop.params["body"], replaced, self.without)
        results, in_place = layout.results(loop.results)[0], scheduler.storage.in_place
        return [self._carry(x, in_place=i in in_place) for i, x in enumerate(results)], scheduler

    def _carry(self, result: Var, *, in_place: bool) -> Carry:
        # An array that is updated by windows would not stay in registers, unless it is tiny.
        stays = in_place and not is_at_most(result.type.size, heuristics.TINY_ARRAY)
        is_small = is_at_most(byte_size(result.type), heuristics.LOCAL_BYTES) and not stays
        current = self._local(result) if is_small else result
        following = current if in_place else self._local(result)
        if not is_small:
            # After an odd number of steps, the value is in the other array.
            copy_out = self._copy(following, result, self.setting)
            return Carry(result, current, following, not in_place, None, None, copy_out)
        return Carry(
            result,
            current,
            following,
            alternates=False,
            copy_in=self._copy(result, current, self.setting),
            copy_back=self._copy(following, current, self.setting._replace(in_loop=True)),
            copy_out=self._copy(current, result, self.setting),
        )

    def _copy(self, source: Var, target: Var, setting: Setting) -> Part | None:
        shape, size = source.type.shape, source.type.size
        if source is target or size == 0:
            return None
        # A tiny array is copied as it is computed, scalar by scalar, to stay in registers.
        is_ragged = not shape or shape[-1] % heuristics.SHORT_VECTOR != 0
        if isinstance(size, int) and size <= heuristics.TINY_ARRAY and is_ragged:
            extents, offsets = {}, [Affine(i) for i in range(size)]
        else:
            extents, offsets = {0: size}, [indices.counter(0)]
        loads: dict[int, Expression] = {n: Load(source, at) for n, at in enumerate(offsets)}
        stores = [Store(target, at, n) for n, at in enumerate(offsets)]
        return self._part(tile(Body(extents, frozenset(), loads, stores), setting.target), setting)
