"""What the `cost` rules of primitives are written with. The unit is one addition."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Var
from tensmith.frontend.sizes import Size

# A size that is known only at run time is taken to be fairly large.
_SYMBOL = 256


def estimated_size(size: Size) -> int:
    """Return a size, or a stand-in for a symbolic one."""
    return sizes.estimate(size, _SYMBOL)


def elements(var: Var) -> int:
    """Estimate the number of elements."""
    return estimated_size(var.type.size)


def one_pass(node: Node) -> float:
    """The cost of a node that does one addition for each element of its largest array."""
    return max(map(elements, (*node.operands, *node.results)))


def in_place(node: Node) -> float:
    """The cost of a node that loads and stores an element of an array for each of its updates."""
    return 2 * elements(node.operands[1])
