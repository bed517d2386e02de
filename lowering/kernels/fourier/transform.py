"""The kernel of `fft`: copy sequences into scratch memory, transform them there, and copy them out.

Long rows go one at a time, with vectors along the row. Columns and short rows go several at a
time, one to a lane. The choice depends on sizes alone, so results do not depend on the threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import (
    Buffer,
    Builder,
    Complex,
    Index,
    Number,
    Pointer,
    is_constant,
    kernel,
    real_dtype,
)
from tensmith.lowering.codegen.interleaved import transposed
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.fourier.passes import PADDING, lanes_for, shares
from tensmith.lowering.kernels.fourier.plan import (
    STORED_LENGTH,
    FourierPlan,
    capacity,
    make_plan,
    root_table,
    run_passes,
)
from tensmith.lowering.kernels.ranges import in_tasks

# Rows of up to so many complex points do not fill the vectors of their own passes.
_SHORT_ROW = 32
# A task transforms about so many points.
_POINTS_PER_TASK = 1 << 13
# Threads share each pass of so few rows that are so long, and of any single row.
_FEW_ROWS, _LONG_ROW = 7, 1 << 17
_PAGE, _CACHE_LINE = 4096, 64


class Lines(NamedTuple):
    """`width` sequences whose elements are `step` apart, and which start `across` apart."""

    pointer: Pointer
    step: Index
    across: Index
    width: int

    @property
    def real(self) -> Lines:
        return self._replace(pointer=self.pointer.real)

    def every(self, start: Index, step: int) -> Lines:
        """Return the elements `start`, `start + step` and so on."""
        return self._replace(pointer=self.pointer + start * self.step, step=self.step * step)

    def swapped(self) -> Lines:
        """Exchange real and imaginary parts, which makes a forward transform a backward one."""
        return self._replace(pointer=Pointer(self.pointer.planes[::-1], self.pointer.dtype))

    def load(self, i: Index, lanes: int) -> Number:
        """Read element `i` of each sequence, or `lanes` elements of the only one."""
        stride = self.step if self.width == 1 else self.across
        return self.pointer.load(i * self.step, max(lanes, self.width), stride=stride)

    def store(self, i: Index, value: Number) -> None:
        stride = self.step if self.width == 1 else self.across
        self.pointer.store(value.splat(max(value.lanes, self.width)), i * self.step, stride=stride)

    @property
    def are_rows(self) -> bool:
        """Whether there are several, and each is contiguous."""
        return self.width > 1 and is_constant(self.step, 1)

    def load_square(self, i: Index) -> list[Number]:
        """Read `width` elements of each sequence, as `load` does."""
        if not self.are_rows:
            return [self.load(i + j, 1) for j in range(self.width)]
        start = self.pointer + i
        return transposed([start.load(j * self.across, self.width) for j in range(self.width)])

    def store_square(self, i: Index, values: list[Number]) -> None:
        """Write what `load_square` reads."""
        if self.are_rows:
            for j, row in enumerate(transposed(values)):
                (self.pointer + i).store(row, j * self.across)
        else:
            for j, value in enumerate(values):
                self.store(i + j, value)


def _sweep(k: Builder, lines: Lines, count: Index) -> Iterator[tuple[Index, int]]:
    """Emit the loops over `count` elements, and yield each loop's index and step."""
    lanes = lanes_for(k, lines.pointer.dtype) if lines.width == 1 else 1
    whole = count - count % lanes if lanes > 1 else count
    if not is_constant(whole, 0):
        for share in shares(k, count):
            with k.loop(*share.of(whole, lanes), lanes) as i:
                yield i, lanes
    if whole is not count and not (isinstance(count, int) and whole == count):
        with k.loop(whole, count) as i:
            yield i, 1


def _copy(k: Builder, source: Lines, destination: Lines, count: Index) -> None:
    def converted(value: Number) -> Number:
        is_complex = destination.pointer.dtype.kind == "c"
        return Complex(value.real, value.imag) if is_complex else value.real

    has_square = not isinstance(count, int) or count >= source.width
    if has_square and (source.are_rows or destination.are_rows):
        whole = count - count % source.width
        with k.loop(0, whole, source.width) as i:
            destination.store_square(i, [*map(converted, source.load_square(i))])
        if not is_constant(count - whole, 0):
            with k.loop(whole, count) as i:
                destination.store(i, converted(source.load(i, 1)))
        return
    for place, lanes in _sweep(k, source, count):
        destination.store(place, converted(source.load(place, lanes)))


def _multiply(k: Builder, x: Lines, factors: Pointer, count: Index) -> None:
    for i, lanes in _sweep(k, x, count):
        x.store(i, x.load(i, lanes) * factors.load(i, lanes))


