"""Running a direct method over a stack of matrices.

Small matrices of known size are copied into a `Tile`, where each element is a vector with one lane
for each matrix of a group, so an unblocked algorithm runs on the whole group at once. The smallest
are unrolled, and live in registers. Any other matrix is worked on alone.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Number, is_constant, kernel
from tensmith.lowering.codegen.interleaved import transposed
from tensmith.lowering.kernels.ranges import in_tasks

# The largest side of a tile, and of an unrolled one with one lane or several.
SMALL, UNROLLED_ALONE, UNROLLED_GROUP = 16, 6, 4
# So many matrices leave the lanes of wide groups too often empty.
_FEW = 12
# The multiply-adds that make a task worth handing to another thread.
TASK_WORK = 1 << 14
# Above this side, one matrix can keep several threads busy.
THREADED_SIDE = 128
# Threads share each matrix's work, and not the stack, if there are so few of at least this side.
_FEW_LARGE, _LARGE_SIDE = 3, 256
# What starting on a matrix costs, in multiply-adds.
_START_WORK = 32
# In a long stack, Cholesky and QR are quicker in tiles up to so many entries.
LARGE_TILE_AREA = 1024


def _steps(k: Builder, start: Index, stop: Index, step: int, unrolled: bool) -> Iterator[Index]:
    if isinstance(start, int) and isinstance(stop, int):
        known = range(start, stop, step)
        if unrolled or len(known) < 2:
            yield from known
            return
    with k.loop(start, stop, step) as i:
        yield i


@dataclasses.dataclass(frozen=True, slots=True)
class Tile:
    """An array whose elements are vectors of `lanes` neighbours in memory.

    `buffer` addresses the first lanes. Indexing is as on a `Buffer`.
    """

    buffer: Buffer
    lanes: int = 1
    unrolled: bool = False

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.buffer.shape

    @property
    def T(self) -> Tile:
        return dataclasses.replace(self, buffer=self.buffer.T)

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) < self.buffer.ndim or any(isinstance(item, slice) for item in index):
            return dataclasses.replace(self, buffer=self.buffer[index])
        return self.buffer.at(*index).load(0, self.lanes)

    def __setitem__(self, index: Any, value: Any) -> None:
        pointer = self.buffer.at(*(index if isinstance(index, tuple) else (index,)))
        pointer.store(pointer.k.value(value, pointer.dtype).splat(self.lanes))

    def lane(self, lane: Index) -> Buffer:
        """Return the array in one lane."""
        return dataclasses.replace(self.buffer, pointer=self.buffer.pointer + lane)

    def steps(self, start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Index]:
        """Count as `range` does: now if this tile is unrolled, and otherwise at run time."""
        first, last = (0, start) if stop is None else (start, stop)
        return _steps(self.buffer.pointer.k, first, last, step, self.unrolled)

    def indices(self) -> Iterator[tuple[Index, Index]]:
        """Visit every position of a matrix."""
        for i in self.steps(self.shape[0]):
            for j in self.steps(self.shape[1]):
                yield i, j


def item(stack: Buffer, index: Index, rank: int = 2) -> Buffer:
    """Return the last `rank` axes at a flat `index` into the others."""
    split = stack.ndim - rank
    position: list[Index] = []
    for size in reversed(stack.shape[1:split]):
        position.append(index % size)
        index = index // size
    pointer = stack.at(*[index, *reversed(position)][:split])
    return Buffer(pointer, stack.shape[split:], stack.strides[split:], stack.sizes[split:])


def row_at(k: Builder, order: Buffer, index: Index, i: Index) -> Index:
    """Return the row that an item's order has in place `i`. An imported one may hold anything."""
    row: Index = k.maximum(k.minimum(item(order, index, 1)[i], order.shape[-1] - 1), 0)
    return row


def _along_memory(stack: Buffer, tile: Buffer) -> tuple[Buffer, Buffer]:
    """View a stack and a tile so that the stack's rows are as long and contiguous as can be."""
    if is_constant(stack.shape[-1], 1) or is_constant(stack.strides[-2], 1):
        stack, tile = stack.T, tile.T
    m, n = tile.shape
    steps = [x.strides[-2:] for x in (stack, tile)]
    if all(isinstance(inner, int) and is_constant(outer, n * inner) for outer, inner in steps):
        flat = [Buffer(x.pointer, (*x.shape[:-2], 1, m * n), x.strides) for x in (stack, tile)]
        return flat[0], flat[1]
    return stack, tile


