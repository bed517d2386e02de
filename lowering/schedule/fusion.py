"""Which values are stored, and which are computed inside the passes that use them.

The graph is walked backwards, so each node knows every index at which every group wants it. A node
is fused if that computes it about once, or if it is cheap; otherwise it gets a group of its own.
"""

from __future__ import annotations

import collections
import enum
import itertools
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeAlias

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.frontend.transforms.windows import UPDATES
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.passes.overwrites import overwritten
from tensmith.lowering.passes.windows import is_windows
from tensmith.lowering.schedule import heuristics, indices
from tensmith.lowering.schedule.groups import Group, Root, Single, Unit
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.indices import PIECEWISE, VIEWS, Affine, Point
from tensmith.lowering.schedule.survey import GENERATORS, Survey

# For each group and index, how many times the element is asked for.
Uses: TypeAlias = dict[tuple[Group, Point], float]

# These become no code: they are data, or name the planes of a complex value.
_NO_STEP = frozenset(["constant", "complex", "real", "imag"])
_WITH_BODIES = frozenset(["cond", "sized", "while", "scan", "tiles"])
_IN_NESTS = frozenset([*GENERATORS, *VIEWS, *PIECEWISE, *UPDATES, "gather", "padded"])
_REDUCTIONS = frozenset(["reduce", "argreduce"])


def has_code(name: str) -> bool:
    """Tell whether a Schedule can hold a primitive. The passes must have removed any other."""
    is_built_in = any(name in names for names in (_NO_STEP, _WITH_BODIES, _IN_NESTS, _REDUCTIONS))
    return is_built_in or elementwise.is_elementwise(name) or name in kernel_rules()


class Need(enum.IntEnum):
    """How something other than a group wants a value: as a view, a dense view or a whole array."""

    STRIDED = 1
    DENSE = 2
    ALONE = 3


def reduced_axes(node: Node) -> tuple[int, ...]:
    return tuple(node.params["axes"]) if "axes" in node.params else (node.params["axis"],)


def folded_points(node: Node, point: Point) -> Iterator[Point]:
    """Yield the indices of the operand that a short reduction folds into element `point`."""
    kept, shape = iter(point), node.operands[0].type.shape
    return itertools.product(
        *(
            [Affine(i) for i in range(size)] if axis in node.params["axes"] else [next(kept)]
            for axis, size in enumerate(shape)
        )
    )


def _is_short_reduction(node: Node) -> bool:
    if node.primitive.name != "reduce":
        return False
    type = node.operands[0].type
    length = sizes.product(type.shape[axis] for axis in node.params["axes"])
    is_tiny = is_at_most(type.size, heuristics.TINY_ARRAY)
    return length != 0 and (is_tiny or is_at_most(length, heuristics.SHORT_AXIS))


def _is_contiguous(node: Node) -> bool:
    """Tell whether a view of a dense array is dense too."""
    if node.primitive.name not in ("slice", "dynamic_slice"):
        return node.primitive.name in ("reshape", "barrier")
    old, new = node.operands[0].type.shape, node.results[0].type.shape
    first = next((axis for axis, size in enumerate(new) if size != 1), len(new))
    steps = node.params.get("steps", ())[first:]
    return old[first + 1 :] == new[first + 1 :] and all(step == 1 for step in steps)


def _is_aligned(group: Group, var: Var, point: Point) -> bool:
    """Tell whether a group reads `var` in the same iteration in which a group would store it."""
    shape = var.type.shape
    looped = (group if group.shape == shape else Group(0, shape, [])).long_axes()
    own = [(indices.counter(axis), group.shape[axis]) for axis in group.long_axes()]
    unrolled = [index for axis, index in enumerate(point) if axis not in looped]
    same_loops = [(point[axis], shape[axis]) for axis in looped] == own
    return same_loops and all(index.is_fixed for index in unrolled)


