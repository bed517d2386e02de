"""Reading a function of a StableHLO module as a graph.

The rules for what only other producers write are in `foreign`, which is imported when the first
such operation is met.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensmith.errors import StableHLOError, TensmithError
from tensmith.frontend.graph import Graph, Type
from tensmith.lowering.stablehlo.read import combining, control, elementwise, moving, own  # noqa: F401
from tensmith.lowering.stablehlo.read.attributes import read_source
from tensmith.lowering.stablehlo.read.functions import (
    declared_inputs,
    input_parameters,
    read_function,
    written_inputs,
)
from tensmith.lowering.stablehlo.read.parsing import Parsed
from tensmith.lowering.stablehlo.read.rules import Table, reads, reads_composite, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import MALFORMED, Operation, Reader, Rule
from tensmith.lowering.stablehlo.spelling import PREFIX

_FOREIGN = "tensmith.lowering.stablehlo.read.foreign"


class Function(NamedTuple):
    """A function of the text. An input's name is empty if the text gives it none.

    `overwritten` maps an input that the function writes to the result that is its final value.
    """

    graph: Graph
    names: list[str]
    overwritten: dict[int, int]


def _by_any_rule(table: Table, name: str, operation: Operation) -> Any:
    results = table.apply(name, operation)
    if results is NotImplemented:
        importlib.import_module(_FOREIGN)
        results = table.apply(name, operation)
    return results


def read_operation(operation: Operation) -> Any:
    """Apply the first rule that takes an operation."""
    try:
        results = _by_any_rule(reads, operation.name, operation)
    except TensmithError:
        raise
    except MALFORMED as error:
        # MLIR verifies nothing of a custom call or a composite, and little where a size is `?`.
        raise StableHLOError("its operands or attributes are not what it takes") from error
    if results is NotImplemented:
        known = operation.name in reads.rules
        raise StableHLOError(f"this {'form of the ' * known}operation is not supported")
    return results


@reads("stablehlo.composite")
def _composite(operation: Operation) -> Any:
    name = operation.attribute("name")
    if name.startswith(PREFIX):
        results = own.read_composite(operation, name)
    else:
        results = _by_any_rule(reads_composite, name, operation)
    if results is NotImplemented:
        return operation.call(operation.attribute("decomposition"), operation.operands)
    return results


@reads("stablehlo.custom_call")
def _custom_call(operation: Operation) -> Any:
    target = operation.attribute("call_target_name")
    if target.startswith(PREFIX):
        results = own.read_custom_call(operation, target)
    else:
        results = _by_any_rule(reads_custom_call, target, operation)
    if results is NotImplemented:
        raise StableHLOError(f"the custom call @{target} is not supported")
    return results


def read_module(
    text: str,
    function: str = "main",
    *,
    label: str = "the text",
    inputs: Callable[[Reader, str], Sequence[Type]] = declared_inputs,
    rule: Rule = read_operation,
) -> Function:
    """Read one function of a module, with all that it calls inlined.

    `label` is what messages call the text, and `inputs` gives the types of the function's inputs.
    `rule` reads each operation, and may add to what `read_operation` does.
    """
    parsed = Parsed(text, label)
    if function not in parsed.functions:
        defined = ", ".join(f"@{name}" for name in itertools.islice(parsed.functions, 10))
        raise StableHLOError(f"{label} has no function @{function}; it has {defined or 'none'}")
    reader = Reader(parsed, rule)
    try:
        graph = read_function(reader, function, inputs(reader, function))
        overwritten = written_inputs(reader, function, graph)
    except TensmithError as error:
        if error.stage is None:
            place = parsed.place(parsed.functions[function])
            error.locate(f"@{function}", "reading StableHLO", place)
        raise
    parameters = input_parameters(reader, function)
    names = [read_source(x.location).operation for x in parameters]
    return Function(graph, names, overwritten)