class Group(NamedTuple):
    """The matrices that are in the lanes of the tiles now. The last of a stack may repeat."""

    k: Builder
    first: Index
    total: Index
    lanes: int
    unrolled: bool

    def tile(self, dtype: Any, *shape: Any) -> Tile:
        """Reserve a tile."""
        # Rows of a power of two would put a whole column in a few sets of the cache.
        padded = (*shape[:-1], shape[-1] + (shape[-1] % 8 == 0 and self.lanes > 1))
        whole = (self.k.local if self.unrolled else self.k.scratch)(dtype, *padded, self.lanes)
        return Tile(Buffer(whole.pointer, shape, whole.strides[:-1]), self.lanes, self.unrolled)

    def _index(self, lane: Index) -> Index:
        return self.k.minimum(self.first + lane, self.total - 1) if self.lanes > 1 else self.first

    def members(self) -> Iterator[tuple[Index, Index]]:
        """Visit each lane, with the index of its matrix in the stack."""
        for lane in _steps(self.k, 0, self.lanes, 1, False):
            yield lane, self._index(lane)

    def load(self, stack: Buffer, order: Buffer | None = None) -> Tile:
        """Copy the group's matrices into a new tile, with row `i` from row `order[i]`."""
        tile = self.tile(stack.dtype, *stack.shape[-2:])
        for inside, outside, width in self._squares(stack, tile, order):
            vectors = transposed([row.load(0, lanes=width) for row in outside])
            for j, vector in enumerate(vectors):
                inside.at(j).store(vector)
        return tile

    def store(self, stack: Buffer, tile: Tile, order: Buffer | None = None) -> None:
        """Copy a tile to the group's matrices, with row `i` to row `order[i]`."""
        for inside, outside, width in self._squares(stack, tile, order):
            vectors = transposed([inside.at(j).load(0, width) for j in range(len(outside))])
            for row, vector in zip(outside, vectors, strict=True):
                row.store(vector, 0)

    def _squares(
        self, stack: Buffer, tile: Tile, order: Buffer | None
    ) -> Iterator[tuple[Buffer, list[Buffer], int]]:
        """Cover a tile with squares of `width` elements by `width` lanes, which may overlap.

        Each is given by where it starts in the tile, and in the matrix of each of its lanes.
        """
        whole = Buffer(tile.buffer.pointer, stack.shape[-2:], tile.buffer.strides)
        if order is None:
            stack, whole = _along_memory(stack, whole)
        m, n = whole.shape
        assert isinstance(m, int) and isinstance(n, int)
        native = self.k.target.lanes(stack.dtype) if is_constant(stack.strides[-1], 1) else 1
        width = min(native, 1 << max(n, 1).bit_length() - 1)
        count = min(width, self.lanes)
        # A lone matrix in memory is copied in plain vectors, with nothing to transpose.
        if self.unrolled or not is_constant(whole.strides[1], 1):
            width = count
        few = self.unrolled and self.lanes * m * n <= 24 * width
        for lane in _steps(self.k, 0, self.lanes, count, few):
            indices = [self._index(lane + offset) for offset in range(count)]
            matrices = [item(stack, index) for index in indices]
            for i in tile.steps(m):
                rows = [i if order is None else row_at(self.k, order, j, i) for j in indices]
                for step in _steps(self.k, 0, n, width, self.unrolled or n <= 4 * width):
                    j = self.k.minimum(step, n - width) if n % width else step
                    outside = [matrix[row, j:] for matrix, row in zip(matrices, rows, strict=True)]
                    yield Tile(whole).lane(lane)[i, j:], outside, width

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy a small matrix or vector, of the shape of `target`."""
        if target.ndim == 1:
            for j in Tile(target, unrolled=True).steps(target.shape[0]):
                target[j] = source[j]
            return
        for i in Tile(target, unrolled=self.unrolled).steps(target.shape[0]):
            self.copy(target[i], source[i])


def stack_count(stack: Buffer) -> Size:
    """Return the number of matrices in a rule's operand or result."""
    return sizes.product(stack.sizes[:-2])


