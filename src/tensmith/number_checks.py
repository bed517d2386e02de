"""What a jitted function checks of its Python numbers before each call.

Their values are not in the cache key, and Python's arithmetic on them is not always an array's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import source
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.ops.python_integers import WRAPPING_OPERATIONS
from tensmith.frontend.tracing import constant_p
from tensmith.runtime.binding import Runner
from tensmith.runtime.signature import Array

# difference(result, *operands) returns a warning if Python's result is not ours, and else None.
Difference = Callable[..., str | None]
# Arithmetic with a smaller constant, as in `2 * n` or `n // 2`, is common, and not worth a test.
_SMALL_CONSTANT = 1 << 16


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


def _complex_power(result: Array, base: Array, _: Array | None = None) -> str | None:
    if base < 0 and np.isnan(result):
        return (
            f"a fractional power of {base} is complex in Python, and NaN when compiled; write "
            "(x + 0j) ** p for the former, or np.power for the latter"
        )
    return None


def _past_64_bits(symbol: str, exact: Callable[[int, int], int]) -> Difference:
    def difference(result: Array, a: Array, b: Array) -> str | None:
        if exact(int(a), int(b)) == int(result):
            return None
        return (
            f"{a} {symbol} {b} is no 64-bit integer, and wraps when compiled; make one of them a "
            "float, or the arguments static"
        )

    return difference


def _zero_divisor(_: Array, a: Array, b: Array) -> str | None:
    return None if b else f"dividing {a} by 0 raises in Python, and gives 0 when compiled"


# By the primitive and the kind of its result: Python's operator, and how the two may differ.
_DIFFERENCES: dict[tuple[str, str], tuple[str, Difference]] = {
    ("pow", "f"): ("**", _complex_power),
    ("sqrt", "f"): ("**", _complex_power),
    ("mul", "i"): ("*", _past_64_bits("*", operator.mul)),
    # Any count past 64 wraps, and Python would take long over a huge one.
    ("shift_left", "i"): ("<<", _past_64_bits("<<", lambda a, b: a << min(abs(b), 64))),
    ("floor_divide", "i"): ("//", _zero_divisor),
    ("remainder", "i"): ("%", _zero_divisor),
}


def _difference(numbers: _OnNumbers, node: Node) -> Difference | None:
    """Return the test for a node that is one of Python's operators, if it needs one."""
    dtype = node.results[0].type.dtype
    symbol, test = _DIFFERENCES.get((node.primitive.name, dtype.kind), ("", None))
    if node.source.operation.rstrip("=") != f"operator {symbol}":
        return None
    if dtype.kind == "f":
        return test
    # Either factor of a product counts, but of a shift or a division only the second operand.
    operands = numbers.operands(node)[0 if symbol == "*" else 1 :]
    makers = [var.node for var in operands if var.node]
    constants = [maker.params["value"] for maker in makers if maker.primitive is constant_p]
    has_small_constant = any(0 < abs(x) < _SMALL_CONSTANT for x in constants)
    return test if dtype == np.int64 and not has_small_constant else None


def _with_arithmetic_checks(run: Runner, numbers: _OnNumbers) -> Runner:
    """Warn where Python's arithmetic on the arguments gives what ours does not.

    A check in the code would keep the loops around it from threads.
    """
    tests = {node: test for node in numbers.nodes if (test := _difference(numbers, node))}
    nodes = numbers.needed_for(list(tests))
    read = {var for node in nodes for var in numbers.operands(node)}
    places = {var: place for var, place in numbers.places.items() if var in read}
    # The last arguments that gave no warning. A call with the same ones is not tested again.
    harmless: list[Any] = []

    def checked(arrays: Sequence[Array]) -> list[Array]:
        nonlocal harmless
        if (given := [arrays[place].item() for place in places.values()]) != harmless:
            values = {var: arrays[place] for var, place in places.items()}
            for node in nodes:
                operands = [values[var] for var in numbers.operands(node)]
                [result] = node.primitive.compute(operands, node.params)
                values[node.results[0]] = result
                if node in tests and (message := tests[node](result, *operands)):
                    source.warn(message, node.source)
                    break
            else:
                harmless = given
        return run(arrays)

    return checked if places else run


def with_number_checks(run: Runner, graph: Graph, names: Mapping[int, str]) -> Runner:
    """Return `run`, with checks of the Python numbers that `names` has by their places."""
    numbers = _OnNumbers(graph.pruned(), list(names))
    return _with_arithmetic_checks(_with_range_checks(run, numbers, names), numbers)
