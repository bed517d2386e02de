"""The positions at which a mask is true."""

from __future__ import annotations

from tensmith.lowering.codegen.builder import Buffer, Builder
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.codegen.values import INDEX

# So many of a mask's elements are tested at once, which passes quickly over a sparse one.
_WORD = 8


@kernel_rule("true_places")
def true_places(k: Builder, operands: list[Buffer], results: list[Buffer]) -> None:
    """Each position is written, and kept by moving on if it is true, so that nothing branches."""
    mask, places = operands[0].batched(1), results[0].batched(1)
    length = mask.shape[1]
    whole = length - length % _WORD
    with k.loop(mask.shape[0]) as row:
        found = k.variable(0)
        with k.loop(0, whole, _WORD) as first:
            with k.when(mask.load(row, first, lanes=_WORD).any()):
                for lane in range(_WORD):
                    places[row, found.value] = first + lane
                    found.value += mask[row, first + lane].astype(INDEX)
        with k.loop(whole, length) as i:
            places[row, found.value] = i
            found.value += mask[row, i].astype(INDEX)
