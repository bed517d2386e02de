"""JAX's callbacks, which its export refuses, as our own effects.

Each is lowered to a custom call of `TARGET` that holds its number, and the reader hands that back
here. Equinox's run-time errors, and so diffrax's, become checks that need no Python and export.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import callback as host
from jax._src import debugging

from tensmith.arguments import Spec
from tensmith.frontend.api.effects import callback
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.primitives.shape import zeros
from tensmith.frontend.tracing import Value
from tensmith.lowering.stablehlo.read.module import read_operation
from tensmith.lowering.stablehlo.read.walk import Operation

TARGET = "tensmith.jax_callback"
_PRIMITIVES = (
    host.pure_callback_p,
    host.io_callback_p,
    debugging.debug_callback_p,
    debugging.debug_print_p,
)


class Callbacks:
    """The callbacks of one export: the primitive of each, and its parameters."""

    def __init__(self) -> None:
        self._found: list[tuple[Any, dict[str, Any]]] = []

    def lowering_rules(self) -> tuple[tuple[Any, Callable[..., Any]], ...]:
        return tuple((each, functools.partial(self._lower, each)) for each in _PRIMITIVES)

    def _lower(self, primitive: Any, context: Any, *operands: Any, **params: Any) -> Any:
        self._found.append((primitive, params))
        # Our effects keep their order anyway, so a token only passes through.
        context.set_tokens_out(context.tokens_in)
        call = jax.ffi.ffi_lowering(TARGET, has_side_effect=True)
        return call(context, *operands, number=np.int64(len(self._found) - 1))

    def read_operation(self, operation: Operation) -> Any:
        """Read an operation of the exported text, which may be a call of `TARGET`."""
        is_call = operation.name == "stablehlo.custom_call"
        if not is_call or operation.attribute("call_target_name") != TARGET:
            return read_operation(operation)
        primitive, params = self._found[operation.attribute("mhlo.backend_config")["number"]]
        operands, results = _split_shapes(operation)
        function: Any = getattr(params.get("callback"), "callback_func", None)
        if getattr(function, "__module__", None) == "equinox._errors":
            name, closure = function.__name__, inspect.getclosurevars(function).nonlocals
            if name == "raises":
                _raise_message(closure["msgs"], *operands)
            # `tpu_msg` follows `raises`, for devices that cannot stop.
            if name in ("raises", "tpu_msg"):
                return [zeros(type) for type in results]
        specs = [Spec(type.shape, type.dtype) for type in results]
        found: list[Value] = callback(_on_host(primitive, params), specs, *operands)
        return found


def _split_shapes(operation: Operation) -> tuple[list[Value], list[Type]]:
    """Return the operands and the results' types. With a `?`, the last operands are shapes."""
    declared = [operation.declared(i) for i in range(operation.result_count)]
    if operation.attribute("indices_of_shape_operands") is None:
        return operation.operands, [Type(x.fixed_shape(), x.dtype) for x in declared]
    count = len(operation.operands) - len(declared)
    shapes = map(operation.sizes, operation.operands[count:])
    types = [Type(shape, each.dtype) for shape, each in zip(shapes, declared, strict=True)]
    return operation.operands[:count], types


def _raise_message(messages: Sequence[str], index: Value) -> None:
    for number, message in enumerate(messages):
        # The last one takes any index that is left, so that the call always stops.
        chosen = np.True_ if number == len(messages) - 1 else index == number
        fail_if(chosen, RuntimeError, str(message).replace("{", "{{").replace("}", "}}"))


def _on_host(primitive: Any, params: dict[str, Any]) -> Callable[..., list[Any]]:
    """Return what a callback does, as a function of flat NumPy arrays."""
    function = params.get("callback") or functools.partial(primitive.bind, **params)

    def jax_callback(*arrays: Any) -> list[Any]:
        returned = function(*map(jax.numpy.asarray, arrays))
        if primitive in (debugging.debug_callback_p, debugging.debug_print_p):
            return []
        results = map(np.asarray, returned)
        return [x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in results]

    return jax_callback
