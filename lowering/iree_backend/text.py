"""The StableHLO that IREE is given, in the forms that it takes, with a dispatch for each kernel.

An effect's kernel reaches Python through the monitor (see `runtime/abi.py`), which here is a global
tensor. Loading and storing it keeps the effects in order, and an assertion on it stops the call.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tensmith.frontend.graph import Graph, Node, Source, Type
from tensmith.lowering.iree.interface import EXECUTABLE, Export
from tensmith.lowering.iree_backend.legalise import stand_in_p
from tensmith.lowering.stablehlo.spelling import quoted
from tensmith.lowering.stablehlo.write.combining import sorted_together
from tensmith.lowering.stablehlo.write.forms import DECOMPOSITIONS, Rule
from tensmith.lowering.stablehlo.write.module import ModuleWriter
from tensmith.lowering.stablehlo.write.text import Tensor, names, spell
from tensmith.runtime import abi
from tensmith.runtime.tensor_calls import SET_MONITOR, STOPPED_MESSAGE

_MONITOR = Type([abi.MONITOR], np.int64)
MONITOR_TEXT = f"""util.global private mutable @__monitor = dense<0> : {spell(_MONITOR)}
func.func @{SET_MONITOR}(%words: {spell(_MONITOR)}) {{
  %own = flow.tensor.clone %words : {spell(_MONITOR)}
  util.global.store %own, @__monitor : {spell(_MONITOR)}
  return
}}"""


def _signed(x: Tensor) -> Tensor:
    return x.view(f"i{x.dtype.itemsize}") if x.dtype.kind == "u" else x


class IreeWriter(ModuleWriter):
    """Writes no composite. `kernel(graph)` gives an export, and the bytes of scratch it needs."""

    def __init__(self, kernel: Callable[[Graph], tuple[Export, int]]) -> None:
        super().__init__()
        self._kernel = kernel

    def public(self, name: str, graph: Graph) -> None:
        """Write a function that any IREE runtime can call."""

        def body(*inputs: Tensor) -> list[Tensor]:
            # IREE returns an input under the caller's handle, and then updates that in place.
            hidden = [self.op("optimization_barrier", [x], x.type) for x in inputs]
            return self.graph(graph, hidden)

        self.function("main", graph.input_types, body, graph)
        self.functions[-1] = self.functions[-1].replace("@main", f"@{quoted(name)}", 1)

    def locate(self, source: Source) -> str:
        return ""

    def node(self, node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        name = node.primitive.name
        if node.primitive is stand_in_p:
            return self._dispatch(node.params["kernel"], operands)
        if name in _FORMS and 0 not in node.results[0].type.shape:
            return self.composite(node, operands, _FORMS[name])
        return super().node(node, operands)

    def composite(self, node: Node, operands: Sequence[Tensor], rule: Rule) -> list[Tensor]:
        return self.decompose(rule, node, operands)

    def call(self, graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        return self.graph(graph, operands)

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[Type],
        regions: Sequence[str] = (),
        /,
        **attributes: str,
    ) -> list[Tensor]:
        """IREE updates what leaves a loop or a branch in place, so that is copied first.

        It may be a value from outside that is still needed, as after a loop of no steps.
        """
        results = super().ops(name, operands, types, regions, **attributes)
        return list(map(self._copied, results)) if name in ("while", "case") else results

    def _copied(self, x: Tensor) -> Tensor:
        """IREE would drop a clone here. It cannot drop a choice whose condition it does not see."""
        if 0 in x.shape:
            return x
        always = self.constant(True)
        hidden = self.op("optimization_barrier", [always], always.type)
        return hidden.broadcast(x.shape, ()).choose(x, self.full(x.type, 0))

    def barrier(self, x: Tensor) -> Tensor:
        """IREE does not see that a barrier's result is its operand, and updates either in place.

        A clone keeps operations apart just as well, and is dropped where no copy is needed.
        """
        if 0 in x.shape:
            return x
        signed = _signed(x)
        (copy,) = self.define(f"flow.tensor.clone {signed.name} : {signed.spelt}", [signed.type])
        return copy.view(x.dtype)

    def reverse(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """IREE reverses only signed integers, and cannot fuse a reversal with a strided slice."""
        return super().reverse(_signed(x).barrier(), axes).barrier().view(x.dtype)

    def _dispatch(self, kernel: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        export, scratch = self._kernel(kernel)
        types = [*kernel.output_types, Type([scratch], np.int8)]
        results = list(map(spell, types))
        if kernel.has_effect:
            (monitor,) = self.define(f"util.global.load @__monitor : {spell(_MONITOR)}", [_MONITOR])
            operands, types = [*operands, monitor], [*types, _MONITOR]
            results.append(monitor.name)
        taken = ", ".join(x.spelt for x in operands)
        made = self.define(
            f"flow.dispatch @{EXECUTABLE}::@native::@{export.name}({names(operands)}) : "
            f"({taken}) -> ({', '.join(results)})",
            types,
        )
        if kernel.has_effect:
            self._stop_if_asked(made[-1])
        return made[: len(kernel.outputs)]

    def _stop_if_asked(self, monitor: Tensor) -> None:
        place, word, zero, going = (f"%{n}" for n in itertools.islice(self.numbers, 4))
        for line in (
            f"util.global.store {monitor.name}, @__monitor : {monitor.spelt}",
            f"{place} = arith.constant {abi.MONITOR + abi.STOPPED} : index",
            f"{word} = tensor.extract {monitor.name}[{place}] : {monitor.spelt}",
            f"{zero} = arith.constant 0 : i64",
            f"{going} = arith.cmpi eq, {word}, {zero} : i64",
            f"cf.assert {going}, {quoted(STOPPED_MESSAGE)}",
        ):
            self.define(line, [])


def _sorted(x: Tensor, descending: bool) -> list[Tensor]:
    """IREE's stable sort is quadratic without an iota, and keeps an unused result on the stack."""
    both = sorted_together([x, x.writer.iota(x.shape, len(x.shape) - 1)], descending)
    kept = x.writer.ops("optimization_barrier", both, [each.type for each in both])
    return [each.barrier() for each in kept]


_FORMS: dict[str, Rule] = {
    # IREE checks no index. These decompositions keep them all in range. Nor can it fuse
    # a gather with the slice that it reads.
    "gather": lambda w, result, x, *at: DECOMPOSITIONS["gather"](w, result, x.barrier(), *at),
    "scatter": DECOMPOSITIONS["scatter"],
    "sort": lambda w, result, x, *, descending: _sorted(x, descending)[0],
    "argsort": lambda w, result, x, *, descending: _sorted(x, descending)[1],
    "true_places": lambda w, result, mask: _sorted(mask, True)[1],
}
