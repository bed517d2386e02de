"""Refusing a Python integer argument that does not fit the array that it meets, as NumPy does.

Its value is not in the cache key, so each call checks it against every dtype that the trace
narrows it to.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend.graph import Graph, Node, Var
from tensmith.runtime.binding import Runner
from tensmith.runtime.signature import Array

# These ask for the low bits.
_WRAPPING = ("astype", "random.")


def _narrowings(graph: Graph, places: Mapping[Var, int]) -> Iterator[tuple[int, Node]]:
    """Yield each conversion of an argument to another integer type, with the argument's place."""
    for node in graph.nodes:
        if node.primitive.name == "convert" and node.operands[0] in places:
            if node.results[0].type.dtype.kind in "iu":
                if not node.source.operation.startswith(_WRAPPING):
                    yield places[node.operands[0]], node
        # A branch may be there to guard the conversion.
        for body in node.bodies() if node.primitive.name != "cond" else ():
            operands = node.operands[len(node.operands) - len(body.inputs) :]
            pairs = list(zip(body.inputs, operands, strict=True))[: node.params.get("num_consts")]
            if inner := {var: places[operand] for var, operand in pairs if operand in places}:
                yield from _narrowings(body, inner)


def with_range_checks(run: Runner, graph: Graph, integers: Mapping[int, str]) -> Runner:
    """Return `run`, with a check of the inputs that `integers` names by their places."""
    found = _narrowings(graph, {graph.inputs[place]: place for place in integers})
    checks = {(place, node.results[0].type.dtype): node.source for place, node in found}
    limits = [(key, range(np.iinfo(key[1]).min, np.iinfo(key[1]).max + 1)) for key in checks]

    def checked(arrays: Sequence[Array]) -> list[Array]:
        for (place, dtype), allowed in limits:
            if arrays[place].item() not in allowed:
                error = DTypeError(
                    f"the input {integers[place]!r} is {arrays[place]}, which does not fit the "
                    f"{dtype} values that it meets; widen those with astype"
                )
                source = checks[place, dtype]
                error.locate(source.operation, "running", source.location)
                raise error
        return run(arrays)

    return checked if limits else run
