"""The carry of a loop, whose types no step may change.

A weak leaf is the exception. It takes the dtype that the body gives it, and the step is then made
again, traced or not, so that compiled and uncompiled loops agree on every dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.frontend import trees
from tensmith.frontend.graph import Type
from tensmith.frontend.ops.promotion import as_value, common_dtype
from tensmith.frontend.tracing import Closure, Tracer, Value, trace, type_of
from tensmith.frontend.transforms.functions import Flat, Tree, conformed

# step(carry, *extras) -> (carry, extra results)
Step = Callable[..., tuple[Tree, Sequence[Value]]]


class NeedsTrace(Exception):
    """An uncompiled loop met a placeholder, so it must be traced after all."""


class Carry(Flat):
    """The values that a loop carries."""

    __slots__ = ()

    def __init__(self, init: Tree) -> None:
        super().__init__(init, "carry")

    def _widen(self, after: Flat) -> bool:
        """Give weak leaves the dtypes that a step returned, and tell whether any changed."""
        changed = False
        for i, (value, new) in enumerate(zip(self.values, after.types, strict=True)):
            if self.weak[i] and (not after.weak[i] or new.dtype != type_of(value).dtype):
                example = type_of(value).dtype.type(0).item()
                if common_dtype(example, new.dtype.type(0)) == new.dtype:
                    start = value if isinstance(value, Tracer) else value.item()
                    self.values[i], self.weak[i] = as_value(start, new.dtype), after.weak[i]
                    changed = True
        return changed

    def _accept(self, tree: Tree) -> list[Value] | None:
        """Check what a step returned. None means that the step must be made again."""
        after = Flat(tree, "the next carry")
        self.check_structure(after, "the carry that the body returns")
        if self._widen(after):
            return None
        if after.types == self.types:
            return after.values

        def check(i: int, leaf: Value, type: Type) -> Value:
            return conformed(
                leaf,
                type,
                lambda found: (
                    f"{self.leaf_name(i)} enters the body as {type} and leaves it as {found}; a "
                    "carry keeps its shape and dtype, so change the initial value or the result"
                ),
            )

        return list(map(check, range(len(self.values)), self.data_of(tree), self.types))

    def trace(self, step: Step, extras: Sequence[Type]) -> Closure:
        """Trace `step` as a graph `(*captured, *carry, *extras) -> (*carry, *extra results)`."""
        accepted: list[list[Value] | None] = [None]

        def function(*values: Value) -> list[Value]:
            count = len(self.values)
            tree, more = step(self.arguments(values[:count]), *values[count:])
            accepted[0] = self._accept(tree)
            return [*(accepted[0] or ()), *more]

        while accepted[0] is None:
            graph, captured = trace(function, [*self.types, *extras])
        return Closure(graph.pruned(), captured)

    def advance(self, step: Step, *extras: Value) -> Sequence[Value]:
        """Make one step on NumPy values, and return its extra results."""
        while True:
            tree, more = step(self.arguments(self.values), *extras)
            if any(isinstance(x, Tracer) for x in [*trees.tree_leaves(tree), *more]):
                raise NeedsTrace
            if (values := self._accept(tree)) is not None:
                self.values = values
                return more