def _cuts_at_edges(index: Affine, ends: list[Size], group: Group) -> dict[int, set[int]] | None:
    """Return where `index` crosses `ends` on an axis of the group, or None if that is not known."""
    if not isinstance(index.constant, int) or index.indirect or len(index.terms) > 1:
        return None
    if not index.terms:
        return {}
    [(axis, scale)] = index.terms
    if sizes.names([scale, group.shape[axis]]):
        return None
    gaps = [end - index.constant for end in ends]
    crossings = [-(-gap // scale) if scale > 0 else gap // scale + 1 for gap in gaps]
    inside = {cut for cut in crossings if 0 < cut < group.shape[axis]}
    return {axis: inside} if inside else {}


class Fusion:
    """The units of a graph, in order. A value is `stored` in memory of its own, a view, or fused.

    Unless it `fuses`, every value but a view is stored. Each value in `rows_last` is stored with
    that axis last, unless something other than a group needs its memory. The updates `in_place`
    are known to need no copy.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        fuses: bool = True,
        rows_last: Mapping[Var, int] | None = None,
        in_place: Container[Node] = (),
    ) -> None:
        self.graph, self._in_place = graph, in_place
        self.units: list[Unit] = []
        self.stored: set[Var] = set(graph.inputs)
        self.needs: dict[Var, set[Need]] = collections.defaultdict(set)
        self.consumers = collections.Counter(v for node in graph.nodes for v in node.operands)
        self.consumers.update(graph.outputs)
        self._fuses = fuses
        self._rows_last = dict(rows_last or {})
        self._survey = Survey(graph)
        self._uses: dict[Var, Uses] = collections.defaultdict(dict)
        # The groups that want most of each array, through whatever view.
        self._fetched_by: dict[Var, set[Group]] = collections.defaultdict(set)
        # The position of the last kernel, loop or branch that reads each value, or a view of it.
        self._needed_until: dict[Var, int] = {}
        # The length of the longest fused chain from each value to a root.
        self._depth: dict[Var, int] = collections.defaultdict(int)
        # No expression has a number yet, so each element that serves as an index is given one.
        self._looked_up: dict[tuple[Var, Point], int] = {}
        for var in graph.outputs:
            self.needs[var].add(Need.ALONE)
        for position in reversed(range(len(graph.nodes))):
            self._place(position, graph.nodes[position])
        for var in list(self._uses):
            self._load(var)
        self.units.sort(key=lambda unit: unit.position)

    def strides(self, var: Var) -> Shape:
        """Return the strides of a value that is in memory."""
        shape, axis = var.type.shape, self._rows_last.get(var)
        if axis is None or var in self.needs or var not in self.stored:
            return row_major(shape)
        *others, last = row_major([*shape[:axis], *shape[axis + 1 :], shape[axis]])
        return (*others[:axis], last, *others[axis:])

    def sources(self, var: Var, *, strided: bool = False) -> list[Var]:
        """List the stored values through which `var` is found in memory, its own storage first."""
        starts: list[Var] = []
        while var.node and self.is_view(var, strided=strided):
            strided = strided and not indices.merges_axes(var.node)
            var, *more = var.node.operands
            starts += [source for start in more for source in self.sources(start)]
        return [var, *starts]

    def is_view(self, var: Var, *, strided: bool) -> bool:
        """Tell whether `var` is to be found in its operand's memory."""
        named = var.node is not None and var.node.primitive.name in VIEWS
        return named and (strided or var not in self.stored)

    def reads(self, unit: Unit) -> list[Var]:
        """List the stored values that a unit reads."""
        if isinstance(unit, Group):
            return [source for var in unit.reads for source in self.sources(var)]
        return [
            source
            for planes, strided in zip(unit.operands, unit.strided, strict=True)
            for var in planes
            for source in self.sources(var, strided=strided)
        ]

    def _place(self, position: int, node: Node) -> None:
        name = node.primitive.name
        if not has_code(name):
            error = CompileError(f"the operation {name} has no compiled form")
            error.locate(node.source.operation, "compiling", node.source.location)
            raise error
        if name in _NO_STEP:
            return
        if not node.results:
            return self._place_single(position, node)
        var = node.results[0]
        if var in self._survey.rereads:
            self._reread(var, self._survey.rereads[var])
        fusible = name in GENERATORS or name == "gather" or elementwise.is_elementwise(name)
        if name in VIEWS:
            self._place_view(position, node)
        elif fusible or _is_short_reduction(node):
            if not self._may_fuse(node):
                self._store(position, var)
            self._fuse(node)
        elif name in PIECEWISE and self._place_pieces(position, node):
            return
        elif name == "concatenate":
            self._keep(var)
            for piece in indices.pieces(node):
                self._new_group(position, Root(var, piece.var, starts=piece.starts))
        elif name == "padded":
            self._keep(var)
            self._new_group(position, Root(var, node.operands[0], starts=(0,) * var.type.ndim))
        elif name in UPDATES and var.type.dtype.kind != "c":
            self._seed(position, var, node.operands[0])
            self._place_update(position, node)
        elif name in _REDUCTIONS:
            self._keep(var)
            self._new_group(position, Root(var, node.operands[0], node), reduced=reduced_axes(node))
        else:
            self._place_single(position, node)

    def _want(self, var: Var, group: Group, point: Point, count: float) -> None:
        """Note that a group asks `count` times for the element of `var` at `point`."""
        uses = self._uses[var]
        uses[group, point] = max(uses.get((group, point), 0), count)
        if self._survey.is_most_of_base(var):
            self._fetched_by[self._survey.base(var)].add(group)

    def _clamp(self, group: Group, count: float) -> indices.Clamp:
        def clamp(var: Var, point: Point, highest: Size) -> Affine:
            # An index that several elements share is computed outside their loop.
            self._want(var, group, point, min(count, estimated_size(var.type.size)))
            return indices.looked_up(self._looked_up.setdefault((var, point), len(self._looked_up)))

        return clamp

    def _new_group(self, position: float, root: Root, reduced: tuple[int, ...] = ()) -> Group:
        group = Group(position, root.source.type.shape, [root], reduced)
        if root.source.type.size != 0 or reduced:
            self.units.append(group)
            points = group.own_points()
            if root.target.node:
                group.sources.add(root.target.node.source)
            elements = estimated_size(root.source.type.size)
            for point in points:
                self._want(root.source, group, point, elements / len(points))
        return group

    def _load(self, var: Var) -> None:
        """Let the groups that want `var` read it from memory."""
        for group, point in self._uses.pop(var, {}):
            group.reads[var] = group.reads.get(var, True) and _is_aligned(group, var, point)

    def _keep(self, var: Var) -> None:
        """Give a value memory, and leave it to the caller to say what writes that."""
        self.stored.add(var)
        self._load(var)
        self._depth[var] = 0

    def _store(self, position: int, var: Var) -> None:
        """Give a value memory, and a group that computes it."""
        self._keep(var)
        self._new_group(position, Root(var, var)).computes.add(var)

    def _seed(self, position: int, var: Var, start: Var) -> None:
        """Copy `start` into `var` just before the node at `position` changes it."""
        self._keep(var)
        # One may take over the memory of the other, so they must agree on its layout.
        self._rows_last.pop(var, None)
        self._rows_last.pop(self._survey.base(start), None)
        self._new_group(position - 0.5, Root(var, start)).is_seed = True

    def _may_fuse(self, node: Node) -> bool:
        name, var = node.primitive.name, node.results[0]
        uses = self._uses[var]
        if not self._fuses or var in self.needs or self._would_pin(node):
            return False
        if self._depth[var] >= heuristics.MOST_FUSED_DEPTH:
            return False
        if name in GENERATORS or is_windows(node):
            return True
        is_crowded = any(group.operations > heuristics.MOST_FUSED_OPERATIONS for group, _ in uses)
        if is_crowded or len(uses) > heuristics.MOST_USES:
            return False
        if name in ("add", "sub") and self._survey.is_counted(var):
            # It becomes part of an affine index, and costs nothing.
            return True
        repeats = sum(uses.values()) / max(estimated_size(var.type.size), 1)
        if repeats <= heuristics.ABOUT_ONCE:
            return True
        is_cheap = self._survey.is_cheap(var) or self._fetches_nothing_more(var)
        return is_cheap and repeats <= heuristics.MOST_RECOMPUTATIONS

    def _fetches_nothing_more(self, var: Var) -> bool:
        """Tell whether a large value is quick to compute from what its readers load anyway."""
        ingredients = self._survey.ingredients(var)
        if ingredients is None:
            return False
        groups = {group for group, _ in self._uses[var]}
        return all(groups <= self._fetched_by[x] for x in ingredients)

    def _would_pin(self, node: Node) -> bool:
        """Tell whether reading a little of an array later would stop its update in place."""
        base = self._survey.base(node.operands[0]) if node.operands else None
        if base is None or base not in self._survey.updated_at:
            return False
        var, whole = node.results[0], estimated_size(base.type.size)
        is_little = heuristics.SMALL_READ * estimated_size(var.type.size) < whole
        is_little |= sizes.has_extent(var.type.size) and var.type.size != base.type.size
        moment = self._survey.updated_at[base]
        is_late = any(group.position >= moment for group, _ in self._uses[var])
        is_late |= self._needed_until.get(var, -1) >= moment
        return is_little and is_late and whole > heuristics.TINY_ARRAY

    def _fuse(self, node: Node) -> None:
        """Pass the requests for a node's result on to its operands."""
        name, var = node.primitive.name, node.results[0]
        for operand in node.operands:
            self._depth[operand] = max(self._depth[operand], self._depth[var] + 1)
        for (group, point), count in self._uses.pop(var, {}).items():
            if name not in VIEWS:
                group.operations += 1
                group.sources.add(node.source)
            if name in VIEWS or name == "gather":
                source = indices.source_point(node, point, self._clamp(group, count))
                self._want(node.operands[0], group, source, count)
            elif name == "reduce":
                for source in folded_points(node, point):
                    self._want(node.operands[0], group, source, count)
            else:
                for operand in node.operands:
                    self._want(operand, group, point, count)

    def _place_view(self, position: int, node: Node) -> None:
        var, (operand, *starts) = node.results[0], node.operands
        needs = self.needs.get(var, set())
        for start in starts if needs else ():
            self.needs[start].add(Need.DENSE)
        if var in self._needed_until and not self._would_pin(node):
            until = max(self._needed_until[var], self._needed_until.get(operand, -1))
            self._needed_until[operand] = until
        if indices.merges_axes(node):
            # No index sees through it, so it is another name for its operand's dense memory.
            self.needs[operand].add(max(needs | {Need.DENSE}))
            return self._load(var)
        need = max(needs, default=Need.STRIDED)
        is_whole = node.primitive.name in ("reshape", "barrier")
        shares_memory = _is_contiguous(node) and (is_whole or need == Need.DENSE)
        is_too_deep = self._depth[var] >= 2 * heuristics.MOST_FUSED_DEPTH
        is_better_copied = self._would_pin(node) or self._is_better_turned(node)
        if is_better_copied or is_too_deep or (need > Need.STRIDED and not shares_memory):
            self._store(position, var)
        elif need > Need.STRIDED:
            self.needs[operand].add(need)
        if Need.STRIDED in needs:
            self.needs[operand].add(Need.STRIDED)
        self._fuse(node)

    def _is_better_turned(self, node: Node) -> bool:
        """Tell whether a tile of an input is read so often that a copy with its rows last pays."""
        var = node.results[0]
        axis = self._rows_last.get(var)
        if axis is None or node.operands[0].node is not None or var in self.needs:
            return False
        reads = sum(self._uses[var].values()) / max(estimated_size(var.type.size), 1)
        is_sliced = node.primitive.name == "dynamic_slice"
        rows_lie_apart = row_major(var.type.shape)[axis] != 1
        return is_sliced and rows_lie_apart and reads > heuristics.TURNED_COPY_READS

    def _place_update(self, position: int, node: Node) -> None:
        _, update, *places = node.operands
        group = self._new_group(position, Root(node.results[0], update, node))
        for point in group.own_points() if update.type.size != 0 else ():
            for index in places:
                self._want(index, group, point[: index.type.ndim], 1)

    def _reread(self, var: Var, update: Node) -> None:
        """Let an update load a window itself, if it wants each element just where it stores it."""
        uses = self._uses[var]
        for group in {group for group, _ in uses if any(r.node is update for r in group.roots)}:
            wanted = [point for own, point in uses if own is group]
            if set(wanted).issubset(group.own_points()):
                group.rereads.add(var)
                for point in wanted:
                    del uses[group, point]

    def _place_pieces(self, position: int, node: Node) -> bool:
        """Try to fuse a piecewise node, by cutting the groups that use it where its pieces meet."""
        var = node.results[0]
        if not self._suits_pieces(node):
            return False
        if not (self._may_fuse(node) and self._cut(node, self._uses[var])):
            alone = Group(position, var.type.shape, [])
            if not self._cut(node, {(alone, point): 1 for point in alone.own_points()}):
                return False
            self._store(position, var)
            self._cut(node, self._uses[var])
        for (group, point), count in self._uses.pop(var, {}).items():
            self._want_pieces(node, group, point, count)
        return True

    def _suits_pieces(self, node: Node) -> bool:
        """Tell whether a node's pieces have known edges, and it is not better done in place."""
        var = node.results[0]
        if any(step != 1 for step in node.params.get("steps", ())):
            return False
        if node in self._in_place and not is_at_most(var.type.size, heuristics.LEAST_IN_PLACE):
            return False
        shapes = [operand.type.shape for operand in (var, *node.operands)]
        if sizes.names([*itertools.chain(*shapes), *node.params.get("starts", ())]):
            return False
        size = estimated_size(var.type.size)
        if node.primitive.name != "update_slice" or size <= heuristics.TINY_ARRAY:
            return True
        base, update = node.operands
        is_filled = self._survey.base(base).type.size == 1
        # A field of every short record touches all of the array's cache lines anyway.
        *rows, width = var.type.shape
        is_field = [*update.type.shape[:-1]] == rows and is_at_most(width, heuristics.MOST_COPIES)
        is_small = heuristics.SMALL_UPDATE * estimated_size(update.type.size) < size
        return is_filled or is_field or not is_small

    def _want_pieces(self, node: Node, group: Group, point: Point, count: float) -> None:
        """Pass a request for a piecewise node on to the pieces that it may meet."""
        var = node.results[0]
        size = left = estimated_size(var.type.size)
        for piece in indices.pieces(node):
            covers = piece.covers(point, dict(enumerate(group.shape)), var.type.shape)
            share = min(estimated_size(piece.var.type.size), left)
            left -= share
            if covers is not False and piece.var.type.size != 0:
                self._depth[piece.var] = max(self._depth[piece.var], self._depth[var] + 1)
                chance = 1 if covers else share / size
                self._want(piece.var, group, piece.local(point), count * chance)
            if covers:
                break

    def _cut(self, node: Node, uses: Uses) -> bool:
        """Cut the groups so that each region reads one piece. Change nothing if that fails."""
        wanted: dict[Group, dict[int, set[int]]] = collections.defaultdict(dict)
        for (group, point), piece in itertools.product(uses, indices.pieces(node)):
            for index, *ends in piece.edges(point, node.results[0].type.shape):
                if (found := _cuts_at_edges(index, ends, group)) is None:
                    return False
                for axis, cuts in found.items():
                    wanted[group].setdefault(axis, set()).update(cuts)
        merged = {group: group.cuts_with(cuts) for group, cuts in wanted.items()}
        if None in merged.values() or any(group.reduced or group.scatters for group in merged):
            return False
        for group, all_cuts in merged.items():
            group.cuts = all_cuts or {}
        for group, _ in uses:
            group.is_piecewise = True
        return True

    def _place_single(self, position: int, node: Node) -> None:
        name, operands = node.primitive.name, list(node.operands)
        results = [self._survey.planes(var) for var in node.results]
        for var in itertools.chain(*results):
            self._keep(var)
            self._rows_last.pop(var, None)
        seeded = overwritten(node) if node.primitive.layout else {}
        for result, place in seeded.items():
            self._seed(position, node.results[result], operands[place])
            operands[place] = node.results[result]
        if name in ("while", "scan"):
            operands = [var for place, var in enumerate(operands) if place not in seeded.values()]
        planes = [self._survey.planes(var) for var in operands]
        takes_views = name in kernel_rules() and kernel_rules()[name].strided
        strided = [takes_views and len({*map(_layout, parts)}) == 1 for parts in planes]
        for parts, as_view in zip(planes, strided, strict=True):
            for var in parts:
                self.needs[var].add(Need.STRIDED if as_view else Need.DENSE)
                self._needed_until.setdefault(var, position)
        self.units.append(Single(position, node, planes, results, strided))


def _layout(var: Var) -> tuple[Any, ...]:
    """Describe a view, so that two with the same description have the same strides."""
    chain = []
    while var.node and var.node.primitive.name in VIEWS and not indices.merges_axes(var.node):
        params = [item for item in var.node.params.items() if item[0] != "starts"]
        chain.append((var.node.primitive, *params))
        var = var.node.operands[0]
    return var.type.shape, *chain
