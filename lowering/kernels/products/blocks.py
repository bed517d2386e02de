"""The outer loops of a product: blocks, and their division among threads.

A module has this code once, for all products: a plan reaches it as a description, an array of
words, and as the addresses of its inner loops. Each element of the result is summed in an order
that the number of threads does not affect.
"""

from __future__ import annotations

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
    Plan,
    packed_bytes,
    panel_bytes,
)
from tensmith.lowering.kernels.products.tiles import Job
from tensmith.lowering.target import Target

# A description starts with the first and the end of each group's blocks. Then come the `depth` for
# packing a and b; the cycles for one block's product, for fetching one of a, and one of b; the
# plan's foresight; the bytes of a packed block of a, and how many of those there is room for; the
# strips in a block of rows; the bytes of a real element; whether c is added to; and the groups.
_DEPTHS, _CYCLES, _FORESIGHT = 8, 10, 13
_SLOT_BYTES, _SLOTS, _STRIPS, _ITEM_BYTES, _ADDING, _FIELDS = range(17, 23)
# Where the group's axes are, how many there are, how many lie whole in a block and their product,
# the length and number of the pieces of the next one, whether the group is tabled, and how far the
# second block is from the first, in a and in b.
_AXES, _RANK, _INNER, _UNIT, _CHUNK, _PIECES, _TABLED, _ADVANCE = range(8)
_GROUP_WORDS = _ADVANCE + 2
_TABLE_BYTES = 3 * TABLE_LENGTH * INDEX.itemsize
# An axis is its size and three strides.
_AXIS_WORDS = 4


class Extent(NamedTuple):
    """An axis as the code sees it: a size, and a stride in each of a, b and c."""

    size: Index
    strides: tuple[Index, ...]


