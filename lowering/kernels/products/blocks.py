"""The outer loops of a product: blocks, and their division among threads.

A module has this code once, for all products: a plan reaches it as a description, an array of
words, and as the addresses of its inner loops. Each element of the result is summed in an order
that the number of threads does not affect.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import (
    Builder,
    Index,
    Pointer,
    Value,
    is_constant,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.host import address, call_address
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.kernels.products.plan import (
    BATCH,
    COLUMNS,
    GROUPS,
    ROWS,
    SUMMED,
    TABLE_LENGTH,
    TASK_CYCLES,
    A,
    B,
    C,
    Kind,
    ProductPlan,
    packed_bytes,
    panel_bytes,
)
from tensmith.lowering.kernels.products.tiles import Job
from tensmith.lowering.target import Target


class _Header(NamedTuple):
    """The start of a description.

    Before it stand the first and the end of each group's blocks. After it come a `_GroupWords` for
    each group, and then their axes.
    """

    # The summed indices that are packed at a time.
    depth_a: Any
    depth_b: Any
    # The cycles for one block's product, and for fetching one block.
    product_cycles: Any
    fetch_a_cycles: Any
    fetch_b_cycles: Any
    # The plan's foresight.
    share_a: Any
    step_a: Any
    share_b: Any
    step_b: Any
    # The bytes of a packed block of a, and how many of those there is room for.
    slot_bytes: Any
    slots: Any
    # The strips in a block of rows, the bytes of a real element, and whether c is added to.
    strips: Any
    item_bytes: Any
    adding: Any


class _GroupWords(NamedTuple):
    """How a group is cut into blocks: see `plan.Cut`."""

    # Where in the description its axes are, and how many there are.
    axes: Any
    rank: Any
    # How many axes lie whole in a block, and the product of their sizes.
    inner: Any
    unit: Any
    # The length and the number of the pieces of the next axis.
    chunk: Any
    pieces: Any
    tabled: Any
    # How far the second block is from the first.
    advance_a: Any
    advance_b: Any


_RANGE_WORDS = 2 * 4
_GROUP_WORDS = len(_GroupWords._fields)
_FIRST_GROUP = _RANGE_WORDS + len(_Header._fields)
_FIRST_AXIS = _FIRST_GROUP + 4 * _GROUP_WORDS
# The same records, with the place of each word as its value.
_HEADER = _Header(*range(_RANGE_WORDS, _FIRST_GROUP))
_GROUP = _GroupWords(*range(_GROUP_WORDS))
# The places of the words that a and b each have, by operand.
_DEPTH = _HEADER.depth_a, _HEADER.depth_b
_FORESIGHT = (_HEADER.share_a, _HEADER.step_a), (_HEADER.share_b, _HEADER.step_b)
_ADVANCE = _GROUP.advance_a, _GROUP.advance_b
# An axis is its size and three strides.
_AXIS_WORDS = 4
_TABLE_BYTES = 3 * TABLE_LENGTH * INDEX.itemsize


class Extent(NamedTuple):
    """An axis as the code sees it: a size, and a stride in each of a, b and c."""

    size: Index
    strides: tuple[Index, ...]


class Addresses(NamedTuple):
    """The addresses that one product needs. A function that is not called may be at 0.

    Imaginary parts are `gaps` elements past the real ones, and `alpha` is two real numbers.
    """

    description: Pointer
    operands: tuple[Value, ...]
    gaps: tuple[Value, ...]
    packers: tuple[Value, ...]
    multiply: Value
    alpha: Value


def workspace_bytes(target: Target, kind: Kind) -> int:
    """Return what one thread needs: the tables, then packed b, then packed a."""
    used = (B, A) if kind.packing[A] else (B,) if kind.packing[B] else ()
    return 4 * _TABLE_BYTES + sum(panel_bytes(target, operand) for operand in used)


def _ceiling(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def describe(
    k: Builder, plan: ProductPlan, extents: Sequence[Extent], dtype: np.dtype[Any], accumulate: bool
) -> tuple[Pointer, list[Index]]:
    """Return the description of a product, and each group's number of blocks.

    An axis of the plan is `extents[axis.label]`. No size may be 0.
    """
    groups, axes, blocks = list[_GroupWords](), list[Index](), list[Index]()
    for number, cut in enumerate(plan.cuts):
        own = [extents[x.label] if x.label >= 0 else Extent(1, (0, 0, 0)) for x in cut.axes]
        if plan.swapped:
            own = [Extent(size, (b, a, c)) for size, (a, b, c) in own]
        # A last piece that would be shorter than a vector joins the one before.
        spare = _ceiling(plan.kind.lanes_of(number), cut.unit) - 1
        pieces = _ceiling(own[cut.inner].size - spare, cut.chunk)
        blocks.append(math.prod([x.size for x in own[cut.inner + 1 :]], start=pieces))
        if is_constant(pieces, 1) and len(own) > cut.inner + 1:
            advance = list(own[cut.inner + 1].strides[:C])
        else:
            advance = [stride * cut.chunk for stride in own[cut.inner].strides[:C]]
        group = _GroupWords(
            axes=_FIRST_AXIS + len(axes),
            rank=len(own),
            inner=cut.inner,
            unit=cut.unit,
            chunk=cut.chunk,
            pieces=pieces,
            tabled=int(plan.kind.tabled[number]),
            advance_a=advance[A],
            advance_b=advance[B],
        )
        groups.append(group)
        axes += [word for size, strides in own for word in (size, *strides)]
    ranges = [end for count in blocks for end in (0, count)]
    header = _header(k, plan, extents, blocks, dtype, accumulate)
    words = [*ranges, *header, *itertools.chain(*groups), *axes]
    if all(isinstance(word, int) for word in words):
        return k.table(np.array(words, INDEX)).pointer, blocks
    description = k.scratch(INDEX, len(words)).pointer
    for i, word in enumerate(words):
        description[i] = word
    return description, blocks


def _header(
    k: Builder,
    plan: ProductPlan,
    extents: Sequence[Extent],
    blocks: Sequence[Index],
    dtype: np.dtype[Any],
    accumulate: bool,
) -> _Header:
    def per_block(cycles: float, groups: Sequence[int]) -> Index:
        """Scale the plan's `cycles` from the sizes that it guessed to the real ones."""
        guessed = [x for group in groups for x in plan.cuts[group].axes if not x.known]
        # The rate is a fraction, and the code has only integers.
        rate = math.ceil(1024 * cycles / math.prod(x.size for x in guessed))
        total = math.prod([extents[x.label].size for x in guessed], start=rate) // 1024
        return total // math.prod([blocks[group] for group in groups]) + 1

    slot_bytes = max(packed_bytes(plan.kind, plan.cuts, A, dtype.itemsize), 1)
    arithmetic = max(plan.cycles - sum(plan.fetch_cycles), plan.cycles / 2)
    (share_a, step_a), (share_b, step_b) = plan.foresight
    return _Header(
        depth_a=plan.depths[A],
        depth_b=plan.depths[B],
        product_cycles=per_block(arithmetic, range(4)),
        fetch_a_cycles=per_block(plan.fetch_cycles[A], GROUPS[A]),
        fetch_b_cycles=per_block(plan.fetch_cycles[B], GROUPS[B]),
        share_a=share_a,
        step_a=step_a,
        share_b=share_b,
        step_b=step_b,
        slot_bytes=slot_bytes,
        slots=panel_bytes(k.target, A) // slot_bytes,
        strips=_ceiling(plan.cuts[ROWS].count, plan.kind.height),
        item_bytes=real_dtype(dtype).itemsize,
        adding=int(accumulate),
    )


