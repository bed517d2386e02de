"""Rules for what the writer marks as ours: composites, custom calls and loops.

Each gives back the node that was written. Nothing in a text is trusted: a primitive's type rule
checks the operands, and a node that it would not take is refused.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives.overwrite import overwrite_p
from tensmith.frontend.tracing import Primitive, find_primitive
from tensmith.lowering.stablehlo.parameters import read_parameters
from tensmith.lowering.stablehlo.read.control import plain_while
from tensmith.lowering.stablehlo.read.functions import count_sizes, declared_inputs, read_function
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation
from tensmith.lowering.stablehlo.spelling import PARAMETERS, PREFIX


class _Use(NamedTuple):
    """A composite as a primitive. Its first `skipped` operands are sizes, for the decomposition."""

    primitive: Primitive
    params: dict[str, Any]
    skipped: int


def _parameters(operation: Operation, attribute: str) -> dict[str, Any]:
    reader, found = operation.reader, operation.reader.memo

    def body(function: str) -> Graph:
        if function not in found:
            found[function] = read_function(reader, function, declared_inputs(reader, function))
        graph: Graph = found[function]
        return graph

    return read_parameters(operation.attribute(attribute, {}), body)


def primitive_named(name: str) -> Primitive | None:
    """Return the primitive that `tensmith.<name>` is read as, if there is one."""
    try:
        primitive = find_primitive(name.removeprefix(PREFIX))
    except KeyError:
        return None
    # Only a Program that checks its caller's arrays may have them written.
    return None if primitive is overwrite_p else primitive


def read_composite(operation: Operation, name: str) -> Any:
    """Read the composite `tensmith.<name>`. One from a later version is left to be inlined."""
    attributes, found = operation.mlir.attributes, operation.reader.memo
    key = name, attributes["decomposition"], attributes.get("composite_attributes")
    if key not in found:
        primitive = primitive_named(name)
        if primitive is None:
            return NotImplemented
        skipped = count_sizes(operation.reader, operation.attribute("decomposition"))
        found[key] = _Use(primitive, _parameters(operation, "composite_attributes"), skipped)
    use = found[key]
    return use.primitive.apply(operation.operands[use.skipped :], use.params)


def read_custom_call(operation: Operation, name: str) -> Any:
    """Read `custom_call @tensmith.<name>`."""
    primitive = primitive_named(name)
    if primitive is None:
        return NotImplemented
    return primitive.apply(operation.operands, _parameters(operation, PARAMETERS))


@reads("stablehlo.while")
def _while(operation: Operation) -> Any:
    if operation.attribute(PARAMETERS) is None:
        return NotImplemented
    return plain_while(operation, **_parameters(operation, PARAMETERS))
