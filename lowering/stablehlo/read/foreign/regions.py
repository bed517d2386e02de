"""The scalar bodies of reductions, scatters and sorts: applying them, and recognising them.

A body is recognised only when it has the very structure of a known one, so a match is a proof.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.control.scan import scan
from tensmith.frontend.graph import Graph, Type, Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Closure, Value, trace, trace_closed, type_of
from tensmith.frontend.transforms.batching import row, vectorise
from tensmith.frontend.transforms.subgraphs import call, extract
from tensmith.lowering.stablehlo.read.foreign.origins import literal
from tensmith.lowering.stablehlo.read.walk import Operation

_COMMUTATIVE = frozenset(["add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"])
# The reduction that each primitive makes. `and` and `or` are those only for booleans.
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_LOGICAL_REDUCTIONS = {"or": "max", "and": "min", "max": "max", "min": "min"}
PAIRWISE: dict[str, Callable[..., Value]] = {
    "sum": e.add,
    "prod": e.mul,
    "max": e.max_,
    "min": e.min_,
}


class Terms:
    """Numbers expressions, so that two have one number exactly when they have one structure."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def named(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def of_graph(self, graph: Graph, inputs: Sequence[int]) -> dict[Var, int]:
        """Number each value of `graph`, given the numbers of its inputs."""
        terms = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            name, operands = node.primitive.name, [terms[var] for var in node.operands]
            if name in _COMMUTATIVE:
                operands.sort()
            params = [
                (value.dtype.str, value.shape, value.tobytes())
                if isinstance(value, np.ndarray)
                else value
                for value in node.params.values()
            ]
            for i, var in enumerate(node.results):
                terms[var] = self.named((name, i, tuple(operands), *params))
        return terms

    def of_function(
        self, function: Callable[..., Sequence[Value]], types: Sequence[Type], inputs: Sequence[int]
    ) -> list[int]:
        """Number the results of a function that is written with primitives."""
        graph = trace_closed(function, types)
        terms = self.of_graph(graph, inputs)
        return [terms[var] for var in graph.outputs]


class Region:
    """A function of scalars. `graph` takes the values that it `captured`, then its `inputs`."""

    def __init__(self, closure: Closure) -> None:
        graph, captured = closure
        numbers = [None if type_of(x).shape else literal(x) for x in captured]
        if any(number is not None for number in numbers):
            # A constant is part of the structure, wherever in the text it stands.
            given = [x if n is None else n for x, n in zip(captured, numbers, strict=True)]
            graph, captured = trace(
                lambda *xs: call(closure.graph, [*given, *xs]), graph.input_types[len(given) :]
            )
        self.graph, self.captured = graph.pruned(), captured
        self.inputs = graph.inputs[len(captured) :]
        self._over_shape: dict[Shape, Graph] = {(): self.graph}

    @classmethod
    def of(cls, function: Callable[..., Sequence[Value]], dtypes: Sequence[Any]) -> Region:
        """Trace a function of scalars."""
        return cls(trace(function, [Type((), dtype) for dtype in dtypes]))

    @classmethod
    def read(cls, operation: Operation, index: int = 0) -> Region:
        """Trace a region of an operation."""
        return cls(operation.region(index))

    def computing(self, outputs: Sequence[Var]) -> Region:
        """Return the region that gives some of this one's values."""
        return Region(Closure(extract(self.graph, self.graph.inputs, outputs), self.captured))

    def converted(self, arrays: Sequence[Value]) -> list[Value]:
        """Give arrays the dtypes of the first inputs, which may be wider than their own."""
        return [e.convert(x, var.type.dtype) for x, var in zip(arrays, self.inputs, strict=False)]

    def __call__(self, *arrays: Value) -> list[Value]:
        """Apply the region to each element of arrays of one shape."""
        return call(self._over(type_of(arrays[0]).shape), [*self.captured, *arrays])

    def _over(self, shape: Shape) -> Graph:
        if shape not in self._over_shape:
            batched = [False] * len(self.captured) + [True] * len(self.inputs)
            forced = [True] * len(self.graph.outputs)
            self._over_shape[shape] = vectorise(self._over(shape[1:]), shape[0], batched, forced)[0]
        return self._over_shape[shape]

    def matches(self, template: Callable[..., Sequence[Value]]) -> bool:
        """Tell whether the region has the structure of a function written with primitives."""
        terms = Terms()
        inputs = [terms.named(i) for i in range(len(self.graph.inputs))]
        own = terms.of_graph(self.graph, inputs)
        types = [var.type for var in self.inputs]
        expected = terms.of_function(template, types, inputs[len(self.captured) :])
        return [own[var] for var in self.graph.outputs] == expected

    def reductions(self) -> list[str] | None:
        """Name the reduction behind each result, if each only combines its own pair of inputs."""
        count, names = len(self.graph.outputs), []
        for i, var in enumerate(self.graph.outputs):
            table = _LOGICAL_REDUCTIONS if var.type.dtype.kind == "b" else _REDUCTIONS
            if var.node is None or var.node.primitive.name not in table:
                return None
            if set(var.node.operands) != {self.inputs[i], self.inputs[count + i]}:
                return None
            names.append(table[var.node.primitive.name])
        return names


def scanned(
    step: Callable[..., Sequence[Value]],
    carry: Sequence[Value],
    xs: Sequence[Value],
    *,
    length: Size | None = None,
    reverse: bool = False,
) -> list[Value]:
    """Scan `step(*carry, *rows) -> (*carry, *rows of ys)`, which may read any traced value."""
    types = [*map(type_of, carry), *(row(type_of(x)) for x in xs)]
    body, captured = trace(step, types)
    return scan(
        *captured,
        *carry,
        *xs,
        body=body.pruned(),
        length=type_of(xs[0]).shape[0] if length is None else length,
        reverse=reverse,
        num_consts=len(captured),
        num_carry=len(carry),
    )
