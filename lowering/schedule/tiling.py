"""How a nest's loops run: which axis is in the vector lanes, and in what order the others go."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

from tensmith.frontend import sizes
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.access import Access
from tensmith.lowering.schedule.bodies import Straddles, trace_body
from tensmith.lowering.schedule.expressions import (
    Apply,
    Body,
    Load,
    Output,
    Position,
    Reduce,
    Scatter,
    inputs_of,
)
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.groups import Group, Region
from tensmith.lowering.schedule.heuristics import is_at_most
from tensmith.lowering.schedule.indices import Affine, Indirect
from tensmith.lowering.schedule.ir import Tiling
from tensmith.lowering.target import Target


def tile_region(fusion: Fusion, group: Group, region: Region, target: Target) -> Tiling:
    """Tile a region of a group, with its short axes unrolled if that is needed or cheaper."""
    short = [axis for axis in group.short_axes() if group.shape[axis] != 1]
    unrolled = tile(trace_body(fusion, group, region, short), target)
    if not short:
        return unrolled
    # A tiny array that fills no whole vectors is quickest as scalars. A long function is the
    # exception: in a vector, all elements share one call of it.
    is_ragged = group.is_tiny and group.shape[-1] % heuristics.SHORT_VECTOR != 0
    if is_ragged and not _long_functions(unrolled.body):
        return unrolled
    try:
        looped = tile(trace_body(fusion, group, region, []), target)
    except Straddles:
        return unrolled
    return min(looped, unrolled, key=nest_cycles)


def untiled(body: Body) -> Tiling:
    """Run `body` one element at a time, with its axes in their own order but the reduced last."""
    order = sorted(body.extents, key=lambda axis: axis in body.reduced)
    return Tiling(body, order, None, 1, Access(body, None, 1).cycles())


def nest_cycles(tiling: Tiling) -> float:
    return tiling.cycles * math.prod(map(estimated_size, tiling.body.extents.values()))


def tile(body: Body, target: Target) -> Tiling:
    """Choose the cheapest way to run `body`."""
    body = _coalesced(body)
    if not body.extents:
        return untiled(body)
    width = lanes_in_a_register(body, target)
    if body.scatters:
        return _tile_scatter(body, width)
    accesses = [Access(body, axis, width) for axis in reversed(list(body.extents))]
    access, cycles = min(((own, own.cycles()) for own in accesses), key=lambda pair: pair[1])
    vector = access.axis
    assert vector is not None
    offsets = _offsets_in_large_arrays(body)
    order = _loop_order(body, vector, offsets)
    if _is_transpose(body, order, width, offsets):
        return _tile_transpose(Tiling(body, order, vector, width, cycles))
    if _sweeps_past_cache(access, offsets, target):
        order.sort(key=lambda axis: -max(_distance(offset, axis) for offset in offsets))
    lanes = _fitted(width * _registers_per_iteration(access, cycles), body, vector)
    tiling = Tiling(body, order, vector, lanes, cycles)
    across = _axis_that_shares_loads(tiling)
    return tiling if across is None else _with_shared_loads(tiling, across, width, target)


def _coalesced(body: Body) -> Body:
    """Drop the axes of length 1, and join neighbouring axes that every index treats as one."""
    extents = {axis: size for axis, size in body.extents.items() if size != 1}
    scales = [dict(offset.terms) for offset in body.offsets() if offset.terms]
    for outer, inner in itertools.pairwise(list(extents)):
        follows = all(
            own.get(outer, 0) == own.get(inner, 0) * body.extents[inner] for own in scales
        )
        if follows and (outer in body.reduced) == (inner in body.reduced):
            extents[inner] *= extents.pop(outer)
    if len(extents) == len(body.extents):
        return body

    def on_kept_axes(offset: Affine) -> Affine:
        return offset._replace(terms=tuple(term for term in offset.terms if term[0] in extents))

    reduced = body.reduced.intersection(extents)
    return dataclasses.replace(body.with_offsets(on_kept_axes), extents=extents, reduced=reduced)


def lanes_in_a_register(body: Body, target: Target) -> int:
    """Count the lanes by the widest float, or else by the widest number that is not an index."""
    dtypes = [item.dtype for item in body.expressions.values() if not isinstance(item, Position)]
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return target.vector_bytes // max((dtype.itemsize for dtype in floats or dtypes), default=8)


def _long_functions(body: Body) -> int:
    return sum(map(elementwise.is_costly, body.operations()))


def _fitted(lanes: int, body: Body, vector: int) -> int:
    extent = body.extents[vector]
    return min(lanes, max(extent, 1)) if isinstance(extent, int) else lanes


def _registers_per_iteration(access: Access, cycles: float) -> int:
    body, vector = access.body, access.axis
    assert vector is not None
    functions = _long_functions(body)
    arithmetic = cycles * access.width - heuristics.OVERLAP * elementwise.COSTLY * functions
    # A reduction has its accumulators to keep in registers as well.
    is_heavy = arithmetic > elementwise.COSTLY * (1 if body.reduced else 2)
    is_short = estimated_size(body.extents[vector]) < heuristics.LEAST_WIDE_FUNCTION_AXIS
    if is_heavy or functions > (0 if is_short else heuristics.MOST_WIDE_FUNCTIONS):
        return 1
    offsets = body.offsets()
    if body.reduced and vector not in body.reduced:
        # Only what moves inside the loops of the reduction counts.
        offsets = [x for x in offsets if x.indirect or body.reduced.intersection(dict(x.terms))]
    if any(map(access.is_apart, offsets)):
        return 1
    if body.reduced and not functions and arithmetic < heuristics.LIGHT_REDUCTION_CYCLES:
        return heuristics.REGISTERS_PER_LIGHT_REDUCTION
    return heuristics.REGISTERS_PER_ITERATION


# The order of the loops


def _offsets_in_large_arrays(body: Body) -> list[Affine]:
    """List the offsets that decide how the caches are used."""
    sized = [(item.offset, estimated_size(item.array.type.size)) for item in body.accesses()]
    largest = max(size for _, size in sized)
    return [offset for offset, size in sized if heuristics.LARGE_ARRAY_SHARE * size >= largest]


def _distance(offset: Affine, axis: int) -> int:
    """Estimate how many elements one step along `axis` moves."""
    return abs(estimated_size(offset.coefficient(axis)))


def _loop_order(body: Body, vector: int, offsets: Sequence[Affine]) -> list[int]:
    """Put the reduced axes inside the others; among each kind, the smallest steps innermost.

    The vector axis is the innermost of its kind. But where a reduction loads the same vectors all
    along another axis, as a table of all pairs does, that goes inside, and finds them in the cache.
    """
    vector_loads = [x.offset for x in body.loads().values() if x.offset.coefficient(vector) != 0]
    may_reuse = bool(body.reduced and vector_loads) and vector not in body.reduced

    def depth(axis: int) -> tuple[bool, bool, bool, int]:
        is_reduced = axis in body.reduced
        is_constant = all(x.coefficient(axis) == 0 and not x.indirect for x in vector_loads)
        reuses = may_reuse and not is_reduced and is_constant
        distances = [distance for offset in offsets if (distance := _distance(offset, axis))]
        return is_reduced, reuses, axis == vector, -min(distances, default=0)

    return sorted(body.extents, key=depth)


def _sweeps_past_cache(access: Access, offsets: Sequence[Affine], target: Target) -> bool:
    """Tell whether the vector loop, if it is innermost, uses a little of each of too many lines.

    The loops around it would then fetch those lines again and again, so they had better go inside.
    """
    body, vector = access.body, access.axis
    assert vector is not None
    distances = [distance for offset in offsets if (distance := _distance(offset, vector))]
    if body.reduced or min(distances, default=1) == 1:
        return False
    item_bytes = max(item.array.type.dtype.itemsize for item in body.accesses())
    swept = estimated_size(body.extents[vector]) * max(distances) * item_bytes
    return swept > target.l1_bytes


# Transposes


def _is_transpose(body: Body, order: Sequence[int], width: int, offsets: Sequence[Affine]) -> bool:
    """Tell whether a large array is contiguous along the loop around the vectors only."""
    if body.reduced or len(order) < 2:
        return False
    outer, vector = order[-2:]
    return estimated_size(body.extents[vector]) >= 2 * width and any(
        _distance(offset, vector) > heuristics.CACHE_LINE_ELEMENTS and _distance(offset, outer) == 1
        for offset in offsets
    )


def _tile_transpose(plain: Tiling) -> Tiling:
    body, across, side = plain.body, plain.order[-2], plain.lanes
    extent = body.extents[across]
    in_squares = (
        len(body.expressions) <= heuristics.MOST_SQUARE_EXPRESSIONS
        and side <= heuristics.MOST_SQUARE_SIDE
        and not is_at_most(extent, side - 1)
        and not sizes.names([extent])
        and body.may_repeat
    )
    rows = side if in_squares else 1
    block = max(heuristics.TRANSPOSE_BLOCK, plain.lanes)
    return plain._replace(body=_repeated(body, across, rows), across=across, rows=rows, block=block)


# Several rows in one iteration


def reuses_loads(body: Body) -> bool:
    """Tell whether a body is a reduction that loads every element many times."""
    if not body.reduced:
        return False
    terms = math.prod(map(estimated_size, body.extents.values()))
    changing = body.varying_with(body.extents)
    reads = [_elements_read(body, load, changing) for load in body.loads().values()]
    return terms >= heuristics.LEAST_REUSE * max(reads, default=terms)


def _elements_read(body: Body, load: Load, changing: set[int]) -> int:
    is_looked_up = not changing.isdisjoint(inputs_of(load))
    axes = body.extents if is_looked_up else dict(load.offset.terms)
    places = math.prod(estimated_size(body.extents[axis]) for axis in axes)
    return min(places, estimated_size(load.array.type.size))


def _axis_that_shares_loads(tiling: Tiling) -> int | None:
    """Find an axis of the results whose neighbouring places load some of the same vectors."""
    body = tiling.body
    is_short = len(body.expressions) <= heuristics.MOST_SHARED_EXPRESSIONS
    is_one_sum = len(body.outputs) == 1 and not _long_functions(body)
    if not (is_short and is_one_sum and reuses_loads(body)):
        return None
    vector_loads = body.varying_with({tiling.vector}).intersection(body.loads())
    for axis in reversed(tiling.order):
        extent = body.extents[axis]
        is_free = axis not in body.reduced and axis != tiling.vector and isinstance(extent, int)
        if is_free and not vector_loads <= body.varying_with({axis}):
            return axis
    return None


def _with_shared_loads(tiling: Tiling, across: int, width: int, target: Target) -> Tiling:
    extent = estimated_size(tiling.body.extents[across])
    # The last rows overlap those before, so the steps are made as even as they can be.
    steps = -(-extent // heuristics.SHARING_ROWS)
    rows = -(-extent // max(steps, 1))
    if rows <= 1:
        return tiling
    [out] = tiling.body.outputs
    # The place of a least or greatest value takes as many registers as the value.
    has_places = isinstance(out, Reduce) and out.position is not None
    registers = target.registers // (4 if has_places else 2)
    lanes = min(tiling.lanes, width * max(registers // heuristics.SHARING_ROWS, 1))
    body = _repeated(tiling.body, across, rows)
    return tiling._replace(body=body, lanes=lanes, across=across, rows=rows)


def _repeated(body: Body, axis: int, copies: int) -> Body:
    """Make one iteration do `copies` neighbouring places on `axis`. The body must not scatter."""
    expressions, outputs = dict(body.expressions), list(body.outputs)
    varying, span = body.varying_with({axis}), max(body.expressions) + 1

    def renumbered(number: int, copy: int) -> int:
        return number + copy * span if number in varying else number

    def moved(offset: Affine, copy: int) -> Affine:
        indirect = tuple(Indirect(renumbered(n, copy), scale) for n, scale in offset.indirect)
        return offset.shifted(copy * offset.coefficient(axis))._replace(indirect=indirect)

    for copy in range(1, copies):
        own = body.with_offsets(functools.partial(moved, copy=copy))
        for number in sorted(varying):
            item = own.expressions[number]
            if isinstance(item, Apply):
                item = item._replace(operands=tuple(renumbered(n, copy) for n in item.operands))
            expressions[renumbered(number, copy)] = item
        for out in own.outputs:
            if isinstance(out, Reduce) and out.position is not None:
                out = out._replace(position=renumbered(out.position, copy))
            outputs.append(out._replace(value=renumbered(out.value, copy)))
    return Body(body.extents, body.reduced, expressions, outputs)


# Scatters


def _sliding_axes(out: Output) -> list[int]:
    """List the axes that move a sum's place by one element, if that follows from the counters."""
    if not isinstance(out, Scatter) or out.op != "add" or out.offset.indirect:
        return []
    return [axis for axis, scale in out.offset.terms if scale in (1, -1)]


def _tile_scatter(body: Body, width: int) -> Tiling:
    """Keep the loops in their order, on which the result depends, with the last in the lanes."""
    order = list(body.extents)
    sliding = min(map(_sliding_axes, body.outputs), key=len)
    if len(sliding) > 1:
        # These are overlapping windows, and their sum may be taken in any order. Along a short
        # axis, each vector would wait for the overlapping stores before it.
        longest = max(sliding, key=lambda axis: estimated_size(body.extents[axis]))
        offset = body.outputs[0].offset
        order.sort(key=lambda axis: (axis == longest, -(_distance(offset, axis) or math.inf)))
    vector = order[-1]
    access = Access(body, vector, width)
    is_scalar = (
        len(body.expressions) <= heuristics.MOST_SCALAR_SCATTER_EXPRESSIONS
        and not _long_functions(body)
        and any(access.looks_up(out.offset) for out in body.outputs)
    )
    lanes = 1 if is_scalar else _fitted(width, body, vector)
    return Tiling(body, order, vector, lanes, access.cycles())
