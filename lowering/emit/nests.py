"""Spelling a nest: in place, or as a function that its caller or several tasks call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensmith.frontend.graph import Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Builder, Index, Pointer, Value
from tensmith.lowering.codegen.functions import Callee, Function
from tensmith.lowering.codegen.host import look_up
from tensmith.lowering.codegen.values import ADDRESS, INDEX
from tensmith.lowering.emit.loops import Loops
from tensmith.lowering.kernels.ranges import task_count, total_cycles
from tensmith.lowering.schedule.ir import Nest, Tasks


class _Cut(NamedTuple):
    """An axis of `extent`, as so many `units` of length `unit`, in so many `parts`."""

    extent: Size
    unit: int
    units: Index
    parts: Index


def emit_nest(k: Builder, nest: Nest, pointers: Mapping[Var, Pointer]) -> None:
    """Emit a nest, given the memory of each array that it reads or writes."""
    if nest.is_inline:
        return Loops(k, nest, pointers, {}).emit()
    callee = _as_function(k, nest, pointers)
    arrays = [pointer.planes[0] for pointer in pointers.values()]
    if nest.tasks is None:
        k.call(callee, arrays)
        return
    wanted = task_count(k, total_cycles(k.size(nest.tasks.elements), nest.tiling.cycles))
    if isinstance(wanted, int):
        return _share_out(k, nest, _cuts(k, nest, nest.tasks, wanted), callee, arrays)
    # Dividing the work takes longer than a short row does.
    with k.when(wanted == 1):
        extents = [nest.tiling.body.extents[split.axis] for split in nest.tasks.splits]
        k.call(callee, [*arrays, *(k.value(end) for extent in extents for end in (0, extent))])
    with k.otherwise():
        _share_out(k, nest, _cuts(k, nest, nest.tasks, wanted), callee, arrays)


def _share_out(
    k: Builder, nest: Nest, cuts: list[_Cut], callee: Callee, arrays: list[Value]
) -> None:
    count: Index = 1
    for cut in cuts:
        count = count * cut.parts
    with k.parallel(count) as task:
        if nest.look_periods:
            look_up(k)
        ends: list[Value] = []
        for extent, unit, units, parts in reversed(cuts):
            task, part = task // parts, task % parts
            end = k.minimum((part + 1) * units // parts * unit, k.size(extent))
            ends = [part * units // parts * unit, end, *ends]
        k.call(callee, [*arrays, *ends])


def _as_function(k: Builder, nest: Nest, pointers: Mapping[Var, Pointer]) -> Callee:
    """Write a function of the arrays, and of a start and an end for each axis that is split."""
    with k.writing(Function(k, threaded=False)) as function:
        arrays = {
            var: Pointer((function.parameter(ADDRESS),), pointer.dtype)
            for var, pointer in pointers.items()
        }
        bounds: dict[int, tuple[Index, Index]] = {
            split.axis: (function.parameter(INDEX), function.parameter(INDEX))
            for split in (nest.tasks.splits if nest.tasks else ())
        }
        Loops(k, nest, arrays, bounds).emit()
        return k.finish("nest", [], inline=False, distinct=True)


def _cuts(k: Builder, nest: Nest, tasks: Tasks, wanted: Index) -> list[_Cut]:
    """Work out the parts that are left to run time, as `schedule.nests` does the known ones."""
    cuts = []
    for split in tasks.splits:
        extent = nest.tiling.body.extents[split.axis]
        units = (k.size(extent) + split.unit - 1) // split.unit
        parts = split.parts or k.maximum(k.minimum(wanted, units), 1)
        cuts.append(_Cut(extent, split.unit, units, parts))
        wanted = (wanted + parts - 1) // parts
    return cuts
