"""Extents: sizes that the values of a call decide, such as the length of `x[:i]`.

An extent is a name like any other, but it never stands alone: a length is `min(?0, bound)`. So the
type rules know its bound, and whatever number the name turns out to be, memory at the bound holds
the array. `control/sized.py` has the primitive that gives the name its number.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Container, Mapping
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var, map_params
from tensmith.frontend.sizes import Atom, Dim, Size

# The least and the greatest value of a size. None is no limit.
Limits = tuple[Size | None, Size | None]


def bounded(name: str, bound: Size) -> Size:
    """Return the length that the extent `name` stands for."""
    return sizes.minimum(sizes.symbol(name), sizes.maximum(bound, 0))


def _both(function: Any, a: Size | None, b: Size | None) -> Any:
    """Combine two limits, of which the result needs both."""
    return None if a is None or b is None else function(a, b)


def _either(function: Any, a: Size | None, b: Size | None) -> Any:
    """Combine two limits, of which one is enough."""
    return b if a is None else a if b is None else function(a, b)


def _is_natural(limits: Limits) -> bool:
    return limits[0] is not None and sizes.known(0, limits[0])


def _magnitude(limits: Limits) -> Any:
    """Return a limit on the absolute value, or None."""
    return _both(lambda low, high: sizes.maximum(-low, high), *limits)


def _around_zero(magnitude: Size | None) -> Limits:
    return (None, None) if magnitude is None else (-magnitude, magnitude)


def _product(a: Limits, b: Limits) -> Limits:
    def times(x: Size, y: Size) -> Size:
        return x * y

    if _is_natural(a) and _is_natural(b):
        return _both(times, a[0], b[0]), _both(times, a[1], b[1])
    return _around_zero(_both(times, _magnitude(a), _magnitude(b)))


def _atom_limits(atom: Atom, free: Container[str]) -> Limits:
    whole = Dim((((atom,), 1),))
    if not any(name in free for name in sizes.names([whole])):
        return whole, whole
    if not atom.operands:
        return 0, None
    a, b = (_limits(operand, free) for operand in atom.operands)
    if atom.name == "min":
        return _both(sizes.minimum, a[0], b[0]), _either(sizes.minimum, a[1], b[1])
    if atom.name == "max":
        return _either(sizes.maximum, a[0], b[0]), _both(sizes.maximum, a[1], b[1])
    if atom.name == "mod":
        return (0, b[1]) if _is_natural(b) else _around_zero(_magnitude(b))
    if _is_natural(a) and _is_natural(b):
        return 0, _both(lambda top, least: top // sizes.maximum(least, 1), a[1], b[0])
    return _around_zero(_magnitude(a))


def _limits(size: Size, free: Container[str]) -> Limits:
    """Return the limits of a size for all values of the `free` names, in terms of the others."""
    low: Any = 0
    high: Any = 0
    for monomial, coefficient in sizes.terms_of(size):
        factors = [_atom_limits(atom, free) for atom in monomial] or [(1, 1)]
        ends = functools.reduce(_product, factors)
        if coefficient < 0:
            ends = ends[1], ends[0]
        low = _both(lambda total, end: total + coefficient * end, low, ends[0])
        high = _both(lambda total, end: total + coefficient * end, high, ends[1])
    return low, high


@functools.lru_cache(4096)
def limits(size: Size, name: str | None = None) -> tuple[Size, Size]:
    """Return sizes without the extent `name`, or without any, between which `size` always lies."""
    free = [own for own in sizes.names([size]) if sizes.is_extent(own) and name in (None, own)]
    low, high = _limits(size, free) if free else (size, size)
    assert low is not None and high is not None, f"{size} has no bound"
    return low, high


def ceiling(size: Size, name: str | None = None) -> Size:
    """Return the upper of the `limits`."""
    return limits(size, name)[1] if isinstance(size, Dim) else size


def roomy(type: Type, name: str | None = None) -> Type:
    """Return the type that holds `type` whatever the extent `name`, or every extent, is."""
    return Type([ceiling(size, name) for size in type.shape], type.dtype)


# An entry lives as long as its graph.
_in_graph: weakref.WeakKeyDictionary[Graph, frozenset[str]] = weakref.WeakKeyDictionary()


def in_type(type: Type) -> list[str]:
    """List the extents in a shape."""
    return list(filter(sizes.is_extent, sizes.names(type.shape)))


def in_node(node: Node) -> set[str]:
    """Return the extents that a node speaks of, those that it or its bodies define included."""
    found = {name for var in (*node.operands, *node.results) for name in in_type(var.type)}

    def note(item: Size | Graph) -> None:
        own = in_graph(item) if isinstance(item, Graph) else sizes.names([item])
        found.update(filter(sizes.is_extent, own))

    map_params(node.params, note)
    return found | {node.params["extent"]} if "extent" in node.params else found


def in_graph(graph: Graph) -> frozenset[str]:
    """Return the extents that the inputs and the nodes of a graph speak of."""
    if graph not in _in_graph:
        # A node without parameters speaks only of what is in its operands, and so in earlier types.
        with_params = (node for node in graph.nodes if node.params)
        _in_graph[graph] = frozenset().union(
            *map(in_type, graph.input_types), *map(in_node, with_params)
        )
    return _in_graph[graph]


def substituted(graph: Graph, values: Mapping[str, Size], *, same_inputs: bool = False) -> Graph:
    """Replace extents throughout. No type rule runs: a branch that is not taken need not fit."""

    def bind(item: Size | Graph) -> Size | Graph:
        if isinstance(item, Graph):
            return substituted(item, values) if in_graph(item) & values.keys() else item
        return sizes.substitute(item, values)

    @functools.cache
    def retyped(type: Type) -> Type:
        return Type([sizes.substitute(size, values) for size in type.shape], type.dtype)

    new = {var: var if same_inputs else Var(retyped(var.type)) for var in graph.inputs}
    nodes = []
    for node in graph.nodes:
        operands, types = [new[v] for v in node.operands], [retyped(v.type) for v in node.results]
        params = map_params(node.params, bind)
        nodes.append(Node(node.primitive, operands, params, types, node.source))
        new.update(zip(node.results, nodes[-1].results, strict=True))
    return Graph([new[var] for var in graph.inputs], nodes, [new[var] for var in graph.outputs])
