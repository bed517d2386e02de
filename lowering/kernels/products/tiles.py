"""The inner loops of a product: packing a block of an operand, and multiplying two blocks.

No loop has a remainder. A tile that overhangs its block repeats the last row, and its last vector
moves back to end with the block, so a block is never shorter than one vector and nothing outside
the operands is touched.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.lowering.codegen.builder import (
    Builder,
    Complex,
    Index,
    Number,
    Pointer,
    Value,
    Variable,
    real_dtype,
)
from tensmith.lowering.codegen.functions import Function
from tensmith.lowering.codegen.host import address
from tensmith.lowering.codegen.interleaved import transposed
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.kernels.products.plan import (
    BATCH,
    COLUMNS,
    GROUPS,
    LINE_BYTES,
    ROWS,
    SUMMED,
    TABLE_LENGTH,
    A,
    B,
    C,
    Kind,
)


class Job:
    """Where an array of words says which blocks to pack or multiply.

    Each group has a `WALK`: its count, and for a, b and c a stride or the address of a table.
    `AHEAD` has, for a and for b, the distance to the next block and the plan's foresight. `STRIP`
    counts the strips of rows that have met this block of b.
    """

    COUNTS, STEPS, WALK = 0, 1, 4
    OPERANDS, GAPS = 16, 19
    ADDING, ALPHA, STRIP, AHEAD = range(22, 26)
    WORDS = AHEAD + 6


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class _Walk:
    """The `count` indices that one group has in a block, as strides or as a table of offsets."""

    count: Value
    steps: Pointer | tuple[Index, ...]

    def offset(self, index: Index, operand: int) -> Index:
        if isinstance(self.steps, Pointer):
            return (self.steps + index)[operand * TABLE_LENGTH]  # type: ignore[no-any-return]
        return index * self.steps[operand]

    def starts(self, first: Value, number: int, lanes: int) -> list[Value]:
        """Return where `number` vectors start, from index `first` on."""
        k = self.count.k
        return [
            k.minimum(first + i * lanes, self.count - lanes) if i or lanes > 1 else first
            for i in range(number)
        ]


def _walk(
    job: Pointer, group: Index, tabled: bool, steps: Sequence[int | None], first: Index
) -> _Walk:
    """Read a group's walk, from the operand `first` on. A step that is not None is known."""
    words = job + group * Job.WALK
    if tabled:
        return _Walk(words[Job.COUNTS], job.k.pointer(words[Job.STEPS + first], INDEX))
    own = [words[Job.STEPS + first + x] if step is None else step for x, step in enumerate(steps)]
    return _Walk(words[Job.COUNTS], tuple(own))


def _define(k: Builder, write: Callable[..., None], words: int, *options: Hashable) -> Value:
    """Return the address of `write(k, job, *words, *options)`, which is emitted once."""
    if (write, options) not in k.kernels:
        with k.writing(Function(k, threaded=False)) as function:
            # Nothing here needs the two hidden arguments, so they carry words too.
            rest = [function.parameter(INDEX) for _ in range(words - 1)]
            given = [address(function.stack), *rest][:words]
            write(k, Pointer((function.context,), INDEX), *given, *options)
            k.kernels[write, options] = k.finish(write.__name__, [], inline=False), None
    return address(k.address_of(k.kernels[write, options][0].name))


def packer(k: Builder, kind: Kind, dtype: np.dtype[Any], operand: int) -> Value:
    """Return the address of `pack(job, operand, panels, depth)`, or 0 if none is needed."""
    if not (method := kind.packing[operand]):
        return k.constant(0, INDEX)  # type: ignore[no-any-return]
    tabled = tuple(kind.tabled[group] for group in GROUPS[operand])
    lanes = 1 if operand == A else kind.lanes
    return _define(k, _pack, 3, dtype, method, kind.panel(operand), lanes, tabled)


def multiplier(k: Builder, kind: Kind, dtype: np.dtype[Any], scaled: bool) -> Value:
    """Return the address of `multiply(job)`."""
    return _define(k, _multiply, 0, kind.of_tiles(), dtype, scaled)


def _with_gap(real: Pointer, gap: Index, dtype: np.dtype[Any]) -> Pointer:
    return Pointer(real.planes + (real + gap).planes, dtype) if dtype.kind == "c" else real


