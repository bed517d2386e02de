"""Scattered products of complex numbers. Every other scatter is fused, one plane at a time."""

from __future__ import annotations

from tensmith.frontend import sizes
from tensmith.lowering.codegen.builder import Buffer, Builder, Index
from tensmith.lowering.codegen.rules import kernel_rule


@kernel_rule("scatter")
def scatter(k: Builder, operands: list[Buffer], results: list[Buffer], *, mode: str) -> None:
    """Multiply the updates in, in order, and drop those out of range."""
    assert mode == "mul"
    (x, updates, *indices), [result] = operands, results
    with k.loop(k.size(sizes.product(x.sizes))) as i:
        result.pointer[i] = x.pointer[i]
    width = k.size(sizes.product(x.sizes[len(indices) :]))
    with k.loop(k.size(sizes.product(indices[0].sizes))) as row:
        within, place = k.value(True), list[Index]()
        for index, size in zip(indices, x.shape, strict=False):
            place.append(index.pointer[row])
            within &= (place[-1] >= 0) & (place[-1] < size)
        with k.when(within), k.loop(width) as i:
            result.at(*place)[i] *= updates.pointer[row * width + i]
