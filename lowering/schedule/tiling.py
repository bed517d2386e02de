"""How a nest's loops run: which axis is in the vector lanes, and in what order the others go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule.bundles import find_bundles
from tensmith.lowering.schedule.expressions import Body, Expression, Output, Straddles, trace_body
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.indices import DATA, Affine
from tensmith.lowering.schedule.steps import TINY, Nest, is_at_most, typical
from tensmith.lowering.target import Target

Indexed = TypeVar("Indexed", Expression, Output)


class Tiling(NamedTuple):
    """`order` lists the axes from the outermost. `cycles` estimates one iteration's cost.

    With `across`, the vector axis runs in blocks, and that axis goes between the blocks and their
    elements: a transpose then uses whole cache lines on both sides. One iteration does
    `rows` of it.
    """

    body: Body
    order: Sequence[int]
    vector: int | None
    lanes: int
    cycles: float
    across: int | None = None
    rows: int = 1

    def step(self, axis: int) -> int:
        """Return how many places on `axis` one iteration does."""
        return self.lanes if axis == self.vector else self.rows if axis == self.across else 1

    @property
    def work(self) -> float:
        return self.cycles * math.prod(map(typical, self.body.extents.values()))


def _without(item: Indexed, axes: set[int]) -> Indexed:
    terms = tuple(term for term in item.place.terms if term[0] not in axes)
    return item._replace(place=Affine(item.place.constant, terms))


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
        keys = [key for key, _ in expression.place.terms]
        inputs = [*expression.operands, *(key - DATA for key in keys if key >= DATA)]
        found[number] = frozenset(k for k in keys if k < DATA).union(*(found[i] for i in inputs))
    return found


class Access:
    """How the lanes of `axis` meet memory. `loads` and `stores` are the bundles, by number."""

    def __init__(self, body: Body, axis: int | None, width: int) -> None:
        self.axis, self.varies = axis, dependence(body)
        loads = [(n, e.detail, e.place) for n, e in body.expressions.items() if e.name == "load"]
        stores = [(n, o.target, o.place) for n, o in enumerate(body.outputs) if o.kind == "store"]
        self.loads, self.stores = (
            find_bundles((item for item in items if self.is_apart(item[2])), max(width, 4))
            for items in (loads, stores)
        )

    def looks_up(self, index: Affine) -> bool:
        """Tell whether each lane has an index of its own that comes from data."""
        return any(key >= DATA and self.axis in self.varies[key - DATA] for key, _ in index.terms)

    def stride(self, index: Affine) -> Size:
        return 0 if self.axis is None else index.coefficient(self.axis)

    def is_apart(self, index: Affine) -> bool:
        return self.looks_up(index) or self.stride(index) not in (-1, 0, 1)


def _cycles(body: Body, axis: int | None, width: int) -> float:
    """Estimate an iteration's cost with `axis` in the lanes, or with none."""
    length = 1 if axis is None else max(typical(body.extents[axis]), 1)
    lanes, access = min(length, width), Access(body, axis, width)
    loads, stores = (
        {n: len(b) for b in found for n in b} for found in (access.loads, access.stores)
    )

    def move(index: Affine, bundled: int | None) -> float:
        if not access.is_apart(index):
            return 0.5 + (access.stride(index) == -1)
        if access.looks_up(index):
            return lanes / (bundled or 1) + bool(bundled)
        if bundled and access.stride(index) == bundled or access.stride(index) == 2:
            return 1.2
        return 1 + 0.5 * lanes / bundled if bundled else 0.6 * lanes

    inside, outside = 0.5, 0.0
    for number, item in body.expressions.items():
        if item.name == "load":
            cost = move(item.place, loads.get(number))
        else:
            free = item.name in ("constant", "index")
            cost = 0 if free else elementwise.cost(item.name) * (1 if item.name == "div" else 0.7)
        if axis in access.varies[number] or axis is None:
            inside += cost
        else:
            outside += cost
    for number, out in enumerate(body.outputs):
        if out.kind != "reduce":
            inside += 2 * move(out.place, stores.get(number))
        else:
            inside, outside = inside + 1, outside + 4 * (axis in body.reduced)
    return (inside * -(-length // width) + outside + 2 * (axis is not None)) / length


def _repeated(body: Body, axis: int, copies: int) -> Body:
    """Make one iteration do `copies` neighbouring places on `axis`."""
    span = max(body.expressions) + 1

    def moved(index: Affine, copy: int) -> Affine:
        terms = tuple((key + copy * span * (key >= DATA), scale) for key, scale in index.terms)
        return Affine(index.constant + copy * index.coefficient(axis), terms)

    expressions = {
        number + copy * span: item._replace(
            operands=tuple(n + copy * span for n in item.operands), place=moved(item.place, copy)
        )
        for copy in range(copies)
        for number, item in body.expressions.items()
    }
    outputs = [
        out._replace(value=out.value + copy * span, place=moved(out.place, copy))
        for copy in range(copies)
        for out in body.outputs
    ]
    return Body(body.extents, body.reduced, expressions, outputs)


def _strides(body: Body) -> list[Affine]:
    """List the indices into the larger arrays, which decide how caches are used."""
    accesses = [(e.detail, e.place) for e in body.expressions.values() if e.name == "load"]
    accesses += [(out.target, out.place) for out in body.outputs]
    size = [typical(var.type.size) for var, _ in accesses]
    return [index for (_, index), s in zip(accesses, size, strict=True) if 4 * s >= max(size)]


def _adds_windows(out: Output) -> bool:
    """Tell a scattered sum whose places overlap, and follow from the loop counters alone."""
    scales = [scale for _, scale in out.place.terms]
    affine = all(key < DATA for key, _ in out.place.terms)
    return out.op == "add" and affine and scales.count(1) + scales.count(-1) == len(scales) > 1


def tile(body: Body, target: Target) -> Tiling:
    """Choose the cheapest way to run `body`."""
    body = _coalesced(body)
    axes = list(body.extents)
    counted = [e.dtype.itemsize for e in body.expressions.values() if e.name != "index"]
    floats = [e.dtype.itemsize for e in body.expressions.values() if e.dtype.kind == "f"]
    width = target.vector_bytes // max(floats or counted or [8])
    ordered = any(out.kind == "scatter" for out in body.outputs)
    if ordered and all(map(_adds_windows, body.outputs)):
        # Along a short axis, each vector would wait for the overlapping stores before it.
        moving = {axis for out in body.outputs for axis, _ in out.place.terms}
        axes.sort(key=lambda axis: typical(body.extents[axis]) * (axis in moving))
    choices: list[int | None] = [*reversed(axes[-1:] if ordered else axes)] or [None]
    vector = min(choices, key=lambda axis: _cycles(body, axis, width))
    cycles = _cycles(body, vector, width)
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
    extent, outer = body.extents[vector], order[-2] if len(order) > 1 else None
    if not (body.reduced or ordered) and outer is not None and typical(extent) >= 2 * width:
        if any(stride(i, vector) > 8 and stride(i, outer) == 1 for i in large):
            square = len(body.expressions) <= 16 and sizes.known(width, body.extents[outer])
            rows = width if square and isinstance(body.extents[outer], int) and width <= 8 else 1
            return Tiling(_repeated(body, outer, rows), order, vector, width, cycles, outer, rows)
    # Wider vectors are several registers: they hide latency, and a loop's overhead.
    costly = sum(elementwise.is_costly(item.name) for item in body.expressions.values())
    light = (cycles * width - 0.7 * elementwise.COSTLY * costly) / (1 if body.reduced else 2)
    access = Access(body, vector, width)
    if ordered and len(body.expressions) <= 32 and not costly:
        if any(access.looks_up(out.place) for out in body.outputs):
            # Taking the lanes apart again costs more than so little arithmetic saves.
            return Tiling(body, order, vector, 1, cycles)
    apart = any(map(access.is_apart, body.indices()))
    if ordered or light > elementwise.COSTLY or costly > 2 or costly and typical(extent) < 64:
        factor = 1
    else:
        factor = 1 if apart else 4 if body.reduced and light < 8 and not costly else 2
    lanes = min(width * factor, max(extent, 1)) if isinstance(extent, int) else width * factor
    return Tiling(body, order, vector, lanes, cycles)


def tile_region(
    fusion: Fusion, nest: Nest, region: Mapping[int, tuple[int, int]], target: Target
) -> Tiling:
    """Tile a region of a nest, with its short axes unrolled if that is needed or cheaper."""
    short = [axis for axis in nest.short_axes() if nest.shape[axis] != 1]
    unrolled = tile(trace_body(fusion, nest, region, short), target)
    if not short:
        return unrolled
    if is_at_most(sizes.product(nest.shape), TINY) and nest.shape[-1] % 4:
        # Odd little arrays live best as scalars, unless their lanes can share a long function.
        names = {expression.name for expression in unrolled.body.expressions.values()}
        if not any(map(elementwise.is_costly, names)):
            return unrolled
    try:
        plain = tile(trace_body(fusion, nest, region, []), target)
    except Straddles:
        return unrolled
    return min(plain, unrolled, key=lambda tiling: tiling.work)