@kernel()
def _tabulate(k: Builder, description: Pointer, fields: Pointer, table: Pointer) -> None:
    """List the offsets of a block's indices. They are the same for every block."""
    inner, length = fields[_GROUP.inner], k.variable(1)
    for operand in (A, B, C):
        table[operand * TABLE_LENGTH] = 0
    with k.loop(inner + 1) as number:
        axis, done = description + (fields[_GROUP.axes] + number * _AXIS_WORDS), length.value
        size, *strides = (axis[i] for i in range(_AXIS_WORDS))
        longest = k.maximum(
            fields[_GROUP.chunk], size - (fields[_GROUP.pieces] - 1) * fields[_GROUP.chunk]
        )
        length.value = done * k.select(number < inner, size, longest)
        with k.loop(done, length.value) as i:
            for operand, stride in enumerate(strides):
                column = table + operand * TABLE_LENGTH
                column[i] = column[i - done] + stride


@kernel()
def _locate(k: Builder, description: Pointer, fields: Pointer, block: Value, out: Pointer) -> Value:
    """Return the number of indices in a block, and put its offsets in a, b and c into `out`."""
    axes, inner = description + fields[_GROUP.axes], fields[_GROUP.inner]
    chunk, pieces = fields[_GROUP.chunk], fields[_GROUP.pieces]
    piece, offsets = k.variable(block), [k.variable(0) for _ in (A, B, C)]
    with k.when(block >= pieces):
        piece.value, rest = block % pieces, k.variable(block // pieces)
        with k.loop(inner + 1, fields[_GROUP.rank]) as number:
            axis = axes + number * _AXIS_WORDS
            size = axis[0]
            index, rest.value = rest.value % size, rest.value // size
            for operand, offset in enumerate(offsets):
                offset.value += index * axis[1 + operand]
            k.leave(rest.value == 0)
    axis, first = axes + inner * _AXIS_WORDS, piece.value * chunk
    for operand, offset in enumerate(offsets):
        out[operand] = offset.value + first * axis[1 + operand]
    count: Value = fields[_GROUP.unit] * k.select(piece.value == pieces - 1, axis[0] - first, chunk)
    return count


@kernel()
def run_blocks(k: Builder, addresses: Addresses, ranges: Pointer, workspace: Pointer) -> None:
    """Multiply, on this thread, each group's blocks from `ranges[2 * g]` to `ranges[2 * g + 1]`."""
    description, job = addresses.description, k.local(INDEX, Job.WORDS).pointer
    offsets = k.local(INDEX, 4, 3)
    with k.loop(4) as number:
        own = description + _FIRST_GROUP + number * _GROUP_WORDS
        steps = job + Job.STEPS + number * Job.WALK
        with k.when(own[_GROUP.tabled] != 0):
            table = (workspace + number * _TABLE_BYTES).cast(INDEX)
            _tabulate(k, description, own, table)
            for x in (A, B, C):
                steps[x] = address((table + x * TABLE_LENGTH).planes[0])
        with k.otherwise():
            for x in (A, B, C):
                steps[x] = description[own[_GROUP.axes] + 1 + x]
    for x in (A, B, C):
        job[Job.GAPS + x] = addresses.gaps[x]
    fields = [description + (_FIRST_GROUP + group * _GROUP_WORDS) for group in range(4)]
    first, end = ([ranges[2 * group + i] for group in range(4)] for i in (0, 1))
    for x in (A, B):
        distance = fields[BATCH][_ADVANCE[x]]
        for group in (SUMMED, ROWS + x):
            several = end[group] - first[group] > 1
            distance = k.select(several, fields[group][_ADVANCE[x]], distance)
        share, step = (description[word] for word in _FORESIGHT[x])
        for i, word in enumerate((distance, share, step)):
            job[Job.AHEAD + 3 * x + i] = word
    job[Job.ALPHA] = addresses.alpha
    panels = address(workspace.planes[0]) + 4 * _TABLE_BYTES

    def enter(group: int, block: Value) -> None:
        count = _locate(k, description, fields[group], block, offsets.at(group))
        job[Job.COUNTS + group * Job.WALK] = count

    def point(x: int, panel: Value | None = None, stale: Value | bool = True) -> None:
        """Point the job at an operand's block, or at its `panel`, which is packed if `stale`."""
        offset = sum(offsets[group, x] for group in GROUPS[x])
        job[Job.OPERANDS + x] = addresses.operands[x] + offset * description[_HEADER.item_bytes]
        if panel is not None:
            with k.when(addresses.packers[x] != 0):
                with k.when(stale):
                    depth = description[_DEPTH[x]]
                    call_address(k, addresses.packers[x], address(job.planes[0]), x, panel, depth)
                job[Job.OPERANDS + x] = panel

    # Packed blocks of a serve all columns, so only so many rows are taken at once.
    slots = k.select(addresses.packers[A] != 0, description[_HEADER.slots], end[ROWS])
    slot_bytes = k.select(end[COLUMNS] - first[COLUMNS] > 1, description[_HEADER.slot_bytes], 0)
    with k.loop(first[BATCH], end[BATCH]) as batch, k.loop(first[ROWS], end[ROWS], slots) as top:
        enter(BATCH, batch)
        with k.loop(first[SUMMED], end[SUMMED]) as summed:
            enter(SUMMED, summed)
            job[Job.ADDING] = description[_HEADER.adding] | summed - first[SUMMED]
            with k.loop(first[COLUMNS], end[COLUMNS]) as column:
                enter(COLUMNS, column)
                point(B, panels)
                with k.loop(top, k.minimum(top + slots, end[ROWS])) as row:
                    enter(ROWS, row)
                    slot = panels + panel_bytes(k.target, B) + (row - top) * slot_bytes
                    point(A, slot, column == first[COLUMNS])
                    point(C)
                    job[Job.STRIP] = (row - top) * description[_HEADER.strips]
                    call_address(k, addresses.multiply, address(job.planes[0]))


@kernel()
def _divide(k: Builder, description: Pointer, workers: Value, parts: Pointer) -> Value:
    """Choose into how many `parts` each group's blocks go, and return the number of tasks.

    The parts of the summed group are given. Each part of the rows fetches b for itself, and each
    part of the columns fetches a.
    """
    blocks = [description[2 * group + 1] for group in range(4)]
    product = description[_HEADER.product_cycles]
    fetch_a, fetch_b = description[_HEADER.fetch_a_cycles], description[_HEADER.fetch_b_cycles]
    worth = k.maximum(math.prod(blocks, start=product) // TASK_CYCLES, 1)
    workers = k.minimum(workers, worth)
    # A few tasks for each thread let the quick ones relieve the slow.
    wanted = k.select(workers > 1, workers * k.minimum(_ceiling(worth, 8 * workers), 4), 1)
    parts[BATCH] = k.minimum(_ceiling(wanted, parts[SUMMED]), blocks[BATCH])
    given, least = parts[BATCH] * parts[SUMMED], k.variable(1 << 62)
    wanted = _ceiling(wanted, given)
    with k.loop(1, k.minimum(wanted, blocks[COLUMNS]) + 1) as columns:
        for tasks in (wanted, _ceiling(workers, given)):
            rows = k.minimum(_ceiling(tasks, columns), blocks[ROWS])
            m, n = _ceiling(blocks[ROWS], rows), _ceiling(blocks[COLUMNS], columns)
            each = m * n * product + m * fetch_a + n * fetch_b
            # The longest task is waited for, and a tenth of it is lost to uneven threads.
            total = blocks[ROWS] * (blocks[COLUMNS] * product + columns * fetch_a)
            total = (total + rows * blocks[COLUMNS] * fetch_b) * given
            rounds = _ceiling(given * rows * columns, workers)
            cycles = (rounds - 1) * (total // (given * rows * columns)) + each + each // 10
            with k.when(cycles < least.value):
                least.value, parts[ROWS], parts[COLUMNS] = cycles, rows, columns
    count: Value = given * parts[ROWS] * parts[COLUMNS]
    return count


@kernel()
def _share(k: Builder, description: Pointer, parts: Pointer, task: Value, ranges: Pointer) -> Value:
    """Fill in a task's `ranges`, and return which part of the summed group it has."""
    rest, part = k.variable(task), k.variable(0)
    with k.loop(4) as step:
        # Neighbouring tasks differ in their columns, then in their rows, batch and sums.
        group = k.select(step < SUMMED, COLUMNS - step, SUMMED)
        count, blocks = parts[group], description[2 * group + 1]
        part.value, rest.value = rest.value % count, rest.value // count
        for i in (0, 1):
            ranges[2 * group + i] = blocks * (part.value + i) // count
    result: Value = part.value
    return result


@kernel()
def run_threaded(
    k: Builder, addresses: Addresses, workspace: int, copies: Value, spacing: Value
) -> None:
    """Multiply on all threads, into `copies` of c, `spacing` bytes apart, that add up to it."""
    parts = k.local(INDEX, 4).pointer
    parts[SUMMED] = copies
    tasks = _divide(k, addresses.description, k.value(k.workers), parts)
    with k.parallel(tasks, alternates=True) as task:
        ranges, (a, b, c) = k.local(INDEX, 8).pointer, addresses.operands
        c += _share(k, addresses.description, parts, task, ranges) * spacing
        own = k.scratch(np.uint8, workspace).pointer
        run_blocks(k, addresses._replace(operands=(a, b, c)), ranges, own)
