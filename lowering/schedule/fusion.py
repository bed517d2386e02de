"""Which values are stored, and which are computed inside the loop nests that use them.

The graph is walked backwards, so each node knows every index at which every nest wants it. A node
is fused if that computes it about once, or if it is cheap; otherwise it gets a nest of its own.
"""

from __future__ import annotations

import collections
import enum
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.rules import kernel_rules
from tensmith.lowering.codegen.values import INDEX, real_dtype
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.passes.rewrites import UPDATES
from tensmith.lowering.schedule import indices
from tensmith.lowering.schedule.indices import DATA, PIECEWISE, VIEWS, Affine, Point
from tensmith.lowering.schedule.steps import (
    MOST_COPIES,
    SHORT,
    TINY,
    Call,
    Nest,
    Root,
    Step,
    is_at_most,
    typical,
)

# For each nest and index, how many times the element is asked for.
Uses: TypeAlias = dict[tuple[Nest, Point], float]
LEAVES = frozenset(["size", "iota"])
CHEAP, MOST_DEPTH, MOST_WEIGHT, MOST_USES, SLACK = 8, 64, 600, 64, 1.3
UNCACHED_BYTES = 8 << 20


class Need(enum.IntEnum):
    """How something other than a nest wants a value in memory."""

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
    return length != 0 and (is_at_most(length, SHORT) or is_at_most(type.size, TINY))


def _is_contiguous(node: Node) -> bool:
    """Tell whether a view of a dense array is dense too."""
    if node.primitive.name not in ("slice", "dynamic_slice"):
        return node.primitive.name in ("reshape", "barrier")
    old, new = node.operands[0].type.shape, node.results[0].type.shape
    first = next((axis for axis, size in enumerate(new) if size != 1), len(new))
    steps = node.params.get("steps", ())[first:]
    return old[first + 1 :] == new[first + 1 :] and all(step == 1 for step in steps)


