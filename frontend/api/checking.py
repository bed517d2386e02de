"""`check=True`: running a graph with NumPy, and saying where it went wrong.

It raises at the first index out of range, and for a NaN that reaches a result; see `nan_origins`.
It warns of a loop that `max_steps` cut short. A loop inside one of our own functions is that
function's business, and runs as a whole.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensmith.errors import CheckError, IndexingError, TensmithError
from tensmith.frontend import source
from tensmith.frontend.api.loops import STEP_LIMIT
from tensmith.frontend.api.nan_origins import Array, Birth, Births, has_nan, tagged, tags_of
from tensmith.frontend.control.checkpoint_map import map_p
from tensmith.frontend.control.scan import scan_p
from tensmith.frontend.control.while_loop import while_p
from tensmith.frontend.graph import Graph, Node, Source, Var, map_bodies
from tensmith.frontend.primitives import links
from tensmith.frontend.primitives.elementwise import and_p, scale_p
from tensmith.frontend.tracing import Primitive, interpret

Run = Callable[[Graph, Sequence[Array]], list[Array]]
# The products of the chain rule. The first two operands of each are its factors.
_CHAIN_RULE = {p.name for p in (links.link_p, links.gate_p, links.pullback_p, scale_p)}
_DOUBT = links.doubt_p.name


class _Step(NamedTuple):
    """Where a loop or a `vmap` has got to."""

    primitive: Primitive
    source: Source
    number: int


# Stands in for a body, so that a primitive's own NumPy rule hands it back to us.
_watched_p = Primitive(
    "watched",
    lambda *_, body, run: body.output_types,
    lambda *arrays, body, run: run(body, arrays),
    multiple=True,
)


def _watched(body: Graph, run: Run) -> Graph:
    inputs = [Var(type) for type in body.input_types]
    node = Node(_watched_p, inputs, {"body": body, "run": run}, body.output_types, Source())
    return Graph(inputs, [node], node.results)


_sources: weakref.WeakKeyDictionary[Graph, set[Source]] = weakref.WeakKeyDictionary()


def _has_users_code(node: Node) -> bool:
    """Tell whether a node's bodies hold operations other than the one that made the node."""
    for body in node.bodies():
        if body not in _sources:
            _sources[body] = {inner.source for inner in body.walk()}
        if not _sources[body] <= {node.source}:
            return True
    return False


def _check_indices(node: Node, operands: Sequence[Array]) -> None:
    name = node.primitive.name
    if name in ("gather", "scatter"):
        indices = operands[1 if name == "gather" else 2 :]
        windows: Sequence[int] = (1,) * len(indices)
    elif name in ("dynamic_slice", "dynamic_update_slice"):
        indices = operands[1 if name == "dynamic_slice" else 2 :]
        windows = node.params["shape"] if name == "dynamic_slice" else operands[1].shape
    else:
        return
    for index, size, window in zip(indices, operands[0].shape, windows, strict=False):
        bad = index[(index < 0) | (index > size - window)]
        if bad.size:
            # A negative index has had the size added to it, unless that left it as it was.
            shown = int(bad[0]) - size if bad[0] < 0 else int(bad[0])
            raise IndexingError(f"the index {shown} is out of range for an axis of size {size}")


def _step_numbers(loop: Node, operands: Sequence[Array]) -> Iterator[int]:
    """Number a loop's steps as they run. Those of a scan are its rows, in either direction."""
    if not loop.params.get("reverse"):
        return itertools.count()
    count = int(operands[0]) if loop.params["counted"] else loop.params["length"]
    return reversed(range(count))


def _at_index(flat: int, shape: tuple[int, ...]) -> str:
    return f" at index {tuple(map(int, np.unravel_index(flat, shape)))}" if shape else ""


def _step_lines(steps: Sequence[_Step]) -> list[str]:
    """Describe the steps of the enclosing loops, innermost first."""
    lines = []
    for where, group in itertools.groupby(steps, lambda step: step.source):
        own = list(group)
        if where.is_backward and any(step.primitive is while_p for step in own):
            # These are the stretches in which one loop is reversed. The first starts at step 0.
            if own[-1].primitive is not scan_p or any(step.number for step in own[:-1]):
                lines.append(f"in the loop at {where.location}")
                continue
            own = own[-1:]
        for step in own:
            unit, whole = ("item", "vmap") if step.primitive is map_p else ("step", "loop")
            lines.append(f"in {unit} {step.number} of the {whole} at {where.location}")
    return lines[::-1]


def _with_lines(error: TensmithError, where: Source, lines: Sequence[str]) -> TensmithError:
    error.locate(where.operation, source.current.stage, where.location)
    error.args = ("\n  ".join([error.args[0], *lines]),)
    return error


