"""Emitting one product: any axes, any strides, and sizes that are constant or not."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.primitives.contraction import Labels, roles
from tensmith.lowering.codegen.builder import (
    Builder,
    Index,
    Number,
    Pointer,
    Value,
    is_constant,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.host import address
from tensmith.lowering.codegen.memory import row_major
from tensmith.lowering.kernels.products import search
from tensmith.lowering.kernels.products.blocks import (
    Addresses,
    Extent,
    describe,
    run_blocks,
    run_threaded,
    workspace_bytes,
)
from tensmith.lowering.kernels.products.plan import (
    SMALL_RESULT,
    SUMMED,
    TASK_CYCLES,
    A,
    Axis,
    B,
    C,
    Group,
    Kind,
    ProductPlan,
)
from tensmith.lowering.kernels.products.tiles import multiplier, packer
from tensmith.lowering.kernels.ranges import in_vectors
from tensmith.lowering.target import Target

# What the plan takes a run-time size to be.
_GUESS = 480
# A long sum with a small result is split into this many, whatever the number of threads.
_MOST_COPIES = 16
# A result of so many blocks gives the threads work enough as it is.
_ENOUGH_BLOCKS = 32
# What each element of a further copy of the result costs, in cycles.
_COPY_CYCLES = 16
# What the plan takes a run-time stride to be a multiple of: a large prime.
_GUESSED_STRIDE = 1_000_003
# For each kind of product that a module has, a new kind must save so many cycles, and this share
# of its own. In a loop or a task, a few cycles add up.
_LEAST_GAIN, _LEAST_REPEATED_GAIN, _LEAST_GAIN_SHARE = 1500, 20, 0.01
# The kinds of product that each module has code for. An entry ends with its builder.
_emitted: weakref.WeakKeyDictionary[Builder, set[tuple[Any, Kind]]] = weakref.WeakKeyDictionary()


def same(a: Index, b: Index) -> bool:
    """Tell whether two indices are known to be equal."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(b, int) and is_constant(a, b)
    return a.name == b.name


def _merged(group: Sequence[Extent]) -> list[Extent]:
    """Drop the axes of size 1, and join those that follow each other in every operand."""
    rest, joined = [x for x in group if not is_constant(x.size, 1)], []
    rest.sort(key=lambda x: -sum(abs(s) if isinstance(s, int) else 1 << 62 for s in x.strides))
    while rest:
        size, strides = rest.pop()
        for i in reversed(range(len(rest))):
            ends = [0 if is_constant(stride, 0) else stride * size for stride in strides]
            if all(map(same, rest[i].strides, ends)):
                size *= rest.pop(i).size
        joined.append(Extent(size, strides))
    return joined


def _for_planning(extent: Extent, label: int) -> Axis:
    """Guess at what is not known. A guessed stride is one that continues no run."""
    size, known = extent.size, isinstance(extent.size, int)
    strides = (s if isinstance(s, int) else _GUESSED_STRIDE * (label + 1) for s in extent.strides)
    return Axis(size if isinstance(size, int) else _GUESS, tuple(strides), known, label)


def _prepare(groups: Sequence[Sequence[Extent]]) -> tuple[list[Extent], tuple[Group, ...]]:
    """Return the merged axes, and the groups for planning, whose labels index them."""
    extents, axes = list[Extent](), list[Group]()
    for group in map(_merged, groups):
        axes.append(tuple(_for_planning(x, len(extents) + i) for i, x in enumerate(group)))
        extents += group
    return extents, tuple(axes)


def grouped(
    labels: Sequence[Labels], extent: Mapping[int, Index], strides: Sequence[Sequence[Index]]
) -> list[list[Extent]]:
    """Return the batch, row, column and summed axes of a product."""
    steps = [dict(zip(*pair, strict=True)) for pair in zip(labels, strides, strict=True)]
    return [
        [Extent(extent[label], tuple(own.get(label, 0) for own in steps)) for label in group]
        for group in roles(*labels)
    ]


def estimate(
    labels: Sequence[Labels], extent: Mapping[int, int], dtype: Any, target: Target
) -> float:
    """Return about how many cycles a product of dense arrays with these labels takes."""
    extent = {label: max(size, 1) for label, size in extent.items()}
    strides = [row_major([extent[label] for label in own]) for own in labels]
    _, axes = _prepare(grouped(labels, extent, strides))
    return search.least_cycles(axes, dtype, target)


def _choose(
    k: Builder, groups: tuple[Group, ...], dtype: Any, conjugate: tuple[bool, ...]
) -> ProductPlan:
    """Take the quickest plan, but the more kinds a module has, the more a new one must gain."""
    emitted = _emitted.setdefault(k, set())
    plans = search.candidates(groups, dtype, k.target, k.threaded)
    if crowd := max(len(emitted) - 1, 0):
        plans = [*plans, search.scalar_plan(groups, dtype, k.target)]
    gain = _LEAST_REPEATED_GAIN if k.function.exits or not k.threaded else _LEAST_GAIN

    def cost(plan: ProductPlan) -> float:
        new = (dtype, plan.kind.of_tiles()) not in emitted
        return plan.cycles + new * crowd * (gain + _LEAST_GAIN_SHARE * plan.cycles)

    plan = min((_conjugated(plan, conjugate) for plan in plans), key=cost)
    emitted.add((dtype, plan.kind.of_tiles()))
    return plan


