"""How the operands of a loop, a branch or a call reach its bodies.

They come in four groups. The first steers the node, and no body takes it: a branch's index or a
scan's count. The consts are passed as they are. The carry is replaced in each step, and gives the
first results. Of the xs, each step takes one row.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tensmith.frontend.graph import Graph, Node, map_bodies
from tensmith.frontend.tracing import Value
from tensmith.frontend.transforms.lists import cut

T = TypeVar("T")


class Layout(NamedTuple):
    """The sizes of the groups of operands, but for the xs, which are the rest."""

    num_control: int
    num_consts: int
    num_carry: int

    def operands(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each operand into control, consts, carry and xs."""
        return cut(items, *self)

    def inputs(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each input of a body into consts, carry and rows of the xs."""
        return cut(items, self.num_consts, self.num_carry)

    def results(self, items: Sequence[T]) -> list[list[T]]:
        """Cut one item for each result into the carry and the rest."""
        return cut(items, self.num_carry)


def layout_of(node: Node) -> Layout:
    """Return the layout of a node with bodies. Without a rule, all its operands are consts."""
    rule = node.primitive.layout
    return Layout(0, len(node.operands), 0) if rule is None else rule(**node.params)


def resized(params: Mapping[str, Any], num_consts: int, num_carry: int) -> dict[str, Any]:
    """Return the parameters of a loop or a branch, for groups of other sizes."""
    counts = {"num_consts": num_consts, "num_carry": num_carry}
    return {key: counts.get(key, value) for key, value in params.items()}


def with_consts(
    node: Node,
    consts: Sequence[Value],
    operands: Sequence[Value],
    rewrite: Callable[[Graph], Graph],
) -> list[Value]:
    """Apply a node with `consts` before its own. `rewrite` makes a body take them first."""
    layout, primitive = layout_of(node), node.primitive
    params = map_bodies(node.params, rewrite)
    params = resized(params, layout.num_consts + len(consts), layout.num_carry)
    if primitive.more_consts is not None:
        params |= primitive.more_consts(len(consts), rewrite, **node.params)
    control, rest = cut(operands, layout.num_control)
    return primitive.apply([*control, *consts, *rest], params)
