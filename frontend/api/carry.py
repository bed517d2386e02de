"""The carry of a loop, whose types no step may change.

A weak leaf is the exception. It takes the dtype that the body gives it, and the step is then made
again, traced or not, so that compiled and uncompiled loops agree on every dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.frontend import trees
from tensmith.frontend.api.functions import Flat, Tree, conformed
from tensmith.frontend.graph import Type
from tensmith.frontend.ops.promotion import DType, as_value, common_dtype
from tensmith.frontend.tracing import Closure, Tracer, Value, trace, type_of

# step(carry, *extras) -> (carry, extra results)
Step = Callable[..., tuple[Tree, Sequence[Value]]]
# For each leaf that changes: its number, its new dtype, and whether it stays weak.
Widening = list[tuple[int, DType, bool]]


class NeedsTrace(Exception):
    """An uncompiled loop met a placeholder, so it must be traced after all."""


class Carry(Flat):
    """The values that a loop carries."""

    __slots__ = ()

    def __init__(self, init: Tree) -> None:
        super().__init__(init, "carry")

    def _wider(self, after: Flat) -> Widening:
        """List the weak leaves that take the dtype which a step returned."""
        found = []
        for i, (value, new) in enumerate(zip(self.values, after.types, strict=True)):
            if self.weak[i] and (not after.weak[i] or new.dtype != type_of(value).dtype):
                example = type_of(value).dtype.type(0).item()
                if common_dtype(example, new.dtype.type(0)) == new.dtype:
                    found.append((i, new.dtype, after.weak[i]))
        return found

    def _widen(self, widening: Widening) -> None:
        """Convert initial values. No trace of the body may be open, or they would belong to it."""
        for i, dtype, weak in widening:
            value = self.values[i]
            start = value if isinstance(value, Tracer) else value.item()
            self.values[i], self.weak[i] = as_value(start, dtype), weak

    def _accept(self, tree: Tree) -> tuple[list[Value], Widening]:
        """Check what a step returned. After a widening, the step must be made again."""
        after = Flat(tree, "the next carry")
        self.check_structure(after, "the carry that the body returns")
        if widening := self._wider(after):
            return [], widening
        if after.types == self.types:
            return after.values, []

        def check(i: int, leaf: Value, type: Type) -> Value:
            return conformed(
                leaf,
                type,
                lambda found: (
                    f"{self.leaf_name(i)} enters the body as {type} and leaves it as {found}; a "
                    "carry keeps its shape and dtype, so change the initial value or the result"
                ),
            )

        return list(map(check, range(len(self.values)), self.data_of(tree), self.types)), []

    def trace(self, step: Step, extras: Sequence[Type]) -> Closure:
        """Trace `step` as a graph `(*captured, *carry, *extras) -> (*carry, *extra results)`."""
        widenings: list[Widening] = []

        def function(*values: Value) -> list[Value]:
            count = len(self.values)
            tree, more = step(self.arguments(values[:count]), *values[count:])
            accepted, widening = self._accept(tree)
            widenings.append(widening)
            return [*accepted, *more]

        while True:
            graph, captured = trace(function, [*self.types, *extras])
            if not widenings[-1]:
                return Closure(graph.pruned(), captured)
            self._widen(widenings[-1])

    def advance(self, step: Step, *extras: Value) -> Sequence[Value]:
        """Make one step on NumPy values, and return its extra results."""
        while True:
            tree, more = step(self.arguments(self.values), *extras)
            if any(isinstance(x, Tracer) for x in [*trees.tree_leaves(tree), *more]):
                raise NeedsTrace
            values, widening = self._accept(tree)
            if not widening:
                self.values = values
                return more
            self._widen(widening)
