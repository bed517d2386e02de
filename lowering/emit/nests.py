"""Running a tiled nest: as straight code, as a function, or as tasks for several threads.

How the work is divided depends on the sizes alone, so any number of threads gives the same bits.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type, Var
from tensmith.lowering.codegen.accumulators import RUN
from tensmith.lowering.codegen.builder import Builder, Pointer, Value, is_constant
from tensmith.lowering.codegen.functions import Function
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.codegen.values import ADDRESS, INDEX
from tensmith.lowering.emit.loops import BLOCK, Loops, code_size, count, unrollable
from tensmith.lowering.kernels.ranges import GRAIN, MOST_TASKS, task_count
from tensmith.lowering.schedule import indices
from tensmith.lowering.schedule.expressions import Body, Expression, Output
from tensmith.lowering.schedule.steps import typical
from tensmith.lowering.schedule.tiling import Tiling, tile

STRAIGHT, UNROLLED = 256, 48
# The axis that counts the chunks of a reduction that is done in two stages.
CHUNKS = -2


def run_nest(k: Builder, tiling: Tiling, find: Callable[[Any], Pointer]) -> None:
    """Emit a nest. `find` gives the memory of each array that it reads or writes."""
    body = tiling.body
    arrays = [item.detail for item in body.expressions.values() if item.name == "load"]
    pointers = {key: find(key) for key in [*arrays, *(out.target for out in body.outputs)]}
    if _is_straight(k, tiling):
        Loops(k, tiling, pointers, {}, tiling.order).emit()
    elif length := _chunk_length(k, tiling):
        with k.frame():
            _reduce_in_stages(k, tiling, pointers, length)
    else:
        _share(k, tiling, pointers, None)


def _is_straight(k: Builder, tiling: Tiling) -> bool:
    """Tell whether to unroll a nest in place, which keeps a loop's small arrays in registers.

    Code that runs once gains nothing by that, and equal functions are compiled only once.
    """
    budget = STRAIGHT if k.function.in_loop else STRAIGHT // 16
    if not k.function.in_loop and code_size(tiling) > budget or count(tiling, tiling.order) > 256:
        return False
    return unrollable(tiling, budget, 32)[::-1] == tiling.order


def _chunk_length(k: Builder, tiling: Tiling) -> int:
    """Return in what lengths to cut the outermost reduced axis, or 0 to leave it whole."""
    body = tiling.body
    reduced = [axis for axis in tiling.order if axis in body.reduced]
    if not reduced or any(out.op.startswith("arg") for out in body.outputs):
        return 0
    kept = count(tiling, [axis for axis in tiling.order if axis not in reduced])
    rows, inner = body.extents[reduced[0]], max(count(tiling, reduced[1:]), 1)
    length = 0
    if tiling.vector not in reduced and kept * typical(rows) * inner * 8 > k.target.l2_bytes // 2:
        # Walking down long columns misses the cache, so a few rows go side by side instead.
        length = -(-max(RUN, 4096 // max(kept, 1)) // inner)
    elif k.threaded and kept < 16 * (1 if tiling.vector in reduced else tiling.lanes):
        each = tiling.cycles * max(kept, 1) * inner
        length = math.ceil(max(GRAIN / each, rows / MOST_TASKS if isinstance(rows, int) else 0))
    if reduced[0] == tiling.vector:
        length = -(-length // tiling.lanes) * tiling.lanes
    return 0 if isinstance(rows, int) and rows < 2 * length else max(length, 2) if length else 0


def _reduce_in_stages(
    k: Builder, tiling: Tiling, pointers: dict[Var, Pointer], length: int
) -> None:
    body = tiling.body
    axis = next(axis for axis in tiling.order if axis in body.reduced)
    kept = {a: body.extents[a] for a in tiling.order if a not in body.reduced}
    extents = {CHUNKS: (body.extents[axis] + length - 1) // length, **kept}
    shape = [*extents.values()]
    place = indices.combine(zip(map(indices.counter, extents), row_major(shape), strict=True))
    first: list[Output] = []
    second: list[Output] = []
    loads: dict[int, Expression] = {}
    for out in body.outputs:
        if out.kind == "reduce":
            partial = Var(Type(shape, body.expressions[out.value].dtype))
            pointers[partial] = k.scratch(partial.type.dtype, *shape).pointer
            second.append(out._replace(value=len(loads), op=out.op.replace("dot", "sum")))
            loads[len(loads)] = Expression("load", partial.type.dtype, detail=partial, place=place)
            out = out._replace(target=partial, place=place)
        first.append(out)
    staged = dataclasses.replace(body, extents={**extents, **body.extents}, outputs=first)
    chunk = axis, CHUNKS, length
    _share(k, tiling._replace(body=staged, order=[CHUNKS, *tiling.order]), pointers, chunk)
    _share(k, tile(Body(extents, frozenset([CHUNKS]), loads, second), k.target), pointers, None)


def _share(
    k: Builder,
    tiling: Tiling,
    pointers: Mapping[Var, Pointer],
    chunk: tuple[int, int, int] | None,
) -> None:
    """Divide the outer axes among tasks, each of which calls the nest's function."""
    body = tiling.body
    size = k.size(
        sizes.product(s for axis, s in body.extents.items() if axis != CHUNKS or not chunk)
    )
    ordered = any(out.kind == "scatter" for out in body.outputs)
    wanted = 1 if ordered else task_count(k, size * math.ceil(16 * tiling.cycles) // 16)
    splits, tasks = [], 1
    for axis in tiling.order:
        if axis not in body.reduced and not is_constant(wanted, 1):
            unit = max(
                tiling.step(axis), BLOCK * (axis == tiling.vector and tiling.across is not None)
            )
            units = (k.size(body.extents[axis]) + unit - 1) // unit
            parts = k.maximum(k.minimum(wanted, units), 1)
            if not is_constant(parts, 1):
                splits.append((axis, unit, units, parts))
                tasks, wanted = tasks * parts, (wanted + parts - 1) // parts
    with k.writing(Function(k, threaded=False)) as function:
        inner = {
            key: Pointer((function.parameter(ADDRESS),), p.dtype) for key, p in pointers.items()
        }
        bounds = {s[0]: (function.parameter(INDEX), function.parameter(INDEX)) for s in splits}
        Loops(k, tiling, inner, bounds, unrollable(tiling, UNROLLED, 4), chunk).emit()
        callee = k.finish("nest", [], inline=False, distinct=True)
    arguments = [pointer.planes[0] for pointer in pointers.values()]
    if not splits:
        k.call(callee, arguments)
        return
    with k.parallel(tasks) as task:
        ends: list[Value] = []
        for axis, unit, units, parts in reversed(splits):
            task, part = task // parts, task % parts
            end = k.minimum((part + 1) * units // parts * unit, k.size(body.extents[axis]))
            ends = [part * units // parts * unit, end, *ends]
        k.call(callee, [*arguments, *ends])
