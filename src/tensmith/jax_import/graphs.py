"""A flat function of JAX as a graph: JAX exports it as StableHLO, and we read that.

StableHLO has lost `stop_gradient` and every custom derivative. So the graph's derivatives are not
its own: JAX makes them when they are first needed, and they are read in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.export

from tensmith.errors import TraceError
from tensmith.frontend import sizes
from tensmith.frontend.control import custom
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.tracing import Value, trace_closed, type_of
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.transforms.lists import chosen, cut, merge, others
from tensmith.jax_import.callbacks import TARGET, Callbacks
from tensmith.lowering.stablehlo.read.foreign.screening import without_sharding
from tensmith.lowering.stablehlo.read.module import read_module
from tensmith.lowering.stablehlo.read.rules import reads_custom_call

# From JAX's arrays to a list of them.
Flat: TypeAlias = Callable[..., Sequence[Any]]


def apply(function: Flat, arguments: Sequence[Value], weak: Sequence[bool]) -> list[Value]:
    """Add a call of `function` to the open trace. The `weak` arguments are Python numbers."""
    narrowed = [e.convert(x, jax.dtypes.canonicalize_dtype(type_of(x).dtype)) for x in arguments]
    return _Imported(function, list(map(type_of, narrowed)), weak).bind(narrowed, order=1)


def _graph(function: Flat, types: Sequence[Type], weak: Sequence[bool]) -> Graph:
    scope, callbacks = jax.export.SymbolicScope(), Callbacks()
    specs = [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(", ".join(map(str, type.shape)), scope=scope),
            type.dtype,
            weak_type=is_weak,
        )
        for type, is_weak in zip(types, weak, strict=True)
    ]
    targets = [TARGET, *reads_custom_call.rules]
    export = jax.export.export(
        jax.jit(function, keep_unused=True),
        platforms=["cpu"],
        # JAX exports only the custom calls that will keep their meaning. We read the text at once.
        disabled_checks=[*map(jax.export.DisabledSafetyCheck.custom_call, targets)],
        _override_lowering_rules=callbacks.lowering_rules(),
    )
    try:
        exported = export(*specs)
    except NotImplementedError as error:
        if "host_callbacks" not in str(error):
            raise
        raise TraceError(
            "JAX does not compile all of this function: it leaves an operation, such as "
            "sparse.linalg.spsolve, to Python; use another, or call it in jax.pure_callback"
        ) from error
    return read_module(
        without_sharding(exported.mlir_module()),
        label="JAX's StableHLO",
        inputs=lambda reader, name: types,
        rule=callbacks.read_operation,
    ).graph


class _Imported:
    """A function and its graph, for arguments of some types."""

    def __init__(self, function: Flat, types: Sequence[Type], weak: Sequence[bool]) -> None:
        self.function, self.types, self.weak = function, types, weak
        self.graph = _graph(function, types, weak)
        self._has_x64 = jax.config.jax_enable_x64
        self._varied = list(map(is_inexact, types))
        self._varying = list(map(is_inexact, self.graph.output_types))

    def bind(self, arguments: Sequence[Value], order: int) -> list[Value]:
        names = sizes.names(size for type in self.types for size in type.shape)
        rule = custom.Rule(lambda: self._derivative(order + 1), order, names)
        return custom.custom_jvp(arguments, self.graph, rule, 0)

    def _derivative(self, order: int) -> Graph:
        """Return the graph from the arguments and tangents to the results and their tangents."""
        with jax.enable_x64(self._has_x64):
            try:
                tangents_of = self._transposed_pullback(order)
            except ValueError:
                # JAX cannot reverse a `while_loop`. We can, once it has its tangents.
                tangents_of = self._pushforward(order)

        def rule(*values: Value) -> list[Value]:
            return [*self.bind(values[: len(self.types)], order), *tangents_of(values)]

        return trace_closed(rule, [*self.types, *chosen(self.types, self._varied)])

    def _of_inexact(self, arguments: Sequence[Any]) -> tuple[Flat, list[Any]]:
        """Return the function from and to inexact values alone, and the point that it is at."""
        fixed = others(arguments, self._varied)

        def restricted(*varied: Any) -> list[Any]:
            return chosen(self.function(*merge(self._varied, varied, fixed)), self._varying)

        return restricted, chosen(arguments, self._varied)

    def _linear(self, function: Flat, types: Sequence[Type]) -> _Imported:
        """Import a function of the arguments and of further values, in which it is linear."""
        return _Imported(function, [*self.types, *types], [*self.weak, *[False] * len(types)])

    def _transposed_pullback(self, order: int) -> Callable[[Sequence[Value]], list[Value]]:
        def pullback(*values: Any) -> list[Any]:
            arguments, seeds = cut(values, len(self.types))
            restricted, point = self._of_inexact(arguments)
            # JAX's pullback is the transpose, and ours the adjoint.
            transposed = jax.vjp(restricted, *point)[1]([seed.conj() for seed in seeds])
            return [cotangent.conj() for cotangent in transposed]

        imported = self._linear(pullback, chosen(self.graph.output_types, self._varying))
        backward = trace_closed(lambda *values: imported.bind(values, order), imported.types)
        return lambda values: custom.custom_linear(values, backward, len(self.types))

    def _pushforward(self, order: int) -> Callable[[Sequence[Value]], list[Value]]:
        def pushforward(*values: Any) -> Any:
            arguments, tangents = cut(values, len(self.types))
            return jax.jvp(*self._of_inexact(arguments), tangents)[1]

        imported = self._linear(pushforward, chosen(self.types, self._varied))
        return lambda values: imported.bind(values, order)
