"""What one iteration of a loop nest computes: numbered expressions, and where their values go.

An expression refers only to those with lower numbers. An offset counts elements from the start of
a dense array.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.frontend.graph import Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.schedule.indices import Affine


class Load(NamedTuple):
    """An element of an array."""

    array: Var
    offset: Affine

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.type.dtype


class Position(NamedTuple):
    """An index, as a number. Constants of the dtype of indices are positions too."""

    offset: Affine

    @property
    def dtype(self) -> np.dtype[Any]:
        return INDEX


class Constant(NamedTuple):
    """A number. It is kept as bytes, so that NaN equals itself and -0.0 differs from 0.0."""

    data: bytes
    dtype: np.dtype[Any]

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


class Apply(NamedTuple):
    """An elementwise operation on earlier expressions."""

    name: str
    dtype: np.dtype[Any]
    operands: tuple[int, ...]
    params: tuple[tuple[str, Any], ...] = ()


Expression: TypeAlias = Load | Position | Constant | Apply


class Store(NamedTuple):
    """Writes the expression `value`. Each element is written by one iteration."""

    array: Var
    offset: Affine
    value: int


class Reduce(NamedTuple):
    """Combines `value` over the reduced axes.

    `op` is "sum", "prod", "max" or "min"; "dot", for the sum of a product that is not rounded
    first; or "argmax" or "argmin", which keep the expression `position`.
    """

    array: Var
    offset: Affine
    value: int
    op: str
    position: int | None = None


class Scatter(NamedTuple):
    """Combines `value` with the element that is there, if the expression `within` holds.

    Several iterations may meet at one element, so they must keep their order.
    """

    array: Var
    offset: Affine
    value: int
    op: str
    within: int


Output: TypeAlias = Store | Reduce | Scatter


def inputs_of(item: Expression | Output) -> list[int]:
    """List the expressions whose values `item` takes."""
    if isinstance(item, Apply):
        return list(item.operands)
    if isinstance(item, Constant):
        return []
    found = [term.source for term in item.offset.indirect]
    if isinstance(item, (Store, Reduce, Scatter)):
        found.append(item.value)
    if isinstance(item, Reduce) and item.position is not None:
        found.append(item.position)
    if isinstance(item, Scatter):
        found.append(item.within)
    return found


@dataclasses.dataclass(frozen=True, slots=True)
class Body:
    """The expressions and outputs of a nest, and the lengths of the axes that they run over."""

    extents: Mapping[int, Size]
    reduced: frozenset[int]
    expressions: Mapping[int, Expression]
    outputs: Sequence[Output]

    @property
    def scatters(self) -> bool:
        return any(isinstance(out, Scatter) for out in self.outputs)

    @property
    def may_repeat(self) -> bool:
        """Whether an iteration that runs twice stores the same again."""
        targets = {out.array for out in self.outputs}
        return not self.scatters and all(x.array not in targets for x in self.loads().values())

    def loads(self) -> dict[int, Load]:
        return {n: item for n, item in self.expressions.items() if isinstance(item, Load)}

    def accesses(self) -> list[Load | Output]:
        """List all that touches memory."""
        return [*self.loads().values(), *self.outputs]

    def operations(self) -> Iterator[str]:
        return (item.name for item in self.expressions.values() if isinstance(item, Apply))

    def offsets(self) -> list[Affine]:
        """List every index, those that are used as numbers too."""
        positions = [item for item in self.expressions.values() if isinstance(item, Position)]
        return [item.offset for item in (*positions, *self.accesses())]

    def varying_with(self, axes: Container[int | None]) -> set[int]:
        """Return the expressions that change along any of the `axes`."""
        found: set[int] = set()
        for number, item in self.expressions.items():
            terms = item.offset.terms if isinstance(item, (Load, Position)) else ()
            if any(axis in axes for axis, _ in terms) or not found.isdisjoint(inputs_of(item)):
                found.add(number)
        return found

    def with_offsets(self, change: Callable[[Affine], Affine]) -> Body:
        """Return the body with `change` applied to every index."""
        expressions = {
            number: item._replace(offset=change(item.offset))
            if isinstance(item, (Load, Position))
            else item
            for number, item in self.expressions.items()
        }
        outputs = [out._replace(offset=change(out.offset)) for out in self.outputs]
        return Body(self.extents, self.reduced, expressions, outputs)
