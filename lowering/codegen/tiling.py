"""How a nest's loops run: which axis is in the vector lanes, and in what order the others go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from tensmith.frontend import sizes
from tensmith.lowering.codegen import elements
from tensmith.lowering.codegen.expressions import Body, Expression, Output, trace_body
from tensmith.lowering.codegen.fusion import Fusion
from tensmith.lowering.codegen.indices import DATA, Affine
from tensmith.lowering.codegen.steps import TINY, Nest, is_at_most, typical
from tensmith.lowering.target import Target

Indexed = TypeVar("Indexed", Expression, Output)


class Tiling(NamedTuple):
    """`order` lists the axes from the outermost. `cycles` estimates one iteration's cost.

    With `across`, the vector axis runs in blocks, and that axis goes between the blocks and their
    elements: a transpose then uses whole cache lines on both sides.
    """

    body: Body
    order: Sequence[int]
    vector: int | None
    lanes: int
    cycles: float
    across: int | None = None

    @property
    def work(self) -> float:
        return self.cycles * math.prod(map(typical, self.body.extents.values()))


def _without(item: Indexed, axes: set[int]) -> Indexed:
    terms = tuple(term for term in item.index.terms if term[0] not in axes)
    return item._replace(index=Affine(item.index.constant, terms))


def _coalesced(body: Body) -> Body:
    """Join neighbouring axes that every index treats as one."""
    extents = {axis: size for axis, size in body.extents.items() if size != 1}
    gone, scales = set(body.extents) - set(extents), [dict(i.terms) for i in body.indices()]
    for outer, inner in itertools.pairwise(list(extents)):
        joins = all(s.get(outer, 0) == s.get(inner, 0) * body.extents[inner] for s in scales)
        if joins and (outer in body.reduced) == (inner in body.reduced):
            extents[inner] *= extents.pop(outer)
            gone.add(outer)
    if not gone:
        return body
    expressions = {number: _without(item, gone) for number, item in body.expressions.items()}
    return Body(
        extents, body.reduced - gone, expressions, [_without(o, gone) for o in body.outputs]
    )


def dependence(body: Body) -> dict[int, frozenset[int]]:
    """Return the loop axes that each expression changes with."""
    found: dict[int, frozenset[int]] = {}
    for number, expression in body.expressions.items():
        keys = [key for key, _ in expression.index.terms]
        inputs = [*expression.operands, *(key - DATA for key in keys if key >= DATA)]
        found[number] = frozenset(k for k in keys if k < DATA).union(*(found[i] for i in inputs))
    return found


def interleaved(outputs: Sequence[Output], axis: int | None) -> list[list[Output]]:
    """Group the stores that together fill a contiguous run, as a complex number's parts do."""
    groups: dict[object, list[Output]] = {}
    for i, out in enumerate(outputs):
        stride = 0 if axis is None else out.index.coefficient(axis)
        fits = out.kind == "store" and isinstance(stride, int) and 1 < stride <= 4
        groups.setdefault((out.target, out.index.terms) if fits else i, []).append(out)
    found = []
    for group in groups.values():
        gaps = [out.index.constant - group[0].index.constant for out in group]
        stride = 0 if axis is None else group[0].index.coefficient(axis)
        whole = gaps == list(range(len(group))) and stride == len(group)
        found += [group] if whole else [[out] for out in group]
    return found