def _tasks(k: Builder, count: Size, work: Size) -> Iterator[Index]:
    """Count up to `count`, on several threads if that pays at `work` for each step."""
    if count == 1:
        yield 0
        return
    steps_per_task = max(TASK_WORK // sizes.estimate(work + _START_WORK), 1)
    for share in in_tasks(k, k.size(count), steps_per_task):
        with k.loop(share.start, share.stop) as index:
            yield index


def is_small(*stacks: Buffer, area: int = 0) -> bool:
    """Tell whether the matrices suit tiles. If they are many, so do any of `area` entries."""
    sides = [n for stack in stacks for n in stack.sizes[-2:]]
    if not all(isinstance(n, int) for n in sides):
        return False
    many = not sizes.known(stack_count(stacks[0]), _FEW)
    compact = all(0 < sizes.product(stack.sizes[-2:]) <= area for stack in stacks)
    return (many and compact) or max(sides) <= SMALL


@kernel(inline=None, distinct=True)
def in_groups(
    k: Builder, method: Callable[..., None], stacks: Sequence[Buffer], **options: Any
) -> None:
    """Call `method(group, *stacks, **options)` for groups that cover stacks of small matrices.

    The first stack decides the number of matrices and their dtype.
    """
    count, dtype = stack_count(stacks[0]), stacks[0].dtype
    batch = stacks[0].ndim - 2
    side = max(sizes.estimate(n) for stack in stacks for n in stack.sizes[batch:])
    work = side * sizes.product(stacks[0].sizes[batch:])
    native = k.target.lanes(dtype)
    lanes = 1 if sizes.known(count, max(native // 2, 2)) else native
    is_real = dtype.kind == "f"
    unrolled = side <= (UNROLLED_ALONE if lanes == 1 and is_real else UNROLLED_GROUP)
    if lanes > 1 and is_real and not unrolled and not sizes.known(count, _FEW):
        # Two registers to an element halve the cost of the loops, and hide some latency.
        lanes = max(lanes, min(2 * lanes, 8))
    for group in _tasks(k, (count + (lanes - 1)) // lanes, work * lanes):
        method(Group(k, group * lanes, k.size(count), lanes, unrolled), *stacks, **options)


@contextlib.contextmanager
def one_thread(k: Builder, wanted: bool = True) -> Iterator[None]:
    """Write the block, and the kernels that it calls, with no parallel regions."""
    function, threaded = k.function, k.function.threaded
    function.threaded = threaded and not wanted
    yield
    function.threaded = threaded


def one_by_one(k: Builder, *stacks: Buffer) -> Iterator[Index]:
    """Visit the index of each matrix. Threads share the stack, or a few large matrices' work."""
    count = stack_count(stacks[0])
    sides = [n for stack in stacks for n in stack.sizes[-2:]]
    work = sizes.product(stacks[0].sizes[-2:]) * sides[-1]
    are_few_and_large = sizes.known(count, _FEW_LARGE) and sizes.known(_LARGE_SIDE**3, work)
    if count == 1 or are_few_and_large:
        with one_thread(k, sizes.known(work, THREADED_SIDE**3)):
            yield from Tile(stacks[0]).steps(k.size(count))
    else:
        yield from _tasks(k, count, work)


def same(x: Number) -> Number:
    """Return `x`."""
    return x


def dividing_by(divisor: Number, widen: Callable[[Number], Number] = same) -> Callable[..., Number]:
    """Prepare to divide many numbers by `widen(divisor)`.

    No reciprocal is formed: that of a number near the largest would be flushed to zero.
    """
    if divisor.dtype.kind != "c":
        return lambda x: x / widen(divisor)
    scale = divisor.k.maximum(abs(divisor.real), abs(divisor.imag))
    unit = divisor / scale
    inverse = widen(unit.conj() / unit.abs2())
    return lambda x: x * inverse / widen(scale)