def _conjugated(plan: ProductPlan, conjugate: tuple[bool, ...]) -> ProductPlan:
    kind = plan.kind._replace(conjugate=conjugate[:: -1 if plan.swapped else 1])
    return plan._replace(kind=kind)


@kernel()
def _add_copies(k: Builder, source: Pointer, copies: Value, count: Value, result: Pointer) -> None:
    for i, lanes in in_vectors(k, 0, count, k.target.lanes(result.dtype)):
        total = k.variable(source.load(i, lanes))
        with k.loop(1, copies) as copy:
            total.value += source.load(copy * count + i, lanes)
        result.store(total.value, i)


def _copies(plan: ProductPlan, result_size: int) -> int:
    """Return into how many parts a sum is split, so that a small result gives work to threads."""
    result_blocks = math.prod(cut.blocks for cut in plan.cuts[:SUMMED])
    if result_size > SMALL_RESULT or result_blocks >= _ENOUGH_BLOCKS:
        return 1
    worth = int(plan.cycles / (TASK_CYCLES + _COPY_CYCLES * result_size))
    most = max(min(worth, plan.cuts[SUMMED].blocks, _MOST_COPIES), 1)
    return 1 << (most.bit_length() - 1)


def _run(
    k: Builder,
    plan: ProductPlan,
    extents: Sequence[Extent],
    pointers: Sequence[Pointer],
    alpha: Number,
    accumulate: bool,
    copies: int,
    result_size: Index,
) -> None:
    """Carry out a plan: on this thread if `copies` is 0, and else summing that many of c."""
    (a, b, c), kind = pointers, plan.kind
    dtype, real, none = c.dtype, real_dtype(c.dtype), k.value(0)
    description, blocks = describe(k, plan, extents, dtype, accumulate)
    target = k.scratch(dtype, copies * result_size).pointer if copies > 1 else c
    planes = [list(map(address, x.planes)) for x in (*((b, a) if plan.swapped else (a, b)), target)]
    factor = none
    if alpha is not None:
        parts = k.scratch(real, 2).pointer
        parts[0], parts[1], factor = alpha.real, alpha.imag, address(parts.planes[0])
    call = Addresses(
        description,
        tuple(x[0] for x in planes),
        tuple((x[1] - x[0]) // real.itemsize if len(x) == 2 else none for x in planes),
        (packer(k, kind, dtype, A), packer(k, kind, dtype, B)),
        multiplier(k, kind, dtype, alpha is not None),
        factor,
    )
    workspace = workspace_bytes(k.target, kind)
    if not copies:
        run_blocks(k, call, description, k.scratch(np.uint8, workspace).pointer)
        return
    used = k.value(k.minimum(copies, blocks[SUMMED]) if copies > 1 else 1)
    run_threaded(k, call, workspace, used, k.value(result_size * real.itemsize))
    if copies > 1:
        _add_copies(k, target, used, k.value(result_size), c)


def contract(
    k: Builder,
    pointers: Sequence[Pointer],
    groups: Sequence[Sequence[Extent]],
    *,
    alpha: Number = None,
    accumulate: bool = False,
    conjugate: tuple[bool, ...] = (False, False),
    dense_result: bool = False,
) -> None:
    """Multiply a by b into c, given their `pointers` and the batch, row, column and summed axes.

    Nothing is done if a size is 0, so the caller sees to empty sums.
    """
    sizes = [extent.size for group in groups for extent in group]
    if any(is_constant(size, 0) for size in sizes):
        return
    (extents, axes), dtype = _prepare(groups), pointers[C].dtype
    result_size = math.prod([extent.size for group in groups[:SUMMED] for extent in group])

    def run(plan: ProductPlan) -> None:
        copies = int(k.threaded and plan.cycles >= 2 * TASK_CYCLES)
        if copies and dense_result and isinstance(result_size, int):
            copies = _copies(plan, result_size)
        with k.frame():
            _run(k, plan, extents, pointers, alpha, accumulate, copies, result_size)

    plan = _choose(k, axes, dtype, conjugate)
    if not (unknown := [size > 0 for size in sizes if isinstance(size, Value)]):
        run(plan)
        return
    # A block must hold a whole vector. If a run-time size is too short for that, scalars do.
    cut = plan.cuts[plan.kind.vector]
    with k.when(functools.reduce(operator.and_, unknown)):
        if cut.axes[cut.inner].known or cut.unit >= plan.kind.lanes:
            run(plan)
            return
        with k.when(extents[cut.axes[cut.inner].label].size * cut.unit >= plan.kind.lanes):
            run(plan)
        with k.otherwise():
            run(_conjugated(search.scalar_plan(axes, dtype, k.target), conjugate))