def _cause(birth: Birth, element: int) -> list[str]:
    """Say what one of a birth's NaN was made from."""
    if birth.primitive == _DOUBT:
        return ["the slope here is infinite, and a later one that depends on this result is 0"]
    if not birth.elements:
        return [f"the operands: {', '.join(birth.operands)}"] if birth.operands else []
    values = [str(x[element]) for x in birth.elements]
    if birth.primitive in _CHAIN_RULE:
        return [f"the chain rule multiplies {values[0]} by {values[1]}"]
    return [f"it is {birth.primitive}({', '.join(values)})"]


@dataclasses.dataclass(slots=True)
class _Checker:
    """One run. `steps` has the loops that are running, outermost first."""

    births: Births = dataclasses.field(default_factory=Births)
    steps: list[_Step] = dataclasses.field(default_factory=list)

    def run(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        # One call by the user makes a stretch of nodes, and what enters it is what it was given.
        call: Source | None = None
        given: dict[Var, Array] = {}

        def step(node: Node, operands: list[Array]) -> list[Array]:
            nonlocal call, given
            if node.source != call:
                call, given = node.source, {}
            for var, x in zip(node.operands, operands, strict=True):
                if var.node is None or var.node.source != call:
                    given[var] = x
            if node.primitive.runs_bodies and _has_users_code(node):
                return self._enter(node, operands)
            results = self._compute(node, operands)
            for i, x in enumerate(results):
                if has_nan(x) and not operands:
                    results[i] = tagged(x, 0)
                elif has_nan(x):
                    results[i] = self.births.follow(node, operands, x, given.values(), self.steps)
            return results

        return interpret(graph, arrays, step)

    def _compute(self, node: Node, operands: list[Array]) -> list[Array]:
        try:
            _check_indices(node, operands)
        except IndexingError as error:
            raise _with_lines(error, node.source, _step_lines(self.steps)) from None
        if node.primitive is and_p and node.source.operation == STEP_LIMIT:
            holds, has_steps_left = operands
            if (holds & ~has_steps_left).any():
                source.warn("max_steps ended this loop while its condition still held", node.source)
        return node.primitive.compute(operands, node.params)

    def _run_step(
        self, node: Node, number: int, body: Graph, arrays: Sequence[Array]
    ) -> list[Array]:
        self.steps.append(_Step(node.primitive, node.source, number))
        results = self.run(body, arrays)
        self.steps.pop()
        return results

    def _enter(self, node: Node, operands: list[Array]) -> list[Array]:
        """Run a node with bodies, and check those too."""
        if node.primitive is map_p:
            return self._run_items(node, operands)

        def watched(body: Graph) -> Graph:
            if node.primitive not in (scan_p, while_p):
                return _watched(body, self.run)
            numbers = _step_numbers(node, operands)
            return _watched(body, lambda *call: self._run_step(node, next(numbers), *call))

        return node.primitive.compute(operands, map_bodies(node.params, watched))

    def _run_items(self, node: Node, operands: list[Array]) -> list[Array]:
        """Run a `map` item by item, so that an item that has finished does not run on."""
        body, batched, size = (node.params[key] for key in ("body", "batched", "size"))
        results = [np.empty((size, *type.shape), type.dtype) for type in body.output_types]
        for item in range(size):
            own = [x[item, ...] if flag else x for x, flag in zip(operands, batched, strict=True)]
            for result, value in zip(results, self._run_step(node, item, body, own), strict=True):
                result[item] = value
        return results

    def nan_error(self, tag: int, notes: Sequence[str]) -> TensmithError:
        """Return the error for the NaN that has this tag."""
        birth = self.births.find(tag)
        element = tag - birth.first_tag
        is_derivative = birth.source.is_backward or birth.primitive in (*_CHAIN_RULE, _DOUBT)
        index = _at_index(birth.places[element], birth.shape) if birth.shape else ""
        error = CheckError(f"the {'derivative' if is_derivative else 'result'} is NaN{index}")
        lines = [*_cause(birth, element), *_step_lines(birth.context), *notes]
        return _with_lines(error, birth.source, lines)


def run_checked(graph: Graph, names: Sequence[str], arrays: Sequence[Array]) -> list[Array]:
    """Run a graph whose inputs have `names`. The results share memory with nothing."""
    checker, arrays = _Checker(), [np.asarray(x) for x in arrays]
    results = checker.run(graph, [tagged(x, 0) if has_nan(x) else x for x in arrays])
    found = [tags[tags > 0] for tags in map(tags_of, filter(has_nan, results))]
    if any(tags.size for tags in found):
        pairs = zip(names, arrays, strict=True)
        notes = [f"the argument {name} holds NaN" for name, x in pairs if has_nan(x)]
        raise checker.nan_error(int(np.concatenate(found).min()), notes)
    return [np.array(result, order="C") for result in results]