def _panel_length(count: Value, depth: Value, width: int) -> Value:
    """Return the elements in a packed block: `count`, rounded up to whole panels, by `depth`."""
    return (count + (width - 1)) // width * width * depth  # type: ignore[no-any-return]


def _mover(k: Builder, offset: Index, dtype: np.dtype[Any]) -> Callable[[Pointer], Pointer]:
    """Return what adds `offset` to pointers, by a number of bytes that LLVM cannot see through.

    Otherwise it would give each pointer of a loop its own increment, and run out of registers.
    """
    size = k.value(offset * real_dtype(dtype).itemsize)
    size = k.pure(f'llvm.inline_asm "", "=r,0" {size.name} : (i64) -> i64', INDEX)

    def move(pointer: Pointer) -> Pointer:
        moved = [Pointer((plane,), np.dtype(np.uint8)) + size for plane in pointer.planes]
        return Pointer(tuple(plane.planes[0] for plane in moved), pointer.dtype)

    return move


def _pack(
    k: Builder,
    job: Pointer,
    operand: Value,
    panels: Value,
    depth: Value,
    dtype: np.dtype[Any],
    method: str,
    width: int,
    lanes: int,
    tabled: tuple[bool, ...],
) -> None:
    """Copy a block into panels: for each summed index, `width` real parts and as many imaginary.

    `depth` summed indices are copied across all panels before the next, to follow the source.
    """
    steps = None, 1 if method == "copy" else None, 1 if method == "transpose" else None
    batch, across, summed = (
        _walk(job, group, flag, [step], operand)
        for group, flag, step in zip((BATCH, ROWS + operand, SUMMED), tabled, steps, strict=True)
    )
    planes, buffer = 1 + (dtype.kind == "c"), k.pointer(panels, real_dtype(dtype))
    source = k.pointer(job[Job.OPERANDS + operand], buffer.dtype)
    source = _with_gap(source, job[Job.GAPS + operand], dtype)
    length = _panel_length(across.count, summed.count, width)
    together = width if method in ("copy", "rows") else lanes
    with k.loop(batch.count) as element, k.loop(0, summed.count, depth) as first:
        base, last = source + batch.offset(element, 0), k.minimum(first + depth, summed.count)
        with k.loop(0, length // summed.count, together) as j:
            within = j % width if together < width else 0
            start = element * length + (j - within) * summed.count
            target = _with_gap(buffer + start * planes + within, width, dtype)
            if method in ("copy", "rows"):
                indices = across.starts(j, width // lanes, lanes)
            else:
                indices = [across.starts(j, 1, lanes)[0] + lane for lane in range(lanes)]
            pointers = [base + across.offset(index, 0) for index in indices]
            done = first
            if method == "transpose":
                done = first + ((last - first) & -lanes)
                with k.loop(first, done, lanes) as s:
                    moved = map(_mover(k, summed.offset(s, 0), dtype), pointers)
                    for i, row in enumerate(transposed([p.load(0, lanes) for p in moved])):
                        (target + s * (width * planes)).store(row, i * width * planes)
            with k.loop(done, last) as s:
                place = target + s * (width * planes)
                moved = map(_mover(k, summed.offset(s, 0), dtype), pointers)
                if method in ("copy", "rows"):
                    for i, pointer in enumerate(moved):
                        place.store(pointer.load(0, lanes), i * lanes)
                else:
                    place.store(k.vector([pointer[0] for pointer in moved]))


class _Side(NamedTuple):
    """Where a tile's rows of a, or its columns of b, start. Imaginary parts are `gap` later."""

    lines: Sequence[Pointer]
    gap: Index


class _Factors(NamedTuple):
    """Loads what a tile multiplies: its lines of a and of b, at one summed index."""

    k: Builder
    kind: Kind
    dtype: np.dtype[Any]
    sides: tuple[_Side, _Side]
    summed: _Walk

    def places(self, operand: int, s: Index) -> list[list[Pointer]]:
        """Return, for each plane, where each line has the summed index `s`."""
        side = self.sides[operand]
        gaps = (0, side.gap) if self.dtype.kind == "c" else (0,)
        if self.kind.packing[operand]:
            start = s * (self.kind.panel(operand) * len(gaps))
            return [[line + start + gap for line in side.lines] for gap in gaps]
        offset = self.summed.offset(s, operand)
        return [list(map(_mover(self.k, offset + gap, self.dtype), side.lines)) for gap in gaps]

    def part(self, operand: int, plane: int, place: Pointer) -> Value:
        """Load one plane of one line."""
        kind = self.kind
        lanes = 1 if operand == A and kind.vector == COLUMNS else kind.lanes
        value: Value = place.load(0, lanes).splat(kind.lanes)
        return -value if plane and kind.conjugate[operand] else value

    def numbers(self, operand: int, s: Index) -> list[Number]:
        """Load all planes of every line."""
        lines = zip(*self.places(operand, s), strict=True)
        parts = [[self.part(operand, *place) for place in enumerate(line)] for line in lines]
        return [Complex(*x) if self.dtype.kind == "c" else x[0] for x in parts]


def _start_sums(factors: _Factors) -> tuple[list[list[Variable]], Value]:
    """Return a tile's sums, and the summed index up to which they still lack their terms."""
    k, kind, dtype, sides, summed = factors
    step = kind.lanes_of(SUMMED)
    if step == 1:
        zeros = [[k.variable(0, dtype, kind.lanes) for _ in sides[B].lines] for _ in sides[A].lines]
        return zeros, summed.count
    # The last vector goes first, without the lanes that it shares with the one before.
    stop = (summed.count - 1) & -step
    fresh = _lanes_from(k, stop - (summed.count - step), step, dtype)
    left, right = (factors.numbers(x, summed.count - step) for x in (A, B))
    return [[k.variable(k.select(fresh, x * y, 0)) for y in right] for x in left], stop


def _add_terms(factors: _Factors, sums: list[list[Variable]], s: Index) -> None:
    """The shorter side stays in registers while the longer one passes through, plane by plane."""
    k, kind, dtype = factors.k, factors.kind, factors.dtype
    held, passing = (B, A) if kind.width <= kind.height else (A, B)
    crowded = k.target.architecture == "x86_64" and dtype.kind in "fc" and not kind.packing[B]
    ys = factors.numbers(held, s)
    for plane, lines in enumerate(factors.places(passing, s)):
        if plane:
            ys = [Complex(-y.imag, y.real) for y in ys]
        for i, place in enumerate(lines):
            x = factors.part(passing, plane, place)
            totals = sums[i] if passing == A else [line[i] for line in sums]
            values = [_add_product(k, x, y, t.value) for y, t in zip(ys, totals, strict=True)]
            for total, value in zip(totals, values, strict=True):
                total.value = value
            if crowded:
                _pin(k, values)


def _sums(factors: _Factors) -> list[list[Number]]:
    """Return a tile's sums over the block's summed indices."""
    sums, stop = _start_sums(factors)
    step = factors.kind.lanes_of(SUMMED)
    with factors.k.loop(0, stop, step) as s:
        _add_terms(factors, sums, s)
    return [[total.value.sum() if step > 1 else total.value for total in line] for line in sums]


def _prefetch(
    k: Builder,
    job: Pointer,
    operand: int,
    lines: Sequence[Pointer],
    summed: _Walk,
    turn: Value,
) -> None:
    """Fetch one share of a tile's lines in the next block, so that the misses are spread out."""
    distance, share, step = (job + (Job.AHEAD + 3 * operand + i) for i in range(3))
    with k.when(share[0] != 0):
        first = turn * share[0]
        with k.loop(first, k.minimum(first + share[0], summed.count), step[0]) as s:
            move = _mover(k, summed.offset(s, operand) + distance[0], lines[0].dtype)
            for line in lines:
                move(line).prefetch()


def _pin(k: Builder, values: Sequence[Number]) -> None:
    """Keep later loads behind the instructions that make `values`.

    Short of general registers, LLVM would do all of a step's loads first, and spill the sums.
    """
    planes = ((z.real, z.imag) if isinstance(z, Complex) else (z,) for z in values)
    firsts = [part.lane(0) for part in itertools.chain(*planes)]
    names, types = ", ".join(x.name for x in firsts), ", ".join(x.type for x in firsts)
    constraints = "v," * len(firsts) + "~{memory}"
    k.emit(f'llvm.inline_asm has_side_effects "", "{constraints}" {names} : ({types}) -> ()')


def _add_product(k: Builder, x: Value, y: Number, total: Number) -> Number:
    if isinstance(y, Complex):
        return Complex(k.fma(x, y.real, total.real), k.fma(x, y.imag, total.imag))
    return k.fma(x, y, total)


def _lanes_from(k: Builder, first: Value, lanes: int, dtype: np.dtype[Any]) -> Value:
    """Mask the lanes from `first` on, comparing integers as wide as the data."""
    index = np.dtype(f"i{real_dtype(dtype).itemsize}")
    return k.iota(lanes, index) >= k.minimum(first, lanes).astype(index)  # type: ignore[no-any-return]


def _store(
    k: Builder,
    places: Sequence[Pointer],
    values: Sequence[Number],
    masks: Sequence[Value | bool],
    accumulate: Value,
) -> None:
    """Set or add to places that may overlap. A lane outside its mask has been added to already."""
    with k.when(accumulate):
        sums = [
            place.load(0, value.lanes) + k.select(mask, value, 0)
            for place, value, mask in zip(places, values, masks, strict=True)
        ]
        for place, total in zip(places[::-1], sums[::-1], strict=True):
            place.store(total)
    with k.otherwise():
        for place, value in zip(places, values, strict=True):
            place.store(value)


def _scatter(
    k: Builder,
    kind: Kind,
    rows: Sequence[Pointer],
    sums: Sequence[Sequence[Number]],
    columns: _Walk,
    first: Value,
    accumulate: Value,
) -> None:
    """Store a tile element by element, for a result whose columns are not side by side."""
    tile = k.local(rows[0].dtype, kind.height, kind.panel(B) + kind.lanes)
    starts = columns.starts(first, kind.width, kind.lanes)
    for i, line in enumerate(sums):
        for start, value in zip(starts, line, strict=True):
            tile.store(value, i, start - first + kind.lanes)
    with k.loop(first, k.minimum(first + kind.panel(B), columns.count)) as j:
        offset = columns.offset(j, C)
        values = [tile[i, j - first + kind.lanes] for i in range(kind.height)]
        _store(k, [row + offset for row in rows], values, [True] * kind.height, accumulate)


def _multiply(k: Builder, job: Pointer, kind: Kind, dtype: np.dtype[Any], scaled: bool) -> None:
    """Multiply two blocks tile by tile. A packed operand's address is that of its panels."""
    blocks = _BlockProduct(k, job, kind, dtype)
    with k.loop(0, blocks.batch.count, kind.lanes_of(BATCH)) as e:
        (element,) = blocks.batch.starts(e, 1, kind.lanes_of(BATCH))
        with k.loop(0, blocks.rows.count, kind.height) as i:
            row_starts = blocks.rows.starts(i, kind.height, kind.lanes_of(ROWS))
            left = blocks.side(A, element, i, row_starts)
            targets = blocks.rows_of_c(element, row_starts)
            with k.loop(0, blocks.columns.count, kind.panel(B)) as j:
                starts = blocks.columns.starts(j, kind.width, kind.lanes_of(COLUMNS))
                right = blocks.side(B, element, j, starts)
                blocks.prefetch_operands(left, right, i, j)
                blocks.prefetch_result(targets, starts)
                sums = _sums(_Factors(k, kind, dtype, (left, right), blocks.summed))
                if scaled:
                    sums = blocks.scaled(sums)
                if kind.scattered:
                    rows = [blocks.with_gap(target, C) for target in targets]
                    _scatter(k, kind, rows, sums, blocks.columns, j, blocks.accumulate)
                else:
                    # A vector that has moved back, to end with the block, has stale lanes.
                    if kind.vector == BATCH:
                        stale = [e - element] * kind.width
                    else:
                        stale = [j + n * kind.lanes - start for n, start in enumerate(starts)]
                    blocks.store(sums, targets, starts, stale)


class _BlockProduct:
    """What a job says of the two blocks and their result, and the parts of one tile's work."""

    def __init__(self, k: Builder, job: Pointer, kind: Kind, dtype: np.dtype[Any]) -> None:
        self.k, self.job, self.kind, self.dtype = k, job, kind, dtype
        walks = [self._walk(group) for group in (BATCH, ROWS, COLUMNS, SUMMED)]
        self.batch, self.rows, self.columns, self.summed = walks
        for walk in walks:
            k.call_intrinsic("assume", [walk.count > 0], None)
        real = real_dtype(dtype)
        # One pointer serves both planes, or those of a tile would not fit in the general registers.
        self.bases = [k.pointer(job[Job.OPERANDS + x], real) for x in (A, B, C)]
        self.gaps = [job[Job.GAPS + x] for x in (A, B, C)]
        self.accumulate = job[Job.ADDING] != 0
        vectors_per_line = max(LINE_BYTES // real.itemsize // kind.lanes, 1)
        # Of the vectors in a row, only these are prefetched. Each stands for its cache line.
        self.line_starts = slice(None, None, vectors_per_line if kind.vector == COLUMNS else 1)

    def _walk(self, group: int) -> _Walk:
        def known_step(operand: int) -> int | None:
            if group not in GROUPS[operand]:
                return 0
            return 1 if self.kind.dense(group, operand) else None

        return _walk(self.job, group, self.kind.tabled[group], [*map(known_step, (A, B, C))], A)

    def with_gap(self, real: Pointer, operand: int) -> Pointer:
        return _with_gap(real, self.gaps[operand], self.dtype)

    def side(self, operand: int, element: Value, first: Value, starts: Sequence[Value]) -> _Side:
        """Find a tile's rows of a or its columns of b, for one element of the batch."""
        walk, depth = self.rows if operand == A else self.columns, self.summed.count
        if not self.kind.packing[operand]:
            base = self.bases[operand] + self.batch.offset(element, operand)
            lines = [base + walk.offset(start, operand) for start in starts]
            return _Side(lines, self.gaps[operand])
        width, planes = self.kind.panel(operand), 1 + (self.dtype.kind == "c")
        start = element * _panel_length(walk.count, depth, width) + first * depth
        panel = self.bases[operand] + start * planes
        return _Side([panel + i * (width // len(starts)) for i in range(len(starts))], width)

    def rows_of_c(self, element: Value, starts: Sequence[Value]) -> list[Pointer]:
        result = self.bases[C] + self.batch.offset(element, C)
        return [result + self.rows.offset(start, C) for start in starts]

    def prefetch_operands(self, left: _Side, right: _Side, row: Value, column: Value) -> None:
        """Take this tile's turn at fetching the next blocks, where those are read in place."""
        kind = self.kind
        turns = column // kind.panel(B), self.job[Job.STRIP] + row // kind.height
        for operand, lines in (A, left.lines), (B, right.lines[self.line_starts]):
            if not kind.packing[operand]:
                lines = [self.with_gap(line, operand) for line in lines]
                _prefetch(self.k, self.job, operand, lines, self.summed, turns[operand])

    def prefetch_result(self, rows: Sequence[Pointer], starts: Sequence[Value]) -> None:
        if self.kind.packing[B] and not self.kind.scattered:
            for row, start in itertools.product(rows, starts[self.line_starts]):
                self.with_gap(row, C).prefetch(self.columns.offset(start, C))

    def scaled(self, sums: list[list[Number]]) -> list[list[Number]]:
        place = self.k.pointer(self.job[Job.ALPHA], real_dtype(self.dtype))
        alpha = _with_gap(place, 1, self.dtype)[0]
        return [[total * alpha for total in line] for line in sums]

    def store(
        self,
        sums: list[list[Number]],
        rows: Sequence[Pointer],
        starts: Sequence[Value],
        stale: Sequence[Value],
    ) -> None:
        """Store a tile as vectors, of which those in each column begin with `stale` lanes."""
        k, kind = self.k, self.kind
        is_scalar = kind.vector == SUMMED or kind.lanes == 1
        masks = [is_scalar or _lanes_from(k, count, kind.lanes, self.dtype) for count in stale]
        offsets = [self.columns.offset(start, C) for start in starts]
        places = [self.with_gap(row + offset, C) for row in rows for offset in offsets]
        values = [total for line in sums for total in line]
        _store(k, places, values, masks * kind.height, self.accumulate)