def _passes(k: Builder, plan: FourierPlan, a: Lines, b: Lines) -> tuple[Lines, Lines]:
    first, second = run_passes(k, plan.passes, a.pointer, b.pointer, a.width)
    return a._replace(pointer=first), b._replace(pointer=second)


def _convolve(k: Builder, plan: FourierPlan, a: Lines, b: Lines) -> None:
    """Transform `a` in place, by `i * j = (i**2 + j**2 - (i - j)**2) / 2`."""
    _multiply(k, a, plan.chirp, plan.length)
    for i, lanes in _sweep(k, a, plan.passes.length - plan.length):
        a.store(plan.length + i, k.constant(0, a.pointer.dtype, lanes))
    spectrum, spare = _passes(k, plan, a, b)
    _multiply(k, spectrum, plan.response, plan.passes.length)
    _passes(k, plan, spectrum.swapped(), spare.swapped())
    _multiply(k, a, plan.chirp, plan.length)


def _forward(k: Builder, plan: FourierPlan, a: Lines, b: Lines) -> Lines:
    """Transform `a`, with `b` as room to work in, and return whichever has the result."""
    if plan.convolves is False:
        return _passes(k, plan, a, b)[0]
    with k.when(plan.convolves):
        _convolve(k, plan, a, b)
    if plan.convolves is True:
        return a
    with k.otherwise():
        _passes(k, plan, a, b)
    in_place = plan.convolves | (plan.passes.number & 1 == 0)
    return a._replace(pointer=k.select(in_place, a.pointer, b.pointer))


def _backward(k: Builder, plan: FourierPlan, a: Lines, b: Lines) -> Lines:
    return _forward(k, plan, a.swapped(), b.swapped()).swapped()


def _mirrored(z: Lines, last: Index, i: Index, lanes: int) -> tuple[Complex, Complex]:
    """Return the sum and the difference of `z[i]` and the conjugate of `z[last - i]`."""
    own, image = z.load(i, lanes), z.every(last, -1).load(i, lanes).conj()
    return own + image, own - image


def _real_by_halves(
    k: Builder, plan: FourierPlan, w: Pointer, x: Lines, y: Lines, a: Lines, b: Lines
) -> None:
    """Transform even and odd samples as the two parts of one sequence, then separate them."""
    half = plan.length
    for i, lanes in _sweep(k, x, half):
        a.store(i, Complex(*(x.every(start, 2).load(i, lanes) for start in (0, 1))))
    z = _forward(k, plan, a, b)
    z.store(half, z.load(0, 1))
    for i, lanes in _sweep(k, y, half + 1):
        even, odd = _mirrored(z, half, i, lanes)
        odd *= w.load(i, lanes)
        y.store(i, Complex(even.real + odd.imag, even.imag - odd.real) * 0.5)


def _make_real(z: Lines, i: Index) -> None:
    value = z.load(i, 1).real
    z.store(i, Complex(value, value.imag))


