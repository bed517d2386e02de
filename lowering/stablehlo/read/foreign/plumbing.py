"""Rules for the operations that compute nothing: tuples, tokens, and hints about devices.

A tuple is a Python tuple of its elements, and a token an empty one. There is one device.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import StableHLOError
from tensmith.frontend.tracing import Value
from tensmith.lowering.stablehlo.read.rules import reads, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation


@reads("stablehlo.tuple")
def _tuple(operation: Operation) -> list[Any]:
    return [tuple(operation.operands)]


@reads("stablehlo.get_tuple_element")
def _get_tuple_element(operation: Operation) -> list[Any]:
    return [operation.operands[0][operation.attribute("index")]]


@reads("stablehlo.create_token", "stablehlo.after_all")
def _token(operation: Operation) -> list[Any]:
    return [()]


@reads("stablehlo.replica_id", "stablehlo.partition_id")
def _device_number(operation: Operation) -> Value:
    return np.uint32(0)


@reads_custom_call("Sharding", "LayoutConstraint", "annotate_device_placement")
def _hint(operation: Operation) -> list[Value]:
    return operation.operands[:1]


@reads(*(f"stablehlo.{name}" for name in "all_gather all_reduce all_to_all reduce_scatter".split()))
def _collective(operation: Operation) -> Any:
    alone = operation.attribute("replica_groups").size == 1
    return operation.operands if alone else NotImplemented


@reads_custom_call("xla_ffi_python_cpu_callback", "xla_python_cpu_callback")
def _python_callback(operation: Operation) -> None:
    raise StableHLOError(
        "this calls back into the Python process that wrote the text. Use ts.from_jax, which "
        "keeps callbacks; or, if it is a check of diffrax or equinox, set the environment "
        "variable EQX_ON_ERROR=nan before they are imported, and write the text again"
    )