class Fusion:
    """The steps of a graph. A value is `stored` in memory of its own, a view, or fused."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.stored: set[Var] = set(graph.inputs)
        self.needs: dict[Var, set[Need]] = collections.defaultdict(set)
        self.consumers = collections.Counter(v for node in graph.nodes for v in node.operands)
        self.consumers.update(graph.outputs)
        self._uses: dict[Var, Uses] = collections.defaultdict(dict)
        self._depth: dict[Var, int] = collections.defaultdict(int)
        self._tokens: dict[Any, int] = {}
        self._planes: dict[Var, tuple[Var, ...]] = {}
        self._cheap: dict[Var, tuple[int, frozenset[Var]]] = {}
        self._base: dict[Var, Var] = {}
        self._overwritten: dict[Var, int] = {}
        for position, node in enumerate(graph.nodes):
            self._survey(position, node)
        for var in graph.outputs:
            self.needs[var].add(Need.ALONE)
        for position in reversed(range(len(graph.nodes))):
            self._place(position, graph.nodes[position])
        for var in list(self._uses):
            self._load(var)
        self.steps.sort(key=lambda step: step.position)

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

    def reads(self, step: Step) -> list[Var]:
        """List the stored values that a step reads."""
        if isinstance(step, Nest):
            return [source for var in step.reads for source in self.sources(var)]
        return [
            source
            for planes, strided in zip(step.operands, step.strided, strict=True)
            for var in planes
            for source in self.sources(var, strided=strided)
        ]

    # Forwards: what is known about a value from its operands alone

    def _is_counted(self, var: Var) -> bool:
        """Tell an index that is a little arithmetic on positions, and reads no array."""
        cheap = self._cheap.get(var) if var.type.dtype == INDEX else None
        return cheap is not None and all(leaf.type.size == 1 for leaf in cheap[1])

    def _slides(self, node: Node) -> bool:
        return node.primitive.name == "gather" and all(map(self._is_counted, node.operands[1:]))

    def _survey(self, position: int, node: Node) -> None:
        name, var = node.primitive.name, node.results[0]
        if name in VIEWS:
            self._base[var] = self._base.get(node.operands[0], node.operands[0])
        if name in UPDATES:
            self._overwritten[self._base.get(node.operands[0], node.operands[0])] = position
        if name == "complex":
            self._planes[var] = node.operands
        elif name in ("real", "imag"):
            parts = list(self._planes[node.operands[0]])
            parts[name == "imag"] = var
            self._planes[node.operands[0]] = tuple(parts)
        elif (
            name in LEAVES
            or name in VIEWS
            or elementwise.is_elementwise(name)
            or self._slides(node)
        ):
            total, leaves = (
                elementwise.cost(name) if elementwise.is_elementwise(name) else 0,
                set[Var](),
            )
            for operand in node.operands:
                more, others = self._cheap.get(operand) or (0, frozenset([operand]))
                total, leaves = total + more, leaves | others
            # Computing it again must be quick, and read no more than loading it would.
            read = sum(typical(leaf.type.size) * leaf.type.dtype.itemsize for leaf in leaves)
            own = typical(var.type.size) * max(v.type.dtype.itemsize for v in (var, *node.operands))
            # A table of all pairs of a few values is worth more work, to keep it out of memory.
            limit = elementwise.COSTLY - 1 if own >= max(16 * read, UNCACHED_BYTES) else CHEAP
            if name in VIEWS or total <= limit and read <= SLACK * own:
                self._cheap[var] = total, frozenset(leaves)
        else:
            for result in node.results:
                if result.type.dtype.kind == "c":
                    plane = Type(result.type.shape, real_dtype(result.type.dtype))
                    self._planes[result] = Var(plane), Var(plane)

    # Backwards: where each value is computed

    def _place(self, position: int, node: Node) -> None:
        name, var = node.primitive.name, node.results[0]
        if name in ("constant", "complex", "real", "imag"):
            return
        fusible = name in LEAVES or name == "gather" or elementwise.is_elementwise(name)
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
                self._nest(position, Root(var, piece.var, starts=piece.starts))
        elif name in UPDATES and var.type.dtype.kind != "c":
            self._seed(position, var, node.operands[0])
            self._place_update(position, node)
        elif name in ("reduce", "argreduce"):
            self._keep(var)
            self._nest(position, Root(var, node.operands[0], node), reduced=reduced_axes(node))
        else:
            self._place_call(position, node)

    def _want(self, var: Var, nest: Nest, point: Point, count: float) -> None:
        uses = self._uses[var]
        uses[nest, point] = max(uses.get((nest, point), 0), count)

    def _clamp(self, nest: Nest, count: float) -> indices.Clamp:
        def clamp(var: Var, point: Point, highest: Size) -> Affine:
            # An index that several elements share is computed outside their loop.
            self._want(var, nest, point, min(count, typical(var.type.size)))
            return indices.counter(self._tokens.setdefault((var, point), DATA + len(self._tokens)))

        return clamp

    def _nest(self, position: float, root: Root, reduced: tuple[int, ...] = ()) -> Nest:
        nest = Nest(position, root.source.type.shape, [root], reduced)
        if root.source.type.size != 0 or reduced:
            self.steps.append(nest)
            points = list(nest.points(nest.short_axes(), {}))
            for point in points:
                self._want(root.source, nest, point, typical(root.source.type.size) / len(points))
        return nest

    def _load(self, var: Var) -> None:
        """Let the nests that want `var` read it from memory."""
        shape = var.type.shape
        for nest, point in self._uses.pop(var, {}):
            # The nest that stores `var` would loop over these axes of it.
            axes = (nest if nest.shape == shape else Nest(0, shape, [])).long_axes()
            own = [(indices.counter(axis), nest.shape[axis]) for axis in nest.long_axes()]
            aligned = [(point[axis], shape[axis]) for axis in axes] == own
            aligned &= not any(i.terms for axis, i in enumerate(point) if axis not in axes)
            nest.reads[var] = nest.reads.get(var, True) and aligned

    def _keep(self, var: Var) -> None:
        self.stored.add(var)
        self._load(var)
        self._depth[var] = 0

    def _store(self, position: int, var: Var) -> None:
        self._keep(var)
        self._nest(position, Root(var, var)).computes.add(var)

    def _seed(self, position: int, var: Var, start: Var) -> None:
        self._keep(var)
        self._nest(position - 0.5, Root(var, start)).seed = True

    def _may_fuse(self, node: Node) -> bool:
        var = node.results[0]
        uses = self._uses[var]
        if var in self.needs or self._depth[var] >= MOST_DEPTH or self._would_pin(node):
            return False
        if node.primitive.name in LEAVES:
            return True
        if len(uses) > MOST_USES or any(nest.weight > MOST_WEIGHT for nest, _ in uses):
            return False
        repeats = sum(uses.values()) / max(typical(var.type.size), 1)
        shifts = node.primitive.name in ("add", "sub") and self._is_counted(var)
        return repeats <= SLACK or var in self._cheap and repeats <= 4 or shifts

    def _would_pin(self, node: Node) -> bool:
        """Tell whether reading a little of an array later would stop its update in place."""
        base = self._base.get(node.operands[0], node.operands[0]) if node.operands else None
        if base is None or base not in self._overwritten:
            return False
        var, moment = node.results[0], self._overwritten[base]
        small = 2 * typical(var.type.size) < typical(base.type.size) > TINY
        return small and any(nest.position >= moment for nest, _ in self._uses[var])

    def _fuse(self, node: Node) -> None:
        """Pass the requests for a node's result on to its operands."""
        name, var = node.primitive.name, node.results[0]
        for operand in node.operands:
            self._depth[operand] = max(self._depth[operand], self._depth[var] + 1)
        for (nest, point), count in self._uses.pop(var, {}).items():
            nest.weight += name not in VIEWS
            if name in VIEWS or name == "gather":
                source = indices.source_point(node, point, self._clamp(nest, count))
                self._want(node.operands[0], nest, source, count)
            elif name == "reduce":
                for source in folded_points(node, point):
                    self._want(node.operands[0], nest, source, count)
            else:
                for operand in node.operands:
                    self._want(operand, nest, point, count)

    def _place_view(self, position: int, node: Node) -> None:
        var, (operand, *starts) = node.results[0], node.operands
        needs, opaque = self.needs.get(var, set()), indices.merges_axes(node)
        level = max(needs | {Need.DENSE} if opaque else needs, default=Need.STRIDED)
        whole = node.primitive.name in ("reshape", "barrier")
        shares = _is_contiguous(node) and (whole or level == Need.DENSE)
        late = self._would_pin(node) or self._depth[var] >= 2 * MOST_DEPTH
        if not opaque and (late or level > Need.STRIDED and not shares):
            self._store(position, var)
        elif level > Need.STRIDED:
            self.needs[operand].add(level)
        if Need.STRIDED in needs and not opaque:
            self.needs[operand].add(Need.STRIDED)
        for start in starts if needs else ():
            self.needs[start].add(Need.DENSE)
        if opaque:
            self._load(var)
        else:
            self._fuse(node)

    def _place_update(self, position: int, node: Node) -> None:
        nest = self._nest(position, Root(node.results[0], node.operands[1], node))
        for point in nest.points(nest.short_axes(), {}) if self.steps[-1:] == [nest] else ():
            for index in node.operands[2:]:
                self._want(index, nest, point[: index.type.ndim], 1)

    def _place_pieces(self, position: int, node: Node) -> bool:
        """Try to fuse a piecewise node, by cutting the nests that use it where its pieces meet."""
        var, (base, *_) = node.results[0], node.operands
        if any(step != 1 for step in node.params.get("steps", ())):
            return False
        shapes = [operand.type.shape for operand in (var, *node.operands)]
        if sizes.names([*itertools.chain(*shapes), *node.params.get("starts", ())]):
            return False
        size = typical(var.type.size)
        if node.primitive.name == "update_slice" and size > TINY:
            filled = self._base.get(base, base).type.size == 1
            # A field of every short record touches all of the array's cache lines anyway.
            (*rows, width), update = var.type.shape, node.operands[1].type
            field = list(update.shape[:-1]) == rows and is_at_most(width, MOST_COPIES)
            if not (filled or field) and 4 * typical(update.size) < size:
                return False
        if not (self._may_fuse(node) and self._cut(node, self._uses[var])):
            alone = Nest(position, var.type.shape, [])
            points = alone.points(alone.short_axes(), {})
            if not self._cut(node, {(alone, point): 1 for point in points}):
                return False
            self._store(position, var)
            self._cut(node, self._uses[var])
        for (nest, point), count in self._uses.pop(var, {}).items():
            left = size
            for piece in indices.pieces(node):
                covers = piece.covers(point, dict(enumerate(nest.shape)), var.type.shape)
                share = min(typical(piece.var.type.size), left)
                left -= share
                if covers is not False and piece.var.type.size != 0:
                    self._depth[piece.var] = max(self._depth[piece.var], self._depth[var] + 1)
                    self._want(
                        piece.var, nest, piece.local(point), count * (covers or share / size)
                    )
                if covers:
                    break
        return True

    def _cut(self, node: Node, uses: Uses) -> bool:
        """Cut the nests so that each region reads one piece. Change nothing if that fails."""
        wanted: dict[Nest, dict[int, set[int]]] = collections.defaultdict(dict)
        for (nest, point), piece in itertools.product(uses, indices.pieces(node)):
            for index, *ends in piece.edges(point, node.results[0].type.shape):
                if not isinstance(index.constant, int) or len(index.terms) > 1:
                    return False
                for axis, scale in index.terms:
                    if axis >= DATA or sizes.names([scale, nest.shape[axis]]):
                        return False
                    gaps = [end - index.constant for end in ends]
                    at = [-(-gap // scale) if scale > 0 else gap // scale + 1 for gap in gaps]
                    if inside := {cut for cut in at if 0 < cut < nest.shape[axis]}:
                        wanted[nest].setdefault(axis, set()).update(inside)
        merged = {nest: nest.cuts_with(cuts) for nest, cuts in wanted.items()}
        if any(cuts is None or nest.reduced or nest.scatters for nest, cuts in merged.items()):
            return False
        for nest, cuts in merged.items():
            nest.cuts = cuts or {}
        for nest, _ in uses:
            nest.piecewise = True
        return True

    def _place_call(self, position: int, node: Node) -> None:
        name, operands = node.primitive.name, list(node.operands)
        if name not in ("cond", "while", "scan") and name not in kernel_rules():
            error = CompileError(f"the operation {name} has no compiled form")
            error.locate(node.source.operation, "compiling", node.source.location)
            raise error
        results = [self._planes.get(var, (var,)) for var in node.results]
        for var in itertools.chain(*results):
            self._keep(var)
        if name in ("while", "scan"):
            first = node.params["num_consts"] + node.params.get("counted", 0)
            carried = slice(first, first + node.params.get("num_carry", len(results)))
            for var, start in zip(node.results, operands[carried], strict=False):
                self._seed(position, var, start)
            del operands[carried]
        planes = [self._planes.get(var, (var,)) for var in operands]
        takes_views = name in kernel_rules() and kernel_rules()[name].strided
        strided = [takes_views and len({*map(self._layout, parts)}) == 1 for parts in planes]
        for parts, as_view in zip(planes, strided, strict=True):
            for var in parts:
                self.needs[var].add(Need.STRIDED if as_view else Need.DENSE)
        self.steps.append(Call(position, node, planes, results, strided))

    def _layout(self, var: Var) -> tuple[Any, ...]:
        """Describe a view, so that two with the same description have the same strides."""
        chain = []
        while var.node and var.node.primitive.name in VIEWS and not indices.merges_axes(var.node):
            params = [item for item in var.node.params.items() if item[0] != "starts"]
            chain.append((var.node.primitive, *params))
            var = var.node.operands[0]
        return var.type.shape, *chain
