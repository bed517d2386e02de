"""The sizes that a text leaves open, as `?`: which of them are one size, and what they are called.

A text does not say which sizes are equal, but its operations and its shape assertions need some to
be. So it is read once with every `?` as an unknown of its own, to collect those equations.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.errors import ShapeError, TensmithError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value
from tensmith.lowering.stablehlo.read.attributes import read_attribute, read_source
from tensmith.lowering.stablehlo.read.foreign.origins import made_by, operands_of
from tensmith.lowering.stablehlo.read.functions import (
    declared_inputs,
    input_parameters,
    names_its_sizes,
    read_function,
)
from tensmith.lowering.stablehlo.read.parsing import Mlir, operations
from tensmith.lowering.stablehlo.read.rules import reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation, Reader

_WRAPPED = "_wrapped_jax_export_main"
# JAX asserts that each of its sizes is at least 1, with a message that names it.
_NAMED_SIZE = re.compile(r"Expected value >= 1 for dimension variable '(\w+)'")


@reads_custom_call("shape_assertion")
def _shape_assertion(operation: Operation) -> list[Value]:
    (holds, *values), message = operation.operands, operation.attribute("error_message", "")
    sides: list[Any] = (
        [operation.known(x) for x in operands_of(holds)] if made_by(holds, "eq") else [None]
    )
    if all(side is not None for side in sides):
        a, b = (side.flat[0] for side in sides)
        for small, large in (a, b), (b, a):
            sizes.require(small, large, lambda: f"the text asserts that {a} equals {b}")
    known = operation.known(holds)
    if known is None or known.flat[0] != 1:
        fail_if(e.not_(holds), ShapeError, message, *values)
    return []


def inferred_inputs(reader: Reader, function: str) -> list[Type]:
    """Return the types of a function's inputs, with as few names for sizes as it allows."""
    types = declared_inputs(reader, function)
    names = sizes.names(size for type in types for size in type.shape)
    if not names or names_its_sizes(reader, function):
        return types
    # Two bare names would be refused as different. Two sums leave it to a requirement.
    unknowns: dict[str, Size] = {name: sizes.symbol(name) + 1 for name in names}
    with sizes.collect_requirements() as required, contextlib.suppress(TensmithError):
        read_function(reader, function, _substituted(types, unknowns))
    back: dict[str, Size] = {name: sizes.symbol(name) - 1 for name in names}
    margins = dict.fromkeys(sizes.substitute(margin, back) for margin, _ in required)
    equations = [margin for margin in margins if -margin in margins]
    labels = _labels(reader, function, types)
    types = _substituted(
        types, _solution(equations, sorted(names, key=lambda name: name not in labels))
    )
    taken = {name: label for name, label in labels.items() if label not in names}
    return _substituted(types, {name: sizes.symbol(label) for name, label in taken.items()})


def _substituted(types: Iterable[Type], values: dict[str, Size]) -> list[Type]:
    return [Type([sizes.substitute(size, values) for size in t.shape], t.dtype) for t in types]


def _solution(equations: Iterable[Size], names: Sequence[str]) -> dict[str, Size]:
    """Solve each `equation == 0` for the last name that it gives outright, if there is one."""
    solved: dict[str, Size] = {}
    for equation in equations:
        equation = sizes.substitute(equation, solved)
        present = sizes.names([equation])
        for name, sign in itertools.product([x for x in reversed(names) if x in present], (1, -1)):
            value = sizes.symbol(name) - sign * equation
            if name not in sizes.names([value]):
                solved = {key: sizes.substitute(x, {name: value}) for key, x in solved.items()}
                solved[name] = value
                break
    return solved


def _labels(reader: Reader, function: str, types: Sequence[Type]) -> dict[str, str]:
    """Find JAX's names for the sizes that are an axis of an input."""
    shapes = dict(zip(input_parameters(reader, function), types, strict=True))
    labels = {}
    for operation in operations(reader.function(function)):
        found = _NAMED_SIZE.search(str(read_attribute(operation, "error_message", "")))
        origin = _origin(operation.operands[1]) if found and len(operation.operands) > 1 else None
        if found and origin is not None and origin.operands[0] in shapes:
            size = shapes[origin.operands[0]].shape[read_attribute(origin, "dimension")]
            if isinstance(size, sizes.Dim) and size.name and found[1].isidentifier():
                labels[size.name] = found[1]
    return labels


def _origin(value: Mlir) -> Mlir | None:
    """Return the `get_dimension_size` that gives one of MLIR's values, through conversions."""
    while (name := getattr(value.owner, "name", "")) == "stablehlo.convert":
        value = value.owner.operands[0]
    return value.owner if name == "stablehlo.get_dimension_size" else None


def wrapped_names(reader: Reader, count: int) -> list[str]:
    """Return the names of `count` inputs, where JAX gives them to a function that `main` wraps."""
    wrapped = reader.parameters(_WRAPPED) if _WRAPPED in reader.parsed.functions else []
    names = [read_source(parameter.location).operation for parameter in wrapped]
    return names[len(names) - count :] if len(names) >= count else []
