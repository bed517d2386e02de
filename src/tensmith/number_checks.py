"""What a jitted function checks of its Python numbers before each call.

Their values are not in the cache key, and Python's arithmetic on them is not always an array's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import source
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.ops.python_integers import WRAPPING_OPERATIONS
from tensmith.frontend.tracing import constant_p
from tensmith.runtime.binding import Runner
from tensmith.runtime.signature import Array


class _OnNumbers:
    """The `nodes` of a graph that work on its inputs at `places` and on constants alone."""

    def __init__(self, graph: Graph, places: Sequence[int]) -> None:
        self.places = {graph.inputs[place]: place for place in places}
        self.nodes: list[Node] = []
        # For each value of that kind, the one outside any body that it stands for.
        self._origins = {var: var for var in self.places}
        self._collect(graph)

    def _collect(self, graph: Graph) -> None:
        origins = self._origins
        for node in graph.nodes:
            is_arithmetic = node.primitive.elementwise or node.primitive is constant_p
            if is_arithmetic and all(var in origins for var in node.operands):
                if not node.results[0].type.shape:
                    self.nodes.append(node)
                    origins.update((var, var) for var in node.results)
            # A branch may be there to guard what it does.
            for body in node.bodies() if node.primitive.name != "cond" else ():
                operands = node.operands[len(node.operands) - len(body.inputs) :]
                pairs = list(zip(body.inputs, operands, strict=False))
                consts = pairs[: node.params.get("num_consts")]
                origins.update((var, origins[outer]) for var, outer in consts if outer in origins)
                self._collect(body)

    def operands(self, node: Node) -> list[Var]:
        return [self._origins[var] for var in node.operands]

    def needed_for(self, nodes: Sequence[Node]) -> list[Node]:
        """List `nodes` and those that they depend on, in order."""
        needed = set(nodes)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(var.node for var in self.operands(node) if var.node)
        return [node for node in self.nodes if node in needed]


def _narrowings(numbers: _OnNumbers) -> Iterator[tuple[int, Node]]:
    """Yield each conversion of an argument to another integer type, with the argument's place."""
    for node in numbers.nodes:
        if node.primitive.name == "convert" and node.results[0].type.dtype.kind in "iu":
            [var] = numbers.operands(node)
            is_meant = node.source.operation.startswith(WRAPPING_OPERATIONS)
            if var in numbers.places and var.type.dtype.kind == "i" and not is_meant:
                yield numbers.places[var], node


def _with_range_checks(run: Runner, numbers: _OnNumbers, names: Mapping[int, str]) -> Runner:
    """Refuse an integer that does not fit an array. The code would too, but without its name."""
    lines = {(place, x.results[0].type.dtype): x.source for place, x in _narrowings(numbers)}
    limits = [(key, range(np.iinfo(key[1]).min, np.iinfo(key[1]).max + 1)) for key in lines]

    def checked(arrays: Sequence[Array]) -> list[Array]:
        for (place, dtype), allowed in limits:
            if arrays[place].item() not in allowed:
                error = DTypeError(
                    f"the input {names[place]!r} is {arrays[place]}, which does not fit the "
                    f"{dtype} values that it meets; widen those with astype"
                )
                line = lines[place, dtype]
                error.locate(line.operation, "running", line.location)
                raise error
        return run(arrays)

    return checked if limits else run


def _is_real_power(node: Node) -> bool:
    is_operator = node.source.operation.startswith("operator **")
    is_real = node.results[0].type.dtype.kind == "f"
    return is_operator and is_real and node.primitive.name in ("pow", "sqrt")


def _with_power_checks(run: Runner, numbers: _OnNumbers) -> Runner:
    """Warn of a negative number to a fractional power, which is complex in Python and NaN here.

    A check in the code would keep the loops around it from threads.
    """
    nodes = numbers.needed_for(list(filter(_is_real_power, numbers.nodes)))
    read = {var for node in nodes for var in numbers.operands(node)}
    places = {var: place for var, place in numbers.places.items() if var in read}
    harmless: list[Any] = []

    def checked(arrays: Sequence[Array]) -> list[Array]:
        nonlocal harmless
        if (given := [arrays[place].item() for place in places.values()]) != harmless:
            values = {var: arrays[place] for var, place in places.items()}
            for node in nodes:
                operands = [values[var] for var in numbers.operands(node)]
                [result] = [values[node.results[0]]] = node.primitive.compute(operands, node.params)
                if _is_real_power(node) and operands[0] < 0 and np.isnan(result):
                    message = (
                        f"a fractional power of {operands[0]} is complex in Python, and NaN when "
                        "compiled; write (x + 0j) ** p for the former, or np.power for the latter"
                    )
                    source.warn(message, node.source)
                    break
            else:
                harmless = given
        return run(arrays)

    return checked if places else run


def with_number_checks(run: Runner, graph: Graph, names: Mapping[int, str]) -> Runner:
    """Return `run`, with checks of the Python numbers that `names` has by their places."""
    numbers = _OnNumbers(graph, list(names))
    return _with_power_checks(_with_range_checks(run, numbers, names), numbers)
