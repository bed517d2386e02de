"""The walk over a parsed text, which applies a rule to each operation inside a trace.

A rule takes an `Operation`, binds primitives, and returns a value or a sequence of them. A call is
inlined. The walk recurses into calls and regions, to a bounded depth, and never along data edges.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import LimitError, StableHLOError, TensmithError
from tensmith.frontend import source
from tensmith.frontend.graph import Graph, Source, Type
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Closure, Tracer, Value, stage, trace, type_of
from tensmith.lowering.stablehlo.read.attributes import (
    Declared,
    read_attribute,
    read_source,
    read_type,
)
from tensmith.lowering.stablehlo.read.known import Knowledge
from tensmith.lowering.stablehlo.read.parsing import Mlir, Parsed, operations

Rule: TypeAlias = Callable[["Operation"], Any]
# Each level takes some frames of Python's stack, which holds 1,000.
MAX_NESTING = 100
# How a rule fails on operands or attributes of the wrong number or kind.
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_TERMINATORS = ("func.return", "stablehlo.return")


class Operation:
    """One operation of the text, as its rule sees it. `operands` are traced values."""

    __slots__ = ("_children", "_values", "mlir", "name", "operands", "reader")

    def __init__(self, reader: Reader, mlir: Mlir, values: dict[Mlir, Any]) -> None:
        self.reader = reader
        self.mlir = mlir
        self.name: str = mlir.name
        operands = mlir.operands
        self.operands: list[Value] = [values[operands[i]] for i in range(len(operands))]
        self._values = values
        self._children: list[Mlir] | None = None

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute as a bool, number, string, tuple, dict or read-only array.

        An enumeration gives its word and a symbol its name. Dimension numbers give a dict that
        lacks the empty lists, except a convolution's, which give their text.
        """
        return read_attribute(self.mlir, name, default)

    def declared(self, index: int = 0) -> Declared:
        """Return the type that the text gives a result."""
        return self.reader.tensor_type(self.mlir.results[index])

    @property
    def result_count(self) -> int:
        return len(self.mlir.results)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the first result."""
        return self.declared().dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first result, which must have no `?`."""
        return self.declared().fixed_shape()

    def known(self, value: Value) -> Any:
        """Return an integer or bool value as an array of `Size`, or None if data decide it."""
        return self.reader.knowledge.of(value)

    def sizes(self, value: Value) -> Shape:
        """Return the elements of a value that constants and the sizes of inputs must decide."""
        found = self.known(value)
        if found is None:
            raise StableHLOError("a size depends on the values of an input, not only on its shape")
        return tuple(found.flat)

    @property
    def region_count(self) -> int:
        return len(self.mlir.regions)

    def region_operations(self, index: int) -> list[Mlir]:
        """List MLIR's own operations in a region, the terminator included."""
        if self._children is None:
            self._children = operations(self.mlir)
        counts = [len(self._block(i).operations) for i in range(index + 1)]
        return self._children[sum(counts[:-1]) : sum(counts)]

    def inline(self, index: int, arguments: Sequence[Value]) -> list[Value]:
        """Apply a region to values, in the open trace."""
        body = self.region_operations(index)
        return self.reader.block(self._block(index), body, arguments, self._values)

    def region(self, index: int, types: Iterable[Type] | None = None) -> Closure:
        """Trace a region, on arguments of the given types or else of those that it declares."""
        if types is None:
            declared = map(self.reader.tensor_type, _listed(self._block(index).arguments))
            types = [Type(each.fixed_shape(), each.dtype) for each in declared]
        return self.reader.traced(lambda *arguments: self.inline(index, arguments), types)

    def call(self, function: str, arguments: Sequence[Value]) -> list[Value]:
        """Apply a function of the module to values, in the open trace."""
        return self.reader.call(function, arguments)

    def _block(self, index: int) -> Mlir:
        return self.mlir.regions[index].blocks[0]


def _listed(items: Mlir) -> list[Mlir]:
    # This is three times as fast as the bindings' own iteration.
    return [items[i] for i in range(len(items))]


def _pruned(closure: Closure) -> Closure:
    """Drop what the results do not need, such as the arithmetic that gave a shape."""
    graph, captured = closure.graph.pruned(), closure.captured
    if not captured:
        return Closure(graph, [])
    read = {*graph.outputs, *(var for node in graph.nodes for var in node.operands)}
    kept = [var in read for var in graph.inputs[: len(captured)]]
    inputs = itertools.compress(graph.inputs, itertools.chain(kept, itertools.repeat(True)))
    return Closure(Graph(inputs, graph.nodes, graph.outputs), [*itertools.compress(captured, kept)])


