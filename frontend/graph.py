"""The one graph type: flat, closed and immutable, with its nodes in the order that they ran.

Nothing here recurses along data edges, so a chain of any length prints, pickles and frees.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensmith.errors import DTypeError, LimitError
from tensmith.frontend import sizes
from tensmith.frontend.sizes import Dim, Shape, Size

if TYPE_CHECKING:
    from tensmith.frontend.tracing import Primitive

MAX_RANK = 64
_BACKWARD = " (backward)"
DTYPE_NAMES: dict[np.dtype[Any], str] = {
    np.dtype(np.bool_): "bool",
    **{np.dtype(f"{k}{n}"): f"{k}{8 * n}" for k in "iu" for n in (1, 2, 4, 8)},
    **{np.dtype(code): f"{code[0]}{8 * int(code[1:])}" for code in ("f4", "f8", "c8", "c16")},
}


def _are_ints(items: Iterable[Any]) -> bool:
    """Tell quickly what is true of most shapes and lists of axes."""
    return {int}.issuperset(map(type, items))


@dataclasses.dataclass(frozen=True, slots=True, init=False)
class Type:
    """The shape and dtype of a value."""

    shape: Shape
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[Size], dtype: Any) -> None:
        shape = tuple(shape)
        shape = shape if _are_ints(shape) else tuple(map(sizes.plain, shape))
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", np.dtype(dtype))
        if self.dtype not in DTYPE_NAMES:
            raise DTypeError(
                f"the dtype {self.dtype} is not supported; use bool, an integer dtype, "
                "float32, float64, complex64 or complex128"
            )
        if len(self.shape) > MAX_RANK:
            raise LimitError(f"an array has {len(self.shape)} axes, and the limit is {MAX_RANK}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    def __repr__(self) -> str:
        return f"{DTYPE_NAMES[self.dtype]}[{','.join(map(str, self.shape))}]"


class Source(NamedTuple):
    """The public operation that made a node, as the user typed it, and the user's line."""

    operation: str = ""
    file: str = ""
    line: int = 0

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    @property
    def is_backward(self) -> bool:
        """Whether the node belongs to the backward pass of this operation."""
        return self.operation.endswith(_BACKWARD)

    def backward(self) -> Source:
        return self if self.is_backward else self._replace(operation=self.operation + _BACKWARD)


class Var:
    """A value in a graph, compared by identity. `node` made it, and is None for an input."""

    __slots__ = ("node", "type")

    def __init__(self, type: Type, node: Node | None = None) -> None:
        self.type = type
        self.node = node

    def __repr__(self) -> str:
        return f"Var({self.type})"


_serials = itertools.count()


def _graphs_among(params: Mapping[str, Any]) -> tuple[Graph, ...]:
    found: tuple[Graph, ...] = ()
    for value in params.values():
        items = value if isinstance(value, tuple) else (value,)
        # Most tuples are long lists of axes, which this test passes over quickly.
        if Graph in map(type, items):
            found += tuple(item for item in items if isinstance(item, Graph))
    return found


class Node:
    """One use of a primitive. `serial` rises with creation, so it orders any set of nodes.

    A parameter is None, a bool, a number, a string, a size, a dtype, a NumPy array, a graph, or a
    tuple of those.

    A node `has_effect` if its primitive is an effect, or if it runs a body that has one. Such a
    node is never dropped, shared, repeated or moved out of its body, and keeps its order among
    the others. It may have no results. So a node that stems from placeholders, and is in no graph
    yet, lists as its `companions` the nodes with an effect that the same public call made.
    """

    __slots__ = (
        "_bodies",
        "companions",
        "has_effect",
        "operands",
        "params",
        "primitive",
        "results",
        "serial",
        "source",
    )

    def __init__(
        self,
        primitive: Primitive,
        operands: Iterable[Var],
        params: Mapping[str, Any],
        types: Iterable[Type],
        source: Source,
    ) -> None:
        self.primitive = primitive
        self.operands = tuple(operands)
        self.params = params
        self.results = tuple([Var(type, self) for type in types])
        self.source = source
        self.serial = next(_serials)
        self.companions: Sequence[Node] = ()
        self._bodies = _graphs_among(params) if params else ()
        self.has_effect: bool = primitive.effect or (
            bool(self._bodies)
            and primitive.runs_bodies
            and any(body.has_effect for body in self._bodies)
        )

    def bodies(self) -> Iterator[Graph]:
        """Go through the graphs among the parameters."""
        return iter(self._bodies)

    def __repr__(self) -> str:
        return f"Node({self.primitive.name})"


