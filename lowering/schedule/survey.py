"""What is known about each value of a graph from its operands alone, before anything is fused."""

from __future__ import annotations

from typing import NamedTuple

from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.primitives.elementwise import real_dtype
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.passes.overwrites import overwritten
from tensmith.lowering.passes.windows import affine_table
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.in_place import rereads
from tensmith.lowering.schedule.indices import VIEWS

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

    def is_cheap(self, var: Var) -> bool:
        """Tell whether computing an element again is as good as loading it."""
        return var in self._recipes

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

    def _note_recipe(self, node: Node, cycles: float) -> None:
        ingredients: frozenset[Var] = frozenset()
        for operand in node.operands:
            recipe = self._recipes.get(operand) or _Recipe(0, frozenset([operand]))
            cycles += recipe.cycles
            ingredients |= recipe.ingredients
        recipe = _Recipe(cycles, ingredients)
        if node.primitive.name in VIEWS or _is_as_good_as_loading(node, recipe):
            self._recipes[node.results[0]] = recipe


def _is_as_good_as_loading(node: Node, recipe: _Recipe) -> bool:
    """Tell whether a recipe is quick, and reads no more than loading its result would."""
    var = node.results[0]
    read = sum(estimated_size(x.type.size) * x.type.dtype.itemsize for x in recipe.ingredients)
    widest = max(x.type.dtype.itemsize for x in (var, *node.operands))
    own = estimated_size(var.type.size) * widest
    is_large_table = own >= max(heuristics.TABLE_GROWTH * read, heuristics.UNCACHED_BYTES)
    most_cycles = elementwise.COSTLY - 1 if is_large_table else heuristics.CHEAP_CYCLES
    return recipe.cycles <= most_cycles and read <= heuristics.ABOUT_ONCE * own