def _cycles(
    body: Body, axis: int | None, width: int, varies: Mapping[int, frozenset[int]]
) -> float:
    """Estimate an iteration's cost with `axis` in the lanes, or with none."""
    length = 1 if axis is None else max(typical(body.extents[axis]), 1)
    lanes = min(length, width)

    def access(index: Affine, each: float) -> float:
        stride = 0 if axis is None else index.coefficient(axis)
        if any(key >= DATA and axis in varies[key - DATA] for key, _ in index.terms):
            return 1.5 * each * lanes
        return 0.5 if stride in (0, 1) else 1.5 if stride in (-1, 2) else each * lanes

    inside, outside = 0.5, 0.0
    for number, item in body.expressions.items():
        if item.name == "load":
            cost = access(item.index, 0.6)
        else:
            free = item.name in ("constant", "index")
            cost = 0 if free else elements.cost(item.name) * (1 if item.name == "div" else 0.7)
        if axis in varies[number] or axis is None:
            inside += cost
        else:
            outside += cost
    for first, *others in interleaved(body.outputs, axis):
        if first.kind != "reduce":
            inside += 2 * (1 + len(others)) if others else 2 * access(first.index, 0.7)
        else:
            inside, outside = inside + 1, outside + 4 * (axis in body.reduced)
    return (inside * -(-length // width) + outside + 2 * (axis is not None)) / length


def _strides(body: Body) -> list[Affine]:
    """List the indices into the larger arrays, which decide how caches are used."""
    accesses = [(e.detail, e.index) for e in body.expressions.values() if e.name == "load"]
    accesses += [(out.target, out.index) for out in body.outputs]
    size = [typical(var.type.size) for var, _ in accesses]
    return [index for (_, index), s in zip(accesses, size, strict=True) if 4 * s >= max(size)]


def tile(body: Body, target: Target) -> Tiling:
    """Choose the cheapest way to run `body`."""
    body = _coalesced(body)
    varies, axes = dependence(body), list(body.extents)
    counted = [e.dtype.itemsize for e in body.expressions.values() if e.name != "index"]
    floats = [e.dtype.itemsize for e in body.expressions.values() if e.dtype.kind == "f"]
    width = target.vector_bytes // max(floats or counted or [8])
    ordered = any(out.kind == "scatter" for out in body.outputs)
    choices: list[int | None] = [*reversed(axes[-1:] if ordered else axes)] or [None]
    vector = min(choices, key=lambda axis: _cycles(body, axis, width, varies))
    cycles = _cycles(body, vector, width, varies)
    if vector is None:
        return Tiling(body, [], None, 1, cycles)
    large = _strides(body)

    def stride(index: Affine, axis: int) -> int:
        scale = index.coefficient(axis)
        return abs(scale) if isinstance(scale, int) else typical(scale)

    def rank(axis: int) -> tuple[bool, bool, float]:
        steps = [step for index in large if (step := stride(index, axis))]
        return axis in body.reduced, axis == vector, -min(steps, default=0)

    order = axes if ordered else sorted(axes, key=rank)
    # Wider vectors are several registers: they hide a sum's latency, and a loop's overhead.
    light = cycles * width / (1 if body.reduced else 2)
    factor = 1 if ordered or light > elements.COSTLY else 4 if body.reduced and light < 8 else 2
    extent = body.extents[vector]
    lanes = min(width * factor, max(extent, 1)) if isinstance(extent, int) else width * factor
    across = None
    if not (body.reduced or ordered) and len(order) > 1 and typical(extent) > 32:
        if any(stride(i, vector) > 8 and stride(i, order[-2]) == 1 for i in large):
            across = order[-2]
    return Tiling(body, order, vector, lanes, cycles, across)


def tile_region(
    fusion: Fusion, nest: Nest, region: Mapping[int, tuple[int, int]], target: Target
) -> Tiling:
    """Tile a region of a nest, with its short axes unrolled if that is needed or cheaper."""
    short = [axis for axis in nest.short_axes() if nest.shape[axis] != 1]
    unrolled = tile(trace_body(fusion, nest, region, short), target)
    if nest.must_unroll or not short:
        return unrolled
    if is_at_most(sizes.product(nest.shape), TINY) and nest.shape[-1] % 4:
        # Odd little arrays live best as scalars, unless their lanes can share a long function.
        names = {expression.name for expression in unrolled.body.expressions.values()}
        if not any(map(elements.is_costly, names)):
            return unrolled
    plain = tile(trace_body(fusion, nest, region, []), target)
    return min(plain, unrolled, key=lambda tiling: tiling.work)
