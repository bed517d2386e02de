"""What is known about each value of a graph from its operands alone, before anything is fused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.primitives.elementwise import real_dtype
from tensmith.frontend.transforms.costs import elements, estimated_size
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.passes.overwrites import overwritten
from tensmith.lowering.passes.windows import affine_table
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.in_place import rereads
from tensmith.lowering.schedule.indices import VIEWS, merges_axes

# These read nothing: an element follows from its index.
GENERATORS = frozenset(["size", "iota"])


class _Recipe(NamedTuple):
    """What it takes to compute an element again, and from which values."""

    cycles: float
    ingredients: frozenset[Var]


class Survey:
    """The result of one walk forwards through a graph."""

    def __init__(self, graph: Graph) -> None:
        self._planes: dict[Var, tuple[Var, ...]] = {}
        self._recipes: dict[Var, _Recipe] = {}
        # These are quick too, but may read more than loading their result would.
        self._wide_recipes: dict[Var, _Recipe] = {}
        self._bases: dict[Var, Var] = {}
        # The position of the last node that updates each array.
        self.updated_at: dict[Var, int] = {}
        self.rereads = rereads(graph)
        for position, node in enumerate(graph.nodes):
            self._visit(position, node)

    def planes(self, var: Var) -> tuple[Var, ...]:
        """Return the real and the imaginary part of a complex value, or a real one alone."""
        return self._planes.get(var, (var,))

    def base(self, var: Var) -> Var:
        """Return the value that `var` is a view of, or else itself."""
        return self._bases.get(var, var)

    def is_most_of_base(self, var: Var) -> bool:
        base = self.base(var)
        return base is var or heuristics.SMALL_READ * elements(var) >= elements(base)

    def is_cheap(self, var: Var) -> bool:
        """Tell whether computing an element again is as good as loading it."""
        return var in self._recipes

    def ingredients(self, var: Var) -> list[Var] | None:
        """List the arrays from which a large value is quick to compute again, if there are such."""
        recipe = self._wide_recipes.get(var)
        return recipe and [x for x in recipe.ingredients if not is_at_most(x.type.size, 1)]

    def is_counted(self, var: Var) -> bool:
        """Tell whether `var` is an index that a little arithmetic makes of positions."""
        recipe = self._recipes.get(var) if var.type.dtype == INDEX else None
        return recipe is not None and all(part.type.size == 1 for part in recipe.ingredients)

    def _visit(self, position: int, node: Node) -> None:
        name = node.primitive.name
        if name in VIEWS and node.results[0] not in self.rereads:
            self._bases[node.results[0]] = self.base(node.operands[0])
        for place in overwritten(node).values():
            self.updated_at[self.base(node.operands[place])] = position
        if name in VIEWS or name == "concatenate" or elementwise.is_elementwise(name):
            self._note_wide_recipe(node)
        is_window = name == "gather" and all(map(self.is_counted, node.operands[1:]))
        if name == "complex":
            self._planes[node.results[0]] = node.operands
        elif name in ("real", "imag"):
            parts = list(self._planes[node.operands[0]])
            parts[name == "imag"] = node.results[0]
            self._planes[node.operands[0]] = tuple(parts)
        elif name == "constant" and affine_table(node.params["value"]):
            self._recipes[node.results[0]] = _Recipe(0, frozenset())
        elif name == "dynamic_slice" and node.operands[0] not in self._recipes:
            # Reading it again costs its own size, however large the array that it is part of.
            self._recipes[node.results[0]] = _Recipe(0, frozenset(node.results))
        elif name in GENERATORS or name in VIEWS or is_window:
            self._note_recipe(node, 0)
        elif elementwise.is_elementwise(name):
            self._note_recipe(node, elementwise.cost(name))
        else:
            for result in node.results:
                if result.type.dtype.kind == "c":
                    plane = Type(result.type.shape, real_dtype(result.type.dtype))
                    self._planes[result] = Var(plane), Var(plane)

    def _note_wide_recipe(self, node: Node) -> None:
        name, var = node.primitive.name, node.results[0]
        if elements(var) * var.type.dtype.itemsize < heuristics.LEAST_RECOMPUTED_BYTES:
            return
        own = elementwise.cost(name) if elementwise.is_elementwise(name) else 0
        recipe = _combined(node, own, self._wide_recipes)
        if recipe.cycles <= heuristics.CHEAP_CYCLES and not merges_axes(node):
            self._wide_recipes[var] = recipe

    def _note_recipe(self, node: Node, cycles: float) -> None:
        recipe = _combined(node, cycles, self._recipes)
        if node.primitive.name in VIEWS or _is_as_good_as_loading(node, recipe):
            self._recipes[node.results[0]] = recipe


def _combined(node: Node, cycles: float, known: Mapping[Var, _Recipe]) -> _Recipe:
    """Return the recipe of a node that takes `cycles` itself. An operand with none is loaded."""
    parts = [known.get(var) or _Recipe(0, frozenset([var])) for var in node.operands]
    ingredients = frozenset[Var]().union(*(part.ingredients for part in parts))
    return _Recipe(cycles + sum(part.cycles for part in parts), ingredients)


def _is_as_good_as_loading(node: Node, recipe: _Recipe) -> bool:
    """Tell whether a recipe is quick, and reads no more than loading its result would."""
    var = node.results[0]
    read = sum(estimated_size(x.type.size) * x.type.dtype.itemsize for x in recipe.ingredients)
    widest = max(x.type.dtype.itemsize for x in (var, *node.operands))
    own = estimated_size(var.type.size) * widest
    is_large_table = own >= max(heuristics.TABLE_GROWTH * read, heuristics.UNCACHED_BYTES)
    most_cycles = elementwise.COSTLY - 1 if is_large_table else heuristics.CHEAP_CYCLES
    return recipe.cycles <= most_cycles and read <= heuristics.ABOUT_ONCE * own