class Graph:
    """A function from `inputs` to `outputs`. An output may be an input, or appear twice."""

    __slots__ = ("__weakref__", "has_effect", "inputs", "nodes", "outputs")

    def __init__(
        self, inputs: Iterable[Var], nodes: Iterable[Node], outputs: Iterable[Var]
    ) -> None:
        self.inputs = tuple(inputs)
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        self.has_effect = any(node.has_effect for node in self.nodes)

    @property
    def input_types(self) -> list[Type]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[Type]:
        return [var.type for var in self.outputs]

    def numbering(self) -> dict[Var, int]:
        """Number the inputs, then the results of each node."""
        results = (var for node in self.nodes for var in node.results)
        return {var: i for i, var in enumerate(itertools.chain(self.inputs, results))}

    def walk(self) -> Iterator[Node]:
        """Yield every node, those of the bodies too."""
        for node in self.nodes:
            yield node
            for body in node.bodies():
                yield from body.walk()

    def size_names(self) -> list[str]:
        """List the symbolic sizes of the inputs, then those that only parameters hold."""
        found = [size for type in self.input_types for size in type.shape]
        items: list[Size | Graph] = []
        for node in self.walk():
            map_params(node.params, items.append)
        found += [item for item in items if not isinstance(item, Graph)]
        return [name for name in sizes.names(found) if not sizes.is_sealed(name)]

    def pruned(self) -> Graph:
        """Drop the nodes that no output and no effect needs. Every input stays."""
        live = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if node.has_effect or not live.isdisjoint(node.results):
                kept.append(node)
                live.update(node.operands)
        return Graph(self.inputs, reversed(kept), self.outputs)

    def verify(self) -> None:
        """Assert that each value is defined before its use, and has the type its rule gives."""
        defined = set(self.inputs)
        assert len(defined) == len(self.inputs), "an input is listed twice"
        for node in self.nodes:
            assert defined.issuperset(node.operands), f"{node} reads an undefined value"
            types = node.primitive.result_types([var.type for var in node.operands], node.params)
            assert types == [var.type for var in node.results], f"{node} has the wrong type"
            defined.update(node.results)
            for body in node.bodies():
                body.verify()
        assert defined.issuperset(self.outputs), "an output is undefined"

    def lines(self, input_names: Sequence[str] = ()) -> Iterator[str]:
        """Yield the graph as text, one operation to a line."""
        name = {var: f"%{i}" for var, i in self.numbering().items()}
        name.update(zip(self.inputs, input_names, strict=False))
        yield f"({', '.join(f'{name[var]}: {var.type}' for var in self.inputs)})"
        for node in self.nodes:
            arguments = [name[var] for var in node.operands]
            arguments += [f"{key}={_show(value)}" for key, value in node.params.items()]
            results = ", ".join(f"{name[var]}: {var.type}" for var in node.results)
            call = f"{node.primitive.name}({', '.join(arguments)})"
            yield f"  {results} = {call}" if results else f"  {call}"
            for body in node.bodies():
                yield from (f"    {line}" for line in body.lines())
        yield f"  return {', '.join(name[var] for var in self.outputs)}"

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def __reduce__(self) -> tuple[Any, ...]:
        number = self.numbering()
        rows = [
            (
                node.primitive,
                [number[var] for var in node.operands],
                node.params,
                [var.type for var in node.results],
                node.source,
            )
            for node in self.nodes
        ]
        return assemble, (self.input_types, rows, [number[var] for var in self.outputs])


def assemble(
    input_types: Sequence[Type],
    rows: Iterable[tuple[Primitive, Sequence[int], Mapping[str, Any], Sequence[Type], Source]],
    outputs: Sequence[int],
) -> Graph:
    """Build a graph from rows that refer to values by their `Graph.numbering`."""
    values = [Var(type) for type in input_types]
    nodes = []
    for primitive, operands, params, types, source in rows:
        nodes.append(Node(primitive, [values[i] for i in operands], params, types, source))
        values += nodes[-1].results
    return Graph(values[: len(input_types)], nodes, [values[i] for i in outputs])


def ancestors(outputs: Iterable[Var], stop: Callable[[Var], bool] = lambda _: False) -> list[Node]:
    """Return the nodes that `outputs` depend on, in order, looking no further than `stop`."""
    found: set[Node] = set()
    stack = list(outputs)
    while stack:
        var = stack.pop()
        if var.node is not None and var.node not in found and not stop(var):
            found.add(var.node)
            stack += var.node.operands
            for companion in var.node.companions:
                if companion not in found:
                    found.add(companion)
                    stack += companion.operands
    return sorted(found, key=lambda node: node.serial)


def map_params(params: Mapping[str, Any], function: Callable[[Any], Any]) -> dict[str, Any]:
    """Apply `function` to each symbolic size and each graph in a node's parameters."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return value if _are_ints(value) else tuple(map(visit, value))
        return function(value) if isinstance(value, (Dim, Graph)) else value

    return {key: visit(value) for key, value in params.items()}


def made_by(var: Var, name: str) -> Node | None:
    """Return the node that made `var`, if its primitive is `name`."""
    return var.node if var.node is not None and var.node.primitive.name == name else None


def map_bodies(params: Mapping[str, Any], function: Callable[[Graph], Graph]) -> dict[str, Any]:
    """Apply `function` to each graph in a node's parameters."""
    return map_params(params, lambda item: function(item) if isinstance(item, Graph) else item)


def _show(value: Any) -> str:
    if isinstance(value, Graph):
        return "<below>"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 6 else "[...]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_show, value))})"
    return str(value)