class Reader:
    """The state of one walk. `apply` finds and runs the rule for an operation.

    In `memo`, a rule may keep what it has read for the rest of the walk.
    """

    def __init__(self, parsed: Parsed, apply: Rule) -> None:
        self.parsed = parsed
        self.knowledge = Knowledge()
        self.memo: dict[Hashable, Any] = {}
        self._apply = apply
        self._calling: list[str] = []
        self._depth = 0
        self._types: dict[Mlir, Declared | None] = {}
        self._sources: dict[Mlir, Source] = {}

    def tensor_type(self, value: Mlir) -> Declared:
        """Return the type of one of MLIR's values, which must be a tensor."""
        declared = self._declared(value)
        if declared is None:
            raise StableHLOError(f"a tensor is needed in place of {value.type}")
        return declared

    def function(self, name: str) -> Mlir:
        """Return the function `name`, which must have a body."""
        function = self.parsed.functions.get(name)
        if function is None or not len(function.regions[0].blocks):
            raise StableHLOError(f"the text does not define the function @{name}")
        return function

    def parameters(self, name: str) -> list[Mlir]:
        """List MLIR's own arguments of a function."""
        return _listed(self.function(name).regions[0].blocks[0].arguments)

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        """Apply a function to values, in the open trace."""
        function = self.function(name)
        if name in self._calling:
            raise StableHLOError(f"the function @{name} calls itself; recursion is not supported")
        self._calling.append(name)
        try:
            return self.block(function.regions[0].blocks[0], operations(function), arguments, {})
        finally:
            self._calling.pop()

    def traced(self, function: Callable[..., Iterable[Value]], types: Iterable[Type]) -> Closure:
        """Trace a function that reads some of the text."""
        return _pruned(trace(function, types, during="reading StableHLO"))

    def block(
        self, block: Mlir, body: Sequence[Mlir], arguments: Sequence[Value], values: dict[Mlir, Any]
    ) -> list[Value]:
        """Apply the operations `body` of a block. `values` has what MLIR's values stand for."""
        if self._depth == MAX_NESTING:
            raise LimitError(f"calls and regions nest more than {MAX_NESTING} deep")
        values.update(zip(_listed(block.arguments), arguments, strict=True))
        current, outer = source.current, source.current.source
        self._depth += 1
        try:
            for mlir in body:
                operation = Operation(self, mlir, values)
                if operation.name in _TERMINATORS:
                    return operation.operands
                current.source = self._source(operation)
                self._define(mlir, self._apply(operation), values)
            raise StableHLOError("the block does not end in a return")
        except TensmithError as error:
            if error.stage is None and body:
                error.locate(mlir.name, "reading StableHLO", self._place(mlir))
            raise
        finally:
            current.source = outer
            self._depth -= 1

    def _place(self, mlir: Mlir) -> str:
        """Say where an operation is in the text, and which line of a program it was made from."""
        place, origin = self.parsed.place(mlir), read_source(mlir.location)
        return place if origin.file in ("", "-") else f"{place}, from {origin.location}"

    def _declared(self, value: Mlir) -> Declared | None:
        type = value.type
        try:
            return self._types[type]
        except KeyError:
            return self._types.setdefault(type, read_type(type))

    def _source(self, operation: Operation) -> Source:
        location = operation.mlir.location
        # Unlike a location, its attribute hashes by value.
        key = location.attr
        found = self._sources.get(key)
        if found is None:
            found = read_source(location)
            if found.file == "-":
                found = Source(operation.name, self.parsed.label, found.line)
            self._sources[key] = found
        return found

    def _define(self, mlir: Mlir, made: Any, values: dict[Mlir, Any]) -> None:
        """Give an operation's results their values, which must have the declared types."""
        results = mlir.results
        made = made if isinstance(made, (list, tuple)) else [made]
        if len(made) != len(results):
            raise StableHLOError(f"it gives {len(made)} results, and declares {len(results)}")
        for i, value in enumerate(made):
            result = results[i]
            declared = self._declared(result)
            if declared is not None:
                value = value if isinstance(value, Tracer) else stage(value)
                if not declared.admits(type_of(value)):
                    raise StableHLOError(f"it gives {type_of(value)}, and declares {result.type}")
            values[result] = value