class Call(NamedTuple):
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
    k: Builder, plan: Plan, extents: Sequence[Extent], dtype: np.dtype[Any], accumulate: bool
) -> tuple[Pointer, list[Index]]:
    """Return the description of a product, and each group's number of blocks.

    An axis of the plan is `extents[axis.label]`. No size may be 0.
    """
    kind, fields, axes, blocks = plan.kind, list[Index](), list[Index](), list[Index]()
    for group, cut in enumerate(plan.cuts):
        own = [extents[x.label] if x.label >= 0 else Extent(1, (0, 0, 0)) for x in cut.axes]
        # A last piece that would be shorter than a vector joins the one before.
        spare = _ceiling(kind.lanes_of(group), cut.unit) - 1
        pieces = _ceiling(own[cut.inner].size - spare, cut.chunk)
        blocks.append(math.prod([x.size for x in own[cut.inner + 1 :]], start=pieces))
        start = _FIELDS + 4 * _GROUP_WORDS + len(axes)
        strides = [(b, a, c) if plan.swapped else (a, b, c) for _, (a, b, c) in own]
        fields += [start, len(own), cut.inner, cut.unit, cut.chunk, pieces, int(kind.tabled[group])]
        whole = is_constant(pieces, 1) and len(own) > cut.inner + 1
        fields += [s if whole else s * cut.chunk for s in strides[cut.inner + whole][:C]]
        axes += [word for x, steps in zip(own, strides, strict=True) for word in (x.size, *steps)]
    slot = max(packed_bytes(kind, plan.cuts, A, dtype.itemsize), 1)

    def per_block(cycles: float, groups: Sequence[int]) -> Index:
        """Scale the plan's `cycles` from the sizes that it guessed to the real ones."""
        guessed = [x for group in groups for x in plan.cuts[group].axes if not x.known]
        rate = math.ceil(1024 * cycles / math.prod(x.size for x in guessed))
        total = math.prod([extents[x.label].size for x in guessed], start=rate) // 1024
        return total // math.prod([blocks[group] for group in groups]) + 1

    product = per_block(max(plan.cycles - sum(plan.fetch_cycles), plan.cycles / 2), range(4))
    fetching = [per_block(plan.fetch_cycles[x], GROUPS[x]) for x in (A, B)]
    words = [word for count in blocks for word in (0, count)]
    words += [*plan.depths, product, *fetching]
    words += [*plan.foresight[A], *plan.foresight[B], slot, panel_bytes(k.target, A) // slot]
    words += [_ceiling(plan.cuts[ROWS].count, kind.height), real_dtype(dtype).itemsize]
    words += [int(accumulate), *fields, *axes]
    if all(isinstance(word, int) for word in words):
        return k.table(np.array(words, INDEX)).pointer, blocks
    description = k.scratch(INDEX, len(words)).pointer
    for i, word in enumerate(words):
        description[i] = word
    return description, blocks


@kernel()
def _tabulate(k: Builder, description: Pointer, fields: Pointer, table: Pointer) -> None:
    """List the offsets of a block's indices. They are the same for every block."""
    inner, length = fields[_INNER], k.variable(1)
    for operand in (A, B, C):
        table[operand * TABLE_LENGTH] = 0
    with k.loop(inner + 1) as number:
        axis, done = description + (fields[_AXES] + number * _AXIS_WORDS), length.value
        size, *strides = (axis[i] for i in range(_AXIS_WORDS))
        longest = k.maximum(fields[_CHUNK], size - (fields[_PIECES] - 1) * fields[_CHUNK])
        length.value = done * k.select(number < inner, size, longest)
        with k.loop(done, length.value) as i:
            for operand, stride in enumerate(strides):
                column = table + operand * TABLE_LENGTH
                column[i] = column[i - done] + stride


@kernel()
def _locate(k: Builder, description: Pointer, fields: Pointer, block: Value, out: Pointer) -> Value:
    """Return the number of indices in a block, and put its offsets in a, b and c into `out`."""
    axes, inner = description + fields[_AXES], fields[_INNER]
    chunk, pieces = fields[_CHUNK], fields[_PIECES]
    piece, offsets = k.variable(block), [k.variable(0) for _ in (A, B, C)]
    with k.when(block >= pieces):
        piece.value, rest = block % pieces, k.variable(block // pieces)
        with k.loop(inner + 1, fields[_RANK]) as number:
            axis = axes + number * _AXIS_WORDS
            size = axis[0]
            index, rest.value = rest.value % size, rest.value // size
            for operand, offset in enumerate(offsets):
                offset.value += index * axis[1 + operand]
            k.leave(rest.value == 0)
    axis, first = axes + inner * _AXIS_WORDS, piece.value * chunk
    for operand, offset in enumerate(offsets):
        out[operand] = offset.value + first * axis[1 + operand]
    count: Value = fields[_UNIT] * k.select(piece.value == pieces - 1, axis[0] - first, chunk)
    return count


@kernel()
def run_blocks(k: Builder, call: Call, ranges: Pointer, workspace: Pointer) -> None:
    """Multiply, on this thread, each group's blocks from `ranges[2 * g]` to `ranges[2 * g + 1]`."""
    description, job, offsets = (
        call.description,
        k.local(INDEX, Job.WORDS).pointer,
        k.local(INDEX, 4, 3),
    )
    with k.loop(4) as number:
        own = description + _FIELDS + number * _GROUP_WORDS
        steps = job + Job.STEPS + number * Job.WALK
        with k.when(own[_TABLED] != 0):
            table = (workspace + number * _TABLE_BYTES).cast(INDEX)
            _tabulate(k, description, own, table)
            for x in (A, B, C):
                steps[x] = address((table + x * TABLE_LENGTH).planes[0])
        with k.otherwise():
            for x in (A, B, C):
                steps[x] = description[own[_AXES] + 1 + x]
    for x in (A, B, C):
        job[Job.GAPS + x] = call.gaps[x]
    fields = [description + (_FIELDS + group * _GROUP_WORDS) for group in range(4)]
    first, end = ([ranges[2 * group + i] for group in range(4)] for i in (0, 1))
    for x in (A, B):
        distance = fields[BATCH][_ADVANCE + x]
        for group in (SUMMED, ROWS + x):
            several = end[group] - first[group] > 1
            distance = k.select(several, fields[group][_ADVANCE + x], distance)
        share, step = (description[_FORESIGHT + 2 * x + i] for i in (0, 1))
        for i, word in enumerate((distance, share, step)):
            job[Job.AHEAD + 3 * x + i] = word
    job[Job.ALPHA] = call.alpha
    panels = address(workspace.planes[0]) + 4 * _TABLE_BYTES

    def enter(group: int, block: Value) -> None:
        count = _locate(k, description, fields[group], block, offsets.at(group))
        job[Job.COUNTS + group * Job.WALK] = count

    def point(x: int, panel: Value | None = None, stale: Value | bool = True) -> None:
        """Point the job at an operand's block, or at its `panel`, which is packed if `stale`."""
        offset = sum(offsets[group, x] for group in GROUPS[x])
        job[Job.OPERANDS + x] = call.operands[x] + offset * description[_ITEM_BYTES]
        if panel is not None:
            with k.when(call.packers[x] != 0):
                with k.when(stale):
                    depth = description[_DEPTHS + x]
                    call_address(k, call.packers[x], address(job.planes[0]), x, panel, depth)
                job[Job.OPERANDS + x] = panel

    # Packed blocks of a serve all columns, so only so many rows are taken at once.
    slots = k.select(call.packers[A] != 0, description[_SLOTS], end[ROWS])
    slot_bytes = k.select(end[COLUMNS] - first[COLUMNS] > 1, description[_SLOT_BYTES], 0)
    with k.loop(first[BATCH], end[BATCH]) as batch, k.loop(first[ROWS], end[ROWS], slots) as top:
        enter(BATCH, batch)
        with k.loop(first[SUMMED], end[SUMMED]) as summed:
            enter(SUMMED, summed)
            job[Job.ADDING] = description[_ADDING] | summed - first[SUMMED]
            with k.loop(first[COLUMNS], end[COLUMNS]) as column:
                enter(COLUMNS, column)
                point(B, panels)
                with k.loop(top, k.minimum(top + slots, end[ROWS])) as row:
                    enter(ROWS, row)
                    slot = panels + panel_bytes(k.target, B) + (row - top) * slot_bytes
                    point(A, slot, column == first[COLUMNS])
                    point(C)
                    job[Job.STRIP] = (row - top) * description[_STRIPS]
                    call_address(k, call.multiply, address(job.planes[0]))


@kernel()
def _divide(k: Builder, description: Pointer, workers: Value, parts: Pointer) -> Value:
    """Choose into how many `parts` each group's blocks go, and return the number of tasks.

    The parts of the summed group are given. Each part of the rows fetches b for itself, and each
    part of the columns fetches a.
    """
    blocks = [description[2 * group + 1] for group in range(4)]
    product, fetch_a, fetch_b = (description[_CYCLES + i] for i in range(3))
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
        group = k.select(step < 3, 2 - step, SUMMED)
        count, blocks = parts[group], description[2 * group + 1]
        part.value, rest.value = rest.value % count, rest.value // count
        for i in (0, 1):
            ranges[2 * group + i] = blocks * (part.value + i) // count
    result: Value = part.value
    return result


@kernel()
def run_threaded(k: Builder, call: Call, workspace: int, copies: Value, spacing: Value) -> None:
    """Multiply on all threads, into `copies` of c, `spacing` bytes apart, that add up to it."""
    parts = k.local(INDEX, 4).pointer
    parts[SUMMED] = copies
    with k.parallel(_divide(k, call.description, k.value(k.workers), parts)) as task:
        ranges, (a, b, c) = k.local(INDEX, 8).pointer, call.operands
        c += _share(k, call.description, parts, task, ranges) * spacing
        own = k.scratch(np.uint8, workspace).pointer
        run_blocks(k, call._replace(operands=(a, b, c)), ranges, own)
