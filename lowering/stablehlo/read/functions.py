"""A function of the text as a graph: which of its arguments are inputs, and of what types.

A token only orders effects, so it is no input and no result. Nor is a first argument that is
marked as the value of a named size.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensmith.errors import LimitError, StableHLOError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.tracing import Value, size_p
from tensmith.lowering.stablehlo.parameters import read_parameters
from tensmith.lowering.stablehlo.read.attributes import read_attribute
from tensmith.lowering.stablehlo.read.parsing import Mlir
from tensmith.lowering.stablehlo.read.walk import MALFORMED, Reader
from tensmith.lowering.stablehlo.spelling import ALIAS, SHAPE, SIZE_NAME, WRITTEN


class _Argument(NamedTuple):
    value: Mlir
    attributes: dict[str, Any]

    @property
    def is_token(self) -> bool:
        return str(self.value.type) == "!stablehlo.token"

    @property
    def is_size(self) -> bool:
        named = isinstance(self.attributes.get(SIZE_NAME), str)
        return named and str(self.value.type) == "tensor<i64>"


def _arguments(reader: Reader, function: str) -> list[_Argument]:
    values = reader.parameters(function)
    attributes = read_attribute(reader.function(function), "arg_attrs", [{}] * len(values))
    return list(map(_Argument, values, attributes))


def _inputs(reader: Reader, function: str) -> list[_Argument]:
    return [x for x in _arguments(reader, function) if not (x.is_token or x.is_size)]


def input_parameters(reader: Reader, function: str) -> list[Mlir]:
    """List MLIR's own values for the inputs of a function."""
    return [argument.value for argument in _inputs(reader, function)]


def written_inputs(reader: Reader, function: str, graph: Graph) -> dict[int, int]:
    """Map each input that a function writes to the result that is its final value."""
    inputs, types = enumerate(_inputs(reader, function)), graph.output_types
    found = {i: x.attributes.get(ALIAS, -1) for i, x in inputs if WRITTEN in x.attributes}
    free = set(range(len(types)))
    for place, result in found.items():
        is_free = type(result) is int and result in free
        if not is_free or types[result] != graph.inputs[place].type:
            raise StableHLOError(f"input {place} is written, and needs its own result of that type")
        free.remove(result)
    return found


def count_sizes(reader: Reader, function: str) -> int:
    """Return how many values of sizes a function takes."""
    return sum(argument.is_size for argument in _arguments(reader, function))


def extent_parameters(reader: Reader, function: str) -> dict[int, str]:
    """Name, by their places, the arguments that are lengths which values decide."""
    key = extent_parameters, function
    if key not in reader.memo:
        arguments = enumerate(_arguments(reader, function))
        names = {i: x.attributes[SIZE_NAME] for i, x in arguments if x.is_size}
        reader.memo[key] = {i: name for i, name in names.items() if sizes.is_sealed(name)}
    found: dict[int, str] = reader.memo[key]
    return found


def names_its_sizes(reader: Reader, function: str) -> bool:
    """Tell whether the text says what each `?` of an input is, as our own does."""
    return any(SHAPE in argument.attributes for argument in _inputs(reader, function))


def declared_inputs(reader: Reader, function: str) -> list[Type]:
    """Return the types of a function's inputs. A `?` with no name is a new size: d0, d1, ..."""
    fresh = (sizes.symbol(f"d{i}") for i in itertools.count())
    types = []
    for value, attributes in _inputs(reader, function):
        declared = reader.tensor_type(value)
        shape = [next(fresh) if size is None else size for size in declared.shape]
        try:
            type = Type(
                read_parameters({SHAPE: attributes.get(SHAPE, shape)})[SHAPE], declared.dtype
            )
        except LimitError:
            raise
        except MALFORMED:
            type = None
        if type is None or not declared.admits(type) or any(sizes.known(n, -1) for n in type.shape):
            raise StableHLOError(f"{SHAPE} is not a shape of {value.type}")
        types.append(type)
    return types


def _flat(results: Sequence[Any]) -> Iterator[Value]:
    """Yield the tensors among some results, those inside tuples too. A token is an empty tuple."""
    for result in results:
        yield from _flat(result) if isinstance(result, tuple) else [result]


def read_function(reader: Reader, function: str, types: Sequence[Type]) -> Graph:
    """Read a function, for inputs of these types."""

    def flat_call(*inputs: Value) -> Iterator[Value]:
        given = iter(inputs)

        def value(argument: _Argument) -> Any:
            if argument.is_size:
                return size_p.bind(size=sizes.symbol(argument.attributes[SIZE_NAME]))
            return () if argument.is_token else next(given)

        return _flat(reader.call(function, list(map(value, _arguments(reader, function)))))

    return reader.traced(flat_call, types).graph