def _hermitian_by_halves(
    k: Builder, plan: FourierPlan, w: Pointer, x: Lines, y: Lines, a: Lines, b: Lines
) -> None:
    """Undo `_real_by_halves`."""
    half = plan.length
    _copy(k, x, b, half + 1)
    _make_real(b, 0)
    _make_real(b, half)
    for i, lanes in _sweep(k, a, half):
        even, odd = _mirrored(b, half, i, lanes)
        odd *= w.load(i, lanes).conj()
        a.store(i, Complex(even.real - odd.imag, even.imag + odd.real))
    z = _backward(k, plan, a, b)
    for i, lanes in _sweep(k, z, half):
        pair = z.load(i, lanes)
        if y.width == 1:
            picks = [j // 2 + j % 2 * lanes for j in range(2 * lanes)]
            y.store(2 * i, pair.real.shuffle(picks, pair.imag))
        else:
            y.store(2 * i, pair.real)
            y.store(2 * i + 1, pair.imag)


def _by_halves(
    k: Builder, kind: str, plan: FourierPlan, w: Pointer, x: Lines, y: Lines, a: Lines, b: Lines
) -> None:
    """Do a real or a hermitian transform. Rows are turned into lanes and back by plain copies."""
    half = plan.length

    def staged(rows: Lines, count: Any) -> Lines:
        return Lines(k.scratch(rows.pointer.dtype, count, x.width).pointer, x.width, 1, x.width)

    count = half + 1 if kind == "real" else 2 * half
    out = staged(y, count) if y.are_rows else y
    if kind == "real" and x.are_rows:
        rows, x = x, staged(x, 2 * half)
        _copy(k, rows, x, 2 * half)
    (_real_by_halves if kind == "real" else _hermitian_by_halves)(k, plan, w, x, out, a, b)
    if y.are_rows:
        _copy(k, out, y, count)


@kernel()
def _transform(
    k: Builder,
    kind: str,
    plan: FourierPlan,
    w: Pointer | None,
    x: Lines,
    y: Lines,
    a: Lines,
    b: Lines,
) -> None:
    """Transform `x` into `y`, working in `a` and `b`. With the roots `w`, it goes by halves."""
    n = plan.length
    if w is not None:
        _by_halves(k, kind, plan, w, x, y, a, b)
        return
    _copy(k, x, a, n // 2 + 1 if kind == "hermitian" else n)
    if kind == "hermitian":
        _make_real(a, 0)
        _make_real(a, k.select(n % 2 == 0, n // 2, 0))
        for i, lanes in _sweep(k, a, (n - 1) // 2):
            a.store(n // 2 + 1 + i, a.every((n - 1) // 2, -1).load(i, lanes).conj())
    z = (_forward if kind in ("forward", "real") else _backward)(k, plan, a, b)
    if kind == "real":
        _make_real(z, 0)
        _make_real(z, k.select(n % 2 == 0, n // 2, 0))
    _copy(k, z, y, n // 2 + 1 if kind == "real" else n)


def _workspace(k: Builder, dtype: np.dtype[Any], points: Size, width: int) -> list[Lines]:
    """Return two arrays whose four planes start in different sets of the cache."""
    page, line = (2 * size // dtype.itemsize for size in (_PAGE, _CACHE_LINE))
    plane = ((points + 1) * width + PADDING + page - 1) // page * page + 5 * line
    memory = k.scratch(real_dtype(dtype), 4 * plane).pointer
    planes = [(memory + k.size(i * plane)).planes[0] for i in range(4)]
    return [Lines(Pointer(tuple(planes[i : i + 2]), dtype), width, 1, width) for i in (0, 2)]


def _lines_together(k: Builder, dtype: Any, count: Size, points: Size, *, are_columns: bool) -> int:
    """Return how many of `count` neighbouring sequences go at a time: one to a lane, or just 1."""
    lanes = lanes_for(k, dtype)
    suit_lanes = are_columns or sizes.known(points, _SHORT_ROW)
    return lanes if suit_lanes and sizes.known(lanes, count) else 1


def _threads_share_passes(rows: Size, points: Size) -> bool:
    """Tell whether threads had better share each pass of a row than take rows of their own."""
    if sizes.known(points, STORED_LENGTH):
        return False
    return rows == 1 or (sizes.known(rows, _FEW_ROWS) and sizes.known(_LONG_ROW, points))


@kernel_rule("fft", strided=True)
def _fft(
    k: Builder, operands: list[Buffer], results: list[Buffer], *, kind: str, axis: int, length: Size
) -> None:
    (x,), (y,) = operands, results
    dtype = x.dtype if x.dtype.kind == "c" else y.dtype
    points, w = length, None
    if kind in ("real", "hermitian") and isinstance(length, int) and length % 2 == 0:
        points, w = length // 2, root_table(k, length // 2 + 1, length, dtype)
    others = [i for i in range(y.ndim) if i != axis and y.sizes[i] != 1]
    # A group is `width` sequences that are neighbours on the axis `across`.
    across, width = axis, 1
    if others:
        across = others[-1]
        width = _lines_together(k, dtype, y.sizes[across], points, are_columns=across > axis)
    plan = make_plan(k, points, dtype)

    def lines(z: Buffer, index: list[Index]) -> Lines:
        return Lines(z.at(*index), z.strides[axis], z.strides[across] if width > 1 else 0, width)

    counts = [(y.shape[i] + width - 1) // width if i == across else y.shape[i] for i in others]
    groups = math.prod(counts)
    if width == 1 and _threads_share_passes(sizes.product(y.sizes[i] for i in others), points):
        tasks: Iterable[slice] = [slice(0, groups)]
    else:
        tasks = in_tasks(k, groups, _POINTS_PER_TASK // (plan.length * width) + 1)
    for share in tasks:
        a, b = _workspace(k, dtype, capacity(points), width)
        with k.loop(share.start, share.stop) as group:
            index: list[Index] = [0] * y.ndim
            for i, count in zip(others[::-1], counts[::-1], strict=True):
                group, index[i] = group // count, group % count
            if width > 1:
                # The last group overlaps the one before, and writes the same values there.
                index[across] = k.minimum(index[across] * width, y.shape[across] - width)
            _transform(k, kind, plan, w, lines(x, index), lines(y, index), a, b)
